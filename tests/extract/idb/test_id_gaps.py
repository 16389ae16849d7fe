"""A row that fills an id gap is read, however many gaps a source table has."""

from dataclasses import replace

import polars as pl
import pytest

from infomart_assets.extract.idb.extract_cursor import MAX_ID_RANGES, ExtractCursor, find_id_gaps
from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.extract.iwd.servers import INTERACTIONS, add_server
from infomart_assets.mart import Mart
from infomart_assets.model.core.gidb import G_CALL
from infomart_assets.model.iwd.options import LOAD_INTRADAY
from infomart_assets.pipeline.jobs import iwd_chain
from infomart_assets.pipeline.jobs.etl_cycle import run_job
from infomart_assets.pipeline.maintenance.migrate import migrate_mart
from infomart_assets.runtime.job_run import EXTRACT
from infomart_assets.serving.realtime.feeds import idb as idb_feed
from tests.support.interaction_server import InteractionServer, Task
from tests.support.marts import edit_idb, query_rows, query_value
from tests.support.scripted import T0

pytestmark = pytest.mark.slow

LOGGED_IDS = "SELECT SOURCE_EVENT_ID FROM GIDB_TASK_EVENT ORDER BY 1"
CREATE_CALLS = "CREATE TABLE G_CALL (ID INTEGER, CALLID TEXT, CREATED_TS INTEGER);"


def create_server(url):
    """Returns a server with 1,200 events, of which those with odd ids are logged."""
    tasks = [Task(f"t{index}", T0 + 10 * index).move("completed", 5) for index in range(600)]
    server = InteractionServer(url, tasks)
    server.log(server.events[::2])
    return server


def get_event_ids(mart):
    return [event_id for (event_id,) in query_rows(mart, LOGGED_IDS)]


def insert_calls(ids):
    values = ", ".join(f"({row_id}, 'c{row_id}', {T0})" for row_id in ids)
    return f"INSERT INTO G_CALL VALUES {values};"


@pytest.mark.parametrize(
    "backend", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)]
)
def test_the_event_log_loses_no_event_among_600_gaps(mart, tmp_path, request, backend):
    url = f"sqlite:///{tmp_path}/server.db"
    server = create_server(
        url if backend == "sqlite" else request.getfixturevalue(backend).create_database()
    )
    mart.set_option("gim-etl", "extract-chunk-rows", "500")
    add_server(mart := Mart(mart.home), "ixn", {INTERACTIONS: server.url})
    iwd_chain.run_job(mart, LOAD_INTRADAY)
    # Each late event is paired with a purged neighbour, so most id ranges keep their row count.
    late_ids = range(2, 1190, 14)
    server.log([server.events[event_id - 1] for event_id in late_ids])
    purged_ids = tuple(event_id + 1 for event_id in late_ids)
    server.execute(f"DELETE FROM rpt_interaction WHERE event_id IN {purged_ids}")
    iwd_chain.run_job(mart, LOAD_INTRADAY)
    assert get_event_ids(mart) == sorted([*range(1, 1200, 2), *late_ids])
    read_count = query_value(mart, "SELECT SUM(ROWS_READ) FROM CTL_EXTRACT_HISTORY")
    iwd_chain.run_job(mart, LOAD_INTRADAY)
    assert query_value(mart, "SELECT SUM(ROWS_READ) FROM CTL_EXTRACT_HISTORY") == read_count
    server.log(server.events)
    iwd_chain.run_job(mart, LOAD_INTRADAY)
    assert get_event_ids(mart) == list(range(1, 1201))


def test_a_format_1_mart_picks_up_the_events_that_it_lost(format_1_release, tmp_path):
    home, server = tmp_path / "mart", create_server(f"sqlite:///{tmp_path}/server.db")
    format_1_release.run_command(home, "init", "--time-zone", "UTC")
    format_1_release.run_command(home, "tasks", "add-server", "ixn", server.url)
    format_1_release.run_command(home, "tasks", "run", "load-intraday")
    server.log(server.events)
    migrate_mart(home)
    iwd_chain.run_job(mart := Mart(home), LOAD_INTRADAY)
    assert get_event_ids(mart) == list(range(1, 1201))


def test_an_idb_row_that_comes_late_is_not_hidden_by_a_purged_one(mart, tmp_path):
    idb = tmp_path / "idb.db"
    edit_idb(idb, CREATE_CALLS + insert_calls(range(1, 2000, 2)))
    add_idb(mart, "idb", f"sqlite:///{idb}")
    run_job(mart, EXTRACT)
    edit_idb(idb, insert_calls([1000]) + "DELETE FROM G_CALL WHERE ID = 1001")
    run_job(mart, EXTRACT)
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL") == 1001


def test_merged_id_ranges_keep_every_gap_and_stay_short_near_the_newest_id():
    cursor, page_size = ExtractCursor(), 10_000
    for first_id in range(1, 100 * page_size, page_size):
        last_id = first_id + page_size - 1
        ids = pl.int_range(first_id + 1, last_id + 1, 2, eager=True)
        cursor = replace(
            cursor.add_entries(find_id_gaps(first_id, last_id, ids), []), highest=last_id
        )
    assert len(cursor.spans) <= MAX_ID_RANGES
    assert sum(id_range.absent for id_range in cursor.spans) == 50 * page_size
    for id_range in cursor.spans:
        present_ids = range(id_range.first + 1, id_range.last, 2)
        assert id_range.has_totals(len(present_ids), sum(present_ids))
        assert id_range.last - id_range.first <= 2 * (cursor.highest - id_range.last) + page_size


def test_the_live_feed_finds_a_row_however_old_its_gap_is(mart, tmp_path, monkeypatch):
    monkeypatch.setattr(idb_feed, "_GAP_POLL_COUNT", 4)
    idb = tmp_path / "idb.db"
    edit_idb(idb, CREATE_CALLS + insert_calls([1, 3]))
    feed = idb_feed.IdbFeed(mart, add_idb(mart, "idb", f"sqlite:///{idb}"), T0)
    inserted_ids, read_seconds = {10: 5, 12: 4, 20: 2}, {}
    for second in range(70):
        if second in inserted_ids:
            edit_idb(idb, insert_calls([inserted_ids[second]]))
        calls = feed.read(T0 + second).rows.get(G_CALL, G_CALL.create_empty())
        read_seconds |= dict.fromkeys(calls["ID"], second)
    feed.close()
    assert read_seconds == {1: 1, 3: 1, 5: 10, 4: 12, 2: 62}
