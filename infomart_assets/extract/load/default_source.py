"""Chooses the source for a load without one, so that a renamed mapping duplicates no data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files import file_manifest
from infomart_assets.extract.files.file_versions import get_versions
from infomart_assets.extract.files.formats.call_table.loader import CallTable
from infomart_assets.extract.files.inputs import IS_VALID, Input, iter_batches
from infomart_assets.extract.files.loader import INPUT, Loader
from infomart_assets.extract.files.revisions import count_matches, hash_records, hash_stored_records
from infomart_assets.extract.iwd.files import TaskFile
from infomart_assets.model.core.staging import FILE_KEY
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, list_sources
from resources.errors import MartError
from resources.state import StateKey
from resources.transaction import Transaction
from resources.windows import get_bounding_window

_ALIASES_STATE = StateKey[dict[str, int]]("source-aliases", {})
"""The state that maps a default name to the key of the source that it stands for."""


def choose_source_name(
    job: JobRun, default: Source, loader: Loader, zone: ZoneInfo, inputs: Sequence[Input]
) -> str:
    """Returns the name of the source that already holds any of the inputs, or else the default's.

    Raises MartError if the inputs belong to several sources.
    """
    candidates = {
        source.key: source for source in list_sources(job.mart) if source.kind == default.kind
    }
    by_name = {source.name: source for source in candidates.values()}
    alias_key = job.mart.control.get_state(_ALIASES_STATE).get(default.name, 0)
    default_source = by_name.get(default.name) or candidates.get(alias_key)
    other_sources = [source for source in candidates.values() if source != default_source]
    if default_source and other_sources:
        loaded_indices = _find_loaded_inputs(job, default_source, inputs)
        inputs = [
            file_input for index, file_input in enumerate(inputs) if index not in loaded_indices
        ]

    matching_sources = []
    for source in other_sources:
        has_inputs = bool(_find_loaded_inputs(job, source, inputs))
        has_records = partial(_has_records, job, source, loader, zone, inputs)
        if (isinstance(loader, TaskFile) and loader.only) or (
            isinstance(loader, CallTable)
            and loader.mapping.only
            and not _has_same_settings(job, source, loader, zone)
        ):
            # Mappings with [only] may divide one file among sources, but not share its calls.
            if has_inputs and job.transact(has_records):
                raise _create_conflict_error(source, default.name)
        elif has_inputs or (not default_source and job.transact(has_records)):
            matching_sources.append(source)
    if matching_sources and (default_source or len(matching_sources) > 1):
        raise _create_conflict_error(
            matching_sources[0], default_source.name if default_source else default.name
        )
    if matching_sources and default.name != default.kind:
        job.transact(partial(_add_alias, default.name, matching_sources[0]))
    return (matching_sources[0] if matching_sources else default_source or default).name


def _create_conflict_error(source: Source, default_name: str) -> MartError:
    return MartError(
        f"Source {source.name} already has records of these files, which would count twice in"
        f" {default_name}. Use --source {source.name} to load them there, or"
        " --source with another name to count them again."
    )


def _add_alias(name: str, source: Source, transaction: Transaction) -> None:
    transaction.set_state(
        _ALIASES_STATE, transaction.get_state(_ALIASES_STATE) | {name: source.key}
    )


def _find_loaded_inputs(job: JobRun, source: Source, inputs: Sequence[Input]) -> set[int]:
    """Returns the indices of the inputs whose content `source` has loaded records from."""
    snapshot = job.mart.lake.take_snapshot()
    versions = get_versions(snapshot, source.key).filter(pl.col("END_TS") > 0)
    digests = set(versions["CONTENT_DIGEST"])
    files = file_manifest.list_loaded_files(snapshot, source.key).drop_nulls("FIRST_TS")
    prefix_keys = set(files.select("ORIGIN_ID", file_manifest.FILE_NAME).rows())
    return {
        index
        for index, file_input in enumerate(inputs)
        if file_input.content_digest in digests
        or (file_input.identity.digest, PurePath(file_input.origin).name) in prefix_keys
    }


def _has_same_settings(job: JobRun, source: Source, loader: CallTable, zone: ZoneInfo) -> bool:
    settings = CallTable(replace(loader.mapping, source=source.name)).describe_settings(zone)
    versions = get_versions(job.mart.lake.take_snapshot(), source.key)
    return file_manifest.hash_text(settings) in versions["SETTINGS_DIGEST"]


def _has_records(
    job: JobRun,
    source: Source,
    loader: Loader,
    zone: ZoneInfo,
    inputs: Sequence[Input],
    transaction: Transaction,
) -> bool:
    """Tests whether `source` has most of the records of any input, value for value.

    At a path that `source` has read with the same mapping, corrected calls count too.
    """
    writer, revisable_paths = IngestWriter(job, transaction, source), set()
    if isinstance(loader, CallTable):
        if _has_same_settings(job, source, loader, zone):
            revisable_paths = set(get_versions(transaction, source.key)["PATH"])
        # Ids are no evidence, because those of separate systems can collide.
        columns = {name: value for name, value in loader.mapping.columns.items() if name != "id"}
        loader = CallTable(replace(loader.mapping, columns=columns))
    for records, _ in iter_batches(loader, inputs):
        if records is None or (records := records.filter(IS_VALID)).is_empty():
            continue
        if isinstance(loader, CallTable) and "queue" not in loader.mapping.columns:
            records = records.with_columns(
                pl.col("QUEUE").replace(loader.mapping.source, source.name)
            )
        window = get_bounding_window(records["START_TS"])
        stored_hashes = hash_stored_records(writer, loader, window, pl.col(FILE_KEY).is_not_null())
        if stored_hashes.is_empty():
            continue
        for file_records in records.partition_by(INPUT):
            new_hashes = hash_records(writer, loader, file_records)
            equal_count = new_hashes["value"].is_in(stored_hashes["value"].implode()).sum()
            if inputs[file_records[INPUT][0]].path in revisable_paths:
                equal_count = count_matches(new_hashes.drop("id"), stored_hashes)
            if 2 * equal_count > new_hashes.height:
                return True
    return False
