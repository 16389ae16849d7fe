"""Conversations' segments, grouped into parts and calls."""

import polars as pl

from infomart_assets.extract.files.formats.genesys_cloud.records import explode_structs
from infomart_assets.extract.files.gidb_rows.child_calls import (
    AGENT,
    DIALLING,
    HOLDING,
    MENU,
    OUTSIDE,
    QUEUE,
    RINGING,
    TALKING,
    WRAPPING,
)
from infomart_assets.extract.files.readers import json_fields
from infomart_assets.model.core.expressions import compute_previous_max, is_run_start
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE

_KINDS = {
    **dict.fromkeys(("customer", "external"), OUTSIDE),
    **dict.fromkeys(("ivr", "botflow", "voicemail"), MENU),
    **dict.fromkeys(("agent", "user"), AGENT),
    "acd": QUEUE,
}
_STATES = {
    **dict.fromkeys(("dialing", "contacting"), DIALLING),
    "alert": RINGING,
    "interact": TALKING,
    **dict.fromkeys(("hold", "parked"), HOLDING),
    "wrapup": WRAPPING,
}
_AUXILIARY_MEDIA = ("screenshare", "cobrowse", "screenmonitoring")
_MONITORING_SEGMENTS = ("monitoring", "coaching", "barging")
_KIND, _STATE, _SINCE, _UNTIL = map(pl.col, ("kind", "state", "since", "until"))


def extract_segments(participants: pl.DataFrame) -> pl.DataFrame:
    """Returns one row for each segment that affects a metric, with its `part`."""
    kind = pl.col("purpose").replace_strict(_KINDS, default=None, return_dtype=pl.Int8)
    metric, metrics = pl.element().struct, pl.col("metrics").list
    wrap_ms = (
        metric["value"]
        .filter(metric["name"] == "tAcw")
        .cast(pl.Float64, strict=False)
        .cast(pl.Int64, strict=False)
    )

    def has_metric(*names: str) -> pl.Expr:
        return metrics.eval(metric["name"].is_in(names)).list.any().fill_null(False)

    sessions = (
        explode_structs(participants.with_columns(kind=kind).drop_nulls("kind"), "sessions")
        .filter(~pl.col("mediaType").is_in(_AUXILIARY_MEDIA).fill_null(False))
        .with_columns(
            wrap_ms=metrics.eval(wrap_ms).list.max(),
            flows_out=has_metric("tFlowOut"),
            consults=has_metric("nConsult", "nConsultTransferred"),
        )
        .drop("metrics")
    )
    segments = explode_structs(sessions.with_row_index("session"), "segments")
    name = pl.col("segmentType")
    segments = segments.with_columns(
        since=json_fields.parse_timestamps(segments["segmentStart"]),
        # A segment that was never closed ends with its conversation.
        until=pl.coalesce(
            json_fields.parse_timestamps(segments["segmentEnd"]),
            pl.when(name.ne_missing("wrapup")).then("ended"),
        ),
        state=name.replace_strict(_STATES, default=None, return_dtype=pl.Int8),
        transfers=pl.col("disconnectType")
        .str.contains("(?i)^(|consult|forward)transfer")
        .fill_null(False),
    )
    kept = segments.filter(name.ne_missing("scheduled"))
    is_late, is_open = _SINCE > pl.col("ended"), pl.col("segmentEnd").is_null()
    # The segments of a reopened conversation that is still active wait for a later download.
    unfinished = is_late & _has_match_in_group(
        "conversation", is_late & is_open & name.ne_missing("wrapup")
    )
    is_monitoring = _has_match_in_group(
        "session", name.is_in(_MONITORING_SEGMENTS)
    ) & ~_has_match_in_group("session", _STATE == TALKING)
    kept = kept.filter(~unfinished.fill_null(False), ~is_monitoring).drop_nulls(["since", "until"])
    return _assign_parts(_split_parked_sessions(kept))


def _has_match_in_group(key: str, condition: pl.Expr) -> pl.Expr:
    return pl.col(key).is_in(pl.col(key).filter(condition).implode())


def _split_parked_sessions(segments: pl.DataFrame) -> pl.DataFrame:
    """Splits a session at each parked message, which can be idle for days."""
    is_parked = ((pl.col("segmentType") == "parked") & (pl.col("mediaType") != "voice")).fill_null(
        False
    )
    is_transferred = (is_parked & pl.col("transfers") & ~is_run_start("session")).shift(
        -1, fill_value=False
    )
    return (
        segments.sort("session", "since", maintain_order=True)
        .with_columns(
            pl.col("transfers") | is_transferred,
            session=(is_run_start("session") | is_parked).cum_sum(),
        )
        .filter(~is_parked)
    )


def _assign_parts(segments: pl.DataFrame) -> pl.DataFrame:
    """A participant's sessions are one part where they overlap, as a callback and its call do."""
    sessions = (
        segments.filter(_STATE.ne_missing(WRAPPING))
        .group_by("conversation", "participant", "session")
        .agg(_SINCE.min(), _UNTIL.max())
        .sort("conversation", "participant", "since", "session")
    )
    is_new_part = _SINCE >= compute_previous_max(_UNTIL, "conversation", "participant")
    parts = sessions.select("session", part=is_new_part.cum_sum().cast(pl.Int64))
    numbered = segments.join(parts, "session", "left", maintain_order="left")
    # A session with only wrap-up belongs to the preceding session.
    part = pl.col("part").forward_fill().over("conversation", "participant")
    return numbered.with_columns(part).drop_nulls("part")


def drop_uninvolved_parts(segments: pl.DataFrame) -> pl.DataFrame:
    """Drops each ring that another agent's answer ended, and each menu nested in a talk."""
    is_connected = (_KIND == AGENT) & _STATE.is_in((TALKING, HOLDING))
    parts = (
        segments.filter(_KIND.is_in((AGENT, MENU)), _STATE.ne_missing(WRAPPING))
        .with_columns(answered=pl.when(is_connected).then(_SINCE))
        .group_by("conversation", "part", "kind")
        .agg(pl.min("since", "answered"), _UNTIL.max())
    )
    answered, end_ts = pl.col("answered"), pl.col("left")
    answering_parts = parts.drop_nulls("answered").select(
        "conversation", answered, rang=_SINCE, left=_UNTIL
    )
    is_answered_elsewhere = (pl.col("rang") < _UNTIL - TIMESTAMP_TOLERANCE) & (
        (answered - _UNTIL).abs() <= TIMESTAMP_TOLERANCE
    )
    is_within = (answered < _SINCE) & (end_ts > _UNTIL + TIMESTAMP_TOLERANCE)
    uninvolved_parts = (
        parts.filter(answered.is_null())
        .drop("answered")
        .join(answering_parts, "conversation")
        .filter(pl.when(_KIND == MENU).then(is_within).otherwise(is_answered_elsewhere))
    )
    return segments.filter(~pl.col("part").is_in(uninvolved_parts["part"].implode()))


def assign_rounds(segments: pl.DataFrame) -> pl.DataFrame:
    """Adds a zero-based `round` to the contact centre's internal `segments`.

    A new round starts when a conversation resumes after a queue or an agent finished it, as with a
    reply to an e-mail or a scheduled callback. That is not a transfer.
    """
    # A menu, like any transfer, continues the round into the next segment.
    is_transfer = pl.col("transfers") | pl.col("disconnectType").str.ends_with("Transfer")
    is_forwarding = (_KIND == MENU) | is_transfer
    parts = (
        segments.filter(_STATE.ne_missing(WRAPPING))
        .with_columns(led_on=pl.when(is_forwarding).then(_UNTIL).otherwise(0))
        .group_by("conversation", "part")
        .agg(_SINCE.min(), pl.max("until", "led_on"))
        .sort("conversation", "since", "part")
    )
    end_ts, forwarded_ts = (
        compute_previous_max(pl.col(column), "conversation") for column in ("until", "led_on")
    )
    resumes = (
        (end_ts > 0)
        & (_SINCE > end_ts + TIMESTAMP_TOLERANCE)
        & (forwarded_ts < end_ts - TIMESTAMP_TOLERANCE)
    )
    count = resumes.cum_sum().cast(pl.Int64)
    first = pl.when(is_run_start("conversation")).then(count).forward_fill()
    return segments.join(parts.select("part", round=count - first), "part", maintain_order="left")
