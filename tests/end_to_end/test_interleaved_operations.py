"""Loads, revisions, repeats, renames and option changes, in any order, equal a clean rebuild."""

import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from infomart_assets.mart import Mart
from tests.support.call_tables import generate_calls
from tests.support.cli import invoke_cli
from tests.support.figures import assert_figures_equal, get_figures
from tests.support.marts import create_mart, query_totals
from tests.support.scripted import T0

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

QUEUES, AGENTS = ("q1", "q2"), ("a1", "a2", "a3")
COLUMNS = ("id", "start", "queue", "agent", "wait", "talk")
DEFAULT_THRESHOLD = 15


class Scenario:
    """Applies operations through the command line, and keeps the inputs that should count."""

    def __init__(self, directory, seed, has_ids):
        self.directory, self.generator = directory, random.Random(seed)
        self.columns = COLUMNS if has_ids else COLUMNS[1:]
        self.home = create_mart(directory / "mart").home
        self.current_files, self.loaded_versions = {}, []
        self.names, self.options, self.threshold = {}, {}, DEFAULT_THRESHOLD
        self.mapping = directory / "calls.toml"
        self.mapping.write_text("[columns]\n" + "".join(f'{c} = "{c}"\n' for c in self.columns))

    def write_file(self, name, calls):
        lines = [",".join(self.columns)]
        for call in calls:
            row = call._replace(start=datetime.fromtimestamp(call.start, UTC).isoformat())
            lines.append(",".join(str(getattr(row, column)) for column in self.columns))
        (self.directory / name).write_text("\n".join(lines) + "\n")
        return self.directory / name

    def load_paths(self, *arguments):
        invoke_cli(self.home, "load", *arguments, "--format", "calls", "--mapping", self.mapping)

    def load_version(self, name, calls):
        self.current_files[name] = calls
        self.loaded_versions.append(calls)
        self.load_paths(self.write_file(name, calls))

    def load_new_day(self):
        day_index = len(self.current_files)
        start = T0 + day_index * 86400
        calls = generate_calls(20, (start, start + 7200), QUEUES, AGENTS, self.generator.random())
        self.load_version(f"day-{day_index}.csv", sorted(calls, key=lambda call: call.start))

    def load_revision(self):
        """Removes a call from the middle of a file, and corrects another's agent and talk."""
        name = self.generator.choice(sorted(self.current_files))
        calls = list(self.current_files[name])
        del calls[self.generator.randrange(1, len(calls) - 1)]
        index = self.generator.choice([i for i, call in enumerate(calls) if call.agent])
        agent = self.generator.choice(AGENTS)
        calls[index] = calls[index]._replace(agent=agent, talk=calls[index].talk + 100)
        self.load_version(name, calls)

    def load_copy(self):
        self.load_paths(self.write_file("copy.csv", self.generator.choice(self.loaded_versions)))

    def write_names(self):
        path = self.directory / "names.csv"
        path.write_text("id,name\n" + "".join(f"{k},{v}\n" for k, v in self.names.items()))
        return path

    def rename_resource(self):
        source_id = self.generator.choice((*QUEUES, *AGENTS))
        self.names[source_id] = f"{source_id} as {self.generator.randrange(1000)}"
        self.load_paths(self.directory / "day-0.csv", "--names", self.write_names())

    def set_option(self, name, value):
        self.options[name] = value
        invoke_cli(self.home, "option", "set", name, value)

    def change_threshold(self):
        self.threshold = self.generator.choice((5, 20, 60))
        limits = f"5,{self.threshold},{self.threshold}"
        self.set_option("agg-gim-thld-QUEUE-IXN.queue:q1", f"{limits},{limits}")

    def change_option(self):
        name, values = self.generator.choice(
            (
                ("agg-gim-thld-AGENT-IXN.default", ("0", "100")),
                ("agg-gim-thld-QUEUE-ACC.default", ("10,20,40", "30,60")),
                ("ucce.reporting-interval", ("15", "30")),
            )
        )
        self.set_option(name, self.generator.choice(values))

    def count_queue_totals(self):
        """Counts from the current files alone."""
        counts = {self.names.get(queue, queue): Counter() for queue in QUEUES}
        for call in (call for calls in self.current_files.values() for call in calls):
            threshold = self.threshold if call.queue == "q1" else DEFAULT_THRESHOLD
            counts[self.names.get(call.queue, call.queue)] += Counter(
                ENTERED=1,
                ACCEPTED_THR=int(bool(call.agent) and call.wait <= threshold),
                ENGAGE_TIME=call.talk,
            )
        return counts

    def build_clean_mart(self):
        self.home = create_mart(self.directory / "clean", options=self.options).home
        paths = [self.directory / name for name in self.current_files]
        self.load_paths(*paths, "--names", self.write_names())
        return Mart(self.home)


@pytest.mark.parametrize(("seed", "has_ids"), [(1, True), (2, False)])
def test_any_interleaving_gives_the_figures_of_a_clean_rebuild(tmp_path, seed, has_ids):
    scenario = Scenario(tmp_path, seed, has_ids)
    operations = 2 * [
        scenario.load_new_day,
        scenario.load_revision,
        scenario.load_copy,
        scenario.rename_resource,
        scenario.change_threshold,
        scenario.change_option,
    ]
    scenario.generator.shuffle(operations)
    for operation in (scenario.load_new_day, *operations):
        operation()
    invoke_cli(scenario.home, "run")

    mart = Mart(scenario.home)
    measures = ("ENTERED", "ACCEPTED_THR", "ENGAGE_TIME")
    assert query_totals(mart, "AG2_QUEUE_DAY", measures) == scenario.count_queue_totals()
    assert_figures_equal(get_figures(mart), get_figures(scenario.build_clean_mart()))
