"""Each source's asset, its lineage, its freshness and its checks, in process."""

import os
from contextlib import suppress
from types import SimpleNamespace

import dagster as dg
import pytest

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.extract.load.watched_paths import Watch, add_watch
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.status import health
from resources.errors import SourceError
from tests.support.answered_calls import add_answered_call
from tests.support.definitions import build_mart_definitions
from tests.support.kafka import Broker
from tests.support.scripted import T0, Idb

pytestmark = pytest.mark.slow

IDB_KEY, WATCH_KEY, TOPIC_KEY = "source/z_fc_rich-1", "source/cloud", "source/kafka-a/chats"


def test_each_kind_of_source_has_lineage_and_turns_red_and_green(mart, tmp_path, monkeypatch):
    idb_path = add_answered_call(Idb(), "call", 0).write(tmp_path / "idb.db")
    add_idb(mart, "zürich-1", f"sqlite:///{idb_path}")
    (directory := tmp_path / "drop").mkdir()
    add_watch(mart, "cloud", Watch(str(directory), "amazon-connect"))
    broker = Broker()
    broker.send("chats", b"{}")
    mart.set_option("kafka-a", "bootstrap.servers", broker.address)
    mart.set_option("kafka-a", "g:topic:chats", "CHAT_SESSION_FACT")
    definitions, instance = build_mart_definitions(mart), dg.DagsterInstance.ephemeral()
    specs = {spec.key.to_user_string(): spec for spec in definitions.resolve_all_asset_specs()}

    def get_sources(table):
        names = (dep.asset_key.to_user_string() for dep in specs[table].deps)
        return {name for name in names if name.startswith("source/")}

    assert get_sources("GIDB_G_CALL") == {IDB_KEY, WATCH_KEY}
    assert get_sources("STG_CONTACT") == {WATCH_KEY}
    assert get_sources("CHAT_SESSION_FACT") == {TOPIC_KEY}
    assert all("Kept current by" in spec.description for spec in specs.values())
    assert specs[IDB_KEY].freshness_policy.fail_window.to_timedelta().total_seconds() == 900

    sensor, context = definitions.resolve_sensor_def("source_health"), None

    def evaluate_tick(silent_seconds=0):
        """Runs a cycle and the sensor. Returns the check results that the sensor reports."""
        nonlocal context
        monkeypatch.setattr(health, "time", SimpleNamespace(time=lambda: T0 + 60 + silent_seconds))
        with suppress(SourceError):
            run_cycle(mart)
        context = dg.build_sensor_context(instance, context and context.cursor)
        tick = sensor(context)
        context.update_cursor(tick.cursor)
        assert "Reload" not in tick.skip_reason.skip_message
        for event in tick.asset_events:
            instance.report_runless_asset_event(event)
        return {
            (event.asset_key.to_user_string(), event.check_name): event.passed
            for event in tick.asset_events
            if isinstance(event, dg.AssetCheckEvaluation)
        }

    def get_observed(key, name):
        (record,) = instance.fetch_observations(dg.AssetKey.from_user_string(key), 1).records
        return record.asset_observation.metadata[name].value

    readable = {(key, "readable"): True for key in (IDB_KEY, WATCH_KEY, TOPIC_KEY)}
    assert evaluate_tick() == readable | {(IDB_KEY, "reporting"): True}
    assert get_observed(IDB_KEY, "watermark") == "2026-03-02T09:01:00+00:00"
    assert (get_observed(TOPIC_KEY, "rows read"), get_observed(TOPIC_KEY, "rows used")) == (1, 0)
    latest_event = instance.get_latest_materialization_event(specs[IDB_KEY].key)
    assert latest_event.timestamp == T0 + 60, "The freshness policy counts from the watermark."
    assert evaluate_tick(899) == {}

    (refused_file := directory / "notes.json").write_text("not a contact record")
    os.utime(refused_file, (T0, T0))
    assert evaluate_tick(900) == {
        (IDB_KEY, "readable"): True,
        (IDB_KEY, "reporting"): False,
        (WATCH_KEY, "readable"): False,
    }
    result = dg.materialize(
        [*definitions.assets, *definitions.asset_checks],
        resources=definitions.resources,
        selection=dg.AssetSelection.checks_for_assets(specs[WATCH_KEY].key),
    )
    (evaluation,) = result.get_asset_check_evaluations()
    assert not evaluation.passed and "notes.json" in evaluation.description

    refused_file.unlink()
    assert set(evaluate_tick().values()) == {True}
    add_watch(mart, "other", Watch(str(directory), "asterisk"))
    assert "Reload" in sensor(context).skip_reason.skip_message
