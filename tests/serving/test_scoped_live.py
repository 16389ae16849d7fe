"""A team leader's browser and event stream, against `infomart live`."""

import json
import re
import time
from itertools import islice

import httpx2
import pytest
from playwright.sync_api import expect

from infomart_assets.extract.directory.loading import load_directory
from infomart_assets.extract.load.watched_paths import Watch, add_watch
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from tests.support import scoped_site as site
from tests.support.cli import invoke_cli
from tests.support.live import run_infomart_live

pytestmark = pytest.mark.slow

AGENTS = {"Annika": "Helpdesk", "Moritz": "Helpdesk", "OutsiderAgent": "OutsiderQueue"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Yields the mart and its URL. Each agent is logged in, and a caller waits in each queue."""
    directory, now = tmp_path_factory.mktemp("scoped-live"), int(time.time())
    mart = site.build_team_mart(directory / "mart")
    lines = [f"{now - 30}|MANAGER|{queue}|{agent}|ADDMEMBER|" for agent, queue in AGENTS.items()]
    lines += [
        f"{now - 20}|{now}.{index}|{queue}|NONE|ENTERQUEUE||555|1"
        for index, queue in enumerate(("Helpdesk", "OutsiderQueue"))
    ]
    (log := directory / "live_log").write_text("\n".join(lines) + "\n")
    add_watch(mart, "pbx", Watch(str(log), "asterisk"))
    run_cycle(mart)
    with run_infomart_live(mart.home) as (url, _):
        yield mart, url


def iter_events(url, token, query=""):
    with httpx2.stream(
        "GET",
        f"{url}/live/events?{query}",
        headers={"authorization": f"Bearer {token}"},
        trust_env=False,
        timeout=120,
    ) as response:
        for line in response.raise_for_status().iter_lines():
            if line.startswith("data: "):
                yield line.removeprefix("data: ")


def wait_for_names(events, expected_names, forbidden_pattern):
    """Returns once the stream has added rows for `expected_names`, as (board, name)."""
    names, deadline = set(), time.monotonic() + 120
    while not names >= expected_names:
        assert time.monotonic() < deadline, names
        event = next(events)
        assert not re.search(forbidden_pattern, event, re.IGNORECASE), event
        rows = json.loads(event)["rows"]
        names |= {
            (board, row["EnterpriseName"])
            for board, _, row in rows
            if "EnterpriseName" in (row or {})
        }
    assert names == expected_names


def test_a_team_leader_signs_in_and_sees_only_their_team(service, browser):
    mart, url = service
    token = site.add_grant(mart.home, "Lena", "--group", "Crimson")
    page = browser.new_page()
    page.goto(f"{url}/reports/agent-utilization?from=2026-03-02&to=2026-03-03")
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#user")).to_have_text("Lena · Crimson")
    expect(page.locator("tbody tr")).to_contain_text(["Annika", "Moritz"])
    expect(page.locator("tbody tr")).to_have_count(2)
    assert "outsider" not in page.content().lower()

    page.get_by_role("link", name="Wallboard").click()
    expect(page.locator("#agents [data-cell=name]")).to_have_text(["Annika"], timeout=120_000)
    expect(page.locator("#centre")).to_be_hidden()
    assert not re.search("outsider|Helpdesk|Moritz", page.content(), re.IGNORECASE)

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading")).to_have_text("Sign in")
    page.close()


def test_a_stream_follows_its_scope_and_ends_with_its_grant(service):
    mart, url = service
    queue_events = iter_events(url, site.add_grant(mart.home, "Quinn", "--queue", "Helpdesk"))
    queue_rows = {("skill_groups", "Helpdesk"), ("call_types", "Helpdesk")}
    wait_for_names(queue_events, queue_rows, "outsider|Annika|centre")

    token = site.add_grant(mart.home, "Tom", "--group", "Crimson")
    guessed_events = iter_events(url, token, "agents=Outsider*&skill_groups=*&centre=centre")
    assert json.loads(next(guessed_events))["rows"] == []
    team_events = iter_events(url, token)
    wait_for_names(team_events, {("agents", "Annika")}, "outsider|Helpdesk|Moritz|centre")
    teams = "agent,team\nAnnika,Crimson\nMoritz,Crimson\n"
    (path := mart.home.parent / "teams.csv").write_text(teams)
    load_directory(mart, path, "utf-8", None)
    run_cycle(mart)
    wait_for_names(team_events, {("agents", "Annika"), ("agents", "Moritz")}, "outsider|Helpdesk")

    invoke_cli(mart.home, "access", "revoke", "Tom")
    assert len(list(islice(team_events, 100))) < 100
