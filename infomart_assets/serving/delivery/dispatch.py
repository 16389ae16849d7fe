"""Delivers the outbox, with one thread for each destination, and schedules the retries."""

import logging
import threading
import time

from infomart_assets.mart import Mart
from infomart_assets.model.reports.channels import TIMEOUT
from infomart_assets.runtime.failures import RECOVERABLE_ERRORS, describe_error
from infomart_assets.serving.delivery import history
from infomart_assets.serving.delivery.destinations import send_message
from infomart_assets.serving.delivery.history import OUTBOX, DestinationQueue, Event
from infomart_assets.serving.delivery.message import Message
from resources.control import lock_counters, read_state, write_state
from resources.windows import DAY

_RETRY_DELAYS = (0, 15, 30, 60, 120, 300)
"""Seconds after each consecutive failure. The last delay repeats."""
_MIN_DELAY_AFTER_TIMEOUT = 30
_RETRY_PERIOD_SECONDS = DAY
_LEASE_MARGIN_SECONDS = 10
_MAX_CANDIDATES = 200
_LOGGER = logging.getLogger(__name__)


def deliver_pending(mart: Mart) -> None:
    """Returns when each destination has taken its messages or has failed once."""
    for thread in start_deliveries(mart):
        thread.join()


def start_deliveries(mart: Mart) -> list[threading.Thread]:
    threads = [
        threading.Thread(target=_drain_queue, args=(mart, destination))
        for destination, queue in mart.control.get_state(OUTBOX).items()
        if _is_due(queue)
    ]
    for thread in threads:
        thread.start()
    return threads


def attempt_delivery(
    mart: Mart, destination: str, message: Message, message_id: str
) -> tuple[str | None, Exception | None]:
    """Returns the text of a warning or an error, and the exception if the delivery failed."""
    try:
        return send_message(mart, destination, message, message_id), None
    except TimeoutError as error:
        return f"No response within {mart.options.get(TIMEOUT)} s ({TIMEOUT}).", error
    except Exception as error:
        return describe_error(error), error


def _is_due(queue: DestinationQueue) -> bool:
    return time.time() >= max(queue["retry_ts"], queue["lease_end_ts"])


def _drain_queue(mart: Mart, destination: str) -> None:
    try:
        while event := _lease_next_event(mart, destination):
            message = Message(**event["message"])
            error_text, error = attempt_delivery(mart, destination, message, event["message_id"])
            _record_attempt(mart, destination, event["number"], error_text, error)
            if error_text:
                _LOGGER.warning("Delivery to %s: %s", destination, error_text)
            if error:
                return
    except RECOVERABLE_ERRORS as error:
        _LOGGER.error("Delivery to %s: %s", destination, describe_error(error))


def _lease_next_event(mart: Mart, destination: str) -> Event | None:
    """Of each topic's oldest event, returns the one with the fewest attempts.

    A message that the receiver always rejects therefore delays no other topic.
    """
    with mart.control.begin() as connection:
        lock_counters(connection)
        outbox = read_state(connection, OUTBOX)
        if not (queue := outbox.get(destination)) or not _is_due(queue):
            return None
        queue["lease_end_ts"] = time.time() + mart.options.get(TIMEOUT) + _LEASE_MARGIN_SECONDS
        write_state(connection, OUTBOX, outbox, commit=0)
        events = history.read_events(connection, queue["event_numbers"][:_MAX_CANDIDATES])
    oldest_by_topic = {event["message"]["topic"]: event for event in reversed(events)}
    next_event: Event = min(
        oldest_by_topic.values(),
        key=lambda event: (event["deliveries"][destination]["attempt_count"], event["number"]),
    )
    return next_event


def _record_attempt(
    mart: Mart, destination: str, number: int, error_text: str | None, error: Exception | None
) -> None:
    with mart.control.begin() as connection:
        lock_counters(connection)
        outbox, now = read_state(connection, OUTBOX), time.time()
        # After an expired lease, another process may have delivered the event.
        if not (queue := outbox.get(destination)) or number not in queue["event_numbers"]:
            return
        (event,) = history.read_events(connection, [number])
        delivery = event["deliveries"][destination]
        delivery["attempt_count"] += 1
        delivery["error"], queue["lease_end_ts"] = error_text, 0
        if error:
            delay = _RETRY_DELAYS[min(queue["failure_count"], len(_RETRY_DELAYS) - 1)]
            if isinstance(error, TimeoutError):
                delay = max(delay, _MIN_DELAY_AFTER_TIMEOUT)
            queue["retry_ts"] = now + delay
        queue["failure_count"] = queue["failure_count"] + 1 if error else 0
        if not error or now - event["created_ts"] >= _RETRY_PERIOD_SECONDS:
            delivery["status"] = history.FAILED if error else history.DELIVERED
            queue["event_numbers"].remove(number)
        if not queue["event_numbers"]:
            del outbox[destination]
        history.write_event(connection, event)
        write_state(connection, OUTBOX, outbox, commit=0)
