"""Groups messages and chats into interactions, and interactions into threads.

`call` is the row index. `ixn` and `thread` are the indices of their first calls. An open call ends
at OPEN_END_TS.
"""

import polars as pl

from infomart_assets.model.core.dimensions import UNKNOWN
from infomart_assets.model.core.expressions import (
    gather_at,
    left_join_ordered,
    resolve_roots,
    select_first_match,
)
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE
from infomart_assets.transform.facts.multimedia.rules import MediaRules
from infomart_assets.transform.facts.multimedia.source_rows import ThreadRows

_CALL, _PARENT = pl.col("call"), pl.col("parent_call")
_FROM_FILE = pl.col("RECORD_DIGEST").is_not_null()
_IS_OFFER = _FROM_FILE & _PARENT.is_not_null()
"""From a file, a further call of an interaction is an offer that an agent did not take."""


def group_calls(rows: ThreadRows, watermarks: dict[int, int], rules: MediaRules) -> pl.DataFrame:
    calls = _with_times(_merge_call_copies(rows), rows.parties, watermarks, rules)
    calls = calls.sort("call_start", pl.col("PARENTCALLID").is_not_null(), "CALLID")
    calls = _with_kinds(_with_parents(calls.with_row_index("call"), rules), rules)
    is_new_message = (pl.col("INTERACTION_TYPE") == "Inbound") & ~pl.col("is_consult") & ~_IS_OFFER
    joins_parent = ~is_new_message & (
        pl.col("call_start") <= gather_at(_PARENT, "call_end") + TIMESTAMP_TOLERANCE
    )
    links = calls.select(
        ixn=pl.when(joins_parent).then(_PARENT).otherwise(_CALL), thread=_PARENT.fill_null(_CALL)
    )
    calls = calls.with_columns(resolve_roots(pointers) for pointers in links)
    return calls.with_columns(
        TENANT_KEY=gather_at("ixn", "TENANTID").fill_null(UNKNOWN), ready=True, from_file=_FROM_FILE
    )


def assign_first_source(details: pl.DataFrame, call_id: str, calls: pl.DataFrame) -> pl.LazyFrame:
    """Sets the source of `details` to their call's first, even if a later ICON wrote them."""
    sources = calls.select(pl.col("CALLID").alias(call_id), SOURCE)
    return left_join_ordered(details.drop(SOURCE), sources, call_id).lazy()


def _merge_call_copies(rows: ThreadRows) -> pl.DataFrame:
    """Merges a call's rows from several ICONs: attributes from the first, end from the last."""
    copies = rows.calls.sort("CREATED_TS", pl.col("TERMINATED_TS").is_not_null(), SOURCE)
    calls = copies.with_columns(
        pl.last("TERMINATED_TS").over("CALLID"), last_source=pl.last(SOURCE).over("CALLID")
    ).unique("CALLID", keep="first")
    first = rows.beginnings.sort("ADDED_TS", "ID").select(
        "CALLID", "G_FROM_ADDRESS", "G_SUBJECT", "G_SUB_TYPE"
    )
    last = rows.endings.sort("ADDED_TS", "ID").select("CALLID", "G_STOP_REASON")
    calls = left_join_ordered(calls, first.unique("CALLID", keep="first"), "CALLID")
    return left_join_ordered(calls, last.unique("CALLID", keep="last"), "CALLID")


def _with_times(
    calls: pl.DataFrame, parties: pl.DataFrame, watermarks: dict[int, int], rules: MediaRules
) -> pl.DataFrame:
    stops = pl.col("TYPE").is_in(rules.voice.codes.party_queue) & pl.col("ENDPOINTDN").is_in(
        pl.Series(rules.stop_queues, dtype=pl.String).implode()
    )
    party_times = (
        parties.with_columns(
            stopped=pl.when(stops).then("CREATED_TS"),
            moved=pl.max_horizontal("CREATED_TS", "TERMINATED_TS"),
        )
        .group_by("CALLID")
        .agg(pl.min("stopped"), pl.max("moved"), first_move=pl.min("CREATED_TS"))
    )
    watermark = pl.col("last_source").replace_strict(watermarks, default=0, return_dtype=pl.Int64)
    calls = left_join_ordered(calls, party_times, "CALLID").with_columns(
        call_start=pl.min_horizontal("CREATED_TS", "first_move"),
        expiry=pl.max_horizontal("CREATED_TS", "moved") + rules.max_idle_seconds,
        ended=pl.min_horizontal("TERMINATED_TS", "stopped"),
    )
    has_no_end = pl.col("ended").is_null()
    expired = has_no_end & (watermark >= pl.col("expiry"))
    end = pl.coalesce("ended", pl.when(expired).then("expiry"), OPEN_END_TS)
    return calls.with_columns(
        expired=expired,
        is_open=has_no_end & ~expired,
        call_end=pl.max_horizontal("call_start", end),
    )


def _with_parents(calls: pl.DataFrame, rules: MediaRules) -> pl.DataFrame:
    calls = left_join_ordered(
        calls, calls.select(PARENTCALLID="CALLID", named="call"), "PARENTCALLID"
    )
    same_record = pl.when(pl.col("ROOTIRID").is_not_null()).then(pl.min("call").over("ROOTIRID"))
    calls = calls.with_columns(parent_call=pl.coalesce("named", same_record))
    # Only an earlier call can be a parent, which breaks any cycle.
    parent_end = gather_at(_PARENT, pl.col("TERMINATED_TS").fill_null(OPEN_END_TS))
    is_related = (_PARENT < _CALL) & (
        pl.col("CREATED_TS") <= parent_end + rules.thread_timeout_seconds
    )
    return calls.with_columns(parent_call=pl.when(is_related).then(_PARENT))


def _with_kinds(calls: pl.DataFrame, rules: MediaRules) -> pl.DataFrame:
    codes, kind = rules.voice.codes, pl.col("CALLTYPE")
    inbound, outbound = kind.is_in(codes.call_inbound), kind.is_in(codes.call_outbound)
    internal = kind.is_in((*codes.call_internal, *codes.call_consult))
    follows = (_PARENT.is_not_null() | pl.col("PARENTCALLID").is_not_null()) & ~_IS_OFFER
    usual_subtype = _select_first_text(
        (inbound & follows, "InboundCustomerReply"),
        (inbound, "InboundNew"),
        (outbound & follows, "OutboundReply"),
        (outbound, "OutboundNew"),
        (internal & follows, "InternalCollaborationInvite"),
    )
    subtype = pl.coalesce(
        _replace_blank_with_null("G_SUB_TYPE"), usual_subtype, pl.lit("Unspecified")
    )
    return calls.with_columns(
        INTERACTION_TYPE=_select_first_text(
            (inbound, "Inbound"), (outbound, "Outbound"), (internal, "Internal")
        ).fill_null("Unknown"),
        INTERACTION_SUBTYPE=subtype,
        is_consult=((internal & follows) | subtype.str.contains("Collaboration")).fill_null(False),
    )


def _select_first_text(*cases: tuple[pl.Expr, str]) -> pl.Expr:
    return select_first_match(
        *((condition, pl.lit(text)) for condition, text in cases), otherwise=None
    )


def _replace_blank_with_null(column: str) -> pl.Expr:
    return pl.col(column).str.strip_chars().replace("", None)
