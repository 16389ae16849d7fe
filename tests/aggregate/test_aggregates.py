"""The hierarchies as a whole: their SQL, levels, checks, options and purging."""

from datetime import UTC, date, datetime
from functools import partial

import pytest

from infomart_assets.aggregate.raa import maintenance, pending_work, requests
from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.aggregates.options import STORE_SUB_HOUR, RetentionPeriod
from infomart_assets.model.aggregates.retention import compute_cutoff
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.facts import MEDIATION_SEGMENT_FACT
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.runtime.job_run import AGGREGATE, JobRun
from infomart_assets.runtime.purge import purge_table
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from resources.control_tables import CTL_PENDING
from resources.errors import MartError
from resources.transaction import Transaction
from resources.windows import Window, get_days_window
from tests.support.aggregates import (
    DAY,
    assert_matches_engine,
    build_segments,
    get_violations,
    reopen_mart,
    store_facts,
)
from tests.support.marts import LEVELS, build_mart, create_mart, query_rows, query_value
from tests.support.reference_engines import PostgresEngine
from tests.support.scripted import T0, Idb

pytestmark = pytest.mark.slow

NEW_YEAR = get_days_window(date(2025, 12, 30), date(2026, 1, 2), UTC)
MARCH = Window(T0 - DAY, T0 + 40 * DAY)
ALWAYS_PURGE = {"agg.writer-schedule": "default=flex(1:1),hour(0-24)=purge"}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated")
    write_idb(f"sqlite:///{directory}/idb.db", Centre.from_volume(1500, 2, 3, date(2025, 12, 31)))
    options = {
        "agg.chunk-rows": 2000,
        "agg-gim-thld-QUEUE-ACC.chat": "10,100",
        "agg-measure-LEAST_GAIN.hierarchies": "H_AGENT",
        "agg-measure-LEAST_GAIN.when": "handled",
        "agg-measure-LEAST_GAIN.value": "irf.HOLD_DURATION - irf.TALK_DURATION * 100000000",
        "agg-measure-LEAST_GAIN.roll-up": "max",
    }
    return build_mart(
        directory / "mart", directory / "idb.db", zone="Asia/Kathmandu", options=options
    )


def test_the_printed_sql_gives_the_stored_rows(simulated, postgres, tmp_path):
    snapshot, all_hierarchies = simulated.lake.take_snapshot(), list_hierarchies(simulated.options)
    assert len(all_hierarchies) == 15
    assert all(snapshot.count_rows(hierarchy.finest) for hierarchy in all_hierarchies)
    assert_matches_engine(simulated, directory=tmp_path)
    assert_matches_engine(simulated, PostgresEngine(simulated, postgres.create_database()))
    assert get_violations(simulated, NEW_YEAR) == []


def test_interval_time_adds_up_to_that_of_the_facts(simulated):
    sums = "SUM(OFFERED), SUM(ACCEPTED), SUM(ENGAGE_TIME), SUM(HOLD_TIME), SUM(WRAP_TIME)"
    voice = f"""SELECT {sums} FROM AG2_{{}}_YEAR JOIN RESOURCE_ USING (RESOURCE_KEY)
                WHERE RESOURCE_TYPE = 'Agent' AND MEDIA_TYPE_KEY = 1"""
    assert query_rows(simulated, voice.format("I_AGENT")) == query_rows(
        simulated, voice.format("AGENT")
    )
    logged_in = query_value(simulated, "SELECT SUM(TOTAL_DURATION) FROM SM_RES_SESSION_FACT")
    assert query_value(simulated, "SELECT SUM(ACTIVE_TIME) FROM AG2_I_SESS_STATE_YEAR") == logged_in


IN_USE = {
    "I_SESS_STATE": "ACTIVE_TIME BUSY_TIME DATE_TIME_KEY NOT_READY_TIME READY_TIME"
    " RESOURCE_KEY BUSY MEDIA_TYPE_KEY WRAP_TIME NOT_READY READY WRAP",
    "AGENT": "DATE_TIME_KEY ENGAGE_TIME INTERACTION_TYPE_KEY MEDIA_TYPE_KEY"
    " RESOURCE_KEY INVITE_TIME TRANSFER_INIT_AGENT ENGAGE OFFERED ACCEPTED"
    " HOLD_TIME INVITE WRAP_TIME XFER_RECEIVED_ACCEPTED",
    "QUEUE": "ABANDONED ABANDONED_INVITE DATE_TIME_KEY ENTERED RESOURCE_KEY"
    " ACCEPTED_AGENT ACCEPTED_TIME_MAX CLEARED REDIRECTED ROUTED_OTHER"
    " ABANDONED_TIME ACCEPTED ACCEPTED_TIME ENGAGE_TIME HOLD_TIME"
    " INTERACTION_DESCRIPTOR_KEY INTERACTION_TYPE_KEY INVITE_TIME"
    " MEDIA_TYPE_KEY WRAP_TIME",
    "I_STATE_RSN": "DATE_TIME_KEY MEDIA_TYPE_KEY RESOURCE_KEY RESOURCE_STATE_KEY"
    " RESOURCE_STATE_REASON_KEY STATE_RSN_TIME STATE_RSN TENANT_KEY",
    "AGENT_QUEUE": "ABANDONED_INVITE AGENT_RESOURCE_KEY DATE_TIME_KEY"
    " INTERACTION_DESCRIPTOR_KEY INTERACTION_TYPE_KEY MEDIA_TYPE_KEY"
    " QUEUE_RESOURCE_KEY",
    "QUEUE_ABN": "ABANDONED_STI_1 ABANDONED_STI_9 DATE_TIME_KEY"
    " INTERACTION_DESCRIPTOR_KEY INTERACTION_TYPE_KEY RESOURCE_KEY",
    "QUEUE_ACC_AGENT": "ACCEPTED_AGENT_STI_1 ACCEPTED_AGENT_STI_9 DATE_TIME_KEY"
    " INTERACTION_DESCRIPTOR_KEY INTERACTION_TYPE_KEY RESOURCE_KEY",
}


def test_every_column_that_published_reports_use_exists(simulated):
    for name, columns in IN_USE.items():
        for table in (f"AG2_{name}_SUBHR", f"AGT_{name}_YEAR"):
            assert query_rows(simulated, f"SELECT {', '.join(columns.split())} FROM {table}")


def sum_by_period(mart, level, table="QUEUE", measure="ENTERED"):
    sql = f"SELECT DATE_TIME_KEY, SUM({measure}) FROM AG2_{table}_{level} GROUP BY 1 ORDER BY 1"
    return [total for _, total in query_rows(mart, sql)]


def parse_offset(text):
    return int(datetime.fromisoformat(text).timestamp()) - T0


@pytest.mark.parametrize(
    ("zone", "start", "days", "expected"),
    [
        ("Europe/London", "2024-10-26T00:00+01:00", 3, {"DAY": [96, 100, 92], "HOUR": [4] * 72}),
        ("America/New_York", "2026-03-07T00:00-05:00", 2, {"DAY": [96, 92, 4], "SUBHR": [2] * 96}),
        ("Asia/Kolkata", "2026-03-31T00:00+05:30", 2, {"QRTR": [96, 96], "HOUR": [4] * 48}),
        ("Asia/Kathmandu", "2025-12-31T00:00+05:45", 2, {"WEEK": [192], "YEAR": [96, 96]}),
    ],
)
def test_levels_agree_with_a_segment_in_every_quarter_hour(tmp_path, zone, start, days, expected):
    options = {"date-time.simple-week-numbering": "false", "agg.chunk-rows": 70}
    mart = create_mart(tmp_path, zone, options)
    store_facts(
        mart,
        MEDIATION_SEGMENT_FACT=build_segments(
            *range(parse_offset(start), parse_offset(start) + days * DAY, 900)
        ),
    )
    assert {level: sum_by_period(mart, level) for level in expected} == expected
    assert [sum(sum_by_period(mart, level)) for level in LEVELS] == [96 * days] * 7


@pytest.mark.parametrize("days_at_once", [2, 5, 7, 10])
def test_a_backlog_in_chunks_of_days_fills_every_level(tmp_path, days_at_once):
    options = {"date-time.simple-week-numbering": "false", "agg.chunk-rows": days_at_once}
    mart = create_mart(tmp_path, "Europe/London", options)
    sunday = parse_offset("2026-03-22T12:00+00:00")
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(*range(sunday, sunday + 16 * DAY, DAY)))
    expected = {"DAY": [1] * 16, "WEEK": [7, 7, 2], "MONTH": [10, 6], "QRTR": [10, 6], "YEAR": [16]}
    assert {level: sum_by_period(mart, level) for level in expected} == expected


def test_a_month_that_grows_or_is_restated_counts_each_of_its_days_once(mart):
    days = [parse_offset(f"2026-04-{day:02}T12:00+00:00") for day in range(1, 31)]
    store_facts(
        mart,
        MEDIATION_SEGMENT_FACT=build_segments(parse_offset("2026-03-31T12:00+00:00"), *days[:27]),
    )
    for number, day in enumerate([*days[27:], days[16], days[2]]):
        store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(day + 60, first_id=100 + number))
        assert sum_by_period(mart, "MONTH") == [1, 28 + number]


def test_the_entered_check_finds_a_segment_without_an_outcome(mart):
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0, TECHNICAL_DESCRIPTOR_KEY=-1))
    violations = get_violations(mart, Window(T0, T0 + DAY), ["entered"])
    assert "AG2_QUEUE_YEAR: ENTERED is not the sum of its outcomes in 1 rows" in violations
    assert len(violations) == 14


def run_request(mart, text="ALLTENANTS:ALLSETS:DATES_FROM:MEDIATION_SEGMENT_FACT"):
    messages = requests.submit_request(mart, requests.parse_key_request(mart, text))
    run_job(mart, AGGREGATE)
    assert mart.control.read_frame(CTL_PENDING).is_empty()
    return messages


def test_a_request_redoes_only_its_tenant_and_flavor_and_an_unchanged_one_writes_nothing(mart):
    kinds = [(101, 1), (101, 2), (102, 1), (102, 2)]
    segments = [
        build_segments(0, first_id=number, TENANT_KEY=tenant, MEDIA_TYPE_KEY=medium)[0]
        for number, (tenant, medium) in enumerate(kinds)
    ]
    store_facts(
        mart, TENANT=[{"TENANT_KEY": 101}, {"TENANT_KEY": 102}], MEDIATION_SEGMENT_FACT=segments
    )
    files = set(mart.lake.root.glob("AG2_*/*/*.parquet"))
    run_request(mart)
    assert set(mart.lake.root.glob("AG2_*/*/*.parquet")) == files

    mart = reopen_mart(mart, {"agg-gim-thld-QUEUE-IXN.default": "10,0,0,0,0,0"})

    # The change queues all history, which would hide what the request rebuilds.
    with JobRun(mart, AGGREGATE) as job:
        job.transact(partial(maintenance.apply_option_changes, mart))
        for entry in pending_work.list_entries(mart):
            job.transact(partial(Transaction.complete_work, stage=entry.stage, window=entry.window))
    run_request(mart, f"102:712:{T0}:{T0}")
    for table in ("QUEUE_SUBHR", "QUEUE_GRP_YEAR"):
        sql = f"SELECT TENANT_KEY, MEDIA_TYPE_KEY FROM AG2_{table} WHERE ABANDONED_SHORT = 1"
        assert query_rows(mart, sql) == [(102, 2)]
    assert sum_by_period(mart, "YEAR") == [4]


def test_a_disabled_hierarchy_keeps_its_rows_and_catches_up_when_enabled(mart):
    store_facts(
        mart,
        TENANT=[{"TENANT_KEY": 101, "TENANT_NAME": "One"}],
        MEDIATION_SEGMENT_FACT=build_segments(0),
    )
    names = ("agg-populate-disable.default", "agg-populate-disable.tenant:One")
    mart = reopen_mart(mart, dict(zip(names, ("H_QUEUE_ABN", "H_QUEUE"), strict=True)))
    store_facts(
        mart,
        MEDIATION_SEGMENT_FACT=build_segments(0, first_id=2)
        + build_segments(0, first_id=3, TENANT_KEY=102),
    )
    tables = ("QUEUE_ABN", "QUEUE", "QUEUE_GRP")
    assert [sum_by_period(mart, "YEAR", table, "ABANDONED") for table in tables] == [[1], [2], [3]]
    mart = reopen_mart(mart, dict.fromkeys(names, ""))
    run_job(mart, AGGREGATE)
    assert [sum_by_period(mart, "YEAR", table, "ABANDONED") for table in tables] == [[3]] * 3


def test_a_tenants_list_of_disabled_hierarchies_goes_by_whole_names(mart):
    option = "agg-populate-disable.tenant:101"
    mart = reopen_mart(mart, {option: "H_QUEUE,H_QUEUE_ABN"})
    store_facts(mart, TENANT=[{"TENANT_KEY": 101}], MEDIATION_SEGMENT_FACT=build_segments(0))
    mart = reopen_mart(mart, {option: "H_QUEUE_ABN"})
    run_job(mart, AGGREGATE)
    assert sum_by_period(mart, "YEAR") == [1]


def test_a_further_calendar_in_a_new_zone_and_a_renamed_key_replace_the_old_rows(mart):
    options = {
        "date-time-abroad.date-time-tz": "Asia/Tokyo",
        "agg-time-zone-abroad.hierarchies": "H_QUEUE",
        "agg-hierarchy-WAITS.based-on": "H_QUEUE",
        "agg-hierarchy-WAITS.key-OLD": "msf.MEDIATION_DURATION",
    }
    mart = reopen_mart(mart, options)
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0))
    file = mart.home / "infomart.toml"
    new_zone = '"America/New_York"\ndate-time-table-name = "DATE_TIME_NY"'
    file.write_text(
        file.read_text().replace('"Asia/Tokyo"', new_zone).replace("key-OLD", "key-NEW")
    )
    run_job(mart := Mart(mart.home), AGGREGATE)
    for level, day in (("DAY", "2026-03-02"), ("MONTH", "2026-03-01"), ("YEAR", "2026-01-01")):
        actual = query_rows(
            mart, f"SELECT DATE_TIME_KEY - {T0}, ENTERED FROM AG2_ABROAD_QUEUE_{level}"
        )
        assert actual == [(parse_offset(f"{day}T05:00Z"), 1)]
    assert query_rows(mart, "SELECT NEW FROM AG2_WAITS_YEAR") == [(10,)]


def test_a_product_of_terms_does_not_wrap_around(mart):
    options = {"hierarchies": "H_QUEUE", "value": "until_answer * until_answer"}
    mart = reopen_mart(
        mart, {f"agg-measure-SQUARES.{name}": text for name, text in options.items()}
    )
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0, MEDIATION_DURATION=100_000))
    assert sum_by_period(mart, "YEAR", measure="SQUARES") == [10**10]


def test_new_measures_zones_and_sub_hour_lengths_reach_back_over_history(mart):
    store_facts(
        mart,
        MEDIATION_SEGMENT_FACT=build_segments(0, 900, 6 * 3600)
        + build_segments(0, first_id=4, MEDIATION_DURATION=3),
    )
    options = {
        "agg.sub-hour-interval": "15min",
        "date-time-tokyo.date-time-tz": "Asia/Tokyo",
        "agg-time-zone-tokyo.hierarchies": "H_QUEUE_GRP",
    }
    for name, roll_up in (("OWED", "sum"), ("LEAST_OWED", "max"), ("MOST_OWED", "min")):
        section = f"agg-measure-{name}"
        options |= {
            f"{section}.hierarchies": "H_QUEUE",
            f"{section}.when": f"msf.START_TS <> {T0 + 900} and abandoned",
            f"{section}.value": "-mediation_duration",
            f"{section}.roll-up": roll_up,
        }
    mart = reopen_mart(mart, options)
    run_cycle(mart)
    assert sum_by_period(mart, "SUBHR") == [2, 1, 1]
    assert sum_by_period(mart, "SUBHR", measure="LEAST_OWED") == [-3, None, -10]
    for table in ("QUEUE_YEAR", "TOKYO_QUEUE_GRP_YEAR"):
        assert query_rows(mart, f"SELECT OWED, LEAST_OWED, MOST_OWED FROM AG2_{table}") == [
            (-23, -3, -10)
        ]
    labelled = """SELECT LABEL_DD, ENTERED FROM AG2_TOKYO_QUEUE_DAY
                  JOIN DATE_TIME_TOKYO USING (DATE_TIME_KEY)"""
    assert sorted(query_rows(mart, labelled)) == [("02", 3), ("03", 1)]
    assert get_violations(mart, MARCH) == []


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("agg-measure-M.when", "irf.TALK_DURATON > 1", "M.when: .*Did you mean irf.TALK_DURATION"),
        ("agg-measure-M.when", "irf.TALK_DURATION", "M.when must give true or false"),
        ("agg-measure-M.when", "handled) OR (rang", "M.when is not a valid"),
        ("agg-measure-M.when", "handled rang", "M.when is not a valid"),
        ("agg-measure-M.when", "handled; DROP TABLE x", "M.when: ; is no column"),
        ("agg-measure-M.when", "irf.TALK_DURATION = 'long'", "M.when is not a valid"),
        ("agg-measure-M.value", "r.RESOURCE_NAME", "M.value must give a whole number"),
        ("agg-measure-M.value", "SUM(irf.TALK_COUNT)", "M.value: SUM is no column"),
        ("agg-measure-M.value", "TALK_DURATION / 60", "divide in the report"),
        ("agg-measure-M.value", "", "M.value is not a valid"),
        ("agg-measure-OFFERED.hierarchies", "H_AGENT", "already has a column OFFERED"),
        ("agg-measure-UTC_MONTH.hierarchies", "H_AGENT", "UTC_MONTH: the name is taken"),
        ("agg-measure-N.when", "handled", "needs `hierarchies` first"),
        ("agg-hierarchy-AGENT.based-on", "H_QUEUE", "H_AGENT is taken"),
        ("agg-populate-disable.default", "H_AGNET", "no hierarchy H_AGNET. Choose from H_AGENT"),
        ("agg-gim-thld-AGENT-IXN.queue:Q1", "5", "must be default, MEDIUM or tenant"),
        ("agg-gim-thld-QUEUE-ABN.default", "5,5", "rising numbers"),
        ("agg-user-data.key1", "CUSTOM_KEY_9", "must begin with one of"),
        ("agg-purge.H_AGENT", "3 days", "HIERARCHY-LEVEL"),
    ],
)
def test_a_wrong_option_is_refused_by_name(tmp_path, name, given, message):
    mart = create_mart(tmp_path, options={"agg-measure-M.hierarchies": "H_AGENT"})
    before = (tmp_path / "infomart.toml").read_text()
    with pytest.raises(MartError, match=message):
        reopen_mart(mart, {name: given})
    assert (tmp_path / "infomart.toml").read_text() == before


def test_a_user_data_key_reaches_every_hierarchy_unless_it_names_some(tmp_path):
    idb = Idb()
    idb.add_party(
        "call",
        "A",
        "rings 5, talks 8",
        60,
        idb.add_party(idb.add_inbound("call", 0, 60), "Q1", "waits 0", 5),
    )
    idb.attach("call", "Tier", "Gold", 1)
    options = {
        "user-data-dimension-TIERS.key-column": "CUSTOM_KEY_1",
        "user-data-dimension-TIERS.TIER": "Tier",
        "agg-measure-GOLD.hierarchies": "H_QUEUE",
        "agg-measure-GOLD.when": "site_tiers.TIER LIKE 'Go%'",
        "agg-user-data.key1": "CUSTOM_KEY_1",
        "agg-user-data.key2": "CUSTOM_KEY_1,H_QUEUE",
    }
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"), options=options)
    for name in (
        "AGENT",
        "AGENT_GRP",
        "AGENT_QUEUE",
        "ID",
        "QUEUE",
        "QUEUE_GRP",
        "QUEUE_ACC_AGENT",
    ):
        sql = (
            f"SELECT TIER, USER_DATA_KEY2 > 0 FROM AG2_{name}_DAY JOIN TIERS ON ID = USER_DATA_KEY1"
        )
        assert query_rows(mart, sql) == [("Gold", name in ("QUEUE", "QUEUE_GRP"))]
    assert query_value(mart, "SELECT GOLD FROM AG2_QUEUE_YEAR") == 1


def test_without_materializing_the_sub_hour_level_is_a_view(mart):
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0))
    mart.set_feature(STORE_SUB_HOUR, False)
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(1800, first_id=2), aggregate=False)
    assert "AG2_QUEUE_SUBHR" not in mart.catalog.tables
    assert "AG2_I_AGENT_SUBHR" in mart.catalog.tables
    assert (sum_by_period(mart, "SUBHR", "QUEUE_GRP"), sum_by_period(mart, "HOUR")) == ([1, 1], [1])
    run_job(mart, AGGREGATE)
    assert sum_by_period(mart, "HOUR") == sum_by_period(mart, "YEAR", "QUEUE_GRP") == [2]
    mart.set_feature(STORE_SUB_HOUR, True)
    run_job(mart, AGGREGATE)
    assert sum_by_period(mart, "SUBHR") == [1, 1]


def test_where_facts_are_purged_the_aggregates_stay(mart):
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0, DAY, DAY + 900, DAY + 1800))
    with JobRun(mart, "Job_MaintainGIM") as job:
        job.transact(
            lambda transaction: purge_table(transaction, MEDIATION_SEGMENT_FACT, T0 + DAY + 900)
        )
    assert query_value(mart, "SELECT COUNT(*) FROM MEDIATION_SEGMENT_FACT") == 2
    mart = reopen_mart(mart, {"agg-gim-thld-QUEUE-IXN.default": "10,0,0,0,0,0"})
    messages = run_request(mart, f"ALLTENANTS:701:{T0}:{T0 + 2 * DAY}")
    assert messages[1] == (
        "The facts from 2026-03-02 09:00 to 2026-03-03 09:30 are purged,"
        " so that range is left alone in H_QUEUE, H_QUEUE_GRP."
    )
    assert (sum_by_period(mart, "SUBHR"), sum_by_period(mart, "YEAR")) == ([1, 2, 1], [4])
    assert sum_by_period(mart, "DAY", measure="ABANDONED_SHORT") == [0, 1]
    with pytest.raises(MartError, match="rows whose facts are purged"):
        reopen_mart(mart, {"agg.sub-hour-interval": "15min"})


def test_purging_a_fine_level_never_shrinks_a_coarser_one(mart):
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0, 3600, DAY, 35 * DAY))
    rules = {f"agg-purge.ALL-{level}": "2026-04-05" for level in ("SUBHOUR", "HOUR", "DAY")}
    hour = (datetime.now(UTC).hour + 12) % 24
    closed = {"agg.writer-schedule": f"default=flex(1:1),hour({hour}-{hour + 1})=purge"}
    for options in (ALWAYS_PURGE, closed | rules | {"agg-purge.H_QUEUE_GRP-DAY": "forever"}):
        mart = reopen_mart(mart, options)
        run_job(mart, AGGREGATE)
        assert sum_by_period(mart, "HOUR") == [1, 1, 1, 1]
    mart = reopen_mart(mart, ALWAYS_PURGE)
    run_job(mart, AGGREGATE)
    assert [sum_by_period(mart, level) for level in ("SUBHR", "HOUR", "DAY", "MONTH")] == [
        [1],
        [1],
        [1],
        [3, 1],
    ]
    assert sum_by_period(mart, "DAY", "QUEUE_GRP") == [2, 1, 1]

    # Late data for a purged day still reaches its month, from the facts.
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(7200, first_id=5))
    assert [sum_by_period(mart, level) for level in ("DAY", "WEEK", "MONTH")] == [
        [1],
        [4, 1],
        [4, 1],
    ]
    with JobRun(mart, "Job_MaintainGIM") as job:
        job.transact(lambda transaction: purge_table(transaction, MEDIATION_SEGMENT_FACT, T0 + DAY))
    run_request(mart, f"ALLTENANTS:ALLSETS:{T0}:{T0 + 40 * DAY}")
    assert [sum_by_period(mart, level) for level in ("DAY", "MONTH", "YEAR")] == [[1], [4, 1], [5]]
    assert get_violations(mart, MARCH) == []


@pytest.mark.parametrize(
    ("level", "keep", "first_day"),
    [
        ("SUBHR", RetentionPeriod(10, "DAY"), "2026-02-20"),
        ("WEEK", RetentionPeriod(2, "WEEK"), "2026-02-15"),
        ("DAY", RetentionPeriod(10, "DAY"), "2026-02-01"),
        ("MONTH", RetentionPeriod(3, "MONTH"), "2025-10-01"),
        ("YEAR", RetentionPeriod(9999, "YEAR"), "1971-01-01"),
        ("HOUR", date(2030, 1, 1), "2026-03-02"),
    ],
)
def test_a_rule_keeps_whole_periods_of_the_levels_above(mart, level, keep, first_day):
    assert compute_cutoff(
        Calendar.from_options(mart.options), level, keep, T0
    ) == T0 + parse_offset(f"{first_day}T00:00Z")
