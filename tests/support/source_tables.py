"""Tables in a neutral form, which a test writes to MariaDB or to a vendor's stand-in."""

import sqlite3
from abc import ABC, abstractmethod
from contextlib import closing
from typing import NamedTuple

_KINDS_BY_KEYWORD = {
    "BIGINT": "bigint",
    "INT64": "bigint",
    "UINT32": "bigint",
    "INT": "integer",
    "TIMESTAMP": "datetime",
    "DATE": "datetime",
    "BOOL": "boolean",
    **dict.fromkeys(("NUMERIC", "NUMBER", "DECIMAL"), "decimal"),
    **dict.fromkeys(("REAL", "FLOAT", "DOUBLE"), "float"),
}


class SourceTable(NamedTuple):
    name: str
    kinds: dict[str, str]
    """By column: integer, bigint, decimal, float, boolean, datetime or text."""
    rows: list[tuple]
    primary_key: tuple[str, ...] = ()


def _get_kind(type_name):
    matches = (kind for keyword, kind in _KINDS_BY_KEYWORD.items() if keyword in type_name.upper())
    return next(matches, "text")


class WritableDatabase(ABC):
    """A `schema` of None is the login's default schema. A table of the same name is replaced."""

    url: str

    @abstractmethod
    def write_tables(self, tables, schema): ...

    @abstractmethod
    def create_synonyms(self, schema):
        """Gives each table of `schema` a synonym in the default schema."""

    def write_frames(self, frames, schema=None):
        tables = [
            SourceTable(
                name,
                {column: _get_kind(str(dtype)) for column, dtype in rows.schema.items()},
                rows.rows(),
            )
            for name, rows in frames.items()
        ]
        self.write_tables(tables, schema)

    def copy_sqlite(self, path, schema=None):
        tables = []
        with closing(sqlite3.connect(path)) as connection:
            names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            for (name,) in names.fetchall():
                query = "SELECT name, type, pk FROM pragma_table_info(?)"
                columns = connection.execute(query, [name]).fetchall()
                kinds = {column: _get_kind(type_name) for column, type_name, _ in columns}
                rows = connection.execute(f'SELECT * FROM "{name}"').fetchall()
                primary_key = tuple(column for column, _, is_key in columns if is_key)
                tables.append(SourceTable(name, kinds, rows, primary_key))
        self.write_tables(tables, schema)
