"""Derives each agent's states from Cisco's agent events and call legs.

Cisco records no ready state: it is the session without its not-ready intervals and its legs.
"""

import polars as pl

from infomart_assets.extract.ucce.legs import IS_IGNORED, ROUNDING_SECONDS, build_phase_times
from infomart_assets.model.core.expressions import is_run_end, is_run_start, select_first_match
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.ucce import detail_codes as codes
from resources.windows import DAY

MAX_OPEN_SESSION_SECONDS = 14 * DAY
"""How long a login without a logout can have states."""
LOGIN_TOLERANCE_SECONDS = 2 * ROUNDING_SECONDS
_EVENT, _TS = pl.col("Event"), pl.col("ADDED_TS")
_IS_VOICE = pl.col("MRDomainID").fill_null(0) <= codes.VOICE_DOMAIN
IS_USED_EVENT = (
    _IS_VOICE
    & _EVENT.is_in(codes.KNOWN_EVENTS)
    & ~((_EVENT == codes.LOGOUT) & pl.col("ReasonCode").eq_missing(codes.LEFT_SKILL_GROUP_REASON))
)
IS_AGENT_LEG = _IS_VOICE & ~IS_IGNORED & (pl.col("AgentSkillTargetID") > 0)
_COUNTERS = ("not_ready", "reason_sum", "busy", "wrapping", "ended_sessions")


def find_implied_logins(events: pl.DataFrame) -> pl.DataFrame:
    """Returns the logouts among `events` whose session's login is not among them."""
    logouts = events.filter(_EVENT == codes.LOGOUT, pl.col("START_TS") < pl.col("END_TS"))
    logins = events.filter(_EVENT == codes.LOGIN).select("SkillTargetID", login_ts="END_TS")
    matches = logouts.sort("START_TS").join_asof(
        logins.sort("login_ts"),
        left_on="START_TS",
        right_on="login_ts",
        by="SkillTargetID",
        strategy="nearest",
        tolerance=LOGIN_TOLERANCE_SECONDS,
        check_sortedness=False,
    )
    return matches.filter(pl.col("login_ts").is_null()).drop("login_ts")


def build_timeline(events: pl.DataFrame, legs: pl.DataFrame, idb_codes: Codes) -> pl.DataFrame:
    """Returns each `agent`'s STATE and `reason_code` from ADDED_TS on, with `is_login`.

    The result is exact for a time if the staged `events` and `legs` include all that overlap it,
    and the logins and logouts of the MAX_OPEN_SESSION_SECONDS before it.
    """
    not_ready, logouts = (
        events.filter(_EVENT == event).with_columns(agent="SkillTargetID")
        for event in (codes.NOT_READY, codes.LOGOUT)
    )
    legs = legs.select(agent="AgentSkillTargetID", **build_phase_times())
    reason = pl.col("ReasonCode").fill_null(0).cast(pl.Int64)
    spans = (
        (not_ready, "START_TS", "END_TS", {"not_ready": pl.lit(1), "reason_sum": reason}),
        (logouts, "START_TS", "END_TS", {"ended_sessions": pl.lit(1)}),
        (legs, "ring_at", "release", {"busy": pl.lit(1)}),
        (legs, "release", "wrap_end", {"wrapping": pl.lit(1)}),
    )
    edges = [
        rows.filter(pl.col(start) < pl.col(end)).select(
            "agent", ADDED_TS=edge, **{name: sign * step for name, step in steps.items()}
        )
        for rows, start, end, steps in spans
        for edge, sign in ((start, 1), (end, -1))
    ]
    # Every span ends, so each counter is 0 again for the next agent.
    changes = (
        pl.concat([*edges, _select_session_changes(events)], how="diagonal_relaxed")
        .sort("agent", "ADDED_TS", "order", nulls_last=False)
        .with_columns(
            pl.col(_COUNTERS).fill_null(0).cum_sum(),
            login_ts=pl.col("login_ts").fill_null(pl.when(is_run_start("agent")).then(0)),
        )
        .with_columns(pl.col("login_ts").forward_fill())
        .filter(is_run_end("agent", "ADDED_TS"))
    )
    login_ts = pl.col("login_ts")
    is_logged_in = login_ts > 0
    state = select_first_match(
        (~is_logged_in, idb_codes.agent_logged_off[0]),
        (pl.col("not_ready") > 0, idb_codes.agent_not_ready[0]),
        (pl.col("busy") > 0, idb_codes.agent_busy[0]),
        (pl.col("wrapping") > 0, idb_codes.agent_wrap_up[0]),
        otherwise=idb_codes.agent_ready[0],
    )
    is_logout = pl.col("order").is_not_null() & ~is_logged_in
    is_recent = login_ts + MAX_OPEN_SESSION_SECONDS > _TS
    return (
        changes.filter(is_logout | is_recent | (is_logged_in & (pl.col("ended_sessions") > 0)))
        .select(
            "agent",
            "ADDED_TS",
            "login_ts",
            STATE=state,
            reason_code=pl.when(is_logged_in, not_ready=1).then("reason_sum"),
            is_login=pl.col("is_login").fill_null(False),
        )
        .filter(is_run_start("agent", "login_ts", "STATE", "reason_code"))
        .drop("login_ts")
    )


def _select_session_changes(events: pl.DataFrame) -> pl.DataFrame:
    """Returns `login_ts`, which is 0 for a logout, and the `order` within one second."""
    is_login = _EVENT == codes.LOGIN
    recorded = events.filter(_EVENT != codes.NOT_READY).select(
        agent="SkillTargetID",
        ADDED_TS="END_TS",
        login_ts=pl.when(is_login).then("END_TS").otherwise(0),
        # A logout precedes a login in the same second, unless it ends that login's session.
        order=select_first_match(
            (is_login, 1), (pl.col("START_TS") < pl.col("END_TS"), 0), otherwise=2
        ),
    )
    implied = find_implied_logins(events).select(
        agent="SkillTargetID", ADDED_TS="START_TS", login_ts="START_TS", order=1
    )
    # A login in the second of a logout continues the session.
    return pl.concat([recorded, implied]).with_columns(
        is_login=(pl.col("order") == 1).all().over("agent", "ADDED_TS")
    )
