"""The facts about interactions."""

import polars as pl

from infomart_assets.model.core import dimensions, gidb
from infomart_assets.model.core.dimensions import NO_VALUE, PURGE_FLAG, TENANT_KEY, UNKNOWN
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.personal_data import Masker, personal_text
from infomart_assets.model.core.subject_area import SubjectArea
from infomart_assets.model.core.unknown_phases import UNKNOWN_PHASES
from resources.table import AUDIT, Column, Table, bigint, integer, numeric, text

START_KEY = "START_DATE_TIME_KEY"
OPEN_END_TS = 2_114_380_800
"""END_TS of an open fact: the start of 2037, which has a row in DATE_TIME."""


def declare_key(name: str, description: str, dimension: Table, default: int = NO_VALUE) -> Column:
    return integer(name, description, default, dimension.name)


def declare_time_key(name: str, description: str) -> Column:
    return bigint(name, description, references="DATE_TIME")


def declare_count(name: str, description: str) -> Column:
    return integer(name, description, 0)


def _mask_target_address(masker: Masker, name: str) -> pl.Expr:
    return masker.mask_column(name, ~pl.col("INTERACTION_TYPE_KEY").is_in(masker.inbound_keys))


def declare_fact(
    name: str, description: str, *columns: Column, upstream: tuple[Table, ...]
) -> Table:
    """Returns a fact table keyed by its first column. Referenced dimensions are upstream too."""
    inputs = [table.name for table in upstream] + [
        column.references for column in columns if column.references
    ]
    return Table(
        name,
        description,
        "facts",
        (columns[0].name,),
        (*columns, *AUDIT),
        time=START_KEY,
        upstream=tuple(dict.fromkeys(inputs)),
    )


START = declare_time_key(START_KEY, "The quarter-hour in which it began.")
TIME = (
    bigint("START_TS", "Its start."),
    bigint("END_TS", "Its end."),
    START,
    declare_time_key("END_DATE_TIME_KEY", "The quarter-hour in which it ended."),
    declare_count("ACTIVE_FLAG", "1 while it is open."),
)
CLIPS = (
    declare_count("LEAD_CLIP_DURATION", "Its seconds inside its first quarter-hour."),
    declare_count("TRAIL_CLIP_DURATION", "Its seconds inside its last quarter-hour."),
)
MEDIA_TYPE_KEY = declare_key("MEDIA_TYPE_KEY", "The medium.", dimensions.MEDIA_TYPE, UNKNOWN)
INTERACTION_TYPE_KEY = declare_key(
    "INTERACTION_TYPE_KEY", "The direction.", dimensions.INTERACTION_TYPE, UNKNOWN
)
GROUP_COMBINATION_KEY = declare_key(
    "RESOURCE_GROUP_COMBINATION_KEY",
    "The resource's groups at the start.",
    dimensions.RESOURCE_GROUP_COMBINATION,
)
_KIND = (TENANT_KEY, INTERACTION_TYPE_KEY, MEDIA_TYPE_KEY)
_PART_OF_INTERACTION = (
    bigint("INTERACTION_ID", "The interaction."),
    bigint("INTERACTION_SDT_KEY", f"The interaction's {START_KEY}."),
    *_KIND,
    declare_key(
        "TECHNICAL_DESCRIPTOR_KEY", "Role and result.", dimensions.TECHNICAL_DESCRIPTOR, UNKNOWN
    ),
)
ORIGIN = (
    text("ORIGIN_CALLID", "The call in which it began. With the next two, this fixes its id."),
    text("ORIGIN_DEVICE", "The device's name or number."),
    integer("ORIGIN_ORDINAL", "1 for the device's first part in that call, and so on."),
)
_TRAILER = (
    text("ORSSESSIONID", "The orchestration session; not supplied."),
    PURGE_FLAG,
    bigint("PRODUCER_BATCH_ID", "Reserved."),
)
_CALL_ROWS = (gidb.G_CALL, gidb.G_PARTY, gidb.G_PARTY_HISTORY)


def _declare_link(id_name: str, slot_name: str, description: str) -> tuple[Column, Column]:
    return bigint(id_name, description), bigint(slot_name, f"That row's {START_KEY}.")


def _declare_resource(name: str, description: str, default: int = NO_VALUE) -> Column:
    return declare_key(name, description, dimensions.RESOURCE, default)


INTERACTION_FACT = declare_fact(
    "INTERACTION_FACT",
    "One interaction as the customer experienced it, to the end of the last wrap-up.",
    bigint("INTERACTION_ID", "Its id, which no rebuild changes."),
    *_KIND,
    text("MEDIA_SERVER_IXN_GUID", "Its first call."),
    numeric("MEDIA_SERVER_IXN_ID", "That call's connection id."),
    text("MEDIA_SERVER_ROOT_IXN_GUID", "The first call of its thread; for voice, its own."),
    numeric("MEDIA_SERVER_ROOT_IXN_ID", "That call's connection id."),
    personal_text("SOURCE_ADDRESS", "The caller or sender.", Masker.mask_column),
    personal_text("TARGET_ADDRESS", "The number dialled, or the recipient.", _mask_target_address),
    text("SUBJECT", "The subject of an e-mail or chat."),
    declare_count("STATUS", "0, or the code of a fault in its source rows."),
    *_declare_link("ANCHOR_ID", "ANCHOR_SDT_KEY", "The resource fact that best stands for it."),
    integer(SOURCE, "The source of its first call, in CTL_DS."),
    *TIME,
    *_TRAILER[1:],
    upstream=(*_CALL_ROWS, gidb.G_AGENT_STATE_HISTORY),
)

PHASES_BY_PREFIX = {
    "DIAL": "dialling",
    "RING": "ringing",
    "TALK": "talk outside consultation and conference",
    "HOLD": "hold outside consultation and conference",
    "AFTER_CALL_WORK": "wrap-up",
    "CONS_INIT_DIAL": "dialling a consultation",
    "CONS_INIT_TALK": "talk in a consultation that it made",
    "CONS_INIT_HOLD": "hold in a consultation that it made",
    "CONS_RCV_RING": "ringing for a consultation",
    "CONS_RCV_TALK": "talk in a consultation that it received",
    "CONS_RCV_HOLD": "hold in a consultation that it received",
    "CONS_RCV_ACW": "wrap-up after a consultation alone",
    "POST_CONS_XFER_RING": "ringing after a two-step transfer",
    "POST_CONS_XFER_TALK": "talk after a two-step transfer",
    "POST_CONS_XFER_HOLD": "hold after a two-step transfer",
    "CONF_INIT_TALK": "talk once it had set up a conference",
    "CONF_INIT_HOLD": "hold once it had set up a conference",
    "CONF_JOIN_RING": "ringing to join a conference",
    "CONF_JOIN_TALK": "talk in a conference that it joined",
    "CONF_JOIN_HOLD": "hold in a conference that it joined",
    "AGENT_TO_AGENT_CONS": "talk in a conference after the customer left",
    "CUSTOMER_DIAL": "dialling the customer",
    "CUSTOMER_RING": "ringing with the customer on the call",
    "CUSTOMER_TALK": "talk with the customer on the call",
    "CUSTOMER_HOLD": "hold with the customer on the call",
    "CUSTOMER_ACW": "wrap-up after a customer's call",
}
"""Each prefix has a _COUNT and a _DURATION column. The CUSTOMER_ ones overlap the others."""


def _declare_phase_columns(prefix: str, phase: str) -> tuple[Column, Column]:
    count_description = (
        f"Spells of {phase}." if prefix.endswith("HOLD") else f"1 if there was {phase}."
    )
    return declare_count(f"{prefix}_COUNT", count_description), declare_count(
        f"{prefix}_DURATION", f"Seconds of {phase}."
    )


INTERACTION_RESOURCE_FACT = declare_fact(
    "INTERACTION_RESOURCE_FACT",
    "One attempt by a resource to start or handle an interaction, with the mediation before it.",
    bigint("INTERACTION_RESOURCE_ID", "Its id, from the same sequence as MEDIATION_SEGMENT_ID."),
    *_PART_OF_INTERACTION,
    _declare_resource("RESOURCE_KEY", "The agent or device, or the queue where it ended.", UNKNOWN),
    _declare_resource("MEDIA_RESOURCE_KEY", "The device used.", UNKNOWN),
    GROUP_COMBINATION_KEY,
    declare_key("PLACE_KEY", "The agent's place.", dimensions.PLACE),
    declare_key("STRATEGY_KEY", "The strategy that routed it.", dimensions.STRATEGY),
    declare_key("ROUTING_TARGET_KEY", "The strategy's target.", dimensions.ROUTING_TARGET),
    declare_key("REQUESTED_SKILL_KEY", "The skills asked for.", dimensions.REQUESTED_SKILL),
    declare_key(
        "RES_PREVIOUS_SM_STATE_KEY", "The agent's state before it.", dimensions.RESOURCE_STATE
    ),
    *_declare_link(
        "RES_PREVIOUS_SM_STATE_FACT_KEY", "RES_PREV_SM_STATE_FACT_SDT_KEY", "That state's fact."
    ),
    _declare_resource("LAST_RP_RESOURCE_KEY", "The last routing point on the way."),
    _declare_resource("LAST_QUEUE_RESOURCE_KEY", "The last queue on the way."),
    _declare_resource("LAST_VQUEUE_RESOURCE_KEY", "The last virtual queue on the way."),
    _declare_resource("LAST_IVR_RESOURCE_KEY", "The last IVR port on the way."),
    *_declare_link(
        "MEDIATION_SEGMENT_ID", "MEDIATION_SEGMENT_SDT_KEY", "The queue stay that led to it."
    ),
    _declare_resource("MEDIATION_RESOURCE_KEY", "That stay's queue."),
    *_declare_link(
        "LAST_MEDIATION_SEGMENT_ID", "LAST_MEDIATION_SEGMENT_SDT_KEY", "The last stay on the way."
    ),
    declare_time_key("MEDIATION_START_DATE_TIME_KEY", "The quarter-hour in which mediation began."),
    *_declare_link("PREV_IRF_ID", "PREV_IRF_SDT_KEY", "The attempt that caused this one."),
    *_declare_link(
        "RECEIVED_FROM_IXN_RESOURCE_ID",
        "RECEIVED_FROM_IXN_RES_SDT_KEY",
        "The attempt that sent the transfer, consultation or conference.",
    ),
    integer("INTERACTION_RESOURCE_ORDINAL", "Its order within the interaction, from 1."),
    declare_count(
        "IRF_ANCHOR", "1 on the first attempt that handled the interaction, else where it ended."
    ),
    bigint("IRF_ANCHOR_TS", "The time of the first reply, for offline media."),
    declare_key("ANCHOR_FLAGS_KEY", "Which firsts this attempt holds.", dimensions.ANCHOR_FLAGS, 0),
    declare_count("LAST_INTERACTION_RESOURCE", "1 on the last resource to join."),
    text("PARTYGUID", "The party in GIDB_G_PARTY."),
    personal_text("TARGET_ADDRESS", "The number that this resource dialled.", Masker.mask_column),
    declare_count("ROUTING_POINT_DURATION", "Seconds on routing points."),
    declare_count("QUEUE_DURATION", "Seconds in ACD queues."),
    declare_count("IVR_PORT_DURATION", "Seconds on IVR ports."),
    declare_count(
        "MEDIATION_DURATION", "Seconds from the start of mediation to its end; no ringing."
    ),
    declare_count("MEDIATION_COUNT", "1 if there was mediation."),
    declare_count(
        "PREVIOUS_MEDIATION_DURATION", "Mediation and ringing of earlier, redirected attempts."
    ),
    declare_count("HANDLE_COUNT", "1 if the resource answered or originated."),
    declare_count("CUSTOMER_HANDLE_COUNT", "1 if it was connected with the customer."),
    declare_count(
        "MET_SERVICE_OBJECTIVE_FLAG", "1 if first answered within the attached objective."
    ),
    declare_count("SHORT_ABANDONED_FLAG", "1 if the customer gave up within the short threshold."),
    UNKNOWN_PHASES,
    integer("STOP_ACTION", "1 if the resource left first, 0 if the customer did; else null."),
    declare_count("CONFERENCE_INITIATED_COUNT", "Conferences that it set up."),
    declare_count("ASM_COUNT", "Not supplied; 0."),
    declare_count("ASM_ENGAGE_DURATION", "Not supplied; 0."),
    declare_count("FOCUS_TIME_COUNT", "Not supplied; 0."),
    declare_count("FOCUS_TIME_DURATION", "Not supplied; 0."),
    *(
        column
        for prefix, phase in PHASES_BY_PREFIX.items()
        for column in _declare_phase_columns(prefix, phase)
    ),
    *TIME,
    *CLIPS,
    *ORIGIN,
    *_TRAILER,
    upstream=(*_CALL_ROWS, gidb.G_VIRTUAL_QUEUE, gidb.G_AGENT_STATE_HISTORY),
)

MEDIATION_SEGMENT_FACT = declare_fact(
    "MEDIATION_SEGMENT_FACT",
    "One stay in a queue or virtual queue. It ends on leaving the queue, before any ringing.",
    bigint("MEDIATION_SEGMENT_ID", "Its id."),
    *_PART_OF_INTERACTION,
    _declare_resource("RESOURCE_KEY", "The queue.", UNKNOWN),
    GROUP_COMBINATION_KEY,
    declare_key("WORKBIN_KEY", "The workbin.", dimensions.WORKBIN),
    *_declare_link(
        "IXN_RESOURCE_ID", "IXN_RESOURCE_SDT_KEY", "The attempt whose mediation holds it."
    ),
    *_declare_link(
        "TARGET_IXN_RESOURCE_ID", "TARGET_IXN_RESOURCE_SDT_KEY", "The attempt that it was sent to."
    ),
    text("MEDIA_SERVER_IXN_GUID", "The call."),
    text("MEDIATION_GUID", "The queue's party, or the virtual queue's stay."),
    integer("ENTRY_ORDINAL", "Its order among the interaction's stays, from 1."),
    declare_count("MEDIATION_DURATION", "Seconds in the queue."),
    declare_count("ONLINE_DURATION", "Those with the customer on the line."),
    integer("ANSWER_THRESHOLD", "The q-answer-threshold in force."),
    declare_count("MET_THRESHOLD_FLAG", "1 if answered within it, ringing included."),
    declare_count("SHORT_ABANDONED_FLAG", "1 if abandoned within q-short-abandoned-threshold."),
    UNKNOWN_PHASES,
    declare_count("USERDATA_FLAG", "1 if it has user-data rows of its own."),
    *TIME,
    *ORIGIN,
    *_TRAILER,
    upstream=(*_CALL_ROWS, gidb.G_VIRTUAL_QUEUE),
)

TABLES = (INTERACTION_FACT, INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT)

INTERACTIONS = "interactions"
"""The stage that builds these."""
SUBJECT = SubjectArea(
    tables=lambda _: TABLES,
    inputs={INTERACTIONS: (gidb.G_PARTY_HISTORY, gidb.G_AGENT_STATE_HISTORY)},
    call_details={
        gidb.G_CALL: "CALLID",
        gidb.G_PARTY: "CALLID",
        gidb.G_VIRTUAL_QUEUE: "ORIGCALLID",
    },
)
