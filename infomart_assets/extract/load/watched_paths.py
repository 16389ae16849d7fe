"""Directories, S3 prefixes and growing logs that every cycle checks for new data."""

import glob
import os
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import polars as pl

from infomart_assets.extract.load.watched_files import WatchedFile, read_recorded_files
from infomart_assets.mart import Mart
from infomart_assets.model.core.staging import STG_WATCHED_FILE
from infomart_assets.model.formats.registry import FORMATS
from infomart_assets.runtime.job_run import EXTRACT, JobRun
from infomart_assets.runtime.watch_results import WatchResult, get_watch_result, set_watch_result
from resources import storage
from resources.errors import MartError, SourceError
from resources.state import StateKey
from resources.transaction import Transaction

if TYPE_CHECKING:
    from infomart_assets.extract.load.file_loading import LoadConfig

_WATCHES_STATE = StateKey[dict[str, dict[str, Any]]]("watched-paths", {})
"""By source name, the fields of its `Watch` under the key `watch`."""
MIN_FILE_AGE_SECONDS = 10
"""Seconds without modification after which a file is considered complete."""
_TEMPORARY_SUFFIXES = (".tmp", ".part", ".partial", ".filepart", ".crdownload", ".swp")


@dataclass(frozen=True)
class Watch:
    path: str
    kind: str
    mapping: str | None = None
    names: str | None = None
    zone: str | None = None

    def list_files(self) -> dict[str, WatchedFile]:
        """Returns the files by a fingerprint that changes with content, but not with a rename."""
        path = storage.resolve_path(self.path, Path())
        if isinstance(path, Path):
            with storage.translate_storage_errors(path, "list"):
                return self._list_local_files()
        return {
            f"{name}/{info.etag}": WatchedFile(path / name, info.size, info.modified)
            for name, info in sorted(storage.list_files(path).items())
            if info.size and _is_data_file(PurePath(name))
        }

    def list_paths(self) -> list[Path]:
        """Returns the files below a directory, or a log and the files whose names it prefixes."""
        path = Path(self.path)
        directory = path if path.is_dir() else path.parent
        candidates = directory.glob("**/*" if path.is_dir() else glob.escape(path.name) + "*")
        return sort_by_stem(
            candidate
            for candidate in candidates
            if _is_data_file(candidate.relative_to(directory)) and candidate.is_file()
        )

    def _list_local_files(self) -> dict[str, WatchedFile]:
        if not (paths := self.list_paths()) and not Path(self.path).is_dir():
            raise FileNotFoundError("it is not there")
        if not paths:
            # glob() treats a directory that it may not read as empty.
            os.scandir(self.path).close()
        files_by_fingerprint = {}
        for file in paths:
            try:
                status = file.stat()
                is_fresh = 0 <= time.time() - status.st_mtime < MIN_FILE_AGE_SECONDS
                if status.st_size and (FORMATS[self.kind].is_appended or not is_fresh):
                    # A partial last line is read once the file stops changing, with or without a
                    # newline.
                    has_partial_line = is_fresh and not _has_final_newline(file)
                    fingerprint = (
                        f"{status.st_ino}/{status.st_size}/{status.st_mtime_ns}"
                        f"/{has_partial_line:d}"
                    )
                    files_by_fingerprint[fingerprint] = WatchedFile(
                        file, status.st_size, status.st_mtime, is_fresh
                    )
            except FileNotFoundError:
                continue
        return files_by_fingerprint


def sort_by_stem(paths: Iterable[Path]) -> list[Path]:
    """Sorts `march.csv` before `march-corrected.csv`, which a sort by name does not."""
    return sorted(paths, key=lambda path: (path.with_suffix(""), path))


def _is_data_file(path: PurePath) -> bool:
    is_hidden = any(part.startswith((".", "~$")) for part in path.parts)
    return not is_hidden and path.suffix.lower() not in _TEMPORARY_SUFFIXES


def _has_final_newline(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) == b"\n"


def get_watches(mart: Mart) -> dict[str, Watch]:
    return {
        name: Watch(**entry["watch"])
        for name, entry in mart.control.get_state(_WATCHES_STATE).items()
    }


def add_watch(mart: Mart, name: str, watch: Watch) -> None:
    _create_load_config(mart, name, watch)
    watch.list_files()
    _update_watch(mart, name, watch)


def remove_watch(mart: Mart, name: str) -> bool:
    """Removes the watch `name`, and returns whether it existed."""
    if is_watched := name in get_watches(mart):
        _update_watch(mart, name, None)
    return is_watched


def list_changed_watches(mart: Mart) -> list[str]:
    """Returns the watches with new files, ignoring rejected files and unreachable paths."""
    names = []
    for name, watch in get_watches(mart).items():
        if has_same_config_error(mart, name, watch):
            continue
        try:
            if watch.list_files().keys() - set(
                read_recorded_files(mart.lake.take_snapshot(), name)["MARK"]
            ):
                names.append(name)
        except MartError:
            continue
    return names


def has_same_config_error(mart: Mart, name: str, watch: Watch) -> bool:
    """Returns whether the last read failed on a mapping or names file that is still invalid."""
    if not ((result := get_watch_result(mart, name)) and result.error):
        return False
    try:
        _create_load_config(mart, name, watch)
    except MartError as error:
        return str(error) == result.error
    return False


def ingest_watched_files(job: JobRun) -> None:
    """Loads the new or changed files. A rejected file does not block the others."""
    all_errors = []
    for name, watch in get_watches(job.mart).items():
        files, errors = None, []
        try:
            files, recorded_files = (
                watch.list_files(),
                read_recorded_files(job.mart.lake.take_snapshot(), name),
            )
            loaded = set(recorded_files.filter(pl.col("REFUSAL").is_null())["MARK"])
            if files.keys() - loaded:
                # A cycle with no files to load need not import the loaders.
                from infomart_assets.extract.load.watch_loader import load_new_files

                load = _create_load_config(job.mart, name, watch)
                errors = load_new_files(job, name, load, files, recorded_files)
        except MartError as error:
            errors = [str(error)]
        result = WatchResult(files is not None, " ".join(errors[:3]) or None)
        job.transact(partial(set_watch_result, name, result))
        all_errors += errors
    if all_errors:
        raise SourceError(" ".join(all_errors[:3]))


def _create_load_config(mart: Mart, name: str, watch: Watch) -> LoadConfig:
    from infomart_assets.extract.load.file_loading import LoadConfig

    mapping, names = (Path(path) if path else None for path in (watch.mapping, watch.names))
    return LoadConfig.from_arguments(mart, watch.kind, mapping, name, names, watch.zone)


def _update_watch(mart: Mart, name: str, watch: Watch | None) -> None:
    with JobRun(mart, EXTRACT) as job:
        job.transact(partial(_store_watch, name, watch))


def _store_watch(name: str, watch: Watch | None, transaction: Transaction) -> None:
    entries = dict(transaction.get_state(_WATCHES_STATE))
    if watch:
        entries[name] = {"watch": asdict(watch)}
    else:
        entries.pop(name, None)
    transaction.set_state(_WATCHES_STATE, entries)
    transaction.delete(STG_WATCHED_FILE, read_recorded_files(transaction, name))
    set_watch_result(name, None, transaction)
