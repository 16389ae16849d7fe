"""Computes the rows of the interval tables from call segments and agent states."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from infomart_assets.aggregate.roll_up import Groups
from infomart_assets.aggregate.ucce import outbound
from infomart_assets.aggregate.ucce.call_segments import CallSegments
from infomart_assets.aggregate.ucce.mapping import DEFAULT, Mapping
from infomart_assets.aggregate.ucce.members import find_membership_gaps
from infomart_assets.aggregate.ucce.name_rows import build_name_rows
from infomart_assets.aggregate.ucce.totals import compute_totals
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.ucce import measures, name_tables, tables
from infomart_assets.model.ucce.columns import (
    AGENT_ID,
    CARRY_OVER,
    GROUP_ID,
    LOGGED_ON,
    LONGEST_QUEUE,
    MEDIUM_ID,
    QUEUE_ID,
    STATE_TIMES,
    TYPE_ID,
)
from infomart_assets.model.ucce.outbound_measures import AGENT_TIMES, ATTEMPTED, RESULTS
from infomart_assets.model.ucce.periods import HALF_HOUR, split_spans
from resources.table import Table
from resources.windows import Window

_AGENT_KEY = [PERIOD_KEY, AGENT_ID, MEDIUM_ID]
_MEMBER_KEY = [*_AGENT_KEY, GROUP_ID]
_SHARED = ("LoggedOnTime", "AvailTime", "NotReadyTime")
"""These durations count in every skill group that the agent is a member of."""
_TIMES = (LOGGED_ON, *STATE_TIMES)
_BUSY = [measure.name for measure in STATE_TIMES if measure.name not in _SHARED]


def compute_inbound_tables(
    segments: CallSegments,
    timeline: pl.DataFrame,
    members: pl.DataFrame,
    mapping: Mapping,
    window: Window,
    step: int,
) -> dict[Table, pl.DataFrame]:
    """`members` has the agents' skill-group membership periods. `window` is aligned to `step`."""

    def sum_calls(
        rows: pl.DataFrame,
        declared: Sequence[measures.TimedMeasure],
        peak: measures.TimedMeasure,
        *keys: str,
    ) -> pl.DataFrame:
        parts = (
            (rows, declared),
            (build_carry_over(rows, keys, window, step), CARRY_OVER),
            (compute_queue_lengths(rows, keys, window, step), [peak]),
        )
        return compute_totals(parts, keys, window, step)

    types = sum_calls(segments.call_types, measures.CALL_TYPE, LONGEST_QUEUE, TYPE_ID)
    pairs = sum_calls(segments.pairs, measures.PAIR, LONGEST_QUEUE, TYPE_ID, GROUP_ID)
    queues = sum_calls(
        segments.skill_groups, measures.SKILL_GROUP, tables.LONGEST_GROUP_QUEUE, GROUP_ID
    )
    pieces = split_spans(timeline, window, step)
    parts = ((segments.agents, measures.AGENT), (pieces, _TIMES))
    by_group = compute_totals(parts, _MEMBER_KEY[1:], window, step)
    agents = by_group.group_by(_AGENT_KEY).agg(pl.sum(*_SHARED, *_BUSY))
    in_groups = _compute_member_rows(by_group, agents, pieces, members, window, step)
    staff = in_groups.drop(AGENT_ID, MEDIUM_ID).group_by(PERIOD_KEY, GROUP_ID).sum()
    groups = queues.join(staff, [PERIOD_KEY, GROUP_ID], "full", coalesce=True)

    name_rows = build_name_rows(mapping)
    target = ("ServiceLevelType", "BucketIntervalID")
    type_targets = name_rows[name_tables.CALL_TYPE].select(TYPE_ID, *target)
    group_targets = name_rows[name_tables.SKILL_GROUP].select(
        *target, **{GROUP_ID: "SkillTargetID"}
    )
    queue = mapping.get_precision_queue(pl.col(GROUP_ID)).alias(QUEUE_ID)
    peaks = (*target, tables.LONGEST_GROUP_QUEUE.name, "RouterMaxCallWaitTime")
    # A Cisco source's precision queue can have several skill groups.
    precision_rows = (
        queues.with_columns(queue)
        .drop_nulls(QUEUE_ID)
        .join(group_targets, GROUP_ID, "left")
        .group_by(PERIOD_KEY, QUEUE_ID)
        .agg(pl.max(*peaks), pl.exclude(GROUP_ID, *peaks).sum())
    )
    return {
        tables.CALL_TYPE_INTERVAL: types.join(type_targets, TYPE_ID, "left"),
        tables.CALL_TYPE_SG_INTERVAL: pairs.join(type_targets, TYPE_ID, "left").with_columns(queue),
        tables.SKILL_GROUP_INTERVAL: groups.join(group_targets, GROUP_ID, "left")
        .with_columns(queue)
        .rename({GROUP_ID: "SkillTargetID", **tables.GROUP_NAME_OVERRIDES}),
        tables.ROUTER_QUEUE_INTERVAL: precision_rows.rename(measures.to_precision_queue_name),
        tables.AGENT_SKILL_GROUP_INTERVAL: in_groups.with_columns(queue),
        tables.AGENT_INTERVAL: agents,
    }


def build_carry_over(
    segments: pl.DataFrame, keys: Sequence[str], window: Window, step: int
) -> pl.DataFrame:
    """Returns one row per boundary that a segment crosses.

    Ending on a boundary counts as crossing.
    """
    first = ((pl.col("offered_at") - window.start) // step + 1).clip(0)
    last = (pl.col("ended_at").clip(None, window.end) - window.start) // step
    crossing = segments.select(*keys, first=first, last=last).filter(
        pl.col("first") <= pl.col("last")
    )
    edges = crossing.select(*keys, edge=pl.int_ranges("first", pl.col("last") + 1)).explode("edge")
    edge = pl.col("edge") * step + window.start
    return edges.with_columns(edge=edge, before_edge=edge - 1)


def compute_queue_lengths(
    segments: pl.DataFrame, keys: Sequence[str], window: Window, step: int
) -> pl.DataFrame:
    """Returns the number of calls `waiting` at each timestamp at which it may have increased."""
    waits = segments.select(*keys, start="queued_at", end="left_at").drop_nulls()
    waits = split_spans(waits, window, step)
    edges = pl.concat(waits.select(*keys, ts=column) for column in ("start", "end"))
    if edges.is_empty():
        return edges.with_columns(waiting=0)
    groups = Groups(edges)
    entries, exits = (
        np.bincount(ids, minlength=len(groups.keys)) for ids in np.split(groups.group_ids, 2)
    )
    return groups.keys.with_columns(waiting=np.cumsum(entries - exits)).filter(entries > 0)


def _compute_member_rows(
    by_group: pl.DataFrame,
    agents: pl.DataFrame,
    pieces: pl.DataFrame,
    members: pl.DataFrame,
    window: Window,
    step: int,
) -> pl.DataFrame:
    """Returns rows by agent and skill group. Time on another group's calls is BusyOtherTime."""
    start, agent_keys = pl.col(PERIOD_KEY), agents.lazy().select(_AGENT_KEY)
    memberships = agent_keys.join(members.lazy(), _AGENT_KEY[1:]).filter(
        pl.col("START_TS") < start + step, pl.col("END_TS") > start
    )
    memberships = memberships.select(_MEMBER_KEY).collect().lazy()
    # A call can last into an interval in which its agent is no longer in the group.
    former = by_group.lazy().select(_MEMBER_KEY).filter(pl.col(GROUP_ID) != DEFAULT)
    former = former.join(memberships, _MEMBER_KEY, "anti").with_columns(
        left=start, back=start + step
    )
    gaps = pl.concat(
        [find_membership_gaps(members, window, step), former.collect()], how="diagonal"
    )
    absent = _sum_absent_time(pieces, gaps, window, step)
    shared = {"busy": pl.sum_horizontal(_BUSY), **{name: pl.col(name) for name in _SHARED}}
    by_default = agent_keys.with_columns(pl.lit(DEFAULT, pl.Int32).alias(GROUP_ID))
    # The wide rows are copied once, in their final order; the last row is all zeros, for no calls.
    counts = by_group.drop(*_MEMBER_KEY, *_SHARED)
    counts = counts.vstack(pl.DataFrame({name: np.zeros(1, np.int64) for name in counts.columns}))
    rows = (
        pl.concat([memberships, by_default, by_group.lazy().select(_MEMBER_KEY)])
        .unique()
        .join(by_group.lazy().select(*_MEMBER_KEY, row=pl.row_index()), _MEMBER_KEY, "left")
        .join(agents.lazy().select(*_AGENT_KEY, **shared), _AGENT_KEY)
        .join(absent.lazy().select(*_MEMBER_KEY, **shared), _MEMBER_KEY, "left", suffix=" away")
        .with_columns(pl.col(name) - pl.col(f"{name} away").fill_null(0) for name in shared)
        .select(*_MEMBER_KEY, "row", *shared)
        .sort(PERIOD_KEY)
        .collect()
    )
    counts = counts[rows["row"].fill_null(len(by_group))]
    other = (pl.col("busy") - pl.sum_horizontal(_BUSY)).alias(tables.BUSY_OTHER.name)
    return rows.hstack(counts).with_columns(other).drop("busy", "row")


def _sum_absent_time(
    pieces: pl.DataFrame, gaps: pl.DataFrame, window: Window, step: int
) -> pl.DataFrame:
    """Sums the state durations within the membership `gaps`, except those on the group's calls."""
    start, end = pl.col("start"), pl.col("end")
    states = pieces.lazy().rename({GROUP_ID: "busy_for"})
    inside = (
        states.with_columns((start - (start - window.start) % step).alias(PERIOD_KEY))
        .join(gaps.lazy(), _AGENT_KEY)
        .with_columns(pl.col("start", "end").clip("left", "back"))
        .filter(start < end, pl.col("busy_for") != pl.col(GROUP_ID))
    )
    return compute_totals([(inside.collect(), _TIMES)], _MEMBER_KEY[1:], window, step)


def compute_outbound_tables(
    contacts: pl.DataFrame, handling: pl.DataFrame, window: Window
) -> dict[Table, pl.DataFrame]:
    parts = ((contacts, (ATTEMPTED, *RESULTS)), (handling, AGENT_TIMES))
    finest = compute_totals(parts, outbound.KEYS, window, HALF_HOUR)
    finest = finest.with_columns(ContactsDialed=ATTEMPTED.name)
    counts = finest.columns[1 + len(outbound.KEYS) :]
    finest = finest.with_columns(pl.col(counts).name.suffix(tables.HALF))
    return {
        table: finest.select(name for name in finest.columns if name in table.schema)
        .group_by(table.key)
        .sum()
        for table in tables.OUTBOUND
    }
