"""Detects unreachable and silent sources, and sends their state changes as alerts."""

import time
from datetime import UTC, datetime
from typing import Any, NamedTuple

from infomart_assets.extract.load.watched_paths import get_watches
from infomart_assets.mart import Mart
from infomart_assets.model.core import streams
from infomart_assets.model.core.quality import DELAYED_THRESHOLD, STUCK_THRESHOLD
from infomart_assets.model.iwd.stages import SERVERS
from infomart_assets.model.reports.channels import DEFAULT_CHANNEL
from infomart_assets.runtime.source_registry import (
    SITE_KINDS,
    SOURCE_STATE,
    Site,
    Source,
    get_source_state,
    list_sites,
    list_sources,
)
from infomart_assets.runtime.watch_results import get_watch_result
from infomart_assets.runtime.watermarks import read_watermarks
from infomart_assets.serving.delivery.destinations import list_destinations
from infomart_assets.serving.delivery.dispatch import deliver_pending
from infomart_assets.serving.delivery.history import enqueue_message
from infomart_assets.serving.delivery.message import Message, build_page_url
from resources.control import lock_counters, read_state, write_state
from resources.state import StateKey

HEALTHY, DELAYED, STUCK, DISABLED = "healthy", "delayed", "stuck", "disabled"
UNREACHABLE, DEGRADED = "unreachable", "degraded"
"""The last read failed entirely, or in part: for one HA member, or for one watched file."""
_UNREGISTERED_KEY = -1
"""Stands in for the key of a watched path that has not delivered a record."""


class SourceHealth(NamedTuple):
    source: Source
    state: str | None
    """None for a source that no cycle reads, such as files loaded by hand."""
    watermark: int | None = None
    error: str | None = None


class FeedHealth(NamedTuple):
    """The subject of an alert: an HA set, or any other source that cycles read."""

    name: str
    state: str
    watermark: int | None
    error: str | None
    alert_key: StateKey[str | None]
    """The entry of CTL_STATE that holds the last state posted."""

    @property
    def summary(self) -> dict[str, Any]:
        until = format_timestamp(self.watermark)
        detail = self.error or (
            f"it has reported up to {until}." if until else "it has reported nothing yet."
        )
        return {
            "source": self.name,
            "state": self.state,
            "reported_until": until,
            "error": self.error,
            "text": f"Source {self.name} is {self.state}: {detail}",
        }


def format_timestamp(ts: int | None) -> str | None:
    return datetime.fromtimestamp(ts, UTC).isoformat() if ts else None


def get_source_health(mart: Mart) -> list[SourceHealth]:
    """Returns the state of every source, as of its last read."""
    site_watermarks = read_watermarks(mart.lake.take_snapshot())
    member_sites = {
        member.key: site for site in list_sites(mart, SITE_KINDS) for member in site.members
    }
    watched_paths, all_sources = get_watches(mart), list_sources(mart)
    registered_names = {source.name for source in all_sources}
    all_sources += [
        Source(_UNREGISTERED_KEY, name, watch.kind)
        for name, watch in watched_paths.items()
        if name not in registered_names
    ]
    polled_names = {
        *mart.control.get_state(SERVERS),
        *mart.options.list_sections(streams.CLUSTERS),
    }
    healths = []
    for source in all_sources:
        state, watermark, error = None, None, get_source_state(mart, source, "error")
        if site := member_sites.get(source.key):
            watermark = site_watermarks.get(site.key)
            state = UNREACHABLE if error else classify_silence(mart, watermark)
        elif source.name in polled_names:
            state = UNREACHABLE if error else HEALTHY
        elif source.name in watched_paths and (result := get_watch_result(mart, source.name)):
            error = result.error
            state = UNREACHABLE if not result.is_reachable else DEGRADED if error else HEALTHY
        if get_source_state(mart, source, "disabled"):
            state = DISABLED
        healths.append(SourceHealth(source, state, watermark, error))
    return healths


def classify_silence(mart: Mart, watermark: int | None) -> str:
    if watermark is None:
        return DELAYED
    silence_seconds = time.time() - watermark
    if silence_seconds >= mart.options.get(STUCK_THRESHOLD):
        return STUCK
    return DELAYED if silence_seconds >= mart.options.get(DELAYED_THRESHOLD) else HEALTHY


def get_feed_health(mart: Mart) -> list[FeedHealth]:
    """Returns the state of each site, and of each other source that cycles read."""
    by_name = {health.source.name: health for health in get_source_health(mart)}
    feeds = [
        _combine_members(site, [by_name.pop(member.name) for member in site.members])
        for site in list_sites(mart, SITE_KINDS)
    ]
    return feeds + [
        FeedHealth(
            name,
            state,
            source.latest_data_ts,
            error,
            SOURCE_STATE.format("alerted", f"source-{name}"),
        )
        for name, (source, state, _, error) in by_name.items()
        if state
    ]


def _combine_members(site: Site, members: list[SourceHealth]) -> FeedHealth:
    errors = [member.error or "" for member in members if member.state == UNREACHABLE]
    # The members that answer share one watermark, and so one state.
    states = {member.state for member in members if member.state} - {UNREACHABLE, DISABLED}
    state = min(states, default=UNREACHABLE if errors else DISABLED)
    if errors and state == HEALTHY:
        state = DEGRADED
    error = " ".join(errors) or None
    return FeedHealth(
        site.name, state, members[0].watermark, error, SOURCE_STATE.format("alerted", site.key)
    )


def send_alerts(mart: Mart) -> None:
    """Enqueues each state change for the default channel, then delivers every due message."""
    destinations = list_destinations(mart.options, [DEFAULT_CHANNEL])
    for feed in get_feed_health(mart) if destinations else ():
        if feed.state in (DISABLED, mart.control.get_state(feed.alert_key) or HEALTHY):
            continue
        link, summary = build_page_url(mart.options, "/alerts"), feed.summary
        message = Message("source", f"source {feed.name}", summary["text"], {}, link, summary)
        with mart.control.begin() as connection:
            lock_counters(connection)
            if read_state(connection, feed.alert_key) != feed.state:
                write_state(connection, feed.alert_key, feed.state, commit=0)
                enqueue_message(connection, message, destinations)
    deliver_pending(mart)
