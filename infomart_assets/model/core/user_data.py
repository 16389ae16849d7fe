"""The tables of data attached to interactions."""

from dataclasses import replace
from functools import cache

from infomart_assets.model.core import gidb
from infomart_assets.model.core import user_data_mapping as mapping
from infomart_assets.model.core.dimensions import (
    INTERACTION_DESCRIPTOR,
    NO_VALUE,
    TENANT_KEY,
    declare_dimension,
)
from infomart_assets.model.core.facts import INTERACTION_RESOURCE_FACT, START, declare_fact
from infomart_assets.model.core.idb_tables import SOURCE, declare_event_table
from infomart_assets.model.core.personal_data import (
    Masker,
    nonpersonal_text,
    personal_text,
    with_custom_mask,
)
from infomart_assets.model.core.subject_area import SubjectArea
from infomart_assets.model.core.user_data_mapping import TableMapping, list_mappings
from resources.options import Option, Options, make_integer_parser, parse_boolean
from resources.table import AUDIT, Column, Table, View, bigint, integer, text

USER_EVENT_TIMEOUT = Option(
    "gim-etl",
    "user-event-data-timeout",
    "3600",
    make_integer_parser(0, 30 * 86_400),
    "Seconds after a call's end in which a user event still counts for it.",
)
LINK_VOICE, LINK_MULTIMEDIA = (
    Option(
        "gim-etl",
        f"link-msf-userdata-{suffix}",
        "false",
        parse_boolean,
        f"Give every {media} queue stay user-data rows of its own.",
    )
    for suffix, media in (("voice", "voice"), ("mm", "multimedia"))
)
LINK_QUEUE = Option(
    "gim-etl-queue-*",
    "link-msf-userdata",
    "false",
    parse_boolean,
    "Give the stays in the queue named by the section user-data rows of their own, or none.",
)


def get_queue_link_overrides(options: Options) -> dict[str, bool]:
    """Returns link-msf-userdata by queue name, for the queues that set it."""
    return {
        section.removeprefix(LINK_QUEUE.section[:-1]): options.get(LINK_QUEUE, section)
        for section in options.list_sections(LINK_QUEUE.section)
        if LINK_QUEUE.name in options.configured[section]
    }


G_SECURE_USERDATA_HISTORY = declare_event_table(
    "G_SECURE_USERDATA_HISTORY",
    "One change of a key that ICON keeps apart as sensitive.",
    *(
        column
        for column in gidb.G_USERDATA_HISTORY.columns
        if column not in AUDIT and column.name not in ("ID", "GSYS_DOMAIN", SOURCE)
    ),
    key=("ID", "CALLID"),
    time="ADDED_TS",
)
CALL_VALUES = {
    "G_CUSTOMER_SEGMENT": "CustomerSegment",
    "G_SERVICE_TYPE": "ServiceType",
    "G_SERVICE_SUBTYPE": "ServiceSubType",
    "G_BUSINESS_RESULT": "Business Result",
    "CUSTOMER_ID": "CustomerID",
    **{
        f"{prefix}_ID": f"{prefix}_ID"
        for prefix in ("TRANSACTION", "CAUSE", "ACCOUNT", "DESTINATION", "TARGET")
    },
}
"""The attached key that each column of G_CALL_USERDATA stores."""
G_CALL_USERDATA = declare_event_table(
    "G_CALL_USERDATA",
    "The standard keys of one call, as they stood at its end.",
    gidb.CALLID,
    *(
        personal_text(
            name,
            f"Read as the key {key}.",
            Masker.mask_custom_column if name in ("CUSTOMER_ID", "ACCOUNT_ID") else None,
        )
        for name, key in CALL_VALUES.items()
    ),
    *gidb.ADDED,
    key=("ID", "CALLID"),
    time="ADDED_TS",
)
G_CUSTOM_DATA_S = declare_event_table(
    "G_CUSTOM_DATA_S",
    "One key sent in a user event, perhaps after the call.",
    nonpersonal_text("CALLID", "The call, if the event names one."),
    nonpersonal_text("PARTYID", "The sender's PARTYGUID, if the event names a party."),
    integer("PSEQ", "Its order within the party."),
    gidb.ENDPOINTID,
    nonpersonal_text("ENDPOINTDN", "The device's name or number."),
    gidb.AGENTID,
    *gidb.PAIR,
    *gidb.ADDED,
    key=("ID", "KEYNAME"),
    time="ADDED_TS",
)
STG_USER_EVENTS = Table(
    "STG_USER_EVENTS",
    "One row of GIDB_G_CUSTOM_DATA_S, with the party that it was found to belong to.",
    "facts",
    (SOURCE, "ID", "KEYNAME", "ADDED_TS"),
    (
        integer(SOURCE, "The source that the event came from, in CTL_DS."),
        bigint("ID", "The source's row number."),
        gidb.CALLID,
        gidb.PARTYID,
        bigint("PARTY_START_TS", "That party's start."),
        *gidb.PAIR,
        bigint("ADDED_TS", "When it was sent."),
        *AUDIT,
    ),
    time="PARTY_START_TS",
    end="ADDED_TS",
    upstream=(G_CUSTOM_DATA_S.name, gidb.G_PARTY.name),
)

_SOURCES = (gidb.G_USERDATA_HISTORY, G_SECURE_USERDATA_HISTORY, G_CALL_USERDATA, STG_USER_EVENTS)
_EXTENDED = (
    bigint("INTERACTION_RESOURCE_ID", "The resource fact, or a linked segment fact."),
    START,
    TENANT_KEY,
)
_DESCRIPTIONS = {
    mapping.GENERAL.name: "The standard attached values of one resource fact.",
    mapping.SOCIAL_CATEGORIES.name: "One combination of the categories of a social message.",
    mapping.SOCIAL_SCORES.name: "The social-media scores of one resource fact that has any.",
}


def get_mapped_table(mapped: TableMapping) -> Table:
    return _declare_mapped_table(mapping.STANDARD.get(mapped.name, mapped))


@cache
def _declare_mapped_table(mapped: TableMapping) -> Table:
    if mapped is mapping.DESCRIPTOR:
        return INTERACTION_DESCRIPTOR
    columns = [
        with_custom_mask(
            text(name, f"The attached key {attribute.key}.", attribute.default), attribute.key
        )
        for name, attribute in mapped.attributes
    ]
    if mapped.key_column:
        description = _DESCRIPTIONS.get(
            mapped.name, "One combination of the site's attached values."
        )
        key = integer("ID", f"Its key, which IRF_USER_DATA_KEYS.{mapped.key_column} holds.")
        return declare_dimension(
            mapped.name, description, key, TENANT_KEY, *columns, upstream=_SOURCES
        )
    description = _DESCRIPTIONS.get(mapped.name, "The site's attached values of one resource fact.")
    upstream = (INTERACTION_RESOURCE_FACT, *_SOURCES)
    return declare_fact(mapped.name, description, *_EXTENDED, *columns, upstream=upstream)


def get_keys_table(options: Options) -> Table:
    """Returns IRF_USER_DATA_KEYS with the custom dimensions' keys. Writes must use this schema."""
    return _declare_keys_table(
        tuple(
            (entry.key_column, entry.name) for entry in list_mappings(options) if entry.key_column
        )
    )


@cache
def _declare_keys_table(dimensions: tuple[tuple[str, str], ...]) -> Table:
    return declare_fact(
        "IRF_USER_DATA_KEYS",
        "The keys of one resource fact's attached data.",
        *_EXTENDED,
        *(integer(key, f"Its row of {name}.", NO_VALUE, name) for key, name in dimensions),
        upstream=(INTERACTION_RESOURCE_FACT, *_SOURCES),
    )


IRF_USER_DATA_GEN_1 = get_mapped_table(mapping.GENERAL)
USER_DATA_GEN_ESF = get_mapped_table(mapping.SOCIAL_SCORES)


def _declare_control_table(name: str, description: str, *columns: Column) -> Table:
    return replace(declare_dimension(name, description, *columns), group="control")


CTL_UD_TO_UDE_MAPPING = _declare_control_table(
    "CTL_UD_TO_UDE_MAPPING",
    "One column that is filled from an attached key, as the options have it.",
    integer("ID", "Its place in the list."),
    text("UD_KEY_NAME", "The key."),
    text("UDE_TABLE_NAME", "The table."),
    text("UDE_COLUMN_NAME", "The column."),
    text("PROPAGATION_RULE", "Which of the key's values is stored."),
    text("DEFAULT_VALUE", "What is stored when there is none."),
    integer("ACTIVE_FLAG", "Always 1.", 1),
    text("CONVERT_EXPRESSION", "Always null: values are stored as text."),
)
CTL_UDE_KEYS_TO_DIM_MAPPING = _declare_control_table(
    "CTL_UDE_KEYS_TO_DIM_MAPPING",
    "One dimension of attached values, as the options have it.",
    text("DIM_TABLE_NAME", "The dimension."),
    text("DIM_TABLE_PK_NAME", "Its key."),
    text("UDE_KEY_NAME", "The column of IRF_USER_DATA_KEYS that points at it."),
)


def _list_tables(options: Options) -> list[Table]:
    mapped = [
        get_mapped_table(entry)
        for entry in list_mappings(options)
        if entry.name != INTERACTION_DESCRIPTOR.name
    ]
    controls = (CTL_UD_TO_UDE_MAPPING, CTL_UDE_KEYS_TO_DIM_MAPPING)
    return [STG_USER_EVENTS, get_keys_table(options), *mapped, *controls]


_NUMBER = " *[-+]?[0-9]{1,15}([.][0-9]*)? *"
NOT_NUMERIC = View(
    "ADMIN_USER_DATA_NOT_NUMERIC",
    "How often each day a revenue or satisfaction was no number, and so was left out of the sums.",
    " UNION ALL ".join(
        f"SELECT d.LABEL_YYYY_MM_DD, '{name}' AS COLUMN_NAME, u.{name} AS ATTACHED_VALUE,"
        " COUNT(*) AS FACT_COUNT, MIN(u.INTERACTION_RESOURCE_ID) AS FIRST_INTERACTION_RESOURCE_ID"
        " FROM IRF_USER_DATA_GEN_1 u JOIN DATE_TIME d ON d.DATE_TIME_KEY = u.START_DATE_TIME_KEY"
        f" WHERE u.{name} NOT SIMILAR TO '{_NUMBER}' GROUP BY d.LABEL_YYYY_MM_DD, u.{name}"
        for name in ("REVENUE", "SATISFACTION")
    ),
)

USER_EVENTS = "user-events"
"""The stage that finds the party of each user event."""
SUBJECT = SubjectArea(
    options=(
        USER_EVENT_TIMEOUT,
        LINK_VOICE,
        LINK_MULTIMEDIA,
        LINK_QUEUE,
        mapping.FACT_COLUMN,
        mapping.KEY_COLUMN,
        mapping.DIMENSION_COLUMN,
    ),
    tables=_list_tables,
    views=lambda _: (NOT_NUMERIC,),
    inputs={USER_EVENTS: (G_CUSTOM_DATA_S, gidb.G_PARTY)},
    call_details=dict.fromkeys(_SOURCES, "CALLID"),
)
