"""Evaluates hierarchy declarations over data frames."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from infomart_assets.aggregate.raa.fact_reader import read_joined_facts
from infomart_assets.aggregate.roll_up import Groups, IntArray, get_identity_value, roll_up_by_keys
from infomart_assets.model.aggregates.declaration import (
    PERIOD_KEY,
    SET_KEY,
    Hierarchy,
    Measure,
    Source,
    compile_expression,
)
from infomart_assets.model.core.dimensions import NO_VALUE, RESOURCE_GROUP_COMBINATION
from resources.lake import FILE_ROWS, Snapshot
from resources.table import Table
from resources.windows import QUARTER_HOUR_SECONDS, Window

_NO_VALUES = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Periods:
    """A window of whole periods, with the period key of each of its quarter-hours."""

    window: Window
    keys: pl.Series

    def get_keys(self, slots: pl.Series) -> pl.Series:
        row_indices = (slots.to_numpy() - self.window.start) // QUARTER_HOUR_SECONDS
        return pl.Series(PERIOD_KEY, self.keys.to_numpy().take(row_indices))


class Facts:
    """The facts of one window, read, joined and filtered once for several hierarchies."""

    def __init__(
        self,
        snapshot: Snapshot,
        hierarchies: Collection[Hierarchy],
        window: Window,
        row_filters: Mapping[Table, pl.Expr] | None = None,
    ):
        """`row_filters` selects the rows to count, by fact table."""
        self.window = window
        self._row_filters = row_filters or {}
        self._snapshot = snapshot
        self._parts = list(
            dict.fromkeys(part for hierarchy in hierarchies for part in hierarchy.parts)
        )
        self._members = {hierarchy.members for hierarchy in hierarchies}
        self._rows: dict[Source, _JoinedFacts] = {}
        self._totals: dict[tuple[Hierarchy, Window], pl.DataFrame] = {}

    def compute_totals(self, hierarchy: Hierarchy, periods: Periods) -> pl.DataFrame:
        """Returns the keys and measures of the finest level of `hierarchy`."""
        if hierarchy not in self._members:
            return self._build_totals(hierarchy, periods)
        if (hierarchy, periods.window) not in self._totals:
            self._totals[hierarchy, periods.window] = self._build_totals(hierarchy, periods)
        return self._totals[hierarchy, periods.window]

    def _build_totals(self, hierarchy: Hierarchy, periods: Periods) -> pl.DataFrame:
        if hierarchy.members:
            return self._roll_up_by_group(
                hierarchy, self.compute_totals(hierarchy.members, periods), periods
            )
        parts = [
            self._load_rows(part.source).compute_totals(part, periods) for part in hierarchy.parts
        ]
        if not hierarchy.secondary:
            return parts[0]
        return roll_up_rows(hierarchy, pl.concat(map(hierarchy.finest.conform, parts)), periods)

    def _load_rows(self, source: Source) -> _JoinedFacts:
        if source not in self._rows:
            parts = [part for part in self._parts if part.source is source]
            expressions = tuple(dict.fromkeys(sql for part in parts for sql in part.expressions))
            include_later = any(part.slot_override for part in parts)
            rows = read_joined_facts(
                self._snapshot,
                source,
                expressions,
                self.window,
                include_later,
                self._row_filters.get(source.fact),
            )
            self._rows[source] = _JoinedFacts(rows)
        return self._rows[source]

    def _roll_up_by_group(
        self, hierarchy: Hierarchy, rows: pl.DataFrame, periods: Periods
    ) -> pl.DataFrame:
        if rows.is_empty():
            return rows
        combination, group = RESOURCE_GROUP_COMBINATION.key
        # Rows with the same group combination are summed first, so that the join duplicates few
        # rows.
        keys = [combination if name == group else name for name in hierarchy.key_names]
        by_combination = roll_up_by_keys(rows[[PERIOD_KEY, *keys]], rows, hierarchy.measures)
        groups = self._snapshot.scan(RESOURCE_GROUP_COMBINATION).select(combination, group)
        return roll_up_rows(hierarchy, by_combination.join(groups.collect(), combination), periods)


class _JoinedFacts:
    """Joined facts, with a cache of evaluated conditions and values, which hierarchies mostly
    share.
    """

    def __init__(self, rows: pl.DataFrame) -> None:
        self._rows = rows
        self._row_indices: dict[tuple[object, str | None], IntArray] = {}
        self._values: dict[tuple[str, int], IntArray] = {}

    def compute_totals(self, hierarchy: Hierarchy, periods: Periods) -> pl.DataFrame:
        if self._rows.is_empty():
            return pl.DataFrame()
        slot = compile_expression(hierarchy.slot)
        in_window = slot.is_between(*periods.window, closed="left")
        is_counted = (in_window & compile_expression(hierarchy.where or "TRUE")).fill_null(False)
        keys = self._rows.select(
            slot.alias(PERIOD_KEY),
            *(compile_expression(key.sql).alias(key.column.name) for key in hierarchy.keys),
            _counted=is_counted,
        )
        counted = keys.drop_in_place("_counted")
        if not counted.any():
            return pl.DataFrame()
        keys = keys.filter(counted)
        groups = Groups(keys.replace_column(0, periods.get_keys(keys[PERIOD_KEY])))
        group_of_row = np.empty(len(counted), np.int64)
        group_of_row[counted.to_numpy()] = groups.group_ids

        measures = hierarchy.primary_measures
        indices = self._select_row_indices(
            (hierarchy.slot, hierarchy.where, periods.window), counted, measures
        )
        self._evaluate_values(measure for measure in measures if len(indices[measure.when]))
        selected_groups = {
            when: group_of_row.take(row_indices) for when, row_indices in indices.items()
        }
        columns = []
        for measure in measures:
            # A value is not evaluated if its measure selects no row.
            values = self._values.get((measure.value, get_identity_value(measure)), _NO_VALUES)
            selected_values = None if _is_count(measure) else values.take(indices[measure.when])
            columns.append(
                groups.compute_total(measure, selected_groups[measure.when], selected_values)
            )
        return groups.keys.hstack(columns)

    def _select_row_indices(
        self, selection: object, counted: pl.Series, measures: list[Measure]
    ) -> dict[str | None, IntArray]:
        """Returns, for each condition of `measures`, the indices of the `counted` rows that meet
        it.
        """
        conditions = list(dict.fromkeys(measure.when for measure in measures))
        new = [when for when in conditions if (selection, when) not in self._row_indices]
        masks = self._rows.select(
            (compile_expression(when or "TRUE") & counted).fill_null(False).alias(str(when))
            for when in new
        )
        for when, mask in zip(new, masks, strict=True):
            self._row_indices[selection, when] = (
                np.flatnonzero(mask.to_numpy()) if mask.any() else _NO_VALUES
            )
        return {when: self._row_indices[selection, when] for when in conditions}

    def _evaluate_values(self, measures: Iterable[Measure]) -> None:
        required = dict.fromkeys(
            (measure.value, get_identity_value(measure))
            for measure in measures
            if not _is_count(measure)
        )
        new = [key for key in required if key not in self._values]
        names = [f"_{index}" for index in range(len(new))]
        values = self._rows.with_columns(
            (compile_expression(sql).cast(pl.Int64) if null else compile_expression(sql))
            .fill_null(null)
            .alias(name)
            for name, (sql, null) in zip(names, new, strict=True)
        )
        self._values.update(zip(new, (values[name].to_numpy() for name in names), strict=True))


def _is_count(measure: Measure) -> bool:
    return measure.value == "1" and measure.roll_up == "SUM"


def roll_up_parts(
    hierarchy: Hierarchy, parts: Iterable[pl.DataFrame], periods: Periods
) -> pl.DataFrame:
    """Like `roll_up_rows`, for rows in `parts`, of which only a few are in memory at a time."""
    buffered: list[pl.DataFrame] = []
    for part in parts:
        if len(buffered) > 1 and sum(map(len, buffered[1:])) + len(part) > FILE_ROWS:
            buffered = [roll_up_rows(hierarchy, pl.concat(buffered), periods)]
        if not part.is_empty():
            buffered.append(part.drop(SET_KEY))
    if len(buffered) != 1:
        return roll_up_rows(hierarchy, pl.concat(buffered) if buffered else pl.DataFrame(), periods)
    # The rows of a single period need only a new period key.
    (finer,) = buffered
    starts = finer[PERIOD_KEY]
    if starts.min() != starts.max():
        return roll_up_rows(hierarchy, finer, periods)
    return pl.DataFrame([periods.get_keys(starts), *finer.get_columns()[1:]])


def roll_up_rows(hierarchy: Hierarchy, finer: pl.DataFrame, periods: Periods) -> pl.DataFrame:
    if finer.is_empty():
        return finer
    # A custom key that was added later is null in rows that could not be rebuilt.
    keys = pl.DataFrame(
        [
            key.fill_null(NO_VALUE) if key.null_count() else key
            for key in (
                periods.get_keys(finer[PERIOD_KEY]),
                *map(finer.get_column, hierarchy.key_names),
            )
        ]
    )
    return roll_up_by_keys(keys, finer, hierarchy.measures)
