"""H_QUEUE_WAIT: waits in logarithmic buckets, which add up to percentiles at any level."""

import polars as pl

from infomart_assets.model.aggregates import keys
from infomart_assets.model.aggregates.declaration import Hierarchy, Key, Measure, Source
from resources.table import integer

BUCKET = "WAIT_BUCKET"
ERROR = "5%"
"""The maximum relative error of `estimate_wait` for any wait in a bucket."""
_STEPS = 11
_WAIT = "CASE WHEN answered THEN until_answer ELSE msf.MEDIATION_DURATION END"


def declare_hierarchy(segments: Source) -> Hierarchy:
    bucket = Key(
        integer(BUCKET, f"FLOOR({_STEPS} * LN(1 + the seconds waited))."),
        f"CAST(FLOOR({_STEPS} * LN(1 + GREATEST({_WAIT}, 0))) AS INTEGER)",
    )
    return Hierarchy(
        name="QUEUE_WAIT",
        number=14,
        grain="One queue's customers who waited about equally long, by when they entered",
        source=segments,
        keys=(*keys.declare_common("msf"), *keys.declare_resource("msf", "The queue."), bucket),
        measures=(
            Measure("ACCEPTED", "Answered by any resource, after waiting and ringing.", "answered"),
            Measure("ABANDONED", "Given up while waiting.", "abandoned"),
        ),
        where="customer AND has_wait AND (answered OR abandoned)",
    )


def estimate_wait(bucket: pl.Expr) -> pl.Expr:
    """Returns the seconds with equal relative error to the first and last second of `bucket`."""
    first, after = (((boundary / _STEPS).exp() - 1).ceil() for boundary in (bucket, bucket + 1))
    last = after - 1
    return pl.when(last > 0).then(2 * first * last / (first + last)).otherwise(0.0)
