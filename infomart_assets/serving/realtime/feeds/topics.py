"""Consumes Kafka topics from the mart's stored offsets, and totals the day's records."""

from contextlib import ExitStack
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import streams
from infomart_assets.model.ucce.realtime_periods import get_period_windows
from infomart_assets.model.ucce.realtime_tables import STREAM_REAL_TIME
from infomart_assets.runtime.source_registry import Source
from infomart_assets.runtime.validation import get_plausible_window
from infomart_assets.serving.realtime.feeds.feed import ChangeBatch, Rows
from infomart_assets.transform.kafka import consumer, records
from resources.kafka import Cluster
from resources.table import AUDIT, Table
from resources.windows import ALL_TIME, DAY, QUARTER_HOUR_SECONDS, Window

_START = pl.col("START_TS")


class TopicFeed:
    def __init__(self, mart: Mart, source: Source) -> None:
        self._mart, self._name = mart, source.name
        self._topics = streams.get_topic_streams(mart.options, source.name)
        self._offsets: dict[str, dict[int, int]] = {}
        for topic, stream in self._topics.items():
            stored = mart.control.get_state(consumer.get_offsets_state(source, topic, stream))
            self._offsets[topic] = {int(partition): offset for partition, offset in stored.items()}
        self._connection = ExitStack()
        self._cluster: Cluster | None = None
        self._read_at = 0

    def close(self) -> None:
        self._cluster = None
        self._connection.close()

    def read(self, now: int) -> ChangeBatch:
        if now == self._read_at:
            return ChangeBatch()
        options, self._read_at = self._mart.options, now
        # An exception propagates through the cluster's __exit__, which translates it.
        with self._connection:
            cluster, self._cluster = self._cluster, None
            if cluster is None:
                settings = consumer.get_client_settings(self._mart, self._name)
                timeout = options.get(streams.TIMEOUT, self._name)
                cluster = self._connection.enter_context(Cluster(self._name, settings, timeout))
            batches = {topic: self._read_topic(cluster, topic, now) for topic in self._topics}
            self._cluster, self._connection = cluster, self._connection.pop_all()
        rows: Rows = {}
        for topic, (new, offsets) in batches.items():
            self._offsets[topic] = offsets
            if len(new):
                table = self._topics[topic].table
                rows[table] = pl.concat([rows.get(table, new.clear()), new])
        return ChangeBatch(rows)

    def _read_topic(
        self, cluster: Cluster, topic: str, now: int
    ) -> tuple[pl.DataFrame, dict[int, int]]:
        """Returns the recent records among the new ones of `topic`, and the next offsets."""
        stream, offset_ranges, offsets = self._topics[topic], cluster.get_offset_ranges(topic), {}
        for partition, (first, end) in offset_ranges.items():
            offset = self._offsets[topic].get(partition, 0)
            # An offset past the end means that the topic was recreated.
            offsets[partition] = offset if first <= offset <= end else first
        batches = [stream.table.create_empty()]
        while any(offsets[partition] < bounds.end for partition, bounds in offset_ranges.items()):
            unread = {
                partition: Window(offsets[partition], bounds.end)
                for partition, bounds in offset_ranges.items()
            }
            limit = self._mart.options.get(streams.CHUNK, self._name)
            messages, offsets = cluster.read(topic, unread, limit)
            new, _ = records.decode_records(
                consumer.decode_text(messages), stream, get_plausible_window()
            )
            batches.append(stream.table.conform(new.filter(_START > now - 2 * DAY)))
        return pl.concat(batches), offsets


class StreamRecords:
    """The day's records of one table. A later one with the same key is a correction."""

    def __init__(self, mart: Mart, table: Table, start: int) -> None:
        self._table = table
        self._summed = [
            column.name
            for column in table.columns
            if column.dtype.is_numeric() and column not in AUDIT and column.name not in table.key
            if not column.name.endswith(("_KEY", "_TS"))
        ]
        self._columns = [*dict.fromkeys((*table.key, "START_TS")), *self._summed]
        stored = mart.lake.take_snapshot().scan(
            table, Window(start - QUARTER_HOUR_SECONDS, ALL_TIME.end)
        )
        self._rows = stored.select(self._columns).collect()

    def upsert_rows(self, rows: pl.DataFrame, start: int) -> None:
        new = rows.select(self._columns).unique(self._table.key, keep="last")
        others = self._rows.join(new, self._table.key, "anti")
        self._rows = pl.concat([others, new], rechunk=True).filter(_START >= start)

    def build_board(self, now: int, zone: ZoneInfo) -> pl.DataFrame:
        sums = (pl.len().alias("Records"), *(pl.sum(name) for name in self._summed))
        values = {
            f"Value{suffix}": self._rows.filter(window.contains_time("START_TS"))
            .select(sums)
            .row(0)
            for suffix, window in get_period_windows(now, zone).items()
        }
        rows = {"EnterpriseName": self._table.name, "Measure": ["Records", *self._summed], **values}
        return STREAM_REAL_TIME.conform(pl.DataFrame(rows, strict=False)).drop("DateTime")
