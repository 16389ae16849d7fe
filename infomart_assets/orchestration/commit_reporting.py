"""Reports the partitions that no run reports: those changed outside Dagster, and empty ones."""

import json
import time
import zlib
from collections import Counter
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dagster as dg

from infomart_assets.aggregate.ucce import jobs as intervals
from infomart_assets.mart import Mart, has_mart
from infomart_assets.model.forecasting.tables import QUEUE_FORECAST
from infomart_assets.orchestration.maintenance import SERVED_COPY
from infomart_assets.orchestration.materializations import (
    Partitions,
    build_events,
    get_changed_partitions,
)
from infomart_assets.orchestration.partitions import get_partition_range
from infomart_assets.runtime.applied_options import has_unapplied_options
from infomart_assets.serving.publish.publishing import has_target, is_behind
from resources.control_tables import CTL_PENDING
from resources.history import ChangeCursor
from resources.lake import Snapshot
from resources.windows import ALL_TIME, Window
from sensors.commits import build_commit_sensor
from sensors.runless_events import (
    get_partitions_with_events,
    list_dead_run_ids,
    store_materializations,
)

EVENTS_PER_TICK = 10_000
"""Keeps a tick well within Dagster's timeout of 60 seconds."""


class Cursor(NamedTuple):
    """The sensor's state. A pass reports one range of commits over several ticks, newest day first.

    Days are ordinals, as of `date.toordinal`.
    """

    after_commit: int = 0
    until_commit: int | None = None
    """The last commit of the current pass, or None between passes."""
    reported_from_day: int = 0
    """The current pass has reported this day and all later ones."""
    scope: int = 0
    """The checksum of the tables and of the days that could be missing in the past."""
    filled_until_day: int = 0
    """No partition before this day is missing."""
    filling_until_day: int = 0
    """The value of `filled_until_day` once the current pass ends."""
    previous_pass_ts: float = 0
    pass_ts: float = 0
    """A pass also reports the commits of runs that died between these two timestamps."""


def build_reporting_sensor(
    home: Path, days: dg.TimeWindowPartitionsDefinition
) -> dg.SensorDefinition:
    return build_commit_sensor(
        partial(_find_reload_reason, home, days), partial(report_partitions, home)
    )


def _find_reload_reason(home: Path, days: dg.TimeWindowPartitionsDefinition) -> str | None:
    if not has_mart(home):
        return None
    mart = Mart(home)
    first_day, last_day, _ = get_partition_range(mart)
    if first_day < days.start.date():
        return f"the mart has data from {first_day}"
    if not days.end or (last_day and last_day < days.end.date()):
        return None
    if not last_day:
        return "the mart has recent data"
    # While a history loads, its last day advances with every chunk.
    return (
        None if _get_current_until(mart) < ALL_TIME.end else f"the mart has data until {last_day}"
    )


def report_partitions(
    home: Path, instance: dg.DagsterInstance, text: str | None
) -> tuple[int, str]:
    """Stores one tick's events. Takes the cursor as JSON, and returns the count and the next."""
    cursor = Cursor(*json.loads(text or "[]"))
    if not has_mart(home):
        return 0, json.dumps(cursor)
    mart = Mart(home)
    windows = get_partition_range(mart).data_windows
    data_days = {day for window in windows for day in window.list_local_days(mart.zone)}
    gap_ends = sorted(day for day in data_days if day - timedelta(days=1) not in data_days)
    scope = zlib.crc32(repr((list(mart.catalog.tables), gap_ends)).encode())
    if scope != cursor.scope:
        cursor = Cursor(cursor.after_commit, scope=scope, previous_pass_ts=cursor.previous_pass_ts)
    if cursor.until_commit is None:
        cursor = _begin_pass(mart, cursor, data_days)

    changes = ChangeCursor(Snapshot(mart.lake, cursor.until_commit), cursor.after_commit)
    parts = [get_changed_partitions(mart, changes, None)]
    for run_id in list_dead_run_ids(instance, cursor.previous_pass_ts, cursor.pass_ts):
        parts.append(get_changed_partitions(mart, changes._replace(position=0), run_id))
    unchecked = range(
        cursor.filled_until_day, min(cursor.filling_until_day, cursor.reported_from_day)
    )
    if unchecked_days := {day for day in data_days if day.toordinal() in unchecked}:
        parts.append(_find_missing_partitions(mart, instance, unchecked_days))
    due = _merge_partitions(parts)
    batch, next_day = _select_newest(
        due, min(data_days, default=date.min), cursor.reported_from_day
    )
    store_materializations(instance, events := build_events(mart, batch))
    if next_day:
        return len(events), json.dumps(cursor._replace(reported_from_day=next_day.toordinal()))
    if has_target(mart):
        _report_served_copy(mart, instance, has_external_changes=bool(parts[0]))
    next_cursor = Cursor(
        changes.snapshot.commit_number,
        scope=scope,
        filled_until_day=cursor.filling_until_day,
        previous_pass_ts=cursor.pass_ts,
    )
    return len(events), json.dumps(next_cursor)


def _report_served_copy(
    mart: Mart, instance: dg.DagsterInstance, has_external_changes: bool
) -> None:
    """Reports that a command has published, which is no commit to the lake's tables."""
    is_due = has_external_changes or not instance.get_latest_materialization_event(
        dg.AssetKey(SERVED_COPY)
    )
    if is_due and not is_behind(mart):
        instance.report_runless_asset_event(dg.AssetMaterialization(SERVED_COPY))


def _begin_pass(mart: Mart, cursor: Cursor, data_days: set[date]) -> Cursor:
    pass_ts, filling_until_day = time.time(), cursor.filled_until_day
    until_commit = mart.lake.take_snapshot().commit_number
    if data_days and (end_day := max(data_days).toordinal() + 1) > filling_until_day:
        timestamp = _get_current_until(mart)
        (pending_day,) = Window(timestamp, timestamp + 1).list_local_days(mart.zone)
        filling_until_day = max(filling_until_day, min(end_day, pending_day.toordinal()))
    return cursor._replace(
        until_commit=until_commit,
        reported_from_day=date.max.toordinal(),
        filling_until_day=filling_until_day,
        pass_ts=pass_ts,
    )


def _get_current_until(mart: Mart) -> int:
    """Returns the timestamp before which no stage has pending work."""
    if has_unapplied_options(mart) or intervals.has_work(mart):
        return 0
    return min(mart.control.read_frame(CTL_PENDING)["START_TS"], default=ALL_TIME.end)


def _find_missing_partitions(
    mart: Mart, instance: dg.DagsterInstance, days: set[date]
) -> Partitions:
    """Returns the partitions of `days` that have no event, and such unpartitioned tables."""
    tables = {dg.AssetKey(name): table for name, table in mart.catalog.tables.items()}
    # No cycle builds a forecast, so a day without one must stay missing.
    del tables[dg.AssetKey(QUEUE_FORECAST.name)]
    timed_keys = [key for key, table in tables.items() if table.time]
    untimed_keys = tables.keys() - timed_keys
    latest_events = instance.get_latest_materialization_events(untimed_keys)
    missing: Partitions = {
        tables[key].name: set() for key in untimed_keys if not latest_events.get(key)
    }
    for key, partition_keys in get_partitions_with_events(
        instance, timed_keys, str(min(days))
    ).items():
        if missing_days := {day for day in days if str(day) not in partition_keys}:
            missing[tables[key].name] = missing_days
    return missing


def _merge_partitions(parts: list[Partitions]) -> Partitions:
    names = {name for part in parts for name in part}
    return {name: {day for part in parts for day in part.get(name, ())} for name in names}


def _select_newest(
    due: Partitions, first_day: date, end_ordinal: int
) -> tuple[Partitions, date | None]:
    """Returns one tick's share of `due`, from `first_day` until before the day `end_ordinal`.

    The second result is the oldest selected day if older ones remain, and otherwise None.
    """
    event_counts = Counter(
        day
        for days in due.values()
        for day in days
        if first_day <= day and day.toordinal() < end_ordinal
    )
    selected_days, event_count = set(), 0
    for day in sorted(event_counts, reverse=True):
        if event_count >= EVENTS_PER_TICK:
            break
        selected_days.add(day)
        event_count += event_counts[day]
    is_first_tick = end_ordinal == date.max.toordinal()
    batch = {
        name: days & selected_days
        for name, days in due.items()
        if days & selected_days or (is_first_tick and not days)
    }
    return batch, min(selected_days) if len(selected_days) < len(event_counts) else None
