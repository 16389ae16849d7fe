"""Call record files in the formats that users save them in."""

import gzip
import os
import zipfile
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import openpyxl
import polars as pl
import pytest

from infomart_assets.extract.files.formats.call_table.mapping_inference import suggest_mapping
from infomart_assets.extract.files.readers import datetime_parsing, durations, text_files
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.ingest_writer import RowCounts
from resources.errors import MartError
from tests.support.bank_calls import CALLS, NONE, format_calls
from tests.support.marts import create_mart, query_rows, query_totals, query_value

MEASURES = ["ENTERED", "ACCEPTED", "ACCEPTED_TIME", "ENGAGE_TIME", "ABANDONED", "ABANDONED_TIME"]
FIGURES = {
    "PS": dict(zip(MEASURES, (2, 1, 20, 1087, 1, 30), strict=True)),
    "NW": {"ENTERED": 1, "ACCEPTED": 1, "ENGAGE_TIME": 60},
}


def load_content(mart, content, name="calls.txt", mapping=None):
    path = mart.home.parent / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    if mapping:
        path.with_name("mine.toml").write_text(mapping)
    kind = ("calls", path.with_name("mine.toml")) if mapping else ("anonymous-bank",)
    ((_, counts),) = load_files(mart, [path], *kind)
    return counts


def compute_figures(mart):
    run_cycle(mart)
    return query_totals(mart, "AG2_QUEUE_YEAR", MEASURES)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    mart = create_mart(tmp_path_factory.mktemp("loaded") / "mart", "Asia/Jerusalem")
    assert load_content(mart, format_calls()) == RowCounts(used=4, ignored=1)
    return mart


def test_the_clean_file(loaded):
    assert compute_figures(loaded) == FIGURES
    agents = query_totals(loaded, "AG2_AGENT_DAY", ["ACCEPTED"])
    assert agents == {"DANA": {"ACCEPTED": 1}, "UNKNOWN": {"ACCEPTED": 1}}
    first = "SELECT START_TS, SOURCE_ADDRESS FROM INTERACTION_FACT ORDER BY 1 LIMIT 1"
    assert query_rows(loaded, first) == [(datetime(1999, 1, 13, 7, tzinfo=UTC).timestamp(), "77")]


SAVED_AS = {
    "another name": format_calls(),
    "another order": format_calls(CALLS[::-1]),
    "CRLF with a byte-order mark": "\ufeff" + format_calls().replace("\n", "\r\n"),
    "CR alone": format_calls().replace("\n", "\r"),
    "commas": format_calls(separator=","),
    "semicolons with padding": format_calls(separator=" ; "),
    "quotes": "".join(f'"{line}"\n' for line in format_calls(separator='","').splitlines()),
    "a title and empty rows": "Calls, January\n\n" + format_calls().replace("\n", "\n\t\t\n\n"),
    "headers in capitals": format_calls().replace("ser_time", "SER TIME").replace("type", " Type"),
    "spaces for a tab": format_calls().replace("\t20\t", "    20\t"),
    "no final newline": format_calls().rstrip(),
    "ISO dates": format_calls().replace("9901", "1999-01-"),
    "day first": format_calls().replace("990113", "13/01/1999").replace("990114", "14/01/1999"),
    "month first": format_calls().replace("990113", "1/13/1999").replace("990114", "1/14/1999"),
    "a twelve-hour clock": format_calls().replace("13:10:00", "1:10:00 PM"),
    "thousands": format_calls().replace("1087", "1,087"),
    "decimals": format_calls().replace("1087", "1087.0").replace("\t20\t", "\t20,0\t"),
    "lower-case outcomes": format_calls().replace("HANG", "hang"),
    "a line break in quotes": format_calls().replace("\t0\tPS", '\t"0\n\nor none"\tPS'),
    "ids and dates as decimals": format_calls()
    .replace("AA01\t1", "AA01\t1.0")
    .replace("0113", "0113.0"),
    "UTF-16": format_calls().encode("utf-16"),
    "thousands with decimals": format_calls().replace("1087", "1,087.00"),
    "durations as clocks": format_calls().replace("1087", "18:07.2").replace("\t20\t", "\t:20\t"),
    "names of days and months": format_calls()
    .replace("990113", "Wed, 13 January 1999")
    .replace("990114", "Thursday 14 Jan 1999"),
    "a database's nulls": format_calls()
    .replace("NO_SERVER", "NULL")
    .replace("\t0\t0\t", "\t\\N\t0\t"),
    "a header like another": format_calls().replace("priority", "q_time %"),
    "gzipped": gzip.compress(format_calls().encode()),
    "two files joined": format_calls(CALLS[:2]) + format_calls(CALLS[2:]),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_the_same_calls_saved_another_way_are_repeats(loaded, name):
    assert load_content(loaded, SAVED_AS[name], f"{name}.xls") == RowCounts(repeated=4, ignored=1)


def test_bad_rows_are_rejected_once_with_their_line_and_rule(mart):
    good = CALLS[0].replace("AA01 1", "AA02 {}")
    bad = {
        "it has 3 fields, and the header has 17": "AA02 9 0",
        "its date or time cannot be read": good.format(1).replace("990113", "991399"),
        "its date is not plausible": good.format(2).replace("990113", "600113"),
        "q_time is not a duration": good.format(3).replace(" 20 ", " soon "),
        "ser_time is negative": good.format(4).replace("1087", "-5"),
        "ser_time is over two days": good.format(5).replace("1087", "999999999999"),
        "outcome is none of the mapping's outcomes": good.format(6).replace("AGENT", "LOST"),
        "another line has the same id and other values": CALLS[0].replace("1087", "5"),
        "it has 5 fields, and the header has 17": good.format(7).replace("PS", '"PS'),
        "it is not utf-8 text: set `encoding` in the mapping": good.format(8) + "é",
    }
    content = format_calls([*CALLS, *bad.values(), CALLS[1]]).encode("latin-1")
    assert load_content(mart, content) == RowCounts(
        used=4, repeated=1, ignored=1, rejected=len(bad)
    )
    load_content(mart, content, "copy.txt")
    assert compute_figures(mart) == FIGURES
    rejects = query_rows(mart, "SELECT POSITION::INT, RULE FROM STG_REJECTS ORDER BY 1")
    assert rejects == list(enumerate(bad, 7))


def test_a_corrected_record_replaces_its_call_under_the_same_id(mart):
    load_content(mart, format_calls())
    compute_figures(mart)
    ids = "SELECT MEDIA_SERVER_IXN_GUID, INTERACTION_ID FROM INTERACTION_FACT ORDER BY 1"
    before = query_rows(mart, ids)
    hung_up = (
        f"AA01 1 77 0 NW 990113 19:00:00 19:00:05 5 19:00:05 19:00:45 40 HANG {NONE} NO_SERVER"
    )
    assert load_content(mart, format_calls([hung_up, CALLS[1]])) == RowCounts(used=1, repeated=1)
    assert compute_figures(mart) == {
        "PS": {"ENTERED": 1, "ABANDONED": 1, "ABANDONED_TIME": 30},
        "NW": {**FIGURES["NW"], "ENTERED": 2, "ABANDONED": 1, "ABANDONED_TIME": 40},
    }
    assert query_rows(mart, ids) == before
    assert query_totals(mart, "AG2_AGENT_SUBHR", ["ACCEPTED"]) == {"UNKNOWN": {"ACCEPTED": 1}}


def test_calls_in_the_skipped_and_the_repeated_hour_and_across_new_year(tmp_path):
    mart = create_mart(tmp_path / "mart", "Asia/Jerusalem")
    expected_times = {
        # Israel went from 02:00 to 03:00 on 2 April 1999, and from 02:00 to 01:00 on 3 September.
        "990402 1:59:00": datetime(1999, 4, 1, 23, 59, tzinfo=UTC),
        "990402 2:30:00": datetime(1999, 4, 2, 0, 30, tzinfo=UTC),
        "990402 3:45:00": datetime(1999, 4, 2, 0, 45, tzinfo=UTC),
        "990903 1:30:00": datetime(1999, 9, 2, 22, 30, tzinfo=UTC),
        "990903 2:10:00": datetime(1999, 9, 3, 0, 10, tzinfo=UTC),
        "991231 23:59:58": datetime(1999, 12, 31, 21, 59, 58, tzinfo=UTC),
    }
    calls = [
        CALLS[0].replace("AA01", f"A{n}").replace("990113 9:00:00", local_time)
        for n, local_time in enumerate(expected_times)
    ]
    load_content(mart, format_calls(calls))
    assert compute_figures(mart)["PS"]["ENGAGE_TIME"] == 6 * 1087
    starts = query_rows(mart, "SELECT START_TS FROM INTERACTION_FACT ORDER BY 1")
    assert starts == [(start.timestamp(),) for start in expected_times.values()]
    by_day = """SELECT LABEL_YYYY_MM_DD, SUM(ENTERED) FROM AG2_QUEUE_DAY
                JOIN DATE_TIME USING (DATE_TIME_KEY) GROUP BY 1 ORDER BY 1"""
    assert query_rows(mart, by_day) == [("1999-04-02", 3), ("1999-09-03", 2), ("2000-01-01", 1)]


MAPPING = """
[columns]
start = "When"
queue = "Line"
agent = "Who"
wait = "Wait"
ring = "Ring"
talk = "Talk"
hold = "Hold"
wrap = "Wrap"
[attached]
CustomerSegment = "Tier"
"""
TABLE = """When,Line,Who,Wait,Ring,Talk,Hold,Wrap,Tier
2026-03-02T09:00:00+01:00,"Sales, EU",Zoë,0:10,3,0:02:00,15,20,Gold
2026-03-02 08:05,"Sales, EU",,25,,,,,
2026-03-02 08:06,"Sales, EU",,5,4,,,,
"""


def test_any_call_table_through_a_mapping(mart):
    assert load_content(mart, TABLE, mapping=MAPPING) == RowCounts(used=3)
    assert compute_figures(mart) == {
        "Sales, EU": dict(zip(MEASURES, (3, 1, 13, 120, 1, 25), strict=True))
    }
    handling = query_totals(mart, "AG2_AGENT_HOUR", ["INVITE_TIME", "HOLD_TIME", "WRAP_TIME"])
    assert handling["Zoë"] == {"INVITE_TIME": 3, "HOLD_TIME": 15, "WRAP_TIME": 20}
    gold = """SELECT MIN(DATE_TIME_KEY) FROM AG2_QUEUE_HOUR JOIN INTERACTION_DESCRIPTOR
              USING (INTERACTION_DESCRIPTOR_KEY) WHERE CUSTOMER_SEGMENT = 'Gold' AND ACCEPTED = 1"""
    assert query_value(mart, gold) == datetime(2026, 3, 2, 8, tzinfo=UTC).timestamp()


def test_a_decomposed_accent_gives_the_same_name(mart):
    mapping = '[columns]\nstart = "Début"\nagent = "Qui"\n'
    load_content(mart, "Début,Qui\n2026-03-02 09:00,Zoë\n", mapping=mapping)
    load_content(mart, "De\u0301but,Qui\n2026-03-02 09:05,Zoe\u0308\n", "other.csv", mapping)
    run_cycle(mart)
    assert query_totals(mart, "AG2_AGENT_DAY", ["ACCEPTED"]) == {"Zoë": {"ACCEPTED": 2}}


@pytest.fixture(params=[text_files.CHUNK_CHARACTERS, 1], ids=["at once", "line by line"])
def any_chunks(request, monkeypatch):
    monkeypatch.setattr(text_files, "CHUNK_CHARACTERS", request.param)


@pytest.mark.usefixtures("any_chunks")
def test_the_first_call_keeps_its_id_at_any_distance_from_a_duplicate(mart):
    conflicting_call = CALLS[0].replace("1087", "5")
    content = format_calls([*CALLS, conflicting_call, CALLS[0], conflicting_call])
    assert load_content(mart, content) == RowCounts(used=4, repeated=1, ignored=1, rejected=2)
    assert load_content(mart, content) == RowCounts(repeated=5, ignored=1, rejected=2)
    assert compute_figures(mart) == FIGURES


@pytest.mark.usefixtures("any_chunks")
def test_a_table_without_ids_or_queues(mart):
    header, *_, last = TABLE.splitlines()
    table = f"{header},Line number\n{last},1\n{last},2\n{last},2\n{last},3\n{last},1\n"
    mapping = MAPPING.replace('queue = "Line"', "")
    assert load_content(mart, table, mapping=mapping) == RowCounts(used=5)
    assert query_rows(mart, "SELECT DN FROM GIDB_GC_ENDPOINT") == [("mine",)]


def test_a_suggested_mapping_reads_excel_parquet_and_text_alike(mart, tmp_path):
    header = ["Call Start", "Queue", "Agent Name", "Talk Time", "Status", "Notes"]
    nine = datetime.fromisoformat("2026-03-02 09:00")
    table = [
        [nine, "Sales", "Zoë", timedelta(seconds=95), "Answered", "two\nlines"],
        [nine + timedelta(hours=15), "Sales", None, None, "Abandoned", None],
    ]
    workbook = openpyxl.Workbook()
    for row in (["March"], [], header, *table):
        workbook.active.append(row)
    workbook.save(tmp_path / "calls.xlsx")
    pl.DataFrame(table, header, orient="row").write_parquet(tmp_path / "calls.parquet")
    mapping = suggest_mapping(tmp_path / "calls.xlsx")
    assert "# Columns not used: 'Notes'" in mapping
    counts = [
        load_content(mart, (tmp_path / name).read_bytes(), name, mapping)
        for name in ("calls.xlsx", "calls.parquet")
    ]
    assert counts == [RowCounts(used=2), RowCounts(repeated=2)]
    sales = {"ENTERED": 2, "ACCEPTED": 1, "ENGAGE_TIME": 95, "ABANDONED": 1}
    assert compute_figures(mart) == {"Sales": sales}
    for name in ("calls.xlsx", "calls.parquet"):
        with pytest.raises(MartError, match=f"{name} cannot be read"):
            load_content(mart, (tmp_path / name).read_bytes()[:200], name, mapping)


def test_times_in_other_workbooks_whatever_the_mappings_encoding(mart, tmp_path):
    mapping = 'encoding = "cp1252"\n[columns]\nstart = "When"\nagent = "Who"\ntalk = "Talk time"'
    workbook = openpyxl.Workbook()
    workbook.epoch = openpyxl.utils.datetime.CALENDAR_MAC_1904
    workbook.active.append(["When", "Who", "Talk\ntime"])
    workbook.active.append(
        [datetime.fromisoformat("2026-03-02 09:00"), "Zoë", timedelta(seconds=95)]
    )
    workbook.save(tmp_path / "1904.xlsx")

    def format_row(*cells):
        tags = (
            f'<table:table-cell office:value-type="{kind}" office:{kind}-value="{cell_value}"/>'
            for kind, cell_value in cells
        )
        return f"<table:table-row>{''.join(tags)}</table:table-row>"

    sheet = format_row(*(("string", header) for header in ("When", "Who", "Talk time"))) + "".join(
        format_row(("date", "2026-03-02T10:00:00"), ("string", "Zoë"), ("time", duration))
        for duration in ("PT00H01M34.999999S", "PT25H00M00S")
    )
    with zipfile.ZipFile(tmp_path / "calls.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Calls">{sheet}</table:table>')
    for name in ("1904.xlsx", "calls.ods"):
        load_content(mart, (tmp_path / name).read_bytes(), name, mapping)
    actual = query_rows(mart, "SELECT AGENT, TALK FROM STG_CALL_RECORD ORDER BY 2")
    assert actual == [("Zoë", 95), ("Zoë", 95), ("Zoë", 25 * 3600)]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [(["12.345", "0"], [12, 0]), (["0.250", "7"], [0, 7]), (["1.087", "7", None], [1087, 7, None])],
)
def test_three_decimals_are_distinguished_from_thousands(texts, expected):
    assert durations.parse_seconds(pl.Series(texts)).to_list() == expected


def test_a_fraction_of_a_day_is_a_duration_and_an_ambiguous_comma_is_refused():
    days = ["0.001041667", "5.78704E-05", "0", "0,5", None]
    assert durations.parse_seconds(pl.Series(days)).to_list() == [90, 5, 0, 12 * 3600, None]
    assert durations.parse_seconds(pl.Series(["0.001041667", "7"])).to_list() == [0, 7]
    with pytest.raises(MartError, match="thousands or a fraction"):
        durations.parse_seconds(pl.Series(["1,087", "0"]))


def test_a_spreadsheets_serial_number_is_a_local_time():
    texts = pl.Series(["46095.375058", "46095,5", "46095"])
    noon = int(datetime.fromisoformat("2026-03-14T12:00+01:00").timestamp())
    actual = datetime_parsing.parse_timestamps(texts, texts, None, ZoneInfo("Europe/Paris"))
    assert actual.to_list() == [noon - 3 * 3600 + 5, noon, None]


def test_a_pipe_is_refused(mart, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(MartError, match="is a pipe"):
        list(load_files(mart, [tmp_path / "pipe"], "asterisk"))


@pytest.mark.parametrize(
    ("content", "mapping", "message"),
    [
        (TABLE, None, "not in this format.*vru\\+line"),
        ("", None, "not in this format"),
        (format_calls().encode("utf-16-le"), None, "Save it as UTF-8"),
        (
            format_calls().replace("990113", "01/02/1999").replace("990114", "01/03/1999"),
            None,
            "day or its",
        ),
        (
            TABLE.replace("2026-03-02 08:05", "03/02/2026 08:05").replace(
                "2026-03-02 ", "03/13/2026 "
            ),
            'date-format = "%d/%m/%Y %H:%M"' + MAPPING,
            "03/13/2026 does not fit.*%m/%d/%Y",
        ),
        (TABLE, MAPPING.replace("talk", "tlak"), "unknown field 'tlak'. Did you mean talk"),
        (TABLE, 'time-zone = "Mars"' + MAPPING, "IANA time zone"),
        (TABLE, "[columns", "not valid TOML"),
    ],
    ids=[
        "other columns",
        "empty",
        "UTF-16",
        "ambiguous dates",
        "other order",
        "field",
        "zone",
        "TOML",
    ],
)
def test_what_cannot_be_read_is_refused_whole(mart, content, mapping, message):
    with pytest.raises(MartError, match=message):
        load_content(mart, content, mapping=mapping)
    assert (
        query_value(mart, "SELECT (SELECT COUNT(*) FROM GIDB_G_CALL) + COUNT(*) FROM CTL_DS") == 0
    )


def test_a_file_reloaded_with_a_corrected_mapping_counts_once(mart):
    table = TABLE + "2026-03-02 08:07,Sales,Al,n/a,,60,,,\n"
    assert load_content(mart, table, mapping=MAPPING.replace('hold = "Hold"', "")).rejected == 1
    load_content(
        mart, table, mapping='time-zone = "Asia/Tokyo"' + MAPPING + '[empty]\nwait = "n/a"'
    )
    starts = query_rows(mart, "SELECT CREATED_TS % 86400 / 60 FROM GIDB_G_CALL ORDER BY 1")
    assert starts == [(8 * 60,), *((23 * 60 + minute,) for minute in (5, 6, 7))]
    assert query_value(mart, "SELECT COUNT(*) FROM STG_REJECTS") == 0
    assert "HOLD" not in query_value(mart, "SELECT UNAVAILABLE FROM CTL_DS")
