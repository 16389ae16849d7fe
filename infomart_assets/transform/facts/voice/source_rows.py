"""Reads every GIDB row of the interactions that a range's changed rows belong to."""

from dataclasses import dataclass

import polars as pl

from infomart_assets.model.catalog.transform_stages import CALL_DETAILS
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.transform.facts.common import wrap_ups
from infomart_assets.transform.facts.common.call_details import get_lifetime
from infomart_assets.transform.facts.common.rules import Rules
from resources.lake import Snapshot
from resources.table import Table
from resources.windows import ALL_TIME, Window, get_bounding_window

RELATED = ("CALLID", "PARENTCALLID", "MERGECALLID")
_END = pl.max_horizontal("CREATED_TS", pl.col("TERMINATED_TS").fill_null(ALL_TIME.end))
UNUSED = ("CREATED", "TERMINATED", "ADDED", "GSYS_DOMAIN", "CREATE_AUDIT_KEY", "UPDATE_AUDIT_KEY")


@dataclass(frozen=True)
class CallRows:
    """The rows of complete interactions. The detail frames may include rows of other calls."""

    calls: pl.DataFrame
    parties: pl.LazyFrame
    history: pl.LazyFrame
    virtual_queues: pl.LazyFrame
    user_data: pl.LazyFrame
    wrap_ups: pl.DataFrame
    links: pl.DataFrame


def load_interaction_rows(
    snapshot: Snapshot, window: Window, since: int, rules: Rules
) -> CallRows | None:
    calls = _load_related_calls(
        snapshot, *_find_changed_calls(snapshot, window, since, rules), rules
    )
    if calls.is_empty():
        return None
    search_window = get_lifetime(calls).expand_by(rules.lookaround_seconds)

    def scan_details(table: Table) -> pl.LazyFrame:
        return snapshot.scan(table, search_window).drop(UNUSED, strict=False)

    return CallRows(
        calls,
        snapshot.scan_overlapping(gidb.G_PARTY, search_window).drop(UNUSED, strict=False),
        scan_details(gidb.G_PARTY_HISTORY),
        scan_details(gidb.G_VIRTUAL_QUEUE),
        scan_details(gidb.G_USERDATA_HISTORY),
        wrap_ups.read_wrap_ups(
            snapshot, Window(get_lifetime(calls).start - 60, search_window.end), rules, False
        ),
        scan_details(gidb.G_IS_LINK).collect(),
    )


def _find_changed_calls(
    snapshot: Snapshot, window: Window, since: int, rules: Rules
) -> tuple[pl.Series, Window]:
    """Returns the call ids that changed rows reference, and a window that overlaps each call."""
    search_window = window.expand_by(rules.lookaround_seconds)
    id_frames = [
        snapshot.scan(table, window, since).select(CALLID=column)
        for table, column in CALL_DETAILS.items()
    ]
    if not since:
        id_frames.append(snapshot.scan_overlapping(gidb.G_CALL, window).select("CALLID"))
    changed_parties = snapshot.scan(gidb.G_PARTY_HISTORY, window, since).select(SOURCE, "PARTYID")
    parties = snapshot.scan_overlapping(gidb.G_PARTY, search_window)
    id_frames.append(parties.join(changed_parties, [SOURCE, "PARTYID"], "semi").select("CALLID"))
    wraps = wrap_ups.read_wrap_ups(snapshot, window, rules, look_back=True).filter(
        pl.col("changed") >= since,
        pl.col("wrap_end") >= window.start,
        pl.col("wrap_start") < window.end,
    )
    if not wraps.is_empty():
        search_window = Window(
            min(
                search_window.start,
                get_bounding_window(wraps["wrap_start"]).start - rules.lookaround_seconds,
            ),
            search_window.end,
        )
        parties = snapshot.scan_overlapping(gidb.G_PARTY, search_window)
        id_frames.append(wrap_ups.with_parties(wraps.lazy(), parties, rules).select("CALLID"))
    return pl.concat(id_frames).unique().collect().to_series(), search_window


def _load_related_calls(
    snapshot: Snapshot, ids: pl.Series, search_window: Window, rules: Rules
) -> pl.DataFrame:
    """Returns the calls in `ids` and all calls that are transitively related to them."""
    is_voice = pl.col("MEDIATYPE").is_in(rules.codes.media_voice).fill_null(True)

    def scan_calls(window: Window, predicate: pl.Expr) -> pl.LazyFrame:
        rows = snapshot.scan_overlapping(gidb.G_CALL, window).filter(is_voice, predicate)
        return rows.drop(UNUSED, strict=False)

    is_requested = pl.col("CALLID").is_in(ids.implode())
    related_calls = new = scan_calls(search_window, is_requested).collect()
    searched, candidates = Window(0, 0), related_calls.clear()
    while not new.is_empty():
        search_window = get_lifetime(new).expand_by(rules.lookaround_seconds)
        # Later iterations nearly always search within the first one's window.
        if not searched.covers(search_window):
            searched = search_window
            candidates = scan_calls(
                search_window, ~pl.col("CALLID").is_in(related_calls["CALLID"].implode())
            ).collect()
        ids = (
            pl.concat([*new.select(RELATED), _find_linked_calls(snapshot, new, search_window)])
            .drop_nulls()
            .implode()
        )
        is_related = pl.any_horizontal(
            pl.col(*RELATED).is_in(ids),
            pl.col("ROOTIRID").is_in(new["ROOTIRID"].drop_nulls().implode()),
        )
        new = candidates.filter(
            is_related, pl.col("CREATED_TS") < search_window.end, _END >= search_window.start
        )
        candidates = candidates.filter(~pl.col("CALLID").is_in(new["CALLID"].implode()))
        related_calls = pl.concat([related_calls, new])
    return related_calls


def _find_linked_calls(snapshot: Snapshot, calls: pl.DataFrame, search_window: Window) -> pl.Series:
    """Returns the CALLID of both sides of the links of `calls`."""
    links = snapshot.scan(gidb.G_IS_LINK, search_window).select("LINKID", "CALLID")
    call_links = links.filter(pl.col("CALLID").is_in(calls["CALLID"].implode()))
    return links.join(call_links, "LINKID", "semi").collect()["CALLID"]
