"""H_QUEUE, H_QUEUE_GRP, and the histograms H_QUEUE_ABN and H_QUEUE_ACC_AGENT."""

from dataclasses import replace

from infomart_assets.model.aggregates import handling, keys
from infomart_assets.model.aggregates.declaration import (
    Hierarchy,
    Key,
    Measure,
    Source,
    declare_timed_count,
    restrict_measures,
)
from infomart_assets.model.aggregates.options import BUCKETS, EXCLUDE_CONSULT
from infomart_assets.model.aggregates.sources import QUEUE_LIMITS
from infomart_assets.model.core import dimensions, facts
from resources.options import Options
from resources.table import integer

OUTCOMES = ("ABANDONED", "CLEARED", "DISTRIBUTED_", "STOPPED", "WAITING")
"""Every segment that ENTERED counts is in exactly one of these."""
_WAIT = "msf.MEDIATION_DURATION"
_KEYS = (
    *keys.declare_common("msf"),
    *keys.declare_resource("msf", "The queue."),
    *keys.declare_business("msf"),
)


def _declare_queue_measures(kind: str, ring: str) -> tuple[Measure, ...]:
    short, accepted, accepted_by_agent = (f"{kind}_{limit}" for limit in QUEUE_LIMITS)
    until_answer = f"{_WAIT} + COALESCE({ring}, 0)"
    abandoned = f"{kind} AND abandoned"
    return (
        Measure("ENTERED", "Visits to the queue; a return counts again.", kind),
        Measure("WAITING", "Visits that have not ended yet.", f"{kind} AND msf.ACTIVE_FLAG = 1"),
        Measure("STOPPED", "Ended in the queue by the centre or a fault.", f"{kind} AND stopped"),
        *declare_timed_count("ABANDONED", "Given up while waiting.", abandoned, _WAIT, True),
        *declare_timed_count(
            "ABANDONED_SHORT",
            "Given up within the short-abandon threshold.",
            f"{abandoned} AND has_wait AND {_WAIT} <= {short}",
            _WAIT,
        ),
        *declare_timed_count(
            "ABANDONED_STANDARD", "Given up later.", f"{abandoned} AND {_WAIT} > {short}", _WAIT
        ),
        *declare_timed_count(
            "ABANDONED_INVITE",
            "Given up while ringing; not part of ABANDONED.",
            f"{kind} AND left_ringing",
            until_answer,
            True,
        ),
        *declare_timed_count(
            "CLEARED",
            "Left a virtual queue because something else routed the call.",
            f"{kind} AND cleared",
            _WAIT,
            True,
        ),
        Measure("CLEARED_STUCK", "Cleared as stuck.", f"{kind} AND stuck"),
        *declare_timed_count("DISTRIBUTED_", "Sent onward.", f"{kind} AND sent_on", _WAIT, True),
        Measure("REDIRECTED", "Sent on, not answered, and taken back.", f"{kind} AND taken_back"),
        Measure(
            "ROUTED_OTHER",
            "Sent to another queue or an unmonitored target.",
            f"{kind} AND sent_elsewhere",
        ),
        *declare_timed_count(
            "ACCEPTED",
            "Answered by any resource, after waiting and ringing.",
            f"{kind} AND answered",
            until_answer,
            True,
        ),
        Measure(
            "ACCEPTED_THR",
            "Answered within the acceptance threshold.",
            f"{kind} AND answered AND has_wait AND {until_answer} <= {accepted}",
        ),
        *declare_timed_count(
            "ACCEPTED_AGENT", "Answered by an agent.", f"{kind} AND by_agent", until_answer, True
        ),
        Measure(
            "ACCEPTED_AGENT_THR",
            "Answered by an agent within that threshold.",
            f"{kind} AND by_agent AND has_wait AND {until_answer} <= {accepted_by_agent}",
        ),
    )


def _to_consult_measure(measure: Measure) -> Measure:
    name = f"CONSULT_{measure.name.rstrip('_')}"
    return replace(measure, name=name, description=f"{measure.name}, for consultations.")


def _declare_histogram(
    name: str, number: int, segments: Source, measure: Measure, extra_condition: str
) -> Hierarchy:
    prefix = measure.name.lower()
    buckets = (
        Measure(
            f"{measure.name}_STI_{n}",
            f"Those in bucket {n} of TIME_RANGE.",
            f"has_wait AND {prefix}_bucket = {n}",
        )
        for n in range(1, BUCKETS + 1)
    )
    bounds = integer("TIME_RANGE_KEY", "The bounds of the buckets.", references="TIME_RANGE")
    return Hierarchy(
        name=name,
        number=number,
        grain=f"How long one queue's {measure.name} visits took, by when they entered",
        source=segments,
        keys=(*_KEYS, Key(bounds, f"{prefix}_range")),
        measures=(replace(measure, when=None), *buckets),
        where=f"{measure.when}{extra_condition}",
    )


def declare_hierarchies(options: Options, segments: Source) -> list[Hierarchy]:
    consults = _declare_queue_measures("consult", "irf.CONS_RCV_RING_DURATION")
    workbin = facts.declare_key("WORKBIN_KEY", "The workbin.", dimensions.WORKBIN)
    queue = Hierarchy(
        name="QUEUE",
        number=7,
        grain="One queue's visits, by when they entered",
        source=segments,
        keys=(*_KEYS, Key(workbin, "msf.WORKBIN_KEY")),
        measures=(
            *_declare_queue_measures("customer", "irf.CUSTOMER_RING_DURATION"),
            *restrict_measures("has_target", (*handling.CUSTOMER, handling.CONFERENCES)),
            *(
                _to_consult_measure(measure)
                for measure in consults
                if not measure.name.endswith("_MAX")
            ),
            *restrict_measures("consult", handling.CONSULTS_RECEIVED),
        ),
    )
    extra_condition = " AND customer" if options.get(EXCLUDE_CONSULT) else ""
    abandoned = Measure("ABANDONED", "Given up while waiting.", "abandoned")
    accepted = Measure("ACCEPTED_AGENT", "Answered by an agent.", "by_agent")
    return [
        queue,
        keys.declare_group_hierarchy(queue, 8, "One queue group's visits"),
        _declare_histogram("QUEUE_ABN", 9, segments, abandoned, extra_condition),
        _declare_histogram("QUEUE_ACC_AGENT", 10, segments, accepted, extra_condition),
    ]
