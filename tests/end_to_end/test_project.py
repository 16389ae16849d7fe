"""The project as it is shipped: its layers, its generated pages and its installs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from infomart_assets.model.catalog.dictionary import render_pages
from tests.support.dagster import run_dagster, wait_until
from tests.support.postgres import find_free_port

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


def test_the_import_contracts_reject_an_upward_import(tmp_path):
    for package in ("infomart_assets", "sensors", "resources"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "infomart_assets/runtime/planted.py").write_text(
        "def run_command():\n    import infomart_assets.cli.main\n"
    )
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "runtime is not allowed to import infomart_assets.cli" in result.stdout


@pytest.mark.parametrize("name", render_pages())
def test_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == render_pages()[name], "run `make docs`"


def test_a_built_wheel_runs_the_demo_and_the_ui_outside_the_checkout(tmp_path):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}

    def run_command(*command):
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    run_command(UV, "build", "--out-dir", "dist", ROOT)
    run_command(UV, "venv", "--python", sys.executable, "venv")
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    run_command(
        UV, "pip", "install", "--python", "venv", "--constraints", ROOT / "requirements.lock", wheel
    )
    infomart = tmp_path / "venv/bin/infomart"

    report = run_command(infomart, "demo", "--calls", "2000", "--days", "2")
    assert len([line for line in report.splitlines() if line[:4].isdigit()]) >= 2
    port = find_free_port()
    command = [infomart, "up", "--port", str(port), "--pages-port", "0"]
    with run_dagster(command, port, tmp_path / "up.log", cwd=tmp_path, env=environment) as dagster:
        assert [run["status"] for run in dagster.list_runs()][-1] == "SUCCESS"
        wait_until(
            lambda: any(dagster.get_partitions("AG2_QUEUE_DAY").values()), "the demo to show"
        )
