"""A changed option applies to all history that can be rebuilt."""

import time
from datetime import date
from functools import partial

import pytest
from click.testing import CliRunner

from infomart_assets.aggregate.raa import maintenance
from infomart_assets.aggregate.raa.pending_work import Work
from infomart_assets.aggregate.raa.rebuild import Rebuild
from infomart_assets.cli.main import infomart
from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies
from infomart_assets.model.aggregates.options import EXCLUDE_CONSULT
from infomart_assets.model.catalog.catalog import OPTIONS
from infomart_assets.model.catalog.option_effects import find_effect
from infomart_assets.pipeline.jobs.cycle_triggers import find_cycle_reason
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance.maintain import maintain_mart
from infomart_assets.pipeline.maintenance.migrate import migrate_mart
from infomart_assets.runtime.applied_options import has_unapplied_options
from infomart_assets.runtime.job_run import AGGREGATE, TRANSFORM, JobRun
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from infomart_assets.transform.job import transform
from resources.errors import MartError
from resources.options import write_option
from resources.windows import DAY, Window
from tests.support.aggregates import assert_matches_engine
from tests.support.call_tables import Call, load_calls
from tests.support.figures import assert_figures_equal, get_figures
from tests.support.marts import (
    assert_same_contents,
    build_mart,
    create_mart,
    query_rows,
    query_value,
)
from tests.support.reports import get_report_rows, run_report

pytestmark = pytest.mark.slow

THRESHOLDS = "agg-gim-thld-QUEUE-IXN"
MIDNIGHT = 1_772_409_600
"""The start of 2 March 2026 in UTC."""
WAITS = (10, 30, 50, 70)
CALLS = [
    Call(day * 10 + index, MIDNIGHT + day * DAY + 36_000 + index * 600, "Sales", "Ann", wait, 60, 0)
    for day in range(3)
    for index, wait in enumerate(WAITS)
]
DAILY_QUERY = "level=day&from=2026-03-02&to=2026-03-04"


def format_thresholds(seconds):
    return f"5,{seconds},{seconds},5,{seconds},{seconds}"


def edit_options(mart, options):
    """Edits infomart.toml without `option set`, and returns the reopened mart."""
    for name, option_value in options.items():
        write_option(mart.home / "infomart.toml", *name.split(".", 1), str(option_value))
    return Mart(mart.home)


def get_service_levels(mart):
    return get_report_rows(mart, "queue-summary", DAILY_QUERY)["service_level_pct"].to_list()


def get_definition(mart, query=DAILY_QUERY):
    columns = run_report(mart, "queue-summary", query).columns
    return next(column.definition for column in columns if column.name == "service_level_pct")


@pytest.fixture
def loaded_mart(mart):
    load_calls(mart, CALLS, "desk")
    run_cycle(mart)
    return mart


def test_every_option_declares_its_effect():
    assert [str(option) for option in OPTIONS if find_effect(option) is None] == []


def test_a_changed_threshold_rebuilds_history_which_is_provisional_until_then(loaded_mart):
    first_day = "from=2026-03-02&to=2026-03-02"
    assert get_service_levels(loaded_mart) == [25, 25, 25]
    assert get_report_rows(loaded_mart, "queue-summary", first_day)["status"].item() == "final"
    assert find_cycle_reason(loaded_mart) is None

    mart = edit_options(loaded_mart, {f"{THRESHOLDS}.default": format_thresholds(60)})
    assert get_report_rows(mart, "queue-summary", first_day)["status"].item() == "provisional"
    assert "ACCEPTED_THR is 15 s." in get_definition(mart)
    assert find_cycle_reason(mart) == "changed options"

    run_cycle(mart)
    assert get_service_levels(mart) == [75, 75, 75]
    assert get_report_rows(mart, "queue-summary", first_day)["status"].item() == "final"
    assert "ACCEPTED_THR is 60 s." in get_definition(mart)

    arguments = ["--home", str(mart.home), "option", "set", "ucce.service-level-threshold", "40"]
    assert CliRunner().invoke(infomart, arguments).exit_code == 0
    assert query_rows(mart, "SELECT DISTINCT STATUS FROM CTL_FINALITY") == [("provisional",)]


def test_a_threshold_holds_from_its_date_in_the_local_zone(tmp_path):
    """The calls are at 23:00 to 23:30 in Auckland, so the first day is the same as in UTC."""
    mart = create_mart(tmp_path / "mart", "Pacific/Auckland")
    load_calls(mart, [*CALLS, Call(99, MIDNIGHT + 12 * 3600, "Sales", "Ann", 30, 60, 0)], "desk")
    run_cycle(mart)
    mart = edit_options(
        mart,
        {
            f"{THRESHOLDS}.default@2026-03-03": format_thresholds(40),
            f"{THRESHOLDS}.queue:Sales@2026-03-04": format_thresholds(60),
            "gim-etl-media-voice.q-answer-threshold@2026-03-03": 40,
            "gim-etl-queue-Sales.q-answer-threshold@2026-03-04": 5,
            "ucce.service-level-threshold@2026-03-04": 55,
        },
    )
    run_cycle(mart)
    assert get_service_levels(mart) == [25, 60, 75]
    assert_matches_engine(mart, directory=tmp_path)
    assert (
        "ACCEPTED_THR is 15 s; from 2026-03-03 it is 40 s;"
        " from 2026-03-04 it is 40 s (60 s for queue:Sales)."
    ) in get_definition(mart)
    sql = "SELECT ANSWER_THRESHOLD, COUNT(*) FROM MEDIATION_SEGMENT_FACT GROUP BY 1 ORDER BY 1"
    assert query_rows(mart, sql) == [(5, 4), (40, 5), (60, 4)]
    assert query_value(mart, "SELECT SUM(ServiceLevelCalls) FROM Call_Type_Interval") == 1 + 1 + 3
    for name in ("default@2026-13-01", "default@03/04/2026", "default@March"):
        with pytest.raises(MartError, match="YYYY-MM-DD"):
            Mart(mart.home).set_option(THRESHOLDS, name, format_thresholds(20))


def test_reports_state_the_threshold_of_periods_whose_facts_are_purged(loaded_mart):
    days_since_last_call = int(time.time()) // DAY - (MIDNIGHT + 2 * DAY) // DAY
    loaded_mart.set_option("gim-etl", "days-to-keep-gim-facts", str(days_since_last_call))
    maintain_mart(loaded_mart)
    for seconds, expected_level in ((40, 50), (60, 75)):
        mart = edit_options(loaded_mart, {f"{THRESHOLDS}.default": format_thresholds(seconds)})
        run_cycle(mart)
        assert get_service_levels(mart) == [25, 25, expected_level]
    expected_sentence = "ACCEPTED_THR is 15 s; from 2026-03-04 it is 60 s."
    assert expected_sentence in get_definition(mart)
    assert any(
        expected_sentence in note for note in run_report(mart, "queue-summary", DAILY_QUERY).notes
    )
    assert "ACCEPTED_THR is 15 s." in get_definition(mart, "from=2026-03-02&to=2026-03-03")


def test_a_process_with_older_options_leaves_no_stale_figures(loaded_mart):
    """`loaded_mart` keeps the options that it was opened with, and takes the queued work."""
    options = {
        f"{THRESHOLDS}.default": format_thresholds(60),
        "gim-etl-media-voice.q-answer-threshold": 20,
    }
    mart, window = edit_options(loaded_mart, options), Window(0, MIDNIGHT + 400 * DAY)
    with JobRun(mart, AGGREGATE) as job:
        job.transact(partial(transform.apply_options, mart))
        job.transact(partial(maintenance.apply_option_changes, mart))

    def rebuild_aggregates(transaction):
        hierarchies, work = list_enabled_hierarchies(loaded_mart.options), Work(is_backfill=True)
        history = dict.fromkeys(hierarchies, Window(MIDNIGHT, MIDNIGHT + 3 * DAY))
        Rebuild(loaded_mart.options, transaction, work).run(history)
        for hierarchy in hierarchies:
            transaction.complete_work(work.format_stage(hierarchy), window)

    with JobRun(loaded_mart, TRANSFORM) as job:
        for stage in transform.build_stages(loaded_mart):
            transform.process_pending_windows(job, stage)
        job.transact(rebuild_aggregates)
    assert has_unapplied_options(mart)
    run_cycle(mart)
    assert get_service_levels(mart) == [75, 75, 75]
    assert query_value(mart, "SELECT SUM(MET_THRESHOLD_FLAG) FROM MEDIATION_SEGMENT_FACT") == 3


def test_changed_idb_codes_leave_the_figures_of_files_alone(loaded_mart):
    expected_figures = get_figures(loaded_mart)
    expected_keys = query_rows(
        loaded_mart, "SELECT RESOURCE_KEY, RESOURCE_TYPE FROM RESOURCE_ ORDER BY 1"
    )
    codes = {
        "call-inbound": 12,
        "state-connected": 13,
        "device-queue": 5,
        "device-virtual-queue": 3,
    }
    mart = edit_options(loaded_mart, {f"idb-codes.{name}": code for name, code in codes.items()})
    run_cycle(mart)
    assert_figures_equal(get_figures(mart), expected_figures)
    assert (
        query_rows(mart, "SELECT RESOURCE_KEY, RESOURCE_TYPE FROM RESOURCE_ ORDER BY 1")
        == expected_keys
    )


def test_each_stage_ends_with_the_contents_of_a_clean_build(tmp_path):
    url = f"sqlite:///{tmp_path / 'idb.db'}"
    write_idb(url, Centre.from_volume(300, 2, first_day=date(2026, 3, 2)))
    mart, options = build_mart(tmp_path / "mart", url), {}
    for index, changed_options in enumerate(
        (
            {
                "gim-etl.sm-resource-state-priority": "READY,BUSY,NOT_READY,ACW",
                "gim-etl.factor-dnd-into-sm-resource-states": "true",
                "gim-etl-outbound.record-field-37": "account",
                "agg-gim-thld-QUEUE-ABN.default": "3,6,9",
                "agg-gim-thld-AGENT-IXN.default": "60",
                "agg-user-data.key1": "INTERACTION_DESCRIPTOR_KEY",
                "gim-etl.introduced-transfer-threshold": 600,
                "gim-etl-populate.populate-mm-ixnqueue-facts": "true",
                "gim-etl-media-voice.q-answer-threshold": 3,
            },
            {"idb-codes.agent-wrap-up": 14, "idb-codes.device-virtual-queue": 15},
        )
    ):
        options |= changed_options
        clean_mart = build_mart(tmp_path / f"clean{index}", url, options=options)
        with pytest.raises(AssertionError):
            assert_same_contents(mart, clean_mart)
        mart = edit_options(mart, changed_options)
        run_cycle(mart)
        assert_same_contents(mart, clean_mart)


def test_a_format_1_mart_gets_its_current_options_and_former_names(format_1_release, tmp_path):
    home, names_file = tmp_path / "old", tmp_path / "names.csv"
    load_calls(create_mart(tmp_path / "unused"), CALLS, "desk")
    load = ("load", tmp_path / "input", "--format", "calls", "--mapping", tmp_path / "desk.toml")
    names_file.write_text("id,name\nSales,Retail\n")
    format_1_release.run_command(home, "init", "--time-zone", "UTC")
    format_1_release.run_command(home, *load)
    format_1_release.run_command(home, *load, "--names", names_file)
    format_1_release.run_command(home, "run")
    write_option(home / "infomart.toml", THRESHOLDS, "queue:Sales", format_thresholds(60))
    write_option(home / "infomart.toml", "gim-etl-media-voice", "q-answer-threshold", "20")
    migrate_mart(home)
    mart = Mart(home)
    run_cycle(mart)
    assert get_service_levels(mart) == [75, 75, 75]
    assert query_value(mart, "SELECT SUM(MET_THRESHOLD_FLAG) FROM MEDIATION_SEGMENT_FACT") == 3
    assert not has_unapplied_options(mart)


def test_a_feature_that_was_set_by_command_can_be_edited_in_the_file(mart):
    mart.set_feature(EXCLUDE_CONSULT, False)
    mart.set_option(EXCLUDE_CONSULT.section, EXCLUDE_CONSULT.name, "true")
    assert Mart(mart.home).options.get(EXCLUDE_CONSULT)
    assert not edit_options(mart, {str(EXCLUDE_CONSULT): "false"}).options.get(EXCLUDE_CONSULT)
