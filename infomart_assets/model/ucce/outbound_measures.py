"""The measures of dialler attempts, under Cisco's names for their results."""

from infomart_assets.model.core.outbound_codes import ANSWER, NO_AGENT_WAS_FREE
from infomart_assets.model.ucce.measures import TimedMeasure

_CLOSED = (51, 52)
_RESULTS = {
    "VoiceDetect": ("answered by the right person", (ANSWER,)),
    "WrongNumberCount": ("that reached a wrong number", (53,)),
    "CustomerNotHomeCount": ("answered by someone else", (40,)),
    "AnsweringMachineDetect": ("answered by a machine", (9,)),
    "BusyDetect": ("that met a busy line", (6,)),
    "NoAnswerDetect": ("not answered", (7,)),
    "CancelledDetect": ("dropped while ringing", (27,)),
    "FaxDetect": ("answered by a fax", (17,)),
    "NoDialToneDetect": ("without a dial tone, trunk or port", (10, 35, 44)),
    "NoRingBackDetect": ("without ringback, or that failed with an error", (3, 4, 36, 37, 41, 43)),
    "SITToneDetect": ("that met a special information tone", (8, 11, 12, 13, 14, 15, 16)),
    "LowNoiseVolume": ("that met silence", (32,)),
}


def _match_result(codes: tuple[int, ...]) -> str:
    return f"result IN ({', '.join(map(str, codes))})"


ATTEMPTED = TimedMeasure(
    "ContactsAttempted", "Attempts whose result came.", f"NOT {_match_result(_CLOSED)}"
)
RESULTS = (
    *(
        TimedMeasure(name, f"Attempts {result_text}.", _match_result(codes))
        for name, (result_text, codes) in _RESULTS.items()
    ),
    TimedMeasure("AbandonDetect", "Answered with no agent free.", "overdialled"),
    TimedMeasure(
        "CustomerAbandonDetect",
        "Dropped once an agent was on the call.",
        f"{_match_result(NO_AGENT_WAS_FREE)} AND NOT overdialled",
    ),
    TimedMeasure(
        "AgentClosedDetect", "Records closed or barred; not attempts.", _match_result(_CLOSED)
    ),
    TimedMeasure("CallbackCount", "Attempts on a campaign's callback records.", "record = 6"),
    TimedMeasure("PersonalCallbackCount", "Attempts on personal callback records.", "record = 5"),
)
AGENT_TIMES = (
    TimedMeasure(
        "TalkTime", "Agents' seconds of talk, once their wrap-up has ended.", None, "talk"
    ),
    TimedMeasure("WrapupTime", "Their seconds of wrap-up.", None, "wrap"),
)
