"""Row digests that are stable across library versions, which `Expr.hash` is not."""

from functools import cache
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    import duckdb


@cache
def _get_database() -> duckdb.DuckDBPyConnection:
    # Imported here because it is slow to load.
    import duckdb

    return duckdb.connect()


def evaluate_sql(texts: pl.Series, expression: str, *parameters: str) -> pl.Series:
    """Returns the DuckDB `expression` for each of `texts`, which it refers to as `content`."""
    with _get_database().cursor() as connection:
        connection.register("texts", texts.to_frame("content"))
        query = f"SELECT {expression} FROM texts"
        return pl.DataFrame(connection.sql(query, params=parameters)).to_series()


def hash_rows(rows: pl.DataFrame) -> pl.Series:
    """Returns a 63-bit digest of each row's values."""
    texts = rows.select(pl.concat_str(pl.all().cast(pl.String).fill_null(""), separator="\x1f"))
    return evaluate_sql(texts.to_series(), "(md5_number_lower(content) >> 1)::BIGINT")


def hash_with_secret(texts: pl.Series, secret: str) -> pl.Series:
    """Returns 24 hexadecimal digits for each text, which reveal nothing without `secret`."""
    return evaluate_sql(texts, "left(md5(? || content), 24)", secret)
