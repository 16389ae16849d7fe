"""The log of changes to measure values that had been final."""

import time

import polars as pl
import sqlalchemy as sa

from infomart_assets.aggregate.finality.finality import LAST_AT_REST, read_once_final_windows
from infomart_assets.model.aggregates.declaration import PERIOD_KEY, Hierarchy
from infomart_assets.model.aggregates.options import LENGTHS_STATE, SUB_HOUR_SECONDS
from infomart_assets.model.core import settings
from infomart_assets.model.core.dimensions import GROUP, NO_VALUE, RESOURCE
from infomart_assets.model.core.quality import RESTATEMENTS
from infomart_assets.model.core.repeat_contacts import CUSTOMER_CONTACT_FACT
from infomart_assets.runtime.resource_names import read_merged_keys
from resources.control import SQL
from resources.control_tables import CTL_AUDIT_CHANGE, CTL_AUDIT_LOG, CTL_DS
from resources.lake import Snapshot
from resources.options import Options
from resources.transaction import Transaction
from resources.windows import Window

PRIMARY_MEASURES = (
    *("ENTERED", "OFFERED", "ACCEPTED", "ACCEPTED_THR", "ABANDONED", "ACCEPTED_TIME"),
    *("ENGAGE_TIME", "HOLD_TIME", "WRAP_TIME", "ACTIVE_TIME", "READY_TIME", "NOT_READY_TIME"),
)
_RESOURCE, _GROUP = "RESOURCE_KEY", "GROUP_KEY"
_HOUR = 3600


def record_restatements(
    options: Options,
    transaction: Transaction,
    hierarchy: Hierarchy,
    level: str,
    window: Window,
    rows: pl.DataFrame,
) -> None:
    """Logs changes to final values.

    Call it before `rows` replace `window` in the table of `level`.
    """
    table = hierarchy.tables[level]
    # Resolution is determined days after a period has become final.
    if table is not hierarchy.finest or CUSTOMER_CONTACT_FACT in hierarchy.inputs:
        return
    final_windows = [
        candidate
        for candidate in read_once_final_windows(transaction)
        if candidate.overlaps(window)
    ]
    if not final_windows:
        return
    seconds = options.get(SUB_HOUR_SECONDS) if level == "SUBHR" else _HOUR
    if level == "SUBHR" and transaction.get_state(LENGTHS_STATE).get(hierarchy.stage) != seconds:
        return  # The period length is changing, so there is no previous value to compare.
    period = pl.col(PERIOD_KEY)
    was_final = pl.any_horizontal(
        (period >= final.start) & (period + seconds <= final.end) for final in final_windows
    )
    rows = rows.filter(was_final)
    stored = transaction.scan(table, window).filter(was_final).collect()
    if stored.is_empty() and rows.is_empty():
        return
    if merged_keys := read_merged_keys(transaction):
        # Moving values between two merged resources of the same name is not a restatement.
        keys = pl.col(f"^(AGENT_)?{_RESOURCE}$").replace(merged_keys)
        stored, rows = stored.with_columns(keys), rows.with_columns(keys)
    changes = _compute_differences(hierarchy, stored, rows)
    if not changes.is_empty():
        search_window = window.expand_by(options.get(settings.MAX_CALL_DURATION))
        entries = changes.with_columns(
            AUDIT_KEY=transaction.audit_key,
            RESTATED_TS=int(time.time()),
            HIERARCHY=pl.lit(hierarchy.name),
            CAUSE=pl.lit(_describe_cause(transaction, search_window)),
        )
        transaction.append(RESTATEMENTS, entries)


def scan_named_restatements(snapshot: Snapshot) -> pl.LazyFrame:
    """Returns the log with the NAME of each entry's queue, agent or group, if it has one."""
    resources = snapshot.scan(RESOURCE).filter(pl.col(_RESOURCE) != NO_VALUE)
    by_group = pl.when(pl.col("HIERARCHY").str.ends_with("_GRP")).then("GROUP_NAME")
    return (
        snapshot.scan(RESTATEMENTS)
        .join(resources.select(_RESOURCE, "RESOURCE_NAME"), _RESOURCE, "left")
        .join(snapshot.scan(GROUP).select(_GROUP, "GROUP_NAME"), _GROUP, "left")
        .with_columns(NAME=pl.coalesce("RESOURCE_NAME", by_group))
    )


def read_restatements_since(snapshot: Snapshot, timestamp: int) -> pl.DataFrame:
    return (
        scan_named_restatements(snapshot)
        .filter(pl.col("RESTATED_TS") >= timestamp)
        .sort(RESTATEMENTS.key)
        .collect()
    )


def _compute_differences(
    hierarchy: Hierarchy, old: pl.DataFrame, new: pl.DataFrame
) -> pl.DataFrame:
    measures = [measure.name for measure in hierarchy.measures]
    entity_keys = [
        pl.coalesce(f"^(AGENT_)?{key}$", NO_VALUE).alias(key) for key in (_RESOURCE, _GROUP)
    ]
    join_keys = [PERIOD_KEY, _RESOURCE, _GROUP]
    old, new = (
        rows.with_columns(entity_keys)
        .group_by(join_keys)
        .agg(measure.roll_up_expression for measure in hierarchy.measures)
        for rows in (old, new)
    )
    before, after = (
        left.join(right, old.columns, "anti").unpivot(
            index=join_keys, variable_name="MEASURE", value_name=name
        )
        for left, right, name in ((old, new, "OLD_VALUE"), (new, old, "NEW_VALUE"))
    )
    is_primary = pl.col("MEASURE").is_in(PRIMARY_MEASURES)
    return (
        before.join(after, [*join_keys, "MEASURE"], "full", coalesce=True)
        .with_columns(pl.col("OLD_VALUE", "NEW_VALUE").fill_null(0))
        .filter(pl.col("OLD_VALUE") != pl.col("NEW_VALUE"))
        .sort(*join_keys, ~is_primary, pl.col("MEASURE").cast(pl.Enum(measures)))
        .filter(is_primary | pl.struct(join_keys).is_first_distinct())
    )


def _describe_cause(snapshot: Snapshot, window: Window) -> str:
    """Names the sources whose rows in `window` changed since the last commit with no
    pending work.
    """
    control = snapshot.lake.control
    change, audit, source = (SQL[table].c for table in (CTL_AUDIT_CHANGE, CTL_AUDIT_LOG, CTL_DS))
    query = sa.select(source.NAME).where(
        control.get_state(LAST_AT_REST) < change.COMMIT_NUMBER,
        change.COMMIT_NUMBER == audit.COMMIT_NUMBER,
        audit.DATA_SOURCE_KEY == source.DATA_SOURCE_KEY,
    )
    in_window = (window.end > change.START_TS) & (window.start < change.END_TS)
    for cause, condition in (
        ("late data", change.TABLE_NAME.like("GIDB%") & in_window),
        ("configuration", change.TABLE_NAME.like("GIDB_GC%")),
    ):
        if names := sorted(
            name for (name,) in control.fetch_rows(query.where(condition).distinct())
        ):
            return f"{cause} from {', '.join(names)}"
    return "rebuild"
