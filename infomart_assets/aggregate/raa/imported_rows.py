"""Imported aggregates, which each level adds to the rows that it derives."""

from collections.abc import Iterator

import polars as pl

from infomart_assets.aggregate.raa.compute import Facts, Periods
from infomart_assets.model.aggregates.declaration import LEVELS, PERIOD_KEY, Hierarchy
from infomart_assets.model.aggregates.imported import LEVEL_INDEX, get_imported_table
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.model.core.imported_history import (
    LEVEL_WINDOWS_STATE,
    Cutover,
    ImportedHistory,
    get_retained_window,
    is_imported,
)
from infomart_assets.runtime.imported_history import select_other_sources
from resources.lake import Snapshot
from resources.windows import DAY, Window

_INTERACTION_ID = "INTERACTION_ID"
_HALF_HOUR = 1800


def scan_imported_rows(
    snapshot: Snapshot, hierarchy: Hierarchy, level: str, window: Window
) -> pl.LazyFrame:
    """Reads no file outside the periods that have imported rows of `level`."""
    level_windows = snapshot.lake.control.get_state(LEVEL_WINDOWS_STATE.format(hierarchy.stage))
    window = window.intersect(Window(*level_windows.get(level, (0, 0))))
    if window.seconds <= 0:
        return get_imported_table(hierarchy).create_empty().lazy()
    rows = snapshot.scan(get_imported_table(hierarchy), window)
    return rows.filter(pl.col(LEVEL_INDEX) == list(LEVELS).index(level))


def iter_retained_totals(
    snapshot: Snapshot,
    history: ImportedHistory,
    hierarchy: Hierarchy,
    facts: Facts,
    periods: Periods,
) -> Iterator[pl.DataFrame]:
    """Yields the totals of `facts`, without those that the imported aggregates already count."""
    retained = get_retained_window(history, hierarchy.stage)
    is_retained = retained.contains_time(PERIOD_KEY)
    if not retained.covers(periods.window):
        yield hierarchy.finest.conform(facts.compute_totals(hierarchy, periods)).filter(
            ~is_retained
        )
    interactions = snapshot.scan(INTERACTION_FACT, periods.window.expand_by(DAY))
    interactions = interactions.filter(
        select_other_sources(snapshot, history, INTERACTION_FACT)
        | _select_unrecorded_interactions(history, retained)
    )
    # A part without a known resource is identified by the source of its interaction.
    other_ids = interactions.select(_INTERACTION_ID).collect().to_series().implode()
    row_filters = {
        part.fact: select_other_sources(snapshot, history, part.fact)
        | (_INTERACTION_ID in part.fact.schema and pl.col(_INTERACTION_ID).is_in(other_ids))
        for part in hierarchy.parts
    }
    other_facts = Facts(snapshot, [hierarchy], periods.window, row_filters)
    yield hierarchy.finest.conform(other_facts.compute_totals(hierarchy, periods)).filter(
        is_retained
    )


def _select_unrecorded_interactions(history: ImportedHistory, retained: Window) -> pl.Expr:
    """Matches the IDBs' interactions that the Info Mart lacks, if it stopped within `retained`."""
    cutover = Cutover(*history["cutovers"].get(INTERACTION_FACT.name, (0, 0, 0)))
    # Aggregates that continue after the last fact may count any later interaction.
    if cutover.end <= retained.end - _HALF_HOUR:
        return pl.lit(False)
    is_recent = pl.col("START_TS") >= max(cutover.start, cutover.end - DAY)
    return is_recent & ~is_imported(INTERACTION_FACT)
