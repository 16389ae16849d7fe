"""Each source as an external asset, upstream of the tables that hold its rows."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import dagster as dg

from infomart_assets.extract.load.watched_paths import get_watches
from infomart_assets.mart import Mart
from infomart_assets.model.core import gidb, streams
from infomart_assets.model.core.idb_tables import IDB_TABLES
from infomart_assets.model.core.quality import DELAYED_THRESHOLD
from infomart_assets.model.formats.registry import FORMATS
from infomart_assets.model.iwd.fields import EVENTS, SOURCE_KINDS
from infomart_assets.model.ucce import site_tables
from infomart_assets.runtime.source_registry import (
    CISCO_UCCE,
    IDB,
    SITE_KINDS,
    list_sites,
    list_sources,
)
from infomart_assets.transform.kafka.consumer import KAFKA
from resources.table import Table

GROUP = "sources"
_CONVERTED_TABLES = (
    *(gidb.G_CALL, gidb.G_PARTY, gidb.G_PARTY_HISTORY, gidb.G_USERDATA_HISTORY),
    *(gidb.G_LOGIN_SESSION, gidb.GX_SESSION_ENDPOINT),
    *(gidb.G_AGENT_STATE_HISTORY, gidb.G_AGENT_STATE_RC, gidb.GC_AGENT, gidb.GC_ENDPOINT),
)
"""The GIDB tables to which the records of call files and of Cisco databases are converted."""


class SourceAsset(NamedTuple):
    source_name: str
    kind: str
    table_names: tuple[str, ...]
    """The tables that hold its rows."""
    is_polled: bool
    """False for files that only a command loads."""
    max_silence_seconds: int | None = None
    """Only a source that reports continuously has one."""
    topic: str | None = None

    @property
    def key(self) -> dg.AssetKey:
        # The key becomes part of its checks' op outputs, whose names must be ASCII.
        name = re.sub(r"[^\x00-\x7f]", lambda match: f"_{ord(match[0]):x}_", self.source_name)
        return dg.AssetKey(["source", name, *filter(None, [self.topic])])


def list_source_assets(mart: Mart) -> list[SourceAsset]:
    """Includes the watched paths and the topics that no cycle has read yet."""
    active_names = {member.name for site in list_sites(mart, SITE_KINDS) for member in site.active}
    watches, sources = get_watches(mart), list_sources(mart)
    database_names = {source.name for source in sources if source.url}
    kinds = {name: watch.kind for name, watch in watches.items()}
    kinds |= {source.name: source.kind for source in sources if source.kind != KAFKA}
    assets = [
        SourceAsset(
            name,
            kind,
            tuple(table.name for table in _list_source_tables(kind)),
            is_polled=name in watches or name in database_names,
            max_silence_seconds=(
                mart.options.get(DELAYED_THRESHOLD) if name in active_names else None
            ),
        )
        for name, kind in sorted(kinds.items())
    ]
    return assets + [
        SourceAsset(cluster, KAFKA, (stream.table.name,), is_polled=True, topic=topic)
        for cluster in mart.options.list_sections(streams.CLUSTERS)
        for topic, stream in streams.get_topic_streams(mart.options, cluster).items()
    ]


def _list_source_tables(kind: str) -> Iterator[Table]:
    if kind in FORMATS:
        yield from FORMATS[kind].tables
    if kind == CISCO_UCCE:
        yield from site_tables.TABLES
    if kind in SOURCE_KINDS:
        yield EVENTS
    else:
        yield from IDB_TABLES if kind == IDB else _CONVERTED_TABLES


def build_source_spec(asset: SourceAsset) -> dg.AssetSpec:
    subject = f"The topic {asset.topic} of" if asset.topic else "The source"
    reader = "the jobs that poll it" if asset.is_polled else "`infomart load`"
    silence_seconds = asset.max_silence_seconds
    return dg.AssetSpec(
        asset.key,
        description=f"{subject} {asset.source_name}, of the kind `{asset.kind}`.\n\n"
        f"Kept current by {reader}. The sensor `source_health` observes and checks it.",
        group_name=GROUP,
        kinds={asset.kind},
        freshness_policy=(
            dg.FreshnessPolicy.time_window(timedelta(seconds=silence_seconds))
            if silence_seconds
            else None
        ),
    )
