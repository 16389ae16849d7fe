"""Asterisk's queue log."""

import csv
import gzip
import sqlite3
from contextlib import closing

import pytest

from infomart_assets.extract.files.gidb_rows import agent_states
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.ingest_writer import RowCounts
from resources.errors import MartError
from tests.support.files import load_content
from tests.support.marts import create_mart, query_rows, query_totals, query_value
from tests.support.queue_log import LINES, START_TS, add_timestamps

pytestmark = pytest.mark.slow

QUEUE_MEASURES = [
    "ENTERED",
    "ACCEPTED",
    "ACCEPTED_TIME",
    "ENGAGE_TIME",
    "ABANDONED",
    "ROUTED_OTHER",
]


def write_names(mart):
    path = mart.home.parent / "names.csv"
    path.write_text("id,name\nPJSIP/1,Ann\n")
    return path


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    mart = create_mart(tmp_path_factory.mktemp("whole") / "mart")
    warnings = []
    counts = load_content(
        mart, "".join(LINES), "asterisk", names=write_names(mart), warn=warnings.append
    )
    assert counts == RowCounts(used=len(LINES) - 3, ignored=3)
    assert [warning.split(". ")[0][-3:] for warning in warnings] == [": 1"]
    run_cycle(mart)
    return mart


@pytest.fixture(scope="module")
def queues(whole):
    return query_totals(whole, "AG2_QUEUE_DAY", QUEUE_MEASURES)


def test_an_attended_transfer_logged_under_the_consultation_is_one_interaction(whole, queues):
    assert queues["Q1"] == {"ENTERED": 1, "ACCEPTED": 1, "ACCEPTED_TIME": 12, "ENGAGE_TIME": 120}
    assert queues["Q2"] == {"ENTERED": 1, "ACCEPTED": 1, "ACCEPTED_TIME": 7, "ENGAGE_TIME": 173}
    actual = query_rows(whole, "SELECT MEDIA_SERVER_IXN_GUID FROM INTERACTION_FACT ORDER BY 1")
    assert actual == [(f"asterisk/{call_id}",) for call_id in "ACDEFGIJ"]


def test_transfers_and_a_consultation_before_one(whole):
    agents = query_totals(whole, "AG2_AGENT_DAY", ["TRANSFER_INIT_AGENT", "CONFERENCE_INITIATED"])
    assert agents == {agent: {"TRANSFER_INIT_AGENT": 1} for agent in ("Ann", "Cy", "Eve", "Gil")}
    phases = """SELECT CONS_RCV_TALK_DURATION, POST_CONS_XFER_TALK_DURATION
                FROM INTERACTION_RESOURCE_FACT JOIN RESOURCE_ USING (RESOURCE_KEY)
                WHERE RESOURCE_NAME = 'Hal'"""
    assert query_rows(whole, phases) == [(90, 50)]


def test_missed_rings_count_for_the_agent_and_do_not_split_the_queue_segment(whole, queues):
    assert queues["Missed"] == {"ENTERED": 1, "ACCEPTED": 1, "ACCEPTED_TIME": 50, "ENGAGE_TIME": 10}
    missed = """SELECT RESOURCE_NAME, TECHNICAL_RESULT, COUNT(*), SUM(RING_DURATION)
                FROM INTERACTION_RESOURCE_FACT JOIN RESOURCE_ USING (RESOURCE_KEY)
                JOIN TECHNICAL_DESCRIPTOR USING (TECHNICAL_DESCRIPTOR_KEY)
                WHERE RING_COUNT > 0 AND TALK_COUNT = 0 GROUP BY ALL ORDER BY 1"""
    assert query_rows(whole, missed) == [
        ("Cy", "Redirected", 3, 45),
        ("Dee", "CustomerAbandoned", 1, 4),
    ]


def test_exits_old_releases_and_calls_that_never_end(queues):
    assert queues["Loop"] == {"ENTERED": 3, "ROUTED_OTHER": 2, "ABANDONED": 1}
    assert queues["Old"] == {"ENTERED": 1, "ACCEPTED": 1, "ACCEPTED_TIME": 4, "ENGAGE_TIME": 30}
    assert queues["Lost"] == {"ENTERED": 1, "ROUTED_OTHER": 1}
    assert "Waiting" not in queues


def test_pauses_count_once_and_overlapping_calls_are_flagged_and_count_as_busy_once(whole):
    assert query_rows(whole, "SELECT CALLID, NEXT_CALLID FROM ASTERISK_OVERLAPS") == [("I", "J")]
    times = {"ACTIVE_TIME": 18000, "NOT_READY_TIME": 3600, "BUSY_TIME": 120 + 3600}
    assert query_totals(whole, "AG2_I_SESS_STATE_DAY", times) == {"Ann": times}
    reasons = """SELECT SOFTWARE_REASON_VALUE, SUM(TOTAL_DURATION) FROM SM_RES_STATE_REASON_FACT
                 JOIN RESOURCE_STATE_REASON USING (RESOURCE_STATE_REASON_KEY)
                 GROUP BY 1 ORDER BY 1"""
    assert query_rows(whole, reasons) == [("Lunch", 1800), ("Training", 1800)]


@pytest.mark.parametrize("between", [",", ";", "\t", '","'])
def test_the_log_as_a_spreadsheet_saves_it(whole, between):
    quote = '"' * between.startswith('"')
    saved = "".join(f"{quote}{line[:-1].replace('|', between)}{quote}\r\n" for line in LINES)
    assert load_content(whole, saved, "asterisk") == RowCounts(repeated=len(LINES) - 3, ignored=3)


TIMELINES = [
    f"""SELECT RESOURCE_NAME, f.START_TS, f.END_TS, {detail} FROM {table}_FACT f
        JOIN RESOURCE_ USING (RESOURCE_KEY) ORDER BY ALL"""
    for table, detail in {
        "INTERACTION_RESOURCE": "TECHNICAL_DESCRIPTOR_KEY, TALK_DURATION",
        "MEDIATION_SEGMENT": "TECHNICAL_DESCRIPTOR_KEY",
        "SM_RES_SESSION": "TOTAL_DURATION",
        "SM_RES_STATE": "RESOURCE_STATE_KEY",
        "SM_RES_STATE_REASON": "TOTAL_DURATION",
    }.items()
] + ["SELECT MEDIA_SERVER_IXN_GUID, START_TS, END_TS FROM INTERACTION_FACT ORDER BY 1"]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 1, 2, 0)])
def test_rotated_files_in_any_order_give_the_same_mart(whole, mart, order):
    cuts = (0, 5, 19, 45, len(LINES))
    for number in order:
        content = gzip.compress("".join(LINES[cuts[number] : cuts[number + 1]]).encode())
        # The aliases come late, and must then apply to what is already there.
        load_content(
            mart, content, "asterisk", names=write_names(mart) if number == order[1] else None
        )
        run_cycle(mart)
    assert load_content(mart, "".join(LINES), "asterisk").used == 0
    for sql in TIMELINES:
        assert query_rows(mart, sql) == query_rows(whole, sql)


def test_a_partial_line_is_completed_and_bad_lines_are_rejected(mart):
    start = f"{START_TS}|A|Q|NONE|ENTERQUEUE||1|1\n{START_TS}|A|Q|Ann|CONNECT|0|x|0\n"
    end = f"{START_TS + 104}|A|Q|Ann|COMPLETECALLER|0|104|1\n"
    load_content(mart, start + end[:-4], "asterisk")
    bad = ["rubbish", "99|B|Q|NONE|ENTERQUEUE|", f"{START_TS}|B|Q|NONE|ABANDON|1|1|-4"]
    counts = load_content(mart, start + end + "\n".join(bad), "asterisk")
    assert counts == RowCounts(used=1, repeated=2, rejected=3)
    run_cycle(mart)
    assert query_value(mart, "SELECT SUM(ENGAGE_TIME) FROM AG2_QUEUE_DAY") == 104
    assert query_rows(mart, "SELECT POSITION, RULE FROM STG_REJECTS ORDER BY 1") == [
        ("4", "it has fewer than five fields"),
        ("5", "its date is not plausible"),
        ("6", "its wait is not a duration of up to two days"),
    ]


def test_the_sample_table_as_a_file_and_again_from_a_database(samples, mart, tmp_path):
    path = samples / "asterisk" / "realtime-table.csv"
    header, *table = csv.reader(path.read_text().splitlines())
    with closing(sqlite3.connect(tmp_path / "pbx.db")) as database, database:
        database.execute(f"CREATE TABLE queue_log (id INTEGER, {' TEXT, '.join(header[1:])} TEXT)")
        database.executemany(f"INSERT INTO queue_log VALUES ({','.join('?' * len(header))})", table)
    (_, first), (_, second) = load_files(mart, [path, f"sqlite:///{tmp_path}/pbx.db"], "asterisk")
    assert (first.read, first.rejected, second.read, second.used) == (85, 0, 85, 0)
    run_cycle(mart)
    sums = "SUM(ENTERED), SUM(ACCEPTED), SUM(ABANDONED), SUM(ROUTED_OTHER), SUM(ENGAGE_TIME)"
    assert query_rows(mart, f"SELECT {sums} FROM AG2_QUEUE_YEAR") == [(8, 2, 5, 1, 109)]


def test_calls_in_the_repeated_hour_stay_apart(tmp_path):
    mart = create_mart(tmp_path / "mart", "Europe/London")
    half_past_midnight = 1_729_989_000
    log = "".join(
        f"{timestamp}|{timestamp}|Q|NONE|ENTERQUEUE||1|1\n"
        f"{timestamp + 9}|{timestamp}|Q|NONE|ABANDON|1|1|9\n"
        for timestamp in (half_past_midnight, half_past_midnight + 3600)
    )
    load_content(mart, log, "asterisk")
    run_cycle(mart)
    actual = query_rows(mart, "SELECT DATE_TIME_KEY, ENTERED FROM AG2_QUEUE_SUBHR ORDER BY 1")
    assert actual == [(half_past_midnight, 1), (half_past_midnight + 3600, 1)]
    day = "SELECT COUNT(DISTINCT DATE_TIME_30MIN_KEY) FROM DATE_TIME WHERE LABEL_YYYY_MM_DD = "
    assert query_value(mart, day + "'2024-10-27'") == 50


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "is not a queue log"),
        (gzip.compress("".join(LINES).encode())[:-20], "cannot be read"),
        (LINES[0] + "x" * 1_000_001, "has a line of over"),
    ],
    ids=["another format", "cut short", "a long line"],
)
def test_what_cannot_be_read_is_refused(mart, content, message):
    with pytest.raises(MartError, match=message):
        load_content(mart, content, "asterisk")
    assert query_value(mart, "SELECT COUNT(*) FROM CTL_DS") == 0


def test_a_transfer_logged_under_the_customer_and_a_pause_without_a_login(mart):
    log = "".join(LINES[3:9]).replace("|B|Q1|", "|A|Q1|")
    log += f"{START_TS}|NONE|Q1|Zed|PAUSE|Lunch\n{START_TS + 60}|NONE|Q1|Zed|UNPAUSE|\n"
    load_content(mart, log, "asterisk")
    run_cycle(mart)
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 1
    talks = query_totals(mart, "AG2_QUEUE_DAY", ["ENGAGE_TIME"])
    assert talks == {"Q1": {"ENGAGE_TIME": 120}, "Q2": {"ENGAGE_TIME": 173}}
    paused = query_totals(mart, "AG2_I_SESS_STATE_DAY", ["NOT_READY_TIME"])
    assert paused == {"Zed": {"NOT_READY_TIME": 60}}


def test_a_caller_who_enters_another_queue_has_left_the_agent_whenever_that_is_logged(mart):
    log = """0|A|Q1|NONE|ENTERQUEUE||555|1 5|A|Q1|Ann|CONNECT|5|x|2 35|A|Q2|NONE|ENTERQUEUE||555|1
        45|A|Q2|Bob|CONNECT|10|x|2 95|A|Q1|Ann|COMPLETECALLER|5|90|1
        95|A|Q2|Bob|COMPLETEAGENT|10|50|1 95|A|Q2|Bob|BLINDTRANSFER|9|out|10|50|1"""
    load_content(mart, "".join(add_timestamps(log)), "asterisk")
    run_cycle(mart)
    measures = ["ENTERED", "ACCEPTED", "ENGAGE_TIME", "TRANSFER_INIT_AGENT"]
    assert query_totals(mart, "AG2_QUEUE_DAY", measures) == {
        "Q1": dict(zip(measures, (1, 1, 30, 1), strict=True)),
        "Q2": dict(zip(measures, (1, 1, 50, 1), strict=True)),
    }


def test_a_table_with_both_forms_of_data_in_the_repeated_hour(tmp_path):
    mart, first = create_mart(tmp_path / "mart", "Europe/London"), 1_729_989_000
    a, b, c = (f"{timestamp}.1" for timestamp in (first, first + 3600, first + 3660))
    table = f"""time,callid,queuename,agent,event,data,data1,data2,data3,data4,data5
        2024-10-27 01:30:00.250,{a},Q,NONE,ENTERQUEUE,|555|1,NULL,NULL,NULL,NULL,NULL
        2024-10-27 01:30:04.250,{a},Q,Al,CONNECT,4|x|1,NULL,NULL,NULL,NULL,NULL
        2024-10-27 01:30:34.250,{a},Q,Al,ATTENDEDTRANSFER,NULL,LINK,one,two,4,30
        2024-10-27 01:30:00.250,{b},Q,NULL,ENTERQUEUE,NULL,,556,1,,
        2024-10-27 01:30:02.250,{b},Q,Al,CONNECT,NULL,2,x,1,,
        2024-10-27 01:31:00.250,{c},Next,NULL,ENTERQUEUE,NULL,,201,1,,
        2024-10-27 01:31:01.250,{b},Q,Al,COMPLETEAGENT,NULL,2,59,1,,
        2024-10-27 01:31:20.250,{b},Next,NULL,ABANDON,NULL,1,1,20,,
    """
    assert load_content(mart, table, "asterisk") == RowCounts(used=8)
    run_cycle(mart)
    actual = query_rows(mart, "SELECT START_TS, SOURCE_ADDRESS FROM INTERACTION_FACT ORDER BY 1")
    assert actual == [(first, "555"), (first + 3600, "556")]
    assert query_totals(mart, "AG2_QUEUE_DAY", ["ENGAGE_TIME", "ABANDONED_TIME"]) == {
        "Q": {"ENGAGE_TIME": 89},
        "Next": {"ABANDONED_TIME": 20},
    }


def test_a_login_and_a_pause_span_many_chunks_and_loads(mart, monkeypatch):
    monkeypatch.setattr(agent_states, "CHUNK_ROWS", 1)
    days = [
        (0, "Q|Al|ADDMEMBER|"),
        (1, "Q|Al|PAUSE|Leave"),
        (2, "Q|Bo|ADDMEMBER|"),
        (3, "Q|Bo|REMOVEMEMBER|"),
        (9, "Q|Al|UNPAUSE|"),
        (10, "Q|Al|REMOVEMEMBER|"),
    ]
    log = [f"{START_TS + day * 86_400}|NONE|{rest}\n" for day, rest in days]
    for part in (log[:4], log[4:5], log[5:]):
        load_content(mart, "".join(part), "asterisk")
    durations_sql = "SELECT (TERMINATED_TS - CREATED_TS) // 86400 FROM GIDB_{} ORDER BY CREATED_TS"
    assert query_rows(mart, durations_sql.format("G_LOGIN_SESSION")) == [(10,), (1,)]
    assert query_rows(mart, durations_sql.format("G_AGENT_STATE_RC")) == [(8,)]


def test_a_table_loaded_again_in_its_own_zone_counts_once(mart):
    table = (
        "time,callid,queuename,agent,event,data\n"
        "2026-03-02 10:00:00,A,Q,NONE,ENTERQUEUE,|1|1\n2026-03-02 10:00:09,A,Q,NONE,ABANDON,1|1|9\n"
    )
    for zone in (None, "Europe/Paris"):
        load_content(mart, table, "asterisk", zone=zone)
    assert query_rows(mart, "SELECT CREATED_TS, TERMINATED_TS FROM GIDB_G_CALL") == [
        (START_TS, START_TS + 9)
    ]


def test_an_earlier_queue_entry_that_is_loaded_later_leaves_one_call(mart):
    for timestamp in (START_TS + 1800, START_TS):
        log = (
            f"{timestamp}|A|Q|NONE|ENTERQUEUE||1|1\n{timestamp + 9}|A|Q|NONE|EXITWITHKEY|1|1|1|9\n"
        )
        load_content(mart, log, "asterisk")
    assert query_rows(mart, "SELECT CREATED_TS FROM GIDB_G_CALL") == [(START_TS,)]
