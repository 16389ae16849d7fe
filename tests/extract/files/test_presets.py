"""Synthetic exports, each named after the preset that has to recognise and read it."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from infomart_assets.extract.files.formats.call_table.legs import cut_between_calls
from infomart_assets.extract.files.table_mapping import PRESETS
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.extract.load.recognition import choose_layout, suggest_mapping
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.runtime.job_run import TRANSFORM
from infomart_assets.runtime.source_registry import list_sources
from resources.errors import MartError
from tests.support.cli import invoke_cli
from tests.support.contents import find_tables_containing
from tests.support.marts import create_mart, query_rows, query_totals

pytestmark = pytest.mark.slow

EXPORTS = {path.stem: path for path in sorted((Path(__file__).parent / "exports").iterdir())}
CASES = Path(__file__).parent / "cases"


def load_recognized(mart, *paths):
    layout = choose_layout(paths, None, None)
    return [counts for _, counts in load_files(mart, paths, layout.kind, layout.mapping)]


@pytest.fixture(scope="module")
def loaded_mart(tmp_path_factory):
    mart = create_mart(tmp_path_factory.mktemp("presets") / "mart")
    for path in EXPORTS.values():
        (counts,) = load_recognized(mart, path)
        assert not counts.rejected, query_rows(mart, "SELECT RULE, CONTENT FROM STG_REJECTS")
    run_cycle(mart)
    return mart


def test_each_export_is_loaded_by_its_preset(loaded_mart):
    assert [source.name for source in list_sources(loaded_mart)] == list(EXPORTS)


def test_queues_count_each_call_once(loaded_mart):
    measures = ("ENTERED", "ACCEPTED", "ACCEPTED_TIME", "ABANDONED", "ABANDONED_TIME")
    actual = query_totals(loaded_mart, "AG2_QUEUE_DAY", measures)
    assert {
        queue: tuple(row.get(name, 0) for name in measures) for queue, row in actual.items()
    } == {
        "Desk": (3, 2, 30 + 20, 1, 45),
        "Shop": (2, 1, 10, 1, 30),
        "Help": (2, 1, 7, 1, 25),
        "sales@default": (2, 1, 30, 1, 40),
        "Orders (501)": (3, 1, 30, 1, 24),
        "Returns (502)": (3, 1, 112, 2, 22 + 129),
        "7000": (2, 1, 8, 1, 17),
        "Basic": (2, 1, 20, 1, 40),
        "Web": (1, 1, 15, 0, 0),
    }


def test_each_agent_gets_the_talk_of_their_own_legs(loaded_mart):
    actual = query_totals(loaded_mart, "AG2_AGENT_DAY", ("ENGAGE_TIME", "HOLD_TIME", "WRAP_TIME"))
    assert actual.pop("dee") == {"ENGAGE_TIME": 120 + 285 + 50, "HOLD_TIME": 30, "WRAP_TIME": 35}
    assert {agent: row["ENGAGE_TIME"] for agent, row in actual.items()} == {
        "201": 120 + 60,
        "301": 120,
        "401": 60,
        "eve@default": 145,
        "Roe, Ann (211)": 75 + 23,
        "Bob (212)": 40,
        "Cy (213)": 104,
        "2001": 60,
        "2002": 30 + 10,
    }


def test_chats_and_outbound_calls_are_loaded_as_such(loaded_mart):
    assert query_rows(
        loaded_mart,
        """SELECT MEDIA_NAME_CODE, INTERACTION_TYPE_CODE, COUNT(*) FROM INTERACTION_FACT
           JOIN MEDIA_TYPE USING (MEDIA_TYPE_KEY) JOIN INTERACTION_TYPE USING (INTERACTION_TYPE_KEY)
           GROUP BY ALL ORDER BY ALL""",
    ) == [
        ("CHAT", "INBOUND", 1),
        ("VOICE", "INBOUND", 20),
        ("VOICE", "INTERNAL", 1),
        ("VOICE", "OUTBOUND", 4),
    ]


def test_a_ticket_is_pending_until_it_is_resolved(loaded_mart):
    assert query_rows(
        loaded_mart,
        """SELECT INTERACTION_ID, STATUS_NAME, CURRENT_PRIORITY_KEY,
                  COMPLETE_TIME_FROM_CREATED_SEC / 3600
           FROM TASK_FACT JOIN STATUS ON STATUS_KEY = CURRENT_STATUS_KEY ORDER BY 1""",
    ) == [
        ("101", "completed", 1, 25),
        ("102", "queued", -2, None),
        ("103", "held", 4, None),
        ("INC001", "completed", 3, 22),
        ("INC002", "held", 2, None),
        ("WEB-1", "completed", 2, 28.5),
        ("WEB-2", "assigned", 5, None),
        ("WEB-3", "canceled", 3, None),
    ]
    pending = query_rows(
        loaded_mart,
        """SELECT SUM(TOTAL_PENDING_TASK_COUNT) FROM IWD_AGG_TASK_CLASSIF_FACT_DAY
           GROUP BY INTERVAL_DATE_KEY ORDER BY INTERVAL_DATE_KEY""",
    )
    assert pending == [(8,), (5,), *[(4,)] * 6]


@pytest.mark.parametrize("name", ["asterisk-cdr", "3cx-inbound"])
def test_legs_in_separate_files_give_the_same_calls(loaded_mart, mart, tmp_path, name):
    header, *lines = EXPORTS[name].read_text().splitlines(keepends=True)
    for index, part in enumerate((lines[1::2], lines[::2])):
        (path := tmp_path / f"{index}.csv").write_text(header + "".join(part))
        load_recognized(mart, path)
    key = next(source.key for source in list_sources(loaded_mart) if source.name == name)
    sql = """SELECT c.CREATED_TS, p.CREATED_TS, p.TERMINATED_TS, ENDPOINTDN FROM GIDB_G_CALL c
             JOIN GIDB_G_PARTY p USING (CALLID) WHERE c.DATA_SOURCE_KEY = {} ORDER BY ALL"""
    assert query_rows(mart, sql.format("c.DATA_SOURCE_KEY")) == query_rows(
        loaded_mart, sql.format(key)
    )

    invoke_cli(mart.home, "source", "remove", name, "--file", "1.csv", "--yes")
    expected = create_mart(tmp_path / "expected")
    load_recognized(expected, tmp_path / "0.csv")
    sql = sql.format("c.DATA_SOURCE_KEY")
    assert query_rows(mart, sql) == query_rows(expected, sql)


def test_a_callers_number_is_in_no_id(loaded_mart):
    ids = "SELECT CALLID FROM GIDB_G_CALL UNION SELECT RECORD_ID || INITIAL_ID FROM STG_CALL_RECORD"
    assert not [value for (value,) in query_rows(loaded_mart, ids) if "55502" in (value or "")]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("asterisk-restart/queue_log", "asterisk"),
        ("pbxware-queue-log/queue_log.csv", "asterisk"),
        ("genesys-cloud-empty-page/page-2.json", "genesys-cloud"),
        ("servicenow-list-export/incident.csv", "servicenow-list"),
    ],
)
def test_other_layouts_are_recognised(path, expected):
    assert choose_layout([CASES / path], None, None).recognized_as == expected


@pytest.mark.parametrize(
    "content", ["When,Who\n2026-03-13 10:00,Ann", "1773396000,555,Sales,Ann,ANSWERED", '{"a": 1}']
)
def test_an_unknown_layout_is_refused(tmp_path, content):
    (path := tmp_path / "calls.csv").write_text(content)
    with pytest.raises(MartError, match="--suggest-mapping"):
        choose_layout([path], None, None)


def test_a_known_layouts_suggestion_is_its_preset():
    assert suggest_mapping(EXPORTS["cucm"], None) == PRESETS["cucm"].read_text()


def test_a_mapping_extends_a_preset(mart, tmp_path):
    (mapping := tmp_path / "web.toml").write_text('extends = "jira"\n[only]\n"Issue Type" = "Bug"')
    output = invoke_cli(mart.home, "load", EXPORTS["jira"], "--mapping", mapping)
    assert "3 rows read: 1 used, 0 repeated, 2 ignored, 0 rejected" in output


def test_a_queue_log_table_is_read_through_a_mapping(mart, tmp_path):
    rows = pl.read_csv(CASES / "pbxware-queue-log/queue_log.csv", infer_schema=False)
    rows = rows.rename({"htime": "waited", "queue_name": "line"})
    rows.write_csv(path := tmp_path / "log.csv")
    with closing(sqlite3.connect(tmp_path / "pbx.db")) as connection, connection:
        connection.execute(f"CREATE TABLE queue_log ({', '.join(rows.columns)})")
        connection.executemany(f"INSERT INTO queue_log VALUES (?{', ?' * 13})", rows.rows())
    mapping = tmp_path / "pbx.toml"
    mapping.write_text('extends = "pbxware"\n[columns]\nwait = "waited"\nqueue = "line"')
    results = load_files(mart, [path, f"sqlite:///{tmp_path}/pbx.db"], "asterisk", mapping)
    assert [(counts.used, counts.repeated) for _, counts in results] == [(5, 0), (0, 5)]
    sql = "SELECT QUEUE, SUM(WAIT), SUM(TALK) FROM STG_QUEUE_LOG_CALL GROUP BY FILE_KEY, QUEUE"
    assert query_rows(mart, sql) == [("Desk", 10 + 10 + 45, 120)] * 2


def test_mappings_with_only_divide_tickets_among_sources(mart, tmp_path):
    for name in ("Bug", "Story"):
        mapping = tmp_path / f"{name}.toml"
        mapping.write_text(f'extends = "jira"\n[only]\n"Issue Type" = "{name}"')
        list(load_files(mart, [EXPORTS["jira"]], "tasks", mapping))
    sql = "SELECT TENANT, INTERACTION_ID FROM GIDB_TASK_EVENT ORDER BY 1"
    assert query_rows(mart, sql) == [("Bug", "WEB-1"), ("Story", "WEB-2")]


def test_a_tickets_times_may_be_spreadsheet_serial_numbers(mart, tmp_path):
    (path := tmp_path / "list.csv").write_text(
        "number,state,opened_at,resolved_at\nINC1,7,46094,46094.5"
    )
    load_recognized(mart, path)
    midnight = datetime(2026, 3, 13, tzinfo=UTC).timestamp()
    actual = query_rows(mart, "SELECT CREATED_TS, EVENT_TS FROM GIDB_TASK_EVENT")
    assert actual == [(midnight, midnight + 12 * 3600)]


def test_a_masked_number_is_in_no_table_whatever_the_direction(tmp_path):
    mart = create_mart(tmp_path / "mart", options={"infomart.masked-caller-digits": 4})
    for name in ("3cx-call-log", "asterisk-cdr", "cucm", "amazon-connect-search"):
        load_recognized(mart, EXPORTS[name])
    run_job(mart, TRANSFORM)
    for number in ("5550101", "5550103", "5550104"):
        assert find_tables_containing(mart, number) == set()


def test_chunks_of_legs_end_between_calls_and_lose_no_row():
    rows = pl.select(INITIAL_ID=(pl.int_range(9000) // 7).cast(pl.String))
    chunks = list(cut_between_calls(rows.iter_slices(3000)))
    assert pl.concat(chunks).equals(rows)
    assert sum(chunk.n_unique() for chunk in chunks) == rows.n_unique()
