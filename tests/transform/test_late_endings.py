"""User events and wrap-up after a call's end, in the same cycle or a later one."""

import random

import polars as pl
import pytest

from infomart_assets.mart import Mart
from infomart_assets.model.core.gidb import G_PARTY
from infomart_assets.model.core.user_data import G_CUSTOM_DATA_S
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.transform.facts.attached.user_events import with_senders
from tests.support.marts import assert_same_contents, build_mart, query_rows
from tests.support.scripted import CONSULT, DEVICES, T0, Idb

pytestmark = pytest.mark.slow

OPTIONS = {"gim-etl.user-event-data-timeout": 600, "gim-etl.max-call-duration": 120}
RESULTS = """SELECT MEDIA_SERVER_IXN_GUID || ' ' || RESOURCE_NAME, BUSINESS_RESULT
    FROM INTERACTION_RESOURCE_FACT JOIN INTERACTION_FACT USING (INTERACTION_ID)
    JOIN RESOURCE_ USING (RESOURCE_KEY) JOIN IRF_USER_DATA_KEYS USING (INTERACTION_RESOURCE_ID)
    JOIN INTERACTION_DESCRIPTOR USING (INTERACTION_DESCRIPTOR_KEY)
    WHERE BUSINESS_RESULT <> 'DEFAULT_BUSINESS_RESULT' ORDER BY 1"""
HOUR = 3600


def add_answered_call(idb, call, agent, start, end):
    return idb.add_party(
        idb.add_inbound(call, start, end), agent, f"rings {start}, talks {start + 2}", end
    )


def add_user_event(idb, result, at, agent=None, **names):
    device = {"ENDPOINTID": DEVICES[agent][0]} if agent else {}
    idb.add(
        "G_CUSTOM_DATA_S", KEYNAME="Business Result", VALUE=result, ADDED_TS=at, **device, **names
    )


def build_idb():
    """Returns an IDB with the calls, and a function that adds their events."""
    idb = Idb()
    add_answered_call(idb, "on time", "A", 0, 60)
    add_answered_call(idb, "too late", "B", 0, 60)
    named = add_answered_call(idb, "by party", "C", 0, 60)
    add_answered_call(idb, "next", "C", 70, 200)
    add_answered_call(idb, "previous", "D", 0, 60)
    add_answered_call(idb, "current", "D", 100, 200)
    idb.add_call("current+", CONSULT, 110, 120, "current")
    idb.add_party("current+", "D", "dials 110", 120)
    first = idb.add_party(
        idb.add_inbound("passed on", HOUR, HOUR + 200), "A", f"talks {HOUR}", HOUR + 90
    )
    idb.add_party("passed on", "B", f"talks {HOUR + 90}", HOUR + 200, first)

    def add_events():
        add_user_event(idb, "superseded", 70, "A", CALLID="on time")
        add_user_event(idb, "at the limit", 660, "A", CALLID="on time")
        add_user_event(idb, "past the limit", 661, "B", CALLID="too late")
        add_user_event(idb, "named", 100, "C", PARTYID=named)
        add_user_event(idb, "between calls", 80, ENDPOINTDN="D")
        add_user_event(idb, "after a consultation", 150, "D")
        add_user_event(idb, "for a call that never came", 160, "D", CALLID="unknown")
        add_user_event(idb, "from the first agent", HOUR + 100, AGENTID=1, CALLID="passed on")
        add_user_event(idb, "from its last agent", HOUR + 210, CALLID="passed on")
        add_user_event(idb, "from nobody", 30)

    return idb, add_events


EXPECTED = [
    ("by party C", "named"),
    ("current D", "after a consultation"),
    ("on time A", "at the limit"),
    ("passed on A", "from the first agent"),
    ("passed on B", "from its last agent"),
    ("previous D", "between calls"),
]


@pytest.fixture(scope="module")
def at_once(tmp_path_factory):
    directory, (idb, add_events) = tmp_path_factory.mktemp("events"), build_idb()
    add_events()
    return build_mart(directory / "mart", idb.write(directory / "idb.db"), options=OPTIONS)


def test_an_event_counts_for_its_sender_within_the_timeout(at_once):
    assert query_rows(at_once, RESULTS) == EXPECTED


def test_events_of_a_later_cycle_count_alike_and_restate_the_aggregates(at_once, tmp_path):
    idb, add_events = build_idb()
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"), options=OPTIONS)
    assert query_rows(mart, RESULTS) == []
    add_events()
    idb.write(tmp_path / "idb.db")
    run_cycle(mart)
    assert_same_contents(mart, at_once)
    counted = """SELECT BUSINESS_RESULT FROM AG2_AGENT_DAY JOIN INTERACTION_DESCRIPTOR
                 USING (INTERACTION_DESCRIPTOR_KEY) WHERE ACCEPTED > 0"""
    assert ("at the limit",) in query_rows(mart, counted)

    mart.set_option("gim-etl", "user-event-data-timeout", "601")
    run_cycle(Mart(mart.home))
    assert query_rows(mart, RESULTS) == [*EXPECTED, ("too late B", "past the limit")]


def test_an_event_moves_to_a_call_that_arrives_late(tmp_path):
    idb = Idb()
    add_answered_call(idb, "earlier", "A", 0, 60)
    add_user_event(idb, "sale", 3000, "A")
    options = {"gim-etl.max-call-duration": 120}
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"), options=options)
    assert query_rows(mart, RESULTS) == [("earlier A", "sale")]
    add_answered_call(idb, "later", "A", 2000, 2100)
    idb.write(tmp_path / "idb.db")
    run_cycle(mart)
    assert query_rows(mart, RESULTS) == [("later A", "sale")]


def test_the_sender_is_the_devices_current_party_or_else_the_last_to_leave():
    rng, horizon = random.Random(3), 40
    parties = [
        {"PARTYID": f"p{n}", "ENDPOINTID": rng.randint(1, 4), "CREATED_TS": start}
        | {"TERMINATED_TS": start + rng.choice((1, 5, 20, 150))}
        for n, start in enumerate(rng.sample(range(3000), 150))
    ]
    events = [
        {"ID": n, "ENDPOINTID": rng.randint(1, 5), "ADDED_TS": rng.randrange(3200)}
        for n in range(500)
    ]
    expected = {}
    for event in events:
        at = event["ADDED_TS"]
        leave_times = {
            party["PARTYID"]: min(party["TERMINATED_TS"], at)
            for party in parties
            if party["ENDPOINTID"] == event["ENDPOINTID"]
            and party["CREATED_TS"] <= at <= party["TERMINATED_TS"] + horizon
        }
        if leave_times:
            expected[event["ID"]] = {
                party_id
                for party_id in leave_times
                if leave_times[party_id] == max(leave_times.values())
            }
    events, parties = (
        table.conform(pl.DataFrame(records).with_columns(DATA_SOURCE_KEY=1, KEYNAME=pl.lit("K")))
        for table, records in ((G_CUSTOM_DATA_S, events), (G_PARTY, parties))
    )
    actual = with_senders(events, parties.lazy(), horizon).select("ID", "PARTYID").rows()
    assert sorted(event for event, _ in actual) == sorted(expected)
    assert all(party in expected[event] for event, party in actual)


def test_wrap_up_that_ends_the_next_day_moves_the_end_and_restates_the_first_day(tmp_path):
    idb, midnight = Idb(), 15 * HOUR
    party = add_answered_call(idb, "callback", "A", midnight - 400, midnight - 98)
    idb.add_agent_state("A", 4, midnight - 98, party)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    fact = f"""SELECT INTERACTION_RESOURCE_ID, f.END_TS - {T0}, i.END_TS - {T0}, LABEL_YYYY_MM_DD
               FROM INTERACTION_RESOURCE_FACT f JOIN INTERACTION_FACT i USING (INTERACTION_ID)
               JOIN DATE_TIME ON DATE_TIME_KEY = f.END_DATE_TIME_KEY"""
    days = """SELECT LABEL_YYYY_MM_DD, ACCEPTED, ENGAGE_TIME, WRAP_TIME
              FROM AG2_AGENT_DAY JOIN DATE_TIME USING (DATE_TIME_KEY)"""
    ((fact_id, *ends),) = query_rows(mart, fact)
    assert ends == [midnight - 98, midnight - 98, "2026-03-02"]
    assert query_rows(mart, days) == [("2026-03-02", 1, 300, 0)]

    idb.add_agent_state("A", 3, midnight + 2 * HOUR)
    idb.write(tmp_path / "idb.db")
    run_cycle(mart)
    assert query_rows(mart, fact) == [
        (fact_id, midnight + 2 * HOUR, midnight + 2 * HOUR, "2026-03-03")
    ]
    assert query_rows(mart, days) == [("2026-03-02", 1, 300, 2 * HOUR + 98)]


def test_an_event_at_a_far_site_counts_for_the_agent_there(tmp_path):
    local, remote = Idb(), Idb()
    first = local.add_party(local.add_inbound("near", 0, 100), "A", "rings 0, talks 2", 40)
    local.add_party("near", "trunk", "rings 40, talks 45", 100, first)
    add_answered_call(remote, "far", "B", 40, 100)
    for idb, call, side in ((local, "near", 2), (remote, "far", 3)):
        idb.add("G_IS_LINK", LINKID="link", CALLID=call, ISLINKTYPE=side, INITIATED_TS=40)
    add_user_event(remote, "sale", 110, "B")
    mart = build_mart(
        tmp_path / "mart", local.write(tmp_path / "1.db"), remote.write(tmp_path / "2.db")
    )
    assert query_rows(mart, RESULTS) == [("near B", "sale")]
