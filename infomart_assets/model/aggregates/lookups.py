"""AGR_SET and TIME_RANGE, which the keys of aggregate rows reference."""

from collections.abc import Iterable

import polars as pl

from infomart_assets.model.aggregates import thresholds
from infomart_assets.model.aggregates.declaration import FLAVORS, LEVELS, SET_KEY, Hierarchy
from infomart_assets.model.aggregates.options import BUCKETS
from resources.options import Options
from resources.table import Table, integer, text

AGR_SET = Table(
    "AGR_SET",
    "One flavor of one level of one hierarchy.",
    "dimensions",
    (SET_KEY,),
    (
        integer(SET_KEY, "Its key, which `-insertPendingAggRaw` takes."),
        text("AGR_SET_NAME", "Such as H_AGENT-HOUR.Online, which `-insertPendingAgg` takes."),
        text("HIERARCHY_NAME", "Such as H_AGENT."),
        text("LEVEL_NAME", "SUBHOUR, HOUR, DAY, WEEK, MONTH, QUARTER or YEAR."),
        text("FLAVOR", "Online for media on which the customer waits, else Offline."),
        text("TABLE_NAME", "The table or view that holds its rows."),
    ),
)
TIME_RANGE = Table(
    "TIME_RANGE",
    "One list of bounds for the buckets of a histogram. The bucket after the last takes the rest.",
    "dimensions",
    ("TIME_RANGE_KEY",),
    (
        integer("TIME_RANGE_KEY", "Its key, which follows from the bounds."),
        *(integer(f"BOUND_{n}", f"The last second of bucket {n}.") for n in range(1, BUCKETS)),
    ),
)


def build_agr_set_rows(hierarchies: Iterable[Hierarchy]) -> pl.DataFrame:
    rows = [
        (
            hierarchy.get_set_key(level.name) + offline,
            f"{hierarchy.stage}-{level.agr_set_name}.{flavor}",
            hierarchy.stage,
            level.agr_set_name,
            flavor,
            hierarchy.levels[level.name].name,
        )
        for hierarchy in hierarchies
        for level in LEVELS.values()
        for offline, flavor in enumerate(FLAVORS)
    ]
    return pl.DataFrame(rows, AGR_SET.schema, orient="row")


def build_time_range_rows(options: Options) -> pl.DataFrame:
    rows = [
        (thresholds.compute_range_key(bounds), *bounds, *[None] * (BUCKETS - 1 - len(bounds)))
        for bounds in sorted(thresholds.collect_bounds(options))
    ]
    return pl.DataFrame(rows, TIME_RANGE.schema, orient="row")
