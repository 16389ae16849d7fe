"""Splits a simulated centre's voice calls over two sites, and builds each ICON's IDB."""

import polars as pl

from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import IDB_TABLES, SOURCE
from infomart_assets.runtime.validation import with_datetime_columns
from infomart_assets.simulator import names
from infomart_assets.simulator.generate import Generator

CALL_ID_COLUMNS = {
    gidb.G_CALL: "CALLID",
    gidb.G_PARTY: "CALLID",
    gidb.G_VIRTUAL_QUEUE: "ORIGCALLID",
    gidb.G_USERDATA_HISTORY: "CALLID",
}
LOGIN_ID_COLUMNS = {
    gidb.G_LOGIN_SESSION: "LOGINSESSIONID",
    gidb.GX_SESSION_ENDPOINT: "LOGINSESSIONID",
    gidb.G_AGENT_STATE_HISTORY: "LOGINSESSIONID",
    gidb.G_AGENT_STATE_RC: "SESSIONID",
}
ICON_ID_PATTERN = "^((PARENT)?PARTYID|PARTYGUID|(LOGIN)?SESSIONID|(ROOT)?IRID)$"
FAR_SWITCH = 77


def is_among(column, values):
    return pl.col(column).is_in(values.implode())


def simulate_tables(centre):
    """Returns the centre's rows by table, without data sessions."""
    parts = {}
    for batch in Generator(centre).generate_batches():
        for table, rows in batch.items():
            parts.setdefault(table, []).append(table.conform(rows).drop("^.*AUDIT_KEY$"))
    all_tables = {table: pl.concat(frames).drop(SOURCE) for table, frames in parts.items()}
    all_tables[gidb.G_CALL] = all_tables[gidb.G_CALL].drop(
        "RECORD_DIGEST", "UNKNOWN_PHASES", "CONNIDNUM"
    )
    return {table: rows for table, rows in all_tables.items() if "_DSS_" not in table.name}


def simulate_voice(centre):
    """Returns the centre's configuration, voice calls and logins, as one IDB."""
    all_tables = simulate_tables(centre)
    calls = all_tables[gidb.G_CALL].filter(MEDIATYPE=1)["CALLID"]
    logins = all_tables[gidb.GX_SESSION_ENDPOINT].filter(MEDIATYPE=1)["LOGINSESSIONID"]
    switch = all_tables[gidb.GC_SWITCH].filter(ID=names.SWITCH)
    far = switch.with_columns(ID=pl.col("ID") * 0 + FAR_SWITCH, NAME=pl.lit("far"))
    all_tables[gidb.GC_SWITCH] = pl.concat([all_tables[gidb.GC_SWITCH], far])
    return _filter_tables(all_tables, calls, logins)


def _filter_tables(tables, calls, logins):
    filtered = {table: rows for table, rows in tables.items() if table.name.startswith("GIDB_GC")}
    for columns, values in ((CALL_ID_COLUMNS, calls), (LOGIN_ID_COLUMNS, logins)):
        filtered |= {
            table: tables[table].filter(is_among(column, values))
            for table, column in columns.items()
        }
    parties = is_among("PARTYID", filtered[gidb.G_PARTY]["PARTYID"])
    return filtered | {gidb.G_PARTY_HISTORY: tables[gidb.G_PARTY_HISTORY].filter(parties)}


def drop_calls(all_tables, call_ids):
    calls = all_tables[gidb.G_CALL].filter(~is_among("CALLID", call_ids))["CALLID"]
    return _filter_tables(all_tables, calls, all_tables[gidb.G_LOGIN_SESSION]["LOGINSESSIONID"])


def split_sites(all_tables, centre):
    """Moves every second desk to the far site, whose inbound calls first queue at the near one."""
    far_agents = [
        team.first_agent + seat
        for team in centre.teams
        for seat in range(team.desks * team.desk_size)
        if (seat // team.desk_size + team.first_agent) % 2
    ]
    dbids = pl.DataFrame({"n": far_agents}).select(names.build_desk(pl.col("n")).agent).to_series()
    calls, logins = all_tables[gidb.G_CALL], all_tables[gidb.G_LOGIN_SESSION]
    parties = all_tables[gidb.G_PARTY].sort("CREATED_TS", "ID")
    roots = calls.filter(is_among("CALLID", parties.filter(is_among("AGENTID", dbids))["CALLID"]))
    is_far, logs_in_far = is_among("ROOTIRID", roots["ROOTIRID"]), is_among("AGENTID", dbids)
    near, far = (
        _filter_tables(
            all_tables,
            calls.filter(call_filter)["CALLID"],
            logins.filter(login_filter)["LOGINSESSIONID"],
        )
        for call_filter, login_filter in ((~is_far, ~logs_in_far), (is_far, logs_in_far))
    )

    inbound = far[gidb.G_CALL].filter(pl.col("MERGECALLID").is_null(), CALLTYPE=2)
    callers = parties.filter(is_among("CALLID", inbound["CALLID"]), TYPE=2).unique(
        "CALLID", keep="first"
    )
    queues = parties.filter(is_among("CALLID", callers["CALLID"]), pl.col("TYPE") != 2)
    queues = queues.unique("CALLID", keep="first").filter(ENDPOINTTYPE=3)
    cuts = queues.select("CALLID", queue="PARTYID", cut="TERMINATED_TS")
    callers = callers.join(cuts, "CALLID").filter(pl.col("cut") < pl.col("TERMINATED_TS"))
    cuts = cuts.join(callers, "CALLID", "semi")
    near_party_ids = pl.concat([callers["PARTYID"], cuts["queue"]])
    for table, is_near in (
        (gidb.G_CALL, is_among("CALLID", cuts["CALLID"])),
        (gidb.G_USERDATA_HISTORY, is_among("CALLID", cuts["CALLID"])),
        (gidb.G_PARTY, is_among("PARTYID", near_party_ids)),
        (gidb.G_PARTY_HISTORY, is_among("PARTYID", near_party_ids)),
    ):
        near[table] = pl.concat([near[table], far[table].filter(is_near)])
        far[table] = far[table] if table is gidb.G_CALL else far[table].filter(~is_near)
    far_start = pl.col("CALLID").replace_strict(cuts["CALLID"], cuts["cut"], default=None)
    far[gidb.G_CALL] = far[gidb.G_CALL].with_columns(
        CREATED_TS=pl.coalesce(far_start, "CREATED_TS")
    )
    far[gidb.G_PARTY] = far[gidb.G_PARTY].with_columns(
        PARENTPARTYID=pl.when(~is_among("PARENTPARTYID", near_party_ids)).then("PARENTPARTYID")
    )
    near_name = all_tables[gidb.GC_SWITCH].filter(ID=names.SWITCH)["NAME"].item()
    for site, side, remote in ((near, 2, "far"), (far, 3, near_name)):
        trunks = callers.with_columns(
            pl.col("PARTYID", "PARTYGUID") + f"-trunk{side}",
            PARENTPARTYID=pl.when(side == 2).then("queue"),
            ENDPOINTDN=pl.lit("trunk"),
            CREATED_TS="cut",
        )
        created = trunks.select("PARTYID", PSEQ=1, CHANGETYPE=1, STATE=3, ADDED_TS="cut")
        for table, rows in ((gidb.G_PARTY, trunks), (gidb.G_PARTY_HISTORY, created)):
            site[table] = pl.concat([site[table], table.conform(rows).select(site[table].columns)])
        site[gidb.G_IS_LINK] = cuts.select(
            "CALLID",
            ID=0,
            LINKID=pl.col("CALLID") + "-link",
            ISLINKTYPE=side,
            REMOTELOCATION=pl.lit(remote),
            STATE=1,
            INITIATED_TS="cut",
        )
    far = {table: rows.with_columns(pl.col("^.*CALLID$") + "-far") for table, rows in far.items()}
    return near, far


def build_icon_tables(site, member, switch, connections, now):
    """Returns the IDB of an ICON that ran only during `connections`, killed at the end of each."""
    started = [(start, end) for start, end in connections if start <= now]
    restarts = [start for start, _ in connections[1:]] + [None]
    tables = {}
    for table, rows in site.items():
        if not table.time:
            tables[table] = rows
            continue
        time, sequence, parts = pl.col(table.time), IDB_TABLES[table].sequence, []
        for run, ((start, end), restart) in enumerate(zip(connections, restarts, strict=True)):
            part = rows.filter(time < end, pl.col(table.end or table.time) >= start)
            part = part.with_columns(pl.col(ICON_ID_PATTERN) + f"/{member}{run}").sort(
                time, sequence
            )
            if table.end:
                ended = pl.when(pl.col(table.end) < end).then(table.end).otherwise(restart)
                part = part.with_columns(time.clip(start), pl.when(ended <= now).then(ended))
            parts.append(part)
        numbers = pl.row_index(sequence).cast(pl.Int64) + 1 + 1000 * (ord(member[-1]) % 3)
        recorded = pl.concat(parts).with_columns(numbers).filter(time <= now)
        tables[table] = with_datetime_columns(recorded, table)
    sessions = pl.DataFrame(
        [(run, start, min(end, now)) for run, (start, end) in enumerate(started)],
        dict.fromkeys(("DSS_ID", "start", "NODATA_IUTC"), pl.Int64),
        orient="row",
    ).with_columns(
        ICON_DBID=1, DS_DBID=switch, DS2_DBID=switch, DSCONN_STIME=pl.from_epoch("start")
    )
    return tables | {gidb.DATA_SESSIONS[provider]: sessions for provider in ("GCC", "GLS")}
