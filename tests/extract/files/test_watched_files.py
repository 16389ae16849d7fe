"""Watched directories, logs and S3 prefixes: each record is ingested once."""

import gzip
import json
import os
import time

import dagster as dg
import pytest

from infomart_assets.extract.load import watched_paths
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.runtime.job_run import EXTRACT
from resources.errors import MartError
from sensors.feeds import build_change_sensor
from tests.support.cli import invoke_cli
from tests.support.cloud_records import build_contact
from tests.support.marts import query_rows, query_totals, query_value
from tests.support.queue_log import START_TS

pytestmark = pytest.mark.slow

ROW_COUNTS_SQL = (
    "SELECT SUM(ROWS_READ), SUM(ROW_COUNT), SUM(ROWS_REJECTED) FROM CTL_EXTRACT_HISTORY"
)


def format_abandoned_call(number):
    timestamp = START_TS + 10 * number
    return (
        f"{timestamp}|{number}|Q|NONE|ENTERQUEUE||1|1\n"
        f"{timestamp + 9}|{number}|Q|NONE|ABANDON|1|1|9\n"
    )


def format_contact(name):
    return json.dumps(build_contact(name, "Q", 0, 9))


def write_old_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    os.utime(path, (0, time.time() - watched_paths.MIN_FILE_AGE_SECONDS - 1))


def tick_sensor(mart):
    """Returns whether the sensor requests a cycle. If it does, runs the extraction job."""

    @dg.job
    def cycle():
        pass

    sensor = build_change_sensor(cycle, 15, lambda: watched_paths.list_changed_watches(mart), bool)
    result = sensor(dg.build_sensor_context(dg.DagsterInstance.ephemeral()))
    if is_requested := isinstance(result, dg.RunRequest):
        run_job(mart, EXTRACT)
    return is_requested


def test_a_growing_log_is_ingested_once_across_rotation(mart, tmp_path, monkeypatch):
    log, rotated = tmp_path / "queue_log", tmp_path / "queue_log.1"
    early = "".join(map(format_abandoned_call, range(50)))
    log.write_text(early + format_abandoned_call(50)[:14])
    invoke_cli(mart.home, "source", "watch", "pbx", log, "--format", "asterisk")
    monkeypatch.setattr(watched_paths, "MIN_FILE_AGE_SECONDS", 3600)
    assert tick_sensor(mart) and not tick_sensor(mart)
    assert query_rows(mart, ROW_COUNTS_SQL) == [(100, 100, 0)]

    entry, ending = format_abandoned_call(51).splitlines(keepends=True)
    log.write_text(early + format_abandoned_call(50) + entry)
    log.rename(rotated)
    log.write_text(ending)
    assert tick_sensor(mart)
    # Only the line of the last second is read a second time.
    assert query_rows(mart, ROW_COUNTS_SQL) == [(105, 104, 0)]

    rotated.with_suffix(".2.gz").write_bytes(gzip.compress(rotated.read_bytes()))
    log.replace(rotated)
    log.write_text(format_abandoned_call(52))
    assert tick_sensor(mart) and not tick_sensor(mart)
    assert query_rows(mart, ROW_COUNTS_SQL) == [(108, 106, 0)]
    run_cycle(mart)
    assert query_totals(mart, "AG2_QUEUE_DAY", ["ABANDONED_TIME"]) == {
        "Q": {"ABANDONED_TIME": 53 * 9}
    }
    assert watched_paths.remove_watch(mart, "pbx") and not tick_sensor(mart)


def test_a_directory_with_incomplete_and_invalid_files(mart, tmp_path, monkeypatch):
    monkeypatch.setattr(watched_paths, "MIN_FILE_AGE_SECONDS", 3600)
    directory = tmp_path / "records"
    write_old_file(directory / "2026" / "one", format_contact("a") + format_contact("b"))
    write_old_file(directory / "notes", "Do not delete.")
    write_old_file(directory / "three.part", format_contact("d")[:30])
    (directory / "two").write_text(format_contact("c")[:30])
    watched_paths.add_watch(mart, "cloud", watched_paths.Watch(str(directory), "amazon-connect"))
    with pytest.raises(MartError, match=r"^\S+notes is not in this format[^/]*$"):
        tick_sensor(mart)
    assert not tick_sensor(mart)
    (directory / "notes").unlink()
    write_old_file(directory / "two", format_contact("b") + format_contact("c"))
    assert tick_sensor(mart) and not tick_sensor(mart)
    assert query_rows(mart, ROW_COUNTS_SQL) == [(4, 3, 0)]
    directory.rename(tmp_path / "moved")
    with pytest.raises(MartError, match="records: it is not there"):
        run_job(mart, EXTRACT)


def test_an_s3_prefix(mart, s3):
    bucket = s3.create_bucket()
    (bucket / "records/2026/one.gz").write_bytes(gzip.compress(format_contact("a").encode()))
    (bucket / "records-of-another/one").write_bytes(format_contact("x").encode())
    watched_paths.add_watch(
        mart, "cloud", watched_paths.Watch(f"{bucket / 'records'}", "amazon-connect")
    )
    assert tick_sensor(mart) and not tick_sensor(mart)
    (bucket / "records/2026/two").write_bytes((format_contact("a") + format_contact("b")).encode())
    assert tick_sensor(mart) and not tick_sensor(mart)
    assert query_rows(mart, ROW_COUNTS_SQL) == [(3, 2, 0)]
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL") == 2
    assert query_value(mart, "SELECT MAX(ORIGIN) FROM STG_FILE") == f"{bucket / 'records/2026/two'}"
