"""Derives a task's state after each of its events, which may be unordered or incomplete."""

import polars as pl

from infomart_assets.model.iwd.fields import (
    CLASSIFYING,
    FINAL,
    HELD,
    SNAPSHOT,
    STATUSES,
    TASK,
    TRANSIENT,
    UNKNOWN,
)

_LATE_COMPLETION = 60
"""Seconds after an agent releases a task in which its completion is credited to that agent."""

TS, STATUS, ACTION = pl.col("EVENT_TS"), pl.col("STATUS"), pl.col("ACTION")
IS_FIRST, IS_LAST = pl.col("is_first"), pl.col("is_last")
IS_FINAL = STATUS.is_in(FINAL)
PREVIOUS_STATUS = pl.col("was")
IS_INITIAL_EVENT = IS_FIRST & pl.col("EXPIRED_TS").is_null()
"""A task's very first event, and not the first since its details expired."""


def get_previous(value: pl.Expr) -> pl.Expr:
    """Returns `value` at the task's previous event."""
    return pl.when(~IS_FIRST).then(value.shift(1))


def get_next(value: pl.Expr) -> pl.Expr:
    return pl.when(~IS_LAST).then(value.shift(-1))


def fill_forward(value: pl.Expr) -> pl.Expr:
    """Returns the task's latest non-null `value`: a faster `forward_fill().over(task)`."""
    source_task = pl.when(value.is_not_null()).then("task").forward_fill()
    return pl.when(source_task == pl.col("task")).then(value.forward_fill())


def build_states(events: pl.DataFrame, expired: pl.DataFrame) -> pl.DataFrame:
    """Returns each task's `events` in order, with the task's state just after each."""
    rows = _with_attributes(_sort_events(events).join(expired, TASK, "left", maintain_order="left"))
    return _with_event_types(_with_times(_with_status(rows)))


def _sort_events(events: pl.DataFrame) -> pl.DataFrame:
    task = pl.col("task")
    logged_until = TS.filter(ACTION != SNAPSHOT).max().over("task")
    rows = events.sort(*TASK, "SEQUENCE", "EVENT_TS").with_columns(task=pl.struct(TASK).rle_id())
    if (events["ACTION"] == SNAPSHOT).any():
        rows = rows.filter((ACTION != SNAPSHOT) | (TS > logged_until.fill_null(0)))
    # A task's SEQUENCE is more reliable than its timestamps. Timestamps are below 2^32.
    counted = pl.when(pl.col("SEQUENCE").is_not_null()).then(TS)
    offset = task.cast(pl.Int64) * 2**32
    monotonic_time = ((offset + counted).cum_max() - offset).fill_null(TS)
    stage = (
        pl.when(pl.col("PHASE") != "queued")
        .then(pl.col("PHASE").replace_strict(STATUSES, range(len(STATUSES)), default=None))
        .otherwise(STATUSES.index("queued") + pl.col("IS_ASSIGNED") + 2 * pl.col("IS_HELD"))
    )
    ties = ("SEQUENCE", "SOURCE_EVENT_ID", stage, "STATE", "AGENT", "QUEUE")
    return (
        rows.with_columns(EVENT_TS=monotonic_time, was_moved=monotonic_time != TS)
        .sort("task", "EVENT_TS", *ties)
        .with_columns(
            is_first=task.ne_missing(task.shift(1)), is_last=task.ne_missing(task.shift(-1))
        )
    )


def _with_attributes(rows: pl.DataFrame) -> pl.DataFrame:
    def list_partial_columns(names: list[str]) -> list[str]:
        return [name for name in names if 0 < rows[name].null_count() < rows.height]

    classifying = list_partial_columns([field.column.name for field in CLASSIFYING])
    passing = list_partial_columns(["QUEUE_TYPE", *(field.column.name for field in TRANSIENT)])
    event_content = pl.struct("EVENT_TS", "STATE", "AGENT", "QUEUE")
    is_placed = pl.col("QUEUE").is_not_null()
    created = pl.min_horizontal("CREATED_TS", "EXPIRED_CREATED_TS", TS).min().over("task")
    number = pl.col("SOURCE_EVENT_ID")
    return rows.with_columns(
        *(fill_forward(pl.col(name)).alias(name) for name in passing),
        *(
            fill_forward(pl.col(name))
            .fill_null(pl.col(name).first(ignore_nulls=True).over("task"))
            .alias(name)
            for name in classifying
        ),
        QUEUE_TARGET=fill_forward(
            pl.when(is_placed).then(pl.col("QUEUE_TARGET").fill_null(""))
        ).replace("", None),
        CREATED_TS=created,
        IS_REPEAT=~IS_FIRST
        & number.is_not_null()
        & event_content.eq_missing(event_content.shift(1)),
        IS_SAME_INSTANT=get_previous(TS).eq_missing(TS),
        IS_OUT_OF_ORDER=pl.col("was_moved") | (get_previous(number) > number).fill_null(False),
        IS_UNKNOWN_STATE=ACTION == UNKNOWN,
    )


def _with_status(rows: pl.DataFrame) -> pl.DataFrame:
    phase, agent, is_assigned = pl.col("PHASE"), pl.col("AGENT"), pl.col("IS_ASSIGNED")
    holder = fill_forward(pl.when(is_assigned == 1).then(agent))
    # In a transfer, the first agent leaves after the second has joined.
    is_other_agent = ((ACTION == "remove-party") & (agent != holder)).fill_null(False)
    cleared = pl.when(phase.is_in(FINAL)).then(0)
    is_placing = ACTION.is_in(("submit", "place", "place-in-workbin", SNAPSHOT))
    initial_status = pl.col("EXPIRED_STATUS_KEY").replace_strict(
        dict(enumerate(STATUSES, 1)), default="new"
    )
    rows = rows.with_columns(
        PHASE=fill_forward(phase).fill_null(initial_status),
        with_agent=fill_forward(pl.coalesce(cleared, pl.when(~is_other_agent).then(is_assigned))),
        on_hold=fill_forward(pl.coalesce(cleared, "IS_HELD")),
        is_stopped=fill_forward(pl.when(ACTION == "stop").then(True).when(is_placing).then(False)),
        holder=holder,
        named=fill_forward(agent),
    )
    status = (
        pl.when(phase.is_in(FINAL))
        .then(phase)
        .when("is_stopped")
        .then(pl.lit("canceled"))
        .when(phase == "errorheld")
        .then(phase)
        .when(pl.col("on_hold") == 1)
        .then(pl.lit("held"))
        .when(pl.col("with_agent") == 1)
        .then(pl.lit("assigned"))
        .otherwise(phase)
    )
    return rows.with_columns(STATUS=status).with_columns(
        was=get_previous(STATUS).fill_null(initial_status),
        AGENT=pl.when(STATUS == "assigned").then("holder"),
        last_agent=pl.coalesce("holder", "named"),
        EVENT_NUMBER=pl.row_index() + 1 - pl.when(IS_FIRST).then(pl.row_index()).forward_fill(),
    )


def _with_times(rows: pl.DataFrame) -> pl.DataFrame:
    is_working, was_working = STATUS == "assigned", PREVIOUS_STATUS == "assigned"
    is_same_assignment = (
        is_working & was_working & pl.col("AGENT").eq_missing(get_previous(pl.col("AGENT")))
    )
    is_held, was_held = STATUS.is_in(HELD), PREVIOUS_STATUS.is_in(HELD)
    begins_work = is_working & ~is_same_assignment

    def compute_elapsed(begins: pl.Expr) -> pl.Expr:
        return TS - get_previous(fill_forward(pl.when(begins).then(TS)))

    def compute_running_total(name: str) -> pl.Expr:
        running = pl.col(name).fill_null(0).cum_sum()
        return running - pl.when(IS_FIRST).then(running).forward_fill()

    created = pl.col("CREATED_TS")
    is_completed = STATUS == "completed"
    completes_soon = get_next(is_completed) & (get_next(TS) - TS <= _LATE_COMPLETION) & ~is_working
    return (
        rows.with_columns(
            begins_work=begins_work,
            WORK_TIME_SEC=pl.when(was_working & ~is_same_assignment).then(
                compute_elapsed(begins_work)
            ),
            HELD_TIME_SEC=pl.when(was_held & ~is_held).then(compute_elapsed(is_held & ~was_held)),
            IS_ABANDON=~(is_completed | completes_soon.fill_null(False)),
            COMPLETED_TS=pl.when(is_completed).then(
                fill_forward(pl.when(PREVIOUS_STATUS != STATUS).then(TS))
            ),
            STOPPED_TS=pl.when("is_stopped").then(fill_forward(pl.when(ACTION == "stop").then(TS))),
        )
        .with_columns(
            TOTAL_WORK_TIME_SEC=compute_running_total("WORK_TIME_SEC"),
            TOTAL_HELD_TIME_SEC=compute_running_total("HELD_TIME_SEC"),
            ASSIGNED_TS=pl.when("begins_work").then(TS).cum_min().over("task"),
        )
        .with_columns(ASSIGNED_TS=fill_forward(pl.col("ASSIGNED_TS")))
        .with_columns(
            ASSIGN_TIME_FROM_CREATED_SEC=pl.col("ASSIGNED_TS") - created,
            COMPLETE_TIME_FROM_CREATED_SEC=pl.col("COMPLETED_TS") - created,
            ACTIVATE_TIME_FROM_CREATED_SEC=pl.col("ACTIVATION_TS") - created,
            CRT_TIME_FR_SRC_CRTD_SEC=created - pl.col("SOURCE_CREATED_TS"),
            SRC_CRT_TIME_FR_FIRST_CRTD_SEC=pl.col("SOURCE_CREATED_TS")
            - pl.col("SOURCE_FIRST_CREATED_TS"),
        )
    )


def _with_event_types(rows: pl.DataFrame) -> pl.DataFrame:
    changed, ends_work = PREVIOUS_STATUS != STATUS, pl.col("WORK_TIME_SEC").is_not_null()
    queue = pl.struct("QUEUE", "QUEUE_TYPE", "QUEUE_TARGET")
    rows = rows.with_columns(changes_queue=IS_FIRST | queue.ne_missing(queue.shift(1)))
    moved = pl.col("changes_queue") & pl.col("QUEUE").is_not_null()
    types = {
        "NEW": IS_INITIAL_EVENT & (~changed | (ACTION == "submit")),
        "STOP": ACTION == "stop",
        "COMPLETE": changed & (STATUS == "completed"),
        "CANCEL": changed & (STATUS == "canceled"),
        "REJECT": changed & (STATUS == "rejected"),
        "RESTART": changed
        & (PREVIOUS_STATUS.is_in(FINAL) | ((STATUS == "new") & (PREVIOUS_STATUS != "held"))),
        "ERROR": changed & (STATUS == "errorheld"),
        "HOLD": changed & (STATUS == "held"),
        "RESUME": changed & PREVIOUS_STATUS.is_in(HELD),
        "ASSIGN": pl.col("begins_work"),
        "FINISH_RETURN": ends_work & pl.col("IS_ABANDON"),
        "FINISH": ends_work,
        "CLASSIFY": changed & (STATUS == "captured"),
        "PRIORITIZE": changed,
        "DISTRIBUTE_WORKBIN": moved & pl.col("QUEUE_TYPE").str.ends_with("Workbin"),
        "DISTRIBUTE_QUEUE": moved,
        "UPDATE": pl.lit(True),
    }
    lacks_beginning = IS_INITIAL_EVENT & changed & (ACTION != "submit")
    was_on_hold = get_previous(pl.col("on_hold")).eq_missing(1)
    lacks_hold = (ACTION == "resume") & ~was_on_hold & ~pl.col("IS_REPEAT")
    lacks_resume = (ACTION == "add-party") & (pl.col("IS_ASSIGNED") == 1) & was_on_hold
    return rows.with_columns(
        TASK_EVENT_TYPE=pl.coalesce(
            pl.when(condition).then(pl.lit(name)) for name, condition in types.items()
        ),
        IS_AFTER_GAP=pl.any_horizontal(
            lacks_beginning, lacks_hold, lacks_resume, ACTION == SNAPSHOT
        ).fill_null(False),
    )
