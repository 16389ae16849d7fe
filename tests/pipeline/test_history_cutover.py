"""An import and an IDB that hold the same calls give the figures of the IDB alone."""

import re
import shutil
from datetime import date

import pytest
from polars.testing import assert_frame_equal

from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.pipeline.jobs.source_removal import remove_source
from infomart_assets.runtime.job_run import TRANSFORM, JobRun
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from infomart_assets.transform.job.transform import backfill_transform
from resources.windows import Window
from tests.support.cli import invoke_cli
from tests.support.contents import Contents
from tests.support.legacy_copy import iter_legacy_copies
from tests.support.legacy_mart import to_timestamp, write_sqlite
from tests.support.marts import build_mart, query_rows, query_value

pytestmark = pytest.mark.slow

ZONE = "Pacific/Auckland"
"""Its midnight falls in the simulated shifts, so calls, states and sessions span the cutover."""
_FACT_TOTALS = [
    *(
        f"SELECT COUNT(*), SUM(END_TS - START_TS) FROM {name}_FACT"
        for name in (
            *("INTERACTION", "INTERACTION_RESOURCE", "MEDIATION_SEGMENT", "IXN_RESOURCE_STATE"),
            *("SM_RES_SESSION", "SM_RES_STATE", "SM_RES_STATE_REASON"),
        )
    ),
    "SELECT COUNT(*) FROM IRF_USER_DATA_KEYS"
    " JOIN INTERACTION_RESOURCE_FACT USING (INTERACTION_RESOURCE_ID)",
    "SELECT COUNT(*) FROM SM_RES_STATE_FACT"
    " JOIN SM_RES_SESSION_FACT USING (SM_RES_SESSION_FACT_KEY)",
    "SELECT COUNT(DISTINCT RESOURCE_KEY), SUM(END_TS - START_TS) FROM RESOURCE_GROUP_FACT_",
    "SELECT COUNT(*) FROM RESOURCE_",
    "SELECT SUM(CallsOffered), SUM(CallsHandled) FROM Call_Type_Interval",
    "SELECT SUM(LoggedOnTime) FROM Agent_Interval",
]


@pytest.fixture
def reference(tmp_path):
    """Returns a mart that is built from an IDB, and a copy of its tables with other keys."""
    (directory := tmp_path / "reference").mkdir()
    write_idb(
        idb_url := f"sqlite:///{directory}/idb.db", Centre.from_volume(900, 2, 3, date(2026, 6, 29))
    )
    mart = build_mart(directory / "mart", idb_url, zone=ZONE)
    return mart, write_sqlite(directory / "old.db", dict(iter_legacy_copies(mart)))


def assert_same_figures(mart, expected_mart):
    actual, expected = Contents(mart), Contents(expected_mart)
    for table in mart.catalog.aggregated:
        if table.name.endswith(("_SUBHR", "_YEAR")):
            frames = (contents.read_resolved(table.name) for contents in (actual, expected))
            assert_frame_equal(*frames, check_row_order=False)
    for sql in _FACT_TOTALS:
        assert query_rows(mart, sql) == query_rows(expected_mart, sql), sql


def test_nothing_is_lost_or_doubled_at_a_cutover_in_mid_shift(tmp_path, reference):
    expected_mart, old_url = reference
    mart = Mart(shutil.copytree(expected_mart.home, tmp_path / "mart"))
    output = invoke_cli(mart.home, "import-history", old_url, "--until", "2026-07-01")
    assert "differ" not in output
    # The copy lacks PHASE, so only H_I_AGENT cannot be built from its facts.
    assert re.findall("kept as they are.*: (.*)[.]", output) == ["H_I_AGENT"]
    with JobRun(mart, TRANSFORM) as job:
        backfill_transform(job, Window(to_timestamp("2026-06-28"), to_timestamp("2026-07-03")))
    run_cycle(mart)
    assert_same_figures(mart, expected_mart)

    remove_source(mart, "site1")
    run_job(mart, TRANSFORM)
    for name, count in re.findall(r"  (\w+): ([0-9,]+) rows, equal", output):
        assert f"{query_value(mart, f'SELECT COUNT(*) FROM {name}'):,}" == count, name
