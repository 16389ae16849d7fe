"""Commands that keep the mart running, or show it at work."""

import math
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import click

from infomart_assets.cli.shared import connect_mart

PAGES_PORT = 3001
_WARM_UP_SECONDS = 900


@click.command()
@click.option("--follow", is_flag=True, help="Keep going, a cycle every schedule.etl-frequency.")
@click.pass_obj
def run(home: Path, follow: bool) -> None:
    """Extract, transform and aggregate until nothing is pending."""
    from infomart_assets.mart import Mart, read_options
    from infomart_assets.model.core import settings
    from infomart_assets.runtime.failures import RECOVERABLE_ERRORS, describe_error

    if not follow:
        run_cycle_and_report(home)
        return
    interval = 60 * Mart(home).options.get(settings.ETL_FREQUENCY)
    while True:
        started_at = time.time()
        try:
            interval = 60 * read_options(home).get(settings.ETL_FREQUENCY)
            run_cycle_and_report(home, started_at + interval)
        except RECOVERABLE_ERRORS as error:
            click.echo(f"Error: {describe_error(error)}", err=True)
        time.sleep(max(0, started_at + interval - time.time()))


def run_cycle_and_report(home: Path, next_cycle_at: float | None = None) -> None:
    from infomart_assets.model.core.facts import INTERACTION_FACT
    from infomart_assets.model.iwd.facts import TASK_FACT
    from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
    from infomart_assets.serving.status.summary import is_up_to_date

    mart = connect_mart(home)
    run_cycle(mart, next_cycle_at=next_cycle_at)
    interactions = mart.lake.take_snapshot().count_rows(INTERACTION_FACT)
    tasks = sum(map(mart.lake.take_snapshot().count_rows, TASK_FACT.tables))
    task_suffix = f" and {tasks:,} tasks" if tasks else ""
    contents = f"{interactions:,} interactions{task_suffix}"
    if is_up_to_date(mart):
        click.echo(f"The mart is up to date, with {contents}.")
    else:
        click.echo(f"The mart has {contents}. Work is still pending: see `infomart status`.")


@click.command()
@click.argument("url")
@click.option("--calls", type=click.IntRange(1), help="Interactions in all.")
@click.option("--days", type=click.IntRange(1, 3660))
@click.option("--seed", default=1, type=click.IntRange(0))
@click.option(
    "--start",
    type=click.DateTime(["%Y-%m-%d"]),
    help="The first day, in UTC. By default the last day is yesterday.",
)
@click.option(
    "--truth", type=click.Path(path_type=Path), help="Write the true totals here, as JSON."
)
@click.option("--live", is_flag=True, help="Write calls as they happen, until interrupted.")
@click.option(
    "--rate", default=0.25, type=click.FloatRange(0.001, 1000), help="With --live: calls a second."
)
def simulate(
    url: str,
    calls: int | None,
    days: int | None,
    seed: int,
    start: datetime | None,
    truth: Path | None,
    live: bool,
    rate: float,
) -> None:
    """Write a realistic IDB into an empty SQLite or PostgreSQL database."""
    if live:
        if calls or days or start or truth or math.isnan(rate):
            raise click.UsageError("--live goes only with --seed and a number for --rate.")
        _simulate_live(url, rate, seed)
        return
    if not (calls and days):
        raise click.UsageError("Specify --calls and --days, or --live.")
    from infomart_assets.simulator.centre import Centre
    from infomart_assets.simulator.write import write_idb

    centre = Centre.from_volume(calls, days, seed, start.date() if start else None)
    totals = write_idb(url, centre)
    if truth:
        truth.write_text(totals.to_json(), encoding="utf-8")
    click.echo(
        f"Wrote {calls:,} calls of {centre.agents:,} agents and {centre.queues:,} queues,"
        f" over {days} days from {centre.first_day}."
    )


def _simulate_live(url: str, rate: float, seed: int) -> None:
    from infomart_assets.simulator.live import SteadyCentre
    from infomart_assets.simulator.playback import LiveIdb

    # The warm-up period leaves calls in every phase.
    steady = SteadyCentre(int(time.time()) - _WARM_UP_SECONDS, rate, seed=seed)
    idb = LiveIdb(url, steady)
    click.echo(f"{steady.centre.agents:,} agents are taking {rate:g} calls a second. Ctrl-C stops.")
    with suppress(KeyboardInterrupt):
        idb.run()


@click.command()
@click.option("--host", default="127.0.0.1", help="The UI has no login: guard any other address.")
@click.option("--port", default=3000, type=click.IntRange(1, 65535))
@click.option(
    "--pages-host", default="127.0.0.1", help="Of the reports and the wallboard; see `live`."
)
@click.option(
    "--pages-port", type=click.IntRange(0, 65535), help="By default the next port; 0 is any."
)
@click.option(
    "--localhost-only",
    "is_localhost_only",
    is_flag=True,
    help="Refuse a foreign Host or Origin on Dagster's port even if ui-is-guarded is true.",
)
@click.pass_obj
def up(
    home: Path,
    host: str,
    port: int,
    pages_host: str,
    pages_port: int | None,
    is_localhost_only: bool,
) -> None:
    """Start Dagster's UI and daemon, which run the cycle on schedule, and all that `live` does."""
    from infomart_assets.orchestration.local_deployment import run_deployment

    pages = (pages_host, port % 65535 + 1 if pages_port is None else pages_port)
    run_deployment(connect_mart(home), host, port, pages, click.echo, is_localhost_only)


@click.command()
@click.option("--calls", default=100_000, type=click.IntRange(1))
@click.option("--days", default=35, type=click.IntRange(1, 3660))
@click.pass_obj
def demo(home: Path, calls: int, days: int) -> None:
    """Simulate five weeks of a centre, build its mart and print a report."""
    from infomart_assets.orchestration.demo import build_demo, print_report

    print_report(build_demo(home, calls, days, click.echo), days)
    click.echo(f"To browse it in Dagster: infomart --home {home} up")


@click.command()
@click.option("--host", default="127.0.0.1", help="Any but a loopback address needs a token.")
@click.option("--port", default=PAGES_PORT, type=click.IntRange(1, 65535))
@click.pass_obj
def live(home: Path, host: str, port: int) -> None:
    """Serve the wallboard, Live Data and the reports, and keep the real-time tables current."""
    from infomart_assets.serving.web.access import load_token
    from infomart_assets.serving.web.live_service import run_server
    from infomart_assets.serving.web.sockets import format_server_url, open_listener

    home = connect_mart(home).home
    token = load_token(home, host)
    with open_listener(host, port) as listener:
        url = format_server_url(host, port)
        click.echo(f"Reports are at {url}/reports, and the wallboard is at {url}/wallboard.")
        run_server(home, listener, token)
