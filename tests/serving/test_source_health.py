"""An unreadable source is reported as unhealthy everywhere, and recovers automatically."""

import os
import time
from contextlib import suppress

import dagster as dg
import pytest
from click.testing import CliRunner

from infomart_assets.cli.main import infomart
from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.extract.iwd.servers import INTERACTIONS, add_server
from infomart_assets.extract.load.watched_paths import Watch, add_watch
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance.metrics import render_metrics
from infomart_assets.serving.status.summary import get_status, is_up_to_date
from resources.errors import MartError
from tests.support import reports
from tests.support.definitions import build_mart_definitions
from tests.support.interaction_server import InteractionServer
from tests.support.kafka import Broker
from tests.support.postgres import find_free_port
from tests.support.scripted import T0, Idb
from tests.support.webhooks import run_webhook_server

pytestmark = pytest.mark.slow


@pytest.fixture
def webhook(mart):
    with run_webhook_server() as server:
        mart.set_option("alerts", "webhook-url", server.url)
        yield server


def add_current_idb(mart, path, ha_set=None):
    idb, start = Idb(), int(time.time()) - T0 - 60
    idb.add_party(idb.add_inbound("call", start, start + 10), "Q1", f"waits {start}", start + 10)
    idb.add("G_DSS_GCC_PROVIDER", DSS_ID=1, ICON_DBID=1)
    add_idb(mart, path.stem, f"sqlite:///{idb.write(path)}", ha_set)
    return path


def run_cycle_and_get_states(mart):
    with suppress(MartError):
        run_cycle(mart)
    return {source["name"]: source["state"] for source in get_status(mart)["sources"]}


def pop_alerts(webhook):
    alerts = {post["source"]: post["state"] for post in webhook.posts}
    webhook.posts.clear()
    return alerts


def test_every_kind_of_source_turns_unreachable_and_recovers(mart, tmp_path, webhook):
    (directory := tmp_path / "sources" / "drop").mkdir(parents=True)
    add_current_idb(mart, directory.parent / "site.db")
    server = InteractionServer(f"sqlite:///{directory.parent}/server.db", [])
    add_server(mart, "ixn", {INTERACTIONS: server.url})
    add_watch(mart, "pbx", Watch(str(directory), "asterisk"))
    broker = Broker()
    broker.send("chats", b"{}")
    mart.set_option("kafka-a", "bootstrap.servers", broker.address)
    mart.set_option("kafka-a", "g:topic:chats", "CHAT_SESSION_FACT")
    names = ("site", "ixn", "pbx", "kafka-a")
    assert run_cycle_and_get_states(mart) == dict.fromkeys(names, "healthy")

    directory.parent.rename(tmp_path / "unmounted")
    mart.set_option("kafka-a", "bootstrap.servers", f"127.0.0.1:{find_free_port()}")
    mart.set_option("kafka-a", "g:timeout", "1")
    assert run_cycle_and_get_states(mart) == dict.fromkeys(names, "unreachable")
    assert pop_alerts(webhook) == dict.fromkeys(names, "unreachable")
    listing = CliRunner().invoke(infomart, ["--home", str(mart.home), "source", "list"]).output
    assert (listing.count("): unreachable"), listing.count("error:")) == (4, 4)
    findings = reports.get_report_rows(mart, "data-health").filter(topic="freshness")["finding"]
    assert findings.str.starts_with("unreachable: ").to_list() == [True] * 4
    for name in names:
        assert f'infomart_source_healthy{{source="{name}"}} 0' in render_metrics(mart)

    (tmp_path / "unmounted").rename(directory.parent)
    mart.set_option("kafka-a", "bootstrap.servers", broker.address)
    mart.set_option("kafka-a", "g:timeout", "30")
    assert run_cycle_and_get_states(mart) == dict.fromkeys(names, "healthy")
    assert pop_alerts(webhook) == dict.fromkeys(names, "healthy")
    assert 'infomart_source_healthy{source="site"} 1' in render_metrics(mart)


def test_an_ha_set_is_degraded_while_one_member_answers(mart, tmp_path, webhook):
    first, second = (add_current_idb(mart, tmp_path / f"{name}.db", "pair") for name in "ab")
    first.unlink()
    assert run_cycle_and_get_states(mart) == {"a": "unreachable", "b": "healthy"}
    assert "a.db" in webhook.posts[0]["text"]
    assert pop_alerts(webhook) == {"pair": "degraded"}
    second.unlink()
    assert run_cycle_and_get_states(mart) == {"a": "unreachable", "b": "unreachable"}
    assert pop_alerts(webhook) == {"pair": "unreachable"}


def test_the_sensor_notices_an_outage_between_cycles(mart, tmp_path, webhook):
    idb_path = add_current_idb(mart, tmp_path / "site.db")
    (directory := tmp_path / "drop").mkdir()
    add_watch(mart, "cloud", Watch(str(directory), "amazon-connect"))
    (refused_file := directory / "notes.json").write_text("not a contact record")
    os.utime(refused_file, (T0, T0))
    assert run_cycle_and_get_states(mart) == {"site": "healthy", "cloud": "degraded"}
    refused_file.touch()
    assert not is_up_to_date(mart), "A file that has just been written awaits the next cycle."
    refused_file.unlink()
    assert run_cycle_and_get_states(mart) == {"site": "healthy", "cloud": "healthy"}

    assert is_up_to_date(mart)

    idb_path.unlink()
    directory.rmdir()
    assert [source["state"] for source in get_status(mart)["sources"]] == ["unreachable"] * 2
    sensor = build_mart_definitions(mart).resolve_sensor_def("source_health")
    tick = sensor(dg.build_sensor_context(dg.DagsterInstance.ephemeral()))
    states = {
        event.metadata["source"].value: event.metadata["state"].value for event in tick.asset_events
    }
    assert states == pop_alerts(webhook) == {"site": "unreachable", "cloud": "unreachable"}
