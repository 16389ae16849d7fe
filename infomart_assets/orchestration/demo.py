"""`infomart demo`: a simulated centre with calls, messages and tasks, built into a mart."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import dagster as dg
import sqlalchemy as sa

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.mart import Mart, has_mart
from infomart_assets.model.reports.filters import Filters
from infomart_assets.orchestration.build import build_definitions
from infomart_assets.orchestration.jobs import CYCLE
from infomart_assets.orchestration.local_deployment import prepare_dagster_home
from infomart_assets.orchestration.mart_resource import MartResource
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.source_registry import list_sources
from infomart_assets.serving.reports import export
from infomart_assets.serving.reports.stock import QUEUE_SUMMARY
from infomart_assets.simulator import tickets
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.multimedia import build_chat_sessions
from infomart_assets.simulator.write import write_idb
from infomart_assets.streams.load import load_records
from resources.errors import MartError
from resources.urls import without_password

_TICKETS = "demo-tickets"
"""The name of the task source and of its files."""
_REPEAT_SHARE = 0.25
_MAX_DAGSTER_DAYS = 4
"""A run records an event for each table and day, which for weeks takes longer than the cycle."""
_PRINTED_DAYS = 7
_DISPLAYED_COLUMNS = (
    "period",
    "entered",
    "accepted",
    "abandoned",
    "service_level_pct",
    "asa_s",
    "aht_s",
)


def build_demo(home: Path, calls: int, days: int, echo: Callable[[str], None]) -> Mart:
    """Builds the demo mart in `home`, or updates an existing one."""
    mart = Mart(home) if has_mart(home) else Mart.create(home, "UTC")
    idb = mart.home / "demo-idb.db"
    url = without_password(sa.URL.create("sqlite", database=str(idb)))
    existing_sources = list_sources(mart)
    if any(source.url != url and source.name != _TICKETS for source in existing_sources):
        raise MartError(
            f"The mart in {mart.home} holds other data. Choose another directory with --home."
        )
    if not existing_sources:
        centre = replace(Centre.from_volume(calls, days), repeat_share=_REPEAT_SHARE)
        echo(f"Simulating {calls:,} calls to {centre.agents:,} agents over {days} days.")
        idb.unlink(missing_ok=True)
        write_idb(url, centre)
        mart.set_option("gim-etl-outbound", "record-field-37", "account")
        add_idb(mart, "demo", url)
        load_records(mart, "CHAT_SESSION_FACT", build_chat_sessions(centre))
        _load_tickets(mart, centre)
        if days > _MAX_DAGSTER_DAYS:
            echo("Building the history. `infomart up` reports its partitions to Dagster.")
            run_cycle(mart)
    echo(f"Running {CYCLE} in Dagster.")
    with dg.DagsterInstance.from_config(str(prepare_dagster_home(mart))) as instance:
        job = build_definitions(MartResource(home=str(mart.home))).resolve_job_def(CYCLE)
        if not job.execute_in_process(instance=instance, raise_on_error=False).success:
            raise MartError(f"{CYCLE} failed. `infomart status` says why.")
    return mart


def _load_tickets(mart: Mart, centre: Centre) -> None:
    table, mapping = (mart.home / f"{_TICKETS}.{suffix}" for suffix in ("csv", "toml"))
    tickets.build_ticket_events(centre).write_csv(table)
    mapping.write_text(tickets.MAPPING)
    list(load_files(mart, [table], "tasks", mapping))


def print_report(mart: Mart, days: int) -> None:
    """Prints the columns of the queue summary that fit a narrow terminal."""
    report = replace(QUEUE_SUMMARY, days=min(days, _PRINTED_DAYS))
    result = report.run(mart, Filters(level="day", by="all", names={"medium": ["Voice"]}))
    narrow = replace(
        result, columns=[column for column in result.columns if column.name in _DISPLAYED_COLUMNS]
    )
    export.save_report(mart, report, narrow, "table", None)
