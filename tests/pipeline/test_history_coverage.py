"""Which periods `infomart import-history` keeps, and which it builds from the facts."""

from datetime import date

import polars as pl
import pytest

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from tests.support.cli import invoke_cli
from tests.support.legacy_mart import (
    FAST_OPTIONS,
    LEVELS,
    ZONE,
    build_legacy_tables,
    generate_calls,
    to_timestamp,
    write_sqlite,
)
from tests.support.marts import create_mart, query_value

CALLS = generate_calls(300, "2026-03-03 09:00", "2026-03-11 10:05")
FACTS_FROM = "2026-03-08 13:00"


@pytest.fixture(scope="module")
def empty_mart(tmp_path_factory):
    return create_mart(tmp_path_factory.mktemp("coverage") / "mart", ZONE, FAST_OPTIONS)


def build_tables(levels, levels_from=()):
    """Returns an Info Mart whose only aggregates are the `levels` of H_QUEUE."""
    suffixes = tuple(f"_QUEUE_{level}" for level in levels)
    return {
        name: rows
        for name, rows in build_legacy_tables(CALLS, FACTS_FROM, levels_from).items()
        if not name.startswith("AG") or name.endswith(suffixes)
    }


def plan_import(mart, directory, tables, *options, fails=False):
    url = write_sqlite(directory / "old.db", tables)
    return invoke_cli(mart.home, "import-history", url, "--dry-run", *options, fails=fails)


@pytest.mark.parametrize("levels", [LEVELS, ("SUBHR", "DAY")])
def test_the_day_of_the_purge_is_kept_if_subhr_is_a_view_of_the_facts(empty_mart, tmp_path, levels):
    output = plan_import(empty_mart, tmp_path, build_tables(levels, {"SUBHR": FACTS_FROM}))
    assert "built from facts, 2026-03-09 00:00 to 2026-03-11 10:30" in output


def test_a_fact_that_outlived_the_purge_does_not_hide_it(empty_mart, tmp_path):
    tables, unpurged = build_tables(LEVELS), build_legacy_tables(CALLS, "2026-03-01")
    for name in (name for name in tables if name.endswith("_FACT")):
        tables[name] = pl.concat([unpurged[name].head(1), tables[name]])
    assert "built from facts, 2026-03-09 00:00" in plan_import(empty_mart, tmp_path, tables)


def test_a_month_that_no_finer_level_divides_is_kept_whole(empty_mart, tmp_path):
    tables = build_tables(("SUBHR", "MONTH"), {"SUBHR": FACTS_FROM})
    output = plan_import(empty_mart, tmp_path, tables)
    assert "kept as they are, 2026-03-01 00:00 to 2026-03-11 10:30" in output
    message = plan_import(empty_mart, tmp_path, tables, "--until", "2026-03-06", fails=True)
    assert "AG2_QUEUE_MONTH from 2026-03-01 to 2026-04-01" in message


def test_a_stale_finest_level_does_not_end_the_history(empty_mart, tmp_path):
    tables = {name: rows for name, rows in build_tables(LEVELS).items() if "_FACT" not in name}
    tables["AG2_QUEUE_SUBHR"] = tables["AG2_QUEUE_SUBHR"].head(30)
    output = plan_import(empty_mart, tmp_path, tables)
    assert "kept as they are, 2026-03-03 09:00 to 2026-03-11 11:00" in output


@pytest.mark.slow
def test_an_idb_completes_the_kept_day_in_which_the_info_mart_stopped(tmp_path):
    tables = build_tables(["DAY"])
    # Without this column, no day can be built from the facts.
    tables["MEDIATION_SEGMENT_FACT"].drop_in_place("TECHNICAL_DESCRIPTOR_KEY")
    mart = create_mart(tmp_path / "mart", ZONE, FAST_OPTIONS)
    output = invoke_cli(mart.home, "import-history", write_sqlite(tmp_path / "old.db", tables))
    assert "built from facts" not in output
    write_idb(
        url := f"sqlite:///{tmp_path}/idb.db", Centre.from_volume(60, 1, 1, date(2026, 3, 11))
    )
    add_idb(mart, "site", url)
    run_cycle(mart)
    idb_visits = """SELECT COUNT(*) FROM MEDIATION_SEGMENT_FACT JOIN INTERACTION_FACT i
        USING (INTERACTION_ID) WHERE i.MEDIA_SERVER_IXN_GUID NOT LIKE 'OLD%'"""
    in_last_half_hour = f"{idb_visits} AND i.START_TS < {to_timestamp('2026-03-11 10:30')}"
    assert query_value(mart, in_last_half_hour) > 0
    entered = query_value(mart, "SELECT SUM(ENTERED + CONSULT_ENTERED) FROM AG2_QUEUE_MONTH")
    assert entered == CALLS.height + query_value(mart, idb_visits)
