"""Converts the rows of Interaction Server's two tables, keyed by field, to task events."""

from collections.abc import Mapping
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.iwd import ingestion
from infomart_assets.model.iwd.fields import ATTRIBUTES, SNAPSHOT, UNKNOWN
from infomart_assets.model.iwd.options import ACTIONS, AGENT_PARTY, QUEUES
from resources.options import Option, Options

_WORKBINS = {
    "workbin-agent": "AgentWorkbin",
    "workbin-agent-group": "AgentGroupWorkbin",
    "workbin-place": "PlaceWorkbin",
    "workbin-place-group": "PlaceGroupWorkbin",
}
_MILESTONES = ("created", "moved-to-queue", "assigned", "held", "completed")
_ASSIGNED_STATE = "3"


def parse_log_events(rows: pl.DataFrame, options: Options) -> pl.DataFrame:
    action = _map_to_option_key(
        pl.col("event").str.replace("(?i)^event", ""), ACTIONS, options, "event"
    )
    action = action.fill_null(UNKNOWN)
    kinds = [party_type.lower() for party_type in options.get(AGENT_PARTY)]
    # Without party types, every party is treated as an agent.
    is_agent = pl.col("party-type").str.to_lowercase().is_in(kinds).fill_null(True)
    joins, leaves = (
        is_agent & (action == action_name) for action_name in ("add-party", "remove-party")
    )
    is_placed = action.is_in(("submit", "place", "place-in-workbin"))
    events = rows.with_columns(
        STATE="event",
        ACTION=action,
        AGENT=pl.when(joins | leaves).then("agent"),
        IS_ASSIGNED=pl.when(joins).then(1).when(leaves | is_placed).then(0),
        IS_HELD=pl.when(action == "hold").then(1).when(joins | (action == "resume")).then(0),
        SOURCE_EVENT_ID=pl.col("event-id").cast(pl.Int64, strict=False),
    )
    return _add_attributes(events, _parse_timestamps(rows["time"]), options)


def build_snapshot_events(rows: pl.DataFrame, options: Options) -> pl.DataFrame:
    """Returns each live task as an event at the latest timestamp in its row."""
    is_assigned = pl.col("server-state").eq_missing(_ASSIGNED_STATE)
    events = rows.with_columns(
        ACTION=pl.lit(SNAPSHOT),
        STATE=pl.lit(SNAPSHOT),
        AGENT=pl.when(is_assigned).then("agent"),
        IS_ASSIGNED=is_assigned,
        IS_HELD=pl.col("is-held").str.to_lowercase().is_in(("1", "true")).fill_null(False),
    )
    latest = pl.DataFrame(
        {milestone: _parse_timestamps(rows[milestone]) for milestone in _MILESTONES}
    ).max_horizontal()
    return _add_attributes(events, latest, options)


def _map_to_option_key(
    words: pl.Expr, lists: Mapping[str, Option[tuple[str, ...]]], options: Options, prefix: str = ""
) -> pl.Expr:
    """Maps each of `words` to the key of the option in `lists` that contains it."""
    keys = {
        word.lower().removeprefix(prefix): key
        for key, option in lists.items()
        for word in options.get(option)
    }
    return words.str.to_lowercase().replace_strict(keys, default=None, return_dtype=pl.String)


def _parse_timestamps(texts: pl.Series, column: str = "EVENT_TS") -> pl.Series:
    return ingestion.parse_timestamps(texts, column, None, ZoneInfo("UTC"))


def _add_attributes(rows: pl.DataFrame, times: pl.Series, options: Options) -> pl.DataFrame:
    queue, workbin = pl.col("queue"), pl.col("workbin")
    # The Composer edition puts the application's name before the queue's.
    phase = pl.coalesce(
        *(
            _map_to_option_key(queue_name, QUEUES, options)
            for queue_name in (queue, queue.str.replace(r"^.*\.", ""))
        ),
        pl.when(pl.coalesce(queue, workbin).is_not_null()).then(pl.lit("queued")),
    )
    workbins = (
        pl.when(pl.col(field).is_not_null()).then(pl.lit(kind)) for field, kind in _WORKBINS.items()
    )
    events = rows.with_columns(
        **{attribute.column.name: attribute.name for attribute in ATTRIBUTES}
    ).with_columns(
        INTERACTION_ID="id",
        PHASE=phase,
        QUEUE=pl.coalesce(workbin, queue),
        QUEUE_TYPE=pl.when(workbin.is_not_null())
        .then(pl.coalesce(*workbins, pl.lit("Workbin")))
        .when(queue.is_not_null())
        .then(pl.lit("InteractionQueue")),
        QUEUE_TARGET=pl.when(workbin.is_not_null()).then(pl.coalesce(list(_WORKBINS))),
    )
    parsed = {
        name: _parse_timestamps(events[name], name)
        if name.endswith("_TS")
        else ingestion.parse_integers(events[name])
        for name in (
            attribute.column.name for attribute in ATTRIBUTES if attribute.column.dtype == pl.Int64
        )
    }
    return ingestion.validate_events(
        events.with_columns(EVENT_TS="time"), parsed | {"EVENT_TS": times}
    )
