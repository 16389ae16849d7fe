"""Files that the format 1 release loaded count once when they are loaded again."""

import pytest

from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.jobs.source_removal import remove_file
from infomart_assets.pipeline.maintenance.migrate import migrate_mart
from infomart_assets.runtime.ingest_writer import RowCounts
from tests.support.contents import find_tables_containing
from tests.support.file_exports import (
    create_calls,
    describe_calls,
    get_calls,
    write_calls,
    write_mapping,
)
from tests.support.marts import query_rows

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

ID_SETTINGS = {"ids": 'id = "id"', "callers": 'id = ["caller", "start"]', "none": ""}


def test_files_count_once_and_ids_lose_their_numbers(format_1_release, tmp_path):
    home = tmp_path / "mart"
    mappings = {
        name: write_mapping(tmp_path / f"{name}.toml", id_setting)
        for name, id_setting in ID_SETTINGS.items()
    }
    plain_calls = {name: create_calls(range(5), 7 * len(name), name) for name in mappings}
    masked_calls = {name: create_calls(range(20, 25), 7 * len(name), name) for name in mappings}

    def load_with_release(name, *paths):
        arguments = ("--format", "calls", "--mapping", mappings[name])
        format_1_release.run_command(home, "load", *paths, *arguments)

    format_1_release.run_command(home, "init", "--time-zone", "UTC")
    uncorrected_calls = [call._replace(talk=1) for call in plain_calls["ids"]]
    uncorrected_path = write_calls(tmp_path / "uncorrected.csv", uncorrected_calls)
    for name, calls in plain_calls.items():
        earlier_paths = [uncorrected_path] if name == "ids" else []
        load_with_release(name, *earlier_paths, write_calls(tmp_path / f"{name}.csv", calls))
    forgotten_number = plain_calls["callers"][2].caller
    format_1_release.run_command(home, "forget", forgotten_number, "--yes")
    format_1_release.run_command(home, "option", "set", "infomart.masked-caller-digits", "4")
    del masked_calls["ids"]
    for name, calls in masked_calls.items():
        load_with_release(name, write_calls(tmp_path / f"masked-{name}.csv", calls))
    ids_query = "SELECT INTERACTION_ID, START_TS FROM INTERACTION_FACT ORDER BY 1"
    released_ids = query_rows(Mart(home, migrating=True), ids_query)

    migrate_mart(home)
    mart = Mart(home)
    mart.lake.vacuum_expired_files(grace_seconds=0)
    assert find_tables_containing(mart, forgotten_number) == set()
    assert find_tables_containing(mart, masked_calls["callers"][0].caller) == set()
    old_copy = write_calls(tmp_path / "old copy.csv", uncorrected_calls)
    ((_, row_counts),) = load_files(mart, [old_copy], "calls", mappings["ids"])
    assert row_counts == RowCounts(repeated=5)
    for name, mapping in mappings.items():
        calls = plain_calls[name] + masked_calls.get(name, [])
        paths = [*tmp_path.glob(f"*{name}.csv"), write_calls(tmp_path / "all.txt", calls)]
        list(load_files(mart, paths, "calls", mapping))
    run_cycle(mart)
    assert query_rows(mart, ids_query) == released_ids

    remove_file(mart, "none", "all.txt")
    del plain_calls["none"][2]
    path = write_calls(tmp_path / "none.csv", plain_calls["none"])
    list(load_files(mart, [path], "calls", mappings["none"]))
    all_calls = [c for calls in (*plain_calls.values(), *masked_calls.values()) for c in calls]
    assert get_calls(mart) == describe_calls(all_calls)
