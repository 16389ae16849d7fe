"""Load Intraday and Load Historical: tasks are rebuilt whole, and kept in I_ or H_ but not both."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import settings
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.iwd.facts import FACTS, STATE_INTERVAL_END, STATE_INTERVALS, TASK_FACT
from infomart_assets.model.iwd.fields import EVENTS, EXPIRED, FINAL, SOURCE_KINDS, STATUSES, TASK
from infomart_assets.model.iwd.stages import AGGREGATING, LOADED_UNTIL, LOADING, SERVERS
from infomart_assets.runtime.extents import get_outlier_gaps
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, list_sources
from infomart_assets.runtime.stage_runner import (
    Stage,
    process_pending_windows,
    rebuild_window,
    repeat_transaction,
)
from infomart_assets.runtime.task_life_cycles import (
    LIFE_CYCLE_COLUMNS,
    filter_to_tasks,
    read_life_cycles,
)
from infomart_assets.transform.dimensions import date_time
from infomart_assets.transform.iwd import dimension_rows, fact_rows, life_cycle
from infomart_assets.transform.iwd.static_rows import with_time_keys
from resources.lake import Snapshot
from resources.table import Table
from resources.transaction import Change, Transaction
from resources.windows import (
    ALL_TIME,
    QUARTER_HOUR_SECONDS,
    Window,
    get_affected_windows,
    get_bounding_window,
)

IS_FINAL = pl.col("CURRENT_STATUS_KEY").is_in([STATUSES.index(status) + 1 for status in FINAL])


def load_tasks(
    job: JobRun, historical_before: int = 0, backfill_window: Window | None = None
) -> None:
    """Rebuilds the tasks that have new events, and those with any event in `backfill_window`.

    Final tasks created before `historical_before` are written directly to the H_ tables.
    """
    latest = (
        source.latest_data_ts or 0
        for source in list_sources(job.mart)
        if source.kind in SOURCE_KINDS
    )
    until = max((timestamp + 1 for timestamp in latest if timestamp), default=0)
    build = partial(_rebuild_tasks, job.mart, historical_before)
    stage = Stage(LOADING, build, EVENTS, job.options.get(settings.EXTRACT_CHUNK_ROWS))
    if backfill_window:
        rebuild_window(job, stage, backfill_window)
    process_pending_windows(job, stage)
    job.transact(partial(_advance_watermark, job.mart, until))


def _advance_watermark(mart: Mart, until: int, transaction: Transaction) -> None:
    """Advances LOADED_UNTIL and enqueues the elapsed time, in which tasks age or fall overdue."""
    before, state_intervals = (
        transaction.get_state(LOADED_UNTIL),
        transaction.get_extent(STATE_INTERVALS),
    )
    if until == before or not (state_intervals or before):
        return
    transaction.set_state(LOADED_UNTIL, until)
    start, end = sorted((before, until))
    elapsed_window = Window(start or (state_intervals.start if state_intervals else end - 1), end)
    if elapsed_window.seconds > 0:
        transaction.enqueue_work(AGGREGATING, [elapsed_window])
        date_time.extend_calendars(mart, transaction, _omit_outliers(transaction, elapsed_window))


def _omit_outliers(snapshot: Snapshot, window: Window) -> Window:
    """Returns the part of `window` after any isolated old events; it may be empty."""
    gaps = get_outlier_gaps(snapshot, [EVENTS])
    start = max(window.start, gaps[-1].end if gaps else 0)
    return Window(start, max(start, window.end))


def read_task_rows(snapshot: Snapshot, table: Table, tasks: pl.DataFrame) -> pl.DataFrame:
    """Returns the rows of `table` for `tasks`, which must have the LIFE columns."""
    return filter_to_tasks(
        snapshot.scan(table, get_bounding_window(tasks[START_KEY], tasks["LAST_EVENT_TS"])), tasks
    )


def _rebuild_tasks(
    mart: Mart, historical_before: int, transaction: Transaction, window: Window, since: int
) -> None:
    changed_tasks = transaction.scan(EVENTS, window, since).select(TASK).unique().collect()
    if changed_tasks.is_empty():
        return
    intraday, historical = (
        read_life_cycles(transaction, table, changed_tasks) for table in TASK_FACT.tables
    )
    stored_tasks = pl.concat([intraday, historical])
    event_window = get_bounding_window(
        stored_tasks[START_KEY],
        stored_tasks["LAST_EVENT_TS"],
        pl.Series([window.start, window.end - 1]),
    )
    events = filter_to_tasks(transaction.scan(EVENTS, event_window), changed_tasks)
    states = life_cycle.build_states(
        events, filter_to_tasks(transaction.scan(EXPIRED), changed_tasks)
    )
    states = dimension_rows.with_dimension_keys(transaction, states)
    event_times = pl.concat([states["CREATED_TS"], states["EVENT_TS"]])
    since_creation = Window(
        get_bounding_window(event_times).start, transaction.get_state(LOADED_UNTIL)
    )
    since_creation = _omit_outliers(transaction, since_creation)
    date_time.extend_calendars(
        mart, transaction, since_creation, *get_affected_windows(event_times)
    )

    tasks = fact_rows.build_task_rows(states)
    still_historical = tasks.join(historical, TASK, "semi").filter(IS_FINAL).select(TASK)
    newly_historical = tasks.filter(IS_FINAL, pl.col("CREATED_TS") < historical_before).select(TASK)
    archived = pl.concat([still_historical, newly_historical])
    fact_frames = (
        tasks,
        fact_rows.build_event_rows(states),
        fact_rows.build_assignment_rows(states),
    )
    for fact, rows in zip(FACTS, fact_frames, strict=True):
        rows = fact.intraday.conform(with_time_keys(rows, fact.intraday, mart.zone))
        new = (rows.join(archived, TASK, "anti"), rows.join(archived, TASK, "semi"))
        for table, table_tasks, part in zip(fact.tables, (intraday, historical), new, strict=True):
            transaction.replace(
                table, read_task_rows(transaction, table, table_tasks), part.sort(START_KEY)
            )
    _store_state_intervals(transaction, stored_tasks, fact_rows.build_state_intervals(states))


def _store_state_intervals(
    transaction: Transaction, stored_tasks: pl.DataFrame, state_intervals: pl.DataFrame
) -> None:
    expired = filter_to_tasks(transaction.scan(EXPIRED), stored_tasks)
    old = read_task_rows(transaction, STATE_INTERVALS, stored_tasks).join(expired, TASK, "left")
    old = old.filter(pl.col("START_TS") > pl.col("EXPIRED_TS").fill_null(0))[
        list(STATE_INTERVALS.schema)
    ]
    change = transaction.replace(
        STATE_INTERVALS, old, STATE_INTERVALS.conform(state_intervals).sort("START_TS")
    )
    transaction.enqueue_work(
        AGGREGATING, _find_affected_windows(change, transaction.get_state(LOADED_UNTIL))
    )


def _find_affected_windows(change: Change, until: int) -> Iterator[Window]:
    """Returns the windows whose measures change. A new END_TS affects only the time after it."""
    end_columns = {column.name for column in STATE_INTERVAL_END}
    start_columns = [name for name in STATE_INTERVALS.data_columns if name not in end_columns]
    end = pl.col("END_TS").fill_null(ALL_TIME.end)
    first, last = pl.col("first"), pl.col("last")
    ranges = (
        change.concat_versions(*start_columns, "END_TS")
        .group_by(start_columns)
        .agg(first=end.min(), last=end.max(), versions=pl.len())
        .select(
            first=pl.when(pl.col("versions") == 1).then("START_TS").otherwise(first),
            last=(last + 1).clip(upper_bound=until),
        )
        .filter(first < last)
        .sort(first)
        .group_by(
            (first > last.cum_max().shift(1, fill_value=0) + 8 * QUARTER_HOUR_SECONDS)
            .cum_sum()
            .alias("run")
        )
        .agg(first.min(), last.max())
    )
    return map(Window, ranges["first"], ranges["last"], strict=True)


def move_to_history(job: JobRun, today: int) -> None:
    """Moves the tasks that are final and were created before the midnight `today`."""
    chunk_size = job.options.get(settings.TRANSFORM_CHUNK_CALLS)

    def move_next_chunk(transaction: Transaction) -> bool:
        earlier = transaction.scan(TASK_FACT.intraday, Window(0, today)).filter(IS_FINAL)
        tasks = earlier.select(LIFE_CYCLE_COLUMNS).sort(START_KEY).head(chunk_size).collect()
        for fact in FACTS if len(tasks) else ():
            rows = read_task_rows(transaction, fact.intraday, tasks)
            transaction.delete(fact.intraday, rows)
            transaction.append(fact.historical, rows)
        return len(tasks) == chunk_size

    repeat_transaction(job, move_next_chunk)


def remove_source_tasks(transaction: Transaction, source: Source) -> int:
    """Deletes the tasks of `source` and enqueues their aggregation. Returns the task count."""
    removed, addresses = {}, transaction.get_state(SERVERS)
    if source.name in addresses:
        transaction.set_state(
            SERVERS, {name: address for name, address in addresses.items() if name != source.name}
        )
    for table in (
        EVENTS,
        EXPIRED,
        STATE_INTERVALS,
        *(table for fact in FACTS for table in fact.tables),
    ):
        columns = {name for name in (*table.key, table.time) if name}
        source_rows = transaction.scan(table).filter(pl.col(SOURCE) == source.key)
        removed[table] = source_rows.select(columns).collect()
        transaction.delete(table, removed[table])
    if len(starts := removed[STATE_INTERVALS]["START_TS"]):
        affected_window = Window(
            get_bounding_window(starts).start, transaction.get_state(LOADED_UNTIL)
        )
        transaction.enqueue_work(
            AGGREGATING, [affected_window] if affected_window.seconds > 0 else []
        )
    return sum(removed[table].height for table in TASK_FACT.tables)
