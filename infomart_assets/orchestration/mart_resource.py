"""The mart as a Dagster resource, for its own ops and for users' assets."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import polars as pl
from pydantic import Field

from infomart_assets.mart import Mart
from infomart_assets.orchestration import partitions
from infomart_assets.runtime.sql import query_frame
from resources.errors import MartError
from resources.options import format_suggestion
from resources.windows import ALL_TIME

RESOURCE_KEY = "infomart"


class MartResource(dg.ConfigurableResource["MartResource"]):
    """A mart: its options, its control database and the tables of its lake."""

    home: str = Field(description="The mart's home directory, which holds infomart.toml.")

    def get_home(self) -> Path:
        """Also works while definitions load, when Dagster has not yet resolved an EnvVar."""
        if not isinstance(self.home, dg.EnvVar):
            return Path(self.home).expanduser().resolve()
        if not (value := self.home.get_value()):
            raise MartError(f"The environment variable {self.home.env_var_name} is not set.")
        return Path(value).expanduser().resolve()

    @contextmanager
    def open_mart(self) -> Iterator[Mart]:
        """Converts the block's MartError to dg.Failure, which the UI shows without a traceback."""
        try:
            yield Mart(self.get_home())
        except MartError as error:
            raise dg.Failure(str(error), allow_retries=True) from None

    def build_daily_partitions(self) -> dg.TimeWindowPartitionsDefinition:
        """Returns the partitions of the mart's tables. Raises MartError if there is no mart."""
        return partitions.build_daily_partitions(Mart(self.get_home()).home)

    def read_table(self, name: str, time_window: dg.TimeWindow | None = None) -> pl.DataFrame:
        """Returns the rows of the lake table `name` that begin in `time_window`, by default all.

        For a level above DAY, those are the rows of each period that overlaps `time_window`.
        """
        with self.open_mart() as mart:
            tables = {
                table_name.upper(): table
                for table in mart.catalog.tables.values()
                for table_name in (table.name, *table.aliases)
            }
            if not (table := tables.get(name.upper())):
                suggestion = format_suggestion(name.upper(), list(tables))
                raise MartError(f"The lake has no table {name}.{suggestion} `query` reads views.")
            window = partitions.convert_time_window(time_window) if time_window else ALL_TIME
            if time_window and (
                level := partitions.get_coarse_levels(mart.options).get(table.name)
            ):
                window = level.calendar.align_to_periods(window, level.period)
            return mart.lake.take_snapshot().scan(table, window).collect()

    def query(self, sql: str, parameters: object = None) -> pl.DataFrame:
        """Returns the result of a SELECT, as `infomart sql` does. `parameters` fill each `?`."""
        with self.open_mart() as mart:
            return query_frame(mart, sql, parameters)
