"""Page access control, the events sent to each Live Data client, and the wallboard."""

import asyncio
import json
import os
import signal
import subprocess
import time

import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient

from infomart_assets.extract.load.watched_paths import Watch, add_watch
from infomart_assets.serving.realtime import hub as live_hub
from infomart_assets.serving.realtime.hub import Client, Hub
from infomart_assets.serving.realtime.update import Status, Update
from infomart_assets.serving.web import live_pages
from infomart_assets.serving.web.access import TOKEN_FILE, TOKEN_VARIABLE, load_token
from infomart_assets.serving.web.app import create_app
from resources.errors import MartError
from tests.support.cli import run_cli
from tests.support.dagster import wait_until
from tests.support.live import run_infomart_live
from tests.support.marts import query_rows

pytestmark = pytest.mark.slow

TOKEN = "a-token-for-tests-only"


def create_client(home, token=None):
    return TestClient(
        create_app(home, token, live_pages.build_routes(Hub())), base_url="http://localhost"
    )


def test_without_a_token_only_this_machine_is_served(mart, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    client = create_client(mart.home)
    for host in ("localhost:3001", "127.0.0.1", "[::1]:3001"):
        page = client.get("/wallboard", headers={"host": host})
        assert page.status_code == 200
        assert "default-src 'self'" in page.headers["content-security-policy"]
    for host in ("elsewhere.test", "localhost.elsewhere.test:3001", ""):
        assert client.get("/wallboard", headers={"host": host}).status_code == 403
    error_response = client.get("/live/events?<agent>=x")
    assert (
        error_response.status_code == 400 and "&lt;agent&gt; is not one of" in error_response.text
    )
    with pytest.raises(MartError, match="needs a token"):
        load_token(mart.home, "0.0.0.0")
    (mart.home / TOKEN_FILE).write_text("short\n")
    assert TOKEN_VARIABLE in run_cli(mart.home, "live", fails=True)
    (mart.home / TOKEN_FILE).write_text(f"\ufeff{TOKEN}\r\n")
    assert load_token(mart.home, "0.0.0.0") == TOKEN


def test_a_token_guards_every_page(mart):
    client = create_client(mart.home, TOKEN)
    for path in ("/wallboard", "/live/events", "/reports", "/trace", "/wallboard?token=wrong-é"):
        assert client.get(path).status_code == 401
    assert client.get("/wallboard", headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200
    page = client.get(f"/wallboard?agents=a&token={TOKEN}")
    assert (page.status_code, page.url) == (200, "http://localhost/wallboard?agents=a")
    assert client.get("/wallboard").status_code == 200
    assert TOKEN not in str(dict(client.cookies))


def test_a_client_gets_what_changed_in_its_rows_and_a_slow_one_a_snapshot(monkeypatch):
    monkeypatch.setattr(live_hub, "MAX_PENDING_CHANGES", 5)
    hub = Hub()

    def publish_agents(*agents, removed_ids=()):
        agent_rows = [
            {"id": name, "EnterpriseName": name, "Teams": [team], "AgentState": state}
            for name, team, state in agents
        ]
        hub.publish(
            Update(Status(1, "UTC", [], []), {"agents": agent_rows}, {"agents": list(removed_ids)})
        )

    async def read_event(stream):
        kind, data = (await anext(stream)).decode().splitlines()[:2]
        sent = json.loads(data.removeprefix("data: "))["rows"]
        return kind.removeprefix("event: "), {name: values for _, name, values in sent}

    async def run_scenario():
        publish_agents(("ann", "Red", 3), ("bob", "Blue", 3))
        fast_stream, slow_stream = (
            hub.stream_events(Client({"agents": [pattern]})) for pattern in ("red", "*")
        )
        ann = {"EnterpriseName": "ann", "Teams": ["Red"], "AgentState": 3}
        assert await read_event(fast_stream) == ("snapshot", {"ann": ann})
        await read_event(slow_stream)
        for state in (8, 4, 10, 4):
            publish_agents(("ann", "Red", state), ("bob", "Blue", state))
            assert await read_event(fast_stream) == ("changes", {"ann": {"AgentState": state}})
        publish_agents(("ann", "Blue", 4), removed_ids=["bob"])
        assert await read_event(fast_stream) == ("changes", {"ann": None})
        assert await read_event(slow_stream) == (
            "snapshot",
            {"ann": ann | {"Teams": ["Blue"], "AgentState": 4}},
        )

    asyncio.run(asyncio.wait_for(run_scenario(), 30))


def test_the_wallboard_shows_a_call_arrive_and_its_feed_stop(mart, tmp_path, browser):
    log, queue = tmp_path / "queue_log", "<img src=x onerror=alert(1)>"
    log.write_text(f"{int(time.time())}|0|{queue}|<b>ann</b>|ADDMEMBER|\n")
    add_watch(mart, "pbx", Watch(str(log), "asterisk"))
    mart.set_option("real-time", "refresh-interval", "1")

    def append_line(line):
        with log.open("a") as file:
            file.write(f"{int(time.time())}|{line}\n")

    def expect_text(selector, text):
        expect(page.locator(selector)).to_have_text(text, timeout=120_000)

    page, requested_urls = browser.new_page(), []
    page.on("request", lambda request: requested_urls.append(request.url))
    waiting = "#centre [data-cell=waiting]"
    with run_infomart_live(mart.home) as (url, service):
        page.goto(f"{url}/wallboard")
        expect_text("#feed", "Live")
        expect_text(waiting, "0")
        append_line(f"1|{queue}|NONE|ENTERQUEUE||555|1")
        expect_text(waiting, "1")
        expect_text("#queues .rows [data-cell=name]", queue)
        expect_text("#agents [data-cell=name]", "<b>ann</b>")
        waiting_query = "SELECT EnterpriseName FROM Skill_Group_Real_Time WHERE RouterCallsQNow = 1"
        assert wait_until(lambda: query_rows(mart, waiting_query), "the tables") == [(queue,)]
    assert service.returncode == 0
    expect_text("#feed", "Stale")
    expect(page.locator("#problem")).to_contain_text("The feed has stopped")

    append_line(f"1|{queue}|<b>ann</b>|CONNECT|5|9|1")
    with run_infomart_live(mart.home, url.rpartition(":")[2]):
        expect_text("#agents [data-cell=state]", "Talking")
        expect_text(waiting, "0")
        expect_text("#feed", "Live")
    page.close()
    assert all(requested_url.startswith(url) for requested_url in requested_urls)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_stops_it_quietly(mart, stop):
    with run_infomart_live(mart.home, stderr=subprocess.PIPE, process_group=0) as (_, service):
        wait_until(lambda: query_rows(mart, "SELECT NowTime FROM Controller_Time"), "the tables")
        os.killpg(service.pid, stop)
        # The pipes close only when the engine's process has ended too.
        assert (service.communicate(timeout=120)[1], service.returncode) == ("", 0)
