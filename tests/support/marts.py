"""Creates marts and compares their contents."""

import sqlite3
from contextlib import closing

import polars as pl
from polars.testing import assert_frame_equal

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.sql import query_frame
from tests.support.contents import Contents

LEVELS = ("SUBHR", "HOUR", "DAY", "WEEK", "MONTH", "QRTR", "YEAR")


def create_mart(home, zone="UTC", options=(), database=None):
    mart = Mart.create(home, zone, database)
    for name, value in dict(options).items():
        mart.set_option(*name.split(".", 1), str(value))
    return Mart(home)


def build_mart(home, *idbs, **options):
    """Creates a mart from `idbs` (SQLite paths or database URLs) and runs one cycle."""
    mart = create_mart(home, **options)
    for number, idb in enumerate(idbs, 1):
        add_idb(mart, f"site{number}", idb if isinstance(idb, str) else f"sqlite:///{idb}")
    run_cycle(mart)
    return mart


def edit_idb(idb, script):
    with closing(sqlite3.connect(idb)) as connection:
        connection.executescript(script)


def query_rows(mart, sql):
    return query_frame(mart, sql).rows()


def query_value(mart, sql):
    return query_frame(mart, sql).item()


def query_totals(mart, table, measures):
    """Returns {RESOURCE_NAME: {measure: sum}}, without zeros."""
    sums = ", ".join(f"SUM({name}) AS {name}" for name in measures)
    sql = (
        f"SELECT RESOURCE_NAME, {sums} FROM {table} JOIN RESOURCE_ USING (RESOURCE_KEY) GROUP BY 1"
    )
    rows_by_name = {row.pop("RESOURCE_NAME"): row for row in query_frame(mart, sql).to_dicts()}
    return {
        name: nonzero
        for name, row in rows_by_name.items()
        if (nonzero := {k: v for k, v in row.items() if v})
    }


def assert_figures(mart, expected, levels=LEVELS):
    """Compares the aggregates with `expected`, in the format of the samples' expected files."""
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == expected["interactions"]
    for kind in {"queue", "agent"} & expected.keys():
        name = f"AG2_{kind.upper()}"
        columns = mart.catalog.tables[f"{name}_DAY"].schema
        expected_totals = {
            resource: {measure: sum_ for measure, sum_ in row.items() if measure in columns}
            for resource, row in expected[kind].items()
        }
        measures = {measure for row in expected_totals.values() for measure in row}
        for level in levels:
            assert query_totals(mart, f"{name}_{level}", measures) == expected_totals, (
                f"{name}_{level}"
            )


def assert_same_contents(first, second):
    """Asserts that all facts and aggregates are equal, ignoring the values of surrogate keys."""
    first_rows, second_rows = Contents(first), Contents(second)
    for table in (*first.catalog.transformed, *first.catalog.aggregated):
        if table.time:
            left, right = (
                contents.read_resolved(table.name).sort(pl.all())
                for contents in (first_rows, second_rows)
            )
            try:
                assert_frame_equal(left, right)
            except AssertionError as error:
                raise AssertionError(f"{table.name}: {error}") from None
