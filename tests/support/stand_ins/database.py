"""A DB-API connection that runs a vendor's SQL on SQLite, under the vendor's rules.

SQLAlchemy's real dialect runs on top of it, and reflects tables through emulated catalog views.
"""

import sqlite3
import threading
from abc import abstractmethod
from datetime import date, datetime
from decimal import Decimal
from itertools import islice

from tests.support.source_tables import WritableDatabase
from tests.support.stand_ins.translation import StatementError, check_rule, translate_statement

_AFFINITIES = {"text": "TEXT", "datetime": "TEXT", "float": "REAL"}


def _to_sqlite(value, kind):
    if kind == "datetime" and value is not None:
        return str(datetime.fromisoformat(str(value)))
    return str(value) if isinstance(value, Decimal | date) else value


class StandIn(WritableDatabase):
    """A subclass sets `driver`, `rules`, `default_schema` and `catalog_metadata`."""

    def __init__(self):
        self.sqlite = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self.lock = threading.Lock()
        self.tables = {}
        """The SourceTable by each name that resolves to it, in exact letter case."""
        self.statements = []
        """Every statement on those tables."""
        self.catalog_names = set()
        for table in self.catalog_metadata.tables.values():
            self.create_catalog_view(table.fullname, [column.name for column in table.c])

    @abstractmethod
    def register_table(self, schema, table):
        """Adds the table to the catalog views."""

    @abstractmethod
    def register_synonym(self, schema, name): ...

    @abstractmethod
    def convert_value(self, value, kind):
        """Returns what the driver returns for a SQLite `value` in a column of `kind`."""

    def close(self):
        self.sqlite.close()

    def fold_name(self, name):
        return name.upper() if self.rules.folds_to_upper_case else name

    def create_catalog_view(self, name, columns):
        self.catalog_names.add(name.upper())
        self.sqlite.execute(f'CREATE TABLE "{name}" ("{'", "'.join(columns)}")')

    def insert_row(self, view, /, **values):
        columns, placeholders = '", "'.join(values), ", ".join("?" * len(values))
        sql = f'INSERT INTO "{view}" ("{columns}") VALUES ({placeholders})'
        self.sqlite.execute(sql, list(values.values()))

    def write_tables(self, tables, schema):
        schema = self.fold_name(schema or self.default_schema)
        for table in tables:
            table = table._replace(
                name=self.fold_name(table.name),
                kinds={self.fold_name(name): kind for name, kind in table.kinds.items()},
                primary_key=tuple(map(self.fold_name, table.primary_key)),
            )
            name = f"{schema}.{table.name}"
            if name in self.tables:
                assert self.tables[name].kinds == table.kinds, f"The columns of {name} are fixed."
                self.sqlite.execute(f'DELETE FROM "{name}"')
            else:
                self._create_table(schema, table)
            self.sqlite.executemany(
                f'INSERT INTO "{name}" VALUES ({", ".join("?" * len(table.kinds))})',
                (
                    list(map(self.convert_input, row, table.kinds.values(), strict=True))
                    for row in table.rows
                ),
            )

    def convert_input(self, value, kind):
        return _to_sqlite(value, kind)

    def _create_table(self, schema, table):
        name = f"{schema}.{table.name}"
        columns = (
            f'"{column}" {_AFFINITIES.get(kind, "NUMERIC")}' for column, kind in table.kinds.items()
        )
        self.sqlite.execute(f'CREATE TABLE "{name}" ({", ".join(columns)})')
        self.tables[name] = table._replace(rows=[])
        self.register_table(schema, table)
        if schema == self.default_schema:
            self.create_alias(table.name, name)

    def create_alias(self, alias, name):
        self.sqlite.execute(f'CREATE VIEW "{alias}" AS SELECT * FROM "{name}"')
        self.tables[alias] = self.tables[name]

    def create_synonyms(self, schema):
        prefix = f"{self.fold_name(schema)}."
        for name, table in list(self.tables.items()):
            if name.startswith(prefix):
                self.create_alias(table.name, name)
                self.create_alias(f"{self.default_schema}.{table.name}", name)
                self.register_synonym(self.fold_name(schema), table.name)

    def run_query(self, sql, parameters):
        """Returns each result column's name and kind, and the rows."""
        translation = translate_statement(sql, self.rules)
        kinds = {}
        if names := {name for name in translation.tables if name.upper() not in self.catalog_names}:
            self.statements.append(sql)
            for name in names:
                check_rule(name in self.tables, f"The table or view {name} does not exist.")
                kinds |= self.tables[name].kinds
            invalid_columns = translation.columns - kinds.keys()
            check_rule(not invalid_columns, f"Invalid column names: {sorted(invalid_columns)}.")
        try:
            with self.lock:
                cursor = self.sqlite.execute(translation.sql, parameters)
                rows = cursor.fetchall()
        except sqlite3.Error as error:
            raise StatementError(f"{error}: {translation.sql}") from None
        columns = translation.result_columns or [(name, name) for name, *_ in cursor.description]
        result_kinds = [kinds.get(source_name) for _, source_name in columns]
        rows = [tuple(map(self._convert_output, row, result_kinds, strict=True)) for row in rows]
        return list(zip((name for name, _ in columns), result_kinds, strict=True)), rows

    def _convert_output(self, value, kind):
        if value is None:
            return None
        return (
            datetime.fromisoformat(value) if kind == "datetime" else self.convert_value(value, kind)
        )


class Connection:
    """A subclass implements `run_statement`, and sets `type_codes` for a number and for text."""

    def __init__(self, database):
        self.database = database

    def cursor(self):
        return Cursor(self)

    def commit(self):
        """A stand-in only runs queries, so there is nothing to commit, roll back or release."""

    rollback = close = commit


class Cursor:
    arraysize, rowcount, lastrowid, description = 1, -1, None, None

    def __init__(self, connection):
        self.connection, self._rows = connection, iter(())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def execute(self, sql, parameters=None):
        driver = self.connection.database.driver
        try:
            columns, rows = self.connection.run_statement(sql, parameters or {})
        except StatementError as error:
            raise driver.DatabaseError(str(error)) from None
        self.description = [
            (name, self.connection.type_codes[kind == "text"], *[None] * 5)
            for name, kind in columns
        ] or None
        self._rows = iter(rows)

    def setinputsizes(self, *_, **__):
        """SQLite needs no declaration of a parameter's type."""

    def fetchone(self):
        return next(self._rows, None)

    def fetchmany(self, size):
        return list(islice(self._rows, size))

    def fetchall(self):
        return list(self._rows)

    def close(self):
        self._rows = iter(())
