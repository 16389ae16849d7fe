"""Tracing, comparing and reading as frames, from the command line, a browser and Python."""

import csv
import subprocess
import sys
from datetime import date

import polars as pl
import pytest
from playwright.sync_api import expect

from infomart_assets import open_mart
from resources.errors import MartError
from tests.support.marts import edit_idb, query_value
from tests.support.morning import DAY, INJECTION_TEXT, build_morning_mart, get_output_lines
from tests.support.postgres import PASSWORD, execute_sql
from tests.support.scripted import T0
from tests.support.web import serve_pages

MIDNIGHT = T0 - 10 * 3600
EXPECTED_STEPS = [
    "10:00:00 Q1 ACD queue wait 0:05 diverted: answered by agent",
    "10:00:05 alice agent ring 0:03",
    "10:00:08 alice agent talk 0:12",
    "10:00:20 alice agent hold 0:20",
    "10:00:20 alice agent dial in consultation 0:04 made a consultation",
    "10:00:20 B agent ring in consultation 0:04 alice consulted, then transferred to B",
    "10:00:24 alice agent talk in consultation 0:16 transferred",
    "10:00:24 B agent talk in consultation 0:16",
    "10:00:40 alice agent wrap-up 0:15 transferred",
    "10:00:40 B agent talk 0:50 completed",
]


@pytest.fixture(scope="module")
def morning(tmp_path_factory):
    return build_morning_mart(tmp_path_factory.mktemp("morning"))


def get_interaction_id(mart, call):
    return query_value(
        mart, f"SELECT INTERACTION_ID FROM INTERACTION_FACT WHERE MEDIA_SERVER_IXN_GUID = '{call}'"
    )


def test_a_trace_tells_the_story_down_to_the_source_rows(morning):
    lines = get_output_lines(morning, "trace", get_interaction_id(morning, "first"))
    assert lines[6:16] == EXPECTED_STEPS
    text = "\n".join(lines)
    assert "site1 2 asks first first" in text and INJECTION_TEXT in text and "secret" not in text
    history = lines[
        lines.index("GIDB_G_PARTY_HISTORY") + 3 : lines.index("GIDB_G_AGENT_STATE_HISTORY") - 1
    ]
    assert {line.split()[2] for line in history} == {f"p{n}" for n in range(1, 7)}


@pytest.mark.parametrize("text", ["first", "asks", "00ab", "+49 30 123456", "(030) 123-456"])
def test_any_call_or_spelling_of_the_number_finds_it(morning, text):
    assert set(EXPECTED_STEPS) <= set(get_output_lines(morning, "trace", text, "--no-source-rows"))


def test_the_search_says_what_it_left_out(morning):
    assert get_output_lines(morning, "trace", "+4930123456")[0].startswith(
        "Searched back to 2026-01-31."
    )
    assert "Calls: old" in get_output_lines(morning, "trace", "+4930123456", "--at", "2026-01")
    assert "Calls: old" in get_output_lines(morning, "trace", "old")
    assert get_output_lines(morning, "trace", "888")[0].startswith("Only the latest 100 of 101.")
    assert f"Calls: file/{DAY}" in get_output_lines(morning, "trace", DAY, "--by", "call")
    assert any(
        line.endswith("still open") for line in get_output_lines(morning, "trace", "open")[6:]
    )
    for unknown_id in ("8888", "9" * 30, "' OR 1=1 --", "("):
        with pytest.raises(MartError, match="No interaction matches"):
            get_output_lines(morning, "trace", unknown_id)


def test_from_a_figure_to_a_picture_in_a_browser(morning, browser):
    with serve_pages(morning.home) as address, browser.new_page(base_url=address) as page:
        page.goto("/reports/queue-summary?from=2026-03&to=2026-03")
        page.locator("tfoot a[href*='measure=ENTERED']").first.click()
        expect(page.locator("#figure")).to_have_text("103")
        expect(page.locator("#rows tbody tr")).to_have_count(100)
        expect(page.locator("#rows tbody tr").last).to_contain_text(INJECTION_TEXT)
        assert page.title().startswith("ENTERED")
        page.get_by_role("link", name="Next").click()
        expect(page.locator("#rows tbody tr")).to_have_count(3)
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
        assert [row["RESOURCE_NAME"] for row in rows] == ["Q1"] * 2 + [f"'{INJECTION_TEXT}"] * 101

        page.get_by_role("link", name="Previous").click()
        page.locator("#rows a").first.click()
        expect(page.locator(".lane b")).to_have_text(["Q1", "alice", "alice", "B"])
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 900})
            track, hold = (
                page.locator(selector).first.bounding_box()
                for selector in (".track", ".spell.hold")
            )
            second = track["width"] / 90
            assert (hold["x"] - track["x"], hold["width"]) == pytest.approx(
                [20 * second] * 2, abs=1
            )
            assert page.evaluate("document.documentElement.scrollWidth") == width
        page.get_by_text("GIDB_G_USERDATA_HISTORY").click()
        expect(page.get_by_role("cell", name=INJECTION_TEXT)).to_be_visible()

        page.get_by_role("link", name="Trace").click()
        page.locator("[name=id]").fill("888")
        page.get_by_role("button", name="Find").click()
        page.locator("#matches a").first.click()
        expect(page.locator("#steps")).to_contain_text("abandoned while queued")
        page.goto("/explain?table=AG2_QUEUE_DAY&measure=ENTERED&at=2025")
        expect(page.locator("#verdict")).to_have_text("No fact row counts towards this figure.")
        for invalid_query in (
            "at=never",
            "at=2026&page=0",
            "at=2026&page=9",
            "at=2026&format=../x",
        ):
            assert (
                page.goto(f"/explain?table=AG2_QUEUE_DAY&measure=ENTERED&{invalid_query}").status
                == 400
            )


def test_the_command_explains_a_figure(morning):
    lines = get_output_lines(
        morning, "explain", "AG2_QUEUE_DAY", "ABANDONED_TIME", "--at", "2026-03-02", "--queue", "Q1"
    )
    assert lines[0] == "AG2_QUEUE_DAY.ABANDONED_TIME = 30"
    assert "Where: customer AND abandoned" in lines and "The sum of 1 fact row is 30." in lines
    assert lines[-1].startswith("2026-03-02 10:01:40 30 Q1 ")


# The old system split Q1's day in two rows, timed its longest wait differently, and had a queue
# that ours lacks.
OLD_ROWS = [(0, 7, 1, 0, 0), (0, 7, 1, 30, 29), (1, 8, 101, 1212, 12), (1, 9, 2, 0, 0)]
OLD_NAMES = {7: "Q1", 8: INJECTION_TEXT, 9: "Gone"}
MEASURES = ["ENTERED", "ABANDONED_TIME", "ABANDONED_TIME_MAX"]
DIFFERENCES = [
    "PERIOD,RESOURCE_NAME,MEASURE,OLD,OURS,DIFFERENCE,DATE_TIME_KEY",
    f"2026-03-02 00:00:00,Q1,ABANDONED_TIME_MAX,29,30,1,{MIDNIGHT}",
    f"2026-03-03 00:00:00,Gone,ENTERED,2,,-2,{MIDNIGHT + DAY}",
]


def run_compare(mart, old, *arguments, table="AG2_QUEUE_DAY"):
    return get_output_lines(mart, "compare", table, old, "--format", "csv", *arguments)


def write_csv(path, *rows, separator=","):
    path.write_text("\r\n".join(separator.join(map(str, row)) for row in rows), "utf-8-sig")
    return path


def test_an_export_with_its_own_keys(morning, tmp_path):
    rows = [(MIDNIGHT + day * DAY, *rest) for day, *rest in OLD_ROWS]
    old = write_csv(tmp_path / "old.csv", ("date_time_key", "resource_key", *MEASURES), *rows)
    with pytest.raises(MartError, match="the old keys differ from ours"):
        run_compare(morning, old)
    names = (
        "--names",
        write_csv(tmp_path / "r.csv", ("RESOURCE_KEY", "RESOURCE_NAME"), *OLD_NAMES.items()),
    )
    assert run_compare(morning, old, *names) == DIFFERENCES
    assert run_compare(morning, old, *names, "--tolerance", 1) == DIFFERENCES[::2]
    assert run_compare(morning, old, *names, "--queue", "Q1") == DIFFERENCES[:2]
    lines = get_output_lines(morning, "compare", "AG2_QUEUE_DAY", old, *names)
    assert lines[1] == "2 of 9 figures differ." and "ENTERED 105 103 -2 1" in lines
    with pytest.raises(MartError, match="2 of 9 figures differ"):
        run_compare(morning, old, *names, "--check")
    assert run_compare(
        morning, old, *names, "--check", "--to", "2026-03-02", "--measure", "entered"
    )


def test_a_report_as_a_spreadsheet_saved_it(morning, tmp_path):
    rows = [
        (
            f"0{2 + day}.03.2026",
            OLD_NAMES[key].lower() if key == 7 else OLD_NAMES[key],
            calls,
            f"{seconds:_}".replace("_", "."),
            f"0:00:{longest:02}",
        )
        for day, key, calls, seconds, longest in OLD_ROWS
    ]
    header = ("Date", "Queue", "Calls", "Abandoned time", "Abandoned Time Max")
    old = write_csv(tmp_path / "old.csv", ["Queue report"], [], header, *rows, separator=";")
    with pytest.raises(MartError, match=r"day or its month first.*--date-format"):
        run_compare(morning, old)
    hints = ("--date-format", "%d.%m.%Y", "--column", "Calls=ENTERED")
    assert run_compare(morning, old, *hints) == DIFFERENCES


def test_agents_by_their_full_names_in_a_workbook(morning, tmp_path):
    old = {
        "CAL_DATE": ["2026-03-02 10:00"],
        "AGENT_NAME": ["Ames, Alice (alice)"],
        "ENGAGE_TIME": 12,
    }
    pl.DataFrame(old).write_excel(tmp_path / "old.xlsx")
    assert run_compare(morning, tmp_path / "old.xlsx", table="AG2_AGENT_HOUR")[1:] == [
        f"2026-03-02 10:00:00,B,ENGAGE_TIME,,50,50,{T0}"
    ]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_the_old_database(morning, postgres, tmp_path, kind):
    rows = [(MIDNIGHT + day * DAY, *rest, 1) for day, *rest in [*OLD_ROWS, (-400, 7, 5, 5, 5)]]
    script = f"""
        CREATE TABLE agt_queue_day (date_time_key int, resource_key int,
                                    {" numeric(38), ".join(MEASURES)} int, media_type_key int);
        INSERT INTO agt_queue_day VALUES {str(rows)[1:-1]}, ({MIDNIGHT}, 7, 4, 4, 4, 2);
        CREATE TABLE resource_ (resource_key int, resource_name text);
        INSERT INTO resource_
        VALUES (7, 'Q1'), (8, '{INJECTION_TEXT.replace("'", "''")}'), (9, 'Gone');
        CREATE TABLE media_type (media_type_key int, media_name text);
        INSERT INTO media_type VALUES (1, 'Voice'), (2, 'Email');"""
    if kind == "sqlite":
        edit_idb(tmp_path / "old.db", script)
        url = f"sqlite:///{tmp_path}/old.db"
    else:
        execute_sql(url := postgres.create_database(), script)
        with pytest.raises(MartError, match="cannot be read") as failure:
            run_compare(morning, f"{url}_missing")
        assert PASSWORD not in str(failure.value)
    actual = run_compare(morning, url, "--medium", "Voice")
    assert [line.replace(",Voice", "").replace(",MEDIA_NAME", "") for line in actual] == DIFFERENCES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column of periods"),
        ("Date,Queue\n2026-03-02,Q1", "none of the measures"),
        ("Date,Entered\n", "has no rows"),
        ("Date,Entered\n2026-03-02,2\nTotal,2", "line 3: Date is 'Total', which is not a period"),
        ("Date,Entered\n2026-03-02,n/a", "line 2: Entered is 'n/a', which is not a number"),
        ("Date,Entered\n2026-03-02,1,2", "line 2: it has 3 fields"),
        (f"DATE_TIME_KEY,ENTERED\n{MIDNIGHT + 3600},2", "same level, in the same time zone"),
        ("Date,Entered\n2020-03-02,2", "covers 2026-03-02 to 2026-03-03"),
    ],
)
def test_an_export_that_cannot_be_compared(morning, tmp_path, text, message):
    (tmp_path / "old.csv").write_text(text)
    with pytest.raises(MartError, match=message):
        run_compare(morning, tmp_path / "old.csv")


def test_frames(morning, monkeypatch):
    monkeypatch.setenv("INFOMART_HOME", str(morning.home))
    mart = open_mart()
    sql = "SELECT SUM(ENTERED) AS n FROM AG2_QUEUE_DAY JOIN RESOURCE_ USING (RESOURCE_KEY)"
    actual = mart.sql(f"{sql} WHERE RESOURCE_NAME = ?", [INJECTION_TEXT])
    assert actual.equals(pl.DataFrame({"n": [101]})) and actual.dtypes == [pl.Int64]
    assert mart.table("agt_queue_day")["ENTERED"].sum() == 103
    assert mart.table("AG2_QUEUE_HOUR", end=date(2026, 3, 2))["ENTERED"].sum() == 2
    assert mart.table("INTERACTION_FACT", "2026-01", "2026-02").height == 1
    ids = open_mart(morning.home).sql("SELECT unnest([9007199254740993, NULL]) id", pandas=True)
    assert ids["id"].dropna().tolist() == [9007199254740993]
    for invalid_call in (lambda: mart.table('x"; DROP'), lambda: mart.sql("DELETE FROM TENANT")):
        with pytest.raises(MartError):
            invalid_call()


def test_importing_the_package_loads_no_library():
    code = "from infomart_assets import open_mart; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"polars", "duckdb", "sqlalchemy", "pandas", "dagster"} & set(loaded)
