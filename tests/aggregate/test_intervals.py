"""The Cisco-style interval tables, on scripted calls with precomputed expected values."""

import polars as pl
import pytest

from infomart_assets.aggregate.ucce import call_segments, dependency_index
from infomart_assets.aggregate.ucce.mapping import Mapping
from infomart_assets.aggregate.ucce.totals import compute_totals
from infomart_assets.model.core.facts import INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT
from infomart_assets.model.ucce import measures, tables
from infomart_assets.model.ucce.columns import TYPE_ID
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance.interval_checks import list_checks
from resources.errors import MartError
from resources.transaction import Transaction
from resources.windows import ALL_TIME, Window
from tests.support.agents import AgentIdb
from tests.support.intervals import (
    add_answered_call,
    advance_watermark,
    assert_calls_balance,
    parse_clock,
    query_intervals,
)
from tests.support.marts import build_mart, query_rows, query_value
from tests.support.outbound import build_outbound_idb
from tests.support.scripted import CONSULT, OUTBOUND, T0, Idb

pytestmark = pytest.mark.slow

CALL_COUNTS = "CallsCarriedIn CallsOffered CallsAnswered CallsHandled OverflowOut CallsCarriedOut"
LEVEL = "ServiceLevelCallsOffered ServiceLevelCalls ServiceLevelAband"


def add_abandoned_call(idb, queue, start, end):
    idb.add_party(
        idb.add_inbound(f"{queue} {start} left", start, end), queue, f"waits {start}", end
    )


def test_an_interval_is_written_when_it_has_closed(tmp_path):
    """The vendor's examples: a call from 8:55 to 9:05, and a failed one at 15:47."""
    idb, path = AgentIdb(), tmp_path / "idb.db"
    add_answered_call(idb, "Q1", parse_clock("08:55"), parse_clock("08:55"), parse_clock("09:05"))
    mart = build_mart(tmp_path / "mart", idb.write(path))
    morning = {"Q1 08:30": {"CallsOffered": 1, "CallsAnswered": 1, "CallsCarriedOut": 1}}
    assert query_intervals(mart, "Call_Type_Interval", CALL_COUNTS) == morning

    # An e-mail is stopped in its queue by the centre, which is a routing error.
    idb.add_call("failed", 2, parse_clock("15:46"), parse_clock("15:47"), MEDIATYPE=2)
    idb.add_party("failed", "Q2", f"waits {parse_clock('15:46')}", parse_clock("15:47"))
    morning["Q1 09:00"] = {"CallsCarriedIn": 1, "CallsHandled": 1}
    for now, expected in (
        ("15:59:59", morning),
        ("16:00", morning | {"Q2 15:30": {"CallsOffered": 1, "ErrorCount": 1}}),
    ):
        advance_watermark(idb, parse_clock(now))
        idb.write(path)
        run_cycle(mart)
        assert query_intervals(mart, "Call_Type_Interval", f"{CALL_COUNTS} ErrorCount") == expected

    before = mart.lake.take_snapshot().commit_number
    run_cycle(mart)
    intervals = (
        f"SELECT COUNT(*) FROM CTL_AUDIT_LOG WHERE JOB_NAME LIKE '%Intervals' AND {before} <"
    )
    assert query_value(mart, f"{intervals} COMMIT_NUMBER") == 0


def test_a_long_call_does_not_bring_in_the_others_of_its_quarter_hour(tmp_path):
    idb = AgentIdb()
    add_answered_call(idb, "Q1", parse_clock("08:00"), parse_clock("08:01"), parse_clock("08:05"))
    add_answered_call(
        idb, "Q1", parse_clock("08:02"), parse_clock("08:03"), parse_clock("08:50"), "B"
    )
    snapshot = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db")).lake.take_snapshot()
    facts = dependency_index.scan_input_facts(
        snapshot, Window(T0 + parse_clock("08:30"), T0 + parse_clock("09:00"))
    )
    starts = {
        table: facts[table].collect()["START_TS"].to_list()
        for table in (MEDIATION_SEGMENT_FACT, INTERACTION_RESOURCE_FACT)
    }
    assert list(starts.values()) == [[T0 + parse_clock("08:02")], [T0 + parse_clock("08:03")]]


def test_a_quiet_centres_weeks_are_not_built_at_once(tmp_path):
    idb = AgentIdb()
    for day in range(5):
        add_answered_call(idb, "Q1", day * 86_400, day * 86_400 + 5, day * 86_400 + 60)
    advance_watermark(idb, 5 * 86_400)
    mart = build_mart(
        tmp_path / "mart", idb.write(tmp_path / "idb.db"), options={"agg.chunk-rows": 20}
    )
    assert query_value(mart, "SELECT SUM(CallsHandled) FROM Call_Type_Interval") == 5
    assert query_value(mart, "SELECT COUNT(DISTINCT CREATE_AUDIT_KEY) FROM Call_Type_Interval") == 5


def build_idb():
    idb = AgentIdb()
    # Field case 5.
    add_answered_call(
        idb, "Q1", parse_clock("07:28"), parse_clock("07:32"), parse_clock("07:35"), "B"
    )
    call = idb.add_inbound("overflows", parse_clock("07:10"), parse_clock("07:14"))
    first = idb.add_party(call, "Q1", f"waits {parse_clock('07:10')}", parse_clock("07:12"))
    second = idb.add_party(
        call, "Q2", f"waits {parse_clock('07:12')}", parse_clock("07:12:10"), first
    )
    idb.add_party(call, "B", f"talks {parse_clock('07:12:10')}", parse_clock("07:14"), second)
    # Around 09:18:33.
    for start in ("08:59:59", "09:00:00", "09:18:32", "09:18:34"):
        add_abandoned_call(idb, "Q2", parse_clock(start), parse_clock(start) + 6)
    # Field case 6, with a wrap-up that ends on an edge.
    idb.add_login("A", parse_clock("09:30"), parse_clock("11:30"), "ready 1800, busy 3300")
    party = add_answered_call(
        idb, "Q1", parse_clock("09:54"), parse_clock("09:55"), parse_clock("10:35")
    )
    idb.add_states(idb.tables["G_LOGIN_SESSION"][-1], "wrap 5700", party=party)
    idb.add_states(idb.tables["G_LOGIN_SESSION"][-1], "ready 7200, busy 7500, notready 7800")
    # A consultation, during which the customer is on hold.
    call = idb.add_inbound("consults", 7490, 7800)
    waiting = idb.add_party(call, "Q2", "waits 7490", 7500)
    idb.add_party(call, "A", "rings 7500, talks 7510, holds 7600, talks 7700", 7800, waiting)
    idb.add_call("aside", CONSULT, 7620, 7680, parent=call)
    initiator = idb.add_party("aside", "A", "dials 7620, talks 7625", 7680)
    idb.add_party("aside", "C", "rings 7620, talks 7625", 7680, initiator)
    # The vendor's hundred calls, as ten: 7 answered in time, 1 given up in time, and 2 late.
    for n, wait in enumerate((0, 1, 7, 8, 10, 19, 20, 21)):
        add_answered_call(
            idb,
            "Q1",
            parse_clock("12:00") + 100 * n,
            parse_clock("12:00") + 100 * n + wait,
            12_000,
            "D",
        )
    for wait in (4, 5, 40):
        add_abandoned_call(idb, "Q1", parse_clock("12:20") + wait, parse_clock("12:20") + 2 * wait)
    # Two virtual queues at once: one call is answered, one is given up, and one rings out.
    for name, start, state in (
        ("won", 14_400, "talks"),
        ("left", 14_500, ""),
        ("missed", 14_600, "rings"),
    ):
        call = idb.add_inbound(name, start, start + (60 if state else 10))
        routing = idb.add_party(call, "RP", f"waits {start}", start + 10)
        idb.add_virtual_queue(
            call, "VQ1", start, start + 10, cause=1 if state else 2, target=state and "B"
        )
        idb.add_virtual_queue(call, "VQ2", start + 1, start + 10, status=None, cause=None)
        if state:
            idb.add_party(
                call, "B", f"{state} {start + 10}", start + (60 if name == "won" else 25), routing
            )
    idb.add_call("by hand", OUTBOUND, 15_000, 15_050)
    idb.add_party("by hand", "C", "dials 15000, talks 15010", 15_050)
    idb.add_party("by hand", "556", "rings 15000, talks 15010", 15_050)
    advance_watermark(idb, parse_clock("14:00"))
    return idb


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("intervals")
    return build_mart(directory / "mart", build_idb().write(directory / "idb.db"))


def filter_by_time(labelled_rows, *times):
    return {label: row for label, row in labelled_rows.items() if label.endswith(times)}


def test_each_count_lands_in_the_interval_of_its_own_event(built):
    assert filter_by_time(
        query_intervals(built, "Call_Type_Interval", f"{CALL_COUNTS} {LEVEL}"), "07:00", "07:30"
    ) == {
        "Q1 07:00": {
            "CallsOffered": 2,
            "OverflowOut": 1,
            "CallsCarriedOut": 1,
            "ServiceLevelCallsOffered": 2,
        },
        "Q1 07:30": {"CallsCarriedIn": 1, "CallsAnswered": 1, "CallsHandled": 1},
        "Q2 07:00": {
            "CallsOffered": 1,
            "CallsAnswered": 1,
            "CallsHandled": 1,
            "ServiceLevelCallsOffered": 1,
            "ServiceLevelCalls": 1,
        },
    }
    by_arrival = f"""SELECT SUM(ENTERED), SUM(ACCEPTED), SUM(ROUTED_OTHER) FROM AG2_QUEUE_SUBHR
                     JOIN RESOURCE_ USING (RESOURCE_KEY)
                     WHERE RESOURCE_NAME = 'Q1' AND DATE_TIME_KEY = {T0 + parse_clock("07:00")}"""
    assert query_rows(built, by_arrival) == [(2, 1, 1)]


def test_the_same_measures_give_the_half_hour_so_far(built):
    snapshot = built.lake.take_snapshot()
    facts = map(snapshot.scan, (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT))
    calls = call_segments.build_call_segments(
        *facts, Mapping.read(built.options, snapshot)
    ).call_types
    half = compute_totals(
        [(calls, measures.CALL_TYPE)], [TYPE_ID], Window(T0, T0 + parse_clock("09:18:33"))
    )
    assert half.select("CallsOffered", "TotalCallsAband").rows() == [(2, 2)]
    whole = query_intervals(built, "Call_Type_Interval", "CallsOffered TotalCallsAband")["Q2 09:00"]
    assert whole == {"CallsOffered": 3, "TotalCallsAband": 4}


def test_state_time_is_cut_at_the_edges_and_call_time_is_not(built):
    states = "LoggedOnTime AvailTime NotReadyTime ReservedStateTime TalkInTime TalkOtherTime"
    states += " HoldTime WorkReadyTime BusyOtherTime CallsHandled HandledCallsTalkTime"
    actual = query_intervals(built, "Agent_Skill_Group_Interval", states)
    assert {label: row for label, row in actual.items() if label.startswith("A Q")} == {
        "A Q1 09:30": {"LoggedOnTime": 1800, "AvailTime": 1500, "TalkInTime": 300},
        "A Q1 10:00": {"LoggedOnTime": 1800, "TalkInTime": 1800},
        "A Q1 10:30": {"LoggedOnTime": 1800, "TalkInTime": 300, "WorkReadyTime": 1500},
        "A Q1 11:00": {
            "LoggedOnTime": 1800,
            "AvailTime": 300,
            "NotReadyTime": 1200,
            "BusyOtherTime": 300,
            "CallsHandled": 1,
            "HandledCallsTalkTime": 2400,
        },
        "A Q2 11:00": {
            "LoggedOnTime": 1800,
            "AvailTime": 300,
            "NotReadyTime": 1200,
            "ReservedStateTime": 10,
            "TalkInTime": 190,
            "HoldTime": 40,
            "BusyOtherTime": 60,
            "CallsHandled": 1,
            "HandledCallsTalkTime": 190,
        },
    }
    assert actual["A Default 11:00"]["TalkOtherTime"] == 60
    assert query_intervals(
        built, "Agent_Interval", "LoggedOnTime AvailTime NotReadyTime", by=""
    ) == {"A": {"LoggedOnTime": 7200, "AvailTime": 1800, "NotReadyTime": 1200}}


def test_calls_that_no_queue_delivered_are_the_default_groups(built):
    kinds = "CallsHandled AgentOutCalls AgentOutCallsTalkTime TalkOutTime ConsultativeCalls"
    actual = query_intervals(built, "Skill_Group_Interval", f"{kinds} InternalCallsRcvd", by="")
    assert actual["Default"] == {
        "AgentOutCalls": 1,
        "AgentOutCallsTalkTime": 40,
        "TalkOutTime": 50,
        "ConsultativeCalls": 1,
        "InternalCallsRcvd": 1,
    }


def test_service_level_short_calls_and_buckets(built):
    buckets = " ".join(f"{kind}Interval{n}" for kind in ("Ans", "Aband") for n in range(1, 11))
    columns = f"CallsOffered ShortCalls TotalCallsAband {LEVEL} ServiceLevel {buckets}"
    assert query_intervals(built, "Call_Type_Interval", f"{columns} MaxCallsQueued")[
        "Q1 12:00"
    ] == {
        "CallsOffered": 11,
        "ShortCalls": 1,
        "TotalCallsAband": 2,
        "MaxCallsQueued": 2,
        "ServiceLevelCallsOffered": 10,
        "ServiceLevelCalls": 7,
        "ServiceLevelAband": 1,
        "ServiceLevel": pytest.approx(0.778, abs=0.001),
        "AnsInterval1": 3,
        "AnsInterval2": 5,
        "AbandInterval1": 1,
        "AbandInterval3": 1,
    }


@pytest.mark.parametrize(("kind", "expected"), [(1, 70 / 90), (2, 0.7), (3, 0.8)])
def test_the_three_types_of_service_level(built, kind, expected):
    sums = "SELECT 70 ServiceLevelCalls, 10 ServiceLevelAband, 100 ServiceLevelCallsOffered"
    formula = measures.format_service_level(measures.CALL_TYPE, str(kind))
    assert query_value(built, f"SELECT {formula} FROM ({sums})") == pytest.approx(expected)


def test_a_call_in_two_queues_is_one_call_of_its_type(built):
    outcomes = "CallsHandled TotalCallsAband CallsRONA"
    assert query_intervals(built, "Call_Type_Interval", f"CallsOffered {outcomes}")["RP 13:00"] == {
        "CallsOffered": 3,
        **dict.fromkeys(outcomes.split(), 1),
    }
    outcomes = "CallsHandled CallsAbandQ CallsAbandDequeued CallsDequeued CallsRedirected"
    assert query_intervals(
        built, "Router_Queue_Interval", f"CallsOffered {outcomes} ServiceLevel"
    ) == {
        "VQ1 13:00": {
            "CallsOffered": 3,
            "CallsHandled": 1,
            "CallsAbandDequeued": 1,
            "CallsRedirected": 1,
            "ServiceLevel": 0.5,
        },
        "VQ2 13:00": {"CallsOffered": 3, "CallsAbandQ": 1, "CallsDequeued": 2},
    }
    long_name = "SELECT SUM(CallsOfferedRouted), SUM(CallsAnswered), SUM(RouterCallsAbandQ)"
    long_name += " FROM Call_Type_Skill_Group_Interval WHERE PrecisionQueueID IS NOT NULL"
    assert query_rows(built, long_name) == [(6, 1, 1)]


def test_the_check_finds_inconsistent_carry_over_counts(built):
    assert_calls_balance(built)
    table, transaction = tables.CALL_TYPE_INTERVAL, Transaction(built.lake)
    stored = transaction.scan(table).collect()
    at_seven_thirty = pl.col("DATE_TIME_KEY") == T0 + parse_clock("07:30")
    transaction.replace(
        table, stored, stored.with_columns(pl.col("CallsCarriedIn") + at_seven_thirty)
    )
    [check] = (check for check in list_checks(built.options) if check.table is table)
    assert check.find_violations(transaction, ALL_TIME) == [
        "the books do not balance in 1 rows",
        "the calls carried in are not those carried out before in 1 rows",
    ]


def test_a_changed_mapping_restates_what_is_stored(tmp_path):
    idb = build_idb()
    idb.add("GC_SKILL", ID=1, TENANTID=101, NAME="French")
    idb.add(
        "GCX_SKILL_LEVEL", AGENTID=1, SKILLID=1, SLEVEL=3, STATUS=1, CREATED_TS=parse_clock("10:10")
    )
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    for name, text in {
        "ucce.reporting-interval": "15",
        "ucce.answered-short-calls-threshold": "50",
        "ucce-call-type-5001.name": "Sales",
        "ucce-call-type-5001.devices": "q*",
        "ucce-call-type-5001.service-level-threshold": "7",
        "ucce-call-type-5001.service-level-type": "3",
        "ucce-call-type-5001.bucket-intervals": "10,100",
        "ucce-skill-group-7.name": "French",
        "ucce-skill-group-7.queues": "VQ1",
        "ucce-skill-group-7.skills": "french",
    }.items():
        mart.set_option(*name.split("."), text)
    run_cycle(mart)
    actual = query_intervals(
        mart, "Call_Type_Interval", f"{CALL_COUNTS} ServiceLevel AnsInterval1 AnsInterval3"
    )
    # A call that overflows within its call type is offered once.
    assert filter_by_time(actual, "07:00", "07:15", "12:00") == {
        "Sales 07:00": {
            "CallsOffered": 1,
            "CallsAnswered": 1,
            "CallsHandled": 1,
            "AnsInterval3": 1,
        },
        "Sales 07:15": {"CallsOffered": 1, "CallsCarriedOut": 1},
        "Sales 12:00": {
            "CallsOffered": 8,
            "CallsAnswered": 8,
            "CallsCarriedOut": 8,
            "ServiceLevel": 3 / 8,
            "AnsInterval1": 4,
        },
    }
    bounds = """SELECT CallTypeID, IntervalUpperBound2, IntervalUpperBound3 FROM Call_Type
                JOIN Bucket_Intervals USING (BucketIntervalID) WHERE CallTypeID = 5001"""
    assert query_rows(mart, bounds) == [(5001, 100, None)]
    staffed = query_intervals(
        mart, "Skill_Group_Interval", "LoggedOnTime CallsHandled ShortCalls", by=""
    )
    # From the skill at 10:10 to the logout at 11:30.
    assert staffed["French"] == {"LoggedOnTime": 80 * 60, "CallsHandled": 1, "ShortCalls": 1}
    assert set(query_intervals(mart, "Router_Queue_Interval", "CallsOffered", by="")) == {"VQ2"}
    assert_calls_balance(mart)

    idb.tables["GCX_SKILL_LEVEL"][0] |= {"STATUS": 2, "DELETED_TS": T0 + parse_clock("10:40")}
    idb.write(tmp_path / "idb.db")
    run_cycle(mart)
    staffed = query_intervals(mart, "Skill_Group_Interval", "LoggedOnTime", by="")
    assert staffed["French"] == {"LoggedOnTime": 30 * 60}


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("ucce.reporting-interval", "20", "one of 15, 30"),
        ("ucce.bucket-intervals", "30,8", "rising numbers"),
        ("ucce-call-type-Sales.name", "Sales", "must end in an id"),
        ("ucce-skill-group-1.service-level-type", "4", "from 1 to 3"),
    ],
)
def test_wrong_options_are_refused(mart, name, given, message):
    with pytest.raises(MartError, match=message):
        mart.set_option(*name.split("."), given)


def test_a_diallers_results_keep_half_hours(tmp_path):
    idb = build_outbound_idb()
    advance_watermark(idb, parse_clock("09:30"))
    options = {"ucce.reporting-interval": 15}
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"), options=options)
    results = "ContactsAttempted BusyDetect AbandonDetect VoiceDetect TalkTime ReportingInterval"
    assert query_intervals(mart, "Campaign_Query_Rule_Interval", results) == {
        "09:00": dict(zip(results.split(), (4, 1, 1, 1, 120, 30), strict=True))
    }
    for table in tables.OUTBOUND:
        answers = "VoiceDetect" + "ToHalf" * table.name.endswith("Hour")
        assert query_rows(mart, f"SELECT DATE_TIME_KEY, {answers} FROM {table.name[2:]}") == [
            (T0, 1)
        ]
    campaigns = "SELECT CampaignName FROM Campaign_Half_Hour JOIN cisco.Campaign USING (CampaignID)"
    assert query_rows(mart, campaigns) == [("Renewals",)]
    assert query_intervals(
        mart, "Agent_Skill_Group_Interval", "AutoOutCalls AgentOutCalls", by=""
    ) == {"A Default": {"AutoOutCalls": 1, "AgentOutCalls": 1}}


def test_attempts_that_the_network_failed_are_counted_by_their_fault(tmp_path):
    idb = Idb()
    for result in (35, 44, 36, 37, 41, 43):
        idb.add(
            "GO_CHAIN", CHAINGUID=f"c{result}", CALLRESULT=result, CREATED_TS=0, TERMINATED_TS=5
        )
    advance_watermark(idb, parse_clock("09:30"))
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    assert query_rows(mart, "SELECT NoDialToneDetect, NoRingBackDetect FROM Dialer_Interval") == [
        (2, 4)
    ]
