"""Scripts a Cisco HDS with CVP legs, and computes the figures that its calls should give."""

import sqlite3
from contextlib import closing
from math import ceil
from typing import NamedTuple

import adbc_driver_sqlite.dbapi
import numpy as np
import polars as pl

from infomart_assets.extract.ucce.registration import add_hds
from infomart_assets.model.ucce.site_tables import PHASES, SITE_TABLES
from infomart_assets.runtime.sql import query_frame
from tests.support.marts import query_totals, query_value

TCD, RCD, AED = "Termination_Call_Detail", "Route_Call_Detail", "Agent_Event_Detail"
ZONE = "America/New_York"
FIRST_RECOVERY_KEY = 7_000_000_000_000
CALL_TYPE_NAMES = {5001: "Sales", 5002: "Billing", 5003: "Support"}
_SQLITE_TYPES = {"timestamp": "DATETIME", "text": "VARCHAR(64)"}
_DECLARED = {declared.name: declared for declared in SITE_TABLES.values()}
_SCENARIO_SHARES = {
    "answered": 0.6,
    "abandoned": 0.1,
    "short": 0.02,
    "abandoned_ringing": 0.02,
    "requeried": 0.08,
    "routed_transfer": 0.05,
    "warm_transfer": 0.05,
    "outbound": 0.08,
}
_MAX_CALL_SECONDS, _SHIFT_SECONDS = 1500, 8 * 3600
_SCENARIO, _START = pl.col("scenario"), pl.col("start")


class ScriptedHds(NamedTuple):
    tables: dict[str, pl.DataFrame]
    """By Cisco's name. A detail table has the epoch second `written_at`, in ascending order."""
    expected: dict
    """In the format of the sample's expected.json."""


def format_details(rows, zone=ZONE):
    """Converts the epoch seconds `start` and `end` to Cisco's times, and numbers the rows."""

    def to_local(name):
        utc = pl.from_epoch(name).dt.replace_time_zone("UTC")
        return utc.dt.convert_time_zone(zone).dt.replace_time_zone(None)

    return (
        rows.sort("end", maintain_order=True)
        .with_columns(
            RecoveryKey=(pl.row_index().cast(pl.Int64) + FIRST_RECOVERY_KEY).cast(pl.Float64),
            DateTime=to_local("end"),
            DbDateTime=to_local("end"),
            TimeZone=(pl.col("end") - to_local("end").dt.epoch("s")) // 60,
            StartDateTimeUTC=pl.from_epoch("start"),
            BeganRoutingDateTime=to_local("start"),
            written_at="end",
        )
        .drop("start", "end")
    )


def write_hds(path, tables, prefix="t_", omitted_columns=()):
    """Appends the rows of `tables`. Each table has the columns that the mart can read."""
    for name, rows in tables.items():
        columns = {
            column.name: _SQLITE_TYPES.get(column.sql_type, "INTEGER")
            for column in _DECLARED[name].columns
            if column.name not in omitted_columns
        }
        if "RecoveryKey" in columns:
            columns["RecoveryKey"] = "FLOAT PRIMARY KEY"
        definition = ", ".join(f"{column} {sql_type}" for column, sql_type in columns.items())
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(f"CREATE TABLE IF NOT EXISTS {prefix}{name} ({definition})")
        rows = rows.select(column for column in columns if column in rows.columns)
        if len(rows):
            rows = rows.with_columns(pl.col(pl.Datetime).dt.to_string("%Y-%m-%d %H:%M:%S"))
            with adbc_driver_sqlite.dbapi.connect(str(path)) as connection:
                with connection.cursor() as cursor:
                    cursor.adbc_ingest(prefix + name, rows.to_arrow(), "append")
                connection.commit()
    return path


def add_cisco_source(mart, path, name="cisco", ha_set=None):
    return add_hds(mart, name, f"sqlite:///{path}", ha_set)


def query_call_types(mart, measures):
    """Returns {EnterpriseName: {measure: sum}} from Call_Type_Interval."""
    sums = ", ".join(f"SUM({name}) AS {name}" for name in measures)
    rows = query_frame(
        mart,
        f"""SELECT EnterpriseName, {sums} FROM Call_Type_Interval
            JOIN Call_Type USING (CallTypeID) GROUP BY 1""",
    )
    return {row.pop("EnterpriseName"): row for row in rows.to_dicts()}


def assert_hds_figures(mart, expected):
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == expected["interactions"]
    measures = next(iter(expected["call_type"].values()))
    assert query_call_types(mart, measures) == expected["call_type"]
    for table, names in (
        ("AG2_AGENT_YEAR", ("ENGAGE_TIME", "HOLD_TIME", "WRAP_TIME")),
        ("AG2_I_SESS_STATE_YEAR", ("ACTIVE_TIME", "NOT_READY_TIME")),
    ):
        expected_totals = {
            agent: totals
            for agent, row in expected["agent"].items()
            if (totals := {name: row[name] for name in names if row[name]})
        }
        assert query_totals(mart, table, names) == expected_totals, table


def script_hds(call_count, start_ts, seconds, seed):
    """Spreads `call_count` calls over `seconds`, with enough agents that none has two at once."""
    calls, agent_count = _draw_calls(call_count, start_ts, seconds, seed)
    agent_ids = pl.Series("SkillTargetID", range(10_001, 10_001 + agent_count))
    legs, requests = _script_calls(calls)
    events = _script_shifts(agent_ids, start_ts, seconds)
    agents = agent_ids.to_frame().with_columns(
        PersonID=pl.col("SkillTargetID") + 100_000,
        EnterpriseName=pl.format("agent{}", "SkillTargetID"),
        FirstName=pl.lit("Agent"),
        LastName=pl.col("SkillTargetID").cast(pl.String),
        AgentTeamID=5000 + pl.row_index() // 12,
    )
    call_types = pl.DataFrame(
        {"CallTypeID": list(CALL_TYPE_NAMES), "EnterpriseName": list(CALL_TYPE_NAMES.values())}
    )
    tables = {
        TCD: format_details(legs),
        RCD: format_details(requests),
        AED: format_details(events),
        "Agent": agents,
        "Person": agents,
        "Agent_Team_Member": agents,
        "Agent_Team": agents.select(pl.col("AgentTeamID").unique()).with_columns(
            EnterpriseName=pl.format("Team {}", "AgentTeamID")
        ),
        "Call_Type": call_types,
        "Skill_Group": call_types.select(
            pl.col("EnterpriseName") + "_SG", SkillTargetID=pl.col("CallTypeID") + 1000
        ),
        "Reason_Code": pl.DataFrame({"ReasonCodeID": 1, "ReasonCode": 20, "ReasonText": "Break"}),
    }
    return ScriptedHds(tables, _compute_expected(calls, events))


def _draw_calls(call_count, start_ts, seconds, seed):
    random, index = np.random.default_rng(seed), np.arange(call_count)
    pool_size = ceil(call_count * _MAX_CALL_SECONDS / seconds)
    ranges = {
        "menu": (5, 30),
        "queue": (6, 120),
        "ring": (2, 10),
        "talk": (20, 400),
        "hold": (-40, 40),
        "work": (0, 30),
        "second_talk": (20, 300),
        "call_type": (5001, 5004),
        "ani": (5_550_100_000, 5_550_200_000),
    }
    calls = pl.DataFrame(
        {
            "scenario": random.choice(
                [*_SCENARIO_SHARES], call_count, p=[*_SCENARIO_SHARES.values()]
            ),
            "index": index,
            "start": start_ts + index * seconds // call_count,
            "agent": 10_001 + index % pool_size,
            "second_agent": 10_001 + pool_size + index % pool_size,
            **{name: random.integers(*bounds, call_count) for name, bounds in ranges.items()},
        }
    )
    is_short, is_requeried = _SCENARIO == "short", _SCENARIO == "requeried"
    calls = calls.with_columns(
        menu=pl.when(is_short).then(0).otherwise("menu"),
        queue=pl.when(is_short).then(3).otherwise("queue"),
        hold=pl.when(_SCENARIO == "warm_transfer").then(25).otherwise(pl.col("hold").clip(0)),
        is_answered=_SCENARIO.is_in(["answered", "requeried", "routed_transfer", "warm_transfer"]),
    )
    # A requery has a missed ring of 12 seconds, and then 8 more in the queue.
    ring_at = _START + pl.col("menu") + pl.col("queue") + 20 * is_requeried
    return calls.with_columns(ring_at=ring_at), 2 * pool_size


def _script_calls(calls):
    ring_at, is_answered = pl.col("ring_at"), pl.col("is_answered")
    dequeued_at = _START + pl.col("menu") + pl.col("queue")
    release = ring_at + pl.sum_horizontal("ring", "talk", "hold")
    is_routed, is_requeried = _SCENARIO != "outbound", _SCENARIO == "requeried"
    is_given_up = _SCENARIO.is_in(["abandoned", "short"])
    is_rerouted, is_consulted = _SCENARIO == "routed_transfer", _SCENARIO == "warm_transfer"
    day = (_START - 5 * 3600) // 86_400 + 134_774
    calls = calls.with_columns(
        RouterCallKeyDay=day * is_routed,
        RouterCallKey=(pl.col("index") - pl.col("index").min().over(day) + 201) * is_routed,
        CallTypeID=pl.when(is_routed).then("call_type"),
        ANI=pl.col("ani").cast(pl.String),
        DNIS=pl.lit("8000"),
        MRDomainID=1,
    )
    common_columns = (
        "RouterCallKeyDay",
        "RouterCallKey",
        "CallTypeID",
        "ANI",
        "DNIS",
        "MRDomainID",
    )
    legs = []

    def add_legs(condition, call_type, disposition, start, agent=None, flag=1, **values):
        rows = calls.filter(condition).select(
            *common_columns,
            start=start,
            RouterCallKeySequenceNumber=len(legs),
            ICRCallKey=pl.col("index") * 16 + len(legs),
            PeripheralID=5000 if agent else 5001,
            PeripheralCallType=call_type,
            CallDisposition=disposition,
            CallDispositionFlag=flag,
            AgentSkillTargetID=pl.col(agent) if agent else pl.lit(None, pl.Int64),
            SkillGroupSkillTargetID=pl.col("CallTypeID") + 1000
            if agent
            else pl.lit(None, pl.Int64),
            **dict.fromkeys(PHASES, 0) | values,
        )
        legs.append(rows.with_columns(Duration=pl.sum_horizontal(PHASES)))

    call_end = (
        pl.when(is_given_up)
        .then(ring_at)
        .when(~is_answered)
        .then(ring_at + pl.col("ring"))
        .otherwise(
            release + (is_rerouted | is_consulted) * pl.col("second_talk") + is_rerouted * (15 + 4)
        )
    )
    handling = {"TalkTime": "talk", "HoldTime": "hold", "WorkTime": "work"}
    second_handling = {"TalkTime": "second_talk", "WorkTime": 20}
    vru_disposition = pl.when(is_given_up).then(2).otherwise(13)
    disposition = pl.when(is_rerouted).then(28).when(is_consulted).then(29).otherwise(13)
    add_legs(is_routed, 42, 13, _START, TalkTime=call_end - _START)
    add_legs(is_routed, 43, vru_disposition, _START, DelayTime="menu", LocalQTime="queue")
    add_legs(is_requeried, 2, 19, dequeued_at, "second_agent", flag=6, RingTime=12)
    add_legs(is_requeried, 43, 13, dequeued_at + 12, LocalQTime=8)
    add_legs(_SCENARIO == "abandoned_ringing", 2, 3, ring_at, "agent", flag=2, RingTime="ring")
    add_legs(is_answered, 2, disposition, ring_at, "agent", RingTime="ring", **handling)
    add_legs(is_rerouted, 43, 13, release, LocalQTime=15)
    add_legs(is_rerouted, 2, 13, release + 15, "second_agent", RingTime=4, **second_handling)
    add_legs(is_consulted, 13, 13, release - 25, "second_agent", RingTime=5, TalkTime=20)
    add_legs(is_consulted, 4, 13, release, "second_agent", **second_handling)
    add_legs(~is_routed, 9, 14, _START, "agent", DelayTime="ring", **handling)
    requests = [
        calls.filter(is_routed).select(
            *common_columns,
            "start",
            end=ring_at,
            RouterCallKeySequenceNumber=0,
            RouterQueueTime=pl.col("queue") + 8 * is_requeried,
            RouterErrorCode=448 * is_given_up,
            Label=pl.when(~is_given_up).then(pl.lit("4000")),
        ),
        calls.filter(is_rerouted).select(
            *common_columns,
            start=release,
            end=release + 15,
            RouterCallKeySequenceNumber=6,
            RouterQueueTime=15,
            RouterErrorCode=0,
            Label=pl.lit("4001"),
        ),
    ]
    return (
        pl.concat(legs, how="vertical_relaxed").with_columns(end=_START + pl.col("Duration")),
        pl.concat(requests, how="vertical_relaxed").rename({"DNIS": "DialedNumberString"}),
    )


def _script_shifts(agent_ids, start_ts, seconds):
    """Each shift has a break of 900 seconds, which is cut into two rows."""
    shift_starts = range(start_ts, start_ts + seconds + _MAX_CALL_SECONDS, _SHIFT_SECONDS)
    shifts = agent_ids.to_frame().join(pl.DataFrame({"start": shift_starts}), how="cross")
    length, break_start = _SHIFT_SECONDS - 60, 3000 + pl.col("SkillTargetID") % 1000
    events = ((1, 0, 0, 0), (3, break_start + 600, 600, 20), (3, break_start + 900, 300, 20))
    return pl.concat(
        (
            shifts.with_columns(
                end=_START + offset, Event=event, Duration=duration, ReasonCode=reason, MRDomainID=1
            )
            for event, offset, duration, reason in (*events, (2, length, length, 0))
        ),
        how="vertical_relaxed",
    )


def _compute_expected(calls, events):
    is_answered, is_rerouted = pl.col("is_answered"), _SCENARIO == "routed_transfer"
    wait = pl.col("ring_at") + pl.col("ring") - _START - pl.col("menu")
    call_types = (
        calls.filter(_SCENARIO != "outbound")
        .group_by(pl.col("call_type").replace_strict(CALL_TYPE_NAMES))
        .agg(
            CallsOffered=pl.len() + is_rerouted.sum(),
            CallsAnswered=is_answered.sum() + is_rerouted.sum(),
            AnswerWaitTime=wait.filter(is_answered).sum() + 19 * is_rerouted.sum(),
            TotalCallsAband=_SCENARIO.str.starts_with("abandoned").sum(),
            RouterCallsAbandToAgent=(_SCENARIO == "abandoned_ringing").sum(),
            ShortCalls=(_SCENARIO == "short").sum(),
            CallsRequeried=(_SCENARIO == "requeried").sum(),
        )
    )
    agent_times = [
        calls.filter(is_answered | (_SCENARIO == "outbound")).select(
            "agent", ENGAGE_TIME="talk", HOLD_TIME="hold", WRAP_TIME="work"
        ),
        calls.filter(_SCENARIO.str.ends_with("transfer")).select(
            agent="second_agent", ENGAGE_TIME="second_talk", WRAP_TIME=20
        ),
        events.select(
            agent="SkillTargetID",
            ACTIVE_TIME=pl.col("Duration") * (pl.col("Event") == 2),
            NOT_READY_TIME=pl.col("Duration") * (pl.col("Event") == 3),
        ),
    ]
    agents = pl.concat(agent_times, how="diagonal_relaxed").group_by("agent").sum()
    return {
        "interactions": len(calls),
        "call_type": {row.pop("call_type"): row for row in call_types.to_dicts()},
        "agent": {f"agent{row.pop('agent')}": row for row in agents.to_dicts()},
    }
