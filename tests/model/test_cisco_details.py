"""Cisco's detail tables, derived from the facts of other sources, and the `t_` spellings."""

from datetime import date, datetime

import polars as pl
import pytest

from infomart_assets.model.ucce.realtime_tables import AGENT_REAL_TIME
from infomart_assets.runtime.realtime_files import get_realtime_path
from infomart_assets.runtime.sql import execute_query, query_frame
from infomart_assets.serving.publish.aliases import update_aliases
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from tests.support.agents import AgentIdb
from tests.support.cli import invoke_cli
from tests.support.intervals import advance_watermark
from tests.support.marts import build_mart, query_rows
from tests.support.postgres import PASSWORD, execute_sql
from tests.support.scripted import INBOUND, INTERNAL
from tests.support.voice_flows import FLOWS

pytestmark = pytest.mark.slow

DETAIL_VIEWS = (
    "Termination_Call_Detail",
    "Route_Call_Detail",
    "Agent_Event_Detail",
    "Agent_Logout",
)
LEGS = {
    # PeripheralCallType, CallDisposition, CallDispositionFlag, NetQTime, and Duration's six parts.
    "answered_from_a_queue": [(2, 13, 1, 5, 0, 0, 3, 52, 0, 9)],
    "abandoned_in_a_queue": [(43, 2, 2, 0, 0, 30, 0, 0, 0, 0)],
    "abandoned_while_ringing": [(2, 3, 2, 5, 0, 0, 7, 0, 0, 0)],
    "customer_leaves_on_hold": [(2, 6, 1, 5, 0, 0, 3, 12, 40, 0)],
    "no_answer_then_rerouted": [(2, 19, 5, 5, 0, 0, 10, 0, 0, 0), (2, 13, 1, 2, 0, 0, 1, 32, 0, 0)],
    "two_step_transfer": [
        (2, 29, 1, 5, 0, 0, 3, 12, 20, 0),
        (12, 29, 1, 0, 4, 0, 0, 16, 0, 0),
        (4, 13, 1, 0, 0, 0, 4, 66, 0, 0),
    ],
    "single_step_transfer_of_a_transfer": [
        (2, 28, 1, 5, 0, 0, 3, 12, 0, 0),
        (4, 28, 1, 0, 0, 0, 2, 8, 0, 0),
        (4, 13, 1, 4, 0, 0, 1, 25, 0, 0),
    ],
    "outbound": [(9, 13, 1, 0, 6, 0, 0, 24, 0, 0)],
    "outbound_unanswered": [(9, 10, 4, 0, 20, 0, 0, 0, 0, 0)],
    "direct": [(6, 13, 1, 0, 0, 0, 4, 16, 0, 0)],
}


@pytest.fixture(scope="module")
def scripted(postgres, tmp_path_factory):
    """Every voice flow and one shift, from 04:00 on 2 March in New York."""
    directory, idb = tmp_path_factory.mktemp("flows"), AgentIdb()
    for name, (script, _, _) in FLOWS.items():
        script(idb, name)
    for call in idb.tables["G_CALL"]:
        call["CALLANI"] = "+14155550123" if call["CALLID"] == "direct" else "+14155550199"
    session = idb.add_login("eve", 0, 3000, "ready 0, notready 100, ready 1000")
    idb.add_reason(session, "Break", 100, 400)
    idb.add_reason(session, "Lunch", 400, 900)
    advance_watermark(idb, 7200)
    url = postgres.create_database()
    options = {
        "ucce-call-type-5001.devices": "Q2",
        "ucce-skill-group-5100.queues": "Q1",
        "ucce-skill-group-5100.agents": "A,B",
        "ucce-skill-group-5200.agents": "A",
    }
    mart = build_mart(
        directory / "mart",
        idb.write(directory / "idb.db"),
        zone="America/New_York",
        database=url,
        options=options,
    )
    return mart, url


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated")
    centre = Centre.from_volume(calls=400, days=1, seed=2, first_day=date(2026, 3, 2))
    write_idb(f"sqlite:///{directory}/idb.db", centre)
    return build_mart(directory / "mart", directory / "idb.db")


@pytest.mark.parametrize("flow", LEGS)
def test_a_flow_has_its_legs(scripted, flow):
    legs = query_rows(
        scripted[0],
        f"""SELECT PeripheralCallType, CallDisposition, CallDispositionFlag, NetQTime, DelayTime,
                   LocalQTime, RingTime, TalkTime, HoldTime, WorkTime
            FROM Termination_Call_Detail WHERE CallGUID = '{flow}'
            ORDER BY RouterCallKeySequenceNumber""",
    )
    assert legs == LEGS[flow]


def test_a_leg_has_ciscos_times_and_keys(scripted):
    rows = query_rows(
        scripted[0],
        """SELECT t.DateTime, t.TimeZone, StartDateTimeUTC, Duration, RouterCallKeyDay,
                  r.DateTime, RouterQueueTime, SkillGroupSkillTargetID, PeripheralName
           FROM t_Termination_Call_Detail t
           JOIN cisco.Route_Call_Detail r USING (RouterCallKeyDay, RouterCallKey)
           JOIN t_Agent ON SkillTargetID = AgentSkillTargetID
           WHERE CallGUID = 'answered_from_a_queue'""",
    )
    end, start = (
        datetime.fromisoformat("2026-03-02 04:01:09"),
        datetime.fromisoformat("2026-03-02 09:00:05"),
    )
    assert rows == [
        (end, 300, start, 64, 155288, datetime.fromisoformat("2026-03-02 04:00:05"), 5, 5100, "A")
    ]
    unrouted = "SELECT RouterCallKey, CallTypeID FROM Termination_Call_Detail WHERE CallGUID = "
    assert query_rows(scripted[0], f"{unrouted}'outbound'") == [(0, None)]


def test_a_not_ready_state_has_one_event_for_each_reason(scripted):
    events = query_rows(
        scripted[0],
        """SELECT Event, strftime(DateTime, '%H:%M:%S'), Duration, ReasonText
           FROM Agent_Event_Detail JOIN Agent USING (SkillTargetID)
           LEFT JOIN t_Reason_Code USING (ReasonCode)
           WHERE PeripheralName = 'eve' ORDER BY DateTime""",
    )
    assert events == [
        (1, "04:00:00", 0, None),
        (3, "04:06:40", 300, "Break"),
        (3, "04:15:00", 500, "Lunch"),
        (3, "04:16:40", 100, None),
        (2, "04:50:00", 3000, None),
    ]
    assert query_rows(scripted[0], "SELECT LogoutDateTime, LoginDuration FROM Agent_Logout") == [
        (datetime.fromisoformat("2026-03-02 04:50"), 3000)
    ]


@pytest.mark.parametrize(
    ("detail_sql", "interval_sql"),
    [
        (
            """SELECT CallTypeID, COUNT(*), SUM(TalkTime), SUM(TalkTime + HoldTime + WorkTime)
               FROM Termination_Call_Detail WHERE CallDispositionFlag = 1
               AND AgentSkillTargetID IS NOT NULL AND CallTypeID IS NOT NULL AND {}""",
            """SELECT CallTypeID, SUM(CallsHandled), SUM(TalkTime), SUM(HandleTime)
               FROM Call_Type_Interval WHERE CallsHandled > 0 AND {}""",
        ),
        (
            """SELECT CallTypeID, COUNT(*), SUM(TimeToAband) FROM Termination_Call_Detail
               WHERE CallDispositionFlag = 2 AND CallTypeID IS NOT NULL AND {}""",
            """SELECT CallTypeID, SUM(TotalCallsAband), SUM(CTDelayAbandTime)
               FROM Call_Type_Interval WHERE TotalCallsAband > 0 AND {}""",
        ),
        (
            """SELECT SkillGroupSkillTargetID, COUNT(*) FROM Termination_Call_Detail
               WHERE CallDisposition = 19 AND {}""",
            """SELECT SkillGroupSkillTargetID, SUM(RedirectNoAnsCalls)
               FROM Agent_Skill_Group_Interval WHERE RedirectNoAnsCalls > 0 AND {}""",
        ),
    ],
)
def test_the_legs_add_up_to_the_interval_tables(simulated, detail_sql, interval_sql):
    closed = "DateTime < (SELECT MAX(DateTime) FROM Call_Type_Interval)"
    actual, expected = (
        query_rows(simulated, f"{sql.format(closed)} GROUP BY 1 ORDER BY 1")
        for sql in (detail_sql, interval_sql)
    )
    assert actual == expected != []


def test_an_agent_on_a_call_is_busy_in_its_other_skill_groups(scripted):
    mart, _ = scripted
    keys = dict(query_rows(mart, "SELECT PeripheralName, SkillTargetID FROM Agent"))
    agents = pl.DataFrame(
        [(keys["A"], 1, 4, 5100, 1), (keys["B"], 1, 3, None, 0)],
        ["SkillTargetID", "MRDomainID", "AgentState", "SkillGroupSkillTargetID", "CallsInProgress"],
        orient="row",
    )
    path = get_realtime_path(mart.home, AGENT_REAL_TIME)
    path.parent.mkdir(exist_ok=True)
    AGENT_REAL_TIME.conform(agents).write_parquet(path)
    assert query_rows(
        mart,
        """SELECT PeripheralName, SkillGroupSkillTargetID, AgentState, CallsInProgress
           FROM t_Agent_Skill_Group_Real_Time JOIN Agent USING (SkillTargetID) ORDER BY 1, 2""",
    ) == [("A", -2, 7, 0), ("A", 5100, 4, 1), ("A", 5200, 7, 0), ("B", -2, 3, 0), ("B", 5100, 3, 0)]


def test_every_table_has_both_spellings_with_the_same_columns(mart):
    columns = query_frame(
        mart,
        """SELECT table_name, column_name FROM information_schema.columns
           WHERE table_schema = 'cisco'""",
    )
    is_prefixed = pl.col("table_name").str.starts_with("t_")
    prefixed = columns.filter(is_prefixed).with_columns(pl.col("table_name").str.strip_prefix("t_"))
    assert set(columns.filter(~is_prefixed).rows()) <= set(prefixed.rows())
    assert {
        ("Call_Type_Interval", "ServiceLevel"),
        ("Skill_Group", "BaseSkillTargetID"),
        ("Agent_Skill_Group_Real_Time", "AgentState"),
        ("Agent_Desk_Settings", "AgentDeskSettingsID"),
        *(
            (table, column)
            for table in ("Skill_Group_Interval", "Agent_Skill_Group_Interval")
            for column in (
                "TalkPreviewTime",
                "AgentTerminatedCalls",
                "InternalCallsOnHold",
                "ConsultOutCalls",
            )
        ),
    } <= set(prefixed.rows())


@pytest.mark.parametrize("name", [*DETAIL_VIEWS, "t_Call_Type_Interval", "t_Skill_Group_Interval"])
def test_postgresql_has_the_same_rows(scripted, name):
    mart, url = scripted
    with execute_query(mart, f"SELECT * FROM {name}") as rows:
        names, expected = ", ".join(rows.columns), rows.fetchall()
    assert expected
    actual = execute_sql(url, f"SELECT {names} FROM cisco.{name}")
    assert sorted(actual, key=repr) == sorted(expected, key=repr)


def test_a_tenant_reads_only_its_own_details(scripted, tmp_path):
    mart, url = scripted
    (tmp_path / "aliases.ss").write_text(
        """(aliases-for-account name: "details_101" password: "pw" tenant: 101)
           (aliases-for-account name: "details_102" password: "pw" tenant: 102)"""
    )
    update_aliases(mart, tmp_path / "aliases.ss")
    owner_url, other_url = (
        url.replace(f"tester:{PASSWORD}", f"details_{tenant}:pw") for tenant in (101, 102)
    )
    for name in (*DETAIL_VIEWS, "Call_Type WHERE CallTypeID > 0", "Agent WHERE SkillTargetID > 0"):
        count = f"SELECT COUNT(*) FROM t_{name}"
        assert execute_sql(owner_url, count) == query_rows(mart, count) != [(0,)], name
        assert execute_sql(other_url, count) == [(0,)], name
    for name in ("Agent_Skill_Group_Real_Time", "RESOURCE_GI2 WHERE RESOURCE_KEY > 0"):
        assert execute_sql(other_url, f"SELECT COUNT(*) FROM {name}") == [(0,)]
    assert execute_sql(other_url, "SELECT COUNT(*) FROM RELATIVE_RANGE") == [(14,)]


def test_forgetting_and_masking_reach_the_details(scripted):
    mart, url = scripted
    numbers = """SELECT ANI FROM Termination_Call_Detail WHERE ANI LIKE '+%'
                 UNION SELECT ANI FROM Route_Call_Detail WHERE ANI LIKE '+%'"""
    assert len(execute_sql(url, numbers)) == 2
    invoke_cli(mart.home, "forget", "+14155550123", "--yes")
    assert query_rows(mart, numbers) == execute_sql(url, numbers) == [("+14155550199",)]
    invoke_cli(mart.home, "option", "set", "infomart.masked-caller-digits", "4", "--yes")
    assert query_rows(mart, numbers) == execute_sql(url, numbers) == [("+1415555xxxx",)]


def test_the_agent_measures_count_holds_and_releases(tmp_path):
    idb = AgentIdb()
    # A ends the first call, and the customer the second.
    idb.add_party(idb.add_inbound("agent ends", 0, 22), "A", "rings 0, talks 4", 20)
    call = idb.add_call("customer ends", INBOUND, 100, 122)
    idb.add_party(call, "555", "talks 100", 120)
    idb.add_party(call, "A", "rings 100, talks 104", 122)
    call = idb.add_call("internal", INTERNAL, 200, 260)
    idb.add_party(call, "A", "dials 200, talks 205, holds 220, talks 227", 260)
    idb.add_party(call, "B", "rings 200, talks 205", 260)
    advance_watermark(idb, 7200)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    assert query_rows(
        mart,
        """SELECT CallsHandled, AgentTerminatedCalls, InternalCallsOnHold, InternalCallsOnHoldTime
           FROM Skill_Group_Interval""",
    ) == [(2, 1, 1, 7)]
