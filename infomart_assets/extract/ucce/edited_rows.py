"""Detects the staged detail rows that have other values when they are read again."""

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_replacement import scan_nearby_rows
from infomart_assets.model.ucce.site_tables import MEMBER_KEY, RECOVERY_KEY, ROW_DIGEST
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.lookup import is_in_pruned
from resources.table import Table
from resources.windows import DAY

_SUBJECT_COLUMNS = (
    *("RouterCallKeyDay", "RouterCallKey", "RouterCallKeySequenceNumber"),
    *("PeripheralID", "ICRCallKey", "SkillTargetID", "Event"),
)
"""The columns that identify the call leg, route request or agent event that a row describes."""


def delete_outdated_rows(writer: IngestWriter, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Deletes and returns the staged rows of which `rows` has an edited version.

    RecoveryKey alone does not identify a row: the other side, or a restored database, can use it
    for another. So the versions must also share the side, the subject, and the start or the end.
    """
    if rows.is_empty():
        return table.create_empty()
    stored = (
        scan_nearby_rows(writer, table, rows["START_TS"], DAY, DAY)
        .filter(
            is_in_pruned(pl.col(RECOVERY_KEY), rows[RECOVERY_KEY]),
            pl.col(MEMBER_KEY) == rows[MEMBER_KEY][0],
        )
        .collect()
    )
    if stored.is_empty():
        return stored
    rows = writer.transaction.redact_rows(table, table.conform(rows))
    # A row that is unchanged, even under another RecoveryKey, is not outdated.
    value_columns = [
        name for name in table.data_columns if name not in (RECOVERY_KEY, "DbDateTime")
    ]
    stored = stored.join(rows, value_columns, "anti", nulls_equal=True)
    key_columns = [RECOVERY_KEY, *(name for name in _SUBJECT_COLUMNS if name in table.schema)]
    outdated = pl.concat(
        stored.join(rows, [*key_columns, time_column], "semi", nulls_equal=True)
        for time_column in ("START_TS", "DateTime")
    ).unique(ROW_DIGEST)
    writer.transaction.delete(table, outdated)
    return outdated
