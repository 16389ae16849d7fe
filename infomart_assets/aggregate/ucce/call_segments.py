"""Builds call segments: one row for a call's time in a call type, in a queue or at an agent.

A segment has the timestamps of its events, in this order, and null for those that did not occur:
`offered_at`, `queued_at`, `left_at` (routed or abandoned), `answered_at` and `ended_at` (after
wrap-up). `level_at` is when it counts towards the service level. An open segment ends at the END_TS
of its facts. A requery is a further row of its call type, with `requeried_at` as its only time.
"""

from typing import NamedTuple

import polars as pl

from infomart_assets.aggregate.ucce.mapping import DEFAULT, Entities, Mapping, compute_device_id
from infomart_assets.aggregate.ucce.resource_facts import (
    OUTCOME,
    build_outcome,
    build_resource_rows,
    join_descriptor_outcomes,
)
from infomart_assets.model.core.expressions import left_join_ordered, select_first_match
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.fixed_rows import VOICE
from infomart_assets.model.core.unknown_phases import HAS_KNOWN_WAIT
from infomart_assets.model.ucce import options as ucce
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, MEDIUM_ID, TYPE_ID

_OUTCOME, _OFFERED, _ENDED = pl.col("outcome"), pl.col("offered_at"), pl.col("ended_at")
_HANDLING = ("answered_at", "talk", "hold", "held", "wrap", AGENT_ID)
_COLUMNS = (
    *("INTERACTION_ID", TYPE_ID, GROUP_ID, MEDIUM_ID, "outcome", "routed", "arrived_at"),
    *("has_wait", "offered_at", "queued_at", "left_at", "ended_at", *_HANDLING),
)


class CallSegments(NamedTuple):
    call_types: pl.DataFrame
    skill_groups: pl.DataFrame
    """One row for each mediation segment."""
    pairs: pl.DataFrame
    """The rows of `call_types`, and one for each additional queue that the call waited in."""
    agents: pl.DataFrame
    """From the start of ringing or dialling. Has a `kind` column, and no queue or service level."""


def build_call_segments(
    resources: pl.LazyFrame, segments: pl.LazyFrame, mapping: Mapping
) -> CallSegments:
    """Takes rows of INTERACTION_RESOURCE_FACT, and their rows of MEDIATION_SEGMENT_FACT."""
    facts = _decode_site_devices(build_resource_rows(resources).collect(), mapping)
    mediations = _build_mediations(facts, segments, mapping)
    without_wait = resources.filter(~HAS_KNOWN_WAIT).select("INTERACTION_ID").collect().to_series()
    has_wait = ~pl.col("INTERACTION_ID").is_in(without_wait.implode())
    mediations = mediations.with_columns(has_wait=has_wait)
    facts = _add_entity_ids(facts.with_columns(has_wait=has_wait), mediations, mapping)
    mediations, overflowed = _assign_call_types(_add_return_counts(mediations))
    last = _build_last_type_segments(facts, mediations, overflowed)
    in_call_types = _mark_short_calls(
        pl.concat([last.select(_COLUMNS), overflowed.select(_COLUMNS)]), mapping
    )
    in_call_types = _add_wait_measures(in_call_types, mapping.call_types, TYPE_ID)
    is_at_site = pl.col("queue").is_in(list(mapping.site_devices.types_by_queue))
    in_call_types = pl.concat(
        [
            in_call_types.with_columns(offered_at=_get_offer_time(mapping)),
            _build_requeries(facts, mediations.filter(is_at_site)),
        ],
        how="diagonal",
    )
    # Cisco's detail rows name no skill group for a call that no agent was offered.
    in_groups = mediations.filter(~is_at_site | (pl.col(GROUP_ID) != DEFAULT))
    others = _add_wait_measures(
        _mark_dequeued(mediations.filter(~pl.col("stands_for_type"))), mapping.call_types, TYPE_ID
    )
    short_threshold = mapping.options.get(ucce.ANSWERED_SHORT) or -1
    agents = facts.drop_nulls(AGENT_ID).with_columns(
        offered_at="left_at",
        released_at=pl.max_horizontal(_ENDED - pl.col("wrap"), "left_at"),
        wait=pl.coalesce("answered_at", "ended_at") - pl.coalesce("entered_at", "left_at"),
        is_short=pl.col("talk") <= short_threshold,
    )
    return CallSegments(
        in_call_types,
        _add_wait_measures(in_groups.select(_COLUMNS), mapping.skill_groups, GROUP_ID),
        pl.concat([in_call_types, others], how="diagonal"),
        agents,
    )


def _decode_site_devices(facts: pl.DataFrame, mapping: Mapping) -> pl.DataFrame:
    """A Cisco source's routing points stand for a skill group, or for the call's outcome."""
    site, point = mapping.site_devices, pl.col("routing_point")
    site_group = point.replace_strict(site.groups_by_point, default=None, return_dtype=pl.Int32)
    ending = point.replace_strict(site.outcomes_by_point, default=None, return_dtype=OUTCOME)
    return facts.with_columns(
        site_group=site_group,
        ending=ending,
        routing_point=pl.when(site_group.is_null(), ending.is_null()).then(point),
        mediated=pl.col("mediated") & (site_group.is_null() | pl.col("last_stay").is_not_null()),
    )


def _get_offer_time(mapping: Mapping) -> pl.Expr:
    """A Cisco source's call is offered with its route request, which precedes its menu."""
    is_at_site = pl.col(TYPE_ID).is_in(list(mapping.site_devices.call_types))
    return pl.when(is_at_site).then(pl.min_horizontal("arrived_at", _OFFERED)).otherwise(_OFFERED)


def _build_requeries(facts: pl.DataFrame, waits: pl.DataFrame) -> pl.DataFrame:
    """Returns the missed rings that fall within their interaction's `waits`."""
    rings = facts.filter(_OUTCOME == "redirected", pl.col("last_stay").is_null()).select(
        "INTERACTION_ID", GROUP_ID, MEDIUM_ID, "attempt", requeried_at=_ENDED
    )
    return (
        rings.join(waits.select("INTERACTION_ID", TYPE_ID, "start", "end"), "INTERACTION_ID")
        .filter(pl.col("requeried_at").is_between("start", "end"))
        .sort("start", TYPE_ID)
        .unique("attempt", keep="first")
        .drop("attempt", "start", "end")
    )


def _build_mediations(
    facts: pl.DataFrame, segments: pl.LazyFrame, mapping: Mapping
) -> pl.DataFrame:
    """Returns mediation segments.

    One that delivered its call takes the handling's end and outcome.
    """
    queue, point, types = pl.col("queue"), pl.col("routing_point"), mapping.call_types
    unlisted = (point, queue) if mapping.options.get(ucce.BY_ROUTING_POINT) else (queue, point)
    delivers, queue_outcome = (
        pl.col("delivers"),
        pl.col("if_waiting").fill_null(build_outcome("error")),
    )
    is_last, start, end = pl.col("stay") == pl.col("last_stay"), pl.col("start"), pl.col("end")
    rows = join_descriptor_outcomes(segments).select(
        "if_waiting",
        stay="MEDIATION_SEGMENT_ID",
        attempt="IXN_RESOURCE_ID",
        queue="RESOURCE_KEY",
        delivers=pl.col("TARGET_IXN_RESOURCE_ID").is_not_null(),
        start="START_TS",
        end="END_TS",
    )
    until = select_first_match(
        (delivers, _ENDED), (queue_outcome == "open", _ENDED), otherwise=end
    ).clip(start)
    return (
        rows.join(facts.lazy(), "attempt")
        .with_columns(
            pl.when(delivers).then(pl.col(*_HANDLING)),
            pl.coalesce(
                types.get_listed_id(queue),
                types.get_listed_id(point),
                *map(compute_device_id, unlisted),
                DEFAULT,
            )
            .cast(pl.Int32)
            .alias(TYPE_ID),
            pl.coalesce(pl.when(delivers).then("site_group"), mapping.get_skill_group(queue)).alias(
                GROUP_ID
            ),
            is_last=is_last.fill_null(False),
            holds_call=(is_last & (delivers | ~pl.col("routed"))).fill_null(False),
            routed=delivers,
            offered_at=start,
            queued_at=start,
            left_at=pl.min_horizontal(end, until),
            ended_at=until,
            outcome=select_first_match(
                (delivers, _OUTCOME),
                (
                    (queue_outcome == "abandoned_queue") & ~is_last,
                    build_outcome("abandoned_elsewhere"),
                ),
                ((queue_outcome == "open") & (until < OPEN_END_TS), build_outcome("dequeued")),
                otherwise=queue_outcome,
            ),
        )
        .collect()
    )


def _add_entity_ids(
    facts: pl.DataFrame, mediations: pl.DataFrame, mapping: Mapping
) -> pl.DataFrame:
    """Adds the last mediation's call type, and its skill group unless the call left that group."""
    holds = pl.col("holds_call")
    last = mediations.filter("is_last").select(
        "attempt",
        TYPE_ID,
        pl.when(holds).then(GROUP_ID),
        entered_at=pl.when(holds).then("start"),
        gave_up_queued=_OUTCOME == "abandoned_queue",
    )
    point, types = pl.col("routing_point"), mapping.call_types
    unqueued = (
        types.get_listed_id(point),
        compute_device_id(point),
        types.get_listed_id(pl.col("ivr_port")),
        DEFAULT,
    )
    return left_join_ordered(facts, last, "attempt").with_columns(
        pl.coalesce(TYPE_ID, *unqueued).cast(pl.Int32), pl.coalesce(GROUP_ID, "site_group", DEFAULT)
    )


def _add_return_counts(mediations: pl.DataFrame) -> pl.DataFrame:
    """Adds `returns`: how often the call had re-entered the row's call type from another."""
    fact_ids, in_type = mediations["attempt"], ("attempt", TYPE_ID)
    # A return requires three mediations, which few calls have.
    if len(fact_ids) - fact_ids.n_unique() < 2:
        return mediations.with_columns(returns=0)
    candidates = mediations.lazy().filter(pl.len().over("attempt") > 2)
    left_type = pl.col("end").cum_max().shift().over(in_type)
    is_back = (pl.col(TYPE_ID) != pl.col(TYPE_ID).shift()) & (pl.col("start").shift() >= left_type)
    returns = (
        candidates.sort("attempt", "start", "end", "is_last", "stay")
        .with_columns(returns=is_back.fill_null(False))
        .select("stay", pl.col("returns").cum_sum().over(in_type))
    )
    return left_join_ordered(mediations, returns.collect(), "stay").with_columns(
        pl.col("returns").fill_null(0)
    )


def _assign_call_types(mediations: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Also returns the call-type segments that a call overflowed from before its last mediation."""
    last = mediations.filter("is_last").select(
        "attempt", last_type=TYPE_ID, last_start="start", last_returns="returns"
    )
    left_before = (pl.col("end") <= pl.col("last_start")) & (
        (pl.col(TYPE_ID) != pl.col("last_type")) | (pl.col("returns") < pl.col("last_returns"))
    )
    mediations = left_join_ordered(mediations, last, "attempt").with_columns(
        pl.when(~left_before).then("last_type").fill_null(pl.col(TYPE_ID)).alias(TYPE_ID),
        is_earlier=left_before.fill_null(False),
    )
    segment_key = ("attempt", TYPE_ID, "returns")
    overflowed = (
        mediations.filter("is_earlier")
        .with_columns(pl.min("offered_at", "queued_at").over(segment_key))
        .sort("end", "start", GROUP_ID)
        .unique(segment_key, keep="last")
        .with_columns(
            pl.when(False).then(pl.col(*_HANDLING)),
            ended_at="end",
            routed=False,
            outcome=build_outcome("overflowed"),
        )
    )
    represents_type = pl.col("holds_call") | pl.col("stay").is_in(overflowed["stay"].implode())
    return mediations.with_columns(stands_for_type=represents_type), overflowed


def _build_last_type_segments(
    facts: pl.DataFrame, mediations: pl.DataFrame, overflowed: pl.DataFrame
) -> pl.DataFrame:
    """Excludes the time in an IVR menu before the routing point or queue."""
    queued = mediations.filter(~pl.col("is_earlier")).group_by("attempt").agg(pl.min("queued_at"))
    has_overflowed = pl.col("attempt").is_in(overflowed["attempt"].implode())
    in_menu = (_OUTCOME == "abandoned_queue") & ~pl.col("gave_up_queued").fill_null(False)
    offered = pl.min_horizontal("queued_at", pl.when(~has_overflowed).then("routing_at"))
    return left_join_ordered(facts.filter("mediated"), queued, "attempt").with_columns(
        offered_at=offered.clip(upper_bound=pl.col("left_at")),
        outcome=select_first_match(
            (pl.col("ending").is_not_null(), pl.col("ending")),
            (in_menu, build_outcome("abandoned_menu")),
            (_OUTCOME == "dequeued", build_outcome("overflowed")),
            otherwise=_OUTCOME,
        ),
    )


def _mark_short_calls(segments: pl.DataFrame, mapping: Mapping) -> pl.DataFrame:
    is_short = (
        _OUTCOME.is_in(("abandoned_queue", "abandoned_ringing", "abandoned_menu"))
        & (pl.col(MEDIUM_ID) == VOICE)
        & (_ENDED - _get_offer_time(mapping) < mapping.options.get(ucce.ABANDONED_SHORT))
        & pl.col("has_wait")
    )
    return segments.with_columns(
        outcome=pl.when(is_short).then(build_outcome("short")).otherwise(_OUTCOME)
    )


def _mark_dequeued(mediations: pl.DataFrame) -> pl.DataFrame:
    """Marks `mediations` as dequeued, since only one skill group keeps a call until its end."""
    is_kept = _OUTCOME.is_in(("abandoned_elsewhere", "open")) & ~pl.col("routed")
    return mediations.with_columns(
        pl.when(False).then(pl.col(*_HANDLING)),
        routed=False,
        ended_at=pl.when("routed").then("left_at").otherwise(_ENDED),
        outcome=pl.when(is_kept).then(_OUTCOME).otherwise(build_outcome("dequeued")),
    ).select(_COLUMNS)


def _add_wait_measures(segments: pl.DataFrame, entities: Entities, key: str) -> pl.DataFrame:
    """Adds the `wait` until the answer or the end, its `bucket`, and the service-level event."""
    wait = pl.col("wait")

    def compute_bucket(bounds: tuple[int, ...]) -> pl.Expr:
        return pl.sum_horizontal((wait >= bound).cast(pl.Int8) for bound in (0, *bounds))

    custom_buckets = (
        (pl.col(key).is_in(ids), compute_bucket(target.bounds))
        for target, ids in entities.ids_by_target.items()
        if target.bounds != entities.default.bounds
    )
    threshold = entities.get_threshold(pl.col(key), _OFFERED)
    return (
        segments.lazy()
        .with_columns(pl.col("answered_at").clip(_OFFERED))
        .with_columns(wait=pl.coalesce("answered_at", "ended_at") - _OFFERED, threshold=threshold)
        .with_columns(
            bucket=select_first_match(
                *custom_buckets, otherwise=compute_bucket(entities.default.bounds)
            ),
            settled_at=_OFFERED + wait,
            in_time=(wait <= pl.col("threshold")) & pl.col("has_wait"),
            level_at=pl.when(_OUTCOME != "short").then(
                _OFFERED + pl.min_horizontal(wait, "threshold")
            ),
        )
        .collect()
    )
