"""Evaluates `mart_commits` until it is idle, stores its events as the daemon does, and prints JSON.

It runs as a script against any checkout on PYTHONPATH, so it imports only the entry point.
"""

import json
import sys
import time

import dagster as dg

from infomart_assets.definitions import defs


def read_row_counts(instance, asset):
    records = instance.fetch_materializations(dg.AssetKey(asset), 10_000, ascending=True).records
    return {
        record.partition_key: record.asset_materialization.metadata[
            "dagster/partition_row_count"
        ].value
        for record in records
    }


def measure_ticks(instance, sensor):
    cursor, tick_seconds, started_cpu = None, [], time.process_time()
    # The cursor's second entry is null once every commit is reported.
    while not cursor or json.loads(cursor)[1] is not None:
        started = time.perf_counter()
        result = sensor.evaluate_tick(dg.build_sensor_context(instance, cursor))
        for event in result.asset_events:
            instance.report_runless_asset_event(event)
        cursor = result.cursor
        tick_seconds.append(time.perf_counter() - started)
    *earlier, last = tick_seconds
    return {
        "seconds": last + sum(max(tick, sensor.minimum_interval_seconds) for tick in earlier),
        "cpu_seconds": time.process_time() - started_cpu,
        "tick_count": len(tick_seconds),
        "longest_tick_seconds": max(tick_seconds),
    }


if __name__ == "__main__":
    with dg.DagsterInstance.get() as dagster_instance:
        figures = measure_ticks(dagster_instance, defs.resolve_sensor_def("mart_commits"))
        figures["partition_count"] = sum(
            len(dagster_instance.get_materialized_partitions(key))
            for key in dagster_instance.all_asset_keys()
        )
        figures["row_counts"] = read_row_counts(dagster_instance, sys.argv[1])
    print(json.dumps(figures))
