"""No stale figure reads as final, whichever stage fails, is killed or has not run."""

from functools import partial
from itertools import count

import polars as pl
import pytest
from click.testing import CliRunner

from infomart_assets.aggregate.finality import finality
from infomart_assets.aggregate.raa.rebuild import Rebuild
from infomart_assets.aggregate.ucce import jobs as intervals
from infomart_assets.cli.main import infomart
from infomart_assets.model.core.facts import INTERACTIONS
from infomart_assets.pipeline.jobs import etl_cycle
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.runtime.job_run import EXTRACT, TRANSFORM, JobRun
from resources.errors import MartError
from resources.transaction import Transaction
from resources.windows import DAY, QUARTER_HOUR_SECONDS, Window
from tests.support import postgres as database_server
from tests.support import reports
from tests.support.call_tables import Call, load_calls
from tests.support.marts import build_mart, query_rows, query_value
from tests.support.scripted import T0, Idb

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

STATUS_QUERY = "SELECT STATUS FROM INTERVAL_STATUS WHERE DATE_TIME_KEY = {}"
ENTERED_QUERY = f"SELECT SUM(ENTERED) FROM AG2_QUEUE_HOUR WHERE DATE_TIME_KEY = {T0}"
OFFERED_QUERY = "SELECT SUM(CallsOffered) FROM Call_Type_Interval WHERE DateTime < '2026-03-03'"


def add_abandoned_call(idb, start):
    idb.add_party(
        idb.add_inbound(f"c{start}", start, start + 10), "Q1", f"waits {start}", start + 10
    )


def build_mart_with_late_call(directory, **mart_options):
    """Returns a mart in which T0 is final with one call, while its IDB holds a second."""
    idb = Idb()
    for start in (0, DAY, 2 * DAY):
        add_abandoned_call(idb, start)
    mart = build_mart(directory / "mart", idb.write(directory / "idb.db"), **mart_options)
    assert (get_status(mart), query_value(mart, ENTERED_QUERY)) == ("final", 1)
    add_abandoned_call(idb, 100)
    idb.write(directory / "idb.db")
    return mart


def get_status(mart, timestamp=T0):
    return query_value(mart, STATUS_QUERY.format(timestamp))


def raise_error(error, *_, **__):
    raise error


def test_no_commit_leaves_a_stale_figure_final(tmp_path, monkeypatch):
    """The state after a commit is what a process killed at that point leaves."""
    mart, states = build_mart_with_late_call(tmp_path), set()
    mart.set_option("agg", "writer-schedule", "default=strict(1:0)")
    commit, observed_commits = Transaction.commit, set()
    query = f"""SELECT (SELECT COUNT(*) FROM GIDB_G_CALL) - 2, ({STATUS_QUERY.format(T0)}),
                       ({ENTERED_QUERY}), ({OFFERED_QUERY})"""

    def commit_and_observe(transaction):
        commit(transaction)
        if (commit_number := mart.lake.take_snapshot().commit_number) not in observed_commits:
            observed_commits.add(commit_number)
            states.update(query_rows(mart, query))

    monkeypatch.setattr(Transaction, "commit", commit_and_observe)
    run_cycle(mart)
    assert {state for state in states if state[1] == "final"} - {(1, "final", 1, 1)} == {
        (2, "final", 2, 2)
    }
    assert (2, "provisional", 1, 1) in states


def test_a_failed_aggregation_is_published_as_provisional(tmp_path, postgres, monkeypatch):
    url = postgres.create_database()
    mart = build_mart_with_late_call(tmp_path, database=url)
    for error in (MartError("disk full"), ValueError("a defect")):
        with monkeypatch.context() as patch, pytest.raises(type(error)):
            patch.setattr(Rebuild, "run", partial(raise_error, error))
            run_cycle(mart)
        assert database_server.execute_sql(url, STATUS_QUERY.format(T0)) == [("provisional",)]
        assert get_status(mart, T0 + DAY) == "final"
    report = reports.run_report(mart, "data-health", "from=2026-03-02&to=2026-03-02")
    assert "work pending" in str([part["finding"].to_list() for part in report.iter_parts()])
    run_cycle(mart)
    assert database_server.execute_sql(url, STATUS_QUERY.format(T0)) == [("final",)]
    assert database_server.execute_sql(url, ENTERED_QUERY) == [(2,)]


def test_single_jobs_and_failed_intervals_leave_the_period_provisional(tmp_path, monkeypatch):
    mart = build_mart_with_late_call(tmp_path)
    for job_name in (EXTRACT, TRANSFORM):
        run_job(mart, job_name)
        delta_rows = pl.read_delta(str(mart.lake.root / "CTL_FINALITY")).to_dicts()
        statuses = [row["STATUS"] for row in delta_rows if row["START_TS"] <= T0 < row["END_TS"]]
        assert statuses == ["provisional"]
    with monkeypatch.context() as patch, pytest.raises(MartError):
        patch.setattr(intervals, "rebuild_intervals", partial(raise_error, MartError("disk full")))
        run_cycle(mart)
    assert (query_value(mart, ENTERED_QUERY), query_value(mart, OFFERED_QUERY)) == (2, 1)
    assert get_status(mart) == "provisional"
    status_output = CliRunner().invoke(infomart, ["--home", str(mart.home), "status"]).output
    assert "Pending: Job_AggregateIntervals" in status_output

    # `run --follow` and other writers can leave work without any failure.
    with monkeypatch.context() as patch:
        patch.setattr(etl_cycle.intervals, "refresh_intervals", lambda *_, **__: None)
        output = CliRunner().invoke(infomart, ["--home", str(mart.home), "run"]).output
    assert output.startswith("The mart has 4 interactions. Work is still pending")
    output = CliRunner().invoke(infomart, ["--home", str(mart.home), "run"]).output
    assert output == "The mart is up to date, with 4 interactions.\n"
    assert (get_status(mart), query_value(mart, OFFERED_QUERY)) == ("final", 2)


def test_first_and_earlier_loads_are_provisional_until_aggregated(mart, monkeypatch):
    monkeypatch.setattr(Rebuild, "run", partial(raise_error, KeyboardInterrupt()))
    for call_id, start in enumerate((T0, T0 - 5 * DAY)):
        load_calls(mart, [Call(call_id, start, "Sales", "ann", 5, 60, 0)], "calls")
        with pytest.raises(KeyboardInterrupt):
            run_cycle(mart)
        assert get_status(mart, start) == "provisional"


@pytest.mark.parametrize("interrupted_writer", ["assessment", "request"])
def test_a_concurrent_assessment_cannot_hide_new_work(tmp_path, monkeypatch, interrupted_writer):
    mart, commit, attempts = build_mart_with_late_call(tmp_path), Transaction.commit, count()
    window = Window(T0, T0 + QUARTER_HOUR_SECONDS)

    def commit_work(work, **audit):
        with JobRun(mart, TRANSFORM) as job:
            job.transact(work, **audit)

    def request_work(transaction):
        transaction.enqueue_work(INTERACTIONS, [window])

    # The period is marked, but its work is done: an assessment would declare it final.
    commit_work(request_work)
    commit_work(lambda transaction: transaction.complete_work(INTERACTIONS, window))
    writers = {"assessment": partial(finality.assess_finality, mart), "request": request_work}
    interrupted = writers.pop(interrupted_writer)

    def commit_after_concurrent_writer(transaction):
        if transaction.audit.get("DATA_SOURCE_KEY") and next(attempts) == 0:
            commit_work(*writers.values())
        commit(transaction)

    monkeypatch.setattr(Transaction, "commit", commit_after_concurrent_writer)
    commit_work(interrupted, DATA_SOURCE_KEY=1)
    assert get_status(mart) == "provisional"
