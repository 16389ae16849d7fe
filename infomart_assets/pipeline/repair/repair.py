"""`infomart repair`: replaces the lake's damaged files and Delta logs.

The rebuild runs on a temporary copy of the control database and is applied in one transaction once
its row counts are verified. So no reader sees a partly rebuilt table, and a dry run is exact.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from infomart_assets.mart import FORMAT_STATE, FORMAT_VERSION, Mart, get_control_url
from infomart_assets.model.aggregates.options import AGG_JDBC_URL
from infomart_assets.pipeline.repair.copies import read_backup_rows, read_published_rows
from infomart_assets.pipeline.repair.rebuild import IncompleteRebuildError, Rebuild
from infomart_assets.runtime.job_run import REPAIR, JobRun
from infomart_assets.serving.publish.publishing import publish_mart
from infomart_assets.serving.publish.verification import find_damaged_published_tables
from resources.delta_log import find_damaged_logs, rebuild_log
from resources.errors import ConflictError, MartError
from resources.lake import LakeFile
from resources.scratch_control import FileReplacement, ScratchControl
from resources.table import Table


@dataclass
class RepairResult:
    defects: dict[LakeFile, str]
    log_defects: dict[Table, str]
    origins: dict[LakeFile, str] = field(default_factory=dict)
    """For each file that was restored from an exact copy, the name of that copy."""
    failures: dict[LakeFile, str] = field(default_factory=dict)
    """For each file that cannot be rebuilt completely, the reason."""
    published_table_names: list[str] = field(default_factory=list)
    """The published tables that are copied again, once the lake is intact."""


def describe_file(file: LakeFile) -> str:
    times = (datetime.fromtimestamp(ts, UTC) for ts in (file.min_ts, file.max_ts))
    period = " of {:%Y-%m-%d %H:%M} to {:%Y-%m-%d %H:%M} UTC".format(*times) if file.max_ts else ""
    return f"{file.path} ({file.rows:,} rows{period})"


def repair_mart(
    mart: Mart,
    backup_directory: Path | None = None,
    accept_loss: bool = False,
    dry_run: bool = False,
) -> RepairResult:
    """A file that cannot be rebuilt stays as it is, or with `accept_loss` is dropped."""
    result = RepairResult(
        mart.lake.find_damaged_files(), find_damaged_logs(mart.lake, mart.catalog.tables.values())
    )
    for table in () if dry_run else result.log_defects:
        rebuild_log(mart.lake, table)
    if result.defects:
        repair = _FileRepair(mart, result, backup_directory)
        with nullcontext() if dry_run else JobRun(mart, REPAIR):
            repair.replace_files(accept_loss, dry_run)
    if mart.control.get_state(FORMAT_STATE) < FORMAT_VERSION:
        return result
    result.published_table_names = find_damaged_published_tables(mart)
    # Publishing may need a file that stays damaged.
    if not dry_run and not (result.failures and not accept_loss):
        publish_mart(mart, full_refresh=bool(result.published_table_names))
    return result


class _FileRepair:
    def __init__(self, mart: Mart, result: RepairResult, backup_directory: Path | None) -> None:
        self._mart, self._result = mart, result
        self._copies: dict[LakeFile, pl.DataFrame] = {}
        # An option may have taken a table out of the catalog, and left its files.
        self._tables = {
            file: mart.catalog.tables.get(file.table) or Table(file.table, "", "", (), ())
            for file in result.defects
        }
        for file, table in self._tables.items():
            if backup_directory and table.columns:
                rows = read_backup_rows(mart, backup_directory, table, file)
                self._add_copy(file, rows, f"the backup {backup_directory}")
            # A copy keeps the keys, which spares the rebuild of every fact.
            if file not in self._copies and table.group.endswith("dimensions"):
                self._add_published_copy(file)

    def replace_files(self, accept_loss: bool, dry_run: bool) -> None:
        failures = self._result.failures
        while files := [file for file in self._tables if file not in failures]:
            try:
                self._rebuild_files(files, False, dry_run or (accept_loss and bool(failures)))
                break
            except IncompleteRebuildError as error:
                # Each iteration excludes at least one file from the rebuild, so the loop ends.
                reasons = error.reasons or dict.fromkeys(files, "it needs another damaged file")
                for file, reason in reasons.items():
                    if file in self._copies or not self._add_published_copy(file):
                        failures[file] = reason
        if accept_loss and failures:
            self._rebuild_files(list(self._tables), True, dry_run)

    def _add_published_copy(self, file: LakeFile) -> bool:
        rows = read_published_rows(self._mart, self._tables[file], file)
        return self._add_copy(file, rows, "the published tables")

    def _add_copy(self, file: LakeFile, rows: pl.DataFrame | None, origin: str) -> bool:
        if rows is not None:
            self._copies[file], self._result.origins[file] = rows, origin
        return rows is not None

    def _rebuild_files(self, files: list[LakeFile], accepts_loss: bool, dry_run: bool) -> None:
        dropped_files = {file: self._tables[file] for file in files if file not in self._copies}
        with _open_temporary_mart(self._mart) as (temporary_mart, temporary_control):
            with JobRun(temporary_mart, REPAIR) as job:
                rebuild = Rebuild(job, dropped_files, accepts_loss)
                transaction = FileReplacement(temporary_mart.lake, None, **job.identity)
                for file in files:
                    table = self._tables[file]
                    transaction.replace_file(
                        table, file, self._copies.get(file, table.create_empty())
                    )
                transaction.commit()
                rebuild.run()
            try:
                if not dry_run:
                    temporary_control.apply_commits()
            except ConflictError:
                raise MartError(
                    "Another job committed during the repair, so no file was replaced. Stop"
                    " `infomart up` or `infomart run`, and run `infomart repair` again."
                ) from None


@contextmanager
def _open_temporary_mart(mart: Mart) -> Iterator[tuple[Mart, ScratchControl]]:
    with TemporaryDirectory() as directory:
        url = get_control_url(Path(directory), None)
        with closing(ScratchControl(mart.lake, url)) as temporary_control:
            temporary_mart = Mart(mart.home, url, migrating=True, verify_location=False)
            temporary_mart.is_private_copy = True
            # That URL points to the real database.
            temporary_mart.options.set(AGG_JDBC_URL.section, AGG_JDBC_URL.name, "")
            try:
                yield temporary_mart, temporary_control
            finally:
                temporary_mart.control.engine.dispose()
