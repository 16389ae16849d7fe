"""Scripted Cisco calls and shifts, including the five worked examples, in one mart.

Each flow has its own call type, and agents whose ids are ten times that id, plus 1 or 2.
"""

from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from infomart_assets.model.ucce.site_tables import PHASES
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance import interval_checks
from infomart_assets.runtime.sql import query_frame
from resources.windows import ALL_TIME
from tests.support.cli import invoke_cli
from tests.support.hds import AED, RCD, TCD, ZONE, add_cisco_source, format_details, write_hds
from tests.support.marts import create_mart, query_rows, query_value

pytestmark = pytest.mark.slow
MIDNIGHT = int(datetime(2026, 3, 2, tzinfo=ZoneInfo(ZONE)).timestamp())
ARRIVAL = MIDNIGHT + 9 * 3600 + 29 * 60 + 30
ANN, BOB = 1, 2
SKILL_GROUP = 6001


def build_leg(call_type, disposition, start, agent=None, flag=1, **values):
    """`values` has Delay, LocalQ, Ring, Talk, Hold and Work in seconds, and other columns."""
    phases = {name: values.pop(name.removesuffix("Time"), 0) for name in PHASES}
    duration = sum(phases.values())
    return TCD, {
        "start": start,
        "end": start + duration,
        "agent": agent,
        "PeripheralCallType": call_type,
        "CallDisposition": disposition,
        "CallDispositionFlag": flag,
        "SkillGroupSkillTargetID": agent and SKILL_GROUP,
        "Duration": duration,
        **phases,
        **values,
    }


def build_request(start, end, queue_seconds, error_code=0, **values):
    label = None if error_code else "4000"
    row = {"RouterQueueTime": queue_seconds, "RouterErrorCode": error_code, "Label": label}
    return RCD, {"start": start, "end": end, **row, **values}


FLOWS = {
    "answered": [
        build_leg(43, 13, 0, Delay=20, LocalQ=40),
        build_leg(42, 13, 0, Talk=215),
        build_leg(
            2, 13, 60, ANN, Ring=5, Talk=120, Hold=30, Work=15, NetQTime=40, Variable1="gold"
        ),
        build_request(0, 60, 40),
    ],
    "abandoned": [
        build_request(0, 60, 50, 448),
        build_leg(43, 2, 0, Delay=10, LocalQ=50),
        build_leg(42, 13, 0, Talk=60),
    ],
    "abandoned without queue reporting": [
        build_request(0, 60, 50, 448),
        build_leg(42, 13, 0, Talk=60),
    ],
    "short": [build_request(0, 3, 3, 448), build_leg(42, 13, 0, Talk=3)],
    "abandoned soon after a menu": [
        build_request(0, 23, 3, 448),
        build_leg(43, 2, 0, Delay=20, LocalQ=3),
    ],
    "abandoned in the menu": [build_request(0, 30, 0, 448), build_leg(43, 6, 0, Delay=30)],
    "abandoned ringing": [build_request(0, 10, 10), build_leg(2, 3, 10, ANN, flag=2, Ring=7)],
    "abandoned on hold": [
        build_request(0, 10, 10),
        build_leg(2, 6, 10, ANN, Ring=2, Talk=30, Hold=20),
    ],
    "requery": [
        build_request(0, 30, 18),
        build_leg(2, 19, 10, ANN, flag=6, Ring=12),
        build_leg(2, 13, 30, BOB, Ring=4, Talk=100, Work=10),
    ],
    "requery with two requests": [
        build_request(0, 10, 10),
        build_leg(43, 13, 0, LocalQ=10),
        build_leg(2, 19, 10, ANN, flag=6, Ring=12),
        build_request(22, 30, 8),
        build_leg(2, 13, 30, BOB, Ring=4, Talk=100, Work=10),
    ],
    "requery without queue reporting": [
        build_request(0, 30, 10),
        build_leg(2, 19, 30, ANN, flag=6, Ring=12),
        build_request(42, 50, 8),
        build_leg(2, 13, 50, BOB, Ring=4, Talk=100, Work=10),
    ],
    "greeting": [
        build_request(0, 10, 10),
        build_leg(2, 13, 10, ANN, Ring=1, Talk=100),
        build_request(11, 11, 0, CallTypeID=5002),
        build_leg(39, 13, 11, Talk=4, CallTypeID=5002),
    ],
    "requery, then abandoned": [
        build_request(0, 40, 28, 448),
        build_leg(2, 19, 10, ANN, flag=6, Ring=12),
    ],
    "redirected": [
        build_request(0, 10, 10),
        build_leg(2, 19, 10, ANN, flag=5, Ring=12),
        build_request(22, 30, 8),
        build_leg(2, 13, 30, BOB, Ring=4, Talk=100),
    ],
    **{
        f"warm transfer, consult on {name}": [
            build_request(0, 0, 0),
            build_leg(2, 29, 0, ANN, Ring=5, Talk=60, Hold=25, Work=10),
            *(
                build_leg(call_type, 13, 65, agent, Ring=5, Talk=20)
                for call_type, agent in consults
            ),
            build_leg(4, 13, 90, BOB, Talk=90, Work=20),
        ]
        for name, consults in (
            ("sender", [(12, ANN)]),
            ("receiver", [(13, BOB)]),
            ("both", [(12, ANN), (13, BOB)]),
        )
    },
    "blind transfer": [
        build_request(0, 0, 0),
        build_leg(2, 28, 0, ANN, Ring=5, Talk=60),
        build_leg(4, 13, 65, BOB, Ring=3, Talk=90),
    ],
    "transfer abandoned in queue": [
        build_request(0, 0, 0),
        build_leg(2, 28, 0, ANN, Ring=5, Talk=60),
        build_request(65, 95, 30, 448),
    ],
    "transfer to an outside number": [
        build_leg(42, 13, 0, Talk=200),
        build_request(0, 0, 0),
        build_leg(2, 28, 0, ANN, Ring=5, Talk=60),
    ],
    "consult": [
        build_request(0, 0, 0),
        build_leg(2, 13, 0, ANN, Ring=5, Talk=100, Hold=25),
        build_leg(13, 13, 40, BOB, Ring=5, Talk=20),
    ],
    "conference": [
        build_request(0, 0, 0),
        build_leg(2, 30, 0, ANN, Ring=5, Talk=60, Hold=25),
        build_leg(13, 30, 65, BOB, Ring=5, Talk=20),
        build_leg(15, 13, 90, ANN, Talk=50, Work=10),
        build_leg(15, 13, 90, BOB, Talk=50),
    ],
    "switch queue": [build_leg(2, 13, 0, ANN, Delay=3, LocalQ=72, Ring=3, Talk=365, Work=8)],
    "routing error": [build_request(0, 20, 20, 66), build_leg(42, 13, 0, Talk=20)],
    "released": [build_request(0, 20, 0, Label=None), build_leg(42, 13, 0, Talk=20)],
    "sent to a label": [build_request(0, 20, 10), build_leg(42, 13, 0, Talk=200)],
    "lost legs": [build_request(0, 20, 20)],
    "reservation": [build_request(0, 1, 0), build_leg(27, 13, 1, ANN, Talk=30)],
    "unknown codes": [
        build_request(0, 10, 10),
        build_leg(2, 53, 10, ANN, Ring=2, Talk=10),
        build_leg(77, 99, 10, ANN, Ring=2, Talk=30),
    ],
    "task": [
        build_request(0, 10, 10, MRDomainID=5000),
        build_leg(25, 38, 10, ANN, Ring=2, Talk=300, Work=5, MRDomainID=5000),
    ],
    "unrouted": [
        build_leg(9, 14, 0, ANN, Delay=4, Talk=50, RouterCallKey=0, DigitsDialed="5550123456"),
        build_leg(9, 10, 100, ANN, Delay=20, RouterCallKey=0),
        build_leg(10, 13, 200, ANN, Delay=3, Talk=40, RouterCallKey=None),
        build_leg(10, 13, 200, BOB, Ring=3, Talk=40, RouterCallKey=None),
        build_leg(6, 13, 300, BOB, Ring=3, Talk=70, RouterCallKey=0),
    ],
}
CALL_TYPE_IDS = {name: 5001 + index for index, name in enumerate(FLOWS)}
SHIFT_AGENT, FORGETFUL_AGENT, LATE_AGENT = 7001, 7002, 7003
EVENTS = [
    # The agent, Event, the end in minutes after midnight, Duration and ReasonCode.
    (SHIFT_AGENT, 1, 480, 0, 0),
    (SHIFT_AGENT, 3, 485, 300, 0),
    (SHIFT_AGENT, 3, 750, 1200, 20),
    (SHIFT_AGENT, 3, 760, 600, 20),
    (SHIFT_AGENT, 2, 800, 19200, 50020),
    (SHIFT_AGENT, 9, 900, 60, 0),
    (SHIFT_AGENT, 2, 960, 28800, 0),
    (FORGETFUL_AGENT, 1, 60, 0, 0),
    (FORGETFUL_AGENT, 1, 600, 0, 0),
    (FORGETFUL_AGENT, 2, 660, 3600, 0),
    (LATE_AGENT, 2, 660, 7200, 0),
]


@pytest.fixture(scope="module")
def mart(tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("flows"), {TCD: [], RCD: []}
    for name, call_type_id in CALL_TYPE_IDS.items():
        for index, (table, row) in enumerate(FLOWS[name]):
            keys = {"RouterCallKeyDay": 155288, "RouterCallKey": call_type_id, "ICRCallKey": index}
            agent = row.get("agent") and call_type_id * 10 + row["agent"]
            rows[table].append(
                keys | {"CallTypeID": call_type_id, "AgentSkillTargetID": agent} | row
            )
    tables = {
        table: format_details(
            pl.DataFrame(table_rows, infer_schema_length=None).with_columns(
                pl.col("start", "end") + ARRIVAL
            )
        )
        for table, table_rows in rows.items()
    }
    events = pl.DataFrame(
        EVENTS, ["SkillTargetID", "Event", "end", "Duration", "ReasonCode"], orient="row"
    )
    tables |= {
        AED: format_details(events.with_columns(end=MIDNIGHT + 60 * pl.col("end"), start=0)),
        "Call_Type": pl.DataFrame(
            {"CallTypeID": list(CALL_TYPE_IDS.values())[1:], "EnterpriseName": list(FLOWS)[1:]}
        ).with_columns(ServiceLevelThreshold=35, ServiceLevelType=2),
        "Reason_Code": pl.DataFrame({"ReasonCodeID": 1, "ReasonCode": 20, "ReasonText": "Lunch"}),
    }
    mart = create_mart(directory / "mart", ZONE)
    add_cisco_source(mart, write_hds(directory / "hds.db", tables, prefix=""))
    run_cycle(mart)
    return mart


def sum_nonzero(mart, table, condition, measures):
    sums = ", ".join(f"SUM({name}) AS {name}" for name in measures)
    [row] = query_frame(mart, f"SELECT {sums} FROM {table} WHERE {condition}").to_dicts()
    return {name: value for name, value in row.items() if value}


def get_agent_id(flow, agent):
    return CALL_TYPE_IDS[flow] * 10 + agent


def build_answered_figures(wait, offers=1, **others):
    return {"CallsOffered": offers, "CallsAnswered": 1, "AnswerWaitTime": wait, **others}


ABANDONED = {"CallsOffered": 1, "TotalCallsAband": 1}
CALL_TYPE_FIGURES = {
    "answered": build_answered_figures(45),
    "abandoned": ABANDONED | {"DelayQAbandTime": 50},
    "abandoned without queue reporting": ABANDONED | {"DelayQAbandTime": 50},
    "short": {"CallsOffered": 1, "ShortCalls": 1},
    "abandoned soon after a menu": ABANDONED | {"DelayQAbandTime": 3},
    "abandoned in the menu": ABANDONED | {"CallsAbandVRU": 1},
    "abandoned ringing": ABANDONED | {"RouterCallsAbandToAgent": 1},
    "abandoned on hold": build_answered_figures(12),
    "requery": build_answered_figures(34, CallsRequeried=1),
    "requery with two requests": build_answered_figures(34, CallsRequeried=1),
    "requery without queue reporting": build_answered_figures(34, CallsRequeried=1),
    "greeting": build_answered_figures(11),
    "requery, then abandoned": ABANDONED | {"DelayQAbandTime": 40, "CallsRequeried": 1},
    "redirected": build_answered_figures(12, offers=2, CallsRONA=1),
    "warm transfer, consult on both": build_answered_figures(5),
    "blind transfer": build_answered_figures(5),
    "transfer abandoned in queue": build_answered_figures(
        5, offers=2, TotalCallsAband=1, DelayQAbandTime=30
    ),
    "transfer to an outside number": build_answered_figures(5),
    "consult": build_answered_figures(5),
    "conference": build_answered_figures(5),
    "switch queue": build_answered_figures(78),
    "routing error": {"CallsOffered": 1, "ErrorCount": 1},
    "released": {"CallsOffered": 1, "ReturnRelease": 1},
    "sent to a label": {"CallsOffered": 1, "CallsRoutedNonAgent": 1},
    "lost legs": {"CallsOffered": 1, "IncompleteCalls": 1},
    "reservation": {},
    "unknown codes": build_answered_figures(12),
    "task": build_answered_figures(12),
    "unrouted": {},
}


@pytest.mark.parametrize("flow", CALL_TYPE_FIGURES)
def test_call_type_figures(mart, flow):
    measures = {"OverflowOut", *(name for row in CALL_TYPE_FIGURES.values() for name in row)}
    condition = f"CallTypeID = {CALL_TYPE_IDS[flow]}"
    assert sum_nonzero(mart, "Call_Type_Interval", condition, measures) == CALL_TYPE_FIGURES[flow]


def test_routed_legs_are_one_interaction_and_unrouted_legs_are_separate(mart):
    counts = query_rows(
        mart,
        """SELECT INTERACTION_TYPE, MEDIA_SERVER_IXN_GUID LIKE 'cisco/0-%', COUNT(*)
           FROM INTERACTION_FACT JOIN INTERACTION_TYPE USING (INTERACTION_TYPE_KEY)
           GROUP BY ALL ORDER BY ALL""",
    )
    assert counts == [
        ("Inbound", False, len(FLOWS) - 2),
        ("Inbound", True, 1),
        ("Internal", True, 2),
        ("Outbound", True, 2),
    ]


def test_an_answered_call_is_offered_on_arrival_and_handled_in_the_next_interval(mart):
    assert query_rows(
        mart,
        """SELECT strftime(DateTime, '%H:%M'), CallsOffered, CallsAnswered, CallsHandled, HandleTime
           FROM Call_Type_Interval WHERE CallTypeID = 5001 ORDER BY 1""",
    ) == [("09:00", 1, 0, 0, 0), ("09:30", 0, 1, 1, 165)]
    assert query_rows(
        mart,
        """SELECT i.START_TS, IVR_PORT_DURATION, QUEUE_DURATION FROM INTERACTION_FACT i
           JOIN INTERACTION_RESOURCE_FACT USING (INTERACTION_ID)
           WHERE MEDIA_SERVER_IXN_GUID = 'cisco/155288-5001'""",
    ) == [(ARRIVAL, 20, 40)]


def test_a_requery_is_the_missed_call_of_its_agent_in_its_skill_group(mart):
    def sum_agent(agent):
        condition = f"SkillTargetID = {get_agent_id('requery', agent)}"
        return sum_nonzero(
            mart,
            "Agent_Skill_Group_Interval",
            f"{condition} AND SkillGroupSkillTargetID = {SKILL_GROUP}",
            ("RedirectNoAnsCalls", "RedirectNoAnsCallsTime", "CallsHandled", "HandledCallsTime"),
        )

    assert sum_agent(ANN) == {"RedirectNoAnsCalls": 1, "RedirectNoAnsCallsTime": 12}
    assert sum_agent(BOB) == {"CallsHandled": 1, "HandledCallsTime": 110}


AGENT_MEASURES = (
    *("ENGAGE_TIME", "HOLD_TIME", "WRAP_TIME", "TRANSFER_INIT_AGENT", "XFER_RECEIVED_ACCEPTED"),
    *("CONSULT_INITIATED", "CONSULT_RECEIVED_ACCEPTED", "CONSULT_RCV_ACC_WARM"),
    *("CONFERENCE_INITIATED", "CONFERENCE_RECEIVED_ACCEPTED"),
)


def sum_agents(mart, flow):
    measures = set(AGENT_MEASURES) & set(mart.catalog.tables["AG2_AGENT_DAY"].schema)
    return [
        sum_nonzero(mart, "AG2_AGENT_DAY", f"RESOURCE_KEY = {get_agent_id(flow, agent)}", measures)
        for agent in (ANN, BOB)
    ]


@pytest.mark.parametrize("flow", [name for name in FLOWS if name.startswith("warm")])
def test_a_warm_transfer_is_one_transfer_and_one_consult(mart, flow):
    ann, bob = sum_agents(mart, flow)
    assert ann == {"ENGAGE_TIME": 60, "HOLD_TIME": 25, "WRAP_TIME": 10} | {
        "TRANSFER_INIT_AGENT": 1,
        "CONSULT_INITIATED": 1,
    }
    assert bob == {"ENGAGE_TIME": 90, "WRAP_TIME": 20} | {
        "XFER_RECEIVED_ACCEPTED": 1,
        "CONSULT_RECEIVED_ACCEPTED": 1,
    }
    handle_times = query_rows(
        mart,
        f"""SELECT SUM(HandledCallsTime) FROM Agent_Skill_Group_Interval
            WHERE SkillTargetID // 10 = {CALL_TYPE_IDS[flow]} GROUP BY SkillTargetID ORDER BY 1""",
    )
    assert handle_times == [(95,), (110,)]
    call_seconds = query_value(
        mart,
        f"""SELECT TERMINATED_TS - CREATED_TS FROM GIDB_G_CALL
            WHERE CALLID = 'cisco/155288-{CALL_TYPE_IDS[flow]}'""",
    )
    assert call_seconds == 180


@pytest.mark.parametrize(
    ("flow", "ann", "bob"),
    [
        (
            "blind transfer",
            {"ENGAGE_TIME": 60, "TRANSFER_INIT_AGENT": 1},
            {"ENGAGE_TIME": 90, "XFER_RECEIVED_ACCEPTED": 1},
        ),
        ("transfer abandoned in queue", {"ENGAGE_TIME": 60, "TRANSFER_INIT_AGENT": 1}, {}),
        ("transfer to an outside number", {"ENGAGE_TIME": 60, "TRANSFER_INIT_AGENT": 1}, {}),
        (
            "consult",
            {"ENGAGE_TIME": 100, "HOLD_TIME": 25, "CONSULT_INITIATED": 1},
            {"CONSULT_RECEIVED_ACCEPTED": 1},
        ),
        (
            "conference",
            {"ENGAGE_TIME": 110, "HOLD_TIME": 25, "WRAP_TIME": 10}
            | {"CONSULT_INITIATED": 1, "CONFERENCE_INITIATED": 1},
            {"ENGAGE_TIME": 50, "CONSULT_RECEIVED_ACCEPTED": 1, "CONFERENCE_RECEIVED_ACCEPTED": 1},
        ),
        ("switch queue", {"ENGAGE_TIME": 365, "WRAP_TIME": 8}, {}),
        ("unknown codes", {"ENGAGE_TIME": 30}, {}),
        ("reservation", {}, {}),
        ("task", {"ENGAGE_TIME": 300, "WRAP_TIME": 5}, {}),
        ("unrouted", {"ENGAGE_TIME": 90}, {"ENGAGE_TIME": 110}),
    ],
)
def test_agent_figures(mart, flow, ann, bob):
    assert sum_agents(mart, flow) == [ann, bob]


def test_only_a_hang_up_on_hold_is_abandoned_on_hold(mart):
    sql = "SELECT SkillTargetID FROM Agent_Skill_Group_Interval WHERE AbandonHoldCalls > 0"
    assert query_rows(mart, sql) == [(get_agent_id("abandoned on hold", ANN),)]


def test_a_shift_is_one_session_whose_adjacent_not_ready_rows_are_joined(mart):
    def query_spans(table, column="NULL"):
        return query_rows(
            mart,
            f"""SELECT RESOURCE_KEY, (START_TS - {MIDNIGHT}) // 60, TOTAL_DURATION, {column}
                FROM {table} ORDER BY 1, 2""",
        )

    assert [row[:3] for row in query_spans("SM_RES_SESSION_FACT")] == [
        (SHIFT_AGENT, 480, 28800),
        # A login without a logout ends after max-state-duration.
        (FORGETFUL_AGENT, 60, 14400),
        (FORGETFUL_AGENT, 600, 3600),
        (LATE_AGENT, 540, 7200),
    ]
    assert query_spans(
        "SM_RES_STATE_REASON_FACT JOIN RESOURCE_STATE_REASON USING (RESOURCE_STATE_REASON_KEY)",
        "SOFTWARE_REASON_VALUE",
    ) == [(SHIFT_AGENT, 480, 300, "0"), (SHIFT_AGENT, 730, 1800, "Lunch")]
    condition, measures = f"SkillTargetID = {SHIFT_AGENT}", ("LoggedOnTime", "NotReadyTime")
    assert sum_nonzero(mart, "Agent_Interval", condition, measures) == {
        "LoggedOnTime": 28800,
        "NotReadyTime": 2100,
    }
    assert query_rows(mart, "SELECT ReasonCode, ReasonText FROM Reason_Code") == [(20, "Lunch")]


def test_the_site_sets_the_service_level_of_its_call_types(mart):
    """The requery waited 34 seconds, against the site's 35. The mart's default is 20."""
    condition = f"CallTypeID = {CALL_TYPE_IDS['requery']}"
    assert query_rows(
        mart,
        f"""SELECT SUM(ServiceLevelCalls), MIN(ServiceLevelType) FROM Call_Type_Interval
            WHERE {condition}""",
    ) == [(1, 2)]


def test_abandons_count_in_their_call_type_and_in_no_skill_group(mart):
    assert query_value(mart, "SELECT SUM(RouterCallsAbandQ) FROM Skill_Group_Interval") == 0
    assert sum_nonzero(
        mart,
        "AG2_QUEUE_DAY JOIN RESOURCE_ USING (RESOURCE_KEY)",
        "RESOURCE_NAME = 'abandoned'",
        ("ENTERED", "ABANDONED", "ACCEPTED"),
    ) == {"ENTERED": 1, "ABANDONED": 1}


def test_the_interval_tables_balance(mart):
    for table in interval_checks.BALANCE_COLUMNS:
        assert not interval_checks._check_call_balance(table, mart.lake.take_snapshot(), ALL_TIME)


def test_status_counts_unknown_codes_and_lists_what_is_unavailable(mart):
    status = invoke_cli(mart.home, "status")
    for text in (
        "unknown CallDisposition 99 in 1 rows",
        "unknown PeripheralCallType 77 in 1 rows",
        "unknown Event 9 in 1 rows",
        "unknown CallTypeID 5001 in 4 rows",
        "5 ignored",
        "abandons by skill group",
        "live state",
    ):
        assert text in status
    assert query_value(mart, "SELECT EnterpriseName FROM Call_Type WHERE CallTypeID = 5001") == (
        "Call type 5001"
    )
