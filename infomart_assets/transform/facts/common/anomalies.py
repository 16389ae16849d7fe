"""Detects anomalies in the source rows of interactions, and applies the error policies."""

import polars as pl

from infomart_assets.model.core import quality
from infomart_assets.model.core.expressions import left_join_ordered, select_first_match
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.quality import ANOMALIES
from infomart_assets.transform.facts.common.links import Links
from infomart_assets.transform.facts.link_timeouts import LinkTimeoutPolicy
from resources.errors import MartError
from resources.options import Options

REASONS = {fault.code: f"Exception {fault.name}: {fault.reason}" for fault in ANOMALIES}


def find_anomalies(
    calls: pl.DataFrame,
    parties: pl.DataFrame,
    user_data: pl.DataFrame,
    links: Links,
    hops: pl.DataFrame,
    link_policy: LinkTimeoutPolicy,
) -> pl.DataFrame:
    """Returns one row of `ixn` and `fault` per anomaly."""
    ready = calls.filter("ready")
    link_faults = pl.concat(
        [
            links.faults,
            links.unpaired.filter(link_policy.is_dangling()).select(
                "CALLID", fault=quality.DANGLING_LINK.code
            ),
            hops.filter(pl.col("PARTYGUID").is_null()).select(
                "CALLID", fault=quality.NO_SOURCE_PARTY.code
            ),
        ],
        how="vertical_relaxed",
    )
    creations = pl.col("creations")
    # ICON can be configured to store no party history, which is not an anomaly.
    has_history = creations.is_not_null().any().over("ixn")
    party_fault = select_first_match(
        ((creations.fill_null(0) == 0) & has_history, quality.NEVER_CREATED.code),
        (creations > 1, quality.CREATED_TWICE.code),
        otherwise=None,
    )
    orphans = parties.filter(pl.col("PARENTPARTYID") != "").join(
        parties.select("ixn", SOURCE, PARENTPARTYID="PARTYID"),
        ["ixn", SOURCE, "PARENTPARTYID"],
        "anti",
    )
    purposes = user_data.filter(pl.col("KEYNAME") == "IPurpose", pl.col("VALUE") != "")
    not_a_number = pl.col("VALUE").str.strip_chars().cast(pl.Int64, strict=False).is_null()
    fault_frames = [
        link_faults.join(ready.select("CALLID", "ixn"), "CALLID").select("ixn", "fault"),
        ready.filter("merges_nowhere").select("ixn", fault=quality.NO_MERGE_CALL.code),
        parties.select("ixn", fault=party_fault).drop_nulls(),
        orphans.select("ixn", fault=quality.NO_PARENT.code),
        purposes.filter(not_a_number).select("ixn", fault=quality.WRONG_PURPOSE.code),
    ]
    return pl.concat(fault_frames, how="vertical_relaxed")


def apply_error_policy(calls: pl.DataFrame, faults: pl.DataFrame, options: Options) -> pl.DataFrame:
    """Adds to each call its interaction's STATUS, and whether that is `discarded`."""
    raises = pl.col("fault").is_in(
        [fault.code for fault in ANOMALIES if options.get(fault.policy_option)]
    )
    worst = faults.sort(~raises, "fault").unique("ixn", keep="first")
    calls = left_join_ordered(calls, worst.select("ixn", STATUS="fault", discarded=raises), "ixn")
    calls = calls.with_columns(pl.col("discarded").fill_null(False))
    resumable = [code for code, reason in REASONS.items() if not quality.is_fatal(options, reason)]
    fatal = calls.filter("discarded", ~pl.col("STATUS").is_in(resumable))
    if not fatal.is_empty():
        call, code = fatal.select("CALLID", "STATUS").row(0)
        raise MartError(
            f"The error policy stops the transform at call {call}. {REASONS[code]}. Supply the"
            f" missing rows, or change {quality.ON_EXCEPTION}; the work stays pending."
        )
    return calls
