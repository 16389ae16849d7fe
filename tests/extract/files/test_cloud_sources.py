"""Amazon Connect and Genesys Cloud."""

import json
import os
from datetime import UTC, datetime

import pytest

from infomart_assets.extract.files.readers import json_records, text_files
from infomart_assets.extract.load.file_loading import list_changed_days, load_files
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.ingest_writer import RowCounts
from resources.errors import MartError
from tests.support.cloud_records import (
    CONTACTS,
    EVENTS,
    START_TIME,
    build_contact,
    build_conversation,
    build_participant,
)
from tests.support.files import load_content
from tests.support.marts import create_mart, query_rows, query_totals, query_value

pytestmark = pytest.mark.slow

QUEUE_MEASURES = [
    "ENTERED",
    "ACCEPTED",
    "ACCEPTED_TIME",
    "ABANDONED",
    "ROUTED_OTHER",
    "CONSULT_ENTERED",
]
HANDLING_MEASURES = ["ENGAGE_TIME", "HOLD_TIME", "WRAP_TIME", "TRANSFER_INIT_AGENT"]


def test_the_connect_sample_with_a_transfer_leg_that_arrives_first(samples, mart):
    records = json.loads((samples / "amazon-connect" / "contact-records.json").read_text())
    start_offset = round(
        (datetime(2022, 1, 5, 17, 28, 12, tzinfo=UTC) - START_TIME).total_seconds()
    )
    leg = build_contact(
        "leg", "Repairs", start_offset, start_offset + 8, "agent2", 60, InitiationMethod="TRANSFER"
    )
    load_content(
        mart, json.dumps(leg | {"InitialContactId": records[0]["ContactId"]}), "amazon-connect"
    )
    run_cycle(mart)
    for number, record in enumerate(records):
        record["Attributes"]["CustomerSegment"] = f"version {number // 2}"
    counts = load_content(mart, json.dumps(records[::-1]), "amazon-connect")
    assert counts == RowCounts(used=1, repeated=5)
    assert load_content(mart, json.dumps(records[0]), "amazon-connect") == RowCounts(repeated=1)
    list(load_files(mart, [samples / "amazon-connect" / "agent-events.jsonl"], "amazon-connect"))
    run_cycle(mart)
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 1
    assert query_totals(mart, "AG2_QUEUE_YEAR", ["ACCEPTED_TIME", *HANDLING_MEASURES]) == {
        "Appliances": {
            "ACCEPTED_TIME": 346,
            **dict(zip(HANDLING_MEASURES, (239, 221, 5, 1), strict=True)),
        },
        "Repairs": {"ACCEPTED_TIME": 8, "ENGAGE_TIME": 60},
    }
    assert query_value(mart, "SELECT SUM(HOLD_COUNT) FROM INTERACTION_RESOURCE_FACT") == 2
    segments = """SELECT DISTINCT CUSTOMER_SEGMENT FROM AG2_QUEUE_YEAR
                  JOIN INTERACTION_DESCRIPTOR USING (INTERACTION_DESCRIPTOR_KEY)"""
    assert query_rows(mart, segments) == [("version 2",)]
    assert query_totals(mart, "AG2_I_SESS_STATE_YEAR", ["WRAP_TIME"]) == {
        "(Removed)": {"WRAP_TIME": 5}
    }


@pytest.fixture(scope="module")
def connect(tmp_path_factory):
    mart = create_mart(tmp_path_factory.mktemp("connect") / "mart")
    for part in (EVENTS[4:], CONTACTS, EVENTS[:4]):
        load_content(mart, json.dumps(part), "amazon-connect")
        run_cycle(mart)
    return mart


def test_abandons_callbacks_chats_and_outbound_calls(connect):
    assert query_totals(connect, "AG2_QUEUE_DAY", QUEUE_MEASURES) == {
        "Sales": {"ENTERED": 2, "ABANDONED": 1, "ROUTED_OTHER": 1},
        "Callbacks": {"ENTERED": 1, "ACCEPTED": 1, "ACCEPTED_TIME": 770},
        "Chat": {"ENTERED": 1, "ACCEPTED": 1, "ACCEPTED_TIME": 4},
        "Survey": {"ENTERED": 1, "ABANDONED": 1},
        "Away": {"ENTERED": 1, "ACCEPTED": 1, "ACCEPTED_TIME": 2},
    }
    talks = {"ann": 50, "bob": 70, "cy": 30}
    assert query_totals(connect, "AG2_AGENT_DAY", HANDLING_MEASURES) == {
        **{name: {"ENGAGE_TIME": talk} for name, talk in talks.items()},
        "di": {"ENGAGE_TIME": 20, "TRANSFER_INIT_AGENT": 1},
    }


def test_an_agent_reached_through_a_disconnect_flow_has_handled_the_chat(mart):
    disconnect_fields = {
        "InitialContactId": "a",
        "InitiationMethod": "DISCONNECT",
        "Channel": "CHAT",
    }
    legs = [
        build_contact("a", "Chat", 0, 4, "bob", 70, Channel="CHAT"),
        build_contact("b", "Chat", 600, 605, "cy", 40, **disconnect_fields),
    ]
    load_content(mart, json.dumps(legs), "amazon-connect")
    run_cycle(mart)
    talks = query_totals(mart, "AG2_AGENT_DAY", ["ENGAGE_TIME"])
    assert talks == {"bob": {"ENGAGE_TIME": 70}, "cy": {"ENGAGE_TIME": 40}}


def test_agent_events_out_of_order_give_one_session(connect):
    times = {"ACTIVE_TIME": 1300, "BUSY_TIME": 50, "WRAP_TIME": 10, "NOT_READY_TIME": 240}
    assert query_totals(connect, "AG2_I_SESS_STATE_DAY", times) == {"ann": times}
    assert query_value(connect, "SELECT COUNT(*) FROM SM_RES_SESSION_FACT") == 1


@pytest.mark.parametrize("between", ["", "\n", "\r\n\r\n", ",\n"])
@pytest.mark.parametrize("indent", [None, 2])
def test_any_layout_of_json_gives_the_same_records(connect, monkeypatch, between, indent):
    monkeypatch.setattr(text_files, "CHUNK_CHARACTERS", 97 if indent else 997)
    monkeypatch.setattr(json_records, "MIN_BULK_SPLIT_LENGTH", 1)
    content = "\ufeff" + between.join(json.dumps(record, indent=indent) for record in CONTACTS)
    assert load_content(connect, content, "amazon-connect") == RowCounts(repeated=9, ignored=1)


def test_other_spellings_of_a_time_change_no_call(connect):
    before = connect.lake.take_snapshot().commit_number
    content = json.dumps(CONTACTS).replace("T09:", " 14:").replace('Z"', '+05:00"')
    assert load_content(connect, content, "amazon-connect").rejected == 0
    assert list_changed_days(connect, before) == []


def test_only_the_malformed_records_are_rejected(connect, monkeypatch):
    monkeypatch.setattr(json_records, "MIN_BULK_SPLIT_LENGTH", 1)
    good = json.dumps(CONTACTS[0])
    undated = json.dumps(CONTACTS[0] | {"DisconnectTimestamp": "soon"})
    load_content(connect, good, "amazon-connect")
    content = "\n".join([good[:40], good, "{}{}", undated, good[:-1]])
    assert load_content(connect, content, "amazon-connect") == RowCounts(repeated=1, rejected=5)
    assert query_rows(connect, "SELECT POSITION, RULE FROM STG_REJECTS ORDER BY 1") == [
        ("1", "it is not valid JSON"),
        ("3", "it has no id"),
        ("3.2", "it has no id"),
        ("4", "DisconnectTimestamp is not a plausible time"),
        ("5", "it is not valid JSON"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(CONTACTS), "not in this format"),
        ("a,b\n", "not in this format"),
        ('{"a":' * 200_000, "nested too deeply"),
    ],
    ids=["another platform", "no JSON", "nesting"],
)
def test_what_cannot_be_read_is_refused(connect, content, message):
    with pytest.raises(MartError, match=message):
        load_content(connect, content, "genesys-cloud")


def test_the_genesys_cloud_samples_match_their_own_metrics(samples, mart, tmp_path):
    files = sorted((samples / "genesys-cloud").glob("*.json"))
    list(load_files(mart, files, "genesys-cloud"))
    run_cycle(mart)
    (tmp_path / "names.csv").write_text("id;name\na623d83c-96d7-4baa-af1f-d46ad6700d8b;Web\n")
    page = {"conversations": [json.loads(path.read_text()) for path in files], "totalHits": 2}
    counts = load_content(mart, json.dumps(page), "genesys-cloud", names=tmp_path / "names.csv")
    assert counts == RowCounts(repeated=2)
    run_cycle(mart)
    queues = query_totals(mart, "AG2_QUEUE_YEAR", ["ACCEPTED_TIME", "ENGAGE_TIME", "HOLD_TIME"])
    assert [list(measures.values()) for _, measures in sorted(queues.items(), reverse=True)] == [
        pytest.approx([11.179, 374.561, 544.176], abs=0.99),
        pytest.approx([6.384, 923.484], abs=0.99),
    ]
    assert "Web" in queues


def test_a_missed_offer_two_consultations_a_transfer_an_abandon_and_a_flow_out(mart):
    talks = (("interact", 30, 400), ("hold", 100, 120), ("hold", 200, 260), ("wrapup", 400, 410))
    busy = build_conversation(
        "busy",
        500,
        build_participant("acd", "Q1", ("interact", 0, 30), disconnect_type="transfer"),
        build_participant("agent", "one@Q1", ("alert", 2, 20)),
        build_participant("agent", "two@Q1", ("alert", 25, 30), *talks, disconnect_type="transfer"),
        build_participant("acd", "Q2", ("interact", 100, 120)),
        build_participant("acd", "Q2", ("interact", 200, 210), disconnect_type="transfer"),
        build_participant("agent", "three@Q2", ("alert", 205, 210), ("interact", 210, 260)),
        build_participant("acd", "Q3", ("interact", 400, 415), disconnect_type="transfer"),
        build_participant("agent", "four@Q3", ("alert", 410, 415), ("interact", 415, 500)),
    )
    abandoned = build_conversation(
        "gave up", 40, build_participant("acd", "Q4", ("interact", 0, 40))
    )
    transferred = build_conversation(
        "on", 90, build_participant("acd", "Q4", ("interact", 0, 40), disconnect_type="transfer")
    )
    load_content(mart, json.dumps([busy, abandoned, transferred]), "genesys-cloud")
    run_cycle(mart)
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 3
    assert query_totals(mart, "AG2_QUEUE_DAY", [*QUEUE_MEASURES, "CONSULT_ACCEPTED"]) == {
        "Q1": {"ENTERED": 1, "ACCEPTED": 1, "ACCEPTED_TIME": 30},
        "Q2": {"CONSULT_ENTERED": 2, "CONSULT_ACCEPTED": 1},
        "Q3": {"ENTERED": 1, "ACCEPTED": 1, "ACCEPTED_TIME": 15},
        "Q4": {"ENTERED": 2, "ABANDONED": 1, "ROUTED_OTHER": 1},
    }
    measures = ["OFFERED", "ACCEPTED", "CONSULT_RECEIVED_ACCEPTED", *HANDLING_MEASURES]
    assert query_totals(mart, "AG2_AGENT_DAY", measures) == {
        "one": {"OFFERED": 1},
        "two": {
            "OFFERED": 1,
            "ACCEPTED": 1,
            **dict(zip(HANDLING_MEASURES, (290, 80, 10, 1), strict=True)),
        },
        "three": {"CONSULT_RECEIVED_ACCEPTED": 1},
        "four": {"OFFERED": 1, "ACCEPTED": 1, "ENGAGE_TIME": 85},
    }


def test_missed_chats_repeated_sessions_and_internal_calls_in_pages(mart, monkeypatch):
    def build_missed_offer(medium):
        record = build_conversation(
            medium,
            90,
            build_participant("acd", medium, ("interact", 0, 30), disconnect_type="transfer"),
            build_participant("agent", f"misses {medium}@{medium}", ("alert", 2, 20)),
            build_participant("agent", f"takes@{medium}", ("alert", 25, 30), ("interact", 30, 90)),
        )
        return json.loads(json.dumps(record).replace('"voice"', f'"{medium}"'))

    two_session_agent = build_participant("agent", "twice@Q", ("alert", 0, 8), ("wrapup", 8, 15))
    two_session_agent["sessions"] += build_participant(
        "", "Q", ("alert", 20, 22), ("interact", 22, 50)
    )["sessions"]
    repeated_offer = build_conversation(
        "again", 50, build_participant("acd", "Q", ("interact", 0, 22)), two_session_agent
    )
    repeated_offer["conversationEnd"] = two_session_agent["sessions"][1]["segments"][1].pop(
        "segmentEnd"
    )
    internal = build_conversation("internal", 0) | {
        "participants": [
            build_participant("user", "calls@", ("dialing", 0, 5), ("interact", 5, 45)),
            build_participant("user", "called@", ("alert", 1, 5), ("interact", 5, 45)),
        ]
    }
    pages = [
        {
            "cursor": "x",
            "conversations": [build_missed_offer("chat"), build_missed_offer("email")],
            "n": 2,
        },
        {"totalHits": 0},
        {"aggregations": [{}], "conversations": [repeated_offer, internal]},
    ]
    monkeypatch.setattr(text_files, "CHUNK_CHARACTERS", 211)
    assert load_content(mart, json.dumps(pages, indent=1), "genesys-cloud") == RowCounts(used=4)
    run_cycle(mart)
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 4
    assert query_totals(mart, "AG2_QUEUE_DAY", QUEUE_MEASURES) == {
        name: {"ENTERED": 1, "ACCEPTED": 1, "ACCEPTED_TIME": wait}
        for name, wait in (("chat", 30), ("email", 30), ("Q", 22))
    }
    measures = ["OFFERED", "ACCEPTED", "INVITE_TIME", "ENGAGE_TIME", "WRAP_TIME"]
    agents = query_totals(mart, "AG2_AGENT_DAY", measures)
    assert agents.pop("calls")["ENGAGE_TIME"] == 40
    assert agents == {
        "misses chat": {"OFFERED": 1, "INVITE_TIME": 18},
        "misses email": {"OFFERED": 1, "INVITE_TIME": 18},
        "takes": {"OFFERED": 2, "ACCEPTED": 2, "INVITE_TIME": 10, "ENGAGE_TIME": 120},
        "twice": dict(zip(measures, (2, 1, 10, 28, 7), strict=True)),
        "called": {"OFFERED": 1, "ACCEPTED": 1, "INVITE_TIME": 4, "ENGAGE_TIME": 40},
    }


@pytest.mark.parametrize("medium", ["voice", "chat"])
def test_the_latest_download_replaces_a_conversation_whichever_is_loaded_last(
    mart, tmp_path, medium
):
    def write_download(day, *extra_segments):
        agent = build_participant("agent", "ann@", ("interact", 0, 100), *extra_segments)
        path = tmp_path / f"{day}.json"
        path.write_text(json.dumps(build_conversation("one", 100, agent)).replace("voice", medium))
        os.utime(path, (0, START_TIME.timestamp() + day * 86_400))
        return path

    first, second = write_download(0), write_download(2, ("wrapup", 100, 130))
    list(load_files(mart, [first], "genesys-cloud"))
    run_cycle(mart)
    before = mart.lake.take_snapshot().commit_number
    counts = [file_counts for _, file_counts in load_files(mart, [second, first], "genesys-cloud")]
    assert counts == [RowCounts(used=1), RowCounts(repeated=1)]
    assert list_changed_days(mart, before) == [START_TIME.date()]
    run_cycle(mart)
    assert query_totals(mart, "AG2_AGENT_DAY", HANDLING_MEASURES) == {
        "ann": {"ENGAGE_TIME": 100, "WRAP_TIME": 30}
    }
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 1
