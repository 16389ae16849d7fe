"""Parses dates and times of day in the formats that exports and spreadsheets use."""

import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from zoneinfo import ZoneInfo

import polars as pl

from resources.errors import MartError
from resources.windows import DAY, QUARTER_HOUR_SECONDS

_CLOCK = (
    r"(?i)(?:^|[T\s])(?<hour>\d{1,2}):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d)(?:[.,]\d+)?)?"
    r"\s*(?<half>[AP])?(?:\.?M\.?)?\s*(?:UTC|GMT)??(?<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$"
)
_DATE_FORMATS = (
    "%Y-%m-%d",
    "%Y%m%d",
    *(f"{order}-{year}" for order in ("%d-%m", "%m-%d", "%d-%B", "%B-%d") for year in ("%Y", "%y")),
)
_ISO = re.compile(r"[12]\d{3}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.(\d{3}|\d{6}))?(Z?)")
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*"

FileValues = Callable[[], pl.Series]
"""Lazily returns a column's values in the whole file, for when one chunk is ambiguous."""


def defer_file_dates(chunks: Iterable[pl.Series]) -> FileValues:
    return cache(
        lambda: pl.concat(_strip_clock_times(chunk).drop_nulls().unique() for chunk in chunks)
    )


def defer_file_columns(
    chunks: Iterable[pl.DataFrame], names: Iterable[str]
) -> dict[str, FileValues]:
    """Returns a lazy value reader for each column in `names`. All share one pass over `chunks`."""
    lists = cache(lambda: pl.concat(chunk.select(pl.all().unique().implode()) for chunk in chunks))
    return {name: partial(lambda column: lists()[column].explode(), name) for name in names}


def parse_timestamps(
    dates: pl.Series,
    clocks: pl.Series,
    date_format: str | None,
    zone: ZoneInfo,
    file_values: FileValues | None = None,
) -> pl.Series:
    """Returns epoch seconds, or null where unparsable. `dates` and `clocks` may be one series."""
    if dates is clocks and (iso_datetimes := parse_iso_datetimes(clocks)) is not None:
        timestamps = iso_datetimes.dt.epoch("s")
        return timestamps if clocks.str.ends_with("Z").any() else _convert_to_utc(timestamps, zone)
    if dates is clocks and not date_format and clocks.str.contains(r"^\d{10}$").all():
        return clocks.cast(pl.Int64)
    # Many rows share few distinct values, so only the distinct values are parsed.
    distinct = clocks.unique()
    times = _parse_clock_times(distinct).with_columns(clock=distinct)
    rows = clocks.to_frame("clock").join(times, "clock", "left", maintain_order="left")
    local = (
        _parse_dates(_strip_clock_times(dates), date_format, file_values).dt.epoch("s")
        + rows["second"]
    )
    timestamps = (local - rows["offset"]).fill_null(_convert_to_utc(local, zone))
    if not timestamps.has_nulls():
        return timestamps
    if date_format and re.search("%-?[HIRT]", date_format):
        datetime_texts = clocks if dates is clocks else dates + " " + clocks
        timestamps = timestamps.fill_null(_parse_with_format(datetime_texts, date_format, zone))
    # An unformatted spreadsheet timestamp is a number of days since 30 December 1899.
    serial = clocks.str.extract(r"^([3-6]\d{4}[.,]\d+)$").str.replace(",", ".").cast(pl.Float64)
    timestamps = timestamps.fill_null(
        _convert_to_utc(((serial - 25_569) * DAY).round().cast(pl.Int64), zone)
    )
    return timestamps.fill_null(clocks.str.extract(r"^(\d{9,10})(?:\d{3}|\.\d+)?$").cast(pl.Int64))


def _parse_with_format(texts: pl.Series, date_format: str, zone: ZoneInfo) -> pl.Series:
    """Parses times that are only recognizable with `date_format`, such as 140102."""
    try:
        timestamps = texts.str.to_datetime(
            date_format.replace(".%f", "%.f"), strict=False
        ).dt.epoch("s")
    except pl.exceptions.ComputeError:
        # A format with an incomplete time part, such as %I without %p, still parses the other rows'
        # dates.
        return pl.Series(dtype=pl.Int64).extend_constant(None, len(texts))
    return timestamps if re.search("%[:#]*z", date_format) else _convert_to_utc(timestamps, zone)


def parse_iso_datetimes(texts: pl.Series) -> pl.Series | None:
    """Parses `texts` if all share one ISO 8601 format, or returns None. A final Z is dropped."""
    if not (first := _ISO.fullmatch(str(texts.first(ignore_nulls=True)))):
        return None
    separator, fraction, zone = first.groups("")
    # Polars reads a format of fixed width five times as fast as any other.
    iso_format = f"%Y-%m-%d{separator}%H:%M:%S{fraction and f'.%{len(fraction)}f'}{zone}"
    datetimes = texts.str.to_datetime(iso_format, strict=False, cache=False)
    return datetimes if datetimes.null_count() == texts.null_count() else None


def _convert_to_utc(local: pl.Series, zone: ZoneInfo) -> pl.Series:
    def convert_seconds(seconds: pl.Series) -> pl.Series:
        naive_times = pl.from_epoch(seconds)
        zoned = naive_times.dt.replace_time_zone(
            zone.key, ambiguous="earliest", non_existent="null"
        )
        return zoned.dt.epoch("s")

    timestamps = convert_seconds(local)
    if timestamps.null_count() == local.null_count():
        return timestamps
    # A time in a DST gap came from a clock that had not been advanced yet.
    return timestamps.fill_null(convert_seconds(local - DAY) + DAY)


def format_local_dates(times: pl.Series, zone: ZoneInfo) -> pl.Series:
    """Returns local dates as text. Days start on a quarter-hour, so each is converted once."""
    quarter_hours = times // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS
    distinct = quarter_hours.unique()
    days = _convert_to_local(distinct, zone).dt.date().cast(pl.String)
    return quarter_hours.replace_strict(distinct, days, return_dtype=pl.String)


def resolve_dst_latest(times: pl.Series, zone: ZoneInfo) -> pl.Series:
    """Returns `times`, with each time in a repeated DST hour moved to its later occurrence."""
    naive_times = _convert_to_local(times, zone).dt.replace_time_zone(None)
    return naive_times.dt.replace_time_zone(zone.key, ambiguous="latest").dt.epoch("s")


def _convert_to_local(times: pl.Series, zone: ZoneInfo) -> pl.Series:
    return pl.from_epoch(times).dt.replace_time_zone("UTC").dt.convert_time_zone(zone.key)


def _parse_clock_times(texts: pl.Series) -> pl.DataFrame:
    parts = texts.str.extract_groups(_CLOCK).struct.unnest()
    hour, minute, second = (pl.col(name).cast(pl.Int64) for name in ("hour", "minute", "second"))
    meridiem, zone = pl.col("half").str.to_uppercase(), pl.col("zone").str.replace(":", "")
    hour_of_day = (
        pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "P"))
    )
    hours, minutes = (
        zone.str.slice(offset, 2).cast(pl.Int64, strict=False).fill_null(0) for offset in (1, 3)
    )
    return parts.select(
        second=pl.when(hour < 24).then(hour_of_day * 3600 + minute * 60 + second.fill_null(0)),
        offset=(hours * 3600 + minutes * 60) * (1 - 2 * zone.str.starts_with("-").cast(pl.Int64)),
    )


def _strip_clock_times(dates: pl.Series) -> pl.Series:
    return dates.str.replace(_CLOCK, "") if dates.str.contains(":", literal=True).any() else dates


def _parse_dates_as(texts: pl.Series, date_format: str) -> pl.Series:
    days = texts.str.to_date(date_format, strict=False)
    # %Y would parse the 99 of 01-02-99 as a year of the first century.
    return pl.select(pl.when(days.dt.year() >= 1000).then(days)).to_series()


def _parse_configured_dates(
    texts: pl.Series, date_format: str, file_values: FileValues | None = None
) -> pl.Series:
    day_format = re.sub(r"[T\s,]*%-?[HIRT].*", "", date_format)
    swapped = re.sub(r"(?<=%)-?([dm])", lambda match: "m" if match[1] == "d" else "d", day_format)
    days, swapped_days = _parse_dates_as(texts, day_format), _parse_dates_as(texts, swapped)
    # Without this check, days 1 to 12 of each month would parse with day and month swapped.
    if swapped_days.null_count() < days.null_count():
        example = texts.filter(days.is_null() & swapped_days.is_not_null())[0]
        raise MartError(
            f"the date {example} does not fit the mapping's date-format, {date_format}."
            f' If all are so, set date-format = "{swapped}".'
        )
    if (
        file_values
        and swapped_days.null_count() == days.null_count()
        and (days != swapped_days).any()
    ):
        _parse_configured_dates(file_values().unique(maintain_order=True), date_format)
    return days


def _parse_dates(
    texts: pl.Series, date_format: str | None, file_values: FileValues | None
) -> pl.Series:
    """Parses with `date_format`, or with the best inferred format if most values do not match."""
    distinct = texts.drop_nulls().unique(maintain_order=True)
    days = _parse_dates_as(distinct, _DATE_FORMATS[0])
    if date_format:
        days = _parse_configured_dates(distinct, date_format, file_values).fill_null(days)
    if 2 * days.null_count() > len(distinct):
        days = days.fill_null(_infer_dates(distinct, file_values))
    return texts.replace_strict(distinct, days, default=None, return_dtype=pl.Date)


def _infer_dates(dates: pl.Series, file_values: FileValues | None = None) -> pl.Series:
    dashed = dates.str.replace(_WEEKDAY, "").str.replace_all(r"[\s/.,]+", "-").str.strip_chars("-")
    candidates = (_parse_dates_as(dashed, date_format) for date_format in _DATE_FORMATS)
    best, runner_up, *_ = sorted(candidates, key=pl.Series.null_count)
    differs = best != runner_up
    if best.null_count() < runner_up.null_count() or not differs.any():
        return best
    if file_values:
        return _infer_dates(pl.concat([dates, file_values()]))[: len(dates)]
    raise MartError(
        f"the date {dates.filter(differs)[0]} could have its day or its month first."
        ' Say which in a mapping, as in date-format = "%d/%m/%Y", or save it with the year first.'
    )
