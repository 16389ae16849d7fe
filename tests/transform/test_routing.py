"""Strategies, targets and requested skills on scripted calls, and attached data when simulated."""

from datetime import date

import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from tests.support.marts import build_mart, query_rows, query_value
from tests.support.scripted import Idb

pytestmark = pytest.mark.slow

ROUTED = """FROM INTERACTION_RESOURCE_FACT f JOIN INTERACTION_FACT USING (INTERACTION_ID)
    JOIN STRATEGY USING (STRATEGY_KEY) JOIN ROUTING_TARGET USING (ROUTING_TARGET_KEY)
    JOIN REQUESTED_SKILL_COMBINATION c ON c.SKILL_COMBINATION_KEY = REQUESTED_SKILL_KEY"""
SKILLS = f"""SELECT SKILL_NAME, SKILL_LEVEL {ROUTED}
    JOIN REQUESTED_SKILL s ON s.SKILL_COMBINATION_KEY = REQUESTED_SKILL_KEY
    JOIN SKILL USING (SKILL_KEY) WHERE MEDIA_SERVER_IXN_GUID = 'skills' ORDER BY 1"""


def add_routed_call(idb, call, end=60):
    router = idb.add_party(idb.add_inbound(call, 0, end), "RP", "waits 0", 7)
    return router, idb.add_party(call, "A", "rings 7, talks 8", 60, router)


def add_route_result(idb, call, strategy, kind, target, at=7, party=None, skills=None):
    idb.add(
        "G_ROUTE_RESULT",
        CALLID=call,
        PARTYID=party,
        RSTRATEGYNAME=strategy,
        RTARGETTYPESELECTED=kind,
        RTARGETOBJECTSELECTED=target,
        RREQUESTEDSKILLCOMBINATION=skills,
        CREATED_TS=at,
    )


def build_idb():
    idb = Idb()
    idb.add("GC_SKILL", ID=1, TENANTID=101, NAME="English")
    for call, kind, target, skills in [
        ("agents", 2, "Team 1", "French,English = 3"),
        ("places", 3, "Floor 2", " , "),
        ("skills", 2, "?Team 1: English > 2", "English=3, French, English=1"),
        ("strange", 77, "x", "=,English=high"),
    ]:
        add_route_result(
            idb, call, "Main", kind, target, party=add_routed_call(idb, call)[0], skills=skills
        )

    _, first = add_routed_call(idb, "twice", 100)
    router = idb.add_party("twice", "RP", "waits 60", 70, first)
    idb.add_party("twice", "B", "rings 70, talks 71", 100, router)
    add_route_result(idb, "twice", "Main", 0, "A")
    add_route_result(idb, "twice", "Onward", 0, "B", at=70)

    # Only the router's attached keys identify the route, and they remain after A's transfer to a
    # queue.
    _, first = add_routed_call(idb, "keys", 100)
    idb.add_party(
        "keys", "B", "rings 70, talks 71", 100, idb.add_party("keys", "Q1", "waits 60", 70, first)
    )
    for key, text in {
        "RStrategyName": "Old",
        "RTargetTypeSelected": "2",
        "RTargetObjectSelected": "?:English>0",
    }.items():
        idb.attach("keys", key, text, 7)

    idb.add_party(idb.add_inbound("gave up", 0, 30), "RP", "waits 0", 30)
    add_route_result(idb, "gave up", "Main", None, "", at=30)
    idb.add_party(idb.add_inbound("direct", 0, 30), "A", "rings 0, talks 2", 30)
    return idb


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("routing")
    return build_mart(directory / "mart", build_idb().write(directory / "idb.db"))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("agents", ["Main|AGENT GROUP|Team 1|Team 1|-|-|English=3,French"]),
        ("places", ["Main|PLACE GROUP|Floor 2|-|Floor 2|-|NONE"]),
        (
            "skills",
            ["Main|SKILL EXPRESSION|?Team 1: English > 2|Team 1|-|English > 2|English=3,French"],
        ),
        ("strange", ["Main|UNSPECIFIED|x|-|-|-|English"]),
        ("twice", ["Main|AGENT|A|-|-|-|NONE", "Onward|AGENT|B|-|-|-|NONE"]),
        ("keys", ["Old|SKILL EXPRESSION|?:English>0|-|-|English>0|NONE", "|".join(["NONE"] * 7)]),
        ("gave up", ["|".join(["Main"] + ["NONE"] * 6)]),
        ("direct", ["|".join(["NONE"] * 7)]),
    ],
)
def test_how_each_attempt_was_routed(built, call, expected):
    sql = f"""SELECT STRATEGY_NAME, ROUTING_TARGET_TYPE_CODE, TARGET_OBJECT_SELECTED,
              AGENT_GROUP_NAME, PLACE_GROUP_NAME, SKILL_EXPRESSION, SKILL_COMBINATION_STRING
              {ROUTED} WHERE MEDIA_SERVER_IXN_GUID = '{call}'
              ORDER BY INTERACTION_RESOURCE_ORDINAL"""
    assert ["|".join(cell or "-" for cell in row) for row in query_rows(built, sql)] == expected


def test_a_decision_and_a_skill_that_come_late_are_taken_in(tmp_path):
    idb = build_idb()
    results = idb.tables.pop("G_ROUTE_RESULT")
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    assert query_rows(mart, SKILLS) == [("NONE", None)]
    idb.tables["G_ROUTE_RESULT"] = results
    idb.write(tmp_path / "idb.db")
    run_cycle(mart)
    assert query_rows(mart, SKILLS) == [("English", 3), ("UNKNOWN", 0)]
    idb.add("GC_SKILL", ID=2, TENANTID=101, NAME="French")
    idb.write(tmp_path / "idb.db")
    run_cycle(mart)
    assert query_rows(mart, SKILLS) == [("English", 3), ("French", 0)]


def test_simulated_data_fills_what_reports_read(tmp_path):
    idb = f"sqlite:///{tmp_path}/idb.db"
    write_idb(idb, Centre.from_volume(calls=3000, days=1, seed=2, first_day=date(2026, 3, 2)))
    mart = build_mart(tmp_path / "mart", idb)
    joined = f"""{ROUTED} JOIN IRF_USER_DATA_KEYS USING (INTERACTION_RESOURCE_ID)
        JOIN INTERACTION_DESCRIPTOR USING (INTERACTION_DESCRIPTOR_KEY)
        JOIN USER_DATA_GEN_ES es ON es.ID = GEN_ES_KEY
        JOIN IRF_USER_DATA_GEN_1 USING (INTERACTION_RESOURCE_ID)"""
    facts = query_value(mart, "SELECT COUNT(*) FROM INTERACTION_RESOURCE_FACT")
    assert query_value(mart, f"SELECT COUNT(*) {joined}") == facts

    def select_distinct(column):
        return {cell for (cell,) in query_rows(mart, f"SELECT DISTINCT {column} {joined}")}

    assert select_distinct("ROUTING_TARGET_TYPE") >= {
        "Agent Group",
        "Place Group",
        "Skill Expression",
    }
    assert select_distinct("BUSINESS_RESULT") >= {"Sale", "Resolved", "DEFAULT_BUSINESS_RESULT"}
    assert select_distinct("MET_SERVICE_OBJECTIVE_FLAG") == {0, 1}
    filled = """CUSTOMER_SEGMENT SERVICE_TYPE SERVICE_SUBTYPE CUSTOMER_ID REVENUE SATISFACTION
        AGENT_GROUP_NAME PLACE_GROUP_NAME SKILL_EXPRESSION STRATEGY_NAME SKILL_COMBINATION_STRING"""
    for column in filled.split():
        assert select_distinct(column) - {None, "NONE", f"DEFAULT_{column}"}, column
    unknown = (
        "SELECT COUNT(*) FROM REQUESTED_SKILL WHERE SKILL_COMBINATION_KEY > 0 AND SKILL_KEY < 0"
    )
    assert query_value(mart, unknown) == 0
    assert select_distinct("CLASSIFY_SENTIMENT_CTGNAME") >= {"Positive", "Negative"}
    scored = """SELECT DISTINCT MEDIA_TYPE_KEY > 1 FROM USER_DATA_GEN_ESF
                 JOIN INTERACTION_RESOURCE_FACT USING (INTERACTION_RESOURCE_ID)"""
    assert query_rows(mart, scored) == [(True,)]
    # Every simulated event is sent in wrap-up, by the agent who had the call.
    sent = "SELECT VALUE, COUNT(*) FROM GIDB_G_CUSTOM_DATA_S WHERE KEYNAME = 'Satisfaction'"
    stored = "SELECT SATISFACTION, COUNT(*) FROM IRF_USER_DATA_GEN_1 WHERE SATISFACTION IS NOT NULL"
    assert query_rows(mart, f"{stored} GROUP BY 1 ORDER BY 1") == query_rows(
        mart, f"{sent} GROUP BY 1 ORDER BY 1"
    )
