"""How a text column declares whether it is personal, and how its phone numbers are masked.

Erasure searches every text column, whatever it declares.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from infomart_assets.model.core.idb_codes import Codes
from resources.phone_masks import MIN_DIGITS, mask_numbers, transform_matches
from resources.table import Column

# In custom data, only a field's name or a value's prefix distinguishes a phone number from an id.
_PHONE_NAME = (
    r"(?i:[\w .-]*(?:(?:phone|mobile|msisdn|call(?:er|ing|back).?(?:id|num))[\w .-]*|ani)"
    r"|caller|clid?|tel)"
)
_PHONE_PREFIX = r"(?:\(?\+|(?i:tel|sips?):|(?i:SIP|PJSIP|IAX2|DAHDI|Local)/)"
_JSON_CHARACTER = {'"': r'(?:[^"\\]|\\.)', '\\"': r'(?:[^"\\]|\\\\(?:\\.|[^\\])|\\[^"\\])'}
"""One character of a JSON string, by its quote. The second is for JSON inside a JSON string."""


@dataclass(frozen=True)
class Masker:
    """Builds the expressions that mask `digit_count` digits."""

    digit_count: int
    codes: Codes
    inbound_keys: Sequence[int] = ()
    """The INTERACTION_TYPE_KEY values of inbound interactions, for the masks of stored facts."""

    def mask_text(self, text: pl.Expr) -> pl.Expr:
        return mask_numbers(text, self.digit_count)

    def mask_column(self, name: str, condition: pl.Expr | bool = True) -> pl.Expr:
        return self.mask_text(pl.when(condition).then(name)).fill_null(pl.col(name)).alias(name)

    def mask_custom_column(self, name: str, is_phone: pl.Expr | bool = False) -> pl.Expr:
        """Masks the values that begin like a phone number, and the rows where `is_phone`."""
        has_prefix = pl.col(name).str.contains(f"(?:^|<){_PHONE_PREFIX}")
        return self.mask_column(name, has_prefix | is_phone)

    def mask_attached_value(self, name: str) -> pl.Expr:
        return self.mask_custom_column(name, pl.col("KEYNAME").str.contains(f"^{_PHONE_NAME}$"))

    def mask_json_field(self, text: pl.Expr, field: str, quote: str = '"') -> pl.Expr:
        escaped_quote = re.escape(quote)
        key = rf"{escaped_quote}{field}{escaped_quote}\s*:\s*"
        # A masked number is not a JSON number.
        text = text.str.replace_all(
            rf"({key})([0-9]{{{MIN_DIGITS},}})(\s*[,}}])", f"$1{quote}$2{quote}$3"
        )
        value = f"{_JSON_CHARACTER[quote]}*"
        return transform_matches(text, key + escaped_quote, value, self.mask_text)

    def mask_attributes(self, text: pl.Expr, quote: str = '"') -> pl.Expr:
        escaped_quote, characters = re.escape(quote), f"{_JSON_CHARACTER[quote]}*"
        return transform_matches(
            self.mask_json_field(text, _PHONE_NAME, quote),
            rf"{escaped_quote}\s*:\s*{escaped_quote}",
            f"(?:{characters}<)?{_PHONE_PREFIX}{characters}",
            self.mask_text,
        )


type Mask = Callable[[Masker, str], pl.Expr]
"""Returns the masked values of the named column. It must be idempotent."""


@dataclass(frozen=True, kw_only=True)
class ClassifiedColumn(Column):
    is_personal: bool
    """Whether a value can identify a customer or an employee."""
    mask: Mask | None = None


def nonpersonal_text(name: str, description: str) -> Column:
    """Declares a column of generated ids, codes or the centre's own names."""
    return ClassifiedColumn(name, "text", description, is_personal=False)


def personal_text(
    name: str,
    description: str,
    mask: Mask | None,
    record_format: Literal["text", "json"] | None = None,
) -> Column:
    """Declares a personal column. With `mask` None, `masked-caller-digits` leaves it unchanged."""
    return ClassifiedColumn(
        name, "text", description, record_format=record_format, is_personal=True, mask=mask
    )


def with_custom_mask(column: Column, *source_names: str) -> Column:
    """Classifies a column whose content the site chooses, by `source_names` and by each value."""
    if column.sql_type != "text":
        return column
    is_phone = any(re.fullmatch(_PHONE_NAME, name) for name in source_names)
    mask = Masker.mask_column if is_phone else Masker.mask_custom_column
    return ClassifiedColumn(
        column.name,
        column.sql_type,
        column.description,
        column.default,
        is_personal=True,
        mask=mask,
    )
