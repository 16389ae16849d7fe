"""What Dagster costs: one-minute cycles at a large centre's peak, and a month's backfill."""

import os
import statistics
import subprocess
import sysconfig
import time
from datetime import timedelta
from graphlib import TopologicalSorter
from pathlib import Path

import dagster as dg

from benchmarks.aggregation import measure_seconds
from benchmarks.pipeline import FIRST_DAY, ensure_simulated_idb, measure_run
from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.model.core.home import HOME_VARIABLE
from infomart_assets.orchestration.jobs import CYCLE
from infomart_assets.orchestration.local_deployment import prepare_dagster_home
from infomart_assets.orchestration.mart_resource import RESOURCE_KEY, MartResource
from infomart_assets.orchestration.tables import build_table_assets
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.simulator.live import SteadyCentre
from infomart_assets.simulator.playback import LiveIdb
from tests.support.marts import assert_same_contents, build_mart, create_mart, query_value
from tests.support.postgres import execute_sql, run_postgres

CALLS_A_SECOND, AGENTS = 105, 24_000
EARLIER_MINUTES, MINUTES = 70, 5
"""A cycle looks back over max-call-duration, which is an hour."""
MONTH = 30


def run_peak_benchmark(directory):
    """Runs each cycle in a subprocess, as the daemon would, including publishing."""
    now = int(time.time()) - 60 * (EARLIER_MINUTES + MINUTES)
    idb = LiveIdb(f"sqlite:///{directory}/idb.db", SteadyCentre(now, CALLS_A_SECOND, AGENTS))
    for _ in range(EARLIER_MINUTES):
        idb.advance(now := now + 60)
    with run_postgres() as server:
        url = server.create_database()
        mart = build_mart(directory / "mart", directory / "idb.db", database=url)
        homes = {HOME_VARIABLE: str(mart.home), "DAGSTER_HOME": str(prepare_dagster_home(mart))}
        dagster = Path(sysconfig.get_path("scripts"), "dagster")
        command = [dagster, "job", "execute", "-m", "infomart_assets.definitions", "-j", CYCLE]

        def execute_cycle():
            subprocess.run(command, env=os.environ | homes, check=True, capture_output=True)

        count, seconds = "SELECT COUNT(*) FROM INTERACTION_FACT", []
        before = query_value(mart, count)
        for _ in range(MINUTES):
            idb.advance(now := now + 60)
            seconds.append(measure_seconds(execute_cycle))
        assert execute_sql(url, count) == [(query_value(mart, count),)]
        new = (query_value(mart, count) - before) / MINUTES
    median = statistics.median(seconds)
    print(f"{new:,.0f} calls a minute: {median:.1f} s a cycle, {median / 60:.2f} of the minute")
    print(f"the longest: {max(seconds):.1f} s", flush=True)


def run_backfill_benchmark(directory, calls):
    idb, _ = ensure_simulated_idb(directory, calls, MONTH, 11)
    marts = []
    for name in ("run", "backfilled"):
        marts.append(create_mart(directory / name))
        add_idb(marts[-1], "simulated", f"sqlite:///{idb}")
    run_seconds, _ = measure_run(marts[0].home)
    mart = marts[1]
    last = FIRST_DAY + timedelta(MONTH)
    days = dg.DailyPartitionsDefinition(
        start_date=str(FIRST_DAY), end_date=str(last + timedelta(1))
    )
    tags = {
        "dagster/asset_partition_range_start": str(FIRST_DAY),
        "dagster/asset_partition_range_end": str(last),
    }

    def materialize_assets(assets, home):
        home.mkdir()
        (home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
        with dg.DagsterInstance.from_config(str(home)) as instance:
            quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
            resources = {RESOURCE_KEY: MartResource(home=str(mart.home))}
            assert dg.materialize(
                assets, quiet, instance=instance, resources=resources, tags=tags
            ).success

    assets = build_table_assets(mart.options, days)
    backfill_seconds = measure_seconds(lambda: materialize_assets(assets, mart.home / "real"))
    # Only a cycle sets the watermark, up to which open facts count.
    run_cycle(mart)
    assert_same_contents(*marts)
    empty = measure_seconds(
        lambda: materialize_assets(
            [_build_noop_assets(asset) for asset in assets], mart.home / "empty"
        )
    )
    print(
        f"infomart run: {run_seconds:.1f} s; the backfill: {backfill_seconds:.1f}"
        f" s; empty assets: {empty:.1f} s."
        f" Dagster adds {(backfill_seconds - run_seconds) / empty:.2f}x that"
    )


def _build_noop_assets(assets):
    specs = [
        dg.AssetSpec(spec.key, deps=spec.deps, partitions_def=spec.partitions_def)
        for spec in assets.specs
    ]

    @dg.multi_asset(name=assets.op.name, specs=specs)
    def nothing():
        for key in TopologicalSorter(assets.asset_deps).static_order():
            if key in assets.keys:
                yield dg.MaterializeResult(asset_key=key)

    return nothing
