"""The iWD Data Mart's options, tables and views."""

from infomart_assets.model.core.subject_area import SubjectArea
from infomart_assets.model.iwd.aggregates import AGGREGATES, AGGREGATION_WATERMARKS
from infomart_assets.model.iwd.dimensions import BY_KEY, ETL_CUSTOM_MAP
from infomart_assets.model.iwd.facts import FACTS, GTL_STAT, STATE_INTERVALS
from infomart_assets.model.iwd.fields import EVENTS, EXPIRED
from infomart_assets.model.iwd.options import OPTIONS, get_triggers
from infomart_assets.model.iwd.views import VIEWS
from resources.options import Options
from resources.table import Table

DETAILS = (
    *(EVENTS, EXPIRED, ETL_CUSTOM_MAP, *BY_KEY.values()),
    *(*(table for fact in FACTS for table in fact.tables), STATE_INTERVALS),
)
SUMMARIES = (
    *(table for aggregate in AGGREGATES for table in aggregate.tables.values()),
    AGGREGATION_WATERMARKS,
    GTL_STAT,
)


def _list_tables(options: Options) -> tuple[Table, ...]:
    # The catalog is built whenever an option is set, so cyclic job triggers are rejected then.
    get_triggers(options)
    return (*DETAILS, *SUMMARIES)


SUBJECT = SubjectArea(options=OPTIONS, tables=_list_tables, views=lambda _: VIEWS)
