"""Parses durations in the formats that exports and spreadsheets use."""

import polars as pl

from infomart_assets.extract.files.readers.datetime_parsing import FileValues
from resources.errors import MartError
from resources.windows import DAY

_GROUPED = r"^-?[1-9]\d{0,2}([,.'\u2019\s]\d{3})+$"
_GROUPED_WITH_FRACTION = r"^(\d{1,3})(?:,(\d{3})\.|\.(\d{3}),|['\u2019\s](\d{3})[.,])(\d+)$"
_AS_TIME_OF_DAY = (
    # Spreadsheets and data frames write 0:02:23 as a time on their epoch day, or as 12:02:23 AM.
    (r"^(1899-12-3[01]|1900-01-00|(12/3[01]|3[01][/.]12)[/.]1899|0 days)[T ]", ""),
    (r"(?i)^12(:\d\d:\d\d) ?AM$", "0${1}"),
    (r"(?i)^(0?[12]:\d\d:\d\d) ?AM$", "${1}"),
)
_IN_WORDS = "(?i)^(?:PT)?{}$".format(
    "".join(
        rf"(?:(\d+(?:\.\d+)?)\s*(?:{unit})[\s:]*)?"
        for unit in ("h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?")
    )
)


def parse_seconds(
    texts: pl.Series, file_values: FileValues | None = None, unit: float = 1
) -> pl.Series:
    """Returns whole seconds from 90, 90.4, 1:30, 0:01:30 or 1m 30s, or null where unparsable.

    A number without a unit is multiplied by `unit`, which is in seconds.
    """
    integers = texts.cast(pl.Int64, strict=False)
    if unit == 1 and integers.null_count() == texts.null_count():
        return integers
    distinct = texts.drop_nulls().unique()
    may_be_days = distinct.str.contains(r"^0([.,]\d+)?$").all()
    if file_values and (may_be_days or distinct.str.contains(_GROUPED).any()):
        distinct = pl.concat([distinct, file_values()]).drop_nulls().unique()
    durations = _parse_day_fractions(distinct) if unit == 1 else None
    if durations is None:
        # 1,087 has a thousands separator if it is in milliseconds, and a decimal comma if in
        # minutes.
        groups_thousands = _has_thousands_separator(distinct) if unit == 1 else unit < 1
        durations = _parse_duration_texts(distinct, unit, groups_thousands)
    return texts.replace_strict(distinct, durations, default=None, return_dtype=pl.Int64)


def _parse_day_fractions(texts: pl.Series) -> pl.Series | None:
    """Parses unformatted spreadsheet times, which are fractions of a day such as 0.001041667."""
    exact_seconds = texts.str.replace(",", ".").cast(pl.Float64, strict=False) * DAY
    is_whole = (exact_seconds < DAY) & ((exact_seconds - exact_seconds.round()).abs() < 0.1)
    if texts.str.contains(r"[.,]\d{5}").any() and is_whole.all():
        return exact_seconds.round().cast(pl.Int64, strict=False)
    return None


def _has_thousands_separator(texts: pl.Series) -> bool:
    is_grouped = texts.str.contains(_GROUPED)
    # 1,087 means 1087 only if the other values are smaller integers. A 0 is no evidence.
    others = texts.filter(~is_grouped & (texts != "0"))
    # A large sample of grouped integers would include values below 1000.
    grouped_values = texts.filter(is_grouped)
    if (
        others.is_empty()
        and len(grouped_values) <= 3
        and grouped_values.str.contains(r"^\d+,\d+$").any()
    ):
        raise MartError(
            f"the comma in the duration {grouped_values[0]} could mark thousands or a fraction."
            " Save the durations as whole seconds without it."
        )
    return not others.str.contains(r"^-?(\d{4,}|\d*[.,]\d+)$").any() and len(others) > 0


def _parse_duration_texts(texts: pl.Series, unit: float, groups_thousands: bool) -> pl.Series:
    for pattern, replacement in _AS_TIME_OF_DAY:
        texts = texts.str.replace(pattern, replacement)
    digits = texts.str.replace_all(r"[^\d-]", "") if groups_thousands else texts
    ungrouped = texts.str.replace(_GROUPED_WITH_FRACTION, "${1}${2}${3}${4}.${5}")
    numbers = digits.zip_with(texts.str.contains(_GROUPED), ungrouped).str.replace(",", ".")
    durations = numbers.cast(pl.Float64, strict=False) * unit
    for pattern in (r"^(?:(\d{1,4}):)?(\d{1,4})?:([0-5]\d(?:\.\d+)?)$", _IN_WORDS):
        parts = numbers.str.extract_groups(pattern).struct.unnest().cast(pl.Float64, strict=False)
        length = pl.sum_horizontal(pl.nth(0) * 3600, pl.nth(1) * 60, pl.nth(2))
        is_parsed = pl.any_horizontal(pl.all().is_not_null())
        durations = durations.fill_null(parts.select(pl.when(is_parsed).then(length)).to_series())
    return durations.round().cast(pl.Int64, strict=False)
