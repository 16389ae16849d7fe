"""Enriches the facts of rebuilt interactions and replaces the stored facts with them."""

from collections.abc import Callable

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import TENANT
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
    OPEN_END_TS,
    START_KEY,
)
from infomart_assets.model.core.imported_history import is_imported
from infomart_assets.runtime.group_combinations import read_combinations, with_combination
from infomart_assets.runtime.imported_history import exclude_superseded
from infomart_assets.runtime.inferred_members import add_placeholders
from infomart_assets.runtime.restated_periods import enqueue_related_periods
from infomart_assets.transform.dimensions import date_time
from infomart_assets.transform.facts import routing, thresholds, user_data
from infomart_assets.transform.facts.agents import on_interactions
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts
from resources.lookup import is_in_pruned
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import (
    QUARTER_HOUR_SECONDS,
    Window,
    get_affected_windows,
    get_bounding_window,
)

INTERACTION_IDS, PART_IDS = "next-interaction-id", "next-resource-fact-id"
"""The sequences that number interactions, and their resource and segment facts."""
FactFrames = dict[Table, pl.DataFrame]
_INTERACTION, _RESOURCE = "INTERACTION_ID", "INTERACTION_RESOURCE_ID"
_EXTENSIONS = (thresholds, user_data, routing, on_interactions)


def load_stored_facts(
    transaction: Transaction, call_ids: pl.Series, start_window: Window, lookaround_seconds: int
) -> FactFrames:
    """Returns the stored facts of `call_ids`, whose interactions start in `start_window`."""
    interactions = _read_matching_rows(
        transaction, INTERACTION_FACT, start_window, "MEDIA_SERVER_IXN_GUID", call_ids
    ).filter(~is_imported(INTERACTION_FACT))
    lifetime = get_bounding_window(interactions["START_TS"], interactions["END_TS"]).expand_by(
        QUARTER_HOUR_SECONDS + lookaround_seconds
    )
    return {INTERACTION_FACT: interactions} | {
        table: _read_matching_rows(
            transaction, table, lifetime, _INTERACTION, interactions[_INTERACTION]
        )
        for table in (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT)
    }


def store_facts(
    mart: Mart,
    transaction: Transaction,
    stored: FactFrames,
    facts: InteractionFacts,
    finalize: Callable[[FactFrames], FactFrames] = dict,
) -> None:
    """`finalize` transforms the rows of every table just before they are written."""
    for extension in _EXTENSIONS:
        extension.extend_facts(mart, transaction, facts)
    add_placeholders(transaction, TENANT, facts.interactions["TENANT_KEY"])
    combinations = read_combinations(transaction)
    new = {
        INTERACTION_FACT: facts.interactions,
        INTERACTION_RESOURCE_FACT: with_combination(facts.resources, combinations),
        MEDIATION_SEGMENT_FACT: with_combination(facts.segments, combinations),
        **facts.details,
    }
    remaining = exclude_superseded(transaction, INTERACTION_FACT, facts.interactions)
    if remaining.height < facts.interactions.height:
        facts.interactions, new = remaining, _filter_by_interaction(new, remaining[_INTERACTION])
    new = finalize(new)
    old = stored | {
        table: _load_stored_details(transaction, table, stored) for table in facts.details
    }
    changes = {table: transaction.replace(table, old[table], rows) for table, rows in new.items()}
    if not any(len(rows) for change in changes.values() for rows in change):
        return
    enqueue_related_periods(mart.options, transaction, new, changes)
    ends = facts.interactions["END_TS"]
    date_time.extend_calendars(
        mart, transaction, *get_affected_windows(ends.filter(ends < OPEN_END_TS))
    )


def _filter_by_interaction(facts: FactFrames, interaction_ids: pl.Series) -> FactFrames:
    in_interaction = pl.col(_INTERACTION).is_in(interaction_ids.implode())
    part_ids = pl.concat(
        facts[table].filter(in_interaction)[table.key[0]]
        for table in (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT)
    )
    in_part = pl.col(_RESOURCE).is_in(part_ids.implode())
    return {
        table: rows.filter(in_interaction if _INTERACTION in table.schema else in_part)
        if len(rows)
        else rows
        for table, rows in facts.items()
    }


def _load_stored_details(
    transaction: Transaction, table: Table, stored: FactFrames
) -> pl.DataFrame:
    parts = (stored[INTERACTION_RESOURCE_FACT], stored[MEDIATION_SEGMENT_FACT])
    all_facts = (stored[INTERACTION_FACT], *parts)
    lifetime = get_bounding_window(
        *(rows[edge] for rows in all_facts for edge in (START_KEY, "END_TS"))
    )
    if _RESOURCE not in table.schema:
        return _read_matching_rows(
            transaction, table, lifetime, _INTERACTION, all_facts[0][_INTERACTION]
        )
    # A row that extends a segment fact holds that fact's id, which is from the same sequence.
    return _read_matching_rows(
        transaction, table, lifetime, _RESOURCE, pl.concat(part.to_series() for part in parts)
    )


def _read_matching_rows(
    transaction: Transaction, table: Table, window: Window, column: str, values: pl.Series
) -> pl.DataFrame:
    if values.is_empty():
        return table.create_empty()
    return transaction.scan(table, window).filter(is_in_pruned(pl.col(column), values)).collect()
