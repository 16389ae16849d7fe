"""Ingests a stream's records without a broker."""

from collections.abc import Sequence
from hashlib import sha256

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.streams import get_streams
from infomart_assets.pipeline.jobs.etl_cycle import start_job
from infomart_assets.runtime.ingest_writer import IngestWriter, RowCounts
from infomart_assets.runtime.job_run import TRANSFORM
from infomart_assets.runtime.source_registry import Source
from infomart_assets.transform.kafka.records import ingest_records
from resources.errors import MartError
from resources.options import format_suggestion

_NO_SOURCE = Source(0, "records", "records")


def load_records(mart: Mart, table: str, records: pl.DataFrame | Sequence[str]) -> RowCounts:
    """Loads `records` into `table`: JSON strings, or a frame whose columns are their fields."""
    if isinstance(records, pl.DataFrame):
        texts = records.select(pl.struct(pl.all()).struct.json_encode()).to_series()
    else:
        texts = pl.Series(records, dtype=pl.String)
    if table not in (declared := get_streams(mart.options)):
        raise MartError(
            f"{table} is not a table that records fill.{format_suggestion(table, declared)}"
        )
    # Without an offset, only its content identifies a reject. POSITION holds a digest of it, since
    # masking and erasure do not apply to that column.
    digests = pl.Series(
        [sha256(str(text).encode()).hexdigest()[:16] for text in texts], dtype=pl.String
    )
    messages = texts.to_frame("CONTENT").with_columns(POSITION=digests, is_text=True)
    with start_job(mart, TRANSFORM) as job:
        return job.transact(
            lambda transaction: ingest_records(
                IngestWriter(job, transaction, _NO_SOURCE), table, declared[table], messages
            )
        )
