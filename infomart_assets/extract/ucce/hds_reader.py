"""Reads the tables of Cisco's HDS or AW database, under either spelling of their names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.idb.extract_cursor import ExtractCursor, IdRange, find_changed_ranges
from infomart_assets.extract.idb.idb_reader import MAX_ID, IdbReader
from infomart_assets.mart import Mart
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.idb_tables import IdbTable
from infomart_assets.model.ucce.site_tables import (
    AGENT,
    CALL_TYPE,
    DETAIL_TABLES,
    RECOVERY_KEY,
    SITE_TABLES,
    SKILL_GROUP,
    TERMINATION_CALL_DETAIL,
)
from infomart_assets.runtime.source_registry import Source
from resources.errors import SourceError
from resources.source_db import SourceDatabase
from resources.table import Column, Table
from resources.windows import ALL_TIME, DAY, Window

_EXPECTED_TABLES = (*DETAIL_TABLES, AGENT, CALL_TYPE, SKILL_GROUP)


class HdsReader(IdbReader):
    """Follows RecoveryKey as an IDB's row id, which includes polling the gaps that jumps leave."""

    def _select_column(self, column: Column) -> sa.Label[Any]:
        if column.name == RECOVERY_KEY:
            return sa.cast(self.id_column, sa.BigInteger).label(RECOVERY_KEY)
        return super()._select_column(column)

    def _is_in_window(self, window: Window) -> sa.ColumnElement[bool]:
        """Matches a superset of the rows that start in `window`: DateTime is their local end."""
        return self._is_local_time_between(*window.expand_by(DAY).intersect(Window(0, OPEN_END_TS)))

    def _is_local_time_between(self, first: int, last: int) -> sa.ColumnElement[bool]:
        column = self.table.c["DateTime"]
        return column.between(
            self._to_column_time(column, first), self._to_column_time(column, last)
        )

    def read_near_time(self, local_time: int) -> pl.DataFrame:
        """Returns the rows whose DateTime, in epoch seconds, is about `local_time`."""
        is_near = self._is_local_time_between(local_time - 1, local_time + 1)
        return self.database.read(self.build_query().where(is_near))

    def read_last_rows(self, row_count: int) -> pl.DataFrame:
        query = self.build_query().where(self.id_column <= MAX_ID)
        return self.database.read(query.order_by(self.id_column.desc()).limit(row_count))


class Hds:
    """The readable tables of a Cisco database, by the table in which their rows are stored."""

    def __init__(self, database: SourceDatabase) -> None:
        self.readers: dict[Table, HdsReader] = {}
        self.skipped: list[str] = []
        """The tables that are not read although they are expected, each with the reason."""
        for table, declared in SITE_TABLES.items():
            if not (reader := _create_reader(database, table)):
                problem = f"{declared.name} is missing" if table in _EXPECTED_TABLES else None
            elif missing := reader.list_missing_columns():
                problem = f"{declared.name} lacks {', '.join(missing)}"
            else:
                self.readers[table] = reader
                continue
            if table is TERMINATION_CALL_DETAIL:
                names = (declared.name.upper(), f"T_{declared.name.upper()}")
                schemas = {schema for name in names for schema in database.find_schemas(name)}
                hint = f" Specify --schema {min(schemas)}." if schemas and not reader else ""
                raise SourceError(
                    f"Source {database.name} is not a Cisco HDS or AW database: {problem}.{hint}"
                )
            self.skipped += [problem] if problem else []


def _create_reader(database: SourceDatabase, table: Table) -> HdsReader | None:
    declared = SITE_TABLES[table]
    # In an AW database the view has the HDS's rows, while the `t_` table is empty.
    for name in (declared.name, f"t_{declared.name}"):
        if (reflected := database.reflect_table(name.upper())) is not None:
            columns = (
                sa.Column(source_column.name, source_column.type, key=column.name)
                for column in declared.columns
                if (source_column := reflected.c.get(column.name.upper())) is not None
            )
            return HdsReader(
                database,
                IdbTable(name, table, declared.required, RECOVERY_KEY if table.time else None),
                sa.Table(reflected.name, sa.MetaData(), *columns, schema=reflected.schema),
            )
    return None


def run_hds_statements(reader: IdbReader) -> None:
    """Runs each kind of statement that extraction sends. Those for details match no row."""
    if not reader.declared.sequence:
        reader.read_all_rows()
        return
    reader.has_new_rows(ExtractCursor())
    find_changed_ranges(reader.database, reader.id_column, [IdRange(0, 0, 1), IdRange(1, 1, 1)])
    list(reader.read_window(ALL_TIME, 1, max_id=0))


@contextmanager
def open_hds(mart: Mart, source: Source) -> Iterator[Hds]:
    with source.open_database(mart) as database:
        yield Hds(database)
