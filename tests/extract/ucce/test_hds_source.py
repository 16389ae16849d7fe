"""A Cisco database as a source: the sample, late and bad rows, HA sets, privacy and removal."""

import json
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from infomart_assets.extract.ucce.extraction import has_unread_rows
from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance.doctor import run_diagnostics
from infomart_assets.runtime.source_registry import list_sources
from infomart_assets.runtime.sql import query_frame
from resources.source_db import SourceDatabase
from tests.support.cli import invoke_cli
from tests.support.contents import find_tables_containing
from tests.support.hds import (
    AED,
    RCD,
    TCD,
    ZONE,
    add_cisco_source,
    assert_hds_figures,
    format_details,
    query_call_types,
    script_hds,
    write_hds,
)
from tests.support.marts import assert_same_contents, create_mart, edit_idb, query_rows, query_value

pytestmark = pytest.mark.slow
HOUR = 3600
ADD_OPTIONS = ("--kind", "cisco-ucce")


def get_timestamp(*local_time):
    return int(datetime(*local_time, tzinfo=ZoneInfo(ZONE)).timestamp())


@pytest.fixture
def mart(tmp_path):
    return create_mart(tmp_path / "mart", ZONE)


@pytest.fixture
def create_sample(samples, tmp_path):
    def create_database(name="hds.db", script=""):
        edit_idb(tmp_path / name, (samples / "cisco" / "hds.sql").read_text() + script)
        return tmp_path / name

    return create_database


@pytest.fixture
def expected(samples):
    return json.loads((samples / "cisco" / "expected.json").read_text())


def add_source(mart, name, path, *options, **keywords):
    url = path if isinstance(path, str) else f"sqlite:///{path}"
    return invoke_cli(mart.home, "source", "add", name, url, *ADD_OPTIONS, *options, **keywords)


def test_the_sample_keeps_its_figures_ids_and_names(mart, create_sample, expected, monkeypatch):
    path = create_sample(
        script="""
        CREATE TABLE t_Agent_Team (AgentTeamID INTEGER, EnterpriseName TEXT);
        CREATE TABLE t_Agent_Team_Member (AgentTeamID INTEGER, SkillTargetID INTEGER);
        CREATE TABLE t_Skill_Group_Member (SkillGroupSkillTargetID, AgentSkillTargetID);
        CREATE TABLE t_Precision_Queue (PrecisionQueueID INTEGER, EnterpriseName TEXT);
        INSERT INTO t_Agent_Team VALUES (5100, 'Day');
        INSERT INTO t_Agent_Team_Member VALUES (5100, 7001);
        INSERT INTO t_Skill_Group_Member VALUES (6001, 7002);
        INSERT INTO t_Precision_Queue VALUES (5200, 'Everything');
        ALTER TABLE t_Skill_Group ADD COLUMN PrecisionQueueID INTEGER DEFAULT 5200;
        """
    )
    queries, compile_query = [], SourceDatabase.compile_query
    monkeypatch.setattr(
        SourceDatabase,
        "compile_query",
        lambda *arguments: queries.append(sql := compile_query(*arguments)) or sql,
    )
    add_source(mart, "cisco", path)
    invoke_cli(mart.home, "run")
    assert_hds_figures(mart, expected)
    assert any("t_Person" in sql for sql in queries)
    assert not any("Password" in sql or "SELECT *" in sql for sql in queries)
    assert query_rows(
        mart,
        """SELECT a.SkillTargetID, PersonID, a.EnterpriseName, LastName, t.EnterpriseName,
                  AgentTeamID, SUM(LoggedOnTime)
           FROM Agent_Interval JOIN Agent a USING (SkillTargetID) JOIN Person USING (PersonID)
           LEFT JOIN Agent_Team_Member USING (SkillTargetID)
           LEFT JOIN Agent_Team t USING (AgentTeamID) GROUP BY ALL ORDER BY 1""",
    ) == [
        (7001, 8001, "agent7001", "7001", "Day", 5100, 2800),
        (7002, 8002, "agent7002", "7002", None, None, 2800),
    ]
    assert query_rows(
        mart,
        """SELECT SkillTargetID, EnterpriseName, SUM(CallsAnswered), SUM(RedirectNoAnsCalls)
           FROM Skill_Group_Interval JOIN Skill_Group USING (SkillTargetID)
           WHERE SkillTargetID > 0 GROUP BY ALL ORDER BY 1""",
    ) == [(6001, "Sales_SG", 2, 1), (6002, "Billing_SG", 2, 1)]
    assert query_rows(mart, "SELECT * FROM Skill_Group_Member") == [(6001, 7002)]
    assert query_rows(
        mart,
        """SELECT PrecisionQueueID, EnterpriseName, SUM(CallsAnswered) FROM Router_Queue_Interval
           JOIN Precision_Queue USING (PrecisionQueueID) GROUP BY ALL""",
    ) == [(5200, "Everything", 4)]
    assert query_rows(mart, "SELECT CallTypeID FROM Call_Type ORDER BY 1") == [
        (-2,),
        (5001,),
        (5002,),
    ]
    trace = invoke_cli(mart.home, "trace", "5550155327")
    assert all(text in trace for text in ("agent7001", "agent7002", "STG_UCCE_ROUTE_CALL_DETAIL"))

    [source] = list_sources(mart)
    assert not has_unread_rows(mart, source)
    edit_idb(
        path,
        """UPDATE t_Call_Type SET EnterpriseName = 'Orders', ServiceLevelThreshold = 60
           WHERE CallTypeID = 5001;
           UPDATE t_Reason_Code SET ReasonText = 'Rest';
           UPDATE t_Agent_Team_Member SET SkillTargetID = 7002;
           INSERT INTO t_Agent VALUES (7003, 8003, 'agent7003', 5000, '7003', 'N');""",
    )
    assert has_unread_rows(mart, source)
    run_cycle(mart)
    assert query_call_types(mart, ["CallsOffered", "ServiceLevelCalls"])["Orders"] == {
        "CallsOffered": 4,
        "ServiceLevelCalls": 1,
    }
    assert query_rows(mart, "SELECT * FROM Agent_Team_Member") == [(5100, 7002)]
    assert query_value(mart, "SELECT MAX(SkillTargetID) FROM Agent") == 7003
    assert query_rows(
        mart,
        """SELECT DISTINCT SOFTWARE_REASON_VALUE FROM SM_RES_STATE_REASON_FACT
           JOIN RESOURCE_STATE_REASON USING (RESOURCE_STATE_REASON_KEY)""",
    ) == [("Rest",)]

    assert "its 8 interactions" in invoke_cli(mart.home, "source", "remove", "cisco")
    for table in ("Call_Type_Interval", "Agent_Team", "STG_UCCE_AGENT", "AG2_AGENT_DAY"):
        assert query_value(mart, f"SELECT COUNT(*) FROM {table}") == 0, table


@pytest.mark.parametrize(("kind", "schema"), [("mariadb", None), ("sqlserver", "hds")])
def test_the_sample_through_the_non_arrow_path(
    mart, create_sample, expected, create_source_database, kind, schema
):
    database = create_source_database(kind)
    database.copy_sqlite(create_sample(), schema=schema)
    add_source(mart, "cisco", database.url, *(["--schema", schema] if schema else []))
    run_cycle(mart)
    assert_hds_figures(mart, expected)
    assert not has_unread_rows(mart, *list_sources(mart))
    assert ("ok", "source cisco", "8 tables can be read.") in run_diagnostics(mart)


def test_unusable_and_duplicate_databases_are_refused(mart, create_sample, sample_idb):
    def get_refusal(script, *options):
        path = create_sample(f"{abs(hash(script))}.db", script)
        return add_source(mart, "other", path, *options, fails=True)

    refusal = add_source(mart, "genesys", sample_idb("one-site"), fails=True)
    assert "genesys is not a Cisco HDS" in refusal
    assert "Termination_Call_Detail is missing" in refusal
    assert "lacks TimeZone" in get_refusal("ALTER TABLE t_Termination_Call_Detail DROP TimeZone")
    assert not list_sources(mart)
    output = add_source(
        mart, "cisco", create_sample(script="DROP TABLE t_Agent"), "--ha-set", "pair"
    )
    assert "Agent is missing" in output
    assert "count twice" in get_refusal(
        "DELETE FROM t_Termination_Call_Detail WHERE ICRCallKey > 9"
    )
    assert "not the Cisco system" in get_refusal(
        "UPDATE t_Call_Type SET EnterpriseName = CallTypeID", "--ha-set", "pair"
    )


def test_bad_rows_are_rejected_and_the_others_are_used(mart, create_sample):
    script = """
        UPDATE t_Termination_Call_Detail SET TalkTime = 'long' WHERE ICRCallKey = 14;
        UPDATE t_Termination_Call_Detail SET HoldTime = -5 WHERE ICRCallKey = 28;
        UPDATE t_Termination_Call_Detail SET DateTime = '1900-01-01 00:00:00' WHERE ICRCallKey = 4;
        UPDATE t_Route_Call_Detail SET TimeZone = NULL WHERE RouterCallKey = 201;
        UPDATE t_Agent_Event_Detail SET Duration = -1 WHERE Event = 3 AND SkillTargetID = 7001;
    """
    add_cisco_source(mart, create_sample(script=script))
    run_cycle(mart)
    assert query_rows(mart, "SELECT ORIGIN, RULE FROM STG_REJECTS ORDER BY ALL") == [
        (AED, "Duration is negative or too long"),
        (RCD, "TimeZone is empty"),
        (TCD, "DateTime is not a plausible time"),
        (TCD, "HoldTime is not a plausible duration"),
        (TCD, "TalkTime is not a valid Int32"),
    ]
    assert query_call_types(mart, ["CallsOffered", "CallsAnswered"]) == {
        "Billing": {"CallsOffered": 2, "CallsAnswered": 2},
        "Sales": {"CallsOffered": 4, "CallsAnswered": 2},
    }


def test_a_call_without_its_agent_leg_is_awaited_closed_and_repaired(mart, create_sample):
    """The leg arrives under a lower RecoveryKey, and a later row's key jumps."""
    table = "t_Termination_Call_Detail"
    path = create_sample(
        script=f"""CREATE TABLE late AS SELECT * FROM {table} WHERE ICRCallKey = 3;
                   DELETE FROM {table} WHERE RouterCallKey = 201 AND PeripheralCallType <> 43"""
    )
    add_cisco_source(mart, path)

    def run_and_get_state(script=""):
        edit_idb(path, script)
        run_cycle(mart)
        billing = query_call_types(mart, ["CallsOffered", "CallsAnswered", "IncompleteCalls"])
        status = query_value(
            mart,
            f"""SELECT STATUS FROM CTL_FINALITY
                WHERE {get_timestamp(2026, 3, 2, 9, 5)} BETWEEN START_TS AND END_TS""",
        )
        return *billing["Billing"].values(), status

    interaction_query = "SELECT INTERACTION_ID FROM INTERACTION_FACT ORDER BY START_TS LIMIT 1"
    assert run_and_get_state() == (1, 1, 0, "provisional")
    invoke_cli(mart.home, "source", "disable", "cisco")
    assert run_and_get_state()[:3] == (2, 1, 1)
    invoke_cli(mart.home, "source", "enable", "cisco")
    assert run_and_get_state() == (1, 1, 0, "provisional")
    later_login = """INSERT INTO t_Agent_Event_Detail (RecoveryKey, DateTime, TimeZone,
        SkillTargetID, Event) VALUES (9000000000000, '2026-03-02 11:00:00', 300, 7001, 1)"""
    assert run_and_get_state(later_login) == (2, 1, 1, "final")
    interaction_id = query_value(mart, interaction_query)
    late_leg = (
        f"UPDATE late SET RecoveryKey = 6000000000000; INSERT INTO {table} SELECT * FROM late"
    )
    assert run_and_get_state(late_leg) == (2, 2, 0, "final")
    assert query_value(mart, interaction_query) == interaction_id
    assert query_value(mart, "SELECT COUNT(*) FROM STG_UCCE_INCOMPLETE_CALL") == 0


def test_an_edited_row_that_is_read_again_replaces_its_staged_version(
    mart, create_sample, tmp_path
):
    """An edit of a table's last row makes extraction read that table again."""
    script = """
        UPDATE t_Termination_Call_Detail SET TalkTime = TalkTime + 10, Duration = Duration + 10,
            DateTime = datetime(DateTime, '+10 seconds') WHERE ICRCallKey IN (14, 26);
        UPDATE t_Termination_Call_Detail SET TalkTime = 100, HoldTime = 27 WHERE ICRCallKey = 3;
        UPDATE t_Route_Call_Detail SET CallTypeID = 5002 WHERE RouterCallKey = 202;
        UPDATE t_Route_Call_Detail SET DateTime = datetime(DateTime, '-1 seconds')
            WHERE RouterCallKey = 207;
        UPDATE t_Agent_Event_Detail SET Duration = 60 WHERE Event = 3;
        UPDATE t_Agent_Event_Detail SET Duration = 2860, DateTime = '2026-03-02 09:47:40'
            WHERE Event = 2 AND SkillTargetID = 7002;
    """
    add_cisco_source(mart, path := create_sample())
    run_cycle(mart)
    edit_idb(path, script)
    run_cycle(mart)
    clean_mart = create_mart(tmp_path / "clean", ZONE)
    add_cisco_source(clean_mart, path)
    run_cycle(clean_mart)
    assert_same_contents(mart, clean_mart)
    assert query_value(mart, "SELECT COUNT(*) FROM Termination_Call_Detail") == 22
    assert query_value(mart, "SELECT SUM(ENGAGE_TIME) FROM AG2_AGENT_DAY") == 540 + 396 + 20 - 27


def test_a_late_logout_restores_the_states_of_a_session_of_over_14_days(mart, tmp_path):
    login_ts, day = get_timestamp(2026, 2, 2, 9), 24 * HOUR
    events = pl.DataFrame(
        [(1, 0, 0), (3, 10 * day, 60), (3, 15 * day, 600), (2, 16 * day, 16 * day)],
        ["Event", "end", "Duration"],
        orient="row",
    ).with_columns(pl.col("end") + login_ts, start=0, SkillTargetID=7001)
    events, path = format_details(events), tmp_path / "hds.db"
    add_cisco_source(mart, write_hds(path, {TCD: events.clear(), AED: events.head(3)}))
    run_cycle(mart)
    write_hds(path, {AED: events.tail(1)})
    run_cycle(mart)
    sql = "SELECT SUM(LoggedOnTime), SUM(NotReadyTime) FROM Agent_Interval"
    assert query_rows(mart, sql) == [(16 * day, 660)]


def test_two_sides_supply_each_others_gaps(mart, create_sample, expected):
    table = "t_Termination_Call_Detail"
    side_a = create_sample("a.db", f"DELETE FROM {table} WHERE ICRCallKey BETWEEN 9 AND 14")
    side_b = create_sample(
        "b.db",
        f"DELETE FROM {table} WHERE ICRCallKey < 4;"
        f"UPDATE {table} SET RecoveryKey = RecoveryKey + 1",
    )
    for name, path in (("a", side_a), ("b", side_b)):
        add_source(mart, name, path, "--ha-set", "pair")
    side_a.rename(offline := side_a.with_suffix(".offline"))
    run_cycle(mart)
    assert "there is no file" in invoke_cli(mart.home, "source", "list")
    offline.rename(side_a)
    run_cycle(mart)
    assert_hds_figures(mart, expected)
    assert "its 0 interactions" in invoke_cli(mart.home, "source", "remove", "a")
    assert_hds_figures(mart, expected)
    assert query_value(mart, "SELECT COUNT(*) FROM STG_UCCE_TERMINATION_CALL_DETAIL") == 22


def test_masking_and_forgetting_reach_the_staged_rows(mart, create_sample, expected):
    add_cisco_source(mart, create_sample())
    run_cycle(mart)
    assert "STG_UCCE_ROUTE_CALL_DETAIL" in find_tables_containing(mart, "5550151093")
    invoke_cli(mart.home, "forget", "5550151093", "--yes")
    assert not find_tables_containing(mart, "5550151093")
    invoke_cli(mart.home, "option", "set", "infomart.masked-caller-digits", 4, "--yes")
    # A copy with other keys is read again from its start.
    copy = create_sample("copy.db", "UPDATE t_Route_Call_Detail SET RecoveryKey = RecoveryKey + 9")
    invoke_cli(mart.home, "source", "set-url", "cisco", f"sqlite:///{copy}")
    run_cycle(mart := Mart(mart.home))
    assert not find_tables_containing(mart, "5550177015") | find_tables_containing(
        mart, "5550151093"
    )
    assert_hds_figures(mart, expected)


def test_repair_restores_staged_and_gidb_rows(mart, create_sample, expected):
    add_cisco_source(mart, create_sample())
    run_cycle(mart)
    for name in ("STG_UCCE_TERMINATION_CALL_DETAIL", "STG_UCCE_AGENT", "GIDB_G_PARTY"):
        for file in mart.lake.take_snapshot().list_files(mart.catalog.tables[name]):
            (mart.lake.root / file.path).unlink()
    invoke_cli(mart.home, "repair")
    assert_hds_figures(mart, expected)
    assert query_value(mart, "SELECT COUNT(*) FROM STG_UCCE_TERMINATION_CALL_DETAIL") == 22


@pytest.mark.parametrize(("day", "hours"), [((2026, 3, 8), 23), ((2025, 11, 2), 25)])
def test_any_slicing_across_a_clock_change_gives_the_figures_of_one_run(tmp_path, day, hours):
    """The cuts fall between the legs of calls. Each table's rows arrive with another delay."""
    midnight = get_timestamp(*day)
    tables, expected = script_hds(500, midnight - 2 * HOUR, 30 * HOUR, seed=hours)
    whole, sliced = (create_mart(tmp_path / name, ZONE) for name in ("whole", "sliced"))
    add_cisco_source(whole, write_hds(tmp_path / "whole.db", tables))
    run_cycle(whole)
    assert_hds_figures(whole, expected)
    condition = f"DATE_TIME_KEY >= {midnight} AND CAST(DateTime AS DATE) = make_date{day}"
    for table in ("Agent_Interval", "Call_Type_Interval"):
        sql = f"SELECT COUNT(DISTINCT DATE_TIME_KEY) FROM {table} WHERE {condition}"
        assert query_value(whole, sql) == 2 * hours

    delays = {TCD: 0, RCD: 200 if hours == 23 else -200, AED: 2 * HOUR}
    path = write_hds(
        tmp_path / "sliced.db",
        {name: rows.clear() if name in delays else rows for name, rows in tables.items()},
    )
    add_cisco_source(sliced, path)
    cuts = [0, *(midnight + seconds for seconds in (30, 2 * HOUR + 100, 15 * HOUR + 70)), 2**40]
    for start, end in pairwise(cuts):
        arrival = pl.col("written_at").is_between
        write_hds(
            path,
            {
                name: tables[name].filter(arrival(start - delay, end - delay, "left"))
                for name, delay in delays.items()
            },
        )
        run_cycle(sliced)
    assert_same_contents(whole, sliced)
    for table in ("Call_Type_Interval", "Agent_Skill_Group_Interval", "Skill_Group_Interval"):
        sql = f"SELECT * EXCLUDE (CREATE_AUDIT_KEY, UPDATE_AUDIT_KEY) FROM t_{table} ORDER BY ALL"
        assert_frame_equal(query_frame(sliced, sql), query_frame(whole, sql))
