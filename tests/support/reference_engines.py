"""Runs the printed SQL of the aggregates on DuckDB and PostgreSQL, over a mart's facts."""

import re

import adbc_driver_postgresql.dbapi
import duckdb
import polars as pl

from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies
from infomart_assets.model.aggregates.options import SUB_HOUR_SECONDS
from infomart_assets.model.aggregates.printed_sql import build_level_query
from tests.support.postgres import execute_sql

_LATERAL_SERIES = re.compile(
    r"FROM (?P<fact>\w+ s)\n(?P<joins>(?: *LEFT JOIN .*\n)*)"
    r" *CROSS JOIN LATERAL (?P<series>generate_series\(.*\)) piece\(slot\)\n"
)


def list_input_tables(mart):
    tables = (
        table
        for hierarchy in list_enabled_hierarchies(mart.options)
        for table in (hierarchy.calendar, *hierarchy.inputs)
    )
    return list({table.name: table for table in tables}.values())


def list_queries(mart):
    """Returns each aggregate table with its SQL, each level after the one it is built from."""
    seconds = mart.options.get(SUB_HOUR_SECONDS)
    return [
        (table, build_level_query(hierarchy, level, seconds))
        for hierarchy in list_enabled_hierarchies(mart.options)
        for level, table in hierarchy.levels.items()
    ]


def are_rows_equal(table, left, right):
    left, right = (table.conform(rows.rename(str.upper)).sort(table.key) for rows in (left, right))
    return left.equals(right)


def rewrite_for_duckdb(sql):
    """Unnests each fact's quarter-hours in a subquery: DuckDB is slow at a correlated series."""
    subquery = r"FROM (SELECT s.*, unnest(\g<series>) AS slot FROM \g<fact>) s\n\g<joins>"
    rewritten = _LATERAL_SERIES.sub(subquery, sql).replace("piece.slot", "s.slot")
    assert "LATERAL" not in rewritten, rewritten
    return rewritten


class DuckDbEngine:
    """Reads the lake's Parquet files and writes each aggregate to a Parquet file."""

    def __init__(self, mart, directory):
        self.mart, self.directory = mart, directory
        self.connection = duckdb.connect(config={"preserve_insertion_order": False})
        snapshot = mart.lake.take_snapshot()
        for table in list_input_tables(mart):
            paths = [str(mart.lake.root / file.path) for file in snapshot.list_files(table)]
            if paths:
                rows = self.connection.read_parquet(paths, hive_partitioning=False)
            else:
                rows = self.connection.from_arrow(table.create_empty().to_arrow())
            rows.create_view(table.name)

    def aggregate(self):
        for table, sql in list_queries(self.mart):
            path = str(self.directory / f"{table.name}.parquet")
            self.connection.sql(rewrite_for_duckdb(sql)).write_parquet(path, compression="lz4")
            self.connection.read_parquet(path).create_view(table.name)

    def rows(self, table):
        return pl.read_parquet(self.directory / f"{table.name}.parquet")


class PostgresEngine:
    """INSERT ... SELECT, over keyed and analysed tables."""

    def __init__(self, mart, url):
        self.mart, self.url = mart, url
        snapshot = mart.lake.take_snapshot()
        for table in list_input_tables(mart):
            self._create(table)
            for file in snapshot.list_files(table):
                self._copy(table, mart.lake.read(table, [file]).collect())
            execute_sql(url, f"ALTER TABLE {table.name} ADD PRIMARY KEY ({', '.join(table.key)})")
        for table, _ in list_queries(mart):
            self._create(table)
        execute_sql(url, "VACUUM ANALYZE")

    def _create(self, table):
        columns = ", ".join(f"{column.name} {column.sql_type}" for column in table.columns)
        execute_sql(self.url, f"CREATE UNLOGGED TABLE {table.name} ({columns})")

    def _copy(self, table, rows):
        arrow = rows.rename(str.lower).to_arrow(compat_level=pl.CompatLevel.oldest())
        connection = adbc_driver_postgresql.dbapi.connect(self.url, autocommit=True)
        with connection, connection.cursor() as cursor:
            cursor.adbc_ingest(table.name.lower(), arrow, mode="append")

    def aggregate(self):
        for table, sql in list_queries(self.mart):
            execute_sql(self.url, f"TRUNCATE {table.name}; INSERT INTO {table.name} {sql}")
            execute_sql(self.url, f"ANALYZE {table.name} ({', '.join(table.key)})")

    def rows(self, table):
        return pl.read_database_uri(f"SELECT * FROM {table.name}", self.url, engine="adbc")
