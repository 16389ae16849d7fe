"""Worked examples of the measures that are 0 for typical calls."""

import pytest

from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.core.descriptors import encode_outcome, encode_role
from tests.support.agents import AgentIdb
from tests.support.aggregates import (
    OFFSET,
    RESOURCE_JOIN,
    assert_matches_engine,
    build_segments,
    parse_measures,
    query_measures,
    store_facts,
)
from tests.support.expected_measures import AGENT, BUSINESS, QUEUE, SCORES
from tests.support.marts import build_mart, create_mart, query_rows
from tests.support.scripted import CONSULT, OUTBOUND, T0

HOUR = 3600
PHASES = {"CONS_RCV_TALK": 12, "CONS_RCV_HOLD": 4, "CONS_RCV_ACW": 6}
SIMPLE = (
    "CONSULT_RECEIVED_ACCEPTED CONSULT_RECEIVED_ENGAGE_TIME=12 CONSULT_RECEIVED_HOLD"
    " CONSULT_RECEIVED_HOLD_TIME=4 CONSULT_RECEIVED_WRAP CONSULT_RECEIVED_WRAP_TIME=6"
)
WARM = (
    "CONSULT_RCV_ACC_WARM CONSULT_RCV_WARM_ENGAGE_TIME=12 CONSULT_RCV_WARM_HOLD"
    " CONSULT_RCV_WARM_HOLD_TIME=4 CONSULT_RCV_WARM_WRAP CONSULT_RCV_WARM_WRAP_TIME=6"
)
BUSY = (
    "RESPONSES WRAP WRAP_TIME=9 XFER_RECEIVED_ACCEPTED CONFERENCE_RECEIVED_ACCEPTED"
    " CONSULT_INITIATED CONSULT_INITIATED_TIME=8"
)
DISTRIBUTED = "CONSULT_ENTERED CONSULT_DISTRIBUTED CONSULT_DISTRIBUTED_TIME=10"
ANSWERED = (
    f"{DISTRIBUTED} CONSULT_ACCEPTED CONSULT_ACCEPTED_TIME=12"
    " CONSULT_ACCEPTED_THR CONSULT_ACCEPTED_AGENT"
    " CONSULT_ACCEPTED_AGENT_TIME=12 CONSULT_ACCEPTED_AGENT_THR"
)
# One hour each: a simple consultation, a warm one, and a transfer with further activity.
EXPECTED = {
    "AGENT": [
        f"{SIMPLE} CONSULT_RESPONSES",
        f"{WARM} OFFERED ACCEPTED RESPONSES",
        f"{BUSY} OFFERED ACCEPTED CONFERENCE_INITIATED=2 FOCUS=3 FOCUS_TIME=25",
    ],
    "ID": [SIMPLE, f"{WARM} RESPONSES", f"{BUSY} CONFERENCE_INIT_AGENT=2"],
    "I_AGENT": [
        SIMPLE.replace("ACCEPTED", "ENGAGE"),
        f"{WARM.replace('ACC_WARM', 'WARM_ENGAGE')} OFFERED ACCEPTED_EVENTUALLY",
        "OFFERED ACCEPTED_EVENTUALLY",
    ],
}
SEGMENTS = [
    # The segment's role, outcome, target and expected measures. Each waited for 10 s.
    ("ReceivedConsult", ("Diverted", "AnsweredByAgent"), 1, f"{ANSWERED} {SIMPLE}"),
    ("ReceivedConsult", ("Diverted", "AnsweredByAgent"), 2, f"{ANSWERED} {WARM}"),
    (
        "Received",
        ("Diverted",),
        3,
        "ENTERED DISTRIBUTED_ DISTRIBUTED_TIME=10 DISTRIBUTED_TIME_MAX=10 WRAP WRAP_TIME=9"
        " CONFERENCE_INIT_AGENT=2",
    ),
    ("Received", ("None",), None, "ENTERED WAITING"),
    ("Received", ("AbnormalStop",), None, "ENTERED STOPPED"),
    (
        "Received",
        ("Cleared", "StuckCall"),
        None,
        "ENTERED CLEARED CLEARED_TIME=10 CLEARED_TIME_MAX=10 CLEARED_STUCK",
    ),
    ("ReceivedConsult", ("None",), None, "CONSULT_ENTERED CONSULT_WAITING"),
    ("ReceivedConsult", ("Completed",), None, "CONSULT_ENTERED CONSULT_STOPPED"),
    (
        "ReceivedConsult",
        ("Cleared", "StuckCall"),
        None,
        "CONSULT_ENTERED CONSULT_CLEARED CONSULT_CLEARED_TIME=10 CONSULT_CLEARED_STUCK",
    ),
    (
        "ReceivedConsult",
        ("Abandoned",),
        None,
        "CONSULT_ENTERED CONSULT_ABANDONED CONSULT_ABANDONED_TIME=10 CONSULT_ABANDONED_SHORT"
        " CONSULT_ABANDONED_SHORT_TIME=10",
    ),
    (
        "ReceivedConsult",
        ("Diverted", "AbandonedWhileRinging"),
        None,
        f"{DISTRIBUTED} CONSULT_ABANDONED_INVITE CONSULT_ABANDONED_INVITE_TIME=10",
    ),
    ("ReceivedConsult", ("Diverted", "RouteOnNoAnswer"), None, f"{DISTRIBUTED} CONSULT_REDIRECTED"),
    ("ReceivedConsult", ("Diverted", "RoutedToOther"), None, f"{DISTRIBUTED} CONSULT_ROUTED_OTHER"),
]


def build_resource_fact(number, role_name, **phases):
    ids = {"INTERACTION_ID": number, "INTERACTION_RESOURCE_ID": number, "RESOURCE_KEY": 7}
    descriptor = encode_role(role_name) + encode_outcome("Completed")
    row = {**ids, "at": (number - 1) * HOUR, "TECHNICAL_DESCRIPTOR_KEY": descriptor}
    for phase, seconds in phases.items():
        row |= {f"{phase}_COUNT": 1, f"{phase}_DURATION": seconds}
    return row


@pytest.fixture(scope="module")
def stated(tmp_path_factory):
    options = {"agg-gim-thld-QUEUE-IXN.default": "5,15,15,10,15,15"}
    mart = create_mart(tmp_path_factory.mktemp("rare") / "mart", options=options)
    handled = {"CUSTOMER_HANDLE_COUNT": 1}
    consults = [
        build_resource_fact(number, "ReceivedConsult", CONS_RCV_RING=2, **PHASES)
        for number in (1, 2)
    ]
    phases = {"CUSTOMER_ACW": 9, "CONF_JOIN_TALK": 5, "CONS_INIT_TALK": 8, "FOCUS_TIME": 25}
    busy = build_resource_fact(3, "ReceivedTransfer", **phases)
    busy |= {"CONFERENCE_INITIATED_COUNT": 2, "FOCUS_TIME_COUNT": 3}
    store_facts(
        mart,
        RESOURCE_=[{"RESOURCE_KEY": 7, "RESOURCE_TYPE_CODE": "AGENT"}],
        INTERACTION_RESOURCE_FACT=[consults[0], consults[1] | handled, busy | handled],
        IXN_RESOURCE_STATE_FACT=[
            {
                **fact,
                "IXN_RESOURCE_STATE_FACT_KEY": fact["at"] + seconds,
                "INTERACTION_RESOURCE_SDT_KEY": T0 + fact["at"],
                "PHASE": phase,
                "TOTAL_DURATION": seconds,
            }
            for fact in consults
            for phase, seconds in PHASES.items()
        ],
        MEDIATION_SEGMENT_FACT=[
            build_segments(
                index * HOUR,
                first_id=index + 10,
                TECHNICAL_DESCRIPTOR_KEY=encode_role(role_name) + encode_outcome(*end),
                ACTIVE_FLAG=int(end == ("None",)),
                TARGET_IXN_RESOURCE_ID=target,
                TARGET_IXN_RESOURCE_SDT_KEY=T0 + index * HOUR,
            )[0]
            for index, (role_name, end, target, _) in enumerate(SEGMENTS)
        ],
    )
    return mart


@pytest.mark.parametrize(
    ("name", "expected"), [*EXPECTED.items(), ("QUEUE", [segment[-1] for segment in SEGMENTS])]
)
def test_each_fact_gives_its_measures(stated, name, expected):
    actual = query_measures(stated, f"AG2_{name}_HOUR", OFFSET)
    assert actual == {index * HOUR: parse_measures(text) for index, text in enumerate(expected)}


def test_every_measure_of_the_main_hierarchies_has_an_example(stated):
    examples = {
        "AGENT": [*AGENT.values(), *EXPECTED["AGENT"], SCORES.format("OFFERED")],
        "ID": [*BUSINESS.values(), *EXPECTED["ID"], SCORES.format("ENTERED")],
        "QUEUE": [*QUEUE.values(), *(segment[-1] for segment in SEGMENTS)],
    }
    for hierarchy in (
        hierarchy for hierarchy in list_hierarchies(stated.options) if hierarchy.name in examples
    ):
        covered = parse_measures(" ".join(examples[hierarchy.name]))
        assert [measure.name for measure in hierarchy.measures if measure.name not in covered] == []


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    idb = AgentIdb()
    # D takes a call and makes one in wrap-up, does the same while not ready, then takes one more.
    idb.add_login("D", 0, 4000, "ready 0, wrap 100, notready 1000, ready 3000", device=504)
    for start, end in ((110, 150), (1790, 1830), (3100, 3140)):
        script = f"rings {start}, talks {start + 3}, holds {start + 30}"
        idb.add_party(idb.add_inbound(f"in {start}", start, end), "D", script, end)
    for start, script in ((200, "dials 200, talks 205"), (2000, "dials 2000")):
        call = idb.add_call(f"out {start}", OUTBOUND, start, start + 20)
        idb.add_party(call, "D", script, start + 20)
        idb.add_party(call, "555", script.replace("dials", "rings"), start + 20)

    # A misses a call. B answers it, consults Q2 twice (first unanswered), and transfers it.
    call = idb.add_inbound("passed on", 7200, 7400)
    queue = idb.add_party(call, "Q1", "waits 7200", 7205)
    missed = idb.add_party(call, "A", "rings 7205", 7215, queue)
    script = "rings 7215, talks 7217, holds 7230, talks 7240, holds 7250, talks 7280"
    b = idb.add_party(call, "B", script, 7300, missed)
    idb.add_party(idb.add_call("in vain", CONSULT, 7230, 7240, call), "B", "dials 7230", 7240)
    idb.add_party("in vain", "Q2", "waits 7230", 7240)
    idb.add_party(
        idb.add_call("helped", CONSULT, 7250, 7280, call), "B", "dials 7250, talks 7255", 7280
    )
    idb.add_party(
        "helped",
        "C",
        "rings 7252, talks 7255",
        7280,
        idb.add_party("helped", "Q2", "waits 7250", 7252),
    )
    idb.add_party(
        call, "A", "rings 7310, talks 7312", 7400, idb.add_party(call, "Q1", "waits 7300", 7310, b)
    )
    directory = tmp_path_factory.mktemp("scripted")
    return build_mart(directory / "mart", idb.write(directory / "idb.db"))


def test_calls_in_wrap_up_or_while_not_ready(scripted, tmp_path):
    actual = query_measures(
        scripted, "AG2_I_SESS_STATE_SUBHR", OFFSET, RESOURCE_JOIN, "RESOURCE_NAME = 'D'"
    )
    calls = {
        offset: {k: v for k, v in row.items() if "_IN" in k or "_OUT" in k}
        for offset, row in actual.items()
    }
    assert calls == {
        0: parse_measures(
            "WRAP_IN WRAP_IN_TIME=37 WRAP_OUT WRAP_OUT_TIME=20 NOT_READY_IN NOT_READY_IN_TIME=7"
        ),
        1800: parse_measures("NOT_READY_IN_TIME=30 NOT_READY_OUT NOT_READY_OUT_TIME=20"),
        3600: {},
    }
    assert_matches_engine(scripted, directory=tmp_path)


def test_consultations_are_no_customers_visits_or_abandons(scripted):
    def sum_measures(name, *measures):
        sums = ", ".join(f"SUM({measure})" for measure in measures)
        return query_rows(scripted, f"SELECT {sums} FROM AG2_{name}_HOUR a WHERE {OFFSET} = 7200")[
            0
        ]

    assert sum_measures("ID", "ENTERED", "ABANDONED") == (1, 0)
    assert sum_measures(
        "QUEUE", "ENTERED", "CONSULT_ENTERED", "ABANDONED", "CONSULT_ABANDONED"
    ) == (
        2,
        2,
        0,
        1,
    )
    assert sum_measures("AGENT", "ACCEPTED", "CONSULT_RECEIVED_ACCEPTED", "NOTACCEPTED") == (
        2,
        1,
        1,
    )
