"""The id namespace of one Configuration Server's IDBs.

DBIDs are unique only within one Configuration Server. Extraction adds the namespace's offset to
each DBID, so every later stage can treat a DBID as unique in the mart.
"""

from typing import NamedTuple

import polars as pl

from infomart_assets.model.core import gidb, outbound
from resources.table import Table

DBID_STEP = 20_000_000
"""Every offset is a multiple of this."""
DBID_LIMIT = 1_000_000_000
"""The DBIDs that file loaders assign start here."""

DBID_COLUMNS = {
    gidb.GC_TENANT: ("TENANTID", "VQTENANTID"),
    gidb.GC_SWITCH: ("SWITCHID", "VQSWITCHID", "DS2_DBID"),
    gidb.GC_AGENT: ("AGENTID", "TARGETAGENTID"),
    gidb.GC_ENDPOINT: (
        *("ENDPOINTID", "PRIMARYDEVICEID", "QUEUEID"),
        *("VQDNID", "ORIGDNID", "TARGETDNID"),
    ),
    gidb.GC_GROUP: ("GROUPID",),
    gidb.GC_PLACE: ("PLACEID",),
    gidb.GC_SKILL: ("SKILLID",),
    outbound.GC_CAMPAIGN: ("CAMPAIGNID",),
    outbound.GC_CALLING_LIST: ("CALLINGLISTID",),
    outbound.GC_FIELD: ("FIELDID",),
}
"""For each table of configuration objects, the GIDB columns that reference its ID."""
_TEXT_ID_COLUMNS = (
    *("CALLID", "PARENTCALLID", "MERGECALLID", "ROOTCALLID", "ORIGCALLID", "DISTCALLID", "REFID"),
    *("IRID", "PARENTIRID", "ROOTIRID", "PARTYID", "PARTYGUID", "PARENTPARTYID", "LINKID", "VQID"),
    *("LOGINSESSIONID", "SESSIONID", "SESSID", "CHAINGUID", "CALLATTID"),
)
_ATTEMPT_ID_KEY = "GSW_CALL_ATTEMPT_GUID"
"""The attached-data key whose value is a CALLATTID."""


class Namespace(NamedTuple):
    dbid_offset: int = 0
    id_prefix: str = ""
    """Prepended to call, party and session ids. Empty unless those collide with another IDB's."""

    def encode_rows(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        """Converts the ids in `rows` from the source's values to the stored ones."""
        return _convert_ids(table, rows, Namespace(), self)

    def decode_rows(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        """Converts the ids in `rows` from the stored values to the source's."""
        return _convert_ids(table, rows, self, Namespace())


def get_dbid_columns(table: Table) -> list[str]:
    references = {name for names in DBID_COLUMNS.values() for name in names}
    object_id = ["ID"] if table.name.startswith("GIDB_GC_") else []
    return object_id + [name for name in table.schema if name in references]


def get_namespace_index(dbid: pl.Expr) -> pl.Expr:
    """Returns a number that is equal for stored DBIDs of one namespace; 0 for an unknown DBID."""
    return (dbid.fill_null(0).clip(0) // DBID_STEP).cast(pl.Int32)


def _convert_ids(table: Table, rows: pl.DataFrame, old: Namespace, new: Namespace) -> pl.DataFrame:
    if shift := new.dbid_offset - old.dbid_offset:
        # A DBID of 0 or below means "none".
        rows = rows.with_columns(
            pl.when(pl.col(name) > 0).then(pl.col(name) + shift).otherwise(name).alias(name)
            for name in get_dbid_columns(table)
            if name in rows.columns
        )
    if new.id_prefix == old.id_prefix:
        return rows

    def replace_prefix(name: str) -> pl.Expr:
        return (new.id_prefix + pl.col(name).str.strip_prefix(old.id_prefix)).alias(name)

    rows = rows.with_columns(replace_prefix(name) for name in _TEXT_ID_COLUMNS if name in rows)
    if "KEYNAME" in rows and "VALUE" in rows:
        is_attempt_id = pl.when(KEYNAME=_ATTEMPT_ID_KEY)
        rows = rows.with_columns(is_attempt_id.then(replace_prefix("VALUE")).otherwise("VALUE"))
    return rows
