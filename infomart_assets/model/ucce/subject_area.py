"""The options, tables and views of Cisco-style interval and detail reporting."""

from infomart_assets.model.core.subject_area import SubjectArea
from infomart_assets.model.ucce import name_tables, tables
from infomart_assets.model.ucce import options as ucce
from infomart_assets.model.ucce.agent_details import build_agent_views
from infomart_assets.model.ucce.call_details import DEVICE_IDS, build_call_views
from infomart_assets.model.ucce.dependencies import STG_INTERVAL_REACH
from infomart_assets.model.ucce.spellings import add_prefixed_views, declare_unprefixed_view
from resources.options import Options
from resources.table import Table, View

_INTERVAL_TABLES = (*tables.INBOUND, *tables.OUTBOUND)
_TABLES = (*name_tables.TABLES, DEVICE_IDS, STG_INTERVAL_REACH, *_INTERVAL_TABLES)
_LONG_NAME_VIEW = name_tables.declare_view(
    "Call_Type_Skill_Group_Interval",
    "Call_Type_SG_Interval, under its long name.",
    "SELECT * FROM Call_Type_SG_Interval",
)


def _list_tables(options: Options) -> tuple[Table, ...]:
    for kind in (ucce.CALL_TYPE, ucce.SKILL_GROUP):
        ucce.get_sections_by_id(options, kind)
    return _TABLES


def _list_views(options: Options) -> tuple[View, ...]:
    views = (
        *name_tables.VIEWS,
        *map(declare_unprefixed_view, _INTERVAL_TABLES),
        _LONG_NAME_VIEW,
        *build_call_views(options),
        *build_agent_views(options),
    )
    return add_prefixed_views(_TABLES, views)


SUBJECT = SubjectArea(ucce.OPTIONS, _list_tables, _list_views)
