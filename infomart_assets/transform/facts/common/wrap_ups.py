"""Finds wrap-up intervals in the agent state history, and the parties that they belong to."""

import polars as pl

from infomart_assets.model.core.agent_activity import STG_AGENT_LOGIN
from infomart_assets.model.core.expressions import is_run_start, left_join_ordered
from infomart_assets.model.core.gidb import G_AGENT_STATE_HISTORY
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.time_limits import MAX_WRAP_UP_SECONDS, TIMESTAMP_TOLERANCE
from infomart_assets.transform.facts.common.rules import Rules
from resources.lake import Snapshot
from resources.table import UPDATE_AUDIT_KEY
from resources.windows import Window, get_bounding_window

_SEARCH_STEPS = (3600, 8 * 3600, MAX_WRAP_UP_SECONDS + 1)
_SESSION = "LOGINSESSIONID"
_DEVICE = (SOURCE, _SESSION, "ENDPOINTID")
DEVICE_ID = pl.col("ENDPOINTID").fill_null(0)
MATCHES_DEVICE = (pl.col("device") == DEVICE_ID) | (pl.col("device") == 0) | (DEVICE_ID == 0)
"""Whether a row's `device` matches a joined login. Multimedia and SIP Cluster have no device."""


def read_wrap_ups(
    snapshot: Snapshot, window: Window, rules: Rules, look_back: bool
) -> pl.DataFrame:
    """Returns ended wrap-ups that start in `window`; with `look_back`, also those ending in it."""

    def read_states(search_window: Window, sessions: pl.Series | None = None) -> pl.DataFrame:
        rows = snapshot.scan(G_AGENT_STATE_HISTORY, search_window)
        if sessions is not None:
            rows = rows.filter(pl.col(_SESSION).is_in(sessions.implode()))
        return mark_wrap_up_rows(rows, rules)

    window_states = read_states(window)
    state_frames = [window_states]
    time, is_other_state = pl.col("ADDED_TS"), ~pl.col("wraps")
    devices = window_states.group_by(_DEVICE).agg(
        unfinished=time.filter("wraps").max() >= time.filter(is_other_state).max().fill_null(0),
        logs_in=pl.col("SEQ").min().eq_missing(1),
    )
    # A wrap-up's other end is nearly always close, so the search widens only where needed.
    for forward in (True, False) if look_back else (True,):
        unresolved_devices, searched_seconds = (
            devices.filter("unfinished" if forward else ~pl.col("logs_in")),
            0,
        )
        for step in _SEARCH_STEPS:
            if unresolved_devices.is_empty():
                break
            ahead = Window(window.end + searched_seconds, window.end + step)
            behind = Window(window.start - step, window.start - searched_seconds)
            rows = read_states(ahead if forward else behind, unresolved_devices[_SESSION])
            state_frames.append(rows.join(unresolved_devices, _DEVICE, "semi", nulls_equal=True))
            unresolved_devices, searched_seconds = (
                unresolved_devices.join(
                    rows.filter(is_other_state), _DEVICE, "anti", nulls_equal=True
                ),
                step,
            )
    wraps = build_wrap_up_intervals(pl.concat(state_frames))
    logins = snapshot.scan_overlapping(STG_AGENT_LOGIN, get_bounding_window(wraps["wrap_start"]))
    wraps = _clip_to_logout(wraps, logins).drop(_SESSION)
    return wraps.filter(pl.col("wrap_end") - pl.col("wrap_start") <= MAX_WRAP_UP_SECONDS)


def mark_wrap_up_rows(states: pl.LazyFrame, rules: Rules) -> pl.DataFrame:
    """Returns the state history rows in the layout that `build_wrap_up_intervals` requires."""
    wraps = pl.col("STATE").is_in(rules.codes.agent_wrap_up)
    columns = (*_DEVICE, "ID", "SEQ", "PARTYID", "ADDED_TS", UPDATE_AUDIT_KEY)
    return states.drop_nulls("STATE").select(*columns, wraps=wraps).collect()


def _clip_to_logout(wraps: pl.DataFrame, logins: pl.LazyFrame) -> pl.DataFrame:
    """Caps `wrap_end` at the logout, even if the history has no row for the logout."""
    logouts = (
        wraps.lazy()
        .rename({"ENDPOINTID": "device"})
        .join(logins.select(*_DEVICE, "START_TS", "LOGOUT_TS"), _DEVICE[:2])
        .filter(MATCHES_DEVICE, pl.col("wrap_start").is_between("START_TS", "LOGOUT_TS", "left"))
        .group_by("wrap_up")
        .agg(pl.max("LOGOUT_TS"))
    )
    ended = left_join_ordered(wraps, logouts.collect(), "wrap_up")
    return ended.with_columns(wrap_end=pl.min_horizontal("wrap_end", "LOGOUT_TS")).drop("LOGOUT_TS")


def build_wrap_up_intervals(states: pl.DataFrame) -> pl.DataFrame:
    """Returns each run of wrap-up rows for one party; the device's next row, if any, ends it."""
    ordered = (
        states.with_row_index("device")
        .with_columns(pl.min("device").over(_DEVICE))
        .sort("device", "ADDED_TS", "SEQ", "ID")
        .with_columns(run=is_run_start("device", "wraps").cum_sum())
    )
    # A row that names no party continues the wrap-up before it.
    named_in = pl.when(pl.col("PARTYID").is_not_null()).then("run").forward_fill()
    party = pl.when(named_in == pl.col("run")).then(pl.col("PARTYID").forward_fill())
    audit = pl.col(UPDATE_AUDIT_KEY)
    return (
        ordered.with_columns(
            PARTYID=party,
            next_ts=pl.when(pl.col("device").shift(-1) == pl.col("device")).then(
                pl.col("ADDED_TS").shift(-1)
            ),
            changed=pl.max_horizontal(audit, audit.shift(-1)),
        )
        .filter("wraps")
        .group_by(wrap_up=is_run_start("run", "PARTYID").cum_sum())
        .agg(
            pl.first(*_DEVICE, "PARTYID"),
            pl.max("changed"),
            wrap_start=pl.min("ADDED_TS"),
            wrap_end=pl.last("next_ts"),
        )
    )


def with_parties(wrap_ups: pl.LazyFrame, parties: pl.LazyFrame, rules: Rules) -> pl.LazyFrame:
    """Joins each wrap-up to its PARTYID, or else to the parties that just left its device."""
    with_party = wrap_ups.drop("ENDPOINTID").join(parties, [SOURCE, "PARTYID"])
    without_party = wrap_ups.filter(pl.col("PARTYID").is_null()).drop("PARTYID")
    left_at = [
        pl.col("wrap_start") + offset
        for offset in range(-TIMESTAMP_TOLERANCE, TIMESTAMP_TOLERANCE + 1)
    ]
    following = (
        without_party.with_columns(TERMINATED_TS=pl.concat_list(left_at))
        .explode("TERMINATED_TS")
        .join(parties, [SOURCE, "ENDPOINTID", "TERMINATED_TS"])
    )
    delay = pl.col("wrap_start") - pl.col("TERMINATED_TS")
    is_in_lookaround = (delay <= rules.lookaround_seconds) & (
        pl.col("wrap_start") >= pl.col("CREATED_TS")
    )
    return pl.concat([with_party.filter(is_in_lookaround), following], how="diagonal")
