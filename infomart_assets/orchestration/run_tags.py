"""Tags a run with the days that it changed and restated, so that the UI can filter by them."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from itertools import groupby

import dagster as dg
import polars as pl
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.model.core.quality import RESTATEMENTS
from infomart_assets.model.iwd.facts import TASK_FACT
from resources.control import SQL
from resources.control_tables import CTL_AUDIT_LOG
from resources.history import ChangeCursor

CHANGED_DAYS_TAG = "infomart/changed-days"
RESTATED_TAG, RESTATED_DAYS_TAG = "infomart/restated", "infomart/restated-days"
_MAX_RANGES = 8
"""Keeps a tag readable, and within the size of a PostgreSQL index entry."""
_AUDIT = SQL[CTL_AUDIT_LOG].c


def tag_changed_days(
    context: dg.OpExecutionContext | dg.AssetExecutionContext,
    mart: Mart,
    previous_commit: int,
    events: Iterable[dg.AssetMaterialization],
) -> None:
    """Adds days to the run's tags. `events` are the run's changes after `previous_commit`."""
    finest_tables = (hierarchy.finest for hierarchy in list_hierarchies(mart.options))
    names = {table.name for table in (INTERACTION_FACT, *TASK_FACT.tables, *finest_tables)}
    changed_days = {
        date.fromisoformat(event.partition)
        for event in events
        if event.partition and event.asset_key.to_user_string() in names
    }
    restated_days = _read_restated_days(mart, context.run.run_id, previous_commit)
    if not (changed_days or restated_days):
        return
    # `context.run` lacks the tags that earlier steps have added.
    stored_tags = (context.instance.get_run_by_id(context.run.run_id) or context.run).tags
    tags = {RESTATED_TAG: "true"} if restated_days else {}
    for tag, days in ((CHANGED_DAYS_TAG, changed_days), (RESTATED_DAYS_TAG, restated_days)):
        if days:
            tags[tag] = format_days(days.union(_parse_days(stored_tags.get(tag, ""))))
    context.instance.add_run_tags(context.run.run_id, tags)


def _read_restated_days(mart: Mart, run_id: str, previous_commit: int) -> set[date]:
    snapshot, in_run = mart.lake.take_snapshot(), _AUDIT["DAGSTER_RUN_ID"] == run_id
    if not ChangeCursor(snapshot, previous_commit).read_windows([RESTATEMENTS], in_run):
        return set()
    query = sa.select(_AUDIT.AUDIT_KEY).where(in_run, _AUDIT["COMMIT_NUMBER"] > previous_commit)
    audit_keys = [key for (key,) in mart.control.fetch_rows(query)]
    rows = snapshot.scan(RESTATEMENTS).filter(pl.col("AUDIT_KEY").is_in(audit_keys))
    period_starts = rows.select(PERIOD_KEY).unique().collect().to_series()
    return {datetime.fromtimestamp(start, mart.zone).date() for start in period_starts}


def format_days(days: Iterable[date]) -> str:
    """Returns text such as `2026-03-02, 2026-03-05..2026-03-09`.

    The earliest ranges are joined, with the days between them, to leave at most _MAX_RANGES.
    """
    groups = groupby(enumerate(sorted(days)), lambda pair: pair[1].toordinal() - pair[0])
    ranges = [[day for _, day in group] for _, group in groups]
    if len(ranges) > _MAX_RANGES:
        ranges[: 1 - _MAX_RANGES] = [[ranges[0][0], ranges[-_MAX_RANGES][-1]]]
    return ", ".join(f"{part[0]}..{part[-1]}" if part[1:] else str(part[0]) for part in ranges)


def _parse_days(text: str) -> list[date]:
    days = []
    for part in filter(None, text.split(", ")):
        first, last = (date.fromisoformat(part.split("..")[index]) for index in (0, -1))
        days += [first + timedelta(offset) for offset in range((last - first).days + 1)]
    return days
