"""The part of a mart that a user may see, by name, and its resolution to dimension keys."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from infomart_assets.model.core.dimensions import (
    GROUP,
    RESOURCE,
    RESOURCE_GROUP_COMBINATION,
    TENANT,
)
from infomart_assets.model.core.membership import RESOURCE_GROUP_FACT
from infomart_assets.model.iwd.dimensions import VERSIONED
from infomart_assets.model.reports.filters import NAME_LOOKUPS
from infomart_assets.runtime.group_combinations import COMBINATION_KEY, read_combinations
from infomart_assets.serving.reports.filters import match_names
from resources.errors import MartError
from resources.lake import Snapshot

TASK_TENANT = VERSIONED["TENANT"]


@dataclass(frozen=True)
class Scope:
    """Names are stored rather than keys, since a rebuilt mart can give a key to another object."""

    tenants: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    includes_callers: bool = False

    @property
    def has_members(self) -> bool:
        """Whether it is limited to some groups and queues of its tenants."""
        return bool(self.groups or self.queues)

    @property
    def filters_rows(self) -> bool:
        return bool(self.tenants) or self.has_members

    @property
    def title(self) -> str:
        return ", ".join((*self.groups, *self.queues) or self.tenants) or "everything"


FULL_ACCESS = Scope(includes_callers=True)


@dataclass(frozen=True)
class ScopeKeys:
    """The keys of a scope's objects at one commit."""

    scope: Scope
    tenants: frozenset[int]
    task_tenants: frozenset[int]
    groups: frozenset[int]
    combinations: frozenset[int]
    """The group combinations that contain one of `groups`."""
    queues: frozenset[int]
    """The queues that the scope names."""
    resources: frozenset[int]
    """The resources whose names are visible: with groups, anyone who was ever a member."""
    current_resources: frozenset[int]
    """The subset of `resources` without former members."""


def resolve_scope(snapshot: Snapshot, scope: Scope, now: int) -> ScopeKeys:
    """A name that the mart lacks resolves to no key."""

    def collect_keys(rows: pl.LazyFrame, key: str, *predicates: pl.Expr) -> frozenset[int]:
        return frozenset(rows.filter(*predicates).select(key).collect().to_series())

    is_named_tenant = pl.col("TENANT_NAME").is_in(scope.tenants)
    tenants = collect_keys(snapshot.scan(TENANT), "TENANT_KEY", is_named_tenant)
    in_tenant = pl.col("TENANT_KEY").is_in(tenants) if scope.tenants else pl.lit(True)
    groups = collect_keys(
        snapshot.scan(GROUP), "GROUP_KEY", in_tenant, pl.col("GROUP_NAME").is_in(scope.groups)
    )
    in_group = pl.col("GROUP_KEY").is_in(groups)
    combinations = collect_keys(
        snapshot.scan(RESOURCE_GROUP_COMBINATION), COMBINATION_KEY, in_group
    )
    is_named_queue = NAME_LOOKUPS["queue"].row_filter & pl.col("RESOURCE_NAME").is_in(scope.queues)
    resources = snapshot.scan(RESOURCE).filter(in_tenant)
    queues = collect_keys(resources, "RESOURCE_KEY", is_named_queue)
    if scope.has_members:
        timeline = read_combinations(snapshot).lazy()
        latest = timeline.filter(pl.col("START_TS") <= now).unique("RESOURCE_KEY", keep="last")
        is_member = pl.col(COMBINATION_KEY).is_in(combinations)
        current_resources = queues | collect_keys(latest, "RESOURCE_KEY", is_member)
        all_resources = (
            queues
            | collect_keys(timeline, "RESOURCE_KEY", is_member)
            | collect_keys(snapshot.scan(RESOURCE_GROUP_FACT), "RESOURCE_KEY", in_group)
        )
    else:
        current_resources = all_resources = collect_keys(resources, "RESOURCE_KEY", in_tenant)
    task_tenants = collect_keys(snapshot.scan(TASK_TENANT), "TENANT_KEY", is_named_tenant)
    return ScopeKeys(
        scope, tenants, task_tenants, groups, combinations, queues, all_resources, current_resources
    )


def validate_scope(snapshot: Snapshot, scope: Scope) -> Scope:
    """Returns `scope` with the mart's spellings, or raises MartError for an unknown name.

    Without tenants, it gets those of its groups and queues, so that an object of the same name
    which another tenant creates later stays outside it.
    """
    tenants = snapshot.scan(TENANT).select("TENANT_KEY", "TENANT_NAME")
    if scope.tenants:
        all_names = pl.concat(
            snapshot.scan(table).filter(pl.col("TENANT_KEY") > 0).select("TENANT_NAME")
            for table in (TENANT, TASK_TENANT)
        )
        matches = match_names(all_names.collect(), "TENANT_NAME", "tenant", scope.tenants)
        scope = replace(scope, tenants=_list_distinct(matches["TENANT_NAME"]))
        tenants = tenants.filter(pl.col("TENANT_NAME").is_in(scope.tenants))

    def find_members(kind: str, names: Sequence[str]) -> pl.DataFrame:
        table, column, row_filter = NAME_LOOKUPS[kind]
        members = (
            snapshot.scan(table)
            .filter(row_filter, pl.col(table.key[0]) > 0)
            .join(tenants, "TENANT_KEY")
            .select("TENANT_NAME", name=column)
            .collect()
        )
        matches = match_names(members, "name", kind, names) if names else members.clear()
        for (name,), rows in matches.group_by("name"):
            if not scope.tenants and len(owners := _list_distinct(rows["TENANT_NAME"])) > 1:
                raise MartError(
                    f"The tenants {', '.join(owners)} each have a {kind} {name!r}."
                    " Choose with --tenant."
                )
        return matches

    groups, queues = find_members("group", scope.groups), find_members("queue", scope.queues)
    return replace(
        scope,
        tenants=scope.tenants or _list_distinct(pl.concat([groups, queues])["TENANT_NAME"]),
        groups=_list_distinct(groups["name"]),
        queues=_list_distinct(queues["name"]),
    )


def _list_distinct(names: pl.Series) -> tuple[str, ...]:
    return tuple(names.drop_nulls().unique().sort())
