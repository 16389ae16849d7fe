"""SM_RES_STATE_FACT. A fact begins wherever the winning state changes, and lasts to the next.

Only the facts that begin in a line's changed range are rebuilt, and the one before them gets its
new end. So the cost does not depend on how long a session has been going.
"""

from functools import partial

import polars as pl

from infomart_assets.model.core.agent_activity import (
    SM_RES_SESSION_FACT,
    SM_RES_STATE_FACT,
    STATE_PRIORITY,
)
from infomart_assets.model.core.expressions import (
    is_run_end,
    is_run_start,
    rank_in_run,
    select_first_match,
)
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.imported_history import is_imported
from infomart_assets.runtime.fact_periods import (
    AGENT_MEDIA_KEY,
    HIGH,
    LOW,
    START,
    UNTIL,
    get_ranges_window,
    join_asof_ordered,
    read_overlapping_facts,
    with_times,
)
from infomart_assets.runtime.group_combinations import read_combinations, with_combination
from infomart_assets.runtime.imported_history import exclude_superseded
from infomart_assets.transform.facts.agents import history, logins
from infomart_assets.transform.facts.agents.history import (
    ABSENT,
    LOGGED_ON,
    STATE_KEYS,
    TS,
    StateHistoryReader,
)
from infomart_assets.transform.facts.common.ids import with_ids
from resources.options import Options
from resources.transaction import Change, Transaction

KEY = "SM_RES_STATE_FACT_KEY"
_IDENTITY = [*AGENT_MEDIA_KEY, "START_TS", "ORDINAL_IN_SECOND"]
_LOGOUT, _LOGIN, _CHANGE = range(3)
"""The order of events within one second."""


def rebuild_states(
    transaction: Transaction, options: Options, ranges: pl.DataFrame
) -> tuple[Change, pl.DataFrame, pl.DataFrame]:
    """Returns the change, and the old and new versions of all facts that touch `ranges`."""
    active_logins = logins.read_overlapping(transaction, get_ranges_window(ranges)).join(
        ranges, AGENT_MEDIA_KEY
    )
    channels = history.build_channels(active_logins.filter(START <= HIGH, UNTIL >= LOW), options)
    reader = StateHistoryReader(transaction, Codes.from_options(options))
    range_rows = reader.read_channel_rows(
        channels, get_ranges_window(ranges), TS.is_between(LOW, HIGH)
    )
    # A line without events starts no state, so its preceding row is not searched for.
    has_event = (
        pl.col("channel").is_in(range_rows["channel"].implode()) | (START >= LOW) | (UNTIL <= HIGH)
    )
    preceding_rows = reader.find_adjacent_rows(
        channels.filter(has_event.any().over(AGENT_MEDIA_KEY), START < LOW), forward=False
    )
    rows = pl.concat([preceding_rows, range_rows])
    state_priority = [STATE_KEYS[name] for name in options.get(STATE_PRIORITY)]
    stored = read_overlapping_facts(transaction, SM_RES_STATE_FACT, ranges)
    stored = stored.filter(~is_imported(SM_RES_STATE_FACT))
    facts = _with_ends(
        find_state_starts(channels, rows, state_priority),
        stored,
        _read_sessions(transaction, ranges),
    )
    facts = exclude_superseded(transaction, SM_RES_STATE_FACT, facts)
    existing_ids = stored.select(*_IDENTITY, KEY)
    facts = with_ids(facts, KEY, existing_ids, partial(transaction.reserve, "next-state-id"))
    facts = with_combination(facts, read_combinations(transaction))
    old = stored.select(SM_RES_STATE_FACT.schema.names())
    return transaction.replace(SM_RES_STATE_FACT, old, facts), stored, facts


def _read_sessions(transaction: Transaction, ranges: pl.DataFrame) -> pl.DataFrame:
    """A state after the cutover can be in an imported session, unless the IDB's one is stored."""
    sessions = read_overlapping_facts(transaction, SM_RES_SESSION_FACT, ranges)
    imported = is_imported(SM_RES_SESSION_FACT)
    first_start = START.filter(~imported).min().over(AGENT_MEDIA_KEY)
    return sessions.filter(~imported | (START < first_start).fill_null(True))


def find_state_starts(
    channels: pl.DataFrame, rows: pl.DataFrame, state_priority: list[int]
) -> pl.DataFrame:
    """Returns the times in each line's range at which its highest-priority state changes."""
    logged_on = pl.when("dnd").then(ABSENT).otherwise(LOGGED_ON)
    events = pl.concat(
        [
            channels.select("channel", ts=UNTIL, state=ABSENT, kind=_LOGOUT),
            channels.select("channel", ts=START, state=logged_on, kind=_LOGIN),
            rows.with_columns(kind=_CHANGE),
        ],
        how="diagonal_relaxed",
    )
    state, state_priority = pl.col("state"), [*state_priority, LOGGED_ON]
    # Every channel ends absent, so the count of those in a state is 0 again for the next line.
    count_deltas = (
        (state == state_key).cast(pl.Int32) - (pl.col("before") == state_key)
        for state_key in state_priority
    )
    top_state = select_first_match(
        *(
            (steps.cum_sum() > 0, state_key)
            for steps, state_key in zip(count_deltas, state_priority, strict=True)
        ),
        otherwise=ABSENT,
    )
    # Transient states during a login or logout are dropped.
    is_transient = ~is_run_end(*AGENT_MEDIA_KEY, "ts", "kind") & (pl.col("kind") == _LOGOUT) | (
        ~is_run_end(*AGENT_MEDIA_KEY, "ts") & (state == LOGGED_ON)
    )
    return (
        events.hstack(channels.select(*AGENT_MEDIA_KEY, LOW, HIGH, "dnd")[events["channel"]])
        .sort(*AGENT_MEDIA_KEY, "ts", "kind", "dnd", SOURCE, "ID")
        .with_columns(before=state.shift(1, fill_value=ABSENT).over("channel"))
        .with_columns(state=top_state)
        .filter(~is_transient)
        .filter(is_run_start(*AGENT_MEDIA_KEY, "state"))
        .filter(state != ABSENT, TS.is_between(LOW, HIGH))
        .select(
            *AGENT_MEDIA_KEY,
            START_TS=TS,
            ORDINAL_IN_SECOND=rank_in_run(*AGENT_MEDIA_KEY, "ts").cast(pl.Int32),
            RESOURCE_STATE_KEY=state.cast(pl.Int32),
        )
    )


def _with_ends(
    state_starts: pl.DataFrame, stored: pl.DataFrame, sessions: pl.DataFrame
) -> pl.DataFrame:
    earlier = stored.filter(START < LOW).select(state_starts.columns)
    # Past the range nothing has changed, so the next fact there begins where it did before.
    resumes = stored.filter(UNTIL > HIGH).select(*AGENT_MEDIA_KEY, resumes=UNTIL)
    session_columns = sessions.select(
        *AGENT_MEDIA_KEY,
        "START_TS",
        "TENANT_KEY",
        "PLACE_KEY",
        "PRIMARY_MEDIA_RESOURCE_KEY",
        "SM_RES_SESSION_FACT_KEY",
        SM_RES_SESSION_FACT_SDT_KEY=START_KEY,
        session_until=UNTIL,
        session_is_open=pl.col("ACTIVE_FLAG") == 1,
    )
    following = pl.when(is_run_end(*AGENT_MEDIA_KEY)).then("resumes").otherwise(START.shift(-1))
    facts = (
        join_asof_ordered(
            pl.concat([earlier, state_starts]).sort(_IDENTITY), session_columns, AGENT_MEDIA_KEY
        )
        .join(resumes, AGENT_MEDIA_KEY, "left", maintain_order="left")
        .with_columns(UNTIL_TS=pl.min_horizontal(following, "session_until"))
    )
    is_open = pl.col("session_is_open") & (pl.col("session_until") == UNTIL)
    return with_times(facts.with_columns(ACTIVE_FLAG=is_open.cast(pl.Int32)))
