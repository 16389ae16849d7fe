"""The name columns of dimensions. Unlike keys, names are the same in any mart."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from infomart_assets.model.core import dimensions, outbound
from resources.table import Column, Table

NAME_COLUMNS = {
    dimensions.RESOURCE: "RESOURCE_NAME",
    dimensions.GROUP: "GROUP_NAME",
    outbound.CAMPAIGN: "CAMPAIGN_NAME",
    outbound.CALLING_LIST: "CALLING_LIST_NAME",
    dimensions.TENANT: "TENANT_NAME",
    dimensions.MEDIA_TYPE: "MEDIA_NAME",
    dimensions.INTERACTION_TYPE: "INTERACTION_TYPE",
    dimensions.RESOURCE_STATE: "STATE_NAME",
    dimensions.TECHNICAL_DESCRIPTOR: "TECHNICAL_RESULT",
    outbound.CALL_RESULT: "CALL_RESULT",
}
SUBJECTS = (dimensions.RESOURCE, dimensions.GROUP, outbound.CAMPAIGN)
"""The dimensions that a report is about; the others are only breakdowns."""


class KeyNames(NamedTuple):
    """The names of one key column's values, and where the legacy system has its own."""

    header: str
    aliases: Sequence[str]
    """Further legacy headers of a column of these names."""
    legacy_tables: Sequence[str]
    legacy_columns: tuple[str, str]
    """The key column and the name column of those tables."""
    members: pl.DataFrame
    """The key, the name and any alternate names, in this order."""
    is_subject: bool
    """Whether a report is about this key. Any other is compared only by name or when filtered."""
    has_comparable_ids: bool = False
    """Whether the legacy system can have the same key values as the mart."""

    def get_names(self, keys: pl.Series) -> pl.Series:
        """Returns the name of each of `keys`, or null if the mart lacks that key."""
        member_keys, names, *_ = self.members.unique(self.members.columns[0], keep="first")
        return keys.cast(pl.Int64).replace_strict(
            member_keys.cast(pl.Int64), names.fill_null(""), default=None, return_dtype=pl.String
        )


def get_named_keys(columns: Iterable[Column]) -> dict[str, Table]:
    """Returns the dimension of each key in `columns` whose dimension has a name column."""
    tables = {table.name: table for table in NAME_COLUMNS}
    return {
        column.name: tables[column.references] for column in columns if column.references in tables
    }


def get_name_header(key: str, dimension: Table) -> str:
    """RESOURCE_NAME for RESOURCE_KEY, and AGENT_RESOURCE_NAME for AGENT_RESOURCE_KEY."""
    return key.removesuffix(dimension.key[0]) + NAME_COLUMNS[dimension]
