"""A multimedia interaction is revised in place from cycle to cycle."""

import random

import polars.selectors as cs
import pytest

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.runtime.job_run import EXTRACT, TRANSFORM
from infomart_assets.runtime.sql import query_frame
from resources.lake import Lake
from resources.windows import DAY
from tests.support.marts import assert_same_contents, build_mart, query_rows, query_totals
from tests.support.scripted import OUTBOUND, STATES, T0, query_resource_facts, query_segments
from tests.support.scripted_media import ALL_SEGMENTS, MediaIdb

pytestmark = pytest.mark.slow

IDS = """SELECT INTERACTION_ID, INTERACTION_RESOURCE_ID, MEDIATION_SEGMENT_ID
         FROM INTERACTION_RESOURCE_FACT WHERE ORIGIN_CALLID = 'mail'"""
ENDS = " UNION ALL ".join(
    f"SELECT ACTIVE_FLAG, END_TS FROM {table}_FACT WHERE MEDIA_TYPE_KEY = 2"
    for table in ("INTERACTION", "INTERACTION_RESOURCE", "MEDIATION_SEGMENT")
)
STILL_OPEN = """SELECT DATE_TIME_KEY FROM INTERVAL_STATUS
                WHERE REASON LIKE '%open interactions%' ORDER BY 1"""


class Site:
    """A site with an e-mail that has waited in a queue since T0."""

    def __init__(self, directory, **options):
        self.idb, self.path, self.options = MediaIdb(), directory / "idb.db", options
        self.idb.add_email("mail", 0, None)
        self.call = self.idb.tables["G_CALL"][0]
        self.wait = self.idb.add_mediation("mail", "Queue", 0, None)
        self.mart = build_mart(directory / "mart", self.idb.write(self.path), options=options)

    def advance_to(self, now):
        """Adds a voice call that advances the source's watermark to `now`, and runs a cycle."""
        self.idb.add_inbound(f"voice at {now}", now, now)
        self.idb.write(self.path)
        run_cycle(self.mart)

    def assert_equals_a_rebuild(self):
        rebuilt = build_mart(self.path.parent / "rebuilt", self.path, options=self.options)
        assert_same_contents(self.mart, rebuilt)


def test_an_email_is_revised_over_days_and_keeps_its_ids(tmp_path):
    site = Site(tmp_path)
    site.advance_to(500)
    ids = query_rows(site.mart, IDS)
    assert query_segments(site.mart)["mail"] == ["Queue Received/None 500"]
    assert query_rows(site.mart, ENDS) == 3 * [(1, OPEN_END_TS)]

    pulled_at = 2 * DAY
    site.wait["TERMINATED_TS"] = T0 + pulled_at
    work = site.idb.add_agent_party("mail", "A", f"talks {pulled_at}", None)
    site.advance_to(pulled_at + 100)
    site.advance_to(pulled_at + 7300)
    # After its first day, an open interaction counts up to the watermark's last whole hour.
    durations = f"MEDIATION={pulled_at} TALK=7200 CUSTOMER_TALK=7200"
    assert query_resource_facts(site.mart)["mail"] == [f"A Puller/None {durations}"]
    assert query_totals(site.mart, "AG2_QUEUE_DAY", ["ENGAGE_TIME"]) == {
        "Queue": {"ENGAGE_TIME": 7200}
    }
    assert query_totals(site.mart, "AG2_AGENT_DAY", ["ENGAGE_TIME"]) == {"A": {"ENGAGE_TIME": 7200}}
    states = "SELECT ACTIVE_FLAG, TOTAL_DURATION FROM IXN_RESOURCE_STATE_FACT"
    assert query_rows(site.mart, states) == [(1, 7200)]
    assert query_rows(site.mart, STILL_OPEN) == [(T0,), (T0 + pulled_at,)]
    site.assert_equals_a_rebuild()

    work["TERMINATED_TS"] = site.call["TERMINATED_TS"] = T0 + pulled_at + 8000
    site.idb.add_email("reply", pulled_at + 7500, pulled_at + 8000, OUTBOUND, parent="mail")
    site.idb.add_agent_party("reply", "A", f"talks {pulled_at + 7500}", pulled_at + 8000)
    site.advance_to(pulled_at + 9000)
    assert query_resource_facts(site.mart)["mail"] == [
        f"A Puller/Completed MEDIATION={pulled_at} TALK=8000 CUSTOMER_TALK=8000",
        "A Initiated/Completed TALK=500 CUSTOMER_TALK=500",
    ]
    assert query_rows(site.mart, IDS) == ids
    assert {active for active, _ in query_rows(site.mart, ENDS)} == {0}
    assert query_rows(site.mart, "SELECT * FROM STG_OPEN_DURATIONS") == []


def test_a_waiting_email_makes_no_cycle_read_old_history(tmp_path, monkeypatch):
    site = Site(tmp_path)
    for day in (3, 6):
        site.idb.add_party(
            site.idb.add_inbound(f"day {day}", day * DAY, day * DAY + 9),
            "A",
            f"talks {day * DAY}",
            day * DAY + 9,
        )
        site.advance_to(day * DAY + 10)
    site.advance_to(9 * DAY)
    read, read_files = Lake.read, []

    def record_read(lake, table, files, *args, **kwargs):
        read_files.extend(files := list(files))
        return read(lake, table, files, *args, **kwargs)

    monkeypatch.setattr(Lake, "read", record_read)
    site.idb.add_inbound("the latest", 9 * DAY + 3600, 9 * DAY + 3600)
    site.idb.write(site.path)
    run_job(site.mart, EXTRACT)
    run_job(site.mart, TRANSFORM)
    between = [file for file in read_files if file.min_ts > T0 + DAY and file.max_ts < T0 + 7 * DAY]
    assert read_files and not [
        file.table for file in between if file.table.startswith(("GIDB", "INTERACTION"))
    ]
    assert query_segments(site.mart)["mail"] == [f"Queue Received/None {9 * DAY + 3600}"]


def test_an_idle_interaction_is_closed_and_its_late_end_repairs_it(tmp_path):
    site = Site(tmp_path, **{"gim-etl.days-to-keep-active-facts": 2})
    site.advance_to(3 * DAY)
    assert query_segments(site.mart)["mail"] == [f"Queue Received/Incomplete {2 * DAY}"]
    assert query_rows(site.mart, ENDS) == 3 * [(0, T0 + 2 * DAY)]
    assert query_rows(site.mart, STILL_OPEN) == []
    site.wait["TERMINATED_TS"] = site.call["TERMINATED_TS"] = T0 + 4 * DAY
    site.advance_to(4 * DAY)
    assert query_segments(site.mart)["mail"] == [f"Queue Received/AbnormalStop {4 * DAY}"]


def test_an_interaction_picked_up_by_a_new_icon_continues_its_facts(tmp_path):
    site = Site(tmp_path)
    ids, successor = query_rows(site.mart, IDS), MediaIdb()
    successor.add_routing(successor.add_email("mail", DAY, DAY + 100), DAY, DAY + 10)
    successor.add_agent_party("mail", "A", f"talks {DAY + 10}", DAY + 100)
    add_idb(site.mart, "successor", f"sqlite:///{successor.write(tmp_path / 'new.db')}")
    run_cycle(site.mart)
    assert query_segments(site.mart) == {
        "mail": [f"Queue Received/Diverted[AnsweredByAgent] {DAY + 9}"]
    }
    assert query_resource_facts(site.mart) == {
        "mail": [f"A RoutedTo/Completed MEDIATION={DAY + 10} TALK=90 CUSTOMER_TALK=90"]
    }
    assert query_rows(site.mart, IDS) == ids


def test_an_interaction_that_icon_dates_from_its_restart_keeps_its_start(tmp_path):
    site = Site(tmp_path)
    ids = query_rows(site.mart, IDS)
    site.idb.add_email("mail", DAY, DAY + 100)
    site.idb.add_mediation("mail", "Queue", DAY, DAY + 10)
    site.idb.add_agent_party("mail", "A", f"talks {DAY + 10}", DAY + 100)
    site.advance_to(DAY + 200)
    assert query_segments(site.mart)["mail"] == [
        f"Queue Received/Diverted[AnsweredByAgent] {DAY + 10}"
    ]
    assert query_rows(site.mart, IDS) == ids
    site.assert_equals_a_rebuild()


def test_concurrent_chats_each_count_their_own_time(tmp_path):
    idb = MediaIdb()
    for name, start, end in (("one", 0, 100), ("two", 40, 120)):
        idb.add_agent_party(idb.add_chat(name, start, end), "A", f"talks {start}", end)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    expected = {"ACCEPTED": 2, "ENGAGE_TIME": 180}
    assert query_totals(mart, "AG2_AGENT_DAY", expected) == {"A": expected}


def test_inconsistent_rows_yield_valid_facts_in_any_number_of_cycles(tmp_path):
    """Times, ends, parents and states are drawn at random, independently of each other."""
    rng, site = random.Random(5), Site(tmp_path, **ALL_SEGMENTS)

    def draw_time():
        return rng.randrange(0, 600, 20)

    def draw_end():
        return rng.choice([None, draw_time(), 600])

    for number in range(300):
        parent = rng.choice([None, None, f"c{rng.randrange(300)}"])
        start = rng.choice([site.idb.add_chat, site.idb.add_email])
        call = start(f"c{number}", draw_time(), draw_end(), rng.randrange(5), parent=parent)
        for _ in range(rng.randrange(6)):
            steps = (f"{rng.choice(list(STATES))} {draw_time()}" for _ in range(rng.randint(1, 4)))
            script, writer = ", ".join(steps), rng.choice([1, 1, 2])
            kind = rng.choice(["A", "A", "B", "Queue", "Workbin", "Strategy", "555", "VQ1"])
            if kind in "AB":
                site.idb.add_agent_party(call, kind, script, draw_end(), GSYS_DOMAIN=writer)
            elif kind == "555":
                site.idb.add_party(call, kind, script, 600)
            elif kind == "VQ1":
                site.idb.add_virtual_queue(call, kind, draw_time(), draw_end())
            else:
                site.idb.add_mediation(
                    call, kind, draw_time(), draw_end(), owner=rng.choice([None, "A"])
                )
    site.advance_to(600)
    site.advance_to(2000)
    for table in ("INTERACTION_RESOURCE_FACT", "MEDIATION_SEGMENT_FACT"):
        facts = query_frame(site.mart, f"SELECT *, END_TS - START_TS AS length FROM {table}")
        durations = facts.select(cs.ends_with("_DURATION")).unpivot()["value"]
        assert facts.height > 200 and facts["length"].min() >= 0
        assert durations.min() >= 0 and durations.max() <= 2 * 2000
    site.assert_equals_a_rebuild()
