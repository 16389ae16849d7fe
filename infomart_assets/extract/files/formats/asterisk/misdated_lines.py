"""Corrects the time of a line that is more than a day out of order in an otherwise ordered log."""

import polars as pl

from infomart_assets.extract.files.formats.asterisk.events import (
    ENTERS,
    EVENT,
    LOGINS,
    LOGOUTS,
    MEMBER_EVENTS,
)
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.formats.asterisk import STG_QUEUE_LOG_CALL
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.time_corrections import format_timestamp, record_corrections
from infomart_assets.runtime.validation import RULE
from resources.windows import DAY

LOGGED_TS = "logged_ts"
"""The column that holds a corrected line's original time, and null for any other line."""
_TS, _IS_OUTLIER = pl.col("EVENT_TS"), pl.col("is_outlier")
_PREVIOUS_TS, _NEXT_TS = pl.col("previous_ts"), pl.col("next_ts")
_STEPS_BACK = (_TS.diff() < -DAY).any()


def correct_times(events: pl.DataFrame) -> pl.DataFrame:
    """Returns `events`, which are in file order, with corrected EVENT_TS values and LOGGED_TS."""
    events = events.with_columns(pl.lit(None, pl.Int64).alias(LOGGED_TS))
    if not events.select(_STEPS_BACK).item():
        return events
    lines = _flag_outliers(events.with_row_index("index").filter(pl.col(RULE).is_null()))
    if lines.filter(~_IS_OUTLIER).select(_STEPS_BACK).item():
        return events
    corrections = pl.concat([_correct_member_lines(lines), _correct_call_lines(lines)])
    corrected_ts = pl.col("corrected_ts")
    return (
        events.with_row_index("index")
        .join(corrections, "index", "left", maintain_order="left")
        .with_columns(
            pl.when(corrected_ts.is_not_null()).then(_TS).alias(LOGGED_TS),
            EVENT_TS=corrected_ts.fill_null(_TS),
        )
        .drop("index", "corrected_ts")
    )


def _flag_outliers(lines: pl.DataFrame) -> pl.DataFrame:
    """An outlier is a run of equal times that lies far outside its two ordered neighbours."""
    lines = lines.with_columns(
        previous_ts=pl.when(_TS.diff() != 0).then(_TS.shift(1)).forward_fill(),
        next_ts=pl.when(_TS.diff(-1) != 0).then(_TS.shift(-1)).backward_fill(),
    )
    is_far = ~_TS.is_between(_PREVIOUS_TS - DAY, _NEXT_TS + DAY)
    lines = lines.with_columns(is_outlier=(is_far & (_PREVIOUS_TS <= _NEXT_TS)).fill_null(False))
    # Where two adjacent runs both look misplaced, either of them may be the right one.
    outlier_times = _TS.filter(_IS_OUTLIER).implode()
    is_ambiguous = _PREVIOUS_TS.is_in(outlier_times) | _NEXT_TS.is_in(outlier_times)
    return lines.with_columns(is_outlier=_IS_OUTLIER & ~is_ambiguous)


def _correct_member_lines(lines: pl.DataFrame) -> pl.DataFrame:
    """Picks the neighbour's time that adds no logged-in time.

    A logout or pause that is later than the next line is kept, as in a log grouped by agent.
    """
    is_corrected = EVENT.is_in(LOGINS) | (EVENT.is_in(MEMBER_EVENTS) & (_TS < _PREVIOUS_TS))
    corrected_ts = pl.when(EVENT.is_in(LOGOUTS)).then(_PREVIOUS_TS).otherwise(_NEXT_TS)
    return lines.filter(_IS_OUTLIER, is_corrected).select("index", corrected_ts=corrected_ts)


def _correct_call_lines(lines: pl.DataFrame) -> pl.DataFrame:
    """Each line of a queue entry implies its entry time, so an adjacent line has the exact time."""
    entry_ts = _TS - pl.sum_horizontal("WAIT", "TALK")
    trusted_entry_ts, is_entry = pl.when(~_IS_OUTLIER).then(entry_ts), EVENT == ENTERS
    adjacent_entry_ts = (
        pl.when(is_entry).then(trusted_entry_ts.shift(-1)).otherwise(trusted_entry_ts.shift(1))
    )
    return (
        lines.filter(is_entry | pl.col("WAIT").is_not_null())
        .with_columns(offset=(adjacent_entry_ts - entry_ts).over("CALLID", "QUEUE"))
        .filter(_IS_OUTLIER, pl.col("offset").abs() > DAY)
        .select("index", corrected_ts=_TS + pl.col("offset"))
    )


def record_reasons(writer: IngestWriter, records: pl.DataFrame) -> None:
    """Lists the corrected lines among `records` in STG_TRANSFORM_DISCARDS."""
    if not records[LOGGED_TS].count():
        return
    reasons = records.drop_nulls(LOGGED_TS).select(
        SOURCE,
        GUID=pl.concat_str(
            pl.lit(writer.source.name), "CALLID", "AGENT", _TS, separator="/", ignore_nulls=True
        ),
        REASON=pl.format(
            "The {} line dated {} is out of order in its log, and is counted at {} UTC.",
            EVENT,
            *map(format_timestamp, (LOGGED_TS, "EVENT_TS")),
        ),
    )
    record_corrections(writer.transaction, STG_QUEUE_LOG_CALL, reasons["GUID"], reasons)
