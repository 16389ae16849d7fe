"""Builders of Amazon Connect and Genesys Cloud records."""

from datetime import UTC, datetime, timedelta

START_TIME = datetime(2026, 3, 2, 9, tzinfo=UTC)


def format_time(second):
    return f"{START_TIME + timedelta(seconds=second):%Y-%m-%dT%H:%M:%S}Z"


def build_contact(name, queue, entered, left, agent=None, talk=0, **extra_fields):
    agent_fields = {
        "ConnectedToAgentTimestamp": format_time(left),
        "AgentInteractionDuration": talk,
    }
    return {
        "ContactId": name,
        "Channel": "VOICE",
        "InitiationMethod": "INBOUND",
        "InitiationTimestamp": format_time(entered),
        "DisconnectTimestamp": format_time(left + talk),
        "Queue": {
            "Name": queue,
            "EnqueueTimestamp": format_time(entered),
            "Duration": left - entered,
        },
        "Agent": agent and {"Username": agent, **agent_fields},
        **extra_fields,
    }


def build_agent_event(second, status, *contacts, kind="STATE_CHANGE"):
    snapshot = {
        "AgentStatus": {"Name": status},
        "Configuration": {"Username": "ann"},
        "Contacts": [{"State": state} for state in contacts],
    }
    identity = {"EventId": str(second), "EventType": kind, "AgentARN": "arn"}
    return {**identity, "EventTimestamp": format_time(second), "CurrentAgentSnapshot": snapshot}


CONTACTS = [
    build_contact("a", "Sales", 0, 20, DisconnectTimestamp=format_time(26)),
    build_contact("b", "Sales", 100, 130),
    build_contact(
        "c", "Callbacks", 130, 900, "ann", 50, InitialContactId="b", InitiationMethod="CALLBACK"
    ),
    build_contact("d", "Chat", 0, 4, "bob", 70, Channel="CHAT"),
    build_contact(
        "e", "Sales", 0, 9, "cy", 30, InitiationMethod="OUTBOUND", Queue={"Name": "Sales"}
    ),
    build_contact("g", "Survey", 0, 5, NextContactId="h"),
    build_contact("h", "Survey", 5, 9, InitialContactId="g", InitiationMethod="DISCONNECT"),
    build_contact("i", "Away", 0, 2, "di", 20, Attributes={"Note": "}{ and \ud83d"}),
    build_contact("j", "", 22, 90, InitialContactId="i", InitiationMethod="TRANSFER", Queue=None),
    build_contact("f", "Sales", 0, 0, "boss", 30, InitiationMethod="MONITOR"),
]
EVENTS = [
    build_agent_event(0, "Available", kind="LOGIN"),
    build_agent_event(900, "Available", "CONNECTED"),
    build_agent_event(950, "Available", "ENDED"),
    build_agent_event(960, "Lunch"),
    build_agent_event(1080, "Lunch", kind="HEART_BEAT"),
    build_agent_event(1200, "Available"),
    build_agent_event(1300, "Offline", kind="LOGOUT"),
]


def build_participant(purpose, name, *segments, disconnect_type="peer"):
    """`name` is a queue name, or `agent@queue`."""
    user, _, queue = name.rpartition("@")
    segment_records = [
        {
            "segmentType": kind,
            "segmentStart": format_time(start),
            "segmentEnd": format_time(end),
            "queueId": queue,
        }
        for kind, start, end in segments
    ]
    segment_records[-1]["disconnectType"] = disconnect_type
    sessions = [{"mediaType": "voice", "segments": segment_records}]
    return {"purpose": purpose, "userId": user or None, "sessions": sessions}


def build_conversation(name, end, *participants):
    customer = build_participant("customer", "", ("interact", 0, end))
    all_participants = [*participants[::-1], customer]
    return {
        "conversationId": name,
        "conversationStart": format_time(0),
        "participants": all_participants,
    }
