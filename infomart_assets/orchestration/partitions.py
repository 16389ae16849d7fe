"""The daily partitions that all tables with a time column share, and the time that each covers."""

import time
from datetime import date, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import dagster as dg

from infomart_assets.mart import Mart, has_mart
from infomart_assets.model.aggregates.declaration import LEVELS
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.core.calendar import Calendar, list_calendars
from infomart_assets.model.core.date_time import DATE_TIME
from infomart_assets.model.iwd.aggregates import AGGREGATES
from infomart_assets.model.iwd.subject_area import DETAILS as TASK_DETAILS
from infomart_assets.runtime.extents import MAX_OUTLIER_DETAIL_ROWS, get_outlier_gaps
from resources.options import Options
from resources.table import Table
from resources.windows import DAY, Window, merge_windows

_MAX_EMPTY_SECONDS = 180 * DAY
"""No partitions span a longer gap after isolated old rows, or between the data and today."""
_COARSE_LEVELS = ("WEEK", "MONTH", "QRTR", "YEAR")


class PartitionRange(NamedTuple):
    first_day: date
    last_day: date | None
    """None if the partitions continue until today."""
    data_windows: list[Window]
    """The parts of the range that hold data or are in a short gap. Empty without any data."""


class CoarseLevel(NamedTuple):
    """An aggregate level above DAY, whose daily partitions represent the enclosing period."""

    calendar: Calendar
    period: str
    day_table: Table
    """The DAY level of the same aggregate."""


def get_partition_range(mart: Mart) -> PartitionRange:
    """Returns the local days from the oldest data, without outliers, to the newest or today."""
    snapshot, now = mart.lake.take_snapshot(), int(time.time())
    # A coarse period, such as a year, begins long before its data.
    finest_tables = (hierarchy.finest for hierarchy in list_hierarchies(mart.options))
    details = (*mart.catalog.extracted, *mart.catalog.transformed, *TASK_DETAILS)
    tables = {table.name: table for table in (*details, *finest_tables) if table.time}
    gaps = get_outlier_gaps(snapshot, tables.values(), MAX_OUTLIER_DETAIL_ROWS)
    bounds = Window(
        max((gap.end for gap in gaps if gap.seconds > _MAX_EMPTY_SECONDS), default=0), now + 1
    )
    stored_windows = [
        file.start_window.intersect(bounds)
        for file in mart.lake.list_current_files()
        if file.table in tables and file.start_window.overlaps(bounds)
    ]
    present = Window(now, now + 1)
    windows = merge_windows([*stored_windows, present], gap=_MAX_EMPTY_SECONDS)
    first_day = datetime.fromtimestamp(windows[0].start, mart.zone).date()
    if windows[-1] != present:
        return PartitionRange(first_day, None, windows)
    *windows, _ = windows
    last_day = datetime.fromtimestamp(windows[-1].end - 1, mart.zone).date() if windows else None
    return PartitionRange(first_day, last_day, windows)


def build_daily_partitions(home: Path) -> dg.TimeWindowPartitionsDefinition:
    """If `home` has no mart, the only partition is today, in UTC."""
    if not has_mart(home):
        return dg.DailyPartitionsDefinition(
            start_date=time.strftime("%F", time.gmtime()), end_offset=1
        )
    mart = Mart(home)
    first_day, last_day, _ = get_partition_range(mart)
    return dg.DailyPartitionsDefinition(
        start_date=str(first_day),
        end_date=str(last_day + timedelta(days=1)) if last_day else None,
        timezone=mart.zone.key,
        end_offset=0 if last_day else 1,
    )


def convert_time_window(time_window: dg.TimeWindow) -> Window:
    return Window(int(time_window.start.timestamp()), int(time_window.end.timestamp()))


def get_coarse_levels(options: Options) -> dict[str, CoarseLevel]:
    """Returns the levels above DAY of the AG2 and task aggregates, by table name."""
    calendars = {table.name: calendar for _, table, calendar in list_calendars(options)}
    aggregates = [
        *((hierarchy.calendar, hierarchy.tables) for hierarchy in list_hierarchies(options)),
        *((DATE_TIME, aggregate.tables) for aggregate in AGGREGATES),
    ]
    return {
        tables[name].name: CoarseLevel(calendars[calendar.name], LEVELS[name].period, tables["DAY"])
        for calendar, tables in aggregates
        for name in _COARSE_LEVELS
    }


def get_period(level: CoarseLevel, day_window: Window) -> Window:
    """Returns the period that a daily partition represents: the one in which the day ends."""
    return _get_period_at(level.calendar, level.period, day_window.end - 1)


@lru_cache(maxsize=4096)
def _get_period_at(calendar: Calendar, period: str, timestamp: int) -> Window:
    return calendar.align_to_periods(Window(timestamp, timestamp + 1), period)
