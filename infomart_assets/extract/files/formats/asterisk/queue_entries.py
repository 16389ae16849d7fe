"""Converts queue log events to queue entries, one per ENTERQUEUE, and their state intervals."""

import polars as pl

from infomart_assets.extract.files.formats.asterisk.events import (
    ABANDONS,
    COMPLETIONS,
    CONNECTS,
    ENTERS,
    EVENT,
    EXITS,
    MISSES,
    RINGS,
    TRANSFERS,
)
from infomart_assets.extract.files.gidb_rows.child_calls import (
    AGENT,
    MISSED,
    OUTSIDE,
    QUEUE,
    QUEUED,
    RINGING,
    TALKING,
)
from infomart_assets.extract.files.gidb_rows.state_intervals import (
    collect_intervals,
    select_intervals,
)
from infomart_assets.model.core.expressions import is_run_end, rank_in_run

_TS, _ENTERED = pl.col("EVENT_TS"), pl.col("entered")
_MAX_PARTS_PER_ENTRY = 10_000


def _join_nearest(rows: pl.DataFrame, others: pl.DataFrame, time_column: str) -> pl.DataFrame:
    """Joins on the phase start that each line implies, because files have no common order."""
    return rows.sort("began").join_asof(
        others.sort(time_column, "visit"),
        left_on="began",
        right_on=time_column,
        by="at_queue",
        strategy="nearest",
        check_sortedness=False,
    )


def _keep_last_per_entry(rows: pl.DataFrame, *order: pl.Expr) -> pl.DataFrame:
    """Returns the last of each queue entry's `rows`, sorted by `order`."""
    if rows["visit"].n_unique() == rows.height:
        return rows
    return rows.sort("visit", *order).filter(is_run_end("visit"))


def build_entries(events: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the queue entries in order, and the unanswered rings."""
    # Integers sort and join much faster than string ids.
    events = events.select(
        "CALLID",
        "QUEUE",
        "AGENT",
        "DATA",
        "WAIT",
        "RING",
        "TALK",
        "OCCURRENCE",
        "LINE",
        _TS,
        EVENT,
        call=pl.row_index(),
        is_own=pl.col("logged_as") == pl.col("CALLID"),
        at_queue=pl.struct("CALLID", "QUEUE").hash(),
    ).with_columns(pl.min("call").over(pl.col("CALLID").hash()))

    def select_latest_time(event: str, *by: str) -> pl.Expr:
        return pl.when(EVENT == event).then(_TS).forward_fill().over("at_queue", *by)

    ends_talk = EVENT.is_in((*COMPLETIONS, *TRANSFERS))
    phase_start = pl.when(ends_talk).then(_TS - pl.col("TALK")).otherwise(_TS - pl.col("WAIT"))
    phase_start = pl.when(EVENT.is_in(RINGS)).then(_TS - pl.col("RING")).otherwise(phase_start)
    events = events.with_columns(began=phase_start)
    # Old releases leave out some durations.
    if events.select((pl.col("began").is_null() & (EVENT != ENTERS)).any()).item():
        # Within a second, a caller leaves a queue before entering it again.
        events = events.sort("call", _TS, EVENT == ENTERS, "LINE")
        previous_ts = (
            pl.when(ends_talk)
            .then(select_latest_time(CONNECTS, "AGENT"))
            .otherwise(select_latest_time(ENTERS))
        )
        events = events.with_columns(pl.col("began").fill_null(previous_ts).fill_null(_TS))
    entries = events.filter(EVENT == ENTERS).sort("call", _TS, "LINE")
    queue_entries = entries.select(
        "CALLID",
        "QUEUE",
        "call",
        "at_queue",
        visit=pl.row_index(),
        offer=rank_in_run("call").cast(pl.Int64) * _MAX_PARTS_PER_ENTRY,
        entered=_TS,
        # A consultation has its own id, so a new entry under this id means the caller left the
        # agent.
        moved_on=pl.when(~is_run_end("call") & pl.col("is_own").shift(-1)).then(_TS.shift(-1)),
        caller=pl.col("DATA").str.split_exact("|", 1).struct[1].str.strip_chars().replace("", None),
    )
    events = events.drop("CALLID", "QUEUE", "DATA", "LINE", "WAIT", "TALK").drop_nulls("began")
    entries = queue_entries.select("at_queue", "visit", "entered")
    outcomes = (
        _join_nearest(events.filter(EVENT.is_in((CONNECTS, *EXITS))), entries, "entered")
        .filter(_TS >= _ENTERED)
        .pipe(_keep_last_per_entry, EVENT == CONNECTS, _TS, EVENT)
        .select("visit", "AGENT", "RING", outcome=EVENT, left_at=_TS, wait=_TS - pl.col("began"))
    )
    queue_entries = queue_entries.join(outcomes, "visit", "left", maintain_order="left")
    answered = queue_entries.filter(outcome=CONNECTS).select("at_queue", "visit", "left_at")
    endings = (
        _join_nearest(events.filter(ends_talk), answered, "left_at")
        .filter(_TS >= pl.col("left_at"))
        .pipe(_keep_last_per_entry, -_TS, EVENT.is_in(TRANSFERS), EVENT)
        .select("visit", ending=EVENT, talk=_TS - pl.col("began"))
    )
    queue_entries = queue_entries.join(endings, "visit", "left", maintain_order="left")
    rings = (
        events.filter(EVENT.is_in(RINGS))
        .with_columns(moment=pl.col("began") + 1)
        .sort("moment")
        .join_asof(
            entries.sort("entered", "visit"),
            left_on="moment",
            right_on="entered",
            by="at_queue",
            check_sortedness=False,
        )
        .drop_nulls("visit")
    )
    is_over = pl.col("outcome").is_in(EXITS).fill_null(False) | pl.col("ending").is_not_null()
    return queue_entries.with_columns(is_over=is_over), rings


def build_intervals(queue_entries: pl.DataFrame, rings: pl.DataFrame) -> pl.DataFrame:
    """Logged durations take precedence over line times. A phase without an end has length 0."""
    offer = pl.col("offer")
    dequeued = _ENTERED + pl.col("wait").fill_null(0)
    is_truncated = pl.col("moved_on") > dequeued
    end = pl.min_horizontal(
        dequeued + pl.col("talk").fill_null(0), pl.when(is_truncated).then("moved_on")
    )
    offered = pl.max_horizontal(_ENTERED, dequeued - pl.col("RING").fill_null(0))
    answered = (
        queue_entries.lazy().filter(outcome=CONNECTS).with_columns(part=offer + 1, name="AGENT")
    )
    is_abandoned_or_answered = pl.col("outcome").is_in((ABANDONS, CONNECTS)).fill_null(False)
    external_transfers = (
        queue_entries.lazy()
        .filter(is_run_end("call"))
        .filter(~is_abandoned_or_answered | pl.col("ending").is_in(TRANSFERS).fill_null(False))
    )
    rings = (
        rings.join(queue_entries.select("visit", "offer", "outcome"), "visit")
        # A key press or another agent's answer also cancels a ring, and neither is an abandonment.
        .filter((EVENT == MISSES) | (pl.col("outcome") == ABANDONS))
        .sort("visit", _TS, "AGENT", "OCCURRENCE")
        .with_columns(
            part=offer + 2 + rank_in_run("visit"), since=pl.max_horizontal("began", _ENTERED)
        )
    )
    ringing = pl.when(EVENT == MISSES).then(MISSED).otherwise(RINGING)
    return collect_intervals(
        [
            select_intervals(
                queue_entries.lazy(), QUEUE, QUEUED, _ENTERED, dequeued, part=offer, name="QUEUE"
            ),
            select_intervals(
                answered.filter(offered < dequeued), AGENT, RINGING, offered, dequeued
            ),
            select_intervals(answered, AGENT, TALKING, dequeued, end),
            select_intervals(
                external_transfers, OUTSIDE, TALKING, end, end, part=offer + 2, name=None
            ),
            select_intervals(
                rings.lazy(),
                AGENT,
                ringing,
                "since",
                pl.col("since") + pl.col("RING"),
                name="AGENT",
            ),
        ]
    )
