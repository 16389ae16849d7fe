"""The less common call flows."""

import polars as pl

from infomart_assets.simulator import names
from infomart_assets.simulator.flows import (
    ANSWERED,
    ARRIVAL,
    CONSULT,
    CONSULTED,
    DESK,
    DESK_2,
    DIALING,
    FIRST,
    HOLD,
    OFFERED,
    ON_HOLD,
    QUEUE,
    QUEUE_2,
    RING,
    RING_2,
    RINGING,
    SECOND,
    TALK,
    TALK_2,
    TALKED,
    TALKING,
    WAIT_2,
    WRAP,
    WRAP_2,
    add_first_answer,
)
from infomart_assets.simulator.names import CODES
from infomart_assets.simulator.scene import CUSTOMER, Scene


def simulate_direct_call(scene: Scene) -> None:
    call = scene.add_customer_call(CODES.call_inbound, OFFERED, TALKED)
    scene.add_party(call, CUSTOMER, [(TALKING, OFFERED)], TALKED)
    party = scene.add_party(call, DESK, [(RINGING, OFFERED), (TALKING, ANSWERED)], TALKED)
    scene.add_handling(FIRST, party, OFFERED, TALKED, WRAP)
    scene.expect_agent(FIRST, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=TALK, WRAP_TIME=WRAP)


def simulate_internal_call(scene: Scene) -> None:
    numbers = {"CALLANI": DESK.name, "CALLDNIS": DESK_2.name, "SWITCHID": names.SWITCH}
    call = scene.add_call(CODES.call_internal, OFFERED, TALKED, None, False, **numbers)
    for agent, desk, waiting in ((FIRST, DESK, DIALING), (SECOND, DESK_2, RINGING)):
        party = scene.add_party(call, desk, [(waiting, OFFERED), (TALKING, ANSWERED)], TALKED)
        scene.add_handling(agent, party, OFFERED, TALKED)
        scene.expect_agent(agent, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=TALK)


def simulate_hold_abandon(scene: Scene) -> None:
    end = TALKED + HOLD
    add_first_answer(scene, scene.add_inbound(end), end, [(ON_HOLD, TALKED)])
    scene.expect_agent(FIRST, HOLD_TIME=HOLD)


def simulate_busy(scene: Scene) -> None:
    call = scene.add_customer_call(CODES.call_outbound, OFFERED, ANSWERED)
    scene.add_handling(
        FIRST, scene.add_party(call, DESK, [(DIALING, OFFERED)], ANSWERED), OFFERED, ANSWERED
    )
    scene.add_party(call, CUSTOMER, [(CODES.state_failed, OFFERED + 1)], ANSWERED)
    scene.expect_agent(FIRST, OFFERED=1)


def simulate_mute_transfer(scene: Scene) -> None:
    merged = TALKED + 1
    offered = merged + WAIT_2
    end = offered + RING_2 + TALK_2
    call = scene.add_inbound(end)
    first = add_first_answer(scene, call, merged, [(ON_HOLD, TALKED)])
    consult = scene.add_call(CODES.call_consult, TALKED, merged, call, True, MERGETYPE=1)
    scene.add_party(consult, DESK, [(DIALING, TALKED)], merged)
    entered = scene.add_wait(consult, QUEUE_2, TALKED, merged)
    queue = scene.add_party(call, QUEUE_2, [(CODES.state_queued, merged)], offered, first, entered)
    second = scene.add_party(
        call, DESK_2, [(RINGING, offered), (TALKING, offered + RING_2)], end, queue
    )
    scene.add_handling(SECOND, second, offered, end, WRAP_2)
    scene.expect_queue(QUEUE_2, ACCEPTED=1, ACCEPTED_TIME=1 + WAIT_2 + RING_2)
    scene.expect_agent(FIRST, HOLD_TIME=1, TRANSFER_INIT_AGENT=1)
    scene.expect_agent(SECOND, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=TALK_2, WRAP_TIME=WRAP_2)


def simulate_single_step_conference(scene: Scene) -> None:
    end = TALKED + RING_2 + TALK_2
    call = scene.add_inbound(end)
    first = add_first_answer(scene, call, end, [])
    second = scene.add_party(
        call, DESK_2, [(RINGING, TALKED), (TALKING, TALKED + RING_2)], end, first
    )
    scene.add_handling(SECOND, second, TALKED, end, WRAP_2)
    scene.expect_agent(FIRST, CONFERENCE_INITIATED=1, ENGAGE_TIME=RING_2 + TALK_2)
    scene.expect_agent(SECOND, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=TALK_2, WRAP_TIME=WRAP_2)


def simulate_ivr_then_agent(scene: Scene) -> None:
    call = scene.add_inbound(TALKED)
    served = ARRIVAL + (OFFERED - ARRIVAL) // 2
    ivr = scene.add_party(call, names.IVR_PORT, [(TALKING, ARRIVAL)], served)
    scene.add_user_data(call, "IPurpose", pl.lit("1"), ARRIVAL)
    add_first_answer(scene, call, TALKED, [], via=scene.add_wait(call, QUEUE, served, OFFERED, ivr))
    scene.expect_queue(QUEUE, ACCEPTED=1, ACCEPTED_TIME=OFFERED - served + RING)


def simulate_overflow(scene: Scene) -> None:
    call = scene.add_inbound(TALKED)
    moved = ARRIVAL + (OFFERED - ARRIVAL) // 2
    full = scene.add_wait(call, QUEUE_2, ARRIVAL, moved)
    add_first_answer(scene, call, TALKED, [], via=scene.add_wait(call, QUEUE, moved, OFFERED, full))
    scene.expect_queue(QUEUE_2, ROUTED_OTHER=1)
    scene.expect_queue(QUEUE, ACCEPTED=1, ACCEPTED_TIME=OFFERED - moved + RING)


def simulate_consult_with_holds(scene: Scene) -> None:
    end, talking = CONSULTED + TALK_2, TALKED + RING_2
    call = scene.add_inbound(end)
    add_first_answer(scene, call, end, [(ON_HOLD, TALKED), (TALKING, CONSULTED)])
    consult = scene.add_call(CODES.call_consult, TALKED, CONSULTED, call)
    pause = [(TALKING, talking), (ON_HOLD, talking + CONSULT // 2), (TALKING, CONSULTED - 1)]
    scene.add_party(consult, DESK, [(DIALING, TALKED), *pause], CONSULTED)
    second = scene.add_party(consult, DESK_2, [(RINGING, TALKED), *pause], CONSULTED)
    scene.add_handling(SECOND, second, TALKED, CONSULTED, WRAP_2)
    scene.expect_agent(FIRST, CONSULT_INITIATED=1, HOLD_TIME=RING_2 + CONSULT, ENGAGE_TIME=TALK_2)
    scene.expect_agent(SECOND, CONSULT_RECEIVED_ACCEPTED=1)


def simulate_ringing_transfer(scene: Scene) -> None:
    merged = TALKED + 1
    answered = merged + RING_2
    end = answered + HOLD + TALK_2
    call = scene.add_inbound(end)
    first = add_first_answer(scene, call, merged, [(ON_HOLD, TALKED)])
    consult = scene.add_call(CODES.call_consult, TALKED, merged, call, True, MERGETYPE=1)
    scene.add_party(consult, DESK, [(DIALING, TALKED)], merged)
    rung = scene.add_party(consult, DESK_2, [(RINGING, TALKED)], merged)
    states = [
        (RINGING, merged),
        (TALKING, answered),
        (ON_HOLD, answered + 1),
        (TALKING, answered + 1 + HOLD),
    ]
    second = scene.add_party(call, DESK_2, states, end, first, rung)
    scene.add_handling(SECOND, rung, TALKED, end, WRAP_2, wrapped=second)
    scene.expect_agent(FIRST, HOLD_TIME=1, TRANSFER_INIT_AGENT=1)
    scene.expect_agent(
        SECOND, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=TALK_2, HOLD_TIME=HOLD, WRAP_TIME=WRAP_2
    )


def simulate_conference_past_hangup(scene: Scene) -> None:
    joined = TALKED + RING_2
    customer_left = joined + HOLD + TALK_2
    end = customer_left + CONSULT
    call = scene.add_customer_call(CODES.call_inbound, ARRIVAL, end)
    scene.add_party(call, CUSTOMER, [(TALKING, ARRIVAL)], customer_left)
    pause = [(ON_HOLD, joined + 1), (TALKING, joined + 1 + HOLD)]
    first = add_first_answer(scene, call, end, pause)
    second = scene.add_party(
        call, DESK_2, [(RINGING, TALKED), (TALKING, joined), *pause], end, first
    )
    scene.add_handling(SECOND, second, TALKED, end)
    scene.expect_agent(FIRST, CONFERENCE_INITIATED=1, ENGAGE_TIME=RING_2 + TALK_2, HOLD_TIME=HOLD)
    scene.expect_agent(SECOND, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=TALK_2, HOLD_TIME=HOLD)
