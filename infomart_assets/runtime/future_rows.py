"""Rows dated in the future. They are stored at once, and move no watermark until they are due.

CTL_STATE holds each source's earliest future timestamp. Once the clock passes it, the due rows
advance the source's watermark and are transformed again.
"""

from collections.abc import Iterator

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.transform_stages import get_dependent_stages
from infomart_assets.model.core.agent_activity import AGENT_ACTIVITY
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.iwd.fields import EVENTS
from infomart_assets.runtime.source_registry import (
    SITE_KINDS,
    Source,
    advance_latest_data_ts,
    list_sites,
    list_sources,
    update_source,
)
from infomart_assets.runtime.validation import get_watermark_bounds
from resources.lake import MIN_OPEN_END_TS
from resources.state import StateKey
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, Window, get_affected_windows

_EARLIEST_STATE = StateKey[dict[str, int]]("earliest-future-timestamps", {})


def record_future_timestamp(transaction: Transaction, source: Source, timestamp: int) -> None:
    """Schedules the rows of `source` from `timestamp` on for `apply_due_rows`."""
    earliest, key = transaction.get_state(_EARLIEST_STATE), str(source.key)
    if timestamp < earliest.get(key, ALL_TIME.end):
        transaction.set_state(_EARLIEST_STATE, earliest | {key: timestamp})


def get_due_sources(mart: Mart) -> list[Source]:
    """Returns the sources that have due rows, or a LATEST_DATA_TS in the future."""
    earliest, horizon = mart.control.get_state(_EARLIEST_STATE), get_watermark_bounds().end
    return [
        source
        for source in list_sources(mart)
        if earliest.get(str(source.key), horizon) < horizon
        or (source.latest_data_ts or 0) >= horizon
    ]


def apply_due_rows(mart: Mart, transaction: Transaction) -> None:
    for source in get_due_sources(mart):
        rescan_source(mart, transaction, source)


def rescan_source(mart: Mart, transaction: Transaction, source: Source) -> None:
    """Derives the LATEST_DATA_TS and the earliest future timestamp of `source` from its rows."""
    horizon, earliest = get_watermark_bounds().end, dict(transaction.get_state(_EARLIEST_STATE))
    due = Window(earliest.pop(str(source.key), horizon), horizon)
    transaction.set_state(_EARLIEST_STATE, earliest)
    is_ahead = (source.latest_data_ts or 0) >= horizon
    if is_ahead:
        update_source(transaction, source, LATEST_DATA_TS=None)
    timestamp = pl.col("timestamp")
    for table, rows in _scan_timestamps(mart, transaction, source, 0 if is_ahead else due.start):
        latest, next_due = (
            rows.select(
                latest=timestamp.filter(timestamp < horizon).max(),
                next_due=timestamp.filter(timestamp >= horizon).min(),
            )
            .collect()
            .row(0)
        )
        if latest:
            advance_latest_data_ts(transaction, source, latest)
        if next_due:
            record_future_timestamp(transaction, source, next_due)
        if AGENT_ACTIVITY in get_dependent_stages(table):
            due_timestamps = rows.filter(due.contains_time("timestamp")).collect().to_series()
            transaction.enqueue_work(AGENT_ACTIVITY, get_affected_windows(due_timestamps))


def _scan_timestamps(
    mart: Mart, transaction: Transaction, source: Source, start: int
) -> Iterator[tuple[Table, pl.LazyFrame]]:
    """Yields each GIDB table with the start and end times of `source`, from `start` on."""
    # An HA set stores its rows under the key of its first member.
    sites = list_sites(mart, SITE_KINDS)
    key = next((site.key for site in sites if source in site.members), source.key)
    window = Window(start, MIN_OPEN_END_TS)
    for table in dict.fromkeys((*mart.catalog.extracted, EVENTS)):
        if (
            table.time
            and SOURCE in table.schema
            and (files := transaction.list_files(table, window))
        ):
            rows = mart.lake.read(table, files).filter(pl.col(SOURCE) == key)
            columns = (rows.select(timestamp=name) for name in (table.time, table.end) if name)
            yield table, pl.concat(columns).filter(window.contains_time("timestamp"))
