"""Validates and stores task events, from a file or from Interaction Server."""

from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files.readers import datetime_parsing
from infomart_assets.model.iwd.fields import EVENTS, EXPIRED, TASK
from infomart_assets.model.iwd.stages import IN_USE, LOADING
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.validation import RULE, get_plausible_window, select_first_violation
from resources.windows import ALL_TIME, get_affected_windows, get_bounding_window

UNPARSED = "_unread"


def validate_events(rows: pl.DataFrame, parsed: dict[str, pl.Series]) -> pl.DataFrame:
    """Returns `rows` with the `parsed` times and numbers, and the RULE that each violates.

    Only an event without a task id or a time is rejected. Any other unparsable value becomes null,
    and the row's first such value is reported in UNPARSED.
    """
    plausible = get_plausible_window()
    rules = {
        "its id is empty": pl.col("INTERACTION_ID").is_null(),
        "its time cannot be read": pl.col("EVENT_TS").is_null(),
        "its time is not plausible": ~plausible.contains_time("EVENT_TS"),
    }
    # Systems write 1900, 1970 or 9999 for a time that is not set.
    unset = (
        pl.when(pl.col(column).is_between(plausible.start, ALL_TIME.end)).then(column)
        for column in parsed
        if column.endswith("_TS") and column != "EVENT_TS"
    )
    unparsed = pl.coalesce(
        pl.when(values.is_null()).then(pl.format(f"{name} {{}}", name))
        for name, values in parsed.items()
    )
    return rows.with_columns(unparsed.alias(UNPARSED), **parsed).with_columns(
        *unset, select_first_violation(rules).alias(RULE)
    )


def parse_timestamps(
    texts: pl.Series,
    column: str,
    date_format: str | None,
    zone: ZoneInfo,
    file_values: datetime_parsing.FileValues | None = None,
) -> pl.Series:
    """Returns epoch seconds. A date alone is the day's start, or its end in a DUE_TS `column`."""
    if not texts.count():
        return texts.cast(pl.Int64)
    clock = "23:59:59" if column.endswith("DUE_TS") else "00:00:00"
    # A spreadsheet's serial number has no fraction at midnight.
    texts = texts.str.replace(
        r"^([3-6]\d{4})$", "${1}.99999" if column.endswith("DUE_TS") else "${1}.0"
    )
    datetime_texts = texts.zip_with(
        texts.str.contains(r":|^\d{9}|^\d{5}[.,]\d+$"), texts + f" {clock}"
    )
    return datetime_parsing.parse_timestamps(
        datetime_texts, datetime_texts, date_format, zone, file_values
    )


def parse_integers(texts: pl.Series) -> pl.Series:
    """Returns the first integer in each value, as in `3 - Moderate`."""
    digits = texts.cast(pl.String).str.replace_all(r"(\d)[,.'\s](\d{3})\b", "$1$2")
    return digits.str.extract(r"(^-\d+|\d+)").cast(pl.Int64, strict=False)


def store_events(writer: IngestWriter, records: pl.DataFrame) -> pl.DataFrame:
    """Stores and returns the events that are new or corrected."""
    transaction = writer.transaction
    rows = EVENTS.conform(writer.with_source_key(records))
    if transaction.count_rows(EXPIRED):
        rows = rows.join(transaction.scan(EXPIRED).collect(), TASK, "left")
        rows = rows.filter(pl.col("EVENT_TS") > pl.col("EXPIRED_TS").fill_null(0))
    if rows.is_empty():
        return EVENTS.create_empty()
    # Sorting makes the choice among rows with the same key independent of input order.
    populated_columns = [column for column in EVENTS.data_columns if rows[column].count()]
    rows = rows.sort("EVENT_TS", *(column for column in populated_columns if column != "EVENT_TS"))
    rows = rows.unique(EVENTS.key, keep="last", maintain_order=True).drop("ID")
    stored = (
        transaction.scan(EVENTS, get_bounding_window(rows["EVENT_TS"]))
        .select(*EVENTS.key, "ID")
        .collect()
    )
    rows = rows.join(stored, EVENTS.key, "left", nulls_equal=True, maintain_order="left")
    first_id = transaction.reserve("iwd/next-event", rows["ID"].null_count())
    new_id = pl.col("ID").is_null().cum_sum().cast(pl.Int64) + (first_id - 1)
    written = transaction.upsert(EVENTS, rows.with_columns(pl.col("ID").fill_null(new_id))).written
    if not written.is_empty():
        transaction.enqueue_work(
            LOADING, get_affected_windows(written["EVENT_TS"]), transaction.audit_key
        )
        if not transaction.get_state(IN_USE):
            transaction.set_state(IN_USE, True)
    return written
