"""`explain` and `compare` on Cisco's interval tables."""

import sqlite3
from contextlib import closing
from datetime import date

import polars as pl
import pytest

from infomart_assets.aggregate.ucce.mapping import Mapping
from infomart_assets.model.ucce import tables
from infomart_assets.model.ucce.periods import Intervals
from infomart_assets.runtime.sql import query_frame
from infomart_assets.serving.explain.explanation import open_explanation
from infomart_assets.serving.explain.interval_cell import get_measure_parts
from infomart_assets.serving.explain.interval_rows import ChunkRows, get_row_column
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from resources.errors import MartError
from tests.support.cli import invoke_cli
from tests.support.marts import build_mart, query_value
from tests.support.morning import build_morning_mart, get_output_lines

pytestmark = pytest.mark.slow

ALL_TABLES = (*tables.INBOUND, *tables.OUTBOUND)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated")
    centre = Centre.from_volume(calls=600, days=2, seed=5, first_day=date(2026, 3, 2))
    write_idb(f"sqlite:///{directory}/idb.db", centre)
    return build_mart(directory / "mart", directory / "idb.db", zone="Asia/Kathmandu")


@pytest.fixture(scope="module")
def morning(tmp_path_factory):
    return build_morning_mart(tmp_path_factory.mktemp("morning"))


@pytest.mark.parametrize("table", ALL_TABLES, ids=str)
def test_the_rows_add_up_to_every_cell_of_every_measure(simulated, table):
    snapshot, parts = simulated.lake.take_snapshot(), get_measure_parts(table)
    stored, intervals = snapshot.scan(table).collect(), Intervals(1800, simulated.zone)
    assert stored.height
    assert {measure.name for measure in parts} == {
        column.name for column in table.columns if column.default == 0
    }
    window = intervals.align_to_periods(snapshot.get_extent(table))
    chunk = ChunkRows(snapshot, Mapping.read(simulated.options, snapshot), intervals, table, window)
    for measure, part in parts.items():
        time = pl.col(measure.at)
        values = (
            part.get_rows(chunk)
            .filter(window.contains_time(measure.at), pl.sql_expr(measure.when or "true"))
            .select(
                time - (time - window.start) % 1800,
                *(get_row_column(table, key) for key in table.key[1:]),
                pl.sql_expr(measure.value).alias(measure.name),
            )
        )
        actual, expected = (
            rows.group_by(rows.columns[:-1])
            .agg(measure.roll_up_expression)
            .filter(pl.col(measure.name) != 0)
            for rows in (values, stored.select(*table.key, measure.name))
        )
        assert sorted(actual.rows()) == sorted(expected.rows()), measure.name


@pytest.mark.parametrize(
    ("table", "measure"),
    [
        ("call_type_interval", "handletime"),
        ("Call_Type_Interval", "CallsCarriedOut"),
        ("t_Call_Type_SG_Interval", "MaxCallsQueued"),
        ("cisco.Skill_Group_Interval", "BusyOtherTime"),
        ("Skill_Group_Interval", "CallsOffered"),
        ("Router_Queue_Interval", "MaxCallWaitTime"),
        ("Agent_Skill_Group_Interval", "LoggedOnTime"),
        ("Agent_Interval", "NotReadyTime"),
        ("Campaign_Half_Hour", "TalkTimeToHalf"),
        ("Dialer_Interval", "ContactsDialed"),
    ],
)
def test_a_day_is_explained_in_chunks(simulated, table, measure):
    simulated.options.set("agg", "chunk-rows", "700")
    roll_up = "MAX" if measure.startswith("Max") else "SUM"
    expected = query_value(
        simulated, f"SELECT {roll_up}({measure}) FROM {table} WHERE DateTime::DATE = '2026-03-02'"
    )
    pairs = [("table", table), ("measure", measure), ("at", "2026-03-02")]
    with open_explanation(simulated, pairs) as explanation:
        assert explanation.stored_value == explanation.total == expected > 0
        assert explanation.query_rows().pl().height == explanation.count


def test_explain_lists_the_calls_of_an_interval(morning):
    lines = get_output_lines(
        morning,
        "explain",
        "Call_Type_Interval",
        "CallDelayAbandTime",
        "--at",
        "2026-03-02T10:10",
        "--call-type",
        "q1",
    )
    assert lines[0] == "t_Call_Type_Interval.CallDelayAbandTime = 30"
    assert {"Call type: Q1", "The sum of 1 fact row is 30."} <= set(lines)
    assert any(line.startswith("2026-03-02 10:02:10 30 Q1") and "gone" in line for line in lines)


@pytest.mark.parametrize(
    ("table", "measure", "parameters", "expected"),
    [
        ("Agent_Skill_Group_Interval", "CallsAnswered", {"agent": "alice", "queue": "Q1"}, 1),
        ("Agent_Skill_Group_Interval", "CallsAnswered", {"agent": "B", "group": "Q1"}, 0),
        ("Skill_Group_Interval", "RouterCallsOffered", {"skill-group": "Q1"}, 2),
        ("Skill_Group_Interval", "RouterCallsOffered", {"skilltargetid": "-2"}, 0),
        ("Call_Type_Interval", "CallsOffered", {"at": "2020"}, 0),
    ],
)
def test_explain_filters_by_name_or_id(morning, table, measure, parameters, expected):
    pairs = {"table": table, "measure": measure, "at": "2026-03-02", **parameters}
    with open_explanation(morning, pairs.items()) as explanation:
        assert explanation.stored_value == explanation.total == expected


def test_explain_says_that_an_interval_has_not_closed(morning):
    pairs = {"table": "Call_Type_Interval", "measure": "CallsOffered", "at": "2026-03-03T10:00"}
    with open_explanation(morning, pairs.items()) as explanation:
        assert (explanation.stored_value, explanation.total) == (0, 101)
        assert "Intervals from 2026-03-03 10:00:00 have not closed" in explanation.notes[0]


@pytest.mark.parametrize(
    ("measure", "parameters", "message"),
    [
        ("ServiceLevel", {}, "is computed from ServiceLevelCalls, ServiceLevelAband"),
        ("ReturnBusy", {}, "counts no rows: it is 0"),
        ("CallsOfered", {}, "Did you mean CallsOffered"),
        ("CallsOffered", {"agent": "alice"}, "cannot be filtered by agent"),
        ("CallsOffered", {"call-type": "Q9"}, "There is no call type 'Q9'"),
    ],
)
def test_explain_refuses_what_it_cannot_list(morning, measure, parameters, message):
    pairs = {"table": "Call_Type_Interval", "measure": measure, "at": "2026", **parameters}
    with pytest.raises(MartError, match=message), open_explanation(morning, pairs.items()):
        pass


def test_compare_reads_a_cisco_database_with_other_ids_and_another_zone(morning, tmp_path):
    with closing(sqlite3.connect(tmp_path / "hds.db")) as connection:
        connection.executescript(
            """CREATE TABLE t_Call_Type (CallTypeID INTEGER, EnterpriseName TEXT);
               INSERT INTO t_Call_Type VALUES (5001, 'Q1');
               CREATE TABLE t_Call_Type_Interval (
                   DateTime DATETIME, TimeZone INTEGER, ReportingInterval INTEGER,
                   CallTypeID INTEGER, CallsOffered INTEGER, CallsAnswered INTEGER,
                   ServiceLevel REAL);
               INSERT INTO t_Call_Type_Interval
               VALUES ('2026-03-02 04:00:00', 300, 30, 5001, 3, 1, 0.5)"""
        )
    lines = get_output_lines(
        morning, "compare", "Call_Type_Interval", f"sqlite:///{tmp_path}/hds.db"
    )
    assert "1 of 2 figures differ." in lines
    assert any(line.startswith("2026-03-02 10:00:00 Q1 CallsOffered 3 2 -1") for line in lines)


@pytest.mark.parametrize("table", ALL_TABLES[:7], ids=str)
def test_an_export_with_the_same_ids_agrees(simulated, table, tmp_path):
    name = table.name.removeprefix("t_")
    rows = query_frame(simulated, f"SELECT * EXCLUDE (DATE_TIME_KEY) FROM {name}")
    rows.write_csv(tmp_path / "old.csv")
    output = invoke_cli(simulated.home, "compare", name, tmp_path / "old.csv", "--check")
    assert "figures agree" in output
    assert "was matched by id" in output


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("DateTime,CallTypeID,CallsOffered\n2026-03-02 10:00,5001,2", "export of Call_Type"),
        ("DateTime,ReportingInterval,CallsOffered\n2026-03-02 10:00,15,2", "intervals of 15 min"),
        ("DateTime,TimeZone,CallsOffered\n2026-03-02 10:00,CET,2", "TimeZone is 'CET'"),
        ("DateTime,CallsOffered\n2026-03-02 10:15,2", "where none of Call_Type_Interval does"),
    ],
)
def test_compare_refuses_an_export_that_cannot_be_matched(morning, tmp_path, content, message):
    (tmp_path / "old.csv").write_text(content)
    with pytest.raises(MartError, match=message):
        invoke_cli(morning.home, "compare", "Call_Type_Interval", tmp_path / "old.csv")
