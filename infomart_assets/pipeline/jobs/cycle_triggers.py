"""Decides whether an ETL cycle under Dagster would have any work. It commits nothing."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC
from functools import partial
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from infomart_assets.aggregate.finality.finality import has_pending_periods
from infomart_assets.aggregate.raa import pending_work
from infomart_assets.aggregate.ucce import jobs as intervals
from infomart_assets.extract.idb.extraction import has_unread_rows, list_changed_sources
from infomart_assets.extract.load.watched_files import read_recorded_files
from infomart_assets.extract.load.watched_paths import (
    get_watches,
    has_same_config_error,
    list_changed_watches,
)
from infomart_assets.extract.ucce import extraction as hds
from infomart_assets.mart import OPTIONS_FILE, Mart
from infomart_assets.model.core import streams
from infomart_assets.model.iwd import stages as iwd
from infomart_assets.runtime import verified_ranges
from infomart_assets.runtime.applied_options import has_unapplied_options
from infomart_assets.runtime.future_rows import get_due_sources
from infomart_assets.runtime.job_run import AGGREGATE, EXTRACT, PUBLISH, TRANSFORM
from infomart_assets.runtime.source_registry import (
    CISCO_UCCE,
    IDB,
    Source,
    get_source_state,
    list_sites,
    list_sources,
)
from infomart_assets.runtime.watch_results import get_watch_result
from infomart_assets.runtime.watermarks import read_watermarks
from infomart_assets.serving.publish.publishing import is_behind
from infomart_assets.serving.status.summary import list_latest_jobs
from infomart_assets.transform.facts import repeat_contacts
from infomart_assets.transform.kafka.consumer import KAFKA
from infomart_assets.transform.kafka.polling import has_unread_messages
from resources.control import SQL
from resources.control_tables import CTL_ETL_HISTORY, CTL_PENDING
from resources.errors import MartError

_POLLS: dict[str, Callable[[Mart, Source], bool]] = {
    IDB: has_unread_rows,
    CISCO_UCCE: hds.has_unread_rows,
    KAFKA: has_unread_messages,
}
"""By kind of source, whether it has unread rows. A database of another kind is assumed to."""


def find_cycle_reason(mart: Mart, last_cycle_failed: bool = False) -> str | None:
    """Returns the first reason to run a cycle. Sources are polled last, since that is slowest."""
    if last_cycle_failed:
        if not (failed_jobs := _get_failed_jobs(mart)):
            return "a failure was resolved"
        # The poll detects when a source recovers. Any other failure may have left no pending work.
        if not (failed_jobs <= {EXTRACT, TRANSFORM} and _has_failed_source(mart)):
            return "a job failed"
    return next(_iter_reasons(mart), None)


def _get_failed_jobs(mart: Mart) -> set[str]:
    """Returns the jobs of the cycle whose latest run failed, under Dagster or outside it."""
    names = (EXTRACT, TRANSFORM, intervals.JOB, AGGREGATE, PUBLISH)
    return {job["name"] for job in list_latest_jobs(mart) if job["name"] in names and job["error"]}


def _has_failed_source(mart: Mart) -> bool:
    watch_results = (get_watch_result(mart, name) for name in get_watches(mart))
    return any(result and result.error for result in watch_results) or any(
        get_source_state(mart, source, "error") and not get_source_state(mart, source, "disabled")
        for source in list_sources(mart)
    )


def _iter_reasons(mart: Mart) -> Iterator[str]:
    if has_pending_work(mart) or intervals.has_work(mart) or get_due_sources(mart):
        yield "pending work"
    if repeat_contacts.has_unread_changes(mart):
        yield "changed interactions"
    if has_unapplied_options(mart):
        yield "changed options"
    yield from _iter_history_reasons(mart)
    if _has_unverified_rows(mart):
        yield "rows to verify"
    yield from (f"rows in {name}" for name in list_changed_watches(mart))
    yield from (f"{name} recovered" for name in _list_recovered_watches(mart))
    if is_behind(mart):
        yield "unpublished changes"
    yield from _iter_poll_reasons(mart)


def list_sources_with_new_rows(mart: Mart) -> list[str]:
    """A quicker poll, which ignores failures, Kafka, and an IDB's heartbeats and configuration."""
    names = list_changed_sources(mart)
    for site in list_sites(mart, (CISCO_UCCE,)):
        for member in site.active:
            with suppress(MartError):
                if hds.has_unread_rows(mart, member):
                    names.append(member.name)
    return names + list_changed_watches(mart)


def has_pending_work(mart: Mart) -> bool:
    """Ignores delayed levels, re-aggregation requests and the work of the iWD jobs' schedule."""
    stages = set(mart.control.read_frame(CTL_PENDING)["STAGE"])
    if not stages:
        return has_pending_periods(mart)
    entries = pending_work.list_entries(mart)
    stages -= {entry.stage for entry in entries}
    if mart.control.get_state(iwd.SERVERS):
        stages -= {iwd.LOADING, iwd.AGGREGATING}
    requests = {entry.work for entry in entries if entry.work.is_backfill}
    tasks = [task for task in pending_work.list_tasks(mart) if task.work not in requests]
    policy = pending_work.build_policy(mart.options, UTC)
    return bool(stages or policy.list_due_tasks(time.time(), tasks))


def _iter_history_reasons(mart: Mart) -> Iterator[str]:
    """Detects the changes that enqueue no work, such as a disabled source or an edited mapping."""
    history = SQL[CTL_ETL_HISTORY].c
    query = sa.select(history.JOB_NAME, sa.func.max(history.GMT_START_TIME))
    start_times = {
        name: start_time.replace(tzinfo=UTC).timestamp()
        for name, start_time in mart.control.fetch_rows(query.group_by(history.JOB_NAME))
    }
    extracted_at, transformed_at, aggregated_at = (
        start_times.get(name, 0) for name in (EXTRACT, TRANSFORM, AGGREGATE)
    )
    if not extracted_at <= transformed_at <= aggregated_at:
        yield "a job ran without the later stages"
    watches = get_watches(mart).values()
    if list_sources(mart) or watches or mart.options.list_sections(streams.CLUSTERS):
        names = (name for watch in watches for name in (watch.mapping, watch.names) if name)
        for path in (mart.home / OPTIONS_FILE, *map(Path, names)):
            with suppress(OSError):
                # Unlike st_mtime, st_ctime also changes when an older file is moved to `path`.
                if path.stat().st_ctime > extracted_at:
                    yield f"changed {path.name}"


def _has_unverified_rows(mart: Mart) -> bool:
    sites, watermarks = list_sites(mart), read_watermarks(mart.lake.take_snapshot())
    newest_watermark = verified_ranges.get_newest_watermark(sites, watermarks)
    return any(
        not verified_ranges.get_verified_range(mart.control, member).covers(
            verified_ranges.get_required_range(mart.options, watermarks[site.key], newest_watermark)
        )
        for site in sites
        for member in site.active
        if site.key in watermarks and not get_source_state(mart, member, "error")
    )


def _list_recovered_watches(mart: Mart) -> list[str]:
    """Returns the failed watches whose path is back or whose refused files are gone."""
    names = []
    for name, watch in get_watches(mart).items():
        result = get_watch_result(mart, name)
        if result and result.error and not has_same_config_error(mart, name, watch):
            recorded_files = read_recorded_files(mart.lake.take_snapshot(), name)
            refused_marks = set(recorded_files.filter(pl.col("REFUSAL").is_not_null())["MARK"])
            with suppress(MartError):
                if refused_marks.isdisjoint(watch.list_files()) or not result.is_reachable:
                    names.append(name)
    return names


def _iter_poll_reasons(mart: Mart) -> Iterator[str]:
    """A poll that contradicts the recorded error is a reason too: only a cycle updates that."""
    clusters = mart.options.list_sections(streams.CLUSTERS)
    sources = [
        source
        for source in list_sources(mart)
        if (source.name in clusters if source.kind == KAFKA else source.url)
        and source.name not in mart.control.get_state(iwd.SERVERS)
        and not get_source_state(mart, source, "disabled")
    ]
    get_error = partial(get_source_state, mart, state_name="error")
    # The timeouts of unreachable sources must not delay the rows of the others.
    for source in sorted(sources, key=lambda source: bool(get_error(source))):
        try:
            if source.kind not in _POLLS or _POLLS[source.kind](mart, source):
                yield f"rows in {source.name}"
        except MartError:
            if not get_error(source):
                yield f"{source.name} failed"
        else:
            if get_error(source):
                yield f"{source.name} recovered"
