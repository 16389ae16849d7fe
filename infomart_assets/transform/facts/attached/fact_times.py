"""The timestamps of facts that the propagation rules compare."""

from collections.abc import Collection

import polars as pl

from infomart_assets.model.core.expressions import left_join_ordered
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts

_END = pl.col("end").fill_null(OPEN_END_TS)
MEDIATION_END = pl.when(pl.col("MEDIATION_COUNT").cast(pl.Boolean)).then(
    pl.col("offer_start") + pl.col("MEDIATION_DURATION")
)


def build_resource_spans(facts: InteractionFacts, edges: Collection[str]) -> pl.DataFrame:
    """Returns one span for each resource fact, in order."""
    spans = facts.resources.select(
        "ixn",
        "call",
        "leg",
        first_offer="waiting_since",
        offer="offer_start",
        entry="start",
        delivery=MEDIATION_END,
        exit=_END,
    )
    parties = facts.parties.select("call", "CALLID", "leg", "start", "end", "^(first|last)_event$")
    for edge in edges:
        on, events = _find_edge_events(parties, edge)
        edge_events = events.rename(
            {"ts": edge, "CALLID": f"{edge}_call", "event": f"{edge}_event"}
        )
        spans = left_join_ordered(spans, edge_events, [on, edge])
    return spans


def _find_edge_events(parties: pl.DataFrame, edge: str) -> tuple[str, pl.DataFrame]:
    """Returns the join column (`leg` or `call`) and the event that defines `edge` per `ts`."""
    if edge == "exit":
        # A leg that ends in two calls at once leaves by the first, which is the customer's.
        events = parties.sort("call", "last_event", "CALLID").select(
            "leg", "CALLID", ts="end", event="last_event"
        )
        return "leg", events.unique(["leg", "ts"], keep="first")
    on = "leg" if edge in ("entry", "delivery") else "call"
    events = parties.sort("call", "first_event", "CALLID").select(
        on, "CALLID", ts="start", event="first_event"
    )
    if on == "call":
        # Data attached in a call's first second belongs to its first attempt.
        events = events.filter(pl.col("ts") > pl.min("ts").over("call"))
    return on, events.unique([on, "ts"], keep="first")


def build_segment_spans(segments: pl.DataFrame, resources: pl.DataFrame) -> pl.DataFrame:
    """Returns one span per segment. Its `leg` is the one that it delivered the call to."""
    rows = left_join_ordered(
        segments.select("ixn", "start", "end", "delivers", leg="attempt"),
        resources.select("leg", "call"),
        "leg",
    )
    return rows.select(
        "ixn",
        "call",
        leg=pl.when("delivers").then("leg"),
        first_offer="start",
        offer="start",
        entry="start",
        delivery=_END,
        exit=_END,
    )
