"""Checks that the task backlog balances, and that no task is both intraday and historical."""

from functools import partial

import polars as pl

from infomart_assets.aggregate.iwd.aggregation import AggregationWatermarks
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core.check import Check
from infomart_assets.model.iwd.aggregates import (
    AGGREGATES,
    ARRIVALS,
    ENDINGS,
    FINEST,
    PENDING,
    Aggregate,
)
from infomart_assets.model.iwd.facts import STATE_INTERVALS, TASK_FACT
from infomart_assets.model.iwd.fields import TASK
from infomart_assets.model.iwd.stages import AGGREGATING
from resources.lake import Snapshot
from resources.options import Options
from resources.windows import Window

_BALANCE = (
    "For every interval, pending = previous pending + new + reopened - completed - canceled"
    " - rejected; and the last is the number of tasks then pending."
)


def list_checks(_: Options) -> list[Check]:
    return [
        Check(
            TASK_FACT.historical,
            "not_intraday",
            "No task is in both tables.",
            _check_disjoint_tasks,
        ),
        *(
            Check(
                table,
                "backlog_balance",
                _BALANCE,
                partial(_check_backlog_balance, aggregate, level),
            )
            for aggregate in AGGREGATES
            for level, table in aggregate.tables.items()
            if aggregate.levels
        ),
    ]


def _check_disjoint_tasks(snapshot: Snapshot, _: Window) -> list[str]:
    intraday, historical = (snapshot.scan(table).select(TASK) for table in TASK_FACT.tables)
    task_count = historical.join(intraday, TASK, "semi").select(pl.len()).collect().item()
    return [f"{task_count:,} tasks are in both tables"] if task_count else []


def _check_backlog_balance(
    aggregate: Aggregate, level: str, snapshot: Snapshot, _: Window
) -> list[str]:
    """Checks all time, since a backlog level depends on every earlier change."""
    watermarks, rows, violations = (
        AggregationWatermarks.from_snapshot(snapshot),
        snapshot.scan(aggregate.tables[level]),
        [],
    )
    if ARRIVALS[0] in aggregate.measures:
        arrived, ended = (
            pl.sum_horizontal(measure.name for measure in measures)
            for measures in (ARRIVALS, ENDINGS)
        )
        surplus = (pl.col(PENDING.name) - arrived + ended).sum().alias("surplus")
        retained_rows = rows.filter(
            pl.col(PERIOD_KEY) >= (watermarks.first_15min if level == FINEST else 0)
        )
        imbalances = (
            retained_rows.group_by(PERIOD_KEY).agg(surplus).filter(pl.col("surplus") != 0).collect()
        )
        if len(imbalances):
            violations.append(
                f"{len(imbalances):,} intervals do not balance, from {min(imbalances[PERIOD_KEY])}"
            )
    if not snapshot.get_pending_work(AGGREGATING):
        end = (
            watermarks.until
            if level == FINEST
            else min(watermarks.until, watermarks.historical_until)
        )
        state_intervals = snapshot.scan_overlapping(STATE_INTERVALS, Window(end, end + 1))
        pending = state_intervals.filter(pl.col("START_TS") < end).select(pl.sum("IS_PENDING"))
        counted, summed = (
            query.collect().item() for query in (pending, rows.select(pl.sum(PENDING.name)))
        )
        if counted != summed:
            violations.append(f"the backlog ends at {summed:,}, and {counted:,} tasks are pending")
    return violations
