"""Normalises a caller's number or a sender's address into a customer."""

import polars as pl

from resources.phone_search import COUNTRY_CODE

_WITHHELD = (
    *("anonymous", "unknown", "private", "restricted", "unavailable", "withheld", "blocked"),
    *("suppressed", "hidden", "unassigned", "null", "none", "n/a", "na", "nan", "asterisk"),
    *("no caller id", "no number", "unknown caller", "private number", "out of area"),
    # Carriers spell such words on the keypad: anonymous, restricted, unavailable, blocked, unknown.
    *("266696687", "+266696687", "7378742833", "+7378742833", "86282452253", "+86282452253"),
    *("+2562533", "+8656696"),
)
_URI_USER = r"^(?:sips?|tel):([^@;]*)"
_CHANNEL_USER = r"^(?:sip|pjsip|iax2|dahdi|local)/(?:.*/)?([^@;]*?)(?:@.*|-[0-9a-f]{8}(?:;\d)?)?$"
_EXTENSION = r"([0-9]{3}|xx),? ?(?:x|ext\.?) ?[0-9]{1,6}$"
_NO_IDENTITY = r"^[\W_0]*$|^anonymous@"
_MASKED = r"[0-9][ ()./-]*(?:xx|\*\*)|(?:[0-9][ ()./-]*){6}x(?:\W|$)|^\W*(?:xxx|\*\*\*)[0-9x\W]*$"
_PSEUDONYM = r"^(forgotten-[0-9a-f]{10})[0-9a-f]{10}"
"""The spellings of one erased number share the first half of their pseudonyms."""
_INTERNATIONAL = (
    r"^(?:\+?(?<north>1)(?<ten>[2-9][0-9]{9})"
    rf"|(?:\+|00)(?<code>{COUNTRY_CODE})(?<national>[0-9]{{7,}})"
    rf"|(?:011)?(?<bare_code>{COUNTRY_CODE})(?<bare>[0-9]{{9,}}))$"
)


def with_customers(rows: pl.DataFrame, address: str) -> pl.DataFrame:
    """Adds CUSTOMER and COUNTRY_CODE from the column `address`.

    CUSTOMER is null for a withheld or masked address. For a phone number it is the national
    number without a trunk prefix, so that spellings with and without a country code are equal.
    """
    text, digits, parts = pl.col("text"), pl.col("digits"), pl.col("parts").struct
    is_unidentified = text.is_in(_WITHHELD) | text.str.contains(f"{_NO_IDENTITY}|{_MASKED}")
    customers = (
        rows.lazy()
        .select(text=pl.col(address).cast(pl.String).str.strip_chars().str.to_lowercase())
        .with_columns(text=pl.coalesce(text.str.extract("<([^<>]*)>"), text))
        .with_columns(
            text=pl.coalesce(
                text.str.extract(_URI_USER),
                text.str.extract(_CHANNEL_USER),
                text.str.strip_prefix("mailto:"),
            ).str.replace(_EXTENSION, "$1")
        )
        .with_columns(
            digits=pl.when(text.str.contains(r"^\(?\+?[\s0-9()./\p{Pd}]+$")).then(
                text.str.replace_all("[^+0-9]", "")
            )
        )
        .with_columns(parts=digits.str.extract_groups(_INTERNATIONAL))
        .with_columns(
            national=pl.coalesce(parts["ten"], parts["national"], parts["bare"], digits),
            COUNTRY_CODE=pl.coalesce(parts["north"], parts["code"], parts["bare_code"]),
        )
        .select(
            CUSTOMER=pl.when(~is_unidentified).then(
                pl.coalesce(
                    pl.col("national").str.replace(r"^\+?0?([0-9]{7,})$", "$1"),
                    text.str.extract(_PSEUDONYM),
                    text,
                )
            ),
            COUNTRY_CODE=pl.col("COUNTRY_CODE").cast(pl.Int32),
        )
    )
    return rows.with_columns(customers.collect())


def with_attached_customers(rows: pl.DataFrame, attached_id: str) -> pl.DataFrame:
    """Adds CUSTOMER and COUNTRY_CODE from the column `attached_id`.

    An id is compared as text, in any letter case, unless it is written as a phone number.
    """
    text = pl.col(attached_id).str.strip_chars().str.to_lowercase()
    is_address = text.str.contains(r"^\(?\+|^(?:sips?|tel):|@|^forgotten-")
    is_identified = ~text.is_in(_WITHHELD) & ~text.str.contains(_NO_IDENTITY)
    return with_customers(rows, attached_id).with_columns(
        CUSTOMER=pl.when(is_address).then("CUSTOMER").when(is_identified).then(text),
        COUNTRY_CODE=pl.when(is_address).then("COUNTRY_CODE"),
    )
