"""The lake's files and Delta logs, as readers such as Trino and Spark require them."""

import shutil
from datetime import UTC

import polars as pl
import pyarrow.parquet
import pytest
from deltalake import DeltaTable

from infomart_assets.mart import Mart
from infomart_assets.pipeline.maintenance import maintain
from tests.support.cli import invoke_cli
from tests.support.marts import query_rows

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]


def list_codecs(mart):
    return {
        pyarrow.parquet.read_metadata(mart.lake.get_address(file))
        .row_group(0)
        .column(0)
        .compression
        for file in mart.lake.list_current_files()
    }


def read_tables(mart):
    snapshot = mart.lake.take_snapshot()
    return {
        table.name: sorted(snapshot.scan(table).collect().hash_rows())
        for table in mart.catalog.tables.values()
        if table.name != "DATE_TIME"
    }


def get_reader_version(mart, name):
    return DeltaTable(mart.lake.root / name).protocol().min_reader_version


def test_a_format_1_lake_becomes_readable_by_older_readers(
    format_1_release, sample_idb, tmp_path, monkeypatch
):
    home, idb = tmp_path / "mart", sample_idb("one-site")
    format_1_release.run_command(home, "init", "--time-zone", "Europe/Paris")
    format_1_release.run_command(home, "source", "add", "site", f"sqlite:///{idb}")
    format_1_release.run_command(home, "run")
    invoke_cli(home, "migrate")
    mart = Mart(home)
    assert list_codecs(mart) - {"ZSTD"}
    expected_tables = read_tables(mart)

    monkeypatch.setattr(maintain, "_RECOMPRESSED_FILES_PER_COMMIT", 1)
    maintain.maintain_mart(mart)
    assert list_codecs(mart) == {"ZSTD"}
    assert read_tables(mart) == expected_tables
    assert pl.read_delta(str(mart.lake.root / "INTERACTION_FACT")).height == len(
        expected_tables["INTERACTION_FACT"]
    )
    files = mart.lake.list_current_files()
    maintain.maintain_mart(mart)
    assert mart.lake.list_current_files() == files

    assert get_reader_version(mart, "RESOURCE_") == 3
    names = ("RESOURCE_", "GIDB_G_CALL", "INTERACTION_FACT", "DATE_TIME")
    for name in names:
        shutil.rmtree(mart.lake.root / name / "_delta_log")
    invoke_cli(home, "repair")
    assert [get_reader_version(mart, name) for name in names] == [1, 1, 1, 3]
    instants = pl.read_delta(str(mart.lake.root / "GIDB_G_CALL"))["CREATED"].sort()
    stored_times = query_rows(mart, "SELECT CREATED FROM GIDB_G_CALL ORDER BY 1")
    assert instants.to_list() == [time.replace(tzinfo=UTC) for (time,) in stored_times]
