"""A follower's cursor holds back no retention, and the follower still misses nothing."""

import time

import polars as pl
import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance.export import export_changes
from infomart_assets.pipeline.maintenance.maintain import maintain_mart
from resources.control_tables import CTL_AUDIT_CHANGE, CTL_AUDIT_LOG
from resources.windows import DAY
from tests.support.call_tables import Call, load_calls
from tests.support.scripted import T0

pytestmark = pytest.mark.slow


def load_call(mart, day_index):
    load_calls(mart, [Call(day_index, T0 + day_index * DAY, "Sales", "ann", 5, 60, 0)], "calls")
    run_cycle(mart)


def advance_clock(monkeypatch, days):
    later = time.time() + days * DAY
    monkeypatch.setattr(time, "time", lambda: later)


def test_one_export_holds_back_no_history_and_the_next_has_each_change(mart, monkeypatch, caplog):
    mart.set_option("gim-export", "output-format", "parquet")
    mart.set_option("gim-etl", "days-to-keep-discards-and-job-history", "3")
    load_call(mart, 0)
    export_changes(mart)
    for day_index in (1, 2):
        load_call(mart, day_index)
        last_commit = mart.lake.take_snapshot().commit_number
        advance_clock(monkeypatch, 9)
        maintain_mart(mart)
        assert mart.control.read_frame(CTL_AUDIT_LOG)["COMMIT_NUMBER"].min() == last_commit
    changes = mart.control.read_frame(CTL_AUDIT_CHANGE).filter(TABLE_NAME="INTERACTION_FACT")
    assert changes["COMMIT_NUMBER"].n_unique() == 2

    output_directory = export_changes(mart)
    expected_times = [T0 + DAY, T0 + 2 * DAY]
    facts = pl.read_parquet(output_directory / "interaction_fact.parquet")
    ranges = pl.read_parquet(output_directory / "ranges.parquet")
    assert sorted(facts["START_TS"]) == expected_times
    assert sorted(ranges.filter(TABLE_NAME="INTERACTION_FACT")["START_TS"]) == expected_times
    assert export_changes(mart) is None
    assert "purged" not in caplog.text

    load_call(mart, 3)
    mart.set_option("gim-etl", "days-to-keep-gim-facts", "30")
    maintain_mart(mart)
    export_changes(mart)
    assert "purged changes to INTERACTION_FACT" in caplog.text
