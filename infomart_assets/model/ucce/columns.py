"""Column names and column groups that the interval tables share with their builders."""

import polars as pl

from infomart_assets.model.ucce.measures import TimedMeasure

TYPE_ID, GROUP_ID, QUEUE_ID = "CallTypeID", "SkillGroupSkillTargetID", "PrecisionQueueID"
AGENT_ID, MEDIUM_ID = "SkillTargetID", "MRDomainID"

CARRY_OVER = (
    TimedMeasure(
        "CallsCarriedIn", "Calls offered earlier, and not ended at its start.", None, at="edge"
    ),
    TimedMeasure("CallsCarriedOut", "Calls that had not ended at its end.", None, at="before_edge"),
)
LONGEST_QUEUE = TimedMeasure(
    "MaxCallsQueued", "The most calls that waited at once.", None, "waiting", "MAX", at="ts"
)

_STATES = {
    "NotReady": "not ready",
    "Avail": "ready and idle",
    "WorkNotReady": "in wrap-up that belongs to no call",
    "Busy": None,
    "WorkReady": "in a call's wrap-up",
    "ReservedState": "with a call ringing",
    "Hold": "with every call on hold",
    "TalkOther": "on internal calls and consultations, or busy with no known call",
    "TalkOut": "on outbound calls made by hand",
    "TalkAutoOut": "on a dialler's calls",
    "TalkIn": "on inbound calls",
}
"""If several states apply at once, the later entry takes precedence."""
STATE = pl.Enum(list(_STATES))


def _declare_duration(name: str, description: str, when: str) -> TimedMeasure:
    return TimedMeasure(f"{name}Time", f"Seconds {description}.", when, '"end" - start', at="start")


LOGGED_ON = _declare_duration("LoggedOn", "logged in", "logged_on")
STATE_TIMES = tuple(
    _declare_duration(name, description, f"state = '{name}'")
    for name, description in _STATES.items()
    if description
)
"""Evaluated over a timeline that is split at period boundaries."""
