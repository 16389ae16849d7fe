"""Finds the ids of one interaction: an attended transfer is logged under two."""

import polars as pl

from infomart_assets.extract.files.formats.asterisk.events import (
    ATTENDED,
    CONNECTS,
    ENTERS,
    EVENT,
    EXITS,
)

_TS, _CALLID = pl.col("EVENT_TS"), pl.col("CALLID")
_CALL_QUEUE_KEY = pl.struct("CALLID", "QUEUE").hash()
_MAX_CHAIN_LENGTH = 16


def find_call_links(events: pl.DataFrame) -> pl.DataFrame:
    """Returns the CALLID of each consultation, with that of the customer's call as `root`."""
    events = events.select(
        "CALLID", "QUEUE", "AGENT", EVENT, _TS, "WAIT", "TALK", at=_CALL_QUEUE_KEY
    )
    candidates = pl.concat([_link_by_transfer(events), _link_by_queue_entry(events)])
    pairs = candidates.filter(pl.col("root") != _CALLID).group_by("CALLID").agg(pl.min("root"))
    # Repeated transfers form a chain of links, whose length each pass halves.
    for _ in range(_MAX_CHAIN_LENGTH.bit_length() if len(pairs) else 0):
        pairs = pairs.with_columns(pl.col("root").replace(pairs["CALLID"], pairs["root"]))
    return pairs.filter(pl.col("root") != _CALLID)


def _expand_by_one_second(rows: pl.DataFrame, timestamp: pl.Expr) -> pl.DataFrame:
    """Repeats `rows` at `timestamp` and one second either side, the error of logged durations."""
    return pl.concat(rows.with_columns(moment=timestamp + offset) for offset in (-1, 0, 1))


def _link_by_transfer(events: pl.DataFrame) -> pl.DataFrame:
    """Links a transfer to the call of another id whose answer started the agent's talk."""
    transfers = events.filter(EVENT == ATTENDED)
    connects = events.filter(EVENT == CONNECTS) if len(transfers) else transfers
    unmatched_transfers = _expand_by_one_second(
        transfers.join(connects, ["at", "AGENT"], "anti"), _TS - pl.col("TALK")
    )
    answers = connects.select("QUEUE", "AGENT", moment=_TS, root=_CALLID)
    return unmatched_transfers.join(answers, ["QUEUE", "AGENT", "moment"]).select("CALLID", "root")


def _link_by_queue_entry(events: pl.DataFrame) -> pl.DataFrame:
    """Links an agent's queue entry to the customer who took it over and left under another id."""
    entries, outcomes = (
        events.filter(EVENT.is_in(event_names)) for event_names in ([ENTERS], [CONNECTS, *EXITS])
    )
    open_entries = entries.filter(~pl.col("at").is_in(outcomes["at"].implode()))
    waits = outcomes.select("QUEUE", "at", root=_CALLID, moment=_TS - pl.col("WAIT"))
    pairs = _expand_by_one_second(open_entries.drop("at"), _TS).join(waits, ["moment", "QUEUE"])
    # Only a caller with more exits than entries in the queue took over another call's entry.
    entry_counts, exit_counts = (
        frame.join(pairs, "at", "semi").group_by("at").len() for frame in (entries, outcomes)
    )
    surplus = exit_counts.join(entry_counts, "at", "left").filter(
        pl.col("len") > pl.col("len_right").fill_null(0)
    )
    matching_entries = _expand_by_one_second(entries.join(pairs, "at", "semi"), _TS)
    pairs = pairs.join(surplus, "at", "semi").join(matching_entries, ["at", "moment"], "anti")
    # The customer must have an earlier entry in the log; otherwise the entry is in another file.
    earlier = entries.join(pairs.select(CALLID="root"), "CALLID", "semi")
    return pairs.join(earlier.select(root=_CALLID), "root", "semi").select("CALLID", "root")
