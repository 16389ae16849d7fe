"""Sums measures by key and by the period of each measure's event time."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import polars as pl

from infomart_assets.aggregate.roll_up import Groups, IntArray
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.ucce.measures import TimedMeasure
from resources.windows import Window

Part = tuple[pl.DataFrame, Sequence[TimedMeasure]]
"""Rows, and the measures that are declared over them."""


def compute_totals(
    parts: Iterable[Part], keys: Sequence[str], window: Window, step: int | None = None
) -> pl.DataFrame:
    """Returns one row for each key and each `step` seconds of `window` that has an event.

    DATE_TIME_KEY is the start of the step, or of `window` if `step` is None. With a `step` of 1 and
    the interaction among `keys`, the rows are single events. Keys must be integers.
    """
    parts, step = list(parts), step or window.seconds
    key_rows = pl.concat((rows.select(keys) for rows, _ in parts), how="vertical_relaxed")
    if key_rows.is_empty():
        return _build_empty_totals(parts, key_rows)
    entities = Groups(key_rows)
    entity_ids = np.split(entities.group_ids, np.cumsum([len(rows) for rows, _ in parts])[:-1])
    events: dict[tuple[int, str], IntArray] = {}
    cell_ids = []
    for index, (rows, measures) in enumerate(parts):
        for time_column in dict.fromkeys(measure.at for measure in measures):
            timestamps = rows[time_column].cast(pl.Int64).fill_null(window.end).to_numpy()
            inside = np.flatnonzero((timestamps >= window.start) & (timestamps < window.end))
            events[index, time_column] = inside
            period = (timestamps[inside] - window.start) // step
            cell_ids.append(period * len(entities.keys) + entity_ids[index][inside])
    cells, cell_indices = _find_unique(np.concatenate(cell_ids))
    if not len(cells):
        return _build_empty_totals(parts, key_rows)
    groups = Groups(pl.DataFrame({"cell": cells}))
    edges = np.cumsum([len(indices) for indices in events.values()])
    event_cells = dict(zip(events, np.split(cell_indices, edges[:-1]), strict=True))
    sums = []
    for index, (rows, measures) in enumerate(parts):
        values = _evaluate_measures(rows, measures)
        selections: dict[tuple[str, str | None], tuple[IntArray, IntArray]] = {}
        for measure in measures:
            if (measure.at, measure.when) not in selections:
                counted, group = events[index, measure.at], event_cells[index, measure.at]
                if measure.when:
                    mask = values[measure.when]
                    kept = np.flatnonzero(mask if len(counted) == len(rows) else mask[counted])
                    counted, group = counted.take(kept), group.take(kept)
                selections[measure.at, measure.when] = counted, group
            counted, group = selections[measure.at, measure.when]
            amounts = None if measure.value == "1" else values[measure.value].take(counted)
            sums.append(groups.compute_total(measure, group, amounts))
    period, entity = np.divmod(cells, len(entities.keys))
    starts = pl.Series(PERIOD_KEY, period * step + window.start)
    return pl.DataFrame([starts, *entities.keys[entity], *sums])


def _find_unique(numbers: IntArray) -> tuple[IntArray, IntArray]:
    """Like np.unique with `return_inverse`, but without sorting if `numbers` is dense."""
    if not len(numbers) or numbers.max() > 8 * len(numbers):
        return np.unique(numbers, return_inverse=True)
    occurs = np.bincount(numbers) > 0
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1).take(numbers)


def _build_empty_totals(parts: list[Part], keys: pl.DataFrame) -> pl.DataFrame:
    sums = {measure.name: pl.Int64 for _, measures in parts for measure in measures}
    return pl.DataFrame(schema={PERIOD_KEY: pl.Int64, **keys.schema, **sums})


def _evaluate_measures(rows: pl.DataFrame, measures: Sequence[TimedMeasure]) -> dict[str, IntArray]:
    conditions = tuple(dict.fromkeys(measure.when for measure in measures if measure.when))
    amounts = tuple(dict.fromkeys(measure.value for measure in measures if measure.value != "1"))
    columns = (
        rows.lazy().select(_parse_expressions(conditions, amounts)).collect(engine="in-memory")
    )
    return {
        sql: column.to_numpy() for sql, column in zip(conditions + amounts, columns, strict=True)
    }


@cache
def _parse_expressions(conditions: tuple[str, ...], amounts: tuple[str, ...]) -> list[pl.Expr]:
    parsed = [pl.sql_expr(sql).fill_null(False) for sql in conditions]
    parsed += [pl.sql_expr(sql).fill_null(0) for sql in amounts]
    return [expression.alias(f"_{index}") for index, expression in enumerate(parsed)]
