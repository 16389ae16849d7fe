"""Search, sorting and paging of a report's rows, in memory that is bounded by one part."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb
import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.reports.filters import Filters
from infomart_assets.runtime.sql import execute_query
from infomart_assets.serving.output import iter_batches
from infomart_assets.serving.reports.result import (
    PERSON,
    STATUS,
    SUBTOTAL,
    UTC_START,
    Column,
    Result,
    get_order_column,
)
from resources.errors import MartError
from resources.options import format_suggestion

PAGE_ROWS = 200
_SORT_CONFIG: dict[str, str | int] = {"memory_limit": "256MB", "threads": 1}
"""Past this limit, DuckDB spills the sort to disk. Each thread would need buffers of its own."""
_ROW_GROUP_SIZE = 10_000
"""DuckDB cannot spill the row group that it reads, so that must fit the limit even if wide."""
_PADDED_DIGITS = 20


class Page(NamedTuple):
    rows: pl.DataFrame
    row_count: int
    """The number of rows on all pages."""


def iter_query_parts(mart: Mart, sql: str, parameters: object = None) -> Iterator[pl.DataFrame]:
    """Streams the result of `sql`, for `Result.iter_parts`."""
    with execute_query(mart, sql, parameters) as rows:
        yield from iter_batches(rows)


def select_rows(result: Result, filters: Filters) -> Result:
    """Returns `result` with the `search` and `sort` of `filters` applied to its parts."""
    if not (filters.search or filters.sort):
        return result
    sort_name = (filters.sort or "").removeprefix("-")
    names = [column.name for column in result.columns]
    if filters.sort and sort_name not in names:
        hint = format_suggestion(sort_name, names) or f" The columns are {', '.join(names)}."
        raise MartError(f"There is no column {sort_name!r} to sort by.{hint}")

    def iter_parts() -> Iterator[pl.DataFrame]:
        # A subtotal follows the rows that it sums, which a search or a sort separates.
        parts = (part.drop(SUBTOTAL, strict=False) for part in result.iter_parts())
        if filters.search:
            predicate = _build_search_predicate(result.columns, filters.search)
            parts = (part.filter(predicate) for part in parts)
        return _sort_parts(parts, sort_name, filters.sort != sort_name) if filters.sort else parts

    no_match = f"No row matches the search {filters.search!r}."
    return replace(
        result,
        filters=replace(result.filters, search=filters.search, sort=filters.sort),
        iter_parts=iter_parts,
        empty_message=no_match if filters.search else result.empty_message,
    )


def read_page(parts: Iterable[pl.DataFrame], page_number: int) -> Page:
    """Returns the rows of the 1-based `page_number`, and counts the rows of all `parts`."""
    start, row_count = (page_number - 1) * PAGE_ROWS, 0
    slices = []
    for part in parts:
        if row_count < start + PAGE_ROWS and start < row_count + len(part):
            offset = max(start - row_count, 0)
            slices.append(part[offset : start + PAGE_ROWS - row_count])
        row_count += len(part)
    return Page(pl.concat(slices, how="vertical_relaxed") if slices else pl.DataFrame(), row_count)


def _fold_text(text: pl.Expr) -> pl.Expr:
    """Removes letter case and accents."""
    return text.str.normalize("NFKD").str.replace_all(r"\p{Mn}", "").str.to_lowercase()


def _build_search_predicate(columns: Sequence[Column], search: str) -> pl.Expr:
    """Tests that each word of `search` occurs, literally, in one of the text `columns`."""
    texts = [
        pl.col(column.name).cast(pl.String)
        for column in columns
        if column.unit == "text" and column.name not in (STATUS, UTC_START)
    ]
    # The pattern selects the extra column only if it exists.
    all_texts = pl.concat_str(
        pl.lit(""), *texts, pl.col(f"^{PERSON}$"), separator=" ", ignore_nulls=True
    )
    row_text = _fold_text(all_texts)
    words = pl.select(_fold_text(pl.lit(search))).item().split()
    return pl.all_horizontal(True, *(row_text.str.contains(word, literal=True) for word in words))


def _build_sort_key(schema: pl.Schema, name: str) -> pl.Expr:
    """Returns the order column of `name` if it is numeric, or else the values of `name`."""
    if schema.get(get_order_column(name), pl.String).is_numeric():
        return pl.col(get_order_column(name))
    if schema[name] != pl.String:
        return pl.col(name)
    # Numbers are padded with zeros, so that "Queue 2" precedes "Queue 10".
    padded = _fold_text(pl.col(name)).str.replace_all("[0-9]+", "0" * _PADDED_DIGITS + "${0}")
    return padded.str.replace_all(f"0*([0-9]{{{_PADDED_DIGITS}}})", "${1}")


def _sort_parts(
    parts: Iterator[pl.DataFrame], name: str, is_descending: bool
) -> Iterator[pl.DataFrame]:
    """Sorts `parts` by column `name` through temporary files. Stable, with nulls last."""
    first_part, row_count = next(parts), 0
    schema = first_part.schema
    with TemporaryDirectory() as directory:
        paths = []
        for index, part in enumerate(chain([first_part], parts)):
            paths.append(str(Path(directory, f"{index}.parquet")))
            # Columns are numbered, since DuckDB's names are case-insensitive and a row's are not.
            part.select(
                *(pl.col(column).alias(f"c{number}") for number, column in enumerate(schema)),
                sort_key=_build_sort_key(schema, name),
                row_index=pl.int_range(row_count, row_count + len(part)),
            ).write_parquet(paths[-1], compression="lz4", row_group_size=_ROW_GROUP_SIZE)
            row_count += len(part)
        with duckdb.connect(config={**_SORT_CONFIG, "temp_directory": directory}) as connection:
            rows = (
                connection.read_parquet(paths, union_by_name=True)
                .order(f"sort_key {'DESC' if is_descending else 'ASC'} NULLS LAST, row_index")
                .project("* EXCLUDE (sort_key, row_index)")
            )
            for batch in iter_batches(rows):
                batch.columns = schema.names()
                yield batch.cast(schema)
