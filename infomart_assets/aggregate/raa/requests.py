"""Re-aggregation requests: `-insertPendingAgg` and `-insertPendingAggRaw`."""

import re
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import polars as pl

from infomart_assets.aggregate.raa.pending_work import Work, format_window
from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import FLAVORS, LEVELS, SET_KEY, Hierarchy
from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies, list_hierarchies
from infomart_assets.model.aggregates.lookups import build_agr_set_rows
from infomart_assets.model.aggregates.retention import (
    LEVEL_NAMES,
    compute_retention_bounds,
    get_calendar,
)
from infomart_assets.model.core.dimensions import TENANT
from infomart_assets.model.core.facts import OPEN_END_TS, START_KEY
from infomart_assets.model.core.retention import PURGED_STATE
from resources.errors import MartError
from resources.transaction import Transaction
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_days_window

_FIRST_DAY, _LAST_DAY = date(1971, 1, 1), date(2036, 12, 31)
_FIRST_KEY = 31_536_000


class Request(NamedTuple):
    work: Work
    windows: dict[Hierarchy, Window]


def parse_date_request(mart: Mart, text: str) -> Request:
    if len(parts := text.split(":")) != 3:
        raise MartError("-insertPendingAgg takes SET:START:END or SET:DATES_FROM:FACT_TABLE.")
    selected, flavor = _resolve_set_name(mart, parts[0])
    if parts[1].upper() == "DATES_FROM":
        return Request(
            Work(is_backfill=True, flavor=flavor), _get_fact_windows(mart, parts[2], selected)
        )
    first, last = map(_parse_date, parts[1:])
    _check_order(first, last)
    zones = {hierarchy: get_calendar(mart.options, hierarchy).zone for hierarchy in selected}
    windows = {hierarchy: get_days_window(first, last, zone) for hierarchy, zone in zones.items()}
    return Request(Work(is_backfill=True, flavor=flavor), windows)


def parse_key_request(mart: Mart, text: str) -> Request:
    if len(parts := text.split(":")) != 4:
        raise MartError(
            "-insertPendingAggRaw takes TENANT:SET:STARTKEY:ENDKEY"
            " or TENANT:SET:DATES_FROM:FACT_TABLE."
        )
    selected, flavor = _resolve_set_key(mart, parts[1])
    work = Work(is_backfill=True, flavor=flavor, tenant=_parse_tenant(mart, parts[0]))
    if parts[2].upper() == "DATES_FROM":
        return Request(work, _get_fact_windows(mart, parts[3], selected))
    first, last = map(_parse_date_time_key, parts[2:])
    _check_order(first, last)
    return Request(work, dict.fromkeys(selected, Window(first, last + QUARTER_HOUR_SECONDS)))


def submit_request(mart: Mart, request: Request) -> list[str]:
    """Enqueues `request`, and returns messages that list the queued and the skipped ranges."""
    if not request.windows:
        return ["That table has no rows, so nothing is queued."]
    transaction = Transaction(mart.lake, JOB_NAME="infomart agg")
    purged = mart.control.get_state(PURGED_STATE)
    queued: dict[Window, list[str]] = {}
    skipped: dict[Window, list[str]] = {}
    for hierarchy, window in request.windows.items():
        transaction.enqueue_work(request.work.format_stage(hierarchy), [window])
        queued.setdefault(window, []).append(hierarchy.stage)
        bounds = compute_retention_bounds(hierarchy, get_calendar(mart.options, hierarchy), purged)[
            "SUBHR"
        ]
        if window.start < bounds.derivable_from:
            purged_window = window.intersect(Window(0, bounds.derivable_from))
            skipped.setdefault(purged_window, []).append(hierarchy.stage)
    transaction.commit()
    return [
        message.format(format_window(window, mart.zone), ", ".join(stages))
        for message, ranges in (
            ("Queued {} for {}.", queued),
            ("The facts from {} are purged, so that range is left alone in {}.", skipped),
        )
        for window, stages in ranges.items()
    ]


def _resolve_set_name(mart: Mart, name: str) -> tuple[list[Hierarchy], str | None]:
    active = {hierarchy.stage: hierarchy for hierarchy in list_enabled_hierarchies(mart.options)}
    if name.upper() == "ALLSETS":
        return list(active.values()), None
    parts = re.fullmatch(r"(?:H_)?(\w+)-(\w+)(?:\.(ONLINE|OFFLINE))?", name.upper())
    if not parts or f"H_{parts[1]}" not in active or parts[2] not in LEVEL_NAMES:
        raise MartError(
            f"There is no enabled set {name}. Specify ALLSETS or HIERARCHY-LEVEL[.Flavor]."
            f" Hierarchies: {', '.join(active)}."
            f" Levels: {', '.join(level.agr_set_name for level in LEVELS.values())}."
            f" Flavors: {', '.join(FLAVORS)}."
        )
    return _get_related_hierarchies(mart, active[f"H_{parts[1]}"]), parts[3] and parts[3].title()


def _get_related_hierarchies(mart: Mart, hierarchy: Hierarchy) -> list[Hierarchy]:
    """Returns `hierarchy` with its group or member hierarchies, which must stay consistent."""
    base = hierarchy.members or hierarchy
    return [
        other for other in list_enabled_hierarchies(mart.options) if base in (other, other.members)
    ]


def _resolve_set_key(mart: Mart, key: str) -> tuple[list[Hierarchy], str | None]:
    if key.upper() == "ALLSETS":
        return _resolve_set_name(mart, key)
    matches = build_agr_set_rows(list_hierarchies(mart.options)).filter(
        pl.col(SET_KEY).cast(pl.String) == key
    )
    if matches.is_empty():
        raise MartError(
            f"There is no set {key}. Specify ALLSETS or an AGR_SET_KEY, such as 111 for"
            ' H_AGENT-HOUR.Online. To list them: infomart sql "SELECT * FROM AGR_SET"'
        )
    return _resolve_set_name(mart, matches["AGR_SET_NAME"].item())


def _parse_tenant(mart: Mart, key: str) -> int | None:
    if key.upper() == "ALLTENANTS":
        return None
    tenant_keys = (
        mart.lake.take_snapshot().scan(TENANT).select(TENANT.key).collect().to_series().sort()
    )
    if key not in map(str, tenant_keys):
        choices = ", ".join(["ALLTENANTS", *map(str, tenant_keys)])
        raise MartError(f"There is no tenant {key}. Choose from {choices}.")
    return int(key)


def _get_fact_windows(mart: Mart, name: str, selected: list[Hierarchy]) -> dict[Hierarchy, Window]:
    facts = {table.name: table for table in mart.catalog.transformed if table.time == START_KEY}
    if name.upper() not in facts:
        raise MartError(f"There is no fact table {name}. Choose from {', '.join(facts)}.")
    extent = mart.lake.take_snapshot().get_extent(facts[name.upper()])
    return (
        dict.fromkeys(selected, Window(extent.start, extent.end - 1 + QUARTER_HOUR_SECONDS))
        if extent
        else {}
    )


def _parse_date(text: str) -> date:
    with suppress(ValueError):
        if (
            re.fullmatch(r"\d{4}-\d\d-\d\d", text)
            and _FIRST_DAY <= date.fromisoformat(text) <= _LAST_DAY
        ):
            return date.fromisoformat(text)
    raise MartError(f"{text} is not a date YYYY-MM-DD from {_FIRST_DAY} to {_LAST_DAY}.")


def _parse_date_time_key(text: str) -> int:
    if not re.fullmatch("[0-9]{1,10}", text) or not _FIRST_KEY <= int(text) <= OPEN_END_TS:
        raise MartError(
            f"{text} is not a DATE_TIME_KEY, which is epoch seconds"
            f" from {_FIRST_KEY} to {OPEN_END_TS}."
        )
    return int(text) // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS


def _check_order[T: (int, date)](first: T, last: T) -> None:
    if first > last:
        raise MartError(f"The range begins at {first}, after its end {last}. Swap the two values.")
