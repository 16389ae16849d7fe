"""The chat and e-mail flows. Each adds its IDB rows and its expected totals."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_row_builder import Call
from infomart_assets.simulator import attached_data, names
from infomart_assets.simulator.flows import ARRIVAL, FIRST, RING, RINGING, SECOND, TALKING
from infomart_assets.simulator.media_scene import CHAT, EMAIL, INBOUND_QUEUE, SOCIAL, MediaScene
from infomart_assets.simulator.names import CODES

WAIT, WORK, GAP = map(pl.col, ("wait", "work", "gap"))
INVITED = ARRIVAL + WAIT
ACCEPTED = INVITED + RING
WORKED = ACCEPTED + WORK
_IN_QUEUE = WAIT - 1


def _add_acceptance(scene: MediaScene, call: Call, agent: str, invited: pl.Expr) -> None:
    scene.add_agent_party(
        call, agent, [(RINGING, invited), (TALKING, invited + RING)], invited + RING + WORK
    )
    scene.expect_agent(agent, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=WORK)


def _add_pull(scene: MediaScene, call: Call, start: pl.Expr, end: pl.Expr) -> None:
    scene.add_agent_party(call, FIRST, [(TALKING, start)], end)
    scene.expect_agent(FIRST, OFFERED=1, ACCEPTED=1, ENGAGE_TIME=end - start)


def _route_and_accept(scene: MediaScene, call: Call, arrival: pl.Expr = ARRIVAL) -> Call:
    scene.add_routing(call, arrival, arrival + WAIT)
    _add_acceptance(scene, call, FIRST, arrival + WAIT)
    scene.expect_queue(INBOUND_QUEUE, ACCEPTED=1, ACCEPTED_TIME=_IN_QUEUE + RING)
    return call


def _add_inbound(scene: MediaScene, end: pl.Expr | None) -> Call:
    call = scene.add_message("InboundNew", ARRIVAL, end)
    scene.add_user_data(call, "ServiceType", pl.lit("Support"), ARRIVAL)
    return call


def _add_reply(scene: MediaScene, call: Call, start: pl.Expr, end: pl.Expr) -> Call:
    reply = scene.add_message("OutboundReply", start, end + 2, call)
    _add_pull(scene, reply, start, end)
    scene.add_queued_party(reply, CODES.party_queue, "Email_Outbound", end, end + 1)
    scene.add_queued_party(reply, CODES.party_strategy, "SendEmail", end + 1, end + 2)
    return reply


def _move_to_workbin(scene: MediaScene, call: Call, until: pl.Expr | None) -> None:
    owner = names.build_desk(pl.col(FIRST)).agent
    scene.add_queued_party(call, CODES.party_workbin, "Drafts", WORKED, until, owner)


def simulate_acceptance(scene: MediaScene) -> None:
    _route_and_accept(scene, _add_inbound(scene, WORKED))


def simulate_social_post(scene: MediaScene) -> None:
    call = _route_and_accept(scene, _add_inbound(scene, WORKED))
    attached_data.attach_social(scene, call, pl.col("caller"), ARRIVAL)


def simulate_abandon(scene: MediaScene) -> None:
    scene.add_routing(_add_inbound(scene, INVITED), ARRIVAL, INVITED)
    scene.expect_queue(INBOUND_QUEUE, ABANDONED=1, ABANDONED_TIME=_IN_QUEUE)


def simulate_invitation_timeout(scene: MediaScene) -> None:
    call = _add_inbound(scene, WORKED + WAIT + RING)
    scene.add_routing(call, ARRIVAL, INVITED)
    scene.add_agent_party(call, FIRST, [(RINGING, INVITED)], ACCEPTED)
    scene.add_routing(call, ACCEPTED, ACCEPTED + WAIT)
    _add_acceptance(scene, call, SECOND, ACCEPTED + WAIT)
    scene.expect_queue(INBOUND_QUEUE, REDIRECTED=1)
    scene.expect_agent(FIRST, OFFERED=1)


def simulate_transfer(scene: MediaScene) -> None:
    call = _route_and_accept(scene, _add_inbound(scene, WORKED + WORK))
    _add_acceptance(scene, call, SECOND, WORKED - RING)
    scene.expect_agent(FIRST, TRANSFER_INIT_AGENT=1)


def simulate_reply(scene: MediaScene) -> None:
    _add_reply(scene, _route_and_accept(scene, _add_inbound(scene, WORKED)), ACCEPTED + 30, WORKED)


def simulate_thread(scene: MediaScene) -> None:
    reply = _add_reply(
        scene, _route_and_accept(scene, _add_inbound(scene, WORKED)), ACCEPTED + 30, WORKED
    )
    reply_time = WORKED + GAP
    answer = scene.add_message(
        "InboundCustomerReply", reply_time, reply_time + WAIT + RING + WORK, reply
    )
    _route_and_accept(scene, answer, reply_time)


def simulate_workbin_pull(scene: MediaScene) -> None:
    pulled = WORKED + GAP
    call = _route_and_accept(scene, _add_inbound(scene, pulled + WORK))
    _move_to_workbin(scene, call, pulled)
    _add_pull(scene, call, pulled, pulled + WORK)
    _add_reply(scene, call, pulled + 10, pulled + WORK)


def simulate_open_in_workbin(scene: MediaScene) -> None:
    _move_to_workbin(scene, _route_and_accept(scene, _add_inbound(scene, None)), None)


def simulate_open_in_queue(scene: MediaScene) -> None:
    scene.add_queued_party(
        _add_inbound(scene, None), CODES.party_queue, INBOUND_QUEUE.name, ARRIVAL, None
    )
    scene.expect_queue(INBOUND_QUEUE)


class Flow(NamedTuple):
    simulate: Callable[[MediaScene], None]
    medium: str
    share: float
    session: dict[str, pl.Expr] | None = None
    """For a chat, what its server reports."""


def _build_session(agents: int, until_agent: pl.Expr, duration: pl.Expr) -> dict[str, pl.Expr]:
    return {
        "AGENTS_COUNT": pl.lit(agents),
        "UNTIL_FIRST_AGENT_DURATION": until_agent,
        "SESSION_DURATION": until_agent + duration,
    }


THREAD = Flow(simulate_thread, EMAIL, 0)
"""Its share is set separately, since it produces two interactions."""
REPLY = Flow(simulate_reply, EMAIL, 0.24)
OPEN_FLOWS = (
    Flow(simulate_open_in_workbin, EMAIL, 0.03),
    Flow(simulate_open_in_queue, EMAIL, 0.03),
)
FLOWS = (
    Flow(simulate_acceptance, CHAT, 0.36, _build_session(1, WAIT + RING, WORK)),
    Flow(simulate_abandon, CHAT, 0.05, _build_session(0, pl.lit(0), WAIT)),
    Flow(simulate_invitation_timeout, CHAT, 0.05, _build_session(1, 2 * (WAIT + RING), WORK)),
    Flow(simulate_transfer, CHAT, 0.06, _build_session(2, WAIT + RING, 2 * WORK)),
    REPLY,
    THREAD,
    Flow(simulate_workbin_pull, EMAIL, 0.08),
    *OPEN_FLOWS,
    Flow(simulate_social_post, SOCIAL, 0.10),
)
