"""Pages with a scoped token, beside the same figures with full access and a filter."""

import statistics
import time
from pathlib import Path

import httpx2

from benchmarks.reports import AGENTS, QUEUES, build_mart_home
from infomart_assets.extract.directory.loading import load_directory
from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.access.grants import add_grant
from infomart_assets.serving.access.scope import FULL_ACCESS, Scope
from tests.support.web import serve_pages

TEAM, QUEUE = "Team 0", QUEUES[0]
PAGES = (
    # The report, its parameters, the scope, and the filter that selects the same rows.
    ("queue-summary", {}, Scope(queues=(QUEUE,)), {"queue": QUEUE}),
    ("queue-summary", {"level": "15min"}, Scope(queues=(QUEUE,)), {"queue": QUEUE}),
    ("speed-of-accept", {}, Scope(queues=(QUEUE,)), {"queue": QUEUE}),
    ("agent-utilization", {"level": "day"}, Scope(groups=(TEAM,)), {"group": TEAM}),
    ("abandoned-calls", {}, Scope(queues=(QUEUE,), includes_callers=True), {"queue": QUEUE}),
)


def run_benchmark(directory: Path, calls=100_000, rounds=9):
    mart = Mart(build_mart_home(directory / "mart", [12], calls))
    teams = "".join(f"{agent},Team {index % 10}\n" for index, agent in enumerate(AGENTS))
    (path := directory / "teams.csv").write_text(f"agent,team\n{teams}")
    load_directory(mart, path, "utf-8", None)
    run_cycle(mart)
    _, full_token = add_grant(mart, "full", FULL_ACCESS)
    with serve_pages(mart.home) as site, httpx2.Client(trust_env=False, timeout=120) as web:

        def fetch_page(path, token, parameters):
            started = time.perf_counter()
            response = web.get(
                f"{site}/reports/{path}",
                params={"from": "2026-01", "to": "2026-01", **parameters},
                headers={"authorization": f"Bearer {token}"},
            ).raise_for_status()
            return time.perf_counter() - started, response

        for index, (name, parameters, scope, filters) in enumerate(PAGES):
            _, token = add_grant(mart, f"user{index}", scope)
            requests = ((full_token, parameters | filters), (token, parameters))
            expected, actual = (fetch_page(f"{name}.json", *args)[1].json() for args in requests)
            assert expected and actual == expected, name
            pairs = [[fetch_page(name, *args)[0] for args in requests] for _ in range(rounds)]
            full, scoped = map(statistics.median, zip(*pairs, strict=True))
            print(
                f"{' '.join([name, *parameters.values()])}, a month of {calls:,} calls:"
                f" {full:.3f} s with full access and a filter, {scoped:.3f} s in a scope,"
                f" equal rows; {scoped / full - 1:+.0%}",
                flush=True,
            )
