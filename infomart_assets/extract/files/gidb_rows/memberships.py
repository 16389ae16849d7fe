"""Converts the directory, and the groups in a source's own records, to GIDB memberships."""

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_replacement import scan_source_rows
from infomart_assets.extract.files.gidb_rows.named_objects import ensure_group_dbids
from infomart_assets.model.catalog.transform_stages import UNTIMED_WINDOW
from infomart_assets.model.core.dimensions import CONFIGURATION
from infomart_assets.model.core.directory import (
    AGENTS,
    LEVEL_SEPARATOR,
    MEMBER_KINDS,
    STG_AGENT_HIERARCHY,
    STG_DIRECTORY,
    MemberKind,
)
from infomart_assets.model.core.expressions import is_run_end, is_run_start, left_join_ordered
from infomart_assets.model.core.resource_names import ACTIVE_STATUS, select_names
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.validation import get_plausible_window, with_datetime_columns
from resources.table import Table
from resources.transaction import Change

_COLUMNS = ("MEMBER", "GROUP_NAME", "START_TS", "END_TS")
_ACTIVE, _ENDED = 1, 2


def store_memberships(writer: IngestWriter, names: dict[str, str]) -> None:
    """Replaces the source's group memberships. The directory overrides an agent's hierarchy."""
    directory = writer.transaction.scan(STG_DIRECTORY).drop_nulls("GROUP_NAME").collect()
    for kind in MEMBER_KINDS:
        kind_names = select_names(names, kind.name)
        rows = directory.filter(KIND=kind.name).select(_COLUMNS)
        rows = rows.with_columns(pl.col("MEMBER").replace(kind_names))
        if kind is AGENTS and writer.transaction.list_files(STG_AGENT_HIERARCHY):
            changes = scan_source_rows(writer, STG_AGENT_HIERARCHY).collect()
            hierarchy = _expand_hierarchy(
                changes.with_columns(MEMBER=pl.col("AGENT").replace(kind_names))
            )
            rows = pl.concat([rows, hierarchy.join(rows, "MEMBER", "anti")])
        if len(rows) or writer.transaction.list_files(kind.links):
            _store_links(writer, kind, rows)


def _expand_hierarchy(changes: pl.DataFrame) -> pl.DataFrame:
    """Returns a membership for each level. An agent's first groups also apply to earlier times."""
    start, levels, level = pl.col("START_TS"), pl.col("levels"), pl.col("level")
    rows = (
        changes.sort("MEMBER", start)
        .with_columns(
            START_TS=pl.when(~is_run_start("MEMBER")).then(start),
            END_TS=pl.when(~is_run_end("MEMBER")).then(start.shift(-1)),
            levels=pl.col("HIERARCHY").str.split(LEVEL_SEPARATOR),
        )
        .filter(pl.col("HIERARCHY") != "")
        .with_columns(level=pl.int_ranges(levels.list.len()))
        .explode("level")
        .with_columns(
            name=levels.list.get(level), path=levels.list.head(level + 1).list.join(" / ")
        )
    )
    # Groups with one name under different parents are different groups.
    is_ambiguous = pl.col("path").n_unique().over("name") > 1
    group_name = pl.when(is_ambiguous).then("path").otherwise("name")
    return rows.with_columns(GROUP_NAME=group_name).select(_COLUMNS)


def _store_links(writer: IngestWriter, kind: MemberKind, memberships: pl.DataFrame) -> None:
    members = scan_source_rows(writer, kind.table).filter(STATUS=ACTIVE_STATUS)
    dbids = members.select(pl.col("ID").alias(kind.link_column), MEMBER=kind.name_column).collect()
    rows = memberships.join(dbids, "MEMBER")
    rows = rows.select(
        kind.link_column,
        GROUPID=ensure_group_dbids(writer, rows["GROUP_NAME"], kind.group_type),
        CREATED_TS=pl.col("START_TS").fill_null(get_plausible_window().start),
        DELETED_TS="END_TS",
    )
    key = [kind.link_column, "GROUPID", "CREATED_TS"]
    # Two ids of one agent can give the same membership.
    rows = rows.sort(*key, "DELETED_TS", nulls_last=True).unique(
        key, keep="last", maintain_order=True
    )
    stored = scan_source_rows(writer, kind.links).collect()
    if not replace_links(writer, kind.links, stored, rows, key).removed.is_empty():
        # A deletion leaves no changed row that would trigger the transform.
        writer.transaction.enqueue_work(CONFIGURATION, [UNTIMED_WINDOW])


def replace_links(
    writer: IngestWriter, table: Table, stored: pl.DataFrame, rows: pl.DataFrame, key: list[str]
) -> Change:
    """Replaces the `stored` links with `rows`. A link with the same `key` keeps its ID."""
    rows = left_join_ordered(rows, stored.select(*key, "ID"), key)
    first_id = writer.transaction.reserve("next-file-link", rows["ID"].null_count())
    rows = rows.with_columns(
        pl.col("ID").fill_null(first_id - 1 + pl.col("ID").is_null().cum_sum().cast(pl.Int64)),
        STATUS=pl.when(pl.col("DELETED_TS").is_null()).then(_ACTIVE).otherwise(_ENDED),
    )
    rows = writer.with_source_key(with_datetime_columns(rows, table))
    return writer.enqueue_transforms(table, writer.transaction.replace(table, stored, rows))
