"""Scale-out: Dagster hands its runs to Celery workers, through the Redis of infomart.broker."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

import yaml

from infomart_assets.mart import Mart
from infomart_assets.model.core import settings
from infomart_assets.model.core.home import HOME_VARIABLE
from resources.errors import MartError
from resources.storage import write_atomically

# Celery reads these itself, so the password is in no file and on no command line.
BROKER_VARIABLES = ("CELERY_BROKER_URL", "CELERY_RESULT_BACKEND")
_LAUNCHER = {
    "module": "resources.celery_launcher",
    "class": "MonitoredCeleryRunLauncher",
    "config": {"broker": {"env": BROKER_VARIABLES[0]}, "backend": {"env": BROKER_VARIABLES[1]}},
}
# A run counts as starting for as long as it waits for a free worker.
_MONITORING = {"enabled": True, "poll_interval_seconds": 30, "start_timeout_seconds": 3600}


def configure_launcher(mart: Mart, directory: Path) -> Path:
    """Returns `directory`, or with a broker, a derived Dagster home that launches on Celery."""
    if not (broker := mart.get_url(settings.BROKER)):
        return directory
    if not find_spec("dagster_celery"):
        raise MartError(
            'Workers need an extra. Run `pip install ".[celery]"` in the source directory.'
        )
    # Without a username, even an empty one, the rendered URL would omit the password.
    address = broker.set(username=broker.username or "") if broker.password else broker
    os.environ.update(dict.fromkeys(BROKER_VARIABLES, address.render_as_string(False)))
    instance = yaml.safe_load((directory / "dagster.yaml").read_text(encoding="utf-8"))
    instance["run_launcher"] = _LAUNCHER
    instance["run_monitoring"] = _MONITORING | instance.get("run_monitoring", {})
    celery_directory = directory / "celery"
    celery_directory.mkdir(exist_ok=True)
    # Several workers may share the home, and one may be reading this.
    with write_atomically(celery_directory / "dagster.yaml") as temporary_path:
        temporary_path.write_text(
            "# Made from ../dagster.yaml at each start.\n" + yaml.safe_dump(instance)
        )
    return celery_directory


def exec_worker(mart: Mart, dagster_home: Path, concurrency: int) -> NoReturn:
    """Replaces this process, because Celery forks, which is unsafe once Polars has been used."""
    command = [sys.executable, "-m", "celery", "--app", "dagster_celery.app", "worker"]
    command += ["--hostname", f"infomart-{os.getpid()}@%h", "--concurrency", str(concurrency)]
    # Each run reloads the definitions, and none queues at a busy worker while another is idle.
    command += ["--max-tasks-per-child", "1", "--disable-prefetch"]
    command += ["--without-gossip", "--without-mingle"]
    variables = {HOME_VARIABLE: str(mart.home), "DAGSTER_HOME": str(dagster_home)}
    os.execve(sys.executable, command, os.environ | variables)
