"""Extracts selected fields from a series of JSON texts.

It uses DuckDB, which returns null for a value of an unexpected type where Polars fails the batch.
"""

import json
from typing import Any, Literal

import polars as pl

from infomart_assets.extract.files.digests import evaluate_sql
from infomart_assets.extract.files.readers.datetime_parsing import parse_iso_datetimes
from infomart_assets.extract.files.readers.text_files import PARSE_ERROR
from infomart_assets.runtime.validation import RULE, get_plausible_window

Shape = Any
"""A dict of shapes, a list of one shape, or `str` for a value as text, or an object as JSON."""


def decode_base64(texts: pl.Series) -> pl.Series:
    """Returns the decoded texts, or null where the content is not valid UTF-8."""
    return evaluate_sql(texts, "TRY(decode(from_base64(content)))")


def are_valid(texts: pl.Series) -> bool:
    return bool(evaluate_sql(texts, "json_valid(content)").all())


def decode_json(texts: pl.Series, shape: Shape) -> pl.Series:
    """Returns a struct of `shape` for each text, or null if the text is not a JSON object."""
    structure = json.dumps(shape, default=lambda _: "VARCHAR")
    return evaluate_sql(texts, f"TRY(json_transform(content, '{structure}'))")


def attach_records(rows: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
    """Appends the parsed `records` to `rows`. A parse error takes precedence over a RULE."""
    rule = pl.coalesce(PARSE_ERROR, RULE)
    is_ignored = rule.is_null() & pl.col("ignored").fill_null(False)
    return rows.hstack(records).with_columns(rule.alias(RULE), ignored=is_ignored)


def explode_key_values(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """Returns one row per field of the objects in `column`, which KEYNAME and VALUE replace."""
    rows = rows.filter(pl.col(column) != "{}")
    if rows.is_empty():
        return rows.drop(column).with_columns(KEYNAME=pl.lit(""), VALUE=pl.lit(""))
    entries = """TRY(map_entries(json_transform(content, '"MAP(VARCHAR, VARCHAR)"')))"""
    rows_with_entries = rows.with_columns(evaluate_sql(rows[column], entries).alias(column))
    return (
        rows_with_entries.explode(column)
        .unnest(column)
        .rename({"key": "KEYNAME", "value": "VALUE"})
    )


def parse_timestamps(texts: pl.Series, unit: Literal["s", "ms"] = "s") -> pl.Series:
    """Parses ISO 8601, in UTC unless an offset is present. Returns null where unparsable."""
    if texts.null_count() == len(texts):
        return texts.cast(pl.Int64)
    if (datetimes := parse_iso_datetimes(texts)) is None:
        normalized_texts = texts.str.replace(" ", "T", literal=True).str.replace(
            r"(:\d\d:[\d.]+)$", "${1}Z"
        )
        datetimes = normalized_texts.str.to_datetime(
            "%Y-%m-%dT%H:%M:%S%.f%#z", strict=False, time_zone="UTC"
        )
    return datetimes.dt.epoch(unit)


def is_invalid_time(text: pl.Series, timestamps: pl.Series) -> pl.Series:
    """Tests whether `text` is present, but its timestamp is null or implausible."""
    is_plausible = timestamps.is_between(*get_plausible_window(), closed="left")
    return text.is_not_null() & ~is_plausible.fill_null(False)
