"""Kafka topics, read over TCP from librdkafka's mock cluster."""

import json
import socket
import sys
from datetime import date
from itertools import count

import polars as pl
import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.multimedia import build_chat_sessions
from infomart_assets.simulator.write import write_idb
from infomart_assets.streams.load import load_records
from resources.errors import MartError, SourceError
from resources.transaction import Transaction
from tests.support.cli import run_cli
from tests.support.kafka import Broker, run_broker_without_group_access
from tests.support.marts import build_mart, create_mart, query_rows, query_value
from tests.support.scripted import T0

pytestmark = pytest.mark.slow

CHATS = "SELECT MEDIA_SERVER_IXN_GUID, SESSION_DURATION FROM CHAT_SESSION_FACT ORDER BY 1"
ROW_COUNTS = """SELECT SUM(ROWS_READ), SUM(ROW_COUNT), SUM(ROWS_REPEATED), SUM(ROWS_REJECTED)
             FROM CTL_EXTRACT_HISTORY"""
REJECTS = "SELECT POSITION, RULE FROM STG_REJECTS ORDER BY 1"


@pytest.fixture
def broker():
    return Broker()


def create_kafka_mart(tmp_path, address, **options):
    cluster = {"bootstrap.servers": address, "g:topic:chats": "CHAT_SESSION_FACT", **options}
    return create_mart(tmp_path / "mart", options={f"kafka-a.{k}": v for k, v in cluster.items()})


def build_chat(name, seconds=60, **fields):
    return {"MEDIA_SERVER_IXN_GUID": name, "START_TS": T0, "SESSION_DURATION": seconds, **fields}


def test_each_cycle_reads_only_what_is_new_in_every_partition(tmp_path, broker):
    mart = create_kafka_mart(tmp_path, broker.address)
    broker.send("chats", build_chat("a", ENDED_BY="AGENT", TENANT_KEY=7), build_chat("b"))
    broker.send("chats", build_chat("c"), partition=1)
    run_cycle(mart)
    broker.send("chats", build_chat("b"), build_chat("c", 90), partition=1)
    run_cycle(mart)
    run_cycle(mart)
    assert query_rows(mart, CHATS) == [("a", 60), ("b", 60), ("c", 90)]
    assert query_rows(mart, ROW_COUNTS) == [(5, 4, 1, 0)]
    joined = """SELECT ENDED_BY, TENANT_KEY, LABEL_YYYY_MM_DD FROM CHAT_SESSION_FACT
                JOIN CHAT_SESSION_DIM ON ID = CHAT_SESSION_DIM_KEY JOIN TENANT USING (TENANT_KEY)
                JOIN DATE_TIME ON DATE_TIME_KEY = START_DATE_TIME_KEY
                ORDER BY MEDIA_SERVER_IXN_GUID"""
    assert query_rows(mart, joined) == [("AGENT", 7, "2026-03-02")] + 2 * [
        ("unknown", -1, "2026-03-02")
    ]


def test_a_crash_neither_loses_nor_repeats_a_record(tmp_path, broker, monkeypatch):
    mart = create_kafka_mart(tmp_path, broker.address, **{"g:chunk-size": 2})
    broker.send("chats", *map(build_chat, "abcde"))
    record_audit, chunks = Transaction._record_audit, count(1)

    def crash_in_second_chunk(transaction, *arguments):
        if transaction.audit.get("DATA_SOURCE_KEY") and next(chunks) == 2:
            raise KeyboardInterrupt
        record_audit(transaction, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Transaction, "_record_audit", crash_in_second_chunk)
        run_cycle(mart)
    assert query_rows(mart, CHATS) == [("a", 60), ("b", 60)]
    run_cycle(mart)
    assert query_rows(mart, CHATS) == [(name, 60) for name in "abcde"]
    assert query_rows(mart, ROW_COUNTS) == [(5, 5, 0, 0)]


def test_a_bad_message_is_a_reject_with_its_reason(tmp_path, broker):
    mart = create_kafka_mart(tmp_path, broker.address)
    bad = [
        (b"\xff\xfe", "the message is not UTF-8"),
        (b'{"START_TS": ', "the message is not a JSON object"),
        (b"[1]", "the message is not a JSON object"),
        (b"", "the message is not a JSON object"),
        (build_chat(""), "MEDIA_SERVER_IXN_GUID is empty"),
        (build_chat("x", START_TS="noon"), "START_TS is not a valid time"),
        (build_chat("x", START_TS=5), "START_TS is not a plausible time"),
        (build_chat("x", "long"), "SESSION_DURATION is not a valid bigint"),
        (build_chat("x", -1), "SESSION_DURATION is negative"),
    ]
    broker.send("chats", *(message for message, _ in bad), build_chat("good"))
    run_cycle(mart)
    assert query_rows(mart, REJECTS) == [
        (f"0:{offset}", rule) for offset, (_, rule) in enumerate(bad)
    ]
    assert query_rows(mart, CHATS) == [("good", 60)]
    assert query_rows(mart, ROW_COUNTS) == [(10, 1, 0, 9)]


def test_tombstones_are_ignored_and_schema_registry_headers_are_removed(tmp_path, broker):
    mart = create_kafka_mart(tmp_path, broker.address)
    framed = [
        b"\0" + schema_id.to_bytes(4) + json.dumps(build_chat(f"é{schema_id}")).encode()
        for schema_id in (10, 123, 255)
    ]
    broker.send("chats", *framed, None, b"\0\0\0\0\x07\x02a\xf0")
    run_cycle(mart)
    broker.send("chats", None)
    run_cycle(mart)
    assert query_rows(mart, CHATS) == [("é10", 60), ("é123", 60), ("é255", 60)]
    assert query_rows(mart, REJECTS) == [
        ("0:4", "the message is binary, such as Avro or Protobuf, and not JSON")
    ]
    assert query_rows(mart, ROW_COUNTS) == [(6, 3, 0, 1)]
    assert query_value(mart, "SELECT SUM(ROWS_IGNORED) FROM CTL_EXTRACT_HISTORY") == 2


def test_a_login_needs_no_right_on_a_consumer_group(tmp_path):
    with run_broker_without_group_access() as broker:
        mart = create_kafka_mart(tmp_path, broker.address)
        broker.send("chats", build_chat("a"))
        run_cycle(mart)
    assert query_rows(mart, CHATS) == [("a", 60)]


def test_a_site_declares_its_own_table(tmp_path, broker):
    home = create_mart(tmp_path / "mart").home
    with (home / "infomart.toml").open("a") as file:
        file.write(f"""
            [kafka-main]
            "bootstrap.servers" = "{broker.address}"
            "g:topic:cobrowse.v1" = "COBROWSE_FACT"
            [stream-fact-COBROWSE_FACT]
            key-column = "SESSION_ID"
            SESSION_ID = "text, session.id"
            START_TS = "integer, startedAt"
            PAGES = "integer"
            SCORE = "number, score"
            """)
    broker.send(
        "cobrowse.v1",
        {"session": {"id": "s1"}, "startedAt": "2026-03-02T10:00:05+01:00", "PAGES": 3.0},
        {"session": {"id": "s2"}, "startedAt": (T0 + 7) * 1000 + 999, "score": 0.5},
    )
    run_cli(home, "run")
    sql = f"SELECT SESSION_ID, START_TS - {T0} AS s, PAGES, SCORE FROM COBROWSE_FACT ORDER BY 1"
    assert run_cli(home, "sql", sql, "--format", "csv").split()[1:] == ["s1,5,3,", "s2,7,,0.5"]


@pytest.mark.parametrize("new_ids", ["d", "defgh"])
def test_a_topic_that_was_made_anew_is_read_from_its_start(tmp_path, broker, new_ids):
    mart = create_kafka_mart(tmp_path, broker.address)
    broker.send("chats", *map(build_chat, "abc"))
    run_cycle(mart)
    successor = Broker()
    successor.send("chats", *map(build_chat, new_ids))
    mart.set_option("kafka-a", "bootstrap.servers", successor.address)
    run_cycle(mart)
    assert query_rows(mart, CHATS) == [(name, 60) for name in f"abc{new_ids}"]


def test_offsets_that_the_broker_has_deleted_are_reported(tmp_path, broker):
    mart = create_kafka_mart(tmp_path, broker.address)
    broker.send("chats", build_chat("a"))
    run_cycle(mart)
    # The test cluster keeps only the last 5 MB of a partition.
    for name in "bcdefghi":
        broker.send("chats", build_chat(name, padding="x" * 900_000))
    run_cycle(mart)
    ((position, rule),) = query_rows(mart, REJECTS)
    first, last = map(int, position.removeprefix("0:").split("-"))
    assert (first, rule) == (1, "the broker deleted these offsets before they were read")
    assert [name for name, _ in query_rows(mart, CHATS)] == ["a", *"abcdefghi"[last + 1 :]]


@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "never answers"])
def test_an_unreachable_broker_fails_and_other_clusters_are_read(tmp_path, broker, listens):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        mart = create_kafka_mart(tmp_path, f"127.0.0.1:{port.getsockname()[1]}", **{"g:timeout": 1})
        mart.set_option("kafka-b", "bootstrap.servers", broker.address)
        mart.set_option("kafka-b", "g:topic:chats", "CHAT_SESSION_FACT")
        broker.send("chats", build_chat("a"))
        with pytest.raises(SourceError, match="Source kafka-a cannot be read"):
            run_cycle(mart)
    assert query_rows(mart, CHATS) == [("a", 60)]


def test_without_the_extra_the_error_says_what_to_install(tmp_path, broker, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(SourceError, match=r"infomart\[kafka\]"):
        run_cycle(create_kafka_mart(tmp_path, broker.address))


@pytest.mark.parametrize(
    ("section", "name", "given", "message"),
    [
        ("kafka-a", "sasl.password", "hunter2", "is a secret"),
        ("kafka-a", "g:topic:x", "CHAT_SESION_FACT", "Did you mean CHAT_SESSION_FACT"),
        ("stream-fact-X", "START_DATE_TIME_KEY", "integer", "which the mart derives"),
        ("stream-fact-X", "A", "blob", "with a type of text"),
        ("stream-fact-TENANT", "A", "text", "already has"),
    ],
)
def test_wrong_options_are_refused(mart, section, name, given, message):
    with pytest.raises(MartError, match=message) as error:
        mart.set_option(section, name, given)
    assert "hunter2" not in str(error.value)


def test_records_load_without_a_broker(mart):
    assert (
        load_records(
            mart, "CHAT_SESSION_FACT", pl.DataFrame([build_chat("a"), build_chat("b")])
        ).used
        == 2
    )
    assert load_records(mart, "CHAT_SESSION_FACT", ["nonsense"]).rejected == 1
    assert "nonsense" not in query_value(mart, "SELECT POSITION FROM STG_REJECTS")
    assert query_value(mart, "SELECT SUM(SESSION_DURATION) FROM CHAT_SESSION_FACT") == 120


def test_every_simulated_chat_has_its_session(tmp_path):
    centre = Centre.from_volume(calls=400, days=1, first_day=date(2026, 3, 2))
    write_idb(url := f"sqlite:///{tmp_path}/idb.db", centre)
    mart = build_mart(tmp_path / "mart", url)
    load_records(mart, "CHAT_SESSION_FACT", build_chat_sessions(centre))
    chats = """SELECT MEDIA_SERVER_IXN_GUID, END_TS - START_TS FROM INTERACTION_FACT
               WHERE MEDIA_TYPE_KEY = 3 ORDER BY 1"""
    assert query_rows(mart, CHATS) == query_rows(mart, chats) != []
