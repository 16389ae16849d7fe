"""Computes agent time in Cisco's states, which are mutually exclusive for each medium."""

import numpy as np
import polars as pl

from infomart_assets.aggregate.roll_up import Groups
from infomart_assets.aggregate.ucce.mapping import DEFAULT
from infomart_assets.model.core.agent_activity import INTERACTION_STATES
from infomart_assets.model.core.dimensions import UNKNOWN
from infomart_assets.model.core.expressions import select_first_match
from infomart_assets.model.core.fixed_rows import RESOURCE_STATES
from infomart_assets.model.ucce.columns import (
    _STATES,
    AGENT_ID,
    GROUP_ID,
    MEDIUM_ID,
    STATE,
)
from resources.windows import Window

_BY_SESSION_STATE = {"Ready": "Avail", "AfterCallWork": "WorkNotReady", "Busy": "Busy"}
_BY_PHASE = {"Alert": "ReservedState", "Hold": "Hold", "Wrap": "WorkReady"}
_BY_KIND = {"inbound": "TalkIn", "outbound": "TalkOut", "dialler": "TalkAutoOut"}
_GROUP_BITS, _START_BITS = 27, 32


def build_timeline(
    sessions: pl.LazyFrame, phases: pl.LazyFrame, agents: pl.DataFrame, window: Window
) -> pl.DataFrame:
    """Returns each agent's `state` from `start` to `end`, with the skill group of its call.

    Takes rows of SM_RES_STATE_FACT and IXN_RESOURCE_STATE_FACT, and `CallSegments.agents`. Call
    records without logins also produce states, for which `logged_on` is false.
    """
    # An open state's END_TS is a placeholder, but its duration reaches its source's watermark.
    times = {"start": pl.col("START_TS"), "end": pl.col("START_TS") + pl.col("TOTAL_DURATION")}
    by_session = (
        (pl.col("RESOURCE_STATE_KEY") == RESOURCE_STATES[name][0], pl.lit(state, STATE))
        for name, state in _BY_SESSION_STATE.items()
    )
    logged_in = sessions.select(
        pl.col("RESOURCE_KEY").alias(AGENT_ID),
        pl.col("MEDIA_TYPE_KEY").alias(MEDIUM_ID),
        pl.lit(DEFAULT, pl.Int32).alias(GROUP_ID),
        lane=pl.lit(0, pl.UInt32),
        state=select_first_match(*by_session, otherwise=pl.lit("NotReady", STATE)),
        logged_on=True,
        **times,
    )
    key, names = pl.col("INTERACTION_RESOURCE_STATE_KEY"), INTERACTION_STATES
    by_phase = (
        (key.is_in(names.filter(STATE_NAME=name).to_series().to_list()), pl.lit(state, STATE))
        for name, state in _BY_PHASE.items()
    )
    by_kind = ((pl.col("kind") == name, pl.lit(state, STATE)) for name, state in _BY_KIND.items())
    # Unnamed agents share one id, so each of their calls is treated as a separate agent's.
    lane = pl.when(pl.col(AGENT_ID) == UNKNOWN).then(pl.row_index() + 1).otherwise(0)
    handling = agents.select(
        AGENT_ID, MEDIUM_ID, GROUP_ID, "kind", lane=lane, INTERACTION_RESOURCE_ID="attempt"
    )
    on_calls = phases.join(handling.lazy(), "INTERACTION_RESOURCE_ID").select(
        *(AGENT_ID, MEDIUM_ID, GROUP_ID, "lane"),
        state=select_first_match(*by_phase, *by_kind, otherwise=pl.lit("TalkOther", STATE)),
        logged_on=False,
        **times,
    )
    inside = pl.col("start").clip(*window) < pl.col("end").clip(*window)
    return _resolve_overlaps(pl.concat([logged_in, on_calls]).filter(inside).collect(), window)


def _resolve_overlaps(spans: pl.DataFrame, window: Window) -> pl.DataFrame:
    """Splits `spans` at every boundary.

    Between equal states, the one that began later has priority.
    """
    if spans.is_empty():
        return spans.drop("lane")
    agent_key = (AGENT_ID, MEDIUM_ID, "lane")
    edges = Groups(
        pl.concat(
            spans.select(*agent_key, ts=pl.col(column).clip(*window)) for column in ("start", "end")
        )
    )
    first, last = np.split(edges.group_ids, 2)
    lengths = last - first
    segment_ids = np.repeat(first - (np.cumsum(lengths) - lengths), lengths)
    segment_ids += np.arange(len(segment_ids))

    # One integer packs a span's state priority, start and skill group, so a maximum selects them.
    priorities = spans["state"].to_physical().cast(pl.Int64).to_numpy() << _START_BITS
    priorities = ((priorities + spans["start"].to_numpy()) << _GROUP_BITS) + spans[
        GROUP_ID
    ].to_numpy()
    winners = np.full(len(edges.keys), -1)
    np.maximum.at(winners, segment_ids, np.repeat(priorities - DEFAULT, lengths))
    logged_on = np.zeros(len(winners), bool)
    logged_on[segment_ids[np.repeat(spans["logged_on"].to_numpy(), lengths)]] = True

    reported_states = pl.Series(
        [state if description else "TalkOther" for state, description in _STATES.items()],
        dtype=STATE,
    )
    winner = pl.col("winner")
    return (
        edges.keys.with_columns(winner=winners, logged_on=logged_on, end=pl.col("ts").shift(-1))
        .filter(winner >= 0)
        .select(
            *agent_key[:2],
            (winner % 2**_GROUP_BITS + DEFAULT).cast(pl.Int32).alias(GROUP_ID),
            pl.lit(reported_states)
            .gather(winner // 2 ** (_GROUP_BITS + _START_BITS))
            .alias("state"),
            "logged_on",
            start="ts",
            end="end",
        )
    )
