"""The overview, scorecards and lists of one week, over its month alone and over thirteen months."""

import io
import random
import statistics
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx2
import polars as pl
from polars.testing import assert_frame_equal

from benchmarks.reports import get_month_start
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from resources.windows import DAY
from tests.support.files import load_content
from tests.support.marts import create_mart
from tests.support.tasks import load_tickets
from tests.support.web import serve_pages

WEEK = "from=2026-01-25&to=2026-01-31"
PAGES = (
    *("overview?", "missed-intervals?", "agent-scorecard?", "agent-scorecard?agent=agent1&"),
    *("interactions?", "abandoned-calls?", "transfers?", "transfers?by=path&"),
    *("logins?", "logins?by=state&", "open-tasks?"),
)
EXPLANATION = "explain?table=AG2_QUEUE_DAY&measure=ABANDONED&at=2026-01-25&to=2026-01-31"
HISTORY_COLUMNS = "^(interaction_id|usual_.*)$"
"""Ids follow the order of loading, and usual values reach back into the month before."""
AGENT_COUNT, QUEUE_COUNT, SHIFT_SECONDS = 50, 10, 36_000


def iter_queue_log_lines(month, call_count):
    """Yields a month of Asterisk's queue log, with logins, abandons, transfers and repeats."""
    rng = random.Random(month)
    days = range(get_month_start(month), get_month_start(month + 1), DAY)
    daily_count = call_count // len(days)
    for day in days:
        opening, events = day + 8 * 3600, []
        for index in range(AGENT_COUNT):
            events += [
                (opening, f"NONE|queue0|agent{index}|ADDMEMBER|"),
                (opening + SHIFT_SECONDS + 900, f"NONE|queue0|agent{index}|REMOVEMEMBER|"),
            ]
        for index in range(daily_count):
            start = opening + 1 + index * SHIFT_SECONDS // daily_count
            call = f"{start}.{index}|queue{rng.randrange(QUEUE_COUNT)}"
            wait, talk, agent = rng.randint(1, 40), rng.randint(20, 200), index % AGENT_COUNT
            events.append((start, f"{call}|NONE|ENTERQUEUE||555{rng.randrange(call_count):07}|1"))
            if rng.random() < 0.1:
                events.append((start + wait, f"{call}|NONE|ABANDON|1|1|{wait}"))
                continue
            ending = "BLINDTRANSFER|200|internal" if rng.random() < 0.1 else "COMPLETECALLER"
            events += [
                (start + wait, f"{call}|agent{agent}|CONNECT|{wait}|{start}.{index}0|1"),
                (start + wait + talk, f"{call}|agent{agent}|{ending}|{wait}|{talk}|1"),
            ]
        yield from (f"{timestamp}|{event}\n" for timestamp, event in sorted(events))


def iter_ticket_lines(month, ticket_count):
    rng = random.Random(month)
    for index in range(ticket_count):
        created = rng.randrange(get_month_start(month), get_month_start(month + 1))
        for timestamp, state in ((created, "new"), (created + rng.randrange(5 * DAY), "completed")):
            yield f"{month}-{index},{datetime.fromtimestamp(timestamp, UTC).isoformat()},{state}"


def build_mart_home(home, months, call_count):
    home.parent.mkdir()
    mart = create_mart(home)
    lines = (line for month in months for line in iter_queue_log_lines(month, call_count))
    load_content(mart, "".join(lines), "asterisk")
    load_tickets(
        mart, *(line for month in months for line in iter_ticket_lines(month, call_count // 20))
    )
    run_cycle(mart)
    return mart.home


def run_benchmark(directory: Path, call_count=10_000, rounds=3):
    homes = (
        build_mart_home(directory / "one-month/mart", [12], call_count),
        build_mart_home(directory / "thirteen-months/mart", range(13), call_count),
    )
    with (
        serve_pages(homes[0]) as short_site,
        serve_pages(homes[1]) as long_site,
        httpx2.Client(trust_env=False, timeout=120) as client,
    ):
        sites = (short_site, long_site)

        def time_request(url):
            started = time.perf_counter()
            client.get(url).raise_for_status()
            return time.perf_counter() - started

        def read_rows(url):
            content = io.BytesIO(client.get(url).raise_for_status().content)
            rows = pl.read_csv(content, infer_schema=False)
            return rows.select(pl.exclude(HISTORY_COLUMNS, "^.*_ID$"))

        paths = {
            f"reports/{page}{WEEK}": f"reports/{page.replace('?', '.csv?')}{WEEK}" for page in PAGES
        } | {EXPLANATION: f"{EXPLANATION}&format=csv"}
        for path, download_path in paths.items():
            short_rows, long_rows = (read_rows(f"{site}/{download_path}") for site in sites)
            assert len(short_rows), path
            assert_frame_equal(short_rows, long_rows)
            pairs = [[time_request(f"{site}/{path}") for site in sites] for _ in range(rounds)]
            one, thirteen = map(statistics.median, zip(*pairs, strict=True))
            print(
                f"{path.removesuffix(WEEK).rstrip('?&')}, {call_count:,} calls a month:"
                f" {one:.3f} s over one month, {thirteen:.3f} s over thirteen,"
                f" {len(short_rows):,} equal rows; {thirteen / one:.2f}x as long",
                flush=True,
            )
