"""The fields of Amazon Connect's contact records that the mart uses, and their rules."""

from functools import reduce
from typing import Any

import polars as pl

from infomart_assets.extract.files.formats.amazon_connect import hierarchy
from infomart_assets.extract.files.readers import json_fields
from infomart_assets.runtime.validation import RULE, select_first_violation
from resources.windows import DAY

_TEXTS = {
    "RECORD_ID": "ContactId",
    "INITIAL_ID": "InitialContactId",
    "NEXT_ID": "NextContactId",
    "CHANNEL": "Channel",
    "METHOD": "InitiationMethod",
    "QUEUE": "Queue.Name",
    "queue_arn": "Queue.ARN",
    "AGENT": "Agent.Username",
    "agent_arn": "Agent.ARN",
    "CUSTOMER": "CustomerEndpoint.Address",
    "SYSTEM": "SystemEndpoint.Address",
    "SENT_TO": "TransferredToEndpoint.Address",
    "ATTRIBUTES": "Attributes",
}
_TIMES = {
    "START_TS": "InitiationTimestamp",
    "DISCONNECTED_TS": "DisconnectTimestamp",
    "UPDATED_TS": "LastUpdateTimestamp",
    "ENQUEUED_TS": "Queue.EnqueueTimestamp",
    "DEQUEUED_TS": "Queue.DequeueTimestamp",
    "ANSWERED_TS": "Agent.ConnectedToAgentTimestamp",
    "WRAP_TS": "Agent.AfterContactWorkStartTimestamp",
}
_NUMBERS = {
    "WAIT": "Queue.Duration",
    "TALK": "Agent.AgentInteractionDuration",
    "HOLD": "Agent.CustomerHoldDuration",
    "own_hold": "Agent.AgentInitiatedHoldDuration",
    "pause": "Agent.AgentPauseDuration",
    "HOLDS": "Agent.NumberOfHolds",
    "WRAP": "Agent.AfterContactWorkDuration",
}
_GROUPS = [f"Agent.HierarchyGroups.{level}.GroupName" for level in hierarchy.LEVELS]
_PATHS = [*(_TEXTS | _TIMES | _NUMBERS).values(), *_GROUPS]
_MAX_PHASE_SECONDS = 100 * DAY
"""A task or an e-mail can wait for weeks."""


def _build_shape() -> json_fields.Shape:
    shape: dict[str, Any] = {}
    for path in _PATHS:
        *parents, name = path.split(".")
        reduce(lambda parent, key: parent.setdefault(key, {}), parents, shape)[name] = str
    return shape


SHAPE = _build_shape()
FLAT_SHAPE = dict.fromkeys((path for path in _PATHS if "." in path), str)


def parse_contacts(fields: pl.DataFrame) -> pl.DataFrame:
    """Returns the columns of STG_CONTACT, the violated RULE and `ignored`."""

    def get_field(path: str) -> pl.Series:
        root, *keys = path.split(".")
        values = reduce(lambda parent, key: parent.struct[key], keys, fields[root])
        return values.fill_null(fields[path]) if keys and path in fields else values

    columns, violations = {name: get_field(path) for name, path in _TEXTS.items()}, {}
    for name, path in _TIMES.items():
        columns[name] = json_fields.parse_timestamps(get_field(path))
        violations[f"{path} is not a plausible time"] = json_fields.is_invalid_time(
            get_field(path), columns[name]
        )
    for name, path in _NUMBERS.items():
        number = get_field(path).cast(pl.Float64, strict=False).round().cast(pl.Int64, strict=False)
        is_valid = number.is_between(0, _MAX_PHASE_SECONDS).fill_null(False)
        columns[name] = number
        violations[f"{path} is not a plausible number"] = get_field(path).is_not_null() & ~is_valid
    rules = {
        "it has no id": pl.col("RECORD_ID") == "",
        **{
            rule: pl.lit(is_violated)
            for rule, is_violated in violations.items()
            if is_violated.any()
        },
        "it has no time": pl.col("START_TS").is_null(),
    }

    def select_other_id(link: str) -> pl.Expr:
        return pl.when(pl.col(link) != "", pl.col(link) != pl.col("RECORD_ID")).then(link)

    method, hold = pl.col("METHOD"), pl.col("HOLD")
    # A resumed chat, a reply or a task created during a call is not a transfer of the first leg.
    is_digital = pl.col("CHANNEL").fill_null("VOICE") != "VOICE"
    is_resumed = (method == "DISCONNECT") & (
        pl.col("ANSWERED_TS").is_not_null() | (is_digital & pl.col("ENQUEUED_TS").is_not_null())
    )
    starts_interaction = is_resumed | (is_digital & method.is_in(("API", "AGENT_REPLY", "FLOW")))
    # While the consulting agent has the customer on hold, this agent is talking.
    others_hold = (
        pl.when(method == "TRANSFER").then((hold - pl.col("own_hold")).clip(0)).fill_null(0)
    )
    return pl.DataFrame(columns).with_columns(
        select_first_violation(rules).alias(RULE),
        pl.when(~starts_interaction.fill_null(False)).then(select_other_id("INITIAL_ID")),
        select_other_id("NEXT_ID"),
        # An agent's personal queue has no name.
        pl.coalesce("QUEUE", "queue_arn"),
        pl.coalesce("AGENT", "agent_arn"),
        TALK=pl.col("TALK") + others_hold,
        HOLD=pl.coalesce(hold - others_hold + pl.col("pause").fill_null(0), "pause"),
        VERSION=json_fields.parse_timestamps(get_field(_TIMES["UPDATED_TS"]), "ms"),
        HIERARCHY=hierarchy.join_levels(map(get_field, _GROUPS)),
        ignored=method == "MONITOR",
    )
