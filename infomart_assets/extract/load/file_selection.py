"""Finds the loaded file, or the copy of one, that `source remove --file` names."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl

from infomart_assets.extract.files import file_manifest
from infomart_assets.extract.files.file_versions import get_versions
from infomart_assets.extract.files.loader import Loader
from infomart_assets.extract.files.readers.workbooks import convert_to_text
from infomart_assets.extract.files.unloading import unload_file
from infomart_assets.model.core.staging import FILE_KEY, STG_FILE, STG_FILE_VERSION
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source
from resources.errors import MartError
from resources.lake import Snapshot
from resources.transaction import Transaction

_PATH = pl.col("PATH")
_FILE_NAME = _PATH.str.split("/").list.last()


class FileSelection(NamedTuple):
    entry: pl.DataFrame
    """The file's row of STG_FILE."""
    name: str
    remaining_path: str | None
    """A copy of the file's latest version under another name, for which its records stay."""
    earlier_paths: list[str]
    """The paths with other names that hold an earlier version, which is removed with the file."""


def select_file(snapshot: Snapshot, source: Source, selector: str) -> FileSelection:
    """`selector` is a file's id, path or name, or the path of a file with its content."""
    files, paths = (
        file_manifest.list_loaded_files(snapshot, source.key),
        list_paths(snapshot, source.key),
    )
    for condition in _create_conditions(selector):
        matches = paths.filter(condition)
        if (file_count := matches[FILE_KEY].n_unique()) > 1:
            raise MartError(
                f"{file_count} files have been loaded as {selector}."
                f" Pass the id of one from `infomart source files {source.name}`."
            )
        if file_count:
            file_key, origin_id = matches.select(FILE_KEY, "ORIGIN_ID").row(0)
            names = matches.select(_FILE_NAME).to_series()
            other_paths = paths.filter(~_FILE_NAME.is_in(names.implode()), FILE_KEY=file_key)
            copies = other_paths.filter("is_latest")
            # The names that rotation gives a log are not copies.
            is_log = file_key == file_manifest.create_identity(origin_id).key
            remaining_path = None if is_log or copies.is_empty() else copies["PATH"][0]
            earlier_paths = other_paths.filter(~pl.col("is_latest"))["PATH"].unique().sort()
            entry = files.filter(FILE_KEY=file_key)
            return FileSelection(entry, names[0], remaining_path, earlier_paths.to_list())
    raise MartError(
        f"No file like {selector} has been loaded into {source.name}."
        f" `infomart source files {source.name}` lists those that have."
    )


def list_paths(snapshot: Snapshot, source_key: int) -> pl.DataFrame:
    """Returns each version of each file, with `is_latest`, and each file's ORIGIN as a PATH."""
    versions = get_versions(snapshot, source_key).with_columns(
        is_latest=pl.col("LOAD_ORDER") == pl.max("LOAD_ORDER").over(FILE_KEY)
    )
    origins = file_manifest.list_loaded_files(snapshot, source_key).select(
        FILE_KEY, "ORIGIN_ID", PATH="ORIGIN", is_latest=True
    )
    return pl.concat([versions, origins], how="diagonal").sort("PATH")


def _create_conditions(selector: str) -> Iterator[pl.Expr]:
    """Yields conditions on `list_paths`, the most specific first."""
    yield pl.col(FILE_KEY).cast(pl.String) == selector
    has_path = _PATH.is_in([selector, file_manifest.get_address(selector)])
    has_name = _FILE_NAME.eq(PurePath(selector).name)
    if not Path(selector).is_file():
        yield from (has_path, has_name)
        return
    with TemporaryDirectory() as temporary_directory:
        text_path = convert_to_text(Path(selector), Path(temporary_directory))
        has_content = pl.col("CONTENT_DIGEST") == file_manifest.hash_content(text_path)
        has_prefix = (
            pl.col("ORIGIN_ID") == file_manifest.identify_file(text_path, selector, "").digest
        )
        is_same_log = pl.col(FILE_KEY) == file_manifest.identify_log(text_path).key
    yield from (
        has_content & has_path,
        has_prefix & has_name,
        is_same_log,
        has_path,
        has_content,
    )


def remove_selection(job: JobRun, source: Source, loader: Loader, selection: FileSelection) -> int:
    """Removes a copy, or else the file with all its versions. Returns its record count."""
    if selection.remaining_path:
        job.transact(partial(_delete_copy, source, selection))
        return 0
    record_count = unload_file(job, source, loader, selection.entry)
    for path in selection.earlier_paths:
        logging.getLogger(__name__).warning(
            "%s is an earlier version of %s, and was removed with it. Load it to restore it.",
            path,
            selection.name,
        )
    return record_count


def _delete_copy(source: Source, selection: FileSelection, transaction: Transaction) -> None:
    """Removes the selected name from a file whose records stay for its `remaining_path`."""
    versions = get_versions(transaction, source.key).filter(
        selection.name == _FILE_NAME, FILE_KEY=selection.entry[FILE_KEY].item()
    )
    transaction.delete(STG_FILE_VERSION, versions)
    origin = pl.when(selection.name == file_manifest.FILE_NAME).then(
        pl.lit(selection.remaining_path)
    )
    new_entry = selection.entry.with_columns(ORIGIN=origin.otherwise("ORIGIN"))
    transaction.replace(STG_FILE, selection.entry, new_entry)
