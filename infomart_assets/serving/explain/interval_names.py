"""The names of the ids in Cisco's interval tables, as the name views show them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.ucce import tables
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, MEDIUM_ID, QUEUE_ID, TYPE_ID
from infomart_assets.runtime.sql import query_frame
from infomart_assets.serving.explain.names import KeyNames
from infomart_assets.serving.reports.filters import check_applies, match_names
from resources.table import Table


class NameView(NamedTuple):
    kind: str
    """The name of the filter, as in `--call-type`."""
    view: str
    id_column: str
    name_column: str = "EnterpriseName"
    alternate_names: tuple[str, ...] = ()
    """SQL for further names that identify a row."""


_SKILL_GROUP = NameView("skill-group", "Skill_Group", "SkillTargetID")
_LOGIN_NAME = "(SELECT MIN(LoginName) FROM Person WHERE Person.PersonID = Agent.PersonID)"
_VIEWS_BY_KEY = {
    TYPE_ID: NameView("call-type", "Call_Type", TYPE_ID),
    GROUP_ID: _SKILL_GROUP,
    QUEUE_ID: NameView("precision-queue", "Precision_Queue", QUEUE_ID),
    AGENT_ID: NameView("agent", "Agent", AGENT_ID, alternate_names=(_LOGIN_NAME, "PeripheralName")),
    MEDIUM_ID: NameView("medium", "Media_Routing_Domain", MEDIUM_ID),
    "CampaignID": NameView("campaign", "Campaign", "CampaignID", "CampaignName"),
    "QueryRuleID": NameView("query-rule", "Query_Rule", "QueryRuleID", "QueryRuleName"),
    "DialerID": NameView("dialer", "Dialer", "DialerID", "DialerName"),
}
_SYNONYMS = {
    "queue": ("skill-group", "precision-queue", "call-type"),
    "group": ("skill-group", "precision-queue"),
    "tenant": ("dialer",),
}
"""Each report filter stands for the first of these kinds that a table has."""
FILTER_KINDS = (*(view.kind for view in _VIEWS_BY_KEY.values()), *_SYNONYMS)


def _get_name_views(table: Table) -> dict[str, NameView]:
    if table is tables.SKILL_GROUP_INTERVAL:
        return {"SkillTargetID": _SKILL_GROUP}
    return {key: _VIEWS_BY_KEY[key] for key in table.key[1:]}


def _get_filter_columns(table: Table) -> dict[str, str]:
    columns = {view.kind: key for key, view in _get_name_views(table).items()}
    for synonym, kinds in _SYNONYMS.items():
        if keys := [columns[kind] for kind in kinds if kind in columns]:
            columns[synonym] = keys[0]
    return columns


def read_interval_names(mart: Mart, table: Table) -> dict[str, KeyNames]:
    """Returns the names of each id column in the key of `table`."""
    views, filter_columns = _get_name_views(table), _get_filter_columns(table)
    subject_keys = [key for key in views if key != MEDIUM_ID]
    key_names = {}
    for key, view in views.items():
        kinds = [kind for kind, column in filter_columns.items() if column == key]
        columns = ", ".join(
            f"{sql} AS column_{index}"
            for index, sql in enumerate((view.id_column, view.name_column, *view.alternate_names))
        )
        key_names[key] = KeyNames(
            header=f"{view.kind}_name".upper().replace("-", "_"),
            aliases=[*kinds, *(f"{kind} name" for kind in kinds)]
            + ([view.name_column] if subject_keys == [key] else []),
            legacy_tables=(view.view, f"t_{view.view}"),
            legacy_columns=(view.id_column, view.name_column),
            members=query_frame(mart, f"SELECT {columns} FROM cisco.{view.view}"),
            is_subject=key in subject_keys,
            has_comparable_ids=True,
        )
    return key_names


def resolve_interval_filters(
    table: Table, key_names: Mapping[str, KeyNames], names: Mapping[str, Sequence[str]]
) -> dict[str, list[int]]:
    """Returns the allowed ids of each key column that `names` restricts."""
    columns = _get_filter_columns(table)
    ids_by_column: dict[str, list[int]] = {}
    for kind in (kind for kind in names if names[kind]):
        check_applies(kind, columns, table.name.removeprefix("t_"))
        ids, *name_columns = key_names[columns[kind]].members
        members = pl.concat(pl.DataFrame({"id": ids, "name": column}) for column in name_columns)
        matches = match_names(members, "name", kind.replace("-", " "), names[kind])
        ids_by_column[columns[kind]] = sorted(
            {*ids_by_column.get(columns[kind], ()), *matches["id"]}
        )
    return ids_by_column
