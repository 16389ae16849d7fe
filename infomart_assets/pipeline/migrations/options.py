"""Format 1 did not record the options that its history was built with."""

from functools import partial

import polars as pl

from infomart_assets.aggregate.ucce.progress import PROGRESS
from infomart_assets.extract.files.renaming import apply_names, rename_objects
from infomart_assets.extract.load.file_loading import LOADERS
from infomart_assets.mart import FEATURE_STATE, read_options
from infomart_assets.model.aggregates.options import FEATURES
from infomart_assets.model.catalog.option_effects import Effect
from infomart_assets.model.core import gidb
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.idb_namespace import DBID_LIMIT
from infomart_assets.model.core.resource_names import ACTIVE_STATUS, SCRIPT_TYPE_ID
from infomart_assets.runtime.applied_options import invalidate_options
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, list_sources
from resources.transaction import Transaction


def invalidate_applied_options(job: JobRun) -> None:
    """Makes the next run rebuild all history that can be rebuilt, with the current options."""

    file_options = read_options(job.mart.home)

    def invalidate_all(transaction: Transaction) -> None:
        for effect in Effect.REBUILT:
            if effect != Effect.INTERVALS or transaction.get_state(PROGRESS) != PROGRESS.default:
                invalidate_options(transaction, effect)
        # `option set` also stored a feature in the database, where it hid edits of infomart.toml.
        for feature in FEATURES:
            state_key = FEATURE_STATE.format(feature.name)
            is_in_file = feature.name in file_options.configured.get(feature.section, {})
            if is_in_file and transaction.get_state(state_key) == file_options.get(feature):
                transaction.set_state(state_key, None)

    job.transact(invalidate_all)


def record_file_names(job: JobRun) -> None:
    """Records each file source's ids as former names, and the codes that its rows are in.

    A rename in format 1 left an unused row under the id, which is merged into the renamed one.
    """

    def record_names(source: Source, transaction: Transaction) -> None:
        writer, loader = IngestWriter(job, transaction, source), LOADERS[source.kind]
        if names := apply_names(writer, loader, {}):
            rename_objects(writer, loader, names, names)

    for source in list_sources(job.mart):
        if source.kind in LOADERS and LOADERS[source.kind].staging_tables:
            job.transact(partial(record_names, source), DATA_SOURCE_KEY=source.key)
    job.transact(_link_interaction_queues)


def _link_interaction_queues(transaction: Transaction) -> None:
    """Format 1 identified a file source's chat and e-mail queues by name, without a DBID."""
    scripts = transaction.scan(RESOURCE).filter(RESOURCE_CFG_TYPE_ID=SCRIPT_TYPE_ID)
    dbids = (
        transaction.scan(gidb.GC_ENDPOINT)
        .filter(pl.col("ID") >= DBID_LIMIT, STATUS=ACTIVE_STATUS)
        .group_by(RESOURCE_NAME="DN", TENANT_KEY="TENANTID")
        .agg(RESOURCE_CFG_DBID=pl.min("ID"))
        .join(scripts, "RESOURCE_CFG_DBID", "anti")
    )
    unlinked_queues = scripts.filter(
        pl.col("RESOURCE_CFG_DBID").is_null(), RESOURCE_SUBTYPE="InteractionQueue"
    )
    rows = unlinked_queues.drop("RESOURCE_CFG_DBID").join(dbids, ["RESOURCE_NAME", "TENANT_KEY"])
    transaction.upsert(RESOURCE, rows.collect())
