"""Rebuilds, from the facts, the rows that the interval tables' measures count."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from infomart_assets.aggregate.ucce import compute, dependency_index, members, outbound, states
from infomart_assets.aggregate.ucce.call_segments import CallSegments, build_call_segments
from infomart_assets.aggregate.ucce.mapping import DEFAULT, Mapping
from infomart_assets.model.aggregates.options import AGGREGATE_CHUNK_ROWS
from infomart_assets.model.core.agent_activity import IXN_RESOURCE_STATE_FACT, SM_RES_STATE_FACT
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
)
from infomart_assets.model.core.outbound import CONTACT_ATTEMPT_FACT
from infomart_assets.model.ucce import tables
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, MEDIUM_ID, QUEUE_ID
from infomart_assets.model.ucce.periods import Intervals, split_spans
from resources.lake import Snapshot
from resources.table import Table
from resources.windows import DAY, Window, get_bounding_window, merge_windows

INTERACTION_ID = "INTERACTION_ID"


def get_row_column(table: Table, key: str) -> str:
    """Returns the column of the rows that holds the value of the key column `key` of `table`."""
    return GROUP_ID if table is tables.SKILL_GROUP_INTERVAL else key


@dataclass(frozen=True)
class ChunkRows:
    """The rows that can count in `table` within `window`. Each frame is built when first used."""

    snapshot: Snapshot
    mapping: Mapping
    intervals: Intervals
    table: Table
    window: Window

    @cached_property
    def _facts(self) -> dict[Table, pl.LazyFrame]:
        return dependency_index.scan_input_facts(self.snapshot, self.window)

    @property
    def _key_columns(self) -> list[str]:
        return [get_row_column(self.table, key) for key in self.table.key[1:]]

    @cached_property
    def segments(self) -> CallSegments:
        segments = build_call_segments(
            self._facts[INTERACTION_RESOURCE_FACT],
            self._facts[MEDIATION_SEGMENT_FACT],
            self.mapping,
        )
        if self.table is not tables.ROUTER_QUEUE_INTERVAL:
            return segments
        queue_id = self.mapping.get_precision_queue(pl.col(GROUP_ID)).alias(QUEUE_ID)
        return segments._replace(
            skill_groups=segments.skill_groups.with_columns(queue_id).drop_nulls(QUEUE_ID)
        )

    def build_carry_over(self, segments: pl.DataFrame) -> pl.DataFrame:
        columns = [*self._key_columns, INTERACTION_ID]
        return compute.build_carry_over(segments, columns, self.window, self.intervals.seconds)

    def compute_queue_lengths(self, segments: pl.DataFrame) -> pl.DataFrame:
        return compute.compute_queue_lengths(
            segments, self._key_columns, self.window, self.intervals.seconds
        )

    @cached_property
    def agent_states(self) -> pl.DataFrame:
        """The agents' states, split at the intervals' boundaries."""
        timeline = states.build_timeline(
            self._facts[SM_RES_STATE_FACT],
            self._facts[IXN_RESOURCE_STATE_FACT],
            self.segments.agents,
            self.window,
        )
        return split_spans(timeline, self.window, self.intervals.seconds)

    @cached_property
    def member_states(self) -> pl.DataFrame:
        """The states, once for the group of their call and once for each other membership."""
        periods = members.build_periods(self.snapshot, self.mapping, self.intervals, self.window)
        agent_states = self.agent_states.with_columns(is_for_group=True)
        other_states = agent_states.with_columns(is_for_group=False).rename({GROUP_ID: "busy_for"})
        in_groups = other_states.join(periods, [AGENT_ID, MEDIUM_ID]).with_columns(
            pl.col("start", "end").clip("START_TS", "END_TS")
        )
        in_default_group = other_states.with_columns(pl.lit(DEFAULT, pl.Int32).alias(GROUP_ID))
        is_additional = (pl.col(GROUP_ID) != pl.col("busy_for")) & (pl.col("start") < pl.col("end"))
        additional = (
            rows.filter(is_additional).select(agent_states.columns)
            for rows in (in_groups.filter(pl.col(GROUP_ID) != DEFAULT), in_default_group)
        )
        return pl.concat([agent_states, *additional])

    @cached_property
    def contacts(self) -> pl.DataFrame:
        return outbound.build_contacts(
            self._facts[CONTACT_ATTEMPT_FACT], self.mapping.ids_by_agent_group
        )

    @cached_property
    def handling(self) -> pl.DataFrame:
        handled = self.segments.agents.filter(self.window.contains_time("ended_at"), kind="dialler")
        interactions = self.snapshot.scan(
            INTERACTION_FACT, get_bounding_window(handled["interaction_slot"])
        )
        return outbound.build_handling(handled, interactions, self.contacts)

    def add_call_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds the interaction's start key, which a trace link needs, and its earliest call id."""
        interactions = (
            self._facts[INTERACTION_RESOURCE_FACT]
            .sort("INTERACTION_RESOURCE_ORDINAL")
            .unique(INTERACTION_ID, keep="first")
            .select(INTERACTION_ID, "INTERACTION_SDT_KEY", CALLID="ORIGIN_CALLID")
        )
        return rows.drop("CALLID", strict=False).join(
            interactions.collect(), INTERACTION_ID, "left"
        )


def iter_chunks(
    snapshot: Snapshot, mapping: Mapping, intervals: Intervals, windows: Iterable[Window]
) -> Iterator[Window]:
    """Yields whole intervals that cover `windows`, with a bounded number of facts at a time."""
    max_rows = mapping.options.get(AGGREGATE_CHUNK_ROWS)
    for start, end in merge_windows(windows, gap=DAY):
        while start < end:
            chunk = Window(start, end)
            for table in (INTERACTION_RESOURCE_FACT, SM_RES_STATE_FACT):
                chunk = snapshot.get_first_chunk(table, chunk, max_rows)
            yield (chunk := intervals.align_to_periods(chunk))
            start = chunk.end
