"""Resolves a report's name filters. A name is looked up as a key, and never enters SQL."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import polars as pl

from infomart_assets.model.aggregates.declaration import Hierarchy
from infomart_assets.model.core import dimensions
from infomart_assets.model.core.configured_dimensions import DEVICE_GROUP
from infomart_assets.model.core.facts import MEDIATION_SEGMENT_FACT
from infomart_assets.model.reports.filters import NAME_LOOKUPS, NameLookup
from infomart_assets.runtime.group_combinations import COMBINATION_KEY
from infomart_assets.serving.reports.result import PERSON
from resources.errors import MartError
from resources.lake import Snapshot
from resources.options import format_suggestion

_IS_DEVICE_GROUP = pl.col("GROUP_CFG_TYPE_ID") == DEVICE_GROUP
_FULL_NAME = pl.concat_str("AGENT_FIRST_NAME", "AGENT_LAST_NAME", separator=" ", ignore_nulls=True)
_HAS_FULL_NAME = _FULL_NAME.ne("") & _FULL_NAME.ne(pl.col("RESOURCE_NAME"))
_GROUPS = {
    "queue": NAME_LOOKUPS["group"]._replace(row_filter=_IS_DEVICE_GROUP),
    "agent": NAME_LOOKUPS["group"]._replace(row_filter=~_IS_DEVICE_GROUP),
}


def get_hierarchy_filters(hierarchy: Hierarchy) -> dict[str, NameLookup]:
    """Returns the kinds of name filter to offer for `hierarchy`."""
    filters, columns = (
        NAME_LOOKUPS | {"group": _GROUPS[_get_resource_kind(hierarchy)]},
        get_key_columns(hierarchy),
    )
    return {kind: name_filter for kind, name_filter in filters.items() if kind in columns}


def _get_resource_kind(hierarchy: Hierarchy) -> str:
    return "queue" if hierarchy.fact is MEDIATION_SEGMENT_FACT else "agent"


def get_key_columns(hierarchy: Hierarchy) -> dict[str, str]:
    """Returns the key column of `hierarchy` that each applicable filter kind tests."""
    candidates = (
        ("tenant", "TENANT_KEY"),
        ("medium", "MEDIA_TYPE_KEY"),
        (_get_resource_kind(hierarchy), "RESOURCE_KEY"),
        ("queue", "QUEUE_RESOURCE_KEY"),
        ("agent", "AGENT_RESOURCE_KEY"),
        ("group", "CAMPAIGN_GROUP_KEY"),
        ("group", "GROUP_KEY"),
        ("group", COMBINATION_KEY),
        ("group", f"AGENT_{COMBINATION_KEY}"),
    )
    return {kind: column for kind, column in candidates if column in hierarchy.key_names}


def get_queue_groups_column(hierarchy: Hierarchy) -> str | None:
    """Returns the key column of `hierarchy` with its queue's group combination, if it has one."""
    prefix = "" if _get_resource_kind(hierarchy) == "queue" else "QUEUE_"
    return column if (column := prefix + COMBINATION_KEY) in hierarchy.key_names else None


def resolve_key_filters(
    snapshot: Snapshot, hierarchy: Hierarchy, names: Mapping[str, Sequence[str]]
) -> dict[str, list[int]]:
    """Returns the allowed keys of each key column that `names` restricts."""
    columns, key_filters = get_key_columns(hierarchy), {}
    for kind in (kind for kind in names if names[kind]):
        check_applies(kind, columns, hierarchy.stage)
        column, members = columns[kind], find_members(snapshot, kind, names[kind])
        if not column.endswith(COMBINATION_KEY):
            key_filters[column] = members[NAME_LOOKUPS[kind].table.key[0]].to_list()
            continue
        # Filtering by group combination counts a member of two selected groups once.
        combinations = snapshot.scan(dimensions.RESOURCE_GROUP_COMBINATION).collect()
        for (cfg_type,), groups in members.group_by("GROUP_CFG_TYPE_ID"):
            key_column = column.replace("AGENT_", "QUEUE_") if cfg_type == DEVICE_GROUP else column
            combination_keys = combinations.join(groups, "GROUP_KEY", "semi")[COMBINATION_KEY]
            key_filters[key_column] = sorted({*key_filters.get(key_column, []), *combination_keys})
    return key_filters


def check_applies(kind: str, kinds: Collection[str], subject: str) -> None:
    if kind not in kinds:
        others = f", only by {', '.join(kinds)}" if kinds else ""
        raise MartError(f"{subject} cannot be filtered by {kind}{others}.")


def find_members(
    snapshot: Snapshot,
    kind: str,
    names: Iterable[str],
    kinds: Mapping[str, NameLookup] = NAME_LOOKUPS,
) -> pl.DataFrame:
    """Returns the dimension rows of `names`."""
    table, column, predicate = kinds[kind]
    return match_names(snapshot.scan(table).filter(predicate).collect(), column, kind, names)


def match_names(
    members: pl.DataFrame, column: str, kind: str, names: Iterable[str]
) -> pl.DataFrame:
    """Returns the `members` of `names`.

    An exact match wins over a case-insensitive one, and that over an agent's full name.
    """
    matches = []
    for name in dict.fromkeys(names):
        rows = members.filter(members[column] == name)
        if rows.is_empty():
            rows = members.filter(members[column].str.to_lowercase() == name.lower())
        if rows.is_empty() and "AGENT_FIRST_NAME" in members.columns:
            rows = members.filter(_FULL_NAME.str.to_lowercase() == name.lower())
            if len(user_names := rows[column].unique().sort()) > 1:
                raise MartError(
                    f"Several agents are named {name!r}. Use a user name: {', '.join(user_names)}."
                )
        if rows.is_empty():
            hint = format_suggestion(name, members[column].drop_nulls())
            raise MartError(f"There is no {kind} {name!r}.{hint}")
        matches.append(rows)
    return pl.concat(matches)


def read_full_names(snapshot: Snapshot) -> pl.DataFrame:
    """Returns RESOURCE_KEY and PERSON of the agents whose full name is not their user name."""
    agents = snapshot.scan(dimensions.RESOURCE).filter(_HAS_FULL_NAME)
    return agents.select("RESOURCE_KEY", _FULL_NAME.alias(PERSON)).collect()


def list_choices(snapshot: Snapshot, lookup: NameLookup) -> dict[str, str]:
    """Returns the label of each name, with people first and as `First Last (user name)`."""
    table, column, predicate = lookup
    members = snapshot.scan(table).filter(predicate, pl.col(table.key[0]) > 0).drop_nulls(column)
    name = label = pl.col(column)
    is_device = pl.lit(False)
    if table is dimensions.RESOURCE:
        label = pl.when(_HAS_FULL_NAME).then(pl.format("{} ({})", _FULL_NAME, name)).otherwise(name)
        is_device = pl.col("RESOURCE_TYPE") != "Agent"
    choices = (
        members.select(name=name, label=label, is_device=is_device)
        .sort("is_device", pl.col("label").str.to_lowercase(), "label")
        .unique("name", keep="first", maintain_order=True)
    )
    return dict(choices.select("name", "label").collect().rows())
