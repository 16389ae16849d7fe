"""Outbound campaigns: the dialler's rows, and the attempts that it made on each contact."""

import polars as pl

from infomart_assets.model.core import dimensions, gidb, outbound_codes
from infomart_assets.model.core.dimensions import (
    PURGE_FLAG,
    TENANT_KEY,
    UNKNOWN,
    declare_coded,
    declare_config_dimension,
    declare_dimension,
)
from infomart_assets.model.core.facts import (
    GROUP_COMBINATION_KEY,
    MEDIA_TYPE_KEY,
    TIME,
    declare_count,
    declare_fact,
    declare_key,
)
from infomart_assets.model.core.idb_tables import (
    declare_config_table,
    declare_event_table,
    declare_times,
)
from infomart_assets.model.core.personal_data import (
    Masker,
    nonpersonal_text,
    personal_text,
    with_custom_mask,
)
from infomart_assets.model.core.subject_area import SubjectArea
from resources.errors import MartError
from resources.options import Option, Options, make_choice_parser
from resources.table import Column, Table, bigint, integer, text

RECORD_FIELDS = {
    f"RECORD_FIELD_{number}": (
        "double precision" if number <= 10 else "integer" if number <= 30 else "text"
    )
    for number in range(1, 61)
}
RECORD_FIELD = Option(
    "gim-etl-outbound",
    "record-field-*",
    "",
    str,
    "The name of the calling-list field that fills RECORD_FIELD_n, for n from 1 to 60.",
)
CAMPAIGN_GROUP_MISSING = Option(
    "error-policy",
    "error-policy-campaign-group-missing",
    "resume",
    make_choice_parser({"resume": False, "exception": True}),
    "resume or exception, when an outbound chain's campaign session is unknown.",
)

_CHAINGUID = nonpersonal_text("CHAINGUID", "The chain's processing.")
_SESSID = nonpersonal_text("SESSID", "The campaign's session, new at each load.")
_CAMPAIGNID = integer("CAMPAIGNID", "The campaign's DBID.")
_HANDLE = integer("RECORDHANDLE", "The record.")
_CALLATTID = nonpersonal_text("CALLATTID", "The attempt.")
_CALLRESULT = integer("CALLRESULT", "The result, as in CALL_RESULT.")

GC_CAMPAIGN = declare_config_table("GC_CAMPAIGN", "campaign", gidb.TENANTID, gidb.NAME)
GC_CALLING_LIST = declare_config_table("GC_CALLING_LIST", "calling list", gidb.TENANTID, gidb.NAME)
GC_FIELD = declare_config_table("GC_FIELD", "calling-list field", gidb.TENANTID, gidb.NAME)
GO_CAMPAIGN = declare_event_table(
    "GO_CAMPAIGN",
    "One session of a campaign for one group, from load to unload.",
    _SESSID,
    _CAMPAIGNID,
    gidb.GROUPID,
    integer("STATE", "0 ended, 1 loaded, 2 started, 3 unloading."),
    integer("DIALMODE", "The dialling mode, as in DIALING_MODE."),
    gidb.TENANTID,
    *gidb.STARTED,
    *gidb.ENDED,
    key=("SESSID",),
    time="CREATED_TS",
    end="TERMINATED_TS",
)
GO_CHAIN = declare_event_table(
    "GO_CHAIN",
    "One processing of a contact's chain of records.",
    _CHAINGUID,
    _SESSID,
    _CAMPAIGNID,
    gidb.GROUPID,
    integer("CALLINGLISTID", "The calling list's DBID."),
    integer("CHAINID", "The chain's number in the list."),
    _CALLRESULT,
    *gidb.STARTED,
    *gidb.ENDED,
    key=("CHAINGUID",),
    time="CREATED_TS",
    end="TERMINATED_TS",
)


def _declare_chain_table(
    name: str, description: str, *columns: Column, time: str = "ADDED"
) -> Table:
    time_columns = declare_times(time, "When it happened")
    all_columns = (_CHAINGUID, *columns, *time_columns)
    return declare_event_table(
        name, description, *all_columns, key=("ID", "CHAINGUID"), time=time_columns[1].name
    )


GO_CHAINREC_HIST = _declare_chain_table(
    "GO_CHAINREC_HIST",
    "One change of a record's state within a chain.",
    _HANDLE,
    integer("STATE", "0 unloaded, 1 scheduled, 2 processing, 3 processed."),
    _CALLATTID,
    _CALLRESULT,
)
GO_RECORD = _declare_chain_table(
    "GO_RECORD",
    "One record of a chain: one way of reaching the contact.",
    _HANDLE,
    integer("RECORDID", "Its number in the list."),
    integer("CHAINN", "Its place in the chain."),
    personal_text("CONTACTINFO", "The number or address.", Masker.mask_column),
    integer("CONTACTINFOTYPE", "The kind of number, as in CONTACT_INFO_TYPE."),
    integer("TYPE", "The kind of record, as in RECORD_TYPE."),
    integer("STATUS", "Its status, as in RECORD_STATUS."),
    integer("ATTEMPTS", "Attempts made on it, with this one."),
    time="LOADED",
)
GO_CUSTOM_FIELDS = _declare_chain_table(
    "GO_CUSTOM_FIELDS",
    "One value of a record's own field.",
    _HANDLE,
    integer("FIELDID", "The field's DBID."),
    personal_text("VALUE", "The value.", Masker.mask_custom_column),
    time="LOADED",
)
GOX_CHAIN_CALL = _declare_chain_table(
    "GOX_CHAIN_CALL", "One call that was made for a chain.", gidb.CALLID, _CALLATTID
)


def _declare_enum(name: str, description: str, examples: str) -> Table:
    number = integer(f"{name}_KEY", "The dialler's own number for it.")
    return declare_dimension(
        name, description, number, *declare_coded(name, f"Such as {examples}.")
    )


CAMPAIGN = declare_config_dimension("CAMPAIGN", "outbound campaign", GC_CAMPAIGN)
CALLING_LIST = declare_config_dimension("CALLING_LIST", "list of contacts", GC_CALLING_LIST)
DIALING_MODE = _declare_enum("DIALING_MODE", "One way of dialling.", "Predictive or Preview")
CALL_RESULT = _declare_enum("CALL_RESULT", "One result of an attempt.", "Answer or Busy")
RECORD_TYPE = _declare_enum("RECORD_TYPE", "One kind of record.", "General or Personal Callback")
RECORD_STATUS = _declare_enum("RECORD_STATUS", "One status of a record.", "Updated or Cancelled")
CONTACT_INFO_TYPE = _declare_enum("CONTACT_INFO_TYPE", "One kind of address.", "Home Phone")

CONTACT_ATTEMPT_FACT = declare_fact(
    "CONTACT_ATTEMPT_FACT",
    "One finished attempt by the dialler on a contact, whether or not it dialled.",
    bigint("CONTACT_ATTEMPT_FACT_KEY", "Its id."),
    TENANT_KEY,
    MEDIA_TYPE_KEY,
    declare_key("CAMPAIGN_KEY", "The campaign.", CAMPAIGN, UNKNOWN),
    declare_key("GROUP_KEY", "The group that the campaign ran for.", dimensions.GROUP, UNKNOWN),
    declare_key("CALLING_LIST_KEY", "The list.", CALLING_LIST, UNKNOWN),
    declare_key("DIALING_MODE_KEY", "The dialling mode.", DIALING_MODE, UNKNOWN),
    declare_key("CALL_RESULT_KEY", "The result.", CALL_RESULT, UNKNOWN),
    declare_key("RECORD_TYPE_KEY", "The kind of record.", RECORD_TYPE, UNKNOWN),
    declare_key("RECORD_STATUS_KEY", "The record's status.", RECORD_STATUS, UNKNOWN),
    declare_key("CONTACT_INFO_TYPE_KEY", "The kind of address.", CONTACT_INFO_TYPE, UNKNOWN),
    declare_key("RESOURCE_KEY", "The first agent on its call.", dimensions.RESOURCE),
    GROUP_COMBINATION_KEY,
    text("CALL_ATTEMPT_ID", "Equals IRF_USER_DATA_GEN_1.GSW_CALL_ATTEMPT_GUID."),
    text("CALLID", "Its first call, which is INTERACTION_FACT.MEDIA_SERVER_IXN_GUID."),
    text("CAMPAIGN_SESSION_ID", "The session in GIDB_GO_CAMPAIGN."),
    text("CHAIN_GUID", "The chain in GIDB_GO_CHAIN."),
    personal_text("CONTACT_INFO", "The number or address tried.", Masker.mask_column),
    integer("RECORD_ID", "The record's number in the list."),
    integer("CHAIN_ID", "The chain's number in the list."),
    integer("CHAIN_N", "The record's place in the chain."),
    integer("ATTEMPT_ORDINAL", "1 for the first attempt on the record, and so on."),
    declare_count("CONTACT_COMPLETE_FLAG", "1 on the last attempt of the chain's processing."),
    declare_count("OVERDIAL_FLAG", "1 if it was dropped or abandoned with no agent on the call."),
    *(
        with_custom_mask(Column(name, kind, "The calling-list field that its option names."))
        for name, kind in RECORD_FIELDS.items()
    ),
    *TIME,
    PURGE_FLAG,
    upstream=(GO_CAMPAIGN, GO_CHAIN, GO_CHAINREC_HIST, GO_RECORD, GO_CUSTOM_FIELDS, GOX_CHAIN_CALL),
)

CHAIN_TABLES = (GO_CHAIN, GO_CHAINREC_HIST, GO_RECORD, GO_CUSTOM_FIELDS, GOX_CHAIN_CALL)
ENUMERATIONS = {
    DIALING_MODE: outbound_codes.DIALING_MODES,
    CALL_RESULT: outbound_codes.CALL_RESULTS,
    RECORD_TYPE: outbound_codes.RECORD_TYPES,
    RECORD_STATUS: outbound_codes.RECORD_STATUSES,
    CONTACT_INFO_TYPE: outbound_codes.CONTACT_INFO_TYPES,
}


def get_record_fields(options: Options) -> dict[str, str]:
    """Returns the configured calling-list field for each RECORD_FIELD_n column."""
    fields_by_column = {}
    for name, field in options.configured.get(RECORD_FIELD.section, {}).items():
        column = name.upper().replace("-", "_")
        if column not in RECORD_FIELDS:
            raise MartError(f"Wrong option {RECORD_FIELD.section}.{name}: the fields are 1 to 60.")
        fields_by_column[column] = field
    return fields_by_column


def _list_tables(options: Options) -> tuple[Table, ...]:
    get_record_fields(options)
    return CAMPAIGN, CALLING_LIST, *ENUMERATIONS, CONTACT_ATTEMPT_FACT


def _build_fixed_rows(_: Options) -> dict[Table, pl.DataFrame]:
    return {
        table: pl.DataFrame(
            [(number, name, name.upper().replace(" ", "_")) for number, name in names.items()],
            table.data_columns,
            orient="row",
        )
        for table, names in ENUMERATIONS.items()
    }


CONTACT_ATTEMPTS = "contact-attempts"
"""The stage that builds the attempts."""
SUBJECT = SubjectArea(
    options=(RECORD_FIELD, CAMPAIGN_GROUP_MISSING),
    tables=_list_tables,
    fixed_rows=_build_fixed_rows,
    inputs={
        dimensions.CONFIGURATION: (GC_CAMPAIGN, GC_CALLING_LIST, GC_FIELD),
        CONTACT_ATTEMPTS: (*CHAIN_TABLES, GO_CAMPAIGN, gidb.G_PARTY),
    },
)
