"""Upgrading the stored format."""

import pytest
from click.testing import CliRunner

from infomart_assets import mart as marts
from infomart_assets.cli.main import infomart
from infomart_assets.mart import FORMAT_VERSION, Mart
from infomart_assets.pipeline.maintenance import migrate as migration
from resources.errors import MartError
from tests.support.cli import run_cli

pytestmark = pytest.mark.delta_logs


def test_migration_runs_its_steps_in_order_and_a_newer_mart_is_refused(mart, monkeypatch):
    completed_steps = []
    steps = {
        FORMAT_VERSION: (lambda _: completed_steps.append("first"),),
        FORMAT_VERSION + 1: (lambda _: 1 / 0,),
    }
    with monkeypatch.context() as later_release:
        later_release.setattr(marts, "FORMAT_VERSION", FORMAT_VERSION + 2)
        later_release.setattr(migration, "STEPS", steps)
        with pytest.raises(MartError, match="infomart migrate"):
            Mart(mart.home)
        arguments = ["--home", str(mart.home), "backup", str(mart.home.parent / "before")]
        assert "Copied commit" in CliRunner().invoke(infomart, arguments).output
        with pytest.raises(ZeroDivisionError):
            migration.migrate_mart(mart.home)
        steps[FORMAT_VERSION + 1] = (lambda _: completed_steps.append("second"),)
        migration.migrate_mart(mart.home)
        assert Mart(mart.home).control.get_state(marts.FORMAT_STATE) == FORMAT_VERSION + 2
    assert completed_steps == ["first", "second"]
    commit_number = mart.lake.take_snapshot().commit_number
    assert f"format {FORMAT_VERSION + 2}" in run_cli(mart.home, "migrate", fails=True)
    assert mart.lake.take_snapshot().commit_number == commit_number
    assert list(migration.STEPS) == list(range(1, FORMAT_VERSION))


@pytest.mark.slow
def test_a_format_1_mart_is_refused_until_it_is_migrated(format_1_release, tmp_path):
    home = tmp_path / "mart"
    format_1_release.run_command(home, "init", "--time-zone", "UTC")
    assert "infomart migrate" in run_cli(home, "status", fails=True)
    run_cli(home, "migrate")
    assert Mart(home).control.get_state(marts.FORMAT_STATE) == FORMAT_VERSION
