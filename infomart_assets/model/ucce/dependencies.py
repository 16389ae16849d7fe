"""The facts that the interval tables read, and the table that indexes their time ranges."""

from infomart_assets.model.core.agent_activity import IXN_RESOURCE_STATE_FACT, SM_RES_STATE_FACT
from infomart_assets.model.core.facts import (
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
    START_KEY,
)
from infomart_assets.model.core.outbound import CONTACT_ATTEMPT_FACT
from infomart_assets.model.ucce.name_tables import GROUP
from resources.table import Table, bigint, text

STATE_COLUMNS = {
    SM_RES_STATE_FACT: ("RESOURCE_KEY", "MEDIA_TYPE_KEY", "RESOURCE_STATE_KEY"),
    IXN_RESOURCE_STATE_FACT: ("INTERACTION_RESOURCE_ID", "INTERACTION_RESOURCE_STATE_KEY"),
}
"""The columns that the interval tables read from each state fact, apart from its times."""
INPUTS = (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT, CONTACT_ATTEMPT_FACT, *STATE_COLUMNS)
STG_INTERVAL_REACH = Table(
    "STG_INTERVAL_REACH",
    "Some facts that began in one quarter-hour, with the range of intervals that they count in.",
    GROUP,
    ("TABLE_NAME", START_KEY, "PART"),
    (
        text("TABLE_NAME", "The facts' table."),
        bigint(START_KEY, "The quarter-hour."),
        bigint("PART", "The quarter-hour of their resource facts, a long state's digest, or 0."),
        bigint("FROM_TS", "The first moment that they bear on."),
        bigint("UNTIL_TS", "The last."),
        bigint("FACTS", "How many they are."),
        bigint(
            "VERSION", "The sum of their audit keys, or an open fact's digest; 0 for a long state."
        ),
    ),
    time="FROM_TS",
    end="UNTIL_TS",
    upstream=tuple(table.name for table in INPUTS),
)
