"""Counts the durations of open facts up to their source's watermark.

Open facts are built with an end of OPEN_END_TS and then truncated. STG_OPEN_DURATIONS lists the
truncated durations, so a watermark change alone reads no GIDB row.
"""

import polars as pl
import polars.selectors as cs

from infomart_assets.mart import Mart
from infomart_assets.model.core.expressions import build_clip_columns, left_join_ordered
from infomart_assets.model.core.facts import (
    INTERACTION_RESOURCE_FACT,
    INTERACTIONS,
    MEDIATION_SEGMENT_FACT,
    OPEN_END_TS,
    START_KEY,
)
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.multimedia import STG_OPEN_DURATIONS
from infomart_assets.runtime.invalidation import request_aggregation
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import DAY, Window, get_affected_windows, get_bounding_window

_HOUR = 3600
_INTERACTION, _RESOURCE = "INTERACTION_ID", "INTERACTION_RESOURCE_ID"
_COUNTED_TO, _IS_OPEN = pl.col("COUNTED_TO_TS"), pl.col("END_TS") >= OPEN_END_TS
_CLIPS = ("LEAD_CLIP_DURATION", "TRAIL_CLIP_DURATION")
Facts = dict[Table, pl.DataFrame]


def _select_watermark(watermarks: dict[int, int]) -> pl.Expr:
    return pl.col(SOURCE).replace_strict(watermarks, default=0, return_dtype=pl.Int64)


def _compute_counted_to(watermarks: dict[int, int]) -> pl.Expr:
    """After its first day an interaction advances hourly, which limits backlog restatement."""
    hour = _select_watermark(watermarks) // _HOUR * _HOUR
    is_recent = pl.col("INTERACTION_START_TS") >= hour - DAY
    watermark = pl.when(is_recent).then(_select_watermark(watermarks)).otherwise(hour)
    return pl.max_horizontal(watermark, "LAST_EVENT_TS")


def truncate_open_facts(
    transaction: Transaction,
    watermarks: dict[int, int],
    previous_ids: pl.Series,
    interaction_facts: InteractionFacts,
    facts: Facts,
) -> Facts:
    """Returns `facts` as of `watermarks`. `previous_ids` are their stored interaction ids."""
    counted = _find_open_interactions(interaction_facts).with_columns(
        COUNTED_TO_TS=_compute_counted_to(watermarks)
    )
    is_rebuilt = pl.col(_INTERACTION).is_in(previous_ids.implode())
    stored = transaction.scan(STG_OPEN_DURATIONS).filter(is_rebuilt).collect()
    duration_frames, result = [STG_OPEN_DURATIONS.create_empty()], dict(facts)
    owners = interaction_facts.resources.select(_RESOURCE, _INTERACTION)
    for table, rows in facts.items():
        if counted.is_empty() or rows.is_empty() or "ACTIVE_FLAG" not in table.schema:
            continue
        rows = table.conform(rows).with_columns(ACTIVE_FLAG=_IS_OPEN)
        if _INTERACTION not in table.schema:
            rows = left_join_ordered(rows, owners, _RESOURCE)
        rows = left_join_ordered(rows, counted.select(_INTERACTION, _COUNTED_TO), _INTERACTION)
        open_durations = _find_open_durations(table, rows)
        duration_frames.append(open_durations.join(counted, _INTERACTION))
        adjustments = open_durations.with_columns(seconds=pl.col("counted_to") - OPEN_END_TS)
        result[table] = _adjust_durations(table, rows, adjustments)
    # A queue's measures include those of the attempt that it led to, so its period moves too.
    open_attempts = interaction_facts.resources.filter(_IS_OPEN).select(IXN_RESOURCE_ID=_RESOURCE)
    preceding_segments = interaction_facts.segments.join(open_attempts, "IXN_RESOURCE_ID").select(
        _INTERACTION,
        START_KEY,
        TABLE_NAME=pl.lit(MEDIATION_SEGMENT_FACT.name),
        FACT_ID="MEDIATION_SEGMENT_ID",
    )
    duration_frames.append(preceding_segments.join(counted, _INTERACTION))
    transaction.replace(
        STG_OPEN_DURATIONS, stored, pl.concat(duration_frames, how="diagonal_relaxed")
    )
    return result


def _find_open_interactions(interaction_facts: InteractionFacts) -> pl.DataFrame:
    timed = (
        interaction_facts.parties,
        interaction_facts.handling_segments.with_columns(
            ixn=interaction_facts.parties["ixn"].gather(interaction_facts.handling_segments["leg"])
        ),
        interaction_facts.segments,
    )
    timestamps = pl.concat(
        [rows.select("ixn", moment=edge) for rows in timed for edge in ("start", "end")]
        + [
            interaction_facts.calls.select("ixn", moment=edge)
            for edge in ("call_start", "call_end")
        ]
    )
    latest = timestamps.filter(pl.col("moment") < OPEN_END_TS).group_by("ixn").max()
    call_expiry = (
        interaction_facts.calls.filter("is_open")
        .group_by("ixn")
        .agg(pl.min("expiry"), pl.max("last_source"))
    )
    return (
        interaction_facts.interactions.select("ixn", _INTERACTION, INTERACTION_START_TS="START_TS")
        .join(call_expiry, "ixn")
        .join(latest, "ixn")
        .rename({"expiry": "EXPIRY_TS", "last_source": SOURCE, "moment": "LAST_EVENT_TS"})
    )


def _find_open_durations(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Returns one row per duration that extends to OPEN_END_TS, and per open interaction."""
    index_columns = (_INTERACTION, START_KEY, "FACT_ID", "counted_to")
    rows = rows.filter(_IS_OPEN).with_columns(FACT_ID=table.key[0], counted_to=_COUNTED_TO)
    durations = rows.select(cs.ends_with("_DURATION").exclude(_CLIPS)).columns
    if durations:
        rows = rows.unpivot(durations, index=index_columns, variable_name="COLUMN_NAME")
        rows = rows.filter(pl.col("value") >= OPEN_END_TS - pl.col("counted_to"))
    else:
        rows = rows.with_columns(COLUMN_NAME=pl.lit(None, pl.String))
    return rows.select(*index_columns, "COLUMN_NAME", TABLE_NAME=pl.lit(table.name))


def _adjust_durations(table: Table, rows: pl.DataFrame, changes: pl.DataFrame) -> pl.DataFrame:
    """Adds `seconds` to the durations that `changes` names. The rows come with COUNTED_TO_TS."""
    by_column = changes.drop_nulls("COLUMN_NAME").partition_by("COLUMN_NAME", as_dict=True)
    key = pl.col(table.key[0])
    rows = rows.with_columns(
        pl.col(str(column)) + key.replace_strict(part["FACT_ID"], part["seconds"], default=0)
        for (column,), part in by_column.items()
    )
    return rows.with_columns(
        pl.when(_IS_OPEN).then(seconds).otherwise(name).alias(name)
        for name, seconds in build_clip_columns(pl.col("START_TS"), _COUNTED_TO).items()
        if name in table.schema
    )


def advance_open_durations(
    mart: Mart, transaction: Transaction, watermarks: dict[int, int]
) -> None:
    """Advances open durations to `watermarks`, and enqueues expired interactions for rebuild."""
    open_durations = transaction.scan(STG_OPEN_DURATIONS).collect()
    expired = open_durations.filter(_select_watermark(watermarks) >= pl.col("EXPIRY_TS"))
    timestamps = pl.concat([expired["INTERACTION_START_TS"], expired["LAST_EVENT_TS"]]).unique()
    transaction.enqueue_work(INTERACTIONS, (Window(ts, ts + 1) for ts in timestamps))
    due = open_durations.with_columns(seconds=_compute_counted_to(watermarks) - _COUNTED_TO).filter(
        pl.col("seconds") != 0
    )
    if due.is_empty():
        return
    moved = due.with_columns(_COUNTED_TO + pl.col("seconds"))
    transaction.replace(STG_OPEN_DURATIONS, due.drop("seconds"), moved)
    tables = [INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT]
    by_table = moved.drop_nulls("COLUMN_NAME").partition_by("TABLE_NAME", as_dict=True)
    for (name,), changes in by_table.items():
        tables.append(table := mart.catalog.tables[str(name)])
        counted = changes.select(pl.col("FACT_ID").alias(table.key[0]), _COUNTED_TO).unique()
        scans = [
            transaction.scan(table, window) for window in get_affected_windows(changes[START_KEY])
        ]
        rows = pl.concat(scans).join(counted.lazy(), table.key[0]).collect()
        transaction.replace(table, table.conform(rows), _adjust_durations(table, rows, changes))
    # Hierarchies that spread time over intervals also need the newly counted time range.
    counted_since = get_bounding_window(due["COUNTED_TO_TS"], moved["COUNTED_TO_TS"])
    windows = [*get_affected_windows(due[START_KEY]), counted_since]
    changed_columns = {*due["COLUMN_NAME"].drop_nulls().unique(), *_CLIPS}
    request_aggregation(mart.options, transaction, tables, windows, only=changed_columns)
