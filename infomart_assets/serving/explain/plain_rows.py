"""Adds the caller, queue, wait, agent, outcome and reason to the rows behind a figure."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.agent_activity import (
    RESOURCE_STATE_REASON,
    SM_RES_STATE_REASON_FACT,
)
from infomart_assets.serving.reports.breakdowns import REASON_LABEL
from infomart_assets.serving.reports.formatting import format_code, format_value
from infomart_assets.serving.reports.lists.view_rows import (
    INTERACTION_ID,
    INTERACTION_START_KEY,
    query_view,
    scan_interaction_facts,
)
from resources.lake import Snapshot
from resources.windows import Window

_DETAILS = ("caller", "queue", "wait_seconds", "agent", "outcome", "reason")
_VIEWS = {
    # The most specific first: the fact's id column, its view, and that view's id column.
    "MEDIATION_SEGMENT_ID": ("queue_visits", "visit_id"),
    "INTERACTION_RESOURCE_ID": ("agent_handling", "handling_id"),
    INTERACTION_ID: ("interactions", "interaction_id"),
}


def read_details(
    mart: Mart, snapshot: Snapshot, rows: pl.DataFrame, window: Window
) -> pl.DataFrame:
    """Returns a row of display text for each of `rows`, or no columns if they have no details."""
    if {INTERACTION_ID, INTERACTION_START_KEY} <= {*rows.columns}:
        return _read_interaction_details(mart, snapshot, rows)
    if SM_RES_STATE_REASON_FACT.key[0] in rows.columns:
        return _read_state_reasons(snapshot, rows, window)
    return pl.DataFrame()


def _read_interaction_details(mart: Mart, snapshot: Snapshot, rows: pl.DataFrame) -> pl.DataFrame:
    facts = scan_interaction_facts(snapshot, rows.select(INTERACTION_ID, INTERACTION_START_KEY))
    details = rows.select(pl.int_range(pl.len()).alias("index"))
    for id_column, (view_name, view_id) in _VIEWS.items():
        if id_column not in rows.columns:
            continue
        view = query_view(mart, snapshot, view_name, facts)
        matches = rows.select(pl.col(id_column).cast(pl.Int64).alias(view_id)).join(
            view, view_id, "left", maintain_order="left"
        )
        details = details.with_columns(
            pl.coalesce(name, matches[name]) if name in details.columns else matches[name]
            for name in _DETAILS
            if name in view.columns
        )
        # A visit is complete: its blank agent must not be filled from the whole interaction.
        if view_name == "queue_visits":
            break
    waits = [format_value(wait, "seconds") for wait in details["wait_seconds"]]
    return (
        details.with_columns(
            format_code(pl.col("^(outcome|reason)$")),
            wait_seconds=pl.Series(waits, dtype=pl.String),
        )
        .select(name for name in _DETAILS if name in details.columns)
        .rename({"wait_seconds": "wait"})
    )


def _read_state_reasons(snapshot: Snapshot, rows: pl.DataFrame, window: Window) -> pl.DataFrame:
    (fact_key,) = SM_RES_STATE_REASON_FACT.key
    reasons = (
        snapshot.scan_overlapping(SM_RES_STATE_REASON_FACT, window)
        .join(snapshot.scan(RESOURCE_STATE_REASON), RESOURCE_STATE_REASON.key)
        .select(fact_key, reason=REASON_LABEL)
    )
    matches = rows.lazy().join(reasons, fact_key, "left", maintain_order="left")
    return matches.select("reason").collect()
