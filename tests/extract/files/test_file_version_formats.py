"""Repeats, revisions and limits in queue logs, cloud records and task files."""

import json

import pytest

from infomart_assets.extract.files.readers import json_records, text_files
from infomart_assets.extract.load import watched_paths
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.runtime.job_run import EXTRACT
from resources.errors import MartError
from tests.support.cloud_records import (
    build_contact,
    build_conversation,
    build_participant,
    format_time,
)
from tests.support.file_exports import write_file
from tests.support.marts import query_rows, query_totals, query_value
from tests.support.scripted import T0
from tests.support.tasks import get_violations, load_tickets

pytestmark = pytest.mark.slow


def format_queue_log(number, agent):
    start = T0 + 200 * number
    return (
        f"{start}|{number}|Q|NONE|ENTERQUEUE||1|1\n"
        f"{start}|{number}|Q|{agent}|CONNECT|0|x|0\n"
        f"{start + 60}|{number}|Q|{agent}|COMPLETEAGENT|0|60|1\n"
    )


def format_contact(number, agent):
    return (
        json.dumps(build_contact(f"c{number}", "Q", 200 * number, 200 * number, agent, 60)) + "\n"
    )


def format_conversation(number, agent):
    record = build_conversation(
        f"c{number}", 60, build_participant("agent", f"{agent}@", ("interact", 0, 60))
    )
    text = json.dumps(record).replace(format_time(60), format_time(200 * number + 60))
    return text.replace(format_time(0), format_time(200 * number)) + "\n"


FORMATTERS = {
    "asterisk": format_queue_log,
    "amazon-connect": format_contact,
    "genesys-cloud": format_conversation,
}


@pytest.mark.parametrize(
    ("kind", "is_watched"), [*((kind, False) for kind in FORMATTERS), ("asterisk", True)]
)
def test_a_revision_replaces_its_file_and_an_old_copy_is_a_repeat(mart, tmp_path, kind, is_watched):
    def load_calls(name, numbers, agent):
        text = "".join(FORMATTERS[kind](number, agent) for number in numbers)
        path = write_file(tmp_path / "exports" / name, text)
        run_job(mart, EXTRACT) if is_watched else list(load_files(mart, [path], kind))

    if is_watched:
        (tmp_path / "exports").mkdir()
        watched_paths.add_watch(mart, "pbx", watched_paths.Watch(str(tmp_path / "exports"), kind))
    load_calls("export", range(6), "ann")
    run_cycle(mart)
    load_calls("export", [0, 1, 4], "bo")
    load_calls("copy", range(6), "ann")
    run_cycle(mart)
    expected = {"ann": {"ENGAGE_TIME": 60}, "bo": {"ENGAGE_TIME": 180}}
    assert query_totals(mart, "AG2_AGENT_DAY", ["ENGAGE_TIME"]) == expected


def test_a_log_that_is_cut_between_two_lines_of_one_second_loses_neither(mart, tmp_path):
    lines = "".join(format_queue_log(number, "ann") for number in range(3)).splitlines(True)
    for text in ("".join(lines), "".join(lines[1:7])):
        list(load_files(mart, [write_file(tmp_path / "queue_log", text)], "asterisk"))
    assert query_value(mart, "SELECT COUNT(*) FROM STG_QUEUE_LOG_CALL") == 9


def test_a_watched_file_that_passes_a_limit_stores_nothing(mart, tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "CHUNK_CHARACTERS", 4000)
    monkeypatch.setattr(json_records, "MAX_RECORD_LENGTH", 8000)
    records = "".join(format_contact(number, "ann") for number in range(1, 80))
    write_file(tmp_path / "exports/bad", records + json.dumps({"ContactId": "x" * 20_000}))
    write_file(tmp_path / "exports/good", format_contact(0, "ann"))
    watched_paths.add_watch(
        mart, "cloud", watched_paths.Watch(str(tmp_path / "exports"), "amazon-connect")
    )
    with pytest.raises(MartError, match="bad has a JSON record of over"):
        run_job(mart, EXTRACT)
    assert query_rows(mart, "SELECT CALLID FROM GIDB_G_CALL") == [("cloud/c0",)]


def test_a_revised_task_file_drops_and_corrects_events(mart):
    def format_events(task_id, agent, due):
        return [
            f"{task_id},2026-03-02 09:0{task_id},new,,{due}",
            f"{task_id},2026-03-02 10:0{task_id},assigned,{agent},",
        ]

    original = [line for task in range(4) for line in format_events(task, "Ann", "2026-03-05")]
    revision = [line for task in (0, 1, 3) for line in format_events(task, "Bo", "2026-03-09")]
    for lines in (original, revision, original):
        load_tickets(mart, *lines)
    events = (
        "SELECT COUNT(*), MIN(AGENT), MIN(DUE_TS) > epoch(DATE '2026-03-09') FROM GIDB_TASK_EVENT"
    )
    assert query_rows(mart, events) == [(6, "Bo", True)]
    assert query_rows(mart, "SELECT INTERACTION_ID FROM iwd.TASK_FACT ORDER BY 1") == [
        ("0",),
        ("1",),
        ("3",),
    ]
    assert query_value(mart, "SELECT SUM(NEW_TASK_COUNT) FROM IWD_AGG_TASK_CLASSIF_FACT_DAY") == 3
    assert not get_violations(mart)
