"""Gap detection from call counts, for a source without data sessions."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from infomart_assets.aggregate.finality.gap_detection import detect_gaps
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.model.core.gidb import G_CALL
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.job_run import MAINTAIN, JobRun
from infomart_assets.runtime.purge import purge_table
from infomart_assets.serving.status.summary import get_status
from tests.support.marts import query_rows

PARIS = ZoneInfo("Europe/Paris")
MONDAY = datetime(2026, 3, 16, tzinfo=PARIS)
"""Daylight saving time starts on the second Sunday after this date."""


def find_gaps(calls, missing=(), weeks=4):
    """Returns the gaps of a centre with `calls` per quarter-hour on weekdays from 08:00
    to 18:00.
    """
    slots = [MONDAY + timedelta(minutes=15 * n) for n in range(weeks * 7 * 96)]
    busy = [
        int(slot.timestamp())
        for slot in slots
        if slot.weekday() < 5 and 8 <= slot.hour < 18 and not f"{slot:%m-%d %H}".startswith(missing)
    ]
    gaps = detect_gaps(pl.DataFrame({"START_TS": busy, "CALLS": calls}), PARIS)
    return [tuple(f"{datetime.fromtimestamp(ts, PARIS):%m-%d %H:%M}" for ts in gap) for gap in gaps]


@pytest.mark.parametrize(
    ("calls", "missing", "expected"),
    [
        (50, (), []),
        (1, ("03-17",), [("03-17 00:00", "03-18 00:00")]),
        (5, ("03-31 10",), [("03-31 10:00", "03-31 11:00")]),
        (4, ("03-31 10",), []),
        (1, ("04-03",), [("04-03 00:00", "04-06 00:00")]),
    ],
)
def test_nights_and_weekends_are_quiet_and_what_is_unusual_is_a_gap(calls, missing, expected):
    assert find_gaps(calls, missing) == expected


def test_a_day_between_two_files_is_a_gap_until_it_is_loaded(samples, mart, tmp_path):
    header, *lines = (samples / "anonymous-bank" / "1999-01.txt").read_text().splitlines()[:3000]
    lines = [line for line in lines if "PHANTOM" not in line]

    def load_days(*days):
        path = tmp_path / f"{days[0]}.txt"
        selected = [[line for line in lines if f"\t9901{day}\t" in line][:20] for day in days]
        path.write_text("\n".join([header, *(line for day in selected for line in day)]))
        list(load_files(mart, [path], "anonymous-bank"))
        run_cycle(mart)
        return [
            (gap["from"][:13], gap["to"][:13], gap["reason"]) for gap in get_status(mart)["gaps"]
        ]

    assert load_days("03", "05") == [("1999-01-04T00", "1999-01-05T00", "no calls")]
    noon = "SELECT STATUS, REASON FROM INTERVAL_STATUS WHERE DATE_TIME_KEY = 915451200"
    assert query_rows(mart, noon) == [("final with gap", "source anonymous-bank: no calls")]
    assert load_days("04") == []
    assert query_rows(mart, noon) == [("final", None)]

    with JobRun(mart, MAINTAIN) as job:
        job.transact(lambda transaction: purge_table(transaction, G_CALL, 915_494_400))
    assert load_days("07") == [("1999-01-06T00", "1999-01-07T00", "no calls")]
    assert query_rows(mart, "SELECT SUM(CALLS) FROM STG_CALL_COUNT") == [(80,)]
