"""Merges the legs of a call, which overlap and repeat each other, into consecutive segments.

A segment has the columns of a record: a wait in one queue, an agent's handling, or both. A row
that is not a leg is the only segment of its call.
"""

from collections.abc import Iterator

import polars as pl

from infomart_assets.extract.files.record_versions import ChangedRecords
from infomart_assets.model.core.expressions import compute_previous_max, is_run_end, is_run_start
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE

_START, _QUEUE, _TIME = pl.col("START_TS"), pl.col("QUEUE"), pl.col("time")
_IS_LEG, _IS_ANSWERED = pl.col("LEG_GAP").is_not_null(), pl.col("ANSWERED") == 1
_ENTERED = _START + pl.col("MENU").fill_null(0)
_WAIT_END = _ENTERED + pl.sum_horizontal("WAIT", "RING")
_END = _WAIT_END + pl.when(_IS_ANSWERED).then(pl.sum_horizontal("TALK", "HOLD")).otherwise(0)
_CALL_COLUMNS = ("CALLID", "LINE", "CALLER", "DIALLED", "MEDIUM", "DIRECTION", "ATTRIBUTES")
_CUT_MARGIN_ROWS = 1000
_HANDLING_COLUMNS = ("AGENT", "RING", "HOLD", "WRAP")


def cut_between_calls(chunks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Moves the end of each chunk to a line that divides no call, if there is one near it.

    A call in two batches is correct too, but completing it rewrites the files of the first.
    """
    remainder, index = None, pl.row_index()
    is_cut = pl.col("index").max().over(pl.col("INITIAL_ID").hash()).cum_max() == index
    for chunk in chunks:
        chunk = (
            chunk if remainder is None else pl.concat([remainder, chunk], how="vertical_relaxed")
        )
        # The last lines may belong to calls whose other legs are in the next chunk.
        is_near_end = index.is_between(chunk.height // 2, chunk.height - _CUT_MARGIN_ROWS)
        ids = chunk.select("INITIAL_ID", index=index)
        last = ids.select(index.filter(is_cut & is_near_end).max()).item()
        end = chunk.height if last is None else last + 1
        yield chunk[:end]
        remainder = chunk[end:]
    if remainder is not None:
        yield remainder


def select_changed_calls(
    changed: ChangedRecords, record_ids: pl.Series, source_name: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the current and the earlier records, with CALLID, of the calls that `record_ids`
    affect.

    `changed` also has the legs of other calls that reuse an id, and those may be incomplete.
    """
    current = _assign_calls(changed.current, source_name)
    earlier = _assign_calls(changed.earlier, source_name)
    if earlier.is_empty() or not (current["LEG_GAP"].count() or earlier["LEG_GAP"].count()):
        return current, earlier
    # A changed leg can join two calls or divide one, so the second pass adds those.
    for _ in range(2):
        is_affected = pl.col("RECORD_ID").is_in(record_ids.implode()).any().over("CALLID")
        calls = current.filter(is_affected), earlier.filter(is_affected)
        record_ids = pl.concat(records["RECORD_ID"] for records in calls)
    return calls


def _assign_calls(records: pl.DataFrame, source_name: str) -> pl.DataFrame:
    """Adds CALLID, and sorts legs by call, the earliest and longest first.

    A leg that starts over LEG_GAP after the others with its id have ended begins another call.
    """
    whole_calls = records.filter(~_IS_LEG).with_columns(
        CALLID=f"{source_name}/" + pl.col("RECORD_ID")
    )
    if whole_calls.height == records.height:
        return whole_calls
    legs = records.filter(_IS_LEG).with_columns(key=pl.col("INITIAL_ID").hash())
    is_shared = legs["key"].is_duplicated()
    shared_legs = legs.filter(is_shared).sort("key", _START, "DIRECTION", -_END, "RECORD_ID")
    is_first = _START > compute_previous_max(_END, "key") + pl.col("LEG_GAP")
    call_start = pl.when(is_first).then(_START).forward_fill()
    legs = pl.concat([legs.filter(~is_shared), shared_legs])
    call_id = pl.format("{}/{}/{}", pl.lit(source_name), "INITIAL_ID", call_start)
    return pl.concat([whole_calls, legs.with_columns(CALLID=call_id).drop("key")])


def merge_legs(records: pl.DataFrame, default_queue: str) -> pl.DataFrame:
    """Returns the segments of the current records from `select_changed_calls`, in order.

    `default_queue` is the QUEUE of the legs that name none.
    """
    records = records.with_columns(is_only_segment=True)
    if not records["LEG_GAP"].count():
        return records
    is_single = records.select(is_run_start("CALLID") & is_run_end("CALLID")).to_series()
    legs = records.filter(~is_single).with_columns(call=is_run_start("CALLID").cum_sum())
    first_legs = legs.filter(is_run_start("call"))
    diversions = legs.drop_nulls("DIVERTED").group_by("call").agg(diversion_end=_END.max())
    segments = _build_segments(
        _list_events(legs, default_queue),
        first_legs.join(diversions, "call", "left", maintain_order="left"),
    )
    # A call that reached no queue or agent is its first leg.
    others = first_legs.join(segments, "call", "anti")
    merged = pl.concat([records.filter(is_single), others, segments], how="diagonal_relaxed")
    return merged.drop("call")


def _list_events(legs: pl.DataFrame, default_queue: str) -> pl.DataFrame:
    """Returns each call's queue entries and answers in order, from `time` to `until`."""
    is_answer, until, busy_until = pl.col("is_answer"), pl.col("until"), pl.col("busy_until")
    # Of an agent's overlapping legs, the outer one can include the wait, so the inner one counts.
    is_outer = ~is_run_end("call", "AGENT", "DIRECTION") & (
        _TIME.shift(-1) < pl.max_horizontal(until - TIMESTAMP_TOLERANCE, _TIME + 1)
    )
    answers = (
        legs.filter(_IS_ANSWERED)
        .select(
            "call", "DIRECTION", "UNKNOWN_PHASES", *_HANDLING_COLUMNS, time=_WAIT_END, until=_END
        )
        .sort("call", "AGENT", "DIRECTION", _TIME, until)
        .filter(~is_outer)
    )
    is_named = _QUEUE != default_queue
    entries = (
        legs.drop_nulls("QUEUE")
        .filter(is_named | ~is_named.any().over("call"))
        .select("call", _QUEUE, "UNKNOWN_PHASES", time=_ENTERED, until=_WAIT_END)
    )
    events = (
        pl.concat(
            [entries.with_columns(is_answer=False), answers.with_columns(is_answer=True)],
            how="diagonal",
        )
        .sort("call", _TIME, is_answer, -until, "AGENT", _QUEUE, nulls_last=True)
        .with_columns(busy_until=compute_previous_max(until * is_answer, "call"))
    )
    is_during_talk = (_TIME < busy_until - TIMESTAMP_TOLERANCE * ~is_answer) & (
        until <= busy_until + TIMESTAMP_TOLERANCE
    )
    # After an answer, a leg without a queue is a transfer to an extension.
    is_direct_transfer = _QUEUE.eq_missing(default_queue) & (busy_until > 0)
    return events.filter(~is_during_talk, ~is_direct_transfer).with_columns(
        time=pl.max_horizontal(_TIME, busy_until)
    )


def _build_segments(events: pl.DataFrame, first_legs: pl.DataFrame) -> pl.DataFrame:
    """Groups the consecutive entries of one queue with the answer that follows them."""
    is_answer, entered, answered = pl.col("is_answer"), pl.col("entered"), pl.col("answered")
    is_new = is_run_start("call") | is_answer.shift(1) | (~is_answer & is_run_start("QUEUE"))
    events = events.with_columns(segment=is_new.cum_sum())
    # A segment's queue is that of its first event, and only its last event can be an answer.
    first_events = events.filter(is_run_start("segment")).select("call", _QUEUE, entered=_TIME)
    segments = first_events.hstack(
        events.with_columns(last_until=pl.max("until").over("segment"))
        .filter(is_run_end("segment"))
        .select(
            *_HANDLING_COLUMNS,
            "UNKNOWN_PHASES",
            answered=pl.when(is_answer).then(_TIME),
            until=pl.when(is_answer).then("until").otherwise("last_until"),
        )
    )
    calls = first_legs.select("call", *_CALL_COLUMNS, "diversion_end", call_start=_START)
    is_first, until = is_run_start("call"), pl.col("until")
    start = pl.when(is_first).then("call_start").otherwise(entered)
    wait_start = pl.when(_QUEUE.is_null()).then(start).otherwise(entered)
    next_entered = pl.when(~is_run_end("call")).then(entered.shift(-1))
    wait = (pl.coalesce(answered, next_entered, until) - wait_start).clip(0)
    ring = pl.col("RING").clip(upper_bound=wait)
    # A diverted leg that ends before the last wait does, such as a menu, did not end that wait.
    is_diverted = is_run_end("call") & answered.is_null() & (pl.col("diversion_end") >= until)
    return segments.join(calls, "call", maintain_order="left").select(
        *("call", *_CALL_COLUMNS, "QUEUE", "AGENT", "HOLD", "WRAP", "UNKNOWN_PHASES"),
        START_TS=start,
        ANSWERED=answered.is_not_null().cast(pl.Int32),
        DIVERTED=pl.when(is_diverted).then(pl.lit(1, pl.Int32)),
        MENU=pl.when(wait_start > start).then(wait_start - start),
        WAIT=wait - ring.fill_null(0),
        RING=ring,
        TALK=(until - answered - pl.col("HOLD").fill_null(0)).clip(0),
        is_only_segment=is_first & is_run_end("call"),
    )
