"""Operations on the time intervals of facts that have a start and an end."""

from typing import Literal

import polars as pl

from infomart_assets.model.core.expressions import (
    build_clip_columns,
    build_time_columns,
    floor_to_quarter_hour,
    is_run_start,
)
from infomart_assets.model.core.facts import OPEN_END_TS
from resources.lake import Snapshot
from resources.table import Table
from resources.transaction import Change
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_bounding_window, merge_windows

AGENT_MEDIA_KEY = ["RESOURCE_KEY", "MEDIA_TYPE_KEY"]
"""An agent has separate sessions and states for each media type."""
START, UNTIL, ACTIVE = pl.col("START_TS"), pl.col("UNTIL_TS"), pl.col("ACTIVE_FLAG")
"""UNTIL_TS is a row's end. For an open row it is one second past the watermark, so that the
watermark's own second is inside it."""
LOW, HIGH = pl.col("low"), pl.col("high")
"""The first and last second of a range, per AGENT_MEDIA_KEY."""
_END_COLUMNS = (
    *("END_TS", "END_DATE_TIME_KEY", "ACTIVE_FLAG"),
    *("TOTAL_DURATION", "LEAD_CLIP_DURATION", "TRAIL_CLIP_DURATION"),
    *("UNTIL_TS", "LOGOUT_TS", "LAST_STATE_TS", "LOGGED_OFF_TS"),
)
"""The columns that change when only a row's end moves."""


def with_until(facts: pl.DataFrame) -> pl.DataFrame:
    return facts.with_columns(UNTIL_TS=START + pl.col("TOTAL_DURATION") + ACTIVE)


def with_times(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds a fact's times and durations to rows with START_TS, UNTIL_TS and ACTIVE_FLAG."""
    duration_end = UNTIL - ACTIVE
    end = pl.when(ACTIVE == 1).then(OPEN_END_TS).otherwise(UNTIL)
    return rows.with_columns(
        **build_time_columns(START, end),
        **build_clip_columns(START, duration_end),
        TOTAL_DURATION=duration_end - START,
    )


def with_runs(rows: pl.DataFrame, by: list[str], *order: str) -> pl.DataFrame:
    """Returns `rows` sorted. Overlapping rows of a `by` group share an ascending `run` number."""
    group = is_run_start(*by).cum_sum().cast(pl.Int64)
    # Offsetting each group above the previous one lets one cumulative maximum serve all groups.
    previous_max_end = (UNTIL + group * 2**32).cum_max().shift(1, fill_value=0)
    starts_run = START + group * 2**32 >= previous_max_end
    return rows.sort(*by, "START_TS", *order).with_columns(run=starts_run.cum_sum())


def merge_runs(runs: pl.DataFrame) -> pl.DataFrame:
    """Returns the first row of each run, extended to the end of the run."""
    ends = runs.sort("run", "UNTIL_TS", "ACTIVE_FLAG").unique(
        "run", keep="last", maintain_order=True
    )
    return runs.filter(is_run_start("run")).with_columns(ends["UNTIL_TS"], ends["ACTIVE_FLAG"])


def get_changed_ranges(table: Table, change: Change) -> pl.DataFrame:
    """Returns `low` and `high` of each changed row: its two ends if only its end changed.

    `is_new` is true for a row that replaces no row with its key.
    """
    old, new = (rows if "UNTIL_TS" in rows.columns else with_until(rows) for rows in change)
    match_columns = [name for name in table.data_columns if name not in _END_COLUMNS]
    pairs = new.join(
        old.select(*match_columns, before=UNTIL - ACTIVE), match_columns, nulls_equal=True
    )
    full_range = {"low": START, "high": UNTIL - ACTIVE}
    replaced = old.select(*table.key, is_new=False)
    return pl.concat(
        [
            pairs.select(
                *AGENT_MEDIA_KEY,
                low=pl.min_horizontal("before", UNTIL - ACTIVE),
                high=pl.max_horizontal("before", UNTIL - ACTIVE),
                is_new=False,
            ),
            old.join(new, match_columns, "anti", nulls_equal=True).select(
                *AGENT_MEDIA_KEY, **full_range, is_new=False
            ),
            new.join(old, match_columns, "anti", nulls_equal=True)
            .join(replaced, table.key, "left")
            .select(*AGENT_MEDIA_KEY, **full_range, is_new=pl.col("is_new").fill_null(True)),
        ]
    )


def get_change_windows(table: Table, change: Change) -> list[Window]:
    """Returns the quarter-hours that `change` affects."""
    if not any(map(len, change)):
        return []
    parts = get_changed_ranges(table, change).filter(pl.col("high") < OPEN_END_TS)
    quarter_hours = parts.group_by(low=floor_to_quarter_hour(pl.col("low"))).agg(
        floor_to_quarter_hour(pl.max("high")) + QUARTER_HOUR_SECONDS
    )
    return merge_windows(
        (Window(*row) for row in quarter_hours.rows()), gap=8 * QUARTER_HOUR_SECONDS
    )


def get_bounding_ranges(*parts: pl.DataFrame) -> pl.DataFrame:
    """Returns the minimum `low` and maximum `high`, both inclusive, per AGENT_MEDIA_KEY."""
    ranges = pl.concat(
        (part.select(*AGENT_MEDIA_KEY, LOW, HIGH) for part in parts), how="vertical_relaxed"
    )
    return ranges.group_by(AGENT_MEDIA_KEY).agg(LOW.min(), HIGH.max())


def get_ranges_window(ranges: pl.DataFrame) -> Window:
    return get_bounding_window(ranges["low"], ranges["high"])


def read_overlapping_facts(snapshot: Snapshot, table: Table, ranges: pl.DataFrame) -> pl.DataFrame:
    """Returns the facts that overlap or adjoin their range in `ranges`, with it and UNTIL_TS."""
    facts = snapshot.scan_overlapping(table, get_ranges_window(ranges)).join(
        ranges.lazy(), AGENT_MEDIA_KEY
    )
    return with_until(facts.filter(START <= HIGH, pl.col("END_TS") >= LOW).collect())


def join_asof_ordered(
    rows: pl.DataFrame,
    others: pl.DataFrame,
    by: list[str],
    strategy: Literal["backward", "forward"] = "backward",
) -> pl.DataFrame:
    """Joins each of `rows` to the nearest of `others` by START_TS, preserving row order."""
    joined_rows = (
        rows.with_row_index("row_index")
        .sort("START_TS")
        .join_asof(
            others.sort("START_TS", maintain_order=True),
            on="START_TS",
            by=by,
            strategy=strategy,
            check_sortedness=False,
        )
    )
    return joined_rows.sort("row_index").drop("row_index")
