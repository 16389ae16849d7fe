"""The call flows.

Each adds its IDB rows, and derives its expected totals from the samples alone.
"""

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_row_builder import Call, Device, Party
from infomart_assets.model.core import gidb
from infomart_assets.simulator import names
from infomart_assets.simulator.names import CODES
from infomart_assets.simulator.scene import CUSTOMER, Scene, States

ARRIVAL, OFFERED = pl.col("arrival"), pl.col("offered")
RING, TALK, HOLD, CONSULT, WRAP = map(pl.col, ("ring", "talk", "hold", "consult", "wrap"))
WAIT_2, RING_2, TALK_2, WRAP_2 = (
    pl.col(f"second_{phase}") for phase in ("wait", "ring", "talk", "wrap")
)
WAIT, ANSWERED = OFFERED - ARRIVAL, OFFERED + RING
TALKED = ANSWERED + TALK
FIRST, SECOND = "agent", "second_agent"
QUEUE, QUEUE_2 = (names.build_queue(pl.col(column)) for column in ("queue", "second_queue"))
DESK, DESK_2 = (names.build_desk(pl.col(column)) for column in (FIRST, SECOND))
DIALING, RINGING, TALKING, ON_HOLD = (
    CODES.state_initiated,
    CODES.state_alerting,
    CODES.state_connected,
    CODES.state_held,
)


def add_first_answer(
    scene: Scene, call: Call, end: pl.Expr, later_states: States, via: Party | None = None
) -> Party:
    """The call waits in its queue, unless it comes `via` another party, and is answered."""
    if via is None:
        via = scene.add_wait(call, QUEUE, ARRIVAL, OFFERED)
        scene.expect_queue(QUEUE, ACCEPTED=1, ACCEPTED_TIME=WAIT + RING)
    party = scene.add_party(
        call, DESK, [(RINGING, OFFERED), (TALKING, ANSWERED), *later_states], end, via
    )
    scene.add_handling(FIRST, party, OFFERED, end, WRAP)
    scene.expect_agent(FIRST, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=TALK, WRAP_TIME=WRAP)
    return party


def add_second_answer(scene: Scene, call: Call, sender: Party, sent: pl.Expr) -> None:
    offered = sent + WAIT_2
    end = offered + RING_2 + TALK_2
    queue = scene.add_wait(call, QUEUE_2, sent, offered, sender)
    party = scene.add_party(
        call, DESK_2, [(RINGING, offered), (TALKING, offered + RING_2)], end, queue
    )
    scene.add_handling(SECOND, party, offered, end, WRAP_2)
    scene.expect_queue(QUEUE_2, ACCEPTED=1, ACCEPTED_TIME=WAIT_2 + RING_2)
    scene.expect_agent(SECOND, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=TALK_2, WRAP_TIME=WRAP_2)


def _add_unanswered_ring(scene: Scene, call: Call) -> Party:
    party = scene.add_party(
        call, DESK, [(RINGING, OFFERED)], ANSWERED, scene.add_wait(call, QUEUE, ARRIVAL, OFFERED)
    )
    scene.add_handling(FIRST, party, OFFERED, ANSWERED)
    scene.expect_agent(FIRST, OFFERED=1)
    return party


CONSULTED = TALKED + RING_2 + CONSULT


def _add_consultation(scene: Scene, call: Call, merge_type: int | None) -> Party:
    """Returns the second agent's party in the consultation."""
    consult = scene.add_call(
        CODES.call_consult,
        TALKED,
        CONSULTED,
        call,
        merged=merge_type is not None,
        MERGETYPE=merge_type,
        SWITCHID=names.SWITCH,
        CALLANI=DESK.name,
        CALLDNIS=DESK_2.name,
    )
    scene.add_party(consult, DESK, [(DIALING, TALKED), (TALKING, TALKED + RING_2)], CONSULTED)
    scene.expect_agent(FIRST, HOLD_TIME=RING_2 + CONSULT)
    return scene.add_party(
        consult, DESK_2, [(RINGING, TALKED), (TALKING, TALKED + RING_2)], CONSULTED
    )


def _add_consultation_merge(scene: Scene, call: Call, first: Party, merge_type: int) -> None:
    end = CONSULTED + TALK_2
    consulted = _add_consultation(scene, call, merge_type)
    joined = scene.add_party(call, DESK_2, [(TALKING, CONSULTED)], end, first, continues=consulted)
    scene.add_handling(SECOND, consulted, TALKED, end, WRAP_2, wrapped=joined)
    scene.expect_agent(SECOND, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=TALK_2, WRAP_TIME=WRAP_2)


def simulate_answer(scene: Scene) -> None:
    add_first_answer(scene, scene.add_inbound(TALKED), TALKED, [])


def simulate_queue_abandon(scene: Scene) -> None:
    scene.add_wait(scene.add_inbound(OFFERED), QUEUE, ARRIVAL, OFFERED)
    scene.expect_queue(QUEUE, ABANDONED=1, ABANDONED_TIME=WAIT)


def simulate_ringing_abandon(scene: Scene) -> None:
    _add_unanswered_ring(scene, scene.add_inbound(ANSWERED))
    scene.expect_queue(QUEUE, ABANDONED_INVITE=1)
    scene.expect_agent(FIRST, ABANDONED_INVITE=1)


def simulate_redirect(scene: Scene) -> None:
    call = scene.add_inbound(ANSWERED + WAIT_2 + RING_2 + TALK_2)
    add_second_answer(scene, call, _add_unanswered_ring(scene, call), ANSWERED)
    scene.expect_queue(QUEUE, REDIRECTED=1)


def simulate_hold(scene: Scene) -> None:
    end = TALKED + HOLD + TALK_2
    add_first_answer(
        scene, scene.add_inbound(end), end, [(ON_HOLD, TALKED), (TALKING, TALKED + HOLD)]
    )
    scene.expect_agent(FIRST, HOLD_TIME=HOLD, ENGAGE_TIME=TALK_2)


def simulate_single_step_transfer(scene: Scene) -> None:
    call = scene.add_inbound(TALKED + WAIT_2 + RING_2 + TALK_2)
    add_second_answer(scene, call, add_first_answer(scene, call, TALKED, []), TALKED)
    scene.expect_agent(FIRST, TRANSFER_INIT_AGENT=1)


def simulate_consult_and_retrieve(scene: Scene) -> None:
    end = CONSULTED + TALK_2
    call = scene.add_inbound(end)
    add_first_answer(scene, call, end, [(ON_HOLD, TALKED), (TALKING, CONSULTED)])
    scene.add_handling(SECOND, _add_consultation(scene, call, None), TALKED, CONSULTED)
    scene.expect_agent(FIRST, CONSULT_INITIATED=1, ENGAGE_TIME=TALK_2)
    scene.expect_agent(SECOND, CONSULT_RECEIVED_ACCEPTED=1)


def simulate_two_step_transfer(scene: Scene) -> None:
    call = scene.add_inbound(CONSULTED + TALK_2)
    first = add_first_answer(scene, call, CONSULTED, [(ON_HOLD, TALKED)])
    _add_consultation_merge(scene, call, first, merge_type=1)
    scene.expect_agent(FIRST, TRANSFER_INIT_AGENT=1)


def simulate_conference(scene: Scene) -> None:
    end = CONSULTED + TALK_2
    call = scene.add_inbound(end)
    first = add_first_answer(scene, call, end, [(ON_HOLD, TALKED), (TALKING, CONSULTED)])
    _add_consultation_merge(scene, call, first, merge_type=CODES.merge_conference[0])
    scene.expect_agent(FIRST, CONFERENCE_INITIATED=1, ENGAGE_TIME=TALK_2)


def simulate_outbound(scene: Scene) -> None:
    call = scene.add_customer_call(CODES.call_outbound, OFFERED, TALKED)
    party = scene.add_party(call, DESK, [(DIALING, OFFERED), (TALKING, ANSWERED)], TALKED)
    scene.add_party(call, CUSTOMER, [(RINGING, OFFERED), (TALKING, ANSWERED)], TALKED)
    scene.add_handling(FIRST, party, OFFERED, TALKED, WRAP)
    scene.expect_agent(FIRST, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=TALK, WRAP_TIME=WRAP)


def simulate_parallel_virtual_queues(scene: Scene) -> None:
    call = scene.add_inbound(TALKED)
    router = scene.add_wait(call, names.ROUTING_POINT, ARRIVAL, OFFERED)
    add_first_answer(scene, call, TALKED, [], via=router)
    routing_queue, cleared_queue = (
        names.build_virtual_queue(pl.col(column)) for column in ("queue", "second_queue")
    )
    for queue, cause, target in (
        (routing_queue, CODES.virtual_queue_cause_normal, DESK),
        (cleared_queue, CODES.virtual_queue_cause_parallel, Device(None)),
    ):
        scene.add_rows(
            gidb.G_VIRTUAL_QUEUE,
            VQID=pl.format("{}v{}", call.id, queue.dbid),
            VQDNID=queue.dbid,
            VQDN=queue.name,
            ORIGCALLID=call.id,
            ORIGDNID=names.ROUTING_POINT.dbid,
            TARGETDNID=target.dbid,
            TARGETDN=target.name,
            TARGETAGENTID=target.agent,
            STATUS=CODES.virtual_queue_diverted[0],
            CAUSE=cause[0],
            MEDIATYPE=CODES.media_voice[0],
            CREATED_TS=ARRIVAL,
            TERMINATED_TS=OFFERED,
        )
    scene.expect_queue(routing_queue, ACCEPTED=1, ACCEPTED_TIME=WAIT + RING)
    scene.expect_queue(cleared_queue, CLEARED=1)
