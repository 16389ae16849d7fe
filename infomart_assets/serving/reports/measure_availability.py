"""Finds the measures that a source cannot supply, and that source's aggregate rows."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import polars as pl

from infomart_assets.model.aggregates import waits
from infomart_assets.model.aggregates.declaration import Hierarchy
from infomart_assets.model.core import gidb
from infomart_assets.model.core.configured_dimensions import DEVICE, IDENTITY, PERSON
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.resource_names import SCRIPT_TYPE_ID
from infomart_assets.runtime.source_registry import Source, list_sources
from infomart_assets.serving.reports.filters import get_key_columns
from resources.lake import Snapshot
from resources.windows import Window

_DEPENDENT_MEASURES = {
    "ACCEPTED_TIME": ("ACCEPTED*_TIME*", "ACCEPTED*_THR", "RESPONDED_THR", "RESPONSE_TIME"),
    "ABANDONED_TIME": ("ABANDONED_TIME_MAX", "ABANDONED_S*", "SHORT_ABANDONED"),
    "ENGAGE_TIME": ("SHORT",),
    "REDIRECTED": ("REJECTED", "NOTACCEPTED"),
}


class UnavailableMeasures(NamedTuple):
    source: Source
    measures: list[str]
    row_filter: pl.Expr

    @property
    def flag_column(self) -> str:
        """The name of the column that flags sums which include rows of `source`."""
        return f"_from_{self.source.key}"


def find_unavailable_measures(
    snapshot: Snapshot, hierarchy: Hierarchy, measures: Sequence[str], window: Window
) -> list[UnavailableMeasures]:
    all_sources, unavailable = list_sources(snapshot.lake), []
    # Counts by wait duration are unavailable whenever the wait durations are.
    suffix = "_TIME" if {"TIME_RANGE_KEY", waits.BUCKET} & {*hierarchy.key_names} else ""
    for source in all_sources:
        listed = (source.unavailable or "").split(",")
        patterns = [
            pattern for name in listed for pattern in (name, *_DEPENDENT_MEASURES.get(name, ()))
        ]
        missing = [
            measure
            for measure in measures
            if any(fnmatchcase(measure + suffix, pattern) for pattern in patterns)
        ]
        if missing:
            rows = (
                _build_source_filter(snapshot.unfiltered, source, hierarchy, window)
                if all_sources[1:]
                else pl.lit(True)
            )
            unavailable.append(UnavailableMeasures(source, missing, rows))
    return unavailable


def _build_source_filter(
    snapshot: Snapshot, source: Source, hierarchy: Hierarchy, window: Window
) -> pl.Expr:
    is_from_source = pl.col(SOURCE) == source.key
    columns = get_key_columns(hierarchy)
    # A row without a known agent or queue mixes sources, so it lacks any measure that a source
    # active in `window` lacks.
    seen = snapshot.scan(INTERACTION_FACT, window).select(is_from_source.any(), pl.len() == 0)
    is_mixed_in = pl.lit(any(seen.collect().row(0)))
    if not (column := columns.get("agent") or columns.get("queue")):
        return is_mixed_in
    resource_keys = read_resource_keys(snapshot, source).to_series()
    return pl.col(column).is_in(resource_keys.implode()) | (is_mixed_in & (pl.col(column) < 0))


def read_resource_keys(snapshot: Snapshot, source: Source) -> pl.DataFrame:
    """Returns the RESOURCE_KEY of each agent and device in the configuration of `source`."""
    snapshot = snapshot.unfiltered
    configured = pl.concat(
        snapshot.scan(table)
        .filter(pl.col(SOURCE) == source.key)
        .select(RESOURCE_CFG_TYPE_ID=pl.lit(kind, pl.Int32), RESOURCE_CFG_DBID="ID")
        for table, kind in (
            (gidb.GC_AGENT, PERSON),
            (gidb.GC_ENDPOINT, DEVICE),
            (gidb.GC_ENDPOINT, SCRIPT_TYPE_ID),
        )
    )
    return snapshot.scan(RESOURCE).join(configured, IDENTITY, "semi").select(RESOURCE.key).collect()
