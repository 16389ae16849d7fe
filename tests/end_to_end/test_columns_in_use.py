"""Every table, column and value that customers' published queries use is filled on demo data."""

import re

import pytest

from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.orchestration.demo import build_demo
from infomart_assets.pipeline.maintenance.data_checks import list_checks
from infomart_assets.runtime.sql import query_frame
from resources.windows import DAY

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

_USAGE_COUNT_PATTERN = r"\s*\d+/\d+"
ALWAYS_ZERO = {
    # STATUS flags source anomalies, and the demo data has none.
    "INTERACTION_FACT.STATUS",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return build_demo(tmp_path_factory.mktemp("demo") / "mart", 12_000, 3, print)


@pytest.fixture(scope="module")
def reference(samples):
    return (samples.parent / "reference" / "columns-in-use.md").read_text()


@pytest.fixture(scope="module")
def columns(reference):
    columns_by_table = {}
    for table, list_text in re.findall(r"^- \*\*(\w+)\*\* \(.*?\): (.*)$", reference, re.M):
        names = re.split(r"[;,] ", re.sub(_USAGE_COUNT_PATTERN, "", list_text))
        columns_by_table[re.sub(r"^AG_(\w+)", r"AG2_\1_DAY", table)] = [
            column
            for name in names
            for column in (
                [name.replace("1..9", str(n)) for n in range(1, 10)] if ".." in name else [name]
            )
        ]
    assert len(columns_by_table) > 40
    return columns_by_table


def test_every_column_is_filled(demo, columns):
    unfilled = set()
    for table, names in columns.items():
        count_expressions = (
            f"COUNT_IF(CAST({name} AS TEXT) NOT IN ('0', '-1', '-2')) AS {name}" for name in names
        )
        counts = query_frame(demo, f"SELECT {', '.join(count_expressions)} FROM {table}").row(
            0, named=True
        )
        unfilled |= {f"{table}.{name}" for name, count in counts.items() if not count}
    assert unfilled == ALWAYS_ZERO, " ".join(sorted(unfilled))


def test_every_display_value_exists(demo, reference, columns):
    missing_values = []
    for column, list_text in re.findall(r"^- ([A-Z_]+): (.*)$", reference, re.M):
        dimensions = [table for table, names in columns.items() if column in names]
        selects = (f"SELECT DISTINCT CAST({column} AS TEXT) FROM {table}" for table in dimensions)
        stored_values = set(query_frame(demo, " UNION ".join(selects)).to_series())
        missing_values += [
            f"{column}={value}"
            for value in re.findall("`(.*?)`", list_text)
            if value not in stored_values
        ]
    # One site hard-codes a key whose meaning is not published.
    assert missing_values == ["RESOURCE_STATE_KEY=13"]


def test_every_key_has_its_row_and_the_levels_agree(demo):
    snapshot = demo.lake.take_snapshot()
    window = snapshot.get_extent(INTERACTION_FACT).expand_by(2 * DAY)
    faults = {
        f"{check.table.name} {check.name}": violations
        for check in list_checks(demo.options)
        if (violations := check.find_violations(snapshot, window))
    }
    assert faults == {}
