"""Rebuilds every interval table over one range of time."""

import polars as pl

from infomart_assets.aggregate.ucce import (
    call_segments,
    compute,
    dependency_index,
    members,
    outbound,
    states,
)
from infomart_assets.aggregate.ucce.mapping import Mapping
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core import settings
from infomart_assets.model.core.agent_activity import IXN_RESOURCE_STATE_FACT, SM_RES_STATE_FACT
from infomart_assets.model.core.expressions import left_join_ordered
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
)
from infomart_assets.model.core.outbound import CONTACT_ATTEMPT_FACT
from infomart_assets.model.ucce import options as ucce
from infomart_assets.model.ucce import tables
from infomart_assets.model.ucce.periods import HALF_HOUR, Intervals
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import Window, get_bounding_window


def rebuild_intervals(
    transaction: Transaction, mapping: Mapping, window: Window, closed_until: int
) -> None:
    """Rebuilds `window`, which is aligned to half-hours.

    Intervals after `closed_until` get no rows.
    """
    zone = mapping.options.get(settings.TIME_ZONE)
    reporting, half_hours = (
        Intervals(seconds, zone) for seconds in (mapping.options.get(ucce.INTERVAL), HALF_HOUR)
    )
    results: dict[Table, pl.DataFrame] = {}
    if window.start < closed_until:
        closed = Window(window.start, min(window.end, closed_until))
        facts = dependency_index.scan_input_facts(transaction, closed)
        calls = call_segments.build_call_segments(
            facts[INTERACTION_RESOURCE_FACT], facts[MEDIATION_SEGMENT_FACT], mapping
        )
        timeline = states.build_timeline(
            facts[SM_RES_STATE_FACT], facts[IXN_RESOURCE_STATE_FACT], calls.agents, closed
        )
        memberships = members.build_periods(transaction, mapping, reporting, closed)
        results = compute.compute_inbound_tables(
            calls, timeline, memberships, mapping, closed, reporting.seconds
        )
        closed = Window(closed.start, half_hours.get_start(closed.end))
        contacts = outbound.build_contacts(facts[CONTACT_ATTEMPT_FACT], mapping.ids_by_agent_group)
        if closed.seconds and len(contacts):
            handled = calls.agents.filter(closed.contains_time("ended_at"), kind="dialler")
            interactions = transaction.scan(
                INTERACTION_FACT, get_bounding_window(handled["interaction_slot"])
            )
            handling = outbound.build_handling(handled, interactions, contacts)
            results |= compute.compute_outbound_tables(contacts, handling, closed)
    for intervals, kind in ((reporting, tables.INBOUND), (half_hours, tables.OUTBOUND)):
        starts = [results.get(table, table.create_empty())[PERIOD_KEY] for table in kind]
        stamps = intervals.build_time_columns(pl.concat(starts))
        for table in kind:
            rows = (
                _add_time_columns(results[table], stamps)
                if table in results
                else table.create_empty()
            )
            transaction.replace(table, transaction.scan(table, window).collect(), rows)


def _add_time_columns(rows: pl.DataFrame, stamps: pl.DataFrame) -> pl.DataFrame:
    """Also sorts by time, so that the files of a large chunk cover disjoint time ranges."""
    rows = rows if rows[PERIOD_KEY].is_sorted() else rows.sort(PERIOD_KEY)
    return rows.hstack(left_join_ordered(rows[[PERIOD_KEY]], stamps, PERIOD_KEY).drop(PERIOD_KEY))
