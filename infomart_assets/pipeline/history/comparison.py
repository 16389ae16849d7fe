"""Compares the imported history with the Info Mart's tables."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies
from infomart_assets.model.core.imported_history import Cutover, ImportedHistory, is_imported
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.pipeline.history.aggregates import PERIOD_END, LegacyAggregates
from infomart_assets.pipeline.history.legacy_mart import ROW_COUNT
from infomart_assets.pipeline.history.survey import Survey
from resources.lake import Snapshot
from resources.table import Table
from resources.windows import ALL_TIME, Window


class RowCounts(NamedTuple):
    table: Table
    old_count: int
    imported_count: int


class Difference(NamedTuple):
    """Of one measure, in the first period in which it differs."""

    measure: str
    period_start: int
    old_value: int
    value: int


class LevelComparison(NamedTuple):
    aggregates: LegacyAggregates
    level: str
    period_count: int
    differing_period_count: int
    differences: list[Difference]


def compare_facts(survey: Survey, history: ImportedHistory) -> Iterator[RowCounts]:
    snapshot = survey.mart.lake.take_snapshot()
    purged = survey.mart.control.get_state(PURGED_STATE)
    for name, facts in survey.facts.items():
        if edges := history["cutovers"].get(facts.root.name):
            window = Window(purged.get(name, 0), ALL_TIME.end)
            old_counts = facts.count_rows(Cutover(*edges)).filter(window.contains_time("time"))
            rows = snapshot.scan(facts.table, window).filter(is_imported(facts.table))
            count = rows.select(pl.len()).collect().item()
            yield RowCounts(facts.table, int(old_counts[ROW_COUNT].sum()), count)


def compare_aggregates(survey: Survey, history: ImportedHistory) -> Iterator[LevelComparison]:
    """Compares each period's totals, at every level that both marts store."""
    snapshot, enabled = (
        survey.mart.lake.take_snapshot(),
        list_enabled_hierarchies(survey.mart.options),
    )
    for aggregates in survey.aggregates:
        hierarchy = aggregates.hierarchy
        if hierarchy in enabled and (edges := history["aggregate_windows"].get(hierarchy.stage)):
            end = _find_first_later_period(snapshot, aggregates, edges[1])
            for level in (level for level in aggregates.totals if level in hierarchy.tables):
                yield _compare_level(snapshot, aggregates, level, Window(0, edges[1]), end)


def _find_first_later_period(snapshot: Snapshot, aggregates: LegacyAggregates, cutover: int) -> int:
    """A period that ends after this one starts holds more than the import, in one of the marts."""
    later = Window(cutover, ALL_TIME.end)
    is_later = (pl.col(PERIOD_END) > cutover) & (cutover < aggregates.extent.end)
    starts = pl.concat(
        rows.select(PERIOD_KEY)
        for rows in (
            snapshot.scan(aggregates.hierarchy.finest, later),
            aggregates.periods.lazy().filter(is_later),
        )
    )
    return int(starts.min().collect().item() or ALL_TIME.end)


def _compare_level(
    snapshot: Snapshot, aggregates: LegacyAggregates, level: str, window: Window, max_end: int
) -> LevelComparison:
    table, measures = aggregates.hierarchy.tables[level], aggregates.measures
    purged_before = snapshot.lake.control.get_state(PURGED_STATE).get(table.name, 0)
    old_totals = aggregates.totals[level].filter(
        window.contains_time(PERIOD_KEY),
        pl.col(PERIOD_KEY) >= purged_before,
        pl.col(PERIOD_END) <= max_end,
    )
    totals = (
        snapshot.scan(table, window)
        .group_by(PERIOD_KEY)
        .agg(measure.roll_up_expression for measure in measures)
        .collect(engine="streaming")
    )
    totals = (
        old_totals.select(PERIOD_KEY)
        .join(totals, PERIOD_KEY, "left", maintain_order="left")
        .fill_null(0)
    )
    differences, is_differing = [], pl.repeat(False, totals.height, eager=True)
    for name in (measure.name for measure in measures):
        is_unequal = old_totals[name] != totals[name]
        if is_unequal.any():
            index = is_unequal.arg_true()[0]
            differences.append(
                Difference(
                    name, totals[PERIOD_KEY][index], old_totals[name][index], totals[name][index]
                )
            )
            is_differing |= is_unequal
    return LevelComparison(aggregates, level, totals.height, int(is_differing.sum()), differences)
