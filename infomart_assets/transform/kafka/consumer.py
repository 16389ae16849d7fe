"""Reads the configured Kafka topics. Offsets are kept in the mart, and commit with their rows."""

import re
from collections.abc import Mapping
from functools import partial

import polars as pl
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.core import streams as model
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import (
    Source,
    check_name,
    insert_source,
    list_sources,
    set_source_state,
)
from infomart_assets.runtime.stage_runner import repeat_transaction
from infomart_assets.transform.kafka.checkpoints import (
    find_recreated_partitions,
    record_checkpoints,
)
from infomart_assets.transform.kafka.records import ingest_records
from resources.errors import MartError, SourceError
from resources.kafka import Cluster
from resources.state import StateKey
from resources.transaction import Transaction
from resources.urls import with_password
from resources.windows import Window

KAFKA = "kafka"
_SECRETS = {
    "sasl.password": "",
    "ssl.key.password": "-key",
    "sasl.oauthbearer.client.secret": "-oauth",
}
"""The suffix, after the section's name, under which each secret is stored."""
_REGISTRY_HEADER = re.compile(rb"\A\x00.{4}(?=\s*\{)", re.DOTALL)
"""Schema Registry's framing of a JSON object: a zero byte and the schema's 32-bit id."""
_OFFSETS_STATE = StateKey[dict[str, int]]("consumed/{}/{}/{}", {})
"""The next offset of each partition, by source key, topic and table name."""


def consume_topics(job: JobRun) -> None:
    """A cluster or topic that fails does not stop the others; the failure is raised at the end."""
    failures = []
    for name in job.options.list_sections(model.CLUSTERS):
        if not (topics := model.get_topic_streams(job.options, name)):
            continue
        source = _ensure_source(job, name)
        try:
            errors = _consume_cluster(job, source, topics)
        except SourceError as error:
            errors = [str(error)]
        job.transact(partial(set_source_state, source, "error", " ".join(errors) or None))
        failures += errors
    if failures:
        raise SourceError(" ".join(failures))


def _consume_cluster(job: JobRun, source: Source, topics: Mapping[str, model.Stream]) -> list[str]:
    name = source.name
    settings, failures = get_client_settings(job.mart, name), []
    with Cluster(name, settings, job.options.get(model.TIMEOUT, name)) as cluster:
        for topic, stream in topics.items():
            try:
                # Bounded by the current end offsets, so a busy topic cannot prolong a cycle
                # indefinitely.
                chunk = partial(
                    _consume_chunk,
                    job,
                    source,
                    cluster,
                    topic,
                    stream,
                    cluster.get_offset_ranges(topic),
                )
                repeat_transaction(job, chunk, DATA_SOURCE_KEY=source.key)
            except SourceError as error:
                failures.append(str(error))
    return failures


def get_client_settings(mart: Mart, name: str) -> dict[str, str]:
    settings = {
        key: value
        for key, value in mart.options.configured[name].items()
        if not key.startswith("g:")
    }
    if not settings.get(model.SERVERS.name):
        raise SourceError(f'[{name}] needs "{model.SERVERS.name}".')
    for setting, suffix in _SECRETS.items():
        if secret := with_password(sa.URL.create(KAFKA), mart.home, name + suffix).password:
            settings[setting] = secret
    return settings


def _ensure_source(job: JobRun, name: str) -> Source:
    def find_or_register(transaction: Transaction) -> Source:
        existing = next((source for source in list_sources(job.mart) if source.name == name), None)
        if existing and existing.kind != KAFKA:
            raise MartError(f"There is already a source named {name}. Rename the section.")
        return existing or insert_source(transaction, Source(0, name, KAFKA))

    check_name(name)
    return job.transact(find_or_register)


def get_offsets_state(source: Source, topic: str, stream: model.Stream) -> StateKey[dict[str, int]]:
    return _OFFSETS_STATE.format(source.key, topic, stream.table.name)


def _consume_chunk(
    job: JobRun,
    source: Source,
    cluster: Cluster,
    topic: str,
    stream: model.Stream,
    retained_offsets: dict[int, Window],
    transaction: Transaction,
) -> bool:
    """Stores the next chunk of messages. Returns False if none were left."""
    state = get_offsets_state(source, topic, stream)
    stored = before = {
        int(partition): offset for partition, offset in transaction.get_state(state).items()
    }
    if any(
        stored.get(partition, 0) > offsets.end for partition, offsets in retained_offsets.items()
    ):
        # Either a concurrent writer has read further, or the topic was recreated.
        current_offsets = cluster.get_offset_ranges(topic)
        stored = {
            partition: offset
            for partition, offset in stored.items()
            if offset <= current_offsets.get(partition, (0, 0))[1]
        }
    recreated = find_recreated_partitions(transaction, state.name, cluster, topic, retained_offsets)
    stored = {
        partition: offset for partition, offset in stored.items() if partition not in recreated
    }
    unread_offsets = {
        partition: Window(max(stored.get(partition, 0), offsets.start), offsets.end)
        for partition, offsets in retained_offsets.items()
    }
    lost = {
        partition: offset
        for partition, offset in stored.items()
        if partition in retained_offsets and offset < retained_offsets[partition].start
    }
    batch = cluster.read(topic, unread_offsets, job.options.get(model.CHUNK, source.name))
    if (next_offsets := stored | batch.next_offsets) == before and batch.messages.is_empty():
        return False
    writer = IngestWriter(job, transaction, source)
    ingest_records(writer, topic, stream, decode_text(batch.messages))
    gaps = [
        f"{partition}:{first}-{retained_offsets[partition].start - 1}"
        for partition, first in lost.items()
    ]
    rule = pl.lit("the broker deleted these offsets before they were read")
    writer.reject(topic, topic, pl.DataFrame({"POSITION": gaps}).with_columns(RULE=rule))
    transaction.set_state(
        state, {str(partition): offset for partition, offset in next_offsets.items()}
    )
    record_checkpoints(transaction, state.name, batch.messages)
    return True


def decode_text(messages: pl.DataFrame) -> pl.DataFrame:
    """Adds POSITION, `is_text` and CONTENT, which is null for a tombstone."""
    payloads = [value and _REGISTRY_HEADER.sub(b"", value) for value in messages["value"]]
    content = pl.Series(
        [None if value is None else value.decode(errors="backslashreplace") for value in payloads],
        dtype=pl.String,
    )
    return messages.with_columns(
        POSITION=pl.format("{}:{}", "partition", "offset"),
        CONTENT=content,
        is_text=pl.Series(payloads, dtype=pl.Binary) == content.cast(pl.Binary),
    )
