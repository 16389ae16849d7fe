"""Facts on disk to committed aggregates, beside the printed SQL on DuckDB and PostgreSQL."""

import time

from infomart_assets.aggregate.finality.finality import ONCE_FINAL
from infomart_assets.aggregate.raa import pending_work
from infomart_assets.aggregate.raa.aggregation import aggregate_pending
from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.runtime.job_run import AGGREGATE, TRANSFORM, JobRun
from resources.windows import ALL_TIME, DAY
from tests.support.postgres import run_postgres
from tests.support.reference_engines import (
    DuckDbEngine,
    PostgresEngine,
    are_rows_equal,
    list_queries,
)

TUNING = {
    "shared_buffers": "6GB",
    "effective_cache_size": "16GB",
    "work_mem": "1GB",
    "maintenance_work_mem": "1GB",
    "max_wal_size": "16GB",
    "synchronous_commit": "off",
    "random_page_cost": "1.1",
    "autovacuum": "off",
}


def measure_seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def run_benchmark(mart, directory, peers):
    window = mart.lake.take_snapshot().get_extent(INTERACTION_FACT).expand_by(DAY)

    def rebuild_aggregates():
        with JobRun(mart, AGGREGATE) as job:
            aggregate_pending(job)

    def clear_aggregates(transaction):
        """Resets the mart to its state after a first transform: no aggregates, all pending."""
        for stage in {entry.stage for entry in pending_work.list_entries(mart)}:
            transaction.complete_work(stage, ALL_TIME)
        for table, _ in list_queries(mart):
            transaction.replace_window(table, ALL_TIME, table.create_empty())
        for hierarchy in list_enabled_hierarchies(mart.options):
            transaction.enqueue_work(hierarchy.stage, [window])
        # Otherwise every row would also be logged as a restatement, which no peer does.
        transaction.set_state(ONCE_FINAL, [])

    with JobRun(mart, TRANSFORM) as job:
        job.transact(clear_aggregates)
    mart_seconds = measure_seconds(rebuild_aggregates)
    print(f"aggregating {len(list_queries(mart))} tables: {mart_seconds:.1f} s", flush=True)

    def compare_peer(name, peer):
        seconds = measure_seconds(peer.aggregate)
        snapshot = mart.lake.take_snapshot()
        for table, _ in list_queries(mart):
            assert are_rows_equal(table, peer.rows(table), snapshot.scan(table).collect()), table
        print(
            f"{name}: {seconds:.1f} s, equal rows; {seconds / mart_seconds:.1f}x as long",
            flush=True,
        )

    if "duckdb" in peers:
        compare_peer("DuckDB", DuckDbEngine(mart, directory))
    if "postgres" in peers:
        with run_postgres(**TUNING) as server:
            compare_peer("PostgreSQL", PostgresEngine(mart, server.create_database()))
