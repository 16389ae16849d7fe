"""The configuration's history: memberships, tenants, renames, deletions and late objects."""

import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from tests.support.agents import AgentIdb
from tests.support.marts import assert_same_contents, build_mart, query_rows, query_totals
from tests.support.scripted import T0

pytestmark = pytest.mark.slow

YEARS_AGO = -200_000_000
GROUPS = f"""SELECT RESOURCE_NAME, GROUP_NAME, TENANT_NAME, f.START_TS - {T0}, TOTAL_DURATION,
                    ACTIVE_FLAG
             FROM RESOURCE_GROUP_FACT f JOIN RESOURCE_ USING (RESOURCE_KEY)
             JOIN GROUP_ USING (GROUP_KEY) JOIN TENANT t ON t.TENANT_KEY = f.TENANT_KEY
             JOIN DATE_TIME ON DATE_TIME_KEY = START_DATE_TIME_KEY ORDER BY 1, 4"""
VIOLATIONS = "SELECT FK_TABLE_NAME, PK_TABLE_NAME, PK_ID FROM STG_IDB_FK_VIOLATION ORDER BY ALL"


def build_idb():
    idb = AgentIdb()
    idb.add("GC_TENANT", ID=102, NAME="Other")
    idb.add("GC_SKILL", ID=1, TENANTID=101, NAME="Welsh")
    for dbid, name, tenant in ((1, "Day", 101), (2, "Night", 101), (3, "Theirs", 102)):
        idb.add("GC_GROUP", ID=dbid, TENANTID=tenant, NAME=name, TYPE=1)
    for group, agent, start, end in (
        (1, 1, YEARS_AGO, 1000),
        (1, 1, 500, 900),
        (2, 1, 1000, None),
        (3, 2, 0, None),
        (3, 3, 50, 40),
    ):
        idb.add("GCX_GROUP_AGENT", GROUPID=group, AGENTID=agent, CREATED_TS=start, DELETED_TS=end)
    idb.add("GCX_GROUP_ENDPOINT", GROUPID=9, ENDPOINTID=201, CREATED_TS=0)
    for level, start, end in ((3, 0, 600), (5, 600, None)):
        idb.add(
            "GCX_SKILL_LEVEL", SKILLID=1, AGENTID=1, SLEVEL=level, CREATED_TS=start, DELETED_TS=end
        )
    idb.add_login("A", 0, 3000, "ready 0, busy 2000")
    for start in (100, 2000):
        call = idb.add_inbound(f"call{start}", start, start + 60)
        queue = idb.add_party(call, "Q1", f"waits {start}", start + 5)
        idb.add_party(call, "A", f"rings {start + 5}, talks {start + 8}", start + 60, queue)
    return idb


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("membership")
    return build_mart(directory / "mart", build_idb().write(directory / "idb.db"))


def test_periods_in_groups_and_skills(built):
    assert query_rows(built, GROUPS) == [
        ("A", "Day", "Test", YEARS_AGO, 1000 - YEARS_AGO, 0),
        ("A", "Night", "Test", 1000, 2000, 1),
        ("B", "Theirs", "Other", 0, 3000, 1),
        ("Q1", "Group 9", "UNKNOWN", 0, 3000, 1),
    ]
    levels = f"""SELECT SKILL_NAME, SKILL_LEVEL FROM RESOURCE_SKILL_FACT_ f
                 JOIN SKILL USING (SKILL_KEY) WHERE {T0} + {{}} BETWEEN f.START_TS AND f.END_TS"""
    assert [query_rows(built, levels.format(offset)) for offset in (10, 9000)] == [
        [("Welsh", 3)],
        [("Welsh", 5)],
    ]


@pytest.mark.parametrize("table", ["INTERACTION_RESOURCE_FACT", "SM_RES_STATE_FACT"])
def test_a_fact_has_the_groups_of_its_start(built, table):
    sql = f"""SELECT GROUP_NAME FROM {table} f
              JOIN RESOURCE_GROUP_COMBINATION
                ON GROUP_COMBINATION_KEY = RESOURCE_GROUP_COMBINATION_KEY
              JOIN GROUP_ USING (GROUP_KEY) ORDER BY f.START_TS"""
    assert query_rows(built, sql) == [("Day",), ("Night",)]


def test_late_objects_fill_their_placeholders_and_renames_keep_the_facts(built, tmp_path):
    idb = build_idb()
    late = {
        table: idb.tables.pop(table) for table in ("GC_AGENT", "GC_ENDPOINT", "GCX_GROUP_AGENT")
    }
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    assert query_rows(mart, VIOLATIONS) == [
        ("GIDB_GCX_GROUP_ENDPOINT", "GIDB_GC_ENDPOINT", 201),
        ("GIDB_GCX_GROUP_ENDPOINT", "GIDB_GC_GROUP", 9),
        *[("GIDB_GCX_SKILL_LEVEL", "GIDB_GC_AGENT", 1)] * 2,
    ]
    assert query_totals(mart, "AG2_AGENT_DAY", ["ACCEPTED"]) == {"Agent 1": {"ACCEPTED": 2}}
    assert query_totals(mart, "AG2_QUEUE_DAY", ["ENTERED"]) == {"Q1": {"ENTERED": 2}}
    keys = "SELECT RESOURCE_KEY, MEDIATION_RESOURCE_KEY FROM INTERACTION_RESOURCE_FACT"
    before = query_rows(mart, keys)

    idb.tables |= late
    idb.write(tmp_path / "idb.db")
    run_cycle(mart)
    assert query_rows(mart, VIOLATIONS) == [("GIDB_GCX_GROUP_ENDPOINT", "GIDB_GC_GROUP", 9)]
    assert query_rows(mart, GROUPS) == query_rows(built, GROUPS)
    assert_same_contents(mart, built)

    late["GC_AGENT"][0] |= {"USERNAME": "Ann", "STATUS": 2, "DELETED_TS": T0 + 5000}
    idb.write(tmp_path / "idb.db")
    run_cycle(mart)
    assert query_totals(mart, "AG2_AGENT_DAY", ["ACCEPTED"]) == {"Ann": {"ACCEPTED": 2}}
    assert query_rows(mart, keys) == before


def test_a_placeholder_of_the_wrong_type_has_its_aggregates_restated(tmp_path):
    idb = AgentIdb()
    idb.add_party(idb.add_inbound("call", 0, 60), "Phone", "rings 0, talks 5", 60)
    devices = idb.tables.pop("GC_ENDPOINT")
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    next(device for device in devices if device["DN"] == "Phone")["TYPE"] = 7
    idb.tables["GC_ENDPOINT"] = devices
    idb.write(tmp_path / "idb.db")
    assert query_totals(mart, "AG2_AGENT_DAY", ["ACCEPTED"]) == {"Phone": {"ACCEPTED": 1}}
    run_cycle(mart)
    assert query_totals(mart, "AG2_AGENT_DAY", ["ACCEPTED"]) == {}
