"""SM_RES_SESSION_FACT: an agent's overlapping logins for one medium, joined."""

from functools import partial

import polars as pl

from infomart_assets.model.core.agent_activity import SM_RES_SESSION_FACT
from infomart_assets.model.core.imported_history import is_imported
from infomart_assets.runtime.fact_periods import (
    AGENT_MEDIA_KEY,
    HIGH,
    LOW,
    START,
    UNTIL,
    get_bounding_ranges,
    get_ranges_window,
    merge_runs,
    read_overlapping_facts,
    with_runs,
    with_times,
)
from infomart_assets.runtime.group_combinations import read_combinations, with_combination
from infomart_assets.runtime.imported_history import exclude_superseded
from infomart_assets.transform.facts.agents import logins
from infomart_assets.transform.facts.common.ids import with_ids
from resources.transaction import Change, Transaction

KEY = "SM_RES_SESSION_FACT_KEY"


def rebuild_sessions(transaction: Transaction, ranges: pl.DataFrame) -> Change:
    """Rebuilds the complete sessions that touch each line's range from `low` to `high`."""
    stored = read_overlapping_facts(transaction, SM_RES_SESSION_FACT, ranges)
    stored = stored.filter(~is_imported(SM_RES_SESSION_FACT))
    # Stored sessions bound the chains of overlapping logins.
    extents = stored.group_by(AGENT_MEDIA_KEY).agg(first=START.min(), last=UNTIL.max())
    rows = (
        logins.read_overlapping(
            transaction,
            get_ranges_window(
                get_bounding_ranges(ranges, stored.select(*AGENT_MEDIA_KEY, low=START, high=UNTIL))
            ),
        )
        .join(ranges, AGENT_MEDIA_KEY)
        .join(extents, AGENT_MEDIA_KEY, "left")
        .filter(((START <= HIGH) & (UNTIL >= LOW)) | START.is_between("first", "last", "left"))
        .drop("^.*_AUDIT_KEY$")
    )
    sessions = with_times(
        merge_runs(with_runs(rows, AGENT_MEDIA_KEY, "ENDPOINTID", "LOGINSESSIONID"))
    )
    sessions = exclude_superseded(transaction, SM_RES_SESSION_FACT, sessions)
    existing_ids = stored.select(*AGENT_MEDIA_KEY, "START_TS", KEY)
    sessions = with_ids(
        sessions, KEY, existing_ids, partial(transaction.reserve, "next-session-id")
    )
    sessions = with_combination(sessions, read_combinations(transaction))
    old = stored.select(SM_RES_SESSION_FACT.schema.names())
    return transaction.replace(SM_RES_SESSION_FACT, old, sessions)
