"""An Info Mart in the vendor's layout, built from random calls without any of the product's code.

It has a subset of the vendor's columns, keys of its own, and the names of the simulator's centre.
"""

from datetime import datetime
from zoneinfo import ZoneInfo

import adbc_driver_sqlite.dbapi
import numpy as np
import polars as pl

ZONE = "Europe/Paris"
LEVELS = ("SUBHR", "HOUR", "DAY", "WEEK", "MONTH", "QRTR", "YEAR")
FAST_OPTIONS = {
    "agg-populate-disable.default": "H_AGENT_QUEUE,H_AGENT_CAMPAIGN,H_CAMPAIGN,H_ID,H_QUEUE_GRP,"
    "H_QUEUE_ABN,H_QUEUE_ACC_AGENT,H_I_AGENT,H_I_SESS_STATE,H_I_STATE_RSN,H_AGENT_GRP,H_ID_FCR,"
    "H_QUEUE_WAIT",
    "ucce.interval-tables": "false",
}
"""They disable the tables that this Info Mart lacks."""
RESOURCES = pl.DataFrame(
    [
        (-2, "NONE", "NONE", "NONE", None, None),
        # The simulator's queue has this DBID and another name.
        (1, "QUEUE", "ACDQueue", "Sales before its rename", 1000, 2),
        (2, "QUEUE", "ACDQueue", "Closed queue", 77, 2),
        (3, "AGENT", "Agent", "agent00001", 10_000, 3),
        # The simulator's agent has this name and another DBID.
        (4, "AGENT", "Agent", "agent00002", 55, 3),
        (5, "AGENT", "Agent", "retired", 56, 3),
    ],
    [
        *("RESOURCE_KEY", "RESOURCE_TYPE_CODE", "RESOURCE_SUBTYPE", "RESOURCE_NAME"),
        *("RESOURCE_CFG_DBID", "RESOURCE_CFG_TYPE_ID"),
    ],
    orient="row",
).with_columns(TENANT_KEY=101, SITE_COST_CENTRE=pl.lit("A"))
_DESCRIPTORS = pl.DataFrame(
    [
        (11, "RECEIVED", "DIVERTED", "ANSWEREDBYAGENT"),
        (12, "RECEIVED", "CUSTOMERABANDONED", "ABANDONEDWHILEQUEUED"),
        (13, "DIVERTEDTO", "COMPLETED", "UNSPECIFIED"),
        (14, "DIVERTEDTO", "COMPLETED", "ARCHIVED"),
    ],
    [
        "TECHNICAL_DESCRIPTOR_KEY",
        "RESOURCE_ROLE_CODE",
        "TECHNICAL_RESULT_CODE",
        "RESULT_REASON_CODE",
    ],
    orient="row",
)
_COMMON_KEYS = {
    "TENANT_KEY": pl.lit(101),
    "MEDIA_TYPE_KEY": pl.lit(7),
    "INTERACTION_TYPE_KEY": pl.lit(40),
}
_ANSWERED, _WAIT, _START = pl.col("agent").is_not_null(), pl.col("wait"), pl.col("start")
_RING_SECONDS = 3
_ANSWER_WAIT = _WAIT + _RING_SECONDS
MEASURES = {
    "QUEUE": {
        "ENTERED": pl.len(),
        "ACCEPTED": _ANSWERED.sum(),
        "ACCEPTED_THR": (_ANSWERED & (_ANSWER_WAIT <= 15)).sum(),
        "ACCEPTED_TIME": _ANSWER_WAIT.filter(_ANSWERED).sum(),
        "ACCEPTED_TIME_MAX": _ANSWER_WAIT.filter(_ANSWERED).max().fill_null(0),
        "ABANDONED": (~_ANSWERED).sum(),
        "ENGAGE_TIME": pl.sum("talk"),
    },
    # The facts lack the column of WRAP_TIME.
    "AGENT": {"ACCEPTED": pl.len(), "ENGAGE_TIME": pl.sum("talk"), "WRAP_TIME": pl.sum("wrap")},
}


def to_timestamp(local_time):
    return int(datetime.fromisoformat(local_time).replace(tzinfo=ZoneInfo(ZONE)).timestamp())


def generate_calls(count, first_time, last_time):
    """The first and the last call start at the local times `first_time` and `last_time`."""
    rng, edges = np.random.default_rng(5), [to_timestamp(first_time), to_timestamp(last_time)]
    calls = pl.DataFrame(
        {
            "start": np.sort([*edges, *rng.integers(*edges, count - 2)]),
            "queue": rng.integers(1, 3, count),
            "agent": rng.integers(3, 7, count),
            **{name: rng.integers(1, 40, count) for name in ("wait", "talk", "wrap")},
        }
    )
    is_answered = pl.col("agent") < 6
    return calls.with_columns(
        pl.when(is_answered).then(
            "agent",
        ),
        id=pl.int_range(1, count + 1),
    ).with_columns(pl.col("talk", "wrap") * _ANSWERED)


def select_period_start(timestamp, level):
    local = pl.from_epoch(timestamp).dt.replace_time_zone("UTC").dt.convert_time_zone(ZONE)
    if level == "WEEK":
        # The vendor's simple weeks begin on Sunday and on 1 January.
        sunday = local.dt.offset_by("1d").dt.truncate("1w").dt.offset_by("-1d")
        return pl.max_horizontal(sunday, local.dt.truncate("1y")).dt.epoch("s")
    lengths = dict(zip(LEVELS, ("30m", "1h", "1d", None, "1mo", "1q", "1y"), strict=True))
    return local.dt.truncate(lengths[level]).dt.epoch("s")


def aggregate_calls(calls, hierarchy, level):
    if hierarchy == "AGENT":
        calls = calls.filter(_ANSWERED).with_columns(start=_START + _WAIT)
    keys = {"DATE_TIME_KEY": select_period_start(_START, level), "RESOURCE_KEY": hierarchy.lower()}
    rows = calls.group_by(**keys).agg(**MEASURES[hierarchy]).sort(*keys)
    return rows.cast(pl.Int64).with_columns(
        **_COMMON_KEYS, GROUP_COMBINATION_KEY=_select_combination()
    )


def _select_combination():
    return pl.when(pl.col("RESOURCE_KEY").is_in([3, 5])).then(9).otherwise(-2)


def _select_times(start, end):
    return {"START_TS": start, "END_TS": end, "START_DATE_TIME_KEY": start // 900 * 900}


def _build_facts(calls):
    ring_start, part_id = _START + _WAIT, pl.col("id") * 2
    end = ring_start + _ANSWERED * _RING_SECONDS + pl.col("talk") + pl.col("wrap")
    common = {"INTERACTION_ID": "id", **_COMMON_KEYS}
    parts = {
        "INTERACTION_RESOURCE_FACT": calls.select(
            INTERACTION_RESOURCE_ID=part_id,
            **common,
            **_select_times(ring_start, end),
            RESOURCE_KEY=pl.coalesce("agent", "queue"),
            TECHNICAL_DESCRIPTOR_KEY=pl.when(_ANSWERED).then(13 + pl.col("id") % 2).otherwise(12),
            MEDIATION_SEGMENT_ID=part_id + 1,
            IRF_ANCHOR=1,
            **{f"CUSTOMER_{name}_COUNT": _ANSWERED * 1 for name in ("HANDLE", "RING", "TALK")},
            CUSTOMER_RING_DURATION=_ANSWERED * _RING_SECONDS,
            CUSTOMER_TALK_DURATION="talk",
        ),
        "MEDIATION_SEGMENT_FACT": calls.select(
            MEDIATION_SEGMENT_ID=part_id + 1,
            **common,
            **_select_times(_START, ring_start),
            RESOURCE_KEY="queue",
            TECHNICAL_DESCRIPTOR_KEY=pl.when(_ANSWERED).then(11).otherwise(12),
            IXN_RESOURCE_ID=part_id,
            TARGET_IXN_RESOURCE_ID=pl.when(_ANSWERED).then(part_id),
            MEDIATION_DURATION="wait",
        ),
    }
    return {
        "INTERACTION_FACT": calls.select(
            **common,
            **_select_times(_START, end),
            ACTIVE_FLAG=(pl.col("id") == pl.min("id")) * 1,
            MEDIA_SERVER_IXN_GUID=pl.format("OLD{}", "id"),
            SOURCE_ADDRESS=pl.format("+1415{}", 5_550_000 + pl.col("id")),
        ),
        **{
            name: rows.with_columns(RESOURCE_GROUP_COMBINATION_KEY=_select_combination())
            for name, rows in parts.items()
        },
    }


def build_legacy_tables(calls, facts_from, levels_from=()):
    """Facts are purged before the local time `facts_from`, and levels before `levels_from`."""
    cutoffs = {level: to_timestamp(local_time) for level, local_time in dict(levels_from).items()}
    slots = pl.select(
        DATE_TIME_KEY=pl.int_range(calls["start"][0] // 900 * 900, calls["start"][-1], 900)
    )
    return {
        "DATE_TIME": slots.with_columns(
            select_period_start(pl.col("DATE_TIME_KEY"), level).alias(f"DATE_TIME_{level}_KEY")
            for level in ("DAY", "WEEK")
        ),
        "TENANT": pl.DataFrame({"TENANT_KEY": [101], "TENANT_NAME": "Simulated"}),
        "RESOURCE_": RESOURCES,
        "GROUP_": pl.DataFrame({"GROUP_KEY": [1000], "TENANT_KEY": 101, "GROUP_NAME": "Team 1"}),
        "RESOURCE_GROUP_COMBINATION": pl.DataFrame(
            {"GROUP_COMBINATION_KEY": [-2, 9], "GROUP_KEY": [-2, 1000]}
        ),
        "MEDIA_TYPE": pl.DataFrame(
            {"MEDIA_TYPE_KEY": [7], "MEDIA_NAME": "Voix", "MEDIA_NAME_CODE": "VOICE"}
        ),
        "INTERACTION_TYPE": pl.DataFrame(
            {
                "INTERACTION_TYPE_KEY": [40],
                "INTERACTION_TYPE": "Inbound",
                "INTERACTION_SUBTYPE": "Unspecified",
            }
        ),
        "TECHNICAL_DESCRIPTOR": _DESCRIPTORS,
        "SITE_BONUS": pl.DataFrame({"AMOUNT": [1]}),
        **_build_facts(calls.filter(_START >= to_timestamp(facts_from))),
        **{
            # The vendor's tables are named AGT_, and its views AG2_.
            f"{'AGT' if level == 'DAY' else 'AG2'}_{hierarchy}_{level}": aggregate_calls(
                calls, hierarchy, level
            ).filter(pl.col("DATE_TIME_KEY") >= cutoffs.get(level, 0))
            for hierarchy in MEASURES
            for level in LEVELS
        },
    }


def write_sqlite(path, tables):
    """Replaces `tables` in the SQLite file `path`, with the vendor's indexes. Returns its URL."""
    with adbc_driver_sqlite.dbapi.connect(str(path)) as connection, connection.cursor() as cursor:
        for name, rows in tables.items():
            cursor.adbc_ingest(name, rows.to_arrow(compat_level=pl.CompatLevel.oldest()), "replace")
            for column in {rows.columns[0], "START_DATE_TIME_KEY", "DATE_TIME_KEY"} & {
                *rows.columns
            }:
                cursor.execute(f"CREATE INDEX {name}_BY_{column} ON {name} ({column})")
        connection.commit()
    return f"sqlite:///{path}"
