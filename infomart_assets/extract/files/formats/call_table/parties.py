"""Builds GIDB rows from call records: a caller, a menu, a queue and an agent, in that order."""

import polars as pl

from infomart_assets.extract.files.formats.call_table.records import PHASES
from infomart_assets.extract.files.gidb_rows.call_row_builder import CallRowBuilder, Device
from infomart_assets.extract.files.gidb_rows.named_objects import TENANT
from infomart_assets.extract.files.gidb_rows.state_intervals import MENU_NAME, build_user_data
from infomart_assets.extract.files.readers import json_fields
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.runtime.validation import with_datetime_columns
from resources.table import Table


def build_gidb_rows(
    calls: pl.DataFrame, menu_dbid: int | None, codes: Codes
) -> dict[Table, pl.DataFrame]:
    """Returns the GIDB rows by table. `calls` must have CALLID, `queue_dbid` and `agent_dbid`."""
    builder = CallRowBuilder(calls, "CALLID", TENANT, codes)
    answered = pl.col("ANSWERED") == 1
    in_menu, wait, ring, talk, hold, wrap = (pl.col(name).fill_null(0) for name in PHASES)
    start = pl.col("START_TS")
    queued = start + in_menu
    offered = queued + wait
    talk_start = offered + ring
    hold_start = talk_start + talk
    end = pl.when(answered).then(hold_start + hold).otherwise(talk_start)

    call = builder.add_call(
        codes.call_inbound,
        start,
        end,
        ID=pl.col("LINE"),
        CALLANI=pl.col("CALLER"),
        CALLDNIS=pl.col("DIALLED"),
        RECORD_DIGEST=0,
        UNKNOWN_PHASES=pl.col("UNKNOWN_PHASES"),
    )
    builder.add_party(call, Device(pl.col("CALLER")), [(codes.state_connected, start)], end)
    has_queue, has_agent = pl.col("QUEUE").is_not_null(), answered | (ring > 0)
    if menu_dbid:
        menu = Device(MENU_NAME, codes.device_ivr_port[0], menu_dbid)
        in_menu_until = pl.when(has_queue).then(queued).otherwise(offered)
        builder.add_party(
            call,
            menu,
            [(codes.state_connected, start)],
            in_menu_until,
            where=pl.col("MENU").is_not_null(),
        )
    queue = Device(pl.col("QUEUE"), codes.device_queue[0], pl.col("queue_dbid"))
    builder.add_party(call, queue, [(codes.state_queued, queued)], offered, where=has_queue)
    extension = Device(None, codes.device_extension[0], agent=pl.col("agent_dbid"))
    states = [
        (codes.state_alerting, pl.when(ring > 0).then(offered)),
        (codes.state_connected, pl.when(answered).then(talk_start)),
        # A record has only the total hold time, so it becomes one hold at the end of the call.
        (codes.state_held, pl.when(answered & (hold > 0)).then(hold_start)),
        (codes.state_connected, pl.when(answered & (hold > 0)).then(end)),
    ]
    agent = builder.add_party(call, extension, states, end, where=has_agent)
    for state, timestamp in ((codes.agent_wrap_up, end), (codes.agent_logged_off, end + wrap)):
        builder.add_rows(
            gidb.G_AGENT_STATE_HISTORY,
            answered & (wrap > 0),
            LOGINSESSIONID=agent.id,
            AGENTID=extension.agent,
            SEQ=1 if timestamp is end else 2,
            STATE=state[0],
            PARTYID=agent.id,
            ADDED_TS=timestamp,
        )
    numbered_calls = calls.with_row_index("call").with_columns(start=start)
    attached = build_user_data(
        numbered_calls,
        json_fields.explode_key_values(numbered_calls["call", "ATTRIBUTES"], "ATTRIBUTES"),
    )
    return builder.build_rows() | {
        gidb.G_USERDATA_HISTORY: with_datetime_columns(attached, gidb.G_USERDATA_HISTORY)
    }
