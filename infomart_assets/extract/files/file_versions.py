"""Decides whether each input of a load is a new file, a repeat, a revision or a re-read.

A file (STG_FILE) owns staged records. Each content that it has had is a version (STG_FILE_VERSION).
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import PurePath

import polars as pl

from infomart_assets.extract.files import file_manifest
from infomart_assets.extract.files.inputs import Input
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.staging import FILE_KEY, STG_FILE_VERSION
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.lake import Snapshot
from resources.windows import Window


@dataclass(frozen=True)
class FileVersion:
    """A row of STG_FILE_VERSION."""

    FILE_KEY: int
    PATH: str
    CONTENT_DIGEST: str
    RECORDS_DIGEST: str
    SETTINGS_DIGEST: str
    ORIGIN_ID: str
    LOAD_ORDER: int
    FIRST_TS: int
    END_TS: int

    @property
    def window(self) -> Window:
        return Window(self.FIRST_TS, self.END_TS)


@dataclass(frozen=True)
class FileEntry:
    """A row of STG_FILE that has records."""

    key: int
    origin: str
    origin_id: str
    window: Window
    has_whole_window: bool = True
    """False if `window` is one version's, and earlier versions have left records outside it."""


def get_versions(snapshot: Snapshot, source_key: int) -> pl.DataFrame:
    return snapshot.scan(STG_FILE_VERSION).filter(pl.col(SOURCE) == source_key).collect()


def create_version(file_input: Input) -> FileVersion:
    assert file_input.content_digest
    return FileVersion(
        file_input.identity.key,
        file_input.path,
        file_input.content_digest,
        file_input.records_digest,
        file_input.settings_digest,
        file_input.identity.digest,
        file_input.load_order,
        *file_input.window,
    )


def store_versions(writer: IngestWriter, inputs: Sequence[Input]) -> None:
    """Records the inputs' contents as loaded. Call it after their last record is stored."""
    rows = pl.DataFrame(
        asdict(create_version(file_input)) for file_input in inputs if file_input.content_digest
    )
    if not rows.is_empty():
        rows = writer.with_source_key(rows).unique(STG_FILE_VERSION.key, keep="last")
        writer.transaction.upsert(STG_FILE_VERSION, rows)


class FileHistory:
    """The files and versions of one source that are relevant to a load's inputs."""

    def __init__(self, snapshot: Snapshot, source_key: int, inputs: Sequence[Input]) -> None:
        def is_in_inputs(column: str, attribute: str) -> pl.Expr:
            values = [getattr(file_input, attribute) for file_input in inputs]
            return pl.col(column).is_in(pl.Series(values, dtype=pl.String).implode())

        versions = get_versions(snapshot, source_key)
        files = file_manifest.list_loaded_files(snapshot, source_key).drop_nulls("FIRST_TS")
        is_relevant = (
            is_in_inputs("PATH", "path")
            | is_in_inputs("CONTENT_DIGEST", "content_digest")
            | is_in_inputs("RECORDS_DIGEST", "records_digest")
        )
        relevant_versions = versions.filter(is_relevant.any().over(FILE_KEY)).sort("LOAD_ORDER")
        self._by_digest: dict[str, FileVersion] = {}
        self._latest_by_key: dict[int, FileVersion] = {}
        self._keys_by_path: dict[str, set[int]] = defaultdict(set)
        for row in relevant_versions.drop(SOURCE).iter_rows(named=True):
            self.add_version(FileVersion(**row))

        self._entries: dict[int, FileEntry] = {}
        self._unversioned: dict[str, list[FileEntry]] = defaultdict(list)
        """By name and by ORIGIN_ID, the files of which no content is recorded."""
        is_versioned = pl.col(FILE_KEY).is_in(versions[FILE_KEY].implode())
        files = files.filter(
            pl.col(FILE_KEY).is_in(list(self._latest_by_key))
            | is_in_inputs("ORIGIN", "path")
            | ~is_versioned
        )
        for key, origin, origin_id, first, last, has_version in files.select(
            FILE_KEY, "ORIGIN", "ORIGIN_ID", "FIRST_TS", "LAST_TS", has_version=is_versioned
        ).rows():
            self._entries[key] = entry = FileEntry(key, origin, origin_id, Window(first, last + 1))
            self._keys_by_path[origin].add(key)
            if not has_version:
                self._unversioned[PurePath(origin).name].append(entry)
                self._unversioned[origin_id].append(entry)

    def add_version(self, version: FileVersion) -> None:
        self._by_digest[version.CONTENT_DIGEST] = self._by_digest[version.RECORDS_DIGEST] = version
        self._keys_by_path[version.PATH].add(version.FILE_KEY)
        latest = self._latest_by_key.get(version.FILE_KEY, version)
        if version.LOAD_ORDER >= latest.LOAD_ORDER:
            self._latest_by_key[version.FILE_KEY] = version

    def find_version(self, file_input: Input) -> FileVersion | None:
        """Returns the version that has the input's content, or else its records."""
        return self._by_digest.get(file_input.content_digest or "") or self._by_digest.get(
            file_input.records_digest
        )

    def is_latest(self, version: FileVersion) -> bool:
        return version.LOAD_ORDER == self._latest_by_key[version.FILE_KEY].LOAD_ORDER

    def get_entry(self, version: FileVersion) -> FileEntry:
        """Returns the version's file, restricted to the version's window."""
        entry = self._entries.get(version.FILE_KEY)
        is_whole = entry is None or version.window.covers(entry.window)
        return FileEntry(
            version.FILE_KEY, version.PATH, version.ORIGIN_ID, version.window, is_whole
        )

    def find_misread_file(self, file_input: Input) -> FileEntry | None:
        """Returns the file that has the input's prefix, but was read with other settings.

        Its window covers the records that were read with those settings.
        """
        origin_id = file_input.identity.digest
        for key in sorted(self._keys_by_path[file_input.path] & self._latest_by_key.keys()):
            latest = self._latest_by_key[key]
            if (
                latest.ORIGIN_ID == origin_id
                and latest.SETTINGS_DIGEST != file_input.settings_digest
            ):
                return self.get_entry(latest)
        input_keys = (file_input.identity.key, file_input.new_file_key)
        same_name_entries = [
            entry
            for entry in self._unversioned[PurePath(file_input.origin).name]
            if entry.origin_id == origin_id
        ]
        is_unchanged = any(entry.key in input_keys for entry in same_name_entries)
        return same_name_entries[0] if same_name_entries and not is_unchanged else None

    def find_possible_originals(self, file_input: Input) -> list[FileEntry]:
        """Returns the files that have no recorded content digest and the same prefix as
        the input.
        """
        return self._unversioned[file_input.identity.digest]

    def find_files_at_path(self, file_input: Input) -> list[FileEntry]:
        entries = {
            key: self._entries[key]
            for key in self._keys_by_path[file_input.path] & self._entries.keys()
        }
        # ORIGIN is the path as it was typed, which may be relative.
        for entry in self._unversioned[PurePath(file_input.origin).name]:
            suffix = os.path.normpath(entry.origin).replace("../", "").lstrip("/")
            if file_input.path.endswith(f"/{suffix}"):
                entries[entry.key] = entry
        return [entries[key] for key in sorted(entries)]
