"""Read-only access to a source database: through Arrow where a driver exists, else DB-API."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import adbc_driver_sqlite
import polars as pl
import sqlalchemy as sa

from resources.driver_rows import BATCH_ROWS, SqlTypes, fetch_frame
from resources.errors import SourceError, get_error_summary
from resources.source_catalog import SourceCatalog
from resources.urls import describe_missing_driver, split_schema

Query = sa.Select[*tuple[Any, ...]] | sa.TextualSelect
_BATCH_ROWS = "adbc.sqlite.query.batch_rows"
_LIBRARY_ERRORS = (sa.exc.SQLAlchemyError, adbc.Error, pl.exceptions.PolarsError, OSError)
_ORACLE_RESERVED_WORDS = {
    *("access", "add", "audit", "column", "column_value", "file", "immediate", "increment"),
    *("initial", "maxextents", "mlslabel", "modify", "nested_table_id", "noaudit", "offline"),
    *("online", "privileges", "row", "rowid", "rownum", "rows", "session", "successful"),
    *("sysdate", "validate", "whenever"),
}
"""The words that Oracle reserves, and that SQLAlchemy's dialect does not quote."""


@contextmanager
def connect_arrow(url: sa.URL, read_only: bool) -> Iterator[adbc.AdbcConnection | None]:
    """An ADBC connection, or None for a kind of database that has no such driver here.

    This is ADBC's lower layer: its DB-API layer loads pandas, which doubles a small cycle's time.
    """
    if url.get_backend_name() == "sqlite":
        database = adbc_driver_sqlite.connect(_format_sqlite_uri(url, read_only))
    elif url.get_backend_name() == "postgresql":
        libpq_url = url.set(drivername="postgresql", query={"connect_timeout": "10", **url.query})
        # libpq reads "+" as itself, and SQLAlchemy writes it for a space in the query.
        address, separator, query = libpq_url.render_as_string(hide_password=False).partition("?")
        database = adbc_driver_postgresql.connect(
            address.replace(" ", "%20") + separator + query.replace("+", "%20")
        )
    else:
        yield None
        return
    with database, adbc.AdbcConnection(database) as connection:
        yield connection


def _format_sqlite_uri(url: sa.URL, read_only: bool) -> str:
    return Path(url.database or "").as_uri() + ("?mode=ro" if read_only else "")


def _create_engine(url: sa.URL) -> sa.Engine:
    backend, options = url.get_backend_name(), {}
    if backend == "sqlite":
        url = url.set(database=_format_sqlite_uri(url, read_only=True), query={"uri": "true"})
    elif backend == "postgresql":
        url = url.set(query={"connect_timeout": "10", **url.query})
    elif backend == "oracle":
        # The defaults parse each NUMBER in Python, and hide the tables in the SYSTEM tablespace.
        options = {"coerce_to_decimal": False, "exclude_tablespaces": ()}
    # An open transaction would keep an old snapshot, and a connection pooler's server connection.
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT", **options)
    if backend == "oracle":
        preparer = engine.dialect.identifier_preparer
        preparer.reserved_words = preparer.reserved_words | _ORACLE_RESERVED_WORDS
    elif url.get_driver_name() == "pymssql" and "encryption" in url.query:
        version = engine.dialect.loaded_dbapi.__version__
        if tuple(map(int, version.split(".")[:2])) < (2, 6):
            raise ImportError(f"encryption needs pymssql 2.6, since {version} may ignore it")
    return engine


class SourceDatabase:
    """Use as a context manager. Every failure inside becomes a SourceError without the password."""

    def __init__(self, name: str, url: sa.URL) -> None:
        self.name = name
        self.url, self.schema = split_schema(url)
        self._exit_stack = ExitStack()
        self._error_types: tuple[type[Exception], ...] = _LIBRARY_ERRORS

    def __enter__(self) -> SourceDatabase:
        backend = self.url.get_backend_name()
        if backend == "sqlite" and not Path(self.url.database or "").is_file():
            raise SourceError(f"Source {self.name}: there is no file {self.url.database}.")
        with self._translate_errors(), ExitStack() as stack:
            try:
                self._connection = stack.enter_context(_create_engine(self.url).connect())
            except (TypeError, ValueError, AttributeError) as error:
                parameters = ", ".join(self.url.query)
                raise sa.exc.ArgumentError(
                    f"the driver refuses the URL's parameters ({parameters}): {error}"
                ) from None
            self._error_types += (self._connection.dialect.loaded_dbapi.Error,)
            if backend == "mssql":
                # Under a login's language such as French, '2026-03-04' would be the 3rd of April.
                self._connection.exec_driver_sql("SET DATEFORMAT ymd")
            self._catalog = SourceCatalog(self._connection, self.schema)
            self._arrow = stack.enter_context(connect_arrow(self.url, read_only=True))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        # Nothing was written, so a connection that is already lost needs no closing.
        with suppress(*self._error_types):
            self._exit_stack.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise SourceError(
                f"Source {self.name}: {describe_missing_driver(self.url, error)}"
            ) from None
        except self._error_types as error:
            cause = get_error_summary(error)
            if self.url.password:
                cause = cause.replace(self.url.password, "***")
            raise SourceError(f"Source {self.name} cannot be read: {cause}") from None

    @property
    def table_names(self) -> list[str]:
        """The tables, views and synonyms, in upper case."""
        return list(self._catalog.entries)

    def reflect_table(self, name: str) -> sa.Table | None:
        """Returns the table, view or synonym `name`, with upper-case column keys, or None."""
        with self._translate_errors():
            return self._catalog.reflect_table(name.upper())

    def is_indexed(self, table_name: str, column_name: str) -> bool:
        """Whether an index starts with `column_name`. A view or synonym is assumed to have one."""
        with self._translate_errors():
            return self._catalog.is_indexed(table_name.upper(), column_name.upper())

    def find_schemas(self, table_name: str) -> list[str]:
        """Returns the schemas in which the login sees `table_name`, whatever the URL's schema."""
        with self._translate_errors():
            return self._catalog.find_schemas(table_name.upper())

    def read(self, query: Query, expected_rows: int = 1024) -> pl.DataFrame:
        """Returns the result of `query`, named by its labels or column keys on every database.

        A column that fits no single type is text. `expected_rows` is a size hint.
        """
        sql_types = {name: column.type for name, column in query.selected_columns.items()}
        with self._translate_errors():
            sql, rows = self.compile_query(query), None
            if self._arrow and self.url.get_backend_name() == "postgresql":
                rows = _read_postgresql(self._arrow, sql)
            elif self._arrow:
                rows = _read_sqlite(self._arrow, sql, sql_types, expected_rows)
            if rows is not None:
                rows.columns = list(sql_types)
                return rows
            with closing(self._connection.connection.cursor()) as cursor:
                # Oracle's driver fetches this many rows in each round trip, and by default 100.
                cursor.arraysize = max(min(expected_rows, BATCH_ROWS), 1)
                cursor.execute(sql)
                return fetch_frame(cursor, sql_types)

    def compile_query(self, query: Query) -> str:
        """Returns SQL for execution without parameters."""
        dialect = self._connection.dialect
        sql = str(query.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))
        is_percent_escaped = "%%" in dialect.identifier_preparer.quote_identifier("%")
        return sql.replace("%%", "%") if is_percent_escaped else sql


def _read_postgresql(arrow: adbc.AdbcConnection, sql: str) -> pl.DataFrame:
    with adbc.AdbcStatement(arrow) as statement:
        # Only within a transaction does a pooler send the driver's prepare and its execute to one
        # server. On a large table, JIT would spend seconds compiling a query of many small counts.
        statement.set_sql_query("BEGIN READ ONLY; SET LOCAL jit = off")
        statement.execute_update()
        try:
            statement.set_sql_query(sql)
            rows = pl.DataFrame(statement.execute_query()[0])
        finally:
            with suppress(adbc.Error):
                statement.set_sql_query("ROLLBACK")
                statement.execute_update()
    # NUMERIC comes as text, wrapped in an extension type.
    wrapped = (column for column in rows if isinstance(column.dtype, pl.BaseExtension))
    return rows.with_columns(column.ext.storage() for column in wrapped)


def _read_sqlite(
    arrow: adbc.AdbcConnection, sql: str, sql_types: SqlTypes, batch_rows: int
) -> pl.DataFrame | None:
    """Returns None if a column holds values of the wrong type, which Arrow rejects or rounds."""
    with adbc.AdbcStatement(arrow) as statement:
        statement.set_sql_query(sql)
        # The driver takes the column types from the first batch.
        statement.set_options(**{_BATCH_ROWS: str(batch_rows)})
        try:
            rows = pl.DataFrame(statement.execute_query()[0])
        except adbc.Error, pl.exceptions.PolarsError:
            return None
    has_mixed_types = any(
        isinstance(sql_type, sa.Integer) and dtype != pl.Int64
        for sql_type, dtype in zip(sql_types.values(), rows.dtypes, strict=True)
    )
    return None if has_mixed_types else rows
