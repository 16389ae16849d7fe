"""Repeats and resolution equal an independent count, through every operation that changes them."""

import csv
import io
import random
from datetime import UTC, datetime

import pytest

from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance.retention import purge_events
from infomart_assets.runtime.job_run import MAINTAIN, JobRun
from resources.windows import DAY
from tests.support.cli import invoke_cli
from tests.support.contents import find_tables_containing
from tests.support.marts import create_mart, query_rows, query_value
from tests.support.repeat_contacts import Contact, assert_repeat_counts

pytestmark = pytest.mark.slow

FIRST_TS = int(datetime(2026, 2, 16, tzinfo=UTC).timestamp())
MAPPING = """[columns]
id = "id"
start = "start"
queue = "queue"
agent = "agent"
wait = "wait"
talk = "talk"
caller = "caller"
[attached]
CustomerID = "account"
"""
SPELLINGS = ("+1415555{}", "(415) 555-{}", "415555{}")
ONLY_FCR = {
    "agg-populate-disable.default": "H_AGENT,H_AGENT_GRP,H_AGENT_QUEUE,H_AGENT_CAMPAIGN,H_CAMPAIGN,"
    "H_ID,H_QUEUE,H_QUEUE_GRP,H_QUEUE_ABN,H_QUEUE_ACC_AGENT,H_QUEUE_WAIT,H_I_AGENT,H_I_SESS_STATE,"
    "H_I_STATE_RSN"
}
"""These tests read no other hierarchy, and each one slows every cycle."""
FLAGS_QUERY = "SELECT started_at, is_repeat, is_resolved FROM analytics.interactions ORDER BY 1"


@pytest.fixture
def mart(tmp_path):
    return create_mart(tmp_path / "mart", options=ONLY_FCR)


def generate_contacts(count, seed):
    rng, contacts = random.Random(seed), []
    for start in rng.sample(range(FIRST_TS, FIRST_TS + 30 * DAY), count):
        customer = str(rng.randrange(1000, 1025)) if rng.random() < 0.9 else None
        agent = rng.choice(("ann", "bob", None))
        contacts.append(Contact(start, customer, rng.choice("AB"), agent, bool(agent)))
    return contacts


def write_calls(directory, source, contacts, get_caller=None):
    """Returns the arguments of `infomart load`. Queues and agents are shared by all sources."""
    lines = ["id,start,queue,agent,wait,talk,caller,account"]
    for index, (start, customer, queue, agent, _) in enumerate(contacts):
        caller = SPELLINGS[index % 3].format(customer) if customer else "anonymous"
        times = (5, 60 if agent else 0)
        fields = (index, datetime.fromtimestamp(start, UTC).isoformat(), queue, agent or "", *times)
        caller = get_caller(index) if get_caller else caller
        lines.append(",".join(map(str, (*fields, caller, f"A{customer}" if customer else ""))))
    table, mapping = directory / f"{source}.csv", directory / f"{source}.toml"
    table.write_text("\n".join(lines) + "\n")
    mapping.write_text(MAPPING)
    return "load", table, "--format", "calls", "--mapping", mapping


def run_command(mart, *arguments):
    """Runs the command and then a cycle."""
    invoke_cli(mart.home, *arguments)
    run_cycle(Mart(mart.home))


def test_late_data_corrections_options_removal_erasure_and_masking(tmp_path):
    mart = create_mart(
        tmp_path / "mart", "Europe/Paris", ONLY_FCR | {"gim-etl.merge-chunk-size": 100}
    )
    first, second = generate_contacts(120, seed=1), generate_contacts(40, seed=2)
    invoke_cli(mart.home, *write_calls(tmp_path, "first", first))
    assert_repeat_counts(mart, first)

    invoke_cli(mart.home, *write_calls(tmp_path, "second", second))
    assert_repeat_counts(mart, first + second)

    second[0] = second[0]._replace(start=second[0].start - 2 * DAY)
    second[1] = second[1]._replace(customer="1099")
    invoke_cli(mart.home, *write_calls(tmp_path, "second", second))
    assert_repeat_counts(mart, first + second)

    run_command(mart, "option", "set", "repeat-contacts.window-days", 2)
    assert_repeat_counts(mart, first + second, days=2)

    run_command(mart, "source", "remove", "second", "--yes")
    assert_repeat_counts(mart, first, days=2)

    run_command(mart, "forget", "+14155551003", "--yes")
    assert_repeat_counts(mart, first, days=2)
    assert not find_tables_containing(mart, "5551003")

    invoke_cli(mart.home, "option", "set", "infomart.masked-caller-digits", 2, "--yes")
    assert not find_tables_containing(mart, "5551004")
    assert set(
        query_rows(
            mart,
            """SELECT DISTINCT is_repeat, is_resolved FROM analytics.interactions
               WHERE caller LIKE '%xx'""",
        )
    ) == {(None, None)}
    run_cycle(Mart(mart.home))
    unmasked = [row if row.customer == "1003" else row._replace(customer=None) for row in first]
    assert_repeat_counts(mart, unmasked, days=2)


def test_the_window_includes_its_last_second_and_countries_differ(mart, tmp_path):
    offsets = (0, 7 * DAY, 14 * DAY + 1, 14 * DAY + 2, 14 * DAY + 3, 21 * DAY + 3)
    callers = ("020 7946 0958", *["+442079460958"] * 2, "+12079460958", "+442079460958", "")
    contacts = [Contact(FIRST_TS + offset, "", "A", "ann", True) for offset in offsets]
    invoke_cli(mart.home, *write_calls(tmp_path, "calls", contacts[:3], callers.__getitem__))
    expected = [(False, False), (True, True), (False, None)]
    assert [row[1:] for row in query_rows(mart, FLAGS_QUERY)] == expected
    callers = ("+44 20 7946 0958", *callers[1:])
    invoke_cli(mart.home, *write_calls(tmp_path, "calls", contacts, callers.__getitem__))
    expected[2:] = [(False, False), (False, True), (True, None), (None, None)]
    assert [row[1:] for row in query_rows(mart, FLAGS_QUERY)] == expected


def test_a_call_dated_in_the_future_ends_no_window(mart, tmp_path):
    starts = (FIRST_TS, int(datetime.now(UTC).timestamp()) + 30 * DAY)
    contacts = [Contact(start, "1000", "A", "ann", True) for start in starts]
    invoke_cli(mart.home, *write_calls(tmp_path, "calls", contacts))
    assert [row[1:] for row in query_rows(mart, FLAGS_QUERY)] == [(False, None)] * 2
    assert query_value(mart, "SELECT SUM(RESOLVED) FROM AG2_ID_FCR_YEAR") == 0


def test_an_attached_key_identifies_customers_except_the_ignored(mart, tmp_path):
    contacts = generate_contacts(60, seed=3)
    invoke_cli(mart.home, *write_calls(tmp_path, "calls", contacts, lambda _: "4155550100"))
    key_option = ("option", "set", "repeat-contacts.customer-key")
    assert "Map the key first" in invoke_cli(mart.home, *key_option, "Account", fails=True)
    invoke_cli(mart.home, "option", "set", "repeat-contacts.ignored-customers", "a1001, A1002")
    run_command(mart, *key_option, "CustomerID")
    contacts = [
        row._replace(customer=None) if row.customer in ("1001", "1002") else row for row in contacts
    ]
    assert_repeat_counts(mart, contacts)

    report = invoke_cli(
        mart.home,
        *("report", "first-contact-resolution", "--by", "all", "--format", "csv"),
        *("--from", "2026-02-16", "--to", "2026-03-17"),
        stdout_only=True,
    )
    (row,) = csv.DictReader(io.StringIO(report))
    repeat_count = query_value(mart, "SELECT COUNT(*) FROM analytics.interactions WHERE is_repeat")
    assert (row["entered"], row["repeats"], row["status"]) == (
        "60",
        str(repeat_count),
        "provisional",
    )


def test_a_purge_changes_no_remaining_flag(tmp_path):
    retention = {"gim-etl.days-to-keep-gim-facts": 30, "gim-etl.days-to-keep-gidb-facts": 20}
    mart = create_mart(tmp_path / "mart", options=ONLY_FCR | retention)
    contacts = generate_contacts(120, seed=4)
    invoke_cli(mart.home, *write_calls(tmp_path, "calls", contacts))
    flags = query_rows(mart, FLAGS_QUERY)
    with JobRun(mart, MAINTAIN) as job:
        job.transact(
            lambda transaction: purge_events(mart, FIRST_TS + 40 * DAY, False, transaction)
        )
    # This option rebuilds every remaining contact.
    run_command(mart, "option", "set", "repeat-contacts.ignored-customers", "8005550100")
    assert query_rows(mart, FLAGS_QUERY) == [row for row in flags if str(row[0]) >= "2026-02-26"]
    assert query_value(mart, "SELECT SUM(REPEATS) FROM AG2_ID_FCR_YEAR") == sum(
        bool(is_repeat) for _, is_repeat, _ in flags
    )


def test_a_migrated_mart_gets_its_history(format_1_release, tmp_path):
    home, contacts = tmp_path / "mart", generate_contacts(60, seed=5)
    format_1_release.run_command(home, "init", "--time-zone", "UTC")
    format_1_release.run_command(home, *write_calls(tmp_path, "calls", contacts))
    invoke_cli(home, "migrate")
    invoke_cli(home, "option", "set", *ONLY_FCR, *ONLY_FCR.values())
    invoke_cli(home, "run")
    assert_repeat_counts(Mart(home), contacts)
