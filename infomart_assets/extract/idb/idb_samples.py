"""Bounded samples of an IDB's rows, read from its database or from GIDB, with the source's ids."""

from abc import ABC, abstractmethod
from functools import cached_property

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.idb import coverage
from infomart_assets.extract.idb.idb_reader import Idb
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_namespace import DBID_COLUMNS, Namespace
from infomart_assets.model.core.idb_tables import IDB_TABLES, SOURCE
from infomart_assets.runtime.source_registry import Site
from infomart_assets.runtime.validation import (
    get_plausible_window,
    get_watermark_bounds,
    validate_rows,
)
from resources.lake import Snapshot
from resources.table import Table
from resources.windows import ALL_TIME, DAY, Window, get_bounding_window

SAMPLE_ROWS = 1000
_RECENT_SECONDS = 7 * DAY
_NAME_COLUMNS = {gidb.GC_AGENT: "USERNAME", gidb.GC_ENDPOINT: "DN"}
_DEVICE_PARTY = 1


class IdbSample(ABC):
    @abstractmethod
    def read_table(self, table: Table) -> pl.DataFrame:
        """Returns all rows of a table that has no time column."""

    @abstractmethod
    def read_first_rows(self, table: Table, window: Window = ALL_TIME) -> pl.DataFrame:
        """Returns the first SAMPLE_ROWS rows in `window`."""

    @abstractmethod
    def read_last_rows(self, table: Table) -> pl.DataFrame:
        """Returns at most SAMPLE_ROWS of the newest rows."""

    @cached_property
    def objects(self) -> pl.DataFrame:
        """The `kind`, ID, `name`, CREATED_TS and LASTCHANGE_TS of each configuration object."""
        return pl.concat(
            self.read_table(table).select(
                "ID",
                "CREATED_TS",
                "LASTCHANGE_TS",
                kind=pl.lit(IDB_TABLES[table].name),
                name=_NAME_COLUMNS.get(table, "NAME"),
            )
            for table in DBID_COLUMNS
        )

    @property
    def has_configuration(self) -> bool:
        kinds = [IDB_TABLES[table].name for table in _NAME_COLUMNS]
        return self.objects["kind"].is_in(kinds).any()

    @cached_property
    def devices(self) -> pl.DataFrame:
        """The ID and `name` of the configured devices, or else of those in recent calls."""
        if self.has_configuration:
            return self.objects.filter(kind=IDB_TABLES[gidb.GC_ENDPOINT].name).select("ID", "name")
        parties = self.read_last_rows(gidb.G_PARTY).filter(TYPE=_DEVICE_PARTY)
        devices = parties.select(ID="ENDPOINTID", name="ENDPOINTDN").filter(pl.col("ID") > 0)
        return devices.drop_nulls().unique("ID", keep="last")

    @cached_property
    def last_calls(self) -> pl.DataFrame:
        return self.read_last_rows(gidb.G_CALL)

    @cached_property
    def link_ids(self) -> pl.Series:
        return self.read_last_rows(gidb.G_IS_LINK)["LINKID"]

    @property
    def configuration_heartbeat_ts(self) -> int:
        """When its ICON last reported a connection to the Configuration Server; 0 if never."""
        heartbeats = self.read_table(gidb.DATA_SESSIONS["CFG"])["NODATA_IUTC"]
        return max(heartbeats.drop_nulls(), default=0)

    @cached_property
    def call_sessions(self) -> list[coverage.Session]:
        rows = self.read_table(gidb.DATA_SESSIONS["GCC"]).with_columns(provider=pl.lit("GCC"))
        return coverage.parse_sessions(rows, get_watermark_bounds()) if rows.height else []

    @property
    def max_dbid(self) -> int:
        return max(get_bounding_window(self.objects["ID"].cast(pl.Int64)).end - 1, 0)


class DatabaseSample(IdbSample):
    def __init__(self, idb: Idb) -> None:
        self._readers = idb.readers

    def read_table(self, table: Table) -> pl.DataFrame:
        reader = self._readers.get(table)
        return _validate_rows(table, reader.all_rows if reader else None)

    def read_first_rows(self, table: Table, window: Window = ALL_TIME) -> pl.DataFrame:
        reader = self._readers.get(table)
        pages = reader.read_window(window, SAMPLE_ROWS) if reader else iter(())
        return _validate_rows(table, next(pages, None))

    def read_last_rows(self, table: Table) -> pl.DataFrame:
        if not (reader := self._readers.get(table)):
            return table.create_empty()
        row_id = reader.id_column
        query = sa.select(row_id.label("id")).where(row_id >= 0).order_by(row_id.desc())
        row_ids = reader.database.read(query.limit(SAMPLE_ROWS))["id"]
        pages = reader.iter_pages_by_ids(
            row_ids.cast(pl.Int64, strict=False).drop_nulls().to_list()
        )
        return _validate_rows(table, next(pages, None))


class StoredSample(IdbSample):
    def __init__(self, snapshot: Snapshot, site: Site, namespace: Namespace) -> None:
        self._snapshot, self._site, self._namespace = snapshot, site, namespace

    def read_table(self, table: Table) -> pl.DataFrame:
        rows = self._scan_rows(table, ALL_TIME)
        if "LASTCHANGE_TS" in table.schema:
            # Each member of an HA set stores its own copy of an object.
            rows = rows.sort("LASTCHANGE_TS").unique("ID", keep="last")
        return self._namespace.decode_rows(table, rows.collect())

    def read_first_rows(self, table: Table, window: Window = ALL_TIME) -> pl.DataFrame:
        rows = self._scan_rows(table, window).bottom_k(SAMPLE_ROWS, by=table.time or "")
        return self._namespace.decode_rows(table, rows.collect())

    def read_last_rows(self, table: Table) -> pl.DataFrame:
        latest_ts = max(member.latest_data_ts or 0 for member in self._site.members)
        recent_rows = self._scan_rows(table, Window(latest_ts - _RECENT_SECONDS, latest_ts + 1))
        rows = recent_rows.top_k(SAMPLE_ROWS, by=table.time or "")
        return self._namespace.decode_rows(table, rows.collect())

    def _scan_rows(self, table: Table, window: Window) -> pl.LazyFrame:
        member_keys = [member.key for member in self._site.members]
        return self._snapshot.scan(table, window).filter(pl.col(SOURCE).is_in(member_keys))


def _validate_rows(table: Table, raw_rows: pl.DataFrame | None) -> pl.DataFrame:
    if raw_rows is None or raw_rows.is_empty():
        return table.create_empty()
    return table.conform(validate_rows(raw_rows, IDB_TABLES[table], get_plausible_window())[0])
