"""The lists of agents' logins and states."""

from dataclasses import replace

import polars as pl

from infomart_assets.model.core.agent_activity import (
    SM_RES_SESSION_FACT,
    SM_RES_STATE_FACT,
    SM_RES_STATE_REASON_FACT,
)
from infomart_assets.model.core.dimensions import MEDIA_TYPE, RESOURCE
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.serving.reports.formatting import format_code
from infomart_assets.serving.reports.links import build_report_url
from infomart_assets.serving.reports.lists.fact_list import MEDIUM, FactList, Layout, ListContext
from infomart_assets.serving.reports.lists.view_rows import query_view
from infomart_assets.serving.reports.result import Column, Row
from resources.windows import get_bounding_window

_AGENT = Column("agent", "Agent", "text", "The user name.")
_DURATION = Column(
    "duration_s",
    "Duration",
    "seconds",
    "Its whole length, also outside the dates; if open, so far.",
)
_LOGIN_COLUMNS = (
    _AGENT,
    MEDIUM,
    Column("started_at", "Logged in", "text", "In local time. It opens the agent's states."),
    Column("ended_at", "Logged out", "text", "Blank while the agent is logged in."),
    _DURATION,
)
_STATE_COLUMNS = (
    _AGENT,
    MEDIUM,
    Column("started_at", "Started", "text", "In local time."),
    Column("ended_at", "Ended", "text", "Blank while the state lasts."),
    Column("state", "State", "text", "Ready, Busy, Not ready, After call work or Logged on only."),
    Column("reason", "Reason", "text", "The reasons that the agent gave."),
    _DURATION,
)


def _build_logins(context: ListContext, chunk: pl.LazyFrame) -> pl.DataFrame:
    return (
        chunk.filter(context.match_keys())
        .join(
            context.snapshot.scan(RESOURCE).select(*RESOURCE.key, "RESOURCE_NAME"),
            RESOURCE.key,
            "left",
        )
        .join(context.snapshot.scan(MEDIA_TYPE), MEDIA_TYPE.key, "left")
        .sort("START_TS", "RESOURCE_NAME", "MEDIA_NAME", *SM_RES_SESSION_FACT.key)
        .select(
            agent="RESOURCE_NAME",
            medium="MEDIA_NAME",
            started_at=context.to_local_time(pl.col("START_TS")),
            ended_at=context.to_local_time(pl.when(ACTIVE_FLAG=0).then("END_TS")),
            duration_s="TOTAL_DURATION",
        )
        .collect()
    )


def _build_states(context: ListContext, chunk: pl.LazyFrame) -> pl.DataFrame:
    states = chunk.filter(context.match_keys()).collect()
    lifetime = get_bounding_window(states[START_KEY], states["START_TS"] + states["TOTAL_DURATION"])
    facts = {
        SM_RES_STATE_FACT: states.lazy(),
        SM_RES_STATE_REASON_FACT: context.snapshot.scan(SM_RES_STATE_REASON_FACT, lifetime).join(
            states.lazy(), SM_RES_STATE_FACT.key, "semi"
        ),
    }
    return (
        query_view(context.mart, context.snapshot, "agent_states", facts)
        .sort("START_TS", "agent", "medium", "duration_seconds", "state_id")
        .with_columns(format_code(pl.col("state")))
        .rename({"duration_seconds": _DURATION.name})
        .select(column.name for column in _STATE_COLUMNS)
    )


def _link_to_states(context: ListContext, row: Row, name: str) -> str | None:
    if name != "started_at" or not row["agent"]:
        return None
    filters, first = context.report_range.filters, row["started_at"].date()
    last = row["ended_at"].date() if row["ended_at"] else max(first, context.report_range.last)
    names = {"agent": [row["agent"]], "medium": [row["medium"]]}
    return build_report_url(
        LOGINS.name, replace(filters, first=first, last=last, by="state", names=names)
    )


LOGINS = FactList(
    "logins",
    "Logins and states",
    "When each agent logged in and out, or every state in between.",
    "I_SESS_STATE",
    {
        "login": Layout(SM_RES_SESSION_FACT, _LOGIN_COLUMNS, _build_logins, _link_to_states),
        "state": Layout(SM_RES_STATE_FACT, _STATE_COLUMNS, _build_states),
    },
)
