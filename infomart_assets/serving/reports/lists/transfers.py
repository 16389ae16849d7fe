"""The list of transfers, and their counts by path between queues."""

from collections.abc import Iterator

import polars as pl

from infomart_assets.model.core.dimensions import TECHNICAL_DESCRIPTOR
from infomart_assets.model.core.facts import INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT
from infomart_assets.serving.reports.lists.fact_list import (
    CALLER,
    INTERACTION,
    TRACE_KEY,
    FactList,
    Layout,
    ListContext,
)
from infomart_assets.serving.reports.lists.view_rows import (
    INTERACTION_ID,
    INTERACTION_START_KEY,
    Facts,
    query_view,
    scan_interaction_facts,
)
from infomart_assets.serving.reports.result import Column

_ID = "INTERACTION_RESOURCE_ID"
_FROM_QUEUE = Column("from_queue", "From queue", "text", "The queue that had delivered it.")
_TO_QUEUE = Column(
    "to_queue", "To queue", "text", "There is none for a transfer to an agent or out of the centre."
)
_COLUMNS = (
    Column("started_at", "Offered", "text", "When it reached the agent who transferred it."),
    CALLER,
    _FROM_QUEUE,
    Column("from_agent", "From agent", "text", "The agent who transferred it."),
    Column("talk_s", "Talk before", "seconds", "The customer's talk time with that agent."),
    _TO_QUEUE,
    Column("to_agent", "To agent", "text", "The last agent to whom the transfer was offered."),
    Column("outcome", "Outcome", "text", "Answered, Abandoned or Other; blank if not recorded."),
    Column("path", "Path", "text", "All queues of the interaction, in order."),
    INTERACTION,
)
_PATH_COUNTS = {
    Column("transfers", "Transfers", "count", "By when they reached the first agent."): pl.len(),
    Column("answered", "Answered", "count", "Those that an agent answered."): (
        pl.col("outcome") == "Answered"
    ).sum(),
    Column("abandoned", "Abandoned", "count", "Those that the customer gave up first."): (
        pl.col("outcome") == "Abandoned"
    ).sum(),
}
_PATH_KEYS = [_FROM_QUEUE.name, _TO_QUEUE.name]
_NO_QUEUE = "(none)"


def _build_rows(context: ListContext, chunk: pl.LazyFrame) -> pl.DataFrame:
    """The filters apply to the agent who transferred, and to the queue before the transfer."""
    mart, snapshot = context.mart, context.snapshot
    descriptors = snapshot.scan(TECHNICAL_DESCRIPTOR).filter(TECHNICAL_RESULT_CODE="TRANSFERRED")
    senders = (
        chunk.filter(context.match_keys("AGENT_"))
        .join(descriptors, TECHNICAL_DESCRIPTOR.key, "semi")
        .select(_ID, INTERACTION_ID, INTERACTION_START_KEY, "MEDIATION_SEGMENT_ID")
        .collect()
    )
    facts = scan_interaction_facts(snapshot, senders)
    if context.has_filter("QUEUE_"):
        segments = facts[MEDIATION_SEGMENT_FACT].filter(context.match_keys("QUEUE_")).collect()
        senders = senders.join(segments, "MEDIATION_SEGMENT_ID", "semi")
    handling = query_view(mart, snapshot, "agent_handling", facts)
    visits = query_view(mart, snapshot, "queue_visits", facts)
    # A parallel virtual queue that did not deliver the interaction is no part of its path.
    paths = (
        visits.filter(pl.col("outcome") != "Cleared")
        .sort("visit_number")
        .group_by(INTERACTION.name)
        .agg(path=pl.col("queue").str.join(" → "))
    )
    return (
        handling.filter("is_transferred")
        .join(senders, left_on="handling_id", right_on=_ID)
        .sort("START_TS", "handling_id")
        .select(
            *("started_at", CALLER.name, INTERACTION.name, "handling_id"),
            pl.col(INTERACTION_START_KEY).alias(TRACE_KEY),
            from_queue="queue",
            from_agent="agent",
            talk_s="talk_seconds",
        )
        .join(
            _find_destinations(context, facts, handling, visits),
            "handling_id",
            "left",
            maintain_order="left",
        )
        .join(paths, INTERACTION.name, "left", maintain_order="left")
        .select(*(column.name for column in _COLUMNS), TRACE_KEY)
    )


def _find_destinations(
    context: ListContext, facts: Facts, handling: pl.DataFrame, visits: pl.DataFrame
) -> pl.DataFrame:
    """Returns the last attempt that each `handling_id` sent the interaction to."""
    outcome = (
        pl.when(pl.col("CUSTOMER_HANDLE_COUNT") > 0)
        .then(pl.lit("Answered"))
        .when(TECHNICAL_RESULT_CODE="CUSTOMERABANDONED")
        .then(pl.lit("Abandoned"))
        .otherwise(pl.lit("Other"))
    )
    attempts = facts[INTERACTION_RESOURCE_FACT].join(
        context.snapshot.scan(TECHNICAL_DESCRIPTOR), TECHNICAL_DESCRIPTOR.key
    )
    # A two-step transfer is received from the consultation that the sender's attempt began.
    consultations = attempts.filter(RESOURCE_ROLE_CODE="INITIATEDCONSULT").select(
        RECEIVED_FROM_IXN_RESOURCE_ID=_ID, sender_id="PREV_IRF_ID"
    )
    return (
        attempts.join(consultations, "RECEIVED_FROM_IXN_RESOURCE_ID", "left")
        .sort("INTERACTION_RESOURCE_ORDINAL")
        .select(
            _ID,
            visit_id="MEDIATION_SEGMENT_ID",
            handling_id=pl.coalesce("sender_id", "RECEIVED_FROM_IXN_RESOURCE_ID"),
            outcome=outcome,
        )
        .unique("handling_id", keep="last")
        .collect()
        .join(handling.select(pl.col("handling_id").alias(_ID), to_agent="agent"), _ID, "left")
        .join(visits.select("visit_id", to_queue="queue"), "visit_id", "left")
    )


def _count_paths(parts: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    counts = [value.cast(pl.Int64).alias(column.name) for column, value in _PATH_COUNTS.items()]
    totals = pl.concat(part.group_by(_PATH_KEYS).agg(counts) for part in parts)
    totals = totals.with_columns(pl.col(_PATH_KEYS).fill_null(_NO_QUEUE))
    yield totals.group_by(_PATH_KEYS).sum().sort(-pl.col("transfers"), *_PATH_KEYS)


TRANSFERS = FactList(
    "transfers",
    "Transfers",
    "Each transfer, who made it and where it went, or the paths between queues.",
    "AGENT_QUEUE",
    {
        "transfer": Layout(INTERACTION_RESOURCE_FACT, _COLUMNS, _build_rows),
        "path": Layout(
            INTERACTION_RESOURCE_FACT,
            (_FROM_QUEUE, _TO_QUEUE, *_PATH_COUNTS),
            _build_rows,
            combine_parts=_count_paths,
        ),
    },
)
