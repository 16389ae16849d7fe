"""Listing rejects, and removing a source or one of its files."""

import json

import pytest

from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.jobs.source_removal import remove_file
from resources.errors import MartError
from tests.support.cli import invoke_cli
from tests.support.cloud_records import CONTACTS, EVENTS, build_contact, format_time
from tests.support.files import load_content
from tests.support.marts import query_rows, query_totals, query_value
from tests.support.queue_log import LINES, START_TS

pytestmark = pytest.mark.slow


def test_a_wrong_load_reports_its_rejects_and_can_be_removed(mart, tmp_path):
    load_content(mart, json.dumps(CONTACTS[0]), "amazon-connect")
    log = tmp_path / "wrong.log"
    log.write_text("".join([*LINES, "rubbish\n"]))
    load_output = invoke_cli(
        mart.home, "load", log, "--format", "asterisk", "--source", "wrong", stdout_only=True
    )
    assert "1 rejected" in load_output and "Days changed: 2026-03-02\n" in load_output
    rejects_output = invoke_cli(mart.home, "rejects", stdout_only=True)
    assert (
        f"wrong.log:{len(LINES) + 1}: it has fewer than five fields\n    'rubbish'"
        in rejects_output
    )

    assert "8 interactions" in invoke_cli(mart.home, "source", "remove", "wrong", stdout_only=True)
    assert query_totals(mart, "AG2_QUEUE_YEAR", ["ENTERED"]) == {"Sales": {"ENTERED": 1}}
    assert query_rows(mart, "SELECT NAME FROM CTL_DS") == [("amazon-connect",)]
    empty_tables = ("AG2_AGENT_YEAR", "AG2_I_SESS_STATE_YEAR", "SM_RES_STATE_FACT", "STG_REJECTS")
    assert [query_value(mart, f"SELECT COUNT(*) FROM {table}") for table in empty_tables] == [0] * 4
    assert load_content(mart, log.read_text(), "asterisk", source="wrong").repeated == 0


def test_removing_one_file_keeps_the_records_of_other_files(mart, tmp_path):
    def format_log(*lines):
        return "".join(f"{START_TS + second}|{rest}\n" for second, rest in lines)

    entry = (0, "A|Log|NONE|ENTERQUEUE||1|1")
    answer = ((5, "A|Log|Al|CONNECT|5|x|1"), (65, "A|Log|Al|COMPLETEAGENT|5|60|1"))
    extra_call = ((-9, "B|Log|NONE|ENTERQUEUE||2|1"), (-1, "B|Log|NONE|ABANDON|1|1|8"))
    pause = ((70, "NONE|Log|Al|PAUSE|Lunch"), (90, "NONE|Log|Al|UNPAUSE|"))
    load_content(mart, format_log(*extra_call, entry, *pause) + "rubbish\n", "asterisk", "wrong")
    load_content(mart, format_log(entry, *answer), "asterisk", "right")

    right = build_contact("a", "Cloud", 0, 4, "bo", 30, LastUpdateTimestamp=format_time(40))
    wrong = right | {"LastUpdateTimestamp": format_time(50), "Agent": None}
    load_content(mart, json.dumps(right), "amazon-connect", "right.json")
    chat = build_contact("b", "Cloud", 0, 1, "bo", 9, Channel="CHAT")
    load_content(mart, json.dumps([wrong, chat, *EVENTS]), "amazon-connect", "wrong.json")

    mapping, header = tmp_path / "table.toml", "id,start,queue,talk,wrap\n"
    mapping.write_text(
        "[columns]\n" + "".join(f'{column}="{column}"\n' for column in header[:-1].split(","))
    )
    (tmp_path / "right.csv").write_text(f"{header}1,{format_time(0)},Table,10,0\n")
    (tmp_path / "wrong.csv").write_text(
        f"{header}1,{format_time(0)},Table,10,7\n2,{format_time(9)},Table,99,0\n"
    )
    list(load_files(mart, [tmp_path / "right.csv", tmp_path / "wrong.csv"], "calls", mapping))
    run_cycle(mart)
    measures = ["ENTERED", "ABANDONED", "ENGAGE_TIME", "WRAP_TIME"]
    assert query_totals(mart, "AG2_QUEUE_YEAR", measures) == {
        "Log": {"ENTERED": 2, "ABANDONED": 1, "ENGAGE_TIME": 60},
        "Cloud": {"ENTERED": 2, "ABANDONED": 1, "ENGAGE_TIME": 9},
        "Table": {"ENTERED": 2, "ENGAGE_TIME": 109, "WRAP_TIME": 7},
    }

    assert remove_file(mart, "asterisk", str(tmp_path / "wrong")) == 5
    assert remove_file(mart, "amazon-connect", "wrong.json") == 8
    with pytest.raises(MartError, match=r"No file like wrong\.json has been loaded"):
        remove_file(mart, "amazon-connect", "wrong.json")
    key = (
        invoke_cli(mart.home, "source", "files", "table", stdout_only=True)
        .splitlines()[1]
        .split()[0]
    )
    assert "its 2 records" in invoke_cli(
        mart.home, "source", "remove", "table", "--file", key, stdout_only=True
    )
    assert query_totals(mart, "AG2_QUEUE_YEAR", measures) == {
        name: {"ENTERED": 1, "ENGAGE_TIME": talk}
        for name, talk in (("Log", 60), ("Cloud", 30), ("Table", 10))
    }
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 3
    empty_tables = ("AG2_I_SESS_STATE_YEAR", "SM_RES_SESSION_FACT", "STG_REJECTS")
    assert [query_value(mart, f"SELECT COUNT(*) FROM {table}") for table in empty_tables] == [0] * 3
