"""Collects the masks that columns declare, which hide the last digits of callers' numbers."""

from collections.abc import Iterable

import polars as pl

from infomart_assets.model.catalog.catalog import SOURCE_TABLES, build_catalog
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.operations import MASKED_DIGITS
from infomart_assets.model.core.personal_data import ClassifiedColumn, Masker
from infomart_assets.model.core.streams import get_streams
from resources.options import Options
from resources.table import Table


def build_masks(options: Options) -> dict[str, list[pl.Expr]]:
    """Returns, by table name, the masks that apply to a source's rows before they are stored."""
    if not (digit_count := options.get(MASKED_DIGITS)):
        return {}
    tables = (*SOURCE_TABLES, *(stream.table for stream in get_streams(options).values()))
    return _collect_masks(tables, Masker(digit_count, Codes.from_options(options)))


def build_derived_masks(options: Options, inbound_keys: list[int]) -> dict[str, list[pl.Expr]]:
    """Returns, by table name, the masks of the stored facts and dimensions.

    `inbound_keys` are the INTERACTION_TYPE_KEY values of inbound interactions.
    """
    catalog = build_catalog(options)
    masker = Masker(options.get(MASKED_DIGITS), Codes.from_options(options), inbound_keys)
    return _collect_masks((*catalog.transformed, *catalog.tasks), masker)


def _collect_masks(tables: Iterable[Table], masker: Masker) -> dict[str, list[pl.Expr]]:
    # Keyed by name, as a custom table is a new object each time the options are read.
    return {
        table.name: masks
        for table in tables
        if (
            masks := [
                column.mask(masker, column.name).alias(column.name)
                for column in table.columns
                if isinstance(column, ClassifiedColumn) and column.mask
            ]
        )
    }
