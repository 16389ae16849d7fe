"""Runs cycles until a number of faults are injected, then compares the mart with a rebuild."""

import random
from collections import Counter
from typing import NamedTuple

from benchmarks.chaos.cycle import CONCURRENT_WRITER, DISCONNECT, DISK_FULL, KINDS, Cycle, Fault
from benchmarks.chaos.ending import assert_copies_are_current, assert_equal
from benchmarks.chaos.reader import Reader
from benchmarks.chaos.sites import Sites
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from tests.support.marts import create_mart

_FAULTS_PER_BASELINE = 40
"""Faults between two fault-free cycles, which must succeed and measure a cycle's CPU time."""
_INITIAL_FRACTION = 0.1


class Outcome(NamedTuple):
    faults: Counter
    cycles: int
    reads: Counter
    problems: list


def run_campaign(directory, server, url, fault_count, seed, calls, log=print):
    """Creates the mart in `directory`, with its database at `url`."""
    sites, home = Sites(server, calls, seed), directory / "mart"
    sites.add_sources(mart := create_mart(home, database=url))
    rng, injected, problems, cycles = random.Random(seed), Counter(), [], 0
    pending = _plan_faults(rng, fault_count)

    def run_faulty_cycle(timed_faults):
        nonlocal cycles
        cycles += 1
        sites.advance(_INITIAL_FRACTION + (1 - _INITIAL_FRACTION) * injected.total() / fault_count)
        with Cycle(home, server, sites) as cycle:
            for at, fault in timed_faults:
                if cycle.inject_fault(fault, at):
                    pending.remove(fault)
            problems.extend(cycle.collect_problems())
            injected.update(cycle.injected)
            summary = ", ".join(cycle.injected) or "undisturbed"
            log(f"{injected.total():>4} faults  {cycle.cpu_seconds:4.1f} CPU s  {summary}")
            return cycle.cpu_seconds

    with Reader(mart, url) as reader:
        while pending:
            baseline_seconds, pending_count = run_faulty_cycle([]), len(pending)
            # The first cycle also creates the tables.
            baseline_seconds *= 0.75 if cycles == 1 else 1
            while pending and pending_count - len(pending) < _FAULTS_PER_BASELINE:
                run_faulty_cycle(
                    _schedule_faults(rng, pending[: rng.randint(4, 7)], baseline_seconds)
                )
        run_faulty_cycle([])
    reader.run_checks()
    problems += reader.problems
    sites.add_sources(rebuilt := create_mart(directory / "rebuilt"))
    run_cycle(rebuilt)
    try:
        assert_equal(mart, rebuilt)
        assert_copies_are_current(mart, url)
    except AssertionError as error:
        problems.append(f"In the end: {error}")
    return Outcome(injected, cycles, reader.reads, problems)


def _plan_faults(rng, fault_count):
    """Returns `fault_count` faults, with each kind once in every five."""
    kinds = [kind for _ in range(fault_count) for kind in rng.sample(KINDS, len(KINDS))]
    return [Fault(kind, rng.randrange(10**9)) for kind in kinds[:fault_count]]


def _schedule_faults(rng, faults, baseline_seconds):
    """Returns (CPU seconds, fault) pairs. Faults that end the cycle come after all others."""
    end = rng.uniform(0.15, 1) * baseline_seconds
    time_samplers = {
        CONCURRENT_WRITER: lambda: rng.uniform(0, end / 2),
        # Extraction comes first.
        DISCONNECT: lambda: rng.uniform(0, min(end, 0.4 * baseline_seconds)),
        DISK_FULL: lambda: end - rng.uniform(0, 0.1 * baseline_seconds),
    }
    schedule = [(time_samplers.get(fault.kind, lambda: end)(), fault) for fault in faults]
    return sorted(schedule, key=lambda entry: (entry[0], KINDS.index(entry[1].kind)))
