"""The format of Amazon Connect's contact records and agent events."""

from infomart_assets.model.core.personal_data import Masker, nonpersonal_text, personal_text
from infomart_assets.model.core.staging import (
    ATTRIBUTES_COLUMN,
    DURATION_COLUMNS,
    NAME_COLUMNS,
    declare_record_table,
)
from infomart_assets.model.formats.source_format import SourceFormat
from resources.table import bigint

_HIERARCHY = nonpersonal_text(
    "HIERARCHY", "The agent's hierarchy groups, separated by tabs. Null if it has no such field."
)
STG_CONTACT = declare_record_table(
    "STG_CONTACT",
    "One Amazon Connect contact record.",
    nonpersonal_text(
        "INITIAL_ID", "The first contact of its interaction, unless it is that itself."
    ),
    nonpersonal_text("NEXT_ID", "The contact that follows it."),
    nonpersonal_text("CHANNEL", "The medium."),
    nonpersonal_text("METHOD", "How it was initiated."),
    *NAME_COLUMNS,
    personal_text("CUSTOMER", "The customer's address.", Masker.mask_column),
    nonpersonal_text("SYSTEM", "The centre's address."),
    personal_text("SENT_TO", "The outside address that it was transferred to.", Masker.mask_column),
    bigint("UPDATED_TS", "Its last update."),
    bigint("ENQUEUED_TS", "When it entered the queue."),
    bigint("DEQUEUED_TS", "When it left the queue."),
    bigint("ANSWERED_TS", "When it reached the agent."),
    bigint("WRAP_TS", "When the wrap-up began."),
    bigint("DISCONNECTED_TS", "When the customer left."),
    *DURATION_COLUMNS,
    bigint("HOLDS", "The number of holds."),
    ATTRIBUTES_COLUMN,
    _HIERARCHY,
)
STG_AGENT_EVENT = declare_record_table(
    "STG_AGENT_EVENT",
    "One Amazon Connect agent event.",
    personal_text("AGENT", "The agent.", None),
    nonpersonal_text("EVENT", "Its type."),
    nonpersonal_text("STATUS", "The name of the agent's status."),
    nonpersonal_text("STATUS_TYPE", "ROUTABLE, CUSTOM or OFFLINE, if it is given."),
    nonpersonal_text(
        "CONTACT_STATES", "The states of the agent's contacts, with spaces between them."
    ),
    _HIERARCHY,
)
AMAZON_CONNECT = SourceFormat(
    "amazon-connect",
    "infomart_assets.extract.files.formats.amazon_connect.loader:AmazonConnect",
    (STG_CONTACT, STG_AGENT_EVENT),
)
