"""Reads Kafka topics from offsets that the caller keeps. Nothing is ever written to a cluster."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

from resources.errors import SourceError
from resources.windows import Window

_FIXED_SETTINGS = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "allow.auto.create.topics": False,
    "enable.metrics.push": False,
    "log_level": 0,
}
_MESSAGE_SCHEMA = {"partition": pl.Int32, "offset": pl.Int64, "value": pl.Binary}
_POLL_SECONDS = 0.1


class Batch(NamedTuple):
    messages: pl.DataFrame
    """`partition`, `offset` and `value`."""
    next_offsets: dict[int, int]
    """The next offset to read, by partition."""


class Cluster:
    """Use as a context manager. Every request times out after `timeout` seconds."""

    def __init__(self, name: str, settings: Mapping[str, str], timeout: int) -> None:
        try:
            import confluent_kafka
        except ImportError:
            raise SourceError(
                f"[{name}] needs confluent-kafka: pip install 'infomart[kafka]'."
            ) from None
        self._kafka, self._name, self._timeout = confluent_kafka, name, timeout
        self._last_error = ""
        overrides: dict[str, Any] = {**_FIXED_SETTINGS, "error_cb": self._record_error}
        defaults = {"group.id": "infomart", "fetch.wait.max.ms": 100}
        try:
            self._consumer = confluent_kafka.Consumer({**defaults, **settings, **overrides})
        except confluent_kafka.KafkaException as error:
            raise SourceError(f"[{name}]: {error.args[0].str()}") from None

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        failure = None
        if isinstance(error, self._kafka.KafkaException):
            # Polling delivers the connection errors, which are more specific.
            self._consumer.poll(0)
            failure = self._build_error(self._last_error or error.args[0].str())
        self._consumer.close()
        if failure:
            raise failure from None

    def _record_error(self, error: Any) -> None:
        if error.code() != self._kafka.KafkaError._ALL_BROKERS_DOWN and not self._is_group_error(
            error
        ):
            self._last_error = error.str()

    def _is_group_error(self, error: Any) -> bool:
        """librdkafka requires a `group.id` and looks up its coordinator, which is never used."""
        return bool(error.code() == self._kafka.KafkaError.GROUP_AUTHORIZATION_FAILED)

    def _build_error(self, reason: str) -> SourceError:
        return SourceError(f"Source {self._name} cannot be read: {reason.rstrip('.')}.")

    def get_offset_ranges(self, topic: str) -> dict[int, Window]:
        """Returns the current offset range of each partition of `topic`."""
        metadata = self._consumer.list_topics(topic, self._timeout).topics[topic]
        if metadata.error:
            raise self._build_error(f"topic {topic}: {metadata.error.str()}")
        get_watermarks = self._consumer.get_watermark_offsets
        return {
            number: Window(
                *get_watermarks(self._kafka.TopicPartition(topic, number), self._timeout)
            )
            for number in metadata.partitions
        }

    def read(self, topic: str, offset_ranges: dict[int, Window], max_messages: int) -> Batch:
        """Returns the first `max_messages` messages within `offset_ranges`."""
        next_offsets = {number: offsets.start for number, offsets in offset_ranges.items()}
        unfinished = {number for number, (start, end) in offset_ranges.items() if start < end}
        self._consumer.assign(
            [
                self._kafka.TopicPartition(topic, number, next_offsets[number])
                for number in unfinished
            ]
        )
        rows: list[tuple[int, int, bytes | None]] = []
        last_message_time = time.monotonic()
        while unfinished and len(rows) < max_messages:
            if messages := self._consumer.consume(
                min(max_messages - len(rows), 10_000), _POLL_SECONDS
            ):
                last_message_time = time.monotonic()
            elif time.monotonic() - last_message_time > self._timeout:
                raise self._build_error(self._last_error or f"no answer for {self._timeout} s")
            for message in messages:
                number, offset, error = message.partition(), message.offset(), message.error()
                if error and self._is_group_error(error):
                    continue
                if error and error.code() != self._kafka.KafkaError._PARTITION_EOF:
                    raise self._build_error(f"topic {topic}: {error.str()}")
                if number not in unfinished:
                    continue
                assert number is not None and offset is not None
                # The last offsets may be a transaction's markers, for which no message comes.
                next_offsets[number] = min(
                    offset if error else offset + 1, offset_ranges[number].end
                )
                if not error and offset < offset_ranges[number].end:
                    rows.append((number, offset, message.value()))
                if error or next_offsets[number] == offset_ranges[number].end:
                    unfinished.discard(number)
        self._consumer.unassign()
        return Batch(pl.DataFrame(rows, _MESSAGE_SCHEMA, orient="row"), next_offsets)
