"""Amazon Connect's rarer contacts and events, and the formats in which sites store them."""

import json
from base64 import b64encode

import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.ingest_writer import RowCounts
from tests.support.cloud_records import build_agent_event, build_contact, format_time
from tests.support.files import load_content
from tests.support.marts import create_mart, query_rows, query_totals


def build_leg(
    name,
    entered,
    answered,
    left,
    method="INBOUND",
    initial_contact_id=None,
    agent=(),
    **extra_fields,
):
    """Builds a contact whose queue and agent are named `name`.

    All handling time is talk time, unless `agent` overrides the durations.
    """
    record = build_contact(
        name, name, entered, answered, name, left - answered, InitiationMethod=method
    )
    wrap = {"AfterContactWorkStartTimestamp": format_time(left), "AfterContactWorkDuration": 7}
    record["Agent"] |= wrap | dict(agent)
    return record | {"InitialContactId": initial_contact_id, **extra_fields}


def build_unhandled_contact(name, start, end, method, initial_contact_id=None, **extra_fields):
    extra_fields |= {
        "InitiationMethod": method,
        "InitialContactId": initial_contact_id,
        "Queue": None,
    }
    return build_contact(name, "", start, end, **extra_fields)


def build_durations(talk, hold, **extra_fields):
    return {"AgentInteractionDuration": talk, "CustomerHoldDuration": hold, **extra_fields}


CONTACTS = [
    build_leg("asks outside", 0, 10, 300),
    build_unhandled_contact("translator", 100, 195, "EXTERNAL_OUTBOUND", "asks outside"),
    build_leg("cancels", 0, 10, 300),
    build_unhandled_contact("cancelled", 100, 105, "TRANSFER", "cancels"),
    build_leg("sends out", 0, 10, 200, agent=build_durations(110, 80)),
    build_leg("asked", 50, 60, 130, "TRANSFER", "sends out", build_durations(0, 0)),
    build_unhandled_contact("partner", 190, 900, "EXTERNAL_OUTBOUND", "sends out"),
    build_leg("introduces", 0, 10, 200, agent=build_durations(90, 100)),
    build_leg(
        "takes",
        100,
        120,
        400,
        "TRANSFER",
        "introduces",
        build_durations(200, 80, AgentInitiatedHoldDuration=0),
    ),
    build_leg(
        "pauses",
        0,
        10,
        4910,
        "API",
        agent=build_durations(900, 0, AgentPauseDuration=4000),
        Channel="TASK",
    ),
    build_leg("lingers", 0, 10, 4910, "API", "cancels", build_durations(900, 0), Channel="TASK"),
    build_leg("closes", 0, 10, 200, "API", Channel="CHAT"),
    build_leg("reopened", 600, 610, 700, "DISCONNECT", "closes", Channel="CHAT"),
    build_leg("given up", 800, 850, 850, "DISCONNECT", "closes", Channel="CHAT", Agent=None),
    build_leg("letter", 0, 10, 500, Channel="EMAIL"),
    build_leg("replies", 200, 200, 500, "AGENT_REPLY", "letter", Channel="EMAIL", Queue=None),
    build_unhandled_contact("receipt", 3, 4, "FLOW", Channel="EMAIL"),
    build_leg("dialler", 20, 22, 100, "API"),
    build_leg("dropped", 20, 30, 30, "API", Agent=None),
    build_leg("preview", 0, 40, 100, "CAMPAIGN_PREVIEW"),
    build_leg("web", 0, 40, 100, "WEBRTC_API"),
]
PLAIN = build_leg("plain", 0, 10, 100, Attributes={"queue": "Gold"})


def build_event_without_snapshot(second, kind):
    return build_agent_event(second, "", kind=kind) | {"CurrentAgentSnapshot": None}


@pytest.fixture(scope="module")
def connect(tmp_path_factory):
    mart = create_mart(tmp_path_factory.mktemp("connect") / "mart")
    # The logout arrives before any event that maps its ARN to an agent.
    early = [
        *CONTACTS[1::2],
        build_event_without_snapshot(0, "LOGIN"),
        build_event_without_snapshot(900, "LOGOUT"),
    ]
    late = [
        *CONTACTS[::2],
        PLAIN,
        build_agent_event(5, "Available"),
        build_event_without_snapshot(400, "LOGIN"),
    ]
    for part in (early, late):
        load_content(mart, json.dumps(part), "amazon-connect")
    run_cycle(mart)
    return mart


def test_an_agent_has_transferred_only_if_the_next_leg_ends_later(connect):
    assert query_totals(connect, "AG2_AGENT_DAY", ["TRANSFER_INIT_AGENT"]).keys() == {
        "sends out",
        "introduces",
    }


def test_consultations_pauses_and_late_wrap_ups_lose_no_time(connect):
    talks = ["ENGAGE_TIME", "CONSULT_RECEIVED_ENGAGE_TIME", "CONSULT_RCV_WARM_ENGAGE_TIME"]
    actual = query_totals(connect, "AG2_AGENT_DAY", [*talks, "HOLD_TIME", "WRAP_TIME"])
    assert [actual[name] for name in ("asked", "takes", "pauses", "lingers")] == [
        {"CONSULT_RECEIVED_ENGAGE_TIME": 70},
        {"ENGAGE_TIME": 200, "CONSULT_RCV_WARM_ENGAGE_TIME": 80, "WRAP_TIME": 7},
        {"ENGAGE_TIME": 900, "HOLD_TIME": 4000, "WRAP_TIME": 7},
        {"ENGAGE_TIME": 900, "WRAP_TIME": 7},
    ]


def test_a_reopened_chat_and_a_dialled_call_have_wait_times(connect):
    actual = query_totals(connect, "AG2_QUEUE_DAY", ["ACCEPTED_TIME", "ABANDONED_TIME"])
    assert [actual[name] for name in ("reopened", "given up", "dialler", "dropped")] == [
        {"ACCEPTED_TIME": 10},
        {"ABANDONED_TIME": 50},
        {"ACCEPTED_TIME": 2},
        {"ABANDONED_TIME": 10},
    ]


def test_contacts_that_the_centre_initiates_are_outbound(connect):
    sql = """SELECT MEDIA_SERVER_IXN_GUID FROM INTERACTION_FACT
             JOIN INTERACTION_TYPE USING (INTERACTION_TYPE_KEY)
             WHERE INTERACTION_TYPE = 'Outbound'"""
    actual = {guid.removeprefix("amazon-connect/") for (guid,) in query_rows(connect, sql)}
    assert actual == {"replies", "receipt", "dialler", "dropped", "preview"}


def test_a_logout_without_a_snapshot_ends_the_session_and_such_a_login_does_not(connect):
    assert query_totals(connect, "AG2_I_SESS_STATE_DAY", ["ACTIVE_TIME"]) == {
        "ann": {"ACTIVE_TIME": 895}
    }


def lowercase_keys(value):
    if isinstance(value, dict):
        return {key.lower(): lowercase_keys(item) for key, item in value.items()}
    return [lowercase_keys(item) for item in value] if isinstance(value, list) else value


def flatten_record(separator):
    flat_fields = {
        f"{section}{separator}{key}": PLAIN[section][key]
        for section in ("Agent", "Queue")
        for key in PLAIN[section]
    }
    return {
        key: value for key, value in PLAIN.items() if key not in ("Agent", "Queue")
    } | flat_fields


ENCODED = b64encode(json.dumps(PLAIN).encode()).decode()
FORMS = {
    "lower case": [lowercase_keys(PLAIN), lowercase_keys(build_agent_event(5, "Available"))],
    "flat": [flatten_record("_"), flatten_record("."), lowercase_keys(flatten_record("_"))],
    "Lambda": [{"Records": [{"kinesis": {"data": ENCODED}}]}],
    "Kinesis": [{"Records": [{"Data": ENCODED}], "MillisBehindLatest": 0}],
    "Firehose": [{"region": "here", "records": [{"data": ENCODED}]}],
    "errors": [{"attemptsMade": 4, "rawData": ENCODED}],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_record_in_another_form_is_the_same_record(connect, form):
    content = "\n".join(map(json.dumps, FORMS[form]))
    assert load_content(connect, content, "amazon-connect") == RowCounts(repeated=len(FORMS[form]))


def test_a_record_whose_parts_cannot_be_read_is_rejected(connect):
    as_text = PLAIN | {section: json.dumps(PLAIN[section]) for section in ("Agent", "Queue")}
    damaged = [
        as_text,
        build_event_without_snapshot(7, "STATE_CHANGE"),
        {"rawData": "ey!"},
        {"rawData": "ey//"},
    ]
    assert load_content(connect, json.dumps(damaged), "amazon-connect") == RowCounts(rejected=4)
