"""Read-only SQL over one commit of the mart, through DuckDB."""

import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.runtime import realtime_files
from resources.control_tables import CONTROL_TABLES, CTL_DS, CTL_STATE
from resources.erasure import ERASURE_STATE
from resources.errors import MartError, get_error_summary
from resources.lake import Lake, LakeFile
from resources.options import format_suggestion
from resources.row_security import FilteredLake, format_any
from resources.table import Table, View, build_schema_views

_LISTS_TABLES = re.compile(
    r"information_schema|duckdb_\w+|pg_catalog|sqlite_master|^\s*show\b", re.I
)
_SECRET_STATES = f"^(?:{ERASURE_STATE.name}$|call-id-secret-)"
"""The keys of hashes. With one, a hashed phone number can be recovered by brute force."""
_CONFIG = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    # Otherwise a table name in a query can resolve to a Python variable of the caller.
    "python_enable_replacements": False,
}


def query_frame(mart: Mart, sql: str, parameters: object = None) -> pl.DataFrame:
    with execute_query(mart, sql, parameters) as rows:
        return pl.DataFrame(rows.pl())


@contextmanager
def execute_query(
    mart: Mart, sql: str, parameters: object = None
) -> Iterator[duckdb.DuckDBPyRelation]:
    """Yields the result of `sql`, which must be fetched inside the block."""
    with connect_duckdb(mart) as connection:
        # Before parsing, since DuckDB expands some statements by reading files.
        _restrict_file_access(connection, mart.lake, _attach_tables(connection, mart, sql))
        statements = connection.extract_statements(sql)
        if len(statements) != 1:
            raise MartError(f"Expected one SQL statement, not {len(statements)}.")
        if statements[0].type != duckdb.StatementType.SELECT:
            raise MartError("The mart is read-only: only SELECT, DESCRIBE and SHOW can run.")
        # DuckDB sums into 128 bits, which would reach files and frames as decimals.
        yield cast_columns(connection.sql(sql, params=parameters), {"hugeint": "BIGINT"}.get)


@contextmanager
def connect_duckdb(mart: Mart) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yields an empty DuckDB connection. Converts its errors to MartError."""
    try:
        with duckdb.connect(
            config={**_CONFIG, "temp_directory": str(mart.home / "tmp")}
        ) as connection:
            if not isinstance(mart.lake.root, Path):
                # DuckDB would have to download an extension in order to read S3 itself.
                connection.register_filesystem(mart.lake.root.fs)
            yield connection
    except duckdb.Error as error:
        raise MartError(_format_error(mart, error)) from None


def _restrict_file_access(
    connection: duckdb.DuckDBPyConnection, lake: Lake, files: list[LakeFile]
) -> None:
    """Irreversibly denies `connection` every path and URL but `files` and its spill directory."""
    if files:
        # DuckDB checks both a pattern and the path that it expands to.
        paths = {*_get_glob_patterns(lake, files), *map(lake.get_address, files)}
        connection.execute("SET allowed_paths = ?", [list(paths)])
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")


def _get_glob_patterns(lake: Lake, files: list[LakeFile]) -> list[str]:
    # DuckDB reads each path as a pattern, so the home's own name is escaped.
    root = re.sub(r"[*?\[]", r"[\g<0>]", str(lake.root))
    return [f"{root}/{file.path}" for file in files]


def _attach_tables(connection: duckdb.DuckDBPyConnection, mart: Mart, sql: str) -> list[LakeFile]:
    """Defines only the names that `sql` mentions, since each requires reading file metadata.

    Returns the files that those names read.
    """
    snapshot = mart.lake.take_snapshot()
    attached_files: list[LakeFile] = []
    lists_tables = bool(_LISTS_TABLES.search(sql))
    words = _extract_words(sql)
    relations: list[Table | View] = [
        *mart.catalog.tables.values(),
        *mart.catalog.real_time,
        *mart.catalog.views,
    ]
    qualified = [
        relation
        for relation in relations
        if relation.qualified and (lists_tables or _extract_words(relation.qualified) <= words)
    ]
    words |= {relation.name.upper() for relation in qualified}
    views = []
    for view in reversed(mart.catalog.views):
        if lists_tables or view.name.upper() in words:
            views.append(view)
            words |= _extract_words(view.sql)
    for table in mart.catalog.tables.values():
        for name in (table.name, *table.aliases):
            if lists_tables or name.upper() in words:
                files = snapshot.list_files(table)
                _define_table(scan_lake_table(connection, mart.lake, table, files), table, name)
                attached_files += files
                if isinstance(mart.lake, FilteredLake):
                    for link in mart.lake.get_rule(table).links:
                        attached_files += snapshot.unfiltered.list_files(link.parent)
    for table in mart.catalog.real_time:
        if lists_tables or table.name.upper() in words:
            rows = realtime_files.read_realtime_table(mart.home, table)
            rows = rows.clear() if mart.lake.is_filtered else rows
            _define_table(connection.from_arrow(rows.to_arrow()), table, table.name)
    for table in CONTROL_TABLES:
        if lists_tables or table.name in words:
            rows = mart.control.read_frame(table)
            if mart.lake.is_filtered:
                # Views read from CTL_DS which measures a source cannot supply.
                rows = table.conform(
                    rows["DATA_SOURCE_KEY", "UNAVAILABLE"] if table is CTL_DS else rows.clear()
                )
            elif table is CTL_STATE:
                rows = rows.filter(~pl.col("NAME").str.contains(_SECRET_STATES))
            connection.from_arrow(rows.to_arrow()).create_view(table.name)
    for view in reversed(views):
        connection.execute(f'CREATE VIEW "{view.name}" AS {view.sql}')
    for schema, schema_views in build_schema_views(qualified, "main.").items():
        connection.execute(f"CREATE SCHEMA {schema}")
        for view in schema_views:
            connection.execute(f'CREATE VIEW {schema}."{view.name}" AS {view.sql}')
            for column, comment in view.column_comments if lists_tables else ():
                literal = duckdb.ConstantExpression(comment)
                connection.execute(f"COMMENT ON COLUMN {schema}.{view.name}.{column} IS {literal}")
    return attached_files


def _define_table(rows: duckdb.DuckDBPyRelation, table: Table, name: str) -> None:
    computed = (
        f'CAST({sql} AS {sql_type}) AS "{column}"' for column, sql_type, sql in table.computed
    )
    rows.project(", ".join(["*", *computed])).create_view(name)


def _extract_words(sql: str) -> set[str]:
    return set(re.findall(r"\w+", sql.upper()))


def scan_lake_table(
    connection: duckdb.DuckDBPyConnection, lake: Lake, table: Table, files: list[LakeFile]
) -> duckdb.DuckDBPyRelation:
    """Returns the rows of `files`; in a FilteredLake, those that the rule of `table` allows."""
    if not isinstance(lake, FilteredLake):
        return _scan_files(connection, lake, table, files)
    rule = lake.get_rule(table)
    rows = _scan_files(connection, lake, table, [] if rule.is_empty else files)
    predicates = [rule.predicate]
    for link in rule.links:
        parents = _scan_files(
            connection, lake, link.parent, lake.source_snapshot.list_files(link.parent)
        )
        view_name = f"parent_{uuid.uuid4().hex}"
        parents.filter(link.predicate).project(link.parent_column).create_view(view_name)
        predicates.append(f"{link.column} IN (FROM {view_name})")
    columns = (
        f'CAST({rule.masks[column.name]} AS {column.sql_type}) AS "{column.name}"'
        if column.name in rule.masks
        else f'"{column.name}"'
        for column in table.columns
    )
    return rows.filter(format_any(*predicates)).project(", ".join(columns))


def _scan_files(
    connection: duckdb.DuckDBPyConnection, lake: Lake, table: Table, files: list[LakeFile]
) -> duckdb.DuckDBPyRelation:
    paths = _get_glob_patterns(lake, lake.verify_files(files))
    if not paths:
        rows, stored_columns = connection.sql("SELECT 1 LIMIT 0"), []
    else:
        # Files written before an option added a column lack it.
        rows = connection.read_parquet(paths, hive_partitioning=False, union_by_name=True)
        stored_columns = rows.columns
    columns = (
        f'"{column.name}"'
        if column.name in stored_columns
        else f'CAST(NULL AS {column.sql_type}) AS "{column.name}"'
        for column in table.columns
    )
    return rows.project(", ".join(columns))


def cast_columns(
    rows: duckdb.DuckDBPyRelation, get_target_type: Callable[[str], str | None]
) -> duckdb.DuckDBPyRelation:
    """Casts each column of `rows` to `get_target_type` of its type, unless that is None."""
    columns = []
    for position, (name, column_type) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        target = get_target_type(column_type.id)
        value = f"CAST(#{position} AS {target})" if target else f"#{position}"
        columns.append(value + ' AS "' + name.replace('"', '""') + '"')
    return rows.project(", ".join(columns))


def _format_error(mart: Mart, error: duckdb.Error) -> str:
    if isinstance(error, duckdb.PermissionException):
        return f"A query can read only the mart's tables. {get_error_summary(error)}"
    if missing := re.search(r"Table with name (\S+) does not exist", str(error)):
        name = missing[1].replace('"', "")
        names = [*mart.catalog.tables, *(view.name for view in mart.catalog.views)]
        names += [table.name for table in CONTROL_TABLES]
        return f"There is no table {name}.{format_suggestion(name.upper(), names)}"
    return str(error).strip()
