"""One implausible timestamp on a login or a call distorts no figure."""

import json
from copy import deepcopy
from datetime import UTC, date, datetime

import pytest

from infomart_assets.orchestration.partitions import get_partition_range
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from resources.windows import DAY
from tests.support.agents import AgentIdb, query_sessions, query_states
from tests.support.files import load_content
from tests.support.marts import assert_same_contents, build_mart, query_rows, query_value
from tests.support.scripted import T0

pytestmark = pytest.mark.slow

IN_2001 = 1_000_000_000 - T0
"""As all times here, in seconds after T0."""
SHIFT = "ready 10, busy 100, ready 400"
EXPECTED_SESSIONS = {
    "since 2001 Voice": "10-3600",
    "a month early Voice": "10-3600",
    "two days early Voice": "10-3600",
    "silent weekend Voice": f"0-{3 * DAY}",
    "late logout Voice": "0-400",
    "early logout Voice": "0-3600",
    "late login Voice": "10-3600",
    "early state Voice": "0-3600",
    "for months Voice": f"0-{60 * DAY}",
}


def build_idb():
    idb = AgentIdb()
    idb.add_login("since 2001", IN_2001, 3600, f"notready {IN_2001 + 1}, {SHIFT}")
    idb.add_login("a month early", -30 * DAY, 3600, SHIFT)
    idb.add_login("late logout", 0, 50 * DAY, SHIFT)
    idb.add_login("early logout", 0, IN_2001, f"{SHIFT}, off 3600")
    idb.add_login("late login", 50 * DAY, 3600, SHIFT)
    login = idb.add_login("early state", 0, 3600, f"notready {IN_2001}, {SHIFT}")
    idb.add_reason(login, "Break", IN_2001, 5)
    idb.add_dnd(login, IN_2001, 5, 501)
    idb.add_login(
        "for months", 0, 60 * DAY, ",".join(f"ready {day * DAY}" for day in range(0, 60, 10))
    )
    idb.add_login("two days early", -2 * DAY, 3600, SHIFT)
    idb.add_login("silent weekend", 0, 3 * DAY, f"ready 5, busy {3 * DAY - 60}")
    for name, start, end in (("early start", IN_2001, 300), ("late end", 100, 40 * DAY)):
        idb.add_inbound(name, start, end)
        idb.add_party(name, "Q1", f"waits {start}", 120)
        idb.add_party(name, "A", "rings 120, talks 130, holds 300", end)
    idb.add_inbound("old call", IN_2001, IN_2001 + 60)
    idb.add_party("old call", "Q1", f"waits {IN_2001}", IN_2001 + 60)
    return idb


@pytest.fixture(scope="module")
def idb_mart(tmp_path_factory):
    directory = tmp_path_factory.mktemp("implausible")
    return build_mart(directory / "mart", build_idb().write(directory / "idb.db"))


def get_reasons(mart):
    return dict(query_rows(mart, "SELECT GUID, REASON FROM STG_TRANSFORM_DISCARDS WHERE CODE = 14"))


def test_logins_are_cut_to_their_activity(idb_mart):
    assert query_sessions(idb_mart) == EXPECTED_SESSIONS
    assert (
        query_states(idb_mart)["since 2001 Voice"] == "Ready 10-100, Busy 100-400, Ready 400-3600"
    )
    logged_in_seconds = query_value(idb_mart, "SELECT SUM(ACTIVE_TIME) FROM AG2_I_SESS_STATE_YEAR")
    assert logged_in_seconds == 4 * 3590 + 400 + 2 * 3600 + 63 * DAY


def test_calls_are_cut_to_their_activity(idb_mart):
    sql = f"SELECT MEDIA_SERVER_IXN_GUID, START_TS - {T0}, END_TS - {T0} FROM INTERACTION_FACT"
    assert sorted(query_rows(idb_mart, sql)) == [
        ("early start", 120, 300),
        ("late end", 100, 300),
        ("old call", IN_2001, IN_2001 + 60),
    ]


def test_each_cut_has_a_reason(idb_mart):
    reasons = get_reasons(idb_mart)
    assert reasons.keys() == {"s0", "s1", "s2", "s3", "s4", "s7", "early start", "late end"}
    assert "no activity from 2001-09-09 01:46:41 to 2026-03-02 09:00:10 UTC" in reasons["s0"]


def test_empty_years_get_no_rows_and_no_partitions(idb_mart):
    assert get_partition_range(idb_mart).first_day.year == 2026
    before_2026 = "DATE_TIME_KEY < 1767225600"
    assert query_value(idb_mart, f"SELECT COUNT(*) FROM INTERVAL_STATUS WHERE {before_2026}") < 200
    assert (
        query_value(idb_mart, f"SELECT COUNT(*) FROM t_Call_Type_Interval WHERE {before_2026}") == 1
    )
    assert query_value(idb_mart, "SELECT COUNT(*) FROM CTL_GAP") == 0


@pytest.mark.parametrize(
    "late_tables", [("G_AGENT_STATE_HISTORY", "G_PARTY"), ("G_LOGIN_SESSION",)]
)
def test_the_order_of_arrival_does_not_matter(idb_mart, tmp_path, late_tables):
    idb = build_idb()
    partial_idb = deepcopy(idb)
    for table in late_tables:
        del partial_idb.tables[table][1::2]
    mart = build_mart(tmp_path / "mart", partial_idb.write(tmp_path / "idb.db"))
    idb.write(tmp_path / "idb.db")
    run_cycle(mart)
    assert query_sessions(mart) == EXPECTED_SESSIONS
    assert get_reasons(mart) == get_reasons(idb_mart)
    assert_same_contents(mart, idb_mart)


def build_call_lines(agent, start):
    call = f"{agent}{start}|sales"
    return [
        (start - 5, f"{call}|NONE|ENTERQUEUE||555|1"),
        (start, f"{call}|{agent}|CONNECT|5|x|0"),
        (start + 60, f"{call}|{agent}|COMPLETEAGENT|5|60|1"),
    ]


def format_lines(lines):
    return "".join(f"{T0 + seconds}|{text}\n" for seconds, text in lines)


OLD_LINES = [(IN_2001, "MANAGER|sales|Ann|ADDMEMBER|"), (IN_2001, "NONE|sales|Bob|PAUSE|Lunch")]
RECENT_LINES = [
    (0, "MANAGER|sales|Bob|ADDMEMBER|"),
    (0, "MANAGER|sales|Cy|ADDMEMBER|"),
    *build_call_lines("Ann", 100),
    (3600, "MANAGER|sales|Ann|REMOVEMEMBER|"),
    (3600, "MANAGER|sales|Bob|REMOVEMEMBER|"),
    *(line for day in range(5, 40, 5) for line in build_call_lines("Cy", day * DAY)),
    (40 * DAY, "MANAGER|sales|Cy|REMOVEMEMBER|"),
]
EXPECTED_LOG_SESSIONS = {
    "Ann Voice": "100-3600",
    "Bob Voice": "0-3600",
    "Cy Voice": f"0-{40 * DAY}",
}


@pytest.mark.parametrize("files", [(OLD_LINES, RECENT_LINES), (RECENT_LINES, OLD_LINES)])
def test_queue_log_lines_from_2001(mart, files):
    for index, lines in enumerate(files):
        load_content(mart, format_lines(lines), "asterisk", name=f"queue_log.{index}")
        run_cycle(mart)
    assert query_sessions(mart) == EXPECTED_LOG_SESSIONS
    assert len(get_reasons(mart)) == 2
    assert get_partition_range(mart).first_day == date(2026, 3, 2)


def test_misdated_lines_inside_a_log_count_where_they_stand(mart):
    lines = []
    for start in range(0, 8 * DAY, 2 * DAY):
        lines += [
            (start, "MANAGER|sales|Ann|ADDMEMBER|"),
            *build_call_lines("Ann", start + 100),
            *build_call_lines("Ann", start + 200),
            (start + 3600, "MANAGER|sales|Ann|REMOVEMEMBER|"),
        ]
    # Three logins, an entry, an answer and a completion.
    wrong_times = {8: IN_2001, 16: -DAY, 24: 200 * DAY, 4: IN_2001, 13: 300 * DAY, 19: -9 * DAY}
    for index, seconds in wrong_times.items():
        lines[index] = (seconds, lines[index][1])
    assert load_content(mart, format_lines(lines), "asterisk").used == 32
    run_cycle(mart)
    sql = f"SELECT START_TS - {T0}, END_TS - {T0} FROM SM_RES_SESSION_FACT ORDER BY 1"
    shifts = [(start + 95, start + 3600) for start in range(2 * DAY, 8 * DAY, 2 * DAY)]
    assert query_rows(mart, sql) == [(0, 3600), *shifts]
    sql = "SELECT COUNT(*), SUM(ENTERED), SUM(ACCEPTED), SUM(ACCEPTED_TIME) FROM AG2_QUEUE_DAY"
    assert query_rows(mart, sql) == [(4, 8, 8, 40)]
    assert query_value(mart, "SELECT SUM(ENGAGE_TIME) FROM AG2_AGENT_DAY") == 8 * 60
    reasons = get_reasons(mart)
    assert len(reasons) == len(wrong_times)
    assert "dated 2001-09-09" in reasons[f"asterisk/MANAGER/Ann/{T0 + 2 * DAY + 95}"]


def test_a_connect_event_from_2001(mart):
    events = [
        {
            "EventId": str(seconds),
            "EventType": event_type,
            "EventTimestamp": f"{datetime.fromtimestamp(T0 + seconds, UTC):%Y-%m-%dT%H:%M:%S}.000Z",
            "AgentARN": "Ann",
            "CurrentAgentSnapshot": {"AgentStatus": {"Name": status}},
        }
        for seconds, event_type, status in (
            (IN_2001, "LOGIN", "Available"),
            (100, "STATE_CHANGE", "Lunch"),
            (700, "LOGOUT", "Offline"),
        )
    ]
    load_content(mart, "\n".join(map(json.dumps, events)), "amazon-connect")
    run_cycle(mart)
    assert query_states(mart) == {"Ann Voice": "NotReady 100-700"}
