"""H_CAMPAIGN and H_AGENT_CAMPAIGN. Numeric codes are the dialler's, used as dimension keys."""

from dataclasses import replace

from infomart_assets.model.aggregates import agent, handling, keys
from infomart_assets.model.aggregates.declaration import (
    Hierarchy,
    Measure,
    Source,
    declare_timed_count,
)
from infomart_assets.model.core import dimensions, outbound

_ANSWER, _PREVIEW_MODES, _OUTBOUND_CONTACT = 33, "3, 8", 4
_RESULTS = {
    "ACCEPTED": ("answered by a person", _ANSWER),
    "ABANDONED": ("abandoned by the contact", 21),
    "BUSY": ("that met a busy line", 6),
    "NO_ANSWER": ("not answered", 7),
    "ANSWERING_MACHINE": ("answered by a machine", 9),
    "FAXMODEM_DETECTED": ("answered by a fax or modem", 17),
    "DIAL_DROPPED": ("dropped by the dialler", "26, 27"),
    "DO_NOT_CALL": ("marked do-not-call", 51),
    "CANCEL": ("cancelled", 52),
    "PORT_UNAVAILABLE": ("without a free trunk or port", "10, 44"),
    "SIT_DETECTED": ("that met a special information tone of no known kind", 8),
    "SIT_INVALID_NUMBER": ("that met the tone for an invalid number", 11),
    "SIT_VACANT": ("that met the tone for a vacant number", 12),
    "SIT_OPER_INTERCEPT": ("that met the tone for an intercept", 13),
    "SIT_UNKNOWN": ("that met an unknown tone", 14),
    "SIT_NO_CIRCUIT": ("that met the tone for no circuit", 15),
    "SIT_REORDER": ("that met the reorder tone", 16),
}
_CALLBACKS = {"CALLBKS": ("campaign", 6), "PER_CALLBKS": ("personal", 5)}
_CAMPAIGN = (
    keys.declare_dimension_key(
        "CAMPAIGN_KEY", "The campaign.", outbound.CAMPAIGN, "caf.CAMPAIGN_KEY"
    ),
    keys.declare_dimension_key(
        "CAMPAIGN_GROUP_KEY", "The group that it ran for.", dimensions.GROUP, "caf.GROUP_KEY"
    ),
)
_AGENT_MEASURE_NAMES = {"OFFERED", "ACCEPTED", "SHORT"} | {
    measure.name
    for measure in (
        *handling.CUSTOMER,
        *handling.CONSULTS_RECEIVED,
        *handling.declare_attached_sums(("REVENUE", "SATISFACTION"), "offered", "OFFERED"),
    )
}


def _declare_campaign(contacts: Source) -> Hierarchy:
    result = "caf.CALL_RESULT_KEY"
    calling_list = keys.declare_dimension_key(
        "CALLING_LIST_KEY", "The list.", outbound.CALLING_LIST, "caf.CALLING_LIST_KEY"
    )
    return Hierarchy(
        name="CAMPAIGN",
        number=5,
        grain="One campaign's attempts on one list, by when they began",
        source=contacts,
        keys=(*keys.declare_common("caf"), *_CAMPAIGN, calling_list, *keys.ATTACHED),
        measures=(
            Measure("ATTEMPTS", "Attempts on a contact, dialled or not.", None),
            Measure("NOT_ACCEPTED", "Attempts that no person answered.", f"{result} <> {_ANSWER}"),
            *(
                Measure(name, f"Attempts {result_text}.", f"{result} IN ({codes})")
                for name, (result_text, codes) in _RESULTS.items()
            ),
            Measure("OVERDIAL", "Answered with no agent to take them.", "caf.OVERDIAL_FLAG = 1"),
            *(
                Measure(
                    f"{prefix}_{outcome}",
                    f"Attempts at a {kind} callback that were {result_text}.",
                    f"caf.RECORD_TYPE_KEY = {code} AND {result} {comparison} {_ANSWER}",
                )
                for prefix, (kind, code) in _CALLBACKS.items()
                for outcome, result_text, comparison in (
                    ("COMPLETED", "answered", "="),
                    ("MISSED", "not answered", "<>"),
                )
            ),
        ),
    )


def _declare_agent_campaign(resource_facts: Source, contacts: Source) -> Hierarchy:
    previews = Hierarchy(
        name="AGENT_CAMPAIGN",
        number=4,
        grain="One agent's part in one campaign, by when it was offered",
        source=contacts,
        keys=(
            *keys.declare_common("caf"),
            *_CAMPAIGN,
            *keys.declare_resource("caf", "The agent."),
            keys.declare_direction(f"COALESCE(ixn.INTERACTION_TYPE_KEY, {_OUTBOUND_CONTACT})"),
            *keys.ATTACHED,
        ),
        measures=declare_timed_count(
            "PREVIEW",
            "Records previewed, timed until the call or the decision not to make one.",
            "TRUE",
            "GREATEST(COALESCE(ixn.START_TS, caf.END_TS) - caf.START_TS, 0)",
        ),
        where=f"is_agent AND caf.DIALING_MODE_KEY IN ({_PREVIEW_MODES})",
    )
    return replace(
        previews,
        source=resource_facts,
        keys=(
            *keys.declare_common("irf"),
            *_CAMPAIGN,
            *keys.declare_resource("irf", "The agent."),
            *keys.declare_business("irf"),
        ),
        measures=(
            *(measure for measure in agent.MEASURES if measure.name in _AGENT_MEASURE_NAMES),
            *previews.measures,
        ),
        where="is_agent AND counts_for_agent AND caf.CAMPAIGN_KEY IS NOT NULL",
        secondary=previews,
    )


def declare_hierarchies(resource_facts: Source, contacts: Source) -> list[Hierarchy]:
    return [_declare_agent_campaign(resource_facts, contacts), _declare_campaign(contacts)]
