"""The built-in reports' metrics, compared with the input calls."""

import json
import math
from collections import Counter, defaultdict
from datetime import date, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates import waits
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.purge import purge_table
from infomart_assets.serving.reports import export, registry, sums
from resources.errors import MartError
from resources.transaction import Transaction
from tests.support.call_tables import Call, load_calls
from tests.support.cli import invoke_cli
from tests.support.files import load_content
from tests.support.marts import create_mart
from tests.support.reports import (
    CALLS,
    FORMULA,
    FRIDAY,
    QUEUES,
    build_london_mart,
    get_report_rows,
    run_report,
)

LONDON = ZoneInfo("Europe/London")
ANSWERED = [call for call in CALLS if call.agent]


@pytest.fixture(scope="module")
def london(tmp_path_factory):
    return build_london_mart(tmp_path_factory.mktemp("london") / "mart")


def get_local_start(call):
    return datetime.fromtimestamp(call.start, LONDON)


def group_calls(calls, key):
    groups = defaultdict(list)
    for call in calls:
        groups[key(call)].append(call)
    return [groups[group_key] for group_key in sorted(groups)]


def compute_percentile(calls, percent):
    return sorted(call.wait for call in calls)[math.ceil(len(calls) * percent / 100) - 1]


def assert_summarizes(row, calls):
    answered = [call for call in calls if call.agent]
    offered = sum(1 for call in calls if call.agent or call.wait > 5)
    expected = {
        "entered": len(calls),
        "offered": offered,
        "accepted": len(answered),
        "abandoned_pct": 100 - 100 * len(answered) / len(calls),
        "service_level_pct": offered and 100 * sum(call.wait <= 15 for call in answered) / offered,
    }
    if answered:
        expected["asa_s"] = sum(call.wait for call in answered) / len(answered)
        expected["aht_s"] = sum(call.talk for call in answered) / len(answered)
        expected["wait_max_s"] = max(call.wait for call in answered)
    assert {name: row[name] or 0 for name in expected} == pytest.approx(expected, abs=0.006)
    for percent in (50, 90, 95):
        expected_wait = (
            pytest.approx(compute_percentile(answered, percent), rel=0.05) if answered else None
        )
        assert row[f"wait_p{percent}_s"] == expected_wait
    assert row["wait_p95_s"] <= row["wait_max_s"] if answered else row["wait_max_s"] is None


@pytest.mark.parametrize(
    ("level", "period"),
    [
        ("15min", lambda call: call.start // 900),
        ("30min", lambda call: call.start // 1800),
        ("hour", lambda call: call.start // 3600),
        ("day", lambda call: get_local_start(call).day),
        ("week", lambda call: get_local_start(call).day >= 27),
        *((level, lambda _: 0) for level in ("month", "quarter", "year", "")),
    ],
)
def test_ratios_and_percentiles_hold_at_every_level(london, level, period):
    rows = get_report_rows(london, "queue-summary", f"level={level}").to_dicts()
    groups = group_calls(CALLS, lambda call: (period(call), call.queue.lower()))
    for row, calls in zip(rows, groups, strict=True):
        assert row["queue"] == calls[0].queue
        assert_summarizes(row, calls)
    assert_summarizes(
        run_report(london, "queue-summary", f"level={level}").build_overview().total, CALLS
    )


def test_no_wait_is_further_from_its_buckets_than_stated():
    wait = pl.col("wait")
    typical = waits.estimate_wait((11 * (wait + 1).log()).floor()).round(1)
    rows = pl.select(wait=pl.int_range(1_000_000))
    assert rows.filter((typical - wait).abs() > 0.05 * wait).is_empty()


def test_filters_choose_days_and_names(london):
    query = "from=2024-10-26&to=2024-10-27&queue=sales&queue=O'Neil%3B --&medium=voice&by=all"
    selected_calls = [
        call for call in CALLS if call.queue in QUEUES[:2] and get_local_start(call).day in (26, 27)
    ]
    assert_summarizes(
        get_report_rows(london, "queue-summary", query).row(0, named=True), selected_calls
    )
    agents = get_report_rows(london, "agent-utilization", "queue=Sales&agent=Ann")
    ann_calls = [call for call in CALLS if (call.queue, call.agent) == ("Sales", "Ann")]
    assert agents["agent", "accepted"].rows() == [("Ann", len(ann_calls))]


def test_the_range_is_the_latest_with_data_and_of_whole_periods(london):
    def get_date_range(name, query=""):
        covered = run_report(london, name, query).filters
        return covered.first, covered.last

    assert get_date_range("queue-summary") == (date(2024, 10, 25), date(2024, 10, 28))
    assert get_date_range("workforce-export") == (date(2024, 10, 28),) * 2
    assert get_date_range("queue-summary", "level=month") == (date(2024, 10, 1), date(2024, 10, 31))


def test_traffic_is_by_local_weekday_and_hour(london):
    actual = get_report_rows(london, "traffic")
    expected = Counter(
        (f"{get_local_start(call):%A}", f"{get_local_start(call):%H}:00") for call in CALLS
    )
    assert {(day, hour): n for day, hour, n in actual[:, :3].rows()} == expected
    assert actual["weekday"][0] == "Sunday"


def test_histograms_count_each_band_and_its_share(london):
    for name, calls in (("speed-of-accept", ANSWERED), ("abandon-delay", {*CALLS} - {*ANSWERED})):
        first, second = (sum(call.wait <= max_wait for call in calls) for max_wait in (5, 15))
        share, running = (round(100 * count / len(calls), 2) for count in (second - first, second))
        assert get_report_rows(london, name).row(1)[:4] == (
            "5 s to 15 s",
            second - first,
            share,
            running,
        )
        assert get_report_rows(london, name, "by=queue&level=15min")[:, 3].sum() == len(calls)
    total = run_report(london, "abandon-delay").build_overview().total
    assert total["delay_p90_s"] == pytest.approx(compute_percentile(calls, 90), rel=0.05)


def test_the_export_has_every_quarter_hour_of_a_long_day(london):
    rows = get_report_rows(london, "workforce-export", "from=2024-10-27&to=2024-10-27&queue=Sales")
    sunday = FRIDAY + 2 * 86_400
    talk = Counter()
    for call in CALLS:
        talk[call.queue, (call.start - sunday) // 900] += call.talk
    assert rows["handle_s"].to_list() == [talk["Sales", n] for n in range(100)]
    assert rows["period", "utc"][[4, 8]].rows() == [
        ("2024-10-27 01:00", "2024-10-27T00:00:00Z"),
        ("2024-10-27 01:00 (again)", "2024-10-27T01:00:00Z"),
    ]


def test_a_large_result_comes_in_parts_that_make_the_same_file(london, monkeypatch, tmp_path):
    for name, query in (("queue-summary", "level=hour"), ("workforce-export", "from=2024-10-24")):
        expected = get_report_rows(london, name, query)
        with monkeypatch.context() as patch:
            patch.setattr(sums, "FILE_ROWS", 90 if name == "queue-summary" else 200)
            result = run_report(london, name, query)
            assert len(list(result.iter_parts())) > 3
            export.save_report(
                london, registry.get_report(name), result, "parquet", tmp_path / "rows"
            )
        assert_frame_equal(pl.read_parquet(tmp_path / "rows"), expected)


@pytest.mark.parametrize(
    "options",
    [{"agg.sub-hour-interval": "15min"}, {"agg-feature.materialize-subhour-in-db": "false"}],
)
def test_sub_hour_rows_do_not_depend_on_how_they_are_stored(london, tmp_path, options):
    other = build_london_mart(tmp_path / "mart", options=options)
    for query in ("level=15min", "level=30min"):
        assert_frame_equal(
            *(get_report_rows(mart, "queue-summary", query) for mart in (london, other))
        )


def test_only_the_rows_of_a_source_that_lacks_a_measure_are_blank(mart):
    for source, durations in (("full", "wait talk hold"), ("bare", "talk")):
        calls = [Call(1, FRIDAY + 7200, source, source, 10, 100, 20)]
        load_calls(mart, calls, source, durations.split())
    run_cycle(mart)
    assert get_report_rows(mart, "agent-utilization")["agent", "hold_avg_s", "aht_s"].rows() == [
        ("bare", None, 100),
        ("full", 20, 120),
    ]
    queues = get_report_rows(mart, "queue-summary")[
        "accepted", "service_level_pct", "asa_s", "wait_p50_s"
    ]
    assert queues.rows() == [(1, None, None, None), (1, 100, 10, 10)]
    result = run_report(mart, "agent-utilization")
    assert (
        result.build_overview().total["hold_avg_s"],
        result.build_overview().total["aht_s"],
    ) == (None, 110)
    assert "Source bare does not record everything. Blank: Hold," in " ".join(result.notes)
    assert get_report_rows(mart, "business-results")["asa_s", "revenue"].rows() == [(None, None)]
    assert get_report_rows(mart, "speed-of-accept", "by=queue")["queue"].to_list() == ["full"]


def test_purged_periods_are_not_exported_as_zeros(mart):
    load_calls(mart, [Call(1, FRIDAY + 7200, "Sales", "Ann", 10, 100, 0)], "desk")
    run_cycle(mart)
    transaction = Transaction(mart.lake)
    purge_table(transaction, mart.catalog.tables["AG2_QUEUE_HOUR"], FRIDAY + 2 * 86_400)
    transaction.commit()
    assert "AG2_QUEUE_HOUR is purged before" in " ".join(run_report(mart, "traffic").notes)
    assert get_report_rows(mart, "workforce-export", "level=hour").is_empty()


def test_a_site_sets_its_own_formulas(london):
    mart = Mart(london.home)
    mart.options.set("reports", "offered", "accepted + Abandoned")
    mart.options.set("reports", "handle-time", "ENGAGE_TIME + 30 * ACCEPTED")
    row = get_report_rows(mart, "queue-summary", "by=all").row(0, named=True)
    in_time, talk = sum(call.wait <= 15 for call in ANSWERED), sum(call.talk for call in ANSWERED)
    assert row["service_level_pct"] == round(100 * in_time / len(CALLS), 2)
    assert row["aht_s"] == round(30 + talk / len(ANSWERED), 2)
    definitions = {
        column.name: column.definition for column in run_report(mart, "queue-summary").columns
    }
    assert (
        "ACCEPTED_THR / OFFERED; OFFERED = ACCEPTED + ABANDONED."
        in definitions["service_level_pct"]
    )


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("reports.offered", "ENTERD - 1", "Did you mean ENTERED"),
        ("reports.offered", "SERVICE_LEVEL", "no measure OFFERED"),
        ("reports.handle-time", "ABANDONED_TIME", "in H_AGENT, there is no measure"),
        *(
            ("reports.offered", formula, "expected measures and numbers")
            for formula in (
                "",
                "7",
                "ENTERED ** 2",
                "open('x')",
                "ENTERED; --",
                "ENTERED+" * 200 + "1",
            )
        ),
        ("report-schedule-a.report", "queue-sumary", "Did you mean queue-summary"),
        ("report-schedule-a.filters", "agent=Ann", "cannot be filtered by agent"),
        ("report-schedule-a.filters", "from=2024", "expected no dates"),
        ("report-schedule-a.at", "25:00", "expected a time"),
        ("report-schedule-a/b.every", "day", "letters, digits and dashes"),
    ],
)
def test_a_wrong_option_is_refused_when_set(london, option, value, message):
    with pytest.raises(MartError, match=message):
        registry.check_option(london.options, *option.split("."), value)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("queue=Sails", "Did you mean Sales"),
        ("queue=' OR 1=1 --", "There is no queue"),
        ("queu=Sales", "Did you mean queue"),
        ("agent=Ann", "cannot be filtered by agent"),
        ("from=2024-02-30", "not a day"),
        ("to=9999", "not a day"),
        ("from=2024-03&to=2024-02", "before it begins"),
        ("from=1980&to=2024", "at most 3,660 days"),
        ("level=minute", "one of 15min"),
        ("by=colour", "only queue, group, medium, all"),
    ],
)
def test_a_wrong_filter_is_refused(london, query, message):
    with pytest.raises(MartError, match=message):
        run_report(london, "queue-summary", query)


def test_every_report_of_an_empty_mart_or_range_says_so(london, tmp_path):
    empty = create_mart(tmp_path / "mart")
    for name in registry.REPORTS:
        result = run_report(empty, name)
        assert result.build_overview().total is None
        assert get_report_rows(empty, name).is_empty() and "The mart has no" in result.empty_message
    printed = invoke_cli(
        london.home, "report", "queue-summary", "--from", "2020", "--to", "2020", stdout_only=True
    )
    assert "no data from 2020-01-01 to 2020-12-31. The mart has this report from 2024" in printed


def test_text_stays_text_in_files(london, tmp_path):
    report, result = registry.get_report("queue-summary"), run_report(london, "queue-summary")
    for kind in ("csv", "xlsx", "json"):
        export.save_report(london, report, result, kind, tmp_path / f"rows.{kind}")
    assert {row["queue"] for row in json.loads((tmp_path / "rows.json").read_text())} == {*QUEUES}
    assert {*pl.read_csv(tmp_path / "rows.csv")["queue"]} == {*QUEUES[:3], f"'{FORMULA}"}
    rows, about = pl.read_excel(tmp_path / "rows.xlsx", sheet_id=0).values()
    assert {*rows["Queue"]} == {*QUEUES, "Total"}
    assert "within 5%" in dict(about.rows())["Wait p90 (s)"]


def test_a_queue_log_is_a_report_in_three_commands(tmp_path):
    log, home = tmp_path / "queue_log", tmp_path / "mart"
    log.write_text(
        "1772442000|A|Sales|NONE|ENTERQUEUE||555|1\n"
        "1772442012|A|Sales|Ann|CONNECT|12|x|2\n"
        "1772442020|B|Sales|NONE|ENTERQUEUE||556|1\n"
        "1772442060|B|Sales|NONE|ABANDON|1|1|40\n"
        "1772442132|A|Sales|Ann|COMPLETECALLER|12|120|1\n"
    )
    invoke_cli(home, "init", "--time-zone", "UTC")
    invoke_cli(home, "load", log, "--format", "asterisk")
    title, _, _, row, *_ = invoke_cli(
        home, "report", "queue-summary", stdout_only=True
    ).splitlines()
    assert title == "Queue summary, 2026-03-02 to 2026-03-02 (UTC)"
    assert " ".join(row.split()).startswith(
        "Sales Voice 2 2 1 1 0 50.0 50.0 12.0 12.0 12.0 12.0 12 120.0"
    )


def test_data_health_lists_rejects_and_restatements(mart):
    calls = [Call(n, FRIDAY + 80_000 * n, "Sales", "Ann", 10, 100, 0) for n in (1, 4)]
    for content in (calls, [calls[0]._replace(talk=130)]):
        load_calls(mart, content, "desk")
        run_cycle(mart)
    load_content(
        mart, "1772442000|A|Q|NONE|ENTERQUEUE||1|1\n9|B|Q|NONE|ENTERQUEUE||1|1\n", "asterisk"
    )
    rows = get_report_rows(mart, "data-health", "from=2024-10&to=2024-10")
    assert rows.filter(topic="rejects")["subject", "rows"].rows() == [("asterisk", 1)]
    assert rows.filter(topic="freshness")["subject"].to_list() == ["desk", "asterisk"]
    assert rows.filter(topic="empty days")["from", "to"].rows() == [
        ("2024-10-26 00:00", "2024-10-28 00:00")
    ]
    (finding,) = rows.filter(subject="QUEUE Sales")["finding"]
    assert finding == "ENGAGE_TIME 100 to 130 (late data from desk)"
