"""Worked examples of the measures. Each lists every measure that is not 0, from its script."""

import pytest

from infomart_assets.model.core.descriptors import encode_outcome, encode_role
from infomart_assets.model.core.facts import OPEN_END_TS
from tests.support.aggregates import (
    OFFSET,
    RESOURCE_JOIN,
    assert_matches_engine,
    build_segments,
    parse_measures,
    query_measures,
    store_facts,
)
from tests.support.expected_measures import (
    AGENT,
    BUSINESS,
    QUEUE,
    SCORES,
)
from tests.support.marts import build_mart, create_mart, query_rows
from tests.support.scripted import CONSULT, T0, Idb
from tests.support.voice_flows import FLOWS

OF_CALL = "JOIN INTERACTION_FACT i USING (INTERACTION_ID)"


def build_idb():
    idb = Idb()
    for name in {key.split()[0] for key in (*AGENT, *QUEUE)} & FLOWS.keys():
        FLOWS[name][0](idb, name)
    idb.add_party(idb.add_inbound("impatient", 0, 5), "Q1", "waits 0", 5)
    queue = idb.add_party(idb.add_inbound("brief", 0, 13), "Q1", "waits 0", 5)
    idb.add_party("brief", "A", "rings 5, talks 8", 12, queue)
    for key, value in {"Revenue": " 120.9 ", "Satisfaction": "-3", "ServiceObjective": "7"}.items():
        idb.attach("brief", key, value, 1)
    idb.attach("two_step_transfer", "Revenue", "n/a", 1)
    idb.add_party(
        idb.add_inbound("queued_consult", 0, 60), "A", "rings 0, talks 1, holds 20, talks 40", 60
    )
    idb.add_party(
        idb.add_call("consult", CONSULT, 20, 40, "queued_consult"), "A", "dials 20, talks 24", 40
    )
    idb.add_party(
        "consult", "B", "rings 22, talks 24", 40, idb.add_party("consult", "Q2", "waits 20", 22)
    )
    idb.add_party(idb.add_inbound("clock_steps_back", 100, 200), "Phone", "rings 60, talks 63", 200)
    # From 10:28 in the queue and from 10:32 at C; then talk from 11:55 to 12:35 at D.
    queue = idb.add_party(idb.add_inbound("late", 5280, 5600), "Q2", "waits 5280", 5518)
    idb.add_party("late", "C", "rings 5518, talks 5520", 5600, queue)
    idb.add_party(idb.add_inbound("long", 10498, 12900), "D", "rings 10498, talks 10500", 12900)
    return idb


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    directory, options = tmp_path_factory.mktemp("calls"), {}
    for base, alias in (("AGENT", "irf"), ("QUEUE", "msf"), ("ID", "irf")):
        options[f"agg-hierarchy-CALL_{base}.based-on"] = base
        options[f"agg-hierarchy-CALL_{base}.key-INTERACTION_ID"] = f"{alias}.INTERACTION_ID"
    options["agg-gim-thld-QUEUE-ABN.queue:Q2"] = "3,9"
    return build_mart(directory / "mart", build_idb().write(directory / "idb.db"), options=options)


@pytest.mark.parametrize(
    ("base", "expected"), [("AGENT", AGENT), ("QUEUE", QUEUE), ("ID", BUSINESS)]
)
def test_each_call_gives_its_measures(calls, base, expected):
    by, joins = "i.MEDIA_SERVER_IXN_GUID", OF_CALL
    if base != "ID":
        by, joins = f"{by} || ' ' || r.RESOURCE_NAME", f"{OF_CALL} {RESOURCE_JOIN}"
    actual = query_measures(calls, f"AG2_CALL_{base}_YEAR", by, joins)
    assert {key: actual[key] for key in expected} == {
        key: parse_measures(expected[key]) for key in expected
    }
    assert query_measures(calls, f"AG2_{base}_DAY", "1") == query_measures(
        calls, f"AG2_CALL_{base}_DAY", "1"
    )


def test_each_hierarchy_places_a_call_in_its_own_period(calls):
    def get_periods(table, measure):
        actual = query_measures(calls, f"AG2_{table}_SUBHR", OFFSET, where=f"{OFFSET} >= 3600")
        return {offset: row[measure] for offset, row in actual.items() if measure in row}

    assert get_periods("QUEUE", "ACCEPTED") == {3600: 1}
    assert get_periods("ID", "ENGAGE_TIME") == {3600: 80, 9000: 2400}
    assert get_periods("AGENT", "ENGAGE_TIME") == {5400: 80, 9000: 2400}
    assert get_periods("I_AGENT", "ENGAGE_TIME") == {5400: 80, 9000: 300, 10800: 1800, 12600: 300}
    assert (
        get_periods("I_AGENT", "ENGAGE") == get_periods("I_AGENT", "ACCEPTED") == {5400: 1, 9000: 1}
    )


def test_no_wait_is_negative_when_a_clock_steps_back(calls):
    actual = query_measures(calls, "AG2_CALL_ID_DAY", "i.MEDIA_SERVER_IXN_GUID", OF_CALL)
    assert min(actual["clock_steps_back"].values()) > 0


def test_an_agents_interval_time(calls):
    actual = query_measures(calls, "AG2_I_AGENT_DAY", "r.RESOURCE_NAME", RESOURCE_JOIN)
    # B takes over twice after a consultation, and answers two calls that rang.
    assert actual["B"] == parse_measures(
        "OFFERED=4 ACCEPTED=4 ACCEPTED_EVENTUALLY=4 INVITE=2 INVITE_TIME=3 ENGAGE=4 ENGAGE_TIME=120"
        " CONSULT_RECEIVED_ENGAGE=2 CONSULT_RECEIVED_ENGAGE_TIME=32 CONSULT_RECEIVED_WRAP"
        " CONSULT_RECEIVED_WRAP_TIME=6 CONSULT_RCV_WARM_ENGAGE=2 CONSULT_RCV_WARM_ENGAGE_TIME=32"
    )
    durations = {
        name: actual["A"][name] for name in ("HOLD_TIME", "WRAP_TIME", "CONSULT_INITIATED_TIME")
    }
    assert durations == parse_measures("HOLD_TIME=90 WRAP_TIME=9 CONSULT_INITIATED_TIME=64")
    assert "Phone" not in actual


def test_an_agents_calls_are_split_by_the_queue_that_delivered_them(calls):
    sql = """SELECT q.RESOURCE_NAME, SUM(ENGAGE_TIME) FROM AG2_AGENT_QUEUE_DAY
             JOIN RESOURCE_ a ON a.RESOURCE_KEY = AGENT_RESOURCE_KEY
             JOIN RESOURCE_ q ON q.RESOURCE_KEY = QUEUE_RESOURCE_KEY
             WHERE a.RESOURCE_NAME IN ('C', 'D') GROUP BY 1"""
    assert dict(query_rows(calls, sql)) == {"Q2": 25 + 80, "NONE": 2400}


def test_histograms_use_each_queues_bounds_and_include_consults(calls):
    by = "r.RESOURCE_NAME || ' to ' || t.BOUND_2"
    joins = f"{RESOURCE_JOIN} JOIN TIME_RANGE t USING (TIME_RANGE_KEY)"
    assert query_measures(calls, "AG2_QUEUE_ABN_DAY", by, joins) == {
        "Q1 to 15": parse_measures("ABANDONED=2 ABANDONED_STI_1 ABANDONED_STI_3"),
        "Q2 to 9": parse_measures("ABANDONED ABANDONED_STI_3"),
    }
    # Answers after 4, 5, 6 and 240 s.
    assert query_measures(calls, "AG2_QUEUE_ACC_AGENT_DAY", by, joins)[
        "Q2 to 15"
    ] == parse_measures(
        "ACCEPTED_AGENT=4 ACCEPTED_AGENT_STI_1=2 ACCEPTED_AGENT_STI_2 ACCEPTED_AGENT_STI_9"
    )


def build_state(number, at, seconds, name, **columns):
    key = {"LoggedOnOnly": 1, "NotReady": 2, "Ready": 3, "AfterCallWork": 4, "Busy": 5}[name]
    ids = {"SM_RES_STATE_FACT_KEY": number, "SM_RES_STATE_REASON_FACT_KEY": number}
    return {**ids, "at": at, "TOTAL_DURATION": seconds, "RESOURCE_STATE_KEY": key, **columns}


def build_attempt(number, result, **columns):
    ids = {"CONTACT_ATTEMPT_FACT_KEY": number, "CALL_ATTEMPT_ID": f"try {number}"}
    return {**ids, "at": 1790, "CAMPAIGN_KEY": 9, "CALL_RESULT_KEY": result, **columns}


@pytest.fixture(scope="module")
def stated(tmp_path_factory):
    """A mart whose facts are inserted directly, for agent 7."""
    options = {
        "agg-feature.eServicesSM": "true",
        "agg-gim-thld-QUEUE-IXN.email": "20,0,0,0,0,0",
        "agg-gim-thld-QUEUE-IXN.tenant:102": "10,0,0,0,0,0",
        "agg-gim-thld-QUEUE-IXN.tenant:Second:email": "1,0,0,0,0,0",
        "agg-gim-thld-QUEUE-IXN.queue:O'Neil's a.B": "30,0,0,0,0,0",
    }
    mart = create_mart(tmp_path_factory.mktemp("stated") / "mart", options=options)
    completed = encode_role("RoutedTo") + encode_outcome("Completed")
    handled = {"RESOURCE_KEY": 7, "TECHNICAL_DESCRIPTOR_KEY": completed, "IRF_ANCHOR": 1}
    handled |= {"CUSTOMER_HANDLE_COUNT": 1, "CUSTOMER_TALK_COUNT": 1, "CUSTOMER_TALK_DURATION": 40}
    call, post = (
        {"INTERACTION_ID": number, "INTERACTION_RESOURCE_ID": number} for number in (1, 2)
    )
    call |= {"at": 1810, "INTERACTION_TYPE_KEY": 4}
    post |= {"at": 0, "MEDIA_TYPE_KEY": 2}
    preview = {"DIALING_MODE_KEY": 3, "RESOURCE_KEY": 7}
    store_facts(
        mart,
        TENANT=[{"TENANT_KEY": 101}, {"TENANT_KEY": 102, "TENANT_NAME": "Second"}],
        RESOURCE_=[
            {"RESOURCE_KEY": 7, "RESOURCE_TYPE_CODE": "AGENT"},
            {"RESOURCE_KEY": 8, "RESOURCE_TYPE_CODE": "QUEUE", "RESOURCE_NAME": "O'Neil's a.B"},
        ],
        RESOURCE_GROUP_COMBINATION=[
            {"GROUP_COMBINATION_KEY": combination, "GROUP_KEY": group}
            for combination, group in ((1, 11), (1, 12), (2, 12))
        ],
        SM_RES_STATE_FACT=[
            build_state(1, 0, 100, "LoggedOnOnly"),
            build_state(2, 100, 1700, "Ready"),
            build_state(3, 1800, 0, "NotReady"),
            build_state(4, 1800, 2000, "Busy"),
            build_state(5, 3800, 30, "AfterCallWork"),
            build_state(6, 3830, 1670, "NotReady", END_TS=OPEN_END_TS, ACTIVE_FLAG=1),
        ],
        SM_RES_STATE_REASON_FACT=[
            build_state(1, 3830, 1000, "NotReady", RESOURCE_STATE_REASON_KEY=1),
            build_state(2, 4830, 670, "NotReady", RESOURCE_STATE_REASON_KEY=2),
        ],
        CONTACT_ATTEMPT_FACT=[
            build_attempt(1, 33, CALLID="dialled", TOTAL_DURATION=70, RECORD_TYPE_KEY=5, **preview),
            build_attempt(2, 52, TOTAL_DURATION=4, **preview),
            build_attempt(3, 33, OVERDIAL_FLAG=1, RECORD_TYPE_KEY=6),
            build_attempt(4, 7, RECORD_TYPE_KEY=6),
            build_attempt(5, 6, RECORD_TYPE_KEY=5),
            *(build_attempt(code + 10, code) for code in (*range(8, 18), 21, 26, 51)),
        ],
        INTERACTION_FACT=[{**call, "MEDIA_SERVER_IXN_GUID": "dialled", "ANCHOR_ID": 1}, post],
        INTERACTION_RESOURCE_FACT=[
            {**call, **handled, "RESOURCE_GROUP_COMBINATION_KEY": 1},
            {**post, **handled, "RESOURCE_GROUP_COMBINATION_KEY": 2, "IRF_ANCHOR_TS": T0 + 4000},
        ],
        IRF_USER_DATA_GEN_1=[{**call, "GSW_CALL_ATTEMPT_GUID": "try 1"}],
        IRF_USER_DATA_KEYS=[{**post, "GEN_ES_KEY": 5}],
        USER_DATA_GEN_ESF=[{**post, "INFLUENCE": "70", "ACTIONABILITY": "2", "SENTIMENT": "-40"}],
        MEDIATION_SEGMENT_FACT=[
            *build_segments(0, RESOURCE_GROUP_COMBINATION_KEY=1),
            *build_segments(0, first_id=2, MEDIA_TYPE_KEY=2),
            *build_segments(0, first_id=3, TENANT_KEY=102),
            *build_segments(0, first_id=4, TENANT_KEY=102, MEDIA_TYPE_KEY=2),
            *build_segments(0, first_id=5, TENANT_KEY=102, MEDIA_TYPE_KEY=2, RESOURCE_KEY=8),
            *build_segments(
                1800, first_id=6, ACTIVE_FLAG=1, TECHNICAL_DESCRIPTOR_KEY=encode_role("Received")
            ),
        ],
    )
    return mart


def test_states_are_cut_at_period_edges_and_an_open_one_ends_at_the_watermark(stated):
    assert query_measures(stated, "AG2_I_SESS_STATE_SUBHR", OFFSET) == {
        0: parse_measures("ACTIVE_TIME=1800 READY READY_TIME=1700"),
        1800: parse_measures("ACTIVE_TIME=1800 NOT_READY BUSY BUSY_TIME=1800"),
        3600: parse_measures(
            "ACTIVE_TIME=1800 BUSY_TIME=200 WRAP WRAP_TIME=30 NOT_READY NOT_READY_TIME=1570"
        ),
        5400: parse_measures("ACTIVE_TIME=100 NOT_READY_TIME=100"),
    }
    by = f"{OFFSET} + RESOURCE_STATE_REASON_KEY"
    assert query_measures(stated, "AG2_I_STATE_RSN_SUBHR", by) == {
        3601: parse_measures("STATE_RSN STATE_RSN_TIME=1000"),
        3602: parse_measures("STATE_RSN STATE_RSN_TIME=570"),
        5402: parse_measures("STATE_RSN_TIME=100"),
    }


def test_campaigns(stated):
    assert query_measures(stated, "AG2_CAMPAIGN_DAY", "CAMPAIGN_KEY") == {
        9: parse_measures(
            "ATTEMPTS=18 ACCEPTED=2 NOT_ACCEPTED=16 CANCEL NO_ANSWER BUSY OVERDIAL SIT_DETECTED"
            " ANSWERING_MACHINE PORT_UNAVAILABLE SIT_INVALID_NUMBER SIT_VACANT SIT_OPER_INTERCEPT"
            " SIT_UNKNOWN SIT_NO_CIRCUIT SIT_REORDER FAXMODEM_DETECTED ABANDONED DIAL_DROPPED"
            " DO_NOT_CALL CALLBKS_COMPLETED CALLBKS_MISSED PER_CALLBKS_COMPLETED PER_CALLBKS_MISSED"
        )
    }
    assert query_measures(stated, "AG2_AGENT_CAMPAIGN_SUBHR", OFFSET, where="RESOURCE_KEY = 7") == {
        0: parse_measures("PREVIEW=2 PREVIEW_TIME=24"),
        1800: parse_measures("OFFERED ACCEPTED ENGAGE ENGAGE_TIME=40"),
    }


def test_a_member_counts_in_each_of_its_groups(stated):
    sql = "SELECT GROUP_KEY, SUM({}) FROM AG2_{}_GRP_MONTH GROUP BY 1"
    assert dict(query_rows(stated, sql.format("ENGAGE_TIME", "AGENT"))) == {11: 40, 12: 80}
    assert dict(query_rows(stated, sql.format("ENTERED", "QUEUE"))) == {11: 1, 12: 1, -2: 5}


def test_social_measures_and_an_offline_response(stated):
    flavor = "JOIN AGR_SET s USING (AGR_SET_KEY)"
    for name, suffix in (("AGENT", "OFFERED"), ("AGENT_GRP", "OFFERED"), ("ID", "ENTERED")):
        actual = query_measures(
            stated, f"AG2_{name}_DAY", "AGR_SET_NAME", flavor, "USER_DATA_KEY1 = 5"
        )
        offline = actual[f"H_{name}-DAY.Offline"]
        assert parse_measures(SCORES.format(suffix)).items() <= offline.items()
    assert (offline["RESPONSE_TIME"], offline.get("RESPONDED_THR")) == (4000, None)


def test_the_narrowest_threshold_wins(stated):
    sql = """SELECT TENANT_KEY, MEDIA_TYPE_KEY, RESOURCE_KEY, ABANDONED_SHORT, WAITING
             FROM AG2_QUEUE_SUBHR ORDER BY ALL"""
    assert query_rows(stated, sql) == [
        (101, 1, -1, 0, 0),
        (101, 1, -1, 0, 1),
        (101, 2, -1, 1, 0),
        (102, 1, -1, 1, 0),
        (102, 2, -1, 0, 0),
        (102, 2, 8, 1, 0),
    ]


def test_the_printed_sql_gives_these_rows_too(stated, tmp_path):
    assert_matches_engine(stated, directory=tmp_path)
