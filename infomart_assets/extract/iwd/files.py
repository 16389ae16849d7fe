"""Loads tickets from a table with a row for each event or for each ticket, through a mapping."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files.loader import INPUT, Loader, Names, StoreResult
from infomart_assets.extract.files.readers.datetime_parsing import FileValues, defer_file_dates
from infomart_assets.extract.files.readers.delimited import DelimitedFile
from infomart_assets.extract.files.readers.text_files import LINE, PARSE_ERROR, TEXT
from infomart_assets.extract.files.table_mapping import (
    ANY_OTHER,
    TableMapping,
    is_included,
    open_mapping,
    read_only_section,
    read_section,
)
from infomart_assets.extract.iwd import file_records, ingestion
from infomart_assets.model.formats.task_table import STG_TASK_RECORD
from infomart_assets.model.iwd.fields import ATTRIBUTES, EVENTS, FINAL, OPEN, UNKNOWN
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.source_registry import advance_latest_data_ts
from infomart_assets.runtime.validation import RULE, get_plausible_window, get_watermark_bounds
from resources.options import reject_unknown_keys, to_string_list
from resources.table import Table
from resources.windows import get_bounding_window

PRIORITY_RANKS = {
    word: str(rank)
    for rank, words in enumerate(
        (
            ("blocker",),
            ("highest", "critical", "urgent", "very high"),
            ("high", "major"),
            ("medium", "normal", "moderate"),
            ("low", "minor"),
            ("lowest", "trivial", "planning", "very low"),
        )
    )
    for word in words
}
"""The priority of each common word, on the scale of ServiceNow's `3 - Moderate`."""
_FINISHED, _UPDATED, _IS_INCLUDED = "FINISHED_TS", "_updated", "_is_included"
_HAS_FINISH = "_has_finish"
_FIELDS = {
    "id": "INTERACTION_ID",
    "time": "EVENT_TS",
    "state": "STATE",
    "sequence": "SEQUENCE",
    "agent": "AGENT",
    "finished": _FINISHED,
    **{attribute.name: attribute.column.name for attribute in ATTRIBUTES},
}
_REQUIRED_FIELDS = (("id",), ("time", "created"), ("state", "finished"))
"""A mapping needs one of each."""
_SETTINGS: dict[str, type] = {"constants": dict, "states": dict, "empty": list}
_UNCHANGED, _IGNORED = "unchanged", "ignored"
_MAX_LISTED_VALUES = 10


class TaskRecords(Loader):
    """The loader of the `tasks` format before its mapping is known."""

    def configure(self, kind: str, mapping: Path | None, source: str | None) -> tuple[Loader, str]:
        assert mapping
        loader = TaskFile.from_mapping_file(mapping, source)
        return loader, loader.source


@dataclass(frozen=True)
class TaskFile(TableMapping, Loader):
    empty: list[str]
    constants: dict[str, str]
    statuses: dict[str, str]
    """The task status for each of the file's states, keyed in lower case."""
    only: dict[str, list[str]]

    @classmethod
    def from_mapping_file(cls, path: Path, source: str | None) -> TaskFile:
        with open_mapping(path, _SETTINGS) as (shared, settings):
            return cls._from_settings(replace(shared, source=source or shared.source), settings)

    @classmethod
    def _from_settings(cls, shared: TableMapping, settings: dict[str, Any]) -> TaskFile:
        columns, constants, states = (
            shared.columns,
            read_section(settings, "constants"),
            read_section(settings, "states"),
        )
        reject_unknown_keys(columns | constants, tuple(_FIELDS), "field")
        reject_unknown_keys(states, (*OPEN, *FINAL, _UNCHANGED, _IGNORED), "status")
        for fields in _REQUIRED_FIELDS:
            if not columns.keys() & fields:
                raise ValueError(f"[columns] must name the column of `{'` or `'.join(fields)}`.")
        statuses: dict[str, str] = {}
        for status, names in states.items():
            for name in names:
                if statuses.setdefault(name.strip().lower(), status) != status:
                    raise ValueError(f"[states] gives {name!r} two statuses.")
        return cls(
            **vars(shared),
            empty=to_string_list(settings.get("empty", [])),
            constants=dict.fromkeys(("tenant", "solution", "capture-point"), shared.source)
            | {name: " ".join(value) for name, value in constants.items()},
            statuses={status: status for status in (*OPEN, *FINAL)} | statuses,
            only=read_only_section(settings),
        )

    def list_empty_values(self, name: str) -> list[str]:
        return self.empty

    def list_other_headers(self) -> list[str]:
        return list(self.only)

    def recognize_file(self, path: Path) -> bool:
        return self.matches_rows(self._open_table(path)[0])

    def read(self, path: Path, zone: ZoneInfo) -> Iterator[pl.DataFrame]:
        file, mapping = self._open_table(path)

        def read_times(column: str) -> Iterator[pl.Series]:
            # Of a row for each ticket, one time may settle the order of day and month in another.
            for rows in mapping._read_fields(file):
                is_shared = _FINISHED in rows and column in (_FINISHED, "EVENT_TS", "CREATED_TS")
                yield from rows.select(r"^(FINISHED|EVENT|CREATED)_TS$" if is_shared else column)

        dates = {
            column: defer_file_dates(read_times(column))
            for column in _FIELDS.values()
            if column.endswith("_TS")
        }
        return (
            mapping._parse_records(rows, self.zone or zone, dates)
            for rows in mapping._read_fields(file)
        )

    def _open_table(self, path: Path) -> tuple[DelimitedFile, TaskFile]:
        file, mapping = self.open_table(path)
        for names in _REQUIRED_FIELDS:
            self.require_fields(path, mapping, *names)
        return file, mapping

    def describe_settings(self, zone: ZoneInfo) -> str:
        identity_fields = ("id", "time", "state", "sequence", "agent", "queue")
        fields = [(self.columns.get(field), self.constants.get(field)) for field in identity_fields]
        return repr(((self.zone or zone).key, self.date_format, self.encoding, self.empty, fields))

    def _select_field(self, name: str) -> pl.Expr:
        # Spreadsheets and data frames write whole numbers with a fraction.
        parts = (
            pl.col(column).str.replace(r"^(-?\d+)\.0$", "$1")
            for column in self.columns.get(name, [])
        )
        values = [pl.when(~part.is_in(self.empty)).then(part) for part in parts]
        constant = pl.lit(self.constants.get(name), pl.String)
        if not values:
            return constant
        text = pl.concat_str(values, separator=" ", ignore_nulls=True).replace("", None)
        text = self.map_values(name, text).fill_null(constant)
        if name == "priority":
            return text.str.to_lowercase().replace_strict(PRIORITY_RANKS, default=text)
        return text

    def _read_fields(self, file: DelimitedFile) -> Iterator[pl.DataFrame]:
        field_names = sorted({*self.columns, *self.constants, "time", "state", "agent", "queue"})
        for rows in file.iter_chunks(False):
            yield self.select_columns(rows).select(
                LINE,
                TEXT,
                PARSE_ERROR,
                is_included(self.only).alias(_IS_INCLUDED),
                **{_FIELDS[name]: self._select_field(name) for name in field_names},
            )

    def _parse_records(
        self, rows: pl.DataFrame, zone: ZoneInfo, dates: dict[str, FileValues]
    ) -> pl.DataFrame:
        parsed = {
            column.name: ingestion.parse_timestamps(
                column, column.name, self.date_format, zone, dates[column.name]
            )
            if column.name.endswith("_TS")
            else ingestion.parse_integers(column)
            for column in rows
            if EVENTS.schema.get(column.name) == pl.Int64 or column.name == _FINISHED
        }
        rows = self._locate_events(rows, parsed)
        mapped_status = pl.col("status")
        status = pl.when(mapped_status != _UNCHANGED).then(mapped_status)
        has_agent = pl.col("AGENT").is_not_null() | ("agent" not in self.columns)
        return (
            ingestion.validate_events(rows, parsed)
            .with_columns(
                pl.coalesce(PARSE_ERROR, RULE).alias(RULE),
                ignored=(mapped_status.eq_missing(_IGNORED) | ~pl.col(_IS_INCLUDED))
                & pl.col(PARSE_ERROR).is_null(),
                ACTION=pl.when(mapped_status.is_null())
                .then(pl.lit(UNKNOWN))
                .otherwise(pl.lit("state")),
                PHASE=status.replace(["assigned", "held"], "queued"),
                IS_HELD=status == "held",
                IS_ASSIGNED=pl.when(status.is_not_null()).then((status == "assigned") & has_agent),
                QUEUE_TYPE=pl.when(pl.col("QUEUE").is_not_null()).then(pl.lit("InteractionQueue")),
            )
            .drop("status", _IS_INCLUDED, _FINISHED, strict=False)
        )

    def _locate_events(self, rows: pl.DataFrame, parsed: dict[str, pl.Series]) -> pl.DataFrame:
        """Adds each row's `status`, and sets EVENT_TS in `parsed` to when it took that status."""
        state, updated = pl.col("STATE"), parsed["EVENT_TS"]
        status = state.str.to_lowercase().replace_strict(self.statuses, default=None)
        other_status = pl.lit(self.statuses.get(ANY_OTHER), pl.String)
        if _FINISHED not in parsed and "time" in self.columns:
            return rows.with_columns(status=status.fill_null(other_status))
        finished = pl.lit(parsed.get(_FINISHED), pl.Int64)
        finished = pl.when(finished.is_between(*get_plausible_window())).then(finished)
        completed = pl.when(finished.is_not_null()).then(pl.lit("completed"))
        open_status = "assigned" if "agent" in self.columns else "queued"
        stateless = pl.lit(None if "state" in self.columns else open_status, pl.String)
        rows = rows.with_columns(
            updated.alias(_UPDATED), status=pl.coalesce(status, completed, other_status, stateless)
        )
        if _FINISHED in parsed:
            rows = rows.with_columns(finished.is_not_null().alias(_HAS_FINISH))
        is_final = pl.col("status").is_in(FINAL).fill_null(False)
        # A time that cannot be read must reject the row, and not give way to another.
        time = (
            pl.when(is_final & finished.is_not_null())
            .then(finished)
            .when(is_final | pl.col("EVENT_TS").is_not_null())
            .then(_UPDATED)
            .otherwise(pl.lit(parsed.get("CREATED_TS"), pl.Int64))
        )
        parsed["EVENT_TS"] = rows.with_columns(EVENT_TS=time)["EVENT_TS"]
        return rows if "state" in self.columns else rows.with_columns(STATE="status")

    def validate_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(START_TS="EVENT_TS")

    def get_parsed_values(self) -> list[pl.Expr]:
        return [pl.exclude(LINE, TEXT, PARSE_ERROR)]

    def get_record_tables(self) -> Sequence[Table]:
        return (STG_TASK_RECORD,)

    def split_records(self, records: pl.DataFrame) -> dict[Table, pl.DataFrame]:
        return {STG_TASK_RECORD: file_records.add_digests(records)}

    def get_id_hash(self, table: Table) -> pl.Expr:
        return pl.struct(file_records.EVENT_KEY).hash()

    def get_match_hashes(self) -> list[pl.Expr]:
        return [pl.struct("INTERACTION_ID", "EVENT_TS").hash()]

    def rebuild(self, writer: IngestWriter, table: Table, rows: pl.DataFrame, names: Names) -> None:
        file_records.delete_events(writer, rows)

    def store(self, writer: IngestWriter, records: pl.DataFrame, names: Names) -> StoreResult:
        written = ingestion.store_events(writer, file_records.stage_records(writer, records))
        if _UPDATED in records:
            # The export shows that no status changed until its last edit.
            edits = records[_UPDATED].filter(records[_UPDATED] < get_watermark_bounds().end)
            if last_edit := get_bounding_window(edits).end:
                advance_latest_data_ts(writer.transaction, writer.source, last_edit - 1)
        key = [name for name in EVENTS.key if name in records]
        inputs = records.group_by(key).agg(pl.min(INPUT))
        used = written.join(inputs, key, nulls_equal=True).select(INPUT, END_TS="EVENT_TS")
        has_finish = pl.col(_HAS_FINISH) if _HAS_FINISH in records else pl.lit(False)
        lacks_finish = ~has_finish & ("finished" in self.columns)
        values_by_warning = {
            "Completed tickets with no `finished` time, which count as pending until their last"
            " edit": records.filter(lacks_finish, PHASE="completed")["STATE"],
            "States that the mapping lacks, which leave a task as it was": (
                written.filter(ACTION=UNKNOWN)["STATE"].fill_null("")
            ),
            "Values that cannot be read, which are left out": records[
                ingestion.UNPARSED
            ].drop_nulls(),
        }
        warnings = (
            f"{message}: {_format_top_values(values)}."
            for message, values in values_by_warning.items()
            if len(values)
        )
        return StoreResult(used, "\n".join(warnings) or None)


def _format_top_values(values: pl.Series) -> str:
    counts = values.str.head(60).value_counts(name="rows")
    counts = counts.sort("rows", values.name, descending=[True, False])
    listing = ", ".join(
        f"{value!r} ({row_count:,})" for value, row_count in counts[:_MAX_LISTED_VALUES].rows()
    )
    return listing + " and more" * (len(counts) > _MAX_LISTED_VALUES)
