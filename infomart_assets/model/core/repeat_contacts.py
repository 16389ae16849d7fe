"""Repeat contacts: the options that define a customer, and the fact that links their contacts."""

from dataclasses import replace

import polars as pl

from infomart_assets.model.core import facts, user_data
from infomart_assets.model.core.custom_names import parse_name_list
from infomart_assets.model.core.dimensions import TENANT_KEY
from infomart_assets.model.core.personal_data import Masker, personal_text
from infomart_assets.model.core.subject_area import SubjectArea
from infomart_assets.model.core.user_data_mapping import list_mappings
from resources.errors import MartError
from resources.options import Option, Options, make_integer_parser
from resources.table import Column, Table, bigint, integer

WINDOW_DAYS = Option(
    "repeat-contacts",
    "window-days",
    "7",
    make_integer_parser(0, 90),
    "Days within which a customer's next inbound contact is a repeat. 0 turns tracking off.",
)
CUSTOMER_KEY = Option(
    "repeat-contacts",
    "customer-key",
    "",
    str.strip,
    "The attached key that identifies a customer, such as CustomerID. Empty for the caller.",
)
IGNORED_CUSTOMERS = Option(
    "repeat-contacts",
    "ignored-customers",
    "",
    parse_name_list,
    "Numbers, addresses or ids that many customers share, such as a switchboard's.",
)


def _mask_customer(masker: Masker, name: str) -> pl.Expr:
    """A masked number identifies no customer, so the value becomes null."""
    masked = masker.mask_custom_column(name, pl.col("IS_ADDRESS") == 1)
    return pl.when(masked == pl.col(name)).then(name)


_CONTACT_FACT = facts.declare_fact(
    "CUSTOMER_CONTACT_FACT",
    "One inbound interaction of an identified customer, linked to that customer's previous one.",
    bigint("INTERACTION_ID", "The interaction."),
    TENANT_KEY,
    facts.START,
    bigint("START_TS", "Its start."),
    integer("ORDINAL_IN_SECOND", "Its order among the customer's contacts of that second, from 1."),
    personal_text("CUSTOMER", "The national number, the address or the id.", _mask_customer),
    integer("COUNTRY_CODE", "The number's country code, if the source gave one."),
    integer("IS_ADDRESS", "1 if CUSTOMER is a number or an address, 0 if it is an attached id."),
    bigint("WINDOW_END_TS", "The last second at which another contact is a repeat of it."),
    bigint("PREVIOUS_INTERACTION_ID", "The contact that it repeats; null if it is no repeat."),
    bigint("PREVIOUS_START_TS", "That contact's start."),
    integer(
        "IS_REPEATED",
        "1 if another contact followed within the window, else 0."
        " Null until the window of every contact of its local day has ended.",
    ),
    upstream=(facts.INTERACTION_FACT,),
)
CUSTOMER_CONTACT_FACT = replace(_CONTACT_FACT, key=("INTERACTION_ID", facts.START_KEY))
"""The key has the time, since a moved interaction's old and new rows can be in different chunks."""


def find_customer_column(options: Options) -> tuple[Table, Column] | None:
    """Returns the user-data fact column that stores `customer-key`, or None if that is empty."""
    if not (key := options.get(CUSTOMER_KEY)):
        return None
    for mapping in list_mappings(options):
        for name, attribute in () if mapping.key_column else mapping.attributes:
            if attribute.key == key:
                table = user_data.get_mapped_table(mapping)
                return table, next(column for column in table.columns if column.name == name)
    raise MartError(
        f"{CUSTOMER_KEY} is {key!r}, which no user-data fact stores. Map the key first:"
        f" infomart option set user-data-fact-CUSTOMER_DATA.CUSTOMER_ID '{key}'"
    )


def _list_tables(options: Options) -> list[Table]:
    # The catalog is built whenever an option is set, so an unmapped key is rejected then.
    find_customer_column(options)
    return [CUSTOMER_CONTACT_FACT]


REPEAT_CONTACTS = "repeat-contacts"
"""The stage that builds CUSTOMER_CONTACT_FACT."""
SUBJECT = SubjectArea(options=(WINDOW_DAYS, CUSTOMER_KEY, IGNORED_CUSTOMERS), tables=_list_tables)
