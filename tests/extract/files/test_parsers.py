"""Damaged files never crash a loader, and every row is accounted for."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resources.errors import MartError
from tests.support.bank_calls import CALLS, format_calls
from tests.support.cloud_records import CONTACTS, EVENTS, build_conversation, build_participant
from tests.support.files import load_content
from tests.support.marts import create_mart
from tests.support.queue_log import LINES

EDGE_VALUES = [
    "",
    "NONE",
    "-1",
    "0",
    "9" * 25,
    "1e9",
    "nan",
    "é\\",
    "1999-13-45",
    "2026-03-02T09:00:00Z",
]
JSON_EDGE_VALUES = [*EDGE_VALUES, None, True, 1.5, -7, [], {}, [None], [[1]], {"a": {}}, "\ud800"]
CONVERSATION = build_conversation(
    "one",
    60,
    build_participant("acd", "Q", ("interact", 0, 9), disconnect_type="transfer"),
    build_participant("agent", "ann@Q", ("alert", 5, 9), ("interact", 9, 60), ("wrapup", 60, 70)),
)
FEW_EXAMPLES = settings(max_examples=6)


@pytest.fixture(scope="module")
def mart(tmp_path_factory):
    return create_mart(tmp_path_factory.mktemp("damaged") / "mart")


def corrupt_line(line, separator, random):
    cells = line.rstrip("\n").split(separator)
    if random.random() < 0.5:
        cells[random.randrange(1, len(cells))] = random.choice(EDGE_VALUES)
    return separator.join(cells[: random.choice([2, 6, 99, 99, 99])]) + "\n"


def corrupt_json(value, random):
    if isinstance(value, dict):
        value = {name: corrupt_json(item, random) for name, item in value.items()}
    elif isinstance(value, list):
        value = [corrupt_json(item, random) for item in value]
    return random.choice(JSON_EDGE_VALUES) if random.random() < 0.04 else value


@FEW_EXAMPLES
@given(random=st.randoms(use_true_random=True))
def test_queue_logs(mart, random):
    lines = random.choices(LINES, k=random.choice([1, 5, 150]))
    content = LINES[0] + "".join(corrupt_line(line, "|", random) for line in lines)
    assert load_content(mart, content, "asterisk").read == len(lines) + 1
    assert load_content(mart, content, "asterisk").used == 0


@FEW_EXAMPLES
@given(random=st.randoms(use_true_random=True))
def test_call_tables(mart, random):
    lines = format_calls(random.choices(CALLS, k=60)).splitlines(keepends=True)
    content = lines[0] + "".join(corrupt_line(line, "\t", random) for line in lines[1:])
    counts = load_content(mart, content, "anonymous-bank")
    assert counts.read == 60 and min(vars(counts).values()) >= 0


@FEW_EXAMPLES
@given(random=st.randoms(use_true_random=True))
@pytest.mark.parametrize("kind", ["amazon-connect", "genesys-cloud"])
def test_json(mart, kind, random):
    valid_records = [*CONTACTS, *EVENTS]
    if kind == "genesys-cloud":
        valid_records = [CONVERSATION | {"conversationId": str(number)} for number in range(40)]
    sampled_records = random.choices(valid_records, k=random.choice([1, 60]))
    records = [
        {name: corrupt_json(item, random) for name, item in record.items()}
        for record in sampled_records
    ]
    assert load_content(mart, "\n".join(map(json.dumps, records)), kind).read == len(records)


@settings(max_examples=15)
@given(content=st.binary(min_size=1, max_size=60))
@pytest.mark.parametrize("kind", ["asterisk", "amazon-connect", "anonymous-bank"])
def test_any_other_bytes_are_refused_or_hold_no_row(mart, kind, content):
    try:
        assert load_content(mart, content, kind).used == 0
    except MartError as error:
        assert "input" in str(error)
