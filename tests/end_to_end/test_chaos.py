"""A short fault-injection run, with one fault of each kind."""

import pytest

from benchmarks.chaos.campaign import run_campaign
from benchmarks.chaos.cycle import KINDS
from benchmarks.chaos.reader import Reader
from infomart_assets.mart import Mart
from infomart_assets.model.core.facts import MEDIATION_SEGMENT_FACT
from infomart_assets.runtime.job_run import JobRun
from tests.support.postgres import execute_sql, run_postgres

pytestmark = [pytest.mark.slow, pytest.mark.postgres, pytest.mark.delta_logs]


def test_no_fault_exposes_a_partial_commit_or_makes_the_mart_differ_from_a_rebuild(tmp_path):
    # A dedicated PostgreSQL server, because the fault injection crashes it.
    with run_postgres() as server:
        url = server.create_database()
        outcome = run_campaign(tmp_path, server, url, fault_count=len(KINDS), seed=1, calls=200)
        assert not outcome.problems, "\n\n".join(outcome.problems)
        assert outcome.faults == dict.fromkeys(KINDS, 1) and len(outcome.reads) == 3

        # The reader must detect facts that differ from their aggregates, and an inconsistent
        # published copy.
        mart, table = Mart(tmp_path / "mart"), MEDIATION_SEGMENT_FACT
        with JobRun(mart, "damage") as job:
            job.transact(
                lambda transaction: transaction.delete(
                    table, transaction.scan(table).head(1).collect()
                )
            )
        execute_sql(url, "DELETE FROM AG2_QUEUE_YEAR")
        (reader := Reader(mart, url)).run_checks()
        lake_problem, copy_problem = reader.problems
        assert "visits, and the facts" in lake_problem and "PostgreSQL has" in copy_problem
