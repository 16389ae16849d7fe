"""A simulated IDB as frames, which can be written as it was at any time."""

import polars as pl

from infomart_assets.model.core.idb_tables import IDB_TABLES
from infomart_assets.simulator import write
from infomart_assets.simulator.generate import Generator
from resources.urls import parse_url
from tests.support.marts import edit_idb


def generate_tables(centre):
    """Returns the rows of each IDB table, and the simulator's true totals."""
    generator, tables = Generator(centre), {}
    for batch in generator.generate_batches():
        for table, rows in batch.items():
            earlier_rows = tables.get(table, rows.clear())
            tables[table] = pl.concat([earlier_rows, rows], how="diagonal_relaxed")
    return tables, generator.truth


def create_idb(directory):
    write.create_tables(parse_url(f"sqlite:///{directory}/idb.db"))
    return directory / "idb.db"


def replace_rows(idb, tables):
    edit_idb(idb, "".join(f"DELETE FROM {IDB_TABLES[table].name};" for table in tables))
    write.insert_batch(parse_url(f"sqlite:///{idb}"), tables)
    return idb


def get_rows_as_of(table, rows, timestamp):
    """The table as ICON had it at `timestamp`, with what had not ended still open."""
    if not table.time:
        return rows
    begun_rows = rows.filter(pl.col(table.time) <= timestamp)
    if not table.end:
        return begun_rows
    end_columns = pl.col(table.end, table.end.removesuffix("_TS"))
    return begun_rows.with_columns(pl.when(pl.col(table.end) <= timestamp).then(end_columns))
