"""Redis, Dagster's daemon and Celery workers on loopback."""

import os
import signal
import subprocess
import sysconfig
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
from dagster._core.execution.backfill import PartitionBackfill

from infomart_assets.model.core.home import HOME_VARIABLE
from infomart_assets.orchestration.build import build_definitions
from infomart_assets.orchestration.mart_resource import MartResource
from tests.support.postgres import PASSWORD, find_free_port, wait_for_port


def kill_process_group(process):
    """Sends SIGKILL to `process` and its children, to simulate a host failure."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def run_process(arguments, log_path, **options):
    with log_path.open("w") as output:
        process = subprocess.Popen(
            arguments, stdout=output, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        kill_process_group(process)


@contextmanager
def run_redis(directory):
    """Starts a Redis server and yields its URL."""
    port = find_free_port()
    arguments = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", PASSWORD]
    with run_process(
        ["redis-server", *arguments], directory / "redis.log", cwd=directory
    ) as server:
        wait_for_port(port, server)
        yield f"redis://:{PASSWORD}@127.0.0.1:{port}/0"


def run_daemon(home, instance):
    program = Path(sysconfig.get_path("scripts"), "dagster-daemon")
    variables = {HOME_VARIABLE: str(home), "DAGSTER_HOME": instance.root_directory}
    arguments = [program, "run", "-m", "tests.support.assets_alone"]
    project = Path(__file__).parents[2]
    return run_process(arguments, home / "daemon.log", env=os.environ | variables, cwd=project)


def request_backfill(home, instance, assets, days):
    """Submits a backfill as the UI does. Returns a function that returns its status."""
    backfill = PartitionBackfill.from_asset_partitions(
        backfill_id="month",
        asset_graph=build_definitions(MartResource(home=str(home))).resolve_asset_graph(),
        partition_names=[str(day) for day in days],
        asset_selection=[dg.AssetKey(asset) for asset in assets],
        backfill_timestamp=time.time(),
        tags={},
        dynamic_partitions_store=instance,
        all_partitions=False,
        title=None,
        description=None,
        run_config=None,
    )
    instance.add_backfill(backfill)
    return lambda: instance.get_backfill("month").status.value
