"""The IDB's code numbers that the mart relies on. A site overrides them in [idb-codes].

Event and cause numbers are not public, so none is used: outcomes come from states and times.
"""

from dataclasses import dataclass, fields

from resources.options import Option, Options, make_integer_list_parser

Code = tuple[int, ...]
"""The numeric codes that are equivalent for one field."""


@dataclass(frozen=True)
class Codes:
    call_internal: Code = (1,)
    call_inbound: Code = (2,)
    call_outbound: Code = (3,)
    call_consult: Code = (4,)
    media_voice: Code = (1, 0)
    media_email: Code = (2,)
    media_chat: Code = (3,)
    merge_conference: Code = (2,)
    party_internal: Code = (1,)
    party_external: Code = (2,)
    party_place: Code = (3,)
    party_queue: Code = (4,)
    party_workbin: Code = (5,)
    party_strategy: Code = (6,)
    party_change_created: Code = (1,)
    party_change_ended: Code = (2,)
    state_initiated: Code = (1,)
    state_alerting: Code = (2,)
    state_connected: Code = (3,)
    state_held: Code = (4,)
    state_queued: Code = (5,)
    state_failed: Code = (6,)
    device_extension: Code = (1,)
    device_position: Code = (2,)
    device_queue: Code = (3,)
    device_routing_point: Code = (4, 6, 19, 21, 22)
    device_virtual_queue: Code = (5,)
    device_ivr_port: Code = (7,)
    virtual_queue_diverted: Code = (13,)
    virtual_queue_cause_normal: Code = (1,)
    virtual_queue_cause_abandoned: Code = (2,)
    virtual_queue_cause_stuck: Code = (3,)
    virtual_queue_cause_parallel: Code = (101,)
    virtual_queue_cause_strategy_default: Code = (102,)
    virtual_queue_cause_switch_default: Code = (103,)
    virtual_queue_cause_targets_cleared: Code = (104,)
    user_data_deleted: Code = (4,)
    user_data_final: Code = (5,)
    target_agent: Code = (0,)
    target_place: Code = (1,)
    target_agent_group: Code = (2,)
    target_place_group: Code = (3,)
    agent_logged_off: Code = (0,)
    agent_logged_on: Code = (1,)
    agent_not_ready: Code = (2,)
    agent_ready: Code = (3,)
    agent_wrap_up: Code = (4,)
    agent_busy: Code = (5,)

    @classmethod
    def from_options(cls, options: Options) -> Codes:
        return cls(*map(options.get, CODE_OPTIONS))


def _parse_codes(value: str) -> Code:
    if not (numbers := make_integer_list_parser()(value)):
        raise ValueError("expected one or more numbers with commas between them.")
    return numbers


CODE_OPTIONS = tuple(
    Option(
        "idb-codes",
        field.name.replace("_", "-"),
        ",".join(map(str, getattr(Codes, field.name))),
        _parse_codes,
        "The IDB's numbers for this.",
    )
    for field in fields(Codes)
)
