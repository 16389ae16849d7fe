"""Turns commits into Dagster's materializations: one event for each table and day."""

from collections.abc import Collection, Mapping
from datetime import date
from graphlib import TopologicalSorter
from typing import Any

import dagster as dg

from infomart_assets.mart import Mart
from infomart_assets.orchestration.partitions import CoarseLevel, get_coarse_levels, get_period
from infomart_assets.orchestration.previews import build_previews
from infomart_assets.orchestration.unchanged_days import build_local_day, omit_unchanged_days
from resources.control import SQL
from resources.control_tables import CTL_AUDIT_LOG
from resources.history import ChangeCursor
from resources.lake import Snapshot
from resources.table import Table
from resources.windows import Window, get_days_window, merge_windows

type Partitions = dict[str, set[date]]
"""Days by table name. A table without a time column has an empty set."""

_RUN_ID = SQL[CTL_AUDIT_LOG].c.DAGSTER_RUN_ID


def get_run_materializations(mart: Mart, run_id: str, after: int) -> list[dg.AssetMaterialization]:
    """Returns an event for each partition that the run changed after the commit `after`."""
    cursor = ChangeCursor(mart.lake.take_snapshot(), after)
    return build_events(mart, get_changed_partitions(mart, cursor, run_id))


def build_materializations(
    mart: Mart, windows_by_table: Mapping[str, Collection[Window]]
) -> list[dg.AssetMaterialization]:
    """Returns an event for each table name and each day of its windows, changed or not."""
    partitions = {
        name: _list_days(mart, windows) if mart.catalog.tables[name].time else set()
        for name, windows in windows_by_table.items()
    }
    return build_events(mart, partitions)


def get_changed_partitions(mart: Mart, cursor: ChangeCursor, run_id: str | None) -> Partitions:
    """Returns what the run `run_id` changed, or with None, what was changed outside Dagster."""
    is_of_run = _RUN_ID.is_not_distinct_from(run_id)
    windows_by_table = cursor.read_windows(mart.catalog.tables.values(), is_of_run)
    changed = {
        table.name: _list_days(mart, windows) if table.time else set()
        for table, windows in windows_by_table.items()
    }
    coarse_levels = get_coarse_levels(mart.options)
    for table in mart.catalog.aggregated:
        if table.time and table.name in changed and table.name not in coarse_levels:
            changed[table.name] = omit_unchanged_days(mart, cursor, table, changed[table.name])
    for name, level in coarse_levels.items():
        if name in changed:
            changed[name] = _select_period_days(
                mart, cursor.snapshot, level, changed[name], changed.get(level.day_table.name, ())
            )
    return changed


def _select_period_days(
    mart: Mart,
    snapshot: Snapshot,
    level: CoarseLevel,
    period_starts: Collection[date],
    changed_days: Collection[date],
) -> set[date]:
    """Returns the `changed_days` within the changed periods, or a period's last day of data."""
    days: set[date] = set()
    for period in {_get_day_period(mart, level, day) for day in period_starts}:
        period_days = {day for day in changed_days if _get_day_period(mart, level, day) == period}
        if not period_days:
            files = snapshot.list_files(level.day_table, period)
            end = min(period.end, max((file.max_ts + 1 for file in files), default=period.end))
            period_days = set(Window(end - 1, end).list_local_days(mart.zone))
        days |= period_days
    return days


def build_events(mart: Mart, partitions: Partitions) -> list[dg.AssetMaterialization]:
    """Returns the events by table, upstream first, and by day. Row counts are the latest."""
    snapshot, coarse_levels = mart.lake.take_snapshot(), get_coarse_levels(mart.options)
    events = []
    for table in sort_tables(mart, partitions):
        total = {"dagster/row_count": snapshot.count_rows(table)}
        if not table.time:
            events.append(dg.AssetMaterialization(table.name, metadata=total))
            continue
        day_windows = {
            day: get_days_window(day, day, mart.zone) for day in sorted(partitions[table.name])
        }
        metadata_by_day = (
            _count_period_rows(mart, snapshot, table, level, day_windows)
            if (level := coarse_levels.get(table.name))
            else _count_daily_rows(mart, snapshot, table, day_windows)
        )
        events += [
            dg.AssetMaterialization(table.name, partition=str(day), metadata=total | metadata)
            for day, metadata in metadata_by_day.items()
        ]
    return events


def sort_tables(mart: Mart, table_names: Collection[str]) -> list[Table]:
    """Returns the tables in topological order, in which Dagster requires a step's results."""
    tables = mart.catalog.tables
    order = TopologicalSorter({name: table.upstream for name, table in tables.items()})
    return [tables[name] for name in order.static_order() if name in table_names]


def _count_daily_rows(
    mart: Mart, snapshot: Snapshot, table: Table, day_windows: Mapping[date, Window]
) -> dict[date, dict[str, Any]]:
    local_day = build_local_day(mart, table)
    row_counts: dict[date, int] = {}
    previews: dict[date, dict[str, Any]] = {}
    for window in merge_windows(day_windows.values()):
        if snapshot.list_files(table, window):
            row_counts |= snapshot.scan(table, window).group_by(local_day).len().collect().rows()
            previews |= build_previews(mart, table, window.list_local_days(mart.zone))
    return {
        day: {"dagster/partition_row_count": row_counts.get(day, 0)} | previews.get(day, {})
        for day in day_windows
    }


def _count_period_rows(
    mart: Mart,
    snapshot: Snapshot,
    table: Table,
    level: CoarseLevel,
    day_windows: Mapping[date, Window],
) -> dict[date, dict[str, Any]]:
    assert table.time
    periods = {day: get_period(level, window) for day, window in day_windows.items()}
    row_counts: dict[int, int] = {}
    for window in merge_windows(periods.values()):
        row_counts |= snapshot.scan(table, window).group_by(table.time).len().collect().rows()
    labels = {period: _format_period(level, period) for period in set(periods.values())}
    return {
        day: {
            "dagster/partition_row_count": row_counts.get(period.start, 0),
            "period": labels[period],
        }
        for day, period in periods.items()
    }


def _format_period(level: CoarseLevel, period: Window) -> str:
    days = period.list_local_days(level.calendar.zone)
    return f"{days[0]} to {days[-1]}"


def _get_day_period(mart: Mart, level: CoarseLevel, day: date) -> Window:
    return get_period(level, get_days_window(day, day, mart.zone))


def _list_days(mart: Mart, windows: Collection[Window]) -> set[date]:
    return {day for window in windows for day in window.list_local_days(mart.zone)}
