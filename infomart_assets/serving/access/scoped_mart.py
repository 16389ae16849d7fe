"""Opens a mart whose lake returns only what a scope may read. Every page reads through one."""

import time
from functools import cache, partial
from pathlib import Path

from infomart_assets.mart import Mart
from infomart_assets.serving.access.scope import FULL_ACCESS, Scope, ScopeKeys, resolve_scope
from infomart_assets.serving.access.table_rules import build_caller_rule, build_table_rule
from resources.lake import Snapshot
from resources.row_security import FilteredLake

_MEMBERSHIP_SECONDS = 60
"""A membership with a start time takes effect on live data within this long, without a commit."""
_cached_keys: dict[tuple[str, Scope], tuple[tuple[int, int], ScopeKeys]] = {}


def open_scoped_mart(home: Path, scope: Scope) -> Mart:
    mart = Mart(home)
    if scope != FULL_ACCESS:
        snapshot = mart.lake.take_snapshot()
        build_rule = (
            partial(build_table_rule, get_scope_keys(snapshot, scope))
            if scope.filters_rows
            else partial(build_caller_rule, scope)
        )
        mart.lake = FilteredLake(snapshot, cache(build_rule), scope.filters_rows)
    return mart


def get_scope_keys(snapshot: Snapshot, scope: Scope) -> ScopeKeys:
    """Returns the keys of `scope`, which are cached until the next commit."""
    now, cache_key = int(time.time()), (str(snapshot.lake.root), scope)
    version = snapshot.commit_number, now // _MEMBERSHIP_SECONDS
    entry = _cached_keys.get(cache_key)
    if not entry or entry[0] != version:
        entry = _cached_keys[cache_key] = version, resolve_scope(snapshot, scope, now)
    return entry[1]
