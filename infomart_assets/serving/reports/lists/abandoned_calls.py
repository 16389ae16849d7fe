"""The list of abandoned calls, each with the contact that followed it."""

import polars as pl

from infomart_assets.model.core import repeat_contacts
from infomart_assets.model.core.customers import with_customers
from infomart_assets.model.core.dimensions import INTERACTION_TYPE, TECHNICAL_DESCRIPTOR
from infomart_assets.model.core.facts import INTERACTION_FACT, MEDIATION_SEGMENT_FACT, START_KEY
from infomart_assets.runtime.extents import get_past_extent
from infomart_assets.serving.reports.lists.fact_list import (
    CALLER,
    INTERACTION,
    MEDIUM,
    TRACE_KEY,
    FactList,
    Layout,
    ListContext,
    build_trace_url,
    iter_chunks,
    link_to_trace,
)
from infomart_assets.serving.reports.lists.view_rows import (
    INTERACTION_ID,
    INTERACTION_START_KEY,
    query_view,
    scan_interaction_facts,
)
from infomart_assets.serving.reports.result import Column, Row
from resources.windows import DAY, Window, get_bounding_window

_GOT_THROUGH, _CALLED_BACK = "got_through_at", "called_back_at"
_COLUMNS = (
    Column("started_at", "Entered", "text", "When it entered the queue, in local time."),
    CALLER,
    Column("queue", "Queue", "text", "The queues in which it waited when the caller gave up."),
    MEDIUM,
    Column("wait_s", "Wait", "seconds", "The time in the queue, with any ringing."),
    Column("abandoned_while", "Gave up while", "text", "queued or ringing."),
    Column(
        "follow_up",
        "Follow-up",
        "text",
        "Got through or Called back, whichever was first; else Callback unanswered, None, or None"
        " yet while the window of repeat-contacts.window-days lasts. Blank for an unknown caller.",
    ),
    Column(_GOT_THROUGH, "Got through", "text", "The caller's next answered inbound contact."),
    Column(_CALLED_BACK, "Called back", "text", "The next answered outbound one to the caller."),
    Column("follow_up_s", "After", "seconds", "From the abandon to the earlier of those two."),
    INTERACTION,
)
_CUSTOMER_KEYS = ["TENANT_KEY", "CUSTOMER"]
_IS_INBOUND = pl.col("direction") == "Inbound"


def _build_rows(context: ListContext, chunk: pl.LazyFrame) -> pl.DataFrame:
    options, window_option = context.mart.options, repeat_contacts.WINDOW_DAYS
    window_seconds = DAY * (options.get(window_option) or int(window_option.default))
    ignored = pl.DataFrame(
        {"address": list(options.get(repeat_contacts.IGNORED_CUSTOMERS))}, {"address": pl.String}
    )
    is_ignored = pl.col("CUSTOMER").is_in(with_customers(ignored, "address")["CUSTOMER"].implode())
    calls = with_customers(_read_abandoned_calls(context, chunk), CALLER.name).with_columns(
        CUSTOMER=pl.when(~is_ignored).then("CUSTOMER")
    )
    contacts = _read_later_contacts(context, calls, window_seconds)
    for name, condition in (
        (_GOT_THROUGH, _IS_INBOUND & pl.col("is_answered")),
        (_CALLED_BACK, ~_IS_INBOUND & pl.col("is_answered")),
        ("attempt", ~_IS_INBOUND),
    ):
        calls = _join_next_contact(calls, contacts.filter(condition), name, window_seconds)
    got_through, called_back = pl.col(f"_{_GOT_THROUGH}_ts"), pl.col(f"_{_CALLED_BACK}_ts")
    first_contact = pl.min_horizontal(got_through, called_back)
    extent = get_past_extent(context.snapshot, INTERACTION_FACT) or Window(0, 0)
    follow_up = (
        pl.when(pl.col("CUSTOMER").is_null())
        .then(None)
        .when(first_contact == got_through)
        .then(pl.lit("Got through"))
        .when(first_contact == called_back)
        .then(pl.lit("Called back"))
        .when(pl.col("_attempt_ts").is_not_null())
        .then(pl.lit("Callback unanswered"))
        .when(pl.col("START_TS") + window_seconds >= extent.end)
        .then(pl.lit("None yet"))
        .otherwise(pl.lit("None"))
    )
    return calls.with_columns(
        context.to_local_time(got_through).alias(_GOT_THROUGH),
        context.to_local_time(called_back).alias(_CALLED_BACK),
        follow_up=follow_up,
        follow_up_s=(first_contact - pl.col("START_TS") - pl.col("wait_s").fill_null(0)).clip(0),
    ).select(*(column.name for column in _COLUMNS), "^_.*$")


def _read_abandoned_calls(context: ListContext, chunk: pl.LazyFrame) -> pl.DataFrame:
    """Returns each call whose first abandoned visit is in `chunk`, in order of that visit."""
    descriptors = context.snapshot.scan(TECHNICAL_DESCRIPTOR).filter(
        pl.concat_str("TECHNICAL_RESULT", "RESULT_REASON").str.contains("Abandoned")
    )
    candidates = (
        chunk.filter(context.match_keys())
        .join(descriptors, TECHNICAL_DESCRIPTOR.key, "semi")
        .select(INTERACTION_ID, INTERACTION_START_KEY, "MEDIATION_SEGMENT_ID")
        .collect()
    )
    facts = scan_interaction_facts(context.snapshot, candidates)
    segments = facts[MEDIATION_SEGMENT_FACT].filter(context.match_keys())
    visits = query_view(
        context.mart, context.snapshot, "queue_visits", {**facts, MEDIATION_SEGMENT_FACT: segments}
    )
    return (
        visits.filter(pl.col("outcome").str.starts_with("Abandoned"), ~pl.col("is_consult"))
        .sort("START_TS", INTERACTION.name, "visit_id")
        .group_by(INTERACTION.name, maintain_order=True)
        .agg(
            pl.first("visit_id", "started_at", "START_TS", "TENANT_KEY", CALLER.name, MEDIUM.name),
            pl.col("queue").unique(maintain_order=True).str.join(", ").replace("", None),
            wait_s=pl.first("wait_seconds"),
            abandoned_while=pl.when(pl.first("is_abandoned"))
            .then(pl.lit("queued"))
            .otherwise(pl.lit("ringing")),
        )
        .join(
            candidates.select(
                pl.col(INTERACTION_START_KEY).alias(TRACE_KEY), visit_id="MEDIATION_SEGMENT_ID"
            ),
            "visit_id",
            maintain_order="left",
        )
    )


def _read_later_contacts(
    context: ListContext, calls: pl.DataFrame, window_seconds: int
) -> pl.DataFrame:
    """Returns the interactions from and to the customers of `calls`, whatever the filters."""
    customers = calls.select(_CUSTOMER_KEYS).drop_nulls().unique()
    starts = get_bounding_window(calls.drop_nulls("CUSTOMER")[TRACE_KEY], calls["START_TS"])
    directions = context.snapshot.scan(INTERACTION_TYPE).select(
        *INTERACTION_TYPE.key, direction="INTERACTION_TYPE"
    )
    address = (
        pl.when(_IS_INBOUND)
        .then("SOURCE_ADDRESS")
        .when(direction="Outbound")
        .then("TARGET_ADDRESS")
    )
    window = Window(starts.start, starts.end + window_seconds)
    references = pl.concat(
        with_customers(
            chunk.join(directions, INTERACTION_TYPE.key)
            .select(
                INTERACTION_ID,
                "TENANT_KEY",
                pl.col(START_KEY).alias(INTERACTION_START_KEY),
                address=address,
            )
            .collect(),
            "address",
        ).join(customers, _CUSTOMER_KEYS, "semi")
        for chunk in iter_chunks(context.snapshot, INTERACTION_FACT, window)
    )
    facts = scan_interaction_facts(context.snapshot, references)
    return query_view(context.mart, context.snapshot, "interactions", facts).join(
        references.select(INTERACTION_ID, "CUSTOMER", "COUNTRY_CODE"),
        left_on=INTERACTION.name,
        right_on=INTERACTION_ID,
    )


def _join_next_contact(
    calls: pl.DataFrame, contacts: pl.DataFrame, name: str, window_seconds: int
) -> pl.DataFrame:
    """Adds `_name_ts`, `_name_id` and `_name_key`: each call's next contact in the window."""
    timestamp, contact_id, start_key = (f"_{name}_{suffix}" for suffix in ("ts", "id", "key"))
    later_contacts = contacts.sort("START_TS", INTERACTION.name).select(
        *_CUSTOMER_KEYS,
        pl.col("START_TS").alias(timestamp),
        pl.col(INTERACTION.name).alias(contact_id),
        pl.col(START_KEY).alias(start_key),
        contact_country="COUNTRY_CODE",
    )
    rows = calls.join_asof(
        later_contacts,
        left_on="START_TS",
        right_on=timestamp,
        by=_CUSTOMER_KEYS,
        strategy="forward",
        tolerance=window_seconds,
        allow_exact_matches=False,
        check_sortedness=False,
    )
    is_same_country = (pl.col("COUNTRY_CODE") == pl.col("contact_country")).fill_null(True)
    return rows.with_columns(
        pl.when(is_same_country).then(pl.col(timestamp, contact_id, start_key))
    ).drop("contact_country")


def _build_link(context: ListContext, row: Row, name: str) -> str | None:
    if name in (_GOT_THROUGH, _CALLED_BACK) and row[name]:
        return build_trace_url(row[f"_{name}_id"], row[f"_{name}_key"])
    return link_to_trace(context, row, name)


ABANDONED_CALLS = FactList(
    "abandoned-calls",
    "Abandoned calls",
    "Who gave up in a queue, and whether and when they got through or were called back.",
    "QUEUE",
    {"call": Layout(MEDIATION_SEGMENT_FACT, _COLUMNS, _build_rows, _build_link)},
)
