"""Sums what CTL_EXTRACT_HISTORY records of the rows read from sources."""

from typing import NamedTuple

import sqlalchemy as sa

from resources.control import SQL, Control
from resources.control_tables import CTL_EXTRACT_HISTORY

HISTORY = SQL[CTL_EXTRACT_HISTORY].c
_ROW_COUNT_COLUMNS = {
    "read": "ROWS_READ",
    "used": "ROW_COUNT",
    "repeated": "ROWS_REPEATED",
    "ignored": "ROWS_IGNORED",
    "rejected": "ROWS_REJECTED",
}


class IngestTotals(NamedTuple):
    last_ingest_ts: int | None
    latest_data_ts: int | None
    row_counts: dict[str, int]
    """By outcome, such as `used`."""


def read_ingest_totals(control: Control, *conditions: sa.ColumnElement[bool]) -> IngestTotals:
    """Sums the rows of `HISTORY` that meet `conditions`."""
    sums = (sa.func.coalesce(sa.func.sum(HISTORY[name]), 0) for name in _ROW_COUNT_COLUMNS.values())
    query = sa.select(sa.func.max(HISTORY.CREATED_TS), sa.func.max(HISTORY.MAX_TS), *sums)
    last_ingest_ts, latest_data_ts, *row_counts = control.fetch_rows(query.where(*conditions))[0]
    by_outcome = dict(zip(_ROW_COUNT_COLUMNS, map(int, row_counts), strict=True))
    return IngestTotals(last_ingest_ts, latest_data_ts, by_outcome)
