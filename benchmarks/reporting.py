"""How long Dagster takes to learn of a history that was loaded outside it.

`python -m benchmarks.reporting --baseline DIRECTORY` also measures another checkout.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from infomart_assets.model.core.home import HOME_VARIABLE

NINE_MONTHS, CALLS_PER_DAY = 273, 100
_CHECKOUT = Path(__file__).parents[1]
_DAILY_COUNTS = """SELECT LABEL_YYYY_MM_DD, COUNT(*) FROM INTERACTION_FACT
    JOIN DATE_TIME ON DATE_TIME_KEY = START_DATE_TIME_KEY GROUP BY 1"""


def measure_checkout(checkout, directory, idb_url):
    """Builds a mart with the code in `checkout`, and prints what reporting it to Dagster costs."""
    (dagster_home := directory / "dagster").mkdir(parents=True)
    (dagster_home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    variables = {HOME_VARIABLE: str(directory / "mart"), "DAGSTER_HOME": str(dagster_home)}

    def run_infomart(*arguments):
        return run_python(checkout, variables, "-m", "infomart_assets", *arguments)

    run_infomart("init", "--time-zone", "UTC")
    run_infomart("source", "add", "simulated", idb_url)
    run_infomart("run")
    script = Path(__file__).with_name("reporting_ticks.py")
    figures = json.loads(run_python(checkout, variables, script, "INTERACTION_FACT"))
    _, *rows = csv.reader(run_infomart("sql", _DAILY_COUNTS, "--format", "csv").splitlines())
    reported = {day: row_count for day, row_count in figures["row_counts"].items() if row_count}
    assert reported == {day: int(row_count) for day, row_count in rows}
    print(
        "{checkout}: {partition_count:,} partitions in {tick_count} ticks: {seconds:.1f} s with the"
        " sensor's interval, {cpu_seconds:.1f} CPU s; the longest tick {longest_tick_seconds:.1f}"
        " s".format(checkout=checkout, **figures),
        flush=True,
    )


def run_python(checkout, variables, *arguments):
    environment = os.environ | variables | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def run_benchmark(directory, days=NINE_MONTHS, baseline=None):
    idb_url = f"sqlite:///{directory}/idb.db"
    size = ("--calls", CALLS_PER_DAY * days, "--days", days)
    run_python(_CHECKOUT, {}, "-m", "infomart_assets", "simulate", idb_url, *size)
    measure_checkout(_CHECKOUT, directory / "current", idb_url)
    if baseline:
        measure_checkout(baseline.resolve(), directory / "baseline", idb_url)


@click.command(context_settings={"show_default": True})
@click.option("--days", default=NINE_MONTHS)
@click.option("--baseline", type=click.Path(exists=True, path_type=Path), help="Another checkout.")
def main(days, baseline):
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(Path(directory), days, baseline)


if __name__ == "__main__":
    main()
