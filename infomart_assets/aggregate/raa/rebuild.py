"""Rebuilds ranges of hierarchies at every level, in one transaction."""

import logging
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import polars as pl

from infomart_assets.aggregate.finality import restatements
from infomart_assets.aggregate.raa import compute
from infomart_assets.aggregate.raa.definition_checksums import CHECKSUMS_STATE
from infomart_assets.aggregate.raa.imported_rows import iter_retained_totals, scan_imported_rows
from infomart_assets.aggregate.raa.pending_work import Work, format_window
from infomart_assets.mart import SUB_HOUR_STATE
from infomart_assets.model.aggregates.declaration import (
    FLAVORS,
    LEVELS,
    PERIOD_KEY,
    SET_KEY,
    Hierarchy,
)
from infomart_assets.model.aggregates.hierarchies import resolve_stages
from infomart_assets.model.aggregates.options import DISABLED_FOR_TENANT
from infomart_assets.model.aggregates.retention import compute_retention_bounds, get_calendar
from infomart_assets.model.catalog.option_effects import Effect
from infomart_assets.model.core.dimensions import MEDIA_TYPE, TENANT
from infomart_assets.model.core.imported_history import (
    ImportedHistory,
    get_retained_window,
)
from infomart_assets.runtime.applied_options import invalidate_if_superseded
from infomart_assets.runtime.imported_history import read_history
from infomart_assets.runtime.purge import get_purge_cutoffs
from resources.control_tables import CTL_PENDING
from resources.lake import FILE_ROWS, LakeFile
from resources.options import Options
from resources.prefetch import prefetch_items
from resources.transaction import Transaction
from resources.windows import ALL_TIME, QUARTER_HOUR_SECONDS, Window, merge_windows

log = logging.getLogger("infomart.agg")


@dataclass
class Rebuild:
    options: Options
    transaction: Transaction
    work: Work
    deferred: Collection[Work] = ()
    """Levels to enqueue as separate work. All others stay consistent with the level below."""
    checkpoint: Callable[[], None] = lambda: None
    """Called between steps, so that a writer can be stopped."""

    def run(self, changed: Mapping[Hierarchy, Window]) -> None:
        if invalidate_if_superseded(self.transaction, self.options, Effect.AGGREGATES):
            checksums = self.transaction.get_state(CHECKSUMS_STATE) or {}
            invalidated = dict.fromkeys(hierarchy.stage for hierarchy in changed)
            self.transaction.set_state(CHECKSUMS_STATE, checksums | invalidated)
        builders = deque(
            _LevelBuilder(self, hierarchy, window) for hierarchy, window in changed.items()
        )
        windows = [
            window for builder in builders if (window := builder.get_window("SUBHR")).seconds > 0
        ]
        bounds = (
            Window(min(windows).start, max(part.end for part in windows)) if windows else ALL_TIME
        )
        facts = compute.Facts(self.transaction, changed, bounds)
        # Each builder and its rows are released as soon as it has finished.
        started = (builders.popleft().build_first_level(facts) for _ in changed)
        # The next builder only reads, so it runs on a second core while the current one writes.
        with closing(prefetch_items(started)) as prefetched:
            for builder in prefetched:
                builder.store_levels()

    @cached_property
    def purged(self) -> dict[str, int]:
        return get_purge_cutoffs(self.transaction)

    @cached_property
    def history(self) -> ImportedHistory | None:
        return read_history(self.transaction)

    @cached_property
    def pending_windows(self) -> list[Window]:
        """The windows with pending work, in which the stored levels may be inconsistent."""
        pending = self.transaction.lake.control.read_frame(CTL_PENDING)
        return merge_windows(map(Window, pending["START_TS"], pending["END_TS"], strict=True))

    @cached_property
    def sub_hour_seconds(self) -> int | None:
        """The stored length, so that a process with outdated options cannot mix period lengths."""
        return self.transaction.get_state(SUB_HOUR_STATE)

    @cached_property
    def offline_media(self) -> list[int]:
        media = self.transaction.scan(MEDIA_TYPE).filter(IS_ONLINE=0).select(MEDIA_TYPE.key)
        return media.collect().to_series().to_list()

    def build_exclusions(self, hierarchy: Hierarchy) -> list[pl.Expr]:
        """Returns predicates for the stored rows that the rebuild must leave unchanged."""
        exclusions, tenant = [], pl.col("TENANT_KEY")
        if self.work.flavor:
            is_offline = pl.col("MEDIA_TYPE_KEY").is_in(self.offline_media)
            exclusions.append(is_offline != (self.work.flavor == FLAVORS[1]))
        if self.work.tenant is not None:
            exclusions.append(tenant != self.work.tenant)
        for name in self.options.configured.get(DISABLED_FOR_TENANT.section, {}):
            listed = self.options.get(DISABLED_FOR_TENANT, name=name)
            if name != "default" and hierarchy.stage in resolve_stages(self.options, listed, name):
                tenant_id = name.removeprefix("tenant:")
                matches = (tenant.cast(pl.String) == tenant_id) | (
                    pl.col("TENANT_NAME") == tenant_id
                )
                keys = self.transaction.scan(TENANT).filter(matches).select(tenant).collect()
                exclusions.append(tenant.is_in(keys.to_series().implode()))
        return exclusions


class _LevelBuilder:
    """Builds and stores the levels of one hierarchy over one window."""

    def __init__(self, rebuild: Rebuild, hierarchy: Hierarchy, changed: Window) -> None:
        self.rebuild, self.hierarchy, self.changed = rebuild, hierarchy, changed
        self.transaction = rebuild.transaction
        self.calendar = get_calendar(rebuild.options, hierarchy)
        self.retention = compute_retention_bounds(hierarchy, self.calendar, rebuild.purged)
        self.exclusions = rebuild.build_exclusions(hierarchy)
        self.built: dict[str, tuple[Window, pl.DataFrame]] = {}

    def get_window(self, level: str) -> Window:
        """Returns the periods of `level` that overlap the change and can still be derived."""
        bounds, period = self.retention[level], LEVELS[level].period
        if level == "SUBHR" and bounds.stored_from > self.changed.start:
            period = "HOUR"
        aligned = self.calendar.align_to_periods(self.changed, period)
        return aligned.intersect(Window(bounds.derivable_from, ALL_TIME.end))

    def build_first_level(self, facts: compute.Facts) -> Self:
        self._build_level(self.rebuild.work.level, facts)
        return self

    def store_levels(self) -> None:
        work, hierarchy = self.rebuild.work, self.hierarchy
        deferred = {entry.level: entry for entry in self.rebuild.deferred}
        purged = self.changed.intersect(Window(0, self.retention["SUBHR"].derivable_from))
        if work.level == "SUBHR" and purged.seconds > 0:
            period = format_window(purged, self.calendar.zone)
            log.warning("%s: skipped %s, since its facts are purged.", hierarchy.stage, period)
        for level, _, finer in LEVELS.values():
            if finer in self.built and level in deferred:
                self.transaction.enqueue_work(
                    deferred[level].format_stage(hierarchy), [self.changed]
                )
            elif finer in self.built:
                self._build_level(level, None)
            if level in self.built and not self._store_level(level, *self.built[level]):
                return

    def _build_level(self, level: str, facts: compute.Facts | None) -> None:
        self.rebuild.checkpoint()
        if (window := self.get_window(level)).seconds > 0:
            self.built[level] = window, self._derive_rows(level, window, facts)
        else:
            self.built[level] = Window(0, 0), self.hierarchy.finest.create_empty()

    def _derive_rows(self, level: str, window: Window, facts: compute.Facts | None) -> pl.DataFrame:
        hierarchy, finer, history = self.hierarchy, LEVELS[level].built_from, self.rebuild.history
        by_slot = not finer and self.rebuild.sub_hour_seconds == QUARTER_HOUR_SECONDS
        keys = self.calendar.get_periods(window)[
            PERIOD_KEY if by_slot else LEVELS[level].period_column
        ]
        periods = compute.Periods(window, keys)
        if finer:
            weeks = self._get_reusable_weeks(window) if level == "MONTH" else Window(0, 0)
            days = (self._iter_rows(finer, part) for part in window.subtract(weeks))
            parts = chain(*days, self._iter_stored_batches("WEEK", weeks) if weeks.seconds else ())
            rows = self._roll_up_with_imported(level, parts, periods)
        else:
            facts = facts or compute.Facts(self.transaction, [hierarchy], window)
            if history and get_retained_window(history, hierarchy.stage).overlaps(window):
                totals = iter_retained_totals(self.transaction, history, hierarchy, facts, periods)
                rows = self._roll_up_with_imported(level, totals, periods)
            else:
                rows = facts.compute_totals(hierarchy, periods)
        table = hierarchy.levels[level]
        if rows.is_empty():
            return table.create_empty()
        is_offline = np.isin(rows["MEDIA_TYPE_KEY"].to_numpy(), self.rebuild.offline_media)
        set_keys = pl.Series(SET_KEY, is_offline.astype(np.int32) + hierarchy.get_set_key(level))
        rows = rows.clone().insert_column(0, set_keys)
        return rows if finer else table.conform(rows)

    def _roll_up_with_imported(
        self, level: str, parts: Iterable[pl.DataFrame], periods: compute.Periods
    ) -> pl.DataFrame:
        if self.rebuild.history:
            imported = scan_imported_rows(self.transaction, self.hierarchy, level, periods.window)
            parts = chain(parts, [self.hierarchy.finest.conform(imported.collect())])
        return compute.roll_up_parts(self.hierarchy, parts, periods)

    def _get_reusable_weeks(self, month: Window) -> Window:
        """Returns the whole weeks of `month` before the change, whose stored rows replace their
        days.
        """
        first = self.calendar.align_to_periods(Window(month.start - 1, month.start), "WEEK").end
        weeks = Window(first, self.calendar.align_to_periods(self.changed, "WEEK").start)
        is_usable = (
            self.rebuild.work == Work("SUBHR")
            and not self.exclusions
            # An imported week can hold more than its days.
            and not get_retained_window(self.rebuild.history, self.hierarchy.stage).overlaps(weeks)
            and self.retention["WEEK"].stored_from <= first < weeks.end
            and not any(map(weeks.overlaps, self.rebuild.pending_windows))
        )
        return weeks if is_usable else Window(0, 0)

    def _iter_rows(self, level: str, window: Window) -> Iterator[pl.DataFrame]:
        """Yields the rows just built, then the rest of `window` from storage or derived again."""
        table, stored_from = self.hierarchy.levels[level], self.retention[level].stored_from
        built_window, built_rows = self.built.get(level, (Window(0, 0), table.create_empty()))
        yield (
            built_rows
            if window.covers(built_window)
            else built_rows.filter(window.contains_time(PERIOD_KEY))
        )
        for remaining in window.subtract(built_window):
            start = remaining.start
            while start < min(remaining.end, stored_from):
                # In steps, so that at most one day of facts is in memory.
                step = "DAY" if level in ("SUBHR", "HOUR") else LEVELS[level].period
                end = self.calendar.align_to_periods(Window(start, start + 1), step).end
                part = Window(start, min(end, remaining.end, stored_from))
                self.rebuild.checkpoint()
                yield self._derive_rows(level, part, None)
                start = part.end
            if start < remaining.end:
                yield from self._iter_stored_batches(level, Window(start, remaining.end))

    def _iter_stored_batches(self, level: str, window: Window) -> Iterator[pl.DataFrame]:
        table, batches = self.hierarchy.levels[level], list[list[LakeFile]]()
        for file in self.transaction.list_files(table, window):
            if not batches or sum(member.rows for member in batches[-1]) + file.rows > FILE_ROWS:
                batches.append([])
            batches[-1].append(file)
        for files in batches:
            rows = self.transaction.lake.read(table, files)
            yield rows.filter(window.contains_time(PERIOD_KEY)).collect()

    def _store_level(self, level: str, window: Window, rows: pl.DataFrame) -> bool:
        """Stores `rows`, and returns whether the coarser levels may need a change."""
        retained = window.intersect(Window(self.retention[level].stored_from, ALL_TIME.end))
        if retained.seconds <= 0:
            return True
        table, is_incremental = self.hierarchy.tables[level], not self.rebuild.work.is_backfill
        if retained != window:
            rows = rows.filter(retained.contains_time(PERIOD_KEY))
        # Above a changed level, incremental work almost always changes rows, so they are not
        # compared.
        if self.exclusions or not is_incremental or table is self.hierarchy.finest:
            stored = self.transaction.scan(table, retained).collect()
            if self.exclusions:
                is_excluded = pl.any_horizontal(self.exclusions)
                rows = pl.concat([stored.filter(is_excluded), rows.filter(~is_excluded)])
            if _has_same_rows(stored, rows, table.key):
                return not is_incremental or retained != window
        restatements.record_restatements(
            self.rebuild.options, self.transaction, self.hierarchy, level, retained, rows
        )
        self.transaction.replace_window(table, retained, rows)
        return True


def _has_same_rows(left: pl.DataFrame, right: pl.DataFrame, key: tuple[str, ...]) -> bool:
    return len(left) == len(right) and (
        left.equals(right) or left.sort(key).equals(right.sort(key))
    )
