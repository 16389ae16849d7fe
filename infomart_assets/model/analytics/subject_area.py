"""The views of the schema `analytics`."""

from infomart_assets.model.aggregates import sources
from infomart_assets.model.analytics import interactions
from infomart_assets.model.analytics.agent_states import build_agent_states_view
from infomart_assets.model.analytics.declaration import SOURCE_LIMITS
from infomart_assets.model.analytics.tasks import build_tasks_view
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.subject_area import SubjectArea
from resources.options import Options
from resources.table import View


def _list_views(options: Options) -> list[View]:
    zone = Calendar.from_options(options).zone
    resource_facts = sources.build_resource_fact_source(options)
    segments = sources.build_segment_source(options)
    return [
        SOURCE_LIMITS,
        interactions.build_interactions_view(resource_facts, zone),
        interactions.build_queue_visits_view(segments, resource_facts, zone),
        interactions.build_agent_handling_view(resource_facts, zone),
        build_agent_states_view(zone),
        build_tasks_view(zone),
    ]


SUBJECT = SubjectArea(views=_list_views)
