"""The facts that hierarchies read, each with its joins and its named conditions."""

from infomart_assets.model.aggregates import handling, thresholds
from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.declaration import SLICE_KEY, Join, Source
from infomart_assets.model.core import agent_activity, dimensions, facts, user_data
from infomart_assets.model.core.outbound import CONTACT_ATTEMPT_FACT
from infomart_assets.model.core.resource_names import RESOURCE_FORMER_NAMES
from infomart_assets.model.core.unknown_phases import UNKNOWN_TALK, UNKNOWN_WAIT, format_is_known
from infomart_assets.model.core.user_data_mapping import STANDARD, list_mappings
from resources.options import Options
from resources.table import Table
from resources.windows import DAY, QUARTER_HOUR_SECONDS

QUEUE_LIMITS = ("short_limit", "accept_limit", "agent_limit")
_IRF, _MSF = facts.INTERACTION_RESOURCE_FACT, facts.MEDIATION_SEGMENT_FACT
_IRF_DESCRIPTOR = Join(dimensions.TECHNICAL_DESCRIPTOR, "irf_td", "irf.TECHNICAL_DESCRIPTOR_KEY")
_IS_AGENT = {"is_agent": "r.RESOURCE_TYPE_CODE = 'AGENT'"}
_COUNTS_FOR_AGENT = """NOT mediates
    AND NOT (irf.CONS_RCV_RING_DURATION > 0 AND irf.CONS_RCV_TALK_COUNT = 0 AND NOT rang)
    AND NOT (irf.RING_COUNT > 0 AND irf.TALK_COUNT = 0 AND NOT rang)
    AND NOT (irf.CONS_INIT_DIAL_COUNT > 0 AND irf.CONS_INIT_TALK_COUNT = 0)
    AND NOT (collaboration_reply AND irf.CONS_RCV_TALK_DURATION = 0)"""


def _join_dimensions(fact: Table, alias: str) -> list[Join]:
    by_alias = {
        "t": dimensions.TENANT,
        "mt": dimensions.MEDIA_TYPE,
        "r": dimensions.RESOURCE,
        "it": dimensions.INTERACTION_TYPE,
        "af": dimensions.ANCHOR_FLAGS,
        "rs": dimensions.RESOURCE_STATE,
        "rsn": agent_activity.RESOURCE_STATE_REASON,
        "irs": agent_activity.INTERACTION_RESOURCE_STATE,
    }
    return [
        Join(table, name, f"{alias}.{table.key[0]}")
        for name, table in by_alias.items()
        if table.key[0] in fact.schema
    ]


def _join_user_data(options: Options, id_sql: str, start_key: str) -> list[Join]:
    """Returns the joins to a resource fact's attached data.

    A custom table TIERS is `site_tiers`.
    """
    joins = [
        Join(user_data.get_keys_table(options), "ud", id_sql, start_key),
        Join(user_data.IRF_USER_DATA_GEN_1, "gen", id_sql, start_key),
        Join(user_data.USER_DATA_GEN_ESF, "esf", id_sql, start_key),
        Join(dimensions.INTERACTION_DESCRIPTOR, "descriptor", "ud.INTERACTION_DESCRIPTOR_KEY"),
    ]
    for mapped in list_mappings(options):
        if mapped.name not in STANDARD:
            link = (f"ud.{mapped.key_column}", None) if mapped.key_column else (id_sql, start_key)
            joins.append(
                Join(user_data.get_mapped_table(mapped), f"site_{mapped.name.lower()}", *link)
            )
    return joins


def format_since_entry(timestamp_sql: str) -> str:
    """Returns SQL for the seconds since entry, clamped to 0 as a source's clock may step back."""
    return f"GREATEST({timestamp_sql} - ixn.START_TS, 0)"


def format_last_segment(suffix: str) -> str:
    """Returns SQL for the ID or SDT_KEY of the segment that delivered `irf`, or else its last."""
    return f"COALESCE(irf.MEDIATION_SEGMENT_{suffix}, irf.LAST_MEDIATION_SEGMENT_{suffix})"


def build_resource_fact_source(options: Options) -> Source:
    """Returns the source with one row per attempt by a resource to handle an interaction."""
    result, reason = "irf_td.TECHNICAL_RESULT_CODE", "irf_td.RESULT_REASON_CODE"
    social = options.get(agg.SOCIAL_MEDIA)
    joins = (
        *_join_dimensions(_IRF, "irf"),
        _IRF_DESCRIPTOR,
        *_join_user_data(options, "irf.INTERACTION_RESOURCE_ID", "irf.START_DATE_TIME_KEY"),
        Join(facts.INTERACTION_FACT, "ixn", "irf.INTERACTION_ID", "irf.INTERACTION_SDT_KEY"),
        Join(_MSF, "msf", "irf.MEDIATION_SEGMENT_ID", "irf.MEDIATION_SEGMENT_SDT_KEY"),
        Join(
            CONTACT_ATTEMPT_FACT,
            "caf",
            "gen.GSW_CALL_ATTEMPT_GUID",
            "irf.START_DATE_TIME_KEY",
            key="CALL_ATTEMPT_ID",
            earliest=f"irf.INTERACTION_SDT_KEY - {DAY}",
        ),
    )
    terms = {
        **handling.TERMS,
        **_IS_AGENT,
        **thresholds.build_terms(options, agg.AGENT_THRESHOLDS, "short_talk"),
        **thresholds.build_terms(
            options,
            agg.ID_THRESHOLDS,
            *("short_limit", "accept_limit", "response_limit", "finish_limit"),
        ),
        "has_wait": format_is_known("irf", UNKNOWN_WAIT),
        "has_talk": format_is_known("irf", UNKNOWN_TALK),
        "mediates": "r.RESOURCE_TYPE_CODE IN ('QUEUE', 'ROUTINGPOINT', 'IVRPORT')",
        "completed": f"{result} = 'COMPLETED'",
        "conferenced": f"{result} = 'CONFERENCED'",
        "abandoned": f"{result} = 'CUSTOMERABANDONED'",
        "left_ringing": f"abandoned AND {reason} = 'ABANDONEDWHILERINGING'",
        "redirected": f"{result} = 'REDIRECTED' AND irf_td.RESOURCE_ROLE_CODE <> 'RECEIVEDCONSULT'",
        "took_transfer": "irf_td.RESOURCE_ROLE_CODE = 'RECEIVEDTRANSFER'",
        "outbound_reply": "it.INTERACTION_SUBTYPE_CODE = 'OUTBOUNDREPLY'",
        "offered": "irf.CUSTOMER_DIAL_COUNT + irf.CUSTOMER_RING_COUNT"
        " + irf.CUSTOMER_TALK_COUNT + irf.CUSTOMER_HANDLE_COUNT > 0",
        "plain_consult": "(online AND NOT transferred AND NOT conferenced)"
        " OR (NOT online AND transferred)",
        "counts_for_agent": _COUNTS_FOR_AGENT,
        "anchor": "irf.IRF_ANCHOR = 1",
        "opens_thread": "COALESCE(ixn.MEDIA_SERVER_ROOT_IXN_GUID = ixn.MEDIA_SERVER_IXN_GUID,"
        " TRUE)",
        "until_accepted": format_since_entry(
            "irf.START_TS + irf.CUSTOMER_RING_DURATION + irf.CUSTOMER_DIAL_DURATION"
        ),
        "until_response": "CASE WHEN online AND handled THEN until_accepted WHEN NOT online"
        f" AND irf.IRF_ANCHOR_TS IS NOT NULL THEN {format_since_entry('irf.IRF_ANCHOR_TS')} END",
        "objective": handling.format_integer_cast("gen.SERVICE_OBJECTIVE"),
        "revenue": handling.format_integer_cast("gen.REVENUE"),
        "satisfaction": handling.format_integer_cast("gen.SATISFACTION"),
        **{
            name.lower(): handling.format_integer_cast(f"esf.{name}")
            if social
            else "CAST(NULL AS BIGINT)"
            for name in handling.SOCIAL_SCORES
        },
    }
    return Source(_IRF, "irf", joins, terms)


def build_segment_source(options: Options) -> Source:
    """Returns the source of mediation segments, each joined to its target resource fact."""
    result, reason = "td.TECHNICAL_RESULT_CODE", "td.RESULT_REASON_CODE"
    select_user_data_column = "CASE WHEN msf.USERDATA_FLAG = 1 THEN msf.{} ELSE msf.{} END".format
    joins = (
        *_join_dimensions(_MSF, "msf"),
        Join(RESOURCE_FORMER_NAMES, thresholds.FORMER_NAMES_ALIAS, "msf.RESOURCE_KEY"),
        Join(dimensions.TECHNICAL_DESCRIPTOR, "td", "msf.TECHNICAL_DESCRIPTOR_KEY"),
        Join(_IRF, "irf", "msf.TARGET_IXN_RESOURCE_ID", "msf.TARGET_IXN_RESOURCE_SDT_KEY"),
        _IRF_DESCRIPTOR,
        *_join_user_data(
            options,
            select_user_data_column("MEDIATION_SEGMENT_ID", "IXN_RESOURCE_ID"),
            select_user_data_column("START_DATE_TIME_KEY", "IXN_RESOURCE_SDT_KEY"),
        ),
    )
    limits = (f"{kind}_{limit}" for kind in ("customer", "consult") for limit in QUEUE_LIMITS)
    terms = {
        **handling.TERMS,
        **thresholds.build_terms(options, agg.QUEUE_THRESHOLDS, *limits),
        "consult": "td.RESOURCE_ROLE_CODE = 'RECEIVEDCONSULT'",
        "customer": "NOT consult",
        "has_wait": format_is_known("msf", UNKNOWN_WAIT),
        "abandoned": f"{result} IN ('CUSTOMERABANDONED', 'ABANDONED')",
        "cleared": f"{result} = 'CLEARED'",
        "stuck": f"cleared AND {reason} = 'STUCKCALL'",
        "stopped": f"{result} IN"
        " ('COMPLETED', 'ABNORMALSTOP', 'OUTBOUNDSTOPPED', 'INCOMPLETE', 'DEFERRED')",
        "sent_on": f"{result} IN ('DIVERTED', 'PULLED')",
        "answered": f"sent_on AND {reason} IN ('ANSWEREDBYAGENT', 'ANSWEREDBYOTHER')",
        "by_agent": f"sent_on AND {reason} = 'ANSWEREDBYAGENT'",
        "left_ringing": f"sent_on AND {reason} = 'ABANDONEDWHILERINGING'",
        "taken_back": f"sent_on AND {reason} IN"
        " ('REDIRECTED', 'ROUTEONNOANSWER', 'REJECTED', 'REVOKED')",
        "sent_elsewhere": f"sent_on AND {reason} = 'ROUTEDTOOTHER'",
        "has_target": "irf.CUSTOMER_HANDLE_COUNT IS NOT NULL",
        "until_answer": "msf.MEDIATION_DURATION + COALESCE(CASE WHEN consult"
        " THEN irf.CONS_RCV_RING_DURATION ELSE irf.CUSTOMER_RING_DURATION END, 0)",
        **thresholds.build_bucket_terms(
            options, agg.ABANDON_BOUNDS, "abandoned", "msf.MEDIATION_DURATION"
        ),
        **thresholds.build_bucket_terms(
            options, agg.ACCEPT_BOUNDS, "accepted_agent", "until_answer"
        ),
    }
    return Source(_MSF, "msf", joins, terms)


def build_contact_attempt_source(options: Options) -> Source:
    """Returns the source of dialler attempts, each joined to its call if it has one."""
    call = Join(
        facts.INTERACTION_FACT,
        "ixn",
        "caf.CALLID",
        f"caf.END_DATE_TIME_KEY + {QUARTER_HOUR_SECONDS}",
        key="MEDIA_SERVER_IXN_GUID",
        earliest=f"caf.START_DATE_TIME_KEY - {QUARTER_HOUR_SECONDS}",
    )
    joins = (
        *_join_dimensions(CONTACT_ATTEMPT_FACT, "caf"),
        call,
        *_join_user_data(options, "ixn.ANCHOR_ID", "ixn.ANCHOR_SDT_KEY"),
    )
    return Source(CONTACT_ATTEMPT_FACT, "caf", joins, _IS_AGENT)


def build_state_source(fact: Table, *extra_joins: Join, **terms: str) -> Source:
    """Returns the source with one slice per state and quarter-hour."""
    # An open state's END_TS is a placeholder, but its duration reaches its source's watermark.
    until = "s.START_TS + s.TOTAL_DURATION"
    slice_terms = {
        "begins": f"{SLICE_KEY} = s.START_DATE_TIME_KEY",
        "seconds": (
            f"LEAST({until}, {SLICE_KEY} + {QUARTER_HOUR_SECONDS})"
            f" - GREATEST(s.START_TS, {SLICE_KEY})"
        ),
    }
    joins = (*_join_dimensions(fact, "s"), *extra_joins)
    return Source(fact, "s", joins, {**slice_terms, **_IS_AGENT, **terms}, until)
