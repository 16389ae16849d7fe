"""Applies the days-to-keep retentions, or reports what they would purge."""

import logging
from datetime import UTC, datetime
from itertools import pairwise
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from infomart_assets.aggregate.ucce.progress import PROGRESS
from infomart_assets.mart import Mart
from infomart_assets.model.catalog.transform_stages import UNTIMED_WINDOW
from infomart_assets.model.core import streams
from infomart_assets.model.core.facts import INTERACTION_FACT, OPEN_END_TS
from infomart_assets.model.core.imported_history import PROGRESS_STATE, is_imported
from infomart_assets.model.core.membership import RESOURCE_GROUP_FACT, RESOURCE_SKILL_FACT
from infomart_assets.model.core.operations import (
    KEEP_CONFIGURATION,
    KEEP_FACTS,
    KEEP_GIDB,
    KEEP_HISTORY,
)
from infomart_assets.model.core.repeat_contacts import CUSTOMER_CONTACT_FACT
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.pipeline.maintenance.export import (
    EXPORTED,
    record_audit_purge,
    record_fact_purge,
)
from infomart_assets.runtime.imported_history import is_import_unfinished
from infomart_assets.runtime.purge import get_purge_cutoffs, purge_table
from infomart_assets.serving.publish.mirror import MIRROR_STATE
from infomart_assets.serving.publish.schema import PUBLISHED_STATE
from infomart_assets.transform.facts import repeat_contacts
from resources.control import SQL
from resources.control_tables import (
    CTL_AUDIT_LOG,
    CTL_ETL_HISTORY,
    CTL_EXTRACT_HISTORY,
    CTL_PENDING,
)
from resources.frozen_ranges import FROZEN_RANGES_STATE
from resources.history import fold_changes
from resources.lake import Snapshot
from resources.state import StateKey
from resources.table import UPDATE_AUDIT_KEY, Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, DAY, Window

_DISCARDS = ("STG_REJECTS", "STG_TRANSFORM_DISCARDS", "STG_IDB_FK_VIOLATION")
_AUDIT = SQL[CTL_AUDIT_LOG].c


class Purge(NamedTuple):
    table: str
    rows: int
    before: int


def purge_events(mart: Mart, now: int, dry_run: bool, transaction: Transaction) -> list[Purge]:
    """Purges GIDB and facts, and freezes the facts that could no longer be rebuilt."""
    facts = [table for table in mart.catalog.transformed if table.time]
    cuts: dict[Table, int] = {}
    ranges_to_freeze: list[tuple[list[Table], Window]] = []
    if days := mart.options.get(KEEP_GIDB):
        events = [table for table in mart.catalog.extracted if table.time]
        frozen_until = _get_safe_cutoff(mart, transaction, facts, now - days * DAY)
        # Facts that can still be rebuilt need all their events, which may start much earlier.
        cut = _get_safe_cutoff(mart, transaction, facts, frozen_until) - DAY
        first = min(
            (extent.start for extent in map(transaction.get_extent, events) if extent), default=cut
        )
        if first < cut:
            cuts |= dict.fromkeys(events, cut)
            stream_names = {table.name for table in streams.SUBJECT.tables(mart.options)}
            # Neither these nor the contacts, which are built from facts, need GIDB.
            independent_names = {*stream_names, CUSTOMER_CONTACT_FACT.name}
            derived = [table for table in facts if table.name not in independent_names]
            ranges_to_freeze.append((derived, Window(first // DAY * DAY, frozen_until)))
    # Facts that an import adds before the cutoff would never be aggregated.
    if (days := mart.options.get(KEEP_FACTS)) and not is_import_unfinished(transaction):
        cut = _get_safe_cutoff(mart, transaction, facts, now - days * DAY)
        if any(extent and extent.start < cut for extent in map(transaction.get_extent, facts)):
            cuts |= dict.fromkeys(facts, cut)
            ranges_to_freeze.append((facts, Window(ALL_TIME.start, cut)))

    purged = transaction.get_state(PURGED_STATE)
    due = {table: cut for table, cut in cuts.items() if cut > purged.get(table.name, 0)}
    report = [
        Purge(table.name, _count_ended_rows(transaction, table, cut), cut)
        for table, cut in due.items()
    ]
    if dry_run:
        # Never committed; `purge_memberships` reads it in the same dry run.
        transaction.set_state(
            PURGED_STATE, purged | {table.name: cut for table, cut in due.items()}
        )
    elif due:
        record_fact_purge(mart, transaction, due)
        for table, cut in due.items():
            purge_table(transaction, table, cut)
        frozen_ranges = dict(transaction.get_state(FROZEN_RANGES_STATE))
        for tables, window in ranges_to_freeze:
            for table in tables:
                start, end = frozen_ranges.get(table.name, window)
                frozen_ranges[table.name] = min(start, window.start), max(end, window.end)
        transaction.set_state(FROZEN_RANGES_STATE, frozen_ranges)
    return [entry for entry in report if entry.rows]


def purge_memberships(mart: Mart, now: int, dry_run: bool, transaction: Transaction) -> list[Purge]:
    """Purges only memberships that ended before every fact, since a rebuild may need the others."""
    if not (days := mart.options.get(KEEP_CONFIGURATION)):
        return []
    purged = get_purge_cutoffs(transaction)
    cut = min((now // DAY - days) * DAY, purged.get(INTERACTION_FACT.name, 0))
    report = []
    for table in (RESOURCE_GROUP_FACT, RESOURCE_SKILL_FACT):
        ended = transaction.scan(table).filter(pl.col("END_TS") < cut).collect()
        report.append(Purge(table.name, ended.height, cut))
        if len(ended) and not dry_run:
            transaction.delete(table, ended)
            transaction.set_state(PURGED_STATE, purged := purged | {table.name: cut})
    return [entry for entry in report if entry.rows]


def _get_safe_cutoff(mart: Mart, snapshot: Snapshot, facts: list[Table], limit: int) -> int:
    """Returns a UTC midnight before `limit`, all pending work, and all facts that end after it."""
    limit = max(limit, 0) // DAY * DAY
    pending = SQL[CTL_PENDING].c
    query = sa.select(sa.func.min(pending.START_TS) - DAY).where(
        pending.END_TS > UNTIMED_WINDOW.end
    )
    pending_start = mart.control.fetch_rows(query)[0][0]
    edge = limit if pending_start is None else min(limit, max(pending_start, 0) // DAY * DAY)
    blockers = {"pending work": edge}
    for table in facts:
        assert table.time
        if (end := table.end or "END_TS") in table.schema:
            overlaps_edge = pl.col(end).fill_null(ALL_TIME.end) >= edge
            if table.name in mart.control.get_state(PROGRESS_STATE):
                # An imported fact that is open never ends.
                overlaps_edge &= ~is_imported(table) | (pl.col(end) < OPEN_END_TS)
            rows = snapshot.scan(table, Window(ALL_TIME.start, edge)).filter(overlaps_edge)
            start = rows.select(pl.col(table.time).min().fill_null(edge)).collect().item()
            blockers[f"a lasting row of {table.name}"] = start
    blocker, start = min(blockers.items(), key=itemgetter(1))
    # A night shift delays the cutoff by one day, which needs no warning.
    if start < limit - DAY:
        day = datetime.fromtimestamp(start, UTC).date()
        logging.getLogger(__name__).warning("Data from %s on is kept for %s.", day, blocker)
    return int(start // DAY * DAY)


def _count_ended_rows(snapshot: Snapshot, table: Table, cut: int) -> int:
    rows = snapshot.scan(table, Window(ALL_TIME.start, cut))
    ended_rows = rows.filter(pl.col(table.end) < cut) if table.end else rows
    return int(ended_rows.select(pl.len()).collect().item())


def get_last_commit_before(mart: Mart, timestamp: int) -> int:
    """Returns the number of the last commit at or before `timestamp`, or 0."""
    query = sa.select(sa.func.max(_AUDIT.COMMIT_NUMBER)).where(_AUDIT.CREATED_TS <= timestamp)
    return int(mart.control.fetch_rows(query)[0][0] or 0)


def compact_old_changes(mart: Mart, before_ts: int) -> None:
    """Compacts CTL_AUDIT_CHANGE.

    Each cursor's commit stays a boundary, so no cursor blocks this.
    """
    last_commit = get_last_commit_before(mart, before_ts)
    keys: tuple[StateKey[Any], ...] = (
        PUBLISHED_STATE,
        EXPORTED,
        MIRROR_STATE,
        PROGRESS,
        repeat_contacts.PROGRESS_STATE,
    )
    states = map(mart.control.get_state, keys)
    boundaries = {min(state["commit"], last_commit) for state in states if state}
    for after, until in pairwise(sorted({0, *boundaries, last_commit})):
        fold_changes(mart.control, after, until)


def purge_history(mart: Mart, now: int, dry_run: bool, transaction: Transaction) -> list[Purge]:
    if not (days := mart.options.get(KEEP_HISTORY)):
        return []
    cut, report = now - days * DAY, []
    # That commit's row is kept, since it represents the changes of all earlier commits.
    first_kept_commit = get_last_commit_before(mart, cut)
    is_old = first_kept_commit > _AUDIT.COMMIT_NUMBER
    record_audit_purge(transaction, first_kept_commit)
    first_kept = mart.control.fetch_rows(sa.select(sa.func.min(_AUDIT.AUDIT_KEY)).where(~is_old))[
        0
    ][0]
    for table in (mart.catalog.tables[name] for name in _DISCARDS):
        old_rows = transaction.scan(table).filter(pl.col(UPDATE_AUDIT_KEY) < first_kept).collect()
        report.append(Purge(table.name, old_rows.height, cut))
        if not dry_run:
            transaction.delete(table, old_rows)
    conditions = {
        table: SQL[table].c.CREATED_TS < cut for table in (CTL_ETL_HISTORY, CTL_EXTRACT_HISTORY)
    }
    for table, condition in (conditions | {CTL_AUDIT_LOG: is_old}).items():
        count = mart.control.fetch_rows(sa.select(sa.func.count()).where(condition))[0][0]
        report.append(Purge(table.name, count, cut))
        if count and not dry_run:
            transaction.on_commit(methodcaller("execute", SQL[table].delete().where(condition)))
    return [entry for entry in report if entry.rows]


PURGES = (purge_events, purge_memberships, purge_history)
