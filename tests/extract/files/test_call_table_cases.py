"""Call tables in the layouts that phone systems export, with synthetic rows."""

from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from infomart_assets.extract.files import inputs
from infomart_assets.extract.files.formats.call_table.loader import CallTable
from infomart_assets.extract.files.formats.call_table.mapping import read_mapping
from infomart_assets.extract.files.formats.call_table.mapping_inference import suggest_mapping
from infomart_assets.extract.files.readers import datetime_parsing, durations, text_files
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.ingest_writer import RowCounts
from infomart_assets.runtime.validation import RULE
from resources.errors import MartError
from tests.support.marts import query_rows, query_totals

pytestmark = pytest.mark.slow

PARIS = ZoneInfo("Europe/Paris")
ANSWERED, UNANSWERED, IGNORED = 1, 0, "ignored"


class CallTableFile:
    def __init__(self, directory, content, mapping=None):
        self.path, self.mapping = directory / "calls.csv", directory / "calls.toml"
        self.path.write_text(content)
        self.mapping.write_text(mapping or suggest_mapping(self.path))

    def edit_mapping(self, old, new):
        assert old in self.mapping.read_text()
        self.mapping.write_text(self.mapping.read_text().replace(old, new))

    def delete_questions(self):
        mapping, questions = self.mapping.read_text().split("[questions]")
        self.mapping.write_text(mapping)
        return questions

    def read(self, *columns):
        """Returns, for each row, IGNORED, its reject reason, or the values of `columns`."""
        records = pl.concat(CallTable(read_mapping(self.mapping)).read(self.path, PARIS))
        return [
            IGNORED if ignored else rule or tuple(values)
            for ignored, rule, *values in records.select("ignored", RULE, *columns).rows()
        ]


def parse_timestamp(text):
    return datetime.fromisoformat(text).timestamp()


INFERRED_MAPPING_CASES = {
    "outbound calls, and ringing for the wait": (
        """Call Time,Direction,Status,Ringing,Talking
        2026-03-02T10:00:00,Inbound,Answered,00:00:05,00:01:12
        2026-03-02T10:05:00,Inbound,Unanswered,00:00:20,00:00:00
        2026-03-02T10:07:00,Outbound,Unanswered,00:00:30,00:00:00""",
        [(ANSWERED, 5, 72), (UNANSWERED, 20, 0), (UNANSWERED, 30, 0)],
    ),
    "a type that is both direction and outcome": (
        """type,start_at,talk_time,wait_time
        inbound,2026-03-02 10:00:00,70,4
        short_abandoned,2026-03-02 10:01:00,0,2
        missed,2026-03-02 10:02:00,0,30
        outbound_missed,2026-03-02 10:03:00,0,9""",
        [(ANSWERED, 4, 70), (UNANSWERED, 2, 0), (UNANSWERED, 30, 0), (UNANSWERED, 9, 0)],
    ),
    "a flag for abandons": (
        """Timestamp,Disposition,Wait,Talk,Abandoned
        2026-03-02 10:00,No Answer,3,60,
        2026-03-02 10:01,Sale,40,,1""",
        [(ANSWERED, 3, 60), (UNANSWERED, 40, 0)],
    ),
    "neither abandoned nor answered": (
        """Timestamp,Agent,Wait,Talk,Abandoned
        2026-03-02 10:00,Ann,3,60,0
        2026-03-02 10:01,[None],40,,1
        2026-03-02 10:02,[None],,,0""",
        [(ANSWERED, 3, 60), (UNANSWERED, 40, 0), (UNANSWERED, 0, 0)],
    ),
    "units in the headers": (
        """Start,Wait (ms),Talk Time (min)
        2026-03-02 10:00,"12,400",1.500
        2026-03-02 10:05,"7,000",0.016667""",
        [(ANSWERED, 12, 90), (ANSWERED, 7, 1)],
    ),
    "times of day, across midnight": (
        """date,call_started,call_answered,call_ended
        2026-03-02,12:59:25 PM,1:00:37 PM,1:04:30 PM
        2026-03-02,11:59:50 PM,12:00:05 AM,12:01:05 AM
        2026-03-02,9:00:00 AM,,9:00:45 AM""",
        [(ANSWERED, 72, 233), (ANSWERED, 15, 60), (UNANSWERED, 45, 0)],
    ),
    "timestamps around a DST transition, and bad ones": (
        """time-start,time-answered,time-end
        2026/03/29 01:59:50,2026/03/29 03:00:10,2026/03/29 03:01:10
        2026/10/25 02:59:50,2026/10/25 02:00:10,2026/10/25 02:01:10
        2026/10/25 02:59:50,2026/10/25 03:00:10,2026/10/25 03:01:10
        2026/03/02 10:00:00,soon,2026/03/02 10:01:00
        2026/03/02 10:00:00,,2026/03/02 09:59:00
        2026/03/02 10:00:00,2026/03/02 10:00:10,""",
        [
            *[(ANSWERED, 20, 60)] * 3,
            "time-answered is not a time",
            "time-end is before the start",
            "its times are missing or leave no room for `talk`",
        ],
    ),
    "the whole call and its talk": (
        """calldate,duration,billsec,disposition
        2026-03-02 10:00:00,70,60,ANSWERED
        2026-03-02 10:05:00,30,0,NO ANSWER""",
        [(ANSWERED, 10, 60), (UNANSWERED, 30, 0)],
    ),
    "the whole call and its wait": (
        """Start,Agent,Wait,Duration
        2026-03-02 10:00,Ann,20,100
        2026-03-02 10:05,,40,40""",
        [(ANSWERED, 20, 80), (UNANSWERED, 40, 0)],
    ),
    "a duration that is only the talk": (
        """Start,Agent,Wait,Duration
        2026-03-02 10:00,Ann,20,100
        2026-03-02 10:05,,40,0""",
        [(ANSWERED, 20, 100), (UNANSWERED, 40, 0)],
    ),
}


@pytest.mark.parametrize("name", INFERRED_MAPPING_CASES)
def test_a_suggested_mapping_gives_each_calls_outcome_wait_and_talk(tmp_path, name):
    content, expected = INFERRED_MAPPING_CASES[name]
    assert CallTableFile(tmp_path, content).read("ANSWERED", "WAIT", "TALK") == expected


def test_timestamp_columns_give_the_queue_measures(mart, tmp_path):
    table = CallTableFile(
        tmp_path,
        """Queue,Agent,Direction,Start (UTC),Enqueued at,Answered at,Ended at
        Sales,Ann,in,2026-03-02 10:00:00,10:00:10,10:00:30,10:02:30
        Sales,,in,2026-03-02 10:05:00,10:05:10,,10:05:50
        Sales,,in,2026-03-02 10:06:00,,,10:06:08
        Sales,Ann,out,2026-03-02 10:07:00,,10:07:05,10:09:00""",
    )
    assert table.read("START_TS")[0] == (parse_timestamp("2026-03-02T10:00Z"),)
    ((_, counts),) = load_files(mart, [table.path], "calls", table.mapping)
    assert counts == RowCounts(used=4)
    run_cycle(mart)
    expected = {"ENTERED": 2, "ACCEPTED_TIME": 20, "ENGAGE_TIME": 120, "ABANDONED_TIME": 40}
    assert query_totals(mart, "AG2_QUEUE_DAY", list(expected)) == {"Sales": expected}


def test_a_row_that_is_stamped_at_its_end_with_a_code_for_its_outcome(tmp_path):
    table = CallTableFile(
        tmp_path,
        """RecoveryKey,DateTime,CallDisposition,Duration,TalkTime,LocalQTime
        71,2026-03-02 10:01:00.123,13,135,120,15
        72,2026-03-02 10:06:00.123,2,40,0,40""",
    )
    table.delete_questions()
    table.edit_mapping("answered = []\nabandoned = []", 'answered = ["*"]\nabandoned = [2]')
    assert table.read("ANSWERED", "START_TS") == [
        (ANSWERED, parse_timestamp("2026-03-02T09:58:45+01:00")),
        (UNANSWERED, parse_timestamp("2026-03-02T10:05:20+01:00")),
    ]


@pytest.mark.parametrize(("talk", "unit"), [("2.5", "minutes"), ("150000", "milliseconds")])
def test_an_ambiguous_unit_must_be_stated(tmp_path, talk, unit):
    table = CallTableFile(tmp_path, f"date_started,talk_duration\n2026-03-02 10:00,{talk}")
    with pytest.raises(MartError, match=r"\[units\] must give `talk`"):
        table.read()
    table.edit_mapping("seconds, minutes or milliseconds?", unit)
    assert table.read("TALK") == [(150,)]


@pytest.mark.parametrize("characters_at_once", [1, 1000])
@pytest.mark.parametrize("order", [1, -1])
def test_a_call_with_a_row_for_each_ring_was_answered_if_any_was(
    mart, tmp_path, monkeypatch, order, characters_at_once
):
    monkeypatch.setattr(text_files, "CHUNK_CHARACTERS", characters_at_once)
    monkeypatch.setattr(inputs, "_BATCH_ROWS", 1)
    rings = [
        "2026-03-02 10:00:00,1.1,NO ANSWER,25,0\n",
        "2026-03-02 10:00:25,1.1,ANSWERED,64,60\n",
        "2026-03-02 10:00:25,1.1,NO ANSWER,4,0\n",
        "2026-03-02 10:05:00,1.2,NO ANSWER,25,0\n",
        "2026-03-02 10:05:25,1.2,NO ANSWER,25,0\n",
    ]
    header = "calldate,uniqueid,disposition,duration,billsec\n"
    table = CallTableFile(tmp_path, header + "".join(rings[::order]))
    table.delete_questions()
    for _ in range(2):
        ((_, counts),) = load_files(mart, [table.path], "calls", table.mapping)
        run_cycle(mart)
        assert counts.read == 5
        expected = {"ENTERED": 2, "ACCEPTED": 1, "ABANDONED": 1, "ENGAGE_TIME": 60}
        assert query_totals(mart, "AG2_QUEUE_DAY", list(expected)) == {"calls": expected}


def test_days_without_times(tmp_path):
    table = CallTableFile(tmp_path, "id,call_timestamp,call duration in minutes\nA,10/29/2025,17")
    assert "No time of day" in table.mapping.read_text()
    assert table.read("START_TS", "TALK") == [(parse_timestamp("2025-10-29T00:00+01:00"), 17 * 60)]
    with pytest.raises(MartError, match="Which column"):
        CallTableFile(tmp_path, "Date,Heure,Talk\n2026-03-02,10:15,60").read()


@pytest.mark.parametrize(
    ("columns", "values", "lacking"),
    [
        ("Speed of answer,Talk", ("9,60", ","), {"ABANDONED_TIME"}),
        ("Wait,Talk", ("9,60", "30,"), set()),
        ("Duration", ("69", "30"), {"ACCEPTED_TIME"}),
        ("Duration,Talk", ("69,60", "30,"), set()),
    ],
)
def test_waits_that_a_table_lacks_are_not_available(tmp_path, columns, values, lacking):
    rows = "2026-03-02 10:00,Y,{}\n2026-03-02 10:05,N,{}".format(*values)
    mapping = read_mapping(CallTableFile(tmp_path, f"Start,Answered,{columns}\n{rows}").mapping)
    assert {"ACCEPTED_TIME", "ABANDONED_TIME", "ENGAGE_TIME"} & {*mapping.unavailable} == lacking


def test_placeholder_and_numeric_agent_names_and_waits_in_two_columns(tmp_path):
    rows = "".join(
        f"2026-03-02 10:00,{fields}\n" for fields in ("-,1,", "N/A,,2", "61.0,3,4", "v2.0,,")
    )
    mapping = '[columns]\nstart = "When"\nagent = "Who"\nwait = ["Here", "There"]'
    assert CallTableFile(tmp_path, f"When,Who,Here,There\n{rows}", mapping).read(
        "AGENT", "WAIT"
    ) == [
        (None, 1),
        (None, 2),
        ("61", 7),
        ("v2.0", 0),
    ]


@pytest.mark.parametrize(
    ("text", "date_format"),
    [
        ("20260302140102", "%Y%m%d%H%M%S"),
        ("02/03/2026 2:01:02 PM", "%d/%m/%Y %H:%M:%S %p"),
        ("02.03.2026 14.01.02", "%d.%m.%Y %H.%M.%S"),
        ("14:01:02 CET 2026-03-02", "%H:%M:%S %Z %Y-%m-%d"),
        ("Mon Mar 02 13:01:02 +0000 2026", "%a %b %d %H:%M:%S %z %Y"),
    ],
)
def test_a_time_that_needs_an_explicit_date_format(text, date_format):
    texts = pl.Series([text, "never"])
    actual = datetime_parsing.parse_timestamps(texts, texts, date_format, PARIS)
    assert actual.to_list() == [parse_timestamp("2026-03-02T14:01:02+01:00"), None]


def test_durations_in_words_and_as_times_of_day():
    expected = {
        **dict.fromkeys(("1m 30s", "1 min 30 sec", "90s", "1.5 minutes", "PT1M30S"), 90),
        **dict.fromkeys(("12:01:30 AM", "1899-12-31 00:01:30", "0 days 00:01:30"), 90),
        **dict.fromkeys(("1h 2m", "01h:02m:00s", "12/30/1899 1:02:00 AM"), 3720),
        **dict.fromkeys(("PT", "90ms", "1m 30", "9:00:00 AM", "2026-03-02 00:01:30"), None),
    }
    assert (
        dict(zip(expected, durations.parse_seconds(pl.Series(list(expected))), strict=True))
        == expected
    )


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('outcome = "Who"\n[outcomes]\nanswered = ["a"]\nabandoned = ["A"]', "'a' in two lists"),
        ("[only]\nWho = []", "must list the values of Who"),
        ('[units]\ntalk = "weeks"', "one of milliseconds"),
    ],
)
def test_an_ambiguous_mapping_is_refused(tmp_path, more, message):
    with pytest.raises(MartError, match=message):
        CallTableFile(
            tmp_path, "When,Who\n", f'[columns]\nstart = "When"\nagent = "Who"\n{more}'
        ).read()


@pytest.mark.parametrize(
    ("header", "values", "question"),
    [
        ("Cause", ("normal", "caller cancelled"), "make this column the `outcome`"),
        ("Channel", ("V", "C"), "the `medium`"),
        ("Is outbound", ("0", "1"), "the `direction`"),
        ("Session ID", ("s1", "s1"), "legs = true"),
        ("Call ID", ("7", "7"), "legs = true"),
        ("Outcome", ("Answered", "Other"), "Put 'Other' in"),
        ("Outcome", ("Answered", "Missed"), "unanswered-talk"),
        ("Kind", ("Voice Call", "Web Chat Session"), "`medium`"),
        ("Is chat", ("0", "1"), "`medium`"),
        ("Call Type", ("I", "O"), "`direction`"),
        ("Type", ("Inbound ACD", "Manual Outbound"), "`direction`"),
        ("Call Ref", ("A7", "A7"), "legs = true"),
        ("Agent", ("Ann", "Voicemail"), "no person"),
        ("Agent", ("Ann", ""), "have no agent"),
    ],
)
def test_a_suggestion_asks_about_a_column_that_could_change_the_figures(
    tmp_path, header, values, question
):
    rows = "2026-03-02 10:00,60,{}\n2026-03-02 10:01,90,{}".format(*values)
    table = CallTableFile(tmp_path, f"Start,Talk,{header}\n{rows}")
    with pytest.raises(MartError, match=f"(?s)questions.*{header}|Talk"):
        table.read()
    assert question in table.delete_questions()


def test_a_suggestion_asks_about_timeouts_among_unanswered_calls(tmp_path):
    content = "Start,Result,Exit\n2026-03-02 10:00,Answered,\n2026-03-02 10:01,Missed,Timeout"
    assert "`diverted`" in CallTableFile(tmp_path, content).delete_questions()


def test_a_suggestion_does_not_add_a_ring_that_the_wait_includes(tmp_path):
    content = "Start,Agent,Wait,Ring,Talk,Duration\n2026-03-02 10:00,Ann,20,5,100,120"
    assert CallTableFile(tmp_path, content).read("WAIT", "RING") == [(20, None)]


def test_a_suggestion_finds_fields_by_their_values(tmp_path):
    table = CallTableFile(
        tmp_path,
        """Quand,Etat,Canal,Sens,Talk
        2026-03-02 10:00,Answered,Phone,Outgoing,60
        2026-03-02 10:05,Missed,Live chat,Incoming,""",
    )
    assert table.read("START_TS", "ANSWERED", "MEDIUM", "DIRECTION") == [
        (parse_timestamp("2026-03-02T10:00+01:00"), ANSWERED, None, "outbound"),
        (parse_timestamp("2026-03-02T10:05+01:00"), UNANSWERED, "chat", None),
    ]


def test_positions_value_maps_and_placeholders_for_never(tmp_path):
    mapping = """header = false
        [columns]
        start = 1
        answer = 2
        end = 3
        direction = 4
        medium = { value = "SMS" }
        [values.direction]
        i = "inbound"
        o = "outbound"
        """
    content = """2026-03-02 10:00:00;2026-03-02 10:00:05;2026-03-02 10:01:05;I
        2026-03-02 10:05:00;1970-01-01 01:00:00;2026-03-02 10:05:20;O
        2026-03-02 10:06:00;0;2026-03-02 10:06:20;X"""
    assert CallTableFile(tmp_path, content, mapping).read(
        "WAIT", "TALK", "MEDIUM", "DIRECTION"
    ) == [
        (5, 60, "sms", None),
        (20, 0, "sms", "outbound"),
        "4 is no direction: see [values]",
    ]


@pytest.mark.parametrize("chunk_characters", [100, 10**6])
def test_a_quoted_field_spans_any_number_of_lines(tmp_path, monkeypatch, chunk_characters):
    monkeypatch.setattr(text_files, "CHUNK_CHARACTERS", chunk_characters)
    note = '"' + ('a ""b"", c' + "d" * 900 + "\n\n") * 160 + '"'
    content = (
        'Start,Note,Talk\n2026-03-02 10:00,5" disk,30\n'
        f'2026-03-02 10:01,{note},40\n2026-03-02 10:02,"open,50\n2026-03-02 10:03,{note},60\n'
    )
    table = CallTableFile(tmp_path, content, '[columns]\nstart = "Start"\ntalk = "Talk"')
    assert table.read("TALK") == [(30,), (40,), "it has 2 fields, and the header has 3", (60,)]


@pytest.mark.parametrize(
    ("setting", "wait", "is_reported"),
    [
        ("", 10, True),
        ('unanswered-talk = "wait"', 40, False),
        ('unanswered-talk = "ignored"', 10, False),
    ],
)
def test_talk_on_an_unanswered_call_is_reported_unless_the_mapping_explains_it(
    mart, tmp_path, setting, wait, is_reported
):
    mapping = f"""{setting}
        columns = {{ start = "Start", outcome = "End", wait = "Wait", talk = "Talk" }}
        outcomes = {{ abandoned = ["lost"] }}"""
    table = CallTableFile(tmp_path, "Start,End,Wait,Talk\n2026-03-02 10:00,lost,10,30", mapping)
    warnings = []
    list(load_files(mart, [table.path], "calls", table.mapping, warn=warnings.append))
    assert table.read("WAIT") == [(wait,)]
    assert ("talk time: 1, first at line 2" in "".join(warnings)) == is_reported


def test_an_unknown_wait_meets_no_threshold(mart, tmp_path):
    content = """Start,Answered,Wait,Talk
        2026-03-02 10:00,N,,
        2026-03-02 10:01,N,2,
        2026-03-02 18:00,Y,1,60"""
    table = CallTableFile(tmp_path, content)
    list(load_files(mart, [table.path], "calls", table.mapping))
    table = CallTableFile(tmp_path, "Start,Agent\n2026-03-02 11:00,Ann")
    list(load_files(mart, [table.path], "calls", table.mapping, source="bare"))
    run_cycle(mart)
    assert query_rows(
        mart,
        """SELECT SUM(ABANDONED), SUM(ABANDONED_SHORT), SUM(ACCEPTED), SUM(ACCEPTED_THR),
                  (SELECT SUM(SHORT_ABANDONED) FROM AG2_ID_DAY),
                  (SELECT SUM(SHORT_ABANDONED_FLAG) FROM MEDIATION_SEGMENT_FACT),
                  (SELECT SUM(ABANDONED_STI_1) FROM AG2_QUEUE_ABN_DAY),
                  (SELECT SUM(ShortCalls) FROM Call_Type_Interval)
           FROM AG2_QUEUE_DAY""",
    ) == [(2, 1, 2, 1, 1, 1, 1, 1)]


def test_a_suggestion_asks_about_an_answer_without_an_agent(tmp_path):
    content = "Start,Agent,Result\n2026-03-02 10:00,Ann,Answered\n2026-03-02 10:01,,Answered"
    assert "have no agent" in CallTableFile(tmp_path, content).delete_questions()
