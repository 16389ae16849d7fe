"""Partial periods, date presets, the workforce export's zeros, and workbooks."""

from datetime import date, datetime

import openpyxl
import pytest

from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.reports.filters import Filters
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.reports import export, registry, workbook
from infomart_assets.serving.reports.date_presets import build_date_presets
from infomart_assets.serving.reports.periods import ReportRange
from infomart_assets.serving.reports.result import PARTIAL
from resources.errors import MartError
from resources.windows import Window
from tests.support.call_tables import Call, load_calls
from tests.support.cli import invoke_cli
from tests.support.marts import create_mart
from tests.support.reports import get_report_rows, run_report

pytestmark = pytest.mark.slow

MONDAY_NINE = 1_772_442_000
"""2026-03-02 09:00 UTC."""
ARRAY_FORMULA, DATE_NAME = "{=1+1}", "2026-03-02"


@pytest.fixture(scope="module")
def daily(tmp_path_factory):
    """Sales has a call on each day from 2 to 20 March 2026, and each other queue one on the 2nd."""
    mart = create_mart(tmp_path_factory.mktemp("daily") / "mart")
    calls = [Call(day, MONDAY_NINE + day * 86_400, "Sales", "Ann", 10, 100, 0) for day in range(19)]
    load_calls(mart, [*calls, Call(99, MONDAY_NINE, ARRAY_FORMULA, "Ann", 40, 50, 0)], "desk")
    load_calls(mart, [Call(1, MONDAY_NINE, DATE_NAME, "Bob", 10, 100, 0)], "branch")
    run_cycle(mart)
    return mart


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (
            "level=week&from=2026-03-05&to=2026-03-16",
            [
                ("2026-03-01", 3, "3 of 7 days", "final, partial"),
                ("2026-03-08", 7, None, "final"),
                ("2026-03-15", 2, "2 of 7 days", "final, partial"),
            ],
        ),
        (
            "level=week&from=2026-03-10&to=2026-03-11",
            [("2026-03-08", 2, "2 of 7 days", "final, partial")],
        ),
        ("level=week&from=2026-03-01&to=2026-03-07", [("2026-03-01", 6, "6 of 7 days", "final")]),
        (
            "level=month&from=2026-02-20&to=2026-03-04",
            [("2026-03", 3, "3 of 31 days", "final, partial")],
        ),
    ],
)
def test_a_level_keeps_the_dates_and_marks_partial_periods(daily, query, expected):
    result = run_report(daily, "queue-summary", f"{query}&queue=Sales")
    assert f"from={result.filters.first}&to={result.filters.last}" in query
    assert next(result.iter_parts())["period", "entered", PARTIAL, "status"].rows() == expected
    assert result.build_overview().total["entered"] == sum(row[1] for row in expected)


def test_a_week_that_the_calendar_splits_at_new_year_is_partial(daily):
    filters = Filters(date(2026, 12, 20), date(2027, 1, 2))
    report_range = ReportRange(
        daily, daily.lake.take_snapshot(), filters, Window(MONDAY_NINE, 2**31), 7
    )
    assert report_range.build_periods("week")["period", PARTIAL].rows() == [
        ("2026-12-20", None),
        ("2026-12-27", "5 of 7 days"),
        ("2027-01-01", "2 of 7 days"),
    ]


def test_date_presets_follow_the_calendar(daily):
    presets = build_date_presets(Calendar.from_options(daily.options), date(2026, 3, 4))
    assert presets["This week"] == (date(2026, 3, 1), date(2026, 3, 4))
    assert presets["Last week"] == (date(2026, 2, 22), date(2026, 2, 28))
    assert presets["Last month"] == (date(2026, 2, 1), date(2026, 2, 28))
    assert presets["Last year"] == (date(2025, 1, 1), date(2025, 12, 31))


def test_the_export_has_zeros_only_on_days_that_the_queues_source_has_loaded(daily):
    rows = get_report_rows(daily, "workforce-export", "from=2026-03-20&to=2026-03-21")
    assert dict(rows["queue"].value_counts().rows()) == {"Sales": 96, ARRAY_FORMULA: 96}
    assert rows["entered"].sum() == 1
    query = f"from=2026-03-03&to=2026-03-03&level=hour&queue={ARRAY_FORMULA.replace('+', '%2B')}"
    assert get_report_rows(daily, "workforce-export", query)["entered"].to_list() == [0] * 24


def test_a_workbook_has_headings_dates_text_and_a_total(daily, tmp_path, monkeypatch):
    path = tmp_path / "report.xlsx"
    filters = ("--from", "2026-03-02", "--to", "2026-03-02", "--level", "day", "--sort", "-queue")
    invoke_cli(daily.home, "report", "queue-summary", *filters, "-o", path)
    sheet = openpyxl.load_workbook(path).worksheets[0]
    columns = {heading: values for heading, *values in sheet.iter_cols(values_only=True)}
    assert columns["Period"] == [*[datetime.fromisoformat("2026-03-02")] * 3, "Total"]
    assert columns["Queue"] == [ARRAY_FORMULA, "Sales", DATE_NAME, None]
    assert columns["Entered"] == [1, 1, 1, 3]
    assert columns["Speed of answer (s)"] == [40, 10, 10, 20]
    assert columns["Service level (%)"] == [0, 100, 100, 66.67]

    monkeypatch.setattr(workbook, "MAX_SHEET_ROWS", 3)
    result = run_report(daily, "queue-summary", "level=day")
    with pytest.raises(MartError, match="Use csv"):
        export.save_report(daily, registry.get_report("queue-summary"), result, "xlsx", path)
