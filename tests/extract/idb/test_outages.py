"""Outages, delays and failovers give the figures of one complete IDB, or an exact gap."""

import json
from contextlib import suppress
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from infomart_assets.extract.idb.coverage import Session, Slice, plan_slices
from infomart_assets.extract.idb.extraction import add_idb, reextract_window
from infomart_assets.model.core import gidb
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, start_job
from infomart_assets.runtime.job_run import EXTRACT
from infomart_assets.serving.status.summary import get_status
from infomart_assets.simulator import names
from infomart_assets.simulator.centre import Centre
from resources.errors import MartError, SourceError
from resources.source_db import SourceDatabase
from resources.windows import Window
from tests.support import multi_site
from tests.support.contents import Contents
from tests.support.marts import (
    assert_figures,
    build_mart,
    create_mart,
    edit_idb,
    query_rows,
    query_value,
)
from tests.support.postgres import execute_sql
from tests.support.simulated_idb import create_idb, replace_rows

pytestmark = pytest.mark.slow

HOUR = 3600
CENTRE = Centre.from_volume(calls=300, days=1, seed=3, first_day=date(2026, 3, 2))
START_TS, END_TS = CENTRE.get_day_start(0) - 60, CENTRE.get_day_start(1) + 4 * HOUR
COUNTED_TABLES = (
    "INTERACTION_FACT",
    "INTERACTION_RESOURCE_FACT",
    "SM_RES_SESSION_FACT",
    "GIDB_G_LOGIN_SESSION",
)


@pytest.fixture(scope="module")
def whole():
    return multi_site.simulate_voice(CENTRE)


@pytest.fixture(scope="module")
def sites(whole):
    return dict(zip(("near", "far"), multi_site.split_sites(whole, CENTRE), strict=True))


@pytest.fixture(scope="module")
def rebuilt(whole, tmp_path_factory):
    directory = tmp_path_factory.mktemp("whole")
    member_rows = multi_site.build_icon_tables(
        whole, "one", names.SWITCH, [(START_TS, END_TS)], END_TS
    )
    return get_figures(
        build_mart(directory / "mart", replace_rows(create_idb(directory), member_rows))
    )


def get_figures(mart):
    contents = Contents(mart)
    aggregates = {
        name: contents.read_resolved(name).sort(pl.all())
        for name in mart.catalog.tables
        if "_SUBHR" in name
    }
    counts = {table: query_value(mart, f"SELECT COUNT(*) FROM {table}") for table in COUNTED_TABLES}
    return {"counts": pl.DataFrame(counts), **aggregates}


def pick_mid_call_times(site, random, count):
    """Returns `count` timestamps, at least ten minutes apart, at which an agent is on a call."""
    parties = site[gidb.G_PARTY].filter(pl.col("AGENTID") > 0).sort("CREATED_TS")
    starts = parties.group_by(pl.col("CREATED_TS") // 1200, maintain_order=True).agg(
        at=(pl.col("CREATED_TS").first() + pl.col("TERMINATED_TS").first()) // 2
    )
    return sorted(map(int, random.choice(starts["at"].to_numpy()[::2], count, replace=False)))


def run_with_outages(directory, sites, connections, random, cycles):
    """Runs cycles with members that lag or are unreachable at random, and returns the mart.

    In the last cycle every member delivers all its rows.
    """
    mart, idbs = create_mart(directory / "mart"), {}
    for member in random.permutation(list(connections)):
        (directory / member).mkdir()
        idbs[member] = create_idb(directory / member)
        add_idb(mart, member, f"sqlite:///{idbs[member]}", member[:-1])
    delivered_until = dict.fromkeys(idbs, START_TS)
    for now in [*sorted(random.integers(START_TS + 8 * HOUR, END_TS - 4 * HOUR, cycles)), END_TS]:
        unreachable_paths = [
            path for path in idbs.values() if now < END_TS and random.random() < 0.3
        ]
        for member, path in idbs.items():
            lag = random.choice([0, 30, 10 * HOUR]) if now < END_TS else 0
            delivered_until[member] = max(delivered_until[member], int(now - lag))
            site = member[:-1]
            switch = multi_site.FAR_SWITCH if site == "far" else names.SWITCH
            replace_rows(
                path,
                multi_site.build_icon_tables(
                    sites[site], member, switch, connections[member], delivered_until[member]
                ),
            )
        for path in unreachable_paths:
            path.rename(path.with_suffix(".away"))
        with suppress(*([SourceError] if unreachable_paths else [])):
            run_cycle(mart)
        for path in unreachable_paths:
            path.with_suffix(".away").rename(path)
    return mart


@pytest.mark.parametrize("seed", [1, 3])
def test_if_any_member_has_the_data_the_figures_equal_those_of_one_idb(
    sites, rebuilt, tmp_path, seed
):
    random, connections = np.random.default_rng(seed), {}
    for name, site in sites.items():
        times = pick_mid_call_times(site, random, 5)
        connections[f"{name}A"] = [(START_TS, times[0]), (times[1], times[4])]
        connections[f"{name}B"] = [(START_TS + 5, times[2]), (times[3], END_TS)]
    mart = run_with_outages(tmp_path, sites, connections, random, cycles=seed)
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_IS_LINK") > 50
    assert query_value(mart, "SELECT COUNT(*) FROM CTL_HA_ALIAS") > 10
    assert query_rows(mart, "FROM CTL_GAP") == []
    assert query_rows(mart, "SELECT DISTINCT STATUS FROM INTERACTION_FACT") == [(0,)]
    for name, actual in get_figures(mart).items():
        assert_frame_equal(actual, rebuilt[name])


def test_if_no_member_has_the_data_the_gap_is_exact_until_one_is_added(sites, rebuilt, tmp_path):
    random = np.random.default_rng(4)
    times = pick_mid_call_times(sites["far"], random, 4)
    connections = {
        "nearA": [(START_TS, END_TS)],
        "farA": [(START_TS, times[0]), (times[2], END_TS)],
        "farB": [(START_TS, times[1]), (times[3], END_TS)],
    }
    mart = run_with_outages(tmp_path, sites, connections, random, cycles=1)
    gaps = query_rows(mart, "SELECT SOURCE_NAME, START_TS, END_TS, REASON FROM CTL_GAP")
    assert gaps == [("far", times[1], times[2], "no data session")]
    slots = """SELECT MIN(DATE_TIME_KEY), MAX(DATE_TIME_KEY) FROM INTERVAL_STATUS
               WHERE STATUS = 'final with gap'"""
    assert query_rows(mart, slots) == [(times[1] // 900 * 900, (times[2] - 1) // 900 * 900)]

    (tmp_path / "late").mkdir()
    member_rows = multi_site.build_icon_tables(
        sites["far"], "farC", multi_site.FAR_SWITCH, [(START_TS, END_TS)], END_TS
    )
    add_idb(
        mart, "farC", f"sqlite:///{replace_rows(create_idb(tmp_path / 'late'), member_rows)}", "far"
    )
    run_cycle(mart)
    assert query_rows(mart, "FROM CTL_GAP") == []
    for name, actual in get_figures(mart).items():
        assert_frame_equal(actual, rebuilt[name])


def test_every_medium_and_campaign_survives_a_failover(tmp_path):
    all_rows = multi_site.simulate_tables(CENTRE)
    times = pick_mid_call_times(all_rows, np.random.default_rng(5), 2)
    connections = {
        "allA": [(START_TS, times[0]), (times[0] + 300, END_TS)],
        "allB": [(START_TS + 5, times[1])],
    }
    mart = run_with_outages(
        tmp_path, {"all": all_rows}, connections, np.random.default_rng(5), cycles=0
    )
    member_rows = multi_site.build_icon_tables(
        all_rows, "one", names.SWITCH, [(START_TS, END_TS)], END_TS
    )
    expected = get_figures(
        build_mart(tmp_path / "whole", replace_rows(create_idb(tmp_path), member_rows))
    )
    for name, actual in get_figures(mart).items():
        assert_frame_equal(actual, expected[name])


def test_calls_that_a_connected_member_lost_are_read_from_its_peer(whole, rebuilt, tmp_path):
    mart, calls = create_mart(tmp_path / "mart"), whole[gidb.G_CALL].sort("CREATED_TS")["CALLID"]
    views = {
        "A": multi_site.drop_calls(whole, calls[[20, 90, 91, 160]]),
        "B": multi_site.drop_calls(whole, calls[[55, 125]]),
    }
    for member in views:
        (tmp_path / member).mkdir()
        add_idb(mart, member, f"sqlite:///{create_idb(tmp_path / member)}", "pair")
    for now in (CENTRE.get_day_start(0) + 12 * HOUR, END_TS):
        for member, view in views.items():
            member_rows = multi_site.build_icon_tables(
                view, member, names.SWITCH, [(START_TS, END_TS)], now
            )
            replace_rows(tmp_path / member / "idb.db", member_rows)
        run_cycle(mart)
    assert query_rows(mart, "SELECT DISTINCT STATUS FROM INTERACTION_FACT") == [(0,)]
    for name, actual in get_figures(mart).items():
        assert_frame_equal(actual, rebuilt[name])


def test_a_pair_in_postgres_covers_an_outage_and_a_lost_party(samples, postgres, mart):
    script = (samples / "idb" / "one-site.sql").read_text().replace('"', "")
    one, two = postgres.create_database(), postgres.create_database()
    stop = "UPDATE G_DSS_{}_PROVIDER SET DSCONN_ETIME = '2026-03-02 10:00:00';"
    execute_sql(
        one,
        f"""{script}; {"".join(map(stop.format, ("GCC", "GLS", "GUD")))}
            DELETE FROM G_CALL WHERE CREATED >= '2026-03-02 10:00:00';
            DELETE FROM G_PARTY WHERE CREATED >= '2026-03-02 10:00:00' OR ID = 3;
            DELETE FROM G_PARTY_HISTORY WHERE ADDED >= '2026-03-02 10:00:00'""",
    )
    execute_sql(two, f"{script}; UPDATE G_CALL SET ID = ID + 500; UPDATE G_PARTY SET ID = ID + 500")
    for name, url in (("one", one), ("two", two)):
        add_idb(mart, name, url, "pair")
    run_cycle(mart)
    assert_figures(mart, json.loads((samples / "idb" / "one-site.expected.json").read_text()))
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_PARTY") == 43
    readers = query_rows(mart, "SELECT MEMBER_KEY FROM CTL_EXTRACT_SLICE ORDER BY START_TS")
    assert (readers, query_rows(mart, "FROM CTL_GAP")) == ([(1,), (2,)], [])


def test_a_standby_member_is_not_read_until_it_is_needed(samples, sample_idb, tmp_path, mart):
    one, two = sample_idb("one-site").rename(tmp_path / "one.db"), sample_idb("one-site")
    for path in (one, two):
        add_idb(mart, path.stem, f"sqlite:///{path}", "pair")
    run_cycle(mart)
    one.unlink()
    run_cycle(mart)
    assert_figures(mart, json.loads((samples / "idb" / "one-site.expected.json").read_text()))
    calls = "SELECT DAP_NAME, ROWS_READ FROM CTL_EXTRACT_HISTORY WHERE TABLE_NAME = 'G_CALL'"
    assert query_rows(mart, calls) == [("one", 14)]
    assert query_rows(mart, "SELECT MEMBER_KEY, FEEDS_MISSING FROM CTL_EXTRACT_SLICE") == [(1, 0)]
    edit_idb(
        two.rename(one.with_name("three.db")),
        "".join(f"DROP TABLE G_DSS_{provider}_PROVIDER;" for provider in ("GCC", "GLS", "GUD")),
    )
    with pytest.raises(SourceError, match=r"Source one: .* Source one-site: "):
        run_cycle(mart)
    with pytest.raises(MartError, match="no data-session tables"):
        add_idb(mart, "three", f"sqlite:///{one.with_name('three.db')}", "pair")


def test_a_member_that_fails_mid_read_is_replaced_by_its_peer(
    samples, sample_idb, tmp_path, mart, monkeypatch
):
    expected = json.loads((samples / "idb" / "one-site.expected.json").read_text())
    for path in (sample_idb("one-site").rename(tmp_path / "one.db"), sample_idb("one-site")):
        add_idb(mart, path.stem, f"sqlite:///{path}", "pair")
    mart.set_option("gim-etl", "extract-chunk-rows", "100")
    read = SourceDatabase.read

    def read_or_fail(database, query, expected_rows=1024):
        if database.name == "one" and "G_AGENT_STATE_RC" in str(query):
            raise SourceError("Source one cannot be read.")
        return read(database, query, expected_rows)

    with monkeypatch.context() as patch:
        patch.setattr(SourceDatabase, "read", read_or_fail)
        run_cycle(mart)
    readers = "SELECT DAP_NAME FROM CTL_EXTRACT_HISTORY WHERE TABLE_NAME = 'G_PARTY' ORDER BY 1"
    assert query_rows(mart, readers) == [("one",), ("one-site",)]
    assert_figures(mart, expected)

    with start_job(mart, EXTRACT) as job:
        backfill = reextract_window(job, Window(START_TS, END_TS), mart.catalog.extracted)
    assert backfill.repeated > 200 and backfill.used == 0
    run_cycle(mart)
    assert_figures(mart, expected)
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_PARTY") == 43


def test_a_lone_idbs_outage_is_a_gap(sample_idb, tmp_path):
    idb = sample_idb("two-sites.site2")
    edit_idb(
        idb,
        """INSERT INTO G_DSS_GCC_PROVIDER SELECT * FROM G_DSS_GCC_PROVIDER;
           UPDATE G_DSS_GCC_PROVIDER SET DSCONN_ETIME = '2026-03-02 09:31:00' WHERE rowid = 1;
           UPDATE G_DSS_GCC_PROVIDER SET DSS_ID = 2, DSCONN_STIME = '2026-03-02 09:40:00',
               FEVENT_DSTIME = NULL, LEVENT_DSTIME = NULL WHERE rowid = 2;""",
    )
    assert get_status(build_mart(tmp_path / "mart", idb))["gaps"] == [
        {
            "source": "site1",
            "from": "2026-03-02T09:31:00+00:00",
            "to": "2026-03-02T09:40:00+00:00",
            "reason": "no data session",
        }
    ]


def build_live_session(start, end, feed="calls"):
    return Session(feed, 1, Window(start, end), True)


@pytest.mark.parametrize(
    ("settled", "offered", "expected"),
    [
        # The member whose session began first is used, with no unnecessary failback.
        (
            [],
            {1: [build_live_session(5, 900)], 2: [build_live_session(0, 900)]},
            [(0, 900, 2, 1, 0)],
        ),
        (
            [],
            {
                1: [build_live_session(0, 100), build_live_session(200, 900)],
                2: [build_live_session(0, 900)],
            },
            [(0, 100, 1, 1, 0), (100, 900, 2, 1, 0)],
        ),
        # A member that lags slightly is awaited; an unreachable one is not.
        (
            [(0, 100, 1, 1, 0)],
            {1: [build_live_session(0, 150)], 2: [build_live_session(0, 170)]},
            [(0, 150, 1, 1, 0)],
        ),
        (
            [(0, 100, 1, 1, 0)],
            {2: [build_live_session(0, 110)]},
            [(0, 100, 1, 1, 0), (100, 110, 2, 1, 0)],
        ),
        # The member with more feeds is preferred. A feed that one IDB loses is a gap, even if
        # another feed continues.
        (
            [(0, 90, 1, 1, 0)],
            {2: [build_live_session(0, 90), build_live_session(0, 90, "logins")]},
            [(0, 90, 2, 2, 0)],
        ),
        (
            [],
            {1: [build_live_session(0, 90), build_live_session(0, 40, "other")]},
            [(0, 40, 1, 2, 0), (40, 90, 1, 1, 1)],
        ),
    ],
)
def test_the_choice_of_slices(settled, offered, expected):
    assert plan_slices([Slice(*fields) for fields in settled], offered, (), 60, 30, {}) == expected
