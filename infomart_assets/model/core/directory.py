"""The directory: the teams, queue groups and names that files of calls do not carry."""

from typing import NamedTuple

from infomart_assets.model.core import gidb
from infomart_assets.model.core.configured_dimensions import AGENT_GROUP, DEVICE_GROUP
from infomart_assets.model.core.idb_tables import SOURCE, SOURCE_COLUMN
from infomart_assets.model.core.personal_data import nonpersonal_text, personal_text
from resources.table import Table, bigint


class MemberKind(NamedTuple):
    """Agents or queues, with the GIDB tables that hold them and their memberships."""

    name: str
    """The KIND in STG_DIRECTORY, and the column with their ids in the staging tables."""
    table: Table
    name_column: str
    links: Table
    link_column: str
    group_type: int


AGENTS = MemberKind(
    "AGENT", gidb.GC_AGENT, "USERNAME", gidb.GCX_GROUP_AGENT, "AGENTID", AGENT_GROUP
)
QUEUES = MemberKind(
    "QUEUE", gidb.GC_ENDPOINT, "DN", gidb.GCX_GROUP_ENDPOINT, "ENDPOINTID", DEVICE_GROUP
)
MEMBER_KINDS = (AGENTS, QUEUES)
LEVEL_SEPARATOR = "\t"

STG_DIRECTORY = Table(
    "STG_DIRECTORY",
    "One row of a directory file: an agent in a team, or a queue in a group.",
    "gidb",
    ("PATH", "LINE"),
    (
        nonpersonal_text("PATH", "The file's absolute path."),
        bigint("LINE", "Its line in the file."),
        nonpersonal_text("KIND", "AGENT or QUEUE."),
        personal_text("MEMBER", "The agent or queue, as the files of calls name it.", None),
        personal_text("NAME", "The name to show instead.", None),
        nonpersonal_text("GROUP_NAME", "The team or group, if any."),
        bigint("START_TS", "When the membership begins; null if it has no beginning."),
        bigint("END_TS", "The first second after it; null if it has no end."),
    ),
    is_raw_input=True,
)
STG_AGENT_HIERARCHY = Table(
    "STG_AGENT_HIERARCHY",
    "The groups that a source's records give one agent, from one time until the agent's next row.",
    "gidb",
    (SOURCE, "AGENT", "START_TS"),
    (
        SOURCE_COLUMN,
        personal_text("AGENT", "The agent.", None),
        bigint("START_TS", "The time of the first record with these groups."),
        nonpersonal_text("HIERARCHY", "The groups from the top level down, separated by tabs."),
    ),
    is_raw_input=True,
)
TABLES = (STG_DIRECTORY, STG_AGENT_HIERARCHY)
