"""The interval tables for every source, and however the data arrives, is purged or is removed."""

import json
from datetime import date, datetime
from functools import partial

import dagster as dg
import pytest

from infomart_assets.aggregate.ucce import jobs
from infomart_assets.model.ucce import tables
from infomart_assets.model.ucce.dependencies import INPUTS
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.jobs.source_removal import remove_source
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.purge import purge_table
from infomart_assets.simulator.centre import Centre
from resources.windows import ALL_TIME, DAY
from tests.support.agents import AgentIdb
from tests.support.cloud_records import build_contact, build_conversation, build_participant
from tests.support.definitions import build_mart_definitions
from tests.support.files import load_content
from tests.support.growing_idb import GrowingIdb
from tests.support.intervals import (
    add_answered_call,
    advance_watermark,
    assert_calls_balance,
    parse_clock,
    query_intervals,
)
from tests.support.marts import build_mart, create_mart, query_rows, query_value
from tests.support.postgres import execute_sql
from tests.support.scripted import T0
from tests.support.sites import set_heartbeats

pytestmark = pytest.mark.slow

CENTRE = Centre.from_volume(calls=300, days=2, seed=11, first_day=date(2026, 3, 28))
ZONE, CLOSED = "Europe/Paris", CENTRE.get_day_start(3)
MAPPING = """
[columns]
start = "When"
queue = "Line"
agent = "Who"
wait = "Wait"
talk = "Talk"
"""


def load_calls(mart, *lines):
    (mapping := mart.home.parent / "mapping.toml").write_text(MAPPING)
    content = "\n".join(["When,Line,Who,Wait,Talk", *lines])
    load_content(mart, content, "calls", mapping_path=mapping, source="table")


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated")
    idb = GrowingIdb(directory, CENTRE)
    set_heartbeats(idb.advance_to(), CLOSED)
    return build_mart(directory / "mart", idb.path, zone=ZONE)


def test_daily_totals_reconcile_with_ag2_queue(simulated):
    mart = simulated
    assert_calls_balance(mart)
    sum_both = "SUM({0} + CONSULT_{0})".format
    raa_query = f"""
        SELECT RESOURCE_KEY, CAST(CAL_DATE AS DATE), {sum_both("ENTERED")},
               {sum_both("ACCEPTED_AGENT")},
               {sum_both("ABANDONED")}, {sum_both("ABANDONED_INVITE")}, {sum_both("REDIRECTED")},
               {sum_both("CLEARED")} + {sum_both("ROUTED_OTHER")} + {sum_both("STOPPED")}
        FROM AG2_QUEUE_DAY JOIN DATE_TIME USING (DATE_TIME_KEY) GROUP BY 1, 2 ORDER BY 1, 2"""
    ucce_query = """
        SELECT RESOURCE_KEY, CAST(DateTime AS DATE), SUM(RouterCallsOffered),
               SUM(RouterCallsAnswered), SUM(RouterCallsAbandQ + RouterCallsAbandDequeued),
               SUM(RouterCallsAbandToAgent), SUM(RouterCallsRedirected), SUM(RouterCallsDequeued)
        FROM Skill_Group_Interval JOIN Skill_Group USING (SkillTargetID)
        GROUP BY 1, 2 HAVING SUM(RouterCallsOffered) > 0 ORDER BY 1, 2"""
    assert len(query_rows(mart, raa_query)) > 20
    assert query_rows(mart, ucce_query) == query_rows(mart, raa_query)


def test_an_agents_states_fill_its_logins_in_every_group(simulated):
    mart = simulated
    logins = "SELECT RESOURCE_KEY, SUM(ACTIVE_TIME) FROM AG2_I_SESS_STATE_DAY GROUP BY 1 ORDER BY 1"
    ucce_query = "SELECT SkillTargetID, SUM(LoggedOnTime) FROM Agent_Interval GROUP BY 1 ORDER BY 1"
    assert query_rows(mart, ucce_query) == query_rows(mart, logins)
    states = """AvailTime + NotReadyTime + ReservedStateTime + HoldTime + WorkReadyTime
                + WorkNotReadyTime + BusyOtherTime + TalkInTime + TalkOutTime + TalkOtherTime
                + TalkAutoOutTime"""
    fits = f"SELECT DISTINCT LoggedOnTime = {states} FROM Agent_Skill_Group_Interval"
    assert query_rows(mart, f"{fits} WHERE MRDomainID = 1") == [(True,)]


def test_open_work_is_carried_and_a_late_end_restates_it(tmp_path):
    idb, path = AgentIdb(), tmp_path / "idb.db"
    idb.add_login("A", 0, None, "notready 0")
    idb.add_call("mail", 2, 60, None, MEDIATYPE=2)
    idb.add_party("mail", "Q1", "waits 60", None)
    idb.tables["G_PARTY_HISTORY"].pop()
    advance_watermark(idb, parse_clock("10:10"))
    mart = build_mart(tmp_path / "mart", idb.write(path))
    columns = "CallsOffered CallsCarriedIn CallsCarriedOut ErrorCount"
    waiting = {"CallsCarriedIn": 1, "CallsCarriedOut": 1}
    expected = {"Q1 09:00": {"CallsOffered": 1, "CallsCarriedOut": 1}, "Q1 09:30": waiting}
    assert query_intervals(mart, "Call_Type_Interval", columns) == expected

    advance_watermark(idb, parse_clock("11:10"))
    idb.write(path)
    run_cycle(mart)
    later = dict.fromkeys(("Q1 10:00", "Q1 10:30"), waiting)
    assert query_intervals(mart, "Call_Type_Interval", columns) == expected | later
    assert query_intervals(mart, "Agent_Interval", "NotReadyTime", by="") == {
        "A": {"NotReadyTime": 7200}
    }

    for table in ("G_CALL", "G_PARTY", "G_LOGIN_SESSION", "GX_SESSION_ENDPOINT"):
        idb.tables[table][-1]["TERMINATED_TS"] = T0 + parse_clock("09:40")
    idb.write(path)
    run_cycle(mart)
    expected["Q1 09:30"] = {"CallsCarriedIn": 1, "ErrorCount": 1}
    assert query_intervals(mart, "Call_Type_Interval", columns) == expected
    assert query_intervals(mart, "Agent_Interval", "NotReadyTime", by="") == {
        "A": {"NotReadyTime": 2400}
    }


def test_every_kind_of_file_gives_the_same_intervals_until_it_is_removed(mart):
    """Field case 6: after a minute in a queue, talk from 09:55 to 10:35."""
    entered, answer, end = map(parse_clock, ("09:54", "09:55", "10:35"))
    log = (
        (entered, "NONE|ENTERQUEUE||555|1"),
        (answer, "ann|CONNECT|60|x|0"),
        (end, "ann|COMPLETECALLER|60|2400|1"),
    )
    load_content(mart, "".join(f"{T0 + at}|1|asterisk|{line}\n" for at, line in log), "asterisk")
    record = build_contact("one", "connect", entered, answer, "bob", 2400)
    load_content(mart, json.dumps(record), "amazon-connect")
    parts = (
        build_participant(
            "acd", "cloud", ("interact", entered, answer), disconnect_type="transfer"
        ),
        build_participant("agent", "cy@cloud", ("interact", answer, end)),
    )
    load_content(mart, json.dumps(build_conversation("one", end, *parts)), "genesys-cloud")
    load_calls(mart, "2026-03-02 09:54,table,dee,60,2400")
    run_cycle(mart)

    def build_expected(*queues):
        queue_rows = {
            "09:30": {"RouterCallsOffered": 1, "CallsAnswered": 1, "TalkInTime": 300},
            "10:00": {"TalkInTime": 1800},
            "10:30": {"CallsHandled": 1, "TalkInTime": 300},
        }
        return {f"{queue} {time}": row for queue in queues for time, row in queue_rows.items()}

    columns = "RouterCallsOffered CallsAnswered CallsHandled TalkInTime"
    queues = ("asterisk", "connect", "cloud", "table")
    assert query_intervals(mart, "Skill_Group_Interval", columns) == build_expected(*queues)
    assert query_intervals(mart, "Call_Type_Interval", "HandleTime AnswerWaitTime", by="") == (
        {queue: {"HandleTime": 2400, "AnswerWaitTime": 60} for queue in queues}
    )
    assert_calls_balance(mart)

    remove_source(mart, "table")
    run_cycle(mart)
    assert query_intervals(mart, "Skill_Group_Interval", columns) == build_expected(*queues[:3])
    assert query_value(mart, "SELECT COUNT(*) FROM Call_Type WHERE EnterpriseName = 'table'") == 0


def test_a_member_of_a_queue_staffs_its_skill_group_for_just_that_time(mart):
    """Ann is in P from 0:10 to 1:50. She is in Q from 0:20 to 0:40 and from 0:45 to 0:58, and talks
    to its caller from 0:55 to 1:05. The logins are loaded last.
    """
    call = {55: "Q|NONE|ENTERQUEUE|", 55.1: "Q|Ann|CONNECT|0", 65: "Q|Ann|COMPLETEAGENT|0|600"}
    ends = {40: "Q|Ann|REMOVEMEMBER|", 58: "Q|Ann|REMOVEMEMBER|", 110: "P|Ann|REMOVEMEMBER|"}
    logins = {10: "P|Ann|ADDMEMBER|", 20: "Q|Ann|ADDMEMBER|", 45: "Q|Ann|ADDMEMBER|"}
    for part in (call | ends, logins):
        log = (f"{T0 + 60 * int(minute)}|1|{line}\n" for minute, line in part.items())
        load_content(mart, "".join(log), "asterisk")
        run_cycle(mart)
    staffed = """SELECT EnterpriseName, LIST(LoggedOnTime // 60 ORDER BY DateTime),
                        LIST(AvailTime // 60 ORDER BY DateTime), SUM(BusyOtherTime)
                 FROM Skill_Group_Interval JOIN Skill_Group USING (SkillTargetID)
                 WHERE SkillTargetID > 0 GROUP BY 1 ORDER BY 1"""
    assert query_rows(mart, staffed) == [
        ("P", [20, 30, 30, 20], [20, 25, 25, 20], 600),
        ("Q", [10, 25, 5], [10, 20, 0], 0),
    ]


def test_a_call_that_comes_back_to_a_call_type_is_offered_to_it_again(mart):
    """Each queue times out after 100 seconds, except the last, which answers after 10."""
    log = []
    for call, queues in enumerate(("PQP", "RSRT", "UU")):
        for index, queue in enumerate(queues):
            log.append(f"{T0 + 100 * index}|{call}|{queue}|NONE|ENTERQUEUE||555|1")
            log.append(f"{T0 + 100 * index + 100}|{call}|{queue}|NONE|EXITWITHTIMEOUT|1|1|100")
        log[-1] = f"{T0 + 100 * index + 10}|{call}|{queue}|{call}|CONNECT|10|x|0"
        log.append(f"{T0 + 100 * index + 70}|{call}|{queue}|{call}|COMPLETECALLER|10|60|1")
    load_content(mart, "\n".join(log), "asterisk")
    run_cycle(mart)
    counts = """SELECT EnterpriseName, CallsOffered, OverflowOut, AnswerWaitTime, ServiceLevel
                FROM Call_Type_Interval JOIN Call_Type USING (CallTypeID) ORDER BY 1"""
    assert query_rows(mart, counts) == [
        ("P", 2, 1, 10, 0.5),
        ("Q", 1, 1, 0, 0),
        ("R", 2, 2, 0, 0),
        ("S", 1, 1, 0, 0),
        ("T", 1, 0, 10, 1),
        ("U", 1, 0, 110, 0),
    ]
    assert_calls_balance(mart)


@pytest.mark.parametrize(
    ("zone", "expected"),
    [
        ("Europe/London", [("01:30", -60), ("01:30", 0)]),
        ("Asia/Kathmandu", [("06:00", -345), ("07:00", -345)]),
    ],
)
def test_intervals_follow_the_local_clock(tmp_path, zone, expected):
    mart = create_mart(tmp_path / "mart", zone)
    load_calls(mart, *(f"2024-10-27T0{hour}:30:00Z,Q,ann,5,60" for hour in (0, 1)))
    run_cycle(mart)
    stamps = "SELECT DateTime, TimeZone FROM Call_Type_Interval ORDER BY DATE_TIME_KEY"
    assert query_rows(mart, stamps) == [
        (datetime.fromisoformat(f"2024-10-27 {time}"), minutes) for time, minutes in expected
    ]


def test_purged_facts_leave_their_intervals_and_postgres_serves_them(tmp_path, postgres, caplog):
    idb, url = AgentIdb(), postgres.create_database()
    for day in range(4):
        add_answered_call(idb, "Q1", day * DAY, day * DAY + 25, day * DAY + 60)
    # This call spans the purge cutoff, so it is purged although the next day's first row counts it.
    add_answered_call(
        idb,
        "Q2",
        DAY + parse_clock("23:50"),
        DAY + parse_clock("23:51"),
        DAY + parse_clock("24:10"),
    )
    advance_watermark(idb, 4 * DAY)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"), database=url)
    with JobRun(mart, "purge") as job:
        for table in INPUTS:
            job.transact(partial(purge_table, table=table, before=T0 + DAY + parse_clock("24:00")))
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_RESOURCE_FACT") == 2
    mart.set_option("ucce", "service-level-threshold", "30")
    run_cycle(mart)
    assert "Intervals before 2026-03-04 00:30 UTC were not rebuilt" in caplog.text
    levels = "SELECT ServiceLevel FROM cisco.Call_Type_Interval ORDER BY DateTime"
    assert (
        execute_sql(url, levels)
        == query_rows(mart, levels)
        == [(0,), (0,), (0,), (None,), (1,), (1,)]
    )
    for view in (
        view for view in mart.catalog.views if (view.qualified or "").startswith("cisco.")
    ):
        query = f"SELECT COUNT(*) FROM {view.qualified}"
        assert execute_sql(url, query) == query_rows(mart, query), view.name


def test_a_partition_rebuilds_its_day_and_is_checked(tmp_path):
    mart = create_mart(tmp_path / "mart")
    load_calls(mart, "2026-03-02 09:00,Q,ann,5,60", "2026-03-03 09:00,Q,ann,5,60")
    run_cycle(mart)
    table = tables.CALL_TYPE_INTERVAL
    with JobRun(mart, jobs.JOB) as job:
        job.transact(
            lambda transaction: transaction.replace_window(table, ALL_TIME, table.create_empty())
        )
    definitions = build_mart_definitions(mart)
    result = dg.materialize(
        [*definitions.assets, *definitions.asset_checks],
        resources=definitions.resources,
        selection=[table.name],
        partition_key="2026-03-03",
    )
    checked = {check.check_name: check.passed for check in result.get_asset_check_evaluations()}
    assert checked == {"unique_key": True, "books_balance": True}
    assert query_intervals(mart, "Call_Type_Interval", "CallsOffered", "%d") == {
        "Q 03": {"CallsOffered": 1}
    }
