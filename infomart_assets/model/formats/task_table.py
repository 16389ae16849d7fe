"""The format of any table with a row per task event."""

from infomart_assets.model.core.personal_data import nonpersonal_text
from infomart_assets.model.core.staging import NAME_COLUMNS, ORIGIN_COLUMNS
from infomart_assets.model.formats.source_format import SourceFormat
from resources.table import Table, bigint

_TASK_EVENT_KEY = (
    *ORIGIN_COLUMNS,
    nonpersonal_text("INTERACTION_ID", "The task's id."),
    bigint("EVENT_TS", "When the event happened."),
    bigint("SEQUENCE", "Its number among its task's events, if the file says."),
    nonpersonal_text("STATE", "The state, in the file's own word."),
    *NAME_COLUMNS,
)
STG_TASK_RECORD = Table(
    "STG_TASK_RECORD",
    "One event of GIDB_TASK_EVENT that one file holds.",
    "gidb",
    tuple(column.name for column in _TASK_EVENT_KEY),
    (
        *_TASK_EVENT_KEY,
        bigint("LINE", "Its line in the file."),
        bigint("VALUES_DIGEST", "The digest of the values that the file gives it."),
    ),
    "EVENT_TS",
    is_raw_input=True,
)
TASKS = SourceFormat(
    "tasks",
    "infomart_assets.extract.iwd.files:TaskRecords",
    (STG_TASK_RECORD,),
    takes_mapping=True,
    needs_mapping=True,
)
