"""Prepares dialler attempts and their agent handling for Cisco's outbound tables."""

import polars as pl

from infomart_assets.aggregate.ucce.mapping import DEFAULT
from infomart_assets.model.core.expressions import left_join_ordered
from infomart_assets.model.ucce.columns import GROUP_ID
from resources.windows import DAY

KEYS = ("CampaignID", "QueryRuleID", "DialerID", GROUP_ID)
MAX_CALL_SECONDS = DAY
"""An agent's time counts for a campaign if it ends within this many seconds of the attempt."""


def build_contacts(facts: pl.LazyFrame, skill_groups: dict[int, int]) -> pl.DataFrame:
    """Returns one row per CONTACT_ATTEMPT_FACT row. `skill_groups` maps each GROUP_KEY to an id."""
    group = pl.col("GROUP_KEY").replace_strict(skill_groups, default=DEFAULT, return_dtype=pl.Int32)
    return facts.select(
        "CALLID",
        "CALL_ATTEMPT_ID",
        group.alias(GROUP_ID),
        CampaignID="CAMPAIGN_KEY",
        QueryRuleID="CALLING_LIST_KEY",
        DialerID="TENANT_KEY",
        began_at="START_TS",
        ended_at="END_TS",
        result="CALL_RESULT_KEY",
        record="RECORD_TYPE_KEY",
        overdialled=pl.col("OVERDIAL_FLAG") == 1,
    ).collect()


def build_handling(
    agents: pl.DataFrame, interactions: pl.LazyFrame, contacts: pl.DataFrame
) -> pl.DataFrame:
    """Returns the agent segments that resulted from `contacts`, with their campaign keys."""
    calls = interactions.select("INTERACTION_ID", CALLID="MEDIA_SERVER_IXN_GUID").collect()
    rows = left_join_ordered(
        agents.select("INTERACTION_ID", "ended_at", "talk", "wrap"), calls, "INTERACTION_ID"
    )
    return (
        rows.with_row_index()
        .join(
            contacts.select(*KEYS, "CALLID", "CALL_ATTEMPT_ID", "began_at", result_at="ended_at"),
            "CALLID",
        )
        .filter(pl.col("ended_at").is_between("began_at", pl.col("result_at") + MAX_CALL_SECONDS))
        .sort("result_at", "CALL_ATTEMPT_ID")
        .unique("index", keep="first")
    )
