"""Applies changed names and codes to everything that a file source has stored.

Files identify queues and agents by an id, which `--names` or the directory maps to a name. A source
has one configuration row for each name, so a rename updates that row, and its DBID and key remain.
"""

from collections import defaultdict
from typing import NamedTuple

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_replacement import (
    iter_chunk_windows,
    scan_source_rows,
)
from infomart_assets.extract.files.gidb_rows.named_objects import CODES_STATE, get_written_codes
from infomart_assets.extract.files.loader import NAMES_STATE, Loader, Names, get_source_names
from infomart_assets.model.core import gidb
from infomart_assets.model.core.directory import STG_DIRECTORY
from infomart_assets.model.core.resource_names import (
    ACTIVE_STATUS,
    MERGED_STATUS,
    NAME_HISTORY_STATE,
    qualify_id,
    select_names,
    split_qualified_id,
)
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.state import StateKey
from resources.table import Table

_MERGED_IDS_STATE = StateKey[dict[str, list[str]]]("file-merged-objects-{}-{}", {})
"""For a source key and a table name, the file ids of each merged row, by its DBID."""
_NAMED_OBJECTS = (
    # The configuration table, its column of names, and the staging column with the ids.
    (gidb.GC_AGENT, "USERNAME", "AGENT"),
    (gidb.GC_ENDPOINT, "DN", "QUEUE"),
    (gidb.GC_SKILL, "NAME", "QUEUE"),
)


class _RenamedObject(NamedTuple):
    """Of those that get the same `kind` and `name`, the first in sort order stays active."""

    kind: int
    name: str
    was_merged: bool
    has_new_name: bool
    dbid: int
    file_ids: list[str]


def apply_names(writer: IngestWriter, loader: Loader, new_names: Names) -> Names:
    """Adds `new_names` and the directory's names to the source's names, and returns them all.

    The source's GIDB rows are rebuilt if its names or the idb-codes options have changed.
    """
    previous_names = get_source_names(writer)
    names = select_names(previous_names)
    names |= _resolve_names(writer, loader, names, new_names) | new_names
    names |= _read_directory_names(writer, names)
    has_new_codes = _update_device_types(writer)
    if names != previous_names:
        rename_objects(writer, loader, previous_names, names)
    if names != previous_names or has_new_codes:
        rebuild_rows(writer, loader, names)
    return names


def _read_directory_names(writer: IngestWriter, source_names: Names) -> Names:
    """Returns the directory's names by qualified id. Ids that `source_names` join stay joined."""
    rows = writer.transaction.scan(STG_DIRECTORY).drop_nulls("NAME").sort("PATH", "LINE").collect()
    ids_by_name = defaultdict(list)
    for file_id, name in source_names.items():
        ids_by_name[name].append(file_id)
    return {
        qualify_id(kind, file_id): name
        for kind, member, name in rows["KIND", "MEMBER", "NAME"].rows()
        for file_id in (member, *ids_by_name[source_names.get(member, member)])
    }


def _resolve_names(
    writer: IngestWriter, loader: Loader, previous_names: Names, new_names: Names
) -> Names:
    """Returns new names for the ids whose current name is a key of `new_names`."""
    renames = {
        file_id: name
        for file_id, name in previous_names.items()
        # An entry that is stored already is a repeat, which must not undo a swap.
        if name in new_names and new_names[name] != previous_names.get(name)
    }
    if not renames:
        return {}
    staged_ids = _read_staged_ids(writer, loader, "AGENT") | _read_staged_ids(
        writer, loader, "QUEUE"
    )
    return {file_id: new_names[name] for file_id, name in renames.items() if name not in staged_ids}


def rebuild_rows(writer: IngestWriter, loader: Loader, names: Names) -> None:
    for table in loader.staging_tables:
        for window in iter_chunk_windows(writer, table):
            if not (rows := scan_source_rows(writer, table, window).collect()).is_empty():
                loader.rebuild(writer, table, rows, names)


def rename_objects(
    writer: IngestWriter, loader: Loader, previous_names: Names, names: Names
) -> None:
    """Stores `names`, and renames the configuration rows that were made under `previous_names`."""
    transaction, history_state = writer.transaction, NAME_HISTORY_STATE.format(writer.source.key)
    history = dict(transaction.get_state(history_state))
    for key in (*names, *previous_names):
        file_id = split_qualified_id(key)[1]
        # A name that the directory has withdrawn gives way to that of `--names`, or to the id.
        name = names.get(key) or names.get(file_id, file_id)
        former_names = dict.fromkeys([*history.get(file_id, []), *history.get(key, [])])
        history[key] = [*(former for former in former_names if former != name), name]
    transaction.set_state(history_state, history)
    transaction.set_state(NAMES_STATE.format(writer.source.key), names)
    for table, name_column, id_column in _NAMED_OBJECTS:
        staged_ids = _read_staged_ids(writer, loader, id_column)
        old, new = (select_names(mapping, id_column) for mapping in (previous_names, names))
        _rename_rows(writer, table, name_column, staged_ids, old, new)


def _read_staged_ids(writer: IngestWriter, loader: Loader, id_column: str) -> set[str]:
    return {
        file_id
        for table in loader.staging_tables
        if id_column in table.schema
        for file_id in scan_source_rows(writer, table)
        .select(pl.col(id_column).drop_nulls().unique())
        .collect(engine="streaming")[id_column]
    }


def _rename_rows(
    writer: IngestWriter,
    table: Table,
    name_column: str,
    staged_ids: set[str],
    previous_names: Names,
    names: Names,
) -> None:
    """A row whose ids get several names keeps one of them. Rows that get one name are merged."""
    stored_rows = scan_source_rows(writer, table).collect()
    merged_state = _MERGED_IDS_STATE.format(writer.source.key, table.name)
    merged_ids = writer.transaction.get_state(merged_state)
    ids_of_merged_rows = {file_id for file_ids in merged_ids.values() for file_id in file_ids}
    ids_by_name = defaultdict(list)
    for file_id, name in previous_names.items():
        ids_by_name[name].append(file_id)

    def list_file_ids(name: str) -> list[str]:
        # A name that is not mapped to another can itself occur in the files.
        candidates = {*ids_by_name[name], *([] if name in previous_names else [name])}
        file_ids = (candidates & staged_ids) or set(ids_by_name[name]) or {name}
        return sorted((file_ids - ids_of_merged_rows) or file_ids)

    objects = []
    kinds = pl.col("TYPE") if "TYPE" in table.schema else pl.lit(0)
    for dbid, name, kind in stored_rows.select("ID", name_column, kinds).rows():
        file_ids = merged_ids.get(str(dbid)) or list_file_ids(name)
        target_names = [names.get(file_id, file_id) for file_id in file_ids]
        new_name = name if name in target_names else target_names[0]
        was_merged = str(dbid) in merged_ids
        objects.append(_RenamedObject(kind, new_name, was_merged, new_name != name, dbid, file_ids))
    active_objects = {(row.kind, row.name): row for row in sorted(objects, reverse=True)}
    merged_objects = [row for row in objects if active_objects[row.kind, row.name] is not row]
    writer.transaction.set_state(
        merged_state, {str(row.dbid): row.file_ids for row in merged_objects}
    )
    is_merged = pl.col("ID").is_in([row.dbid for row in merged_objects])
    rows = stored_rows.with_columns(
        pl.Series(name_column, [row.name for row in objects], pl.String),
        STATUS=pl.when(is_merged).then(MERGED_STATUS).otherwise(ACTIVE_STATUS),
    )
    writer.enqueue_transforms(table, writer.transaction.replace(table, stored_rows, rows))


def _update_device_types(writer: IngestWriter) -> bool:
    """Records the codes that the source's rows are written in. Returns whether they changed."""
    codes_state = CODES_STATE.format(writer.source.key)
    codes = get_written_codes(writer.job.options)
    previous_codes = writer.transaction.get_state(codes_state) or codes
    writer.transaction.set_state(codes_state, codes)
    if codes == previous_codes:
        return False
    device_types = {
        code: codes[name] for name, code in previous_codes.items() if name.startswith("device_")
    }
    stored_rows = scan_source_rows(writer, gidb.GC_ENDPOINT).collect()
    rows = stored_rows.with_columns(pl.col("TYPE").replace(device_types))
    change = writer.transaction.replace(gidb.GC_ENDPOINT, stored_rows, rows)
    writer.enqueue_transforms(gidb.GC_ENDPOINT, change)
    return True
