"""The views that Genesys's reporting products add to Info Mart, and that sites' SQL uses."""

from collections.abc import Iterator

from infomart_assets.model.core import dimensions
from infomart_assets.model.core.agent_activity import SM_RES_SESSION_FACT, SM_RES_STATE_FACT
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.facts import INTERACTION_FACT, INTERACTION_RESOURCE_FACT
from infomart_assets.model.core.relative_range import build_relative_range_view
from infomart_assets.model.core.subject_area import SubjectArea
from resources.options import Options
from resources.table import Table, View

_DIMENSIONS = (dimensions.RESOURCE, dimensions.INTERACTION_DESCRIPTOR, dimensions.INTERACTION_TYPE)
_FACTS = (INTERACTION_FACT, INTERACTION_RESOURCE_FACT, SM_RES_SESSION_FACT, SM_RES_STATE_FACT)


def _build_dimension_view(table: Table) -> View:
    return View(
        f"{table.name.removesuffix('_')}_GI2",
        f"The rows of {table.name}.",
        f"SELECT * FROM {table.name}",
    )


def _build_local_time_view(table: Table) -> View:
    def format_local_time(edge: str) -> str:
        seconds = f"(f.{edge}_TS - f.{edge}_DATE_TIME_KEY) * INTERVAL '1 second'"
        return f"{edge}_DT.CAL_DATE + {seconds} AS {edge}_TS_TIME"

    return View(
        f"{table.name}_GI2",
        f"{table.name}, with its start and end as local times too.",
        f"""SELECT f.*, {format_local_time("START")}, {format_local_time("END")} FROM {table.name} f
            JOIN DATE_TIME START_DT ON START_DT.DATE_TIME_KEY = f.START_DATE_TIME_KEY
            JOIN DATE_TIME END_DT ON END_DT.DATE_TIME_KEY = f.END_DATE_TIME_KEY""",
    )


def _iter_views(options: Options) -> Iterator[View]:
    yield from map(_build_dimension_view, _DIMENSIONS)
    yield from map(_build_local_time_view, _FACTS)
    yield build_relative_range_view(Calendar.from_options(options))


SUBJECT = SubjectArea(views=_iter_views)
