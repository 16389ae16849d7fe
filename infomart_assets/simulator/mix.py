"""The share of each call flow, and its agent count and phases."""

from collections.abc import Callable
from typing import NamedTuple

from infomart_assets.simulator import flows, rare_flows
from infomart_assets.simulator.scene import Scene


class Flow(NamedTuple):
    simulate: Callable[[Scene], None]
    share: float
    agents: int
    phases: tuple[str, ...]
    """The sampled durations during which its desk is busy."""


_FIRST = ("ring", "talk", "wrap")
_SECOND = ("second_ring", "second_talk", "second_wrap")
FLOWS = (
    Flow(flows.simulate_answer, 0.325, 1, _FIRST),
    Flow(flows.simulate_queue_abandon, 0.06, 0, ()),
    Flow(flows.simulate_ringing_abandon, 0.01, 1, ("ring",)),
    Flow(flows.simulate_redirect, 0.02, 2, ("ring", "second_wait", *_SECOND)),
    Flow(flows.simulate_hold, 0.12, 1, (*_FIRST, "hold", "second_talk")),
    Flow(flows.simulate_single_step_transfer, 0.04, 2, (*_FIRST, "second_wait", *_SECOND)),
    Flow(flows.simulate_consult_and_retrieve, 0.03, 2, (*_FIRST, "consult", *_SECOND)),
    Flow(flows.simulate_two_step_transfer, 0.03, 2, (*_FIRST, "consult", *_SECOND)),
    Flow(flows.simulate_conference, 0.01, 2, (*_FIRST, "consult", *_SECOND)),
    Flow(flows.simulate_outbound, 0.07, 1, _FIRST),
    Flow(flows.simulate_parallel_virtual_queues, 0.20, 1, _FIRST),
    Flow(rare_flows.simulate_direct_call, 0.015, 1, _FIRST),
    Flow(rare_flows.simulate_internal_call, 0.01, 2, ("ring", "talk")),
    Flow(rare_flows.simulate_hold_abandon, 0.005, 1, (*_FIRST, "hold")),
    Flow(rare_flows.simulate_busy, 0.005, 1, ("ring",)),
    Flow(rare_flows.simulate_mute_transfer, 0.01, 2, (*_FIRST, "second_wait", *_SECOND)),
    Flow(rare_flows.simulate_single_step_conference, 0.005, 2, (*_FIRST, *_SECOND)),
    Flow(rare_flows.simulate_ivr_then_agent, 0.01, 1, _FIRST),
    Flow(rare_flows.simulate_overflow, 0.01, 1, _FIRST),
    Flow(rare_flows.simulate_consult_with_holds, 0.005, 2, (*_FIRST, "consult", *_SECOND)),
    Flow(rare_flows.simulate_ringing_transfer, 0.005, 2, (*_FIRST, "hold", *_SECOND)),
    Flow(
        rare_flows.simulate_conference_past_hangup,
        0.005,
        2,
        (*_FIRST, "hold", "consult", *_SECOND),
    ),
)
