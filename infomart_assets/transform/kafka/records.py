"""Converts JSON records to the rows of a stream's fact table, and to rejects with reasons."""

import polars as pl

from infomart_assets.model.core.dimensions import TENANT
from infomart_assets.model.core.expressions import floor_to_quarter_hour
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.model.core.streams import Stream
from infomart_assets.runtime.inferred_members import add_placeholders, with_keys
from infomart_assets.runtime.ingest_writer import IngestWriter, RowCounts
from infomart_assets.runtime.validation import RULE, get_plausible_window, select_first_violation
from infomart_assets.transform.dimensions import date_time
from resources.table import Column
from resources.windows import Window, get_affected_windows

_MILLISECONDS_FROM = 10**11


def decode_records(
    messages: pl.DataFrame, stream: Stream, plausible: Window
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the rows and the rejects with their RULE, from POSITION, CONTENT and `is_text`.

    A tombstone, whose CONTENT is null, is in neither.
    """
    messages, content = messages.drop_nulls("CONTENT"), pl.col("CONTENT")
    raw_values = messages.select(
        content.str.json_path_match(
            "$" + "".join(f"['{segment}']" for segment in path.split("."))
        ).alias(column.name)
        for column, path in stream.fields.items()
    )
    rows = raw_values.select(_cast_column(column) for column in stream.fields)
    is_object = content.str.json_path_match("$").is_not_null() & content.str.contains(r"^\s*\{")
    rules = {
        "the message is binary, such as Avro or Protobuf, and not JSON": content.str.starts_with(
            "\0"
        ),
        "the message is not UTF-8": ~pl.col("is_text"),
        "the message is not a JSON object": ~is_object.fill_null(False),
    }
    for column, path in stream.fields.items():
        value, typed = raw_values[column.name], rows[column.name]
        kind = "time" if column.name == "START_TS" else column.sql_type
        if column.name in (stream.table.key[0], "START_TS"):
            rules[f"{path} is empty"] = pl.lit(value.fill_null("") == "")
        rules[f"{path} is not a valid {kind}"] = pl.lit(typed.is_null() & (value != ""))
        if column.name.endswith(("_DURATION", "_COUNT")) and column.dtype.is_numeric():
            rules[f"{path} is negative"] = pl.lit(typed < 0)
        if kind == "time":
            outside = ~typed.is_between(*plausible, closed="left")
            rules[f"{path} is not a plausible time"] = pl.lit(outside)
    validated = messages.with_columns(select_first_violation(rules).alias(RULE))
    rows = rows.filter(validated[RULE].is_null())
    return rows.with_columns(
        floor_to_quarter_hour(pl.col("START_TS")).alias(START_KEY)
    ), validated.drop_nulls(RULE)


def _cast_column(column: Column) -> pl.Expr:
    value = pl.col(column.name)
    if column.dtype == pl.String:
        return value
    number = value.cast(pl.Float64, strict=False)
    number = pl.when(number.is_finite()).then(number)
    if column.name == "START_TS":
        seconds = pl.when(number >= _MILLISECONDS_FROM).then(number / 1000).otherwise(number)
        parsed_time = value.str.to_datetime("%+", time_zone="UTC", strict=False).dt.epoch("s")
        return seconds.cast(pl.Int64, strict=False).fill_null(parsed_time)
    if column.dtype.is_integer():
        integral = pl.when(number == number.round()).then(number).cast(column.dtype, strict=False)
        return value.cast(column.dtype, strict=False).fill_null(integral)
    return number


def ingest_records(
    writer: IngestWriter, origin: str, stream: Stream, messages: pl.DataFrame
) -> RowCounts:
    """Stores the messages, in order of arrival. A later one with the same key is a correction."""
    transaction, table = writer.transaction, stream.table
    rows, rejects = decode_records(messages, stream, get_plausible_window())
    rows = rows.with_columns(
        pl.col(column.name).fill_null(column.default)
        for column in stream.fields
        if column.default is not None
    )
    if stream.dimension:
        on = [column.name for column in stream.dimension.columns if column in stream.fields]
        keys = with_keys(transaction, stream.dimension, rows.select(on), on)["ID"]
        rows = rows.with_columns(keys.alias(f"{stream.dimension.name}_KEY"))
    latest = rows.unique(table.key, keep="last", maintain_order=True)
    used = transaction.upsert(table, latest).written
    if not used.is_empty():
        add_placeholders(transaction, TENANT, used["TENANT_KEY"])
        date_time.extend_calendars(
            writer.job.mart, transaction, *get_affected_windows(used[START_KEY])
        )
    row_counts = RowCounts(
        used.height,
        rows.height - used.height,
        ignored=messages["CONTENT"].null_count(),
        rejected=rejects.height,
    )
    writer.reject(origin, origin, rejects)
    writer.record_counts(origin, row_counts, table, used)
    return row_counts
