"""A simulated centre's configuration and data sessions."""

from datetime import UTC, datetime

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_row_builder import Device
from infomart_assets.model.core import gidb
from infomart_assets.simulator import names, workforce
from infomart_assets.simulator.centre import Centre
from resources.table import Table

_AGENTS_PER_TEAM, _QUEUES_PER_GROUP = 20, 10
_FIRST_TEAM, _FIRST_QUEUE_GROUP = 1000, 100
_N = pl.col("n")


def _build_range(count: int) -> pl.DataFrame:
    return pl.select(n=pl.int_range(count))


def _build_devices(count: int, device: Device) -> pl.DataFrame:
    name = device.name if isinstance(device.name, pl.Expr) else pl.lit(device.name)
    rows = _build_range(count).with_columns(ID=device.dbid, DN=name, NAME=name, TYPE=device.kind)
    return rows.with_columns(SWITCHID=names.SWITCH)


def build_configuration(centre: Centre) -> dict[Table, pl.DataFrame]:
    agents, queues = _build_range(centre.agents), _build_range(centre.queues)
    team, queue_group = (
        _FIRST_TEAM + _N // _AGENTS_PER_TEAM,
        _FIRST_QUEUE_GROUP + _N // _QUEUES_PER_GROUP,
    )
    teams = agents.select(ID=team, NAME=pl.format("Team {}", team - _FIRST_TEAM + 1), TYPE=1)
    queue_groups = queues.select(
        ID=queue_group,
        NAME=pl.format("Queues {}", queue_group - _FIRST_QUEUE_GROUP + 1),
        TYPE=3,
        DNGROUPTYPE=2,
    )
    devices = [
        _build_devices(1, names.ROUTING_POINT),
        _build_devices(1, names.IVR_PORT),
        _build_devices(centre.queues, names.build_queue(_N)),
        _build_devices(centre.queues, names.build_virtual_queue(_N)),
        _build_devices(centre.agents, names.build_desk(_N)),
    ]
    tables = {
        gidb.GC_TENANT: pl.DataFrame({"ID": [names.TENANT], "NAME": ["Simulated"]}),
        gidb.GC_SWITCH: pl.DataFrame({"ID": [names.SWITCH], "NAME": ["site1"], "TYPE": [72]}),
        gidb.GC_AGENT: workforce.build_persons(agents, _N),
        gidb.GC_ENDPOINT: pl.concat(devices, how="vertical_relaxed"),
        gidb.GC_GROUP: pl.concat([teams, queue_groups], how="diagonal").unique().sort("ID"),
        gidb.GCX_GROUP_AGENT: agents.select(
            ID=_N + 1, GROUPID=team, AGENTID=names.build_desk(_N).agent
        ),
        gidb.GCX_GROUP_ENDPOINT: queues.select(
            ID=_N + 1, GROUPID=queue_group, ENDPOINTID=names.build_queue(_N).dbid
        ),
    }
    return workforce.with_configuration_defaults(centre, tables)


def build_data_sessions(centre: Centre, last_event: int) -> dict[Table, pl.DataFrame]:
    first, last = (
        datetime.fromtimestamp(ts, UTC).replace(tzinfo=None)
        for ts in (centre.get_day_start(0), last_event)
    )
    server = {
        "DSS_ID": 1,
        "ICON_DBID": 501,
        "DS_DBID": 11,
        "DS_DBID_PRIM": 11,
        "DS2_DBID": names.SWITCH,
    }
    times = dict.fromkeys(("ICON_STIME", "DSCONN_STIME", "FEVENT_DSTIME"), first)
    row = {**server, **times, "DSCONN_TYPE": 1, "LEVENT_DSTIME": last, "NODATA_IUTC": last_event}
    return {
        table: pl.DataFrame([{**row, "DS_TYPE": 4 if provider == "CFG" else 1}])
        for provider, table in gidb.DATA_SESSIONS.items()
    }
