"""The stage that rebuilds dimensions and memberships when the configuration changes."""

from functools import cache

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import gidb
from infomart_assets.model.core.agent_activity import (
    AGENT_ACTIVITY,
    IXN_RESOURCE_STATE_FACT,
    SM_RES_STATE_FACT,
)
from infomart_assets.model.core.configured_dimensions import BY_DBID
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.facts import (
    INTERACTION_RESOURCE_FACT,
    INTERACTIONS,
    MEDIATION_SEGMENT_FACT,
    OPEN_END_TS,
    START_KEY,
)
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.outbound import (
    CONTACT_ATTEMPT_FACT,
    CONTACT_ATTEMPTS,
    GC_FIELD,
    get_record_fields,
)
from infomart_assets.runtime.invalidation import request_aggregation
from infomart_assets.transform.dimensions import configuration, date_time
from infomart_assets.transform.facts import membership
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_affected_windows

_GROUP_DEPENDENTS = (
    (INTERACTIONS, INTERACTION_RESOURCE_FACT),
    (INTERACTIONS, MEDIATION_SEGMENT_FACT),
    (AGENT_ACTIVITY, SM_RES_STATE_FACT),
    (AGENT_ACTIVITY, gidb.G_AGENT_STATE_RC),
    (CONTACT_ATTEMPTS, CONTACT_ATTEMPT_FACT),
)
"""The stages whose facts reference resource groups, each with a table giving their extent."""
_RESOURCE_FACTS = (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT, IXN_RESOURCE_STATE_FACT)


def rebuild_configuration(mart: Mart, transaction: Transaction, _: Window, since: int) -> None:
    @cache
    def is_changed(table: Table) -> bool:
        return not since or any(file.audit_key >= since for file in transaction.list_files(table))

    def has_changes(*tables: Table) -> bool:
        return any(map(is_changed, tables))

    codes = Codes.from_options(mart.options)
    # A resource that is added below has no facts yet, so its memberships require no rebuild.
    existing_keys = transaction.scan(RESOURCE).select(RESOURCE.key).collect()
    for dimension, source in BY_DBID.items():
        if has_changes(source):
            configuration.store_objects(transaction, dimension)
    if has_changes(gidb.GC_AGENT, gidb.GC_ENDPOINT, gidb.GC_SWITCH):
        _enqueue_type_changes(mart, transaction, configuration.store_resources(transaction, codes))
    if has_changes(gidb.GC_GROUP, gidb.GCX_GROUP_AGENT, gidb.GCX_GROUP_ENDPOINT):
        _enqueue_group_changes(transaction, configuration.store_groups(transaction, existing_keys))
    for kind in membership.MEMBERSHIPS:
        if has_changes(BY_DBID[kind.dimension], *kind.links):
            written = membership.store_memberships(transaction, codes, kind)
            times = pl.concat([written["START_TS"], written["END_TS"]])
            date_time.extend_calendars(
                mart, transaction, *get_affected_windows(times.filter(times < OPEN_END_TS))
            )
    membership.store_violations(transaction)
    if since and has_changes(GC_FIELD) and get_record_fields(mart.options):
        # Values that arrived before their field's name could not be mapped to a column.
        attempts = transaction.get_extent(CONTACT_ATTEMPT_FACT)
        transaction.enqueue_work(
            CONTACT_ATTEMPTS, [attempts.expand_by(QUARTER_HOUR_SECONDS)] if attempts else []
        )


def _enqueue_group_changes(transaction: Transaction, start_timestamp: int | None) -> None:
    """Enqueues a rebuild of facts from `start_timestamp`, the first change of any groups."""
    for stage, table in _GROUP_DEPENDENTS:
        if start_timestamp is not None and (facts := transaction.get_extent(table)):
            transaction.enqueue_work(
                stage, facts.expand_by(QUARTER_HOUR_SECONDS).subtract(Window(0, start_timestamp))
            )


def _enqueue_type_changes(mart: Mart, transaction: Transaction, retyped_keys: pl.Series) -> None:
    """Enqueues aggregation of retyped resources, since aggregates filter by resource type."""
    if retyped_keys.is_empty():
        return
    is_retyped = pl.col("RESOURCE_KEY").is_in(retyped_keys.implode())
    time_keys = pl.concat(
        transaction.scan(table).filter(is_retyped).select(slot=column)
        for table in _RESOURCE_FACTS
        for column in (START_KEY, "END_DATE_TIME_KEY", "MEDIATION_START_DATE_TIME_KEY")
        if column in table.schema
    )
    quarter_hours = time_keys.filter(pl.col("slot") < OPEN_END_TS).unique().collect().to_series()
    request_aggregation(
        mart.options, transaction, _RESOURCE_FACTS, get_affected_windows(quarter_hours)
    )
