"""The stock reports. Each is declared here once, for the page, the terminal and the files."""

from infomart_assets.serving.reports import breakdowns as by
from infomart_assets.serving.reports import metrics as f
from infomart_assets.serving.reports.resolution import FIRST_CONTACT_RESOLUTION
from infomart_assets.serving.reports.summary import Chart, Summary

_BY_QUEUE = {
    "queue": (by.QUEUE, by.MEDIUM),
    "group": (by.GROUP, by.MEDIUM),
    "medium": (by.MEDIUM,),
    "all": (),
}
_BY_AGENT = {
    "agent": (by.AGENT, by.MEDIUM),
    "team": (by.TEAM, by.MEDIUM),
    "medium": (by.MEDIUM,),
    "all": (),
}
_VOLUME = Chart("Accepted and abandoned", "stack", (f.ACCEPTED, f.ABANDONED))
_OFFERED_TO_AGENT = f.define_count("OFFERED", "Offered")

QUEUE_SUMMARY = Summary(
    "queue-summary",
    "Queue summary",
    "Service level, speed of answer, handle time and abandons, by when each visit entered.",
    "QUEUE",
    _BY_QUEUE,
    metrics=(
        *(f.ENTERED, f.OFFERED, *f.OUTCOMES, f.ABANDON_RATE),
        *(f.SERVICE_LEVEL, f.ANSWER_SPEED, *f.WAITS, f.LONGEST_WAIT, f.AVERAGE_HANDLING),
    ),
    headlines=(
        *(f.ENTERED, f.SERVICE_LEVEL, f.ANSWER_SPEED),
        *(f.WAITS[1], f.ABANDON_RATE, f.AVERAGE_HANDLING),
    ),
    charts=(
        _VOLUME,
        Chart("Service level and abandon rate", "lines", (f.SERVICE_LEVEL, f.ABANDON_RATE)),
        Chart("Wait until answered", "lines", f.WAITS),
    ),
    outcomes=f.OUTCOMES,
)
TRAFFIC = Summary(
    "traffic",
    "Traffic by weekday and time of day",
    "When customers come, and how they are served then.",
    "QUEUE",
    {"weekday-and-hour": (by.WEEKDAY, by.HOUR), "weekday": (by.WEEKDAY,), "hour": (by.HOUR,)},
    metrics=(
        *(f.ENTERED, f.ACCEPTED, f.ABANDONED, f.ABANDONED_RINGING._replace(is_optional=True)),
        *(*f.OPTIONAL_OUTCOMES, f.ABANDON_RATE, f.SERVICE_LEVEL),
        *(f.ANSWER_SPEED, *f.WAITS, f.AVERAGE_HANDLING),
    ),
    headlines=(f.ENTERED, f.ACCEPTED, f.ABANDONED, f.SERVICE_LEVEL),
    charts=(
        Chart("Entered", "heatmap", (f.ENTERED,), (by.WEEKDAY, by.HOUR)),
        Chart("Service level", "heatmap", (f.SERVICE_LEVEL,), (by.WEEKDAY, by.HOUR)),
    ),
    days=28,
    levels=(),
)


def _define_histogram(
    name: str, summary: str, hierarchy: str, counted: f.Metric, percentiles: tuple[f.Metric, ...]
) -> Summary:
    shares = (
        f.define_share(counted.formula, "Of all waits."),
        f.define_running_share(counted.formula),
    )
    return Summary(
        name,
        name.replace("-", " ").capitalize(),
        summary,
        hierarchy,
        {"wait": (by.BAND,), "queue": (by.QUEUE, by.BAND), "medium": (by.MEDIUM, by.BAND)},
        metrics=(counted, *shares),
        headlines=(counted, *percentiles),
        charts=(
            Chart(f"{counted.title}, by wait", "stack", (counted,), (by.BAND,)),
            Chart("Percentiles", "lines", percentiles),
        ),
    )


SPEED_OF_ACCEPT = _define_histogram(
    "speed-of-accept",
    "How long it took until an agent answered.",
    "QUEUE_ACC_AGENT",
    f.define_count("ACCEPTED_AGENT", "Accepted by an agent"),
    f.WAITS,
)
ABANDON_DELAY = _define_histogram(
    "abandon-delay", "How long those who gave up had waited.", "QUEUE_ABN", f.ABANDONED, f.DELAYS
)

AGENT_UTILIZATION = Summary(
    "agent-utilization",
    "Agent utilization",
    "What each agent handled, and how long it took.",
    "AGENT",
    _BY_AGENT,
    metrics=(
        *(_OFFERED_TO_AGENT, f.ACCEPTED, f.HANDLE_TIME, f.AVERAGE_HANDLING, f.TALK, f.HOLD, f.WRAP),
        f.define_count("CONSULT_RECEIVED_ACCEPTED", "Consults taken"),
        f.define_count("CONSULT_INITIATED", "Consults made"),
        *(f.TRANSFERRED, f.TRANSFER_RATE),
    ),
    headlines=(f.ACCEPTED, f.AVERAGE_HANDLING, f.TALK, f.HOLD, f.WRAP, f.TRANSFER_RATE),
    charts=(
        Chart("Time on customers", "stack", f.TIME_SPENT),
        Chart("Most accepted", "ranking", (f.ACCEPTED,), (by.AGENT,)),
    ),
    by_queue="AGENT_QUEUE",
)

_STATES = {"BUSY": "Busy", "WRAP": "Wrap-up", "READY": "Ready", "NOT_READY": "Not ready"}
_IN_STATES = [
    f.define_duration(state.lower(), title, f"{state}_TIME") for state, title in _STATES.items()
]
_OTHER_STATE = f.define_duration(
    "other",
    "Other",
    " - ".join(f"{state}_TIME" for state in ("ACTIVE", *_STATES)),
    "Logged in, in none of those states.",
)
_LOGGED_IN = f.define_duration(
    "logged_in", "Logged in", "ACTIVE_TIME", "Seconds logged in, counted once for each medium."
)
_OCCUPANCY = f.define_percent(
    "occupancy",
    "Occupancy",
    "(ACTIVE_TIME - READY_TIME - NOT_READY_TIME) / (ACTIVE_TIME - NOT_READY_TIME)",
    "The share of the available time that was spent at work.",
)
_SHARES = [
    f.define_percent(
        state.lower(), f"{title} share", f"{state}_TIME / ACTIVE_TIME", "Of the time logged in."
    )
    for state, title in _STATES.items()
]
AGENT_STATES = Summary(
    "agent-states",
    "Agent states",
    "Time logged in, how it divides into states, and occupancy.",
    "I_SESS_STATE",
    _BY_AGENT,
    metrics=(_LOGGED_IN, *_IN_STATES, _OTHER_STATE, *_SHARES, _OCCUPANCY),
    headlines=(_LOGGED_IN, _OCCUPANCY, *_SHARES),
    charts=(
        Chart("Time by state", "stack", _IN_STATES),
        Chart("Occupancy", "lines", (_OCCUPANCY,)),
    ),
)

_REASON_COUNT = f.define_count("STATE_RSN", "Spells")._replace(name="spells")
_NOT_READY = f.define_duration("not_ready", "Time", "STATE_RSN_TIME")
_AVERAGE_REASON_TIME = f.define_duration(
    "spell_avg", "Average spell", "STATE_RSN_TIME / STATE_RSN", "Time per spell."
)
NOT_READY_REASONS = Summary(
    "not-ready-reasons",
    "Not-ready reasons",
    "Why agents were not ready, how often and for how long.",
    "I_STATE_RSN",
    {
        "agent": (by.AGENT, by.MEDIUM, by.REASON),
        "team": (by.TEAM, by.MEDIUM, by.REASON),
        "reason": (by.MEDIUM, by.REASON),
    },
    metrics=(
        _REASON_COUNT,
        _NOT_READY,
        _AVERAGE_REASON_TIME,
        f.define_share("STATE_RSN_TIME", "Of all reasons' time."),
    ),
    headlines=(_REASON_COUNT, _NOT_READY, _AVERAGE_REASON_TIME),
    charts=(
        Chart("Time by reason", "ranking", (_NOT_READY,), (by.REASON,)),
        Chart("Most time not ready", "ranking", (_NOT_READY,), (by.AGENT,)),
        Chart("Time not ready", "stack", (_NOT_READY,)),
    ),
    state="NOTREADY",
    ranked_by=_NOT_READY,
)

_MISSED = f.define_count("REJECTED", "Not answered")
_SHORT = f.define_count("SHORT", "Short talks")
_HUNG_UP = f.define_count("AGENT_DISCONNECT_FIRST", "Hung up first")._replace(name="hung_up_first")
_CONDUCT_INDICATORS = (_MISSED, f.ABANDONED_RINGING, _SHORT)
AGENT_CONDUCT = Summary(
    "agent-conduct",
    "Agent conduct",
    "Signs of mishandling: missed offers, abandons while ringing, short talks and long holds.",
    "AGENT",
    _BY_AGENT,
    metrics=(
        *(_OFFERED_TO_AGENT, f.ACCEPTED, *_CONDUCT_INDICATORS),
        f.define_percent(
            "short", "Short share", "SHORT / ENGAGE", "The share of talks that were short."
        ),
        *(_HUNG_UP, f.TRANSFER_RATE, f.HOLD, f.WRAP),
    ),
    headlines=(_OFFERED_TO_AGENT, *_CONDUCT_INDICATORS, _HUNG_UP),
    charts=(
        Chart("Signs", "stack", _CONDUCT_INDICATORS),
        Chart("Most signs", "ranking", _CONDUCT_INDICATORS, (by.AGENT,)),
    ),
    by_queue="AGENT_QUEUE",
)

_REVENUE, _SATISFACTION = (
    f.Metric(
        f"{measure.lower()}_avg",
        f"Average {measure.lower()}",
        "number",
        f"{measure} / {measure}_ENTERED",
        f"Of the interactions with a {measure.lower()} attached.",
    )
    for measure in ("REVENUE", "SATISFACTION")
)
BUSINESS_RESULTS = Summary(
    "business-results",
    "Business results",
    "Whole interactions by their result, service or customer segment.",
    "ID",
    {"result": (by.BUSINESS_RESULT,), "service": (by.SERVICE,), "segment": (by.SEGMENT,)},
    metrics=(
        *(f.ENTERED, f.define_share("ENTERED", "Of all that entered."), f.ACCEPTED, f.ABANDONED),
        *(f.INTERACTION_ABANDON_RATE, f.ANSWER_SPEED, f.AVERAGE_HANDLING),
        f.Metric("revenue", "Revenue", "number", "REVENUE", required_count="REVENUE_ENTERED"),
        *(_REVENUE, _SATISFACTION),
    ),
    headlines=(f.ENTERED, f.INTERACTION_ABANDON_RATE, f.AVERAGE_HANDLING, _REVENUE, _SATISFACTION),
    charts=(Chart("By result", "ranking", (f.ENTERED,), (by.BUSINESS_RESULT,)), _VOLUME),
)

_ATTEMPTS, _OVERDIAL = (
    f.define_count("ATTEMPTS", "Attempts"),
    f.define_count("OVERDIAL", "Overdialled"),
)
_OUTCOMES = (
    f.define_count("ACCEPTED", "Answered"),
    f.define_count("NO_ANSWER", "No answer"),
    f.define_count("BUSY", "Busy"),
    f.define_count("ANSWERING_MACHINE", "Machine"),
    f.define_count("DIAL_DROPPED", "Dropped"),
)
_HITS = f.define_percent(
    "hit", "Hit ratio", "ACCEPTED / ATTEMPTS", "The share that a person answered."
)
_TONES = "DETECTED INVALID_NUMBER VACANT OPER_INTERCEPT UNKNOWN NO_CIRCUIT REORDER"
CAMPAIGN_SUMMARY = Summary(
    "campaign-summary",
    "Campaign summary",
    "Outbound attempts and how they ended.",
    "CAMPAIGN",
    {"campaign": (by.CAMPAIGN,), "list": (by.CAMPAIGN, by.CALLING_LIST), "all": ()},
    metrics=(
        *(_ATTEMPTS, _HITS, *_OUTCOMES, f.ABANDONED, _OVERDIAL),
        f.define_count("DO_NOT_CALL", "Do not call"),
        f.define_percent(
            "sit",
            "SIT ratio",
            f"({' + '.join(f'SIT_{tone}' for tone in _TONES.split())}) / ATTEMPTS",
            "The share that met a special information tone.",
        ),
    ),
    headlines=(_ATTEMPTS, _OUTCOMES[0], _HITS, _OVERDIAL),
    charts=(Chart("Outcomes", "stack", _OUTCOMES), Chart("Hit ratio", "lines", (_HITS,))),
)

WORKFORCE_EXPORT = Summary(
    "workforce-export",
    "Workforce planning export",
    "Volume and handle time for every 15 minutes of each queue's day, with zeros for quiet ones.",
    "QUEUE",
    _BY_QUEUE,
    metrics=(
        *(f.ENTERED, f.OFFERED, f.ACCEPTED, f.ABANDONED, f.HANDLED, f.HANDLE_TIME),
        *(f.AVERAGE_HANDLING, *f.TIME_SPENT, f.SERVICE_LEVEL, f.ANSWER_SPEED),
    ),
    headlines=(f.OFFERED, f.HANDLED, f.HANDLE_TIME, f.AVERAGE_HANDLING),
    charts=(
        Chart("Offered", "stack", (f.OFFERED,)),
        Chart("Handle time", "lines", (f.AVERAGE_HANDLING,)),
    ),
    days=1,
    levels=("15min", "30min", "hour"),
    is_export=True,
)

SUMMARIES = (
    *(QUEUE_SUMMARY, TRAFFIC, SPEED_OF_ACCEPT, ABANDON_DELAY),
    *(AGENT_UTILIZATION, AGENT_STATES, NOT_READY_REASONS, AGENT_CONDUCT),
    *(FIRST_CONTACT_RESOLUTION, BUSINESS_RESULTS, CAMPAIGN_SUMMARY, WORKFORCE_EXPORT),
)
