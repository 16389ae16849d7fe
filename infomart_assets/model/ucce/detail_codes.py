"""The codes in Cisco's detail tables, grouped by how the mart treats them."""

from enum import IntEnum, StrEnum

VOICE_DOMAIN = 1
UNKNOWN_CALL_TYPE = -1
"""The CallTypeID of a call whose rows have none."""

# PeripheralCallType
TRANSFER_TYPE, CONSULT_OFFERED_TYPE, SWITCH_LEG_TYPE, VRU_LEG_TYPE = 4, 13, 42, 43
IVR_TYPES = (0, 1, VRU_LEG_TYPE)
INBOUND_TYPES = (1, 2, 6, 25, SWITCH_LEG_TYPE, VRU_LEG_TYPE)
OUTBOUND_TYPES = (7, 9, 17, 26, *range(32, 38), 41)
CONSULT_TYPES = (12, CONSULT_OFFERED_TYPE, 19, 20)
CONFERENCE_TYPES = (15, 23)
INTERNAL_TYPES = (10, *CONSULT_TYPES)
GREETING_TYPES = (39, 40)
IGNORED_TYPES = (18, 21, 22, *range(27, 32), *GREETING_TYPES)
"""A dialler's reservations, silent monitoring, whispers and greetings."""
KNOWN_TYPES = (
    *(*INBOUND_TYPES, *OUTBOUND_TYPES, *INTERNAL_TYPES, *CONFERENCE_TYPES, *IGNORED_TYPES),
    *(TRANSFER_TYPE, 24, 38),
)

# CallDisposition
NEVER_ARRIVED, ABANDONED_ON_HOLD, SHORT_ABANDON, INTERIM = 1, 6, 7, 53
ABANDON_DISPOSITIONS = (2, 3, ABANDONED_ON_HOLD, SHORT_ABANDON, 35, 36, 37)
TRANSFER_DISPOSITIONS = (28, 29, 34, 55, 63, 65)
ANSWER_DISPOSITIONS = (ABANDONED_ON_HOLD, 13, 14, 30, 38, 52, *TRANSFER_DISPOSITIONS)
ERROR_DISPOSITIONS = (26, 27, 60, 61, 62)
KNOWN_DISPOSITIONS = (
    *(*ABANDON_DISPOSITIONS, *ANSWER_DISPOSITIONS, *ERROR_DISPOSITIONS),
    *(NEVER_ARRIVED, 4, 10, 15, 19, 39, 40, 41, 42, INTERIM, 54, 57, 58, 59, 64, 66),
)

# CallDispositionFlag
HANDLED_FLAG, ABANDON_FLAGS, ERROR_FLAG, REDIRECTED_FLAG, REQUERY_FLAG = 1, (2, 3), 4, 5, 6

# RouterErrorCode and TargetType
ABANDON_ERROR_CODE, CALLER_LEFT_TARGET, RELEASE_TARGET = 448, 14, 15

# Event and ReasonCode
LOGIN, LOGOUT, NOT_READY = KNOWN_EVENTS = (1, 2, 3)
LEFT_SKILL_GROUP_REASON = 50020
REASON_KEY = "CiscoReasonCode"
"""The SOFTWARE_REASON_KEY of a Cisco source's reasons."""


class ObjectKind(StrEnum):
    """The KIND of a row of STG_UCCE_OBJECT."""

    AGENT = "agent"
    TEAM = "team"
    CALL_TYPE = "call type"
    """The queue in which a call type's calls wait."""
    MENU = "menu"
    """The IVR port of a call type."""
    SKILL_GROUP = "skill group"
    """The routing point that a call passes on its way to an agent of a skill group."""
    SKILL = "skill"
    """The skill that the members of a skill group hold."""
    ENDING = "ending"
    """The routing point at which a call ends with no agent and no abandon."""


class Ending(IntEnum):
    """The SITE_ID of an ending. Its name in lower case is the outcome of its call segments."""

    NON_AGENT = 1
    RELEASED = 2
    ERROR = 3
    INCOMPLETE = 4
