"""Every source format. The command line, the catalog, the masks and the loaders derive from it."""

from infomart_assets.model.core.subject_area import SubjectArea
from infomart_assets.model.formats import (
    amazon_connect,
    asterisk,
    call_table,
    genesys_cloud,
    task_table,
)

FORMATS = {
    source_format.name: source_format
    for source_format in (
        call_table.ANONYMOUS_BANK,
        asterisk.ASTERISK,
        call_table.CALLS,
        amazon_connect.AMAZON_CONNECT,
        genesys_cloud.GENESYS_CLOUD,
        task_table.TASKS,
    )
}
TABLES = tuple(table for source_format in FORMATS.values() for table in source_format.tables)
SUBJECT = SubjectArea(
    views=lambda _: [view for source_format in FORMATS.values() for view in source_format.views]
)
