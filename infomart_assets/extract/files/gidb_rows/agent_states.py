"""Converts a timeline of agent states to GIDB login sessions, state history and reasons."""

import polars as pl

from infomart_assets.extract.files.gidb_rows import named_objects
from infomart_assets.extract.files.gidb_rows.call_replacement import (
    CHUNK_ROWS,
    enqueue_deleted_range,
    scan_source_rows,
)
from infomart_assets.model.core import gidb
from infomart_assets.model.core.expressions import is_run_end, is_run_start
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.validation import with_datetime_columns
from resources.state import StateKey
from resources.table import Table
from resources.windows import ALL_TIME, Window, get_bounding_window

_STATE_CHANGE, _REASON_KEY = 5, "ReasonCode"
_TS, _STATE = pl.col("ADDED_TS"), pl.col("STATE")
_DIRTY_SINCE_STATE = StateKey[int | None]("unsettled-{}", None)
"""For a source key, the timestamp from which its agent states have to be rebuilt."""


def mark_dirty(writer: IngestWriter, *times: pl.Series) -> None:
    """Marks the agent states for rebuilding, from the earliest of `times` onwards."""
    if (changed_window := get_bounding_window(*times)).seconds:
        state_key = _DIRTY_SINCE_STATE.format(writer.source.key)
        start = writer.transaction.get_state(state_key) or changed_window.start
        writer.transaction.set_state(state_key, min(start, changed_window.start))


def pop_dirty_window(writer: IngestWriter, *chunk_by_tables: Table) -> Window | None:
    """Removes and returns the next dirty chunk, which this transaction must `store_timeline`."""
    state_key = _DIRTY_SINCE_STATE.format(writer.source.key)
    if not (start := writer.transaction.get_state(state_key)):
        return None
    chunk = Window(start, ALL_TIME.end)
    for table in chunk_by_tables:
        chunk = writer.transaction.get_first_chunk(table, chunk, 2 * CHUNK_ROWS)
    writer.transaction.set_state(state_key, chunk.end if chunk.end < ALL_TIME.end else None)
    return chunk


def store_timeline(
    writer: IngestWriter, timeline: pl.DataFrame, window: Window, reason_key: str = _REASON_KEY
) -> None:
    """Replaces the source's agent activity in `window`. Activity that continues stays open.

    `timeline` has each `agent`'s STATE and `reason` from ADDED_TS on, in time order. It may
    have AGENTID in place of `agent`, and `is_login` to begin a session although the previous one
    has no logout.
    """
    codes, start = Codes.from_options(writer.job.options), window.start

    stored_by_table = {
        table: writer.transaction.scan_overlapping(table, window)
        .filter(pl.col(SOURCE) == writer.source.key)
        .collect()
        for table in (gidb.G_LOGIN_SESSION, gidb.GX_SESSION_ENDPOINT, gidb.G_AGENT_STATE_RC)
    }
    sessions = stored_by_table[gidb.G_LOGIN_SESSION].select(
        "LOGINSESSIONID", "AGENTID", "CREATED_TS"
    )
    history = scan_source_rows(writer, gidb.G_AGENT_STATE_HISTORY, window)
    stored_by_table[gidb.G_AGENT_STATE_HISTORY] = history.filter(
        pl.col("PARTYID").is_null()
    ).collect()
    reasons = stored_by_table[gidb.G_AGENT_STATE_RC].join(
        sessions.drop("CREATED_TS"), left_on="SESSIONID", right_on="LOGINSESSIONID"
    )
    # A session or reason that started before the window keeps its original start time.
    carried_states = pl.concat(
        [
            sessions.with_columns(STATE=codes.agent_ready[0], is_login=True),
            reasons.select("AGENTID", "CREATED_TS", STATE="AGENTSTATE", reason="VALUE"),
        ],
        how="diagonal_relaxed",
    ).select(
        "AGENTID", "STATE", "reason", *{"is_login"} & {*timeline.columns}, ADDED_TS="CREATED_TS"
    )
    new_states = timeline.filter(window.contains_time("ADDED_TS"))
    if new_states.is_empty() and not any(map(len, stored_by_table.values())):
        return
    if "AGENTID" not in timeline.columns:
        new_states = new_states.with_columns(
            AGENTID=named_objects.ensure_agent_dbids(writer, new_states["agent"], start)
        )
    states = pl.concat(
        [carried_states.filter(_TS < start), new_states.select(carried_states.columns)],
        how="vertical_relaxed",
    )
    rows = build_state_rows(states, writer.source.name, codes, reason_key)
    rows[gidb.G_AGENT_STATE_HISTORY] = rows[gidb.G_AGENT_STATE_HISTORY].filter(_TS >= start)
    for table, stored in stored_by_table.items():
        new_rows = writer.with_source_key(
            with_datetime_columns(rows[table], table).sort(table.time or [])
        )
        change = writer.enqueue_transforms(
            table, writer.transaction.replace(table, stored, new_rows)
        )
        enqueue_deleted_range(writer, table, change.removed.join(change.written, table.key, "anti"))


def build_state_rows(
    states: pl.DataFrame, source: str, codes: Codes, reason_key: str = _REASON_KEY
) -> dict[Table, pl.DataFrame]:
    is_logged_in = _STATE != codes.agent_logged_off[0]
    was_logged_in = ~is_run_start("AGENTID") & is_logged_in.shift(1, fill_value=False)
    if "is_login" in states.columns:
        was_logged_in &= ~pl.col("is_login")
        states = states.with_columns(pl.col("is_login").any().over("AGENTID", "ADDED_TS"))
    session_start = pl.when(~was_logged_in).then(_TS).forward_fill()
    history = (
        states.sort("AGENTID", _TS, maintain_order=True)
        .filter(is_run_end("AGENTID", "ADDED_TS"))
        .with_columns(began=session_start, counts=is_logged_in | was_logged_in)
        .filter("counts")
        .with_columns(
            LOGINSESSIONID=pl.format("{}/{}/{}", pl.lit(source), "AGENTID", "began"),
            ID=_TS,
            SEQ=_TS - pl.col("began") + 1,
            TYPE=_STATE_CHANGE,
            MEDIATYPE=codes.media_voice[0],
            reason=pl.when(_STATE == codes.agent_not_ready[0]).then("reason"),
        )
    )
    sessions = history.filter(is_run_end("LOGINSESSIONID")).with_columns(
        ID="began",
        STATE=is_logged_in.cast(pl.Int32),
        TENANTID=named_objects.TENANT,
        CREATED_TS="began",
        TERMINATED_TS=pl.when(~is_logged_in).then(_TS),
    )
    reasons = (
        history.filter(is_run_start("LOGINSESSIONID", "reason"))
        .with_columns(TERMINATED_TS=pl.when(~is_run_end("LOGINSESSIONID")).then(_TS.shift(-1)))
        .drop_nulls("reason")
        .with_columns(
            SESSIONID="LOGINSESSIONID",
            AGENTSTATE=_STATE,
            HWFLAG=0,
            KEYNAME=pl.lit(reason_key),
            VALUE="reason",
            CREATED_TS=_TS,
        )
    )
    return {
        gidb.G_LOGIN_SESSION: sessions,
        gidb.GX_SESSION_ENDPOINT: sessions,
        gidb.G_AGENT_STATE_HISTORY: history,
        gidb.G_AGENT_STATE_RC: reasons,
    }
