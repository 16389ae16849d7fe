"""Sessions, states and reasons of scripted logins, with their expected values."""

import json

import pytest

from infomart_assets.model.core.agent_activity import AGENT_ACTIVITY
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.gidb import G_LOGIN_SESSION
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.job_run import TRANSFORM, JobRun
from resources.errors import MartError
from resources.windows import Window
from tests.support.agents import (
    CHAT,
    EMAIL,
    OPEN_MEDIA,
    AgentIdb,
    query_reasons,
    query_sessions,
    query_states,
)
from tests.support.marts import build_mart, query_rows, query_value
from tests.support.scripted import T0

pytestmark = pytest.mark.slow

NOW = 200_000
"""The newest event of the scripted IDB."""


def build_idb():
    idb = AgentIdb()
    idb.add_login("plain", 0, 100, "ready 5, busy 20, wrap 50, ready 60, busy 60, off 100")

    two = idb.add_login("two", 0, 100, "ready 0, busy 20, ready 60")
    idb.add_endpoint(two, 10, 80, "ready 10, notready 40, ready 50, wrap 70", device=502)
    idb.add_login("relay", 0, 100, "ready 0")
    idb.add_login("relay", 90, 200, "notready 90", device=502)
    idb.add_login("relay", 200, 300, "ready 200")

    place = idb.add_login("media", 0, 500, "ready 0, busy 100", device=0, medium=CHAT)
    idb.add_endpoint(place, 50, 200, "ready 50", device=0, medium=EMAIL)
    idb.add_endpoint(place, 300, 400, "notready 310", device=0, medium=EMAIL)
    idb.add_endpoint(place, 0, 500, "ready 0", device=0, medium=OPEN_MEDIA, name="fax")
    idb.add_dnd(place, 150, 180, device=0)
    idb.add_dnd(idb.add_login("dnd", 0, 100, "ready 0"), 20, 30, device=501)

    # Each pause is logged for two queues and once for all, and the first is not ended in time.
    paused = idb.add_login("paused", 0, 5000, "ready 0")
    idb.add_endpoint(paused, 0, 5000)
    for _ in range(3):
        idb.add_states(paused, "notready 1000, notready 2800, ready 4600")
        idb.add_reason(paused, "Lunch", 1000, 4600)
        idb.add_reason(paused, "Training", 2800, 4600)
    endless = idb.add_login("endless", 0, 500, "notready 0, ready 100, notready 200")
    idb.add_reason(endless, "Break", 0, None)
    idb.add_reason(endless, "7", 50, 250, hardware=1)

    idb.add_login("night", 50_000, 150_000, "ready 50000", tenant=102)
    idb.add_login("stuck", 0, None, "ready 0, busy 1000")
    idb.add_login("restarted", 0, None, "ready 0")
    idb.add_login("restarted", 600, 900, "ready 600")
    idb.add_login("unrecorded", 0, None, "ready 0, off 700")
    idb.add_login("daylong", 0, None, "ready 0, notready 80000")
    idb.add_login("working", 0, None, f"ready 0, notready {NOW - 50}")
    idb.add_reason(idb.tables["G_LOGIN_SESSION"][-1], "Break", NOW - 50, None)
    idb.add_login("last", NOW - 10, NOW, f"ready {NOW - 10}")

    idb.add_states(idb.add_login("bare", 0, 100, medium=None), "ready 10")
    idb.add_login("backwards", 100, 50, "ready 100")
    idb.add_login("stepped", 0, 100, "ready 0, busy 50, wrap 45, ready 70, busy 900")
    idb.add_states({"LOGINSESSIONID": "a call's id"}, "wrap 10, off 20")

    party = idb.add_party(idb.add_inbound("call", 3290, 5700), "A", "rings 3295, talks 3300", 5700)
    login = idb.add_login("A", 0, 5760, "notready 0, ready 3295, busy 3295", PLACEID=77)
    idb.add_states(login, "wrap 5700", party=party)
    return idb


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("agents")
    return build_mart(directory / "mart", build_idb().write(directory / "idb.db"))


@pytest.fixture(scope="module")
def facts(built):
    return query_sessions(built), query_states(built)


CASES = {
    "plain Voice": (
        "0-100",
        "LoggedOnOnly 0-5, Ready 5-20, Busy 20-50, AfterCallWork 50-60, Ready 60-60, Busy 60-100",
    ),
    "two Voice": (
        "0-100",
        "Ready 0-20, Busy 20-40, NotReady 40-50, Busy 50-60, Ready 60-70, AfterCallWork 70-80,"
        " Ready 80-100",
    ),
    "relay Voice": ("0-200, 200-300", "Ready 0-90, NotReady 90-200, Ready 200-300"),
    "media Chat": ("0-500", "Ready 0-100, Busy 100-150, NotReady 150-180, Busy 180-500"),
    "media Email": (
        "50-200, 300-400",
        "Ready 50-150, NotReady 150-180, Ready 180-200, LoggedOnOnly 300-310, NotReady 310-400",
    ),
    "media fax": ("0-500", "Ready 0-150, NotReady 150-180, Ready 180-500"),
    "dnd Voice": ("0-100", "Ready 0-100"),
    "paused Voice": ("0-5000", "Ready 0-1000, NotReady 1000-4600, Ready 4600-5000"),
    "endless Voice": ("0-500", "NotReady 0-100, Ready 100-200, NotReady 200-500"),
    "night Voice": ("50000-150000", "Ready 50000-150000"),
    "stuck Voice": ("0-15400", "Ready 0-1000, Busy 1000-15400"),
    "restarted Voice": ("0-600, 600-900", "Ready 0-600, Ready 600-900"),
    "unrecorded Voice": ("0-700", "Ready 0-700"),
    "daylong Voice": ("0-86400", "Ready 0-80000, NotReady 80000-86400"),
    "working Voice": ("0-200000...", "Ready 0-199950, NotReady 199950-200000..."),
    "last Voice": ("199990-200000", "Ready 199990-200000"),
    "bare Voice": ("0-100", "LoggedOnOnly 0-10, Ready 10-100"),
    "stepped Voice": ("0-100", "Ready 0-45, AfterCallWork 45-50, Busy 50-70, Ready 70-100"),
    "A Voice": (
        "0-5760",
        "NotReady 0-3295, Ready 3295-3295, Busy 3295-5700, AfterCallWork 5700-5760",
    ),
}


@pytest.mark.parametrize("line", CASES)
def test_sessions_and_states(facts, line):
    assert tuple(actual.get(line) for actual in facts) == CASES[line]


def test_nothing_else_becomes_a_session(facts):
    assert facts[0].keys() == facts[1].keys() == CASES.keys()


def test_reasons(built):
    assert query_reasons(built) == {
        "paused Voice": "Lunch 1000-2800, Training 2800-4600",
        "endless Voice": "Break 0-100, hardware 7 50-100, hardware 7 200-250",
        "working Voice": "Break 199950-200000...",
    }


def test_facts_carry_their_logins_tenant(built):
    sql = """SELECT RESOURCE_NAME, TENANT_NAME FROM SM_RES_STATE_FACT JOIN TENANT USING (TENANT_KEY)
             JOIN RESOURCE_ USING (RESOURCE_KEY) WHERE TENANT_NAME <> 'Test'"""
    assert query_rows(built, sql) == [("night", "Tenant 102")]


def test_open_rows_end_at_the_placeholder(built):
    for table in ("SM_RES_SESSION_FACT", "SM_RES_STATE_FACT", "SM_RES_STATE_REASON_FACT"):
        assert (
            query_value(built, f"SELECT END_TS FROM {table} WHERE ACTIVE_FLAG = 1") == OPEN_END_TS
        )


def test_a_resource_fact_knows_its_place_and_the_state_before_it(built):
    sql = f"""SELECT PLACE_NAME, STATE_NAME, s.START_TS - {T0}
              FROM INTERACTION_RESOURCE_FACT f JOIN PLACE USING (PLACE_KEY)
              JOIN RESOURCE_STATE r ON r.RESOURCE_STATE_KEY = RES_PREVIOUS_SM_STATE_KEY
              JOIN SM_RES_STATE_FACT s ON SM_RES_STATE_FACT_KEY = RES_PREVIOUS_SM_STATE_FACT_KEY"""
    assert query_rows(built, sql) == [("Place 77", "Ready", 3295)]


def test_a_call_from_0955_to_1035_whose_wrap_up_only_a_logout_ends(built):
    sql = """SELECT STATE_NAME, STATE_ROLE, STATE_DESCRIPTOR, TOTAL_DURATION, LEAD_CLIP_DURATION,
                    TRAIL_CLIP_DURATION
             FROM IXN_RESOURCE_STATE_FACT
             JOIN INTERACTION_RESOURCE_STATE USING (INTERACTION_RESOURCE_STATE_KEY)
             ORDER BY IXN_RESOURCE_STATE_FACT_KEY"""
    assert query_rows(built, sql) == [
        ("Alert", "Receiver", "Inbound", 5, 5, 5),
        ("Connect", "Receiver", "Inbound", 2400, 300, 300),
        ("Wrap", "Receiver", "Inbound", 60, 60, 60),
    ]
    by_half_hour = "SELECT SUM(ENGAGE_TIME) FROM AG2_I_AGENT_SUBHR GROUP BY DATE_TIME_KEY // 1800"
    assert sorted(query_rows(built, by_half_hour)) == [(300,), (300,), (1800,)]


def test_priority_and_do_not_disturb_follow_the_options(tmp_path):
    options = {
        "gim-etl.sm-resource-state-priority": "BUSY, ACW, READY, NOT_READY",
        "gim-etl.factor-dnd-into-sm-resource-states": "true",
    }
    idb = AgentIdb()
    two = idb.add_login("two", 0, 100, "ready 0, busy 20, notready 60")
    idb.add_endpoint(two, 0, 100, "notready 0, wrap 40, notready 80", device=502)
    idb.add_dnd(idb.add_login("dnd", 0, 100), 20, 30, device=501)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"), options=options)
    assert query_states(mart) == {
        "two Voice": "Ready 0-20, Busy 20-60, AfterCallWork 60-80, NotReady 80-100",
        "dnd Voice": "LoggedOnOnly 0-20, NotReady 20-30, LoggedOnOnly 30-100",
    }
    with pytest.raises(MartError, match="each of ACW, NOT_READY, BUSY, READY once"):
        mart.set_option("gim-etl", "sm-resource-state-priority", "BUSY,READY")


def test_one_state_through_many_cycles_a_timeout_and_a_late_logout(tmp_path):
    idb = AgentIdb()
    login = idb.add_login("A", 0, None, "ready 0")
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    ids = "SELECT SM_RES_SESSION_FACT_KEY, SM_RES_STATE_FACT_KEY FROM SM_RES_STATE_FACT"
    first = query_rows(mart, ids)

    def run_and_get_states():
        idb.write(tmp_path / "idb.db")
        run_cycle(mart)
        assert query_rows(mart, ids) == first
        assert query_value(mart, "SELECT SUM(READY_TIME) FROM AG2_I_SESS_STATE_DAY") == query_value(
            mart, "SELECT TOTAL_DURATION FROM SM_RES_STATE_FACT"
        )
        return query_states(mart)["A Voice"]

    # Only other agents' calls advance the source's watermark.
    idb.add_inbound("soon", 900, 1000)
    assert run_and_get_states() == "Ready 0-1000..."
    idb.add_inbound("later", 60_000, 60_100)
    assert run_and_get_states() == "Ready 0-14400"
    login["TERMINATED_TS"] = T0 + 100_000
    assert run_and_get_states() == "Ready 0-100000"


def test_late_states_and_a_late_logout_reach_the_resource_fact(tmp_path):
    idb = AgentIdb()
    party = idb.add_party(idb.add_inbound("call", 5000, 5100), "A", "rings 5005, talks 5010", 5100)
    login = idb.add_login("A", 0, None, "ready 0, busy 5005")
    idb.add_states(login, "wrap 5100", party=party)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    sql = """SELECT STATE_NAME, AFTER_CALL_WORK_DURATION FROM INTERACTION_RESOURCE_FACT
             JOIN RESOURCE_STATE ON RESOURCE_STATE_KEY = RES_PREVIOUS_SM_STATE_KEY"""
    assert query_rows(mart, sql) == [("Ready", 0)]
    for late, expected in (("notready 100", ("NotReady", 0)), ("", ("NotReady", 900))):
        idb.add_states(login, late)
        login["TERMINATED_TS"] = None if late else T0 + 6000
        idb.write(tmp_path / "idb.db")
        run_cycle(mart)
        assert query_rows(mart, sql) == [expected]


def test_a_rebuild_drops_the_facts_of_a_deleted_login(tmp_path):
    idb = AgentIdb()
    idb.add_login("A", 0, 5000, "ready 0")
    idb.add_reason(
        idb.add_login("A", 4000, 9000, "notready 4000", device=502), "Break", 4000, 6000, 502
    )
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    assert query_states(mart) == {"A Voice": "Ready 0-4000, NotReady 4000-9000"}

    def delete_login(transaction):
        second = transaction.scan(G_LOGIN_SESSION).filter(ID=2).collect()
        transaction.delete(G_LOGIN_SESSION, second)
        transaction.enqueue_work(AGENT_ACTIVITY, [Window(T0 + 4000, T0 + 4001)])

    with JobRun(mart, TRANSFORM) as job:
        job.transact(delete_login)
    run_cycle(mart)
    assert (query_sessions(mart), query_states(mart)) == (
        {"A Voice": "0-5000"},
        {"A Voice": "Ready 0-5000"},
    )
    assert not query_reasons(mart)


def test_the_one_site_sample(samples, sample_idb, tmp_path):
    expected = json.loads((samples / "idb" / "one-site.expected.json").read_text())["agent"]
    mart = build_mart(tmp_path / "mart", sample_idb("one-site"))
    measures = {"Ready": "READY", "Busy": "BUSY", "NotReady": "NOT_READY", "AfterCallWork": "WRAP"}
    by_state = """SELECT RESOURCE_NAME, STATE_NAME, SUM(TOTAL_DURATION) FROM SM_RES_STATE_FACT
                  JOIN RESOURCE_ USING (RESOURCE_KEY) JOIN RESOURCE_STATE USING (RESOURCE_STATE_KEY)
                  GROUP BY ALL"""
    assert set(query_rows(mart, by_state)) == {
        (agent, state, figures[f"{measure}_TIME"])
        for agent, figures in expected.items()
        for state, measure in measures.items()
    }
    logins = """SELECT RESOURCE_NAME, TOTAL_DURATION, CAST(END_TS_TIME AS text)
                FROM SM_RES_SESSION_FACT_GI2 JOIN RESOURCE_ USING (RESOURCE_KEY)"""
    assert set(query_rows(mart, logins)) == {
        (agent, figures["ACTIVE_TIME"], "2026-03-02 11:36:50")
        for agent, figures in expected.items()
    }
    assert set(query_reasons(mart).values()) == {"Break 9290-9410"}
