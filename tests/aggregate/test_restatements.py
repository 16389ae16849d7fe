"""The restatement log names the queue, agent or group of each change."""

import pytest

from infomart_assets.aggregate.finality import restatements
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from resources.windows import DAY
from tests.support.marts import build_mart
from tests.support.scripted import DEVICES, T0, Idb

pytestmark = pytest.mark.slow


def add_answered_call(idb, at):
    call = idb.add_inbound(f"call at {at}", at, at + 60)
    queue = idb.add_party(call, "Q1", f"waits {at}", at + 5)
    idb.add_party(call, "A", f"rings {at + 5}, talks {at + 8}", at + 60, queue)
    return idb


def test_a_late_call_is_logged_for_each_group(tmp_path):
    idb = add_answered_call(add_answered_call(Idb(), 0), DAY)
    for key, name in enumerate(("Sales", "North"), 1):
        idb.add("GC_GROUP", ID=key, TENANTID=101, NAME=name, TYPE=3, DNGROUPTYPE=2)
        idb.add("GCX_GROUP_ENDPOINT", GROUPID=key, ENDPOINTID=DEVICES["Q1"][0], CREATED_TS=-DAY)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    add_answered_call(idb, 100).write(tmp_path / "idb.db")
    run_cycle(mart)
    log = restatements.read_restatements_since(mart.lake.take_snapshot(), 0).filter(
        DATE_TIME_KEY=T0, MEASURE="ACCEPTED"
    )
    assert set(log["HIERARCHY", "NAME", "OLD_VALUE", "NEW_VALUE"].rows()) == {
        ("QUEUE", "Q1", 1, 2),
        ("QUEUE_GRP", "Sales", 1, 2),
        ("QUEUE_GRP", "North", 1, 2),
        ("QUEUE_WAIT", "Q1", 1, 2),
        ("AGENT", "A", 1, 2),
        ("I_AGENT", "A", 1, 2),
        ("AGENT_QUEUE", "A", 1, 2),
        ("AGENT_GRP", "No Group", 1, 2),
        ("ID", None, 1, 2),
    }
