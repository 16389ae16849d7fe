"""Seeded random calls, as a CSV table to load and as values to compute expected results from."""

import csv
import io
import random
from datetime import UTC, datetime
from typing import NamedTuple

from tests.support.files import load_content


class Call(NamedTuple):
    id: int
    start: int
    queue: str
    agent: str
    """Empty if the call was abandoned."""
    wait: int
    talk: int
    hold: int


def generate_calls(count, window, queues, agents, seed=1):
    rng, calls = random.Random(seed), []
    for number in range(count):
        agent = rng.choice(agents) if rng.random() < 0.85 else ""
        talk, hold = (rng.randint(1, 300), rng.choice((0, 0, 20))) if agent else (0, 0)
        start, wait = rng.randrange(*window), int(rng.lognormvariate(3, 1.3))
        calls.append(Call(number, start, rng.choice(queues), agent, wait, talk, hold))
    return calls


def load_calls(mart, calls, source, durations=("wait", "talk")):
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow([*Call._fields, "outcome"])
    for call in calls:
        start = datetime.fromtimestamp(call.start, UTC).isoformat()
        writer.writerow([*call._replace(start=start), "yes" if call.agent else "no"])
    fields = ("id", "start", "queue", "agent", "outcome", *durations)
    columns = "".join(f'{field} = "{field}"\n' for field in fields)
    mapping = mart.home.parent / f"{source}.toml"
    mapping.write_text(f'[columns]\n{columns}[outcomes]\nanswered = ["yes"]\nabandoned = ["no"]\n')
    assert load_content(mart, table.getvalue(), "calls", mapping_path=mapping).used == len(calls)
