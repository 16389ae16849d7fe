"""Every option, table and view of a mart."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from infomart_assets.model.aggregates import options as aggregation
from infomart_assets.model.aggregates.hierarchies import list_aggregate_tables, list_aggregate_views
from infomart_assets.model.analytics import subject_area as analytics
from infomart_assets.model.core import (
    agent_activity,
    date_time,
    dimensions,
    directory,
    facts,
    gi2_views,
    gidb,
    gidb_views,
    idb_tables,
    membership,
    multimedia,
    opening_hours,
    operations,
    outbound,
    quality,
    repeat_contacts,
    routing,
    settings,
    sign_on,
    staging,
    streams,
    thresholds,
    user_data,
)
from infomart_assets.model.core.idb_codes import CODE_OPTIONS
from infomart_assets.model.forecasting.tables import QUEUE_FORECAST
from infomart_assets.model.formats import registry as formats
from infomart_assets.model.iwd import subject_area as iwd
from infomart_assets.model.iwd.fields import EVENTS
from infomart_assets.model.reports import alerts, channels, targets
from infomart_assets.model.reports import options as reports
from infomart_assets.model.ucce import realtime_subject_area as realtime
from infomart_assets.model.ucce import site_tables
from infomart_assets.model.ucce import subject_area as ucce
from resources.control_tables import CONTROL_TABLES, CONTROL_VIEWS
from resources.errors import MartError
from resources.lake import PARTITION_COLUMN
from resources.options import Option, Options
from resources.table import Table, View

SUBJECTS = tuple(
    module.SUBJECT
    for module in (
        date_time,
        dimensions,
        membership,
        routing,
        facts,
        thresholds,
        user_data,
        agent_activity,
        gi2_views,
        multimedia,
        outbound,
        repeat_contacts,
        streams,
        quality,
        operations,
        opening_hours,
        sign_on,
        formats,
    )
)
_DOWNSTREAM_SUBJECTS = (
    ucce.SUBJECT,
    realtime.SUBJECT,
    iwd.SUBJECT,
    reports.SUBJECT,
    analytics.SUBJECT,
    targets.SUBJECT,
    channels.SUBJECT,
    alerts.SUBJECT,
)
"""The subject areas whose tables Job_TransformGIM does not write."""
IDB_TABLES = idb_tables.IDB_TABLES
"""Complete at this point, as every subject area has been imported and has registered its tables."""
_EXTRACTED_TABLES = (
    *(*IDB_TABLES, *staging.TABLES, *directory.TABLES, *formats.TABLES, *site_tables.TABLES),
    gidb.STG_REJECTS,
)
SOURCE_TABLES = (*_EXTRACTED_TABLES, EVENTS)
"""The tables that hold a source's own values. Each text column declares whether it is personal."""
OPTIONS: tuple[Option[Any], ...] = (
    *settings.OPTIONS,
    *(option for subject in SUBJECTS for option in subject.options),
    *aggregation.OPTIONS,
    *(option for subject in _DOWNSTREAM_SUBJECTS for option in subject.options),
    *CODE_OPTIONS,
)


@dataclass(frozen=True)
class Catalog:
    """The lake's tables, by the job that writes them."""

    extracted: tuple[Table, ...]
    transformed: tuple[Table, ...]
    aggregated: tuple[Table, ...]
    intervals: tuple[Table, ...]
    tasks: tuple[Table, ...]
    views: tuple[View, ...]
    """In dependency order."""
    real_time: tuple[Table, ...] = ()
    """Stored outside the lake, so `tables` excludes them."""

    def __post_init__(self) -> None:
        tables = (*self._lake_tables, *self.real_time, *CONTROL_TABLES)
        names = Counter(name for table in tables for name in (table.name, *table.aliases))
        names.update(view.name for view in self.views)
        for name, use_count in names.most_common(1):
            if use_count > 1:
                raise MartError(f"The options name a table {name}, which the mart already has.")
        for table in self._lake_tables:
            if table.time and any(column.name == PARTITION_COLUMN for column in table.columns):
                raise MartError(f"{table.name} cannot add {PARTITION_COLUMN}: the name is taken.")

    @property
    def _lake_tables(self) -> tuple[Table, ...]:
        summaries = (*self.aggregated, *self.intervals, *self.tasks, QUEUE_FORECAST)
        return (*self.extracted, *self.transformed, *summaries)

    @cached_property
    def tables(self) -> dict[str, Table]:
        return {table.name: table for table in self._lake_tables}


def build_catalog(options: Options) -> Catalog:
    views = (view for subject in SUBJECTS for view in subject.views(options))
    downstream_views = (view for subject in _DOWNSTREAM_SUBJECTS for view in subject.views(options))
    return Catalog(
        extracted=_EXTRACTED_TABLES,
        transformed=tuple(table for subject in SUBJECTS for table in subject.tables(options)),
        aggregated=tuple(list_aggregate_tables(options)),
        intervals=tuple(ucce.SUBJECT.tables(options)),
        tasks=tuple(iwd.SUBJECT.tables(options)),
        real_time=tuple(realtime.SUBJECT.tables(options)),
        views=(
            *gidb_views.VIEWS,
            *CONTROL_VIEWS,
            *views,
            *list_aggregate_views(options),
            *downstream_views,
        ),
    )
