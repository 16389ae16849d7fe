"""Adds the agent's Place and previous state to resource facts, and builds their state facts."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import descriptors
from infomart_assets.model.core.agent_activity import (
    INTERACTION_STATES,
    IXN_RESOURCE_STATE_FACT,
    SM_RES_STATE_FACT,
)
from infomart_assets.model.core.dimensions import INTERACTION_TYPE, NO_VALUE
from infomart_assets.model.core.expressions import (
    build_clip_columns,
    build_time_columns,
    left_join_ordered,
    rank_in_run,
)
from infomart_assets.model.core.facts import (
    INTERACTION_RESOURCE_FACT,
    INTERACTIONS,
    PHASES_BY_PREFIX,
    START_KEY,
)
from infomart_assets.model.core.fixed_rows import OUTBOUND
from infomart_assets.runtime.fact_periods import (
    AGENT_MEDIA_KEY,
    START,
    get_bounding_ranges,
    get_ranges_window,
)
from infomart_assets.transform.facts.agents.history import STATE_KEYS
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts
from resources.lake import Snapshot
from resources.transaction import Change, Transaction
from resources.windows import (
    QUARTER_HOUR_SECONDS,
    Window,
    get_affected_windows,
    get_bounding_window,
)

_RESOURCE = "INTERACTION_RESOURCE_ID"
_OUTBOUND_CONTACT = 4
_ATTEMPT_KEY = "GSW_CALL_ATTEMPT_GUID"
_STATES_PER_FACT = 100_000
"""A state fact's id is its resource fact's id times this, plus its ordinal in that fact."""
_FROM_STATES = ("PLACE_KEY", "RES_PREVIOUS_SM_STATE_KEY", "RES_PREVIOUS_SM_STATE_FACT_KEY")
_INITIATING = (
    descriptors.build_rows()
    .filter(pl.col("RESOURCE_ROLE").str.starts_with("Initiated"))["TECHNICAL_DESCRIPTOR_KEY"]
    .to_list()
)
_STATE_BY_SUFFIX = {
    "DIAL": "Initiate",
    "RING": "Alert",
    "HOLD": "Hold",
    "ACW": "Wrap",
    "WORK": "Wrap",
}


def extend_facts(mart: Mart, transaction: Transaction, facts: InteractionFacts) -> None:
    _mark_dialler_calls(facts)
    state_columns = find_previous_states(transaction, facts.resources)
    facts.resources = facts.resources.with_columns(state_columns)
    types = transaction.scan(INTERACTION_TYPE).collect()
    facts.details[IXN_RESOURCE_STATE_FACT] = build_state_facts(
        facts.resources, facts.handling_segments, types
    )


def _mark_dialler_calls(facts: InteractionFacts) -> None:
    """An outbound call that carries a contact attempt's id is Outbound/OutboundContact."""
    dialled = facts.user_data.filter(KEYNAME=_ATTEMPT_KEY)["ixn"]
    if dialled.is_empty():
        return
    kind = pl.col("INTERACTION_TYPE_KEY")
    by_dialler = (kind == OUTBOUND) & pl.col("ixn").is_in(dialled.implode())
    marked = pl.when(by_dialler).then(_OUTBOUND_CONTACT).otherwise(kind)
    facts.interactions, facts.resources, facts.segments = (
        rows.with_columns(INTERACTION_TYPE_KEY=marked)
        for rows in (facts.interactions, facts.resources, facts.segments)
    )


def find_previous_states(snapshot: Snapshot, resources: pl.DataFrame) -> pl.DataFrame:
    """Returns PLACE_KEY and the RES_PREV columns for each row of `resources`, in order."""
    starts = resources.select(pl.col(AGENT_MEDIA_KEY).cast(pl.Int32), "START_TS")
    order = [*AGENT_MEDIA_KEY, "START_TS", "ORDINAL_IN_SECOND"]
    # A long-lived e-mail's parts can lie weeks apart, and the states between them are not needed.
    times = pl.concat([starts["START_TS"], starts["START_TS"] - 1])
    windows, quarter_hours = (
        get_affected_windows(times),
        (times // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS).unique().implode(),
    )
    files = snapshot.list_files(SM_RES_STATE_FACT, get_bounding_window(times))
    overlapping_files = [file for file in files if any(map(file.covered_window.overlaps, windows))]
    quarter_hour, lines = (
        pl.col(START_KEY),
        starts.select(AGENT_MEDIA_KEY).unique().with_row_index("line"),
    )
    # A per-line offset lets one sorted column replace a grouped search.
    sort_key = pl.col("line").cast(pl.Int64) * 2**32 + START
    facts = (
        snapshot.lake.read(SM_RES_STATE_FACT, overlapping_files)
        .filter(quarter_hour.is_in(quarter_hours) | (pl.col("END_DATE_TIME_KEY") > quarter_hour))
        .select(
            *order, "END_TS", START_KEY, "PLACE_KEY", "RESOURCE_STATE_KEY", "SM_RES_STATE_FACT_KEY"
        )
        .join(lines.lazy(), AGENT_MEDIA_KEY)
        .with_columns(moment=sort_key)
        .collect()
        .sort("moment", "ORDINAL_IN_SECOND")
    )
    starts = left_join_ordered(starts, lines, AGENT_MEDIA_KEY).select(
        "line", "START_TS", moment=sort_key
    )
    # Within the interaction's own second, the last Busy is taken to be the one that it caused.
    is_busy = pl.col("RESOURCE_STATE_KEY") == STATE_KEYS["Busy"]
    busy_second = pl.when(is_busy).then("moment")
    caused = (busy_second.forward_fill() == sort_key) & (
        busy_second.shift(-1).backward_fill().ne_missing(sort_key)
    )
    before = facts.select(sort_key + caused.fill_null(False)).to_series()

    def lookup_states(sort_keys: pl.Series, **columns: str) -> pl.DataFrame:
        """Returns `columns` of the last state that began by each start; null if it had ended."""
        indices = sort_keys.search_sorted(starts["moment"], "right").cast(pl.Int64) - 1
        states = facts.select("line", "END_TS", **columns)
        matches = states.select(pl.all().gather(indices.replace(-1, None)))
        is_current = (matches["line"] == starts["line"]) & (matches["END_TS"] >= starts["START_TS"])
        return matches.select(pl.when(is_current).then(name).alias(name) for name in columns)

    previous = lookup_states(
        before,
        RES_PREVIOUS_SM_STATE_KEY="RESOURCE_STATE_KEY",
        RES_PREVIOUS_SM_STATE_FACT_KEY="SM_RES_STATE_FACT_KEY",
        RES_PREV_SM_STATE_FACT_SDT_KEY=START_KEY,
    )
    result = lookup_states(facts["moment"], PLACE_KEY="PLACE_KEY").hstack(previous)
    return result.with_columns(pl.col(_FROM_STATES[:2]).fill_null(NO_VALUE))


def enqueue_outdated_facts(transaction: Transaction, ranges: pl.DataFrame, change: Change) -> None:
    """Enqueues a rebuild of the resource facts whose state columns `change` makes outdated."""
    ends = (
        change.concat_versions(*AGENT_MEDIA_KEY, "END_TS")
        .group_by(AGENT_MEDIA_KEY)
        .agg(high=pl.max("END_TS"))
    )
    ranges = get_bounding_ranges(ranges.drop("high").join(ends, AGENT_MEDIA_KEY))
    stored = (
        transaction.scan(
            INTERACTION_RESOURCE_FACT, get_ranges_window(ranges).expand_by(QUARTER_HOUR_SECONDS)
        )
        .select(*AGENT_MEDIA_KEY, "START_TS", *_FROM_STATES)
        .join(ranges.lazy(), AGENT_MEDIA_KEY)
        .filter(START.is_between("low", "high"))
        .collect()
    )
    if stored.is_empty():
        return
    current = find_previous_states(transaction, stored)
    outdated = stored.filter(
        pl.any_horizontal(stored[column].ne_missing(current[column]) for column in _FROM_STATES)
    )
    transaction.enqueue_work(INTERACTIONS, get_affected_windows(outdated["START_TS"]))


def enqueue_ended_wrap_ups(
    transaction: Transaction, logins: pl.DataFrame, states: pl.DataFrame
) -> None:
    """Enqueues a rebuild of the interactions whose wrap-up ends at a logout in `logins`."""
    wraps = states.filter(RESOURCE_STATE_KEY=STATE_KEYS["AfterCallWork"]).join(
        logins.select(*AGENT_MEDIA_KEY, END_TS="LOGOUT_TS"), [*AGENT_MEDIA_KEY, "END_TS"], "semi"
    )
    intervals = wraps.select("START_TS", "END_TS").rows()
    transaction.enqueue_work(INTERACTIONS, (Window(start, end + 1) for start, end in intervals))


def build_state_facts(
    resources: pl.DataFrame, handling_segments: pl.DataFrame, types: pl.DataFrame
) -> pl.DataFrame:
    """Returns one row per handling segment of each resource fact."""
    phases = pl.DataFrame(
        {
            "PHASE": list(PHASES_BY_PREFIX),
            "STATE_NAME": [
                _STATE_BY_SUFFIX.get(prefix.rpartition("_")[2], "Connect")
                for prefix in PHASES_BY_PREFIX
            ],
        }
    )
    direction = pl.col("INTERACTION_TYPE")
    directions = types.select(
        "INTERACTION_TYPE_KEY",
        descriptor=pl.when(INTERACTION_TYPE_KEY=_OUTBOUND_CONTACT)
        .then(pl.lit("Outbound_OCS"))
        .when(direction.is_in(["Inbound", "Internal", "Outbound"]))
        .then(direction)
        .otherwise(pl.lit("Unknown")),
    )
    owners = resources.select(
        "leg",
        _RESOURCE,
        "TENANT_KEY",
        *AGENT_MEDIA_KEY,
        "MEDIA_RESOURCE_KEY",
        "PLACE_KEY",
        pl.col("INTERACTION_TYPE_KEY").cast(pl.Int32),
        INTERACTION_RESOURCE_SDT_KEY=START_KEY,
        dialled="TARGET_ADDRESS" if "TARGET_ADDRESS" in resources else pl.lit(None, pl.String),
        initiates=pl.col("TECHNICAL_DESCRIPTOR_KEY").is_in(_INITIATING),
    )
    rows = (
        handling_segments.select("leg", "start", "end", "stem")
        .join(left_join_ordered(owners, directions, "INTERACTION_TYPE_KEY"), "leg")
        .sort(_RESOURCE, "start", "end", "stem")
    )
    consults = pl.col("PHASE").str.starts_with("CONS_")
    rows = rows.hstack(phases[rows["stem"]]).with_columns(
        STATE_ROLE=pl.when("initiates").then(pl.lit("Initiator")).otherwise(pl.lit("Receiver")),
        STATE_DESCRIPTOR=pl.when(consults).then(pl.lit("Consult")).otherwise("descriptor"),
    )
    start, end = pl.col("start"), pl.col("end")
    return left_join_ordered(rows, INTERACTION_STATES, INTERACTION_STATES.columns[1:]).with_columns(
        **build_time_columns(start, end),
        **build_clip_columns(start, end),
        IXN_RESOURCE_STATE_FACT_KEY=pl.col(_RESOURCE) * _STATES_PER_FACT + rank_in_run(_RESOURCE),
        TOTAL_DURATION=end - start,
        TARGET_ADDRESS=pl.when(STATE_NAME="Initiate").then("dialled"),
    )
