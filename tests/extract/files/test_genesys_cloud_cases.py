"""Genesys Cloud conversations whose measures cannot be derived from their segments alone."""

import json
import re

import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.ingest_writer import RowCounts
from tests.support.cloud_records import format_time
from tests.support.files import load_content
from tests.support.marts import create_mart, query_rows, query_totals

pytestmark = pytest.mark.slow

QUEUE_MEASURES = [
    "ENTERED",
    "ACCEPTED",
    "ACCEPTED_TIME",
    "ABANDONED",
    "ROUTED_OTHER",
    "CONSULT_ENTERED",
]
AGENT_MEASURES = [
    *("OFFERED", "ENGAGE_TIME", "HOLD_TIME", "WRAP_TIME"),
    *("TRANSFER_INIT_AGENT", "CONFERENCE_INITIATED"),
]


def build_session(text, medium="voice", **metrics):
    """`text` lists segments as `type start end [disconnect_type]`. An end of `-` is open."""

    def build_segment(kind, start, end, ending=None):
        return {
            "segmentType": kind.rstrip("*"),
            "conference": kind.endswith("*"),
            "segmentStart": format_time(int(start)),
            "segmentEnd": None if end == "-" else format_time(int(end)),
            "disconnectType": ending,
            "queueId": "@queue",
        }

    return {
        "mediaType": medium,
        "segments": [build_segment(*segment_text.split()) for segment_text in text.split(",")],
        "metrics": [{"name": name, "value": value} for name, value in metrics.items()],
    }


def build_participant(label, *sessions):
    """`label` is a purpose, optionally followed by a user name."""
    purpose, _, user = label.partition(" ")
    return {"purpose": purpose, "userId": f"@{user}" if user else None, "sessions": sessions}


def build_answered(text, medium="voice", **metrics):
    """Returns the participants of a 10-second queue wait that agent `ann` answers."""
    return [
        build_participant("acd", build_session("interact 0 10 transfer", medium)),
        build_participant("agent ann", build_session(f"alert 5 10, {text}", medium, **metrics)),
    ]


def format_conversation(name, participants, **extra_fields):
    """Returns the conversation as JSON, with `name` as the prefix of its queue and agent ids."""
    record = {
        "conversationId": name,
        "conversationStart": format_time(0),
        "participants": participants,
    }
    return json.dumps(record | extra_fields).replace("@", f"{name}/")


def expect_queue(count, seconds, **extra_measures):
    return {"ENTERED": count, "ACCEPTED": count, "ACCEPTED_TIME": seconds, **extra_measures}


def expect_agent(talk, **extra_measures):
    return {"OFFERED": 1, "ENGAGE_TIME": talk, **extra_measures}


FIRST_MAIL = [
    build_participant("customer", build_session("interact 0 400", "email")),
    *build_answered("interact 10 400 client", "email"),
]
REPLY = [
    build_participant("customer", build_session("interact 300000 300500", "email")),
    build_participant("acd", build_session("interact 300000 300100 transfer", "email")),
    build_participant(
        "agent bob", build_session("alert 300095 300100, interact 300100 300500", "email")
    ),
]
CASES = {
    "a callback that is dialled twice": (
        [
            build_participant("customer", build_session("interact 0 400", "callback")),
            build_participant("acd", build_session("interact 0 10 transfer", "callback")),
            build_participant(
                "agent ann",
                build_session("alert 5 10, interact 10 400, wrapup 400 410", "callback"),
                build_session("contacting 20 22, dialing 22 50, wrapup 50 80"),
                build_session("dialing 100 110, interact 110 380, wrapup 380 410"),
            ),
        ],
        {"queue": expect_queue(1, 10), "ann": expect_agent(390, WRAP_TIME=10)},
    ),
    "a scheduled callback": (
        [
            build_participant("customer", build_session("interact 0 100")),
            *build_answered("interact 10 100 client"),
            build_participant(
                "customer", build_session("scheduled 90 9000, interact 9000 9200", "callback")
            ),
            build_participant(
                "acd", build_session("scheduled 90 9000, interact 9000 9020 transfer", "callback")
            ),
            build_participant(
                "agent bob", build_session("alert 9015 9020, interact 9020 9200", "callback")
            ),
        ],
        {"queue": expect_queue(2, 30), "ann": expect_agent(90), "bob": expect_agent(180)},
    ),
    "a callback that is not due yet": (
        [
            build_participant(
                "customer",
                build_session("interact 0 100"),
                build_session("scheduled 90 -", "callback"),
            ),
            *build_answered("interact 10 100 client"),
        ],
        {"queue": expect_queue(1, 10), "ann": expect_agent(90)},
    ),
    "a reply": (
        FIRST_MAIL + REPLY,
        {"queue": expect_queue(2, 110), "ann": expect_agent(390), "bob": expect_agent(400)},
    ),
    "a parked e-mail": (
        [
            build_participant("customer", build_session("interact 0 9100", "email")),
            *build_answered("interact 10 200, parked 200 9000, interact 9000 9100", "email"),
        ],
        {"queue": expect_queue(1, 10), "ann": expect_agent(290, OFFERED=2)},
    ),
    "a message that changes queue and is given up": (
        [
            build_participant("customer", build_session("interact 0 300", "message")),
            *build_answered("interact 10 200 transfer", "message"),
            build_participant("acd", build_session("interact 200 300 peer", "message")),
        ],
        {
            "queue": expect_queue(1, 10, ENTERED=2, ABANDONED=1),
            "ann": expect_agent(190, TRANSFER_INIT_AGENT=1),
        },
    ),
    "a chat that overflows": (
        [
            build_participant("customer", build_session("interact 0 90", "chat")),
            build_participant("acd", build_session("interact 0 40 transfer", "chat")),
            build_participant("acd", build_session("interact 40 50 transfer", "chat")),
            build_participant("agent ann", build_session("alert 45 50, interact 50 90", "chat")),
        ],
        {"queue": expect_queue(1, 10, ENTERED=2, ROUTED_OTHER=1), "ann": expect_agent(40)},
    ),
    "a flow-out that ends the call": (
        [
            build_participant("customer", build_session("interact 0 60")),
            build_participant("acd", build_session("interact 0 60 client", tFlowOut=60_000)),
        ],
        {"queue": {"ENTERED": 1, "ROUTED_OTHER": 1}},
    ),
    "a consultation that is flagged as a conference": (
        [
            build_participant("customer", build_session("interact 0 300")),
            *build_answered("interact 10 100, interact* 100 160 transfer", nConsultTransferred=1),
            build_participant("acd", build_session("interact* 100 120 transfer")),
            build_participant(
                "agent bob", build_session("alert* 115 120, interact* 120 160, interact 160 300")
            ),
        ],
        {
            "queue": expect_queue(1, 10, CONSULT_ENTERED=1),
            "ann": expect_agent(150, TRANSFER_INIT_AGENT=1),
            "bob": expect_agent(140),
        },
    ),
    "a colleague who calls a queue": (
        [
            build_participant("user bob", build_session("dialing 0 0, interact 0 50")),
            build_participant("ivr", build_session("ivr 0 8")),
            build_participant("acd", build_session("interact 8 20 transfer")),
            build_participant("agent ann", build_session("alert 15 20, interact 20 50")),
        ],
        {"queue": expect_queue(1, 12), "ann": expect_agent(30), "bob": expect_agent(50)},
    ),
    "a group ring": (
        [
            build_participant("customer", build_session("interact 0 90")),
            *build_answered("interact 10 90"),
            build_participant("agent bob", build_session("alert 5 10 system")),
            build_participant("agent cy", build_session("alert 1 4 client")),
        ],
        {"queue": expect_queue(1, 10), "ann": expect_agent(80), "cy": {"OFFERED": 1}},
    ),
    "a menu in the middle of a call": (
        [
            build_participant("customer", build_session("interact 0 200")),
            *build_answered("interact 10 50, hold 50 90, interact 90 200"),
            build_participant("ivr", build_session("ivr 50 90")),
        ],
        {"queue": expect_queue(1, 10), "ann": expect_agent(150, HOLD_TIME=40)},
    ),
    "a coach and two wrap-ups": (
        [
            build_participant("customer", build_session("interact 0 200")),
            *build_answered("interact 10 200, wrapup 200 230, wrapup 230 250"),
            build_participant("user boss", build_session("alert 50 52, coaching 52 150")),
        ],
        {"queue": expect_queue(1, 10), "ann": expect_agent(190, WRAP_TIME=50)},
    ),
}


def get_measures(mart, name):
    measures = query_totals(mart, "AG2_QUEUE_YEAR", QUEUE_MEASURES) | query_totals(
        mart, "AG2_AGENT_YEAR", AGENT_MEASURES
    )
    prefix = f"{name}/"
    return {
        resource.removeprefix(prefix): row
        for resource, row in measures.items()
        if resource.startswith(prefix)
    }


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    mart = create_mart(tmp_path_factory.mktemp("cloud") / "mart")
    content = "\n".join(format_conversation(name, parts) for name, (parts, _) in CASES.items())
    load_content(mart, content, "genesys-cloud")
    run_cycle(mart)
    return mart


@pytest.mark.parametrize("name", CASES)
def test_figures(cloud, name):
    assert get_measures(cloud, name) == CASES[name][1]


@pytest.mark.parametrize("medium", ["voice", "chat"])
def test_a_customer_who_gives_up_after_a_missed_offer_has_abandoned(mart, medium):
    participants = [
        build_participant("customer", build_session("interact 0 60", medium)),
        build_participant("acd", build_session("interact 0 60 peer", medium)),
        build_participant("agent ann", build_session("alert 10 25 client", medium)),
    ]
    load_content(mart, format_conversation("lost", participants), "genesys-cloud")
    run_cycle(mart)
    sums = "SELECT SUM(ENTERED), SUM(ABANDONED), SUM(ABANDONED_TIME) FROM AG2_{}_DAY"
    assert (
        query_rows(mart, sums.format("ID"))
        == query_rows(mart, sums.format("QUEUE"))
        == [(1, 1, 60)]
    )


def test_a_download_with_an_open_reply_removes_only_the_reply(cloud):
    load_content(
        cloud, format_conversation("thread", FIRST_MAIL + REPLY), "genesys-cloud", "earlier"
    )
    run_cycle(cloud)
    waiting = [
        *FIRST_MAIL,
        *REPLY[:2],
        build_participant("agent bob", build_session("interact 300100 -", "email")),
    ]
    load_content(
        cloud,
        format_conversation("thread", waiting, conversationEnd=format_time(400)),
        "genesys-cloud",
        "later",
    )
    run_cycle(cloud)
    assert get_measures(cloud, "thread") == {"queue": expect_queue(1, 10), "ann": expect_agent(390)}


def test_the_python_sdks_spelling_is_the_same_conversation(cloud):
    attributes = {"user_id": "7", "queueId": "8"}
    customer = build_participant("customer", build_session("interact 0 90")) | {
        "attributes": "ATTRIBUTES"
    }
    api = format_conversation("sdk", [customer, *build_answered("interact 10 90")])
    sdk = re.sub(r'"([a-z]+)([A-Z]\w+)":', lambda match: f'"{match[1]}_{match[2].lower()}":', api)
    page = f'{{"conversations": [{sdk}], "aggregations": null, "total_hits": 1}}'
    for content, expected_counts in ((page, RowCounts(used=1)), (api, RowCounts(repeated=1))):
        content = content.replace('"ATTRIBUTES"', json.dumps(attributes, separators=",:"))
        assert load_content(cloud, content, "genesys-cloud", "sdk") == expected_counts
    user_data = query_rows(cloud, "SELECT KEYNAME, VALUE FROM GIDB_G_USERDATA_HISTORY_V")
    assert dict(user_data) == attributes
