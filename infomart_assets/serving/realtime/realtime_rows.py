"""Builds one real-time row per call type, skill group and agent. Times are epoch seconds."""

from collections.abc import Mapping, Sequence

import polars as pl

from infomart_assets.aggregate.ucce.mapping import DEFAULT, Entities
from infomart_assets.model.core.expressions import left_join_ordered
from infomart_assets.model.core.fixed_rows import VOICE
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.ucce import realtime_tables
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, MEDIUM_ID, QUEUE_ID, TYPE_ID
from infomart_assets.model.ucce.realtime_measures import RealTimeMeasures
from infomart_assets.serving.realtime.dimension_cache import DimensionLookups
from infomart_assets.serving.realtime.feeds.feed import is_open
from infomart_assets.serving.realtime.intraday_accumulator import MEMBER, IntradayAccumulator
from infomart_assets.transform.facts.agents.history import STATE_KEYS

_STATE, _AGENT_MEDIUM = pl.col("AgentState"), [AGENT_ID, MEDIUM_ID]
_CISCO_STATES = {
    STATE_KEYS["NotReady"]: realtime_tables.NOT_READY,
    STATE_KEYS["Ready"]: realtime_tables.READY,
    STATE_KEYS["AfterCallWork"]: realtime_tables.WORKING,
    STATE_KEYS["Busy"]: realtime_tables.TALKING,
}
_CALL_STATE_PRIORITY = (
    realtime_tables.TALKING,
    realtime_tables.RESERVED,
    realtime_tables.HOLDING,
    realtime_tables.WRAPPING_UP,
)
"""Decides which state is displayed for an agent with several calls."""
_PHASES = pl.Schema(
    dict.fromkeys((*MEMBER, "call_state", "call_device", "Direction"), pl.Int32)
    | {"call_since": pl.Int64}
)


def _collect_segments(
    accumulators: Sequence[IntradayAccumulator], name: str, predicate: pl.Expr, schema: pl.Schema
) -> pl.DataFrame:
    frames = (
        accumulator.frames[name] for accumulator in accumulators if name in accumulator.frames
    )
    selected = (
        frame.lazy().filter(predicate).select(schema.names()).cast(schema) for frame in frames
    )
    return pl.concat([schema.to_frame().lazy(), *selected]).collect()


def _build_entity_rows(entities: Entities, key: str) -> pl.DataFrame:
    names = pl.DataFrame(
        {key: list(entities.names), "EnterpriseName": list(entities.names.values())},
        {key: pl.Int32, "EnterpriseName": pl.String},
    )
    return names.with_columns(ServiceLevelType=entities.get_level_type(pl.col(key)))


def _with_counts(
    rows: pl.DataFrame,
    accumulators: Sequence[IntradayAccumulator],
    counts: RealTimeMeasures,
    now: int,
) -> pl.DataFrame:
    sums = [measure.name for measure in counts.sums]
    schema = pl.Schema({counts.key: pl.Int32, **dict.fromkeys(sums, pl.Int64), "suffix": pl.String})
    partial_sums = (
        frame.select(schema.names()).cast(schema)
        for accumulator in accumulators
        for frame in accumulator.compute_sums(counts, now)
    )
    totals = pl.concat([schema.to_frame(), *partial_sums]).group_by("suffix", counts.key).sum()
    grid = pl.concat(
        rows.select(counts.key, "ServiceLevelType", suffix=pl.lit(suffix))
        for suffix in counts.suffixes
    )
    values = with_ratios(left_join_ordered(grid, totals, ["suffix", counts.key]), counts)
    return pivot_by_suffix(rows, values, counts)


def with_ratios(sums: pl.DataFrame, counts: RealTimeMeasures) -> pl.DataFrame:
    ratios = {name: pl.sql_expr(sql) for name, (_, sql) in counts.ratios.items()}
    return sums.with_columns(
        pl.col(measure.name for measure in counts.sums).fill_null(0)
    ).with_columns(**ratios)


def pivot_by_suffix(
    rows: pl.DataFrame, values: pl.DataFrame, counts: RealTimeMeasures
) -> pl.DataFrame:
    """Adds `values` as columns. `values` repeats the order of `rows` once per suffix."""
    return rows.hstack(
        [
            values[name]
            .slice(index * len(rows), len(rows))
            .alias(counts.get_column_name(name, suffix))
            for name in (*(measure.name for measure in counts.sums), *counts.ratios)
            for index, suffix in enumerate(counts.suffixes)
        ]
    )


def _build_earliest_waits(names: DimensionLookups, wait_start: pl.Expr) -> dict[str, pl.Expr]:
    return {
        "LongestOnlineQ": wait_start.filter(~names.is_offline).min(),
        "LongestOfflineQ": wait_start.filter(names.is_offline).min(),
    }


def build_call_type_rows(
    names: DimensionLookups,
    accumulators: Sequence[IntradayAccumulator],
    counts: RealTimeMeasures,
    now: int,
    frozen_times: Mapping[int, int],
) -> pl.DataFrame:
    """The waits of a source in `frozen_times` are measured up to its time there."""
    times = dict.fromkeys(("offered_at", "queued_at", "left_at", "level_at", "wrap"), pl.Int64)
    schema = pl.Schema(
        {**dict.fromkeys((TYPE_ID, SOURCE, MEDIUM_ID), pl.Int32), **times, "in_menu": pl.Boolean}
    )
    active = _collect_segments(accumulators, "call_types", is_open("ended_at", now), schema)
    is_unrouted, since = is_open("left_at", now), pl.coalesce("queued_at", "offered_at")
    waits = is_unrouted & ~pl.col("in_menu")
    wait_end = (
        pl.col(SOURCE).replace_strict(frozen_times, default=now, return_dtype=pl.Int64)
        if frozen_times
        else pl.lit(now)
    )
    current = active.group_by(TYPE_ID).agg(
        RouterCallsQNow=waits.sum(),
        RouterCallsQNowTime=((wait_end - since).clip(0) * waits).sum(),
        ServiceLevelCallsQHeld=(waits & (pl.col("level_at") < wait_end)).sum(),
        CallsAtVRUNow=(is_unrouted & pl.col("in_menu")).sum(),
        CallsAtAgentNow=(~is_unrouted & ~is_open("wrap", 0)).sum(),
        OfflineQNow=(waits & names.is_offline).sum(),
        RouterLongestCallQ=pl.when(waits).then(since).min(),
        **_build_earliest_waits(names, pl.when(waits).then(since)),
    )
    rows = left_join_ordered(
        _build_entity_rows(names.mapping.call_types, TYPE_ID), current, TYPE_ID
    )
    rows = rows.with_columns(pl.col(current.columns[1:-3]).fill_null(0)).with_columns(
        AvgRouterDelayQNow=(pl.col("RouterCallsQNowTime") / pl.col("RouterCallsQNow")).fill_nan(
            None
        )
    )
    return _with_counts(rows, accumulators, counts, now)


def build_skill_group_rows(
    names: DimensionLookups,
    accumulators: Sequence[IntradayAccumulator],
    counts: RealTimeMeasures,
    agents: pl.DataFrame,
    now: int,
) -> pl.DataFrame:
    schema = pl.Schema({GROUP_ID: pl.Int32, MEDIUM_ID: pl.Int32, "queued_at": pl.Int64})
    waiting = _collect_segments(accumulators, "skill_groups", is_open("left_at", now), schema)
    queues = waiting.group_by(GROUP_ID).agg(
        RouterCallsQNow=pl.len(),
        RouterLongestCallInQ=pl.min("queued_at"),
        OfflineQNow=names.is_offline.sum(),
        **_build_earliest_waits(names, pl.col("queued_at")),
    )
    staff = _count_agents_by_state(names, accumulators, agents, now)
    rows = _build_entity_rows(names.mapping.skill_groups, GROUP_ID)
    rows = left_join_ordered(rows, names.group_targets, GROUP_ID)
    rows = left_join_ordered(
        left_join_ordered(rows, queues, GROUP_ID), staff, GROUP_ID
    ).with_columns(
        pl.col("RouterCallsQNow", "OfflineQNow", *realtime_tables.AGENTS_NOW).fill_null(0),
        pl.col(GROUP_ID).alias(AGENT_ID),
        names.mapping.get_precision_queue(pl.col(GROUP_ID)).alias(QUEUE_ID),
    )
    return _with_counts(rows, accumulators, counts, now).drop(GROUP_ID)


def _count_agents_by_state(
    names: DimensionLookups,
    accumulators: Sequence[IntradayAccumulator],
    agents: pl.DataFrame,
    now: int,
) -> pl.DataFrame:
    """Returns the number of agents in each state, per skill group."""
    begun = names.members.filter(pl.col("START_TS") <= now)
    configured = begun.filter(pl.col("END_TS") > now)
    line = (pl.col(AGENT_ID).cast(pl.Int64) * 2**16 + pl.col(MEDIUM_ID) % 2**16).alias("line")
    states = agents.lazy().select(line, _STATE, "Direction", busy_for=GROUP_ID)
    memberships = [
        configured,
        *(accumulator.get_members(begun, now) for accumulator in accumulators),
        agents.drop_nulls(GROUP_ID),
    ]
    members = pl.concat(frame.lazy().select(line, GROUP_ID) for frame in memberships)
    members = members.filter(pl.col(GROUP_ID) != DEFAULT).unique()
    in_groups = pl.concat(
        [
            states.join(members, "line"),
            states.with_columns(pl.lit(DEFAULT, pl.Int32).alias(GROUP_ID)),
        ]
    )
    is_for_group = pl.col("busy_for").fill_null(DEFAULT) == pl.col(GROUP_ID)
    groups = (
        in_groups.group_by(GROUP_ID, _STATE, "Direction", is_for_it=is_for_group).len().collect()
    )
    counted = {
        name: predicate * pl.col("len")
        for name, predicate in _build_state_predicates(pl.col("is_for_it")).items()
    }
    return groups.select(GROUP_ID, **counted).group_by(GROUP_ID).sum()


def _build_state_predicates(is_for_group: pl.Expr) -> dict[str, pl.Expr]:
    talks, direction = (
        is_for_group & (_STATE == realtime_tables.TALKING),
        pl.col("Direction").fill_null(realtime_tables.OTHER),
    )
    return {
        "LoggedOn": _STATE > 0,
        "Avail": _STATE == realtime_tables.READY,
        "NotReady": _STATE <= realtime_tables.NOT_READY,
        "ReservedAgents": is_for_group & (_STATE == realtime_tables.RESERVED),
        "TalkingIn": talks & (direction == realtime_tables.IN),
        "TalkingOut": talks & (direction == realtime_tables.OUT),
        "TalkingOther": talks & (direction == realtime_tables.OTHER),
        "Hold": is_for_group & (_STATE == realtime_tables.HOLDING),
        "WorkReady": is_for_group & (_STATE == realtime_tables.WRAPPING_UP),
        "WorkNotReady": is_for_group & (_STATE == realtime_tables.WORKING),
        "BusyOther": ~is_for_group & (_STATE > realtime_tables.READY),
    }


def build_agent_rows(
    names: DimensionLookups, accumulators: Sequence[IntradayAccumulator], logged_in: pl.DataFrame
) -> pl.DataFrame:
    """An open call sets the state, unless the agent has since been ready: its end was lost.

    A not-ready state requested during a call begins after the call, as in the interval tables.
    """
    rank = pl.col("call_state").replace_strict(
        _CALL_STATE_PRIORITY, range(len(_CALL_STATE_PRIORITY))
    )
    on_calls = (
        _collect_segments(accumulators, "phases", pl.lit(True), _PHASES)
        .with_columns(CallsInProgress=pl.len().over(_AGENT_MEDIUM))
        .sort(rank, -pl.col("call_since"), GROUP_ID)
        .unique(_AGENT_MEDIUM, keep="first")
    )
    was_ready = pl.col("was_ready") > pl.col("call_since")
    has_missed_end = was_ready & (pl.col("state") != STATE_KEYS["Busy"])
    is_on_call = pl.col("call_state").is_not_null() & ~has_missed_end.fill_null(False)
    login_state = pl.col("state").replace_strict(_CISCO_STATES, default=realtime_tables.LOGGED_ON)
    rows = logged_in.join(on_calls, _AGENT_MEDIUM, "full", coalesce=True).select(
        *_AGENT_MEDIUM,
        pl.when(is_on_call).then(pl.col(GROUP_ID, "Direction")),
        AgentState=pl.when(is_on_call).then("call_state").otherwise(login_state),
        DateTimeLastStateChange=pl.when(is_on_call).then("call_since").otherwise("since"),
        DateTimeLogin="START_TS",
        ReasonText=pl.when(~is_on_call).then("reason"),
        CallsInProgress=pl.when(is_on_call).then("CallsInProgress").otherwise(0),
        RESOURCE_KEY=pl.coalesce("device_key", "call_device"),
    )
    return (
        rows.join(names.agents, AGENT_ID)
        .join(names.devices, "RESOURCE_KEY", "left")
        .join(names.media, MEDIUM_ID, "left")
        .join(names.reasons, "ReasonText", "left")
        .drop("RESOURCE_KEY")
        .with_columns(
            names.mapping.get_precision_queue(pl.col(GROUP_ID)).alias(QUEUE_ID),
            ReasonCode=pl.col("ReasonCode").fill_null(0),
            OnHold=(_STATE == realtime_tables.HOLDING).cast(pl.Int32),
        )
    )


def build_centre_row(
    names: DimensionLookups,
    call_type_rows: pl.DataFrame,
    agents: pl.DataFrame,
    counts: RealTimeMeasures,
) -> pl.DataFrame:
    """Returns one row for all call types, and all agents who are logged in for voice."""
    states = (
        agents.filter(pl.col(MEDIUM_ID) == VOICE)
        .select(**_build_state_predicates(pl.lit(True)))
        .sum()
    )
    row = call_type_rows.select(
        pl.sum("RouterCallsQNow", "ServiceLevelCallsQHeld", "CallsAtAgentNow", "OfflineQNow"),
        pl.min("RouterLongestCallQ", "LongestOnlineQ", "LongestOfflineQ"),
        pl.col("ServiceLevelType").filter(pl.col(TYPE_ID) == DEFAULT),
        EnterpriseName=pl.lit("centre"),
    )
    sums = pl.concat(
        call_type_rows.select(
            pl.sum(counts.get_column_name(measure.name, suffix)).alias(measure.name)
            for measure in counts.sums
        )
        for suffix in counts.suffixes
    )
    values = with_ratios(sums.with_columns(ServiceLevelType=row["ServiceLevelType"][0]), counts)
    return pivot_by_suffix(row.hstack(states).hstack(names.centre_targets), values, counts)
