"""Masks the rows that were stored before masking was turned on or widened."""

from collections import Counter
from functools import partial

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.masking import build_derived_masks, build_masks
from infomart_assets.model.core.dimensions import INTERACTION_TYPE
from infomart_assets.pipeline.maintenance.redaction import (
    Redact,
    commit_redaction,
    find_changed_rows,
    redact_tables,
)
from infomart_assets.runtime.job_run import JobRun
from resources.table import Table

MASK = "infomart mask"


def count_unmasked_rows(mart: Mart) -> Counter[str]:
    """Returns, by table name, the count of rows that `mask_stored_rows` would change."""
    tables, redact = _build_redaction(mart)
    snapshot = mart.lake.take_snapshot()
    row_counts: Counter[str] = Counter()
    for table in tables:
        for file in snapshot.list_files(table):
            rows = mart.lake.read(table, [file]).collect()
            row_counts[table.name] += find_changed_rows(table, rows, redact)[0].height
    return +row_counts


def mask_stored_rows(mart: Mart) -> Counter[str]:
    """Irreversibly applies `masked-caller-digits`. Returns the changed row counts by table name."""
    tables, redact = _build_redaction(mart)
    with JobRun(mart, MASK) as job:
        return commit_redaction(job, tables, partial(redact_tables, tables=tables, redact=redact))


def _build_redaction(mart: Mart) -> tuple[list[Table], Redact]:
    inbound_types = (
        mart.lake.take_snapshot().scan(INTERACTION_TYPE).filter(INTERACTION_TYPE="Inbound")
    )
    # Facts are masked in place, since the GIDB rows that they were built from may be purged.
    table_masks = build_masks(mart.options) | build_derived_masks(
        mart.options, inbound_types.collect()["INTERACTION_TYPE_KEY"].to_list()
    )
    tables = [table for table in mart.catalog.tables.values() if table_masks.get(table.name)]
    return tables, lambda table, rows: rows.with_columns(table_masks[table.name])
