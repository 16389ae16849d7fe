"""Builds the parties of calls and their state intervals.

In the result, `party` is the row index. Rows are sorted by time within each interaction.
"""

import polars as pl

from infomart_assets.model.core.expressions import (
    is_run_end,
    is_run_start,
    left_join_ordered,
    select_first_match,
)
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.transform.facts.common.rules import Rules

EXTERNAL, HANDLER, QUEUE, ROUTING_POINT, IVR = range(5)
"""A party's `kind`. The last three mediate."""
DIALLING, RINGING, TALKING, HOLDING, QUEUED, FAILED = range(6)
"""A party's `state`."""

IS_HANDLER = pl.col("kind") == HANDLER
MEDIATES = pl.col("kind") >= QUEUE
CALL_COLUMNS = ("ixn", "is_consult", "direction", "call_start", "call_end", "TENANT_KEY")


def is_within_lookaround(time: str, rules: Rules) -> pl.Expr:
    """Excludes rows outside the lookaround: whether they are read depends on chunk boundaries."""
    return pl.col(time).is_between(
        pl.col("call_start") - rules.lookaround_seconds,
        pl.col("call_end") + rules.lookaround_seconds,
    )


def build_parties(
    calls: pl.DataFrame, rows: pl.LazyFrame, history: pl.LazyFrame, rules: Rules
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the parties of the `ready` calls, and their state intervals."""
    ready = calls.lazy().filter("ready").select(SOURCE, "CALLID", "call", *CALL_COLUMNS)
    parties = (
        rows.drop("PROLE", "CCEVENT", "CCEVENTCAUSE", "PARENTLINKTYPE", "TENANTID")
        .join(ready, [SOURCE, "CALLID"])
        .filter(is_within_lookaround("CREATED_TS", rules))
        .with_columns(
            start="CREATED_TS",
            end=pl.max_horizontal("CREATED_TS", pl.coalesce("TERMINATED_TS", "call_end")),
        )
        .collect()
        .with_row_index("row")
    )
    changes = (
        history.select(SOURCE, "PARTYID", "PHID", "PSEQ", "CSEQ", "STATE", "CHANGETYPE", "ADDED_TS")
        .join(
            parties.lazy().select(SOURCE, "PARTYID", "row", "call_start", "call_end"),
            [SOURCE, "PARTYID"],
        )
        .filter(is_within_lookaround("ADDED_TS", rules))
        .drop(SOURCE, "PARTYID", "call_start", "call_end")
        .collect()
        .sort("row", "PSEQ", "ADDED_TS", "PHID")
    )
    order = changes.group_by("row").agg(
        first_event=pl.min("CSEQ"),
        last_event=pl.max("CSEQ"),
        creations=pl.col("CHANGETYPE").is_in(rules.codes.party_change_created).sum(),
    )
    parties = left_join_ordered(parties, order, "row")
    state_intervals = _build_state_intervals(parties, changes, rules)
    parties = (
        left_join_ordered(parties, _summarize_states(state_intervals), "row")
        # Of a participant's two rows in one second, the row of the call that ends first sorts
        # first.
        .sort("ixn", "start", "call_end", -pl.col("call").cast(pl.Int64), "first_event", "ID")
        .with_row_index("party")
        .with_columns(pl.col("connected", "failed", "queued").fill_null(False))
    )
    party_indices = parties["row"].arg_sort()
    state_intervals = state_intervals.with_columns(
        party=party_indices.gather(state_intervals["row"])
    ).drop("row")
    return parties.with_columns(kind=_classify_party(rules)), state_intervals


def reindex_parties(
    parties: pl.DataFrame, state_intervals: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Reassigns `party` after parties were dropped, reordered or split at `from` and `until`."""
    parties = parties.drop("row").with_row_index("row")
    bounds = parties.select("row", "party", "^(from|until)$")
    state_intervals = bounds.join(state_intervals, "party", maintain_order="left_right")
    if "from" in bounds.columns:
        start, end, since, until = map(pl.col, ("start", "end", "from", "until"))
        state_intervals = state_intervals.filter(
            start < until, (end > since) | (start >= since)
        ).with_columns(pl.col("start", "end").clip(since, until))
        summary = _summarize_states(state_intervals)
        parties = left_join_ordered(parties.drop(summary.columns[1:]), summary, "row").with_columns(
            pl.col("connected", "failed", "queued").fill_null(False)
        )
    return parties.with_columns(party="row"), state_intervals.select(
        "state", "start", "end", party="row"
    )


def _decode_state(state_code: pl.Expr, rules: Rules) -> pl.Expr:
    codes = rules.codes
    states = {
        DIALLING: codes.state_initiated,
        RINGING: codes.state_alerting,
        TALKING: codes.state_connected,
        HOLDING: codes.state_held,
        QUEUED: codes.state_queued,
        FAILED: codes.state_failed,
    }
    state_by_code = {code: state for state, state_codes in states.items() for code in state_codes}
    return state_code.replace_strict(state_by_code, default=None, return_dtype=pl.Int8)


def _build_state_intervals(
    parties: pl.DataFrame, changes: pl.DataFrame, rules: Rules
) -> pl.DataFrame:
    """Returns intervals that cover each party, despite duplicate, missing or unordered rows."""
    ends_party = pl.col("CHANGETYPE").is_in(rules.codes.party_change_ended).fill_null(False)
    recorded_states = changes.filter(~ends_party).select(
        "row", state=_decode_state(pl.col("STATE"), rules), since="ADDED_TS"
    )
    # G_PARTY's last state repairs a history that lacks its last change, or is not kept at all.
    last = parties.select("row", state=_decode_state(pl.col("PREVSTATE"), rules), since="end")
    states = (
        pl.concat([recorded_states, last])
        .drop_nulls("state")
        .sort("row", maintain_order=True)
        .filter(is_run_start("row", "state"))
    )
    bounds = parties.select(party_start="start", party_end="end")[states["row"]]
    since = pl.col("since").clip("party_start", "party_end")
    # A per-party offset lets one cumulative maximum replace a grouped one.
    party_offset = pl.col("row").cast(pl.Int64) * 2**32
    start = (
        pl.when(is_run_start("row")).then("party_start").otherwise(since) + party_offset
    ).cum_max() - party_offset
    return (
        states.hstack(bounds)
        .with_columns(start=start)
        .select(
            "row",
            "state",
            "start",
            end=pl.when(is_run_end("row")).then("party_end").otherwise(pl.col("start").shift(-1)),
        )
    )


def _summarize_states(state_intervals: pl.DataFrame) -> pl.DataFrame:
    state = pl.col("state")
    connected = state.is_in((TALKING, HOLDING))
    return (
        state_intervals.with_columns(answered=pl.when(connected).then("start"))
        .group_by("row")
        .agg(
            pl.min("answered"),
            first_state=state.first(),
            last_state=state.last(),
            failed=(state == FAILED).any(),
            queued=(state == QUEUED).any(),
        )
        .with_columns(connected=pl.col("answered").is_not_null())
    )


def _classify_party(rules: Rules) -> pl.Expr:
    codes, device = rules.codes, pl.col("ENDPOINTTYPE")
    has_agent = (pl.col("AGENTID") > 0).fill_null(False)
    return select_first_match(
        (pl.col("TYPE").is_in(codes.party_external), EXTERNAL),
        (device.is_in((*codes.device_queue, *codes.device_virtual_queue)), QUEUE),
        (device.is_in(codes.device_routing_point), ROUTING_POINT),
        (device.is_in(codes.device_ivr_port), IVR),
        ((device.fill_null(0) == 0) & pl.col("queued") & ~has_agent, QUEUE),
        otherwise=HANDLER,
    ).cast(pl.Int8)
