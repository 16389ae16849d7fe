"""Compares a cluster's offsets with the consumed ones, without reading a message."""

from infomart_assets.mart import Mart
from infomart_assets.model.core import streams
from infomart_assets.runtime.source_registry import Source
from infomart_assets.transform.kafka.consumer import get_client_settings, get_offsets_state
from resources.kafka import Cluster


def has_unread_messages(mart: Mart, source: Source) -> bool:
    settings = get_client_settings(mart, source.name)
    with Cluster(source.name, settings, mart.options.get(streams.TIMEOUT, source.name)) as cluster:
        for topic, stream in streams.get_topic_streams(mart.options, source.name).items():
            next_offsets = mart.control.get_state(get_offsets_state(source, topic, stream))
            if any(
                next_offsets.get(str(partition), offsets.start) != offsets.end
                for partition, offsets in cluster.get_offset_ranges(topic).items()
            ):
                return True
    return False
