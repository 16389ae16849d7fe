"""Rows that an IDB updates in place after they were extracted."""

import shutil
import time
from datetime import UTC, datetime

import pytest

from infomart_assets.extract.idb import updates
from infomart_assets.extract.idb.extraction import add_idb, list_changed_sources
from infomart_assets.extract.idb.idb_reader import IdbReader
from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.pipeline.maintenance.doctor import run_diagnostics
from infomart_assets.pipeline.maintenance.migrate import migrate_mart
from infomart_assets.runtime.job_run import EXTRACT
from resources.errors import SourceError
from tests.support.marts import build_mart, edit_idb, query_rows, query_value
from tests.support.postgres import execute_sql
from tests.support.scripted import CONSULT, T0, Idb

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86_400
INTERACTION_COUNT = "SELECT COUNT(*) FROM INTERACTION_FACT"
FIRST_STATUS = f"SELECT STATUS, REASON FROM CTL_FINALITY WHERE {T0} BETWEEN START_TS AND END_TS - 1"
CALL_ROW_COUNTS = """SELECT SUM(ROW_COUNT), SUM(ROWS_REPEATED), SUM(ROWS_REJECTED)
                  FROM CTL_EXTRACT_HISTORY WHERE TABLE_NAME = 'G_CALL'"""
CREATE_CALLS = """CREATE TABLE G_CALL (ID BIGINT PRIMARY KEY, CALLID TEXT, CALLANI TEXT,
                  CREATED_TS BIGINT, TERMINATED_TS BIGINT, GSYS_USEQ NUMERIC(19));"""
LINK_TRANSFERS = """UPDATE G_CALL SET PARENTCALLID = SUBSTR(CALLID, 2),
                    MERGECALLID = SUBSTR(CALLID, 2) {} WHERE CALLID LIKE '+%';"""


def format_time(offset):
    return f"{datetime.fromtimestamp(T0 + offset, UTC):%Y-%m-%d %H:%M:%S}"


def add_data_session(idb, heartbeat):
    session = {"DSS_ID": 1, "ICON_DBID": 1, "DSCONN_STIME": format_time(-60)}
    idb.add("G_DSS_GCC_PROVIDER", **session, NODATA_IUTC=T0 + heartbeat)


def set_heartbeat(offset):
    return f"UPDATE G_DSS_GCC_PROVIDER SET NODATA_IUTC = {T0 + offset};"


def write_unlinked_transfers(path, heartbeat, **call_columns):
    """Writes 50 two-step transfers whose consultations do not name their calls yet."""
    idb = Idb()
    for index in range(50):
        start, call, consultation = 10 * index, f"c{index}", f"+c{index}"
        idb.add_inbound(call, start, start + 90)
        idb.add_party(
            call, "A", f"rings {start}, talks {start + 3}, holds {start + 20}", start + 40
        )
        idb.add_call(consultation, CONSULT, start + 20, start + 40)
        idb.add_party(consultation, "A", f"dials {start + 20}, talks {start + 24}", start + 40)
        party = idb.add_party(
            consultation, "B", f"rings {start + 20}, talks {start + 24}", start + 40
        )
        idb.add_party(call, "B", f"talks {start + 40}", start + 90, continues=party)
    for row in idb.tables["G_CALL"]:
        row.update(call_columns)
    add_data_session(idb, heartbeat)
    return idb.write(path)


def insert_calls(ids, sequence="NULL", start=0, end=60):
    end_value = "NULL" if end is None else T0 + end
    values = (
        f"({row_id}, 'c{row_id}', NULL, {T0 + start}, {end_value}, {sequence})" for row_id in ids
    )
    return f"INSERT INTO G_CALL VALUES {', '.join(values)};"


def update_calls(condition, caller, sequence):
    return f"UPDATE G_CALL SET CALLANI = '{caller}', GSYS_USEQ = {sequence} WHERE {condition};"


def get_callers(mart):
    return dict(query_rows(mart, "SELECT ID, CALLANI FROM GIDB_G_CALL WHERE CALLANI IS NOT NULL"))


@pytest.fixture
def extract_after(request, mart, tmp_path):
    """Returns a function that runs an SQL script on an IDB of calls and then extracts it."""
    if getattr(request, "param", "sqlite") == "postgres":
        address = database = request.getfixturevalue("postgres").create_database()
        run_script = execute_sql
    else:
        database, run_script = tmp_path / "idb.db", edit_idb
        address = f"sqlite:///{database}"
    run_script(database, CREATE_CALLS)
    add_idb(mart, "idb", address)

    def run_extraction(script=None):
        if script:
            run_script(database, script)
        run_job(mart, EXTRACT)

    return run_extraction


def test_links_that_update_final_calls_are_found_by_the_update_sequence(tmp_path):
    idb = write_unlinked_transfers(tmp_path / "idb.db", heartbeat=DAY, GSYS_USEQ=None)
    mart = build_mart(tmp_path / "mart", idb)
    assert (query_value(mart, INTERACTION_COUNT), list_changed_sources(mart)) == (100, [])
    edit_idb(idb, LINK_TRANSFERS.format(", GSYS_USEQ = 7"))
    assert list_changed_sources(mart) == ["site1"]
    run_cycle(mart)
    assert (query_value(mart, INTERACTION_COUNT), query_rows(mart, FIRST_STATUS)) == (
        50,
        [("final", None)],
    )
    assert (query_rows(mart, CALL_ROW_COUNTS), list_changed_sources(mart)) == ([(150, 0, 0)], [])
    advice = "CREATE INDEX G_CALL_BY_GSYS_USEQ ON G_CALL (GSYS_USEQ)"
    assert any(advice in message for *_, message in run_diagnostics(mart))
    edit_idb(idb, advice)
    assert not any("GSYS_USEQ" in message for *_, message in run_diagnostics(mart))


@pytest.mark.parametrize("call_columns", [{}, {"GSYS_USEQ": 0}], ids=["absent", "unmaintained"])
def test_without_an_update_sequence_a_range_is_verified_before_it_is_final(tmp_path, call_columns):
    idb = write_unlinked_transfers(tmp_path / "idb.db", heartbeat=600, **call_columns)
    mart = build_mart(tmp_path / "mart", idb)
    assert query_rows(mart, FIRST_STATUS)[0][0] == "provisional"
    edit_idb(idb, LINK_TRANSFERS.format("") + set_heartbeat(2 * HOUR))
    run_cycle(mart)
    assert (query_value(mart, INTERACTION_COUNT), query_rows(mart, FIRST_STATUS)) == (
        50,
        [("final", None)],
    )
    edit_idb(idb, set_heartbeat(4 * HOUR))
    run_job(mart, EXTRACT)
    assert query_rows(mart, CALL_ROW_COUNTS) == [(150, 50, 0)]


def test_a_range_whose_verification_fails_is_not_final(tmp_path, monkeypatch):
    idb = write_unlinked_transfers(tmp_path / "idb.db", heartbeat=600)
    mart = build_mart(tmp_path / "mart", idb)
    edit_idb(idb, LINK_TRANSFERS.format("") + set_heartbeat(2 * HOUR))

    def lose_connection(*_):
        raise SourceError("connection lost")

    with monkeypatch.context() as patch, pytest.raises(SourceError, match="connection lost"):
        patch.setattr(IdbReader, "read_by_ids", lose_connection)
        run_cycle(mart)
    assert query_rows(mart, FIRST_STATUS) == [("provisional", "source site1: not verified")]
    run_cycle(mart)
    assert (query_value(mart, INTERACTION_COUNT), query_rows(mart, FIRST_STATUS)) == (
        50,
        [("final", None)],
    )


def test_history_is_read_once_and_only_its_provisional_tail_is_verified(mart, extract_after):
    extract_after(insert_calls(range(1, 9)) + insert_calls([9], start=DAY, end=DAY + 60))
    extract_after()
    assert query_rows(mart, CALL_ROW_COUNTS) == [(9, 0, 0)]
    backlog = insert_calls([10], start=2 * DAY, end=2 * DAY + 1)
    extract_after(backlog + insert_calls([11], start=3 * DAY, end=3 * DAY + 1))
    assert query_rows(mart, CALL_ROW_COUNTS) == [(11, 1, 0)]
    commit_number = mart.lake.take_snapshot().commit_number
    extract_after()
    assert mart.lake.take_snapshot().commit_number == commit_number


@pytest.mark.parametrize(
    "extract_after", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)], indirect=True
)
def test_updates_are_read_once_whatever_their_commit_order(mart, extract_after, monkeypatch):
    monkeypatch.setattr(updates, "TRACKED_ROW_COUNT", 5)
    monkeypatch.setattr(updates, "_PAGE_ROW_COUNT", 4)
    history = insert_calls(range(1, 31)) + "UPDATE G_CALL SET GSYS_USEQ = ID WHERE ID > 3;"
    extract_after(history + insert_calls([31], end=None))
    extract_after(update_calls("ID = 1", "first", 100))
    extract_after()
    extract_after(update_calls("ID = 2", "lower", 99) + update_calls("ID = 3", "equal", 100))
    extract_after(update_calls("ID BETWEEN 4 AND 20", "bulk", 101) + insert_calls([32], 102))
    extract_after(f"UPDATE G_CALL SET TERMINATED_TS = {T0 + 70}, GSYS_USEQ = 103 WHERE ID >= 30")
    expected = {1: "first", 2: "lower", 3: "equal"} | dict.fromkeys(range(4, 21), "bulk")
    assert get_callers(mart) == expected
    assert (
        query_value(mart, f"SELECT COUNT(*) FROM GIDB_G_CALL WHERE TERMINATED_TS = {T0 + 70}") == 3
    )
    assert query_rows(mart, CALL_ROW_COUNTS) == [(32 + 20 + 3, 0, 0)]


def test_updates_are_followed_after_a_restored_backup_sets_the_sequence_back(
    mart, extract_after, tmp_path, monkeypatch
):
    monkeypatch.setattr(updates, "TRACKED_ROW_COUNT", 2)
    extract_after(insert_calls(range(1, 7)) + "UPDATE G_CALL SET GSYS_USEQ = ID")
    shutil.copy(tmp_path / "idb.db", tmp_path / "backup.db")
    extract_after(update_calls("ID <= 3", "lost", "ID + 100"))
    shutil.copy(tmp_path / "backup.db", tmp_path / "idb.db")
    extract_after(update_calls("ID = 4", "restored", 7))
    assert get_callers(mart) == {1: "lost", 2: "lost", 3: "lost", 4: "restored"}


def test_an_update_of_the_start_time_never_doubles_a_row(mart, extract_after):
    extract_after(insert_calls([1, 2, 3, 4]))
    move = "UPDATE G_CALL SET CREATED_TS = CREATED_TS - {}, GSYS_USEQ = 1 WHERE ID = {};"
    extract_after(move.format(3 * DAY, 1))
    extract_after(move.format(3 * DAY, 2) + move.format(1000, 3))
    assert query_rows(mart, "SELECT POSITION FROM STG_REJECTS ORDER BY 1") == [("1",), ("2",)]
    assert query_rows(mart, CALL_ROW_COUNTS) == [(5, 0, 2)]
    # A changed start in the last row also looks like a restored backup.
    extract_after(move.format(500, 4))
    starts = f"SELECT ID, CREATED_TS - {T0} FROM GIDB_G_CALL ORDER BY 1"
    assert query_rows(mart, starts) == [(1, 0), (2, 0), (3, -1000), (4, -500)]


def test_a_small_table_with_sparse_ids_is_polled_in_each_cycle(mart, extract_after):
    extract_after(insert_calls([1, 2, 9_000_000]))
    extract_after()
    extract_after(update_calls("ID = 1", "updated", 1))
    assert get_callers(mart) == {1: "updated"}


def test_a_bulk_update_is_found_when_the_sequence_column_is_new(mart, extract_after, monkeypatch):
    monkeypatch.setattr(updates, "TRACKED_ROW_COUNT", 2)
    extract_after(insert_calls(range(1, 7)) + "ALTER TABLE G_CALL DROP GSYS_USEQ;")
    extract_after("ALTER TABLE G_CALL ADD GSYS_USEQ DEFAULT 0;" + update_calls("ID < 5", "new", 1))
    assert get_callers(mart) == dict.fromkeys(range(1, 5), "new")
    assert query_rows(mart, CALL_ROW_COUNTS) == [(6 + 4, 0, 0)]


def test_a_large_table_without_an_index_is_polled_hourly(mart, extract_after, monkeypatch):
    monkeypatch.setattr(updates, "UNINDEXED_ID_LIMIT", 3)
    extract_after(insert_calls([1, 2, 3, 4, 5]))
    extract_after()
    extract_after(update_calls("ID = 1", "hourly", 1))
    assert get_callers(mart) == {}
    next_hour = time.time() + HOUR
    monkeypatch.setattr(time, "time", lambda: next_hour)
    extract_after()
    create_index = "CREATE INDEX BY_USEQ ON G_CALL (GSYS_USEQ);"
    extract_after(create_index + update_calls("ID = 2", "indexed", 2))
    assert get_callers(mart) == {1: "hourly", 2: "indexed"}


@pytest.mark.parametrize("sequence", [1, "NULL"])
def test_an_ha_set_takes_updates_from_the_member_that_supplied_the_row(mart, tmp_path, sequence):
    paths = {name: tmp_path / f"{name}.db" for name in ("primary", "backup")}
    for name, path in paths.items():
        start = -60 if name == "primary" else -30
        session = f"""CREATE TABLE G_DSS_GCC_PROVIDER AS SELECT 1 DSS_ID, 1 ICON_DBID,
                      '{format_time(start)}' DSCONN_STIME, NULL DSCONN_ETIME,
                      {T0 + 900} NODATA_IUTC;"""
        calls = insert_calls([1]) + insert_calls([2], start=600, end=660)
        edit_idb(path, CREATE_CALLS + calls + session)
        add_idb(mart, name, f"sqlite:///{path}", "pair")
    edit_idb(paths["primary"], f"UPDATE G_DSS_GCC_PROVIDER SET DSCONN_ETIME = '{format_time(300)}'")
    run_job(mart, EXTRACT)
    for name, path in paths.items():
        edit_idb(path, update_calls("TRUE", name, sequence))
    edit_idb(paths["backup"], set_heartbeat(2 * HOUR if sequence == "NULL" else 900))
    run_job(mart, EXTRACT)
    stored_calls = query_rows(mart, "SELECT CALLID, CALLANI FROM GIDB_G_CALL ORDER BY 1")
    assert stored_calls == [("c1", "primary"), ("c2", "backup")]


def test_records_and_fields_are_followed_until_their_chain_ends(tmp_path):
    idb = Idb()
    add_data_session(idb, heartbeat=5 * HOUR)
    idb.add("GC_FIELD", ID=1, NAME="outcome")
    idb.add("GO_CHAIN", CHAINGUID="chain", CALLRESULT=33, CREATED_TS=0, TERMINATED_TS=None)
    record = {"CHAINGUID": "chain", "RECORDHANDLE": 1}
    idb.add("GO_RECORD", **record, ATTEMPTS=0, LOADED_TS=0)
    idb.add("GO_CUSTOM_FIELDS", **record, FIELDID=1, VALUE="pending", LOADED_TS=0)
    idb.add("GO_CHAINREC_HIST", **record, CALLATTID="attempt", CALLRESULT=33, ADDED_TS=10)
    path = idb.write(tmp_path / "idb.db")
    mart = build_mart(
        tmp_path / "mart", path, options={"gim-etl-outbound.record-field-37": "outcome"}
    )
    attempt = "SELECT ATTEMPT_ORDINAL, RECORD_FIELD_37 FROM CONTACT_ATTEMPT_FACT"
    edit_idb(
        path,
        f"""UPDATE GO_RECORD SET ATTEMPTS = 1; UPDATE GO_CUSTOM_FIELDS SET VALUE = 'sold';
            UPDATE GO_CHAIN SET TERMINATED_TS = {T0 + 5 * HOUR};""",
    )
    run_cycle(mart)
    assert query_rows(mart, attempt) == [(1, "sold")]
    edit_idb(path, "UPDATE GO_CUSTOM_FIELDS SET VALUE = 'refunded';" + set_heartbeat(7 * HOUR))
    run_cycle(mart)
    assert query_rows(mart, attempt) == [(1, "refunded")]


def test_a_format_1_mart_picks_up_the_updates_that_it_missed(format_1_release, tmp_path):
    home, idb = tmp_path / "mart", write_unlinked_transfers(tmp_path / "idb.db", heartbeat=DAY)
    format_1_release.run_command(home, "init", "--time-zone", "UTC")
    format_1_release.run_command(home, "source", "add", "site1", f"sqlite:///{idb}")
    format_1_release.run_command(home, "run")
    # The source has purged one transfer, which stays unlinked in the mart.
    edit_idb(idb, LINK_TRANSFERS.format("") + "DELETE FROM G_CALL WHERE ID <= 2")
    migrate_mart(home)
    mart = Mart(home)
    mart.set_option("gim-etl", "extract-chunk-rows", "400")
    run_cycle(mart := Mart(home))
    assert (query_value(mart, INTERACTION_COUNT), query_rows(mart, FIRST_STATUS)) == (
        51,
        [("final", None)],
    )
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL") == 100
