"""H_AGENT, H_AGENT_GRP and H_AGENT_QUEUE."""

from infomart_assets.model.aggregates import handling, keys
from infomart_assets.model.aggregates.declaration import Hierarchy, Measure, Source

MEASURES = (
    Measure("OFFERED", "Customers' interactions offered or dialled.", "offered"),
    Measure("ACCEPTED", "Those in which the agent reached the customer.", "handled"),
    Measure(
        "ACCEPTED_UNIQUE",
        "Accepted, once per interaction.",
        "handled AND af.FIRST_ENGAGE_FOR_AGENT_IXN = 1",
    ),
    Measure(
        "ACCEPTED_THREAD",
        "Accepted, once per thread.",
        "handled AND af.FIRST_ENGAGE_FOR_AGENT_THRD = 1",
    ),
    Measure(
        "RESPONDED_UNIQUE",
        "Replied to, once per interaction.",
        "handled AND af.FIRST_REPLY_FOR_AGENT_IXN = 1",
    ),
    Measure("NOTACCEPTED", "Rang and not accepted.", "rang AND unhandled"),
    Measure(
        "RESPONSES",
        "Online, those accepted; offline, the replies sent.",
        "(online AND handled) OR (NOT online AND outbound_reply AND completed)",
    ),
    Measure("ABANDONED_INVITE", "Abandoned while ringing.", "rang AND left_ringing"),
    Measure(
        "REJECTED",
        "Rang, then went elsewhere unanswered.",
        "rang AND irf.CUSTOMER_TALK_COUNT = 0 AND redirected",
    ),
    *handling.CUSTOMER,
    Measure(
        "SHORT",
        "Talks no longer than the short-talk threshold.",
        "handled AND has_talk AND short_talk > 0 AND irf.CUSTOMER_TALK_DURATION <= short_talk",
        "irf.CUSTOMER_TALK_COUNT",
    ),
    *handling.CONSULTS_RECEIVED,
    Measure(
        "CONSULT_RESPONSES",
        "Online, the consultations accepted; offline, the replies to them.",
        "(online AND consulted) OR (NOT online AND collaboration_reply"
        " AND irf.CONS_RCV_TALK_COUNT > 0 AND NOT completed)",
    ),
    Measure(
        "CONSULT_INITIATED",
        "Consultations made that stayed consultations.",
        "plain_consult AND irf.CONS_INIT_TALK_COUNT + irf.CONS_INIT_HOLD_COUNT > 0",
    ),
    Measure(
        "CONSULT_INITIATED_TIME",
        "Seconds of talk and hold in them.",
        "plain_consult",
        "irf.CONS_INIT_TALK_DURATION + irf.CONS_INIT_HOLD_DURATION",
    ),
    Measure(
        "CONFERENCE_INITIATED",
        "Conferences set up.",
        "handled",
        "irf.CONFERENCE_INITIATED_COUNT",
    ),
    Measure(
        "CONFERENCE_RECEIVED_ACCEPTED",
        "Conferences joined.",
        "handled AND irf.CONF_JOIN_TALK_COUNT + irf.CONF_JOIN_HOLD_COUNT > 0",
    ),
    Measure(
        "XFER_RECEIVED_ACCEPTED",
        "Transfers accepted without a consultation first.",
        "handled AND took_transfer",
    ),
    *handling.declare_attached_sums(("REVENUE", "SATISFACTION"), "offered", "OFFERED"),
    *handling.declare_attached_sums(handling.SOCIAL_SCORES, "offered", "OFFERED"),
    Measure("AGENT_DISCONNECT_FIRST", "Times the agent hung up first.", "irf.STOP_ACTION = 1"),
    Measure("FOCUS", "Times in focus on the desktop.", None, "irf.FOCUS_TIME_COUNT"),
    Measure("FOCUS_TIME", "Seconds in focus.", None, "irf.FOCUS_TIME_DURATION"),
)


def declare_hierarchies(resource_facts: Source) -> list[Hierarchy]:
    agent = Hierarchy(
        name="AGENT",
        number=1,
        grain="One agent's handling, by when it was offered",
        source=resource_facts,
        keys=(
            *keys.declare_common("irf"),
            *keys.declare_resource("irf", "The agent, or a device that took calls without one."),
            *keys.declare_business("irf"),
        ),
        measures=MEASURES,
        where="counts_for_agent",
    )
    by_queue = Hierarchy(
        name="AGENT_QUEUE",
        number=3,
        grain="One agent's handling of what one queue delivered, by when it was offered",
        source=resource_facts,
        keys=(
            *keys.declare_common("irf"),
            *keys.declare_resource("irf", "The agent.", "AGENT_"),
            *keys.declare_resource(
                "msf", "The queue; -2 if there was none.", "QUEUE_", optional=True
            ),
            *keys.declare_business("irf"),
        ),
        measures=MEASURES,
        where="counts_for_agent",
    )
    return [agent, keys.declare_group_hierarchy(agent, 2, "One agent group's handling"), by_queue]
