"""Erases one customer's number, address or id from everything that the mart stores."""

import secrets
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.pipeline.maintenance.redaction import (
    commit_redaction,
    find_changed_rows,
    redact_tables,
)
from infomart_assets.runtime.job_run import FORGET, JobRun
from infomart_assets.serving.publish.publishing import publish_mart
from resources.control import SQL
from resources.control_tables import CTL_LAKE_TABLE
from resources.erasure import ERASURE_STATE, ErasureList
from resources.errors import MartError
from resources.lake import LakeFile, Snapshot
from resources.table import SQL_TYPES, Column, Table
from resources.transaction import Transaction

_MIN_VALUE_LENGTH = 5


class Erasure(NamedTuple):
    rows: Counter[str]
    """By table, the rows that held the value."""
    substring_rows: Counter[str]
    """By table, the rows that still hold it, as a part of some longer text."""


def erase_value(mart: Mart, value: str, is_dry_run: bool = False) -> Erasure:
    """Erases `value`. With `is_dry_run`, only counts the rows."""
    if len(value.strip()) < _MIN_VALUE_LENGTH:
        raise MartError(
            f"A value of under {_MIN_VALUE_LENGTH} characters would match more than a customer."
        )
    snapshot = mart.lake.take_snapshot()
    preview = ErasureList(secrets.token_hex(32), [], []).with_value(value)
    text_tables = [
        table for table in _read_stored_tables(mart) if pl.String() in table.schema.dtypes()
    ]
    for table in filter(_is_configuration_table, text_tables):
        if _count_rows(snapshot, [table], value, preview).rows:
            raise MartError(f"That value is in {table.name}: it is the centre's, not a customer's.")
    tables = [table for table in text_tables if not _is_configuration_table(table)]
    if is_dry_run:
        return _count_rows(snapshot, tables, value, preview)
    with JobRun(mart, FORGET) as job:
        erasure = commit_redaction(job, tables, partial(_erase_in_tables, tables, value))
    publish_mart(mart)
    return erasure


def _is_configuration_table(table: Table) -> bool:
    """Matches configuration and fixed codes. A tenant's other dimensions can hold attached data."""
    is_fixed = table.group == "dimensions" and "TENANT_KEY" not in table.schema
    return is_fixed or table.group in ("gidb_configuration", "iwd_static_dimensions")


def _has_substring(value: str) -> pl.Expr:
    return pl.any_horizontal(pl.col(pl.String).str.contains(value, literal=True))


def _count_rows(
    snapshot: Snapshot, tables: list[Table], value: str, erasure_list: ErasureList
) -> Erasure:
    erasure = Erasure(Counter(), Counter())
    for table in tables:
        for file in snapshot.list_files(table):
            rows = snapshot.lake.read(table, [file]).select(pl.col(pl.String)).collect()
            erasure.rows[table.name] += find_changed_rows(table, rows, erasure_list.erase_values)[
                0
            ].height
            remainder = erasure_list.erase_values(table, rows.filter(_has_substring(value)))
            erasure.substring_rows[table.name] += remainder.filter(_has_substring(value)).height
    return Erasure(+erasure.rows, +erasure.substring_rows)


def _erase_in_tables(tables: list[Table], value: str, transaction: Transaction) -> Erasure:
    stored = ErasureList(*(transaction.get_state(ERASURE_STATE) or (secrets.token_hex(32), [], [])))
    transaction.set_state(ERASURE_STATE, stored.with_value(value))
    # Earlier values are erased already, so only this one is searched for.
    row_counts = redact_tables(
        transaction, tables, ErasureList(stored.secret, [], []).with_value(value).erase_values
    )
    remainders = {
        table.name: transaction.scan(table).filter(_has_substring(value)).collect().height
        for table in tables
    }
    return Erasure(row_counts, +Counter(remainders))


def _read_stored_tables(mart: Mart) -> list[Table]:
    """Returns every table, declared or not, with each column that any of its files has."""
    snapshot, tables = mart.lake.take_snapshot(), dict(mart.catalog.tables)
    for (name,) in mart.control.fetch_rows(sa.select(SQL[CTL_LAKE_TABLE].c.TABLE_NAME)):
        table = tables.get(name) or Table(name, "Undeclared.", "undeclared", (), ())
        stored_columns = _read_columns(mart, snapshot.list_files(table))
        if extra_columns := [
            column for column in stored_columns if column.name not in table.schema
        ]:
            table = replace(table, columns=(*table.columns, *extra_columns))
            if not table.key:
                time = START_KEY if START_KEY in table.schema else None
                table = replace(table, key=tuple(table.schema), time=time)
            tables[name] = table
    return list(tables.values())


def _read_columns(mart: Mart, files: list[LakeFile]) -> list[Column]:
    schema: dict[str, pl.DataType] = {}
    for file in mart.lake.verify_files(files):
        rows = pl.scan_parquet(mart.lake.get_address(file), glob=False, hive_partitioning=False)
        schema |= rows.collect_schema()
    sql_types = {dtype: sql_type for sql_type, dtype in SQL_TYPES.items()}
    return [Column(name, sql_types[dtype], "Undeclared.") for name, dtype in schema.items()]
