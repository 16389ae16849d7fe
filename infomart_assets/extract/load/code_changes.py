"""Rewrites the file sources' GIDB rows, which are in the IDB's codes, when idb-codes changes."""

from infomart_assets.extract.files.gidb_rows.named_objects import CODES_STATE, get_written_codes
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, list_sources
from resources.transaction import Transaction


def apply_codes(job: JobRun) -> None:
    codes = get_written_codes(job.options)
    for source in list_sources(job.mart):
        if job.mart.control.get_state(CODES_STATE.format(source.key)) not in ({}, codes):
            _rebuild_source(job, source)


def _rebuild_source(job: JobRun, source: Source) -> None:
    # Imported here, so that an ordinary cycle does not load the file parsers.
    from infomart_assets.extract.files.loader import rebuild_dirty_states
    from infomart_assets.extract.files.renaming import apply_names
    from infomart_assets.extract.load.file_loading import LOADERS

    def rebuild_rows(transaction: Transaction) -> None:
        apply_names(IngestWriter(job, transaction, source), LOADERS[source.kind], {})

    job.transact(rebuild_rows, DATA_SOURCE_KEY=source.key)
    rebuild_dirty_states(job, source, LOADERS[source.kind])
