"""Real-time metrics from a growing queue log, from Kafka, and from loaded files."""

import gzip
import os

import pytest

from infomart_assets.extract.load.watched_paths import Watch, add_watch
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from tests.support.files import load_content
from tests.support.kafka import Broker
from tests.support.live import ClockedEngine
from tests.support.marts import create_mart, query_rows, query_value
from tests.support.scripted import T0

pytestmark = pytest.mark.slow

HOUR, TALKING, READY, NOT_READY = 3600, 4, 3, 2
QUEUE = (
    "RouterCallsQNow, RouterCallsOfferedToday, CallsAnsweredToday, CallsHandledToday,"
    " HandledCallsTalkTimeToday, RouterCallsAbandQToday"
)


def format_lines(*events):
    return "".join(f"{T0 + offset}|{fields}\n" for offset, fields in events)


def test_a_queue_log_is_followed_through_half_lines_rotations_and_a_restart(mart, tmp_path):
    log = tmp_path / "queue_log"
    with gzip.open(tmp_path / "queue_log.2.gz", "wt") as archive:
        archive.write(format_lines((-600, "0|sales|ann|ADDMEMBER|")))
    log.touch()
    add_watch(mart, "pbx", Watch(str(log), "asterisk"))

    def append_and_read(seconds, text):
        with log.open("a") as file:
            file.write(text)
        assert not live.advance_to(T0 + seconds).problems
        agent = live.get_row("Agent_Real_Time", "ann", "AgentState, ReasonText")
        return live.get_row("Skill_Group_Real_Time", "sales", QUEUE), agent

    with ClockedEngine(mart) as live:
        entries = format_lines(
            (0, "1|sales|NONE|ENTERQUEUE||555|1"), (2, "2|sales|NONE|ENTERQUEUE||556|2")
        )
        assert append_and_read(3, entries + "rubbish\n") == ((2, 2, 0, 0, 0, 0), (3, None))
        connect = format_lines((12, "1|sales|ann|CONNECT|12|9|2"))
        assert append_and_read(12, connect[:-6]) == ((2, 2, 0, 0, 0, 0), (3, None))
        assert append_and_read(13, connect[-6:]) == ((1, 2, 1, 0, 0, 0), (4, None))
        log.rename(tmp_path / "queue_log.1")
        abandon_lines = format_lines((30, "2|sales|NONE|ABANDON|1|2|28"))
        assert append_and_read(30, abandon_lines) == ((0, 2, 1, 0, 0, 1), (4, None))
        (tmp_path / "queue_log.0").write_bytes(log.read_bytes())
        log.write_text("")
        ends = format_lines(
            (72, "1|sales|ann|COMPLETEAGENT|12|60|1"), (75, "NONE|NONE|ann|PAUSEALL|Tea")
        )
        assert append_and_read(80, ends) == ((0, 2, 1, 1, 60, 1), (2, "Tea"))
        assert append_and_read(90, format_lines((90, "3|sales|NONE|ENTERQUEUE||557|1")))[0] == (
            1,
            3,
            1,
            1,
            60,
            1,
        )
        assert append_and_read(95, format_lines((95, "NONE|NONE|NONE|QUEUESTART|")))[0][0] == 0
        final = append_and_read(
            99, format_lines((98, "NONE|NONE|ann|UNPAUSEALL|"), (99, "0|sales|ann|REMOVEMEMBER|"))
        )
        assert final == ((0, 3, 1, 1, 60, 1), None)

    run_cycle(mart)
    with ClockedEngine(mart) as live:
        assert append_and_read(100, "") == final
    names_query = """SELECT n.EnterpriseName FROM Skill_Group_Real_Time
               JOIN Skill_Group n USING (SkillTargetID)"""
    assert sorted(query_rows(mart, names_query)) == [("Default",), ("sales",)]


def generate_answered_call(call, offset, agent, talk=None):
    yield offset, f"{call}|sales|NONE|ENTERQUEUE||555|1"
    yield offset + 5, f"{call}|sales|{agent}|CONNECT|5|x|1"
    if talk:
        yield offset + 5 + talk, f"{call}|sales|{agent}|COMPLETECALLER|5|{talk}|1"


def test_agents_states_follow_a_log_that_does_not_end_each_talk_as_it_began(mart, tmp_path):
    names = ("pauses", "consults", "consulted", "answers again", "is left", "is stuck", "stays")
    old, log = tmp_path / "queue_log.1", tmp_path / "queue_log"
    login = -72 * HOUR, "0|sales|stays|ADDMEMBER|"
    old.write_text(
        format_lines(login, *generate_answered_call("yesterday", -18 * HOUR, "stays", 60))
    )
    os.utime(old, (T0 - 17 * HOUR,) * 2)
    events = [
        *((-60, f"0|sales|{name}|ADDMEMBER|") for name in names[:-1]),
        *generate_answered_call(1, 0, "pauses", 300),
        (50, "NONE|NONE|pauses|PAUSEALL|Lunch"),
        *generate_answered_call(2, 0, "consults"),
        *generate_answered_call("aside", 60, "consulted"),
        (105, "aside|sales|consults|ATTENDEDTRANSFER|BRIDGE|x|5|100|1"),
        (265, "2|sales|consulted|COMPLETECALLER|5|200|1"),
        *generate_answered_call(3, 0, "answers again"),
        *generate_answered_call(4, 200, "answers again", 60),
        *generate_answered_call(5, 0, "is left"),
        (200, "5|support|NONE|ENTERQUEUE||555|1"),
        *generate_answered_call(6, 0, "is stuck"),
    ]
    add_watch(mart, "pbx", Watch(str(log), "asterisk"))

    def read_board(seconds):
        """Returns the states of the agents who are not ready, and the waiting call count."""
        log.write_text(format_lines(*sorted(event for event in events if event[0] <= seconds)))
        live.advance_to(T0 + seconds)
        states = dict(query_rows(mart, "SELECT EnterpriseName, AgentState FROM Agent_Real_Time"))
        assert states.keys() == set(names)
        waiting = query_value(mart, "SELECT SUM(RouterCallsQNow) FROM Call_Type_Real_Time")
        return {name: state for name, state in states.items() if state != READY}, waiting

    with ClockedEngine(mart) as live:
        assert read_board(100) == (dict.fromkeys(names[:-1], TALKING), 0)
        assert read_board(400) == ({"pauses": NOT_READY, "is stuck": TALKING}, 1)
        assert read_board(4 * HOUR + 100) == ({"pauses": NOT_READY}, 1)
        assert read_board(4 * HOUR + 200) == ({"pauses": NOT_READY}, 0)
    with ClockedEngine(mart) as live:
        assert read_board(5 * HOUR) == ({"pauses": NOT_READY}, 0)


def test_files_that_the_mart_has_loaded_count_too(mart):
    events = format_lines(
        (0, "1|sales|NONE|ENTERQUEUE||555|1"), (30, "1|sales|NONE|ABANDON|1|1|30")
    )
    load_content(mart, events, "asterisk")
    run_cycle(mart)
    with ClockedEngine(mart) as live:
        assert "No source is followed" in live.advance_to(T0 + 4000).notes[0]
        columns = "CallsOfferedHalf, CallsOfferedToday, TotalCallsAbandToday"
        assert live.get_row("Call_Type_Real_Time", "sales", columns) == (0, 1, 1)


def test_kafka_records_count_once_without_waiting_for_a_cycle(tmp_path):
    broker = Broker()
    options = {
        "kafka-main.bootstrap.servers": broker.address,
        "kafka-main.g:topic:chats": "CHAT_SESSION_FACT",
    }
    mart = create_mart(tmp_path / "mart", options=options)

    def build_chat(name, offset, seconds):
        return {"MEDIA_SERVER_IXN_GUID": name, "START_TS": T0 + offset, "SESSION_DURATION": seconds}

    broker.send("chats", build_chat("a", -100, 10), build_chat("yesterday", -86400, 1))
    run_cycle(mart)
    totals = """SELECT ValueTo5, ValueHalf, ValueToday FROM Stream_Real_Time
                WHERE Measure IN ('Records', 'SESSION_DURATION') ORDER BY Measure"""
    with ClockedEngine(mart) as live:
        live.advance_to(T0 + 400)
        assert query_rows(mart, totals) == [(0, 0, 1), (0, 0, 10)]
        broker.send(
            "chats",
            build_chat("b", 50, 20),
            b"not JSON",
            build_chat("c", 390, 5),
            build_chat("a", -100, 11),
        )
        live.advance_to(T0 + 401)
        assert query_rows(mart, totals) == [(1, 2, 3), (5, 25, 36)]
