"""SM_RES_STATE_REASON_FACT: the parts of state facts for which the agent gave a reason."""

from functools import partial

import polars as pl

from infomart_assets.model.core.agent_activity import (
    RESOURCE_STATE_REASON,
    SM_RES_STATE_REASON_FACT,
)
from infomart_assets.model.core.expressions import is_run_end, is_run_start
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.model.core.gidb import G_AGENT_STATE_RC
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.fact_periods import (
    AGENT_MEDIA_KEY,
    START,
    UNTIL,
    join_asof_ordered,
    merge_runs,
    with_runs,
    with_times,
)
from infomart_assets.runtime.group_combinations import read_combinations, with_combination
from infomart_assets.runtime.inferred_members import with_keys
from infomart_assets.transform.facts.agents import logins, states
from infomart_assets.transform.facts.agents.history import LOGIN, decode_state_key
from infomart_assets.transform.facts.common.ids import with_ids
from infomart_assets.transform.facts.common.wrap_ups import MATCHES_DEVICE
from resources.transaction import Change, Transaction
from resources.windows import get_bounding_window

_KEY, _REASON = "SM_RES_STATE_REASON_FACT_KEY", "RESOURCE_STATE_REASON_KEY"
_WORK_MODES = (
    "AgentWorkModeUnknown",
    "AgentManualIn",
    "AgentAutoIn",
    "AgentAfterCallWork",
    "AgentAuxWork",
    "AgentNoCallDisconnect",
    "AgentWalkAway",
    "AgentReturnBack",
)
_IS_HARDWARE = pl.col("HWFLAG").eq_missing(1)
_DESCRIPTION = {
    "REASON_TYPE": pl.when(_IS_HARDWARE).then(pl.lit("Hardware")).otherwise(pl.lit("Software")),
    "HARDWARE_REASON": pl.when(_IS_HARDWARE).then("VALUE"),
    "SOFTWARE_REASON_KEY": pl.when(~_IS_HARDWARE).then("KEYNAME"),
    "SOFTWARE_REASON_VALUE": pl.when(~_IS_HARDWARE).then("VALUE"),
    "WORKMODE": pl.col("WORKMODE").replace_strict(
        dict(enumerate(_WORK_MODES)), default=_WORK_MODES[0]
    ),
}


def build_reason_intervals(
    rows: pl.LazyFrame, active_logins: pl.DataFrame, codes: Codes
) -> pl.DataFrame:
    """Returns GIDB_G_AGENT_STATE_RC `rows` per line that they apply to, from `low` to `high`.

    `high` is null for a reason that has no end.
    """
    intervals = rows.select(
        SOURCE,
        "ID",
        **_DESCRIPTION,
        LOGINSESSIONID="SESSIONID",
        device=pl.col("ENDPOINTID").fill_null(0),
        RESOURCE_STATE_KEY=decode_state_key(pl.col("AGENTSTATE"), codes),
        given="CREATED_TS",
        high="TERMINATED_TS",
    )
    login_rows = active_logins.lazy().select(
        *LOGIN, *AGENT_MEDIA_KEY, "ENDPOINTID", "START_TS", "UNTIL_TS"
    )
    return (
        intervals.join(login_rows, LOGIN)
        .with_columns(pl.col("high").clip(upper_bound=UNTIL), low=pl.max_horizontal("given", START))
        .filter(MATCHES_DEVICE, pl.col("low") < pl.col("high").fill_null(UNTIL))
        .drop("START_TS", "UNTIL_TS")
        .collect()
    )


def rebuild_reasons(
    transaction: Transaction, codes: Codes, old_states: pl.DataFrame, new_states: pl.DataFrame
) -> Change:
    """Replaces all the reasons of these state facts."""
    lifetime = get_bounding_window(
        *(frame[edge] for frame in (old_states, new_states) for edge in ("START_TS", "UNTIL_TS"))
    )
    stored = (
        transaction.scan_overlapping(SM_RES_STATE_REASON_FACT, lifetime)
        .filter(pl.col(states.KEY).is_in(old_states[states.KEY].implode()))
        .collect()
    )
    reason_rows = transaction.scan_overlapping(G_AGENT_STATE_RC, lifetime)
    facts = clip_to_states(
        build_reason_intervals(reason_rows, logins.read_overlapping(transaction, lifetime), codes),
        new_states,
    )
    if not facts.is_empty():
        facts = with_keys(transaction, RESOURCE_STATE_REASON, facts, ("TENANT_KEY", *_DESCRIPTION))
        existing_ids = stored.select(states.KEY, _REASON, "START_TS", _KEY)
        facts = with_ids(facts, _KEY, existing_ids, partial(transaction.reserve, "next-reason-id"))
        facts = with_combination(facts, read_combinations(transaction))
    return transaction.replace(SM_RES_STATE_REASON_FACT, stored, facts)


def clip_to_states(intervals: pl.DataFrame, state_facts: pl.DataFrame) -> pl.DataFrame:
    """Clips `intervals` to the facts of their state. A key's new value ends the previous one."""
    by = [*AGENT_MEDIA_KEY, "RESOURCE_STATE_KEY"]
    facts = state_facts.filter(START < UNTIL).join(intervals, by, "semi").sort(*by, "START_TS")
    # A reason without an end applies only to the state in which it was set.
    last_second = pl.col("high").fill_null(pl.col("low") + 1) - 1
    lasts = facts.select(*by, "START_TS", last=pl.row_index())
    firsts = facts.select(*by, START_TS=UNTIL - 1, first=pl.row_index())
    intervals = join_asof_ordered(intervals.with_columns(START_TS=last_second), lasts, by)
    intervals = join_asof_ordered(intervals.with_columns(START_TS="low"), firsts, by, "forward")
    segments = (
        intervals.filter(pl.col("first") <= pl.col("last"))
        .select(
            *_DESCRIPTION,
            "given",
            "ID",
            "low",
            "high",
            row=pl.int_ranges("first", pl.col("last") + 1),
        )
        .explode("row")
    )
    state_columns = facts.select(
        *by,
        "TENANT_KEY",
        "^SM_RES_.*_KEY$",
        SM_RES_STATE_FACT_SDT_KEY=START_KEY,
        state_start=START,
        state_until=UNTIL,
        state_is_open=pl.col("ACTIVE_FLAG") == 1,
    )
    subject = ("row", "REASON_TYPE", "SOFTWARE_REASON_KEY")
    next_start = pl.when(~is_run_end(*subject)).then(START.shift(-1)).otherwise("state_until")
    replaced = pl.when(is_run_end("value")).then(next_start).backward_fill()
    segments = (
        segments.hstack(state_columns[segments["row"]])
        .sort(*subject, "low", "given", "ID")
        .with_columns(
            START_TS=pl.max_horizontal("low", "state_start"),
            value=is_run_start("row", *_DESCRIPTION).cum_sum(),
        )
        .with_columns(UNTIL_TS=pl.min_horizontal("high", replaced))
        .filter(START < UNTIL)
    )
    is_open = pl.col("state_is_open") & (pl.col("state_until") == UNTIL)
    segments = segments.with_columns(ACTIVE_FLAG=is_open.cast(pl.Int32))
    return with_times(merge_runs(with_runs(segments, ["value"])))
