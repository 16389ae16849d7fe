"""Identifies an interface with the agent who logged in on it.

A dialplan login writes an ADDMEMBER for the interface and an AGENTLOGIN for the agent, under the
id of the call that the agent dialled. In the results, AGENT is the agent, and INTERFACE is the
name in the log where the two differ.
"""

import polars as pl

from infomart_assets.extract.files.formats.asterisk.events import EVENT, LOGINS
from resources.windows import DAY

PAIRING_SECONDS = 5
"""The longest time between the two lines of one login."""
LOGIN_SECONDS = 7 * DAY
"""How long after a login the calls of its interface are its agent's."""
_TS, _AGENT, _INTERFACE = pl.col("EVENT_TS"), pl.col("AGENT"), pl.col("INTERFACE")
_ADDS_MEMBER = EVENT == LOGINS[0]


def pair_logins(member_lines: pl.DataFrame) -> pl.DataFrame:
    """Adds INTERFACE, and puts the agent's name on each ADDMEMBER that has a matching login."""
    has_channel_id = pl.col("CALLID").str.contains(r"\d\.\d+$")
    logins = member_lines.filter(EVENT.is_in(LOGINS), ~_ADDS_MEMBER, has_channel_id)
    pairs = member_lines.sort(_TS, "LINE").join_asof(
        logins.select("CALLID", _TS, login_agent=_AGENT).sort(_TS, "login_agent"),
        on="EVENT_TS",
        by="CALLID",
        strategy="nearest",
        tolerance=PAIRING_SECONDS,
        check_sortedness=False,
    )
    is_paired = _ADDS_MEMBER & (pl.col("login_agent") != _AGENT)
    return pairs.with_columns(
        AGENT=pl.when(is_paired).then("login_agent").otherwise(_AGENT),
        INTERFACE=pl.when(is_paired).then(_AGENT),
    ).drop("login_agent")


def resolve_members(paired_lines: pl.DataFrame) -> pl.DataFrame:
    """Attributes each later line of an interface to the agent of its latest ADDMEMBER."""
    if not paired_lines["INTERFACE"].count():
        return paired_lines
    logged_name, added_agent = pl.col("logged_name"), pl.when(_ADDS_MEMBER).then(_AGENT)
    agent = pl.coalesce(
        added_agent.forward_fill().over(logged_name, "QUEUE"),
        pl.when(pl.col("QUEUE").is_null()).then(added_agent.forward_fill().over(logged_name)),
        _AGENT,
    )
    return (
        paired_lines.sort(_TS, "LINE")
        .with_columns(logged_name=pl.coalesce(_INTERFACE, _AGENT))
        .with_columns(AGENT=agent)
        .with_columns(INTERFACE=pl.when(logged_name != _AGENT).then(logged_name))
        .drop("logged_name")
    )


def resolve_call_lines(
    call_lines: pl.DataFrame, member_lines: pl.DataFrame, max_age: int | None = LOGIN_SECONDS
) -> pl.DataFrame:
    """Attributes each line that is logged under an interface to the agent who was on it."""
    if not member_lines["INTERFACE"].count():
        return call_lines
    logins = member_lines.filter(_ADDS_MEMBER).select(
        AGENT=pl.coalesce(_INTERFACE, _AGENT), answer_ts=_TS, login_agent=_AGENT
    )
    answers = call_lines.select(
        pl.row_index("row"), _AGENT, answer_ts=_TS - pl.col("TALK").fill_null(0)
    )
    matches = answers.sort("answer_ts").join_asof(
        logins.sort("answer_ts", maintain_order=True),
        on="answer_ts",
        by="AGENT",
        tolerance=max_age,
        check_sortedness=False,
    )
    return call_lines.with_columns(AGENT=pl.coalesce(matches.sort("row")["login_agent"], _AGENT))
