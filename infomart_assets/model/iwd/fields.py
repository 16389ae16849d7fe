"""The task fields that a source can supply, and the table that stores its raw events."""

from typing import NamedTuple

from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.personal_data import (
    nonpersonal_text,
    personal_text,
    with_custom_mask,
)
from resources.table import AUDIT, Column, Table, bigint, integer, text

TASK = (SOURCE, "INTERACTION_ID")
"""The columns that identify a task."""
TASK_COLUMNS = (
    integer(SOURCE, "The source, in CTL_DS."),
    nonpersonal_text("INTERACTION_ID", "The task's id in its source."),
)
FILES, SERVER = SOURCE_KINDS = ("tasks", "interaction-server")

OPEN = ("new", "captured", "queued", "assigned", "held", "errorheld")
FINAL = ("completed", "canceled", "rejected")
HELD = ("held", "errorheld", "newheld")
STATUSES = (*OPEN, *FINAL, "newheld", "distributed")


class Field(NamedTuple):
    column: Column
    server_column: str
    """The default column in Interaction Server's tables."""

    @property
    def name(self) -> str:
        """The field's name in a mapping file."""
        return self.column.name.removesuffix("_TS").lower().replace("_", "-")


def _declare_extended(name: str, description: str, attribute: str) -> Field:
    declare = bigint if name.endswith("_TS") else nonpersonal_text
    return Field(declare(name, description), f"IWD_ext_{attribute}")


CUSTOM_ATTRIBUTES = tuple(f"CUSTOM_ATTRIBUTE{n}" for n in range(1, 11))
CUSTOM_DIMS = tuple(f"CUSTOM_DIM_ATTRIBUTE{n}" for n in range(1, 6))
CLASSIFYING = (
    Field(
        nonpersonal_text("CAPTURE_ID", "The task's id in the system that submitted it."),
        "external_id",
    ),
    Field(nonpersonal_text("TENANT", "The tenant's runtime id."), "IWD_tenantId"),
    Field(nonpersonal_text("SOLUTION", "The solution's runtime id."), "IWD_solutionId"),
    Field(nonpersonal_text("DEPARTMENT", "The department's runtime id."), "IWD_departmentId"),
    Field(nonpersonal_text("PROCESS", "The process's runtime id."), "IWD_processId"),
    Field(
        nonpersonal_text("CAPTURE_POINT", "The capture point's runtime id."), "IWD_capturePointId"
    ),
    Field(nonpersonal_text("CATEGORY", "The category."), "IWD_category"),
    Field(nonpersonal_text("CHANNEL", "The channel that it came by."), "IWD_channel"),
    Field(nonpersonal_text("MEDIA_TYPE", "The media type."), "media_type"),
    Field(nonpersonal_text("INTERACTION_TYPE", "The interaction's type."), "type"),
    Field(nonpersonal_text("INTERACTION_SUBTYPE", "The interaction's subtype."), "subtype"),
    Field(bigint("PRIORITY", "The priority."), "priority"),
    Field(bigint("BUSINESS_VALUE", "The business value."), "IWD_businessValue"),
    Field(with_custom_mask(text("CUSTOMER", "The customer's id.")), "IWD_ext_customerId"),
    _declare_extended("CUSTOMER_SEGMENT", "The customer's segment.", "customerSegment"),
    _declare_extended("PRODUCT", "The product's type.", "productType"),
    _declare_extended("PRODUCT_SUBTYPE", "The product's subtype.", "productSubtype"),
    _declare_extended("SOURCE_PROCESS", "The submitting system's process.", "sourceProcessType"),
    _declare_extended("SOURCE_PROCESS_SUBTYPE", "That process's subtype.", "sourceProcessSubtype"),
    _declare_extended("SOURCE_TENANT", "The submitting system's tenant.", "sourceTenant"),
    _declare_extended("SOURCE_CREATED_TS", "Its creation in that system.", "sourceCreatedDateTime"),
    _declare_extended("SOURCE_FIRST_CREATED_TS", "Its first origin.", "sourceFirstCreatedDateTime"),
    *(
        Field(with_custom_mask(text(name, "A custom attribute.")), "")
        for name in (*CUSTOM_ATTRIBUTES, *CUSTOM_DIMS)
    ),
)
"""A value applies until the next one, and the first applies from the task's creation."""
TRANSIENT = (
    Field(nonpersonal_text("QUEUE", "The queue or workbin."), "queue"),
    Field(bigint("DUE_TS", "When it is due."), "IWD_dueDateTime"),
    Field(bigint("ACTIVATION_TS", "When it may be distributed."), "IWD_activationDateTime"),
    _declare_extended(
        "SOURCE_DUE_TS", "When it is due in the submitting system.", "sourceDueDateTime"
    ),
    Field(personal_text("REQUESTED_AGENT", "The agent asked for.", None), "IWD_ext_requestedAgent"),
    _declare_extended("REQUESTED_SKILL", "The skill asked for.", "requestedSkill"),
    _declare_extended("RESULT_CODE", "The result.", "resultCode"),
)
"""A value applies until the next one."""
CREATED = Field(bigint("CREATED_TS", "When the task was created."), "received_at")
ATTRIBUTES = (*CLASSIFYING, *TRANSIENT, CREATED)

EVENTS = Table(
    "GIDB_TASK_EVENT",
    "One event of a task, as its source gave it. A value that it does not state is null.",
    "gidb",
    (*TASK, "EVENT_TS", "SEQUENCE", "SOURCE_EVENT_ID", "STATE", "AGENT", "QUEUE"),
    (
        *TASK_COLUMNS,
        bigint("ID", "The event's number in the mart."),
        bigint("EVENT_TS", "When it happened."),
        bigint("SEQUENCE", "Its place among its task's events, if a file says."),
        bigint("SOURCE_EVENT_ID", "Its number in the Event Log."),
        nonpersonal_text("STATE", "The state or event, in the source's own word."),
        nonpersonal_text(
            "ACTION", "What it is: `state`, `unknown`, `snapshot`, or an Event Log action."
        ),
        nonpersonal_text(
            "PHASE", "The status that its state or queue gives, apart from holds and agents."
        ),
        integer("IS_HELD", "1 if it begins a hold, 0 if it ends any."),
        integer("IS_ASSIGNED", "1 if it gives the task to an agent, 0 if it takes it away."),
        personal_text("AGENT", "The agent.", None),
        nonpersonal_text("QUEUE_TYPE", "InteractionQueue, or the kind of workbin."),
        personal_text("QUEUE_TARGET", "The workbin's owner.", None),
        *(field.column for field in ATTRIBUTES),
        *AUDIT,
    ),
    time="EVENT_TS",
    is_raw_input=True,
)
EXPIRED = Table(
    "STG_TASK_EXPIRED",
    "One task whose details have expired, so that neither it nor its old events count again.",
    "iwd_facts",
    TASK,
    (
        *TASK_COLUMNS,
        bigint("EXPIRED_TS", "Its last event that expired."),
        bigint("EXPIRED_CREATED_TS", "Its creation."),
        integer("EXPIRED_STATUS_KEY", "The final status that it had."),
    ),
)

UNKNOWN, SNAPSHOT = "unknown", "snapshot"
"""Values of ACTION. A snapshot is a row of `interactions` that is newer than the Event Log."""
