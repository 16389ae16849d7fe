"""Reads every GIDB row of the threads that a range's changed rows belong to."""

from dataclasses import dataclass

import polars as pl

from infomart_assets.model.catalog.transform_stages import CALL_DETAILS
from infomart_assets.model.core import gidb
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.multimedia import GM_F_USERDATA, GM_L_USERDATA
from infomart_assets.transform.facts.multimedia.rules import MediaRules
from resources.lake import Snapshot
from resources.table import Table
from resources.windows import Window, get_bounding_window

_ROW = (SOURCE, "CALLID", "CREATED_TS")


@dataclass(frozen=True)
class ThreadRows:
    calls: pl.DataFrame
    parties: pl.DataFrame
    history: pl.DataFrame
    """Only of the parties that are not queues, workbins or strategies, which have one state."""
    virtual_queues: pl.DataFrame
    user_data: pl.DataFrame
    beginnings: pl.DataFrame
    endings: pl.DataFrame


def load_thread_rows(
    snapshot: Snapshot, window: Window, since: int, rules: MediaRules
) -> ThreadRows | None:
    codes, lookaround_seconds = rules.voice.codes, rules.voice.lookaround_seconds
    is_multimedia = ~pl.col("MEDIATYPE").is_in(codes.media_voice)
    search_window = window.expand_by(lookaround_seconds)
    active_calls = (
        snapshot.scan_overlapping(gidb.G_CALL, search_window).filter(is_multimedia).collect()
    )
    if active_calls.is_empty():
        return None
    changed_calls = active_calls.lazy().join(
        _find_changed_calls(snapshot, window, since, search_window), "CALLID", "semi"
    )
    calls = _load_threads(
        snapshot, changed_calls.collect(), is_multimedia, rules.thread_timeout_seconds
    )
    if calls.is_empty():
        return None

    ids, lifetime = calls["CALLID"].unique(), _get_lifetime(calls, lookaround_seconds)
    parties = _filter_by_values(snapshot.scan_overlapping(gidb.G_PARTY, lifetime), "CALLID", ids)
    # After a restart ICON may date an interaction from when it picked it up, so its earlier
    # parties are followed back from the one that was left open.
    while (
        not parties.is_empty()
        and (first := get_bounding_window(parties["CREATED_TS"]).start) < lifetime.start
    ):
        lifetime = Window(first - lookaround_seconds, lifetime.end)
        parties = _filter_by_values(
            snapshot.scan_overlapping(gidb.G_PARTY, lifetime), "CALLID", ids
        )

    def read_details(table: Table, call_id: str = "CALLID") -> pl.DataFrame:
        return _filter_by_values(snapshot.scan(table, lifetime), call_id, ids)

    mediation_types = (*codes.party_queue, *codes.party_workbin, *codes.party_strategy)
    handlers = parties.filter(~pl.col("TYPE").is_in(mediation_types).fill_null(False))
    handled = _get_lifetime(handlers, lookaround_seconds).intersect(lifetime)
    return ThreadRows(
        calls,
        parties,
        _filter_by_values(
            snapshot.scan(gidb.G_PARTY_HISTORY, handled), "PARTYID", handlers["PARTYID"]
        ),
        read_details(gidb.G_VIRTUAL_QUEUE, "ORIGCALLID"),
        read_details(gidb.G_USERDATA_HISTORY),
        read_details(GM_F_USERDATA),
        read_details(GM_L_USERDATA),
    )


def _get_lifetime(rows: pl.DataFrame, lookaround_seconds: int) -> Window:
    return get_bounding_window(
        rows["CREATED_TS"], rows["TERMINATED_TS"].fill_null(OPEN_END_TS)
    ).expand_by(lookaround_seconds)


def _filter_by_values(rows: pl.LazyFrame, column: str, values: pl.Series) -> pl.DataFrame:
    return rows.filter(pl.col(column).is_in(values.implode())).collect()


def _find_changed_calls(
    snapshot: Snapshot, window: Window, since: int, search_window: Window
) -> pl.LazyFrame:
    id_frames = [
        snapshot.scan(table, window, since).select(CALLID=column)
        for table, column in CALL_DETAILS.items()
    ]
    by_party = (gidb.G_PARTY_HISTORY, gidb.G_AGENT_STATE_HISTORY)
    changed_parties = pl.concat(
        snapshot.scan(table, window, since).select("PARTYID") for table in by_party
    )
    parties = snapshot.scan_overlapping(gidb.G_PARTY, search_window).join(
        changed_parties, "PARTYID", "semi"
    )
    return pl.concat([*id_frames, parties.select("CALLID")])


def _load_threads(
    snapshot: Snapshot, calls: pl.DataFrame, is_multimedia: pl.Expr, lookaround_seconds: int
) -> pl.DataFrame:
    """Returns every row of `calls` and of all calls that are transitively related to them."""
    thread_calls, new = gidb.G_CALL.create_empty(), calls
    while not new.is_empty():
        ids = pl.concat([new["CALLID"], new["PARENTCALLID"]]).drop_nulls().implode()
        is_related = pl.any_horizontal(
            pl.col("CALLID", "PARENTCALLID").is_in(ids),
            pl.col("ROOTIRID").is_in(new["ROOTIRID"].drop_nulls().implode()),
        )
        candidates = snapshot.scan_overlapping(gidb.G_CALL, _get_lifetime(new, lookaround_seconds))
        rows = (
            candidates.filter(is_multimedia, is_related).collect().join(thread_calls, _ROW, "anti")
        )
        thread_calls, new = pl.concat([thread_calls, rows]), rows.join(calls, _ROW, "anti")
    return thread_calls
