"""`infomart import-history`, on an Info Mart that is built without the product."""

import shutil
import zipfile
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.pipeline.history import legacy_mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance.data_checks import list_checks
from infomart_assets.runtime.job_run import TRANSFORM, JobRun
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from infomart_assets.transform.job.transform import backfill_transform
from resources.errors import SourceError
from resources.windows import Window
from tests.support import call_tables
from tests.support.cli import invoke_cli
from tests.support.contents import find_tables_containing
from tests.support.damage import damage_table
from tests.support.legacy_mart import (
    FAST_OPTIONS,
    LEVELS,
    MEASURES,
    RESOURCES,
    ZONE,
    aggregate_calls,
    build_legacy_tables,
    generate_calls,
    select_period_start,
    to_timestamp,
    write_sqlite,
)
from tests.support.marts import create_mart, edit_idb, query_rows, query_value

pytestmark = pytest.mark.slow

FACTS_FROM, CUTOVER = "2026-03-08 13:00", "2026-04-08"
CALLS = generate_calls(600, "2025-12-29 09:00", "2026-04-07 23:58")
TABLES = build_legacy_tables(
    CALLS,
    FACTS_FROM,
    {"SUBHR": "2026-02-10 12:00", "HOUR": "2026-01-20 12:00", "DAY": "2026-01-07"},
)
SHORT_CALLS = generate_calls(200, "2026-03-03 09:00", "2026-03-11 17:00")
SHORT_TABLES = build_legacy_tables(
    SHORT_CALLS,
    FACTS_FROM,
    {"SUBHR": "2026-03-06 12:00", "HOUR": "2026-03-05 12:00", "DAY": "2026-03-04"},
)
"""A history within one month, since each month adds a file to every table."""
FACT_COUNT = TABLES["INTERACTION_FACT"].height
HISTORY = Window(to_timestamp("2025-12-01"), to_timestamp("2026-05-01"))


@pytest.fixture(scope="module")
def old_url(tmp_path_factory):
    return write_sqlite(tmp_path_factory.mktemp("old") / "old.db", TABLES)


@pytest.fixture(scope="module")
def short_url(tmp_path_factory):
    return write_sqlite(tmp_path_factory.mktemp("short") / "old.db", SHORT_TABLES)


@pytest.fixture(scope="module")
def idb_url(tmp_path_factory):
    """Its first day is the Info Mart's last."""
    url = f"sqlite:///{tmp_path_factory.mktemp('idb')}/idb.db"
    write_idb(url, Centre.from_volume(150, 2, 1, date(2026, 4, 7)))
    return url


@pytest.fixture(scope="module")
def idb_mart(idb_url, tmp_path_factory):
    mart = create_mart(tmp_path_factory.mktemp("reference") / "mart", ZONE, FAST_OPTIONS)
    add_idb(mart, "site", idb_url)
    run_cycle(mart)
    return mart


@pytest.fixture(scope="module")
def idb_rows(idb_mart):
    """By hierarchy, the IDB's half-hours from the cutover on, in a mart without an import."""
    is_later = pl.col("DATE_TIME_KEY") >= to_timestamp(CUTOVER)
    rows = {name: read_level(idb_mart, name, "SUBHR") for name in MEASURES}
    assert 0 < rows["QUEUE"].filter(is_later).height < rows["QUEUE"].height
    return {name: frame.filter(is_later) for name, frame in rows.items()}


@pytest.fixture
def mart(tmp_path):
    return create_mart(tmp_path / "mart", ZONE, FAST_OPTIONS)


def sum_by_name(rows, hierarchy):
    totals = (
        pl.max(name) if name.endswith("_MAX") else pl.sum(name) for name in MEASURES[hierarchy]
    )
    return rows.group_by("DATE_TIME_KEY", "RESOURCE_NAME").agg(totals).sort(pl.all())


def read_level(mart, hierarchy, level):
    snapshot = mart.lake.take_snapshot()
    rows = snapshot.scan(mart.catalog.tables[f"AG2_{hierarchy}_{level}"])
    return sum_by_name(rows.join(snapshot.scan(RESOURCE), "RESOURCE_KEY").collect(), hierarchy)


def assert_totals(mart, tables, later_rows=None, queue_name="Sales before its rename"):
    """Asserts that each level has the rows of `tables`, plus the half-hours `later_rows`."""
    names = RESOURCES.select(
        "RESOURCE_KEY", pl.col("RESOURCE_NAME").replace("Sales before its rename", queue_name)
    )
    for hierarchy in MEASURES:
        for level in LEVELS:
            parts = [
                tables[f"{'AGT' if level == 'DAY' else 'AG2'}_{hierarchy}_{level}"].join(
                    names, "RESOURCE_KEY"
                )
            ]
            if later_rows:
                period = select_period_start(pl.col("DATE_TIME_KEY"), level)
                parts.append(later_rows[hierarchy].with_columns(DATE_TIME_KEY=period))
            expected = sum_by_name(pl.concat(parts, how="diagonal_relaxed"), hierarchy)
            assert_frame_equal(read_level(mart, hierarchy, level), expected)


def select_facts(tables):
    return {name: rows for name, rows in tables.items() if not name.startswith("AG")}


def rebuild_aggregates(mart):
    invoke_cli(mart.home, "agg", "-insertPendingAgg", "ALLSETS:2025-12-01:2026-04-30")
    run_cycle(mart)


def get_commit_number(mart):
    return mart.lake.take_snapshot().commit_number


@pytest.mark.parametrize("is_idb_first", [True, False])
def test_totals_hold_at_all_levels_beside_an_idb(
    tmp_path, mart, old_url, idb_url, idb_mart, idb_rows, is_idb_first
):
    if is_idb_first:
        mart = Mart(shutil.copytree(idb_mart.home, tmp_path / "copy"))
    output = invoke_cli(mart.home, "import-history", old_url)
    assert "Tables not imported: SITE_BONUS." in output
    assert "Columns of RESOURCE_ not imported: SITE_COST_CENTRE." in output
    assert f"INTERACTION_FACT: {FACT_COUNT} rows, equal." in output
    assert "built from facts, 2026-03-09 00:00 to 2026-04-08 00:00: H_QUEUE." in output
    assert "differ" not in output
    if not is_idb_first:
        assert_totals(mart, TABLES)
        add_idb(mart, "site", idb_url)
        run_cycle(mart)
    assert_totals(mart, TABLES, idb_rows, "Sales_1")
    duplicates = "SELECT RESOURCE_NAME FROM RESOURCE_ GROUP BY 1 HAVING COUNT(*) > 1"
    assert query_rows(mart, duplicates) == []

    with JobRun(mart, TRANSFORM) as job:
        backfill_transform(job, HISTORY)
    rebuild_aggregates(mart)
    assert_totals(mart, TABLES, idb_rows, "Sales_1")
    earlier_count = (
        f"SELECT COUNT(*) FROM INTERACTION_FACT WHERE START_TS < {to_timestamp(CUTOVER)}"
    )
    assert query_value(mart, earlier_count) == FACT_COUNT
    snapshot = mart.lake.take_snapshot()
    checks = (check for check in list_checks(mart.options) if snapshot.count_rows(check.table))
    assert [
        problem for check in checks for problem in check.find_violations(snapshot, HISTORY)
    ] == []

    commit_number = get_commit_number(mart)
    assert "already imported" in invoke_cli(mart.home, "import-history", old_url)
    assert get_commit_number(mart) == commit_number

    invoke_cli(mart.home, "source", "remove", "site", "--yes")
    run_cycle(mart)
    assert_totals(mart, TABLES, queue_name="Sales_1")


def test_options_repair_and_retention_keep_the_history(mart, short_url):
    disabled = FAST_OPTIONS["agg-populate-disable.default"].removesuffix(",H_QUEUE_WAIT")
    mart.set_option("agg-populate-disable", "default", disabled)
    invoke_cli(mart.home, "import-history", short_url)
    recent_calls = SHORT_CALLS.filter(pl.col("start") >= to_timestamp(FACTS_FROM))
    assert (
        query_value(mart, "SELECT SUM(ACCEPTED + ABANDONED) FROM AG2_QUEUE_WAIT_YEAR")
        == recent_calls.height
    )

    assert "OLD200" in invoke_cli(mart.home, "trace", "OLD200")
    explanation = invoke_cli(mart.home, "explain", "AG2_QUEUE_MONTH", "ENTERED", "--at", "2026-03")
    assert "are imported aggregates" in explanation

    mart.set_option("agg-gim-thld-QUEUE-IXN", "default", "5,30,30,5,30,30")
    run_cycle(mart)
    threshold = pl.when(pl.col("start") >= to_timestamp("2026-03-09")).then(30).otherwise(15)
    expected = SHORT_CALLS.drop_nulls("agent").filter(pl.col("wait") + 3 <= threshold).height
    assert query_value(mart, "SELECT SUM(ACCEPTED_THR) FROM AG2_QUEUE_YEAR") == expected
    mart.set_option("agg-gim-thld-QUEUE-IXN", "default", "5,15,15,5,15,15")
    run_cycle(mart)
    assert "imported SUBHR periods of 30" in invoke_cli(
        mart.home, "option", "set", "agg.sub-hour-interval", "15min", fails=True
    )

    damage_table(mart, "AG2_QUEUE_SUBHR")
    damage_table(mart, "AG2_AGENT_MONTH")
    invoke_cli(mart.home, "repair")
    assert_totals(mart, SHORT_TABLES)
    damage_table(mart, "STG_IMPORTED_QUEUE")
    damage_table(mart, "INTERACTION_FACT")
    assert invoke_cli(mart.home, "repair", fails=True).count("may hold imported history") == 2
    invoke_cli(mart.home, "repair", "--accept-loss")
    assert "use --replace" in invoke_cli(mart.home, "import-history", short_url, fails=True)
    invoke_cli(mart.home, "import-history", short_url, "--replace")
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == recent_calls.height

    mart.set_option("gim-etl", "days-to-keep-gim-facts", "30")
    invoke_cli(mart.home, "maintain", "--yes")
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 0
    rebuild_aggregates(Mart(mart.home))
    assert_totals(mart, SHORT_TABLES)


def test_a_file_source_counts_beside_imported_aggregates(mart, short_url):
    window = to_timestamp("2026-03-07"), to_timestamp("2026-03-08")
    call_tables.load_calls(
        mart, call_tables.generate_calls(20, window, ["Closed queue"], ["retired"]), "pbx"
    )
    run_cycle(mart)
    invoke_cli(mart.home, "import-history", short_url)
    assert query_value(mart, "SELECT SUM(ENTERED) FROM AG2_QUEUE_YEAR") == SHORT_CALLS.height + 20
    invoke_cli(mart.home, "source", "remove", "pbx", "--yes")
    run_cycle(mart)
    assert_totals(mart, SHORT_TABLES)


def test_an_interrupted_import_resumes_and_a_later_date_extends_it(mart, short_url, monkeypatch):
    monkeypatch.setattr(legacy_mart, "_CHUNK_VALUES", 800)
    read_rows, failures = (
        legacy_mart.LegacyMart.read_rows,
        {"INTERACTION_RESOURCE_FACT": 1, "AG2_QUEUE_SUBHR": 2},
    )

    def read_or_disconnect(self, table, query, columns, *arguments):
        if "RESOURCE_KEY" in columns and table.name in failures:
            failures[table.name] -= 1
            if failures[table.name] == -1:
                raise SourceError("The connection is lost.")
        return read_rows(self, table, query, columns, *arguments)

    monkeypatch.setattr(legacy_mart.LegacyMart, "read_rows", read_or_disconnect)
    arguments = ("import-history", short_url, "--until", "2026-03-11")
    for _ in failures:
        assert "connection is lost" in invoke_cli(mart.home, *arguments, fails=True)
    monkeypatch.undo()
    assert "differ" not in invoke_cli(mart.home, *arguments)
    expected = SHORT_CALLS.filter(pl.col("start") < to_timestamp("2026-03-11")).height
    assert query_value(mart, "SELECT SUM(ENTERED) FROM AG2_QUEUE_YEAR") == expected

    assert "use --replace" in invoke_cli(mart.home, *arguments[:3], "2026-03-10", fails=True)
    invoke_cli(mart.home, "import-history", short_url)
    assert_totals(mart, SHORT_TABLES)


def test_masking_and_erasure_reach_imported_rows(mart, tmp_path):
    url = write_sqlite(tmp_path / "old.db", select_facts(SHORT_TABLES))
    disabled = FAST_OPTIONS["agg-populate-disable.default"]
    mart.set_option("agg-populate-disable", "default", f"{disabled},H_AGENT,H_QUEUE")
    before, after, masked = SHORT_TABLES["INTERACTION_FACT"]["SOURCE_ADDRESS"][:3]
    invoke_cli(mart.home, "forget", before, "--yes")
    invoke_cli(mart.home, "import-history", url)
    assert find_tables_containing(mart, after) == {"INTERACTION_FACT"}
    invoke_cli(mart.home, "forget", after, "--yes")
    assert not find_tables_containing(mart, before) | find_tables_containing(mart, after)
    invoke_cli(mart.home, "option", "set", "infomart.masked-caller-digits", "4", "--yes")
    assert not find_tables_containing(mart, masked)
    invoke_cli(mart.home, "import-history", url, "--replace")
    assert not find_tables_containing(mart, masked)
    assert find_tables_containing(mart, masked[:-4]) == {"INTERACTION_FACT"}


def test_a_later_export_replaces_the_rows_of_an_earlier_one(mart, tmp_path):
    facts = select_facts(SHORT_TABLES)
    segments = SHORT_TABLES["MEDIATION_SEGMENT_FACT"]
    exports = {
        9: facts
        | {"MEDIATION_SEGMENT_FACT": segments.head(50).with_columns(MEDIATION_DURATION=999)},
        10: {"MEDIATION_SEGMENT_FACT": segments},
    }
    for number, tables in exports.items():
        (directory := tmp_path / "output" / f"export_{number}_2026_04_08_00_20_00").mkdir(
            parents=True
        )
        with zipfile.ZipFile(directory / f"{directory.name}.zip", "w") as archive:
            for name, rows in tables.items():
                archive.writestr(f"{name.lower()}.csv", rows.write_csv())
    invoke_cli(mart.home, "import-history", tmp_path / "output")
    expected = aggregate_calls(
        SHORT_CALLS.filter(pl.col("start") >= to_timestamp(FACTS_FROM)), "QUEUE", "DAY"
    )
    assert_frame_equal(
        read_level(mart, "QUEUE", "DAY"),
        sum_by_name(expected.join(RESOURCES, "RESOURCE_KEY"), "QUEUE"),
    )


@pytest.mark.parametrize(
    ("zone", "options", "script", "message"),
    [
        (ZONE, {}, "DROP TABLE RESOURCE_", "not an Info Mart"),
        (ZONE, {}, "DROP TABLE INTERACTION_FACT", "no table INTERACTION_FACT"),
        ("UTC", {}, "", "another time zone than this mart's UTC: AG2_AGENT_DAY has a period"),
        (
            "Europe/London",
            {},
            "".join(f"DROP TABLE {name};" for name in TABLES if name.startswith("AG")),
            "another time zone than this mart's Europe/London: DATE_TIME",
        ),
        (ZONE, {"date-time.first-day-of-week": 2}, "", "another week"),
        (ZONE, {"agg.sub-hour-interval": "15min"}, "", "sub-hour length is 30 minutes"),
        (
            ZONE,
            {},
            "UPDATE AG2_QUEUE_SUBHR SET DATE_TIME_KEY = DATE_TIME_KEY + 900",
            "sub-hour length is 15 minutes",
        ),
    ],
    ids=range(7),
)
def test_bad_input_names_its_cause_and_changes_nothing(tmp_path, zone, options, script, message):
    mart, url = (
        create_mart(tmp_path / "mart", zone, options),
        write_sqlite(tmp_path / "old.db", TABLES),
    )
    edit_idb(tmp_path / "old.db", script)
    commit_number = get_commit_number(mart)
    assert message in invoke_cli(mart.home, "import-history", url, fails=True)
    assert get_commit_number(mart) == commit_number
