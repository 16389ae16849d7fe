"""Identifies the files with imported history, which no source of the mart can rebuild."""

from infomart_assets.mart import Mart
from infomart_assets.model.core.imported_history import (
    HISTORY_STATE,
    IMPORTED_GROUP,
    PROGRESS_STATE,
)
from resources.lake import LakeFile
from resources.table import Table
from resources.windows import Window

IMPORTED_REASON = (
    "it may hold imported history, which `infomart import-history --replace` imports again"
)


def may_hold_imported_rows(mart: Mart, table: Table, file: LakeFile) -> bool:
    if not mart.control.get_state(HISTORY_STATE):
        return False
    if table.group == IMPORTED_GROUP:
        return True
    edges = mart.control.get_state(PROGRESS_STATE).get(table.name)
    return bool(edges and (not table.time or Window(*edges).overlaps(file.start_window)))
