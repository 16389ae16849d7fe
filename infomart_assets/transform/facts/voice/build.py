"""Builds voice facts from the GIDB rows of complete interactions."""

from functools import partial

import polars as pl

from infomart_assets.model.core.expressions import (
    build_time_columns,
    floor_to_quarter_hour,
    left_join_ordered,
)
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
)
from infomart_assets.model.core.fixed_rows import VOICE
from infomart_assets.transform.facts.common import (
    anomalies,
    handling_segments,
    ids,
    legs,
    links,
    mediation_segments,
    outcomes,
    parties,
    resource_facts,
    segment_facts,
)
from infomart_assets.transform.facts.common.call_details import (
    KeyResolver,
    build_virtual_queue_entries,
    collect_call_details,
)
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts
from infomart_assets.transform.facts.common.parties import (
    EXTERNAL,
    HANDLER,
    IVR,
    QUEUE,
)
from infomart_assets.transform.facts.common.rules import Rules
from infomart_assets.transform.facts.link_timeouts import LinkTimeoutPolicy
from infomart_assets.transform.facts.voice import calls, multi_site_merge, relations
from infomart_assets.transform.facts.voice.source_rows import CallRows
from resources.table import Table


def build_voice_facts(
    rows: CallRows,
    stored: dict[Table, pl.DataFrame],
    keys: KeyResolver,
    reserve_interactions: ids.Reserve,
    reserve_parts: ids.Reserve,
    rules: Rules,
    link_policy: LinkTimeoutPolicy,
) -> tuple[InteractionFacts, pl.DataFrame]:
    """`stored` holds the previous facts of these calls, whose ids are kept.

    Also returns the links that defer an interaction, as rows of STG_MERGE_WAITING.
    """
    paired_links = links.pair_links(rows.links, rows.calls)
    all_calls = calls.group_calls(rows.calls, paired_links.pairs, rules)
    all_calls, waiting_links = _defer_unpaired(
        all_calls, paired_links.unpaired, stored[INTERACTION_FACT], link_policy
    )
    user_data = collect_call_details(rows.user_data, "CALLID", "ADDED_TS", all_calls, rules)
    all_parties, state_intervals = parties.build_parties(
        all_calls, rows.parties, rows.history, rules
    )
    hops = multi_site_merge.find_hops(paired_links.pairs, all_calls, all_parties)
    faults = anomalies.find_anomalies(
        all_calls, all_parties, user_data, paired_links, hops, link_policy
    )
    all_calls = anomalies.apply_error_policy(all_calls, faults, link_policy.options)
    if all_calls["discarded"].any():
        is_kept = ~pl.col("ixn").is_in(all_calls.filter("discarded")["ixn"].implode())
        all_parties, state_intervals = parties.reindex_parties(
            all_parties.filter(is_kept), state_intervals
        )
        user_data, hops = user_data.filter(is_kept), hops.filter(is_kept)
    all_parties = _with_resources(_with_self_service(all_parties, user_data), keys, rules)
    all_calls, all_parties, state_intervals, reassignments = multi_site_merge.merge_sites(
        hops, all_calls, all_parties, state_intervals
    )
    user_data = multi_site_merge.reassign_to_call(user_data, "ADDED_TS", reassignments)
    all_parties = relations.with_relations(all_parties, all_calls)
    all_legs = outcomes.with_outcomes(legs.build_legs(all_parties, all_calls, rules))
    handling = handling_segments.build_handling_segments(
        all_legs, all_parties, state_intervals, rows.wrap_ups, rules
    )
    queue_entries = build_virtual_queue_entries(rows.virtual_queues, all_calls, keys, rules)
    queue_entries = multi_site_merge.reassign_to_call(queue_entries, "start", reassignments)
    all_segments = mediation_segments.build_mediation_segments(
        all_legs, all_parties, queue_entries, rules
    )

    assign_ids = partial(ids.with_part_ids, stored, reserve_parts)
    attempts = all_legs.filter("is_attempt").select("leg", "CALLID", "ENDPOINTDN")
    resource_keys = all_legs.select(
        pl.coalesce("agent_key", "device_key").filter(pl.col("is_attempt"))
    )
    attempts = assign_ids(
        attempts, "ENDPOINTDN", INTERACTION_RESOURCE_FACT, resource_keys.to_series()
    )
    all_legs = left_join_ordered(all_legs, attempts.drop("CALLID", "ENDPOINTDN"), "leg")
    all_segments = assign_ids(
        all_segments, "queue_name", MEDIATION_SEGMENT_FACT, all_segments["queue_key"]
    )
    resources = resource_facts.build_resource_facts(all_legs, handling, all_segments)
    dialled = all_calls["CALLDNIS"].gather(resources["call"])
    resources = resources.with_columns(TARGET_ADDRESS=pl.when("originates").then(dialled))

    interactions = _build_interactions(
        all_calls, resources, stored[INTERACTION_FACT], reserve_interactions
    )
    interaction_columns = interactions.select(
        "ixn",
        "INTERACTION_ID",
        "INTERACTION_TYPE_KEY",
        "MEDIA_TYPE_KEY",
        INTERACTION_SDT_KEY="START_DATE_TIME_KEY",
    )
    segments = segment_facts.build_segment_facts(all_segments, all_legs)
    facts = InteractionFacts(
        interactions,
        left_join_ordered(resources, interaction_columns, "ixn"),
        left_join_ordered(segments, interaction_columns, "ixn"),
        handling,
        user_data,
        all_calls.filter("ready"),
        all_parties,
    )
    return facts, waiting_links


def _defer_unpaired(
    all_calls: pl.DataFrame,
    unpaired: pl.DataFrame,
    stored: pl.DataFrame,
    link_policy: LinkTimeoutPolicy,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Defers an interaction that waits for another site, unless it is already published."""
    if unpaired.is_empty():
        return all_calls, unpaired
    is_published = pl.col("CALLID").is_in(stored["MEDIA_SERVER_IXN_GUID"].implode())
    unpublished = all_calls.filter("ready", ~is_published.any().over("ixn")).select(
        "CALLID",
        "ixn",
        START_TS=pl.min("call_start").over("ixn"),
        END_TS=pl.max("call_end").over("ixn") + 1,
    )
    waiting_links = unpaired.filter(link_policy.is_waiting()).join(unpublished, "CALLID")
    is_deferred = pl.col("ixn").is_in(waiting_links["ixn"].implode())
    return all_calls.with_columns(ready=pl.col("ready") & ~is_deferred), waiting_links


def _with_self_service(all_parties: pl.DataFrame, user_data: pl.DataFrame) -> pl.DataFrame:
    """An IVR port that attaches IPurpose = 1 serves the caller, where any other only mediates."""
    purpose_rows = user_data.filter(KEYNAME="IPurpose", VALUE="1").select("call", "ADDED_TS")
    serving = (
        all_parties.filter(kind=IVR)
        .join(purpose_rows, "call")
        .filter(pl.col("ADDED_TS").is_between("start", "end"))
    )
    is_serving = pl.col("party").is_in(serving["party"].implode())
    return all_parties.with_columns(kind=pl.when(is_serving).then(HANDLER).otherwise("kind"))


def _with_resources(all_parties: pl.DataFrame, keys: KeyResolver, rules: Rules) -> pl.DataFrame:
    is_internal, tenant = pl.col("kind") != EXTERNAL, pl.col("TENANT_KEY")
    queue_type = pl.when(kind=QUEUE).then(rules.codes.device_queue[0])
    return all_parties.with_columns(
        agent_key=keys.resolve_agent_keys(
            all_parties, pl.when(kind=HANDLER).then("AGENTID"), tenant
        ),
        device_key=keys.resolve_device_keys(
            all_parties,
            pl.when(is_internal).then("ENDPOINTID"),
            pl.when(is_internal).then("ENDPOINTDN"),
            pl.coalesce(pl.when(pl.col("ENDPOINTTYPE") > 0).then("ENDPOINTTYPE"), queue_type),
            tenant,
        ),
    )


def _build_interactions(
    all_calls: pl.DataFrame, resources: pl.DataFrame, stored: pl.DataFrame, reserve: ids.Reserve
) -> pl.DataFrame:
    # Any of its calls may have been stored as a separate interaction; the lowest id is kept.
    existing_ids = all_calls.select("ixn", MEDIA_SERVER_IXN_GUID="CALLID").join(
        stored.select("MEDIA_SERVER_IXN_GUID", "INTERACTION_ID"), "MEDIA_SERVER_IXN_GUID"
    )
    ready = all_calls.filter("ready")
    ends = pl.concat([ready.select("ixn", end="call_end"), resources.select("ixn", end="END_TS")])
    anchors = resources.filter("IRF_ANCHOR").select(
        "ixn",
        ANCHOR_ID="INTERACTION_RESOURCE_ID",
        ANCHOR_SDT_KEY=floor_to_quarter_hour(pl.col("start")),
    )
    first_calls = ready.unique("ixn", keep="first", maintain_order=True)
    rows = left_join_ordered(
        left_join_ordered(first_calls, ends.group_by("ixn").max(), "ixn"), anchors, "ixn"
    )
    rows = ids.with_ids(rows, "INTERACTION_ID", existing_ids.drop("MEDIA_SERVER_IXN_GUID"), reserve)
    return rows.with_columns(
        **build_time_columns(pl.col("call_start"), pl.col("end")),
        MEDIA_TYPE_KEY=VOICE,
        MEDIA_SERVER_IXN_GUID="CALLID",
        MEDIA_SERVER_ROOT_IXN_GUID="CALLID",
        MEDIA_SERVER_IXN_ID="CONNIDNUM",
        MEDIA_SERVER_ROOT_IXN_ID="CONNIDNUM",
        SOURCE_ADDRESS="CALLANI",
        TARGET_ADDRESS="CALLDNIS",
    )
