"""Inserts the initial rows of every dimension, including one that an option adds later."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.catalog import SUBJECTS
from infomart_assets.model.core.fixed_rows import build_default_rows, build_fixed_rows, with_codes
from infomart_assets.runtime.job_run import JobRun
from resources.state import StateKey
from resources.table import Table
from resources.transaction import Transaction

_SEEDED_STATE = StateKey[list[str]]("seeded-dimensions", [])


def is_seeded(mart: Mart) -> bool:
    return {table.name for table in _list_dimensions(mart)} <= set(
        mart.control.get_state(_SEEDED_STATE)
    )


def seed_dimensions(job: JobRun) -> None:
    job.transact(lambda transaction: _insert_initial_rows(job.mart, transaction))


def _list_dimensions(mart: Mart) -> list[Table]:
    """Returns the dimensions with integer keys, excluding calendars and staging tables."""
    return [
        table
        for table in mart.catalog.transformed
        if table.group == "dimensions"
        and not table.time
        and "DATE_TIME_KEY" not in table.key
        and not table.name.startswith("STG_")
        and all(table.schema[key].is_integer() for key in table.key)
    ]


def _insert_initial_rows(mart: Mart, transaction: Transaction) -> None:
    supplied = (build_fixed_rows(), *(subject.fixed_rows(mart.options) for subject in SUBJECTS))
    rows_by_table = {table.name: rows for by_table in supplied for table, rows in by_table.items()}
    dimensions = _list_dimensions(mart)
    for table in dimensions:
        rows = build_default_rows(table)
        if table.name in rows_by_table:
            table_rows = with_codes(table, rows_by_table[table.name])
            rows = pl.concat([table_rows, rows], how="diagonal_relaxed").unique(
                table.key, keep="first"
            )
        transaction.upsert(table, rows.sort(table.key))
    transaction.set_state(_SEEDED_STATE, [table.name for table in dimensions])
