"""Maintenance of the aggregates: applying option changes, and purging."""

import time
from datetime import datetime
from functools import partial

import polars as pl

from infomart_assets.aggregate.raa import pending_work
from infomart_assets.aggregate.raa.chunks import MAX_CHUNK_SECONDS, select_first_chunk
from infomart_assets.aggregate.raa.definition_checksums import CHECKSUMS_STATE, compute_checksums
from infomart_assets.aggregate.raa.pending_work import Work
from infomart_assets.aggregate.raa.rebuild import Rebuild, log
from infomart_assets.mart import SUB_HOUR_STATE, Mart
from infomart_assets.model.aggregates import lookups, retention
from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.declaration import Hierarchy
from infomart_assets.model.aggregates.dispatch_policy import Policy
from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies, list_hierarchies
from infomart_assets.model.aggregates.imported import get_imported_table
from infomart_assets.model.catalog.option_effects import Effect
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.runtime.applied_options import has_changed_options, record_options
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.purge import purge_table
from infomart_assets.runtime.threshold_history import record_thresholds
from resources.lake import Snapshot
from resources.options import Options
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, DAY, QUARTER_HOUR_SECONDS, Window, merge_windows


def apply_option_changes(mart: Mart, transaction: Transaction) -> None:
    """Enqueues all history for each hierarchy that is new or whose definition has changed."""
    options, active = mart.options, list_enabled_hierarchies(mart.options)
    stages = {hierarchy.stage for hierarchy in active}
    for stage in {
        entry.stage for entry in pending_work.list_entries(mart) if entry.hierarchy not in stages
    }:
        transaction.complete_work(stage, ALL_TIME)
    if is_current(mart):
        return
    old_checksums, checksums = transaction.get_state(CHECKSUMS_STATE), compute_checksums(options)
    record_options(transaction, options, Effect.AGGREGATES)
    transaction.set_state(CHECKSUMS_STATE, checksums)
    stored_sets = transaction.scan(lookups.AGR_SET).collect()
    transaction.replace(
        lookups.AGR_SET, stored_sets, lookups.build_agr_set_rows(list_hierarchies(options))
    )
    transaction.upsert(lookups.TIME_RANGE, lookups.build_time_range_rows(options))
    apply_sub_hour_length(mart, transaction)
    for hierarchy in active:
        if checksums[hierarchy.stage] != (old_checksums or {}).get(hierarchy.stage):
            work = Work(is_backfill=old_checksums is not None)
            transaction.enqueue_work(
                work.format_stage(hierarchy), _get_history_windows(transaction, hierarchy)
            )
        record_thresholds(transaction, options, hierarchy)


def is_current(mart: Mart) -> bool:
    is_unchanged = mart.control.get_state(CHECKSUMS_STATE) == compute_checksums(mart.options)
    return is_unchanged and not has_changed_options(mart, Effect.AGGREGATES)


def _get_history_windows(snapshot: Snapshot, hierarchy: Hierarchy) -> list[Window]:
    # Includes every level, since the keys of a previous calendar lie outside the current periods.
    tables = (
        *(part.fact for part in hierarchy.parts),
        get_imported_table(hierarchy),
        *hierarchy.tables.values(),
    )
    windows = [
        file.start_window.expand_by(2 * QUARTER_HOUR_SECONDS)
        for table in tables
        for file in snapshot.list_files(table)
    ]
    if hierarchy.source.until:
        ends = snapshot.scan(hierarchy.fact).select(pl.col("START_TS") + pl.col("TOTAL_DURATION"))
        if last := ends.max().collect().item():
            windows.append(Window(min(windows).start, last + 1))
    return merge_windows(windows, gap=31 * DAY)


def get_due_purges(mart: Mart, policy: Policy, now: float) -> dict[Table, int]:
    """Returns the purge cutoff of each level's table that is due for a purge at `now`."""
    if not policy.is_purge_time(now):
        return {}
    purged, pending, due = (
        mart.control.get_state(PURGED_STATE),
        pending_work.list_entries(mart),
        {},
    )
    for (hierarchy, level), keep in retention.get_retention_rules(
        mart.options, list_hierarchies(mart.options)
    ).items():
        calendar, table = retention.get_calendar(mart.options, hierarchy), hierarchy.tables[level]
        cutoff = retention.compute_cutoff(calendar, level, keep, int(now))
        # Pending work on a coarser level may still need the rows before the cutoff.
        is_needed = any(
            entry.hierarchy == hierarchy.stage and entry.window.start < cutoff for entry in pending
        )
        if cutoff > purged.get(table.name, 0) and not is_needed:
            due[table] = cutoff
    return due


def purge_if_due(job: JobRun, policy: Policy) -> None:
    for table, cutoff in get_due_purges(job.mart, policy, time.time()).items():
        job.transact(partial(purge_table, table=table, before=cutoff))
        log.info("Purged %s before %s.", table.name, datetime.fromtimestamp(cutoff, job.mart.zone))


def apply_sub_hour_length(mart: Mart, transaction: Transaction) -> None:
    """Changes the length of SUBHR's periods in one commit, so that no reader sees both lengths.

    A disabled hierarchy keeps its old length until it is enabled.
    """
    mart.check_sub_hour_interval()
    seconds = mart.options.get(agg.SUB_HOUR_SECONDS)
    lengths = dict(transaction.get_state(agg.LENGTHS_STATE))
    if transaction.get_state(SUB_HOUR_STATE) != seconds:
        transaction.set_state(SUB_HOUR_STATE, seconds)
    for fact_group in pending_work.group_hierarchies(mart.options).values():
        stored = [member for member in fact_group if member.stores_sub_hour]
        if outdated := [
            member for member in stored if lengths.get(member.stage, seconds) != seconds
        ]:
            log.info(
                "Changing the sub-hour length of %s.",
                ", ".join(member.stage for member in outdated),
            )
            _rebuild_sub_hours(mart.options, transaction, outdated)
        lengths |= {member.stage: seconds for member in stored}
    transaction.set_state(agg.LENGTHS_STATE, lengths)


def _rebuild_sub_hours(
    options: Options, transaction: Transaction, fact_group: list[Hierarchy]
) -> None:
    """Rebuilds SUBHR in chunks to bound memory, and enqueues the coarser levels."""
    files = (file for member in fact_group for file in transaction.list_files(member.finest))
    chunk_rows = options.get(agg.AGGREGATE_CHUNK_ROWS)
    for remaining in merge_windows(
        (file.start_window.expand_by(2 * QUARTER_HOUR_SECONDS) for file in files), gap=31 * DAY
    ):
        while remaining.seconds > 0:
            bounds = remaining.intersect(Window(0, remaining.start + MAX_CHUNK_SECONDS))
            chunk = select_first_chunk(
                options, transaction, fact_group, "SUBHR", [bounds], chunk_rows
            )
            Rebuild(options, transaction, Work(), [Work("HOUR")]).run(
                dict.fromkeys(fact_group, chunk)
            )
            remaining = Window(chunk.end, remaining.end)
