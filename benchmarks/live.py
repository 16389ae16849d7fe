"""Live Data at Cisco's published ceiling: the delay from a source row's commit to each client."""

import asyncio
import json
import multiprocessing
import re
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import httpx2
import numpy as np
import polars as pl

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.model.core import gidb
from infomart_assets.simulator import names
from infomart_assets.simulator.live import SteadyCentre
from infomart_assets.simulator.playback import LiveIdb
from tests.support.dagster import wait_until
from tests.support.live import run_infomart_live
from tests.support.marts import create_mart

AGENT_ROWS, QUEUE_ROWS = 80, 20
WARM_UP = 420
"""Seconds of calls before the start, enough for memory use to reach a steady state."""


def generate_rows(directory, agents, rate):
    """Writes each second's rows until a `stop` file exists.

    Returns commit times and queue entries.
    """
    start = int(time.time()) - WARM_UP
    steady = SteadyCentre(start, rate, agents, batch_seconds=WARM_UP + 180)
    idb, commits, entries = LiveIdb(f"sqlite:///{directory}/idb.db", steady), {}, []
    written = start
    while not (directory / "stop").exists():
        written = min(int(time.time()), written + 60)
        batch = idb.advance(written)
        commits[written] = time.time()
        if gidb.G_PARTY in batch:
            queued = batch[gidb.G_PARTY].filter(ENDPOINTTYPE=names.CODES.device_queue[0])
            entries.append(queued.select("PARTYGUID", "ENDPOINTDN", "CREATED_TS"))
        if written >= time.time() - 1:
            (directory / "ready").touch()
            time.sleep(1 - time.time() % 1)
    return commits, pl.concat(entries).unique("PARTYGUID", keep="first")


class Listener(asyncio.Protocol):
    """Only records bytes and arrival times, so that parsing takes no CPU from the service."""

    def __init__(self, query):
        self.query, self.chunks = query, []

    def connection_made(self, transport):
        self.transport = transport
        transport.write(
            f"GET /live/events?{self.query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
        )

    def data_received(self, data):
        self.chunks.append((time.time(), data))

    def iter_messages(self):
        ends = np.cumsum([len(data) for _, data in self.chunks])
        for match in re.finditer(rb"data: (.*)\n\n", b"".join(data for _, data in self.chunks)):
            yield self.chunks[np.searchsorted(ends, match.end())][0], json.loads(match[1])


def measure_memory_mb(pid, with_children=True):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(resident[1]) // 1024 + sum(map(measure_memory_mb, children if with_children else ()))


async def run_clients(url, queries, seconds, pid, stop):
    loop, listeners = asyncio.get_running_loop(), []
    for query in queries:
        listeners.append(listener := Listener(query))
        await loop.create_connection(
            lambda protocol=listener: protocol, "127.0.0.1", urlsplit(url).port
        )
    while not all(len(client.chunks) > 2 for client in listeners):
        await asyncio.sleep(1)
    started_at, memory = time.time(), []
    for _ in range(seconds // 60):
        await asyncio.sleep(60)
        memory.append(measure_memory_mb(pid))
    stop()
    await asyncio.sleep(6)
    for listener in listeners:
        listener.transport.close()
    return listeners, started_at, memory


def compute_delays(listeners, started_at, commits, entries):
    """Yields latencies of agent states and queue entries. Asserts that each client counted all."""
    seconds = np.array(sorted(commits))
    committed = np.array([commits[second] for second in seconds])
    today = entries.filter(pl.col("CREATED_TS") >= started_at // 86400 * 86400).sort("CREATED_TS")
    entered = {name: rows["CREATED_TS"].to_list() for (name,), rows in today.group_by("ENDPOINTDN")}
    samples = {"agent states": [], "calls entering queues": []}
    for listener in listeners:
        queues = {}
        for received_at, message in listener.iter_messages():
            for row_kind, key, values in message["rows"]:
                if row_kind == "agents" and "DateTimeLastStateChange" in values:
                    samples["agent states"].append((received_at, values["DateTimeLastStateChange"]))
                if row_kind == "skill_groups" and "RouterCallsOfferedToday" in values:
                    name, before = queues.get(key) or (values["EnterpriseName"], 0)
                    queues[key] = name, (offered := values["RouterCallsOfferedToday"])
                    new = entered.get(name, [])[before:offered]
                    samples["calls entering queues"] += [
                        (received_at, entered_at) for entered_at in new
                    ]
        assert queues and all(
            count == len(entered.get(queue, [])) for queue, count in queues.values()
        )
    for kind, pairs in samples.items():
        received_at, happened = np.array(pairs).T
        written_at = committed[np.searchsorted(seconds, happened)]
        yield kind, (received_at - written_at)[written_at >= started_at]


def is_current(url):
    with httpx2.stream("GET", f"{url}/live/events?centre=*", timeout=120) as stream:
        data = next(line for line in stream.iter_lines() if line.startswith("data: "))
    return not json.loads(data.removeprefix("data: "))["problems"]


def run_benchmark(
    directory: Path, agents=24_000, rate=105, clients=1200, seconds=1800, build_options=None
):
    """`build_options` returns the mart's options from its queue names. Returns the mart."""
    (directory := directory / f"live-{int(time.time())}").mkdir()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    random, number = np.random.default_rng(1), pl.col("n")
    queues = SteadyCentre(0, rate, agents).centre.queues
    users = pl.select(n=pl.int_range(agents)).select(names.format_user_name(number)).to_series()
    groups = pl.select(n=pl.int_range(queues)).select(names.build_queue(number).name).to_series()
    queries = [
        urlencode(
            {
                row_kind: random.choice(
                    candidates.to_numpy(), min(rows, len(candidates)), replace=False
                ).tolist()
                for row_kind, candidates, rows in (
                    ("agents", users, AGENT_ROWS),
                    ("skill_groups", groups, QUEUE_ROWS),
                )
            },
            doseq=True,
        )
        for _ in range(clients)
    ]
    options = build_options(groups.to_list()) if build_options else {}
    mart, stop = create_mart(directory / "mart", options=options), (directory / "stop").touch
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as generator:
        generating = generator.submit(generate_rows, directory, agents, rate)
        try:
            wait_until(lambda: (directory / "ready").exists() or generating.done(), "the generator")
            add_idb(mart, "site", f"sqlite:///{directory}/idb.db")
            with run_infomart_live(mart.home) as (url, service):
                wait_until(lambda: is_current(url), "the service")
                listeners, started_at, memory = asyncio.run(
                    run_clients(url, queries, seconds, service.pid, stop)
                )
        finally:
            stop()
        commits, entries = generating.result()
    write_count = sum(commit_time >= started_at for commit_time in commits.values())
    print(
        f"Live Data: {agents:,} agents, {rate} calls a second, {clients:,} clients of"
        f" {AGENT_ROWS + QUEUE_ROWS} rows, {write_count} writes in {seconds} s"
    )
    for kind, latencies in compute_delays(listeners, started_at, commits, entries):
        median, p99, maximum = np.percentile(latencies, [50, 99, 100])
        print(
            f"  {kind}: median {median:.2f} s, 99th percentile {p99:.2f} s, longest {maximum:.2f} s"
            f" of {len(latencies):,}; {p99 / 3:.2f} of Cisco's 3 s refresh"
        )
    print(f"  megabytes after each minute: {' '.join(map(str, memory))}")
    return mart
