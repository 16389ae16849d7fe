"""Stages the records of formats that can resend them, and selects each one's current version."""

from typing import NamedTuple

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_replacement import (
    read_stored_calls,
    replace_calls,
    scan_nearby_rows,
)
from infomart_assets.extract.files.loader import INPUT
from infomart_assets.extract.files.readers.text_files import LINE
from infomart_assets.model.core.staging import FILE_KEY, RECORDS_LOST_STATE
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.table import Table

_COPY_KEY = ["RECORD_ID", FILE_KEY]
_VERSION, _DIGEST = pl.col("VERSION"), pl.col("digest")


class ChangedRecords(NamedTuple):
    """The current and previous records of the interactions that have changed."""

    current: pl.DataFrame
    earlier: pl.DataFrame
    """The records that their stored calls were built from."""

    def replace_calls(self, writer: IngestWriter, rows: dict[Table, pl.DataFrame]) -> None:
        stored = read_stored_calls(
            writer, build_call_ids(writer, self.earlier), self.earlier["START_TS"]
        )
        replace_calls(writer, stored, rows)


def build_call_ids(writer: IngestWriter, rows: pl.DataFrame) -> pl.Series:
    return f"{writer.source.name}/" + _get_interaction_ids(rows)


def _get_interaction_ids(rows: pl.DataFrame) -> pl.Series:
    if "INITIAL_ID" in rows.columns and rows["INITIAL_ID"].count():
        return rows["INITIAL_ID"].fill_null(rows["RECORD_ID"])
    return rows["RECORD_ID"]


def select_latest(rows: pl.DataFrame, by: str | list[str] = "RECORD_ID") -> pl.DataFrame:
    if rows["RECORD_ID"].hash().n_unique() == rows.height:
        return rows
    ordered = rows.sort("VERSION", "LOAD_ORDER", maintain_order=True)
    return ordered.unique(by, keep="last").sort("START_TS", "RECORD_ID")


def read_related_records(
    writer: IngestWriter, table: Table, rows: pl.DataFrame, lookaround_seconds: int
) -> pl.DataFrame:
    """Returns every stored copy of `rows` and of the other records of their interactions."""
    ids = rows["RECORD_ID"]
    columns = [name for name in ("RECORD_ID", "INITIAL_ID") if name in table.schema]
    if "INITIAL_ID" in columns:
        ids = pl.concat([ids, rows["INITIAL_ID"].drop_nulls()])
    nearby_rows = scan_nearby_rows(
        writer, table, rows["START_TS"], lookaround_seconds, lookaround_seconds
    )
    return nearby_rows.filter(pl.any_horizontal(pl.col(columns).is_in(ids.implode()))).collect()


def read_current_records(
    writer: IngestWriter, table: Table, rows: pl.DataFrame, lookaround_seconds: int
) -> ChangedRecords:
    current = select_latest(read_related_records(writer, table, rows, lookaround_seconds))
    return ChangedRecords(current, pl.concat([rows, current]))


def stage_records(
    writer: IngestWriter, table: Table, records: pl.DataFrame, lookaround_seconds: int
) -> tuple[pl.DataFrame, ChangedRecords]:
    """Stages `records`. Returns those that are new or changed, and their interactions' records.

    Of two records with the same version, the later one wins.
    """
    if records.is_empty():
        return table.create_empty().with_columns(records[INPUT]), ChangedRecords(
            table.create_empty(), table.create_empty()
        )
    new = table.conform(writer.with_source_key(records).with_columns(LINE=LINE))
    # Compare redacted values, or a record with a masked number would always appear changed.
    new = select_latest(
        writer.transaction.redact_rows(table, new).with_columns(records[INPUT]), _COPY_KEY
    )
    stored = read_related_records(writer, table, new, lookaround_seconds)
    has_lost_records = writer.transaction.get_state(RECORDS_LOST_STATE)
    if stored.is_empty() and select_latest(new) is new and not has_lost_records:
        writer.transaction.replace(table, stored, new)
        return new, ChangedRecords(new, stored)

    content = table.schema.names()[table.schema.names().index("START_TS") :]
    new, stored = (frame.with_columns(digest=pl.struct(content).hash()) for frame in (new, stored))
    before = select_latest(stored)
    written = _select_changed_records(new, stored)
    writer.transaction.replace(
        table, table.conform(stored.join(written, _COPY_KEY, "semi")), written.sort("START_TS")
    )
    after = select_latest(pl.concat([stored.join(written, _COPY_KEY, "anti"), written.drop(INPUT)]))
    content_key = ["RECORD_ID", "digest"]
    changed = after.join(before, content_key, "anti")
    used = written.join(changed, content_key, "semi").sort(INPUT).unique("RECORD_ID", keep="first")
    ids = pl.concat(map(_get_interaction_ids, (changed, before.join(changed, "RECORD_ID", "semi"))))
    current, earlier = (
        frame.filter(_get_interaction_ids(frame).is_in(ids.implode())) for frame in (after, before)
    )
    return used, ChangedRecords(
        current, pl.concat([earlier, current]) if has_lost_records else earlier
    )


def _select_changed_records(new: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Excludes the records that their file has already supplied, which keep their LOAD_ORDER."""
    stored_versions = stored.select(*_COPY_KEY, own_version=_VERSION, own_digest=_DIGEST)
    return (
        new.join(stored_versions, _COPY_KEY, "left")
        .filter(
            (pl.col("own_version") < _VERSION).fill_null(True)
            | ((pl.col("own_version") == _VERSION) & (pl.col("own_digest") != _DIGEST))
        )
        .select(new.columns)
    )
