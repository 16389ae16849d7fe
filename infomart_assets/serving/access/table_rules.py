"""Derives from a table's declaration which of its rows and columns a scope may read.

A table that no case here matches has no readable rows.
"""

from dataclasses import replace

from infomart_assets.model.aggregates import lookups
from infomart_assets.model.core import agent_activity, dimensions, outbound
from infomart_assets.model.core.date_time import DATE_TIME
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
)
from infomart_assets.model.core.personal_data import ClassifiedColumn, Masker
from infomart_assets.model.core.quality import FINALITY, GAPS
from infomart_assets.model.iwd.facts import STATE_INTERVALS
from infomart_assets.runtime.applied_options import UNAPPLIED_REASON
from infomart_assets.runtime.provisional_periods import WORK_PENDING
from infomart_assets.runtime.source_registry import HIDDEN_SOURCE_NAME
from infomart_assets.serving.access.scope import TASK_TENANT, Scope, ScopeKeys
from resources.phone_masks import MIN_DIGITS
from resources.row_security import FALSE, TRUE, Link, TableRule, format_any, format_is_in
from resources.table import Table

_IRF, _MSF = INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT
_IRF_ID, _INTERACTION_ID = _IRF.key[0], INTERACTION_FACT.key[0]
_NULL = "NULL"
_CODE_TABLES = (
    dimensions.MEDIA_TYPE,
    dimensions.INTERACTION_TYPE,
    dimensions.TECHNICAL_DESCRIPTOR,
    dimensions.RESOURCE_STATE,
    dimensions.ANCHOR_FLAGS,
    agent_activity.INTERACTION_RESOURCE_STATE,
    outbound.CALL_RESULT,
    lookups.TIME_RANGE,
)
"""Readable in every scope, like the calendars."""
_ATTRIBUTE_TABLES = (dimensions.INTERACTION_DESCRIPTOR, agent_activity.RESOURCE_STATE_REASON)
"""Readable within a tenant by all of its groups and queues."""
_STATUS_MASKS = {
    GAPS: {"SOURCE_NAME": f"'{HIDDEN_SOURCE_NAME}'"},
    FINALITY: {
        "REASON": f"""CASE WHEN REASON LIKE '%{UNAPPLIED_REASON}%' THEN '{UNAPPLIED_REASON}'
            WHEN REASON LIKE '%{WORK_PENDING}%' THEN '{WORK_PENDING}'
            WHEN REASON IS NOT NULL THEN 'incomplete data' END"""
    },
}
"""Every scope reads the status of periods, without the names of the sources."""
_RESOURCE_KIND_COLUMNS = ("RESOURCE_TYPE", "RESOURCE_TYPE_CODE", "RESOURCE_SUBTYPE")
_CALLER_COLUMNS = ("SUBJECT", "CUSTOMER_ID")
"""These identify a customer, although `masked-caller-digits` does not apply to them."""
_SUBJECT_COLUMNS = (
    ("AGENT_RESOURCE_KEY", "AGENT_GROUP_COMBINATION_KEY"),
    ("QUEUE_RESOURCE_KEY", "QUEUE_GROUP_COMBINATION_KEY"),
    ("RESOURCE_KEY", "RESOURCE_GROUP_COMBINATION_KEY"),
    ("RESOURCE_KEY", "GROUP_COMBINATION_KEY"),
)
"""The agent or queue that a row is about, and its groups at the row's time."""


def build_caller_rule(scope: Scope, table: Table) -> TableRule:
    """Returns the rule that excludes no row, and hides callers unless `scope` includes them."""
    masks = {}
    for column in () if scope.includes_callers else table.columns:
        if isinstance(column, ClassifiedColumn) and column.is_personal:
            is_attribute = column.mask is Masker.mask_custom_column and "dimensions" in table.group
            masks[column.name] = (
                f"CASE WHEN {column.name} ~ '(?s).*([0-9][ ().-]*){{{MIN_DIGITS}}}.*'"
                f" THEN '(hidden)' ELSE {column.name} END"
                if is_attribute
                else _NULL
            )
        elif column.name in _CALLER_COLUMNS:
            masks[column.name] = _NULL
    return TableRule(TRUE, masks=masks)


def build_table_rule(keys: ScopeKeys, table: Table) -> TableRule:
    rule = _build_row_rule(keys, table)
    masks = {**rule.masks, **build_caller_rule(keys.scope, table).masks}
    if keys.scope.has_members and "ORIGIN_DEVICE" in table.schema:
        masks["ORIGIN_DEVICE"] = _NULL
    return replace(rule, masks=masks)


def _build_row_rule(keys: ScopeKeys, table: Table) -> TableRule:
    is_calendar = table.key == DATE_TIME.key and "CAL_DATE" in table.schema
    if table in _CODE_TABLES or is_calendar or table.group == "iwd_static_dimensions":
        return TableRule(TRUE)
    if table in _STATUS_MASKS:
        return TableRule(TRUE, masks=_STATUS_MASKS[table])
    if table is dimensions.RESOURCE:
        return _build_resource_rule(keys)
    if table.group.startswith("iwd_"):
        return TableRule() if keys.scope.has_members else _build_task_rule(keys, table)
    is_dimension = table.group == "dimensions"
    if not (is_dimension or table.group.startswith(("facts", "aggregates_", "forecasts"))):
        return TableRule()
    if keys.scope.has_members and table not in (dimensions.TENANT, *_ATTRIBUTE_TABLES):
        return _build_member_rule(keys, table)
    if "TENANT_KEY" not in table.schema:
        return TableRule()
    is_default_row = f"{table.key[0]} < 0" if is_dimension else FALSE
    return TableRule(format_any(format_is_in("TENANT_KEY", keys.tenants), is_default_row))


def _build_resource_rule(keys: ScopeKeys) -> TableRule:
    """Resources outside the scope keep a row without names, so that joins keep their facts."""
    is_visible = format_any(format_is_in("RESOURCE_KEY", keys.resources), "RESOURCE_KEY < 0")
    masks = {
        column.name: f"CASE WHEN {is_visible} THEN {column.name} END"
        for column in dimensions.RESOURCE.columns
        if column.sql_type == "text" and column.name not in _RESOURCE_KIND_COLUMNS
    }
    return TableRule(TRUE, masks=masks)


def _build_member_rule(keys: ScopeKeys, table: Table) -> TableRule:
    """A queue visit and the handling that it led to are readable together."""
    is_member = _format_is_member(keys, table)
    irf_predicate, msf_predicate = (_format_is_member(keys, fact) for fact in (_IRF, _MSF))
    delivered = tuple(
        Link(_IRF_ID, _MSF, column, msf_predicate)
        for column in ("TARGET_IXN_RESOURCE_ID", "IXN_RESOURCE_ID")
    )
    if table is _IRF:
        return TableRule(is_member, delivered)
    if table is _MSF:
        return TableRule(is_member, (Link("TARGET_IXN_RESOURCE_ID", _IRF, _IRF_ID, irf_predicate),))
    if is_member != FALSE or not table.time:
        return TableRule(is_member)
    if _IRF_ID in table.schema:
        return TableRule(links=(Link(_IRF_ID, _IRF, _IRF_ID, irf_predicate), *delivered))
    if _INTERACTION_ID in table.schema:
        parents = ((_IRF, irf_predicate), (_MSF, msf_predicate))
        return TableRule(
            links=tuple(Link(_INTERACTION_ID, fact, _INTERACTION_ID, sql) for fact, sql in parents)
        )
    return TableRule()


def _format_is_member(keys: ScopeKeys, table: Table) -> str:
    predicates = [
        format_any(format_is_in(resource, keys.queues), format_is_in(groups, keys.combinations))
        for resource, groups in _SUBJECT_COLUMNS
        if resource in table.schema and groups in table.schema
    ]
    if predicates:
        return format_any(*predicates)
    if "GROUP_KEY" in table.schema:
        is_default_row = "GROUP_KEY < 0" if table.group == "dimensions" else FALSE
        return format_any(format_is_in("GROUP_KEY", keys.groups), is_default_row)
    return FALSE


def _build_task_rule(keys: ScopeKeys, table: Table) -> TableRule:
    """A task dimension without a tenant shows the members that the tenant's tasks reference."""
    in_tenant = format_is_in(TASK_TENANT.key[0], keys.task_tenants)
    is_dimension = table.group == "iwd_dimensions"
    is_default_row = f"{table.key[0]} < 0" if is_dimension else FALSE
    if "TENANT_KEY" in table.schema:
        return TableRule(format_any(in_tenant, is_default_row))
    links = tuple(
        Link(table.key[0], STATE_INTERVALS, column.name, in_tenant)
        for column in STATE_INTERVALS.columns
        if column.references == table.name
    )
    return TableRule(is_default_row if links else FALSE, links)
