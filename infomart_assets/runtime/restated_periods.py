"""The periods that a rebuilt interaction restates, beyond those of the rows that changed."""

from collections.abc import Mapping

import polars as pl

from infomart_assets.model.core.agent_activity import IXN_RESOURCE_STATE_FACT
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
    START_KEY,
)
from infomart_assets.runtime.invalidation import request_aggregation
from resources.options import Options
from resources.table import Table
from resources.transaction import Change, Transaction
from resources.windows import Window, get_affected_windows, merge_windows

_INTERACTION_ID, _RESOURCE_FACT_ID = "INTERACTION_ID", "INTERACTION_RESOURCE_ID"
_STATE_JOIN_COLUMNS = (
    _RESOURCE_FACT_ID,
    "RESOURCE_GROUP_COMBINATION_KEY",
    "CUSTOMER_HANDLE_COUNT",
    "CUSTOMER_RING_COUNT",
    "CUSTOMER_DIAL_COUNT",
    "RES_PREVIOUS_SM_STATE_KEY",
)


def enqueue_related_periods(
    options: Options,
    transaction: Transaction,
    rebuilt: Mapping[Table, pl.DataFrame],
    changes: Mapping[Table, Change],
) -> None:
    """Hierarchies join an interaction's facts to each other, so one change restates them all."""
    resource_facts, detail_tables = (
        INTERACTION_RESOURCE_FACT,
        (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT),
    )
    ids = [
        change.concat_versions(_RESOURCE_FACT_ID).to_series()
        for table, change in changes.items()
        if _RESOURCE_FACT_ID in table.key
    ]
    changed = pl.concat(
        [
            *(
                changes[table].concat_versions(_INTERACTION_ID)
                for table in (INTERACTION_FACT, *detail_tables)
            ),
            *(
                rebuilt[table].filter(pl.col(table.key[0]).is_in(pl.concat(ids).implode()))[
                    [_INTERACTION_ID]
                ]
                for table in detail_tables
            ),
        ],
        how="vertical_relaxed",
    )
    related = (
        rebuilt[table]
        .select(_INTERACTION_ID, START_KEY)
        .join(changed, _INTERACTION_ID, "semi")[START_KEY]
        for table in (INTERACTION_FACT, *detail_tables)
    )
    start_keys = pl.concat([*related, changes[resource_facts].removed["INTERACTION_SDT_KEY"]])
    request_aggregation(options, transaction, detail_tables, get_affected_windows(start_keys))

    old, new = (rows.select(_STATE_JOIN_COLUMNS) for rows in changes[resource_facts])
    if len(old) and (states := rebuilt.get(IXN_RESOURCE_STATE_FACT)) is not None:
        affected_states = states.join(
            old.join(new, _STATE_JOIN_COLUMNS, "anti"), _RESOURCE_FACT_ID, "semi"
        )
        spans = (
            affected_states.group_by(START_KEY)
            .agg((pl.col("START_TS") + pl.col("TOTAL_DURATION")).max())
            .rows()
        )
        windows = merge_windows(Window(start, end + 1) for start, end in spans)
        request_aggregation(options, transaction, [IXN_RESOURCE_STATE_FACT], windows)
