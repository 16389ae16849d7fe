"""Commands that delete data have --dry-run, and ask first only on a terminal."""

import os
import subprocess

import pytest

from infomart_assets.cli import maintenance as upkeep_commands
from infomart_assets.cli import tasks as task_commands
from infomart_assets.extract.iwd.servers import EVENT_LOG, INTERACTIONS, add_server
from infomart_assets.model.core.gidb import G_CALL
from infomart_assets.pipeline.jobs.iwd_chain import run_all_jobs
from infomart_assets.runtime import clock
from resources.windows import DAY
from tests.support.cli import build_argv, invoke_cli
from tests.support.files import load_content
from tests.support.interaction_server import InteractionServer, generate_tasks
from tests.support.marts import build_mart, query_value

pytestmark = pytest.mark.slow

START_TS = 1_772_442_000
TASK_COUNT = "SELECT COUNT(*) FROM TASK_FACT"


def simulate_terminal(monkeypatch, module):
    monkeypatch.setattr(module, "needs_confirmation", lambda is_confirmed: not is_confirmed)


def decline_command(mart, *arguments):
    """Answers no to the prompt, and returns the output."""
    commit_number = mart.lake.take_snapshot().commit_number
    output = invoke_cli(mart.home, *arguments, fails=True, input="n\n")
    assert mart.lake.take_snapshot().commit_number == commit_number
    return output


def test_removing_a_file_asks_on_a_real_terminal(mart):
    lines = ("A|Sales|NONE|ENTERQUEUE||1|1", "A|Sales|NONE|ABANDON|1|1|0")
    load_content(mart, "".join(f"{START_TS}|{line}\n" for line in lines), "asterisk", "wrong.log")
    arguments = ("source", "remove", "asterisk", "--file", "wrong.log")
    expected = "Would remove wrong.log and its 2 records.\n"
    assert invoke_cli(mart.home, *arguments, "--dry-run") == expected
    controller, terminal = os.openpty()
    with os.fdopen(controller, "wb", 0) as keyboard, os.fdopen(terminal, "rb") as stdin:
        keyboard.write(b"n\n")
        result = subprocess.run(
            build_argv(mart.home, *arguments), stdin=stdin, capture_output=True, text=True
        )
    assert result.returncode == 1 and result.stdout.startswith(expected)
    assert mart.lake.take_snapshot().count_rows(G_CALL) == 1


def test_maintain_asks_before_it_purges(sample_idb, tmp_path, monkeypatch):
    mart = build_mart(tmp_path / "mart", sample_idb("one-site"))
    mart.set_option("gim-etl", "days-to-keep-gidb-facts", "30")
    simulate_terminal(monkeypatch, upkeep_commands)
    assert "Would purge 14 rows of GIDB_G_CALL" in decline_command(mart, "maintain")


def test_task_jobs_ask_first_and_a_server_can_be_removed(mart, tmp_path, monkeypatch):
    tasks = generate_tasks(20, START_TS, 3600)
    server = InteractionServer(f"sqlite:///{tmp_path}/server.db", tasks)
    server.advance_to(START_TS + 9 * DAY)
    monkeypatch.setattr(clock, "get_current_timestamp", lambda: START_TS + 9 * DAY)
    add_server(mart, "ixn", {INTERACTIONS: server.url, EVENT_LOG: server.url})
    run_all_jobs(mart)
    mart.set_option("iwd", "prune-enabled", "true")
    mart.set_option("iwd", "detailsExpirationDays", "1")
    historical_count = query_value(mart, "SELECT COUNT(*) FROM H_TASK_FACT")
    simulate_terminal(monkeypatch, task_commands)
    assert "Prune would delete" in decline_command(mart, "tasks", "run", "prune")
    expected = f"Maintain would delete the details of {historical_count} tasks.\n"
    assert decline_command(mart, "tasks", "run", "maintain").startswith(expected)
    assert invoke_cli(mart.home, "tasks", "run", "maintain", "--dry-run") == expected
    assert query_value(mart, TASK_COUNT) == 20

    password_path = mart.home / "passwords.toml"
    password_path.write_text('[passwords]\nsource-ixn = "a"\nsource-ixn-event-log = "b"\n')
    assert "its 20 interactions" in invoke_cli(mart.home, "source", "remove", "ixn")
    assert password_path.read_text() == "[passwords]\n"
    for table in ("TASK_FACT", "CTL_DS", "TASK_CLASSIF_DELTA_DAY", "TASK_AGENT_DELTA_YEAR"):
        assert query_value(mart, f"SELECT COUNT(*) FROM {table}") == 0, table
