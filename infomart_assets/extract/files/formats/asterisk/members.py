"""Agents' states over time, from their logins, pauses and calls."""

import polars as pl

from infomart_assets.extract.files.formats.asterisk import interfaces
from infomart_assets.extract.files.formats.asterisk.events import (
    EVENT,
    LOGINS,
    LOGOUTS,
    PAUSES,
    UNPAUSES,
)
from infomart_assets.model.core.expressions import is_run_end, is_run_start
from infomart_assets.model.core.idb_codes import Codes

_TS = pl.col("EVENT_TS")
SCHEMA = {
    **dict.fromkeys(("AGENT", "INTERFACE", "QUEUE", "EVENT", "DATA"), pl.String()),
    **dict.fromkeys(("EVENT_TS", "LINE"), pl.Int64()),
}


def build_timeline(members: pl.DataFrame, talks: pl.DataFrame, codes: Codes) -> pl.DataFrame:
    """`talks` are the lines that end a talk. An agent is present while in any queue, or paused."""
    talks = interfaces.resolve_call_lines(talks, members, max_age=None)
    members = _compute_state_changes(members).drop("QUEUE", "INTERFACE", "in_queue")
    talks = talks.join(members, "AGENT", "semi")
    edges = (
        talks.select("AGENT", _TS - pl.col("TALK"), calls=1),
        talks.select("AGENT", _TS, calls=-1),
    )
    rows = pl.concat([members, *edges], how="diagonal").sort("AGENT", _TS, maintain_order=True)
    rows = rows.with_columns(
        pl.col("queues", "paused", "reason").forward_fill().over("AGENT"),
        pl.col("calls").fill_null(0).cum_sum(),
    )
    state = (
        pl.when("paused")
        .then(codes.agent_not_ready[0])
        .when(pl.col("queues").fill_null(0) == 0)
        .then(codes.agent_logged_off[0])
        .when(pl.col("calls") > 0)
        .then(codes.agent_busy[0])
        .otherwise(codes.agent_ready[0])
    )
    return rows.select(pl.col("reason").replace("", None), agent="AGENT", ADDED_TS=_TS, STATE=state)


def _compute_state_changes(members: pl.DataFrame) -> pl.DataFrame:
    """Returns, per line, the agent's count of `queues` and any change of `paused` and `reason`."""
    logs_in, logs_out = EVENT.is_in(LOGINS), EVENT.is_in(LOGOUTS)
    in_queue = pl.when(logs_in).then(1).when(logs_out).then(0).forward_fill().fill_null(0)
    step, queues = pl.col("step"), pl.col("queues")
    members = (
        members.sort("AGENT", _TS, "LINE")
        .with_columns(in_queue=in_queue.over("AGENT", "QUEUE"))
        .with_columns(
            step=pl.col("in_queue").diff().fill_null(pl.col("in_queue")).over("AGENT", "QUEUE")
        )
        .with_columns(queues=step.cum_sum().over("AGENT"))
    )
    pauses = EVENT.is_in(PAUSES) | (logs_in & (pl.col("DATA") == "PAUSED"))
    # Asterisk logs no login for an existing member, so a repeated one is a new, unpaused member.
    is_new_member = logs_in & ((step == 0) | (queues == 1))
    resumes = EVENT.is_in(UNPAUSES) | (logs_out & (queues == 0)) | is_new_member
    return members.select(
        "AGENT",
        "INTERFACE",
        "QUEUE",
        "in_queue",
        _TS,
        "queues",
        paused=pl.when(pauses).then(True).when(resumes).then(False),
        # A pause is logged once for each queue and once for all, not always with its reason.
        reason=pl.when(EVENT.is_in(PAUSES) & (pl.col("DATA") != ""))
        .then("DATA")
        .when(resumes)
        .then(pl.lit("")),
    )


def build_memberships(members: pl.DataFrame) -> pl.DataFrame:
    """Returns each AGENT's intervals in each QUEUE, from CREATED_TS to DELETED_TS if ended."""
    membership_key = ("AGENT", "QUEUE")
    return (
        _compute_state_changes(members)
        .drop_nulls("QUEUE")
        .sort(*membership_key, _TS, maintain_order=True)
        .filter(is_run_end(*membership_key, "EVENT_TS"))
        .filter(is_run_start(*membership_key, "in_queue"))
        .with_columns(DELETED_TS=pl.when(~is_run_end(*membership_key)).then(_TS.shift(-1)))
        .filter(in_queue=1)
        .select(*membership_key, "DELETED_TS", CREATED_TS=_TS)
    )


def build_checkpoint(members: pl.DataFrame) -> pl.DataFrame:
    """Returns the fewest lines that reproduce every agent's state, dated before any real line."""
    changes = _compute_state_changes(members)
    membership_key = ["AGENT", "QUEUE"]
    changes = changes.with_columns(pl.col("INTERFACE").forward_fill().over(membership_key))
    logins = changes.unique(membership_key, keep="last").filter(in_queue=1)
    last = changes.group_by("AGENT").agg(pl.col("paused", "reason").last(ignore_nulls=True))
    lines = (
        logins.select(
            *membership_key, "INTERFACE", EVENT=pl.lit(LOGINS[0]), DATA=pl.lit(""), EVENT_TS=1
        ),
        last.filter("paused").select(
            "AGENT", EVENT=pl.lit(PAUSES[0]), DATA=pl.col("reason").fill_null(""), EVENT_TS=2
        ),
    )
    checkpoint = pl.concat(lines, how="diagonal").with_columns(LINE=0)
    return checkpoint.select(pl.col(name).cast(dtype) for name, dtype in SCHEMA.items()).sort(
        pl.all()
    )


def find_overlapping_talks(talks: pl.DataFrame) -> pl.DataFrame:
    """Returns the talks that started before the agent's logged talk in another call ended."""
    talk_start = _TS - pl.col("TALK")
    busy_until = _TS.cum_max().shift(1).over("AGENT")
    return talks.sort("AGENT", talk_start).filter(
        ~is_run_start("AGENT"), busy_until > talk_start + 1
    )
