"""The counts and times of calls, declared once for the interval, real-time and live tables.

Each is SQL over one call segment, with the event time that determines its interval.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from infomart_assets.model.aggregates.declaration import Measure
from infomart_assets.model.ucce.options import BUCKETS


@dataclass(frozen=True)
class TimedMeasure(Measure):
    at: str = "ended_at"
    """The event time column. A row in which it is null is not counted."""


def _match_outcome(*outcomes: str) -> str:
    return f"({' OR '.join(f'outcome = {outcome!r}' for outcome in outcomes)})"


def count_ended(name: str, description: str, *outcomes: str, value: str = "1") -> TimedMeasure:
    return TimedMeasure(name, description, _match_outcome(*outcomes), value)


def rename_measures(measures: Iterable[TimedMeasure], **names: str) -> tuple[TimedMeasure, ...]:
    return tuple(
        replace(measure, name=names.get(measure.name, measure.name)) for measure in measures
    )


def _declare_buckets(prefix: str, abandoned: str) -> tuple[TimedMeasure, ...]:
    kinds = (("Ans", "Answers", "", "answered_at"), ("Aband", "Abandons", abandoned, "ended_at"))
    return tuple(
        TimedMeasure(
            f"{prefix}{infix}Interval{n}",
            f"{label} after a wait in bucket {n} of Bucket_Intervals.",
            f"{condition} AND bucket = {n}" if condition else f"bucket = {n}",
            at=at,
        )
        for infix, label, condition, at in kinds
        for n in range(1, BUCKETS + 1)
    )


def _declare_level(name: str, description: str, when: str | None) -> TimedMeasure:
    return TimedMeasure(f"ServiceLevel{name}", description, when, at="level_at")


_HANDLED, _WAITED = _match_outcome("handled"), "left_at > queued_at"
_ABANDONED = ("abandoned_queue", "abandoned_ringing", "abandoned_menu")
_ERRORS = ("error", "agent_error", "incomplete")
_LEFT = ("dequeued", "overflowed", "released")
HANDLE_TIME = "talk + hold + wrap"

_ANSWERED = TimedMeasure("CallsAnswered", "Calls answered by an agent.", None, at="answered_at")
_ANSWER_WAIT = TimedMeasure(
    "AnswerWaitTime", "Their seconds of waiting and ringing.", None, "wait", at="answered_at"
)
_LONGEST_WAIT = TimedMeasure(
    "MaxCallWaitTime",
    "The longest wait until an answer or end.",
    None,
    "wait",
    "MAX",
    at="settled_at",
)
_ABANDONED_QUEUE = count_ended("RouterCallsAbandQ", "Given up in the queue.", "abandoned_queue")
_ABANDONED_RINGING = count_ended(
    "RouterCallsAbandToAgent", "Given up ringing.", "abandoned_ringing"
)
_QUEUE_DELAY = count_ended(
    "DelayQAbandTime", "Seconds waited by those given up in queue.", "abandoned_queue", value="wait"
)
_NON_AGENT = count_ended("CallsRoutedNonAgent", "Answered by a device with no agent.", "non_agent")
_ABANDONED_ELSEWHERE = count_ended(
    "RouterCallsAbandDequeued", "Given up, and counted in another queue.", "abandoned_elsewhere"
)
_LEVEL = (
    _declare_level(
        "Calls", "Answered within the threshold.", "in_time AND answered_at IS NOT NULL"
    ),
    _declare_level(
        "Aband", "Given up within the threshold.", f"in_time AND {_match_outcome(*_ABANDONED)}"
    ),
    _declare_level(
        "RONA", "Rang out within the threshold.", f"in_time AND {_match_outcome('redirected')}"
    ),
    _declare_level(
        "Error", "Ended by a fault within the threshold.", f"in_time AND {_match_outcome(*_ERRORS)}"
    ),
)
_QUEUE_LEVEL = (
    _declare_level(
        "CallsOffered",
        "Calls that ended their wait within the threshold, faults apart, or reached it.",
        f"NOT (in_time AND {_match_outcome(*_ERRORS)})",
    ),
    *_LEVEL,
    _declare_level(
        "CallsDequeue",
        "Left for somewhere else within the threshold.",
        f"in_time AND {_match_outcome(*_LEFT, 'non_agent', 'abandoned_elsewhere')}",
    ),
)
_OFFERED = TimedMeasure("CallsOffered", "Calls that arrived.", None, at="offered_at")
_CALL_TYPE_COMMON = (
    _ANSWERED,
    _ANSWER_WAIT,
    count_ended("CallsHandled", "Answered calls whose wrap-up ended.", "handled"),
    count_ended(
        "HandleTime", "Their seconds of talk, hold and wrap-up.", "handled", value=HANDLE_TIME
    ),
    count_ended("TalkTime", "Their seconds of talk.", "handled", value="talk"),
    count_ended("HoldTime", "Their seconds of hold.", "handled", value="hold"),
    TimedMeasure("CallsOnHold", "Those held at least once.", f"{_HANDLED} AND held"),
    TimedMeasure(
        "MaxHoldTime", "The most seconds of hold in one of them.", _HANDLED, "hold", "MAX"
    ),
    TimedMeasure("CallsQHandled", "Those that had waited in a queue.", f"{_HANDLED} AND {_WAITED}"),
    TimedMeasure(
        "RouterQueueCalls", "Routed after waiting.", f"routed AND {_WAITED}", at="left_at"
    ),
    TimedMeasure(
        "RouterQueueWaitTime",
        "Their seconds in the queue.",
        f"routed AND {_WAITED}",
        "left_at - queued_at",
        at="left_at",
    ),
    _ABANDONED_QUEUE,
    _QUEUE_DELAY,
    _ABANDONED_RINGING,
    count_ended(
        "DelayAgentAbandTime",
        "Seconds waited by those given up ringing.",
        "abandoned_ringing",
        value="wait",
    ),
    count_ended("CallsAbandVRU", "Given up outside any queue, as in a menu.", "abandoned_menu"),
    count_ended(
        "CallDelayAbandTime",
        "Seconds until calls were given up, with those in menus and earlier call types.",
        *_ABANDONED,
        value="ended_at - LEAST(arrived_at, offered_at)",
    ),
    count_ended("ShortCalls", "Given up too soon to be abandons.", "short"),
    count_ended("OverflowOut", "Left for another call type or an outside target.", "overflowed"),
    count_ended("CallsRONA", "Rang out, and were taken back.", "redirected"),
    TimedMeasure(
        "CallsRequeried",
        "Rings at a Cisco source that were missed, while the call's wait went on.",
        None,
        at="requeried_at",
    ),
    _NON_AGENT,
    count_ended("ReturnRelease", "Ended by the routing, as with an automatic reply.", "released"),
    count_ended("ErrorCount", "Ended by a fault while waiting.", "error"),
    count_ended("AgentErrorCount", "Ended by a fault while ringing.", "agent_error"),
    count_ended("IncompleteCalls", "Timed out unanswered, with no known end.", "incomplete"),
    _LONGEST_WAIT,
    *_declare_buckets("", _match_outcome(*_ABANDONED)),
)

CALL_TYPE = (
    _OFFERED,
    TimedMeasure("CallsRouted", "Sent to an agent or device.", "routed", at="left_at"),
    count_ended(
        "TotalCallsAband", "Given up anywhere before an answer, short calls apart.", *_ABANDONED
    ),
    count_ended("CTDelayAbandTime", "Their seconds in this call type.", *_ABANDONED, value="wait"),
    *_CALL_TYPE_COMMON,
    _declare_level(
        "CallsOffered",
        "Calls that were answered, given up or rang out within the threshold, or reached it.",
        f"NOT (in_time AND {_match_outcome(*_ERRORS, *_LEFT, 'non_agent')})",
    ),
    *_LEVEL,
)
"""Evaluated over the call segments by call type."""

PAIR = (
    replace(_OFFERED, name="CallsOfferedRouted"),
    *_CALL_TYPE_COMMON,
    count_ended("RouterCallsDequeued", "Left the queue for another skill group.", "dequeued"),
    _ABANDONED_ELSEWHERE,
    *_QUEUE_LEVEL,
)
"""Evaluated over the call segments by call type and skill group."""

SKILL_GROUP = (
    replace(_OFFERED, name="RouterCallsOffered"),
    TimedMeasure("RouterQueueCalls", "Arrivals that had to wait.", _WAITED, at="offered_at"),
    TimedMeasure("RoutedToAgent", "Sent to an agent or device.", "routed", at="left_at"),
    replace(_ANSWERED, name="RouterCallsAnswered"),
    count_ended("RouterCallsHandled", "Calls from this queue whose wrap-up ended.", "handled"),
    _ABANDONED_QUEUE,
    replace(_QUEUE_DELAY, name="RouterDelayQAbandTime"),
    _ABANDONED_RINGING,
    _ABANDONED_ELSEWHERE,
    count_ended("RouterCallsDequeued", "Left the queue for somewhere else.", *_LEFT),
    count_ended("RouterCallsRedirected", "Rang out, and were taken back.", "redirected"),
    _NON_AGENT,
    count_ended("RouterError", "Ended by a fault, or timed out.", *_ERRORS),
    replace(_LONGEST_WAIT, name="RouterMaxCallWaitTime"),
    *rename_measures(_QUEUE_LEVEL, ServiceLevelAband="ServiceLevelCallsAband"),
    *_declare_buckets("Router", _match_outcome(*_ABANDONED)),
)
"""Evaluated over the call segments by skill group."""


def to_precision_queue_name(name: str) -> str:
    return name if name == "RouterError" else name.removeprefix("Router")


PRECISION_QUEUE = tuple(
    replace(measure, name=to_precision_queue_name(measure.name)) for measure in SKILL_GROUP
)
"""Evaluated over the call segments whose skill group is a precision queue."""


def _declare_handled(
    name: str, label: str, when: str, detailed: bool = False
) -> tuple[TimedMeasure, ...]:
    when = f"{_HANDLED} AND {when}"
    measures = (
        TimedMeasure(name, f"{label} whose wrap-up ended.", when),
        TimedMeasure(f"{name}Time", "Their seconds of talk, hold and wrap-up.", when, HANDLE_TIME),
        TimedMeasure(f"{name}TalkTime", "Their seconds of talk.", when, "talk"),
        TimedMeasure(f"{name}OnHold", "Those held at least once.", f"{when} AND held"),
        TimedMeasure(f"{name}OnHoldTime", "Their seconds of hold.", when, "hold"),
    )
    return measures if detailed else measures[:2]


def _declare_unanswered(
    count: str, seconds: str, description: str, outcome: str
) -> tuple[TimedMeasure, TimedMeasure]:
    return (
        count_ended(count, description, outcome),
        count_ended(seconds, "Their seconds of ringing.", outcome, value="ended_at - offered_at"),
    )


_INBOUND = "kind = 'inbound'"
_INTERNAL = "(kind = 'calling' OR kind = 'internal')"
AGENT = (
    replace(_ANSWERED, description="Inbound calls answered.", when=_INBOUND),
    replace(_ANSWER_WAIT, when=_INBOUND),
    *rename_measures(
        _declare_handled("HandledCalls", "Inbound calls", _INBOUND, detailed=True),
        HandledCalls="CallsHandled",
        HandledCallsOnHold="IncomingCallsOnHold",
        HandledCallsOnHoldTime="IncomingCallsOnHoldTime",
    ),
    TimedMeasure(
        "ShortCalls", "Those with little talk.", f"{_HANDLED} AND {_INBOUND} AND is_short"
    ),
    *_declare_unanswered(
        "AbandonRingCalls", "AbandonRingTime", "Given up ringing.", "abandoned_ringing"
    ),
    *_declare_unanswered("RedirectNoAnsCalls", "RedirectNoAnsCallsTime", "Rang out.", "redirected"),
    TimedMeasure("AbandonHoldCalls", "Given up on hold.", "left_on_hold", at="released_at"),
    TimedMeasure(
        "TransferredOutCalls",
        "Calls transferred away.",
        "transferred AND kind <> 'consulting'",
        at="released_at",
    ),
    *_declare_handled(
        "AgentOutCalls", "Outbound calls by hand", "kind = 'outbound'", detailed=True
    ),
    *_declare_handled("AutoOutCalls", "A dialler's calls", "kind = 'dialler'", detailed=True),
    *_declare_handled("InternalCalls", "Internal calls made", "kind = 'calling'"),
    *_declare_handled("InternalCallsRcvd", "Internal calls received", "kind = 'internal'"),
    TimedMeasure(
        "InternalCallsOnHold",
        "Internal calls made or received, held at least once.",
        f"{_HANDLED} AND {_INTERNAL} AND held",
    ),
    TimedMeasure(
        "InternalCallsOnHoldTime", "Their seconds of hold.", f"{_HANDLED} AND {_INTERNAL}", "hold"
    ),
    TimedMeasure(
        "AgentTerminatedCalls",
        "Inbound calls that the agent ended, other than by a transfer.",
        f"{_HANDLED} AND {_INBOUND} AND released_first AND NOT transferred",
    ),
    *_declare_handled("ConsultativeCalls", "Consultations made", "kind = 'consulting'"),
    *_declare_handled("TransferredInCalls", "Transfers received", "transferred_in"),
    *_declare_handled("ConferencedInCalls", "Conferences joined", "conferenced_in"),
    *_declare_handled("ConferencedOutCalls", "Calls made into conferences", "conferenced"),
)
"""Evaluated over agents' call segments, by agent, by skill group or by both."""


def format_service_level(
    measures: Iterable[TimedMeasure], level_type: str = "ServiceLevelType"
) -> str:
    """Returns SQL over the sums of `measures`: a ratio from 0 to 1, or null without calls."""
    names = {measure.name for measure in measures}
    [abandoned] = names & {"ServiceLevelAband", "ServiceLevelCallsAband"}
    offered = "ServiceLevelCallsOffered"
    if "ServiceLevelCallsDequeue" in names:
        offered += " - ServiceLevelCallsDequeue"
    return format_ratio(
        f"ServiceLevelCalls + CASE WHEN {level_type} = 3 THEN {abandoned} ELSE 0 END",
        f"{offered} - CASE WHEN {level_type} = 1 THEN {abandoned} ELSE 0 END",
    )


def format_ratio(numerator: str, denominator: str) -> str:
    return f"CAST({numerator} AS DOUBLE PRECISION) / NULLIF({denominator}, 0)"
