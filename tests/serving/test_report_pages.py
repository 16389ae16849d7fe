"""The reports of a simulated centre, in a browser and in Dagster."""

import json
import re
from collections import Counter
from datetime import date, datetime
from html import unescape
from urllib.parse import parse_qs, urlsplit
from zoneinfo import ZoneInfo

import dagster as dg
import httpx2
import polars as pl
import pytest
from playwright.sync_api import expect

from infomart_assets.mart import Mart
from infomart_assets.model.reports.filters import NAME_LOOKUPS
from infomart_assets.orchestration.materializations import build_materializations
from infomart_assets.serving.reports.filters import list_choices
from infomart_assets.serving.reports.result import SUBTOTAL
from infomart_assets.serving.reports.row_selection import PAGE_ROWS
from infomart_assets.serving.reports.stock import SUMMARIES
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from tests.support.definitions import build_mart_definitions
from tests.support.marts import build_mart, edit_idb, query_rows
from tests.support.reports import (
    CALLS,
    MARKUP,
    QUEUES,
    build_london_mart,
    get_report_rows,
    run_report,
)
from tests.support.web import serve_pages

pytestmark = pytest.mark.slow

SALES = [call for call in CALLS if call.queue == "Sales"]


@pytest.fixture(scope="module")
def centre(tmp_path_factory):
    directory = tmp_path_factory.mktemp("centre")
    write_idb(f"sqlite:///{directory}/idb", Centre.from_volume(800, 2, 1, date(2026, 3, 2)))
    return build_mart(directory / "mart", directory / "idb")


@pytest.fixture(scope="module")
def london(tmp_path_factory):
    return build_london_mart(tmp_path_factory.mktemp("london") / "mart")


@pytest.fixture(scope="module")
def site(london):
    with serve_pages(london.home) as address:
        yield address


get = httpx2.Client(timeout=120, trust_env=False).get


@pytest.mark.parametrize(
    ("name", "query", "columns", "sql"),
    [
        (
            "agent-states",
            "medium=Voice",
            ("agent", "logged_in_s", "not_ready_s"),
            """SELECT RESOURCE_NAME, SUM(TOTAL_DURATION),
                      SUM(IF(STATE_NAME = 'NotReady', TOTAL_DURATION, 0))
               FROM SM_RES_STATE_FACT JOIN RESOURCE_ USING (RESOURCE_KEY)
               JOIN RESOURCE_STATE USING (RESOURCE_STATE_KEY) WHERE MEDIA_TYPE_KEY = 1""",
        ),
        (
            "not-ready-reasons",
            "by=reason&medium=Voice",
            ("reason", "spells", "not_ready_s"),
            """SELECT SOFTWARE_REASON_VALUE, COUNT(*), SUM(TOTAL_DURATION)
               FROM SM_RES_STATE_REASON_FACT JOIN RESOURCE_STATE USING (RESOURCE_STATE_KEY)
               JOIN RESOURCE_STATE_REASON USING (RESOURCE_STATE_REASON_KEY)
               WHERE STATE_NAME = 'NotReady' AND MEDIA_TYPE_KEY = 1""",
        ),
        (
            "agent-conduct",
            "medium=Voice",
            ("agent", "rejected", "hung_up_first"),
            """SELECT RESOURCE_NAME, SUM(REJECTED), SUM(AGENT_DISCONNECT_FIRST)
               FROM AG2_AGENT_YEAR JOIN RESOURCE_ USING (RESOURCE_KEY) WHERE MEDIA_TYPE_KEY = 1""",
        ),
        (
            "campaign-summary",
            "",
            ("campaign", "attempts", "busy"),
            """SELECT CAMPAIGN_NAME, COUNT(*), COUNT_IF(CALL_RESULT = 'Busy')
               FROM CONTACT_ATTEMPT_FACT JOIN CAMPAIGN USING (CAMPAIGN_KEY)
               JOIN CALL_RESULT USING (CALL_RESULT_KEY)""",
        ),
        (
            "business-results",
            "",
            ("business_result", "entered", "revenue"),
            """SELECT REPLACE(BUSINESS_RESULT, 'DEFAULT_BUSINESS_RESULT', '(none)'),
                      SUM(ENTERED), NULLIF(SUM(REVENUE), 0)
               FROM AG2_ID_YEAR JOIN INTERACTION_DESCRIPTOR USING (INTERACTION_DESCRIPTOR_KEY)""",
        ),
    ],
)
def test_a_report_agrees_with_plain_sql(centre, name, query, columns, sql):
    expected = query_rows(centre, f"{sql} GROUP BY 1 ORDER BY 1")
    assert sorted(get_report_rows(centre, name, query)[columns].rows()) == expected != []


def test_an_agent_in_two_chosen_groups_counts_once(centre):
    groups_query = """SELECT GROUP_NAME, SUM(ACCEPTED) FROM AG2_AGENT_GRP_YEAR
                JOIN GROUP_ USING (GROUP_KEY) WHERE GROUP_KEY > 0 GROUP BY 1"""
    groups = dict(query_rows(centre, groups_query))
    ((in_any,),) = query_rows(
        centre, "SELECT SUM(ACCEPTED) FROM AG2_AGENT_YEAR WHERE GROUP_COMBINATION_KEY > 0"
    )
    assert in_any < sum(groups.values())
    one = max(groups, key=groups.get)
    for names, accepted in (([one], groups[one]), (groups, in_any)):
        query = "by=all" + "".join(f"&group={name}" for name in names)
        assert get_report_rows(centre, "agent-utilization", query)["accepted"].item() == accepted


def test_a_counts_link_explains_that_very_figure(centre):
    requests = [(report.name, "") for report in SUMMARIES] + [
        ("queue-summary", "level=30min&by=medium"),
        ("queue-summary", "level=month&medium=Chat"),
        ("agent-utilization", "queue=Sales_1&level=day"),
        ("queue-summary", "level=week&from=2026-03-03&to=2026-03-09"),
        ("traffic", "by=hour"),
    ]
    with serve_pages(centre.home) as address:
        for name, query in requests:
            result = run_report(centre, name, query)
            first = next(column.name for column in result.columns if column.unit != "text")
            busiest = pl.concat(result.iter_parts()).sort(first).row(-1, named=True)
            for row in (busiest, result.build_overview().total) if query else (busiest,):
                page = get(address + result.build_link(row, first)).text
                metric_match = re.search(r'id="figure">([\d,]+)', page)
                assert metric_match and metric_match[1] == f"{row[first]:,}", (name, query)


def test_a_gap_and_a_provisional_period_are_marked(sample_idb, tmp_path):
    idb = sample_idb("two-sites.site2")
    edit_idb(
        idb,
        """INSERT INTO G_DSS_GCC_PROVIDER SELECT * FROM G_DSS_GCC_PROVIDER;
           UPDATE G_DSS_GCC_PROVIDER SET DSCONN_ETIME = '2026-03-02 08:31:00',
               DSCONN_STIME = '2026-03-02 08:00:00' WHERE rowid = 1;
           UPDATE G_DSS_GCC_PROVIDER SET DSS_ID = 2, DSCONN_STIME = '2026-03-02 08:40:00',
               FEVENT_DSTIME = NULL, LEVENT_DSTIME = NULL WHERE rowid = 2;""",
    )
    mart = build_mart(tmp_path / "mart", idb)
    statuses = get_report_rows(mart, "workforce-export")["status"].to_list()
    assert statuses[33:36] == ["final", "final with gap", "final"]
    assert statuses[-1] == "provisional"
    assert get_report_rows(mart, "queue-summary")["status"].to_list() == ["provisional with gap"]
    gaps = get_report_rows(mart, "data-health").filter(topic="gap")["from", "to"]
    assert gaps.rows() == [("2026-03-02 08:31", "2026-03-02 08:40")]
    with serve_pages(mart.home) as address:
        page = get(f"{address}/reports/workforce-export").text
    assert '08:30 <span class="mark gap">final with gap' in page
    assert "Gap, so figures may be too low: 2026-03-02 08:30" in page


def test_a_schedule_writes_the_week_that_has_ended(london, tmp_path):
    mart = Mart(london.home)
    options = {"every": "week", "format": "json", "filters": "queue=Sales", "folder": str(tmp_path)}
    for name, value in options.items():
        mart.set_option("report-schedule-sales", name, value)
    definitions = build_mart_definitions(mart)
    schedule = definitions.resolve_schedule_def("report_schedule_sales")

    def evaluate_tick(day):
        scheduled_time = datetime(2024, 10, day, 6, tzinfo=mart.zone)
        return schedule.evaluate_tick(
            dg.build_schedule_context(scheduled_execution_time=scheduled_time)
        )

    assert evaluate_tick(28).skip_message == "The week has not ended."
    (request,) = evaluate_tick(27).run_requests
    assert (
        definitions.resolve_job_def(schedule.job_name)
        .execute_in_process(request.run_config)
        .success
    )
    (row,) = json.loads((tmp_path / "sales_2024-10-20_2024-10-26.json").read_text())
    until = datetime(2024, 10, 27, tzinfo=mart.zone).timestamp()
    assert row["entered"] == sum(call.start < until for call in SALES)


def test_filter_drill_down_and_download_in_a_browser(browser, site):
    page, problems = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.startswith(site) or problems.append(request.url))

    def read_column(column_number):
        return page.locator(f"tbody td:nth-child({column_number})").all_inner_texts()

    page.goto(f"{site}/reports/queue-summary")
    assert page.locator(".chart .main-svg").count() >= 3
    assert read_column(1)[0] == MARKUP
    with page.expect_navigation():
        page.get_by_role("columnheader", name="Entered").click()
    assert read_column(3) == sorted(read_column(3), reverse=True)

    page.fill(".filters [name=queue]", "Sales")
    page.select_option(".filters [name=level]", "day")
    page.fill(".filters [name=from]", "2024-10-27")
    with page.expect_navigation():
        page.get_by_role("button", name="Show").click()
    assert (
        urlsplit(page.url).query
        == "from=2024-10-27&to=2024-10-28&level=day&sort=-entered&queue=Sales"
    )
    with page.expect_navigation():
        page.get_by_role("columnheader", name="Period").click()
    sunday = [
        call
        for call in SALES
        if datetime.fromtimestamp(call.start, ZoneInfo("Europe/London")).day == 27
    ]
    assert read_column(4)[0] == str(len(sunday))

    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert download.value.suggested_filename == "queue-summary_2024-10-27_2024-10-28.csv"
    saved = pl.read_csv(download.value.path())
    assert saved["period", "queue", "entered"].row(0) == ("2024-10-27", "Sales", len(sunday))

    with page.expect_navigation():
        page.get_by_role("link", name="2024-10-27").click()
    assert parse_qs(urlsplit(page.url).query)["level"] == ["hour"]
    assert sum(map(int, read_column(4))) == len(sunday)
    with page.expect_navigation():
        page.locator("tfoot td:nth-child(4) a").click()
    assert page.locator("#rows tbody tr").count() == len(sunday)

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{site}/reports/agent-utilization")
    assert MARKUP in page.locator(".chart .ytick").all_text_contents()
    assert page.locator(".chart a").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert problems == []
    page.close()


def test_sorting_search_paging_and_back_work_by_keyboard(browser, site):
    page = browser.new_page()
    page.set_default_timeout(120_000)

    def press_enter(locator):
        with page.expect_navigation():
            locator.press("Enter")

    def read_entered_counts():
        return list(map(int, page.locator("tbody td:nth-child(4)").all_inner_texts()))

    visits = Counter((call.start // 3600, call.queue) for call in CALLS)
    expected_counts = sorted(visits.values(), reverse=True)
    assert PAGE_ROWS < len(visits) <= 2 * PAGE_ROWS
    page.goto(f"{site}/reports/queue-summary?level=hour")
    press_enter(page.locator("#sort-entered"))
    assert page.inner_text("#row-count") == f"Rows 1 to {PAGE_ROWS} of {len(visits)}"
    assert read_entered_counts() == expected_counts[:PAGE_ROWS]
    assert page.inner_text("th[aria-sort=descending]") == "Entered"
    # The heading regains the focus, so a second Enter reverses the order.
    expect(page.locator("#sort-entered")).to_be_focused()
    press_enter(page.keyboard)
    press_enter(page.locator("[rel=next]").first)
    assert read_entered_counts() == expected_counts[::-1][PAGE_ROWS:]

    page.fill("[type=search]", "o'neil")
    press_enter(page.keyboard)
    assert read_entered_counts() == sorted(
        count for (_, queue), count in visits.items() if queue == QUEUES[1]
    )
    search_url = page.url
    page.fill(".filters [name=from]", "2024-10-27")
    page.select_option(".filters [name=level]", "month")
    press_enter(page.get_by_role("button", name="Show"))
    assert page.input_value(".filters [name=from]") == "2024-10-27"
    assert page.inner_text("#selection b") == "Sun 2024-10-27 to Mon 2024-10-28"
    assert page.inner_text(".mark.partial") == "partial: 2 of 31 days"

    page.go_back()
    assert page.url == search_url
    assert page.inner_text("#selection b") == "Fri 2024-10-25 to Mon 2024-10-28"
    assert page.input_value(".filters [name=from]") == "2024-10-25"
    assert page.input_value(".filters [name=level]") == "hour"

    page.fill(".filters [name=queue]", "Sails")
    press_enter(page.keyboard)
    assert "Did you mean Sales" in page.get_by_role("alert").inner_text()
    assert page.input_value(".filters [name=queue]") == "Sails"
    assert page.input_value(".filters [name=level]") == "hour"
    page.close()


def test_a_queues_outcomes_add_up_to_its_entered_count(centre):
    result = run_report(centre, "queue-summary")
    overview = result.build_overview()
    names = [column.name for column in overview.select_columns(result.columns)]
    outcomes = names[names.index("accepted") : names.index("abandoned_pct")]
    rows = pl.concat(result.iter_parts())
    assert {"cleared", "redirected"} <= {*outcomes}
    assert rows.select(pl.sum_horizontal(outcomes)).to_series().equals(rows["entered"])
    entered, *terms = map(int, re.findall(r"\d+", overview.captions[0].replace(",", "")))
    assert entered == sum(terms) == rows["entered"].sum()


def test_email_misses_no_target_of_the_centre_and_is_not_in_the_headline(centre):
    rows = get_report_rows(centre, "overview")
    targets = dict(rows["medium", "target_service_level_pct"].rows())
    assert (targets["Voice"], targets["Chat"], targets["Email"]) == (80, 80, None)
    assert "Email" not in get_report_rows(centre, "missed-intervals")["medium"]
    with serve_pages(centre.home) as address:
        page = get(f"{address}/reports/overview").text
    online_count = rows.filter(pl.col("medium").is_in(["Voice", "Chat"]))["offered"].sum()
    assert re.search(r"<dt>Offered</dt><dd>\s*<span[^>]*>(\d+)", page)[1] == str(online_count)


def test_not_ready_reasons_rank_agents_with_subtotals(centre):
    expected = query_rows(
        centre,
        """SELECT RESOURCE_NAME, SUM(TOTAL_DURATION) FROM SM_RES_STATE_REASON_FACT
           JOIN RESOURCE_STATE USING (RESOURCE_STATE_KEY) JOIN RESOURCE_ USING (RESOURCE_KEY)
           WHERE STATE_NAME = 'NotReady' AND MEDIA_TYPE_KEY = 1 GROUP BY 1 ORDER BY 2 DESC, 1""",
    )
    rows = pl.concat(run_report(centre, "not-ready-reasons", "medium=Voice").iter_parts())
    subtotals = rows[SUBTOTAL].drop_nulls().struct.unnest()
    assert subtotals["agent", "not_ready_s"].rows() == expected
    assert rows["agent"].rle().struct.field("value").to_list() == [name for name, _ in expected]


def test_people_are_listed_first_and_matched_by_full_name(centre):
    people = dict(
        query_rows(
            centre,
            """SELECT RESOURCE_NAME, AGENT_FIRST_NAME || ' ' || AGENT_LAST_NAME FROM RESOURCE_
               WHERE RESOURCE_TYPE = 'Agent'""",
        )
    )
    choices = list_choices(centre.lake.take_snapshot(), NAME_LOOKUPS["agent"])
    assert len(choices) > len(people)
    assert {*list(choices)[: len(people)]} == {*people}
    assert choices["agent00001"] == "Agent 00001 (agent00001)"
    user_name = get_report_rows(centre, "agent-states")["agent"][0]
    rows = get_report_rows(centre, "agent-states", f"agent={people[user_name]}")
    assert {*rows["agent"]} == {user_name}


def test_pages_hold_every_row_once(london, site):
    address, periods = f"{site}/reports/queue-summary", []
    next_query = "?level=hour"
    while next_query:
        page = get(address + next_query).text
        periods += re.findall(r'<td class="period[^"]*"> *([^<]+)', page)
        link = re.search(r'rel="next" href="([^"]+)"', page)
        next_query = link and unescape(link[1])
    expected = get_report_rows(london, "queue-summary", "level=hour")["period"].to_list()
    assert [period.strip() for period in periods] == expected and len(expected) > PAGE_ROWS


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("", 200, "Campaign summary"),
        ("/data-health", 200, "calls files"),
        ("/queue-summary?from=2020&to=2020", 200, "There is no data from 2020-01-01"),
        ("/queue-summary?page=99", 200, "There are no more rows"),
        ("/queue-summary?search=nobody", 200, "0 rows matching “nobody”"),
        ("/queue-summary?sort=colour", 400, "There is no column"),
        ("/queue-summary?from=2024-13-01", 400, 'type="text" name="from" value="2024-13-01"'),
        ("/not-ready-reasons?level=day", 200, "The mart has no data"),
        ("/queue-summary?page=0", 400, "Wrong page"),
        ("/queue-summary?queue=<b>", 400, "There is no queue &#39;&lt;b&gt;"),
        ("/queue-summary.csv?level=never", 400, "The level must be"),
        ("/queue-summary.exe", 404, "no such page"),
        ("/nothing", 404, "no such page"),
    ],
)
def test_other_addresses_get_a_plain_answer(site, path, status, text):
    response = get(f"{site}/reports{path}")
    assert (response.status_code, text in response.text) == (status, True)


def test_a_days_asset_shows_its_figures_and_a_preview(london):
    extent = london.lake.take_snapshot().get_extent(london.catalog.tables["AG2_QUEUE_DAY"])
    days = [event.metadata for event in build_materializations(london, {"AG2_QUEUE_DAY": [extent]})]
    assert sum(metadata["entered"].value for metadata in days if "entered" in metadata) == len(
        CALLS
    )
    (preview,) = (metadata["preview"] for metadata in days if "preview" in metadata)
    assert MARKUP in [record.data["queue"] for record in preview.records]
