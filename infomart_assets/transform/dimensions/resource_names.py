"""Tracks the names of queues and agents, so that an option under a former name still applies."""

import polars as pl

from infomart_assets.model.core import gidb
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.resource_names import (
    MERGED_STATUS,
    NAME_HISTORY_STATE,
    RESOURCE_FORMER_NAMES,
    SCRIPT_TYPE_ID,
    STG_RESOURCE_NAME_HISTORY,
    encode_name,
    split_qualified_id,
)
from resources.lake import Snapshot
from resources.transaction import Transaction

_KEY, _NAME, _DBID = "RESOURCE_KEY", "RESOURCE_NAME", "RESOURCE_CFG_DBID"
_NAMESPACE = ["RESOURCE_CFG_TYPE_ID", "SWITCH_DBID", SOURCE]
"""Within these, a resource's current name hides the same former name of another."""
_NAME_HISTORY_SCHEMA = {SOURCE: pl.Int32, _NAME: pl.String, "former_name": pl.String}


def record_names_in_calls(transaction: Transaction, segments: pl.DataFrame) -> None:
    """Records the names that segment facts use for a queue, where RESOURCE_ has another.

    They are the only trace of a rename that happened before the mart first read the IDB.
    """
    names = segments.select(_KEY, pl.col("ORIGIN_DEVICE").alias(_NAME)).unique()
    names = names.filter(pl.col(_KEY) > 0, pl.col(_NAME) != "").cast({_KEY: pl.Int32})
    resources = transaction.scan(RESOURCE).select(_KEY, _NAME, _DBID).collect()
    other_names = names.join(resources, [_KEY, _NAME], "anti").join(resources.drop(_NAME), _KEY)
    transaction.upsert(STG_RESOURCE_NAME_HISTORY, other_names.sort(_KEY, _NAME))


def update_former_names(transaction: Transaction, file_source_keys: list[int]) -> None:
    """Brings STG_RESOURCE_NAME_HISTORY and RESOURCE_FORMER_NAMES up to date."""
    _rename_interaction_queues(transaction)
    resources = (
        transaction.scan(RESOURCE)
        .filter(pl.col(_KEY) > 0, pl.col("RESOURCE_TYPE") != "Other")
        .select(_KEY, _NAME, _DBID, "TENANT_KEY", "RESOURCE_SUBTYPE", *_NAMESPACE[:2])
        .collect()
        .join(_read_file_objects(transaction, file_source_keys), _DBID, "left")
    )
    is_from_file = pl.col(SOURCE).is_not_null()
    idb_names = _update_name_history(transaction, resources.filter(~is_from_file))
    file_names = _read_file_name_history(transaction, file_source_keys)
    current_names = resources.select(*_NAMESPACE, former_name=_NAME)
    former_names = (
        pl.concat([resources.join(idb_names, _KEY), resources.join(file_names, [SOURCE, _NAME])])
        .join(current_names, current_names.columns, "anti", nulls_equal=True)
        .group_by(_KEY)
        .agg(pl.col("former_name").unique().sort())
    )
    encoded_names = pl.DataFrame(
        [(key, f"[{', '.join(map(encode_name, names))}]") for key, names in former_names.rows()],
        {_KEY: pl.Int32, "FORMER_NAMES": pl.String},
        orient="row",
    )
    is_merged, identity = pl.col("STATUS") == MERGED_STATUS, [SOURCE, "RESOURCE_SUBTYPE", _NAME]
    merge_targets = resources.filter(~is_merged).select(*identity, MERGED_INTO_KEY=_KEY)
    merge_targets = merge_targets.group_by(identity).agg(pl.min("MERGED_INTO_KEY"))
    merges = resources.filter(is_merged).join(merge_targets, identity)[_KEY, "MERGED_INTO_KEY"]
    rows = encoded_names.join(merges, _KEY, "full", coalesce=True)
    rows = rows.join(resources.select(_KEY, "TENANT_KEY"), _KEY).sort(_KEY)
    stored_rows = transaction.scan(RESOURCE_FORMER_NAMES).filter(pl.col(_KEY) > 0).collect()
    transaction.replace(RESOURCE_FORMER_NAMES, stored_rows, rows)


def _rename_interaction_queues(transaction: Transaction) -> None:
    """Renames each interaction queue of a file source to the DN in its GC_ENDPOINT row."""
    names = transaction.scan(gidb.GC_ENDPOINT).select(pl.col("ID").alias(_DBID), new_name="DN")
    renamed_queues = (
        transaction.scan(RESOURCE)
        .filter(RESOURCE_CFG_TYPE_ID=SCRIPT_TYPE_ID)
        .join(names, _DBID)
        .filter(pl.col(_NAME) != pl.col("new_name"))
        .with_columns(pl.col("new_name").alias(_NAME))
    )
    transaction.upsert(RESOURCE, renamed_queues.collect())


def _read_file_objects(snapshot: Snapshot, file_source_keys: list[int]) -> pl.DataFrame:
    return pl.concat(
        snapshot.scan(table)
        .filter(pl.col(SOURCE).is_in(file_source_keys))
        .select(SOURCE, "STATUS", pl.col("ID").alias(_DBID))
        for table in (gidb.GC_AGENT, gidb.GC_ENDPOINT)
    ).collect()


def _update_name_history(transaction: Transaction, resources: pl.DataFrame) -> pl.DataFrame:
    """Returns every RESOURCE_KEY and `former_name` of `resources`, their current names included."""
    columns, stored_rows = (
        [_KEY, _NAME, _DBID],
        transaction.scan(STG_RESOURCE_NAME_HISTORY).collect(),
    )
    # The key of a removed resource can be reused, with another DBID.
    valid_rows = stored_rows.join(resources, [_KEY, _DBID], "semi", nulls_equal=True)
    rows = pl.concat([valid_rows[columns], resources[columns].drop_nulls(_NAME)]).unique()
    transaction.replace(STG_RESOURCE_NAME_HISTORY, stored_rows, rows.sort(columns))
    return rows.select(_KEY, former_name=_NAME)


def _read_file_name_history(transaction: Transaction, source_keys: list[int]) -> pl.DataFrame:
    rows = [
        (source_key, names[-1], former_name)
        for source_key in source_keys
        for key, names in transaction.get_state(NAME_HISTORY_STATE.format(source_key)).items()
        for former_name in (split_qualified_id(key)[1], *names[:-1])
    ]
    return pl.DataFrame(rows, _NAME_HISTORY_SCHEMA, orient="row")
