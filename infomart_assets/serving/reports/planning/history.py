"""Reads the queues' aggregates into the arrays of the forecasting model."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core.quality import FINALITY, GAPS, PROVISIONAL
from infomart_assets.model.forecasting import volume
from infomart_assets.model.forecasting.arrays import Array
from infomart_assets.model.reports.filters import Filters
from infomart_assets.runtime.group_combinations import COMBINATION_KEY
from infomart_assets.runtime.queue_hours import QueueHours
from infomart_assets.serving.reports import metrics
from infomart_assets.serving.reports.definitions import resolve_formula
from infomart_assets.serving.reports.hierarchy_lookup import get_hierarchy
from infomart_assets.serving.reports.periods import END, START, SUB_HOUR, ReportRange
from infomart_assets.serving.reports.planning.queues import (
    QUEUE_KEY,
    create_sum_reader,
    read_queues,
)
from resources.errors import MartError
from resources.lake import Snapshot
from resources.windows import DAY, get_days_window

MIN_HISTORY_DAYS, MAX_IDLE_DAYS = 14, 28
_MIN_DAYS_WITH_CALLS = 6
_MAX_CURRENT_AGE_DAYS = 3
"""On a Monday, the calls of Friday are still current."""
type DayBuilder = Callable[[int], pl.DataFrame]
"""Takes the number of days since the as-of date."""


class InsufficientHistoryError(MartError):
    pass


class History:
    """The actual calls of a range of days, as arrays by (queue, day, slot of the local clock)."""

    def __init__(
        self, mart: Mart, snapshot: Snapshot, filters: Filters, first: date, last: date, end: date
    ) -> None:
        """Reads the days from `first` to `last`. The slots continue to `end`, for forecasts."""
        self.first, self.level = first, "15min" if filters.level == "15min" else "30min"
        self.slot_seconds = SUB_HOUR[self.level]
        self._range = ReportRange(mart, snapshot, Filters(first, end, names=filters.names), None, 1)
        self._window = get_days_window(first, last, mart.zone)
        self.queues = read_queues(mart, snapshot, self._window, filters)
        local_time = pl.from_epoch(START).dt.replace_time_zone("UTC")
        local_time = local_time.dt.convert_time_zone(mart.zone.key).dt.replace_time_zone(None)
        self.slots = self._range.build_periods(self.level).with_columns(
            day=(local_time.dt.date() - first).dt.total_days(),
            slot=local_time.dt.epoch("s") % DAY // self.slot_seconds,
        )
        """Each real period, with its indexes. A repeated hour has the same ones twice."""
        self._grid_shape = ((end - first).days + 1, DAY // self.slot_seconds)
        self._snapshot, self._mart = snapshot, mart

    @cached_property
    def actuals(self) -> pl.DataFrame:
        """`calls`, `seconds` and `handled` by START and queue `index`, without zeros."""
        options, hierarchy = self._mart.options, get_hierarchy(self._mart.options, "QUEUE")
        formulas = {
            name: resolve_formula(metrics.ENTERED._replace(formula=text), hierarchy, options)
            for name, text in (
                ("calls", "ENTERED"),
                ("seconds", "HANDLE_TIME"),
                ("handled", "HANDLED"),
            )
        }
        measures = [measure for formula in formulas.values() for measure in formula.measures]
        reader = create_sum_reader(
            self._mart, self._snapshot, self._range, hierarchy.name, measures, ["medium"]
        )
        values = [
            formula.build_expression(reader.is_unavailable)
            .fill_null(0)
            .cast(pl.Float32)
            .alias(name)
            for name, formula in formulas.items()
        ]
        return pl.concat(
            reader.read_sums([PERIOD_KEY, QUEUE_KEY], self.level, chunk)
            .join(self.queues[QUEUE_KEY, "index"], QUEUE_KEY)
            .select(pl.col(PERIOD_KEY).alias(START), "index", *values)
            for chunk in reader.iter_chunks(self.level, self._window)
        )

    @cached_property
    def _arrays(self) -> Array:
        slots = self.slots[START, "day", "slot"].unique(["day", "slot"], keep="first")
        rows = self.actuals.join(slots, START)
        arrays = np.zeros((3, len(self.queues), *self._grid_shape), np.float32)
        indexes = tuple(rows[name].to_numpy() for name in ("index", "day", "slot"))
        for array, name in zip(arrays, ("calls", "seconds", "handled"), strict=True):
            array[indexes] = rows[name].to_numpy()
        return arrays

    def _build_grid(self, flagged_slots: pl.DataFrame) -> Array:
        grid = np.zeros(self._grid_shape, bool)
        grid[flagged_slots["day"].to_numpy(), flagged_slots["slot"].to_numpy()] = True
        return grid

    @cached_property
    def _is_suspect(self) -> Array:
        # A `no calls` gap is judged from later weeks too. The model finds those itself.
        gaps = self._snapshot.scan(GAPS).filter(pl.col("REASON") != "no calls")
        provisional = self._snapshot.scan(FINALITY).filter(STATUS=PROVISIONAL)
        ranges = pl.concat(rows.select("START_TS", "END_TS") for rows in (gaps, provisional))
        overlaps = pl.col("START_TS") < pl.col(END), pl.col("END_TS") > pl.col(START)
        return self._build_grid(self.slots.join_where(ranges.collect(), *overlaps))

    @cached_property
    def _opening_flags(self) -> tuple[Array, Array]:
        """Whether each (queue, day, slot) is open, and whether it is closed only by a holiday."""
        hours = self._range.queue_hours
        weekly_hours = replace(
            hours,
            centre=replace(hours.centre, holidays=()),
            groups=[(replace(group, holidays=()), keys) for group, keys in hours.groups],
        )
        keys = self.queues[COMBINATION_KEY].to_numpy() * bool(hours.groups)
        distinct_keys, indexes = np.unique(keys, return_inverse=True)
        # A slot that is open for only its second quarter-hour needs agents too.
        starts = [pl.col(START) + offset for offset in range(0, self.slot_seconds, 900)]

        def build_open_grid(schedule: QueueHours, key: int) -> Array:
            tests = (schedule.is_open(start, pl.lit(key)) for start in starts)
            return self._build_grid(self.slots.filter(pl.any_horizontal(tests)))

        is_open, is_open_weekly = (
            np.stack([build_open_grid(schedule, key) for key in distinct_keys.tolist()])[indexes]
            for schedule in (hours, weekly_hours)
        )
        return is_open, is_open_weekly & ~is_open

    def _build_day_rows(self, day_index: int, queues: pl.DataFrame) -> pl.DataFrame:
        queues = queues.filter("is_selected")["index", QUEUE_KEY, "queue"]
        return self.slots.filter(day=day_index).join(
            queues, how="cross", maintain_order="left_right"
        )

    def get_day_actuals(self, day: date) -> pl.DataFrame:
        """Returns the `actual` calls, and those of `last_week`, by slot and selected queue."""
        day_index = (day - self.first).days
        rows = self._build_day_rows(day_index, self.queues)
        last_week = self._arrays[
            0, rows["index"].to_numpy(), day_index - 7, rows["slot"].to_numpy()
        ]
        actuals = self.actuals.filter(pl.col(START).is_in(rows[START].unique().implode()))
        return (
            rows.with_columns(last_week=last_week.astype(int))
            .join(actuals, [START, "index"], "left", maintain_order="left")
            .with_columns(actual=pl.col("calls").fill_null(0).cast(pl.Int64))
        )

    def forecast_slots(self, as_of: date, day_count: int, level: str) -> DayBuilder:
        """Returns the builder of each day's frame, which has a row per slot and selected queue.

        It adds `calls`, `variance` (for periods of `level`), `aht_s` and `is_open` to `slots`.
        """
        start = (as_of - self.first).days
        past = slice(start - volume.HISTORY_DAYS, start)
        counts, seconds, handled = self._arrays[:, :, past]
        _check_history(counts.sum((0, 2)), as_of)
        is_open, is_holiday = self._opening_flags
        forecast = volume.forecast_volume(
            counts,
            as_of,
            day_count,
            {"hour": 2, "day": counts.shape[-1]}.get(level, 1),
            self._is_suspect[past],
            is_holiday[:, past.start : start + day_count],
        )
        aht = volume.forecast_handle_time(seconds, handled, forecast.is_normal)
        queues = self.queues.filter(pl.Series(counts.any((1, 2))))

        def build_day(day: int) -> pl.DataFrame:
            rows = self._build_day_rows(start + day, queues)
            index, slot = rows["index"].to_numpy(), rows["slot"].to_numpy()
            return rows.with_columns(
                calls=forecast.calls[index, day, slot],
                variance=forecast.variance[index, day],
                aht_s=pl.Series(aht[index, slot], nan_to_null=True),
                is_open=is_open[index, start + day, slot],
            )

        return build_day

    def list_history_notes(self, as_of: date) -> list[str]:
        """Names the selected queues with a short history, and newest calls that are outdated."""
        has_calls = self._arrays[0, :, : (as_of - self.first).days].any(-1)
        is_new = has_calls.any(1) & ~has_calls[:, : 1 - MIN_HISTORY_DAYS].any(1)
        notes = []
        if len(names := self.queues.filter(pl.Series(is_new), "is_selected")["queue"]):
            notes.append(
                f"Under {MIN_HISTORY_DAYS} days of history for {', '.join(names)}:"
                " plan with calls_low and calls_high, since calls and agents are uncertain."
            )
        age_days = int(has_calls.any(0)[::-1].argmax()) + 1
        if age_days > _MAX_CURRENT_AGE_DAYS:
            notes.append(
                f"The newest calls are of {as_of - timedelta(age_days)}, {age_days} days before"
                f" {as_of}, so the intervals are wider."
            )
        return notes


def _check_history(daily_calls: Array, as_of: date) -> None:
    ages = len(daily_calls) - np.flatnonzero(daily_calls)
    if not len(ages) or ages[-1] > MAX_IDLE_DAYS:
        raise InsufficientHistoryError(
            f"A forecast needs {MIN_HISTORY_DAYS} days of history, and no queue has calls in the"
            f" {MAX_IDLE_DAYS} days before {as_of}. Load them, or choose another --as-of."
        )
    if ages[0] < MIN_HISTORY_DAYS or len(ages) < _MIN_DAYS_WITH_CALLS:
        raise InsufficientHistoryError(
            f"A forecast needs {MIN_HISTORY_DAYS} days of history, {_MIN_DAYS_WITH_CALLS} of them"
            f" with calls. Before {as_of}, the mart has {ages[0]}, {len(ages)} of them with calls."
        )
