"""Finds the exact rows of a damaged file in a backup or in the published tables."""

from pathlib import Path

import polars as pl
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.serving.publish.schema import PUBLISHED_STATE, is_served
from resources.errors import DamagedFileError
from resources.history import ChangeCursor
from resources.integrity import find_defect
from resources.lake import Lake, LakeFile
from resources.table import Table


def read_backup_rows(
    mart: Mart, backup_directory: Path, table: Table, file: LakeFile
) -> pl.DataFrame | None:
    """A file never changes, so any backup that has its path has its rows."""
    backup_lake = Lake(backup_directory / "lake", mart.control)
    if find_defect(backup_lake.root / file.path, mart.lake.get_expected_content(file)):
        return None
    return backup_lake.read(table, [file]).collect()


def read_published_rows(mart: Mart, table: Table, file: LakeFile) -> pl.DataFrame | None:
    """Returns None unless PostgreSQL has exactly `file.rows` rows that the other files lack."""
    snapshot, published = (
        mart.lake.take_snapshot(),
        mart.control.get_state(PUBLISHED_STATE),
    )
    if not (is_served(mart) and table.key and table.name in published["rows"]):
        return None
    changes = ChangeCursor(snapshot, published["commit"]).read_windows([table]).get(table, [])
    if any(not table.time or window.overlaps(file.start_window) for window in changes):
        return None
    other_files = [
        other for other in snapshot.list_files(table, file.start_window) if other != file
    ]
    try:
        other_keys = mart.lake.read(table, other_files).select(table.key).collect()
    except DamagedFileError:
        return None
    columns: list[sa.ColumnClause[object]] = [
        sa.column(sa.quoted_name(name.lower(), True)) for name in table.schema
    ]
    query = sa.select(sa.table(table.name.lower(), *columns))
    if table.time:
        query = query.where(sa.column(table.time.lower()).between(file.min_ts, file.max_ts))
    rows = pl.DataFrame(
        list(map(tuple, mart.control.fetch_rows(query))), table.schema, orient="row"
    )
    rows = rows.join(other_keys, table.key, "anti", nulls_equal=True)
    return rows if rows.height == file.rows else None
