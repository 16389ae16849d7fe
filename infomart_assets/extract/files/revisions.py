"""Compares each input with the files loaded before, and deletes the records that it supersedes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

import polars as pl

from infomart_assets.extract.files import file_manifest
from infomart_assets.extract.files.file_versions import (
    FileEntry,
    FileHistory,
    FileVersion,
    create_version,
    store_versions,
)
from infomart_assets.extract.files.gidb_rows.call_replacement import (
    iter_chunk_windows,
    scan_source_rows,
)
from infomart_assets.extract.files.inputs import IS_VALID, Input, iter_batches
from infomart_assets.extract.files.loader import Loader
from infomart_assets.extract.files.readers.text_files import LINE
from infomart_assets.extract.files.unloading import (
    delete_records,
    delete_unused_rejects,
    lower_latest_time,
)
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.model.core.staging import FILE_KEY, RECORDS_LOST_STATE, STG_FILE
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source
from resources.errors import MartError
from resources.frozen_ranges import FROZEN_RANGES_STATE
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import Window, get_bounding_window

_MAX_INPUTS = 2**24
_ID, _TIME, _LINE = pl.col("id"), pl.col("time"), pl.col("LINE")


@dataclass
class LoadPlan:
    """Sets each input's file key, load order and `is_repeat`, and collects the deletions."""

    job: JobRun
    source: Source
    """Its key is 0 if it is not registered yet."""
    loader: Loader
    deletions: list[tuple[list[int], Window, pl.Series]] = field(default_factory=list)
    """The `file_keys`, `window` and `record_ids` of each call to `delete_records`."""
    replaced_files: list[tuple[FileEntry, Input]] = field(default_factory=list)
    """The files whose records in the entry's window are all replaced by those of the input."""

    def add_inputs(self, inputs: Sequence[Input]) -> None:
        """Changes no record. Sets `load_error` on an input that cannot replace its earlier load."""
        history = FileHistory(self.job.mart.lake.take_snapshot(), self.source.key, inputs)
        first_order = self.job.transact(attrgetter("audit_key")) * _MAX_INPUTS
        for index, file_input in enumerate(inputs):
            file_input.load_order = first_order + index
            file_key = self._choose_file_key(history, file_input)
            file_input.identity = file_input.identity._replace(key=file_key)
            if file_input.content_digest and not file_input.load_error:
                history.add_version(create_version(file_input))

    def delete_superseded_records(self) -> None:
        for deletion in self.deletions:
            delete_records(self.job, self.source, self.loader, *deletion)

    def finish_load(
        self, source: Source, inputs: Sequence[Input], transaction: Transaction
    ) -> None:
        """Records the inputs' versions, and updates the manifest rows of the replaced files."""
        writer = IngestWriter(self.job, transaction, source)
        store_versions(writer, inputs)
        for entry, file_input in self.replaced_files:
            old_row = file_manifest.list_loaded_files(transaction, source.key).filter(
                FILE_KEY=entry.key
            )
            new_window = file_input.window
            if entry.has_whole_window:
                new_row = old_row.with_columns(
                    FIRST_TS=new_window.start, LAST_TS=new_window.end - 1
                )
                transaction.replace(STG_FILE, old_row, new_row)
                lower_latest_time(writer, entry.window.end - 1)
            delete_unused_rejects(writer, pl.Series([entry.origin_id]))

    def _choose_file_key(self, history: FileHistory, file_input: Input) -> int:
        if version := history.find_version(file_input):
            file_input.load_order = version.LOAD_ORDER
            has_same_records = file_input.records_digest == version.RECORDS_DIGEST
            if not history.is_latest(version) or (
                has_same_records and not self._has_lost_records(file_input, version)
            ):
                file_input.is_repeat, file_input.window = True, version.window
                file_input.is_superseded = not history.is_latest(version)
                return version.FILE_KEY
            entry = history.get_entry(version)
            return self._plan_reread(
                file_input, entry, version.SETTINGS_DIGEST != file_input.settings_digest
            )
        if misread_entry := history.find_misread_file(file_input):
            return self._plan_reread(file_input, misread_entry, True)
        if not file_input.content_digest:
            return file_input.identity.key

        originals = history.find_possible_originals(file_input)
        same_path_entries = history.find_files_at_path(file_input)
        if not (originals or same_path_entries):
            return file_input.new_file_key
        new_hashes = self._hash_input(file_input)
        for entry in originals:
            stored_hashes = self._hash_stored(entry.key, entry.window)
            if (
                stored_hashes["content"]
                .unique()
                .sort()
                .equals(new_hashes["content"].unique().sort())
            ):
                file_input.is_repeat, file_input.window = True, entry.window
                return entry.key
        if revised_key := self._plan_revision(file_input, new_hashes, same_path_entries):
            return revised_key
        is_continued = any(entry.key == file_input.identity.key for entry in originals)
        return file_input.identity.key if is_continued else file_input.new_file_key

    def _has_lost_records(self, file_input: Input, version: FileVersion) -> bool:
        """Tests whether a repair has dropped staged records that the input can restore."""
        if not self.job.mart.control.get_state(RECORDS_LOST_STATE):
            return False
        stored_ids = self._hash_stored(version.FILE_KEY, version.window)["id"]
        return not self._hash_input(file_input)["id"].is_in(stored_ids.implode()).all()

    def _plan_reread(self, file_input: Input, entry: FileEntry, settings_differ: bool) -> int:
        """Plans for the input to replace all records of `entry`, unless it has no valid record."""
        # A database may since have been cleared of rows that only the mart has.
        if (
            settings_differ
            and entry.window.seconds
            and not (self.loader.staging_tables and file_input.is_file)
        ):
            file_option = f" --file {entry.key}" if self.loader.staging_tables else ""
            file_input.load_error = MartError(
                f"{file_input.origin} was loaded with another mapping or time zone, and would count"
                " twice. Use the original one, or first run"
                f" `infomart source remove {self.source.name}{file_option}`."
            )
        elif (new_hashes := self._hash_input(file_input)).is_empty():
            file_input.content_digest = None
        else:
            stored_ids = self._hash_stored(entry.key, entry.window)["id"]
            dropped_ids = stored_ids.filter(~stored_ids.is_in(new_hashes["id"].implode()))
            self._add_deletion([entry.key], entry.window, dropped_ids)
            self.replaced_files.append((entry, file_input))
        return entry.key

    def _plan_revision(
        self, file_input: Input, new_hashes: pl.DataFrame, entries: list[FileEntry]
    ) -> int | None:
        """Returns the key of the file that the input revises, if it revises any of `entries`."""
        window, new_ids = get_bounding_window(new_hashes["time"]), new_hashes["id"].implode()
        entries = [entry for entry in entries if entry.window.overlaps(window)]
        scores = {}
        for entry in entries:
            stored_hashes = self._hash_stored(entry.key, window)
            match_count = count_matches(new_hashes, stored_hashes)
            has_only_grown = (
                window.covers(entry.window) and stored_hashes["id"].is_in(new_ids).all()
            )
            if 2 * match_count > new_hashes.height or (match_count and has_only_grown):
                equal_count = new_hashes["content"].is_in(stored_hashes["content"].implode()).sum()
                scores[entry] = (match_count, equal_count)
                # Overlapping exports that were saved under this name hold the same stale records.
                file_keys = [same_path_entry.key for same_path_entry in entries]
                self._add_deletion(file_keys, window, _find_dropped_ids(stored_hashes, new_hashes))
        if not scores:
            return None
        revised_entry = max(scores, key=scores.__getitem__)
        if window.covers(revised_entry.window):
            self.replaced_files.append((revised_entry, file_input))
        return revised_entry.key

    def _add_deletion(self, file_keys: list[int], window: Window, record_ids: pl.Series) -> None:
        # In a frozen range, the correction of a deleted call could not be rebuilt.
        frozen_range = self.job.mart.control.get_state(FROZEN_RANGES_STATE).get(
            INTERACTION_FACT.name, (0, 0)
        )
        if not record_ids.is_empty():
            for part in window.subtract(Window(*frozen_range)):
                self.deletions.append((file_keys, part, record_ids))

    def _hash_input(self, file_input: Input) -> pl.DataFrame:
        def hash_batch(records: pl.DataFrame, transaction: Transaction) -> pl.DataFrame:
            writer = IngestWriter(self.job, transaction, self.source)
            return hash_records(writer, self.loader, self.loader.assign_ids(writer, records))

        hashes = [
            self.job.transact(partial(hash_batch, batch.records.filter(IS_VALID)))
            for batch in iter_batches(self.loader, [file_input])
            if batch.records is not None
        ]
        table = self.loader.get_record_tables()[0]
        return pl.concat([_select_hashes(self.loader, table, table.create_empty()), *hashes])

    def _hash_stored(self, file_key: int, window: Window) -> pl.DataFrame:
        def hash_file(transaction: Transaction) -> pl.DataFrame:
            writer = IngestWriter(self.job, transaction, self.source)
            return hash_stored_records(writer, self.loader, window, pl.col(FILE_KEY) == file_key)

        return self.job.transact(hash_file)


def hash_records(writer: IngestWriter, loader: Loader, records: pl.DataFrame) -> pl.DataFrame:
    """Returns the comparison hashes of valid input records, as those would be stored."""
    return pl.concat(
        _select_hashes(loader, table, writer.transaction.redact_rows(table, table.conform(rows)))
        for table, rows in loader.split_records(records.with_columns(LINE=LINE)).items()
    )


def hash_stored_records(
    writer: IngestWriter, loader: Loader, window: Window, condition: pl.Expr
) -> pl.DataFrame:
    hashes = []
    for table in loader.get_record_tables():
        hashes.append(_select_hashes(loader, table, table.create_empty()))
        for part in iter_chunk_windows(writer, table, window):
            rows = scan_source_rows(writer, table, part).filter(condition).collect()
            hashes.append(
                _select_hashes(loader, table, writer.transaction.redact_rows(table, rows))
            )
    return pl.concat(hashes)


def _select_hashes(loader: Loader, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """These hashes are compared within one load, and never stored."""
    assert table.time
    return rows.select(
        "LINE",
        time=table.time,
        id=loader.get_id_hash(table),
        content=loader.get_content_hash(table),
        value=loader.get_value_hash(table),
        **{f"match_{index}": key for index, key in enumerate(loader.get_match_hashes())},
    )


def count_matches(new_hashes: pl.DataFrame, stored_hashes: pl.DataFrame) -> int:
    """Counts the new records that are stored ones, corrected or not."""
    columns = new_hashes.select(r"^(id|match_\d+)$").columns
    is_match = pl.any_horizontal(
        pl.col(column).is_in(stored_hashes[column].implode()) for column in columns
    )
    return new_hashes.filter(is_match).height


def _find_dropped_ids(stored_hashes: pl.DataFrame, new_hashes: pl.DataFrame) -> pl.Series:
    """Returns the stored ids that the revision lacks, apart from those cut off at its ends.

    An export can end between two records that have the same time.
    """
    is_kept = _ID.is_in(new_hashes["id"].implode())
    is_inner_line = _LINE.is_between(_LINE.filter(is_kept).min(), _LINE.filter(is_kept).max())
    cut_times = [
        timestamp
        for timestamp in (new_hashes["time"].min(), new_hashes["time"].max())
        if new_hashes.filter(time=timestamp).join(stored_hashes, ["id", "time"], "anti").is_empty()
    ]
    is_cut_off = _TIME.is_in(cut_times) & ~is_inner_line.fill_null(True)
    return stored_hashes.filter(~is_kept, ~is_cut_off)["id"]
