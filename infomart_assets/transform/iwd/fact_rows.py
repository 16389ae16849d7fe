"""Builds the fact rows and state intervals of tasks from their keyed states."""

import polars as pl

from infomart_assets.model.core.expressions import floor_to_quarter_hour
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.model.iwd.facts import DURATIONS
from infomart_assets.model.iwd.fields import FINAL
from infomart_assets.transform.iwd.life_cycle import (
    IS_FINAL,
    IS_FIRST,
    IS_INITIAL_EVENT,
    IS_LAST,
    PREVIOUS_STATUS,
    STATUS,
    TS,
    fill_forward,
    get_next,
    get_previous,
)
from infomart_assets.transform.iwd.static_rows import MART_ZONE_KEY

_QUEUE = ("QUEUE_KEY", "QUEUE_TARGET_KEY")
_MOVED = pl.col("changes_queue")


def _compute_start_key(column: str) -> pl.Expr:
    return floor_to_quarter_hour(pl.col(column)).alias(START_KEY)


def build_task_rows(states: pl.DataFrame) -> pl.DataFrame:
    return states.filter(IS_LAST).with_columns(
        _compute_start_key("CREATED_TS"),
        pl.col("STATUS_KEY", "PRIORITY_KEY", *_QUEUE).name.prefix("CURRENT_"),
        LAST_TASK_EVENT_ID="ID",
        LAST_EVENT_TS=TS,
        LAST_RESULT_CODE_KEY="RESULT_CODE_KEY",
        TIMEZONE_KEY=MART_ZONE_KEY,
    )


def build_event_rows(states: pl.DataFrame) -> pl.DataFrame:
    return states.with_columns(
        _compute_start_key("EVENT_TS"),
        *(pl.when(_MOVED).then(column).alias(f"ENTERED_{column}") for column in _QUEUE),
        *(
            pl.when(_MOVED).then(get_previous(pl.col(column))).alias(f"EXITED_{column}")
            for column in _QUEUE
        ),
        TASK_EVENT_ID="ID",
        SOURCE_STATE="STATE",
        # An event that takes the task from an agent names that agent.
        ASSIGNED_AGENT_KEY=pl.when(STATUS != "assigned", PREVIOUS_STATUS == "assigned")
        .then(get_previous(pl.col("AGENT_KEY")))
        .otherwise("AGENT_KEY"),
    )


def build_assignment_rows(states: pl.DataFrame) -> pl.DataFrame:
    """Returns each assignment with the task's state at its last event, and its result code."""

    def get_start_value(value: pl.Expr) -> pl.Expr:
        return pl.when("begins_work").then(value).forward_fill()

    rows = states.with_columns(
        ID=get_start_value(pl.col("ID")),
        ASSIGN_TS=get_start_value(TS),
        FINISH_TS=get_next(TS),
        FINISH_TASK_EVENT_ID=get_next(pl.col("ID")),
        WORK_TIME_SEC=get_next(pl.col("WORK_TIME_SEC")),
        IS_ABANDON=get_next(pl.col("IS_ABANDON")),
        RESULT_CODE_KEY=get_next(pl.col("RESULT_CODE_KEY")),
    )
    is_latest = IS_LAST | pl.col("WORK_TIME_SEC").is_not_null()
    return rows.filter(STATUS == "assigned", is_latest).with_columns(
        _compute_start_key("ASSIGN_TS"), ASSIGN_TASK_EVENT_ID="ID", ASSIGNED_AGENT_KEY="AGENT_KEY"
    )


def build_state_intervals(states: pl.DataFrame) -> pl.DataFrame:
    """Returns an interval from each task's creation to its first event, and per later event.

    An event that leaves a final status unchanged starts no interval.
    """
    was_final, changed = PREVIOUS_STATUS.is_in(FINAL), PREVIOUS_STATUS != STATUS
    flow = (
        pl.when(IS_FINAL & changed).then(STATUS).when(was_final & changed).then(pl.lit("reopened"))
    )
    moves = _MOVED & ~IS_FIRST
    durations = [duration.name for duration in DURATIONS.values()]
    event_intervals = states.with_columns(
        pl.when(IS_FINAL & changed).then(pl.col(durations)),
        # An ending counts in the queue that the task left.
        *(
            fill_forward(pl.when(~IS_FINAL | IS_FIRST).then(column)).alias(column)
            for column in _QUEUE
        ),
        START_TS=TS,
        END_TS=pl.when(IS_FINAL).then(TS).otherwise(get_next(TS)),
        FLOW=flow,
        IS_PENDING=~IS_FINAL,
        IS_ENTRY=~IS_FINAL & (was_final | moves),
        IS_EXIT=get_next(IS_FINAL | moves),
        IS_REFINISHED=IS_FINAL & was_final,
        WORK_TIME_SEC=get_next(pl.col("WORK_TIME_SEC")),
        RESULT_CODE_KEY=get_next(pl.col("RESULT_CODE_KEY")),
    )
    first = event_intervals.filter(IS_INITIAL_EVENT).with_columns(
        *(
            pl.lit(None).alias(column)
            for column in (*durations, "WORK_TIME_SEC", "RESULT_CODE_KEY")
        ),
        ID=-pl.col("ID"),
        START_TS="CREATED_TS",
        END_TS=TS,
        FLOW=pl.lit("new"),
        IS_PENDING=True,
        IS_ENTRY=True,
        IS_EXIT=IS_FINAL,
    )
    return pl.concat([first, event_intervals.filter(~IS_FINAL | changed)], how="vertical_relaxed")
