"""The overview, missed intervals and scorecards, compared with the input calls."""

from collections import defaultdict
from datetime import date, datetime, timedelta
from statistics import mean
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from infomart_assets.mart import Mart
from infomart_assets.model.reports.filters import Filters
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.reports.previous_period import shift_to_previous_period
from infomart_assets.serving.web.overview_pages import format_change
from resources.windows import DAY
from tests.support.call_tables import generate_calls, load_calls
from tests.support.cli import invoke_cli
from tests.support.marts import create_mart
from tests.support.reports import FRIDAY, MARKUP, get_report_rows, run_report
from tests.support.web import serve_pages

LONDON = ZoneInfo("Europe/London")
MONDAY = FRIDAY - 11 * DAY
"""14 October 2024. The clocks go back at the end of its second week."""
CALLS = generate_calls(4000, (MONDAY, MONDAY + 21 * DAY), ("Sales", MARKUP), ("Ann", "Bob", "Cy"))
LAST_WEEK, FIRST_DAY = "from=2024-10-28&to=2024-11-03", date(2024, 10, 28)
TARGETS = {"Sales": 50, MARKUP: 25}
ANSWER_THRESHOLD, SHORT_ABANDON_THRESHOLD = 15, 5


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    mart = create_mart(tmp_path_factory.mktemp("overview") / "mart", LONDON.key)
    load_calls(mart, CALLS, "desk")
    run_cycle(mart)
    (path := mart.home.parent / "teams.csv").write_text("agent,team\nAnn,Red\nBob,Red\nCy,Blue\n")
    invoke_cli(mart.home, "directory", "load", path)
    invoke_cli(mart.home, "option", "set", "targets.service-level", "25")
    invoke_cli(mart.home, "option", "set", "targets-Sales.service-level", "50")
    return mart.home


def get_local_time(call):
    return datetime.fromtimestamp(call.start, LONDON).replace(tzinfo=None)


def select_week(calls, weeks_before=0):
    first = FIRST_DAY - timedelta(weeks=weeks_before)
    return [call for call in calls if 0 <= (get_local_time(call).date() - first).days < 7]


def count_offered(calls):
    return sum(bool(call.agent) or call.wait > SHORT_ABANDON_THRESHOLD for call in calls)


def compute_service_level(calls):
    in_time = sum(bool(call.agent) and call.wait <= ANSWER_THRESHOLD for call in calls)
    return 100 * in_time / count_offered(calls)


def compute_handle_time(calls):
    talks = [call.talk for call in calls if call.agent]
    return mean(talks) if talks else None


def group_by_interval(calls=CALLS):
    intervals = defaultdict(list)
    for call in calls:
        time = get_local_time(call)
        intervals[time.replace(minute=time.minute // 30 * 30, second=0), call.queue].append(call)
    return intervals


def list_missed_intervals(intervals):
    return [
        (start, queue)
        for (start, queue), calls in intervals.items()
        if start.date() >= FIRST_DAY
        and count_offered(calls)
        and compute_service_level(calls) < TARGETS[queue]
    ]


def approximate_values(values):
    return pytest.approx(tuple(values), abs=0.0051)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("2026-03-02", "2026-03-08", ("2026-02-23", "2026-03-01")),
        ("2026-03-01", "2026-03-31", ("2026-02-01", "2026-02-28")),
        ("2026-01-01", "2026-03-31", ("2025-10-01", "2025-12-31")),
        ("2026-03-01", "2026-03-01", ("2026-02-28", "2026-02-28")),
    ],
)
def test_the_previous_period_has_as_many_days_or_months(first, last, expected):
    previous = shift_to_previous_period(Filters.parse([("from", first), ("to", last)]))
    assert (str(previous.first), str(previous.last)) == expected


def test_a_change_is_the_difference_of_the_displayed_values():
    assert format_change(36.4, 33.6, "seconds") == "▲ 0:02"
    assert format_change(49.94, 50.76, "percent") == "▼ 0.9 pts"
    assert format_change(80.04, 79.96, "percent") == "no change"
    assert format_change(5, None, "count") == ""


@pytest.mark.slow
def test_each_queue_is_compared_with_the_previous_week_and_its_target(home):
    rows = get_report_rows(Mart(home), "overview", LAST_WEEK).rows_by_key(
        "queue", named=True, unique=True
    )
    for queue, target in TARGETS.items():
        queue_calls = [call for call in CALLS if call.queue == queue]
        for prefix, weeks_before in (("", 0), ("previous_", 1)):
            calls = select_week(queue_calls, weeks_before)
            actual = (rows[queue][prefix + name] for name in ("offered", "service_level_pct"))
            assert tuple(actual) == approximate_values(
                [count_offered(calls), compute_service_level(calls)]
            )
        assert rows[queue]["target_service_level_pct"] == target
    assert (rows["Sales"]["missed"], rows[MARKUP]["missed"]) == ("service level", None)
    totals = [
        run_report(Mart(home), "overview", LAST_WEEK + names).build_overview().total
        for names in ("", "&queue=Sales")
    ]
    assert [total["target_service_level_pct"] for total in totals] == [None, 50]
    notes = run_report(Mart(home), "overview", "from=2024-10-17&to=2024-10-23").notes
    assert notes[0].startswith("Only 3 of the previous period's 7 days")


@pytest.mark.slow
def test_missed_intervals_have_the_usual_values_of_their_local_time(home):
    intervals = group_by_interval()
    answers = group_by_interval(call._replace(start=call.start + call.wait) for call in CALLS)
    rows = get_report_rows(Mart(home), "missed-intervals", LAST_WEEK)
    names = ("offered", "aht_s", "answering_agents")
    actual = rows.select(
        "period", "queue", *names, *(f"usual_{name}" for name in names)
    ).rows_by_key(["period", "queue"], unique=True)
    missed = list_missed_intervals(intervals)
    assert len(rows) == len(missed) > 100
    assert rows["staffed_agents"].null_count() == len(rows)
    for start, queue in missed:
        calls, *earlier = (
            intervals.get((start - timedelta(weeks=weeks), queue), []) for weeks in range(3)
        )
        agent_counts = [
            len({call.agent for call in answers[start - timedelta(weeks=weeks), queue]} - {""})
            for weeks in range(3)
        ]
        if f"{start:%a %H}" != "Sun 01":  # The repeated hour is one group in `intervals`.
            assert actual[f"{start:%Y-%m-%d %H:%M}", queue] == approximate_values(
                [
                    *(count_offered(calls), compute_handle_time(calls), agent_counts[0]),
                    mean(map(count_offered, earlier)),
                    compute_handle_time(earlier[0] + earlier[1]),
                    mean(agent_counts[1:]),
                ]
            )


@pytest.mark.slow
def test_closed_hours_and_low_volume_miss_no_target(home):
    mart = Mart(home)
    mart.options.set("opening-hours", "hours", "Mon-Fri 08:30-17:00")
    mart.options.set("targets", "minimum-volume", "3")

    def is_open(time):
        return time.weekday() < 5 and "08:30" <= f"{time:%H:%M}" < "17:00"

    intervals = group_by_interval()
    expected = [
        (f"{start:%Y-%m-%d %H:%M}", queue)
        for start, queue in list_missed_intervals(intervals)
        if is_open(start) and count_offered(intervals[start, queue]) >= 3
    ]
    rows = get_report_rows(mart, "missed-intervals", LAST_WEEK)
    assert expected and rows["period", "queue"].rows() == sorted(expected)
    open_calls = [call for call in select_week(CALLS) if is_open(get_local_time(call))]
    total = run_report(mart, "overview", LAST_WEEK).build_overview().total
    assert total["service_level_pct"] == pytest.approx(compute_service_level(open_calls))


@pytest.mark.slow
def test_from_the_overview_to_one_call_and_to_a_scorecard_in_a_browser(home, browser):
    intervals = group_by_interval()
    with serve_pages(home) as address, browser.new_page(base_url=address) as page:
        page.goto("/")
        expect(page.locator("h1")).to_have_text("Overview")
        expect(page.locator(".headlines dd").first).to_contain_text(
            f"from {count_offered(select_week(CALLS, 1)):,}"
        )
        expect(page.locator("#interval-count a")).to_have_text(
            f"See all {len(list_missed_intervals(intervals))}"
        )
        cell = page.locator("#intervals td.pinned").first
        start = datetime.fromisoformat(cell.locator("a").inner_text())
        queue = cell.locator("small").inner_text().removesuffix(" · Voice")
        calls = sorted(intervals[start, queue], key=lambda call: call.start)
        cell.locator("a").click()
        expect(page.locator("#rows th:visible")).to_have_text(
            ["Interaction", "Started", "Caller", "Queue", "Wait", "Agent", "Outcome", "Reason"]
        )
        for index, expected in (
            (5, [f"{call.wait // 60}:{call.wait % 60:02}" for call in calls]),
            (6, [call.agent for call in calls]),
        ):
            expect(page.locator(f"#rows td:nth-child({index})")).to_have_text(expected)
        page.locator("#rows a").first.click()
        expect(page.locator(".facts")).to_contain_text(f"{get_local_time(calls[0]):%H:%M:%S}")
        page.go_back()
        page.get_by_role("link", name="← Overview").click()

        page.get_by_role("link", name="Agent scorecard").click()
        page.get_by_role("link", name="Ann", exact=True).click()
        cells = page.locator("tr", has_text="Handle time").locator("td")
        for index, agents, weeks_before in (
            (1, {"Ann"}, 0),
            (2, {"Ann"}, 1),
            (3, {"Ann", "Bob"}, 0),
            (4, {"Ann", "Bob", "Cy"}, 0),
        ):
            calls = [call for call in select_week(CALLS, weeks_before) if call.agent in agents]
            seconds = int(compute_handle_time(calls) + 0.5)
            expect(cells.nth(index)).to_contain_text(f"{seconds // 60}:{seconds % 60:02}")
        page.set_viewport_size({"width": 390, "height": 800})
        for path in (page.url, "/"):
            page.goto(path)
            assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.goto("/explain?table=AG2_QUEUE_DAY&measure=ENTERED&at=2024&back=//example.org/x")
        expect(page.locator(".back a")).to_have_attribute("href", "/reports")
