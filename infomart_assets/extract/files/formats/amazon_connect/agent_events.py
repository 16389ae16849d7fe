"""Converts Amazon Connect agent events to a timeline of agent states."""

import polars as pl

from infomart_assets.extract.files.formats.amazon_connect import hierarchy
from infomart_assets.extract.files.readers import json_fields
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.runtime.validation import RULE, select_first_violation

SHAPE = {
    **dict.fromkeys(("EventId", "EventType", "EventTimestamp", "AgentARN"), str),
    "CurrentAgentSnapshot": {
        "AgentStatus": {"Name": str, "Type": str},
        "Configuration": {
            "Username": str,
            "AgentHierarchyGroups": {level: {"Name": str} for level in hierarchy.LEVELS},
        },
        "Contacts": [{"State": str}],
    },
}
_KNOWN_TYPES = ("LOGIN", "LOGOUT", "STATE_CHANGE")


def parse_events(fields: pl.DataFrame) -> pl.DataFrame:
    """Returns the columns of STG_AGENT_EVENT, the violated RULE and `ignored`."""
    snapshot, time_texts = pl.col("CurrentAgentSnapshot").struct, fields["EventTimestamp"]
    version = json_fields.parse_timestamps(time_texts, "ms")
    states = snapshot["Contacts"].list.eval(pl.element().struct["State"])
    groups = snapshot["Configuration"].struct["AgentHierarchyGroups"].struct
    events = fields.select(
        RECORD_ID="EventId",
        START_TS=version // 1000,
        VERSION=version,
        AGENT=pl.coalesce(snapshot["Configuration"].struct["Username"], "AgentARN"),
        arn="AgentARN",
        EVENT="EventType",
        STATUS=snapshot["AgentStatus"].struct["Name"],
        STATUS_TYPE=snapshot["AgentStatus"].struct["Type"],
        CONTACT_STATES=states.list.join(" "),
        HIERARCHY=hierarchy.join_levels(groups[level].struct["Name"] for level in hierarchy.LEVELS),
    )
    event = pl.col("EVENT")
    rules = {
        "it has no id": pl.col("RECORD_ID").fill_null("") == "",
        "EventTimestamp is not a plausible time": pl.lit(
            json_fields.is_invalid_time(time_texts, events["START_TS"])
        ),
        "it names no agent": pl.col("AGENT").is_null(),
        "it has no time": pl.col("START_TS").is_null(),
        "it has no CurrentAgentSnapshot": (event == "STATE_CHANGE")
        & pl.lit(fields["CurrentAgentSnapshot"].is_null()),
    }
    # A login without a snapshot does not show that the agent has started work.
    is_login_without_status = (event == "LOGIN") & pl.col("STATUS").is_null()
    ignored = ~event.is_in(_KNOWN_TYPES) | is_login_without_status
    return events.with_columns(select_first_violation(rules).alias(RULE), ignored=ignored)


def build_timeline(events: pl.DataFrame, codes: Codes) -> pl.DataFrame:
    def has_contact(*states: str) -> pl.Expr:
        return pl.col("CONTACT_STATES").str.contains_any(list(states)).fill_null(False)

    status = pl.col("STATUS")
    # Older events have no status type.
    default_type = status.replace_strict(
        {"Available": "ROUTABLE", "Offline": "OFFLINE"}, default="CUSTOM"
    )
    kind = pl.when(status.is_not_null()).then(pl.col("STATUS_TYPE").fill_null(default_type))
    missed = has_contact("MISSED", "REJECTED", "ERROR")
    state = (
        pl.when(EVENT="LOGOUT")
        .then(codes.agent_logged_off[0])
        .when(has_contact("INCOMING", "PENDING", "CONNECTING", "CONNECTED"))
        .then(codes.agent_busy[0])
        .when(has_contact("ENDED"))
        .then(codes.agent_wrap_up[0])
        .when(kind.fill_null("OFFLINE") == "OFFLINE")
        .then(codes.agent_logged_off[0])
        .when(missed | (kind != "ROUTABLE"))
        .then(codes.agent_not_ready[0])
        .otherwise(codes.agent_ready[0])
    )
    return events.sort("VERSION", pl.col("EVENT") == "LOGOUT", "RECORD_ID").select(
        agent="AGENT",
        ADDED_TS="START_TS",
        STATE=state,
        reason=pl.when(kind == "ROUTABLE").then(pl.lit("Missed contact")).otherwise(status),
    )
