"""The real-time tables: one file each in the home directory, replaced as a whole."""

from pathlib import Path

import polars as pl

from resources.errors import MartError
from resources.table import Table


def get_realtime_path(home: Path, table: Table) -> Path:
    return home / "real-time" / f"{table.name}.parquet"


def read_realtime_table(home: Path, table: Table) -> pl.DataFrame:
    """Returns an empty frame until the live service has run."""
    path = get_realtime_path(home, table)
    try:
        return (
            table.conform(pl.read_parquet(path.read_bytes()))
            if path.exists()
            else table.create_empty()
        )
    except pl.exceptions.PolarsError:
        raise MartError(f"{path} is damaged. Delete it; the live service rewrites it.") from None
