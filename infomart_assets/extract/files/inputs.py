"""Buffers the input files of a load completely, then yields batches of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import polars as pl

from infomart_assets.extract.files.digests import hash_rows
from infomart_assets.extract.files.file_manifest import FileIdentity, hash_text
from infomart_assets.extract.files.loader import INPUT, LOAD_ORDER, Loader
from infomart_assets.extract.files.readers.text_files import LINE, TEXT
from infomart_assets.model.core.staging import FILE_KEY
from infomart_assets.runtime.ingest_writer import RowCounts
from infomart_assets.runtime.validation import RULE
from resources.errors import MartError
from resources.windows import ALL_TIME, Window, merge_windows

_BATCH_ROWS, _BATCH_BYTES = 100_000, 32_000_000
_MAX_BUFFERED_BYTES = 32_000_000
"""Chunks past this total are buffered on disk."""
IS_VALID = pl.col(RULE).is_null() & ~pl.col("ignored")
IS_REJECTED = pl.col(RULE).is_not_null() & ~pl.col("ignored")


@dataclass
class Input:
    origin: str
    """Its path or address, as messages show it."""
    path: str
    """Its absolute path or address."""
    identity: FileIdentity
    chunks: Iterator[pl.DataFrame]
    new_file_key: int
    """Its FILE_KEY if it continues no file that was loaded before."""
    settings_digest: str
    content_digest: str | None = None
    """None for a database and for the tail of a log, which only ever add records."""
    is_file: bool = True
    buffered_chunks: list[pl.DataFrame | Path] = field(default_factory=list)
    records_digest: str = ""
    load_order: int = 0
    is_repeat: bool = False
    """Whether its content was loaded before, so that none of its records is stored."""
    is_superseded: bool = False
    """Whether it repeats a version that was since revised, whose rejects are obsolete."""
    window: Window = field(default=Window(0, 0))
    """The times of its valid records."""
    row_counts: RowCounts = field(default_factory=RowCounts)
    load_error: MartError | None = None
    """The error that prevents the whole input from loading."""

    def extend_window(self, window: Window) -> None:
        windows = [part for part in (self.window, window) if part.seconds]
        self.window = next(iter(merge_windows(windows, gap=ALL_TIME.end)), self.window)

    def read_buffer(self) -> Iterator[pl.DataFrame]:
        for chunk in self.buffered_chunks:
            yield pl.read_ipc(chunk.read_bytes()) if isinstance(chunk, Path) else chunk


class Batch(NamedTuple):
    records: pl.DataFrame | None
    finished: list[Input]
    """The inputs that have no records in later batches."""


def buffer_inputs(loader: Loader, inputs: Sequence[Input], temporary_directory: Path) -> None:
    """Reads each input to its end, so that one that exceeds a limit is rejected as a whole.

    Also sets `records_digest`, which is independent of the records' formatting and order.
    """
    buffered_bytes = 0
    for file_input in inputs:
        valid_sum = 0
        try:
            for chunk in filter(len, file_input.chunks):
                if parsed_values := loader.get_parsed_values():
                    valid_rows = chunk.filter(IS_VALID).select(parsed_values)
                    valid_sum += int(hash_rows(valid_rows).cast(pl.Int128).sum())
                buffered_bytes += int(chunk.estimated_size())
                if buffered_bytes <= _MAX_BUFFERED_BYTES:
                    file_input.buffered_chunks.append(chunk)
                else:
                    chunk.write_ipc(path := temporary_directory / uuid4().hex, compression="lz4")
                    file_input.buffered_chunks.append(path)
        except MartError as error:
            file_input.load_error = error
        except OSError as error:
            message = f"{file_input.origin} cannot be buffered in {temporary_directory}: {error}"
            file_input.load_error = MartError(message)
        unparsed_content = f"{file_input.content_digest}/{file_input.settings_digest}"
        file_input.records_digest = hash_text(str(valid_sum or unparsed_content))


def iter_batches(loader: Loader, inputs: Sequence[Input]) -> Iterator[Batch]:
    chunks: list[pl.DataFrame] = []
    finished: list[Input] = []
    row_count = byte_count = 0

    def flush_batch() -> Batch:
        nonlocal chunks, finished, row_count, byte_count
        records = (
            loader.validate_rows(pl.concat(chunks, how="vertical_relaxed")) if chunks else None
        )
        finished_inputs, chunks, finished, row_count, byte_count = finished, [], [], 0, 0
        return Batch(records, finished_inputs)

    for index, file_input in enumerate(inputs):
        origin = {
            INPUT: pl.lit(index, pl.UInt32),
            FILE_KEY: pl.lit(file_input.identity.key, pl.Int64),
            LOAD_ORDER: pl.lit(file_input.load_order, pl.Int64),
        }
        for chunk in file_input.read_buffer():
            chunks.append(chunk.with_columns(**origin))
            row_count, byte_count = (
                row_count + chunk.height,
                byte_count + int(chunk[TEXT].str.len_bytes().sum()),
            )
            if (
                row_count >= _BATCH_ROWS
                or byte_count >= _BATCH_BYTES
                or len(chunks) >= loader.max_chunks_per_batch
            ):
                yield flush_batch()
        finished.append(file_input)
    yield flush_batch()


def format_rejects(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the RULE, POSITION and CONTENT of rejected `rows`, for STG_REJECTS."""
    # JSON can have many records on one line.
    line, index_in_line = pl.col(LINE).cast(pl.String), pl.int_range(pl.len()).over(LINE)
    position = (
        pl.when(index_in_line == 0)
        .then(line)
        .otherwise(pl.format("{}.{}", line, index_in_line + 1))
    )
    return rows.select(RULE, POSITION=position, CONTENT=pl.col(TEXT).str.head(1000))
