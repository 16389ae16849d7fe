"""Compares the rows of a queue report with each queue's targets."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from infomart_assets.model.core.opening_hours import has_opening_hours
from infomart_assets.model.reports.filters import Filters
from infomart_assets.model.reports.targets import Targets, get_targets
from infomart_assets.runtime.queue_targets import read_offline_media, read_queue_targets
from infomart_assets.serving.reports import metrics
from infomart_assets.serving.reports.metric_calculator import get_keys_column
from infomart_assets.serving.reports.result import Column
from resources.lake import Snapshot
from resources.options import Options

TARGET_METRICS = (
    metrics.SERVICE_LEVEL,
    metrics.ABANDON_RATE,
    metrics.ANSWER_SPEED,
    metrics.AVERAGE_HANDLING,
)
"""Each is named as its field of `Targets`."""
MISSED = Column("missed", "Missed", "text", "The targets that the row does not meet.")
_MINIMUM_VOLUME = "minimum_volume"
_DECIMALS = 9
"""Removes floating-point error, so that a value equal to its target meets it."""


def get_target_column(name: str) -> str:
    return f"target_{name}"


def get_missed_column(name: str) -> str:
    """Returns the name of the flag that column `name` misses its target; null without either."""
    return f"_missed_{name}"


def restrict_to_open_hours(filters: Filters, options: Options) -> Filters:
    """Targets apply only while a queue is open."""
    return replace(filters, hours="open" if has_opening_hours(options) else None)


def join_targets(rows: pl.DataFrame, snapshot: Snapshot, options: Options) -> pl.DataFrame:
    """Adds the target columns, the flags and MISSED to `rows`, which are by queue and medium."""
    names = (*(metric.name for metric in TARGET_METRICS), _MINIMUM_VOLUME)
    queue_key = pl.col(get_keys_column("RESOURCE_KEY")).list.first()

    def map_targets(is_offline: bool) -> list[pl.Expr]:
        targets = read_queue_targets(snapshot, options, is_offline=is_offline)
        default = get_targets(options, is_offline=is_offline)
        return [_map_target(queue_key, targets, default, name) for name in names]

    is_offline = pl.col("medium").is_in(read_offline_media(snapshot))
    return flag_misses(
        rows.with_columns(
            pl.when(is_offline).then(offline).otherwise(online).alias(get_target_column(name))
            for name, offline, online in zip(
                names, map_targets(is_offline=True), map_targets(is_offline=False), strict=True
            )
        )
    )


def flag_misses(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds the flags and MISSED to `rows`, which have the target columns."""
    has_volume = pl.col(metrics.OFFERED.name) >= pl.col(get_target_column(_MINIMUM_VOLUME))
    flags = {}
    for metric in TARGET_METRICS:
        excess = (pl.col(metric.name) - pl.col(get_target_column(metric.name))).round(_DECIMALS)
        is_missed = excess < 0 if metric is metrics.SERVICE_LEVEL else excess > 0
        flags[metric] = pl.when(has_volume).then(is_missed)
    titles = (pl.when(flag).then(pl.lit(metric.title.lower())) for metric, flag in flags.items())
    return rows.with_columns(
        *(flag.alias(get_missed_column(metric.name)) for metric, flag in flags.items()),
        pl.concat_str(titles, separator=", ", ignore_nulls=True)
        .replace("", None)
        .alias(MISSED.name),
    )


def _map_target(
    queue_key: pl.Expr, targets: Mapping[int, Targets], default: Targets, name: str
) -> pl.Expr:
    values = pl.Series([getattr(target, name) for target in targets.values()], dtype=pl.Float64)
    return queue_key.cast(pl.Int64).replace_strict(
        pl.Series(list(targets), dtype=pl.Int64),
        values,
        default=pl.lit(getattr(default, name), pl.Float64),
        return_dtype=pl.Float64,
    )
