"""Loads the new files of a watched path, and records how far each has been read.

Progress is recorded after the rows are stored. If that step fails, the rows are read again and
counted as duplicates.
"""

import logging
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import polars as pl

from infomart_assets.extract.files import file_manifest
from infomart_assets.extract.files.inputs import Input, buffer_inputs
from infomart_assets.extract.files.readers.text_files import LINE, read_line_chunks
from infomart_assets.extract.load.file_loading import LoadConfig
from infomart_assets.extract.load.watched_files import WatchedFile, read_recorded_files
from infomart_assets.model.core.staging import FILE_KEY, STG_WATCHED_FILE
from infomart_assets.runtime.job_run import JobRun
from resources import storage
from resources.errors import MartError
from resources.transaction import Transaction

_GROUP_FILES, _GROUP_BYTES = 1000, 500_000_000


@dataclass
class _WatchedFileRow:
    """A row of STG_WATCHED_FILE."""

    WATCH: str
    MARK: str
    FILE_KEY: int | None = None
    LINES_DONE: int = 0
    REFUSAL: str | None = None
    LINES_DIGEST: str | None = None


def load_new_files(
    job: JobRun,
    name: str,
    load: LoadConfig,
    files: dict[str, WatchedFile],
    recorded_files: pl.DataFrame,
) -> list[str]:
    """Loads the new or changed `files`, and returns the error messages of those that failed."""
    load_errors = []
    loaded_fingerprints = set(recorded_files.filter(pl.col("REFUSAL").is_null())["MARK"])
    progress = {
        row[FILE_KEY]: _WatchedFileRow(**row)
        for row in recorded_files.drop_nulls(FILE_KEY).sort("LINES_DONE").iter_rows(named=True)
    }
    # Oldest first, so that a correction follows the export that it corrects.
    new_files = [
        (fingerprint, file)
        for fingerprint, file in files.items()
        if fingerprint not in loaded_fingerprints
    ]
    for group in _group_files(dict(sorted(new_files, key=lambda entry: entry[1].modified))):
        rows, inputs = [_WatchedFileRow(name, fingerprint) for fingerprint in group], {}
        with TemporaryDirectory() as temporary_directory:
            for row in rows:
                try:
                    inputs[row.MARK] = _open_input(
                        load, group[row.MARK], row, progress, Path(temporary_directory)
                    )
                except MartError as error:
                    row.REFUSAL = str(error)
            opened_inputs = list(inputs.values())
            buffer_inputs(load.loader, opened_inputs, Path(temporary_directory))
            plan = load.plan_inputs(job, opened_inputs)
            list(load.ingest_inputs(job, plan, opened_inputs, logging.getLogger(__name__).warning))
        for row in rows:
            if row.MARK in inputs and inputs[row.MARK].load_error:
                row.REFUSAL, row.FILE_KEY = str(inputs[row.MARK].load_error), None
        rows = [row for row in rows if _should_record(row, group[row.MARK])]
        load_errors += [row.REFUSAL for row in rows if row.REFUSAL]
        job.transact(partial(_record_progress, name, rows, list(files)))
    return load_errors


def _group_files(files: dict[str, WatchedFile]) -> Iterator[dict[str, WatchedFile]]:
    group, size = {}, 0
    for fingerprint, file in files.items():
        group[fingerprint], size = file, size + file.size
        if len(group) >= _GROUP_FILES or size >= _GROUP_BYTES:
            yield group
            group, size = {}, 0
    if group:
        yield group


def _open_input(
    load: LoadConfig,
    file: WatchedFile,
    row: _WatchedFileRow,
    progress: dict[int, _WatchedFileRow],
    temporary_directory: Path,
) -> Input:
    path = file.path if isinstance(file.path, Path) else _download_file(file, temporary_directory)
    with storage.translate_storage_errors(file.path, "read"):
        skipped = (
            _count_loaded_lines(path, progress) if progress and load.loader.is_log(path) else 0
        )
        file_input = load.open_file(
            path, str(file.path), temporary_directory, with_digest=not skipped
        )
    if load.loader.is_log(path):
        row.FILE_KEY, row.LINES_DONE = file_input.identity.key, skipped
        remaining_lines = read_line_chunks(path, skipped=skipped, is_growing=file.is_growing)
        file_input.chunks = _track_progress(
            path, load.loader.parse_log(remaining_lines, load.zone), row
        )
        if file_input.content_digest and file.is_growing:
            # Its last line may be skipped, so the complete file must not count as a duplicate.
            file_input.content_digest += "/growing"
    return file_input


def _count_loaded_lines(path: Path, progress: dict[int, _WatchedFileRow]) -> int:
    """Returns how many lines of a log can be skipped, which is 0 if any of them was edited."""
    if not (last_read := progress.get(file_manifest.identify_log(path).key)):
        return 0
    is_intact = last_read.LINES_DIGEST in (
        None,
        file_manifest.hash_first_lines(path, last_read.LINES_DONE),
    )
    return last_read.LINES_DONE if is_intact else 0


def _download_file(file: WatchedFile, temporary_directory: Path) -> Path:
    assert not isinstance(file.path, Path)
    local_path = Path(mkdtemp(dir=temporary_directory)) / "download"
    with storage.translate_storage_errors(file.path, "read"):
        file.path.fs.get_file(file.path.path, str(local_path))
    # The modification time determines which download of a conversation is the latest.
    os.utime(local_path, (file.modified, file.modified))
    return local_path


def _track_progress(
    path: Path, chunks: Iterator[pl.DataFrame], row: _WatchedFileRow
) -> Iterator[pl.DataFrame]:
    """Advances `row.LINES_DONE` up to the last second, which the next load reads again.

    Identical lines within one second are distinguished by their occurrence number.
    """
    run = pl.col("EVENT_TS").rle_id()
    for events in chunks:
        yield events
        if len(earlier := events.filter(run < run.last())):
            row.LINES_DONE = earlier[LINE][-1]
    row.LINES_DIGEST = file_manifest.hash_first_lines(path, row.LINES_DONE)


def _should_record(row: _WatchedFileRow, file: WatchedFile) -> bool:
    """Returns False if `file` is still being compressed, or log rotation has replaced it."""
    if not isinstance(file.path, Path):
        return True
    if row.REFUSAL and file.is_growing and file.path.suffix == ".gz":
        return False
    try:
        status = file.path.stat()
    except OSError:
        return False
    return row.MARK.startswith(f"{status.st_ino}/") and status.st_size >= file.size


def _record_progress(
    name: str,
    rows: list[_WatchedFileRow],
    current_fingerprints: list[str],
    transaction: Transaction,
) -> None:
    new = STG_WATCHED_FILE.conform(pl.DataFrame(map(asdict, rows), STG_WATCHED_FILE.schema))
    fingerprint, stored = pl.col("MARK"), read_recorded_files(transaction, name)
    old = stored.filter(
        fingerprint.is_in(new["MARK"].implode()) | ~fingerprint.is_in(current_fingerprints)
    )
    transaction.replace(STG_WATCHED_FILE, old, new)
