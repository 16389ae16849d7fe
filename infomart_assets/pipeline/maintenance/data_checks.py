"""Checks of the stored tables: keys, totals between levels, and mediation segment outcomes."""

from functools import partial

import polars as pl

from infomart_assets.aggregate.raa.imported_rows import scan_imported_rows
from infomart_assets.aggregate.raa.pending_work import Work
from infomart_assets.model.aggregates.declaration import LEVELS, PERIOD_KEY, Hierarchy
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.aggregates.queue import OUTCOMES
from infomart_assets.model.aggregates.retention import get_calendar
from infomart_assets.model.catalog.catalog import build_catalog
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.check import Check
from infomart_assets.model.core.imported_history import get_retained_window
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.pipeline.maintenance import interval_checks as intervals
from infomart_assets.pipeline.maintenance import iwd_checks as tasks
from infomart_assets.runtime.imported_history import read_history
from resources.lake import Snapshot
from resources.options import Options
from resources.table import Table
from resources.windows import Window


def list_checks(options: Options) -> list[Check]:
    tables, checks = build_catalog(options), []
    for table in (*tables.transformed, *tables.aggregated, *tables.intervals):
        find_duplicates = partial(_check_unique_keys, table)
        checks.append(Check(table, "unique_key", "No two rows share a key.", find_duplicates))
        if table in tables.transformed and any(column.references for column in table.columns):
            find_dangling = partial(_check_foreign_keys, table, tables.tables)
            checks.append(Check(table, "dimension_keys", "Every key finds its row.", find_dangling))
    for hierarchy in list_hierarchies(options):
        calendar = get_calendar(options, hierarchy)
        for name, table in hierarchy.tables.items():
            if (finer := LEVELS[name].built_from) in hierarchy.tables:
                find_differences = partial(
                    _check_level_totals, calendar, hierarchy, name, str(finer)
                )
                description = f"Each period's measures are those of its {finer} rows together."
                checks.append(Check(table, "totals", description, find_differences))
            if {"ENTERED", *OUTCOMES} <= set(table.schema):
                description = (
                    f"In every row, ENTERED = {' + '.join(OUTCOMES)}; so too for consults."
                )
                find_mismatches = partial(_check_outcome_sums, calendar, hierarchy, name)
                checks.append(Check(table, "entered", description, find_mismatches))
    return [*checks, *intervals.list_checks(options), *tasks.list_checks(options)]


def _check_outcome_sums(
    calendar: Calendar, hierarchy: Hierarchy, level: str, snapshot: Snapshot, window: Window
) -> list[str]:
    """Skips the periods with imported aggregates, which may lack some of the outcomes."""
    table, period = hierarchy.tables[level], LEVELS[level].period
    retained = get_retained_window(read_history(snapshot), hierarchy.stage)
    skipped = calendar.align_to_periods(retained, period) if retained.seconds else retained
    consults = (f"CONSULT_{name.rstrip('_')}" for name in ("ENTERED", *OUTCOMES))
    unequal = (
        (pl.col(entered) != pl.sum_horizontal(outcomes)).sum()
        for entered, *outcomes in (("ENTERED", *OUTCOMES), consults)
        if entered in table.schema
    )
    counts = (
        snapshot.scan(table, calendar.align_to_periods(window, period))
        .filter(~skipped.contains_time(PERIOD_KEY))
        .select(unequal)
        .collect()
    )
    return [
        f"{name} is not the sum of its outcomes in {rows:,} rows"
        for name, rows in counts.row(0, named=True).items()
        if rows
    ]


def _check_unique_keys(table: Table, snapshot: Snapshot, window: Window) -> list[str]:
    duplicate_count = 0
    # In chunks, so that checking a backfill of years needs the memory of only one chunk.
    while window.seconds > 0:
        chunk = snapshot.get_first_chunk(table, window, 2_000_000)
        duplicates = pl.len() - pl.struct(table.key).n_unique()
        duplicate_count += snapshot.scan(table, chunk).select(duplicates).collect().item()
        window = Window(chunk.end, window.end)
    return [f"{duplicate_count:,} rows repeat a key"] if duplicate_count else []


def _check_foreign_keys(
    table: Table, tables: dict[str, Table], snapshot: Snapshot, window: Window
) -> list[str]:
    violations = []
    for column in table.columns:
        if column.references:
            dimension = tables[column.references]
            used_keys = snapshot.scan(table, window).select(key=column.name).unique().drop_nulls()
            dimension_keys = snapshot.scan(dimension).select(key=dimension.key[0])
            if len(missing := used_keys.join(dimension_keys, "key", "anti").collect()):
                violations.append(f"{column.name} {missing['key'][0]} is not in {dimension.name}")
    return violations


def _check_level_totals(
    calendar: Calendar,
    hierarchy: Hierarchy,
    level: str,
    finer: str,
    snapshot: Snapshot,
    window: Window,
) -> list[str]:
    period = LEVELS[level].period
    purged = snapshot.lake.control.get_state(PURGED_STATE)
    unpurged_from = max(purged.get(hierarchy.tables[name].name, 0) for name in (level, finer))
    if unpurged_from > calendar.align_to_periods(window, period).start:
        window = Window(
            calendar.align_to_periods(Window(unpurged_from - 1, unpurged_from), period).end,
            window.end,
        )
    if window.seconds <= 0:
        return []
    aligned = calendar.align_to_periods(window, period)
    kinds = (Work(level), Work(level, is_backfill=True))
    delayed = [
        entry for work in kinds for entry in snapshot.get_pending_work(work.format_stage(hierarchy))
    ]
    is_pending = [
        calendar.align_to_periods(entry.window, period).contains_time("period") for entry in delayed
    ]
    periods = (
        calendar.get_periods(aligned).lazy().select(PERIOD_KEY, period=f"DATE_TIME_{period}_KEY")
    )
    totals = [measure.roll_up_expression for measure in hierarchy.measures]
    stored, finer_rows = (snapshot.scan(hierarchy.tables[name], aligned) for name in (level, finer))
    imported = scan_imported_rows(snapshot, hierarchy, level, aligned)
    actual, expected = (
        rows.join(periods, PERIOD_KEY)
        .filter(~pl.any_horizontal(False, *is_pending))
        .group_by("period")
        .agg(totals)
        .sort("period")
        .collect()
        for rows in (stored, pl.concat([finer_rows, imported], how="diagonal"))
    )
    if not actual["period"].equals(expected["period"]):
        return [f"its periods are not those of {finer}"]
    return [
        f"{name} differs from {finer}"
        for name in actual.columns
        if not actual[name].equals(expected[name])
    ]
