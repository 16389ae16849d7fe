"""Identifies the life cycles of tasks."""

import polars as pl

from infomart_assets.model.core.facts import START_KEY
from infomart_assets.model.iwd.fields import TASK
from resources.lake import Snapshot
from resources.table import Table

LIFE_CYCLE_COLUMNS = (*TASK, START_KEY, "LAST_EVENT_TS")
"""The columns of TASK_FACT that locate a task's other rows."""


def read_life_cycles(snapshot: Snapshot, table: Table, tasks: pl.DataFrame) -> pl.DataFrame:
    """Returns the LIFE_CYCLE_COLUMNS of those `tasks` that are in `table`."""
    return filter_to_tasks(snapshot.scan(table).select(LIFE_CYCLE_COLUMNS), tasks)


def filter_to_tasks(rows: pl.LazyFrame, tasks: pl.DataFrame) -> pl.DataFrame:
    has_matching_id = pl.col("INTERACTION_ID").is_in(tasks["INTERACTION_ID"].implode())
    return rows.filter(has_matching_id).join(tasks.lazy().select(TASK), TASK, "semi").collect()
