"""Job_ExportGIM: the facts and dimensions written since the last export, as files."""

import logging
import zipfile
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NotRequired, TypedDict

import polars as pl
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.core.operations import EXPORT_DIRECTORY, EXPORT_FORMAT, KEEP_FACTS
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.model.forecasting.tables import QUEUE_FORECAST
from infomart_assets.model.iwd.subject_area import SUMMARIES
from infomart_assets.runtime.job_run import EXPORT, JobRun
from infomart_assets.serving.publish.layout import list_published_tables
from resources.control import SQL
from resources.control_tables import CTL_AUDIT_LOG
from resources.history import ChangeCursor
from resources.lake import Snapshot
from resources.state import StateKey
from resources.storage import write_atomically
from resources.table import UPDATE_AUDIT_KEY, Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, Window, merge_windows


class ExportState(TypedDict):
    """The last exported commit, and what retention has purged of the changes since then."""

    commit: int
    purged_audit_keys: NotRequired[Sequence[Sequence[int]]]
    purged_tables: NotRequired[list[str]]


EXPORTED = StateKey("exported", ExportState(commit=0))
_RANGES_SCHEMA = {
    "TABLE_NAME": pl.String,
    "TIME_COLUMN": pl.String,
    "START_TS": pl.Int64,
    "END_TS": pl.Int64,
}


def export_changes(
    mart: Mart, dagster_run_id: str | None = None, full_refresh: bool = False
) -> Path | None:
    """Exports the facts and dimensions that were written since the last export."""
    after = 0 if full_refresh else mart.control.get_state(EXPORTED)["commit"]
    snapshot = mart.lake.take_snapshot()
    cursor = ChangeCursor(snapshot, after)
    changed = cursor.read_windows(_list_exported_tables(mart))
    audit_keys = set(cursor.read_audit_keys() if after else ())
    # Read after the audit log, so that a concurrent purge cannot hide a key from both.
    state = mart.control.get_state(EXPORTED)
    for start, end in state.get("purged_audit_keys", []):
        audit_keys.update(range(start, end))
    if purged_tables := state.get("purged_tables"):
        logging.getLogger(__name__).warning(
            "%s purged changes to %s before they were exported. No export holds them.",
            KEEP_FACTS,
            ", ".join(purged_tables),
        )
    changes = {table.name: _scan_new_rows(snapshot, table, after, audit_keys) for table in changed}
    changes = {name: rows for name, rows in changes.items() if rows.head(1).collect().height}
    if after:
        changes |= _scan_remaining_keys(snapshot, changed)
    if not changes:
        return None
    audit = SQL[CTL_AUDIT_LOG].c
    highest = sa.select(sa.func.max(audit.AUDIT_KEY)).where(
        audit.COMMIT_NUMBER <= snapshot.commit_number
    )
    name = f"export_{mart.control.fetch_rows(highest)[0][0]}_{datetime.now(UTC):%Y_%m_%d_%H_%M_%S}"
    directory = mart.home / Path(mart.options.get(EXPORT_DIRECTORY)).expanduser()
    with JobRun(mart, EXPORT, dagster_run_id) as job:
        directory.mkdir(parents=True, exist_ok=True)
        with write_atomically(directory / name) as temporary_path:
            temporary_path.mkdir()
            if mart.options.get(EXPORT_FORMAT) == "parquet":
                for table, rows in changes.items():
                    rows.sink_parquet(temporary_path / f"{table.lower()}.parquet")
            else:
                _write_zip(
                    temporary_path / f"{name}.zip", changes, temporary_path.with_name("table.csv")
                )
        job.transact(
            lambda transaction: transaction.set_state(EXPORTED, {"commit": snapshot.commit_number})
        )
    return directory / name


def record_audit_purge(transaction: Transaction, first_kept_commit: int) -> None:
    """Saves, as ranges, the audit keys that the next export needs and the purge will delete."""
    if not (state := transaction.get_state(EXPORTED))["commit"]:
        return
    purged_snapshot = Snapshot(transaction.lake, first_kept_commit - 1)
    if audit_keys := ChangeCursor(purged_snapshot, state["commit"]).read_audit_keys():
        ranges = [Window(*edges) for edges in state.get("purged_audit_keys", [])]
        ranges += [Window(key, key + 1) for key in audit_keys]
        transaction.set_state(EXPORTED, state | {"purged_audit_keys": merge_windows(ranges)})


def record_fact_purge(mart: Mart, transaction: Transaction, cuts: Mapping[Table, int]) -> None:
    """Saves the tables that lose unexported changes when each is purged before its cut."""
    if not (state := transaction.get_state(EXPORTED))["commit"]:
        return
    changes = ChangeCursor(transaction, state["commit"]).read_windows(_list_exported_tables(mart))
    purged_until = transaction.get_state(PURGED_STATE)
    names = set(state.get("purged_tables", []))
    for table in cuts.keys() & changes.keys():
        purged_window = Window(purged_until.get(table.name, 0), cuts[table])
        if any(map(purged_window.overlaps, changes[table])):
            names.add(table.name)
    if names:
        transaction.set_state(EXPORTED, state | {"purged_tables": sorted(names)})


def _list_exported_tables(mart: Mart) -> list[Table]:
    summaries = {*mart.catalog.aggregated, *mart.catalog.intervals, *SUMMARIES, QUEUE_FORECAST}
    return [table for table in list_published_tables(mart.catalog) if table not in summaries]


def _scan_remaining_keys(
    snapshot: Snapshot, changed: dict[Table, list[Window]]
) -> dict[str, pl.LazyFrame]:
    """Describes deletions as the changed ranges and their remaining keys. Purges are excluded."""
    purged = snapshot.lake.control.get_state(PURGED_STATE)
    ranges: list[tuple[str, str | None, int | None, int | None]] = []
    files = {}
    for table, windows in changed.items():
        purged_window = Window(ALL_TIME.start, purged.get(table.name, ALL_TIME.start))
        if not table.time:
            rows = snapshot.scan(table)
            ranges.append((table.name, None, None, None))
        elif kept := [part for window in windows for part in window.subtract(purged_window)]:
            rows = snapshot.scan(table, Window(kept[0].start, kept[-1].end))
            rows = rows.filter(
                pl.any_horizontal(window.contains_time(table.time) for window in kept)
            )
            ranges += [(table.name, table.time, *window) for window in kept]
        else:
            continue
        files[f"{table.name}.keys"] = rows.select(table.key or table.data_columns)
    return files | {"ranges": pl.LazyFrame(ranges, _RANGES_SCHEMA, orient="row")} if ranges else {}


def _scan_new_rows(
    snapshot: Snapshot, table: Table, after: int, audit_keys: set[int]
) -> pl.LazyFrame:
    if not after or UPDATE_AUDIT_KEY not in table.schema:
        return snapshot.scan(table)
    files = [file for file in snapshot.list_files(table) if file.audit_key in audit_keys]
    is_new = pl.col(UPDATE_AUDIT_KEY).is_in(pl.Series(list(audit_keys), dtype=pl.Int64).implode())
    return snapshot.lake.read(table, files).filter(is_new)


def _write_zip(path: Path, tables: dict[str, pl.LazyFrame], temporary_path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for table, rows in tables.items():
            rows.sink_csv(temporary_path, datetime_format="%Y-%m-%d %H:%M:%S")
            archive.write(temporary_path, f"{table.lower()}.csv")
