"""Configuration rows for the agents, queues and groups that files identify only by name."""

from dataclasses import asdict

import polars as pl

from infomart_assets.model.core import gidb
from infomart_assets.model.core.configured_dimensions import DEVICE_GROUP
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.resource_names import ACTIVE_STATUS, MERGED_STATUS
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.validation import with_datetime_columns
from resources.options import Options
from resources.state import StateKey
from resources.table import Table
from resources.transaction import Transaction

TENANT = 1
"""The tenant that a single-tenant Genesys configuration also uses."""
_FIRST_DBID = 1_000_000_000
"""Far above the DBIDs that a Configuration Server assigns."""
_PERSON_IS_AGENT = 2
_QUEUE_GROUP = 2


CODES_STATE = StateKey[dict[str, int]]("file-codes-{}", {})
"""For a file source's key, the codes that its GIDB rows are written in."""


def get_written_codes(options: Options) -> dict[str, int]:
    """Returns the number that loaders write for each of the idb-codes, which is its first."""
    return {name: numbers[0] for name, numbers in asdict(Codes.from_options(options)).items()}


def reserve_dbids(transaction: Transaction, count: int) -> int:
    """Returns the first of `count` consecutive new DBIDs."""
    return transaction.reserve("next-file-dbid", count, _FIRST_DBID)


def ensure_agent_dbids(writer: IngestWriter, names: pl.Series, first_seen: int) -> pl.Series:
    return _ensure_dbids(writer, gidb.GC_AGENT, "USERNAME", _PERSON_IS_AGENT, names, first_seen)


def ensure_device_dbids(
    writer: IngestWriter, names: pl.Series, kind: int, first_seen: int
) -> pl.Series:
    return _ensure_dbids(writer, gidb.GC_ENDPOINT, "DN", kind, names, first_seen)


def ensure_skill_dbids(writer: IngestWriter, names: pl.Series, first_seen: int) -> pl.Series:
    return _ensure_dbids(writer, gidb.GC_SKILL, "NAME", None, names, first_seen)


def _ensure_dbids(
    writer: IngestWriter,
    table: Table,
    column: str,
    kind: int | None,
    names: pl.Series,
    first_seen: int,
) -> pl.Series:
    source_rows = writer.transaction.scan(table).filter(pl.col(SOURCE) == writer.source.key)
    source_rows = source_rows if kind is None else source_rows.filter(TYPE=kind)
    dbids = source_rows.filter(pl.col("STATUS") != MERGED_STATUS).select(column, "ID").collect()
    new_objects = (
        names.drop_nulls().unique().to_frame(column).join(dbids, column, "anti").sort(column)
    )
    if not new_objects.is_empty():
        first_dbid = reserve_dbids(writer.transaction, new_objects.height)
        new_objects = new_objects.with_columns(ID=pl.row_index().cast(pl.Int32) + first_dbid)
        rows = new_objects.with_columns(
            TENANTID=TENANT, TYPE=kind, STATE=1, STATUS=ACTIVE_STATUS, CREATED_TS=first_seen
        )
        writer.store(table, with_datetime_columns(rows, table))
        dbids = pl.concat([dbids, new_objects])
    return names.replace_strict(dbids[column], dbids["ID"], default=None, return_dtype=pl.Int32)


def ensure_group_dbids(writer: IngestWriter, names: pl.Series, group_type: int) -> pl.Series:
    """A group has one DBID in all file sources, so that a team can span several."""
    groups = writer.transaction.scan(gidb.GC_GROUP).filter(pl.col("ID") >= _FIRST_DBID)
    dbids = groups.filter(TYPE=group_type).select("NAME", "ID").unique("NAME").collect()
    rows = names.unique().to_frame("NAME").join(dbids, "NAME", "left").sort("NAME")
    is_new = pl.col("ID").is_null()
    first_dbid = reserve_dbids(writer.transaction, rows["ID"].null_count())
    rows = rows.with_columns(
        pl.col("ID").fill_null(is_new.cum_sum().cast(pl.Int32) + (first_dbid - 1)),
        TENANTID=TENANT,
        TYPE=group_type,
        DNGROUPTYPE=_QUEUE_GROUP if group_type == DEVICE_GROUP else None,
        STATE=1,
        STATUS=ACTIVE_STATUS,
    )
    writer.store(gidb.GC_GROUP, rows)
    return names.replace_strict(rows["NAME"], rows["ID"], default=None, return_dtype=pl.Int32)
