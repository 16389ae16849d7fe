"""Each flow scripts a chat or e-mail, and states its resource and segment facts."""

import pytest

from tests.support.marts import build_mart, query_rows
from tests.support.scripted import INTERNAL, OUTBOUND, T0, query_resource_facts, query_segments
from tests.support.scripted_media import ALL_SEGMENTS, OPEN_MEDIA, MediaIdb

FLOWS = {}
ANSWERED = "Queue Received/Diverted[AnsweredByAgent] 4"
NOW = 1000


def register_flow(resources, segments=()):
    def register_script(script):
        FLOWS[script.__name__] = (script, resources, list(segments))

    return register_script


def add_acceptance(idb, call, end):
    """Routes `call` for 5 s; agent A accepts the invitation after 3 s."""
    idb.add_routing(call, 0, 5)
    idb.add_agent_party(call, "A", "rings 5, talks 8", end)


def format_routed(prefix, talk, mediation=5):
    return f"{prefix} MEDIATION={mediation} RING=3 TALK={talk} CUSTOMER_RING=3 CUSTOMER_TALK={talk}"


def format_unrouted(prefix, talk):
    return f"{prefix} TALK={talk} CUSTOMER_TALK={talk}"


@register_flow([format_routed("A RoutedTo/Completed", 52)], [ANSWERED])
def chat_accepted(idb, call):
    add_acceptance(idb, idb.add_chat(call, 0, 60), 60)


@register_flow(
    [
        "A RoutedTo/Redirected[Revoked] MEDIATION=5 RING=20 CUSTOMER_RING=20",
        format_routed("B RoutedTo/Completed", 57),
    ],
    ["Queue Received/Diverted[Revoked] 4"],
)
def chat_invitation_expires(idb, call):
    idb.add_routing(idb.add_chat(call, 0, 90), 0, 5)
    idb.add_agent_party(call, "A", "rings 5", 25)
    idb.add_routing(call, 25, 30)
    idb.add_agent_party(call, "B", "rings 30, talks 33", 90)


@register_flow(
    [
        format_routed("A RoutedTo/Transferred", 25),
        "B ReceivedTransfer/Completed RING=3 TALK=57 CUSTOMER_RING=3 CUSTOMER_TALK=57",
    ],
    [ANSWERED],
)
def chat_transferred(idb, call):
    add_acceptance(idb, idb.add_chat(call, 0, 90), 33)
    idb.add_agent_party(call, "B", "rings 30, talks 33", 90)


@register_flow(
    [
        format_routed("A RoutedTo/Transferred", 17),
        format_routed("B ReceivedTransfer/Completed", 57),
    ],
    [ANSWERED],
)
def chat_transferred_through_a_queue(idb, call):
    add_acceptance(idb, idb.add_chat(call, 0, 90), 25)
    idb.add_routing(call, 25, 30, "Queue 2")
    idb.add_agent_party(call, "B", "rings 30, talks 33", 90)


@register_flow(
    [
        format_routed("A RoutedTo/Completed", 82),
        "B ReceivedTransfer/Redirected[Revoked] RING=10 CUSTOMER_RING=10",
    ],
    [ANSWERED],
)
def chat_transfer_declined(idb, call):
    add_acceptance(idb, idb.add_chat(call, 0, 90), 90)
    idb.add_agent_party(call, "B", "rings 30", 40)


@register_flow(
    [
        "A RoutedTo/Conferenced MEDIATION=5 RING=3 TALK=25 CONF_INIT_TALK=57"
        " CUSTOMER_RING=3 CUSTOMER_TALK=82",
        "B InConference/Completed CONF_JOIN_RING=3 CONF_JOIN_TALK=37"
        " CUSTOMER_RING=3 CUSTOMER_TALK=37",
    ],
    [ANSWERED],
)
def chat_conference(idb, call):
    add_acceptance(idb, idb.add_chat(call, 0, 90), 90)
    idb.add_agent_party(call, "B", "rings 30, talks 33", 70)


@register_flow(
    [
        format_routed("A RoutedTo/Completed", 82),
        "A InitiatedConsult/Completed CONS_INIT_TALK=30",
        "B ReceivedConsult/Completed CONS_RCV_RING=2 CONS_RCV_TALK=27",
    ],
    [ANSWERED],
)
def chat_consultation(idb, call):
    add_acceptance(idb, idb.add_chat(call, 0, 90), 90)
    consult = idb.add_chat(f"{call}+", 20, 50, INTERNAL, parent=call)
    idb.add_agent_party(consult, "A", "talks 20", 50)
    idb.add_agent_party(consult, "B", "rings 21, talks 23", 50)


@register_flow(
    ["Strategy Received/CustomerAbandoned[AbandonedWhileQueued] MEDIATION=30"],
    ["Queue Received/CustomerAbandoned[AbandonedWhileQueued] 29"],
)
def chat_abandoned(idb, call):
    idb.add_routing(idb.add_chat(call, 0, 30), 0, 30)


@register_flow(
    ["A RoutedTo/CustomerAbandoned[AbandonedWhileRinging] MEDIATION=5 RING=4 CUSTOMER_RING=4"],
    ["Queue Received/Diverted[AbandonedWhileRinging] 4"],
)
def chat_abandoned_while_inviting(idb, call):
    idb.add_routing(idb.add_chat(call, 0, 9), 0, 5)
    idb.add_agent_party(call, "A", "rings 5", 9)


@register_flow(
    [format_routed("A RoutedTo/Completed", 52)],
    [ANSWERED, "VQ1 Received/Diverted[AnsweredByAgent] 1"],
)
def chat_through_a_virtual_queue(idb, call):
    add_acceptance(idb, idb.add_chat(call, 0, 60), 60)
    idb.add_virtual_queue(call, "VQ1", 4, 5, target="A")


def add_reply(idb, call, reply, start, end, agent="A"):
    idb.add_email(reply, start, end + 2, OUTBOUND, parent=call)
    idb.add_agent_party(reply, agent, f"talks {start}", end)
    idb.add_routing(reply, end, end + 2, "Queue out")


@register_flow(
    [format_routed("A RoutedTo/Completed", 92), format_unrouted("A Initiated/Completed", 80)],
    [ANSWERED],
)
def email_with_reply(idb, call):
    add_acceptance(idb, idb.add_email(call, 0, 100), 100)
    idb.add_user_data(call, 0, G_FROM_ADDRESS="ann@example.com", G_SUBJECT="Bill")
    add_reply(idb, call, f"{call}+", 20, 100)


@register_flow(
    [format_routed("A RoutedTo/Completed", 92), format_unrouted("A Initiated/OutboundStopped", 10)],
    [ANSWERED],
)
def email_with_a_discarded_reply(idb, call):
    add_acceptance(idb, idb.add_email(call, 0, 100), 100)
    idb.add_agent_party(
        idb.add_email(f"{call}+", 20, 30, OUTBOUND, parent=call), "A", "talks 20", 30
    )
    idb.add_stop_reason(f"{call}+", 30, "Terminated")


@register_flow(
    [format_routed("A RoutedTo/Completed", 92), format_unrouted("A Initiated/Completed", 80)],
    [ANSWERED],
)
def email_thread(idb, call):
    add_acceptance(idb, idb.add_email(call, 0, 100), 100)
    add_reply(idb, call, f"{call}+", 20, 100)
    idb.add_agent_party(
        idb.add_email("thread 2", 200, 300, parent=f"{call}+"), "A", "talks 200", 300
    )
    add_reply(idb, "thread 2", "thread 3", 400, 450, "B")


@register_flow(
    [
        format_routed("A RoutedTo/Completed", 22),
        "A Puller/Completed MEDIATION=470 TALK=100 CUSTOMER_TALK=100",
    ],
    [ANSWERED],
)
def email_in_own_workbin(idb, call):
    add_acceptance(idb, idb.add_email(call, 0, 600), 30)
    idb.add_mediation(call, "Workbin", 30, 500, owner="A")
    idb.add_agent_party(call, "A", "talks 500", 600)


@register_flow(
    [
        format_routed("A RoutedTo/Transferred", 22),
        "B Puller/Completed MEDIATION=470 TALK=100 CUSTOMER_TALK=100",
    ],
    [ANSWERED],
)
def email_in_a_shared_workbin(idb, call):
    add_acceptance(idb, idb.add_email(call, 0, 600), 30)
    idb.add_mediation(call, "Workbin", 30, 500)
    idb.add_agent_party(call, "B", "talks 500", 600)


@register_flow([format_routed("A RoutedTo/Completed", 22)], [ANSWERED])
def email_placed_in_a_stop_queue(idb, call):
    add_acceptance(idb, idb.add_email(call, 0, None), 30)
    idb.add_mediation(call, "Queue done", 30, None)


@register_flow(["Strategy Received/Completed MEDIATION=5"], ["Queue Received/Completed 4"])
def email_answered_by_a_strategy(idb, call):
    idb.add_routing(idb.add_email(call, 0, 5), 0, 5)


@register_flow([f"Queue Received/None MEDIATION={NOW - 10}"], [f"Queue Received/None {NOW - 10}"])
def email_still_queued(idb, call):
    idb.add_mediation(idb.add_email(call, 10, None), "Queue", 10, None)


@register_flow([format_routed("A RoutedTo/None", NOW - 8)], [ANSWERED])
def chat_still_going(idb, call):
    add_acceptance(idb, idb.add_chat(call, 0, None), None)


@register_flow([format_routed("A RoutedTo/Completed", 92)], [ANSWERED])
def picked_up_at_the_same_agent(idb, call):
    add_acceptance(idb, idb.add_email(call, 0, 100), None)
    idb.add_agent_party(call, "A", "talks 70", 100, GSYS_DOMAIN=2)


@register_flow(
    [format_routed("A RoutedTo/Completed", 17, 80)], ["Queue Received/Diverted[AnsweredByAgent] 79"]
)
def picked_up_in_the_queue(idb, call):
    idb.add_mediation(idb.add_email(call, 0, 100), "Queue", 0, None)
    idb.add_routing(call, 70, 80)
    idb.add_agent_party(call, "A", "rings 80, talks 83", 100)


@register_flow([format_unrouted("A Received/Completed", 10)])
def open_medium(idb, call):
    idb.add_call(call, 2, 0, 10, MEDIATYPE=OPEN_MEDIA, GSYS_EXT_VCH1="sms")
    idb.add_user_data(call, 0, G_SUB_TYPE="InboundText")
    idb.add_agent_party(call, "A", "talks 0", 10)


@register_flow(
    [format_routed("A RoutedTo/Completed", 52), format_unrouted("B Initiated/Completed", 5)],
    [ANSWERED],
)
def parents_in_a_circle(idb, call):
    add_acceptance(idb, idb.add_email(call, 0, 60, parent=f"{call}+"), 60)
    idb.add_agent_party(
        idb.add_email(f"{call}+", 10, 15, OUTBOUND, parent=call), "B", "talks 10", 15
    )


@register_flow(["A RoutedTo/Completed MEDIATION=5 TALK=55 CUSTOMER_TALK=55"], [ANSWERED])
def clock_steps_back(idb, call):
    idb.add_routing(idb.add_chat(call, 0, 60), 0, 5)
    idb.add_agent_party(call, "A", "rings 5, talks 2, talks 2", 60)


@register_flow([])
def no_parties(idb, call):
    idb.add_email(call, 50, 40)


@pytest.fixture(scope="module")
def idb(tmp_path_factory):
    idb = MediaIdb()
    for name, (script, _, _) in FLOWS.items():
        script(idb, name)
    idb.add_inbound("the latest event", NOW, NOW)
    return idb.write(tmp_path_factory.mktemp("flows") / "idb.db")


@pytest.fixture(scope="module")
def mart(idb):
    options = {"gim-transformation.stop-ixn-queues": "Queue gone, Queue done"}
    return build_mart(idb.parent / "mart", idb, options=options)


@pytest.fixture(scope="module")
def facts(mart):
    return query_resource_facts(mart), query_segments(mart)


@pytest.mark.parametrize("name", FLOWS)
def test_flow(facts, name):
    assert (facts[0][name], facts[1][name]) == FLOWS[name][1:]


def test_a_thread_is_several_interactions_with_one_root(mart):
    sql = f"""SELECT MEDIA_SERVER_IXN_GUID, INTERACTION_SUBTYPE, END_TS - {T0}
              FROM INTERACTION_FACT JOIN INTERACTION_TYPE USING (INTERACTION_TYPE_KEY)
              WHERE MEDIA_SERVER_ROOT_IXN_GUID = 'email_thread' ORDER BY START_TS"""
    assert query_rows(mart, sql) == [
        ("email_thread", "InboundNew", 102),
        ("thread 2", "InboundCustomerReply", 300),
        ("thread 3", "OutboundReply", 452),
    ]


def test_anchor_flags_mark_the_firsts_of_a_thread(mart):
    sql = f"""SELECT INTERACTION_SUBTYPE, IRF_ANCHOR, IRF_ANCHOR_TS - {T0},
                     FIRST_ENGAGE_FOR_AGENT_IXN, FIRST_REPLY_FOR_AGENT_IXN,
                     FIRST_ENGAGE_FOR_AGENT_THRD, FIRST_REPLY_FOR_AGENT_THRD, FIRST_ENGAGE_THRD
              FROM INTERACTION_RESOURCE_FACT JOIN ANCHOR_FLAGS USING (ANCHOR_FLAGS_KEY)
              JOIN INTERACTION_TYPE USING (INTERACTION_TYPE_KEY)
              WHERE ORIGIN_CALLID LIKE '%thread%' ORDER BY START_TS"""
    assert query_rows(mart, sql) == [
        ("InboundNew", 1, 102, 1, 0, 1, 0, 1),
        ("OutboundReply", 0, None, 0, 1, 0, 1, 0),
        ("InboundCustomerReply", 1, None, 1, 0, 0, 0, 0),
        ("OutboundReply", 1, 452, 1, 1, 1, 1, 0),
    ]


def test_sender_and_subject_are_kept(mart):
    sql = "SELECT SOURCE_ADDRESS, SUBJECT FROM INTERACTION_FACT WHERE SUBJECT IS NOT NULL"
    assert query_rows(mart, sql) == [("ann@example.com", "Bill")]


def test_new_media_and_subtypes_join_their_dimensions(mart):
    sql = """SELECT MEDIA_NAME, MEDIA_NAME_CODE, IS_ONLINE, INTERACTION_TYPE,
                    INTERACTION_SUBTYPE_CODE
             FROM INTERACTION_FACT JOIN MEDIA_TYPE USING (MEDIA_TYPE_KEY)
             JOIN INTERACTION_TYPE USING (INTERACTION_TYPE_KEY) WHERE MEDIA_TYPE_KEY > 3"""
    assert query_rows(mart, sql) == [("sms", "SMS", 0, "Inbound", "INBOUNDTEXT")]


def test_only_a_chat_waits_online(mart):
    sql = """SELECT MEDIA_TYPE_KEY, ONLINE_DURATION FROM MEDIATION_SEGMENT_FACT
             WHERE ORIGIN_CALLID IN ('chat_accepted', 'email_with_reply') ORDER BY 1"""
    assert query_rows(mart, sql) == [(2, 0), (3, 4)]


def test_options_add_segments_and_turn_a_workbin_into_hold(idb):
    mart = build_mart(
        idb.parent / "options", idb, options={**ALL_SEGMENTS, "gim-etl.online-media": "SMS"}
    )
    resources, segments = query_resource_facts(mart), query_segments(mart)
    assert resources["email_in_own_workbin"] == [
        "A RoutedTo/Completed MEDIATION=5 RING=3 TALK=122 HOLD=470"
        " CUSTOMER_RING=3 CUSTOMER_TALK=122 CUSTOMER_HOLD=470"
    ]
    routed = [ANSWERED, "Strategy Received/Diverted[AnsweredByAgent] 1"]
    assert segments["email_in_a_shared_workbin"] == [
        *routed,
        "Workbin Received/Diverted[AnsweredByAgent] 470",
    ]
    assert segments["chat_transferred_through_a_queue"] == [
        *routed,
        "Queue 2 Received/Diverted[AnsweredByAgent] 4",
        routed[1],
    ]
    named = """SELECT WORKBIN_NAME FROM MEDIATION_SEGMENT_FACT JOIN WORKBIN USING (WORKBIN_KEY)
               WHERE WORKBIN_KEY > 0"""
    assert query_rows(mart, named) == [("Workbin",)]
    assert query_rows(mart, "SELECT IS_ONLINE FROM MEDIA_TYPE WHERE MEDIA_NAME = 'sms'") == [(1,)]
