"""An independent calculation of repeats and resolution, and its comparison with a mart."""

import csv
from collections import Counter, defaultdict
from datetime import datetime, time
from typing import NamedTuple

from resources.windows import DAY
from tests.support.marts import query_rows


class Contact(NamedTuple):
    start: int
    customer: str | None
    queue: str | None
    agent: str | None
    is_answered: bool


def read_bank_contacts(path, zone):
    with path.open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["outcome"] != "PHANTOM"]
    for row in rows:
        text = f"{row['date']} {row['vru_entry']}"
        start = datetime.strptime(text, "%y%m%d %H:%M:%S").replace(tzinfo=zone)
        is_answered = row["outcome"] == "AGENT"
        yield Contact(
            int(start.timestamp()),
            row["customer_id"] if row["customer_id"] != "0" else None,
            row["type"] if is_answered or row["q_start"] != "0:00:00" else None,
            row["server"] if is_answered and row["server"] != "NO_SERVER" else None,
            is_answered,
        )


def compute_flags(contacts, days):
    """Yields each contact with `is_repeat` and `is_resolved`. Ties keep their order."""
    newest_start, by_customer = max(contact.start for contact in contacts), defaultdict(list)
    for contact in sorted(contacts, key=lambda contact: contact.start):
        if contact.customer:
            by_customer[contact.customer].append(contact)
        else:
            yield contact, None, None
    for history in by_customer.values():
        for index, contact in enumerate(history):
            window_end = contact.start + days * DAY
            is_repeat = index > 0 and contact.start - history[index - 1].start <= days * DAY
            if not contact.is_answered:
                yield contact, is_repeat, None
            elif index + 1 < len(history) and history[index + 1].start <= window_end:
                yield contact, is_repeat, False
            else:
                yield contact, is_repeat, True if window_end < newest_start else None


def assert_repeat_counts(mart, contacts, days=7):
    """Compares analytics.interactions and H_ID_FCR with `contacts`, by queue and agent."""
    flags = list(compute_flags(contacts, days))
    rows = query_rows(
        mart, "SELECT queue, agent, is_repeat, is_resolved FROM analytics.interactions"
    )
    assert Counter(rows) == Counter((row.queue, row.agent, *values) for row, *values in flags)

    limit = datetime.fromtimestamp(max(row.start for row in contacts) - days * DAY, mart.zone)
    closed_until = datetime.combine(limit.date(), time(), mart.zone).timestamp()
    expected, actual = Counter(), Counter()
    for contact, is_repeat, is_resolved in flags:
        outcome = "RESOLUTION_PENDING"
        if contact.start < closed_until:
            outcome = "RESOLVED" if is_resolved else "UNRESOLVED"
        expected[contact.queue, contact.agent, "REPEATS"] += bool(is_repeat)
        expected[contact.queue, contact.agent, outcome] += bool(
            contact.customer and contact.is_answered
        )
    for queue, agent, measure, value in query_rows(
        mart,
        """SELECT q.RESOURCE_NAME, a.RESOURCE_NAME, measure, total
           FROM AG2_ID_FCR_YEAR
           UNPIVOT (total FOR measure IN (REPEATS, RESOLVED, UNRESOLVED, RESOLUTION_PENDING))
           LEFT JOIN RESOURCE_ q ON q.RESOURCE_KEY = QUEUE_RESOURCE_KEY AND q.RESOURCE_KEY > 0
           LEFT JOIN RESOURCE_ a ON a.RESOURCE_KEY = AGENT_RESOURCE_KEY AND a.RESOURCE_KEY > 0""",
    ):
        actual[queue, agent, measure] += value
    assert +actual == +expected
