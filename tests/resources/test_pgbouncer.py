"""The mart's database and an IDB behind a real PgBouncer, in transaction mode."""

import json
import os

import pytest
from dagster import DagsterInstance

from infomart_assets.mart import Mart
from infomart_assets.orchestration.local_deployment import prepare_dagster_home
from tests.support.cli import invoke_cli
from tests.support.dependencies import require_dependency
from tests.support.mariadb import find_program
from tests.support.marts import assert_figures
from tests.support.pgbouncer import run_pgbouncer
from tests.support.postgres import execute_sql

pytestmark = pytest.mark.slow


@pytest.fixture
def create_pooled_database(postgres):
    require_dependency(find_program("pgbouncer"), "PgBouncer")
    with run_pgbouncer(postgres.port) as port:
        yield lambda: postgres.create_database().replace(f":{postgres.port}/", f":{port}/")


def test_a_cycle_runs_through_pgbouncer(create_pooled_database, samples, tmp_path, monkeypatch):
    idb, control, home = create_pooled_database(), create_pooled_database(), tmp_path / "mart"
    script = (samples / "idb" / "one-site.sql").read_text().replace('"', "")
    execute_sql(idb, f"CREATE SCHEMA icon; SET LOCAL search_path = icon; {script}")
    invoke_cli(home, "init", "--time-zone", "UTC", "--database", control)
    invoke_cli(home, "source", "add", "one", f"jdbc:{idb}?currentSchema=icon")
    invoke_cli(home, "run")

    mart, expected = (
        Mart(home),
        json.loads((samples / "idb" / "one-site.expected.json").read_text()),
    )
    assert_figures(mart, expected, ["DAY"])
    published_count = execute_sql(control, "SELECT COUNT(*) FROM interaction_fact")
    assert published_count == [(expected["interactions"],)]
    with mart.control.begin() as connection:
        timeout = connection.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar()
    assert timeout == "30s"

    monkeypatch.setattr(os, "environ", os.environ.copy())
    with DagsterInstance.from_config(str(prepare_dagster_home(mart))) as instance:
        assert instance.get_runs_count() == 0
    assert execute_sql(control, "SELECT COUNT(*) FROM runs") == [(0,)]
