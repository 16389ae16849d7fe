"""H_I_AGENT, H_I_SESS_STATE and H_I_STATE_RSN, which split each state at period boundaries.

A state counts once, in the period in which it begins, so counts are additive, as seconds are.
"""

from dataclasses import replace

from infomart_assets.model.aggregates import handling, keys, sources
from infomart_assets.model.aggregates.declaration import Hierarchy, Join, Measure, Source
from infomart_assets.model.core import agent_activity, dimensions, facts

_AGENT = (*keys.declare_common("s"), *keys.declare_resource("s", "The agent."))
_AGENT_STATES = {"READY": "READY", "NOT_READY": "NOTREADY", "BUSY": "BUSY", "WRAP": "AFTERCALLWORK"}
_UNAVAILABLE = ("WRAP", "NOT_READY")
"""The states in which an agent is not meant to be on a call."""
_WITH_CUSTOMER = ("", "POST_CONS_XFER_", "CONF_INIT_", "CONF_JOIN_")


def _declare_state_measures(name: str, label: str, when: str | None) -> tuple[Measure, Measure]:
    return (
        Measure(name, f"Spells of {label} that began.", f"{when} AND begins" if when else "begins"),
        Measure(f"{name}_TIME", f"Seconds of {label} within the period.", when, "seconds"),
    )


def _format_phase_test(*phases: str) -> str:
    literals = (f"'{phase}'" for phase in phases if phase in facts.PHASES_BY_PREFIX)
    return f"s.PHASE IN ({', '.join(literals)})"


def _build_interaction_state_source() -> Source:
    resource_fact_join = Join(
        facts.INTERACTION_RESOURCE_FACT,
        "irf",
        "s.INTERACTION_RESOURCE_ID",
        "s.INTERACTION_RESOURCE_SDT_KEY",
    )
    alerting = ("DIAL", "RING", "CONS_RCV_RING", "POST_CONS_XFER_RING", "CONF_JOIN_RING")
    return sources.build_state_source(
        agent_activity.IXN_RESOURCE_STATE_FACT,
        resource_fact_join,
        Join(dimensions.RESOURCE_STATE, "earlier", "irf.RES_PREVIOUS_SM_STATE_KEY"),
        handled=handling.TERMS["handled"],
        invited="irf.CUSTOMER_RING_COUNT + irf.CUSTOMER_DIAL_COUNT > 0",
        answered_at="irf.START_TS + " + " + ".join(f"irf.{phase}_DURATION" for phase in alerting),
        connected="irs.STATE_NAME_CODE = 'CONNECT'",
        answers="handled AND connected AND begins AND s.START_TS = answered_at",
        inviting=_format_phase_test("DIAL", *(f"{prefix}RING" for prefix in _WITH_CUSTOMER)),
        talking=_format_phase_test(*(f"{prefix}TALK" for prefix in _WITH_CUSTOMER)),
        holding=_format_phase_test(*(f"{prefix}HOLD" for prefix in _WITH_CUSTOMER)),
        dialling=_format_phase_test("DIAL"),
        initiates="irs.STATE_ROLE_CODE = 'INITIATOR'",
        **{
            f"in_{state.lower()}": f"earlier.STATE_NAME_CODE = '{_AGENT_STATES[state]}'"
            for state in _UNAVAILABLE
        },
    )


def _declare_calls_while_unavailable(source: Source) -> Hierarchy:
    def declare_state_calls(state: str) -> tuple[Measure, ...]:
        answered, dialled = (
            f"in_{state.lower()} AND {negation}initiates" for negation in ("NOT ", "")
        )
        return (
            Measure(
                f"{state}_IN", f"Calls answered in the state {state}.", f"{answered} AND answers"
            ),
            Measure(
                f"{state}_IN_TIME",
                "Seconds of their talk and hold within the period.",
                f"{answered} AND handled AND (talking OR holding)",
                "seconds",
            ),
            Measure(
                f"{state}_OUT",
                f"Calls dialled in the state {state}.",
                f"{dialled} AND begins AND s.START_TS = irf.START_TS AND dialling",
            ),
            Measure(
                f"{state}_OUT_TIME",
                "Seconds of their dialling, talk and hold within the period.",
                f"{dialled} AND (dialling OR talking OR holding)",
                "seconds",
            ),
        )

    return Hierarchy(
        name="I_SESS_STATE",
        number=12,
        grain="One agent's states, over all devices of one medium",
        source=source,
        keys=(*keys.declare_common("irf"), *keys.declare_resource("irf", "The agent.")),
        measures=tuple(measure for state in _UNAVAILABLE for measure in declare_state_calls(state)),
        where=" OR ".join(f"in_{state.lower()}" for state in _UNAVAILABLE),
    )


def _declare_agent_intervals(resource_facts: Source, source: Source) -> Hierarchy:
    offers = Hierarchy(
        name="I_AGENT",
        number=11,
        grain="One agent's time on interactions",
        source=resource_facts,
        keys=(
            *keys.declare_common("irf"),
            *keys.declare_resource("irf", "The agent."),
            keys.declare_direction("irf.INTERACTION_TYPE_KEY"),
        ),
        measures=(
            Measure("OFFERED", "Customers' interactions offered or dialled.", "offered"),
            Measure("ACCEPTED_EVENTUALLY", "Those accepted, then or later.", "handled"),
        ),
        where="is_agent AND offered",
    )
    received = (
        ("ENGAGE", "talk", "CONS_RCV_TALK"),
        ("HOLD", "hold", "CONS_RCV_HOLD"),
        ("WRAP", "wrap-up", "CONS_RCV_ACW"),
    )
    return Hierarchy(
        name=offers.name,
        number=offers.number,
        grain=offers.grain,
        source=source,
        keys=offers.keys,
        measures=(
            *offers.measures,
            Measure("ACCEPTED", "Customers' interactions answered in the period.", "answers"),
            *_declare_state_measures(
                "INVITE", "ringing or dialling for a customer", "invited AND inviting"
            ),
            *_declare_state_measures("ENGAGE", "talk with a customer", "handled AND talking"),
            *_declare_state_measures("HOLD", "holding a customer", "handled AND holding"),
            *_declare_state_measures(
                "WRAP", "wrap-up", f"handled AND {_format_phase_test('AFTER_CALL_WORK')}"
            ),
            *_declare_state_measures(
                "CONSULT_INITIATED",
                "talk or hold in consultations made",
                _format_phase_test("CONS_INIT_TALK", "CONS_INIT_HOLD"),
            ),
            *(
                measure
                for prefix, kind, when in (
                    ("RECEIVED", "simple", "NOT handled"),
                    ("RCV_WARM", "warm", "handled"),
                )
                for name, label, phase in received
                for measure in _declare_state_measures(
                    f"CONSULT_{prefix}_{name}",
                    f"{label} for {kind} consultations received",
                    f"{when} AND {_format_phase_test(phase)}",
                )
            ),
        ),
        where="is_agent AND irf.RESOURCE_KEY IS NOT NULL",
        secondary=offers,
    )


def declare_hierarchies(resource_facts: Source) -> list[Hierarchy]:
    state_terms = {
        f"is_{state.lower()}": f"rs.STATE_NAME_CODE = '{code}'"
        for state, code in _AGENT_STATES.items()
    }
    interaction_states = _build_interaction_state_source()
    calls = _declare_calls_while_unavailable(interaction_states)
    sessions = replace(
        calls,
        source=sources.build_state_source(agent_activity.SM_RES_STATE_FACT, **state_terms),
        keys=_AGENT,
        measures=(
            # A session's states follow each other without a gap.
            Measure("ACTIVE_TIME", "Seconds logged in.", None, "seconds"),
            *(
                measure
                for name in _AGENT_STATES
                for measure in _declare_state_measures(
                    name, f"the state {name}", f"is_{name.lower()}"
                )
            ),
            *calls.measures,
        ),
        where=None,
        secondary=calls,
    )
    reasons = Hierarchy(
        name="I_STATE_RSN",
        number=13,
        grain="One agent's time in one state for one reason",
        source=sources.build_state_source(agent_activity.SM_RES_STATE_REASON_FACT),
        keys=(
            *_AGENT,
            keys.declare_dimension_key(
                "RESOURCE_STATE_KEY",
                "The state.",
                dimensions.RESOURCE_STATE,
                "s.RESOURCE_STATE_KEY",
            ),
            keys.declare_dimension_key(
                "RESOURCE_STATE_REASON_KEY",
                "The reason.",
                agent_activity.RESOURCE_STATE_REASON,
                "s.RESOURCE_STATE_REASON_KEY",
            ),
        ),
        measures=_declare_state_measures("STATE_RSN", "that state and reason", None),
    )
    return [_declare_agent_intervals(resource_facts, interaction_states), sessions, reasons]
