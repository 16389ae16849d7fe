"""Converts the legacy system's values to rows keyed by period start and dimension names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files.readers import datetime_parsing, durations
from infomart_assets.extract.files.readers.delimited import normalize_header
from infomart_assets.extract.files.readers.text_files import LINE
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.ucce.options import INTERVAL
from infomart_assets.serving.explain.compared_table import ComparedTable
from infomart_assets.serving.explain.legacy_tables import LegacySystem, LegacyTable
from infomart_assets.serving.explain.names import (
    KeyNames,
)
from infomart_assets.serving.explain.periods import VALID_TIME_RANGE
from resources.errors import MartError
from resources.options import format_suggestion
from resources.windows import ALL_TIME, Window

_PERIOD, _TIME = "PERIOD", "TIME"
_OFFSET, _LENGTH = "TimeZone", "ReportingInterval"
_MAX_OFFSET_MINUTES = 14 * 60
_PERIODS = (
    *(PERIOD_KEY, _PERIOD, "CAL_DATE", "DATE_TIME"),
    *(
        f"LABEL_YYYY_MM{suffix}"
        for suffix in ("_DD_HH24_MI", "_DD_HH24_30MI", "_DD_HH24", "_DD", "")
    ),
    *("DATE", "DAY", "MONTH"),
)
_THOUSANDS = r"^-?[1-9]\d{0,2}([,.'\u2019\s]\d{3})+$"


class LegacyMetrics(NamedTuple):
    rows: pl.DataFrame
    """PERIOD_KEY, the member names under their key columns' names, and the measures."""
    keys: list[str]
    measures: list[str]
    has_local_times: bool
    unused: list[str]
    """Headers that map to no column of the mart."""
    notes: list[str]


@dataclass(frozen=True)
class LegacyMetricsReader:
    """Reads the legacy counterpart of `compared`."""

    compared: ComparedTable
    renamed: Mapping[str, str]
    """Maps legacy headers to the mart's column names."""
    date_format: str | None

    def read_metrics(
        self,
        legacy_system: LegacySystem,
        names: Sequence[str],
        window: Window,
    ) -> LegacyMetrics:
        """Legacy rows without a filtered key are assumed to be filtered already."""
        table, key_names = self.compared.table, self.compared.key_names
        roll_ups = {measure.name: measure.roll_up for measure in self.compared.measures}
        aliases = {key: [names.header, *names.aliases] for key, names in key_names.items()}
        column_names = [
            *_PERIODS,
            _TIME,
            *table.schema,
            *(alias for key_aliases in aliases.values() for alias in key_aliases),
        ]
        source = legacy_system.find_metrics_table(names, [*column_names, *self.renamed])
        headers = self._map_headers(source, column_names)

        def find_header(choices: Iterable[str]) -> str | None:
            return next(
                (
                    headers[normalize_header(name)]
                    for name in choices
                    if normalize_header(name) in headers
                ),
                None,
            )

        if not (period := find_header(_PERIODS)):
            raise MartError(
                f"{source.name} has no column of periods, such as {PERIOD_KEY} or CAL_DATE."
                f" Name it with --column HEADER={_PERIOD}."
            )
        measures = {name: header for name in roll_ups if (header := find_header([name]))}
        if not measures:
            raise MartError(
                f"{source.name} has none of the measures to compare, such as"
                f" {next(iter(roll_ups))}. Name them with --column HEADER=MEASURE."
            )
        named = {key: header for key in key_names if (header := find_header(aliases[key]))}
        subjects = (key for key in key_names if key_names[key].is_subject)
        keyed = {
            key: key_header
            for key in (*subjects, *self.compared.keys)
            if key not in named and (key_header := find_header([key]))
        }
        is_local = period != find_header([PERIOD_KEY])
        time_header = find_header([_TIME]) if is_local else None
        offset_header = find_header([_OFFSET]) if is_local and _OFFSET in table.schema else None
        length_header = find_header([_LENGTH]) if _LENGTH in table.schema else None
        time_headers = filter(None, (period, time_header, offset_header, length_header))
        keys = [*time_headers, *named.values(), *keyed.values()]
        rows = source.read(
            keys, {header: roll_ups[name] for name, header in measures.items()}, window
        )
        if length_header:
            self._check_interval_length(source, rows[length_header])
        notes: list[str] = []
        columns = [
            self._parse_periods(source, rows, period, time_header, offset_header).alias(PERIOD_KEY),
            *(rows[header].fill_null("").alias(key) for key, header in named.items()),
            *(
                _resolve_names(
                    legacy_system, source, rows[header].alias(key), key_names.get(key), notes
                ).alias(key)
                for key, header in keyed.items()
            ),
            *_parse_measures(source, rows, measures),
        ]
        used_headers = {
            headers[name] for name in map(normalize_header, column_names) if name in headers
        }
        return LegacyMetrics(
            pl.DataFrame(columns),
            [key for key in key_names if key in named or key in keyed],
            list(measures),
            is_local and not offset_header,
            [header for header in source.headers if header and header not in used_headers],
            notes,
        )

    def _check_interval_length(self, source: LegacyTable, minutes: pl.Series) -> None:
        expected = int(self.compared.period.removesuffix("MIN"))
        if other_lengths := set(_parse_integers(minutes).drop_nulls()) - {expected}:
            raise MartError(
                f"{source.name} has intervals of {min(other_lengths)} minutes, and"
                f" {self.compared.names[0]} of {expected}. See {INTERVAL}."
            )

    def _map_headers(self, source: LegacyTable, column_names: list[str]) -> dict[str, str]:
        """Returns the headers of `source`, keyed by the normalised mart column name."""
        headers = {normalize_header(header): header for header in source.headers}
        for header, column in self.renamed.items():
            if normalize_header(column) not in map(normalize_header, column_names):
                hint = format_suggestion(column.upper(), column_names)
                raise MartError(f"--column: {self.compared.names[0]} has no {column}.{hint}")
            if normalize_header(header) not in headers:
                raise MartError(f"--column: {source.name} has no column {header}.")
        overrides = {
            normalize_header(column): headers[normalize_header(header)]
            for header, column in self.renamed.items()
        }
        return {
            name: header for name, header in headers.items() if header not in overrides.values()
        } | overrides

    def _parse_periods(
        self,
        source: LegacyTable,
        rows: pl.DataFrame,
        period: str,
        time_header: str | None,
        offset_header: str | None,
    ) -> pl.Series:
        zone = ZoneInfo("UTC") if offset_header else self.compared.calendar.zone
        raw_texts = rows[period]
        texts = raw_texts.str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
        texts = texts.str.replace(r"^(\d{4}-\d\d-\d\d \d\d)$", "${1}:00")
        # A spreadsheet may have put separators into a DATE_TIME_KEY.
        is_key = texts.str.contains(r"^\d([,.'\s]?\d{3}){3}$")
        texts = pl.select(
            pl.when(is_key)
            .then(texts.str.replace_all(r"\D", ""))
            .when(texts.str.contains(r":|^\d{9,10}(\.0*)?$"))
            .then(texts)
            .otherwise(texts + " 00:00")
        ).to_series()
        try:
            seconds = datetime_parsing.parse_timestamps(
                texts, rows[time_header] if time_header else texts, self.date_format, zone
            )
        except MartError as error:
            cause = str(error).partition(" Say which")[0]
            raise MartError(
                f"{source.name}: {cause} Say which, as in --date-format %d/%m/%Y."
            ) from None
        _raise_if_invalid(
            source,
            rows,
            period,
            ~seconds.is_between(*VALID_TIME_RANGE).fill_null(False),
            "a period",
        )
        if not offset_header:
            return seconds
        minutes = rows[offset_header].cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
        is_offset = minutes.is_between(-_MAX_OFFSET_MINUTES, _MAX_OFFSET_MINUTES).fill_null(False)
        _raise_if_invalid(source, rows, offset_header, ~is_offset, "an offset from UTC in minutes")
        return seconds + minutes * 60


def _resolve_names(
    legacy_system: LegacySystem,
    source: LegacyTable,
    keys: pl.Series,
    key_names: KeyNames | None,
    notes: list[str],
) -> pl.Series:
    """Maps legacy `keys` to names through the legacy dimension, or else as the mart's own ids.

    Appends to `notes` in the second case.
    """
    if not key_names:
        raise MartError(f"{source.name} cannot be filtered by {keys.name}, which has no name.")
    columns, numbers = list(key_names.legacy_columns), _parse_integers(keys)
    names = pl.repeat(None, len(keys), dtype=pl.String, eager=True)
    dimensions = legacy_system.find_dimensions(key_names.legacy_tables, columns)
    for dimension in dimensions:
        key_texts, member_names = dimension.read(columns, {}, ALL_TIME).select(columns).unique()
        if (member_keys := _parse_integers(key_texts)).is_duplicated().any():
            raise MartError(f"{dimension.name} gives one {columns[0]} more than one name.")
        names = names.fill_null(
            numbers.replace_strict(member_keys, member_names, default=None, return_dtype=pl.String)
        )
    if key_names.has_comparable_ids and not names.count():
        names = key_names.get_names(numbers)
        if names.count():
            notes.append(f"{keys.name} was matched by id, since the old system gives no names.")
    if not (dimensions or names.count() or keys.is_empty()):
        raise MartError(
            f"{source.name} has {keys.name} without names, and the old keys differ from ours."
            f" Add a column {key_names.header}, or give an export of"
            f" {key_names.legacy_tables[0]} with --names."
        )
    return names.fill_null("old key " + keys.fill_null("missing"))


def _parse_measures(
    source: LegacyTable, rows: pl.DataFrame, measures: dict[str, str]
) -> list[pl.Series]:
    # Parsed together, since one column may be too short to reveal the file's number format.
    numbers = _parse_integers(pl.concat([rows[header] for header in measures.values()]))
    columns = [
        numbers.slice(n * rows.height, rows.height).alias(name) for n, name in enumerate(measures)
    ]
    for column in columns:
        header = measures[column.name]
        _raise_if_invalid(
            source, rows, header, column.is_null() & rows[header].is_not_null(), "a number"
        )
    return columns


def _parse_integers(texts: pl.Series) -> pl.Series:
    """Keys and measures are integers, so both 1,087 and 1.087 are parsed as 1087."""
    if not texts.str.contains(r"[.,]000$").all():
        digits = texts.str.replace_all(r"[^\d-]", "")
        texts = digits.zip_with(texts.str.contains(_THOUSANDS).fill_null(False), texts)
    return durations.parse_seconds(texts)


def _raise_if_invalid(
    source: LegacyTable, rows: pl.DataFrame, header: str, is_invalid: pl.Series, expected: str
) -> None:
    for row in rows.filter(is_invalid).head(1).to_dicts():
        location = f", line {row[LINE]}" if LINE in row else ""
        raise MartError(
            f"{source.name}{location}: {header} is {(row[header] or '')[:40]!r},"
            f" which is not {expected}."
        )
