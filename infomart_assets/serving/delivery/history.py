"""The history of messages, and the outbox of those still to deliver, in CTL_STATE.

Both are written outside any lake commit, under `lock_counters`.
"""

import json
import time
import uuid
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, TypedDict

import sqlalchemy as sa

from infomart_assets.serving.delivery.message import Message
from resources.control import SQL, Control, allocate_numbers, read_state, write_state
from resources.control_tables import CTL_STATE
from resources.state import StateKey

PENDING, DELIVERED, FAILED = "pending", "delivered", "failed"


class Delivery(TypedDict):
    status: str
    attempt_count: int
    error: str | None


class Event(TypedDict):
    number: int
    message_id: str
    """The same in each attempt, so that a receiver can detect a duplicate."""
    created_ts: int
    message: dict[str, Any]
    """The fields of a Message."""
    deliveries: dict[str, Delivery]
    """By destination."""


class DestinationQueue(TypedDict):
    event_numbers: list[int]
    failure_count: int
    """Consecutive failed attempts."""
    retry_ts: float
    lease_end_ts: float
    """Until then, one process is sending to the destination."""


OUTBOX = StateKey[dict[str, DestinationQueue]]("message-outbox", {})
NEXT_NUMBER = StateKey("next-message-number", 1)
_EVENT = StateKey[Event | None]("message {}", None)


def enqueue_message(
    connection: sa.Connection, message: Message, destinations: Iterable[str]
) -> None:
    """Adds `message` to the history, and to the queue of each of `destinations`."""
    number = allocate_numbers(connection, NEXT_NUMBER, 1)
    outbox, deliveries = read_state(connection, OUTBOX), {}
    for destination in destinations:
        deliveries[destination] = Delivery(status=PENDING, attempt_count=0, error=None)
        queue = outbox.setdefault(
            destination,
            DestinationQueue(event_numbers=[], failure_count=0, retry_ts=0, lease_end_ts=0),
        )
        queue["event_numbers"].append(number)
        queue["retry_ts"] = 0
    event = Event(
        number=number,
        message_id=uuid.uuid4().hex,
        created_ts=int(time.time()),
        message=asdict(message),
        deliveries=deliveries,
    )
    write_event(connection, event)
    write_state(connection, OUTBOX, outbox, commit=0)


def write_event(connection: sa.Connection, event: Event) -> None:
    write_state(connection, _EVENT.format(event["number"]), event, commit=0)


def read_events(connection: sa.Connection, numbers: Iterable[int]) -> list[Event]:
    """Returns the events that have these `numbers`, the oldest first."""
    columns, names = SQL[CTL_STATE].c, [_EVENT.format(number).name for number in numbers]
    values = connection.scalars(sa.select(columns.VALUE).where(columns.NAME.in_(names)))
    return sorted(map(json.loads, values), key=lambda event: event["number"])


def read_latest_events(control: Control, limit: int, before: int | None = None) -> list[Event]:
    """Returns up to `limit` events with a number below `before`, the newest first."""
    with control.begin(may_lock=False) as connection:
        end = read_state(connection, NEXT_NUMBER)
        end = min(end, before or end)
        return read_events(connection, range(max(end - limit, 1), end))[::-1]


def describe_deliveries(event: Event) -> list[str]:
    descriptions = []
    for destination, delivery in event["deliveries"].items():
        description = f"{destination}: {delivery['status']}"
        if error := delivery["error"]:
            description += f", attempt {delivery['attempt_count']}. {error}"
        descriptions.append(description)
    return descriptions
