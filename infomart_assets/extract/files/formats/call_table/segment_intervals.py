"""Builds GIDB rows for the calls of a table that have several segments, were diverted, or have
any medium or direction other than inbound voice.
"""

import polars as pl

from infomart_assets.extract.files.formats.call_table.records import PHASES
from infomart_assets.extract.files.gidb_rows import state_intervals
from infomart_assets.extract.files.gidb_rows.child_calls import (
    AGENT,
    DIALLING,
    HOLDING,
    MENU,
    OUTSIDE,
    QUEUE,
    QUEUED,
    RINGING,
    TALKING,
    WRAPPING,
)
from infomart_assets.extract.files.gidb_rows.state_intervals import MENU_NAME, select_intervals
from infomart_assets.extract.files.readers import json_fields
from infomart_assets.model.core.expressions import is_run_start, rank_in_run
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE
from infomart_assets.model.formats.call_table import INTERNAL, OUTBOUND
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.table import Table

_IS_ANSWERED, _START = pl.col("ANSWERED") == 1, pl.col("START_TS")
_IS_OUTBOUND = pl.col("DIRECTION").eq_missing(OUTBOUND)


def build_gidb_rows(writer: IngestWriter, segments: pl.DataFrame) -> dict[Table, pl.DataFrame]:
    """`segments` are those of `legs.merge_legs`."""
    if segments.is_empty():
        return {}
    codes = Codes.from_options(writer.job.options)
    segments = segments.with_columns(
        call=is_run_start("CALLID").cum_sum(),
        offer=rank_in_run("CALLID") * 10,
        is_first=is_run_start("CALLID"),
    )
    call_types = {OUTBOUND: codes.call_outbound[0], INTERNAL: codes.call_internal[0]}
    calls = segments.filter("is_first").select(
        *("call", "CALLID", "UNKNOWN_PHASES", "ATTRIBUTES"),
        **state_intervals.build_media_columns(pl.col("MEDIUM"), codes),
        CALLTYPE=pl.col("DIRECTION").replace_strict(call_types, default=codes.call_inbound[0]),
        CALLANI="CALLER",
        CALLDNIS="DIALLED",
        start=_START,
        end=pl.lit(None, pl.Int64),
    )
    attached = json_fields.explode_key_values(calls["call", "ATTRIBUTES"], "ATTRIBUTES")
    return state_intervals.build_gidb_rows(writer, calls, _build_intervals(segments), attached)


def _build_intervals(segments: pl.DataFrame) -> pl.DataFrame:
    menu, wait, ring, talk, hold, wrap = (pl.col(name).fill_null(0) for name in PHASES)
    offered = _START + menu + wait
    talk_start = offered + ring
    hold_start = talk_start + talk
    end = pl.when(_IS_ANSWERED).then(hold_start + hold).otherwise(talk_start)
    rows, offer = segments.with_columns(call_end=end.max().over("call")).lazy(), pl.col("offer")
    dials = _IS_OUTBOUND & pl.col("is_first")
    agents = rows.with_columns(part=offer + 2, name="AGENT")
    handling, holding = agents.filter(_IS_ANSWERED), agents.filter(_IS_ANSWERED, hold > 0)
    in_menu = rows.filter(~_IS_OUTBOUND, pl.col("MENU").is_not_null(), pl.col("MEDIUM").is_null())
    queued = rows.drop_nulls("QUEUE").with_columns(part=offer + 1, name="QUEUE")
    # The table names no agent for the calling side of an internal call.
    internal = rows.filter("is_first", DIRECTION=INTERNAL).with_columns(part=1, name="CALLER")
    # An external party after the queue makes the visit ROUTED_OTHER instead of ABANDONED.
    is_diverted = pl.col("DIVERTED").is_not_null()
    destinations = rows.filter(is_diverted).with_columns(part=offer + 3, name=None)
    # In other media than voice, that party must also outlast the queue.
    destination_end = end + (TIMESTAMP_TOLERANCE + 1) * pl.col("MEDIUM").is_not_null()
    ringing = agents.filter(~dials, ~is_diverted, ring > 0)
    return state_intervals.collect_intervals(
        [
            select_intervals(internal, OUTSIDE, TALKING, _START, "call_end"),
            select_intervals(
                in_menu, MENU, TALKING, _START, _START + menu, part=offer, name=pl.lit(MENU_NAME)
            ),
            select_intervals(queued, QUEUE, QUEUED, _START + menu, talk_start),
            select_intervals(agents.filter(dials), AGENT, DIALLING, _START, talk_start),
            select_intervals(ringing, AGENT, RINGING, offered, talk_start),
            select_intervals(destinations, OUTSIDE, TALKING, end, destination_end),
            select_intervals(handling, AGENT, TALKING, talk_start, hold_start),
            select_intervals(holding, AGENT, HOLDING, hold_start, end),
            select_intervals(holding, AGENT, TALKING, end, end),
            select_intervals(agents.filter(_IS_ANSWERED | dials), AGENT, WRAPPING, end, end + wrap),
        ]
    )
