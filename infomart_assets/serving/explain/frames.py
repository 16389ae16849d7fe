"""The Python API of a mart: queries and tables as Polars or pandas frames."""

import os
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.home import DEFAULT_HOME, HOME_VARIABLE
from infomart_assets.runtime import sql as query
from infomart_assets.serving.explain.periods import parse_time_range
from resources.errors import MartError
from resources.windows import ALL_TIME, Window

if TYPE_CHECKING:
    from pandas import DataFrame as PandasFrame  # type: ignore[import-untyped]

Parameters = Sequence[object] | Mapping[str, object] | None
Time = date | str | int | None


class MartReader:
    """Read-only access. Each call reads the last commit, with the current options."""

    def __init__(self, home: str | os.PathLike[str] | None) -> None:
        self.home = Mart(
            Path(home or os.environ.get(HOME_VARIABLE, DEFAULT_HOME)).expanduser()
        ).home

    def __repr__(self) -> str:
        return f"open_mart({str(self.home)!r})"

    @overload
    def sql(self, sql: str, parameters: Parameters = None) -> pl.DataFrame: ...
    @overload
    def sql(
        self, sql: str, parameters: Parameters = None, *, pandas: Literal[True]
    ) -> PandasFrame: ...
    def sql(
        self, sql: str, parameters: Parameters = None, *, pandas: bool = False
    ) -> pl.DataFrame | PandasFrame:
        """Runs one SELECT like `infomart sql`.

        `parameters` bind its `?` or `$name` placeholders.
        """
        rows = query.query_frame(Mart(self.home), sql, parameters)
        return _as_pandas(rows) if pandas else rows

    @overload
    def table(self, name: str, start: Time = None, end: Time = None) -> pl.DataFrame: ...
    @overload
    def table(
        self, name: str, start: Time = None, end: Time = None, *, pandas: Literal[True]
    ) -> PandasFrame: ...
    def table(
        self, name: str, start: Time = None, end: Time = None, *, pandas: bool = False
    ) -> pl.DataFrame | PandasFrame:
        """A table or view. `start` and `end` are local days or times, and both are included."""
        if start is None and end is None:
            quoted = ".".join('"' + part.replace('"', '""') + '"' for part in name.split("."))
            rows = self.sql(f"SELECT * FROM {quoted}")
        else:
            rows = self._read_range(name, start, end)
        return _as_pandas(rows) if pandas else rows

    def _read_range(self, name: str, start: Time, end: Time) -> pl.DataFrame:
        mart = Mart(self.home)
        for table in mart.catalog.tables.values():
            names = (table.name, table.qualified or table.name, *table.aliases)
            if table.time and name.upper() in map(str.upper, names):
                first = ALL_TIME if start is None else parse_time_range(str(start), mart.zone)
                last = ALL_TIME if end is None else parse_time_range(str(end), mart.zone)
                return (
                    mart.lake.take_snapshot().scan(table, Window(first.start, last.end)).collect()
                )
        raise MartError(f"{name} is not a stored table with a time, so it takes no start or end.")


def _as_pandas(rows: pl.DataFrame) -> PandasFrame:
    frame = rows.to_pandas()
    # NumPy has no missing integer, so pandas would round ids and keys to floats.
    for column in rows:
        if column.dtype.is_integer() and column.has_nulls():
            frame[column.name] = column.to_pandas(use_pyarrow_extension_array=True).astype("Int64")
    return frame
