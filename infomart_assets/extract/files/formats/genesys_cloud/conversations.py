"""Converts Genesys Cloud conversation details to calls and state intervals."""

import polars as pl

from infomart_assets.extract.files.formats.genesys_cloud.records import SHAPE, explode_structs
from infomart_assets.extract.files.formats.genesys_cloud.segments import (
    assign_rounds,
    drop_uninvolved_parts,
    extract_segments,
)
from infomart_assets.extract.files.gidb_rows.child_calls import (
    AGENT,
    DIALLING,
    HOLDING,
    MENU,
    MISSED,
    OUTSIDE,
    PART,
    QUEUE,
    QUEUED,
    TALKING,
    WRAPPING,
)
from infomart_assets.extract.files.gidb_rows.state_intervals import (
    MENU_NAME,
    build_media_columns,
    collect_intervals,
    select_intervals,
)
from infomart_assets.extract.files.readers import json_fields
from infomart_assets.model.core.expressions import compute_previous_max, is_run_start, rank_in_run
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE

_KIND, _STATE, _SINCE, _UNTIL = map(pl.col, ("kind", "state", "since", "until"))
_ROUND = ["conversation", "round"]
_IS_CONNECTED = _STATE.is_in((TALKING, HOLDING))


def build_calls(
    staged: pl.DataFrame, codes: Codes
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Returns the calls, their state intervals and attached data. `staged` must have CALLID."""
    fields = json_fields.decode_json(staged["CONTENT"], SHAPE).struct.unnest()
    conversations = fields.select(
        "participants",
        "originatingDirection",
        staged["CALLID"],
        conversation=pl.row_index(),
        start=staged["START_TS"],
        ended=json_fields.parse_timestamps(fields["conversationEnd"]),
    )
    participants = explode_structs(
        conversations["conversation", "ended", "participants"], "participants"
    )
    segments = extract_segments(participants.drop("attributes").with_row_index("participant"))
    internal_segments = assign_rounds(drop_uninvolved_parts(segments.filter(_KIND != OUTSIDE)))
    calls = _build_call_rows(conversations.drop("participants"), segments, internal_segments, codes)
    call_columns = calls.select(
        *_ROUND,
        "call",
        "end",
        is_voice=pl.col("MEDIATYPE") == codes.media_voice[0],
        is_internal=pl.col("CALLTYPE") == codes.call_internal[0],
    )
    internal_segments = internal_segments.join(call_columns, _ROUND, maintain_order="left")
    attached = json_fields.explode_key_values(
        participants["conversation", "attributes"], "attributes"
    )
    attached = attached.join(calls["conversation", "call"], "conversation", maintain_order="left")
    return calls, _build_intervals(internal_segments), attached


def _build_call_rows(
    conversations: pl.DataFrame,
    segments: pl.DataFrame,
    internal_segments: pl.DataFrame,
    codes: Codes,
) -> pl.DataFrame:
    """Returns one call for each round of a conversation."""
    attributes = (
        segments.sort("conversation", "since", "part")
        .with_columns(has_customer=_KIND == OUTSIDE)
        .group_by("conversation")
        .agg(pl.col("mediaType", "ani", "dnis").first(ignore_nulls=True), pl.max("has_customer"))
    )
    direction = (
        pl.when(~pl.col("has_customer").fill_null(False))
        .then(codes.call_internal[0])
        .when(originatingDirection="outbound")
        .then(codes.call_outbound[0])
        .otherwise(codes.call_inbound[0])
    )
    is_later = pl.col("round") > 0
    calls = (
        conversations.join(attributes, "conversation", "left")
        .join(_summarize_rounds(internal_segments), "conversation", "left")
        .with_columns(pl.col("round").fill_null(0))
        .sort(_ROUND)
        .with_row_index("call")
    )
    calls = _add_customer_ends(calls, segments.filter(_KIND == OUTSIDE))
    return calls.select(
        *_ROUND,
        "call",
        "end",
        CALLID=pl.when(is_later).then(pl.format("{}+{}", "CALLID", "round")).otherwise("CALLID"),
        start=pl.when(is_later).then("begins").otherwise("start"),
        **build_media_columns(pl.when(is_later).then("medium").otherwise("mediaType"), codes),
        CALLTYPE=direction,
        CALLANI=pl.col("ani").str.strip_prefix("tel:"),
        CALLDNIS=pl.col("dnis").str.strip_prefix("tel:"),
    )


def _summarize_rounds(internal_segments: pl.DataFrame) -> pl.DataFrame:
    is_forwarded = (_KIND == QUEUE) & (pl.col("flows_out") | pl.col("transfers"))
    return (
        internal_segments.filter(_STATE.ne_missing(WRAPPING))
        .sort("conversation", "since", "part")
        .with_columns(
            moved_on=pl.when(is_forwarded).then(_UNTIL),
            taken_until=pl.when((_KIND == AGENT) & _IS_CONNECTED).then(_UNTIL),
        )
        .group_by(_ROUND)
        .agg(
            pl.max("moved_on", "taken_until"),
            begins=_SINCE.min(),
            ends=_UNTIL.max(),
            medium=pl.first("mediaType"),
        )
    )


def _add_customer_ends(calls: pl.DataFrame, external_segments: pl.DataFrame) -> pl.DataFrame:
    """Adds the `end` of each call for its customer."""
    following = pl.when(~is_run_start("conversation")).then("begins").shift(-1)
    rounds = calls.select("conversation", "call", "ends", following=following)
    ends = (
        external_segments.select("conversation", "since", "until")
        .join(rounds, "conversation")
        .filter(pl.col("following").is_null() | (_SINCE <= pl.col("ends")))
        .with_columns(end=pl.min_horizontal(_UNTIL, "following"))
        .group_by("call")
        .agg(pl.max("end"))
    )
    # A customer who disconnects just as the queue forwards the call has not abandoned.
    moved_on, end = pl.col("moved_on"), pl.col("end")
    flowed_out = (moved_on >= pl.col("ends") - TIMESTAMP_TOLERANCE) & (
        pl.col("taken_until").fill_null(0) < moved_on - TIMESTAMP_TOLERANCE
    )
    extended_end = pl.when(flowed_out & end.is_not_null()).then(moved_on + TIMESTAMP_TOLERANCE + 1)
    return calls.join(ends, "call", "left", maintain_order="left").with_columns(
        end=pl.max_horizontal(end, extended_end)
    )


def _build_intervals(segments: pl.DataFrame) -> pl.DataFrame:
    def merge_segments(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by(PART).agg(
            pl.min("since", "queueId", "purpose"), pl.max("until", "joins"), offer=pl.first("part")
        )

    segments = segments.with_columns(joins=_is_joining(segments))
    queues = merge_segments(segments.filter(_KIND == QUEUE, _STATE == TALKING))
    menus = merge_segments(segments.filter("is_voice", _KIND == MENU))
    agents = segments.filter(_KIND == AGENT, _STATE.is_not_null())
    on_call = agents.filter(_STATE != WRAPPING)
    # An agent's offer comes from the queue entry that was active in the agent's `queueId`.
    offers = (
        merge_segments(on_call)
        .with_columns(_SINCE + 1)
        .sort("since")
        .join_asof(
            queues.sort("since", "part"),
            on="since",
            by=["call", "queueId"],
            check_sortedness=False,
        )
        .select(
            *PART,
            leaves=_UNTIL,
            offer=pl.when(pl.col("until_right") >= _SINCE - 1)
            .then("offer_right")
            .otherwise("offer"),
        )
    )
    agents = agents.join(offers, PART).with_columns(name="userId")
    on_call = agents.filter(_STATE != WRAPPING)
    answers = _STATE.is_in((TALKING, HOLDING, DIALLING)).any().over(PART)
    missed = ~answers & (pl.col("end") > _UNTIL + 1).fill_null(True)
    # Dialling a callback is handling time, not part of the customer's wait.
    answered = pl.when(_IS_CONNECTED).then(_SINCE).min().over(PART)
    is_callback_dial = (_STATE == DIALLING) & (answered <= _SINCE) & (answered < _UNTIL)
    state = pl.when(missed).then(MISSED).when(is_callback_dial).then(TALKING).otherwise(_STATE)
    # A hold can be nested in a talk segment, which then resumes.
    resumed = on_call.filter(_STATE == HOLDING, pl.col("leaves") > _UNTIL)
    last = segments.filter("is_voice", _STATE.ne_missing(WRAPPING))
    transfers = pl.col("transfers")
    last = (
        last.sort(_UNTIL, _SINCE, _KIND, ~transfers).unique("call", keep="last").filter(transfers)
    )
    external_transfers = last.with_columns(part=-pl.col("part"), offer=0, name=None)
    menu = pl.when(purpose="voicemail").then(pl.lit("Voicemail")).otherwise(pl.lit(MENU_NAME))
    intervals = [
        select_intervals(menus.lazy(), MENU, TALKING, _SINCE, _UNTIL, name=menu),
        select_intervals(
            queues.lazy(), QUEUE, QUEUED, _SINCE, _UNTIL, name="queueId", joins="joins"
        ),
        select_intervals(on_call.lazy(), AGENT, state, _SINCE, _UNTIL, joins="joins"),
        select_intervals(resumed.lazy(), AGENT, TALKING, _UNTIL, _UNTIL),
        select_intervals(_select_wrap_ups(agents).lazy(), AGENT, WRAPPING, _SINCE, _UNTIL),
        select_intervals(
            external_transfers.lazy(), OUTSIDE, TALKING, _UNTIL, pl.max_horizontal(_UNTIL, "end")
        ),
    ]
    return _renumber_parts(collect_intervals(intervals))


def _is_joining(segments: pl.DataFrame) -> pl.Expr:
    """Tests whether a segment is not a consultation, although an agent is already connected."""
    consulting = segments.filter("consults")["call"].implode()
    is_conference = (pl.col("conference") == "true").fill_null(False) & ~pl.col("call").is_in(
        consulting
    )
    # An internal caller to a queue is connected while waiting for the first answer.
    answers = (
        segments.filter("is_internal", _KIND == AGENT, _IS_CONNECTED)
        .group_by(PART)
        .agg(_SINCE.min())
        .group_by("call")
        .agg(_SINCE.sort().slice(1).first())
    )
    first_answer_ts = pl.col("call").replace_strict(
        answers["call"], answers["since"], default=None, return_dtype=pl.Int64
    )
    return is_conference | (pl.col("is_internal") & (_SINCE <= first_answer_ts).fill_null(True))


def _select_wrap_ups(agents: pl.DataFrame) -> pl.DataFrame:
    """Returns wrap-ups without overlap, since a callback and its call can both record one."""
    measured = _SINCE + ((pl.col("wrap_ms") + 500) // 1000).clip(0)
    wraps = (
        agents.filter(_STATE == WRAPPING)
        .with_columns(until=pl.min_horizontal(_UNTIL, measured))
        .sort(*PART, "since", "until")
    )
    # A wrap-up that starts just before the call's end is not shortened.
    on_call_until = pl.when(pl.col("leaves") > _SINCE + TIMESTAMP_TOLERANCE).then("leaves")
    since = pl.max_horizontal(_SINCE, on_call_until, compute_previous_max(_UNTIL, *PART))
    return wraps.with_columns(since=since).filter(_UNTIL > _SINCE)


def _renumber_parts(intervals: pl.DataFrame) -> pl.DataFrame:
    """Renumbers the unordered participants, because `part` orders events within one second."""
    order = (
        intervals.with_columns(dials=_STATE == DIALLING)
        .group_by(PART)
        .agg(_SINCE.min(), _KIND.first(), pl.max("dials"))
        .sort("call", "since", ~pl.col("dials"), _KIND == OUTSIDE, "kind", "part")
    )
    numbers = order.select(*PART, number=rank_in_run("call").cast(pl.Int64))
    return (
        intervals.join(numbers, PART, maintain_order="left")
        .with_columns(part="number")
        .drop("number")
    )
