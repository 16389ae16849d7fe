"""Job_ETLCycle's steps, their failures and the run's tags, in process."""

from datetime import date, timedelta

import dagster as dg
import pytest

from infomart_assets.orchestration.jobs import CYCLE
from infomart_assets.orchestration.run_tags import format_days
from infomart_assets.pipeline.jobs import etl_cycle
from infomart_assets.runtime.job_run import TRANSFORM
from resources.errors import MartError
from resources.windows import DAY
from tests.support.answered_calls import DAYS, add_answered_call, build_four_day_mart
from tests.support.definitions import build_mart_definitions
from tests.support.marts import query_value

STEPS = ["extract", "transform", "intervals", "tasks", "aggregate", "publish"]


def get_step_metadata(result, step):
    (output,) = (event for event in result.events_for_node(step) if event.is_successful_output)
    return {name: entry.value for name, entry in output.step_output_data.metadata.items()}


@pytest.mark.slow
def test_a_failed_step_is_shown_on_its_assets_and_does_not_stop_the_others(tmp_path, monkeypatch):
    idb, mart = build_four_day_mart(tmp_path)
    definitions, instance = build_mart_definitions(mart), dg.DagsterInstance.ephemeral()
    job = definitions.resolve_job_def(CYCLE)

    def list_failed_days(table):
        key = dg.AssetKey(table)
        days = definitions.resolve_asset_graph().get(key).partitions_def
        statuses = instance.get_status_by_partition(key, days.get_partition_keys(), days) or {}
        return [day for day, status in statuses.items() if status and status.value == "FAILED"]

    def fail_transform(_):
        raise MartError("The transform is broken.")

    earlier_row_count = sum(map(len, idb.tables.values()))
    add_answered_call(idb, "late", DAY + 120).write(tmp_path / "idb.db")
    late_row_count = sum(map(len, idb.tables.values())) - earlier_row_count
    with monkeypatch.context() as patch:
        patch.setitem(etl_cycle.JOBS, TRANSFORM, fail_transform)
        result = job.execute_in_process(instance=instance, raise_on_error=False)
    assert [event.step_key for event in result.all_events if event.is_step_start] == STEPS
    assert [event.step_key for event in result.get_step_failure_events()] == ["transform"]
    assert "The transform is broken." in result.failure_data_for_node("transform").error.message
    extracted = get_step_metadata(result, "extract")
    assert extracted["rows used"] == late_row_count and extracted["seconds"] > 0
    assert len(list_failed_days("INTERACTION_FACT")) == 1
    assert list_failed_days("GIDB_G_CALL") == list_failed_days("AG2_QUEUE_DAY") == []

    result = job.execute_in_process(instance=instance)
    assert list_failed_days("INTERACTION_FACT") == list_failed_days("SM_RES_STATE_FACT") == []
    assert query_value(mart, "SELECT SUM(ENTERED) FROM AG2_QUEUE_YEAR") == 5
    assert get_step_metadata(result, "aggregate")["rows written"] > 0
    tags = instance.get_run_by_id(result.run_id).tags
    assert (tags["infomart/restated"], tags["infomart/restated-days"]) == ("true", DAYS[1])

    add_answered_call(idb, "new", 3 * DAY + 120).write(tmp_path / "idb.db")
    tags = instance.get_run_by_id(job.execute_in_process(instance=instance).run_id).tags
    assert tags["infomart/changed-days"] == DAYS[3] and "infomart/restated" not in tags

    add_answered_call(idb, "oldest", 240)
    add_answered_call(idb, "newest", 3 * DAY + 240).write(tmp_path / "idb.db")
    tags = instance.get_run_by_id(job.execute_in_process(instance=instance).run_id).tags
    assert tags["infomart/changed-days"] == f"{DAYS[0]}, {DAYS[3]}"


@pytest.mark.parametrize(
    ("offsets", "expected"),
    [
        ([4, 0, 2, 3], "2026-03-01, 2026-03-03..2026-03-05"),
        (
            range(0, 20, 2),
            "2026-03-01..2026-03-05, 2026-03-07, 2026-03-09, 2026-03-11, 2026-03-13, 2026-03-15,"
            " 2026-03-17, 2026-03-19",
        ),
    ],
)
def test_days_are_formatted_as_at_most_eight_ranges(offsets, expected):
    assert format_days(date(2026, 3, 1) + timedelta(offset) for offset in offsets) == expected
