"""Reads an Info Mart's export as a database: CSV or Parquet files, loose or in zip archives."""

import re
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import polars as pl
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from resources.errors import MartError, get_error_summary
from resources.source_db import Query
from resources.table import Table

_SUFFIXES = (".csv", ".parquet")
_DIALECT = postgresql.dialect()  # type: ignore[no-untyped-call]
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "memory_limit": "800MB",
    "preserve_insertion_order": False,
}
_READERS = {
    ".csv": """read_csv(?, header = true, all_varchar = true, quote = '"', escape = '"',
        skip = 0, comment = '')""",
    ".parquet": "read_parquet(?, hive_partitioning = false)",
}


@contextmanager
def open_export(
    path: Path, declarations: Mapping[str, Table], parent_directory: Path
) -> Iterator[ExportDatabase]:
    """`declarations` gives types and keys by table name. Files are staged in `parent_directory`."""
    if not path.exists():
        raise MartError(f"{path} is neither a database URL nor an existing export.")
    parent_directory.mkdir(exist_ok=True)
    with (
        TemporaryDirectory(dir=parent_directory) as directory,
        duckdb.connect(Path(directory) / "export.duckdb", config=_CONFIG) as connection,
    ):
        yield ExportDatabase(path, declarations, connection, Path(directory))


class ExportDatabase:
    """Has the interface of SourceDatabase. A table is loaded when it is first reflected."""

    def __init__(
        self,
        path: Path,
        declarations: Mapping[str, Table],
        connection: duckdb.DuckDBPyConnection,
        temporary_directory: Path,
    ) -> None:
        self._declarations, self._connection = declarations, connection
        self._temporary_directory = temporary_directory
        self._files: dict[str, list[Path | zipfile.Path]] = defaultdict(list)
        for file in _iter_files(path):
            self._files[file.stem.upper()].append(file)
        self.table_names = sorted(self._files)

    def reflect_table(self, name: str) -> sa.Table | None:
        if name not in self._files:
            return None
        for index, file in enumerate(self._files[name]):
            try:
                self._load_file(name, file, index)
            except (duckdb.Error, zipfile.BadZipFile) as error:
                raise MartError(f"{file} cannot be read: {get_error_summary(error)}") from None
        column_names = self._connection.table(name).columns
        return sa.Table(name, sa.MetaData(), *map(sa.Column, column_names))

    def read(self, query: Query, expected_rows: int = 0) -> pl.DataFrame:
        sql = query.compile(dialect=_DIALECT, compile_kwargs={"literal_binds": True})
        return pl.DataFrame(self._connection.sql(str(sql)).pl())

    def _load_file(self, name: str, file: Path | zipfile.Path, index: int) -> None:
        """A later export's rows replace the earlier ones that have their key."""
        table, execute = self._declarations.get(name), self._connection.execute
        # The copy has a name that is no glob pattern.
        copy = self._temporary_directory / f"table{file.suffix.lower()}"
        with file.open("rb") as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        execute(f"CREATE OR REPLACE TABLE raw AS FROM {_READERS[copy.suffix]}", [str(copy)])
        headers = {
            header.strip().upper(): header for header in self._connection.table("raw").columns
        }
        if table and table.key[0] not in headers and len(headers) < 2:
            raise MartError(f"{file} has no header line with the column {table.key[0]}.")
        columns = ", ".join(_format_column(table, *pair) for pair in headers.items())
        execute(f"CREATE OR REPLACE TABLE typed AS SELECT {columns} FROM raw")
        if not index:
            execute(f'ALTER TABLE typed RENAME TO "{name}"')
            return
        stored_columns = self._connection.table(name).columns
        for column in headers.keys() - stored_columns:
            sql_type = "BIGINT" if _is_integer(table, column) else "VARCHAR"
            execute(f'ALTER TABLE "{name}" ADD COLUMN {_quote_name(column)} {sql_type}')
        key = [column for column in (table.key if table else (PERIOD_KEY,)) if column in headers]
        if matches := " AND ".join(f'typed.{column} = "{name}".{column}' for column in key):
            execute(f'DELETE FROM "{name}" USING typed WHERE {matches}')
        execute(f'INSERT INTO "{name}" BY NAME FROM typed')


def _iter_files(path: Path) -> Iterator[Path | zipfile.Path]:
    """Yields the files in the order of the numbers in their paths, such as an export's id."""

    def get_sort_key(file: Path) -> list[int]:
        return [int(digits) for digits in re.findall("[0-9]+", str(file.relative_to(path)))]

    for file in sorted(path.rglob("*"), key=get_sort_key) if path.is_dir() else [path]:
        members: list[Path | zipfile.Path] = [file]
        if file.suffix.lower() == ".zip":
            if not zipfile.is_zipfile(file):
                raise MartError(f"{file} is not a complete zip archive.")
            archive = zipfile.Path(file)
            members = [archive / name for name in archive.root.namelist()]
        for member in members:
            if member.suffix.lower() in _SUFFIXES and not member.name.startswith("."):
                yield member


def _is_integer(table: Table | None, name: str) -> bool:
    return table is not None and name in table.schema and table.schema[name].is_integer()


def _quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _format_column(table: Table | None, name: str, header: str) -> str:
    value = f"trim(CAST({_quote_name(header)} AS VARCHAR))"
    if _is_integer(table, name):
        # DuckDB's own cast would round 1.234, which may be a grouped number.
        message = f"'{name} holds ' || {value} || ', which is not an integer.'"
        value = f"""CASE WHEN upper({value}) IN ('', 'NULL') OR {value} IS NULL THEN NULL
            WHEN regexp_full_match({value}, '[-+]?[0-9]+([.]00?)?')
            THEN CAST({value} AS BIGINT) ELSE error({message}) END"""
    return f"{value} AS {_quote_name(name)}"
