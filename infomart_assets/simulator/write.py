"""Writes simulated rows into a new IDB."""

from collections.abc import Iterator
from contextlib import contextmanager

import adbc_driver_manager as adbc
import polars as pl
import sqlalchemy as sa
from tqdm import tqdm

from infomart_assets.model.catalog.catalog import IDB_TABLES
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import SOURCE, IdbTable
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.generate import Batch, Generator, GroundTruth
from resources.errors import MartError, get_error_summary
from resources.prefetch import prefetch_items
from resources.source_db import connect_arrow
from resources.urls import parse_url, with_search_path

_NOT_IN_AN_IDB = (SOURCE, "RECORD_DIGEST", "UNKNOWN_PHASES", "CREATE_AUDIT_KEY", "UPDATE_AUDIT_KEY")


def write_idb(address: str, centre: Centre) -> GroundTruth:
    url, generator = parse_idb_url(address), Generator(centre)
    with translate_write_errors(url):
        create_tables(url)
        with tqdm(
            total=centre.calls, unit=" calls", delay=1, leave=False, disable=None
        ) as progress:
            for batch in prefetch_items(generator.generate_batches()):
                insert_batch(url, batch)
                calls = batch.get(gidb.G_CALL)
                progress.update(0 if calls is None else calls["PARENTCALLID"].null_count())
    return generator.truth


def parse_idb_url(address: str) -> sa.URL:
    if (url := parse_url(address)).get_backend_name() not in ("sqlite", "postgresql"):
        raise MartError("The simulator writes to SQLite or PostgreSQL.")
    return with_search_path(url)


@contextmanager
def translate_write_errors(url: sa.URL) -> Iterator[None]:
    try:
        yield
    except (sa.exc.SQLAlchemyError, adbc.Error) as error:
        raise MartError(f"{url} cannot be written: {get_error_summary(error)}") from None


def cast_to_plain_types(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        pl.col(pl.Datetime).dt.strftime("%Y-%m-%d %H:%M:%S"), pl.selectors.decimal().cast(pl.Int64)
    )


def create_tables(url: sa.URL) -> None:
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        existing_names = {name.upper() for name in sa.inspect(connection).get_table_names()}
        if conflicts := existing_names & {table.name for table in IDB_TABLES.values()}:
            raise MartError(f"{url} already has {min(conflicts)}. Simulate into an empty database.")
        for declared in IDB_TABLES.values():
            connection.exec_driver_sql(_format_create_table(declared, url))


def _format_create_table(declared: IdbTable, url: sa.URL) -> str:
    # In SQLite only this type name makes the id an alias of the rowid.
    key = "integer" if url.get_backend_name() == "sqlite" else "bigint"
    columns = (
        f"{column.name} "
        f"{f'{key} PRIMARY KEY' if column.name == declared.sequence else column.sql_type}"
        for column in declared.gidb.columns
        if column.name not in _NOT_IN_AN_IDB
    )
    return f"CREATE TABLE {declared.name} ({', '.join(columns)})"


def insert_batch(url: sa.URL, batch: Batch) -> None:
    with connect_arrow(url, read_only=False) as connection:
        assert connection
        connection.set_autocommit(False)
        for table, rows in batch.items():
            typed = rows.select(
                pl.col(name).cast(kind).alias(name.lower())
                for name, kind in table.schema.items()
                if name in rows.columns
            )
            if url.get_backend_name() == "sqlite":
                typed = cast_to_plain_types(typed)
            with adbc.AdbcStatement(connection) as statement:
                statement.set_options(
                    **{
                        "adbc.ingest.target_table": IDB_TABLES[table].name.lower(),
                        "adbc.ingest.mode": "adbc.ingest.mode.append",
                    }
                )
                statement.bind_stream(typed.to_arrow(compat_level=pl.CompatLevel.oldest()))
                statement.execute_update()
        connection.commit()
