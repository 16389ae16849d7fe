"""Reads a queue log, as text or as the realtime table, into typed events."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.files.formats.asterisk import table_columns
from infomart_assets.extract.files.formats.asterisk.events import (
    ABANDONS,
    ATTENDED,
    CALL_EVENTS,
    COMPLETIONS,
    CONNECTS,
    EVENT,
    MEMBER_EVENTS,
    RESTARTS,
    RINGS,
    TRANSFERS,
)
from infomart_assets.extract.files.formats.asterisk.misdated_lines import correct_times
from infomart_assets.extract.files.gidb_rows.state_intervals import MAX_PHASE_SECONDS
from infomart_assets.extract.files.readers import datetime_parsing, durations
from infomart_assets.extract.files.readers.delimited import MAX_HEADER_LINE, DelimitedFile
from infomart_assets.extract.files.readers.text_files import (
    LINE,
    PARSE_ERROR,
    TEXT,
    UTF_8,
    read_first_lines,
    read_line_chunks,
)
from infomart_assets.extract.files.table_mapping import TableMapping
from infomart_assets.runtime.validation import RULE, get_plausible_window, select_first_violation
from resources.errors import MartError
from resources.source_db import SourceDatabase

_COLUMNS = ["time", "callid", "queuename", "agent", "event"]
_DATA_COLUMNS = [f"data{number}" for number in range(1, 6)]
_LAYOUTS = [
    (columns, parameters)
    # The second are the names in QueueMetrics' table.
    for columns in (_COLUMNS, ["time_id", "call_id", "queue", "agent", "verb"])
    for parameters in ([*_DATA_COLUMNS, "data"], _DATA_COLUMNS, _DATA_COLUMNS[:4], ["data"])
]
_TEXT_LINE = re.compile(r"\s*\d{9,10}(\.\d+)?\s*(\|[^|]*){4}")
_SAVED_LINE = re.compile(r'"?\d{9,10}"?([|,;\t])(?:[^|,;\t]*\1){3}"?[A-Z]{3}')
"""The text form as a spreadsheet saves it: with quotes or another separator, and no header."""
_PAGE_ROWS = 150_000


def is_native_log(path: Path) -> bool:
    """Tests whether `path` is in Asterisk's native log format, rather than a table."""
    leading_lines = read_first_lines(path, MAX_HEADER_LINE)
    return not "".join(leading_lines).strip() or any(map(_TEXT_LINE.match, leading_lines))


def has_queue_events(path: Path) -> bool:
    """Tests whether `path` begins like a queue log, and not like any table with a time first."""
    events = {*CALL_EVENTS, *MEMBER_EVENTS, RESTARTS} - {CONNECTS, ABANDONS, *TRANSFERS}
    text = "".join(read_first_lines(path, MAX_HEADER_LINE)).upper()
    return is_native_log(path) or any(event in text for event in (*events, "QUEUENAME"))


def read_file(
    path: Path, zone: ZoneInfo, mapping: TableMapping | None = None
) -> Iterator[pl.DataFrame]:
    if is_native_log(path):
        return parse_text(read_line_chunks(path), zone)
    if mapping:
        return _read_mapped_table(path, zone, mapping)
    for columns, parameters in _LAYOUTS:
        try:
            table = DelimitedFile.from_headers(path, columns + parameters, UTF_8)
        except MartError:
            continue
        dates = datetime_parsing.defer_file_dates(
            rows[columns[0]] for rows in table.iter_chunks(False)
        )
        return _parse_events(
            (_join_parameters(rows, columns) for rows in table.iter_chunks(False)), zone, dates
        )
    for preset in table_columns.iter_presets():
        with suppress(MartError):
            return _read_mapped_table(path, zone, preset)
    if match := next(
        filter(None, map(_SAVED_LINE.match, read_first_lines(path, MAX_HEADER_LINE))), None
    ):
        return parse_text(
            (_normalize_separators(chunk, match[1]) for chunk in read_line_chunks(path)), zone
        )
    raise MartError(
        f"{path} is not a queue log: it has neither lines of time|callid|queue|agent|event nor"
        f" the columns {', '.join(_COLUMNS)} and data or data1 to data5. Else use --mapping."
    )


def _read_mapped_table(path: Path, zone: ZoneInfo, mapping: TableMapping) -> Iterator[pl.DataFrame]:
    table, table_mapping = mapping.open_table(path)

    def read_chunks() -> Iterator[pl.DataFrame]:
        return (
            table_columns.convert_rows(rows, table_mapping) for rows in table.iter_chunks(False)
        )

    dates = datetime_parsing.defer_file_dates(rows["time"] for rows in read_chunks())
    return _parse_events(read_chunks(), mapping.zone or zone, dates, mapping.date_format)


def _normalize_separators(lines: pl.DataFrame, separator: str) -> pl.DataFrame:
    field = f'(?:"([^"]*)"|([^{separator}]*))(?:[{separator}]|$)'
    return lines.with_columns(pl.col(TEXT).str.replace_all(field, "${1}${2}|"))


def parse_text(chunks: Iterable[pl.DataFrame], zone: ZoneInfo) -> Iterator[pl.DataFrame]:
    return _parse_events(map(_split_fields, chunks), zone)


def _choose_table_layout(
    column_names: set[str], mapping: TableMapping | None = None
) -> tuple[list[str], str, Callable[[pl.DataFrame], pl.DataFrame]]:
    """Returns the columns to read, that of the time, and a conversion to the realtime table's."""
    for columns, parameters in () if mapping else _LAYOUTS:
        if column_names.issuperset(columns + parameters):
            return columns + parameters, columns[0], partial(_join_parameters, columns=columns)
    for candidate in [mapping] if mapping else table_columns.iter_presets():
        required, optional = candidate.list_headers()
        if column_names.issuperset(map(str.lower, required)):
            names = [
                name for name in dict.fromkeys(required + optional) if name.lower() in column_names
            ]
            candidate = candidate.restrict_to(names)
            convert_rows = partial(table_columns.convert_rows, mapping=candidate)
            return names, candidate.list_source_columns("time")[0], convert_rows
    expected_columns = mapping.list_headers()[0] if mapping else _COLUMNS
    raise MartError(f"the database has no table queue_log with {', '.join(expected_columns)}.")


def read_database(
    name: str, url: sa.URL, zone: ZoneInfo, mapping: TableMapping | None = None
) -> Iterator[pl.DataFrame]:
    with SourceDatabase(name, url) as database:
        table = database.reflect_table("QUEUE_LOG")
        column_names = set() if table is None else {column.key.lower() for column in table.c}
        columns, time_column, convert_rows = _choose_table_layout(column_names, mapping)
        assert table is not None
        selected_columns = [sa.cast(table.c[name.upper()], sa.Text).label(name) for name in columns]
        order = table.c["ID" if "id" in column_names else time_column.upper()]

        def read_pages() -> Iterator[pl.DataFrame]:
            query, first = sa.select(*selected_columns, order.label("place")).order_by(order), 1
            page = query.limit(_PAGE_ROWS) if "id" in column_names else query
            while not (rows := database.read(page, _PAGE_ROWS)).is_empty():
                texts = rows.drop("place").cast(pl.String)
                texts = texts.with_columns(
                    pl.concat_str(pl.all().fill_null(""), separator="|").alias(TEXT),
                    pl.lit(None, pl.String).alias(PARSE_ERROR),
                )
                yield convert_rows(texts.with_row_index(LINE, first))
                if "id" not in column_names:
                    return
                first += rows.height
                page = query.where(order > int(rows["place"][-1])).limit(_PAGE_ROWS)

        yield from _parse_events(read_pages(), (mapping and mapping.zone) or zone)


def _split_fields(lines: pl.DataFrame) -> pl.DataFrame:
    text = pl.col(TEXT)
    is_padded = text.str.contains_any([" |", "| ", "\t"]) | text.str.ends_with(" ")
    if lines.select((is_padded | ~text.str.contains(r"^\d")).any()).item():
        # A crash can leave NUL bytes before a line, and joining files a byte-order mark.
        text = text.str.strip_chars(" \t\0\ufeff").str.replace_all(r"\s*\|\s*", "|")
        lines = lines.filter(text.str.strip_chars("|") != "")
    cells = text.str.splitn("|", 6).struct.rename_fields([*_COLUMNS, "data"])
    parse_error = pl.when(pl.col("event").is_null()).then(pl.lit("it has fewer than five fields"))
    return (
        lines.with_columns(cells=cells).unnest("cells").with_columns(parse_error.alias(PARSE_ERROR))
    )


def _join_parameters(rows: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Joins data1 to data5 into `data`. A table can have both forms; each row fills one."""
    rows = rows.rename(dict(zip(columns, _COLUMNS, strict=True)))
    rows = rows.with_columns(pl.exclude(LINE, TEXT, PARSE_ERROR).str.strip_chars())
    numbered = [pl.col(name).fill_null("") for name in _DATA_COLUMNS if name in rows.columns]
    data = pl.concat_str(numbered or pl.lit(""), separator="|")
    if "data" in rows.columns:
        data = pl.when(pl.col("data") != "").then("data").otherwise(data)
    return rows.with_columns(data=data)


def _parse_events(
    chunks: Iterator[pl.DataFrame],
    zone: ZoneInfo,
    dates: datetime_parsing.FileValues | None = None,
    date_format: str | None = None,
) -> Iterator[pl.DataFrame]:
    """Numbers identical lines within one run of a second as separate events.

    Identical lines in different runs are duplicates.
    """
    run, duplicate_key = pl.col("EVENT_TS").rle_id(), pl.col("alike")
    previous_events = pl.DataFrame()
    for rows in filter(len, chunks):
        new_events = correct_times(
            _parse_columns(rows, _parse_times(rows, zone, dates, date_format))
        )
        events = pl.concat([previous_events, new_events], how="diagonal")
        numbered = events.with_columns(
            alike=pl.struct(run, "CALLID", "QUEUE", "AGENT", "EVENT").hash(),
            OCCURRENCE=pl.lit(1, pl.Int64),
        )
        if numbered["alike"].n_unique() < numbered.height:
            numbered = numbered.with_columns(
                OCCURRENCE=duplicate_key.cum_count().over(duplicate_key).cast(int)
            )
        yield numbered.drop("alike")[previous_events.height :]
        previous_events = events.filter(run == run.last())


def _parse_times(
    rows: pl.DataFrame,
    zone: ZoneInfo,
    dates: datetime_parsing.FileValues | None,
    date_format: str | None,
) -> pl.Series:
    time_texts = rows["time"]
    times = time_texts.cast(pl.Int64, strict=False)
    if not times.has_nulls():
        return times
    if times.null_count() <= len(times) // 2:
        return times.fill_null(time_texts.cast(pl.Float64, strict=False).cast(int, strict=False))
    times = datetime_parsing.parse_timestamps(time_texts, time_texts, date_format, zone, dates)
    later = datetime_parsing.resolve_dst_latest(times.clip(*get_plausible_window()), zone)
    # In a repeated DST hour, the timestamp in a call's id determines the occurrence.
    created_ts = rows["callid"].str.extract(r"(\d{10})\.\d+$").cast(pl.Int64)
    is_later_occurrence = (created_ts > times + 60).forward_fill().fill_null(False)
    is_repeated = (later - times).is_between(1, 7200).fill_null(False)
    return later.zip_with(is_later_occurrence & is_repeated, times)


def _parse_columns(rows: pl.DataFrame, times: pl.Series) -> pl.DataFrame:
    def replace_none(column: str) -> pl.Expr:
        return pl.when(~pl.col(column).is_in(["NONE", ""])).then(column)

    rows = rows.select(
        LINE,
        TEXT,
        PARSE_ERROR,
        EVENT_TS=times,
        CALLID=replace_none("callid"),
        QUEUE=replace_none("queuename"),
        AGENT=replace_none("agent"),
        EVENT=pl.col("event").str.to_uppercase(),
        DATA=pl.col("data").fill_null("").str.strip_chars_end("| "),
    )
    split = rows["DATA"].str.split_exact("|", 4).struct.unnest()
    cells = [pl.lit(column) for column in split]
    # An attended transfer by LINK names two channels before its numbers.
    is_link = (
        (EVENT == ATTENDED) & (cells[0] == "LINK") & cells[2].cast(int, strict=False).is_null()
    )
    rows = rows.with_columns(
        place=EVENT.replace_strict(table_columns.WAIT_INDEX_BY_EVENT, default=None)
        + is_link.fill_null(False),
        ends_talk=EVENT.is_in((*COMPLETIONS, *TRANSFERS)),
        rings=EVENT.is_in(RINGS),
    )

    def select_parameter(offset: int) -> pl.Expr:
        return pl.coalesce(pl.when(place=index).then(cells[index + offset]) for index in (0, 2, 3))

    rows = rows.with_columns(
        wait=select_parameter(0),
        talk=pl.when("ends_talk").then(select_parameter(1)),
        ring=pl.when("rings").then(cells[0]).when(EVENT == CONNECTS).then(cells[2]),
    ).with_columns(pl.when(pl.col(name) != "").then(name) for name in ("wait", "talk", "ring"))
    wait, talk, ring = (
        pl.lit(durations.parse_seconds(rows[name])).alias(name.upper())
        for name in ("wait", "talk", "ring")
    )
    rounded = pl.when("rings").then((ring + 500) // 1000).otherwise(ring)
    rows = rows.with_columns(wait, talk, RING=rounded)
    is_call_event, is_member_event = EVENT.is_in(CALL_EVENTS), EVENT.is_in(MEMBER_EVENTS)
    rules = {
        "it names no event": EVENT.fill_null("") == "",
        "its time cannot be read": pl.col("EVENT_TS").is_null(),
        "its date is not plausible": ~get_plausible_window().contains_time("EVENT_TS"),
        "it names no call or no queue": is_call_event
        & pl.any_horizontal(pl.col("CALLID", "QUEUE").is_null()),
        "it names no member": is_member_event & pl.col("AGENT").is_null(),
    }
    for name in ("wait", "talk", "ring"):
        is_valid = pl.col(name.upper()).is_between(0, MAX_PHASE_SECONDS).fill_null(False)
        rules[f"its {name} is not a duration of up to two days"] = (
            pl.col(name).is_not_null() & ~is_valid
        )
    # A ring of zero duration means a busy or unreachable phone, which did not alert the agent.
    is_empty_ring = (pl.col("rings") & (pl.col("RING").fill_null(0) == 0)).fill_null(False)
    is_known = is_call_event | is_member_event | (EVENT == RESTARTS)
    return (
        rows.with_columns(pl.coalesce(PARSE_ERROR, select_first_violation(rules)).alias(RULE))
        .with_columns(ignored=pl.col(RULE).is_null() & (~is_known | is_empty_ring))
        .drop("place", "ends_talk", "rings", "wait", "talk", "ring")
    )
