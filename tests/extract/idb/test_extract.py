"""Extraction reads each row once, for any IDB layout and after any failure."""

import shutil
import time
from contextlib import nullcontext

import pytest
import sqlalchemy as sa

from infomart_assets.extract.idb import idb_reader
from infomart_assets.extract.idb.extract_cursor import ExtractCursor, IdRange
from infomart_assets.extract.idb.extraction import add_idb, list_changed_sources
from infomart_assets.pipeline.jobs.etl_cycle import run_job
from infomart_assets.runtime.job_run import EXTRACT
from infomart_assets.runtime.watermarks import read_watermarks
from infomart_assets.serving.status.summary import get_status
from resources import source_db
from resources.errors import SourceError
from resources.urls import parse_url
from tests.support.marts import create_mart, edit_idb, query_rows, query_value
from tests.support.postgres import execute_sql
from tests.support.scripted import T0

CREATE_CALLS = (
    "CREATE TABLE G_CALL (ID INTEGER, CALLID TEXT, CREATED_TS INTEGER, TERMINATED_TS INTEGER);"
)
ROW_COUNTS_SQL = """SELECT SUM(ROWS_READ), SUM(ROW_COUNT), SUM(ROWS_REPEATED), SUM(ROWS_REJECTED)
             FROM CTL_EXTRACT_HISTORY WHERE TABLE_NAME = 'G_CALL'"""


def insert_calls(*ids, name="c", end=60):
    end_value = f"{T0 + end}" if end else "NULL"
    return "".join(
        f"INSERT INTO G_CALL VALUES ({row_id}, '{name}{row_id}', {T0}, {end_value});"
        for row_id in ids
    )


def get_stored_calls(mart):
    stored_rows = query_rows(mart, f"SELECT CALLID, TERMINATED_TS - {T0} FROM GIDB_G_CALL")
    assert len(dict(stored_rows)) == len(stored_rows), "a call is stored twice"
    return dict(stored_rows)


@pytest.fixture
def idb(tmp_path):
    return tmp_path / "idb.db"


@pytest.fixture(params=["arrow"])
def extracts(request, idb, tmp_path, monkeypatch):
    """Returns a function that runs a script on the IDB, extracts and returns the mart.

    The chunk size is three rows.
    """
    if request.param == "sqlalchemy":
        monkeypatch.setattr(source_db, "connect_arrow", lambda *_, **__: nullcontext())
    mart = create_mart(tmp_path / "mart", options={"gim-etl.extract-chunk-rows": 3})

    def run_extraction(script=""):
        is_new = not idb.exists()
        edit_idb(idb, script)
        if is_new:
            add_idb(mart, "idb", f"sqlite:///{idb}")
        run_job(mart, EXTRACT)
        return mart

    return run_extraction


both_drivers = pytest.mark.parametrize("extracts", ["arrow", "sqlalchemy"], indirect=True)


@both_drivers
def test_only_id_gaps_and_open_rows_are_read_again(extracts, idb):
    mart = extracts(CREATE_CALLS + insert_calls(1, 2, 3, 4, 7, 8, 9) + insert_calls(10, end=None))
    assert list_changed_sources(mart) == []
    extracts()
    assert query_rows(mart, ROW_COUNTS_SQL) == [(8, 8, 0, 0)]
    edit_idb(idb, insert_calls(6))
    assert list_changed_sources(mart) == ["idb"]
    extracts(f"UPDATE G_CALL SET TERMINATED_TS = {T0 + 99} WHERE ID = 10;" + insert_calls(11))
    extracts(insert_calls(5))
    assert get_stored_calls(mart) == {
        f"c{row_id}": 99 if row_id == 10 else 60 for row_id in range(1, 12)
    }
    assert query_rows(mart, ROW_COUNTS_SQL) == [(12, 12, 0, 0)]
    assert read_watermarks(mart.lake.take_snapshot()) == {1: T0 + 99}


def test_more_id_gaps_than_are_tracked_individually(extracts):
    mart = extracts(CREATE_CALLS)
    mart.set_option("gim-etl", "extract-chunk-rows", "1000")
    extracts(insert_calls(*range(1, 1500, 3)))
    extracts(insert_calls(2, 749, 1496))
    assert set(get_stored_calls(mart)) == {
        f"c{row_id}" for row_id in (*range(1, 1500, 3), 2, 749, 1496)
    }


def test_many_old_open_rows_and_id_gaps_are_left_to_the_hourly_scan(extracts, monkeypatch):
    now, old = time.time(), T0 - 31 * 86400
    mart = extracts(CREATE_CALLS)
    mart.set_option("gim-etl", "extract-chunk-rows", "100000")
    insert_open_calls = "".join(
        f"INSERT INTO G_CALL VALUES ({row_id}, 'c{row_id}', {old}, NULL);"
        for row_id in range(1, 2500)
    )
    extracts(
        f"BEGIN; {insert_open_calls}"
        + insert_calls(2500, end=None)
        + insert_calls(2501)
        + "COMMIT;"
    )
    extracts()
    extracts(f"UPDATE G_CALL SET TERMINATED_TS = {T0 + 7} WHERE ID IN (5, 2500)")
    assert {call_id for call_id, end in get_stored_calls(mart).items() if end == 7} == {"c2500"}
    monkeypatch.setattr(idb_reader, "clock", lambda: now + 3700)
    extracts()
    assert {call_id for call_id, end in get_stored_calls(mart).items() if end == 7} == {
        "c5",
        "c2500",
    }
    assert query_rows(mart, ROW_COUNTS_SQL) == [(2503, 2503, 0, 0)]

    one_id, joined, recent = IdRange(3, 3, 1), IdRange(10, 9000, 2), IdRange(900_000, 990_000, 2)
    position = ExtractCursor(1_000_000, spans=[one_id, joined, recent])
    assert position.drop_old_entries().spans == [one_id, recent]
    assert position.is_sweep_due(T0)


@pytest.mark.parametrize("grown_by", [1, 5])
def test_a_restored_backup_loses_and_doubles_nothing(extracts, idb, tmp_path, grown_by):
    extracts(CREATE_CALLS + insert_calls(1) + insert_calls(2, end=None))
    shutil.copy(idb, tmp_path / "backup")
    extracts(f"UPDATE G_CALL SET TERMINATED_TS = {T0 + 60};" + insert_calls(3, 4, 5))
    shutil.copy(tmp_path / "backup", idb)
    reused = range(3, 3 + grown_by)
    mart = extracts(insert_calls(*reused, name="new"))
    expected = {f"c{row_id}": 60 for row_id in range(1, 6)} | {
        f"new{row_id}": 60 for row_id in reused
    }
    assert get_stored_calls(mart) == expected
    extracts(f"UPDATE G_CALL SET TERMINATED_TS = {T0 + 9000} WHERE ID = 2")
    assert get_stored_calls(mart) == expected, "the restarted ICON's clean-up replaced the true end"


def test_a_source_that_fails_mid_read_resumes_and_does_not_block_others(
    extracts, idb, tmp_path, monkeypatch
):
    mart = extracts(CREATE_CALLS)
    edit_idb(tmp_path / "other.db", CREATE_CALLS + insert_calls(1, name="other"))
    add_idb(mart, "other", f"sqlite:///{tmp_path}/other.db")
    read = source_db.SourceDatabase.read

    def read_then_rename_table(database, query, **options):
        result = read(database, query, **options)
        if "CALLID" in result.columns and "c6" in result["CALLID"]:
            edit_idb(idb, "ALTER TABLE G_CALL RENAME TO away")
        return result

    with monkeypatch.context() as patch, pytest.raises(SourceError, match="idb cannot be read"):
        patch.setattr(source_db.SourceDatabase, "read", read_then_rename_table)
        extracts(insert_calls(*range(1, 10)))
    assert len(get_stored_calls(mart)) == 7
    assert list(read_watermarks(mart.lake.take_snapshot())) == [2], (
        "a partial read advanced the watermark"
    )
    extracts("ALTER TABLE away RENAME TO G_CALL")
    assert (len(get_stored_calls(mart)), query_rows(mart, ROW_COUNTS_SQL)) == (10, [(10, 10, 0, 0)])
    assert [source["error"] for source in get_status(mart)["sources"]] == [None, None]


@both_drivers
def test_malformed_rows_are_rejected_and_counted_once(extracts):
    next_month, next_decade = (int(time.time()) + days * 86_400 for days in (30, 3650))
    mart = extracts(
        CREATE_CALLS
        + insert_calls(1, 7)
        + f"""INSERT INTO G_CALL VALUES (2, 'word', 'noon', NULL), (3, NULL, {T0}, {T0}),
              (4, 'far', {next_decade}, {next_decade}), (5, 'zero', 0, 0), ('x', 'id', {T0}, {T0}),
              (6, 'soon', {next_month}, {next_month});"""
    )
    extracts()
    assert set(get_stored_calls(mart)) == {"c1", "c7", "soon"}
    assert dict(query_rows(mart, "SELECT POSITION, RULE FROM STG_REJECTS")) == {
        "2": "CREATED_TS is not a valid Int64",
        "3": "CALLID is empty",
        "4": "CREATED_TS is not a plausible time",
        "5": "CREATED_TS is not a plausible time",
        "x": "ID is not a valid Int64",
    }
    assert query_rows(mart, ROW_COUNTS_SQL) == [(8, 3, 0, 5)]
    assert read_watermarks(mart.lake.take_snapshot()) == {1: T0 + 60}


def test_a_wrong_time_does_not_carry_the_watermark_past_the_heartbeat(extracts):
    mart = extracts(
        CREATE_CALLS
        + insert_calls(1)
        + insert_calls(2, end=200 * 86_400)
        + f"""CREATE TABLE G_DSS_GCC_PROVIDER AS SELECT 1 DSS_ID, 1 ICON_DBID,
              '2026-03-02 09:00:00' DSCONN_STIME, '2035-01-01 00:00:00' LEVENT_DSTIME,
              {T0 + 500} NODATA_IUTC;"""
    )
    assert read_watermarks(mart.lake.take_snapshot()) == {1: T0 + 500}


@both_drivers
def test_lower_case_views_with_times_only_as_date_times(extracts):
    mart = extracts(
        """CREATE TABLE raw (id INTEGER, callid TEXT, created TIMESTAMP, terminated TIMESTAMP, x);
           INSERT INTO raw VALUES (1, 'a', '2026-03-02 09:00:00', '2026-03-02T09:01:00.750', 0),
                                  (2, 'b', '2026-03-02 09:00:05', NULL, 0);
           CREATE VIEW g_call AS SELECT * FROM raw;"""
    )
    assert get_stored_calls(mart) == {"a": 60, "b": None}
    extracts("UPDATE raw SET terminated = '2026-03-02 09:02:00' WHERE id = 2")
    assert get_stored_calls(mart) == {"a": 60, "b": 120}


def test_side_tables_of_another_layout_do_not_stop_the_calls(extracts):
    mart = extracts(
        CREATE_CALLS
        + insert_calls(1)
        + """CREATE TABLE G_VIRTUAL_QUEUE (ID INTEGER, CREATED TIMESTAMP);
             CREATE TABLE GM_L_USERDATA (ID INTEGER, CALLID TEXT);
             INSERT INTO GM_L_USERDATA VALUES (1, 'c2'), (2, 'c1'), (3, 'c3');"""
    )
    assert get_status(mart)["sources"][0]["skipped_tables"] == ["G_VIRTUAL_QUEUE lacks ORIGCALLID"]
    details = "SELECT CALLID, ADDED_TS FROM GIDB_GM_L_USERDATA ORDER BY 1"
    assert query_rows(mart, details) == [("c1", T0)]
    extracts(insert_calls(2, 3))
    assert query_rows(mart, details) == [("c1", T0), ("c2", T0), ("c3", T0)]
    with pytest.raises(SourceError, match="its table G_PARTY lacks PARTYID, CREATED_TS, CALLID"):
        extracts("CREATE TABLE G_PARTY (ID INTEGER)")
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL") == 3


def test_closing_a_disconnected_source_raises_no_second_error(postgres):
    url = postgres.create_database()
    other_sessions = (
        "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    with source_db.SourceDatabase("far", parse_url(url)) as database:
        execute_sql(url, f"SELECT pg_terminate_backend(pid, 60000) FROM {other_sessions}")
        with pytest.raises(SourceError, match="far cannot be read"):
            database.read(sa.select(sa.literal(1)))
