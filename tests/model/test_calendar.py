"""The calendar, compared with `datetime`, `zoneinfo` and the vendor's label examples."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from itertools import groupby

import pytest

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.catalog import OPTIONS
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.date_time import DATE_TIME
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.job_run import TRANSFORM, JobRun
from infomart_assets.transform.dimensions.date_time import extend_calendars
from resources.errors import MartError
from resources.options import Options
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_days_window
from tests.support.marts import build_mart, query_rows, query_value
from tests.support.scripted import T0, Idb

ISO = {"simple-week-numbering": False, "first-day-of-week": 2, "min-days-in-first-week": 4}


def build_calendar(zone="UTC", options=()):
    return Calendar.from_options(
        Options(OPTIONS, {"date-time": {"date-time-tz": zone, **dict(options)}})
    )


def get_quarter_hours(calendar, first, last=None):
    days = (date.fromisoformat(day) for day in (first, last or first))
    return DATE_TIME.conform(calendar.build_rows(get_days_window(*days, calendar.zone)))


def get_days(calendar, first, last=None):
    quarter_hours = get_quarter_hours(calendar, first, last)
    day_starts = quarter_hours.filter(
        quarter_hours["DATE_TIME_KEY"] == quarter_hours["DATE_TIME_DAY_KEY"]
    )
    return {row["CAL_DATE"].date(): row for row in day_starts.to_dicts()}


def parse_utc(time_text):
    return int(datetime.fromisoformat(time_text).replace(tzinfo=UTC).timestamp())


def test_the_labels_are_those_of_the_vendors_example():
    row = get_quarter_hours(build_calendar("America/Chicago"), "2022-07-29").row(55, named=True)
    assert {name[6:]: label for name, label in row.items() if name.startswith("LABEL_")} == {
        "YYYY": "2022",
        "YYYY_MM": "2022-07",
        "YYYY_MM_DD": "2022-07-29",
        "YYYY_QQ": "2022 3Q",
        "YYYY_WE": "2022-31",
        "YYYY_WE_D": "2022-31-6",
        "YYYY_MM_DD_HH": "2022-07-29 01",
        "YYYY_MM_DD_HH24": "2022-07-29 13",
        "YYYY_MM_DD_HH_30MI": "2022-07-29 01:30",
        "YYYY_MM_DD_HH24_30MI": "2022-07-29 13:30",
        "YYYY_MM_DD_HH_MI": "2022-07-29 01:45",
        "YYYY_MM_DD_HH24_MI": "2022-07-29 13:45",
        "YYYY_MM_DD_HH_15INT": "2022-07-29 01:45-02:00",
        "YYYY_MM_DD_HH24_15INT": "2022-07-29 13:45-14:00",
        "YYYY_MM_DD_HH_30INT": "2022-07-29 01:30-02:00",
        "YYYY_MM_DD_HH24_30INT": "2022-07-29 13:30-14:00",
        "QQ": "3Q",
        "MM": "07",
        "WE": "31",
        "DD": "29",
        "HH": "01",
        "HH24": "13",
        "30MI": "30",
        "MI": "45",
        "TZ": "-05",
    }


@pytest.mark.parametrize(
    ("zone", "year"),
    [
        ("Europe/London", 2024),
        ("Asia/Kolkata", 2025),
        ("Asia/Kathmandu", 2026),
        ("Australia/Lord_Howe", 2024),
        ("America/Sao_Paulo", 2017),  # Midnight is skipped in October.
        ("America/Havana", 2024),  # Midnight occurs twice in November.
        ("Pacific/Apia", 2011),  # 30 December is skipped.
    ],
)
def test_a_year_agrees_with_zoneinfo(zone, year):
    calendar = build_calendar(zone)
    actual = get_quarter_hours(calendar, f"{year}-01-01", f"{year}-12-31")
    keys = actual["DATE_TIME_KEY"].to_list()
    assert keys == list(range(keys[0], keys[-1] + QUARTER_HOUR_SECONDS, QUARTER_HOUR_SECONDS))
    local = [datetime.fromtimestamp(key, calendar.zone) for key in keys]
    assert actual["CAL_DATE"].to_list() == [local_time.replace(tzinfo=None) for local_time in local]
    formats = {
        "LABEL_YYYY_MM_DD_HH24_MI": "%Y-%m-%d %H:%M",
        "LABEL_HH": "%I",
        "AMPM_INDICATOR": "%p",
        "CAL_DAY_NAME": "%A",
        "CAL_MONTH_NAME": "%B",
        "LABEL_YYYY_MM": "%Y-%m",
    }
    for column, pattern in formats.items():
        assert actual[column][::7].to_list() == [
            local_time.strftime(pattern) for local_time in local[::7]
        ], column
    offsets = [local_time.isoformat()[19:].removesuffix(":00") for local_time in local[::7]]
    assert actual["LABEL_TZ"][::7].to_list() == offsets

    period_keys = {
        "30MIN": lambda local_time: (
            local_time.day,
            local_time.hour,
            local_time.minute // 30,
            local_time.utcoffset(),
        ),
        "HOUR": lambda local_time: (local_time.day, local_time.hour, local_time.utcoffset()),
        "DAY": lambda local_time: local_time.day,
        "WEEK": lambda local_time: (
            local_time.toordinal() // 7
        ),  # Ordinals that 7 divides are Sundays.
        "MONTH": lambda local_time: local_time.month,
        "QUARTER": lambda local_time: (local_time.month - 1) // 3,
        "YEAR": lambda local_time: local_time.year,
    }
    for period, get_period_key in period_keys.items():
        expected, start = [], keys[0]
        for _, run in groupby(local, get_period_key):
            length = len(list(run))
            expected += [(start, start + length * QUARTER_HOUR_SECONDS)] * length
            start += length * QUARTER_HOUR_SECONDS
        columns = (f"DATE_TIME_{period}_KEY", f"DATE_TIME_NEXT_{period}_KEY")
        assert actual.select(columns).rows() == expected, period


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/London", "2024-03-31", 23),
        ("Europe/London", "2024-10-27", 25),
        ("Australia/Lord_Howe", "2024-04-07", 24.5),
        ("Australia/Lord_Howe", "2024-10-06", 23.5),
        ("America/Sao_Paulo", "2017-10-15", 23),
        ("America/Havana", "2024-11-03", 25),
        ("Pacific/Chatham", "2025-04-06", 25),
        ("America/St_Johns", "2010-11-07", 25),  # At 00:01 the clock went back into the 6th.
    ],
)
def test_a_day_with_a_clock_change(zone, day, hours):
    actual = get_quarter_hours(build_calendar(zone), day)
    lengths = actual["DATE_TIME_NEXT_DAY_KEY"] - actual["DATE_TIME_DAY_KEY"]
    assert lengths.unique().to_list() == [hours * 3600]
    assert actual["DATE_TIME_30MIN_KEY"].n_unique() == hours * 2
    assert actual["RUNNING_30MIN_NUM"].n_unique() == hours * 2


def test_iso_weeks_agree_with_isocalendar():
    actual = get_days(build_calendar("Europe/Paris", ISO), "2019-12-20", "2022-01-10")
    for day, row in actual.items():
        year, week, weekday = day.isocalendar()
        assert row["LABEL_YYYY_WE_D"] == f"{year}-{week:02}-{weekday}"
        assert row["CAL_WEEK_START_DATE"] == date.fromisocalendar(year, week, 1)
        assert row["CAL_WEEK_END_DATE"] == date.fromisocalendar(year, week, 7)
        assert row["CAL_LAST_DAY_IN_WEEK"] == (weekday == 7)
        assert row["RUNNING_WEEK_NUM"] == (day - date.fromisocalendar(1990, 1, 1)).days // 7 + 1
    assert actual[date(2021, 1, 3)]["DATE_TIME_WEEK_KEY"] == parse_utc("2020-12-27 23:00")


def test_simple_weeks_are_cut_at_new_year_and_days_are_numbered():
    actual = get_days(
        build_calendar(options={"date-time-start-year": 2027}), "2027-01-01", "2029-01-10"
    )
    weeks = 0
    for day, row in actual.items():
        tomorrow, new_year = day + timedelta(1), date(day.year, 1, 1)
        weeks += day.isoweekday() == 7 or day == new_year
        expected = {
            "CAL_WEEK_NUM_IN_YEAR": int(f"{day:%U}") + (new_year.isoweekday() != 7),
            "WEEK_YEAR": day.year,
            "CAL_DAY_NUM_IN_WEEK": int(f"{day:%w}") + 1,
            "CAL_DAY_NUM_IN_MONTH": day.day,
            "CAL_DAY_NUM_IN_YEAR": int(f"{day:%j}"),
            "CAL_LAST_DAY_IN_WEEK": day.isoweekday() == 6 or tomorrow.year > day.year,
            "CAL_LAST_DAY_IN_MONTH": tomorrow.day == 1,
            "CAL_HALF_NUM_IN_YEAR": 1 + (day.month > 6),
            "RUNNING_YEAR_NUM": day.year - 2026,
            "RUNNING_QUARTER_NUM": (day.year - 2027) * 4 + (day.month + 2) // 3,
            "RUNNING_MONTH_NUM": (day.year - 2027) * 12 + day.month,
            "RUNNING_WEEK_NUM": weeks,
            "RUNNING_DAY_NUM": (tomorrow - date(2027, 1, 1)).days,
            "RUNNING_HOUR_NUM": (day - date(2027, 1, 1)).days * 24 + 1,
        }
        assert {name: row[name] for name in expected} == expected, day
    assert actual[date(2028, 12, 31)]["LABEL_WE"] == "54"


def test_a_window_at_new_year_is_aligned_to_its_whole_week():
    new_year = Window(parse_utc("2026-01-01 12:00"), parse_utc("2026-01-01 12:15"))
    assert build_calendar(options=ISO).align_to_periods(new_year, "WEEK") == (
        parse_utc("2025-12-29"),
        parse_utc("2026-01-05"),
    )
    assert build_calendar().align_to_periods(new_year, "WEEK") == (
        parse_utc("2026-01-01"),
        parse_utc("2026-01-04"),
    )


def test_a_fiscal_year_of_calendar_months():
    calendar = build_calendar(options={"fiscal-year-start": "4-1"})
    last, first = get_days(calendar, "2026-03-31", "2026-04-01").values()
    labels = ("LABEL_YYYY_QQ", "LABEL_YYYY_MM", "LABEL_YYYY_MM_DD", "CAL_MONTH_NAME", "LABEL_WE")
    assert [last[label] for label in labels] == ["2025 4Q", "2025-12", "2026-03-31", "March", "53"]
    assert [first[label] for label in labels] == ["2026 1Q", "2026-01", "2026-04-01", "April", "01"]
    assert (last["DATE_TIME_YEAR_KEY"], last["CAL_DAY_NUM_IN_YEAR"]) == (
        parse_utc("2025-04-01"),
        365,
    )
    assert first["DATE_TIME_NEXT_YEAR_KEY"] == parse_utc("2027-04-01")


def test_a_fiscal_year_of_whole_weeks():
    """1 February 2023 was a Wednesday and that of 2025 a Saturday, so 2025 has a 53rd week."""
    options = {"fiscal-year-start": "2-1", "fiscal-year-week-pattern": 454}
    calendar = build_calendar(options={**options, "simple-week-numbering": False})
    actual = get_days(calendar, "2023-01-29", "2026-01-31").values()
    lengths = Counter((row["CAL_YEAR_NUM"], row["CAL_MONTH_NUM_IN_YEAR"]) for row in actual)
    assert list(lengths.values()) == [28, 35, 28] * 11 + [28, 35, 35]
    assert sorted({row["DATE_TIME_YEAR_KEY"] for row in actual}) == [
        parse_utc(day) for day in ("2023-01-29", "2024-01-28", "2025-01-26")
    ]
    for row in actual:
        assert row["WEEK_YEAR"] == row["CAL_YEAR_NUM"]
        assert row["CAL_WEEK_NUM_IN_YEAR"] == (row["CAL_DAY_NUM_IN_YEAR"] + 6) // 7


def test_a_fiscal_year_of_simple_weeks_begins_on_its_date():
    calendar = build_calendar(options={"fiscal-year-start": "7-1", "fiscal-year-week-pattern": 445})
    actual = get_days(calendar, "2026-07-01", "2027-06-30").values()
    # 1 July 2026 is a Wednesday: the first week has 4 days, and the 53rd has 4.
    lengths = Counter(row["LABEL_YYYY_MM"] for row in actual)
    assert list(lengths.values()) == [25, 28, 35, *[28, 28, 35] * 2, 28, 28, 39]


def write_abandoned_calls(path, *time_texts):
    idb = Idb()
    for time_text in time_texts:
        start = parse_utc(time_text) - T0
        idb.add_party(
            idb.add_inbound(time_text, start, start + 30), "Q1", f"waits {start}", start + 30
        )
    return idb.write(path)


def test_calls_in_a_repeated_hour_stay_apart(tmp_path):
    idb = write_abandoned_calls(tmp_path / "idb.db", "2024-10-27 00:30", "2024-10-27 01:30")
    mart = build_mart(tmp_path / "mart", idb, zone="Europe/London")
    day = "FROM DATE_TIME WHERE LABEL_YYYY_MM_DD = '2024-10-27'"
    assert query_value(mart, f"SELECT COUNT(DISTINCT DATE_TIME_30MIN_KEY) {day}") == 50
    half_hours_sql = """SELECT LABEL_YYYY_MM_DD_HH24_MI, LABEL_TZ, ENTERED
                FROM AG2_QUEUE_SUBHR JOIN DATE_TIME USING (DATE_TIME_KEY) ORDER BY DATE_TIME_KEY"""
    assert query_rows(mart, half_hours_sql) == [
        ("2024-10-27 01:30", "+01", 1),
        ("2024-10-27 01:30", "+00", 1),
    ]
    with pytest.raises(MartError, match=r"date-time-tz cannot change.*Europe/London"):
        mart.set_option("date-time", "date-time-tz", "Europe/Paris")


def test_a_calendar_added_later_is_filled_grows_and_keeps_its_zone(tmp_path):
    mart = build_mart(
        tmp_path / "mart", write_abandoned_calls(tmp_path / "idb.db", "2024-03-31 20:00")
    )
    mart.set_option("date-time-tokyo", "date-time-tz", "Asia/Tokyo")
    mart.set_option("date-time-tokyo", "fiscal-year-start", "4-1")
    mart.set_option("agg-time-zone-tokyo", "hierarchies", "NONE")
    mart = Mart(mart.home)
    run_cycle(mart)
    local = """SELECT d.LABEL_YYYY_MM_DD_HH24, d.LABEL_YYYY_QQ, y.LABEL_YYYY_MM_DD
               FROM INTERACTION_FACT JOIN DATE_TIME_TOKYO d ON DATE_TIME_KEY = START_DATE_TIME_KEY
               JOIN DATE_TIME_TOKYO y ON y.DATE_TIME_KEY = d.DATE_TIME_YEAR_KEY ORDER BY 1"""
    assert query_rows(mart, local) == [("2024-04-01 05", "2024 1Q", "2024-04-01")]

    write_abandoned_calls(tmp_path / "idb.db", "2024-03-31 20:00", "2026-02-01 00:00")
    run_cycle(mart)
    assert query_rows(mart, local)[1:] == [("2026-02-01 09", "2025 4Q", "2025-04-01")]
    keys = (
        "SELECT COUNT(*) - COUNT(DISTINCT DATE_TIME_KEY), MAX(DATE_TIME_KEY) FROM DATE_TIME_TOKYO"
    )
    assert query_rows(mart, keys) == [(0, parse_utc("2037-01-01"))]

    options = mart.home / "infomart.toml"
    options.write_text(options.read_text().replace("Asia/Tokyo", "Asia/Kolkata"))
    with pytest.raises(MartError, match="DATE_TIME_TOKYO was built with Asia/Tokyo"):
        Mart(mart.home)


def test_an_outlying_date_adds_only_its_own_year(tmp_path):
    idb = write_abandoned_calls(tmp_path / "idb.db", "1991-03-01 00:00", "2026-03-01 00:00")
    mart = build_mart(tmp_path / "mart", idb)
    years = "SELECT DISTINCT CAL_YEAR_NUM FROM DATE_TIME ORDER BY 1"
    assert query_rows(mart, years) == [(1991,), (2026,), (2037,)]
    with JobRun(mart, TRANSFORM) as job:
        job.transact(
            lambda transaction: extend_calendars(
                mart, transaction, Window(parse_utc("2036-12-01"), parse_utc("2036-12-02"))
            )
        )
    open_end = f"SELECT COUNT(*) FROM DATE_TIME WHERE DATE_TIME_KEY = {parse_utc('2037-01-01')}"
    assert query_value(mart, open_end) == 1


@pytest.mark.parametrize(
    ("section", "name", "option_value", "message"),
    [
        ("date-time-x", "date-time-table-name", "A; DROP", "expected a letter"),
        ("date-time-x", "date-time-table-name", "date_time", "already has"),
        ("date-time-x", "date-time-table-name", "TENANT", "already has"),
        ("date-time-../x", "date-time-tz", "UTC", "Wrong name"),
        ("date-time-x", "date-time-tz", "Asia/Tokio", "Did you mean Asia/Tokyo"),
        ("date-time", "fiscal-year-start", "2-29", "every year has"),
        ("date-time", "fiscal-year-week-pattern", "444", "expected one of"),
    ],
)
def test_a_wrong_calendar_is_refused(mart, section, name, option_value, message):
    with pytest.raises(MartError, match=message):
        mart.set_option(section, name, option_value)
    assert Mart(mart.home).options.configured == {"date-time": {"date-time-tz": "UTC"}}
