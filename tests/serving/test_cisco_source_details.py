"""A Cisco source beside an IDB: its own detail rows, and explanations of its intervals."""

import sqlite3
from contextlib import closing

import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.explain.explanation import open_explanation
from tests.support.agents import AgentIdb
from tests.support.cli import invoke_cli
from tests.support.hds import add_cisco_source
from tests.support.intervals import advance_watermark
from tests.support.marts import build_mart, query_rows
from tests.support.postgres import execute_sql
from tests.support.voice_flows import FLOWS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(samples, postgres, tmp_path_factory):
    """The mart, the URL of its database, and a connection to the HDS."""
    directory, idb, url = tmp_path_factory.mktemp("site"), AgentIdb(), postgres.create_database()
    FLOWS["answered_from_a_queue"][0](idb, "call")
    idb.add_login("eve", 0, 3000, "ready 0")
    advance_watermark(idb, 86_400)
    mart = build_mart(directory / "mart", idb.write(directory / "idb.db"), database=url)
    with closing(sqlite3.connect(directory / "hds.db")) as hds:
        hds.executescript((samples / "cisco" / "hds.sql").read_text())
        add_cisco_source(mart, directory / "hds.db")
        run_cycle(mart)
        yield mart, url, hds


@pytest.mark.parametrize(
    ("name", "columns", "derived_count"),
    [
        ("Termination_Call_Detail", "RouterCallKey, AgentSkillTargetID, TalkTime, ANI", 1),
        ("Route_Call_Detail", "RouterCallKey, CallTypeID, RouterErrorCode, Label", 1),
        ("Agent_Event_Detail", "SkillTargetID, Event, Duration, ReasonCode", 2),
    ],
)
def test_the_sites_own_rows_appear_once(site, name, columns, derived_count):
    mart, url, hds = site
    sql = f"SELECT RecoveryKey, {columns} FROM t_{name} WHERE TimeZone = 300 ORDER BY 1"
    expected = hds.execute(sql).fetchall()
    assert query_rows(mart, sql) == execute_sql(url, sql) == expected
    count = f"SELECT COUNT(*) FROM {name}"
    assert query_rows(mart, count) == execute_sql(url, count) == [(len(expected) + derived_count,)]


@pytest.mark.parametrize(
    ("table", "measure", "parameters", "expected"),
    [
        ("Call_Type_Interval", "CallsOffered", {"call-type": "Sales"}, 4),
        ("Call_Type_Interval", "CallsRequeried", {"CallTypeID": "5002"}, 1),
        ("Skill_Group_Interval", "CallsAnswered", {"skill-group": "Billing_SG"}, 2),
        ("Agent_Interval", "NotReadyTime", {"agent": "agent7001"}, 120),
    ],
)
def test_its_intervals_are_explained(site, table, measure, parameters, expected):
    pairs = {"table": table, "measure": measure, "at": "2026-03-02", **parameters}
    with open_explanation(site[0], pairs.items()) as explanation:
        assert explanation.stored_value == explanation.total == expected


def test_compare_matches_its_ids_and_names_what_it_cannot_supply(site, tmp_path):
    (tmp_path / "old.csv").write_text(
        "DateTime,TimeZone,SkillTargetID,CallsAnswered,RouterCallsAbandQ\n"
        "2026-03-02 09:00:00.000,300,6001,1,1\n"
    )
    arguments = ("Skill_Group_Interval", tmp_path / "old.csv", "--skill-group", "Sales_SG")
    output = invoke_cli(site[0].home, "compare", *arguments)
    assert "1 of 2 figures differ." in output
    assert "Source cisco cannot supply all that counts in RouterCallsAbandQ," in output


def test_forgetting_and_masking_reach_the_sites_rows(site):
    mart, url, _ = site
    numbers = """SELECT ANI FROM Termination_Call_Detail WHERE RouterCallKey IN (201, 202)
                 UNION SELECT ANI FROM Route_Call_Detail WHERE RouterCallKey IN (201, 202)
                 ORDER BY 1"""
    invoke_cli(mart.home, "forget", "5550151093", "--yes")
    invoke_cli(mart.home, "option", "set", "infomart.masked-caller-digits", "4", "--yes")
    (masked,), (forgotten,) = rows = execute_sql(url, numbers)
    assert query_rows(mart, numbers) == rows
    assert (masked, forgotten[:10]) == ("555017xxxx", "forgotten-")
