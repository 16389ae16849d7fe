"""One row for each continuous participation of a resource in a call, with its state intervals.

ICON leaves a party open when it stops, and writes a new one when it resumes the interaction. Such
fragments are merged here. In the result, `party` and `leg` both equal the row index.
"""

import polars as pl

from infomart_assets.model.core.expressions import is_run_start, select_first_match
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.transform.facts.common import parties as common_parties
from infomart_assets.transform.facts.common.parties import HANDLER, QUEUE, ROUTING_POINT
from infomart_assets.transform.facts.multimedia.calls import assign_first_source
from infomart_assets.transform.facts.multimedia.rules import MediaRules
from infomart_assets.transform.facts.multimedia.source_rows import ThreadRows

_TYPE, _START, _END = pl.col("TYPE"), pl.col("CREATED_TS"), pl.col("TERMINATED_TS")
_HANDLES, _PIECE = pl.col("handles"), pl.col("piece")


def build_parties(
    calls: pl.DataFrame, rows: ThreadRows, rules: MediaRules
) -> tuple[pl.DataFrame, pl.DataFrame]:
    codes = rules.voice.codes
    fragments = _group_fragments(
        _with_workbins(_select_fragments(calls, rows.parties, codes), rules)
    )
    merged = fragments.with_columns(
        # ICON's previous state is the last one only once the party has ended.
        PREVSTATE=pl.when(_END.is_not_null()).then("PREVSTATE").last().over("whole"),
        TERMINATED_TS=pl.min_horizontal(pl.last("until").over("whole"), "call_end"),
    ).unique("whole", keep="first")
    merged = merged.select(*rows.parties.columns, "is_workbin", "piece")
    parties, state_intervals = common_parties.build_parties(
        calls.with_columns(direction=None),
        assign_first_source(merged, "CALLID", calls),
        assign_first_source(_merge_history(fragments, rows.history, codes), "CALLID", calls),
        rules.voice,
    )
    parties = parties.sort("ixn", "start", "piece")
    state_intervals = state_intervals.with_columns(
        party=parties["party"].arg_sort().gather(state_intervals["party"])
    )
    kind = select_first_match(
        (_TYPE.is_in((*codes.party_queue, *codes.party_workbin)), QUEUE),
        (_TYPE.is_in(codes.party_strategy), ROUTING_POINT),
        (_TYPE.is_in(codes.party_place), HANDLER),
        otherwise=pl.col("kind"),
    )
    return parties.with_columns(
        party=pl.row_index(), leg=pl.row_index(), kind=kind
    ), state_intervals


def _select_fragments(calls: pl.DataFrame, rows: pl.DataFrame, codes: Codes) -> pl.DataFrame:
    """Returns `rows` sorted by time, without those that only dispose of an ended interaction."""
    call_columns = calls.select(
        "CALLID",
        "call",
        "call_end",
        "stopped",
        is_sent=(pl.col("INTERACTION_TYPE") == "Outbound") & pl.col("ended").is_not_null(),
    )
    is_mediation = _TYPE.is_in((*codes.party_queue, *codes.party_workbin, *codes.party_strategy))
    is_external = _TYPE.is_in(codes.party_external).fill_null(False)
    fragments = (
        rows.join(call_columns, "CALLID")
        .with_columns(
            outside=is_external,
            handles=~is_mediation.fill_null(False) & ~is_external,
            is_workbin=_TYPE.is_in(codes.party_workbin).fill_null(False),
            AGENTID=pl.when(pl.col("AGENTID") > 0).then("AGENTID"),
        )
        .sort("call", "outside", _START, SOURCE, "ID")
        .with_row_index("piece")
    )
    last_handler = pl.when(_HANDLES).then(_PIECE).max().over("call")
    is_disposal = ~_HANDLES & (
        (pl.col("is_sent") & (last_handler < _PIECE))
        | ((pl.col("stopped") <= _START) & ~is_run_start("call"))
    )
    is_kept = pl.col("outside") | ~is_disposal.fill_null(False)
    return fragments.filter(is_kept, (pl.col("call_end") >= _START) | is_run_start("call"))


def _with_workbins(fragments: pl.DataFrame, rules: MediaRules) -> pl.DataFrame:
    """Sets `held` on the fragments in an agent's own workbin that count as that agent's hold."""
    agent = pl.when(_HANDLES).then("AGENTID")
    before, after = (agent.shift(step).over("call") for step in (1, -1))
    is_agents_workbin = pl.col("is_workbin") & (pl.coalesce("AGENTID", after) == before)
    is_hold = (is_agents_workbin & rules.workbin_as_hold).fill_null(False)
    return fragments.with_columns(
        held=is_hold,
        handles=_HANDLES | is_hold,
        AGENTID=pl.when(is_hold).then(before).otherwise("AGENTID"),
    )


def _group_fragments(fragments: pl.DataFrame) -> pl.DataFrame:
    """Adds `whole`, the id shared by one party's fragments, and `until`, each fragment's end."""
    resource = pl.coalesce(
        pl.when(_HANDLES).then(pl.format("agent {}", "AGENTID")),
        pl.concat_str(_TYPE, "ENDPOINTDN", separator=" ", ignore_nulls=True),
    )
    writer = pl.concat_str(SOURCE, "GSYS_DOMAIN", separator=" ", ignore_nulls=True)
    fragments = fragments.with_columns(resource=resource, writer=writer)

    def get_next_value(value: pl.Expr) -> pl.Expr:
        return value.shift(-1).backward_fill().over("call", "outside")

    # Agents can share a chat; any other party ends when the next one starts.
    displaces = ~_HANDLES | (pl.col("writer") != pl.col("writer").shift(1))
    next_start = pl.when(_HANDLES).then(get_next_value(pl.when(displaces).then(_START)))
    until = pl.coalesce(
        _END, next_start, pl.when(~_HANDLES).then(get_next_value(_START)), "call_end"
    )
    fragments = fragments.with_columns(until=until).sort("call", "resource", "piece")
    overlaps = pl.col("until").shift(1) >= _START
    is_repeat = overlaps & (
        _END.shift(1).is_null() | (pl.col("writer") != pl.col("writer").shift(1))
    )
    is_continuation = is_repeat | pl.col("held") | (pl.col("held").shift(1) & (_PIECE.diff() == 1))
    return fragments.with_columns(
        whole=(is_run_start("call", "resource") | ~is_continuation.fill_null(False)).cum_sum()
    )


def _merge_history(fragments: pl.DataFrame, history: pl.DataFrame, codes: Codes) -> pl.DataFrame:
    """Returns the state changes of `fragments` under the merged PARTYID, numbered by time."""
    fragments = fragments.with_columns(whole_id=pl.first("PARTYID").over("whole"))
    changes = history.join(
        fragments.select(SOURCE, "PARTYID", "CALLID", "whole_id", "piece"), [SOURCE, "PARTYID"]
    )
    holds = fragments.filter("held").select(
        "CALLID", "whole_id", "piece", STATE=codes.state_held[0], ADDED_TS=_START
    )
    rows = pl.concat([changes, holds], how="diagonal_relaxed").sort("piece", "PSEQ", "PHID")
    return rows.with_columns(PARTYID="whole_id", PSEQ=pl.row_index())
