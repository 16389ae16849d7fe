"""Summarises a mart's contents, freshness and pending work."""

from contextlib import suppress
from typing import Any

import polars as pl
import sqlalchemy as sa

from infomart_assets.aggregate.finality.finality import get_stale_interval_windows
from infomart_assets.aggregate.ucce import jobs as intervals
from infomart_assets.extract.load.watched_files import read_recorded_files
from infomart_assets.extract.load.watched_paths import get_watches
from infomart_assets.mart import Mart
from infomart_assets.model.catalog.transform_stages import UNTIMED_WINDOW
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.model.core.gidb import STG_REJECTS
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.quality import DISCARDS, GAPS, PROVISIONAL, WAITING
from infomart_assets.model.formats.registry import FORMATS
from infomart_assets.runtime.applied_options import has_unapplied_options, scan_finality
from infomart_assets.runtime.extents import get_past_extent
from infomart_assets.runtime.source_registry import get_source_state
from infomart_assets.serving.publish.publishing import is_behind
from infomart_assets.serving.status.health import SourceHealth, format_timestamp, get_source_health
from infomart_assets.serving.status.ingest_totals import HISTORY, read_ingest_totals
from infomart_assets.serving.status.source_probes import probe_sources
from infomart_assets.serving.status.unmatched_options import list_unmatched_options
from resources.control import SQL
from resources.control_tables import CTL_ETL_HISTORY, CTL_PENDING
from resources.errors import MartError
from resources.transaction import Transaction
from resources.windows import Window, merge_windows


def get_status(mart: Mart) -> dict[str, Any]:
    snapshot = mart.lake.take_snapshot()
    rejects = (
        snapshot.scan(STG_REJECTS)
        .group_by(SOURCE, "RULE")
        .len("rows")
        .sort(SOURCE, "RULE")
        .collect()
    )
    extent = get_past_extent(snapshot, INTERACTION_FACT)
    days = extent.list_local_days(mart.zone) if extent else []
    gaps = snapshot.scan(GAPS).sort("START_TS").drop(SOURCE).collect()
    provisional = (
        scan_finality(mart, snapshot).filter(STATUS=PROVISIONAL).sort("START_TS").collect()
    )
    return {
        "home": str(mart.home),
        "time_zone": mart.zone.key,
        "interactions": snapshot.count_rows(INTERACTION_FACT),
        "first_day": str(days[0]) if days else None,
        "last_day": str(days[-1]) if days else None,
        "sources": [
            _describe_source(mart, health, rejects.filter(pl.col(SOURCE) == health.source.key))
            for health in probe_sources(mart, get_source_health(mart))
        ],
        "gaps": [
            {
                "source": name,
                "from": format_timestamp(start),
                "to": format_timestamp(end),
                "reason": reason,
            }
            for name, start, end, reason in gaps.rows()
        ],
        "provisional_from": format_timestamp(min(provisional["START_TS"], default=None)),
        "provisional_because": next(iter(provisional["REASON"]), None),
        "links_waiting": snapshot.count_rows(WAITING),
        "discards": snapshot.count_rows(DISCARDS),
        "pending": _list_pending_work(mart),
        "unapplied_options": has_unapplied_options(mart),
        "unmatched_options": list_unmatched_options(mart),
        "rejects": rejects["rows"].sum(),
        "jobs": list_latest_jobs(mart),
    }


def _list_watches_with_unread_files(mart: Mart) -> list[str]:
    """Returns the watched directories that hold a new file, or one that is not yet stable."""
    names = []
    for name, watch in get_watches(mart).items():
        # A growing log always has newer lines, and listing a bucket is too slow for this.
        if not FORMATS[watch.kind].is_appended and "://" not in watch.path:
            with suppress(MartError, OSError):
                file_count = sum(path.stat().st_size > 0 for path in watch.list_paths())
                read_marks = set(read_recorded_files(mart.lake.take_snapshot(), name)["MARK"])
                if len(read_marks.intersection(watch.list_files())) < file_count:
                    names.append(name)
    return names


def is_up_to_date(mart: Mart) -> bool:
    """Whether every stage has processed all its input."""
    return not (_list_pending_work(mart) or has_unapplied_options(mart) or is_behind(mart))


def _describe_source(mart: Mart, health: SourceHealth, rejects: pl.DataFrame) -> dict[str, Any]:
    source = health.source
    totals = read_ingest_totals(mart.control, HISTORY[SOURCE] == source.key)
    return {
        "name": source.name,
        "kind": source.kind,
        "url": source.url,
        "ha_set": source.ha_set,
        "state": health.state,
        "reported_until": format_timestamp(health.watermark),
        "error": health.error,
        "skipped_tables": get_source_state(mart, source, "skipped") or [],
        "unknown_codes": get_source_state(mart, source, "unknown-codes") or {},
        "latest_data": format_timestamp(source.latest_data_ts),
        "last_taken_in": format_timestamp(totals.last_ingest_ts),
        "rows": totals.row_counts,
        "rejects": dict(zip(rejects["RULE"], rejects["rows"], strict=True)),
        "not_available": source.unavailable.split(",") if source.unavailable else [],
    }


def _list_pending_work(mart: Mart) -> list[dict[str, Any]]:
    by_stage = (
        mart.control.read_frame(CTL_PENDING).sort("STAGE").partition_by("STAGE", as_dict=True)
    )
    pending: list[dict[str, Any]] = [
        {
            "stage": stage,
            "from": format_timestamp(start),
            "to": format_timestamp(end if end > UNTIMED_WINDOW.end else None),
        }
        for (stage,), rows in by_stage.items()
        for start, end in merge_windows(map(Window, rows["START_TS"], rows["END_TS"], strict=True))
    ]
    if intervals.has_work(mart) and get_stale_interval_windows(mart, Transaction(mart.lake)):
        pending.append({"stage": intervals.JOB, "from": None, "to": None})
    for name in _list_watches_with_unread_files(mart):
        pending.append({"stage": f"new files of {name}", "from": None, "to": None})
    return pending


def list_latest_jobs(mart: Mart) -> list[dict[str, Any]]:
    runs = SQL[CTL_ETL_HISTORY].c
    latest = sa.select(runs.JOB_NAME, sa.func.max(runs.GMT_START_TIME)).group_by(runs.JOB_NAME)
    query = (
        sa.select(runs.JOB_NAME, runs.STATUS, runs.CREATED_TS, runs.ERROR)
        .where(sa.tuple_(runs.JOB_NAME, runs.GMT_START_TIME).in_(latest))
        .order_by(runs.GMT_START_TIME)
    )
    return [
        {"name": name, "status": outcome, "ended": format_timestamp(ended), "error": error}
        for name, outcome, ended, error in mart.control.fetch_rows(query)
    ]
