"""Applies the error policies to chats and messages, which have parties but no links or merges."""

from dataclasses import replace

import polars as pl

from infomart_assets.model.core import quality
from infomart_assets.model.core.expressions import select_first_match
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.transform.facts.common.anomalies import apply_error_policy
from infomart_assets.transform.facts.multimedia.source_rows import ThreadRows
from resources.options import Options


def apply_policies(
    calls: pl.DataFrame, rows: ThreadRows, options: Options
) -> tuple[pl.DataFrame, ThreadRows]:
    """Returns `calls` with STATUS, and `rows` without the details of `discarded` calls."""
    calls = apply_error_policy(
        calls, _find_anomalies(calls, rows, Codes.from_options(options)), options
    )
    if not calls["discarded"].any():
        return calls, rows
    discarded_ids = calls.filter("discarded")["CALLID"].implode()
    return calls, replace(
        rows,
        parties=rows.parties.filter(~pl.col("CALLID").is_in(discarded_ids)),
        virtual_queues=rows.virtual_queues.filter(~pl.col("ORIGCALLID").is_in(discarded_ids)),
        user_data=rows.user_data.filter(~pl.col("CALLID").is_in(discarded_ids)),
    )


def _find_anomalies(calls: pl.DataFrame, rows: ThreadRows, codes: Codes) -> pl.DataFrame:
    """Returns rows of `ixn` and `fault`. History is read only for handling parties."""
    parties = rows.parties.select(SOURCE, "CALLID", "PARTYID", "PARENTPARTYID").join(
        calls.select("CALLID", "ixn", "thread"), "CALLID"
    )
    creations = pl.col("CHANGETYPE").is_in(codes.party_change_created).sum()
    fault = select_first_match(
        (creations == 0, quality.NEVER_CREATED.code),
        (creations > 1, quality.CREATED_TWICE.code),
        otherwise=None,
    )
    history_faults = (
        rows.history.drop_nulls("CHANGETYPE").group_by(SOURCE, "PARTYID").agg(fault=fault)
    )
    orphans = parties.filter(pl.col("PARENTPARTYID") != "").join(
        parties.select("thread", PARENTPARTYID="PARTYID"), ["thread", "PARENTPARTYID"], "anti"
    )
    fault_frames = [
        history_faults.drop_nulls("fault")
        .join(parties, [SOURCE, "PARTYID"])
        .select("ixn", "fault"),
        orphans.select("ixn", fault=quality.NO_PARENT.code),
    ]
    return pl.concat(fault_frames, how="vertical_relaxed")
