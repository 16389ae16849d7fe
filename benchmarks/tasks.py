"""Four years of a help desk beside one month of a bank's calls, through `infomart load`."""

import os
import shutil
import statistics
import time
from pathlib import Path

from infomart_assets.mart import Mart
from tests.support.cli import run_cli
from tests.support.marts import query_rows, query_value
from tests.support.tasks import HELP_DESK, get_violations

SAMPLES = Path(os.environ.get("INFOMART_SAMPLES", Path(__file__).parents[2] / "shared/samples"))


def _measure_load(home, zone, *arguments):
    shutil.rmtree(home, ignore_errors=True)
    run_cli(home, "init", "--time-zone", zone)
    started = time.perf_counter()
    run_cli(home, "load", *arguments)
    return time.perf_counter() - started


def run_benchmark(directory: Path, rounds=3):
    desk, bank, mapping = directory / "help-desk", directory / "bank", directory / "helpdesk.toml"
    mapping.write_text(HELP_DESK)
    tickets = (SAMPLES / "tasks/helpdesk.csv.gz", "--format", "tasks", "--mapping", mapping)
    calls = (SAMPLES / "anonymous-bank/1999-01.txt", "--format", "anonymous-bank")
    timings = [
        (
            _measure_load(desk, "Europe/Rome", *tickets),
            _measure_load(bank, "Asia/Jerusalem", *calls),
        )
        for _ in range(rounds)
    ]
    task_seconds, call_seconds = map(statistics.median, zip(*timings, strict=True))
    mart, interactions = (
        Mart(desk),
        query_value(Mart(bank), "SELECT COUNT(*) FROM INTERACTION_FACT"),
    )
    ((created, task_intervals),) = query_rows(
        mart, "SELECT SUM(NEW_TASK_COUNT), SUM(TOTAL_PENDING_TASK_COUNT) FROM TASK_CAPT_FACT_15MIN"
    )
    assert created == query_value(mart, "SELECT COUNT(*) FROM TASK_FACT") == 4_580
    assert interactions and not get_violations(mart)
    print(
        f"tasks: {created:,} tickets, pending over {task_intervals:,} task-intervals, in"
        f" {task_seconds:.1f} s; {task_seconds / call_seconds:.1f}x the"
        f" {call_seconds:.1f} s of {interactions:,} calls",
        flush=True,
    )
