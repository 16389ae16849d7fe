"""The stored interval tables. As in Cisco's database, t_X is stored and the view X is queried."""

from collections.abc import Iterable
from dataclasses import replace

from infomart_assets.model.aggregates.declaration import PERIOD_KEY, Measure, declare_measure_column
from infomart_assets.model.core.agent_activity import IXN_RESOURCE_STATE_FACT, SM_RES_STATE_FACT
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
)
from infomart_assets.model.core.outbound import CONTACT_ATTEMPT_FACT
from infomart_assets.model.ucce import measures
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
from infomart_assets.model.ucce.computed_columns import list_interval_columns
from infomart_assets.model.ucce.measures import rename_measures
from infomart_assets.model.ucce.name_tables import CALL_TYPE, GROUP, SKILL_GROUP, SKILL_GROUP_MEMBER
from infomart_assets.model.ucce.outbound_measures import AGENT_TIMES, ATTEMPTED, RESULTS
from resources.table import AUDIT, Column, Table, bigint, integer, timestamp

_KEYS = {
    TYPE_ID: "The call type, in Call_Type.",
    GROUP_ID: "The skill group, in Skill_Group; -2 for calls that no queue delivered.",
    QUEUE_ID: "The precision queue, in Precision_Queue; null for a plain skill group.",
    AGENT_ID: "The agent, in Agent; -1 if the source names none.",
    MEDIUM_ID: "The medium, in Media_Routing_Domain.",
    "CampaignID": "The campaign, in cisco.Campaign.",
    "QueryRuleID": "The calling list, in Query_Rule.",
    "DialerID": "The tenant's dialler, in Dialer.",
}
_TIME = (
    bigint(PERIOD_KEY, "The start of the interval.", references="DATE_TIME"),
    timestamp("DateTime", "That start, in the mart's zone."),
    integer("TimeZone", "The minutes to add to DateTime for UTC."),
    integer("ReportingInterval", "Its minutes: 15 or 30."),
)
_TARGET = (
    integer("ServiceLevelType", "How ServiceLevel treats abandons: 1, 2 or 3."),
    integer("BucketIntervalID", "The bounds of the buckets, in Bucket_Intervals."),
)
_QUEUE = integer(QUEUE_ID, _KEYS[QUEUE_ID])
_CALLS = (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT)
_AGENTS = (*_CALLS, SM_RES_STATE_FACT, IXN_RESOURCE_STATE_FACT, SKILL_GROUP_MEMBER)
_CONTACTS = (CONTACT_ATTEMPT_FACT, INTERACTION_FACT, INTERACTION_RESOURCE_FACT)


def _declare_table(
    name: str,
    grain: str,
    keys: Iterable[str | Column],
    table_measures: Iterable[Measure],
    upstream: Iterable[Table],
    *extra_columns: Column,
) -> Table:
    key_columns = [integer(key, _KEYS[key]) if isinstance(key, str) else key for key in keys]
    counts = (
        # Only a TimedMeasure is evaluated as SQL.
        declare_measure_column(measure)
        if isinstance(measure, measures.TimedMeasure)
        else bigint(measure.name, measure.description, 0)
        for measure in table_measures
    )
    return Table(
        f"t_{name}",
        f"{grain}, over one closed interval.",
        GROUP,
        (PERIOD_KEY, *(column.name for column in key_columns)),
        (*_TIME, *key_columns, *extra_columns, *counts, *AUDIT),
        time=PERIOD_KEY,
        upstream=tuple(table.name for table in upstream),
        qualified=f"cisco.t_{name}",
        computed=list_interval_columns(name),
    )


BUSY_OTHER = Measure("BusyOtherTime", "Seconds busy for another skill group.", None)
_IN_GROUP = (*measures.AGENT, LOGGED_ON, *STATE_TIMES, BUSY_OTHER)
GROUP_NAME_OVERRIDES = {
    "TransferredInCalls": "TransferInCalls",
    "TransferredInCallsTime": "TransferInCallsTime",
    "TransferredOutCalls": "TransferOutCalls",
}
[LONGEST_GROUP_QUEUE] = rename_measures([LONGEST_QUEUE], MaxCallsQueued="RouterMaxCallsQueued")
_AGENT_MEASURE_NAMES = ("AvailTime", "NotReadyTime", "TalkOtherTime")

CALL_TYPE_INTERVAL = _declare_table(
    "Call_Type_Interval",
    "One call type's calls",
    [TYPE_ID],
    (*measures.CALL_TYPE, LONGEST_QUEUE, *CARRY_OVER),
    (*_CALLS, CALL_TYPE),
    *_TARGET,
)
CALL_TYPE_SG_INTERVAL = _declare_table(
    "Call_Type_SG_Interval",
    "One call type's calls in one skill group",
    [TYPE_ID, GROUP_ID],
    (*measures.PAIR, LONGEST_QUEUE, *CARRY_OVER),
    (*_CALLS, CALL_TYPE, SKILL_GROUP),
    _QUEUE,
    *_TARGET,
)
SKILL_GROUP_INTERVAL = _declare_table(
    "Skill_Group_Interval",
    "One skill group's queue and agents",
    [integer("SkillTargetID", _KEYS[GROUP_ID])],
    (
        *measures.SKILL_GROUP,
        LONGEST_GROUP_QUEUE,
        *CARRY_OVER,
        *(
            replace(measure, name=GROUP_NAME_OVERRIDES.get(measure.name, measure.name))
            for measure in _IN_GROUP
        ),
    ),
    (*_AGENTS, SKILL_GROUP),
    _QUEUE,
    *_TARGET,
)
ROUTER_QUEUE_INTERVAL = _declare_table(
    "Router_Queue_Interval",
    "One precision queue's calls",
    [QUEUE_ID],
    (*measures.PRECISION_QUEUE, LONGEST_QUEUE, *CARRY_OVER),
    (*_CALLS, SKILL_GROUP),
    *_TARGET,
)
AGENT_SKILL_GROUP_INTERVAL = _declare_table(
    "Agent_Skill_Group_Interval",
    "One agent's calls and states in one skill group",
    [AGENT_ID, GROUP_ID, MEDIUM_ID],
    _IN_GROUP,
    (*_AGENTS, SKILL_GROUP),
    _QUEUE,
)
AGENT_INTERVAL = _declare_table(
    "Agent_Interval",
    "One agent's states for one medium",
    [AGENT_ID, MEDIUM_ID],
    (LOGGED_ON, *(measure for measure in STATE_TIMES if measure.name in _AGENT_MEASURE_NAMES)),
    _AGENTS[:-1],
)

HALF = "ToHalf"
_BY_CAMPAIGN = (ATTEMPTED, *RESULTS, *AGENT_TIMES)
_BY_DIALLER = (replace(ATTEMPTED, name="ContactsDialed"), *RESULTS)
_BY_LIST = ("One campaign's attempts on one list", ("CampaignID", "QueryRuleID"), _BY_CAMPAIGN)
_BY_TENANT = ("One dialler's attempts", ("DialerID",), _BY_DIALLER)


def _declare_outbound(
    name: str, grain: str, keys: Iterable[str], table_measures: Iterable[Measure]
) -> Table:
    suffix = HALF if name.endswith("Half_Hour") else ""
    return _declare_table(
        name,
        grain,
        keys,
        (replace(measure, name=measure.name + suffix) for measure in table_measures),
        _CONTACTS,
    )


OUTBOUND = (
    _declare_outbound("Campaign_Query_Rule_Interval", *_BY_LIST),
    _declare_outbound("Dialer_Interval", *_BY_TENANT),
    _declare_outbound(
        "Campaign_Half_Hour", "One campaign's attempts", ["CampaignID"], _BY_CAMPAIGN
    ),
    _declare_outbound("Campaign_Query_Rule_Half_Hour", *_BY_LIST),
    _declare_outbound("Dialer_Half_Hour", *_BY_TENANT),
    _declare_outbound(
        "Dialer_Skill_Group_Half_Hour",
        "One dialler's attempts for one campaign and skill group",
        ["DialerID", GROUP_ID, "CampaignID"],
        _BY_DIALLER,
    ),
)
INBOUND = (
    *(CALL_TYPE_INTERVAL, CALL_TYPE_SG_INTERVAL, SKILL_GROUP_INTERVAL, ROUTER_QUEUE_INTERVAL),
    *(AGENT_SKILL_GROUP_INTERVAL, AGENT_INTERVAL),
)
