"""Cuts logins to their activity, so that one implausible timestamp adds no logged-in time.

A login's activity is its start, its state and do-not-disturb rows, and its logout. Wherever two
of these are further apart than the inactivity limit, the time between them is removed. So is
the time before a first state row that is more than a day late, since a login writes one at once.
"""

import polars as pl

from infomart_assets.model.core.agent_activity import MAX_INACTIVITY_DAYS, STG_AGENT_LOGIN
from infomart_assets.model.core.gidb import G_LOGIN_SESSION
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.fact_periods import START, UNTIL
from infomart_assets.runtime.time_corrections import format_timestamp, record_corrections
from infomart_assets.transform.facts.agents.history import LOGIN, TS, StateHistoryReader
from resources.lake import Snapshot
from resources.options import Options
from resources.transaction import Transaction
from resources.windows import ALL_TIME, DAY, Window, get_bounding_window

_MIN_SEGMENT_SECONDS = 60
"""Activity that spans less, before a gap, is the login's own rows under the same wrong clock."""
_CREATED, _TERMINATED = pl.col("CREATED_TS"), pl.col("TERMINATED_TS")
_LOGOUT = pl.col("LOGOUT_TS")
IS_INVERTED = (_TERMINATED < _CREATED - DAY).fill_null(False)
"""For a GIDB row: its end precedes its start by more than a clock adjustment explains."""


def get_limit_seconds(options: Options) -> int:
    return options.get(MAX_INACTIVITY_DAYS) * DAY


def find_affected_sessions(
    snapshot: Snapshot, window: Window, since: int, changed_states: pl.DataFrame, limit: int
) -> pl.DataFrame:
    """Returns the G_LOGIN_SESSION rows whose cuts `changed_states` or a rebuild can alter.

    A state that a stored segment of its login already accounts for alters none, so a long login
    is not read again in every cycle.
    """
    rows = snapshot.scan_overlapping(G_LOGIN_SESSION, Window(window.start, ALL_TIME.end))
    is_long = (_CREATED < window.end) & (_TERMINATED.fill_null(window.end) - _CREATED > DAY)
    is_logout_rebuilt = window.contains_time("TERMINATED_TS").fill_null(False) & pl.lit(not since)
    sessions = rows.filter(is_long | IS_INVERTED | is_logout_rebuilt).collect()
    states = changed_states.join(sessions, LOGIN, "semi")
    state_ranges = states.group_by(LOGIN).agg(first=TS.min(), last=TS.max())
    if since and not state_ranges.is_empty():
        stored = snapshot.scan_overlapping(STG_AGENT_LOGIN, window).collect()
        last_activity = pl.max_horizontal(START, "LAST_STATE_TS", "LOGGED_OFF_TS")
        # A closed login keeps no LAST_STATE_TS, but cannot exceed `limit` without a state.
        has_state = pl.col("LAST_STATE_TS").is_not_null() | (_LOGOUT - START > limit)
        covered = (
            stored.filter(has_state)
            .join(state_ranges, LOGIN)
            .filter(
                pl.col("first") >= START, pl.col("last") <= _LOGOUT.fill_null(last_activity + limit)
            )
        )
        state_ranges = state_ranges.join(covered, LOGIN, "anti")
    has_new_state = pl.col("first").is_not_null()
    sessions = sessions.join(state_ranges, LOGIN, "left")
    return sessions.filter(has_new_state | is_logout_rebuilt).drop("first", "last")


def repair_inverted_sessions(
    sessions: pl.DataFrame, reader: StateHistoryReader, limit: int
) -> pl.DataFrame:
    """A session with states just before its logout has a wrong start; any other, a wrong logout."""
    inverted = sessions.filter(IS_INVERTED)
    if inverted.is_empty():
        return sessions
    first_states = (
        reader.scan_changes(get_bounding_window(inverted["TERMINATED_TS"]).expand_by(limit))
        .join(inverted.lazy().select(*LOGIN, _TERMINATED), LOGIN)
        .filter(TS.is_between(_TERMINATED - limit, _TERMINATED))
        .group_by(LOGIN)
        .agg(first_state=TS.min())
        .collect()
    )
    has_wrong_logout = IS_INVERTED & pl.col("first_state").is_null()
    return (
        sessions.join(first_states, LOGIN, "left")
        .with_columns(
            CREATED_TS=pl.coalesce("first_state", _CREATED),
            TERMINATED_TS=pl.when(~has_wrong_logout).then(_TERMINATED),
        )
        .drop("first_state")
    )


def cut_logins(
    logins: pl.DataFrame, reader: StateHistoryReader, limit: int, horizon: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the segments of `logins`, and the `gap_start` and `gap_end` of each removed gap.

    Rows dated `horizon` or later are in the future, and do not count yet.
    """
    is_due = horizon > _LOGOUT
    logins = logins.filter(horizon > START).with_columns(
        LOGOUT_TS=pl.when(is_due).then(_LOGOUT),
        UNTIL_TS=pl.when(is_due).then(UNTIL).otherwise(ALL_TIME.end - 1),
        login_index=pl.row_index(),
    )
    end = _LOGOUT.fill_null(horizon - 1)
    long_logins = logins.filter(end - START > DAY).with_columns(end=end)
    timestamps = pl.concat(
        [
            long_logins.select("login_index", "end", ts=START),
            long_logins.select("login_index", "end", ts=_LOGOUT).drop_nulls(),
            reader.scan_changes(get_bounding_window(long_logins["START_TS"], long_logins["end"]))
            .join(long_logins.lazy().select(*LOGIN, "login_index", START, "end"), LOGIN)
            .filter(TS.is_between(START, "end"))
            .select("login_index", "end", TS)
            .collect(),
        ]
    ).sort("login_index", TS)
    is_first_state = (pl.int_range(pl.len()) == 1) & (pl.col("end") > TS)
    max_gap_seconds = pl.when(is_first_state).then(DAY).otherwise(limit)
    follows_gap = (TS.diff() > max_gap_seconds).over("login_index").fill_null(False)
    segments = (
        timestamps.group_by("login_index", segment=follows_gap.cum_sum(), maintain_order=True)
        .agg(first=TS.min(), last=TS.max())
        .with_columns(gap_end=pl.col("first").shift(-1).over("login_index"))
    )
    is_cut, last = pl.col("gap_end").is_not_null(), pl.col("last")
    logins = logins.join(segments, "login_index", "left", maintain_order="left")
    gaps = logins.filter(is_cut).select(*LOGIN, "gap_end", gap_start=last)
    logins = logins.with_columns(
        START_TS=pl.coalesce("first", START),
        UNTIL_TS=pl.when(is_cut).then(last).otherwise(UNTIL),
        LOGOUT_TS=pl.when(is_cut).then(last).otherwise(_LOGOUT),
    )
    min_seconds = pl.when(is_cut).then(_MIN_SEGMENT_SECONDS).otherwise(1)
    logins = logins.filter(min_seconds <= UNTIL - START)
    return logins.drop("login_index", *segments.columns[1:]), gaps


def record_cuts(
    transaction: Transaction, login_ids: pl.DataFrame, gaps: pl.DataFrame, inverted: pl.DataFrame
) -> None:
    """Replaces the STG_TRANSFORM_DISCARDS rows of `login_ids`."""
    gap_reason = pl.format(
        "The login has no activity from {} to {} UTC. That time is not counted: it exceeds"
        f" {MAX_INACTIVITY_DAYS}, or the day allowed before a first state.",
        *map(format_timestamp, ("gap_start", "gap_end")),
    )
    inversion_reason = pl.format(
        "The login at {} is after its logout at {} UTC. Its states determine its duration.",
        *map(format_timestamp, ("CREATED_TS", "TERMINATED_TS")),
    )
    reasons = pl.concat(
        rows.select(SOURCE, GUID="LOGINSESSIONID", REASON=reason)
        for rows, reason in ((gaps, gap_reason), (inverted, inversion_reason))
    )
    record_corrections(transaction, G_LOGIN_SESSION, login_ids["LOGINSESSIONID"], reasons)
