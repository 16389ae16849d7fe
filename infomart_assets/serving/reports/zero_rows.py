"""Builds the rows of zeros that an export has for the periods without a visit."""

from functools import cached_property

import polars as pl

from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.runtime.source_registry import list_sources
from infomart_assets.serving.reports.filters import get_queue_groups_column
from infomart_assets.serving.reports.measure_availability import read_resource_keys
from infomart_assets.serving.reports.sums import SumReader
from resources.windows import Window

_QUEUE, _SOURCE, _DAY = RESOURCE.key[0], "_source", "DATE_TIME_DAY_KEY"


class ZeroRowBuilder:
    """A queue has zeros on each day on which it, or another queue of its source, had a visit.

    Other days may not be loaded.
    """

    def __init__(self, sums: SumReader, keys: list[str]) -> None:
        """`keys` are the key columns of the export's rows."""
        self._sums, self._keys = sums, keys
        self._groups_column = get_queue_groups_column(sums.hierarchy)

    @cached_property
    def _queue_sources(self) -> pl.DataFrame:
        snapshot = self._sums.snapshot
        frames = (
            read_resource_keys(snapshot, source).with_columns(pl.lit(source.key).alias(_SOURCE))
            for source in list_sources(snapshot.lake)
        )
        empty = pl.DataFrame(schema={_QUEUE: pl.Int64, _SOURCE: pl.Int64})
        return pl.concat([empty, *frames], how="vertical_relaxed")

    def _with_source(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Adds each queue's source. The queues without a known source share the value 0."""
        sources = self._queue_sources.lazy().cast({_QUEUE: rows.collect_schema()[_QUEUE]})
        return rows.join(sources, _QUEUE, "left").with_columns(pl.col(_SOURCE).fill_null(0))

    @cached_property
    def members(self) -> pl.DataFrame:
        """The key combinations that pass the filters and have had a visit at any time."""
        sums = self._sums
        columns = {*self._keys, _QUEUE, self._groups_column or _QUEUE} - {PERIOD_KEY}
        rows = pl.concat(
            [
                sums.snapshot.scan(sums.get_table("year")),
                sums.snapshot.scan(sums.get_table("day"), sums.report_range.window),
            ],
            how="diagonal_relaxed",
        )
        flags = [entry.row_filter.alias(entry.flag_column) for entry in sums.unavailable]
        members = (
            rows.filter(sums.key_predicate, pl.col(_QUEUE) > 0)
            .select(*sorted(columns), *flags)
            .unique()
        )
        deletions = sums.snapshot.scan(RESOURCE).select(
            _QUEUE, _deleted_at=pl.col("GMT_END_TIME").dt.epoch("s")
        )
        return self._with_source(members).join(deletions, _QUEUE, "left").collect()

    def build_rows(self, level: str, window: Window) -> pl.DataFrame:
        """Returns a row for each member and quarter-hour, with the columns of `read_sums`."""
        sums, report_range = self._sums, self._sums.report_range
        visits = sums.snapshot.scan(
            sums.get_table("day"), report_range.align_to_level(window, "day")
        )
        loaded_days = self._with_source(visits.select(_QUEUE, pl.col(PERIOD_KEY).alias(_DAY)))
        slots = report_range.quarter_hours.lazy().filter(
            window.contains_time(PERIOD_KEY), pl.col(PERIOD_KEY) >= sums.get_purge_cutoff(level)
        )
        rows = (
            self.members.lazy()
            .join(loaded_days.select(_SOURCE, _DAY).unique(), _SOURCE)
            .filter(pl.col("_deleted_at").is_null() | (pl.col("_deleted_at") > pl.col(_DAY)))
            .join(slots.select(PERIOD_KEY, _DAY), _DAY)
        )
        if report_range.filters.hours:
            rows = rows.filter(report_range.is_in_selected_hours(self._groups_column))
        return rows.select(
            *self._keys,
            *(pl.lit(0, pl.Int64).alias(measure.name) for measure in sums.measures),
            *(entry.flag_column for entry in sums.unavailable),
            _all=pl.lit(True),
        ).collect()
