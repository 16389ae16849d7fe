"""A cycle is requested for every kind of work, and for nothing else."""

import os
from contextlib import suppress

import pytest

from infomart_assets.aggregate.raa import requests
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.extract.load.watched_paths import Watch, add_watch
from infomart_assets.model.iwd.options import LOAD_CONFIGURATION, LOAD_INTRADAY
from infomart_assets.pipeline.jobs import etl_cycle, iwd_chain
from infomart_assets.pipeline.jobs.cycle_triggers import (
    find_cycle_reason,
    list_sources_with_new_rows,
)
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.job_run import AGGREGATE
from infomart_assets.simulator import tickets
from infomart_assets.simulator.centre import Centre
from resources.errors import MartError, SourceError
from tests.support.answered_calls import add_answered_call, build_four_day_mart
from tests.support.cli import invoke_cli
from tests.support.hds import add_cisco_source, script_hds, write_hds
from tests.support.kafka import Broker
from tests.support.marts import edit_idb
from tests.support.scripted import T0

pytestmark = pytest.mark.slow


def assert_one_cycle_is_needed(mart, expected_reason):
    assert find_cycle_reason(mart) == expected_reason
    with suppress(SourceError):
        run_cycle(mart, "a Dagster run")
    assert find_cycle_reason(mart) is None


def test_an_empty_mart_needs_no_cycle(mart):
    assert find_cycle_reason(mart) is None


def test_each_change_of_an_idb_needs_one_cycle(tmp_path):
    idb, mart = build_four_day_mart(tmp_path)
    path = tmp_path / "idb.db"
    assert find_cycle_reason(mart) is None

    add_answered_call(idb, "late", 120).write(path)
    assert_one_cycle_is_needed(mart, "rows in site1")
    edit_idb(path, "UPDATE GC_AGENT SET USERNAME = 'Ann' WHERE ID = 1")
    assert_one_cycle_is_needed(mart, "rows in site1")

    path.rename(tmp_path / "moved.db")
    assert_one_cycle_is_needed(mart, "site1 failed")
    assert find_cycle_reason(mart, last_cycle_failed=True) is None
    (tmp_path / "moved.db").rename(path)
    assert_one_cycle_is_needed(mart, "site1 recovered")
    assert find_cycle_reason(mart, last_cycle_failed=True) == "a failure was resolved"

    invoke_cli(mart.home, "source", "disable", "site1")
    add_answered_call(idb, "ignored", 240).write(path)
    assert_one_cycle_is_needed(mart, "pending work")
    mart.set_option("schedule", "etl-frequency", "5")
    assert_one_cycle_is_needed(mart, "changed infomart.toml")

    (options_copy := tmp_path / "copy.toml").write_bytes((mart.home / "infomart.toml").read_bytes())
    os.utime(options_copy, (T0, T0))
    options_copy.replace(mart.home / "infomart.toml")
    assert_one_cycle_is_needed(mart, "changed infomart.toml")

    request = requests.parse_date_request(mart, "H_QUEUE-HOUR:2026-03-02:2026-03-03")
    requests.submit_request(mart, request)
    assert find_cycle_reason(mart) is None, "Job_ReaggregateGIM executes requests."


def test_a_failure_that_leaves_no_pending_work_is_retried(mart, monkeypatch):
    def fail_job(*_, **__):
        raise MartError("The lake is unreachable.")

    with monkeypatch.context() as patch, pytest.raises(MartError):
        patch.setitem(etl_cycle.JOBS, AGGREGATE, fail_job)
        run_cycle(mart, "a Dagster run")
    assert find_cycle_reason(mart, last_cycle_failed=True) == "a job failed"


def test_a_new_publish_url_needs_a_cycle_without_any_source(mart, postgres):
    mart.set_option("infomart", "publish-url", postgres.create_database())
    assert find_cycle_reason(mart) == "unpublished changes"


def test_a_cisco_database_needs_a_cycle_only_for_new_rows(mart, tmp_path):
    tables = script_hds(4, T0, 3600, seed=1).tables
    details = tables.pop("Termination_Call_Detail")
    path = write_hds(tmp_path / "hds.db", tables | {"Termination_Call_Detail": details.head(-1)})
    add_cisco_source(mart, path)
    assert_one_cycle_is_needed(mart, "a job ran without the later stages")
    write_hds(path, {"Termination_Call_Detail": details.tail(1)})
    assert_one_cycle_is_needed(mart, "rows in cisco")


def test_a_cycle_aggregates_the_tasks_that_another_job_has_loaded(mart, tmp_path):
    events_path, mapping_path = tmp_path / "tickets.csv", tmp_path / "tickets.toml"
    tickets.build_ticket_events(Centre.from_volume(100, 1)).write_csv(events_path)
    mapping_path.write_text(tickets.MAPPING)
    list(load_files(mart, [events_path], "tasks", mapping_path))
    for name in (LOAD_CONFIGURATION, LOAD_INTRADAY):
        iwd_chain.run_job(mart, name)
    assert_one_cycle_is_needed(mart, "pending work")


def test_a_refused_file_is_not_read_again_until_something_changes(mart, tmp_path):
    (directory := tmp_path / "drop").mkdir()
    add_watch(mart, "cloud", Watch(str(directory), "amazon-connect"))
    assert_one_cycle_is_needed(mart, "a job ran without the later stages")
    (refused_file := directory / "notes.json").write_text("not a contact record")
    os.utime(refused_file, (T0, T0))
    assert_one_cycle_is_needed(mart, "rows in cloud")
    refused_file.unlink()
    assert_one_cycle_is_needed(mart, "cloud recovered")


def test_an_invalid_mapping_fails_one_cycle_until_it_is_corrected(mart, tmp_path):
    events_path, mapping_path = tmp_path / "tickets.csv", tmp_path / "tickets.toml"
    tickets.build_ticket_events(Centre.from_volume(100, 1)).write_csv(events_path)
    os.utime(events_path, (T0, T0))
    mapping_path.write_text(tickets.MAPPING)
    add_watch(mart, "tickets", Watch(str(events_path), "tasks", str(mapping_path)))
    mapping_path.write_text("[not TOML")
    assert_one_cycle_is_needed(mart, "a job ran without the later stages")
    assert find_cycle_reason(mart, last_cycle_failed=True) is None
    mapping_path.write_text(tickets.MAPPING)
    assert list_sources_with_new_rows(mart) == ["tickets"]


def test_a_topic_needs_a_cycle_only_for_unread_messages(mart):
    broker = Broker()
    broker.send("chats", b"{}")
    mart.set_option("kafka-a", "bootstrap.servers", broker.address)
    mart.set_option("kafka-a", "g:topic:chats", "CHAT_SESSION_FACT")
    assert_one_cycle_is_needed(mart, "changed infomart.toml")
    broker.send("chats", b"{}")
    assert_one_cycle_is_needed(mart, "rows in kafka-a")
