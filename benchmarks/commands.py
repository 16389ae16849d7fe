"""Times each read-only command, from process start to exit."""

import os
import subprocess
import sys

from benchmarks.aggregation import measure_seconds
from benchmarks.pipeline import FIRST_DAY
from infomart_assets.model.core.home import HOME_VARIABLE
from tests.support.cli import build_argv

COMMANDS = {
    "--help": ["--help"],
    "status": ["status"],
    "sql": ["sql", "SELECT RESOURCE_KEY, SUM(ENTERED) FROM AG2_QUEUE_DAY GROUP BY 1"],
    "report": ["report", "queue-summary"],
    "explain": ["explain", "AG2_QUEUE_DAY", "ABANDONED", "--at", FIRST_DAY],
    "trace": ["trace", 1000],
}


def run_benchmark(home):
    lines = {name: build_argv(home, *arguments) for name, arguments in COMMANDS.items()}
    lines["Dagster's definitions"] = [sys.executable, "-c", "import infomart_assets.definitions"]
    settings = {"env": os.environ | {HOME_VARIABLE: str(home)}, "stdout": subprocess.DEVNULL}
    for name, line in lines.items():
        seconds = measure_seconds(lambda line=line: subprocess.run(line, check=True, **settings))
        print(f"{name}: {seconds:.2f} s", flush=True)
