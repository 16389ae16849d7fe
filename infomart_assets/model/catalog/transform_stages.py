"""Which transform each GIDB table feeds."""

from infomart_assets.model.catalog.catalog import SUBJECTS
from resources.table import Table
from resources.windows import Window

UNTIMED_WINDOW = Window(0, 1)
"""The window that represents all rows of a table without a time column."""

CALL_DETAILS = {table: column for area in SUBJECTS for table, column in area.call_details.items()}
"""The GIDB tables whose changed rows reference a call, with their call id column."""


def get_dependent_stages(table: Table) -> set[str]:
    return {stage for area in SUBJECTS for stage, inputs in area.inputs.items() if table in inputs}
