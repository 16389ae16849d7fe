"""Each flow scripts a call and states its expected resource and segment facts."""

from tests.support.scripted import (
    CONSULT,
    INTERNAL,
    OUTBOUND,
)

FLOWS = {}
ANSWERED = "Q1 Received/Diverted[AnsweredByAgent] 5"


def register_flow(resources, segments=()):
    def register_script(script):
        FLOWS[script.__name__] = (script, resources, list(segments))

    return register_script


def add_answer(idb, call, end, later_states=""):
    """The call waits 5 s in Q1 and rings 3 s at A."""
    return idb.add_party(
        call, "A", f"rings 5, talks 8{later_states}", end, idb.add_party(call, "Q1", "waits 0", 5)
    )


def add_consultation(idb, call, merged):
    """A consults B from 20 to 40; B answers at 24."""
    consult = idb.add_call(f"{call}+", CONSULT, 20, 40, call, call if merged else None)
    idb.add_party(consult, "A", "dials 20, talks 24", 40)
    return idb.add_party(consult, "B", "rings 20, talks 24", 40)


@register_flow(
    [
        "A DivertedTo/Completed MEDIATION=5 RING=3 TALK=52 AFTER_CALL_WORK=9"
        " CUSTOMER_RING=3 CUSTOMER_TALK=52 CUSTOMER_ACW=9"
    ],
    [ANSWERED],
)
def answered_from_a_queue(idb, call):
    idb.add_wrap_up("A", add_answer(idb, idb.add_inbound(call, 0, 60), 60), 60, 69)


@register_flow(
    ["A RoutedTo/Completed MEDIATION=7 RING=1 TALK=12 CUSTOMER_RING=1 CUSTOMER_TALK=12"],
    ["VQ1 Received/Diverted[AnsweredByAgent] 6"],
)
def routed_through_a_virtual_queue(idb, call):
    router = idb.add_party(idb.add_inbound(call, 0, 20), "RP", "waits 0", 7)
    idb.add_virtual_queue(call, "VQ1", 1, 7, target="A")
    idb.add_party(call, "A", "rings 7, talks 8", 20, router)


@register_flow(["A Received/Completed RING=4 TALK=16 CUSTOMER_RING=4 CUSTOMER_TALK=16"])
def direct(idb, call):
    idb.add_party(idb.add_inbound(call, 0, 20), "A", "rings 0, talks 4", 20)


@register_flow(
    ["Q1 Received/CustomerAbandoned[AbandonedWhileQueued] MEDIATION=30"],
    ["Q1 Received/CustomerAbandoned[AbandonedWhileQueued] 30"],
)
def abandoned_in_a_queue(idb, call):
    idb.add_party(idb.add_inbound(call, 0, 30), "Q1", "waits 0", 30)


@register_flow(
    ["RP Received/CustomerAbandoned[AbandonedWhileQueued] MEDIATION=30"],
    [
        "VQ1 Received/CustomerAbandoned[AbandonedWhileQueued] 30",
        "VQ2 Received/CustomerAbandoned[AbandonedWhileQueued] 20",
    ],
)
def abandoned_in_parallel_virtual_queues_while_music_plays(idb, call):
    router = idb.add_party(idb.add_inbound(call, 0, 30), "RP", "waits 0", 30)
    idb.add_party(call, "IVR", "talks 2", 30, router)
    idb.add_virtual_queue(call, "VQ1", 0, 30, status=1, cause=2)
    idb.add_virtual_queue(call, "VQ2", 10, 30, status=1, cause=2)


@register_flow(
    ["A DivertedTo/CustomerAbandoned[AbandonedWhileRinging] MEDIATION=5 RING=7 CUSTOMER_RING=7"],
    ["Q1 Received/Diverted[AbandonedWhileRinging] 5"],
)
def abandoned_while_ringing(idb, call):
    idb.add_party(
        call, "A", "rings 5", 12, idb.add_party(idb.add_inbound(call, 0, 12), "Q1", "waits 0", 5)
    )


@register_flow(
    [
        "A DivertedTo/CustomerAbandoned[AbandonedFromHold] MEDIATION=5 RING=3 TALK=12 HOLD=40"
        " CUSTOMER_RING=3 CUSTOMER_TALK=12 CUSTOMER_HOLD=40"
    ],
    [ANSWERED],
)
def customer_leaves_on_hold(idb, call):
    add_answer(idb, idb.add_inbound(call, 0, 60), 60, ", holds 20")


@register_flow(
    [
        "A DivertedTo/Redirected[RouteOnNoAnswer] MEDIATION=5 RING=10 CUSTOMER_RING=10",
        "B DivertedTo/Completed MEDIATION=2 RING=1 TALK=32 CUSTOMER_RING=1 CUSTOMER_TALK=32",
    ],
    ["Q1 Received/Diverted[RouteOnNoAnswer] 5", "Q1 Received/Diverted[AnsweredByAgent] 2"],
)
def no_answer_then_rerouted(idb, call):
    a = idb.add_party(
        call, "A", "rings 5", 15, idb.add_party(idb.add_inbound(call, 0, 50), "Q1", "waits 0", 5)
    )
    idb.add_party(call, "B", "rings 17, talks 18", 50, idb.add_party(call, "Q1", "waits 15", 17, a))


@register_flow(
    ["A RoutedTo/Completed MEDIATION=7 RING=1 TALK=12 CUSTOMER_RING=1 CUSTOMER_TALK=12"],
    ["VQ1 Received/Cleared[RoutedFromAnotherVQ] 7", "VQ2 Received/Diverted[AnsweredByAgent] 4"],
)
def parallel_virtual_queues_without_extended_results(idb, call):
    router = idb.add_party(idb.add_inbound(call, 0, 20), "RP", "waits 0", 7)
    idb.add_virtual_queue(call, "VQ1", 0, 7)
    idb.add_virtual_queue(call, "VQ2", 3, 7, target="A")
    idb.add_party(call, "A", "rings 7, talks 8", 20, router)


@register_flow(
    ["A DivertedTo/Completed MEDIATION=25 RING=1 TALK=14 CUSTOMER_RING=1 CUSTOMER_TALK=14"],
    ["Q1 Received/Diverted[RoutedToOther] 20", "Q2 Received/Diverted[AnsweredByAgent] 5"],
)
def overflow_with_parents_left_empty(idb, call):
    idb.add_party(idb.add_inbound(call, 0, 40), "Q1", "waits 0", 20)
    idb.add_party(call, "Q2", "waits 20", 25)
    idb.add_party(call, "A", "rings 25, talks 26", 40)


@register_flow(
    ["Q1 Received/Diverted[RoutedToOther] MEDIATION=9"], ["Q1 Received/Diverted[RoutedToOther] 9"]
)
def routed_to_an_outside_number(idb, call):
    queue = idb.add_party(idb.add_inbound(call, 0, 90), "Q1", "waits 0", 9)
    idb.add_party(call, "777", "rings 9, talks 12", 90, queue)


@register_flow(
    ["B DivertedTo/Completed MEDIATION=5 RING=4 TALK=21 CUSTOMER_RING=4 CUSTOMER_TALK=21"],
    [ANSWERED],
)
def hunt_group_rings_in_parallel(idb, call):
    queue = idb.add_party(idb.add_inbound(call, 0, 30), "Q1", "waits 0", 5)
    idb.add_party(call, "A", "rings 5", 9, queue)
    idb.add_party(call, "B", "rings 5, talks 9", 30, queue)
    idb.add_party(call, "C", "rings 5", 9, queue)


@register_flow(
    [
        "A Initiated/Completed DIAL=4 TALK=26 CUSTOMER_DIAL=4 CUSTOMER_TALK=26",
        "B Received/Completed RING=4 TALK=26 CUSTOMER_RING=4 CUSTOMER_TALK=26",
    ]
)
def internal_direct(idb, call):
    idb.add_party(idb.add_call(call, INTERNAL, 0, 30), "A", "dials 0, talks 4", 30)
    idb.add_party(call, "B", "rings 0, talks 4", 30)


@register_flow(
    [
        "A Initiated/Completed DIAL=8 TALK=22 CUSTOMER_DIAL=8 CUSTOMER_TALK=22",
        "B DivertedTo/Completed MEDIATION=5 RING=3 TALK=22 CUSTOMER_RING=3 CUSTOMER_TALK=22",
    ],
    [ANSWERED],
)
def internal_through_a_queue(idb, call):
    idb.add_party(idb.add_call(call, INTERNAL, 0, 30), "A", "dials 0, talks 8", 30)
    idb.add_party(call, "B", "rings 5, talks 8", 30, idb.add_party(call, "Q1", "waits 0", 5))


@register_flow(
    [
        "A DivertedTo/Transferred MEDIATION=5 RING=3 TALK=12 HOLD=2"
        " CUSTOMER_RING=3 CUSTOMER_TALK=12 CUSTOMER_HOLD=2",
        "A InitiatedConsult/Transferred CONS_INIT_DIAL=2",
        "B ReceivedTransfer/Completed MEDIATION=10 RING=2 TALK=28 CUSTOMER_RING=2 CUSTOMER_TALK=28",
    ],
    [ANSWERED, "Q2 Received/Diverted[AnsweredByAgent] 10"],
)
def mute_transfer_to_a_queue(idb, call):
    a = add_answer(idb, idb.add_inbound(call, 0, 60), 22, ", holds 20")
    consult = idb.add_call(f"{call}+", CONSULT, 20, 22, call, call)
    idb.add_party(consult, "A", "dials 20", 22)
    queue = idb.add_party(
        call, "Q2", "waits 22", 30, a, idb.add_party(consult, "Q2", "waits 20", 22)
    )
    idb.add_party(call, "B", "rings 30, talks 32", 60, queue)


@register_flow(
    [
        "A DivertedTo/Transferred MEDIATION=5 RING=3 TALK=12 CUSTOMER_RING=3 CUSTOMER_TALK=12",
        "B ReceivedTransfer/Transferred RING=2 TALK=8 CUSTOMER_RING=2 CUSTOMER_TALK=8",
        "C ReceivedTransfer/Completed MEDIATION=4 RING=1 TALK=25 CUSTOMER_RING=1 CUSTOMER_TALK=25",
    ],
    [ANSWERED, "Q2 Received/Diverted[AnsweredByAgent] 4"],
)
def single_step_transfer_of_a_transfer(idb, call):
    b = idb.add_party(
        call, "B", "rings 20, talks 22", 30, add_answer(idb, idb.add_inbound(call, 0, 60), 20)
    )
    idb.add_party(call, "C", "rings 34, talks 35", 60, idb.add_party(call, "Q2", "waits 30", 34, b))


@register_flow(
    [
        "A DivertedTo/Completed MEDIATION=5 RING=3 TALK=32 HOLD=20"
        " CUSTOMER_RING=3 CUSTOMER_TALK=32 CUSTOMER_HOLD=20",
        "A InitiatedConsult/Completed CONS_INIT_DIAL=4 CONS_INIT_TALK=16",
        "B ReceivedConsult/Completed CONS_RCV_RING=4 CONS_RCV_TALK=16 CONS_RCV_ACW=6",
    ],
    [ANSWERED],
)
def consult_then_retrieve(idb, call):
    add_answer(idb, idb.add_inbound(call, 0, 60), 60, ", holds 20, talks 40")
    idb.add_wrap_up("B", add_consultation(idb, call, merged=False), 40, 46)


@register_flow(
    [
        "A DivertedTo/Completed MEDIATION=5 RING=3 TALK=42 HOLD=10"
        " CUSTOMER_RING=3 CUSTOMER_TALK=42 CUSTOMER_HOLD=10",
        "A InitiatedConsult/Abandoned CONS_INIT_DIAL=10",
        "Q2 ReceivedConsult/Abandoned MEDIATION=10",
    ],
    [ANSWERED, "Q2 ReceivedConsult/Abandoned 10"],
)
def consult_given_up_in_a_queue(idb, call):
    add_answer(idb, idb.add_inbound(call, 0, 60), 60, ", holds 20, talks 30")
    consult = idb.add_call(f"{call}+", CONSULT, 20, 30, call)
    idb.add_party(consult, "A", "dials 20", 30)
    idb.add_party(consult, "Q2", "waits 20", 30)


TWO_STEP = [
    "A DivertedTo/Transferred MEDIATION=5 RING=3 TALK=12 HOLD=20"
    " CUSTOMER_RING=3 CUSTOMER_TALK=12 CUSTOMER_HOLD=20",
    "A InitiatedConsult/Transferred CONS_INIT_DIAL=4 CONS_INIT_TALK=16",
    "B ReceivedConsult/Completed CONS_RCV_RING=4 CONS_RCV_TALK=16 POST_CONS_XFER_TALK=50"
    " CUSTOMER_TALK=50",
]


@register_flow(TWO_STEP, [ANSWERED])
def two_step_transfer(idb, call):
    a = add_answer(idb, idb.add_inbound(call, 0, 90), 40, ", holds 20")
    idb.add_party(call, "B", "talks 40", 90, a, continues=add_consultation(idb, call, merged=True))


@register_flow(TWO_STEP, [ANSWERED])
def two_step_transfer_in_which_the_consultation_survives(idb, call):
    consult = f"{call}+"
    customer = idb.add_party(
        idb.add_call(call, 2, 0, 40, merged_into=consult), "555", "talks 0", 40
    )
    add_answer(idb, call, 40, ", holds 20")
    idb.add_party(idb.add_call(consult, CONSULT, 20, 90, call), "A", "dials 20, talks 24", 40)
    idb.add_party(consult, "B", "rings 20, talks 24", 90)
    idb.add_party(consult, "555", "talks 40", 90, continues=customer)


@register_flow(
    [
        "A DivertedTo/Conferenced MEDIATION=5 RING=3 TALK=12 HOLD=20 CONF_INIT_TALK=30"
        " AGENT_TO_AGENT_CONS=20 CUSTOMER_RING=3 CUSTOMER_TALK=42 CUSTOMER_HOLD=20",
        "A InitiatedConsult/Conferenced CONS_INIT_DIAL=4 CONS_INIT_TALK=16",
        "B ReceivedConsult/Completed CONS_RCV_RING=4 CONS_RCV_TALK=16 CONF_JOIN_TALK=30"
        " AGENT_TO_AGENT_CONS=20 CUSTOMER_TALK=30",
    ],
    [ANSWERED],
)
def conference_that_outlasts_the_customer(idb, call):
    idb.add_party(idb.add_call(call, 2, 0, 90), "555", "talks 0", 70)
    a = add_answer(idb, call, 90, ", holds 20, talks 40")
    idb.add_party(call, "B", "talks 40", 90, a, continues=add_consultation(idb, call, merged=True))


@register_flow(
    [
        "A DivertedTo/Conferenced MEDIATION=5 RING=3 TALK=15 CONF_INIT_TALK=67"
        " CUSTOMER_RING=3 CUSTOMER_TALK=82",
        "B InConference/Completed CONF_JOIN_RING=3 CONF_JOIN_TALK=47 CONF_JOIN_HOLD=20"
        " CUSTOMER_RING=3 CUSTOMER_TALK=47 CUSTOMER_HOLD=20",
        "B InitiatedConsult/Completed CONS_INIT_DIAL=2 CONS_INIT_TALK=18",
        "C ReceivedConsult/Completed CONS_RCV_RING=2 CONS_RCV_TALK=18",
    ],
    [ANSWERED],
)
def consult_within_a_single_step_conference(idb, call):
    a = add_answer(idb, idb.add_inbound(call, 0, 90), 90)
    idb.add_party(call, "B", "rings 20, talks 23, holds 40, talks 60", 90, a)
    consult = idb.add_call(f"{call}+", CONSULT, 40, 60, call)
    idb.add_party(consult, "B", "dials 40, talks 42", 60)
    idb.add_party(consult, "C", "rings 40, talks 42", 60)


@register_flow(["A Initiated/Completed DIAL=6 TALK=24 CUSTOMER_DIAL=6 CUSTOMER_TALK=24"])
def outbound(idb, call):
    idb.add_party(idb.add_call(call, OUTBOUND, 0, 30), "A", "dials 0, talks 6", 30)
    idb.add_party(call, "555", "rings 0, talks 6", 30)


@register_flow(["A Initiated/Abandoned DIAL=20 CUSTOMER_DIAL=20"])
def outbound_unanswered(idb, call):
    idb.add_party(idb.add_call(call, OUTBOUND, 0, 20), "A", "dials 0", 20)
    idb.add_party(call, "555", "rings 0", 20)


@register_flow(["A Initiated/DestinationBusy DIAL=5 CUSTOMER_DIAL=5"])
def outbound_busy(idb, call):
    idb.add_party(idb.add_call(call, OUTBOUND, 0, 5), "A", "dials 0", 5)
    idb.add_party(call, "555", "fails 1", 5)


@register_flow(
    [
        "IVR Received/Transferred TALK=30 CUSTOMER_TALK=30",
        "A ReceivedTransfer/Completed MEDIATION=5 RING=1 TALK=24 CUSTOMER_RING=1 CUSTOMER_TALK=24",
    ],
    [ANSWERED],
)
def self_service_then_an_agent(idb, call):
    ivr = idb.add_party(idb.add_inbound(call, 0, 60), "IVR", "talks 0", 30)
    idb.attach(call, "IPurpose", "1", 3, ivr)
    idb.add_party(
        call, "A", "rings 35, talks 36", 60, idb.add_party(call, "Q1", "waits 30", 35, ivr)
    )


@register_flow(
    ["Phone DivertedTo/Completed MEDIATION=35 RING=1 TALK=24 CUSTOMER_RING=1 CUSTOMER_TALK=24"],
    ["Q1 Received/Diverted[AnsweredByOther] 5"],
)
def menu_then_a_phone_without_an_agent(idb, call):
    ivr = idb.add_party(idb.add_inbound(call, 0, 60), "IVR", "talks 0", 30)
    idb.add_party(
        call, "Phone", "rings 35, talks 36", 60, idb.add_party(call, "Q1", "waits 30", 35, ivr)
    )


PLAIN = ["A DivertedTo/Completed MEDIATION=5 RING=3 TALK=52 CUSTOMER_RING=3 CUSTOMER_TALK=52"]


@register_flow(PLAIN, [ANSWERED])
def history_with_doubled_and_missing_rows(idb, call):
    add_answer(idb, idb.add_inbound(call, 0, 60), 60)
    history = idb.tables["G_PARTY_HISTORY"]
    history[-1] = {**history[-2], "PHID": history[-1]["PHID"]}
    history[-4]["PARTYID"] = history[-5]["PARTYID"] = "lost"


@register_flow(PLAIN, [ANSWERED])
def parents_that_form_a_circle(idb, call):
    a = add_answer(idb, idb.add_inbound(call, 0, 60), 60)
    idb.tables["G_PARTY"][-2]["PARENTPARTYID"] = a


@register_flow(
    ["A DivertedTo/Completed MEDIATION=5 RING=3 TALK=52 CUSTOMER_RING=3 CUSTOMER_TALK=52"],
    [ANSWERED],
)
def clock_steps_back_during_a_hold(idb, call):
    add_answer(idb, idb.add_inbound(call, 0, 60), 60, ", holds 30, talks 21")


@register_flow(PLAIN, [ANSWERED])
def queue_keeps_the_call_until_the_answer(idb, call):
    queue = idb.add_party(idb.add_inbound(call, 0, 60), "Q1", "waits 0", 8)
    idb.add_party(call, "A", "rings 5, talks 8", 60, queue)


@register_flow([PLAIN[0].replace("DivertedTo", "RoutedTo")], [f"V{ANSWERED}"])
def router_keeps_the_call_until_the_answer(idb, call):
    router = idb.add_party(idb.add_inbound(call, 0, 60), "RP", "waits 0", 8)
    idb.add_virtual_queue(call, "VQ1", 0, 8, target="A")
    idb.add_party(call, "A", "rings 5, talks 8", 60, router)


def internal_with_empty_text_for_null(idb, call):
    idb.add_call(call, INTERNAL, 0, 30, parent="", merged_into="", ROOTIRID="")
    idb.add_party(call, "A", "dials 0, talks 4", 30)
    idb.add_party(call, "B", "rings 0, talks 4", 30)


for name in ("empty_text_for_null", "empty_text_ties_no_calls_together"):
    FLOWS[name] = (internal_with_empty_text_for_null, *FLOWS["internal_direct"][1:])
