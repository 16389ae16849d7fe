"""MEDIATION_SEGMENT_FACT rows: one for each period that a call spends in a queue."""

import polars as pl

from infomart_assets.model.core.expressions import (
    build_time_columns,
    floor_to_quarter_hour,
    rank_in_run,
)
from infomart_assets.transform.facts.common.resource_facts import ID


def build_segment_facts(segments: pl.DataFrame, legs: pl.DataFrame) -> pl.DataFrame:
    attempts = legs.select(
        IXN_RESOURCE_ID=ID,
        IXN_RESOURCE_SDT_KEY=floor_to_quarter_hour(pl.col("start")),
        rang=pl.col("answered") - pl.col("start"),
    )
    wait, delivers = pl.col("end") - pl.col("start"), pl.col("delivers")
    return segments.hstack(attempts[segments["attempt"]]).with_columns(
        **build_time_columns(pl.col("start"), pl.col("end")),
        TECHNICAL_DESCRIPTOR_KEY=pl.col("stay_role") + pl.col("result"),
        RESOURCE_KEY="queue_key",
        TARGET_IXN_RESOURCE_ID=pl.when(delivers).then("IXN_RESOURCE_ID"),
        TARGET_IXN_RESOURCE_SDT_KEY=pl.when(delivers).then("IXN_RESOURCE_SDT_KEY"),
        MEDIA_SERVER_IXN_GUID="CALLID",
        MEDIATION_GUID="guid",
        ENTRY_ORDINAL=rank_in_run("ixn"),
        MEDIATION_DURATION=wait,
        ONLINE_DURATION=wait,
    )
