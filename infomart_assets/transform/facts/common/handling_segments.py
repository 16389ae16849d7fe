"""Handling segments: each handling leg's time, split by party state and call phase."""

import numpy as np
import polars as pl

from infomart_assets.model.core.expressions import gather_at, select_first_match
from infomart_assets.model.core.facts import PHASES_BY_PREFIX
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.transform.facts.common import wrap_ups
from infomart_assets.transform.facts.common.legs import CONFERENCED
from infomart_assets.transform.facts.common.parties import HOLDING, IS_HANDLER, TALKING
from infomart_assets.transform.facts.common.rules import Rules

MEASURE_PREFIXES = list(PHASES_BY_PREFIX)
_PHASES = {
    # The measure prefixes for alerting, talk and hold.
    "dialled": ("DIAL", "TALK", "HOLD"),
    "offered": ("RING", "TALK", "HOLD"),
    "consults": ("CONS_INIT_DIAL", "CONS_INIT_TALK", "CONS_INIT_HOLD"),
    "consulted": ("CONS_RCV_RING", "CONS_RCV_TALK", "CONS_RCV_HOLD"),
    "took over": ("POST_CONS_XFER_RING", "POST_CONS_XFER_TALK", "POST_CONS_XFER_HOLD"),
    "hosts": ("DIAL", "CONF_INIT_TALK", "CONF_INIT_HOLD"),
    "joined": ("CONF_JOIN_RING", "CONF_JOIN_TALK", "CONF_JOIN_HOLD"),
    "hosts on": ("DIAL", "AGENT_TO_AGENT_CONS", "CONF_INIT_HOLD"),
    "stays on": ("CONF_JOIN_RING", "AGENT_TO_AGENT_CONS", "CONF_JOIN_HOLD"),
}
_PHASE = {name: number for number, name in enumerate(_PHASES)}
_PREFIX_INDEX_BY_PHASE = pl.Series(
    [MEASURE_PREFIXES.index(prefix) for prefixes in _PHASES.values() for prefix in prefixes]
)


def build_handling_segments(
    legs: pl.DataFrame,
    parties: pl.DataFrame,
    state_intervals: pl.DataFrame,
    wraps: pl.DataFrame,
    rules: Rules,
) -> pl.DataFrame:
    """Returns `leg`, `start`, `end`, `stem` (an index into MEASURE_PREFIXES) and customer time."""
    handling = _build_call_segments(legs, parties, state_intervals)
    return pl.concat(
        [handling, _build_wrap_up_segments(legs, parties, handling, wraps, rules)],
        how="vertical_relaxed",
    )


def _get_prefix_index(name: str) -> int:
    return MEASURE_PREFIXES.index(name)


def _build_call_segments(
    legs: pl.DataFrame, parties: pl.DataFrame, state_intervals: pl.DataFrame
) -> pl.DataFrame:
    leg_columns = legs.select(
        "originates",
        "merged_as",
        "conference_ts",
        began_consulting="in_consult",
        brought_in=gather_at("first_try", "link") == CONFERENCED,
    )
    context = parties.select("leg", "in_consult", "customer_from", "customer_until", IS_HANDLER)
    context = context.hstack(leg_columns[parties["leg"]])
    originates, consulting = pl.col("originates"), pl.col("in_consult")
    after_merge = select_first_match(
        (originates, _PHASE["hosts"]),
        (pl.col("merged_as") == CONFERENCED, _PHASE["joined"]),
        otherwise=_PHASE["took over"],
    )
    context = context.select(
        "leg",
        "customer_until",
        handles="kind",
        phase=select_first_match(
            (consulting & originates, _PHASE["consults"]),
            (consulting, _PHASE["consulted"]),
            (pl.col("began_consulting"), after_merge),
            (pl.col("brought_in"), _PHASE["joined"]),
            (originates, _PHASE["dialled"]),
            otherwise=_PHASE["offered"],
        ),
        change_ts=pl.when(consulting).then("customer_from").otherwise("conference_ts"),
        next_phase=pl.when(consulting).then(after_merge).otherwise(_PHASE["hosts"]),
    )
    rows = (
        state_intervals.hstack(context[state_intervals["party"]])
        .filter("handles")
        .with_columns(is_new=True)
    )
    phase = pl.col("phase")
    rows = _split_at(rows, pl.col("change_ts"), pl.col("next_phase"))
    in_conference = phase.is_in((_PHASE["hosts"], _PHASE["joined"]))
    agent_only_phase = (
        pl.when(phase=_PHASE["hosts"]).then(_PHASE["hosts on"]).otherwise(_PHASE["stays on"])
    )
    rows = _split_at(rows, pl.when(in_conference).then("customer_until"), agent_only_phase)

    state, until = pl.col("state"), pl.col("customer_until")
    activity = select_first_match((state == TALKING, 1), (state == HOLDING, 2), otherwise=0)
    without_customer = [_PHASE[name] for name in ("consults", "consulted", "hosts on", "stays on")]
    customer_prefix = select_first_match(
        (phase.is_in(without_customer) | (pl.col("start") > until), pl.lit(None)),
        (state == TALKING, _get_prefix_index("CUSTOMER_TALK")),
        (state == HOLDING, _get_prefix_index("CUSTOMER_HOLD")),
        (phase.is_in((_PHASE["dialled"], _PHASE["hosts"])), _get_prefix_index("CUSTOMER_DIAL")),
        otherwise=_get_prefix_index("CUSTOMER_RING"),
    )
    return rows.select(
        "leg",
        "start",
        "end",
        "is_new",
        stem=pl.lit(_PREFIX_INDEX_BY_PHASE).gather(phase * 3 + activity),
        customer_stem=customer_prefix,
        customer_seconds=pl.min_horizontal("end", until) - pl.col("start"),
    )


def _split_at(rows: pl.DataFrame, timestamp: pl.Expr, phase_after: pl.Expr) -> pl.DataFrame:
    """Sets `phase_after` from `timestamp` on, splitting a row that spans `timestamp`."""
    is_after = (pl.col("end") > timestamp).fill_null(False)
    begins_before = pl.col("start") < timestamp
    before = rows.filter(~is_after | begins_before).with_columns(
        end=pl.min_horizontal("end", timestamp)
    )
    after = rows.filter(is_after).with_columns(
        start=pl.max_horizontal("start", timestamp),
        phase=phase_after,
        is_new=pl.col("is_new") & ~begins_before,
    )
    return pl.concat([before, after], how="vertical_relaxed")


def _build_wrap_up_segments(
    legs: pl.DataFrame,
    parties: pl.DataFrame,
    handling: pl.DataFrame,
    wraps: pl.DataFrame,
    rules: Rules,
) -> pl.DataFrame:
    # Wrap-up that names the initiator's side of a consultation is for the customer's call.
    credited_legs = legs.select(
        pl.when(pl.col("originates") & pl.col("in_consult"))
        .then("consulter")
        .fill_null(pl.col("leg"))
    ).to_series()
    handlers = parties.lazy().filter(IS_HANDLER)
    party_columns = (SOURCE, "PARTYID", "ENDPOINTID", "CREATED_TS", "leg", "in_consult")
    matched_wrap_ups = (
        wrap_ups.with_parties(
            wraps.lazy(), handlers.select(*party_columns, TERMINATED_TS="end"), rules
        )
        .collect()
        .sort("in_consult", "leg")
        .unique("wrap_up", keep="first")
    )
    leg = credited_legs.gather(matched_wrap_ups["leg"])
    had_customer = leg.is_in(handling.drop_nulls("customer_stem")["leg"].implode())
    was_consulted = (legs["in_consult"] & ~legs["originates"]).gather(leg)
    return matched_wrap_ups.select(
        leg=leg,
        start="wrap_start",
        end="wrap_end",
        is_new=True,
        stem=pl.when(was_consulted & ~had_customer)
        .then(_get_prefix_index("CONS_RCV_ACW"))
        .otherwise(_get_prefix_index("AFTER_CALL_WORK")),
        customer_stem=pl.when(had_customer).then(_get_prefix_index("CUSTOMER_ACW")),
        customer_seconds=pl.col("wrap_end") - pl.col("wrap_start"),
    )


def compute_totals(segments: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    """Returns the _COUNT and _DURATION columns of the legs `rows`, which must be ascending."""
    seconds = pl.col("end") - pl.col("start")
    is_customer_hold = pl.col("customer_stem") == _get_prefix_index("CUSTOMER_HOLD")
    entries = pl.concat(
        [
            segments.select("leg", "stem", seconds=seconds, counts=True),
            segments.drop_nulls("customer_stem").select(
                "leg",
                stem="customer_stem",
                seconds="customer_seconds",
                counts=pl.col("is_new") | ~is_customer_hold,
            ),
        ],
        how="vertical_relaxed",
    ).join(rows.to_frame("leg").with_row_index("row"), "leg")
    cell = (entries["stem"].cast(pl.Int64) * len(rows) + entries["row"]).to_numpy()

    def sum_column(column: str) -> np.ndarray:
        sums = np.bincount(cell, entries[column].to_numpy(), len(MEASURE_PREFIXES) * len(rows))
        return sums.astype(np.int32).reshape(len(MEASURE_PREFIXES), len(rows))

    columns = {}
    for prefix, counts, durations in zip(
        MEASURE_PREFIXES, sum_column("counts"), sum_column("seconds"), strict=True
    ):
        columns[f"{prefix}_COUNT"] = counts if prefix.endswith("HOLD") else counts.clip(max=1)
        columns[f"{prefix}_DURATION"] = durations
    return pl.DataFrame(columns)
