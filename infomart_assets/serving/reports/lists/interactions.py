"""The list of interactions."""

import polars as pl

from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
    START_KEY,
)
from infomart_assets.serving.reports.lists.fact_list import (
    CALLER,
    INTERACTION,
    MEDIUM,
    TRACE_KEY,
    FactList,
    Layout,
    ListContext,
)
from infomart_assets.serving.reports.lists.view_rows import (
    INTERACTION_ID,
    INTERACTION_START_KEY,
    query_view,
    scan_interaction_facts,
)
from infomart_assets.serving.reports.result import Column

_COLUMNS = (
    Column("started_at", "Started", "text", "Its local start."),
    CALLER,
    Column("direction", "Direction", "text", "Inbound, Outbound, Internal or Unknown."),
    MEDIUM,
    Column("queue", "Queue", "text", "The queue that it was answered from or ended in."),
    Column("agent", "Agent", "text", "The first agent who handled it."),
    Column("outcome", "Outcome", "text", "Answered, Abandoned, Waiting or Other."),
    Column("wait_s", "Wait", "seconds", "From its start to the answer or abandon, with menus."),
    Column("talk_s", "Talk", "seconds", "The customer's talk time with all agents."),
    Column("hold_s", "Hold", "seconds", "The customer's time on hold."),
    Column("wrap_s", "Wrap-up", "seconds", "The wrap-up of all agents."),
    Column("transfer_count", "Transfers", "count", "The transfers that agents made."),
    Column("is_repeat", "Repeat", "text", "Whether the customer had a recent inbound contact."),
    INTERACTION,
)


def _build_rows(context: ListContext, chunk: pl.LazyFrame) -> pl.DataFrame:
    """An interaction matches a queue or an agent that took any part in it."""
    references = (
        chunk.filter(context.match_keys())
        .select(INTERACTION_ID, pl.col(START_KEY).alias(INTERACTION_START_KEY))
        .collect()
    )
    facts = scan_interaction_facts(context.snapshot, references)
    interactions = facts[INTERACTION_FACT]
    for prefix, fact in (("QUEUE_", MEDIATION_SEGMENT_FACT), ("AGENT_", INTERACTION_RESOURCE_FACT)):
        if context.has_filter(prefix):
            matches = facts[fact].filter(context.match_keys(prefix))
            interactions = interactions.join(matches, INTERACTION_ID, "semi")
    rows = query_view(
        context.mart, context.snapshot, "interactions", {**facts, INTERACTION_FACT: interactions}
    )
    if context.snapshot.lake.is_filtered:
        # The outcome is that of the anchor, which can be outside the user's scope.
        anchored = facts[INTERACTION_FACT].join(
            facts[INTERACTION_RESOURCE_FACT],
            left_on="ANCHOR_ID",
            right_on="INTERACTION_RESOURCE_ID",
            how="semi",
        )
        has_anchor = pl.col(INTERACTION.name).is_in(anchored.collect()[INTERACTION_ID].implode())
        rows = rows.with_columns(outcome=pl.when(has_anchor).then("outcome"))
    return (
        rows.sort("START_TS", INTERACTION.name)
        .rename(lambda name: name.replace("_seconds", "_s"))
        .select(*(column.name for column in _COLUMNS), pl.col(START_KEY).alias(TRACE_KEY))
    )


INTERACTIONS = FactList(
    "interactions",
    "Interactions",
    "Every call, chat and e-mail, with its caller, wait, agent and outcome.",
    "AGENT_QUEUE",
    {"interaction": Layout(INTERACTION_FACT, _COLUMNS, _build_rows)},
)
