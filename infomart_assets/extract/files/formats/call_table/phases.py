"""Derives a call's start and phases from the timestamps and durations that its table has."""

from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files.formats.call_table import fields
from infomart_assets.extract.files.formats.call_table.mapping import (
    DURATIONS,
    TIME_FIELDS,
    UNITS,
    Mapping,
)
from infomart_assets.extract.files.gidb_rows.state_intervals import MAX_PHASE_SECONDS
from infomart_assets.extract.files.readers import datetime_parsing, durations
from infomart_assets.extract.files.readers.text_files import LINE
from infomart_assets.model.core.unknown_phases import UNKNOWN_TALK, UNKNOWN_WAIT
from infomart_assets.runtime.validation import get_plausible_window
from resources.windows import DAY

NEVER = (
    r"^(0|0\.0+|0000-00-00.*|(1970-01-01|1969-12-31|1900-01-01|0001-01-01|9999-12-31)([ T].*)?"
    r"|0?1[/.]0?1[/.](1970|1900)( .*)?)$"
)
"""The placeholders that systems write for a time that did not occur."""


def read_times(
    rows: pl.DataFrame, mapping: Mapping, zone: ZoneInfo, file_values: datetime_parsing.FileValues
) -> tuple[dict[str, pl.Series], dict[str, pl.Expr]]:
    """Returns `start`, each later time as seconds since `start`, and their validation rules."""
    later_fields = [
        field for field in TIME_FIELDS if field in mapping.columns and field != mapping.anchor_field
    ]
    text_columns = rows.select(
        LINE,
        *(
            fields.select_field(mapping, field)
            for field in {"date", mapping.anchor_field, *later_fields}
        ),
    )
    clocks = text_columns[mapping.anchor_field]
    dates = text_columns["date"] if "date" in mapping.columns else clocks
    if mapping.anchor_field == "date":
        clocks = dates = dates.zip_with(dates.str.contains(":"), dates + " 0:00")
    start = datetime_parsing.parse_timestamps(dates, clocks, mapping.date_format, zone, file_values)
    times, rules = {"start": start}, {}
    for name in later_fields:
        column = mapping.columns[name][0]
        texts = text_columns.select(pl.when(~pl.col(name).str.contains(NEVER)).then(name))[name]
        is_time_only = texts.str.contains(r"(?i)^\d\d?:[\d:.,]+\s*([AP]\.?M\.?)?$")
        days = dates.zip_with(is_time_only, texts) if is_time_only.any() else texts
        timestamps = datetime_parsing.parse_timestamps(
            days, texts, mapping.date_format, zone, file_values
        )
        # A time of day more than 12 hours before the start is on the next day.
        timestamps += DAY * (is_time_only & (timestamps < start - DAY // 2)).cast(pl.Int64)
        times[name] = _compute_elapsed(start, timestamps, zone)
        rules[f"{column} is not a time"] = pl.lit(timestamps.is_null() & texts.is_not_null())
        rules[f"{column} is before the start"] = pl.col(name) < 0
        rules[f"{column} is over two days after the start"] = pl.col(name) > MAX_PHASE_SECONDS
    return times, rules


def _compute_elapsed(start: pl.Series, end: pl.Series, zone: ZoneInfo) -> pl.Series:
    """Returns `end - start`, choosing the shortest non-negative result in a repeated DST hour."""
    late_start, late_end = (
        datetime_parsing.resolve_dst_latest(times.clip(*get_plausible_window()), zone)
        for times in (start, end)
    )
    candidates = (pl.lit(elapsed) for elapsed in (end - start, end - late_start, late_end - start))
    shortest = pl.min_horizontal(pl.when(elapsed >= 0).then(elapsed) for elapsed in candidates)
    return pl.select(shortest.fill_null(end - start)).to_series()


def read_durations(
    rows: pl.DataFrame, mapping: Mapping, file_values: dict[str, datetime_parsing.FileValues]
) -> tuple[dict[str, pl.Expr], dict[str, pl.Expr]]:
    """Returns each duration as the sum of its columns, and their validation rules."""
    text_columns = rows.select(**fields.select_duration_columns(mapping))
    lengths, rules = {}, {}
    for name in DURATIONS:
        lengths[name] = pl.lit(None, pl.Int64)
        for index, column in enumerate(mapping.columns.get(name, [])):
            texts = text_columns[f"{name} {index}"]
            seconds = durations.parse_seconds(
                texts, file_values[texts.name], UNITS[mapping.units[name]]
            )
            part = pl.lit(seconds)
            lengths[name] = (
                pl.coalesce(lengths[name] + part, lengths[name], part) if index else part
            )
            rules[f"{column} is not a duration"] = pl.lit(seconds.is_null() & texts.is_not_null())
            rules[f"{column} is over two days"] = part > MAX_PHASE_SECONDS
            # A backward clock adjustment makes the time before the queue negative, which counts as
            # 0.
            if name != "menu":
                rules[f"{column} is negative"] = part < 0
    return lengths, rules


def select_length(mapping: Mapping) -> pl.Expr:
    """Returns the seconds from the start to the end, or null if the table does not have them."""
    return pl.coalesce("end", "length") if "end" in mapping.columns else pl.col("length")


def derive_phases(
    mapping: Mapping, answered: pl.Expr
) -> tuple[dict[str, pl.Expr], dict[str, pl.Expr]]:
    """Returns the mapped phases, those derived from times and length, and validation rules."""
    columns = mapping.columns
    phases = {name: pl.col(name).fill_null(0).clip(0) for name in DURATIONS if name in columns}
    length = select_length(mapping)
    derived: dict[str, pl.Expr] = {}

    def sum_phases(*names: str) -> pl.Expr:
        all_phases = derived | phases
        return sum((all_phases[name] for name in names if name in all_phases), pl.lit(0, pl.Int64))

    if "enqueue" in columns:
        derived["menu"] = pl.coalesce("enqueue", pl.when(~answered).then(length), 0)
    if "answer" in columns or mapping.has_length:
        until_answer = sum_phases("menu", "ring")
        if "answer" in columns:
            until_answer = pl.col("answer")
        elif "talk" in columns:
            until_answer = length - sum_phases("talk", "hold")
        until_end = length if mapping.has_length else sum_phases("menu", "ring")
        derived["wait"] = pl.when(answered).then(until_answer).otherwise(until_end)
        derived["wait"] -= sum_phases("menu", "ring")
    if mapping.has_length:
        before = pl.col("answer") if "answer" in columns else sum_phases("menu", "wait", "ring")
        derived["talk"] = pl.when(answered).then(length - before - sum_phases("hold")).otherwise(0)
    if {"answer", "talk", "holds"} <= columns.keys() and mapping.has_length:
        has_holds = pl.col("holds").str.normalize("NFKC").str.contains("[1-9]")
        remainder = (length - pl.col("answer") - pl.col("talk")).clip(0)
        derived["hold"] = pl.when(answered & has_holds).then(remainder).fill_null(0)
    if "wrap-end" in columns and mapping.has_length:
        derived["wrap"] = (pl.col("wrap-end") - length).clip(0).fill_null(0)
    derived = {name: duration for name, duration in derived.items() if name not in columns}
    # Rounding can make a derived phase up to two seconds negative.
    rules = {
        f"its times are missing or leave no room for `{name}`": (duration < -2).fill_null(True)
        for name, duration in derived.items()
    }
    return phases | {name: duration.clip(0) for name, duration in derived.items()}, rules


def reconcile_phases(mapping: Mapping) -> dict[str, pl.Expr]:
    """Returns WAIT and TALK, corrected where they are empty or contradict the outcome, and
    UNKNOWN_PHASES.

    It needs the parsed fields beside the columns of a record.
    """
    is_answered, length = pl.col("ANSWERED") == 1, select_length(mapping)
    menu, wait, ring, talk, hold = (
        pl.col(name).fill_null(0) for name in ("MENU", "WAIT", "RING", "TALK", "HOLD")
    )
    columns = {}
    if "wait" in mapping.columns:
        max_wait = length - menu - ring
        # Without `unanswered_talk`, only the call's length shows that the caller waited that long.
        total_wait = {
            "wait": pl.min_horizontal(wait + talk, max_wait),
            None: pl.when(max_wait.is_not_null()).then(pl.min_horizontal(wait + talk, max_wait)),
        }.get(mapping.unanswered_talk, wait)
        unanswered_wait = pl.when(pl.col("wait").is_null()).then(max_wait).fill_null(total_wait)
        columns["WAIT"] = pl.max_horizontal(wait, pl.when(~is_answered).then(unanswered_wait))
    elif mapping.unanswered_talk == "wait" and not mapping.has_length:
        columns["WAIT"] = pl.when(is_answered).then("WAIT").otherwise(wait + talk)
    if {"talk", "answer"} <= mapping.columns.keys():
        remainder = (length - pl.col("answer") - hold).clip(0)
        columns["TALK"] = pl.coalesce(pl.when(pl.col("talk").is_null()).then(remainder), "TALK")

    def is_unavailable(measure: str) -> pl.Expr:
        return pl.lit(measure in mapping.unavailable)

    has_empty_wait = pl.lit("wait" in mapping.columns) & pl.col("wait").is_null() & length.is_null()
    # A talk time that runs during waits and fills the whole call hides the wait in a named queue.
    is_wait_in_talk = pl.col("queue").is_not_null() & pl.lit(
        mapping.unanswered_talk == "wait" and not {"wait", "answer"} & mapping.columns.keys()
    )
    lacks_wait = (
        pl.when(is_answered)
        .then(is_unavailable("ACCEPTED_TIME") | (is_wait_in_talk & (menu + ring == 0)))
        .otherwise(is_unavailable("ABANDONED_TIME") | has_empty_wait)
    ) & (columns.get("WAIT", wait).fill_null(0) == 0)
    lacks_talk = is_answered & is_unavailable("ENGAGE_TIME")
    unknown_phases = UNKNOWN_WAIT * lacks_wait.cast(pl.Int32) + UNKNOWN_TALK * lacks_talk
    return columns | {"UNKNOWN_PHASES": pl.when(unknown_phases > 0).then(unknown_phases)}


def check_unanswered_talk(mapping: Mapping, corrected_wait: pl.Expr) -> pl.Expr:
    """Returns whether `corrected_wait` includes the talk time of an unanswered call.

    Returns null if there is no such talk time, or if the mapping says what it is.
    """
    talk = pl.sum_horizontal("TALK", "HOLD")
    if "answer" in mapping.columns:
        talk = pl.max_horizontal(talk, select_length(mapping) - pl.col("answer"))
    is_in_wait = pl.lit(mapping.has_length)
    if "wait" in mapping.columns:
        is_in_wait = corrected_wait >= pl.col("WAIT") + talk
    is_unexplained = mapping.unanswered_talk is None
    return pl.when(pl.col("ANSWERED") == 0, talk > 0, is_unexplained).then(is_in_wait)
