"""The dispatch policy, and the writers that follow it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC

import psycopg2
import pytest
from polars.exceptions import PanicException

from infomart_assets.aggregate.finality.finality import ONCE_FINAL
from infomart_assets.aggregate.raa import pending_work, requests
from infomart_assets.aggregate.raa.aggregation import aggregate_due, backfill_aggregates
from infomart_assets.aggregate.raa.rebuild import Rebuild
from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.dispatch_policy import Policy, Schedule, Task
from infomart_assets.model.aggregates.options import EXCLUDE_CONSULT, STORE_SUB_HOUR
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.runtime.job_run import AGGREGATE, JobRun
from resources.errors import MartError
from resources.windows import Window
from tests.support.aggregates import DAY, build_segments, get_violations, reopen_mart, store_facts
from tests.support.dagster import wait_until
from tests.support.definitions import materialize_tables
from tests.support.marts import create_mart, query_rows, query_value
from tests.support.postgres import execute_sql
from tests.support.scripted import T0

pytestmark = pytest.mark.slow

RECENT, OLD = Window(T0 - 900, T0), Window(T0 - 9 * DAY, T0 - 8 * DAY)
STATE = {"SM_RES_STATE_FACT_KEY": 1, "at": 0, "TOTAL_DURATION": 60}


def assign_writers(schedule, pending, running=(), now=T0, offset=0):
    policy = Policy(Schedule.parse(schedule), offset, DAY, UTC)
    tasks = [Task(fact_group, None, window) for fact_group, window in pending]
    busy = [Task(fact_group, None, OLD, zone=zone) for fact_group, zone in running]
    return " ".join(
        f"{task.fact_group}{task.zone}" for task in policy.assign_tasks(now, tasks, busy)
    )


def test_writers_go_to_zones_as_the_schedule_says():
    old, recent = [(name, OLD) for name in "abc"], [(name, RECENT) for name in "xyz"]
    assert assign_writers("default=strict(2:1)", old) == "a2"
    assert assign_writers("default=flex(2:1)", old) == "a2 b2 c2"
    assert assign_writers("default=flex(2:1)", old + recent) == "x1 y1 a2"
    assert assign_writers("default=strict(10:0)", old) == ""
    # The first free writer takes recent work, and never a fact group that already has a writer.
    assert assign_writers("default=flex(2:1)", old + recent, [("a", 2), ("b", 2)]) == "x1"
    assert assign_writers("default=flex(2:1)", [("a", OLD), ("a", RECENT)]) == "a1"
    assert assign_writers("default=flex(2:1)", [("a", RECENT)], [("a", 2)]) == ""
    assert assign_writers("default=flex(2:1)", recent, offset=900) == ""
    assert assign_writers("default=flex(1:0)", recent, now=T0 + 900, offset=900) == "x1"


def test_hour_ranges_wrap_and_the_first_match_wins():
    schedule = Schedule.parse(
        "default=strict(3:5),hour(8-19)=flex(2:2),hour(20-7)=strict(1:7),hour(6-9)=flex(9:0),"
        "hour(23-2)=purge"
    )
    recent = [writers.recent for writers in schedule.by_hour]
    assert recent == [1] * 7 + [9] + [2] * 11 + [3] + [1] * 4
    assert schedule.purge_hours == {23, 0, 1}


def sum_entered(mart, level):
    return query_value(mart, f"SELECT COALESCE(SUM(ENTERED), 0) FROM AG2_QUEUE_{level}")


def intercept_rebuild(monkeypatch, before_commit):
    """Calls `before_commit(name, window)` for the first hierarchy, after a writer stages
    its rows.
    """
    run = Rebuild.run

    def run_with_hook(self, changed):
        run(self, changed)
        before_commit(*next((hierarchy.name, window) for hierarchy, window in changed.items()))

    monkeypatch.setattr(Rebuild, "run", run_with_hook)


def test_recent_work_goes_between_the_chunks_of_a_long_request(mart, monkeypatch):
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(*range(0, 4 * DAY, DAY)))
    mart = reopen_mart(mart, {"agg.chunk-rows": 1, "agg.writer-schedule": "default=flex(1:0)"})
    requests.submit_request(
        mart, requests.parse_date_request(mart, "H_QUEUE-DAY:2026-03-02:2026-03-05")
    )
    order = []

    def record_chunk(_, window):
        order.append("recent" if window.start > time.time() - DAY else "old")
        if len(order) == 1:
            now = build_segments(int(time.time()) - T0, first_id=9)
            store_facts(Mart(mart.home), aggregate=False, MEDIATION_SEGMENT_FACT=now)

    intercept_rebuild(monkeypatch, record_chunk)
    run_job(mart, AGGREGATE)
    assert order[1] == "recent" and order[-3:] == ["old"] * 3
    assert sum_entered(mart, "YEAR") == 5


def test_two_writers_of_one_month_both_count(mart, monkeypatch):
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0))
    store_facts(
        mart, aggregate=False, MEDIATION_SEGMENT_FACT=build_segments(DAY, 2 * DAY, first_id=2)
    )
    barrier, observed = threading.Barrier(2, timeout=60), []

    def wait_at_barrier(*_):
        observed.append(sum_entered(mart, "YEAR"))
        if len(observed) <= 2:
            barrier.wait()

    def backfill_day(day):
        with JobRun(Mart(mart.home), AGGREGATE) as job:
            window = Window(T0 + day * DAY, T0 + day * DAY + 900)
            backfill_aggregates(job, window, [mart.catalog.tables["AG2_QUEUE_SUBHR"]])

    intercept_rebuild(monkeypatch, wait_at_barrier)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(backfill_day, (1, 2)))
    # The old rows stayed readable, and the second writer retried its transaction.
    assert observed == [1, 1, 2]
    assert [sum_entered(mart, level) for level in ("WEEK", "MONTH", "QRTR", "YEAR")] == [3] * 4


def test_a_stuck_writer_is_stopped_and_its_work_redone_while_others_carry_on(mart, monkeypatch):
    mart = reopen_mart(mart, {"agg.deadlock-threshold": 3})
    store_facts(
        mart, aggregate=False, MEDIATION_SEGMENT_FACT=build_segments(0), SM_RES_STATE_FACT=[STATE]
    )
    release, stuck, others = threading.Event(), [], []

    def block_writer(name, _):
        if name == "QUEUE" and not stuck:
            stuck.append(threading.current_thread())
            release.wait(120)
        elif name == "QUEUE":
            others.append(query_value(mart, "SELECT SUM(ACTIVE_TIME) FROM AG2_I_SESS_STATE_DAY"))

    intercept_rebuild(monkeypatch, block_writer)
    run_job(mart, AGGREGATE)
    assert (others[-1], sum_entered(mart, "YEAR")) == (60, 1)
    commit = mart.lake.take_snapshot().commit_number
    release.set()
    stuck[0].join()
    assert mart.lake.take_snapshot().commit_number == commit


def test_a_writer_that_waits_for_a_lock_inside_its_commit_is_cancelled(postgres, tmp_path):
    url = postgres.create_database()
    mart = create_mart(tmp_path / "mart", database=url)
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0))
    mart = reopen_mart(mart, {"agg.deadlock-threshold": 4})
    store_facts(mart, aggregate=False, MEDIATION_SEGMENT_FACT=build_segments(0, first_id=2))
    blocked = """SELECT pid, query_start FROM pg_stat_activity
                 WHERE datname = current_database() AND wait_event_type = 'Lock'"""
    with ThreadPoolExecutor() as pool, closing(psycopg2.connect(url)) as lock_holder:
        lock_holder.cursor().execute("SELECT 1 FROM ctl_pending WHERE stage = 'H_QUEUE' FOR UPDATE")
        run = pool.submit(run_job, mart, AGGREGATE)
        stuck = wait_until(lambda: execute_sql(url, blocked), "the writer to block")[0]
        # Only a cancelled statement stops waiting while `lock_holder` holds the lock.
        wait_until(lambda: stuck not in execute_sql(url, blocked), "the writer to be stopped")
        assert sum_entered(mart, "YEAR") == 1
    run.result()
    assert sum_entered(mart, "YEAR") == 2 and not pending_work.list_tasks(mart)


def test_a_new_sub_hour_length_replaces_the_old_one_in_one_commit(mart, monkeypatch):
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0, 900, DAY, DAY + 900))
    with JobRun(mart, AGGREGATE) as job:
        job.transact(
            lambda transaction: transaction.set_state(ONCE_FINAL, [Window(T0, T0 + 2 * DAY)])
        )
    mart = reopen_mart(mart, {"agg.sub-hour-interval": "15min", "agg.chunk-rows": 2})
    periods, observed = "SELECT ENTERED FROM AG2_QUEUE_SUBHR ORDER BY DATE_TIME_KEY", []
    intercept_rebuild(
        monkeypatch,
        lambda *_: observed.append(tuple(count for (count,) in query_rows(mart, periods))),
    )
    run_job(mart, AGGREGATE)
    assert observed[:2] == [(2, 2)] * 2 and set(observed) == {(2, 2), (1, 1, 1, 1)}
    assert sum_entered(mart, "YEAR") == 4 and query_rows(mart, "FROM CTL_RESTATEMENT") == []


def test_restatements_are_logged_by_the_hour_where_sub_hours_are_not_stored(mart):
    mart.set_feature(STORE_SUB_HOUR, False)
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0))
    with JobRun(mart, AGGREGATE) as job:
        job.transact(lambda transaction: transaction.set_state(ONCE_FINAL, [Window(T0, T0 + 3600)]))
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(1800, first_id=2))
    logged = """SELECT DATE_TIME_KEY, OLD_VALUE, NEW_VALUE FROM CTL_RESTATEMENT
                WHERE HIERARCHY = 'QUEUE' AND MEASURE = 'ENTERED'"""
    assert query_rows(mart, logged) == [(T0, 1, 2)]


@pytest.mark.parametrize("failure", [MartError, PanicException])
def test_a_failing_writer_keeps_its_work_and_stops_no_other(mart, monkeypatch, failure):
    mart = reopen_mart(mart, {"agg.deadlock-threshold": 5})
    store_facts(
        mart, aggregate=False, MEDIATION_SEGMENT_FACT=build_segments(0), SM_RES_STATE_FACT=[STATE]
    )

    def fail_writer(name, _):
        if name == "QUEUE":
            raise failure("The disk is full.")

    intercept_rebuild(monkeypatch, fail_writer)
    with pytest.raises(failure, match="The disk is full"):
        run_job(mart, AGGREGATE)
    assert {task.fact_group for task in pending_work.list_tasks(mart)} == {"MEDIATION_SEGMENT_FACT"}
    assert query_rows(mart, "SELECT ACTIVE_TIME FROM AG2_I_SESS_STATE_YEAR") == [(60,)]


def test_a_delayed_level_waits_but_never_for_a_plain_run(mart, monkeypatch):
    mart = reopen_mart(mart, {"agg.agg-level-month-delay": "60*60*12"})

    def add_segment(number):
        store_facts(
            mart, aggregate=False, MEDIATION_SEGMENT_FACT=build_segments(0, first_id=number)
        )
        with JobRun(mart, AGGREGATE) as job:
            aggregate_due(job, float("inf"))
        return [sum_entered(mart, level) for level in ("DAY", "WEEK", "MONTH", "YEAR")]

    assert add_segment(1) == [1, 1, 1, 1]
    assert add_segment(2) == [2, 2, 1, 1]
    assert get_violations(mart, Window(T0, T0 + DAY)) == []
    later = time.time() + 12 * 3600 + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert add_segment(3) == [3, 3, 3, 3]
    assert add_segment(4) == [4, 4, 3, 3]
    run_cycle(mart)
    assert sum_entered(mart, "YEAR") == 4 and not pending_work.list_tasks(mart)


def test_under_dagster_a_cycle_leaves_requests_and_a_backfill_makes_them_final(mart):
    store_facts(
        mart,
        INTERACTION_FACT=[{"INTERACTION_ID": 1, "at": 0}],
        MEDIATION_SEGMENT_FACT=build_segments(0),
    )
    requests.submit_request(
        mart, requests.parse_date_request(mart, "H_QUEUE_ABN-DAY:2026-03-02:2026-03-02")
    )
    run_job(mart, AGGREGATE, dagster_run_id="a cycle")
    pending_count = "SELECT COUNT(*) FROM CTL_FINALITY WHERE REASON LIKE '%work pending%'"
    assert query_value(mart, pending_count) == 1

    materialize_tables(mart, ["AG2_QUEUE_ABN_SUBHR"], "2026-03-02")
    assert (query_value(mart, pending_count), pending_work.list_entries(mart)) == (0, [])


def test_excluding_consultations_rebuilds_the_history_of_every_zone(mart):
    zone_options = {
        "date-time-NY.date-time-tz": "America/New_York",
        "agg-time-zone-NY.hierarchies": "QUEUE_ABN",
    }
    mart = reopen_mart(mart, zone_options)
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0, TECHNICAL_DESCRIPTOR_KEY=804))
    abandon_queries = [
        f"SELECT COALESCE(SUM(ABANDONED), 0) FROM AG2_{name}_DAY"
        for name in ("QUEUE_ABN", "NY_QUEUE_ABN")
    ]
    assert [query_value(mart, query) for query in abandon_queries] == [1, 1]
    mart.set_feature(EXCLUDE_CONSULT, True)
    run_job(Mart(mart.home), AGGREGATE)
    assert [query_value(mart, query) for query in abandon_queries] == [0, 0]
