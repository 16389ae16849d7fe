"""Real-time metrics become stale when a source stops, and only then."""

import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.extract.load.watched_paths import Watch, add_watch
from infomart_assets.serving.realtime.feeds.queue_log import QueueLogFeed
from resources.windows import DAY
from tests.support.agents import AgentIdb
from tests.support.live import ClockedEngine, run_infomart_live, write_idb_as_of
from tests.support.marts import edit_idb, query_rows, query_value
from tests.support.scripted import T0, Idb

pytestmark = pytest.mark.slow

CALL_TYPES = "Call_Type_Real_Time"


def add_idb_with_waiting_call(mart, path, start_ts=T0, queue="Q1", ha_set=None):
    idb, start = Idb(), start_ts - T0
    call = idb.add_inbound(f"call-{queue}", start, start + 9000)
    idb.add_party(call, queue, f"waits {start}", start + 9000)
    session = {"DSS_ID": 1, "ICON_DBID": 1, "NODATA_IUTC": start_ts, "DSCONN_ETIME": None}
    idb.add("G_DSS_GCC_PROVIDER", **session)
    write_idb_as_of(idb.write(path.with_suffix(".script")), path, start)
    add_idb(mart, path.stem, f"sqlite:///{path}", ha_set)
    return path


def send_heartbeat(path, timestamp):
    edit_idb(path, f"UPDATE G_DSS_GCC_PROVIDER SET NODATA_IUTC = {timestamp}")


def test_a_quiet_source_is_live_until_its_heartbeat_is_overdue(mart, tmp_path):
    idb_path = add_idb_with_waiting_call(mart, tmp_path / "site.db")
    with ClockedEngine(mart) as live:
        for seconds in range(0, 1800, 300):
            send_heartbeat(idb_path, T0 + seconds)
            assert live.advance_to(T0 + seconds + 299).problems == []
        for seconds in (1861, 2500):
            status = live.advance_to(T0 + seconds)
            assert status.problems == ["Source site has sent no heartbeat since 09:25."]
            assert status.frozen_at == T0 + 1500
            assert live.get_row(CALL_TYPES, "Q1", "RouterCallsQNowTime") == (1500,)
        assert "no heartbeat" in query_value(mart, "SELECT Problem FROM Controller_Time")
        send_heartbeat(idb_path, T0 + 2600)
        assert live.advance_to(T0 + 2600).problems == []
        assert live.get_row(CALL_TYPES, "Q1", "RouterCallsQNowTime") == (2600,)
        end = f"{datetime.fromtimestamp(T0 + 2601, UTC):%Y-%m-%d %H:%M:%S}"
        edit_idb(idb_path, f"UPDATE G_DSS_GCC_PROVIDER SET DSCONN_ETIME = '{end}'")
        assert "no data session" in live.advance_to(T0 + 2602).problems[0]


def test_a_fast_heartbeat_is_missed_sooner_even_after_the_day_is_read_again(mart, tmp_path):
    idb_path = add_idb_with_waiting_call(mart, tmp_path / "site.db", T0 - 100)
    with ClockedEngine(mart) as live:
        # The source's clock is 100 s behind.
        for seconds in range(5):
            send_heartbeat(idb_path, T0 - 100 + seconds)
            live.advance_to(T0 + seconds)
        assert live.advance_to(T0 + 34).problems == []
        assert live.advance_to(T0 + 35).problems
        mart.set_option("real-time", "refresh-interval", "16")
        assert live.advance_to(T0 + 45).problems


@pytest.mark.parametrize("ha_set", [None, "pair"])
def test_one_stopped_source_makes_the_board_stale_unless_its_twin_is_live(mart, tmp_path, ha_set):
    add_idb_with_waiting_call(mart, tmp_path / "a.db", ha_set=ha_set)
    live_queue = "Q1" if ha_set else "Q2"
    live_path = add_idb_with_waiting_call(mart, tmp_path / "b.db", T0, live_queue, ha_set)
    with ClockedEngine(mart) as live:
        live.advance_to(T0)
        send_heartbeat(live_path, T0 + 400)
        status = live.advance_to(T0 + 400)
        messages = status.notes if ha_set else status.problems
        assert messages == ["Source a has sent no heartbeat since 09:00."]
        assert bool(status.problems) == (ha_set is None)
        assert query_value(mart, f"SELECT SUM(RouterCallsQNowTime) FROM {CALL_TYPES}") == 400


def test_a_silent_queue_log_is_stale_only_while_a_call_waits(mart, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("infomart_assets.serving.realtime.feeds.feed._RETRY_SECONDS", 0)
    monkeypatch.setattr("infomart_assets.serving.realtime.engine._REPLAY_BACKOFF_FACTOR", 0)
    log_path = tmp_path / "queue_log"
    log_path.write_text(f"{T0}|1|sales|NONE|ENTERQUEUE||555|1\n")
    add_watch(mart, "pbx", Watch(str(log_path), "asterisk"))
    with ClockedEngine(mart) as live:
        assert live.advance_to(T0 + 900).problems == []
        assert "shows waiting calls" in live.advance_to(T0 + 901).problems[0]
        with log_path.open("a") as file:
            file.write(f"{T0 + 950}|1|sales|NONE|ABANDON|1|1|950\n")
        assert live.advance_to(T0 + 950).problems == []
        assert live.advance_to(T0 + 5000).problems == []

        def fail_read(*_):
            raise ValueError("password=hunter2")

        with monkeypatch.context() as patch:
            patch.setattr(QueueLogFeed, "read", fail_read)
            (problem,) = live.advance_to(T0 + 5001).problems
        assert problem.startswith("Source pbx cannot be read: Unexpected ValueError")
        assert problem in caplog.text and "hunter2" not in caplog.text
        assert live.advance_to(T0 + 5010).problems == []
        assert live.get_row(CALL_TYPES, "sales", "TotalCallsAbandToday") == (1,)


def test_a_state_dated_far_ahead_hides_no_later_state(mart, tmp_path):
    idb = AgentIdb()
    idb.add_login("Ann", 0, None, "notready 0")
    idb.add_login("Bob", 0, None, "notready 0")
    add_idb(mart, "site", f"sqlite:///{idb.write(tmp_path / 'site.db')}")
    with ClockedEngine(mart) as live:
        live.advance_to(T0 + 10)
        ann, bob = idb.tables["G_LOGIN_SESSION"]
        idb.add_states(ann, f"notready {100 * DAY}, ready 20")
        idb.add_states(bob, "ready 20")
        idb.write(tmp_path / "site.db")
        live.advance_to(T0 + 30)
        assert query_rows(mart, "SELECT AgentState FROM Agent_Real_Time") == [(3,), (3,)]


def test_the_wallboard_turns_stale_and_stops_its_timers(mart, tmp_path, browser):
    start_ts = int(time.time()) - 500
    idb_path = add_idb_with_waiting_call(mart, tmp_path / "site.db", start_ts)
    send_heartbeat(idb_path, start_ts + 75)
    page = browser.new_page()
    feed, longest_wait = page.locator("#feed"), page.locator("#centre [data-cell=longest]")
    with run_infomart_live(mart.home) as (url, _):
        page.goto(f"{url}/wallboard")
        expect(page.locator("#problem")).to_contain_text("no heartbeat", timeout=120_000)
        expect(longest_wait).to_have_text("1:15")
        clock = page.locator("#clock")
        for _ in range(2):
            expect(clock).not_to_have_text(clock.inner_text(), timeout=60_000)
        assert (feed.text_content(), longest_wait.text_content()) == ("Stale", "1:15")

        send_heartbeat(idb_path, int(time.time()))
        expect(feed).to_have_text("Live", timeout=60_000)
        expect(longest_wait).not_to_have_text("1:15")
        idb_path.rename(tmp_path / "moved.db")
        edit_idb(tmp_path / "moved.db", "DROP TABLE G_PARTY")
        expect(feed).to_have_text("Stale", timeout=60_000)
    page.close()
