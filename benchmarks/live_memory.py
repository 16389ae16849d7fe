"""Measures Live Data's memory growth over hours at Cisco's maximum load, on a simulated clock."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

from benchmarks.live import measure_memory_mb
from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.model.ucce.periods import HALF_HOUR
from infomart_assets.simulator.live import SteadyCentre
from infomart_assets.simulator.playback import LiveIdb
from tests.support.live import ClockedEngine
from tests.support.marts import create_mart, query_value
from tests.support.scripted import T0

STEP = 15


@cache
def _get_idb(address, agents, rate):
    return LiveIdb(address, SteadyCentre(T0, rate, agents))


def advance_idb(now, *centre):
    _get_idb(*centre).advance(now)


def run_benchmark(directory: Path, agents=24_000, rate=105, hours=10):
    mart, address = create_mart(directory / "mart"), f"sqlite:///{directory}/idb.db"
    print(f"Live Data's engine: {agents:,} agents, {rate} calls a second")
    # The source is written by another process, whose memory is left out.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as source:
        source.submit(advance_idb, T0, address, agents, rate).result()
        add_idb(mart, "site", address)
        with ClockedEngine(mart) as live:
            for start in range(T0, T0 + hours * 3600, HALF_HOUR):
                memory = []
                for now in range(start + STEP, start + HALF_HOUR + 1, STEP):
                    source.submit(advance_idb, now, address, agents, rate).result()
                    assert not live.advance_to(now).problems
                    memory.append(measure_memory_mb(os.getpid(), with_children=False))
                calls = query_value(mart, "SELECT SUM(CallsOfferedToday) FROM Call_Type_Real_Time")
                print(
                    f"  {(now - T0) / 3600:.1f} h, {calls:,} calls offered:"
                    f" {sum(memory) // len(memory)} MB on average, {max(memory)} at most",
                    flush=True,
                )
