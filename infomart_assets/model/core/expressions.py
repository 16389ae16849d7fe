"""Expressions that the builders of facts share."""

import polars as pl

from resources.windows import QUARTER_HOUR_SECONDS


def floor_to_quarter_hour(ts: pl.Expr) -> pl.Expr:
    return ts // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS


def build_time_columns(start: pl.Expr, end: pl.Expr) -> dict[str, pl.Expr]:
    return {
        "START_TS": start,
        "END_TS": end,
        "START_DATE_TIME_KEY": floor_to_quarter_hour(start),
        "END_DATE_TIME_KEY": floor_to_quarter_hour(end),
    }


def build_clip_columns(start: pl.Expr, end: pl.Expr) -> dict[str, pl.Expr]:
    return {
        "LEAD_CLIP_DURATION": pl.min_horizontal(
            end, floor_to_quarter_hour(start) + QUARTER_HOUR_SECONDS
        )
        - start,
        "TRAIL_CLIP_DURATION": end - pl.max_horizontal(start, floor_to_quarter_hour(end)),
    }


def gather_at(row: str | pl.Expr, column: str | pl.Expr) -> pl.Expr:
    """Returns the value of `column` at the row index `row`; null where `row` is null."""
    return _to_expression(column).gather(_to_expression(row))


def is_run_start(*run: str) -> pl.Expr:
    """True on the first row of each run of equal values."""
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift(1)) for name in run)


def is_run_end(*run: str) -> pl.Expr:
    """True on the last row of each run of equal values."""
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift(-1)) for name in run)


def rank_in_run(*run: str) -> pl.Expr:
    """Returns each row's 1-based position in its run of equal values."""
    return pl.row_index() + 1 - pl.when(is_run_start(*run)).then(pl.row_index()).forward_fill()


def compute_previous_max(time: pl.Expr, *keys: str) -> pl.Expr:
    """Returns the maximum `time` of the earlier rows with the same `keys`; negative if none."""
    # With the group's number in the high bits, one cumulative maximum covers all groups.
    scale = is_run_start(*keys).cum_sum().cast(pl.Int64) * 2**32
    return (scale + time).cum_max().shift(1).fill_null(0) - scale


def select_first_match(
    *cases: tuple[pl.Expr, int | pl.Expr], otherwise: int | pl.Expr | None
) -> pl.Expr:
    """Returns the value of the first of `cases` whose condition is true, else `otherwise`."""
    result = otherwise if isinstance(otherwise, pl.Expr) else pl.lit(otherwise)
    for condition, value in reversed(cases):
        result = pl.when(condition).then(value).otherwise(result)
    return result


def resolve_roots(pointers: pl.Series) -> pl.Series:
    """Returns each row's root: the self-referencing row at the end of its chain of `pointers`."""
    # Pointer jumping: each pass doubles the distance, and the bound terminates a cycle.
    for _ in range(len(pointers).bit_length()):
        next_pointers = pointers.gather(pointers)
        if next_pointers.equals(pointers):
            break
        pointers = next_pointers
    return pointers


def left_join_ordered(
    rows: pl.DataFrame, details: pl.DataFrame, on: str | list[str]
) -> pl.DataFrame:
    """Left-joins `details`, preserving the order of `rows`, which are referenced by index."""
    return rows.join(details, on, "left", maintain_order="left")


def _to_expression(column: str | pl.Expr) -> pl.Expr:
    return pl.col(column) if isinstance(column, str) else column
