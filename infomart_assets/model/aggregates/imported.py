"""The tables that hold an Info Mart's aggregates for the periods without its facts."""

from functools import lru_cache

from infomart_assets.model.aggregates.declaration import SET_KEY, Hierarchy
from infomart_assets.model.core.imported_history import IMPORTED_GROUP
from resources.table import Table, integer

LEVEL_INDEX = "LEVEL_INDEX"


@lru_cache(maxsize=256)
def get_imported_table(hierarchy: Hierarchy) -> Table:
    finest = hierarchy.finest
    return Table(
        hierarchy.imported_table_name,
        f"The part of an imported AG2_{hierarchy.name} row that the level below does not hold.",
        IMPORTED_GROUP,
        (LEVEL_INDEX, *finest.key),
        (
            integer(LEVEL_INDEX, "The level, from 0 for SUBHR to 6 for YEAR."),
            *(column for column in finest.columns if column.name != SET_KEY),
        ),
        time=finest.time,
    )
