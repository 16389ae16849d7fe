"""The rows that dimensions hold before any data: fixed values, and the defaults -1 and -2."""

import polars as pl

from infomart_assets.model.core import descriptors, dimensions
from infomart_assets.model.core.dimensions import ANCHOR_FLAG_BITS, NO_VALUE, UNKNOWN
from resources.table import Table

VOICE, EMAIL, CHAT = 1, 2, 3
INTERNAL, INBOUND, OUTBOUND = 1, 2, 3

RESOURCE_STATES = {
    "LoggedOnOnly": (1, "Unknown"),
    "NotReady": (2, "NotReady"),
    "Ready": (3, "Ready"),
    "AfterCallWork": (4, "WorkingNotReady"),
    "Busy": (5, "WorkingReady"),
}
"""Each state's key and type."""

_INTERACTION_TYPES = (
    (INTERNAL, "Internal", "Unspecified"),
    (INBOUND, "Inbound", "Unspecified"),
    (OUTBOUND, "Outbound", "Unspecified"),
    (4, "Outbound", "OutboundContact"),
    (5, "Outbound", "OutboundCallback"),
    (6, "Internal", "InternalCollaborationInvite"),
    (7, "Internal", "InternalCollaborationReply"),
    (8, "Inbound", "InboundCollaborationReply"),
    (9, "Inbound", "InboundCustomerReply"),
    (10, "Inbound", "InboundNDR"),
    (11, "Inbound", "InboundNew"),
    (12, "Outbound", "OutboundAutoResponse"),
    (13, "Outbound", "OutboundAcknowledgement"),
    (14, "Outbound", "OutboundCollaborationInvite"),
    (15, "Outbound", "OutboundNew"),
    (16, "Outbound", "OutboundNotification"),
    (17, "Outbound", "OutboundRedirect"),
    (18, "Outbound", "OutboundReply"),
    (UNKNOWN, "Unknown", "Unspecified"),
    (NO_VALUE, "None", "Unspecified"),
)


def with_codes(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Adds each `_CODE` column that `rows` lacks: the display value in upper case."""
    return rows.with_columns(
        pl.col(name).str.to_uppercase().alias(f"{name}_CODE")
        for name in rows.columns
        if f"{name}_CODE" in table.schema and f"{name}_CODE" not in rows.columns
    )


def build_default_rows(table: Table, **values: list[str] | list[int]) -> pl.DataFrame:
    """Returns rows -1 and -2, whose text is UNKNOWN and NONE unless the column has a default."""
    texts = {
        column.name: ["UNKNOWN", "NONE"]
        for column in table.columns
        if column.dtype == pl.String and column.default is None
    }
    return pl.DataFrame(texts | {key: [UNKNOWN, NO_VALUE] for key in table.key} | values)


def _build_rows(table: Table, *rows: tuple[int | str, ...]) -> pl.DataFrame:
    names = [name for name in table.data_columns if not name.endswith("_CODE")]
    return with_codes(table, pl.DataFrame(rows, names[: len(rows[0])], orient="row"))


def build_fixed_rows() -> dict[Table, pl.DataFrame]:
    masks = range(2 ** len(ANCHOR_FLAG_BITS))
    bits = range(len(ANCHOR_FLAG_BITS))
    unset = [UNKNOWN, UNKNOWN]
    return {
        dimensions.GROUP: build_default_rows(
            dimensions.GROUP,
            GROUP_NAME=["UNKNOWN", "No Group"],
            GROUP_TYPE=["UNKNOWN", "NO_VALUE"],
            GROUP_TYPE_CODE=["UNKNOWN", "NO_VALUE"],
            GROUP_CFG_DBID=unset,
            GROUP_CFG_TYPE_ID=unset,
            START_TS=unset,
            END_TS=unset,
        ),
        dimensions.MEDIA_TYPE: _build_rows(
            dimensions.MEDIA_TYPE,
            (VOICE, "Voice", 1),
            (EMAIL, "Email", 0),
            (CHAT, "Chat", 1),
            (UNKNOWN, "Unknown", 0),
            (NO_VALUE, "None", 0),
        ),
        dimensions.INTERACTION_TYPE: _build_rows(dimensions.INTERACTION_TYPE, *_INTERACTION_TYPES),
        dimensions.RESOURCE_STATE: _build_rows(
            dimensions.RESOURCE_STATE,
            *((key, kind, name) for name, (key, kind) in RESOURCE_STATES.items()),
            (UNKNOWN, "Unknown", "Unknown"),
            (NO_VALUE, "None", "None"),
        ),
        dimensions.ANCHOR_FLAGS: _build_rows(
            dimensions.ANCHOR_FLAGS,
            *((mask, *(mask >> bit & 1 for bit in bits)) for mask in masks),
            *((key, *(0 for _ in bits)) for key in (UNKNOWN, NO_VALUE)),
        ),
        dimensions.TECHNICAL_DESCRIPTOR: descriptors.build_rows(),
    }
