"""What repeat tracking adds to a cycle, on a mart whose history fills the whole window."""

import statistics
from datetime import UTC, datetime, timedelta

from benchmarks.aggregation import measure_seconds
from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.simulator.centre import Centre
from resources.windows import DAY
from tests.support.figures import assert_figures_equal, get_figures
from tests.support.growing_idb import GrowingIdb
from tests.support.marts import create_mart, query_value

DAYS = 9
CYCLE_SECONDS = 900
TRACKING_OFF = {"repeat-contacts.window-days": 0, "agg-populate-disable.default": "H_ID_FCR"}
EXPECTED_REPEATS_QUERY = f"""SELECT COUNT(*) FILTER (gap <= {7 * DAY}) FROM (
    SELECT START_TS - LAG(START_TS) OVER (PARTITION BY SOURCE_ADDRESS ORDER BY START_TS) AS gap
    FROM INTERACTION_FACT JOIN INTERACTION_TYPE USING (INTERACTION_TYPE_KEY)
    WHERE INTERACTION_TYPE = 'Inbound')"""


def run_benchmark(directory, calls_per_day=20_000, cycle_count=12):
    first_day = datetime.now(UTC).date() - timedelta(DAYS + 1)
    centre = Centre(calls_per_day * DAYS, DAYS, 1, first_day, repeat_share=0.3)
    idb, now = GrowingIdb(directory, centre), centre.get_day_start(DAYS - 1) + 9 * 3600
    url = f"sqlite:///{idb.advance_to(now)}"
    marts = [
        create_mart(directory / "off", options=TRACKING_OFF),
        create_mart(directory / "on"),
    ]
    for mart in marts:
        add_idb(mart, "site", url)
    first_seconds = [measure_seconds(lambda mart=mart: run_cycle(mart)) for mart in marts]
    seconds = [[], []]
    for cycle in range(cycle_count):
        idb.advance_to(now := now + CYCLE_SECONDS)
        # The order alternates, since the second mart finds the IDB's pages cached.
        for index in (cycle % 2, 1 - cycle % 2):
            seconds[index].append(measure_seconds(lambda mart=marts[index]: run_cycle(mart)))
    assert_figures_equal(*map(get_figures, marts))
    repeat_count = query_value(marts[1], "SELECT SUM(REPEATS) FROM AG2_ID_FCR_YEAR")
    assert repeat_count == query_value(marts[1], EXPECTED_REPEATS_QUERY) > 0
    for label, (off, on) in (
        (f"first cycle, {centre.calls:,} calls", first_seconds),
        ("median 15-minute cycle", map(statistics.median, seconds)),
    ):
        print(
            f"repeat tracking, {label}: off {off:.2f} s, on {on:.2f} s, {on / off - 1:+.0%}",
            flush=True,
        )
