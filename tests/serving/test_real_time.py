"""The real-time tables, driven by a simulated clock."""

from contextlib import closing
from itertools import count

import polars as pl
import psycopg2
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.model.ucce import realtime_measures, realtime_tables
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime import realtime_files
from infomart_assets.runtime.sql import query_frame
from infomart_assets.serving.realtime.feeds import idb as idb_feed
from infomart_assets.simulator.live import SteadyCentre
from infomart_assets.simulator.playback import LiveIdb
from resources.source_db import SourceDatabase
from tests.support import postgres as server
from tests.support.intervals import parse_clock
from tests.support.live import ClockedEngine, write_idb_as_of
from tests.support.marts import create_mart, edit_idb, query_rows, query_value
from tests.support.scripted import DEVICES, INBOUND, T0, Idb

pytestmark = pytest.mark.slow

TYPES, GROUPS, AGENTS = "Call_Type_Real_Time", "Skill_Group_Real_Time", "Agent_Real_Time"
OFFERED = "CallsOfferedTo5, CallsOfferedHalf, CallsOfferedToday"
HOUR = 3600


def add_abandoned_call(idb, start, wait=10):
    call = idb.add_inbound(f"c{start}", start, start + wait)
    idb.add_party(call, "Q1", f"waits {start}", start + wait)


def log_in(idb, agent, start, end=None):
    device, _, person = DEVICES[agent]
    session = {"LOGINSESSIONID": f"s{agent}", "AGENTID": person, "PRIMARYDEVICEID": device}
    idb.add("G_LOGIN_SESSION", **session, CREATED_TS=start, TERMINATED_TS=end)
    idb.add_agent_state(agent, 3, start)


class Site:
    """A mart whose IDB receives the rows of `script` incrementally."""

    def __init__(self, directory, script, first, **mart_arguments):
        self.script, self.idb = script.write(directory / "script.db"), directory / "idb.db"
        self.mart = create_mart(directory / "mart", **mart_arguments)
        add_idb(self.mart, "site", f"sqlite:///{write_idb_as_of(self.script, self.idb, first)}")

    def advance_to(self, live, seconds):
        write_idb_as_of(self.script, self.idb, seconds)
        return live.advance_to(T0 + seconds)


def test_half_at_09_18_33_holds_that_half_hour_whatever_the_interval(tmp_path):
    idb = Idb()
    for time in ("08:59:59", "09:00:00", "09:13:29", "09:13:30", "09:18:33", "09:29:59"):
        add_abandoned_call(idb, parse_clock(time))
    site = Site(tmp_path, idb, -60, options={"ucce.reporting-interval": 15})
    with ClockedEngine(site.mart) as live:
        actual = {}
        for time in ("09:18:33", "09:18:39", "09:18:40", "09:29:59", "09:30:00"):
            site.advance_to(live, parse_clock(time))
            actual[time] = live.get_row(TYPES, "Q1", OFFERED)
    assert actual == {
        "09:18:33": (2, 4, 5),
        "09:18:39": (2, 4, 5),
        "09:18:40": (1, 4, 5),
        "09:29:59": (1, 5, 6),
        "09:30:00": (1, 0, 6),
    }


def test_a_call_from_8_55_to_9_05_shows_in_each_phase(tmp_path):
    idb, start = Idb(), parse_clock("08:55:00")
    log_in(idb, "A", -HOUR, end=1000)
    call = idb.add_inbound("c", start, 280)
    queue = idb.add_party(call, "Q1", f"waits {start}", start + 25)
    states = f"rings {start + 25}, talks {start + 30}, holds 100, talks 130"
    party = idb.add_party(call, "A", states, 280, parent=queue)
    idb.add_agent_state("A", 5, start + 25, party)
    idb.add_wrap_up("A", party, 280, 300)
    idb.add_agent_state("A", 2, 400)
    reason = {"SESSIONID": "sA", "AGENTSTATE": 2, "KEYNAME": "ReasonCode", "VALUE": "Lunch"}
    idb.add("G_AGENT_STATE_RC", **reason, CREATED_TS=400, TERMINATED_TS=1000)
    site = Site(tmp_path, idb, start - 1)
    type_columns = (
        "RouterCallsQNow, RouterCallsQNowTime, CallsAtAgentNow, CallsAnsweredToday,"
        " CallsHandledHalf, HandleTimeHalf, ServiceLevelToday"
    )
    agent_columns = "AgentState, strftime(DateTimeLastStateChange, '%X'), ReasonText"
    group_columns = "RouterCallsQNow, LoggedOn, Avail, ReservedAgents, TalkingIn, Hold, WorkReady"
    expected = {
        "08:55:10": ((1, 10, 0, 0, 0, 0, None), (3, "08:00:00", None), (1, 0, 0, 0, 0, 0, 0)),
        "08:55:27": ((0, 0, 1, 0, 0, 0, 0), (8, "08:55:25", None), (0, 1, 0, 1, 0, 0, 0)),
        "08:55:30": ((0, 0, 1, 1, 0, 0, 0), (4, "08:55:30", None), (0, 1, 0, 0, 1, 0, 0)),
        "09:01:50": ((0, 0, 1, 1, 0, 0, 0), (10, "09:01:40", None), (0, 1, 0, 0, 0, 1, 0)),
        "09:04:50": ((0, 0, 0, 1, 0, 0, 0), (6, "09:04:40", None), (0, 1, 0, 0, 0, 0, 1)),
        "09:05:00": ((0, 0, 0, 1, 1, 570, 0), (3, "09:05:00", None), (0, 1, 1, 0, 0, 0, 0)),
        "09:07:00": ((0, 0, 0, 1, 1, 570, 0), (2, "09:06:40", "Lunch"), (0, 1, 0, 0, 0, 0, 0)),
        "09:20:00": ((0, 0, 0, 1, 1, 570, 0), None, (0, 0, 0, 0, 0, 0, 0)),
    }
    with ClockedEngine(site.mart) as live:
        for time, expected_rows in expected.items():
            site.advance_to(live, parse_clock(time))
            actual = (
                live.get_row(TYPES, "Q1", type_columns),
                live.get_row(AGENTS, "A", agent_columns),
            )
            assert (*actual, live.get_row(GROUPS, "Q1", group_columns)) == expected_rows, time
        assert live.get_row("Service_Real_Time", "Q1", "AvgSpeedAnswerToday") == (30,)
    assert (
        query_value(site.mart, "SELECT NowTime FROM Controller_Time").isoformat()
        == "2026-03-02T09:20:00"
    )


def test_today_clears_at_the_midnight_of_the_source(tmp_path):
    idb, midnight = Idb(), parse_clock("15:00:00")
    for start in (midnight - 100, midnight + 5):
        add_abandoned_call(idb, start)
    site = Site(tmp_path, idb, 0, options={"real-time-zones.site": "Asia/Tokyo"})
    with ClockedEngine(site.mart) as live:
        site.advance_to(live, midnight - 1)
        assert live.get_row(TYPES, "Q1", OFFERED) == (1, 1, 1)
        site.advance_to(live, midnight + 20)
        assert live.get_row(TYPES, "Q1", OFFERED) == (2, 1, 1)


def test_a_stuck_call_stops_waiting_and_late_rows_repair_the_day(tmp_path, monkeypatch):
    monkeypatch.setattr("infomart_assets.serving.realtime.engine._REPLAY_BACKOFF_FACTOR", 0)
    idb = Idb()
    add_abandoned_call(idb, 0, wait=9 * HOUR)
    add_abandoned_call(idb, 100)
    idb.add_call("e-mail", INBOUND, 0, 4 * HOUR, MEDIATYPE=2)
    site = Site(tmp_path, idb, 0)
    columns = "RouterCallsQNow, CallsOfferedToday, TotalCallsAbandToday"
    with ClockedEngine(site.mart) as live:
        site.advance_to(live, 0)
        site.advance_to(live, 3 * HOUR)
        assert live.get_row(TYPES, "Q1", columns) == (1, 2, 1)
        assert "late" not in str(site.advance_to(live, 5 * HOUR).notes)
        assert live.get_row(TYPES, "Q1", columns) == (0, 2, 1)
        add_abandoned_call(idb, 200)
        idb.write(site.script)
        assert "late" in str(site.advance_to(live, 6 * HOUR).notes)
        live.advance_to(T0 + 6 * HOUR + 10)
        assert live.get_row(TYPES, "Q1", columns)[1:] == (3, 2)


def test_an_end_that_is_written_after_its_history_shows_at_once(tmp_path, monkeypatch):
    # As in a large centre, where most open rows are polled only after a long delay.
    monkeypatch.setattr(idb_feed, "_SWEEP_ROWS", 1)
    idb = Idb()
    for start in range(40):
        add_abandoned_call(idb, start, wait=100 - start)
    site = Site(tmp_path, idb, 50)
    with ClockedEngine(site.mart) as live:
        live.advance_to(T0 + 50)
        write_idb_as_of(site.script, site.idb, 100)
        for table in ("G_PARTY", "G_CALL"):
            edit_idb(site.idb, f"UPDATE {table} SET TERMINATED_TS = NULL")
        live.advance_to(T0 + 100)
        site.advance_to(live, 101)
        assert live.get_row(TYPES, "Q1", "RouterCallsQNow, TotalCallsAbandToday") == (0, 40)


def test_a_commit_in_the_middle_of_a_reading_shows_in_that_reading(tmp_path, monkeypatch):
    idb = Idb()
    log_in(idb, "A", -HOUR)
    party = idb.add_party(idb.add_inbound("c", 0, 50), "A", "talks 0", 50)
    idb.add_wrap_up("A", party, 50, 70)
    site, call_counter = Site(tmp_path, idb, 49), count(1)
    highest_ids = idb_feed.IdbFeed._read_max_ids

    def commit_and_get_ids(*arguments):
        if next(call_counter) == 2:
            write_idb_as_of(site.script, site.idb, 50)
        return highest_ids(*arguments)

    with ClockedEngine(site.mart) as live:
        live.advance_to(T0 + 49)
        assert live.get_row(AGENTS, "A", "AgentState") == (realtime_tables.TALKING,)
        monkeypatch.setattr(idb_feed.IdbFeed, "_read_max_ids", commit_and_get_ids)
        live.advance_to(T0 + 50)
        assert live.get_row(AGENTS, "A", "AgentState") == (realtime_tables.WRAPPING_UP,)


@pytest.mark.parametrize("slice_rows", [2, 1000])
def test_a_day_is_not_shown_before_it_has_what_came_while_it_was_read(
    tmp_path, monkeypatch, slice_rows
):
    monkeypatch.setattr(idb_feed, "SLICE_ROWS", slice_rows)
    idb = Idb()
    for start in range(0, 1000, 100):
        add_abandoned_call(idb, start)
    site = Site(tmp_path, idb, 150)
    with ClockedEngine(site.mart) as live:
        while not live.engine._next_day or not live.engine._next_day.feeds[0]._feed._positions:
            live.engine.compute_update(T0 + 150)
        write_idb_as_of(site.script, site.idb, 1000)
        while not (published_rows := live.engine.compute_update(T0 + 1000).rows):
            pass
        assert published_rows["centre"][0]["CallsOfferedToday"] == 10
        assert "late" not in str(live.advance_to(T0 + 1001).notes)


def test_calls_in_progress_do_not_pile_up_the_drivers_memory(tmp_path, monkeypatch):
    read = SourceDatabase.read

    def read_into_arrow_pool(*arguments, **keywords):
        batch = read(*arguments, **keywords).to_arrow()
        return pl.from_arrow(batch.take(pa.arange(0, len(batch))))

    monkeypatch.setattr(SourceDatabase, "read", read_into_arrow_pool)
    idb = Idb()
    for start in range(30):
        call = idb.add_inbound(f"a call whose id is as long as {start}", start, 900)
        idb.add_party(call, "Q1", f"waits {start}", 900)
    site, allocated_bytes = Site(tmp_path, idb, 0), []
    with ClockedEngine(site.mart) as live:
        for seconds in (10, 20, 30):
            site.advance_to(live, seconds)
            allocated_bytes.append(pa.total_allocated_bytes())
        assert live.get_row(TYPES, "Q1", "RouterCallsQNow") == (30,)
    assert 0 < allocated_bytes[2] <= allocated_bytes[1]


def test_twins_count_once_and_cover_for_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr("infomart_assets.serving.realtime.feeds.feed._RETRY_SECONDS", 0)
    idb = Idb()
    idb.add("G_DSS_GCC_PROVIDER", DSS_ID=1, ICON_DBID=1)
    for start in (0, 100, 200):
        add_abandoned_call(idb, start)
    script, mart = idb.write(tmp_path / "script.db"), create_mart(tmp_path / "mart")
    ha_members = [write_idb_as_of(script, tmp_path / f"{name}.db", 5) for name in "ab"]
    for ha_member in ha_members:
        add_idb(mart, ha_member.stem, f"sqlite:///{ha_member}", ha_set="pair")
    with ClockedEngine(mart) as live:
        live.advance_to(T0 + 5)
        assert live.get_row(TYPES, "Q1", "RouterCallsQNow, CallsOfferedToday") == (1, 1)
        edit_idb(ha_members[0], "DROP TABLE G_PARTY")
        write_idb_as_of(script, ha_members[1], 150)
        status = live.advance_to(T0 + 150)
        assert live.get_row(TYPES, "Q1", "RouterCallsQNow, CallsOfferedToday") == (0, 2)
        assert not status.problems and "Source a" in status.notes[0]
        edit_idb(ha_members[1], "DROP TABLE G_PARTY")
        assert len(live.advance_to(T0 + 160).problems) == 2
        assert "Source b" in query_value(mart, "SELECT Problem FROM Controller_Time")
        write_idb_as_of(script, ha_members[0], 300)
        assert not live.advance_to(T0 + 300).problems
        assert live.get_row(TYPES, "Q1", "RouterCallsQNow, CallsOfferedToday") == (0, 3)


def test_postgresql_is_overwritten_without_growing(tmp_path, postgres):
    idb, database = Idb(), postgres.create_database()
    log_in(idb, "A", 0)
    add_abandoned_call(idb, 10, wait=100)
    site = Site(tmp_path, idb, 20, database=database)
    growth = (
        "SELECT pg_relation_size('t_call_type_real_time'), (SELECT COUNT(*) FROM CTL_AUDIT_LOG)"
    )

    def measure_size(seconds):
        for second in seconds:
            live.advance_to(T0 + second)
        return server.execute_sql(database, growth)[0]

    with ClockedEngine(site.mart) as live:
        baseline = measure_size(range(20, 23))
        assert measure_size(range(23, 32)) == baseline
        with closing(psycopg2.connect(database)) as long_report:
            long_report.set_session("REPEATABLE READ")
            long_report.cursor().execute("SELECT 1 FROM Call_Type_Real_Time")
            assert measure_size([31] * 15)[0] > 5 * baseline[0]
        assert measure_size([31] * 5) == baseline
    assert len(list((site.mart.home / "real-time").iterdir())) == len(realtime_tables.REAL_TIME)
    longest = """
        SELECT EnterpriseName, CallsQNow, EXTRACT(EPOCH FROM NowTime - LongestCallQ)
        FROM Service_Real_Time, cisco.Controller_Time WHERE CallsQNow > 0"""
    assert (
        server.execute_sql(database, longest) == query_rows(site.mart, longest) == [("Q1", 1, 21)]
    )
    assert server.execute_sql(database, f"SELECT EnterpriseName, AgentState FROM {AGENTS}") == [
        ("A", 3)
    ]


def test_an_idb_in_postgresql_is_followed(mart, postgres):
    address = postgres.create_database()
    idb = LiveIdb(address, SteadyCentre(T0, rate=1, batch_seconds=100))
    add_idb(mart, "site", address)
    in_source = """SELECT COUNT(DISTINCT PARTYGUID), COUNT(*) - COUNT(TERMINATED_TS)
                   FROM G_PARTY WHERE ENDPOINTTYPE = 3"""
    totals_query = f"""SELECT SUM(RouterCallsOfferedToday), SUM(RouterCallsQNow)
                FROM {GROUPS} WHERE PrecisionQueueID IS NULL"""
    with ClockedEngine(mart) as live:
        for now in (T0 + 30, T0 + 33, T0 + 90):
            idb.advance(now)
            live.advance_to(now)
            assert query_rows(mart, totals_query) == server.execute_sql(address, in_source)
    assert query_rows(mart, totals_query)[0][0] > 50


KATHMANDU_MIDNIGHT = 1_772_388_900
"""Of 2 March 2026, at 18:15 UTC."""


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """25 replayed hours, with a snapshot of the tables at the end of each half-hour."""
    directory = tmp_path_factory.mktemp("replayed")
    mart = create_mart(directory / "mart", "Asia/Kathmandu")
    start, address = KATHMANDU_MIDNIGHT - HOUR, f"sqlite:///{directory}/idb.db"
    idb = LiveIdb(address, SteadyCentre(start, rate=0.03, agents=9, batch_seconds=26 * HOUR))
    add_idb(mart, "site", address)
    idb.advance(start)
    run_cycle(mart)
    snapshots = {realtime_tables.CALL_TYPE_REAL_TIME: [], realtime_tables.SKILL_GROUP_REAL_TIME: []}
    with ClockedEngine(mart) as live:
        for boundary in range(KATHMANDU_MIDNIGHT, KATHMANDU_MIDNIGHT + 25 * HOUR, HOUR // 2):
            idb.advance(boundary - 1)
            live.advance_to(boundary - 1)
            for table, frames in snapshots.items():
                frames.append(
                    realtime_files.read_realtime_table(mart.home, table).with_columns(
                        boundary=boundary
                    )
                )
        last = {
            table: realtime_files.read_realtime_table(mart.home, table)
            for table in realtime_tables.REAL_TIME
        }
    with pytest.MonkeyPatch.context() as patch, ClockedEngine(mart) as restarted:
        patch.setattr(idb_feed, "SLICE_ROWS", 500)
        restarted.advance_to(boundary - 1)
        after_restart = {
            table: realtime_files.read_realtime_table(mart.home, table)
            for table in realtime_tables.REAL_TIME
        }
    idb.advance(boundary + HOUR // 3)
    run_cycle(mart)
    return (
        mart,
        {table: pl.concat(frames) for table, frames in snapshots.items()},
        last,
        after_restart,
    )


@pytest.mark.parametrize(
    ("table", "declared", "intervals"),
    [
        (realtime_tables.CALL_TYPE_REAL_TIME, realtime_measures.CALL_TYPES, "Call_Type_Interval"),
        (
            realtime_tables.SKILL_GROUP_REAL_TIME,
            realtime_measures.SKILL_GROUPS,
            "Skill_Group_Interval",
        ),
    ],
)
def test_half_and_today_equal_the_interval_tables_at_every_boundary(
    replayed, table, declared, intervals
):
    mart, snapshots, _, _ = replayed
    (key,), measures = table.key, [measure.name for measure in declared.sums]
    history = query_frame(mart, f"SELECT *, DATE_TIME_KEY + 1800 AS boundary FROM {intervals}")
    row_keys = snapshots[table].select(key, "boundary").sort(key, "boundary")
    halves = row_keys.join(history, row_keys.columns, "left", maintain_order="left")
    halves = halves.select(key, "boundary", pl.col(measures).fill_null(0))
    day = (pl.col("boundary") - 1 - KATHMANDU_MIDNIGHT) // (24 * HOUR)
    days = halves.with_columns(pl.col(measures).cum_sum().over(key, day))
    assert halves["CallsHandled"].sum() > 2000
    # Only its end tells whether a consultation hands the customer over, and so counts as a call.
    # Today at the next boundary covers these, and the first is of a day that was not all replayed.
    consulting = "SELECT CREATED_TS, TERMINATED_TS FROM GIDB_G_CALL WHERE CALLTYPE = 4"
    undecided = {
        end // 900 * 900
        for start, end in query_rows(mart, consulting)
        if start // 900 != end // 900
    }
    is_decided = ~pl.col("boundary").is_in([KATHMANDU_MIDNIGHT, *undecided])
    assert row_keys.filter(is_decided)["boundary"].n_unique() >= 40
    for suffix, expected in (("Half", halves), ("Today", days)):
        actual = snapshots[table].select(
            key,
            "boundary",
            **{measure: declared.get_column_name(measure, suffix) for measure in measures},
        )
        actual, expected = (
            values.filter(is_decided).unpivot(index=row_keys.columns)
            for values in (actual, expected)
        )
        pairs = actual.join(expected, [key, "boundary", "variable"], suffix=" in the intervals")
        assert len(pairs) == len(expected)
        assert pairs.filter(pl.col("value") != pl.col("value in the intervals")).rows() == []


def test_a_restart_rebuilds_every_table(replayed):
    _, _, last, after_restart = replayed
    assert len(last[realtime_tables.AGENT_REAL_TIME]) == 9
    for table, rows_before in last.items():
        assert_frame_equal(after_restart[table], rows_before)
