"""The control database, in which every commit is recorded."""

import json
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import polars as pl
import sqlalchemy as sa

from resources.control_tables import CONTROL_TABLES, CONTROL_VIEWS, CTL_LAKE_FILE, CTL_STATE
from resources.errors import MartError, get_error_summary
from resources.state import StateKey
from resources.table import Table
from resources.urls import with_search_path

LAST_COMMIT = StateKey("last-commit", 0)
LAST_AUDIT_KEY = StateKey("last-audit-key", 0)
_BUSY_TIMEOUT_SECONDS = 120
_IDLE_TIMEOUT_SECONDS = 30
"""The server ends the session of a writer that stalls this long inside its commit."""
_SQLALCHEMY_TYPES: dict[str, Any] = {
    "integer": sa.Integer,
    "bigint": sa.BigInteger,
    "text": sa.Text,
    "timestamp": sa.DateTime,
}
_METADATA = sa.MetaData()


def _declare_table(table: Table) -> sa.Table:
    # Lower case in the database, so that unquoted SQL in any case finds the names in PostgreSQL.
    columns = (
        sa.Column(
            column.name.lower(),
            _SQLALCHEMY_TYPES[column.sql_type],
            key=column.name,
            primary_key=column.name in table.key,
            autoincrement=False,
            comment=column.description,
        )
        for column in table.columns
    )
    return sa.Table(table.name.lower(), _METADATA, *columns, comment=table.description)


SQL = {table: _declare_table(table) for table in CONTROL_TABLES}
_FILES = SQL[CTL_LAKE_FILE].c
sa.Index("ctl_lake_file_by_time", _FILES.TABLE_NAME, _FILES.MAX_END_TS)
sa.Index("ctl_lake_file_by_removal", _FILES.REMOVED_TS)

# Built once: a cycle runs them hundreds of times.
_SELECT_STATE = sa.select(SQL[CTL_STATE].c.VALUE).filter_by(NAME=sa.bindparam("name"))
_INSERT = {table: target.insert() for table, target in SQL.items()}
_UPDATE_BY_KEY = {
    table: target.update().filter_by(**{name: sa.bindparam(f"key_{name}") for name in table.key})
    for table, target in SQL.items()
}


class Control:
    def __init__(self, url: sa.URL) -> None:
        arguments: dict[str, Any] = {"timeout": _BUSY_TIMEOUT_SECONDS}
        if url.get_backend_name() == "postgresql":
            url = with_search_path(url.set(drivername="postgresql+psycopg2"))
            arguments = {"connect_timeout": url.query.get("connect_timeout", 10)}
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = sa.create_engine(
            url, connect_args=arguments, pool_pre_ping=not self.is_sqlite
        )
        # An engine has reference cycles, so it would hold its connections until a collection.
        weakref.finalize(self, self.engine.dispose).atexit = False

    @contextmanager
    def begin(self, may_lock: bool = True) -> Iterator[sa.Connection]:
        """Opens a transaction. `may_lock=False` saves a round trip for a single plain read."""
        try:
            with self.engine.begin() as connection:
                if may_lock and not self.is_sqlite:
                    # Set for each transaction, since PgBouncer keeps no session setting.
                    timeout = f"idle_in_transaction_session_timeout = '{_IDLE_TIMEOUT_SECONDS}s'"
                    connection.exec_driver_sql(f"SET LOCAL {timeout}")
                yield connection
        except sa.exc.DBAPIError as error:
            raise MartError(
                f"The control database {self.url} failed: {get_error_summary(error)}"
            ) from None

    def require_no_mart(self) -> None:
        with self.begin() as connection:
            if sa.inspect(connection).has_table(SQL[CTL_STATE].name):
                raise MartError(f"The database {self.url} already holds a mart.")

    def create(
        self,
        state: Mapping[StateKey[Any], Any],
        restored: Mapping[Table, pl.DataFrame] | None = None,
    ) -> None:
        self.require_no_mart()
        with self.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            _METADATA.create_all(connection)
            for view in CONTROL_VIEWS:
                connection.exec_driver_sql(f"CREATE VIEW {view.name} AS {view.sql}")
            for table, rows in (restored or {}).items():
                for part in rows.iter_slices():
                    insert_rows(connection, table, part.to_dicts())
            counters = {} if restored else {LAST_COMMIT: 0, LAST_AUDIT_KEY: 0}
            for name, value in {**counters, **state}.items():
                write_state(connection, name, value, commit=0)

    def dump(self) -> dict[Table, pl.DataFrame]:
        """Returns every control table, read from one consistent snapshot."""
        with self.begin() as connection:
            connection.exec_driver_sql(
                "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            )
            return {
                table: _to_frame(table, connection.execute(sa.select(SQL[table])).all())
                for table in CONTROL_TABLES
            }

    def fetch_rows(self, query: sa.Select[*tuple[Any, ...]]) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        with self.begin(may_lock=False) as connection:
            return connection.execute(query).all()

    def read_frame(self, table: Table, *conditions: sa.ColumnElement[bool]) -> pl.DataFrame:
        return _to_frame(table, self.fetch_rows(sa.select(SQL[table]).where(*conditions)))

    def get_state[T](self, key: StateKey[T]) -> T:
        with self.begin(may_lock=False) as connection:
            return read_state(connection, key)


def _to_frame(table: Table, rows: Sequence[Sequence[Any]]) -> pl.DataFrame:
    return pl.DataFrame([tuple(row) for row in rows], schema=table.schema, orient="row")


def read_state[T](connection: sa.Connection, key: StateKey[T], lock: bool = False) -> T:
    query = _SELECT_STATE.with_for_update() if lock else _SELECT_STATE
    value = connection.scalar(query, {"name": key.name})
    return key.copy_default() if value is None else cast(T, json.loads(value))


def increment_counter(connection: sa.Connection, counter: StateKey[int]) -> int:
    """Advances a counter, whose row stays locked until the connection's transaction ends."""
    state = SQL[CTL_STATE]
    incremented = sa.cast(sa.cast(state.c.VALUE, sa.BigInteger) + 1, sa.Text)
    update = state.update().where(state.c.NAME == counter.name).values(VALUE=incremented)
    return int(connection.execute(update.returning(state.c.VALUE)).scalar_one())


def lock_counters(connection: sa.Connection) -> None:
    """Takes the lock for updating, outside a commit, a state that may have no row yet."""
    state = SQL[CTL_STATE]
    connection.execute(
        state.update().filter_by(NAME=LAST_AUDIT_KEY.name).values(VALUE=state.c.VALUE)
    )


def allocate_numbers(connection: sa.Connection, sequence: StateKey[int], count: int) -> int:
    """Reserves `count` numbers of `sequence`, which starts at its default. Returns the first."""
    lock_counters(connection)
    first_allocated: int = read_state(connection, sequence)
    write_state(connection, sequence, first_allocated + count, commit=0)
    return first_allocated


def write_state[T](connection: sa.Connection, key: StateKey[T], value: T, commit: int) -> None:
    upsert_row(connection, CTL_STATE, NAME=key.name, VALUE=json.dumps(value), COMMIT_NUMBER=commit)


def upsert_row(connection: sa.Connection, table: Table, **values: Any) -> None:
    """Updates the row with this key, or inserts it. Only for use under the commit lock."""
    key = {f"key_{name}": values[name] for name in table.key}
    if not connection.execute(_UPDATE_BY_KEY[table], values | key).rowcount:
        insert_rows(connection, table, [values])


def insert_rows(connection: sa.Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(_INSERT[table], rows)
