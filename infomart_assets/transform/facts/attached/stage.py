"""Stores the tables that describe the mapping of attached data."""

import polars as pl

from infomart_assets.model.core import user_data
from infomart_assets.model.core.user_data import get_mapped_table
from infomart_assets.model.core.user_data_mapping import TableMapping, list_mappings
from resources.options import Options
from resources.transaction import Transaction


def _list_mapped_columns(mapped: list[TableMapping]) -> list[tuple[str | None, ...]]:
    return [
        (attribute.key, table.name, column, " or ".join(attribute.rules), attribute.default)
        for table in mapped
        for column, attribute in table.attributes
    ]


def store_mappings(transaction: Transaction, options: Options) -> None:
    mapped = list_mappings(options)
    keys, dimensions = user_data.CTL_UD_TO_UDE_MAPPING, user_data.CTL_UDE_KEYS_TO_DIM_MAPPING
    key_columns = {
        get_mapped_table(mapping): mapping.key_column for mapping in mapped if mapping.key_column
    }
    columns = pl.DataFrame(_list_mapped_columns(mapped), keys.data_columns[1:6], orient="row")
    dimension_rows = [(table.name, *table.key, column) for table, column in key_columns.items()]
    new = {
        keys: columns.with_row_index("ID", 1),
        dimensions: pl.DataFrame(dimension_rows, dimensions.data_columns, orient="row"),
    }
    for table in (*new, *key_columns):
        stored = transaction.scan(table).collect()
        # Rewriting a dimension fills a newly added column with its default.
        transaction.replace(table, stored, new.get(table, stored))
