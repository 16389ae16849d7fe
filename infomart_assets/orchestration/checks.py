"""The asset checks, over what has changed, a run's partitions or else the latest days."""

import json
from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path

import dagster as dg

from infomart_assets.mart import Mart, has_mart
from infomart_assets.model.core import settings
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.model.core.quality import RESTATEMENTS
from infomart_assets.orchestration.mart_resource import MartResource
from infomart_assets.orchestration.run_tags import format_days
from infomart_assets.pipeline.maintenance.data_checks import list_checks
from infomart_assets.runtime.extents import clip_to_stored_rows, get_past_extent
from resources.history import ChangeCursor
from resources.lake import Snapshot
from resources.options import Options
from resources.windows import DAY, Window, get_days_window, merge_windows
from sensors.checks import COMMITS_TAG, Changes, build_check_sensor

CHECK = "Job_CheckGIM"
_LATEST_DAYS = 3
_MAX_GAP_SECONDS = 7 * DAY
"""Changed days that are closer than this are checked in one pass."""
_IDLE_CYCLE_COUNT = 2


def build_definitions(home: Path, options: Options, cycle_job: dg.JobDefinition) -> dg.Definitions:
    def read_changes(after_commit: int) -> Changes:
        if not has_mart(home):
            return Changes(0, set(), False)
        mart = Mart(home)
        cursor = ChangeCursor(mart.lake.take_snapshot(), after_commit)
        names = {table.name for table in cursor.read_windows(mart.catalog.tables.values())}
        return Changes(cursor.snapshot.commit_number, names, RESTATEMENTS.name in names)

    checks = build_asset_checks(options)
    job = dg.define_asset_job(
        CHECK,
        dg.AssetSelection.checks(checks),
        description="Checks that keys are unique and totals agree: in what has changed if the"
        f" sensor starts it, otherwise in the latest {_LATEST_DAYS} days.",
    )
    nightly = dg.ScheduleDefinition(
        name="nightly_checks",
        description=f"Checks the latest {_LATEST_DAYS} days of every table, changed or not.",
        job=job,
        cron_schedule="0 4 * * *",
        execution_timezone=options.get(settings.TIME_ZONE).key,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    idle_seconds = _IDLE_CYCLE_COUNT * 60 * options.get(settings.ETL_FREQUENCY)
    sensor = build_check_sensor(CHECK, checks.check_keys, cycle_job, idle_seconds, read_changes)
    return dg.Definitions(asset_checks=[checks], jobs=[job], schedules=[nightly], sensors=[sensor])


def build_asset_checks(options: Options) -> dg.AssetChecksDefinition:
    checks = {
        dg.AssetCheckKey(dg.AssetKey(data_check.table.name), data_check.name): data_check
        for data_check in list_checks(options)
    }
    specs = [
        dg.AssetCheckSpec(key.name, asset=key.asset_key, description=data_check.description)
        for key, data_check in checks.items()
    ]

    @dg.multi_asset_check(name="check", specs=specs, can_subset=True)
    def run_checks(
        context: dg.AssetCheckExecutionContext, infomart: MartResource
    ) -> Iterator[dg.AssetCheckResult]:
        """A check also covers the windows in which it last failed, until they pass."""
        state_names = {
            key: f"infomart/failing-windows/{key.to_user_string()}"
            for key in context.selected_asset_check_keys
        }
        storage = context.instance.daemon_cursor_storage
        states = storage.get_cursor_values(set(state_names.values()))
        with infomart.open_mart() as mart:
            snapshot = mart.lake.take_snapshot()
            default_window = _get_default_window(mart, snapshot, context.run.tags)
            changed_windows = _read_changed_windows(mart, snapshot, context.run.tags)
            for key, state_name in state_names.items():
                failed_windows = list(map(Window._make, json.loads(states.get(state_name, "[]"))))
                windows = changed_windows.get(checks[key].table.name) or [default_window]
                windows = merge_windows([*windows, *failed_windows])
                violations = {
                    window: messages
                    for window in windows
                    if (messages := checks[key].find_violations(snapshot, window))
                }
                if list(violations) != failed_windows:
                    storage.set_cursor_values({state_name: json.dumps(list(violations))})
                all_messages = (message for messages in violations.values() for message in messages)
                yield dg.AssetCheckResult(
                    passed=not violations,
                    asset_key=key.asset_key,
                    check_name=key.name,
                    description="; ".join(dict.fromkeys(all_messages)) or None,
                    metadata=(
                        {"days": _format_windows(mart, list(violations) or windows)}
                        if checks[key].table.time
                        else None
                    ),
                )

    return run_checks


def _format_windows(mart: Mart, windows: list[Window]) -> str:
    return format_days({day for window in windows for day in window.list_local_days(mart.zone)})


def _read_changed_windows(
    mart: Mart, snapshot: Snapshot, tags: Mapping[str, str]
) -> dict[str, list[Window]]:
    """Returns, by table name, the whole days that the commits in COMMITS_TAG changed."""
    if COMMITS_TAG not in tags:
        return {}
    cursor = ChangeCursor(snapshot, int(tags[COMMITS_TAG].split()[0]))
    timed_tables = [table for table in mart.catalog.tables.values() if table.time]
    windows_by_table = {}
    for table, windows in cursor.read_windows(timed_tables).items():
        # An open row covers all later time.
        bounds = snapshot.get_extent(table) or Window(0, 0)
        stored_windows = clip_to_stored_rows(snapshot, [table], windows, bounds)
        whole_days = (_expand_to_days(mart, window) for window in stored_windows)
        windows_by_table[table.name] = merge_windows(whole_days, gap=_MAX_GAP_SECONDS)
    return windows_by_table


def _get_default_window(mart: Mart, snapshot: Snapshot, tags: Mapping[str, str]) -> Window:
    day = tags.get("dagster/partition")
    first, last = (
        tags.get(f"dagster/asset_partition_range_{edge}", day) for edge in ("start", "end")
    )
    if first and last:
        return get_days_window(date.fromisoformat(first), date.fromisoformat(last), mart.zone)
    end = (get_past_extent(snapshot, INTERACTION_FACT) or Window(0, _LATEST_DAYS * 4 * DAY)).end
    return _expand_to_days(mart, Window(end - _LATEST_DAYS * DAY, end))


def _expand_to_days(mart: Mart, window: Window) -> Window:
    days = window.list_local_days(mart.zone)
    return get_days_window(days[0], days[-1], mart.zone)
