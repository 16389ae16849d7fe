"""Variations of the known exports that a naive reading would count wrongly."""

from zoneinfo import ZoneInfo

import polars as pl
import pytest

from infomart_assets.extract.files.formats.call_table.loader import CallTable
from infomart_assets.extract.files.formats.call_table.mapping import read_mapping
from infomart_assets.extract.files.table_mapping import PRESETS
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.extract.load.recognition import choose_layout
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from tests.support.marts import create_mart, query_rows, query_totals

pytestmark = pytest.mark.slow


def format_master_row(channel, destination, application, minute, billsec, extra_columns=""):
    disposition = "ANSWERED" if billsec else "NO ANSWER"
    start = f"2026-03-13 10:{minute:02}:00"
    return (
        f",5550101,600,in,Pat,{channel},{destination},{application},{start},,{start},"
        f"60,{billsec},{disposition},DOCUMENTATION{extra_columns}\n"
    )


def load_with_warnings(mart, path):
    layout, warnings = choose_layout([path], None, None), []
    list(load_files(mart, [path], layout.kind, layout.mapping, warn=warnings.append))
    return "".join(warnings)


EXPORTS = {
    "freeswitch": """\
uuid,start_epoch,cc_queue,cc_queue_joined_epoch,cc_queue_canceled_epoch,cc_cause,cc_cancel_reason
u1,1773396000,Exits,1773396005,1773396045,cancel,BREAK_OUT
u2,1773396100,Exits,1773396105,1773396165,cancel,TIMEOUT
u3,1773396200,Exits,1773396205,1773396207,cancel,EXIT_WITH_KEY
""",
    "3cx": """\
Call Time,Call ID,From,To,Direction,Status,Ringing,Talking
2026-03-13T10:00:00,c1,5550101,IVR (800),Inbound,Answered,00:00:00,00:00:10
2026-03-13T10:00:10,c1,5550101,Menu first,Inbound Queue,Unanswered,00:00:00,00:00:30
2026-03-13T10:05:00,c2,5550102,Menu first,Inbound Queue,Unanswered,00:00:00,00:01:00
2026-03-13T10:06:00,c2,5550102,Voicemail,Inbound,Answered,00:00:00,00:00:20
2026-03-13T10:09:00,c3,5550103,FAX (888),Inbound,Answered,00:00:00,00:00:39
""",
    "reused-channel": "".join(
        format_master_row("DAHDI/1-1", "SIP/201-01", "Queue,Analogue", minute, 50)
        for minute in (0, 5, 10)
    ),
    "no-linkedid": "".join(
        format_master_row(*row, f",1773396000.{index},")
        for index, row in enumerate(
            [
                ("SIP/trunk-01", "Local/201@ring-01;1", "Queue,Ring all", 0, 50),
                ("Local/201@ring-01;2", "SIP/201-02", "Dial,SIP/201", 0, 50),
                ("Local/202@ring-02;2", "SIP/202-03", "Dial,SIP/202", 0, 0),
            ]
        )
    ),
    "voicemail": format_master_row("SIP/trunk-00000001", "SIP/201-02", "Queue,Mailbox", 0, 0)
    + format_master_row("SIP/trunk-00000001", "", "VoiceMail,201", 1, 60),
    "connect": """\
Contact ID,Channel,Initiation timestamp,Disconnect timestamp,Queue,Agent,Disconnect reason
a1,Chat,2026-03-13 10:00:00,2026-03-13 10:01:00,Chats,,CONTACT_FLOW_DISCONNECT
a2,Chat,2026-03-13 10:05:00,2026-03-13 10:05:20,Chats,,CUSTOMER_DISCONNECT
""",
    "servicenow": """\
number,state,opened_at,closed_at
INC1,3,2026-03-13 09:00:00,
SCTASK1,3,2026-03-13 09:00:00,2026-03-13 11:00:00
SCTASK2,7,2026-03-13 09:00:00,2026-03-13 11:00:00
""",
    "jira": """\
Issue key,Status,Status Category,Assignee,Created,Resolved,Due date
WEB-1,QA Check,In Progress,Ann,13/Mar/26 9:00 AM,,
WEB-2,Done,Done,Ann,13/Mar/26 9:00 AM,14/Mar/26 9:00 AM,14/Mar/26 12:00 AM
""",
}


@pytest.fixture(scope="module")
def loaded_mart(tmp_path_factory):
    directory = tmp_path_factory.mktemp("variations")
    mart = create_mart(directory / "mart")
    for name, content in EXPORTS.items():
        (path := directory / f"{name}.csv").write_text(content)
        layout = choose_layout([path], None, None)
        ((_, counts),) = load_files(mart, [path], layout.kind, layout.mapping, source=name)
        assert not counts.rejected, query_rows(mart, "SELECT RULE, CONTENT FROM STG_REJECTS")
    run_cycle(mart)
    return mart


def test_each_call_counts_once_and_a_diverted_one_is_not_abandoned(loaded_mart):
    measures = ("ENTERED", "ACCEPTED", "ABANDONED", "ABANDONED_TIME", "ROUTED_OTHER")
    actual = query_totals(loaded_mart, "AG2_QUEUE_DAY", measures)
    assert {
        queue: tuple(row.get(name, 0) for name in measures) for queue, row in actual.items()
    } == {
        "Exits": (3, 0, 1, 40, 2),
        "Menu first": (2, 0, 1, 30, 1),
        "Analogue": (3, 3, 0, 0, 0),
        "Ring all": (1, 1, 0, 0, 0),
        "Mailbox": (1, 0, 0, 0, 1),
        "Chats": (2, 0, 1, 20, 1),
    }


def test_a_wait_that_billsec_includes_is_reported_as_unknown(mart, tmp_path):
    (path := tmp_path / "Master.csv").write_text(
        format_master_row("SIP/trunk-01", "SIP/201-02", "Queue,Desk", 0, 60)
        + format_master_row("SIP/trunk-03", "SIP/201-04", "Queue,Desk", 5, 50)
    )
    assert "includes the wait in the queue: 1." in load_with_warnings(mart, path)
    sql = "SELECT UNKNOWN_PHASES FROM GIDB_G_CALL ORDER BY CREATED_TS"
    assert query_rows(mart, sql) == [(1,), (None,)]


def test_the_channels_of_a_cdr_show_its_direction_and_agent(tmp_path):
    outbound = format_master_row("PJSIP/201-01", "PJSIP/trunk-02", "Dial,x", 0, 50, ",,,,")
    linked_leg = format_master_row(
        "Local/202@ring-01;2", "SIP/202-03", "Dial,x", 5, 50, ",1773396000.3,,,1773396000.1"
    )
    (path := tmp_path / "Master.csv").write_text(
        outbound.replace(",600,", ",5550199,") + linked_leg
    )
    loader = CallTable(read_mapping(PRESETS["asterisk-cdr-csv"]))
    records = pl.concat(loader.read(path, ZoneInfo("UTC")))
    assert records["ignored", "DIRECTION", "AGENT"].rows() == [
        (False, "outbound", "201"),
        (False, None, "202"),
    ]


@pytest.mark.parametrize("header", ["Resolved", "Fixed"])
def test_a_completed_ticket_without_a_finish_time_is_reported(mart, tmp_path, header):
    (path := tmp_path / "list.csv").write_text(
        f"Number,State,Opened,Updated,{header}\nINC1,Closed,2026-03-13 09:00,2026-03-20 09:00,\n"
    )
    assert "no `finished` time" in load_with_warnings(mart, path)


def test_a_jira_issue_is_due_at_the_end_of_its_due_date(loaded_mart):
    sql = "SELECT DUE_TS - EVENT_TS FROM GIDB_TASK_EVENT WHERE INTERACTION_ID = 'WEB-2'"
    assert query_rows(loaded_mart, sql) == [(15 * 3600 - 1,)]


def test_a_status_is_read_in_the_context_of_its_row(loaded_mart):
    assert query_rows(
        loaded_mart,
        """SELECT INTERACTION_ID, STATUS_NAME
           FROM TASK_FACT JOIN STATUS ON STATUS_KEY = CURRENT_STATUS_KEY ORDER BY 1""",
    ) == [
        ("INC1", "held"),
        ("SCTASK1", "completed"),
        ("SCTASK2", "canceled"),
        ("WEB-1", "assigned"),
        ("WEB-2", "completed"),
    ]
