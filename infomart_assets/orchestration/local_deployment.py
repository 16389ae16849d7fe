"""`infomart up`: Dagster's three processes and `infomart live`, started and stopped together."""

import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.core.home import HOME_VARIABLE
from infomart_assets.model.core.operations import UI_IS_GUARDED
from infomart_assets.orchestration.celery import configure_launcher
from infomart_assets.serving.publish.schema import is_served
from infomart_assets.serving.web.access import is_loopback, load_token
from infomart_assets.serving.web.sockets import format_server_url, get_client_host, open_listener
from resources.control import Control
from resources.errors import MartError
from sensors.commits import UI_URL_VARIABLE

LOOPBACK = "127.0.0.1"
STORAGE_VARIABLE = "INFOMART_DAGSTER_DATABASE"
_DIRECTORY_NAME = _SCHEMA = "dagster"
_STORAGE = f"""
storage:
  postgres:
    postgres_url:
      env: {STORAGE_VARIABLE}
"""
_LOG_LEVEL = """
python_logs:
  python_log_level: INFO
"""
_START_TIMEOUT_SECONDS, _STOP_TIMEOUT_SECONDS = 180, 20


def prepare_dagster_home(mart: Mart) -> Path:
    """Returns the directory of the mart's Dagster instance. Operators may edit its dagster.yaml."""
    directory = mart.home / _DIRECTORY_NAME
    directory.mkdir(exist_ok=True)
    if not (path := directory / "dagster.yaml").exists():
        settings = Path(__file__).with_name("dagster.yaml").read_text(encoding="utf-8")
        path.write_text(settings + (_STORAGE if is_served(mart) else ""))
    # Without a level, a backfill prints Dagster's DEBUG messages in the terminal.
    if "python_logs" not in (settings := path.read_text(encoding="utf-8")):
        path.write_text(settings + _LOG_LEVEL, encoding="utf-8")
    if is_served(mart):
        os.environ[STORAGE_VARIABLE] = _prepare_storage_url(mart)
    return configure_launcher(mart, directory)


def _prepare_storage_url(mart: Mart) -> str:
    """Returns the control database's URL, with its password, for a separate Dagster schema."""
    url = mart.control.url.update_query_dict({"options": f"-csearch_path={_SCHEMA}"})
    try:
        with Control(url).begin() as connection:
            if not sa.inspect(connection).has_schema(_SCHEMA):
                connection.execute(sa.schema.CreateSchema(_SCHEMA))
    except MartError as error:
        if "unsupported startup parameter" not in str(error):
            raise
        # PgBouncer passes on no search path, so Dagster's tables share the mart's schema.
        url = mart.control.url
    return url.render_as_string(hide_password=False)


def run_deployment(
    mart: Mart,
    host: str,
    port: int,
    pages_address: tuple[str, int],
    echo: Callable[[str], None],
    is_localhost_only: bool,
) -> None:
    """Runs until it is interrupted or one of the four processes exits."""
    if not is_loopback(host) and not mart.options.get(UI_IS_GUARDED):
        raise MartError(
            f"Dagster's UI has no login, so it stays on {LOOPBACK}. Once a proxy guards it, run"
            f" `infomart option set {UI_IS_GUARDED} true`."
        )
    from dagster import DagsterInstance, DagsterRunStatus, RunsFilter

    from infomart_assets.orchestration import workspace

    load_token(mart.home, pages_address[0])
    with open_listener(host, port), open_listener(*pages_address) as probe:
        pages_address = pages_address[0], probe.getsockname()[1]
    directory = prepare_dagster_home(mart)
    workspace_paths = [workspace.prepare_user_workspace(mart.home / _DIRECTORY_NAME)]
    needs_code_server = not workspace.replaces_mart_location(workspace_paths[0])
    # Created here, because three processes would race to create its tables.
    with DagsterInstance.from_config(str(directory)) as instance:
        # A run interrupted by a reboot would otherwise block the schedule indefinitely. Celery
        # workers keep running meanwhile, and their launcher detects dead runs itself.
        if not instance.run_launcher.supports_check_run_worker_health:
            for run in instance.get_runs(RunsFilter(statuses=[DagsterRunStatus.STARTED])):
                instance.report_run_failed(run, "Dagster was stopped while this was running.")
    with socket.create_server((LOOPBACK, 0)) as probe:
        code_port = probe.getsockname()[1]
    # One code server for both, so that a reload in the UI reaches the daemon too.
    if needs_code_server:
        # Last, since a later file's location replaces an earlier one of the same name.
        workspace_paths.append(workspace.write_mart_workspace(directory, LOOPBACK, code_port))
    workspace_arguments = [f"--workspace={path}" for path in workspace_paths]
    # The daemon restarts the server of a user's location every minute, with a warning each time.
    workspace_arguments.append("--code-server-log-level=error")
    url = format_server_url(host, port)
    environment = {
        HOME_VARIABLE: str(mart.home),
        "DAGSTER_HOME": str(directory),
        UI_URL_VARIABLE: url,
    }

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    processes: dict[str, subprocess.Popen[bytes]] = {}
    with ExitStack() as stack:

        def start_process(name: str, *command: object) -> None:
            argv = list(map(str, command))
            processes[name] = subprocess.Popen(argv, env=os.environ | environment, cwd=directory)
            stack.callback(_stop_process, processes[name])

        def start_dagster_process(name: str, program: str, *arguments: object) -> None:
            path = Path(sysconfig.get_path("scripts"), program)
            start_process(f"Dagster's {name}", path, *arguments, "--log-level", "warning")

        try:
            live = ("live", "--host", pages_address[0], "--port", pages_address[1])
            start_process("The server of the pages", sys.executable, "-m", "infomart_assets", *live)
            if needs_code_server:
                module = (
                    "-m",
                    "infomart_assets.definitions",
                    "--location-name",
                    workspace.LOCATION_NAME,
                )
                bind_arguments = ("--host", LOOPBACK, "--port", code_port)
                start_dagster_process(
                    "code server", "dagster", "code-server", "start", *module, *bind_arguments
                )
                _await_port((LOOPBACK, code_port), processes)
            start_dagster_process("daemon", "dagster-daemon", "run", *workspace_arguments)
            # A proxy forwards its own Host and Origin, and is responsible for checking them.
            is_proxied = mart.options.get(UI_IS_GUARDED) and not is_localhost_only
            ui_module = (
                "dagster_webserver" if is_proxied else "infomart_assets.orchestration.dagster_ui"
            )
            ui_arguments = (*workspace_arguments, "-h", host, "-p", port, "--log-level", "warning")
            start_process("Dagster's webserver", sys.executable, "-m", ui_module, *ui_arguments)
            _await_port((get_client_host(host), port), processes)
            echo(f"Dagster is at {url}. Ctrl-C stops it.")
            while True:
                _check_alive(processes)
                time.sleep(1)
        except KeyboardInterrupt:
            echo("Stopping.")


def _check_alive(processes: dict[str, subprocess.Popen[bytes]]) -> None:
    for name, process in processes.items():
        if process.poll() is not None:
            raise MartError(f"{name} stopped with status {process.returncode}.")


def _await_port(address: tuple[str, int], processes: dict[str, subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        _check_alive(processes)
        try:
            socket.create_connection(address, timeout=1).close()
        except OSError:
            time.sleep(0.2)
        else:
            return
    raise MartError(f"Dagster did not start within {_START_TIMEOUT_SECONDS} seconds.")


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_STOP_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
