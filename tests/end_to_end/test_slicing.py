"""Any slicing into cycles, in any order of arrival, gives the figures of one clean rebuild."""

from datetime import date

import numpy as np
import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.simulator.centre import Centre
from tests.support.intervals import assert_same_intervals
from tests.support.marts import assert_figures, assert_same_contents, build_mart, query_rows
from tests.support.simulated_idb import create_idb, generate_tables, get_rows_as_of, replace_rows

pytestmark = pytest.mark.slow

# The days span New Year, which ends a week, a month, a quarter and a year.
CENTRE = Centre.from_volume(calls=500, days=2, seed=7, first_day=date(2025, 12, 31))
IDS = """SELECT 'irf', ORIGIN_CALLID, ORIGIN_DEVICE, ORIGIN_ORDINAL, INTERACTION_RESOURCE_ID
         FROM INTERACTION_RESOURCE_FACT UNION ALL
         SELECT 'msf', ORIGIN_CALLID, ORIGIN_DEVICE, ORIGIN_ORDINAL, MEDIATION_SEGMENT_ID
         FROM MEDIATION_SEGMENT_FACT"""


@pytest.fixture(scope="module")
def simulated():
    return generate_tables(CENTRE)


@pytest.fixture(scope="module")
def rebuilt(simulated, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rebuilt")
    return build_mart(directory / "mart", replace_rows(create_idb(directory), simulated[0]))


def slice_in_time_order(tables, random, cycles):
    events = np.concatenate(
        [all_rows[table.time].to_numpy() for table, all_rows in tables.items() if table.time]
    )
    for timestamp in np.sort(random.choice(events, cycles)):
        yield {
            table: get_rows_as_of(table, all_rows, timestamp) for table, all_rows in tables.items()
        }


def slice_in_random_order(tables, random, cycles):
    arrivals = {
        table: random.integers(0, cycles + 1, len(all_rows)) for table, all_rows in tables.items()
    }
    for cycle in range(cycles):
        yield {
            table: all_rows.filter(arrivals[table] <= cycle) for table, all_rows in tables.items()
        }


def slice_by_table(tables, random, cycles):
    arrivals = dict(zip(tables, random.integers(0, cycles + 1, len(tables)), strict=True))
    for cycle in range(cycles):
        yield {table: all_rows for table, all_rows in tables.items() if arrivals[table] <= cycle}


def test_a_rebuild_gives_the_simulators_true_totals(simulated, rebuilt):
    assert_figures(rebuilt, simulated[1].get_totals())


@pytest.mark.parametrize("arrival", [slice_in_time_order, slice_in_random_order, slice_by_table])
@pytest.mark.parametrize(
    ("seed", "cycles", "chunk"), [(1, 4, 100_000), (2, 3, 100_000), (3, 2, 170)]
)
def test_slicing_equals_one_rebuild(
    simulated, rebuilt, tmp_path_factory, arrival, seed, cycles, chunk
):
    directory = tmp_path_factory.mktemp("sliced")
    options = {
        "gim-etl.extract-chunk-rows": 10 * chunk,
        "gim-etl.merge-chunk-size": chunk,
        "agg.chunk-rows": 2 * chunk,
    }
    idb = create_idb(directory)
    mart = build_mart(directory / "mart", idb, options=options)
    for tables in [*arrival(simulated[0], np.random.default_rng(seed), cycles), simulated[0]]:
        before = {row[:-1]: row[-1] for row in query_rows(mart, IDS)}
        replace_rows(idb, tables)
        run_cycle(mart)
        after = {row[:-1]: row[-1] for row in query_rows(mart, IDS)}
        assert len(set(after.values())) == len(after), "ids collide"
        assert all(after.get(origin, id_) == id_ for origin, id_ in before.items()), "an id changed"
    assert_same_contents(mart, rebuilt)
    assert_same_intervals(mart, rebuilt)
