"""Enqueues the transform and aggregation work that depends on changed rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import polars as pl

from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies
from infomart_assets.model.catalog.transform_stages import (
    CALL_DETAILS,
    UNTIMED_WINDOW,
    get_dependent_stages,
)
from infomart_assets.model.core import settings
from infomart_assets.model.core.facts import INTERACTIONS
from infomart_assets.model.core.outbound import CONTACT_ATTEMPT_FACT
from infomart_assets.runtime.fact_periods import get_change_windows
from resources.options import Options
from resources.table import Table
from resources.transaction import Change, Transaction
from resources.windows import Window, get_affected_windows


def request_transform(transaction: Transaction, table: Table, change: Change) -> None:
    """Enqueues the rows written to `table` for every transform stage that reads it."""
    if change.written.is_empty():
        return
    windows = get_affected_windows(change.written[table.time]) if table.time else [UNTIMED_WINDOW]
    for stage in get_dependent_stages(table) | ({INTERACTIONS} if table in CALL_DETAILS else set()):
        transaction.enqueue_work(stage, windows, since=transaction.audit_key)


def request_dependent_stages(transaction: Transaction) -> None:
    """Enqueues the windows of written and deleted facts for the stages that read those facts."""
    for table, windows in transaction.changed_windows.items():
        for stage in () if table.is_raw_input else get_dependent_stages(table):
            transaction.enqueue_work(stage, windows)


@contextmanager
def aggregate_changes(options: Options, transaction: Transaction) -> Iterator[None]:
    """On exit, enqueues the aggregation of the fact rows that `transaction` changed.

    A changed dimension enqueues nothing: its rows have no period, and most changes add a member.
    """
    facts = {
        table.name: table
        for hierarchy in list_enabled_hierarchies(options)
        for table in hierarchy.inputs
        if table.time
    }
    tracked = transaction.track_changes(name for name, table in facts.items() if table.end)
    yield
    changed = [table for table in transaction.changed_windows if table.name in facts]
    start_windows = [window for table in changed for window in transaction.changed_windows[table]]
    request_aggregation(
        options, transaction, (table for table in changed if not table.end), start_windows
    )
    # The duration of a fact with an `end` is spread over periods. If only its end has moved, the
    # periods before that are unchanged.
    for table in (table for table in changed if table.end):
        removed, written = (
            pl.concat((rows.select(table.data_columns) for rows in frames), how="vertical_relaxed")
            for frames in zip(*tracked[table.name], strict=True)
        )
        windows = get_change_windows(table, Change(removed, written))
        request_aggregation(options, transaction, [table], windows)


def request_aggregation(
    options: Options,
    transaction: Transaction,
    changed: Iterable[Table],
    windows: list[Window],
    only: set[str] | None = None,
) -> None:
    """Enqueues `windows` for every hierarchy that reads one of the `changed` facts.

    `only` names the columns that changed, if the rows are otherwise the same.
    """
    names = {table.name for table in changed}
    # A contact attempt and its call are in periods that may differ.
    padded_windows = [
        window.expand_by(options.get(settings.MAX_CALL_DURATION)) for window in windows
    ]
    for hierarchy in list_enabled_hierarchies(options):
        if names.isdisjoint(table.name for table in hierarchy.inputs):
            continue
        if only is not None and only.isdisjoint(hierarchy.column_names):
            continue
        if CONTACT_ATTEMPT_FACT not in hierarchy.inputs:
            transaction.enqueue_work(hierarchy.stage, windows)
        elif padded_windows and (
            CONTACT_ATTEMPT_FACT.name in names
            or transaction.list_files(
                CONTACT_ATTEMPT_FACT, Window(min(padded_windows).start, max(padded_windows).end)
            )
        ):
            transaction.enqueue_work(hierarchy.stage, padded_windows)
