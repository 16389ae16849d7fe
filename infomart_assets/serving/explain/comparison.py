"""Compares the legacy system's values with the mart's, by period, name and measure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.serving.explain.compared_table import ComparedTable, resolve_compared_table
from infomart_assets.serving.explain.interval_availability import describe_incomplete_measures
from infomart_assets.serving.explain.interval_cell import find_interval_table
from infomart_assets.serving.explain.legacy_metrics import LegacyMetrics, LegacyMetricsReader
from infomart_assets.serving.explain.legacy_tables import LegacySystem
from infomart_assets.serving.explain.names import (
    KeyNames,
)
from infomart_assets.serving.explain.periods import (
    format_local_time,
    format_window,
    get_period_at,
    parse_period_range,
)
from resources.errors import MartError
from resources.lake import Snapshot
from resources.windows import DAY, Window, get_bounding_window

_LEGACY, _MART, _DIFFERENCE = "OLD", "OURS", "DIFFERENCE"


@dataclass(frozen=True)
class ComparisonRequest:
    table: str
    old_table: str | None = None
    measures: Sequence[str] = ()
    first: str | None = None
    last: str | None = None
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Filters, as reports take them."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    date_format: str | None = None
    tolerance: int = 0


@dataclass(frozen=True)
class Comparison:
    scope: str
    value_count: int
    """The number of values compared."""
    by_measure: pl.DataFrame
    differences: pl.DataFrame
    notes: list[str]


def compare_with_legacy(
    mart: Mart, legacy_system: LegacySystem, request: ComparisonRequest
) -> Comparison:
    snapshot = mart.lake.take_snapshot()
    compared = resolve_compared_table(
        mart, snapshot, request.table, request.measures, request.names
    )
    table, calendar, period = compared.table, compared.calendar, compared.period
    label, zone = compared.names[0], calendar.zone
    if not (stored := snapshot.get_extent(table)):
        raise MartError(f"{label} has no stored rows to compare.")
    requested = Window(
        parse_period_range(calendar, period, request.first).start
        if request.first
        else stored.start,
        parse_period_range(calendar, period, request.last).end if request.last else stored.end,
    )
    roll_ups = {measure.name: measure.roll_up for measure in compared.measures}
    reader = LegacyMetricsReader(compared, request.renamed, request.date_format)
    names = [request.old_table] if request.old_table else compared.names
    # A margin of one day on each side detects periods that are aligned to another time zone.
    legacy = reader.read_metrics(legacy_system, names, requested.expand_by(DAY))
    if missing := [name for name in roll_ups if request.measures and name not in legacy.measures]:
        raise MartError(f"The old figures have no {missing[0]}. See --column.")

    starts = legacy.rows[PERIOD_KEY]
    for start in starts.unique().sort():
        if get_period_at(calendar, period, start).start != start:
            raise MartError(
                f"An old period begins at {format_local_time(start, zone)}"
                f" ({zone.key}), where none of"
                f" {label} does. Compare the same level, in the same time zone."
            )
    if (overlap := get_bounding_window(starts).intersect(requested)).seconds <= 0:
        mart_range = format_window(
            Window(stored.start, get_period_at(calendar, period, stored.end - 1).end), zone
        )
        raise MartError(f"No old figure is in the range to compare. {label} covers {mart_range}.")
    window = Window(
        requested.start if request.first else overlap.start,
        requested.end if request.last else get_period_at(calendar, period, overlap.end - 1).end,
    )
    joined = _join_with_legacy(snapshot, compared, legacy, window, roll_ups)
    headings = {key: key_names.header for key, key_names in compared.key_names.items()}
    by = ", ".join(["period", *(headings[key] for key in legacy.keys)])
    by_measure, differences = _compute_differences(joined, legacy, roll_ups, request.tolerance)
    notes = list(legacy.notes)
    if find_interval_table(table.name):
        notes += describe_incomplete_measures(mart.lake, table, legacy.measures)
    if not window.covers(get_bounding_window(starts)):
        notes.append("Old periods outside that range were left out.")
    if legacy.unused:
        notes.append(f"Old columns that were not compared: {', '.join(legacy.unused)}.")
    return Comparison(
        f"{label}, {format_window(window, zone)} ({zone.key}), by {by}",
        joined.height * len(legacy.measures),
        by_measure,
        differences.select(
            _build_local_period(zone).dt.replace_time_zone(None).alias("PERIOD"),
            pl.exclude(PERIOD_KEY),
            PERIOD_KEY,
        ).rename(headings, strict=False),
        notes,
    )


def _join_with_legacy(
    snapshot: Snapshot,
    compared: ComparedTable,
    legacy: LegacyMetrics,
    window: Window,
    roll_ups: Mapping[str, str],
) -> pl.DataFrame:
    """Returns one row per period and set of names. The mart's measures have the suffix OURS."""
    keys, zone = compared.keys, compared.calendar.zone
    legacy_rows = legacy.rows.filter(window.contains_time(PERIOD_KEY))
    mart_rows = (
        snapshot.scan(compared.table, window)
        .filter(*(pl.col(name).is_in(keys[name]) for name in keys), True)
        .select(PERIOD_KEY, *legacy.keys, *legacy.measures)
        .collect()
    )
    for key in legacy.keys:
        key_names = compared.key_names[key]
        mart_rows = mart_rows.with_columns(key_names.get_names(mart_rows[key]).fill_null(""))
        legacy_rows = legacy_rows.with_columns(_normalize_names(legacy_rows[key], key_names))
        if key in keys:
            selected_names = key_names.get_names(pl.Series(keys[key]))
            legacy_rows = legacy_rows.filter(pl.col(key).is_in(selected_names.implode()))
    start = pl.col(PERIOD_KEY)
    if legacy.has_local_times:
        # A local time is ambiguous in a repeated hour, so both occurrences count as one period.
        first_pass = _build_local_period(zone).dt.replace_time_zone(zone.key, ambiguous="earliest")
        start = first_pass.dt.epoch("s")
    totals = [getattr(pl.col(name), roll_ups[name].lower())() for name in legacy.measures]
    left, right = (
        rows.group_by(start, *legacy.keys).agg(totals)
        for rows in (legacy_rows.lazy(), mart_rows.lazy())
    )
    on = [PERIOD_KEY, *legacy.keys]
    return left.join(right, on, "full", coalesce=True, suffix=_MART).collect()


def _normalize_names(names: pl.Series, key_names: KeyNames) -> pl.Series:
    """Maps `names` to the mart's, ignoring case. An agent's may be `Last, First (user name)`."""
    _, name, *alternate_names = key_names.members
    result = pl.select(pl.when(names.is_in(name.implode())).then(names)).to_series()
    for column in (name, *alternate_names):
        pairs = pl.DataFrame({"other": column.str.to_lowercase(), "name": name})
        pairs = pairs.drop_nulls().unique().unique("other", keep="none")
        result = result.fill_null(names.str.to_lowercase().replace_strict(*pairs, default=None))
    return result.fill_null(names)


def _compute_differences(
    joined: pl.DataFrame, legacy: LegacyMetrics, roll_ups: Mapping[str, str], tolerance: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns each measure's totals, and the values that differ. A missing row counts as 0."""
    on, totals, differences = [PERIOD_KEY, *legacy.keys], [], []
    difference = (pl.col(_MART).fill_null(0) - pl.col(_LEGACY).fill_null(0)).alias(_DIFFERENCE)
    for name in legacy.measures:
        pair = joined.select(*on, MEASURE=pl.lit(name), **{_LEGACY: name, _MART: name + _MART})
        differences.append(pair.with_columns(difference).filter(difference.abs() > tolerance))
        total = pair.select(getattr(pl.col(_LEGACY, _MART), roll_ups[name].lower())())
        differing = pl.lit(differences[-1].height).alias("FIGURES_DIFFERING")
        totals.append(total.select(pl.lit(name).alias("MEASURE"), pl.all(), difference, differing))
    return pl.concat(totals), pl.concat(differences).sort(on, maintain_order=True)


def _build_local_period(zone: ZoneInfo) -> pl.Expr:
    return pl.from_epoch(PERIOD_KEY).dt.replace_time_zone("UTC").dt.convert_time_zone(zone.key)
