"""A random day of a queue log, compared with the counts of its generator."""

import random
from collections import Counter

import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.sql import query_frame
from tests.support.files import load_content
from tests.support.marts import create_mart

START_TS = 1_772_442_000


class QueueLogGenerator:
    def __init__(self, seed):
        self.random, self.lines, self.expected_counts = random.Random(seed), [], Counter()

    def generate_call(self, number):
        self.id, self.now, self.was_answered = number, START_TS + 20 * number, False
        self.expected_counts["calls"] += 1
        while self.generate_queue_entry():
            self.now += self.random.choice((0, 0, 1, 8))

    def write_line(self, agent, *fields):
        line = "|".join(map(str, (self.now, self.id, self.queue, agent, *fields)))
        self.lines.append((self.now, line))

    def ring_agent(self, seconds):
        self.now += seconds
        return f"Agent {self.random.randrange(10**6)}"

    def generate_queue_entry(self):
        """Logs one queue entry. Returns whether the caller then enters another queue."""
        self.queue, entered = self.random.choice("PQ"), self.now
        self.write_line("NONE", "ENTERQUEUE", "", "555", 1)
        self.now += self.random.choice((0, 1, 30))
        for _ in range(self.random.choice((0, 0, 1, 3))):
            for agent in (self.ring_agent(15), self.ring_agent(0))[: self.random.choice((1, 2))]:
                self.write_line(agent, "RINGNOANSWER", 15000)
                self.expected_counts["missed"] += 1
            self.now += self.random.choice((0, 1, 5))
        ending = self.random.choice(("CONNECT", "CONNECT", "ABANDON", "EXITWITHKEY", "EXITEMPTY"))
        if ending != "EXITEMPTY" and self.random.random() < 0.5:
            self.write_line(self.ring_agent(6), "RINGCANCELED", 6100)
            self.expected_counts["left ringing"] += ending == "ABANDON"
        wait = self.now - entered
        self.expected_counts.update({"visits": 1, ending: 1, f"{ending} wait": wait})
        if ending == "CONNECT":
            return self.generate_talk(wait)
        self.write_line("NONE", ending, *[7] * (ending == "EXITWITHKEY"), 1, 1, wait)
        self.expected_counts["lost calls"] += ending == "ABANDON" and not self.was_answered
        return ending != "ABANDON" and self.random.random() < 0.5

    def generate_talk(self, wait):
        agent, talk = self.ring_agent(0), self.random.choice((3, 40, 1000))
        self.write_line(agent, "CONNECT", wait, "x", min(wait, 2))
        self.now += talk
        is_transfer = self.random.random() < 0.3
        ending = ("BLINDTRANSFER", 9, "c") if is_transfer else ("COMPLETECALLER",)
        self.write_line(agent, *ending, wait, talk, 1)
        self.expected_counts.update(
            {"talk": talk, "transfers": is_transfer, "taken": not self.was_answered}
        )
        self.was_answered = True
        return is_transfer and self.random.random() < 0.7


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    day, mart = QueueLogGenerator(seed=5), create_mart(tmp_path_factory.mktemp("day") / "mart")
    for number in range(400):
        day.generate_call(number)
    lines = (line for _, line in sorted(day.lines, key=lambda entry: entry[0]))
    assert load_content(mart, "\n".join(lines), "asterisk").rejected == 0
    run_cycle(mart)
    return mart, day.expected_counts


SUMS = {
    "AG2_QUEUE_DAY": {
        "ENTERED": "visits",
        "ACCEPTED": "CONNECT",
        "ACCEPTED_TIME": "CONNECT wait",
        "ABANDONED": "ABANDON",
        "ABANDONED_TIME": "ABANDON wait",
        "ENGAGE_TIME": "talk",
    },
    "AG2_AGENT_DAY": {
        "ACCEPTED": "CONNECT",
        "REJECTED": "missed",
        "ABANDONED_INVITE": "left ringing",
        "ENGAGE_TIME": "talk",
        "TRANSFER_INIT_AGENT": "transfers",
    },
    "AG2_ID_DAY": {"ENTERED": "calls", "ACCEPTED": "taken", "ABANDONED": "lost calls"},
    "Skill_Group_Interval": {
        "RouterCallsOffered": "visits",
        "RouterCallsAnswered": "CONNECT",
        "RouterCallsAbandQ + RouterCallsAbandDequeued": "ABANDON",
    },
    "Call_Type_Interval": {"CallsHandled": "CONNECT", "TotalCallsAband + ShortCalls": "ABANDON"},
}


@pytest.mark.parametrize("table", SUMS)
def test_every_table_matches_the_generated_counts(loaded, table):
    mart, expected_counts = loaded
    sums = ", ".join(f'SUM({sql}) AS "{name}"' for sql, name in SUMS[table].items())
    (actual,) = query_frame(mart, f"SELECT {sums} FROM {table}").to_dicts()
    assert actual == {name: expected_counts[name] for name in actual}
    assert all(actual.values())
