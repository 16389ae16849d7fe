"""Selects the sources of a mart that are read live, and the feed type of each."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

from infomart_assets.extract.load import watched_paths
from infomart_assets.extract.load.watched_paths import Watch
from infomart_assets.mart import Mart
from infomart_assets.model.core import streams
from infomart_assets.model.core.idb_namespace import Namespace
from infomart_assets.model.ucce.realtime_options import SOURCE_ZONE
from infomart_assets.runtime import source_registry
from infomart_assets.runtime.source_registry import IDB, SITE_KINDS, Source
from infomart_assets.serving.realtime.feeds.feed import Feed, FeedWorker
from infomart_assets.serving.realtime.feeds.idb import IdbFeed
from infomart_assets.serving.realtime.feeds.queue_log import QueueLogFeed
from infomart_assets.serving.realtime.feeds.topics import StreamRecords, TopicFeed
from infomart_assets.serving.realtime.in_memory_transaction import (
    FIRST_PROVISIONAL_KEY,
    InMemoryTransaction,
)
from infomart_assets.transform.kafka.consumer import KAFKA

_IDS_PER_LOG = 1_000_000


def _is_appended_log(watch: Watch) -> bool:
    """False for a bucket, and for a directory of exports of the log's table."""
    is_local = watch.kind == "asterisk" and "://" not in watch.path
    return is_local and not any(
        {".csv", ".xlsx"} & set(path.suffixes) for path in watch.list_paths()
    )


@dataclass(frozen=True)
class FeedPlan:
    """The live feed configuration. The day is replayed when it differs from the mart's."""

    options: dict[str, dict[str, str]]
    idbs: tuple[Source, ...]
    logs: tuple[tuple[Source, Watch], ...]
    clusters: tuple[Source, ...]
    files: tuple[int, ...]
    """The keys of the sources that only the mart's cycle reads."""
    zones: dict[int, ZoneInfo]
    """By source key."""
    namespaces: dict[int, Namespace]
    """The IDBs' namespaces, by source key."""

    @classmethod
    def from_mart(cls, mart: Mart) -> FeedPlan:
        options = mart.options
        registered = {
            source.name: Source(source.key, source.name, source.kind)
            for source in source_registry.list_sources(mart)
        }
        idbs = tuple(
            Source(source.key, source.name, IDB, source.url, source.ha_set)
            for site in source_registry.list_sites(mart)
            for source in site.active
        )
        # A source that no cycle has seen yet has no key.
        logs = tuple(
            (registered.get(name, Source(-index, name, watch.kind)), watch)
            for index, (name, watch) in enumerate(watched_paths.get_watches(mart).items(), 1)
            if _is_appended_log(watch)
        )
        clusters = tuple(
            registered.get(name, Source(0, name, KAFKA))
            for name in options.list_sections(streams.CLUSTERS)
            if streams.get_topic_streams(options, name)
        )
        files = [
            source for source in registered.values() if source.kind not in (*SITE_KINDS, KAFKA)
        ]
        files = [source for source in files if source not in dict(logs)]
        log_zones = {source.key: ZoneInfo(watch.zone) for source, watch in logs if watch.zone}
        zones = {
            source.key: options.get(SOURCE_ZONE, name=source.ha_set or source.name)
            or log_zones.get(source.key, mart.zone)
            for source in (*idbs, *dict(logs), *files)
        }
        namespaces = {idb.key: source_registry.get_namespace(mart.control, idb.key) for idb in idbs}
        file_keys = tuple(source.key for source in files)
        return cls(options.configured, idbs, logs, clusters, file_keys, zones, namespaces)

    def open_feeds(self, mart: Mart, start: int) -> list[FeedWorker]:
        feeds: dict[Source, Feed] = {source: IdbFeed(mart, source, start) for source in self.idbs}
        for index, (source, watch) in enumerate(self.logs, 1):
            transaction = InMemoryTransaction(
                mart.lake, FIRST_PROVISIONAL_KEY + index * _IDS_PER_LOG
            )
            feeds[source] = QueueLogFeed(mart, source, watch, start, transaction)
        feeds |= {source: TopicFeed(mart, source) for source in self.clusters}
        return [FeedWorker(source, feed, start) for source, feed in feeds.items()]

    def load_stream_records(self, mart: Mart, start: int) -> dict[str, StreamRecords]:
        """Must be called after the feeds have read their offsets, so that no record is missed."""
        tables = {
            stream.table.name: stream.table
            for source in self.clusters
            for stream in streams.get_topic_streams(mart.options, source.name).values()
        }
        return {name: StreamRecords(mart, table, start) for name, table in tables.items()}
