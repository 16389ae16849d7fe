"""The date range of a report, its periods, and their finality status."""

import time
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import cached_property

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY, Hierarchy
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.calendar_days import build_numbered_days
from infomart_assets.model.core.quality import FINAL, FINAL_WITH_GAP, GAPS, PROVISIONAL
from infomart_assets.model.reports.filters import Filters
from infomart_assets.runtime.applied_options import UNAPPLIED_REASON, scan_finality
from infomart_assets.runtime.extents import get_past_extent
from infomart_assets.runtime.provisional_periods import WORK_PENDING
from infomart_assets.runtime.queue_hours import QueueHours
from infomart_assets.serving.reports.result import PARTIAL, PERIOD, STATUS, Column
from resources.errors import MartError
from resources.lake import Snapshot
from resources.windows import Window, get_bounding_window, get_days_window, merge_windows

MAX_DAYS = 3_660
SUB_HOUR = {"15min": 900, "30min": 1800}
WITHIN_DAY = (*SUB_HOUR, "hour")
START, END, STATUS_SUFFIX = "_start", "_end", "_status_suffix"
PERIOD_COLUMN = Column(PERIOD, "Period", "text", "Its local start, or its month, quarter or year.")
STATUS_COLUMN = Column(
    STATUS,
    "Status",
    "text",
    f"Final, or {PROVISIONAL} while it can change; with gap, if some of its data is missing;"
    " partial, if the dates include only part of the period.",
)
_MAX_POINTS, _MAX_LISTED_RANGES = 400, 3


class ReportRange:
    """A range of whole local days. A date that the filters omit is aligned to their level."""

    def __init__(
        self, mart: Mart, snapshot: Snapshot, filters: Filters, extent: Window | None, days: int
    ) -> None:
        """If `filters` has no dates, the range is the last `days` days of `extent`."""
        self.zone, self.calendar, self._snapshot = (
            mart.zone,
            Calendar.from_options(mart.options),
            snapshot,
        )
        self._mart = mart
        today = datetime.now(self.zone).date()
        oldest, newest = self.get_first_and_last_day(extent) if extent else (today, today)
        last = filters.last or max(newest, filters.first or newest)
        first = filters.first or min(last, max(oldest, last - timedelta(days - 1)))
        if (last - first).days >= MAX_DAYS:
            raise MartError(f"A report covers at most {MAX_DAYS:,} days, not {first} to {last}.")
        days_window = get_days_window(first, last, self.zone)
        aligned = self.align_to_level(days_window, filters.level or "day")
        self.window = Window(
            (days_window if filters.first else aligned).start,
            (days_window if filters.last else aligned).end,
        )
        self.first, self.last = self.get_first_and_last_day(self.window)
        self.filters = replace(filters, first=self.first, last=self.last)
        self.extent = extent

    def get_first_and_last_day(self, window: Window) -> tuple[date, date]:
        first, last = (datetime.fromtimestamp(ts, self.zone) for ts in (window[0], window[1] - 1))
        return first.date(), last.date()

    def align_to_level(self, window: Window, level: str) -> Window:
        return self.calendar.align_to_periods(
            window, "30MIN" if level in SUB_HOUR else level.upper()
        )

    def split_partial_periods(self, window: Window, level: str) -> tuple[Window, list[Window]]:
        """Returns the whole periods of `level` in `window`, and the remainders at its edges."""
        if level in (*WITHIN_DAY, "day"):
            return window, []
        first, last = (
            self.align_to_level(Window(ts, ts + 1), level) for ts in (window.start, window.end - 1)
        )
        start = window.start if first.start == window.start else min(first.end, window.end)
        end = window.end if last.end == window.end else max(last.start, start)
        edges = (Window(window.start, start), Window(end, window.end))
        return Window(start, end), [edge for edge in edges if edge.seconds > 0]

    @cached_property
    def quarter_hours(self) -> pl.DataFrame:
        return self.calendar.get_periods(self.window)

    @property
    def chart_level(self) -> str:
        """The level that suits a chart."""
        level, days = self.filters.level, (self.last - self.first).days + 1
        if level and 1 < self.quarter_hours[get_start_column(level)].n_unique() <= _MAX_POINTS:
            return level
        return "hour" if days <= 2 else "day" if days <= 92 else "month"

    @cached_property
    def queue_hours(self) -> QueueHours:
        return QueueHours.from_snapshot(self._snapshot, self._mart.options)

    @cached_property
    def opening_hours_level(self) -> str:
        """The coarsest level of which no period is partly open and partly closed."""
        for level in ("hour", "30min"):
            is_uniform = (
                hours.is_open(pl.col(PERIOD_KEY)) == hours.is_open(pl.col(get_start_column(level)))
                for hours in self.queue_hours.schedules
            )
            if self.quarter_hours.select(pl.all_horizontal(is_uniform).all()).item():
                return level
        return "15min"

    def is_in_selected_hours(self, queue_groups_column: str | None) -> pl.Expr:
        """Tests aggregate rows of `opening_hours_level` against the filter `hours`."""
        combination_keys = pl.col(queue_groups_column) if queue_groups_column else None
        is_open = self.queue_hours.is_open(pl.col(PERIOD_KEY), combination_keys)
        return is_open if self.filters.hours == "open" else ~is_open

    @property
    def awaits_rebuild(self) -> bool:
        reasons = self.provisional_runs["REASON"]
        return reasons.str.contains_any([UNAPPLIED_REASON, WORK_PENDING]).any()

    def build_periods(self, level: str) -> pl.DataFrame:
        """Returns the START, END, label, status and PARTIAL of each period of `level`."""
        start = get_start_column(level)
        end = start.replace("DATE_TIME_", "DATE_TIME_NEXT_")
        firsts = self.quarter_hours.unique(start, keep="first", maintain_order=True)
        return (
            firsts.join(build_numbered_days(self.calendar.days), "day", maintain_order="left")
            .select(
                pl.col(start).clip(self.window.start).alias(START),
                pl.col(end).clip(None, self.window.end).alias(END),
                _build_label(level, self.zone.key).alias(PERIOD),
                self._build_coverage(level, start, end).alias(PARTIAL),
                pl.when((pl.col(start) < self.window.start) | (pl.col(end) > self.window.end))
                .then(pl.lit(", partial"))
                .otherwise(pl.lit(""))
                .alias(STATUS_SUFFIX),
                _key=start,
            )
            .with_columns((self._build_status() + pl.col(STATUS_SUFFIX)).alias(STATUS))
        )

    def _build_coverage(self, level: str, start: str, end: str) -> pl.Expr:
        """Counts a period's days that are in both the range and the data's extent, if not all."""
        if level in (*WITHIN_DAY, "day") or not self.extent:
            return pl.lit(None, pl.String)
        covered = self.window.intersect(self.align_to_level(self.extent, "day"))

        def count_days(seconds: pl.Expr) -> pl.Expr:
            return (seconds.clip(0) / 86_400).round().cast(pl.Int32)

        # A calendar may split a week at the end of a year.
        all_days = pl.lit(7) if level == "week" else count_days(pl.col(end) - pl.col(start))
        covered_days = count_days(
            pl.col(end).clip(None, covered.end) - pl.col(start).clip(covered.start)
        )
        return pl.when(covered_days < all_days).then(
            pl.format("{} of {} days", covered_days, all_days)
        )

    @cached_property
    def status(self) -> str:
        full_range = pl.DataFrame([self.window], [START, END], orient="row")
        return str(full_range.with_columns(self._build_status().alias(STATUS))[STATUS].item())

    def _build_status(self) -> pl.Expr:
        is_provisional, has_gap = _overlaps_any(self.provisional_runs), _overlaps_any(self._gaps)
        return (
            pl.when(is_provisional & has_gap)
            .then(pl.lit(f"{PROVISIONAL} with gap"))
            .when(is_provisional)
            .then(pl.lit(PROVISIONAL))
            .when(has_gap)
            .then(pl.lit(FINAL_WITH_GAP))
            .otherwise(pl.lit(FINAL))
        )

    @cached_property
    def _finality_runs(self) -> pl.DataFrame:
        return self.filter_overlapping(scan_finality(self._mart, self._snapshot))

    @property
    def provisional_runs(self) -> pl.DataFrame:
        return self._finality_runs.filter(STATUS=PROVISIONAL)

    @cached_property
    def _gaps(self) -> pl.DataFrame:
        # CTL_FINALITY does not show a gap in a period that is also provisional.
        reason = pl.format("source {}: {}", "SOURCE_NAME", "REASON")
        gaps = self.filter_overlapping(self._snapshot.scan(GAPS).with_columns(REASON=reason))
        others = self._finality_runs.filter(STATUS=FINAL_WITH_GAP)
        return pl.concat(rows["START_TS", "END_TS", "REASON"] for rows in (gaps, others))

    def filter_overlapping(self, ranges: pl.LazyFrame) -> pl.DataFrame:
        start, end = self.window
        overlapping = ranges.filter(pl.col("START_TS") < end, pl.col("END_TS") > start)
        return overlapping.sort("START_TS").collect()

    def format_time(self, ts: int) -> str:
        return f"{datetime.fromtimestamp(ts, self.zone):%Y-%m-%d %H:%M}"

    @property
    def finality_notes(self) -> list[str]:
        notes = []
        for heading, rows in (
            ("Provisional, so figures can still change", self.provisional_runs),
            ("Gap, so figures may be too low", self._gaps),
        ):
            if ranges := [window.intersect(self.window) for window in _merge_ranges(rows)]:
                descriptions = [
                    f"{self.format_time(start)} to {self.format_time(end)}" for start, end in ranges
                ]
                if len(descriptions) > _MAX_LISTED_RANGES:
                    since, until = (
                        self.format_time(ranges[0].start),
                        self.format_time(ranges[-1].end),
                    )
                    descriptions = [f"{len(descriptions):,} stretches from {since} to {until}"]
                reasons = rows["REASON"].str.split("; ").explode().unique().sort()
                notes.append(f"{heading}: {', '.join(descriptions)} ({'; '.join(reasons)}).")
        return notes

    @property
    def empty_message(self) -> str:
        """The message for a report without rows."""
        if not self.extent:
            owner = "Your scope" if self._snapshot.lake.is_filtered else "The mart"
            return f"{owner} has no data for this report."
        qualifier = " for these filters" if self.filters.names or self.filters.hours else ""
        oldest, newest = self.get_first_and_last_day(self.extent)
        return (
            f"There is no data{qualifier} from {self.first} to {self.last}."
            f" The mart has this report from {oldest} to {newest}."
        )


def get_hierarchy_extent(mart: Mart, snapshot: Snapshot, hierarchy: Hierarchy) -> Window | None:
    """Returns the extent of the days of `hierarchy`, without days that hold only future rows."""
    now = int(time.time())
    today = Calendar.from_options(mart.options).align_to_periods(Window(now, now + 1), "DAY")
    periods = snapshot.scan(hierarchy.finest, today).select(PERIOD_KEY).collect().to_series()
    is_today_future = get_bounding_window(periods).start > now
    before = today.start if is_today_future else now + 1
    return get_past_extent(snapshot, hierarchy.tables["DAY"], before)


def get_start_column(level: str) -> str:
    return PERIOD_KEY if level == "15min" else f"DATE_TIME_{level.upper()}_KEY"


def _build_label(level: str, zone_name: str) -> pl.Expr:
    if level in WITHIN_DAY:
        clock = pl.col("CAL_DATE").dt.strftime("%Y-%m-%d %H:%M")
        # When daylight saving time ends, a local hour occurs twice.
        return pl.when(clock.is_first_distinct()).then(clock).otherwise(clock + " (again)")
    year, month = pl.col("CAL_YEAR_NUM"), pl.col("CAL_MONTH_NUM_IN_YEAR").cast(pl.String)
    return {
        "month": pl.format("{}-{}", year, month.str.zfill(2)),
        "quarter": pl.format("{} Q{}", year, "CAL_QUARTER_NUM_IN_YEAR"),
        "year": year.cast(pl.String),
        # The range may begin after the first day of its first week.
        "week": pl.from_epoch(get_start_column("week"))
        .dt.replace_time_zone("UTC")
        .dt.convert_time_zone(zone_name)
        .dt.strftime("%Y-%m-%d"),
    }.get(level, pl.col("day").cast(pl.String))


def _merge_ranges(rows: pl.DataFrame) -> list[Window]:
    return merge_windows(map(Window, rows["START_TS"], rows["END_TS"], strict=True))


def _overlaps_any(rows: pl.DataFrame) -> pl.Expr:
    """A period overlaps `rows` if more of them start before its end than end by its start."""
    starts, ends = (pl.lit(rows[edge].sort()) for edge in ("START_TS", "END_TS"))
    return starts.search_sorted(pl.col(END), "left") > ends.search_sorted(pl.col(START), "right")
