"""Handles rows of one call table that share an id but differ, even in different chunks."""

from collections.abc import Iterator

import polars as pl

from infomart_assets.extract.files.formats.call_table.records import CONTENT
from infomart_assets.extract.files.readers.text_files import LINE
from infomart_assets.runtime.validation import RULE
from resources.windows import DAY, get_bounding_window

_NUMBER = pl.col("number")
_ID_SCOPE_SECONDS = 2 * DAY
"""An id identifies a call within one local day, which can exceed 24 hours."""


def reject_duplicates(chunks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """For a table with ids: keeps each id's first answered row, or else its first row.

    An unanswered row in an earlier chunk has already been yielded, and the answered row then
    corrects it.
    """
    reason = pl.lit("another line has the same id and other values")
    rule = pl.when(_NUMBER > 1).then(reason).otherwise(RULE).alias(RULE)
    for records in _rank_duplicates(chunks, "RECORD_ID", pl.struct(CONTENT)):
        yield records.with_columns(rule).drop("number")


def number_duplicates(chunks: Iterator[pl.DataFrame], id_column: str) -> Iterator[pl.DataFrame]:
    """For synthetic ids: adds a suffix, so that identical rows are separate calls."""
    suffixed_id = pl.format("{}#{}", id_column, _NUMBER)
    for records in _rank_duplicates(chunks, id_column, pl.col(LINE)):
        yield records.with_columns(pl.coalesce(suffixed_id, id_column).alias(id_column)).drop(
            "number"
        )


def _rank_duplicates(
    chunks: Iterator[pl.DataFrame], id_column: str, content: pl.Expr
) -> Iterator[pl.DataFrame]:
    """Adds `number`, which is 2 for an id's second distinct `content`, and so on.

    Answered rows rank first.
    """
    is_call = pl.col(RULE).is_null() & ~pl.col("ignored")
    previous_chunks: list[pl.DataFrame] = []
    for records in chunks:
        calls = records.select(
            LINE,
            "START_TS",
            missed=pl.col("ANSWERED") == 0,
            id=pl.col(id_column).hash(),
            content=pl.when(is_call).then(content.hash()),
        ).drop_nulls("content")
        is_nearby = (
            get_bounding_window(calls["START_TS"])
            .expand_by(_ID_SCOPE_SECONDS)
            .contains_time("START_TS")
        )
        nearby_calls = pl.concat([calls.clear(), *previous_chunks]).filter(is_nearby)
        candidates = pl.concat([nearby_calls.join(calls, "id", "semi"), calls])
        numbers = (
            candidates.filter(pl.col("id").is_duplicated())
            .with_columns(first=pl.min(LINE).over("id", "content"))
            .select(LINE, number=pl.struct("missed", "first").rank("dense").over("id"))
            .filter(_NUMBER > 1)
        )
        previous_chunks.append(calls)
        yield records.join(numbers, LINE, "left", maintain_order="left")
