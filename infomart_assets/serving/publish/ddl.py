"""PostgreSQL DDL for a declared table. Names are lower case, so unquoted SQL matches them."""

import zlib
from collections.abc import Container, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from infomart_assets.model.ucce.realtime_tables import GROUP
from resources.table import Column, Table
from resources.windows import Window

MAX_NAME_BYTES = 63


def execute_statements(connection: sa.Connection, statements: Iterable[str]) -> None:
    if script := ";\n".join(statements):
        connection.exec_driver_sql(script, execution_options={"no_parameters": True})


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def format_names(*names: str) -> str:
    return ", ".join(quote_identifier(name.lower()) for name in names)


def quote_literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def get_column_definitions(table: Table) -> dict[str, str]:
    """Returns the SQL that follows each column's name in CREATE TABLE."""
    return {column.name: column.sql_type for column in table.columns} | {
        name: f"{sql_type} GENERATED ALWAYS AS ({sql}) STORED"
        for name, sql_type, sql in table.computed
    }


def build_create_table(table: Table) -> list[str]:
    name = format_names(table.name)
    partitioned = f" PARTITION BY RANGE ({format_names(table.time)})" if table.time else ""
    # Real-time tables are rewritten every few seconds, and would fill the write-ahead log and its
    # archive.
    kind = "UNLOGGED TABLE" if table.group == GROUP else "TABLE"
    definitions = (
        f"{format_names(column)} {sql}" for column, sql in get_column_definitions(table).items()
    )
    statements = [
        f"CREATE {kind} {name} ({', '.join(definitions)}){partitioned}",
        f"COMMENT ON TABLE {name} IS {quote_literal(table.description)}",
        *(_build_comment(table, column) for column in table.columns),
    ]
    if table.key:
        # PostgreSQL requires the partition column in the key. A primary key would reject nulls.
        key = dict.fromkeys(filter(None, (*table.key, table.time)))
        statements.append(f"ALTER TABLE {name} ADD UNIQUE ({format_names(*key)})")
    for column in (table.time, "INTERACTION_ID"):
        if column and column in table.schema and (column,) != table.key[:1]:
            statements.append(f"CREATE INDEX ON {name} ({format_names(column)})")
    return statements


def build_add_columns(table: Table, existing_names: Container[str]) -> list[str]:
    """Adds the columns that are not in `existing_names`, with at most one rewrite of the table."""
    additions = ", ".join(
        f"ADD COLUMN IF NOT EXISTS {format_names(name)} {sql}"
        for name, sql in get_column_definitions(table).items()
        if name not in existing_names
    )
    comments = (
        _build_comment(table, column)
        for column in table.columns
        if column.name not in existing_names
    )
    return [f"ALTER TABLE {format_names(table.name)} {additions}", *comments] if additions else []


def _build_comment(table: Table, column: Column) -> str:
    name = f"{format_names(table.name)}.{format_names(column.name)}"
    return f"COMMENT ON COLUMN {name} IS {quote_literal(column.description)}"


class Partition(NamedTuple):
    table: Table
    name: str
    window: Window

    @classmethod
    def from_timestamp(cls, table: Table, ts: int) -> Partition:
        """Returns the partition containing `ts`: a UTC month for facts, otherwise a year."""
        utc_time = datetime.fromtimestamp(ts, UTC)
        first, months = (utc_time.month - 1, 1) if table.group == "facts" else (0, 12)
        start, end = (
            datetime(utc_time.year + month // 12, month % 12 + 1, 1, tzinfo=UTC)
            for month in (first, first + months)
        )
        prefix = table.name.lower()
        if len(prefix) > MAX_NAME_BYTES - 8:
            prefix = f"{prefix[:46]}_{zlib.crc32(prefix.encode()):08x}"
        return cls(
            table,
            f"{prefix}_p{start:%Y%m}",
            Window(*(int(bound.timestamp()) for bound in (start, end))),
        )

    def build_ddl(self) -> list[str]:
        # Unlike CREATE TABLE ... PARTITION OF, ATTACH neither waits for readers nor blocks them.
        parent, name = format_names(self.table.name), format_names(self.name)
        return [
            f"CREATE TABLE {name} (LIKE {parent} INCLUDING GENERATED)",
            f"ALTER TABLE {parent} ATTACH PARTITION {name}"
            f" FOR VALUES FROM ({self.window.start}) TO ({self.window.end})",
        ]
