"""Queues the facts of each queue or tenant whose options differ after a rename."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.thresholds import list_scope_names
from infomart_assets.model.core.dimensions import RESOURCE, TENANT
from infomart_assets.model.core.facts import (
    INTERACTION_RESOURCE_FACT,
    INTERACTIONS,
    MEDIATION_SEGMENT_FACT,
    START_KEY,
)
from infomart_assets.model.core.thresholds import list_queue_names
from infomart_assets.runtime.invalidation import request_aggregation
from infomart_assets.runtime.resource_names import find_keys_by_name
from infomart_assets.runtime.source_registry import SITE_KINDS, list_sources
from infomart_assets.transform.dimensions.resource_names import update_former_names
from resources.lake import Snapshot
from resources.options import Options
from resources.state import StateKey
from resources.transaction import Transaction
from resources.windows import get_affected_windows

_Matches = dict[str, list[list[int]]]
"""For a scope such as `queue:Sales`, the keys that match by a current and by a former name."""
_MATCHES_STATE = StateKey[_Matches]("option-name-matches", {})


def apply_names(mart: Mart, transaction: Transaction) -> bool:
    """Records renames, and queues what they affect. Returns whether any facts were queued."""
    options = mart.options
    update_former_names(
        transaction, [source.key for source in list_sources(mart) if source.kind not in SITE_KINDS]
    )
    previous_matches = transaction.get_state(_MATCHES_STATE)
    matches = _find_matches(transaction, options)
    if matches == previous_matches:
        return False
    transaction.set_state(_MATCHES_STATE, matches)
    changed_keys: dict[str, set[int]] = {"RESOURCE_KEY": set(), "TENANT_KEY": set()}
    # A scope that is new or gone is a change of options, which rebuilds all history by itself.
    for scope in matches.keys() & previous_matches.keys():
        column = "TENANT_KEY" if scope.startswith("tenant:") else "RESOURCE_KEY"
        for old_keys, new_keys in zip(previous_matches[scope], matches[scope], strict=True):
            changed_keys[column] |= set(old_keys) ^ set(new_keys)
    if not any(changed_keys.values()):
        return False
    is_affected = pl.any_horizontal(
        pl.col(column).is_in(list(keys)) for column, keys in changed_keys.items()
    )
    facts = (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT)
    time_keys = pl.concat(
        transaction.scan(table).filter(is_affected).select(slot=column).unique()
        for table in facts
        for column in (START_KEY, "INTERACTION_SDT_KEY")
    )
    windows = get_affected_windows(time_keys.collect().to_series())
    request_aggregation(options, transaction, facts, windows)
    has_fact_options = bool(windows and list_queue_names(options))
    if has_fact_options:
        transaction.enqueue_work(INTERACTIONS, windows)
    return has_fact_options


def _find_matches(snapshot: Snapshot, options: Options) -> _Matches:
    queue_names = {*list_scope_names(options, "queue"), *list_queue_names(options)}
    matches = {
        f"queue:{name}": list(keys)
        for name, keys in find_keys_by_name(snapshot, sorted(queue_names)).items()
    }
    for kind, table in (("switch", RESOURCE), ("tenant", TENANT)):
        for name in list_scope_names(options, kind):
            rows = snapshot.scan(table).filter(pl.col(f"{kind.upper()}_NAME") == name)
            matches[f"{kind}:{name}"] = [sorted(rows.select(table.key).collect().to_series())]
    return matches
