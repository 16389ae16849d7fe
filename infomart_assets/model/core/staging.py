"""The tables of loaded files, and the parts from which a format declares its staging tables.

A record is stored once for each file that contains it, so any one file can be unloaded.
"""

import polars as pl

from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.personal_data import nonpersonal_text, personal_text
from resources.state import StateKey
from resources.table import Column, Table, bigint, integer

FILE_KEY = "FILE_KEY"
RECORDS_LOST_STATE = StateKey("staged-records-lost", False)
"""True once a repair has dropped staged records, whose calls may still be in GIDB."""
ORIGIN_COLUMNS = (
    integer(SOURCE, "The source that the row came from, in CTL_DS."),
    bigint(FILE_KEY, "The file that it came from, in STG_FILE."),
)
STG_FILE = Table(
    "STG_FILE",
    "One file that has been loaded, with its revisions and copies.",
    "gidb",
    (SOURCE, FILE_KEY),
    (
        ORIGIN_COLUMNS[0],
        bigint(
            FILE_KEY, "Made of its first version's path and content (a queue log's first line)."
        ),
        nonpersonal_text("ORIGIN", "Its path or address when it was last loaded."),
        nonpersonal_text("ORIGIN_ID", "The digest that its rows in STG_REJECTS have."),
        bigint("FIRST_TS", "The time of its earliest record."),
        bigint("LAST_TS", "The time of its latest record."),
    ),
    is_raw_input=True,
)
STG_FILE_VERSION = Table(
    "STG_FILE_VERSION",
    "One content that has been loaded from one path.",
    "gidb",
    (SOURCE, "PATH", "CONTENT_DIGEST"),
    (
        ORIGIN_COLUMNS[0],
        bigint(FILE_KEY, "The file that it is a version or a copy of, in STG_FILE."),
        nonpersonal_text("PATH", "The absolute path or address."),
        nonpersonal_text("CONTENT_DIGEST", "The digest of its text."),
        nonpersonal_text("RECORDS_DIGEST", "The digest of its records, in any spelling and order."),
        nonpersonal_text(
            "SETTINGS_DIGEST", "The digest of the mapping and time zone that it was read with."
        ),
        nonpersonal_text(
            "ORIGIN_ID", "The digest of its beginning, which its rows in STG_REJECTS have."
        ),
        bigint("LOAD_ORDER", "Orders the contents by when each was first loaded."),
        bigint("FIRST_TS", "The time of its earliest record, or 0 if it has none."),
        bigint("END_TS", "The second after its latest record, or 0 if it has none."),
    ),
    is_raw_input=True,
)
STG_WATCHED_FILE = Table(
    "STG_WATCHED_FILE",
    "One file in a watched place, as it stood when it was last read.",
    "gidb",
    ("WATCH", "MARK"),
    (
        nonpersonal_text("WATCH", "The name of the watched source."),
        nonpersonal_text(
            "MARK", "Changes with the file's content, and not when rotation renames it."
        ),
        bigint(FILE_KEY, "For a queue log, its row in STG_FILE."),
        bigint("LINES_DONE", "For a queue log, the lines that need not be read again."),
        nonpersonal_text("REFUSAL", "Why it could not be loaded."),
        nonpersonal_text(
            "LINES_DIGEST", "For a queue log, the digest of the first LINES_DONE lines."
        ),
    ),
    is_raw_input=True,
)

TABLES = (STG_FILE, STG_FILE_VERSION, STG_WATCHED_FILE)


def declare_record_table(name: str, description: str, *content: Column) -> Table:
    """Declares a staging table of records with an id, of which the latest version counts."""
    columns = (
        *ORIGIN_COLUMNS,
        nonpersonal_text("RECORD_ID", "The record's id."),
        bigint("LINE", "Its line in the file."),
        bigint("VERSION", "Of the rows with one id, that with the greatest counts.", 0),
        bigint("LOAD_ORDER", "Among equal versions, that with the greatest counts."),
        bigint("START_TS", "When it began."),
        *content,
    )
    return Table(
        name,
        description,
        "gidb",
        (SOURCE, FILE_KEY, "RECORD_ID"),
        columns,
        "START_TS",
        is_raw_input=True,
    )


NAME_COLUMNS = (nonpersonal_text("QUEUE", "The queue."), personal_text("AGENT", "The agent.", None))
DURATION_COLUMNS = (
    bigint("WAIT", "The seconds in the queue."),
    bigint("TALK", "The seconds of talk."),
    bigint("HOLD", "The seconds on hold."),
    bigint("WRAP", "The seconds of wrap-up."),
)
ATTRIBUTES_COLUMN = personal_text(
    "ATTRIBUTES",
    "The attached data, as JSON.",
    lambda masker, name: masker.mask_attributes(pl.col(name)),
    record_format="json",
)
