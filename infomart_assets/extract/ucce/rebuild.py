"""Rebuilds a Cisco source's GIDB rows from its staged rows, one chunk per transaction."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypedDict

import polars as pl

from infomart_assets.extract.files.gidb_rows import agent_states, state_intervals
from infomart_assets.extract.files.gidb_rows.call_replacement import (
    CHUNK_ROWS,
    read_stored_calls,
    replace_calls,
    scan_nearby_rows,
)
from infomart_assets.extract.ucce import agent_timeline
from infomart_assets.extract.ucce.calls import build_calls, find_incomplete_calls
from infomart_assets.extract.ucce.legs import CALL, build_legs
from infomart_assets.extract.ucce.objects import SiteObjects
from infomart_assets.extract.ucce.offers import build_offers
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.ucce import detail_codes as codes
from infomart_assets.model.ucce.detail_codes import ObjectKind
from infomart_assets.model.ucce.site_tables import (
    AGENT_EVENT_DETAIL,
    CALL_ID_SUFFIX,
    CALL_KEY,
    INCOMPLETE_CALLS,
    PHASES,
    REASON_CODE,
    ROUTE_CALL_DETAIL,
    ROW_DIGEST,
    TERMINATION_CALL_DETAIL,
    VARIABLES,
)
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source
from infomart_assets.runtime.stage_runner import plan_first_chunk, repeat_transaction
from resources.lookup import is_in_pruned
from resources.state import StateKey
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import (
    ALL_TIME,
    DAY,
    QUARTER_HOUR_SECONDS,
    Window,
    merge_windows,
)

CALL_TABLES = (TERMINATION_CALL_DETAIL, ROUTE_CALL_DETAIL)
_VOICE_LOOKAROUND_SECONDS, _TASK_LOOKAROUND_SECONDS = DAY, 8 * DAY
"""The maximum time between the starts of two rows of one call."""
_CALL_KEY = pl.col(CALL_KEY)
_CALL_NUMBER = pl.coalesce(_CALL_KEY, -1 - pl.col(ROW_DIGEST)).alias("call_number")
"""Identifies a call: an unrouted leg is a call by itself."""


class PendingCalls(TypedDict):
    windows: Sequence[Sequence[int]]
    since: int
    """Only the calls with a staged row from this audit key on have changed."""


PENDING_STATE = StateKey("ucce-pending/{}", PendingCalls(windows=[], since=0))


def enqueue_calls(writer: IngestWriter, windows: list[Window], since: int) -> None:
    if windows:
        state_key = PENDING_STATE.format(writer.source.key)
        pending = writer.transaction.get_state(state_key)
        since = min(since, pending["since"]) if pending["windows"] else since
        windows = merge_windows([*map(Window._make, pending["windows"]), *windows])
        writer.transaction.set_state(state_key, PendingCalls(windows=windows, since=since))


def enqueue_window(writer: IngestWriter, window: Window) -> None:
    """Enqueues every call in `window`, and the agent states from its start."""
    for table in (*CALL_TABLES, AGENT_EVENT_DETAIL):
        if (extent := writer.transaction.get_extent(table)) and extent.overlaps(window):
            enqueue_calls(writer, [extent.intersect(window)], since=0)
            agent_states.mark_dirty(writer, pl.Series([extent.intersect(window).start]))


def delete_calls(writer: IngestWriter, rows: pl.DataFrame) -> None:
    """Deletes the GIDB calls of the staged `rows`, whose edit can change a CALLID or a start."""
    if not rows.is_empty():
        call_ids = rows.select(f"{writer.source.name}/" + CALL_ID_SUFFIX).to_series()
        replace_calls(writer, read_stored_calls(writer, call_ids, rows["START_TS"], DAY), {})


def rebuild_pending_rows(job: JobRun, source: Source, closed_until: int) -> None:
    """An incomplete call is awaited if it began after `closed_until`."""

    def run_step(step: Callable[[IngestWriter], bool], transaction: Transaction) -> bool:
        return step(IngestWriter(job, transaction, source))

    for step in (
        partial(_rebuild_next_calls, closed_until),
        partial(_rebuild_due_calls, closed_until),
        _rebuild_next_states,
    ):
        repeat_transaction(job, partial(run_step, step), DATA_SOURCE_KEY=source.key)


def _filter_source(writer: IngestWriter, rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.filter(pl.col(SOURCE) == writer.source.key)


def _rebuild_next_calls(closed_until: int, writer: IngestWriter) -> bool:
    """Returns whether pending calls remain."""
    transaction, state_key = writer.transaction, PENDING_STATE.format(writer.source.key)
    pending = transaction.get_state(state_key)
    if not (windows := [Window(*bounds) for bounds in pending["windows"]]):
        return False
    chunk = plan_first_chunk(transaction, TERMINATION_CALL_DETAIL, CHUNK_ROWS, windows)
    chunk = transaction.get_first_chunk(ROUTE_CALL_DETAIL, chunk, CHUNK_ROWS)
    legs, requests = (
        _filter_source(writer, transaction.scan(table, chunk, pending["since"]))
        for table in CALL_TABLES
    )
    routed = pl.concat(
        rows.select(CALL_KEY, "START_TS", "MRDomainID").drop_nulls(CALL_KEY)
        for rows in (legs, requests)
    )
    unrouted_legs = legs.filter(_CALL_KEY.is_null()).collect()
    _rebuild_calls(writer, routed.collect(), unrouted_legs, closed_until)
    remaining = [part for window in windows for part in window.subtract(chunk)]
    transaction.set_state(state_key, PendingCalls(windows=remaining, since=pending["since"]))
    return bool(remaining)


def _rebuild_due_calls(closed_until: int, writer: IngestWriter) -> bool:
    """Closes the incomplete calls that are due, and reopens any that are not. Returns False."""
    later = Window(min(closed_until, ALL_TIME.end - 1), ALL_TIME.end)
    calls = _filter_source(writer, writer.transaction.scan_overlapping(INCOMPLETE_CALLS, later))
    due_calls = calls.filter(pl.col("END_TS").is_null() == (pl.col("START_TS") <= closed_until))
    _rebuild_calls(
        writer,
        due_calls.select(CALL_KEY, "START_TS", "MRDomainID").collect(),
        TERMINATION_CALL_DETAIL.create_empty(),
        closed_until,
    )
    return False


def _rebuild_calls(
    writer: IngestWriter, routed: pl.DataFrame, unrouted_legs: pl.DataFrame, closed_until: int
) -> None:
    """`routed` has the CALL_KEY, START_TS and MRDomainID of some rows of each routed call."""
    if routed.is_empty() and unrouted_legs.is_empty():
        return
    has_tasks = (routed["MRDomainID"] > codes.VOICE_DOMAIN).any()
    lookaround = _TASK_LOOKAROUND_SECONDS if has_tasks else _VOICE_LOOKAROUND_SECONDS
    is_selected = is_in_pruned(_CALL_KEY, routed[CALL_KEY].unique())

    def read_call_rows(table: Table) -> pl.DataFrame:
        rows = scan_nearby_rows(writer, table, routed["START_TS"], lookaround, lookaround)
        return rows.filter(is_selected).collect()

    terminations, requests = (
        rows.with_columns(_CALL_NUMBER, is_routed=_CALL_KEY.is_not_null())
        for rows in (
            pl.concat([read_call_rows(TERMINATION_CALL_DETAIL), unrouted_legs]),
            read_call_rows(ROUTE_CALL_DETAIL),
        )
    )
    summaries = pl.concat(
        rows.select("call_number", CALL_KEY, ROW_DIGEST, "START_TS", "NetQTime", "MRDomainID")
        for rows in (terminations, requests)
    )
    identities = _identify_calls(summaries, writer.source.name)
    terminations, requests = (
        rows.with_columns(
            call=identities["call_number"].search_sorted(rows["call_number"]).cast(pl.Int64)
        )
        for rows in (terminations, requests)
    )
    legs = build_legs(terminations, requests)
    offers = build_offers(legs)

    is_closed = pl.col("START_TS") <= closed_until
    incomplete = find_incomplete_calls(offers).join(identities, "call")
    writer.transaction.replace(
        INCOMPLETE_CALLS,
        read_call_rows(INCOMPLETE_CALLS),
        writer.with_source_key(incomplete).with_columns(pl.when(is_closed).then("END_TS")),
    )
    # What an agent has handled is not withheld, but an offer without an outcome is.
    awaited = incomplete.filter(~is_closed)
    offers = offers.filter(
        ~CALL.is_in(awaited.filter(~pl.col("is_served"))["call"].implode()),
        ~(CALL.is_in(awaited["call"].implode()) & pl.col("is_open")),
    )
    objects = SiteObjects(writer)
    calls, intervals = build_calls(
        legs, offers, objects.ensure_dbids, Codes.from_options(writer.job.options)
    )
    if objects.has_new_objects:
        objects.store_configuration()
    rows = state_intervals.build_gidb_rows(
        writer,
        calls.with_columns(CALLID=identities["CALLID"].gather(calls["call"])),
        intervals,
        _select_attached_data(terminations, requests),
        names_are_dbids=True,
    )
    # A call that was built from an agent leg alone began NetQTime before that leg.
    earliest_starts = summaries["START_TS"] - summaries["NetQTime"].fill_null(0)
    starts = pl.concat([summaries["START_TS"], earliest_starts])
    stored = read_stored_calls(writer, identities["CALLID"], starts, QUARTER_HOUR_SECONDS)
    replace_calls(writer, stored, rows)


def _identify_calls(rows: pl.DataFrame, site_name: str) -> pl.DataFrame:
    """Returns each `call_number` of `rows` in order, with its index `call` and its CALLID."""
    calls = rows.group_by("call_number").agg(pl.max("MRDomainID", CALL_KEY, ROW_DIGEST))
    return calls.sort("call_number").with_columns(
        call=pl.row_index().cast(pl.Int64), CALLID=f"{site_name}/" + CALL_ID_SUFFIX
    )


def _select_attached_data(*frames: pl.DataFrame) -> pl.DataFrame | None:
    """Returns each call's variables, from the row that ended last of those that have one."""
    keys = [
        name
        for name in (*VARIABLES, "WrapupData")
        if any(name in rows.columns and rows[name].count() for rows in frames)
    ]
    if not keys:
        return None
    rows = pl.concat(
        (
            rows.select("call", "END_TS", ROW_DIGEST, pl.selectors.by_name(keys, require_all=False))
            for rows in frames
        ),
        how="diagonal",
    )
    latest = (
        rows.sort("END_TS", ROW_DIGEST).group_by("call").agg(pl.col(keys).last(ignore_nulls=True))
    )
    return latest.unpivot(index="call", variable_name="KEYNAME", value_name="VALUE")


def _rebuild_next_states(writer: IngestWriter) -> bool:
    """Returns whether a chunk was rebuilt."""
    chunk = agent_states.pop_dirty_window(writer, TERMINATION_CALL_DETAIL, AGENT_EVENT_DETAIL)
    if not chunk:
        return False

    def scan_overlapping(table: Table, lookback_seconds: int) -> pl.LazyFrame:
        window = Window(
            chunk.start - lookback_seconds, chunk.end + agent_timeline.LOGIN_TOLERANCE_SECONDS
        )
        return _filter_source(writer, writer.transaction.scan_overlapping(table, window))

    events = scan_overlapping(
        AGENT_EVENT_DETAIL, agent_timeline.MAX_OPEN_SESSION_SECONDS + 1
    ).filter(
        agent_timeline.IS_USED_EVENT,
        (pl.col("Event") != codes.NOT_READY) | (pl.col("END_TS") >= chunk.start),
    )
    legs = scan_overlapping(TERMINATION_CALL_DETAIL, 0).filter(agent_timeline.IS_AGENT_LEG)
    timeline = agent_timeline.build_timeline(
        events.select("SkillTargetID", "Event", "ReasonCode", "START_TS", "END_TS").collect(),
        legs.select("AgentSkillTargetID", "START_TS", *PHASES).collect(),
        Codes.from_options(writer.job.options),
    ).filter(chunk.contains_time("ADDED_TS"))
    objects, reasons = SiteObjects(writer), read_reason_names(writer)
    timeline = timeline.with_columns(
        AGENTID=objects.ensure_dbids(ObjectKind.AGENT, timeline["agent"]),
        reason=pl.col("reason_code").cast(pl.String).replace(reasons),
    )
    if objects.has_new_objects:
        objects.store_configuration()
    agent_states.store_timeline(writer, timeline, chunk, codes.REASON_KEY)
    return True


def read_reason_names(writer: IngestWriter) -> dict[str, str]:
    """Returns the text of each ReasonCode. Of several, the newest that is not deleted counts."""
    rows = _filter_source(writer, writer.transaction.scan(REASON_CODE))
    rows = rows.drop_nulls(["ReasonCode", "ReasonText"]).sort(
        pl.col("Deleted").ne_missing("Y"), "ReasonCodeID"
    )
    return dict(rows.select(pl.col("ReasonCode").cast(pl.String), "ReasonText").collect().rows())
