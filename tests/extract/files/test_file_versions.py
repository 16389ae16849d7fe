"""A call table source depends on its files' versions, not on how often each is loaded."""

import gzip
import os
import random

import pytest
from click.testing import CliRunner

from infomart_assets.cli.main import infomart
from infomart_assets.extract.files import inputs
from infomart_assets.extract.files.readers import text_files
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.pipeline.jobs.source_removal import remove_file
from infomart_assets.pipeline.maintenance.forget import erase_value
from infomart_assets.runtime.ingest_writer import RowCounts
from infomart_assets.runtime.job_run import EXTRACT
from resources.errors import MartError
from resources.windows import DAY
from tests.support.cli import invoke_cli
from tests.support.contents import find_tables_containing
from tests.support.file_exports import (
    Exports,
    create_calls,
    write_calls,
    write_file,
    write_mapping,
)
from tests.support.marts import query_rows, query_totals, query_value

pytestmark = pytest.mark.slow

CALLS = create_calls(range(10))
CORRECTED_CALLS = [call._replace(talk=2 * call.talk) for call in CALLS]
with_and_without_ids = pytest.mark.parametrize("id_setting", ['id = "id"', ""], ids=["id", "no id"])


@with_and_without_ids
def test_a_directory_with_an_export_and_its_correction_gives_the_correction(mart, id_setting):
    exports = Exports(mart, id_setting=id_setting)
    write_calls(exports.directory / "march.csv", CALLS)
    write_calls(exports.directory / "march-corrected.csv", CORRECTED_CALLS)
    arguments = ["load", exports.directory, "--format", "calls", "--mapping", exports.mapping]
    for _ in range(3):
        result = CliRunner().invoke(infomart, ["--home", *map(str, (mart.home, *arguments))])
        assert result.exit_code == 0, result.output
        assert query_totals(mart, "AG2_QUEUE_DAY", ["ENGAGE_TIME"]) == {
            "Sales": {"ENGAGE_TIME": 2090}
        }


@pytest.mark.parametrize("method", ["directory", "wildcard", "watch"])
def test_a_correction_follows_its_export_at_equal_modification_times(mart, method):
    exports = Exports(mart, is_watched=method == "watch")
    paths = [
        write_calls(exports.directory / name, calls)
        for name, calls in (("march-corrected.csv", CORRECTED_CALLS), ("march.csv", CALLS))
    ]
    for path in paths:
        os.utime(path, (0, CALLS[0].start))
    if method == "watch":
        run_job(Mart(mart.home), EXTRACT)
    else:
        arguments = paths if method == "wildcard" else [exports.directory]
        invoke_cli(mart.home, "load", *arguments, "--format=calls", "--mapping", exports.mapping)
    exports.assert_calls(CORRECTED_CALLS)


def test_without_ids_and_callers_the_agent_identifies_a_corrected_call(mart):
    exports = Exports(mart, id_setting="", omitted_columns=["caller"])
    exports.load("a.csv", CALLS)
    exports.load("b.csv", CORRECTED_CALLS)
    exports.assert_calls(CORRECTED_CALLS)

    calls_with_one_start = [
        call._replace(start=CALLS[0].start + DAY, agent=f"Agent {call.id % 5}") for call in CALLS
    ]
    exports.load("morning.csv", calls_with_one_start[:5])
    exports.load("evening.csv", calls_with_one_start[5:])
    exports.assert_calls(CORRECTED_CALLS + calls_with_one_start)


@pytest.mark.parametrize(
    ("omitted_columns", "call_count", "offset", "changes"),
    [
        (["caller"], 1, 7200, {"talk": 33}),
        (["caller"], 2, 7200, {}),
        (["caller"], 3, 0, {"queue": "Help", "agent": "Bo"}),
        ([], 2, 7200, {"talk": 33}),
    ],
)
def test_exports_whose_ids_restart_add_up_without_distinct_callers(
    mart, omitted_columns, call_count, offset, changes
):
    exports = Exports(mart, omitted_columns=omitted_columns)
    calls = [call._replace(talk=100) for call in CALLS[:call_count]]
    other_calls = [call._replace(start=call.start + offset, **changes) for call in calls]
    exports.load("export.csv", calls)
    exports.load("export.csv", other_calls)
    exports.assert_calls(calls + other_calls)


@pytest.mark.parametrize("changes", [{"queue": "Help"}, {"agent": "Bo"}])
def test_a_column_corrected_in_every_row_adds_no_call(mart, changes):
    exports = Exports(mart, omitted_columns=["caller"])
    exports.load("export.csv", CALLS)
    revised_calls = [call._replace(**changes) for call in CALLS]
    exports.load("export.csv", revised_calls)
    exports.assert_calls(revised_calls)
    shifted_calls = [call._replace(start=call.start + 3600) for call in revised_calls]
    exports.load("export.csv", shifted_calls)
    exports.assert_calls(shifted_calls)


@pytest.mark.parametrize("correction_name", ["a.csv", "b.csv"])
def test_an_old_copy_in_any_spelling_does_not_undo_a_correction(mart, correction_name):
    exports = Exports(mart)
    exports.load("a.csv", CALLS)
    content = (exports.directory / "a.csv").read_bytes()
    exports.load(correction_name, CORRECTED_CALLS)
    assert exports.load("a.csv", CALLS) == RowCounts(repeated=10)
    assert exports.load("sorted.csv", CALLS[::-1]) == RowCounts(repeated=10)
    (path := exports.directory / "a.gz").write_bytes(
        gzip.compress(content.replace(b",", b";") + b"Total;10\n")
    )
    list(load_files(mart, [path], "calls", exports.mapping))
    exports.assert_calls(CORRECTED_CALLS)


@with_and_without_ids
def test_a_file_that_grows_does_not_undo_another_files_correction(mart, id_setting):
    exports, later_calls = Exports(mart, id_setting=id_setting), create_calls(range(10, 40))
    exports.load("a.csv", CALLS)
    exports.load("b.csv", CORRECTED_CALLS)
    assert exports.load("a.csv", CALLS + later_calls) == RowCounts(used=30, repeated=10)
    exports.assert_calls(CORRECTED_CALLS + later_calls)
    assert remove_file(mart, "calls", "a.csv") == 40
    exports.assert_calls(CORRECTED_CALLS)


@pytest.mark.parametrize(("id_setting", "is_watched"), [('id = "id"', False), ("", True)])
def test_a_revision_replaces_its_file_over_the_time_that_it_covers(mart, id_setting, is_watched):
    exports = Exports(mart, is_watched, id_setting=id_setting)
    exports.load("a.csv", CALLS)
    run_cycle(mart)
    revised_calls = [call._replace(agent="Bo") for call in CALLS[1:4] + CALLS[6:9]]
    exports.load("a.csv", revised_calls)
    exports.load("old copy.csv", CALLS)
    run_cycle(mart)
    assert query_totals(mart, "AG2_AGENT_DAY", ["ACCEPTED"]) == {
        "Ann": {"ACCEPTED": 2},
        "Bo": {"ACCEPTED": 6},
    }


@pytest.mark.parametrize("omitted_columns", [(), ("caller",)])
@pytest.mark.parametrize("removed_index", [1, 7])
def test_a_revision_may_number_its_rows_anew(mart, omitted_columns, removed_index):
    exports = Exports(mart, omitted_columns=omitted_columns)
    exports.load("a.csv", CALLS)
    kept_calls = CALLS[:removed_index] + CALLS[removed_index + 2 :]
    exports.load("a.csv", [call._replace(id=index) for index, call in enumerate(kept_calls)])
    exports.assert_calls(kept_calls)


def test_a_revision_leaves_the_calls_that_another_file_holds(mart):
    exports = Exports(mart, id_setting="")
    exports.load("day.csv", CALLS)
    exports.load("part.csv", CALLS[:5])
    exports.load("day.csv", CALLS[:4] + CALLS[6:])
    exports.assert_calls(CALLS[:5] + CALLS[6:])
    remove_file(mart, "calls", "part.csv")
    exports.assert_calls(CALLS[:4] + CALLS[6:])


@with_and_without_ids
def test_exports_of_other_days_hours_and_queues_under_one_name_add_up(mart, id_setting):
    exports = Exports(mart, id_setting=id_setting)
    other_queue_calls = [c._replace(queue="Help", caller=f"2125550{c.talk}") for c in CALLS]
    parts = [CALLS, create_calls(range(10), DAY), create_calls(range(10), 3600), other_queue_calls]
    for calls in parts:
        exports.load("export.csv", calls)
    exports.load("export.csv", parts[2][:3] + parts[2][4:])
    exports.assert_calls([call for calls in parts for call in calls if call != parts[2][3]])


@pytest.mark.parametrize("day_count", [2, 7])
def test_a_rolling_export_keeps_the_days_that_have_left_it(mart, day_count):
    exports = Exports(mart, id_setting="")
    calls = [call for day in range(day_count + 1) for call in create_calls(range(3), day * DAY)]
    exports.load("recent.csv", calls[:-3])
    exports.load("recent.csv", calls[3:])
    del calls[4]
    exports.load("recent.csv", calls[3:])
    exports.assert_calls(calls)


def test_identical_rows_without_ids_all_count_and_are_repeats_in_a_second_file(mart):
    exports = Exports(mart, id_setting="")
    abandons = 6 * [CALLS[0]._replace(agent="", caller="", talk=0)]
    assert exports.load("a.csv", abandons) == RowCounts(used=6)
    assert exports.load("b.csv", [*abandons, CALLS[1]]) == RowCounts(used=1, repeated=6)
    exports.assert_calls([*abandons, CALLS[1]])


@pytest.mark.parametrize("omitted_columns", [(), ("caller",)])
def test_different_calls_under_the_same_ids_all_count(mart, omitted_columns):
    exports = Exports(mart, omitted_columns=omitted_columns)
    other_calls = create_calls(range(10), 1800, "Help")
    paths = [
        write_calls(exports.directory / name, calls)
        for name, calls in (("a.csv", CALLS), ("b.csv", other_calls))
    ]
    list(load_files(mart, paths, "calls", exports.mapping))
    exports.assert_calls(CALLS + other_calls)
    other_calls[3] = other_calls[3]._replace(start=other_calls[3].start + 1, talk=7)
    assert exports.load("correction.csv", [other_calls[3]]) == RowCounts(used=1)
    remove_file(mart, "calls", "a.csv")
    exports.assert_calls(other_calls)


def test_a_renamed_mapping_fills_the_same_source_unless_another_is_named(mart, tmp_path):
    exports = Exports(mart)
    exports.load("a.csv", CALLS)
    exports.mapping = write_mapping(tmp_path / "copy.toml")
    assert exports.load("a.csv", CALLS) == RowCounts(repeated=10)
    exports.load("b.csv", next_day_calls := create_calls(range(10), DAY))
    exports.mapping = write_mapping(tmp_path / "mended.toml", id_setting="")
    exports.load("a.csv", CALLS[:4] + CALLS[5:])
    exports.assert_calls(CALLS[:4] + CALLS[5:] + next_day_calls)
    assert query_rows(mart, "SELECT NAME FROM CTL_DS") == [("calls",)]

    exports.mapping = write_mapping(tmp_path / "north.toml")
    exports.load("a.csv", create_calls(range(10), 30))
    with pytest.raises(MartError, match="--source calls"):
        exports.load("b.csv", next_day_calls)
    assert exports.load("b.csv", next_day_calls, source="south") == RowCounts(used=10)
    assert query_value(mart, "SELECT COUNT(*) FROM CTL_DS") == 3


def test_a_revision_under_a_renamed_mapping_fills_the_same_source(mart, tmp_path):
    exports = Exports(mart)
    exports.load("a.csv", CALLS)
    exports.mapping = write_mapping(tmp_path / "copy.toml")
    exports.load("a.csv", CORRECTED_CALLS)
    exports.assert_calls(CORRECTED_CALLS)


def test_mappings_that_divide_a_file_fill_separate_sources(mart, tmp_path):
    exports, calls = Exports(mart), CALLS + create_calls(range(10, 20), queue="Help")
    for queue in ("Sales", "Help"):
        exports.mapping = write_mapping(
            tmp_path / f"{queue}.toml", header=f'only.queue = ["{queue}"]'
        )
        assert exports.load("a.csv", calls) == RowCounts(used=10, ignored=10)
    exports.assert_calls(calls)


def test_a_corrected_mapping_keeps_a_correction_ahead_of_the_file_that_it_corrects(mart):
    exports = Exports(mart, omitted_columns=["agent"])
    exports.load("a.csv", CALLS)
    exports.load("b.csv", CORRECTED_CALLS)
    write_mapping(exports.mapping)
    exports.load("b.csv", CORRECTED_CALLS)
    exports.load("a.csv", CALLS)
    exports.assert_calls(CORRECTED_CALLS)


def test_a_removed_copy_leaves_its_original_and_a_removed_file_can_be_loaded_again(mart):
    exports = Exports(mart)
    exports.load("a.csv", CALLS)
    exports.load("copy.csv", CALLS)
    assert remove_file(mart, "calls", str(exports.directory / "a.csv")) == 0
    exports.assert_calls(CALLS)
    exports.load("copy.csv", CORRECTED_CALLS)
    assert remove_file(mart, "calls", str(exports.directory / "copy.csv")) == 10
    exports.assert_calls([])
    assert exports.load("a.csv", CALLS) == RowCounts(used=10)


def test_a_dry_run_names_the_old_copy_that_is_removed_with_a_revised_file(mart):
    exports = Exports(mart)
    for name, calls in (("a.csv", CALLS), ("a.csv", CORRECTED_CALLS), ("old.csv", CALLS)):
        exports.load(name, calls)
    output = invoke_cli(mart.home, "source", "remove", "calls", "--file=a.csv", "--dry-run")
    old_path = exports.directory / "old.csv"
    assert output == f"Would remove a.csv and its 10 records, and its earlier version {old_path}.\n"


def test_a_load_that_stops_at_a_limit_stores_nothing(mart, monkeypatch):
    monkeypatch.setattr(text_files, "CHUNK_CHARACTERS", 100)
    monkeypatch.setattr(inputs, "_BATCH_ROWS", 1)
    monkeypatch.setattr(inputs, "_MAX_BUFFERED_BYTES", 0)
    exports = Exports(mart)
    good_path = write_calls(exports.directory / "a.csv", CALLS[:4])
    text = write_calls(exports.directory / "b.csv", create_calls(range(10, 200))).read_text()
    bad_path = write_file(exports.directory / "b.csv", text + "x" * 1_000_001 + "\n")
    with pytest.raises(MartError, match=r"b\.csv has a line of over"):
        list(load_files(mart, [good_path, bad_path], "calls", exports.mapping))
    exports.assert_calls([])
    exports.load("a.csv", CALLS[:4])
    exports.assert_calls(CALLS[:4])


@pytest.mark.parametrize("id_setting", ['id = ["caller", "start"]', ""], ids=["caller", "no id"])
def test_an_id_keeps_no_number_and_survives_masking_and_forgetting(mart, id_setting):
    exports = Exports(mart, id_setting=id_setting)
    exports.load("a.csv", CALLS[:3])
    run_cycle(mart)
    assert not query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL WHERE CALLID LIKE '%/101'")
    erase_value(mart, CALLS[1].caller)
    assert find_tables_containing(mart, CALLS[1].caller) == set()
    mart.set_option("infomart", "masked-caller-digits", "4")
    assert exports.load("b.csv", CALLS).read == 10
    run_cycle(Mart(mart.home))
    assert (
        find_tables_containing(mart, CALLS[1].caller)
        == find_tables_containing(mart, CALLS[8].caller)
        == set()
    )
    exports.assert_calls(CALLS)


@pytest.mark.parametrize(("seed", "id_setting"), [(1, 'id = "id"'), (2, "")])
def test_any_sequence_of_loads_revisions_and_repeats_equals_a_model(mart, seed, id_setting):
    generator, exports = random.Random(seed), Exports(mart, id_setting=id_setting)
    calls_by_day, name_by_day, versions = {}, {}, []

    def load_version(day, calls):
        # The model: a version that is new replaces its day's calls between its first and last.
        if calls not in versions:
            versions.append(calls)
            earlier_calls = calls_by_day.get(day, [])
            calls_by_day[day] = [
                *(call for call in earlier_calls if call.start < calls[0].start),
                *calls,
                *(call for call in earlier_calls if call.start > calls[-1].start),
            ]
        exports.load(name_by_day[day], calls)

    def load_new_day():
        name_by_day[day := len(calls_by_day)] = generator.choice(["a.csv", "b.csv"])
        load_version(day, create_calls(range(12), day * DAY))

    def load_revision():
        calls = calls_by_day[day := generator.randrange(len(calls_by_day))]
        calls = calls[generator.randrange(3) : len(calls) - generator.randrange(3)]
        del calls[generator.randrange(len(calls))]
        index = generator.randrange(len(calls))
        calls[index] = calls[index]._replace(agent=generator.choice(["Bo", "Cy"]))
        added_calls = create_calls([calls_by_day[day][-1].id + 1], day * DAY)
        load_version(day, calls + generator.choice([[], added_calls]))

    def load_repeat():
        exports.load(generator.choice(["a.csv", "b.csv", "copy.csv"]), generator.choice(versions))

    load_new_day()
    operations = [load_new_day, *4 * [load_revision], *3 * [load_repeat]]
    for operation in generator.sample(operations, len(operations)):
        operation()
        exports.assert_calls([call for calls in calls_by_day.values() for call in calls])
