"""One month's report pages, over that month alone and over thirteen months of history."""

import statistics
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx2

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from tests.support.call_tables import generate_calls, load_calls
from tests.support.marts import create_mart
from tests.support.web import serve_pages

PAGES = {
    "queue-summary": "",
    "traffic": "",
    "speed-of-accept": "",
    "agent-utilization": "level=day&",
    "workforce-export": "",
}
QUEUES, AGENTS = [f"Queue {n}" for n in range(20)], [f"Agent {n}" for n in range(200)]


def get_month_start(months):
    return int(datetime(2025 + months // 12, months % 12 + 1, 1, tzinfo=UTC).timestamp())


def build_mart_home(home, months, calls):
    mart = create_mart(home)
    for month in months:
        window = (get_month_start(month), get_month_start(month + 1) - 7200)
        load_calls(mart, generate_calls(calls, window, QUEUES, AGENTS, seed=month), "calls")
    run_cycle(mart)
    return mart.home


def run_benchmark(directory: Path, calls=30_000, rounds=7):
    homes = (
        build_mart_home(directory / "one-month", [12], calls),
        build_mart_home(directory / "thirteen-months", range(13), calls),
    )
    with (
        serve_pages(homes[0]) as short,
        serve_pages(homes[1]) as long,
        httpx2.Client(trust_env=False) as web,
    ):

        def fetch_report(site, name, suffix=""):
            started = time.perf_counter()
            address = f"{site}/reports/{name}{suffix}?{PAGES[name]}from=2026-01&to=2026-01"
            response = web.get(address, timeout=120).raise_for_status()
            return time.perf_counter() - started, response

        rows = fetch_report(long, "queue-summary", ".json")[1].json()
        assert sum(row["entered"] for row in rows) == calls
        for name in PAGES:
            assert (
                fetch_report(short, name, ".csv")[1].text
                == fetch_report(long, name, ".csv")[1].text
            ), name
            pairs = [[fetch_report(site, name)[0] for site in (short, long)] for _ in range(rounds)]
            one, thirteen = map(statistics.median, zip(*pairs, strict=True))
            print(
                f"{name}, a month of {calls:,} calls: {one:.3f} s alone, {thirteen:.3f} s with"
                f" thirteen months stored, equal rows; {thirteen / one:.2f}x as long",
                flush=True,
            )
