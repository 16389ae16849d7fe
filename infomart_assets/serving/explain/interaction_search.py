"""Finds interactions by their id, by one of their calls, or by the customer's number."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import gidb, settings
from infomart_assets.model.core.dimensions import INTERACTION_TYPE
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
    START_KEY,
)
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.serving.explain.periods import format_local_time, parse_time_range
from resources.errors import MartError
from resources.lake import Snapshot
from resources.windows import DAY, QUARTER_HOUR_SECONDS, Window, get_bounding_window

KINDS = ("interaction", "call", "caller")
MAX_RESULTS = 100
_SEARCH_STEP_SECONDS = 31 * DAY
_MAX_ID_LENGTH = 300
_NATIONAL_DIGITS = 7


class SearchResult(NamedTuple):
    interactions: pl.DataFrame
    """Rows of INTERACTION_FACT, the latest first."""
    note: str | None
    """Describes the range that was not searched or the rows that were omitted."""


def find_interactions(
    mart: Mart, snapshot: Snapshot, text: str, by: str | None = None, at: str | None = None
) -> SearchResult:
    """Without `at`, the search goes back a month at a time, until a month has a match."""
    text = text.strip()
    if not 0 < len(text) <= _MAX_ID_LENGTH:
        raise MartError(f"Specify an id or a number of at most {_MAX_ID_LENGTH} characters.")
    if by and by not in KINDS:
        raise MartError(f"An id is of one of these kinds: {', '.join(KINDS)}.")
    extent, kinds = snapshot.get_extent(INTERACTION_FACT), [by] if by else KINDS
    for window in (
        [_floor_window_start(parse_time_range(at, mart.zone))]
        if at
        else _iter_windows_backwards(extent)
    ):
        ids = _find_ids(mart, snapshot, window, text, kinds)
        if ids.is_empty():
            continue
        is_match = pl.col("INTERACTION_ID").is_in(ids["INTERACTION_ID"].implode())
        rows = (
            snapshot.scan(INTERACTION_FACT, get_bounding_window(ids[START_KEY]))
            .filter(is_match)
            .collect()
        )
        rows = rows.sort("START_TS", "INTERACTION_ID", descending=True)
        note = None
        if rows.height > MAX_RESULTS:
            note = f"Only the latest {MAX_RESULTS} of {rows.height:,}. Name a day to see others."
        elif not at and extent and extent.start < window.start and ids["by_number"].any():
            since = format_local_time(window.start, mart.zone)[:10]
            note = f"Searched back to {since}. Name a day, month or year to see earlier ones."
        return SearchResult(rows.head(MAX_RESULTS), note)
    retained_from = mart.control.get_state(PURGED_STATE).get(INTERACTION_FACT.name)
    note = (
        f"Interactions before {format_local_time(retained_from, mart.zone)} are purged."
        if retained_from
        else None
    )
    return SearchResult(INTERACTION_FACT.create_empty(), note)


def _floor_window_start(window: Window) -> Window:
    return Window(window.start // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS, window.end)


def _iter_windows_backwards(extent: Window | None) -> Iterator[Window]:
    if extent:
        yield from (
            Window(end - _SEARCH_STEP_SECONDS, end)
            for end in range(extent.end, extent.start, -_SEARCH_STEP_SECONDS)
        )


def _find_ids(
    mart: Mart, snapshot: Snapshot, window: Window, text: str, kinds: Sequence[str]
) -> pl.DataFrame:
    interactions = snapshot.scan(INTERACTION_FACT, window)
    matches = [(interactions.clear(), False)]
    if "interaction" in kinds and re.fullmatch("[0-9]{1,18}", text):
        matches.append((interactions.filter(INTERACTION_ID=pl.lit(int(text), pl.Int64)), False))
    if "caller" in kinds:
        matches.append((interactions.filter(_is_customer(snapshot, text)), True))
    if "call" in kinds:
        margin = mart.options.get(settings.MAX_CALL_DURATION) + QUARTER_HOUR_SECONDS
        matches += [(rows, False) for rows in _scan_by_call(snapshot, window, text, margin)]
    return pl.concat(
        rows.select("INTERACTION_ID", START_KEY, by_number=pl.lit(by_number))
        for rows, by_number in matches
    ).collect()


def _is_customer(snapshot: Snapshot, text: str) -> pl.Expr:
    """Matches a phone number regardless of separators, with or without its country code."""
    types = snapshot.scan(INTERACTION_TYPE).filter(INTERACTION_TYPE_CODE="OUTBOUND").collect()
    is_outbound = pl.col("INTERACTION_TYPE_KEY").is_in(types["INTERACTION_TYPE_KEY"].implode())
    address = pl.when(is_outbound).then("TARGET_ADDRESS").otherwise("SOURCE_ADDRESS")
    if not re.fullmatch(r"\+?[ ().-]*[0-9][0-9 ().-]*", text):
        return address.str.to_lowercase() == text.lower()
    query_digits, digits = re.sub("[^0-9]", "", text), address.str.replace_all(r"[+ ().-]", "")
    if len(national := query_digits.lstrip("0")) < _NATIONAL_DIGITS:
        return digits == query_digits
    # Either side may be the one that has the code, which is of up to three digits.
    shorter = [national[n:] for n in range(4) if len(national) - n >= _NATIONAL_DIGITS]
    return digits.str.ends_with(national) | digits.str.strip_chars_start("0").is_in(shorter)


def _scan_by_call(snapshot: Snapshot, window: Window, text: str, margin: int) -> list[pl.LazyFrame]:
    """Facts are retained longer than GIDB calls, which add connection ids and merged calls."""

    def is_named(column: str) -> pl.Expr:
        # The id of a call from a file begins with its source's name.
        return (pl.col(column) == text) | pl.col(column).str.ends_with(f"/{text}")

    named = is_named("CALLID") | (pl.col("CONNID") == text)
    is_voice = pl.col("MEDIATYPE").fill_null(1) == 1
    calls = snapshot.scan(gidb.G_CALL, Window(window.start, window.end + margin)).filter(named)
    linked_ids = calls.select(
        "CALLID", "MERGECALLID", pl.when(is_voice).then("PARENTCALLID")
    ).collect()
    ids = pl.concat(linked_ids.get_columns()).drop_nulls().implode()
    first_call = pl.col("MEDIA_SERVER_IXN_GUID")
    matches = [
        snapshot.scan(INTERACTION_FACT, window).filter(
            is_named("MEDIA_SERVER_IXN_GUID") | first_call.is_in(ids)
        )
    ]
    for table in (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT):
        rows = snapshot.scan(table, Window(window.start, window.end + margin))
        rows = rows.filter(is_named("ORIGIN_CALLID") | pl.col("ORIGIN_CALLID").is_in(ids))
        matches.append(rows.with_columns(pl.col("INTERACTION_SDT_KEY").alias(START_KEY)))
    return matches
