"""Converts the rows of a call table to call records, according to a mapping."""

from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files.formats.call_table import fields, phases
from infomart_assets.extract.files.formats.call_table.mapping import DURATIONS, OUTCOMES, Mapping
from infomart_assets.extract.files.readers import datetime_parsing
from infomart_assets.extract.files.readers.text_files import LINE, PARSE_ERROR, TEXT
from infomart_assets.extract.files.table_mapping import ANY_OTHER, is_among, is_included
from infomart_assets.model.formats.call_table import INTERNAL, OUTBOUND
from infomart_assets.runtime.validation import RULE, get_plausible_window, select_first_violation

_TEXTS = ("queue", "agent", "caller", "dialled", "outcome", "queued", "id", "holds")
PHASES = [name.upper() for name in DURATIONS if name != "length"]
CONTENT = (
    "START_TS",
    "ANSWERED",
    "QUEUE",
    "AGENT",
    "CALLER",
    "DIALLED",
    *PHASES,
    "ATTRIBUTES",
    "MEDIUM",
    "DIRECTION",
    "UNKNOWN_PHASES",
    "DIVERTED",
)
MASKED_ID = "masked_id"
"""A second synthetic id, without the caller's digits, under which a call may be stored."""
TALK_IS_WAIT = "talk_is_wait"
"""Null unless an unanswered call has unexplained talk time: then whether that counts as wait."""
MEDIA = {
    **dict.fromkeys(("voice", "phone", "call", "phone call", "telephone", "callback"), "voice"),
    **dict.fromkeys(("chat", "web chat", "webchat", "live chat"), "chat"),
    **dict.fromkeys(("email", "e-mail", "mail"), "email"),
}
DIRECTIONS = {
    **dict.fromkeys(("inbound", "incoming", "in"), "inbound"),
    **dict.fromkeys((OUTBOUND, "outgoing", "out"), OUTBOUND),
    INTERNAL: INTERNAL,
}
_IS_OUTBOUND = pl.col("DIRECTION").eq_missing(OUTBOUND)


def parse_records(
    rows: pl.DataFrame,
    mapping: Mapping,
    zone: ZoneInfo,
    file_values: dict[str, datetime_parsing.FileValues],
) -> pl.DataFrame:
    """Returns one record per row, which is `ignored`, violates a RULE, or is a valid call."""
    plausible, zone = get_plausible_window(), mapping.zone or zone
    attached: pl.Expr = pl.lit(None, pl.String)
    if mapping.attached:
        values = (
            pl.coalesce(headers).alias(key) for key, headers in sorted(mapping.attached.items())
        )
        attached = pl.struct(values).struct.json_encode()
    texts = (fields.select_field(mapping, field) for field in _TEXTS)
    times, time_rules = phases.read_times(rows, mapping, zone, file_values["date"])
    lengths, length_rules = phases.read_durations(rows, mapping, file_values)
    parsed_rows = rows.select(
        LINE,
        TEXT,
        PARSE_ERROR,
        *texts,
        ATTRIBUTES=attached,
        counts=is_included(mapping.only),
        **_select_kinds(mapping),
        **times,
        **lengths,
    )
    if mapping.anchor_field == "end":
        parsed_rows = parsed_rows.with_columns(
            start=pl.col("start") - pl.col("length"), end="length"
        )

    rules = {}
    if mapping.outcomes:
        answered = _has_outcome(mapping, "answered")
        is_mapped = pl.any_horizontal(_has_outcome(mapping, name) for name in OUTCOMES)
        rules[f"{mapping.columns['outcome'][0]} is none of the mapping's outcomes"] = ~is_mapped
    elif "answer" in times:
        answered = pl.col("answer").is_not_null()
    else:
        answered = pl.col("agent").is_not_null() | (pl.col("talk") > 0).fill_null(False)
    rules["its date or time cannot be read"] = pl.col("start").is_null()
    rules["its date is not plausible"] = ~plausible.contains_time("start")
    if "id" in mapping.columns:
        rules["its id is empty"] = pl.col("id").is_null()
    if "direction" in mapping.columns:
        directions = pl.col("DIRECTION").is_in((OUTBOUND, INTERNAL))
        rules[f"{mapping.columns['direction'][0]} is no direction: see [values]"] = ~directions
    phase_lengths, phase_rules = phases.derive_phases(mapping, answered)
    rules |= time_rules | length_rules | phase_rules
    has_no_call = _has_outcome(mapping, "ignored") | ~pl.col("counts")
    calls = parsed_rows.with_columns(
        pl.coalesce(PARSE_ERROR, select_first_violation(rules)).alias(RULE),
        ignored=has_no_call & pl.col(PARSE_ERROR).is_null(),
        START_TS="start",
        ANSWERED=answered.cast(pl.Int32),
        DIVERTED=pl.when(_has_outcome(mapping, "diverted")).then(pl.lit(1, pl.Int32)),
        QUEUE=_select_queue(mapping, answered),
        AGENT=pl.when(answered | _IS_OUTBOUND).then("agent"),
        CALLER="caller",
        DIALLED="dialled",
        **{name: phase_lengths.get(name.lower(), pl.lit(None, pl.Int64)) for name in PHASES},
    )
    # Switches reuse their ids, so an id names a call only together with its day.
    days = datetime_parsing.format_local_dates(calls["START_TS"].clip(*plausible), zone)
    ids = {name: pl.format("{}/{}", days, value) for name, value in _build_ids(mapping).items()}
    if mapping.leg_gap is not None:
        ids |= {"INITIAL_ID": pl.col("id"), "LEG_GAP": pl.lit(mapping.leg_gap, pl.Int32)}
    corrections = phases.reconcile_phases(mapping)
    talk_is_wait = phases.check_unanswered_talk(mapping, corrections.get("WAIT", pl.col("WAIT")))
    # Synthetic ids are made of the values before the corrections, as in files already loaded.
    calls = calls.with_columns(talk_is_wait.alias(TALK_IS_WAIT), **ids, **corrections)
    return calls.select(LINE, TEXT, RULE, "ignored", TALK_IS_WAIT, *CONTENT, *ids)


def _select_kinds(mapping: Mapping) -> dict[str, pl.Expr]:
    """Returns MEDIUM and DIRECTION, which are null for a voice call and an inbound one."""
    medium, direction = (fields.select_field(mapping, name) for name in ("medium", "direction"))
    return {
        "MEDIUM": medium.replace(MEDIA).replace("voice", None),
        "DIRECTION": direction.replace(DIRECTIONS).replace("inbound", None),
    }


def _select_queue(mapping: Mapping, answered: pl.Expr) -> pl.Expr:
    default = pl.when(pl.col("DIRECTION").is_null()).then(pl.lit(mapping.source))
    queue = pl.col("queue") if "queue" in mapping.columns else default
    if mapping.leg_gap is not None and "queued" in mapping.columns:
        queue = queue.fill_null(default)
    for name in mapping.columns.keys() & {"queued", "enqueue"}:
        queue = pl.when(answered | pl.col(name).is_not_null()).then(queue)
    return pl.when(~_IS_OUTBOUND).then(queue)


def _has_outcome(mapping: Mapping, name: str) -> pl.Expr:
    values = mapping.outcomes.get(name, [])
    if ANY_OTHER not in values:
        return is_among(pl.col("outcome"), values)
    others = (
        outcome_values for outcome, outcome_values in mapping.outcomes.items() if outcome != name
    )
    return ~is_among(
        pl.col("outcome"), [value for outcome_values in others for value in outcome_values]
    )


def _build_ids(mapping: Mapping) -> dict[str, pl.Expr]:
    """Returns a row's id within its day. Without an `id` column, it is made of the row's values."""
    if mapping.leg_gap is not None:
        leg = pl.col("id", "START_TS", "ANSWERED", "AGENT")
        return {"RECORD_ID": pl.concat_str(leg, separator="/", ignore_nulls=True)}
    if "id" in mapping.columns:
        return {"RECORD_ID": pl.col("id")}
    # Three caller digits distinguish similar calls across files.
    values = pl.col("START_TS", "ANSWERED", "QUEUE", "AGENT", *PHASES)
    callers = {"RECORD_ID": pl.col("CALLER").str.tail(3), MASKED_ID: pl.lit("masked")}
    return {
        name: pl.concat_str(values, caller, separator="/", ignore_nulls=True)
        for name, caller in callers.items()
    }
