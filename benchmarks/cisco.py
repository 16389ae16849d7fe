"""From a scripted Cisco HDS to all aggregates, beside merely copying its tables."""

from benchmarks import pipeline
from infomart_assets.mart import Mart
from tests.support.hds import assert_hds_figures, script_hds, write_hds

DEFAULT_CALL_COUNT = 400_000
_START_TS, _SECONDS = 1_772_496_000, 4 * 86_400


def run_benchmark(directory, call_count=DEFAULT_CALL_COUNT, seed=11):
    tables, expected = script_hds(call_count, _START_TS, _SECONDS, seed)
    path, table_names = write_hds(directory / "hds.db", tables), [f"t_{name}" for name in tables]
    print(f"{call_count:,} calls in {sum(map(len, tables.values())):,} rows", flush=True)
    del tables
    pipeline.run_benchmark(directory / "mart", f"sqlite:///{path}", table_names, "cisco-ucce")
    assert_hds_figures(Mart(directory / "mart"), expected)
