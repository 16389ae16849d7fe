"""The names that queues and agents had before a rename, under which options still apply."""

import json

from infomart_assets.model.core import gidb
from infomart_assets.model.core.dimensions import RESOURCE, TENANT_KEY, declare_dimension
from resources.state import StateKey
from resources.table import integer, text

STG_RESOURCE_NAME_HISTORY = declare_dimension(
    "STG_RESOURCE_NAME_HISTORY",
    "One name that an IDB's configuration or calls have had for a queue or agent.",
    integer("RESOURCE_KEY", "The queue or agent."),
    text("RESOURCE_NAME", "The name."),
    integer("RESOURCE_CFG_DBID", "Its DBID."),
    key_columns=2,
    upstream=(RESOURCE,),
)
RESOURCE_FORMER_NAMES = declare_dimension(
    "RESOURCE_FORMER_NAMES",
    "A queue or agent that has been renamed.",
    integer("RESOURCE_KEY", "The queue or agent."),
    TENANT_KEY,
    text("FORMER_NAMES", "A JSON array of its former names, except those that another now has."),
    integer("MERGED_INTO_KEY", "The resource that replaced it when both were given one name."),
    upstream=(STG_RESOURCE_NAME_HISTORY, gidb.GC_AGENT, gidb.GC_ENDPOINT),
)
TABLES = (STG_RESOURCE_NAME_HISTORY, RESOURCE_FORMER_NAMES)

SCRIPT_TYPE_ID = 12
"""RESOURCE_CFG_TYPE_ID of interaction queues, workbins and strategies.

An IDB's are identified by name. A file source's queue has the DBID of its GC_ENDPOINT row.
"""
ACTIVE_STATUS, MERGED_STATUS = 1, 2
"""STATUS of a file source's configuration row. Of the rows with one name, one is active."""
NAME_HISTORY_STATE = StateKey[dict[str, list[str]]]("file-name-history-{}", {})
"""For a source key, the names that each id was given, the current one last."""
_KIND_SEPARATOR = "\x1f"


def encode_name(name: str) -> str:
    """Returns `name` as it occurs in FORMER_NAMES, with quotation marks only at its ends."""
    parts = (json.dumps(part, ensure_ascii=False)[1:-1] for part in name.split('"'))
    return '"' + "\\u0022".join(parts) + '"'


def qualify_id(kind: str, file_id: str) -> str:
    """Returns the key of a name that applies only to the AGENT or the QUEUE with `file_id`."""
    return f"{kind}{_KIND_SEPARATOR}{file_id}"


def split_qualified_id(key: str) -> tuple[str, str]:
    """Returns the kind and the id of a name's key. The kind is empty for a name of `--names`."""
    kind, _, file_id = key.rpartition(_KIND_SEPARATOR)
    return kind, file_id


def select_names(names: dict[str, str], *kinds: str) -> dict[str, str]:
    """Returns the names that apply to `kinds`, by id. The directory's take precedence."""
    entries = sorted((*split_qualified_id(key), name) for key, name in names.items())
    return {file_id: name for entry_kind, file_id, name in entries if entry_kind in ("", *kinds)}
