"""`python -m benchmarks`: times the mart beside its peers, on one machine in one run."""

import json
import tempfile
from pathlib import Path

import click

from benchmarks import (
    aggregation,
    cisco,
    commands,
    cycle_steps,
    disk,
    driver_reading,
    forecasting,
    history,
    history_import,
    live,
    live_alerts,
    live_memory,
    loading,
    orchestration,
    pipeline,
    presets,
    publishing,
    repeat_contacts,
    reporting,
    reports,
    review_pages,
    scoped_pages,
    tasks,
)
from infomart_assets.mart import Mart
from tests.support.marts import assert_figures
from tests.support.postgres import run_postgres

SHARED_MART_PARTS = (
    "pipeline",
    "duckdb",
    "postgres",
    "postgres-idb",
    "growth",
    "publishing",
    "commands",
)
STANDALONE_PARTS = {
    "loading": loading.run_benchmark,
    "presets": presets.run_benchmark,
    "reporting": reporting.run_benchmark,
    "repeats": repeat_contacts.run_benchmark,
    "forecasting": forecasting.run_benchmark,
    "tasks": tasks.run_benchmark,
    "reports": reports.run_benchmark,
    "review-pages": review_pages.run_benchmark,
    "scopes": scoped_pages.run_benchmark,
    "live": live.run_benchmark,
    "live-alerts": live_alerts.run_benchmark,
    "live-memory": live_memory.run_benchmark,
    "disk": disk.run_benchmark,
    "driver-reading": driver_reading.run_benchmark,
    "import": history_import.run_benchmark,
    "peak": orchestration.run_peak_benchmark,
    "cycle-steps": cycle_steps.run_benchmark,
}


@click.command(context_settings={"show_default": True})
@click.argument(
    "parts",
    nargs=-1,
    type=click.Choice([*SHARED_MART_PARTS, "history", "backfill", "cisco", *STANDALONE_PARTS]),
)
@click.option("--calls", default=3_000_000, help="For parts that have no size of their own.")
@click.option("--days", default=3)
@click.option("--seed", default=11)
@click.option(
    "--data-directory", type=click.Path(path_type=Path), help="Keeps the data for another run."
)
def main(parts, calls, days, seed, data_directory):
    """Runs the parts named, or the first three."""
    parts = set(parts or SHARED_MART_PARTS[:3])
    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        data_directory = data_directory or temporary_directory
        data_directory.mkdir(exist_ok=True)
        for part in sorted(parts & STANDALONE_PARTS.keys()):
            (temporary_directory / part).mkdir()
            STANDALONE_PARTS[part](temporary_directory / part)
        if "history" in parts:
            history.run_benchmark(temporary_directory, calls, days, seed)
        if "backfill" in parts:
            orchestration.run_backfill_benchmark(temporary_directory, calls)
        if "cisco" in parts:
            is_default = click.get_current_context().get_parameter_source("calls").name == "DEFAULT"
            call_count = cisco.DEFAULT_CALL_COUNT if is_default else calls
            cisco.run_benchmark(temporary_directory, call_count, seed)
        if parts.intersection(SHARED_MART_PARTS):
            print(f"{calls:,} interactions over {days} days", flush=True)
            _run_shared_mart_parts(parts, data_directory, temporary_directory, (calls, days, seed))


def _run_shared_mart_parts(parts, data_directory, temporary_directory, size):
    def measure_idb(home, url, truth):
        measured = pipeline.run_benchmark(home, url)
        assert_figures(Mart(home), json.loads(truth.read_text()), ["SUBHR", "YEAR"])
        return measured

    def measure_sqlite(idb, truth):
        return measure_idb(idb.with_suffix(""), f"sqlite:///{idb}", truth)

    if "postgres-idb" in parts:
        with run_postgres(**aggregation.TUNING) as server:
            pipeline.simulate_idb(
                url := server.create_database(), temporary_directory / "truth.json", *size
            )
            measure_idb(
                temporary_directory / "of-postgres", url, temporary_directory / "truth.json"
            )
        if parts == {"postgres-idb"}:
            return
    idb, truth = pipeline.ensure_simulated_idb(data_directory, *size)
    home = idb.with_suffix("")
    if "growth" in parts:
        calls, days, seed = size
        baseline = measure_sqlite(
            *pipeline.ensure_simulated_idb(data_directory, calls // 10, days // 10, seed)
        )
        time, memory = (
            full / tenth for full, tenth in zip(measure_sqlite(idb, truth), baseline, strict=True)
        )
        print(f"ten times the days: {time:.1f}x the time, {memory:.2f}x the memory", flush=True)
    elif "pipeline" in parts or not home.exists():
        measure_sqlite(idb, truth)
    if "commands" in parts:
        commands.run_benchmark(home)
    if peers := {"duckdb", "postgres"} & parts:
        aggregation.run_benchmark(Mart(home), temporary_directory, peers)
    if "publishing" in parts:
        with run_postgres(**aggregation.TUNING) as server:
            publishing.run_benchmark(Mart(home), server.create_database())


main()
