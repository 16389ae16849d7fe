"""The keys that hierarchies share."""

from dataclasses import replace

from infomart_assets.model.aggregates.declaration import Hierarchy, Key
from infomart_assets.model.core import dimensions, facts
from infomart_assets.model.core.dimensions import NO_VALUE
from resources.table import Table, integer

USER_DATA_KEYS = ("USER_DATA_KEY1", "USER_DATA_KEY2")
ATTACHED = (
    Key(
        facts.declare_key(
            "INTERACTION_DESCRIPTOR_KEY",
            "The business attributes.",
            dimensions.INTERACTION_DESCRIPTOR,
        ),
        f"COALESCE(ud.INTERACTION_DESCRIPTOR_KEY, {NO_VALUE})",
    ),
    *(
        Key(integer(name, "A dimension of attached data; -2 if unmapped."), str(NO_VALUE))
        for name in USER_DATA_KEYS
    ),
)


def declare_dimension_key(name: str, description: str, dimension: Table, sql: str) -> Key:
    return Key(facts.declare_key(name, description, dimension), sql)


def declare_common(fact: str) -> tuple[Key, ...]:
    return (
        Key(dimensions.TENANT_KEY, f"{fact}.TENANT_KEY"),
        Key(facts.MEDIA_TYPE_KEY, f"{fact}.MEDIA_TYPE_KEY"),
    )


def declare_resource(
    fact: str, description: str, prefix: str = "", optional: bool = False
) -> tuple[Key, Key]:
    """Returns the keys of a fact's resource and its groups.

    `optional` if the join may not match.
    """
    resource_sql, groups_sql = (
        f"COALESCE({fact}.{column}, {NO_VALUE})" if optional else f"{fact}.{column}"
        for column in ("RESOURCE_KEY", "RESOURCE_GROUP_COMBINATION_KEY")
    )
    combinations = dimensions.RESOURCE_GROUP_COMBINATION
    return (
        declare_dimension_key(
            f"{prefix}RESOURCE_KEY", description, dimensions.RESOURCE, resource_sql
        ),
        declare_dimension_key(
            f"{prefix}GROUP_COMBINATION_KEY", "Its groups at the time.", combinations, groups_sql
        ),
    )


def declare_direction(sql: str) -> Key:
    return Key(facts.INTERACTION_TYPE_KEY, sql)


def declare_business(fact: str) -> tuple[Key, ...]:
    return (declare_direction(f"{fact}.INTERACTION_TYPE_KEY"), *ATTACHED)


def declare_group_hierarchy(members: Hierarchy, number: int, grain: str) -> Hierarchy:
    """Returns `members` keyed by group instead of by resource."""
    group = declare_dimension_key(
        "GROUP_KEY", "The group. A member counts in each of its own.", dimensions.GROUP, ""
    )
    replacements = {"RESOURCE_KEY": [group], "GROUP_COMBINATION_KEY": []}
    keys = tuple(new for key in members.keys for new in replacements.get(key.column.name, [key]))
    name = f"{members.name}_GRP"
    return replace(members, name=name, number=number, grain=grain, keys=keys, members=members)
