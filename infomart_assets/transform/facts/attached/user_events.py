"""Finds the party that sent each user event, which need not name a party or even a call."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import settings
from infomart_assets.model.core.facts import INTERACTIONS
from infomart_assets.model.core.gidb import G_PARTY
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.user_data import (
    G_CUSTOM_DATA_S,
    STG_USER_EVENTS,
    USER_EVENT_TIMEOUT,
)
from infomart_assets.runtime.invalidation import request_transform
from resources.transaction import Transaction
from resources.windows import Window, get_bounding_window

_SENDER_COLUMNS = ("PARTYGUID", "CALLID", "ENDPOINTID", "ENDPOINTDN", "AGENTID")
_SEARCHES = (
    ("PARTYGUID",),
    *(("CALLID", sender) for sender in _SENDER_COLUMNS[2:]),
    ("CALLID", "any_agent"),
    *((sender,) for sender in _SENDER_COLUMNS[2:]),
)
"""The column sets that match an event to a party, tried in order."""
_TIME = pl.col("ADDED_TS")


def rebuild_user_events(mart: Mart, transaction: Transaction, window: Window, since: int) -> None:
    """Rematches the events that changed, and those that a changed party could have sent."""
    if not transaction.list_files(G_CUSTOM_DATA_S, Window(window.start, 2**32)):
        return
    # An agent may leave a call long before it ends, and the timeout runs from that end.
    horizon = sum(map(mart.options.get, (USER_EVENT_TIMEOUT, settings.MAX_CALL_DURATION)))
    changed_parties = (
        transaction.scan(G_PARTY, window, since).select("CREATED_TS", "TERMINATED_TS").collect()
    )
    changed_events = transaction.scan(G_CUSTOM_DATA_S, window, since).select(_TIME).collect()
    times = get_bounding_window(*changed_parties, *changed_events)
    affected = Window(times.start, times.end + horizon) if changed_parties.height else times
    events = transaction.scan(G_CUSTOM_DATA_S, affected).collect()
    if events.is_empty():
        return
    event_window = get_bounding_window(events["ADDED_TS"])
    parties = transaction.scan_overlapping(
        G_PARTY, Window(event_window.start - horizon, event_window.end)
    )
    old = (
        transaction.scan_overlapping(STG_USER_EVENTS, event_window)
        .filter(event_window.contains_time("ADDED_TS"))
        .collect()
    )
    change = transaction.replace(STG_USER_EVENTS, old, with_senders(events, parties, horizon))
    request_transform(transaction, STG_USER_EVENTS, change)
    # No stored row names the call that an event has moved away from.
    reassigned = change.removed.join(change.written, [*STG_USER_EVENTS.key, "CALLID"], "anti")
    transaction.enqueue_work(
        INTERACTIONS,
        (Window(timestamp, timestamp + 1) for timestamp in reassigned["PARTY_START_TS"].unique()),
    )


def with_senders(events: pl.DataFrame, parties: pl.LazyFrame, horizon: int) -> pl.DataFrame:
    """Joins `events` to parties that left at most `horizon` seconds earlier; drops the rest."""
    blanks_as_null = (
        pl.col("PARTYGUID", "CALLID", "ENDPOINTDN").replace("", None),
        pl.col("ENDPOINTID", "AGENTID").replace(0, None),
    )
    unmatched = events.rename({"PARTYID": "PARTYGUID"}).with_columns(blanks_as_null).sort(_TIME)
    has_no_sender = pl.all_horizontal(pl.col(_SENDER_COLUMNS[2:]).is_null())
    unmatched = unmatched.with_columns(any_agent=pl.when(has_no_sender).then(True))
    candidates = (
        parties.with_columns(PARTYGUID=pl.coalesce("PARTYGUID", "PARTYID"))
        .select(SOURCE, *_SENDER_COLUMNS, "PARTYID", "CREATED_TS", "TERMINATED_TS")
        .with_columns(any_agent=pl.col("AGENTID") > 0)
        .collect()
    )
    matches = [STG_USER_EVENTS.create_empty()]
    for names in _SEARCHES:
        # An event with a party or call id never matches another, even if that one has not arrived.
        stronger = _SENDER_COLUMNS[: min(_SENDER_COLUMNS.index(names[0]), 2)]
        eligible = unmatched.drop_nulls(names).filter(
            True, *(pl.col(column).is_null() for column in stronger)
        )
        if not eligible.is_empty():
            matched = _match_latest_party(eligible, candidates, [SOURCE, *names], horizon)
            matches.append(STG_USER_EVENTS.conform(matched))
            unmatched = unmatched.join(matched, STG_USER_EVENTS.key, "anti", maintain_order="left")
    return pl.concat(matches)


def _match_latest_party(
    events: pl.DataFrame, parties: pl.DataFrame, by: list[str], horizon: int
) -> pl.DataFrame:
    """Matches each event to the party present at ADDED_TS, or else the last to have left."""
    # A party without an end covers only its start; otherwise it would match all later events.
    end = pl.max_horizontal("CREATED_TS", "TERMINATED_TS")
    parties = (
        parties.join(events, by, "semi").with_columns(end=end).sort("CREATED_TS", "end", "PARTYID")
    )
    row, groups = pl.col("row"), pl.col("group")
    ranked = parties.with_row_index("row").with_columns(group=row.min().over(by))
    # A per-group offset lets one cumulative maximum replace a grouped one.
    sort_key = groups.cast(pl.Int64) * 2**33 + pl.col("end")
    started = (
        ranked.sort("group", "row")
        .with_columns(furthest=pl.when(sort_key == sort_key.cum_max()).then(row).forward_fill())
        .sort("row")
        .select(*by, "row", "furthest", "CREATED_TS", "TERMINATED_TS")
    )
    latest = events.join_asof(
        started, left_on="ADDED_TS", right_on="CREATED_TS", by=by, check_sortedness=False
    ).drop_nulls("row")
    is_present = (pl.col("TERMINATED_TS") >= _TIME).fill_null(True)
    sender = latest.select(pl.when(is_present).then(row).otherwise("furthest")).to_series()
    senders = parties.select("CALLID", "PARTYID", "end", PARTY_START_TS="CREATED_TS")[sender]
    return latest.drop("CALLID").hstack(senders).filter(pl.col("end") + horizon >= _TIME)
