"""The stage that builds CUSTOMER_CONTACT_FACT.

A new contact stores a link to the previous one, and changes no earlier row. IS_REPEATED is set once
per local day, when that day's windows have ended, so a cycle does not rewrite the whole window.

Work comes from the change cursor and not from `SubjectArea.inputs`, since removals, imports,
masking and erasure change interactions outside the stage runner.
"""

from typing import TypedDict

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.option_effects import Effect
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.customers import with_attached_customers, with_customers
from infomart_assets.model.core.dimensions import INTERACTION_TYPE
from infomart_assets.model.core.expressions import rank_in_run
from infomart_assets.model.core.facts import INTERACTION_FACT, INTERACTION_RESOURCE_FACT, START_KEY
from infomart_assets.model.core.personal_data import ClassifiedColumn, Masker
from infomart_assets.model.core.repeat_contacts import (
    CUSTOMER_CONTACT_FACT,
    IGNORED_CUSTOMERS,
    REPEAT_CONTACTS,
    WINDOW_DAYS,
    find_customer_column,
)
from infomart_assets.runtime.applied_options import record_options
from infomart_assets.runtime.extents import get_past_extent
from infomart_assets.runtime.job_run import FORGET
from infomart_assets.runtime.purge import get_purge_cutoffs
from infomart_assets.transform.facts.repeat_links import link_contacts
from resources.control import SQL
from resources.control_tables import CTL_AUDIT_LOG
from resources.history import ChangeCursor
from resources.lake import Snapshot
from resources.lookup import is_in_pruned
from resources.options import Options
from resources.state import StateKey
from resources.table import Column, Table
from resources.transaction import Transaction
from resources.windows import (
    ALL_TIME,
    DAY,
    QUARTER_HOUR_SECONDS,
    Window,
    get_affected_windows,
    get_bounding_window,
)


class _Progress(TypedDict):
    commit: int
    """The position of the change cursor."""
    closed_until: int
    """The local midnight before which every contact's window has ended."""


PROGRESS_STATE = StateKey[_Progress | None]("repeat-contacts", None)
_ID, _CUSTOMER = "INTERACTION_ID", pl.col("CUSTOMER")
_ORDER_IN_SECOND = ("END_TS", "MEDIA_SERVER_IXN_GUID")
"""Unlike ids, these do not depend on the order of loading."""
_PREVIOUS_COLUMNS = ("PREVIOUS_INTERACTION_ID", "PREVIOUS_START_TS")


def has_unread_changes(mart: Mart) -> bool:
    """Returns whether interactions have changed since `enqueue_changes` last ran."""
    progress, snapshot = mart.control.get_state(PROGRESS_STATE), mart.lake.take_snapshot()
    return bool(progress and _read_changed_windows(mart.options, snapshot, progress["commit"]))


def enqueue_changes(options: Options, transaction: Transaction) -> None:
    """Enqueues the windows of changed interactions, and the days whose windows have ended."""
    progress = transaction.get_state(PROGRESS_STATE)
    if record_options(transaction, options, Effect.REPEAT_CONTACTS) or not progress:
        tables = (INTERACTION_FACT, CUSTOMER_CONTACT_FACT)
        windows = [file.start_window for table in tables for file in transaction.list_files(table)]
    elif not (windows := _read_changed_windows(options, transaction, progress["commit"])):
        return
    closed_until = _compute_closed_until(options, transaction)
    if progress and progress["closed_until"] != closed_until:
        days = Window(*sorted((progress["closed_until"], closed_until)))
        files = transaction.list_files(CUSTOMER_CONTACT_FACT, days)
        windows += [file.start_window.intersect(days) for file in files]
    if options.get(WINDOW_DAYS) or transaction.list_files(CUSTOMER_CONTACT_FACT):
        transaction.enqueue_work(REPEAT_CONTACTS, windows)
    transaction.set_state(
        PROGRESS_STATE, _Progress(commit=transaction.commit_number, closed_until=closed_until)
    )


def _read_changed_windows(options: Options, snapshot: Snapshot, position: int) -> list[Window]:
    cursor = ChangeCursor(snapshot, position)
    tables = [INTERACTION_FACT]
    if customer_column := find_customer_column(options):
        tables.append(customer_column[0])
    changes = cursor.read_windows(tables)
    # Erasing a number also matches the equal national number of another country.
    changes |= cursor.read_windows([CUSTOMER_CONTACT_FACT], SQL[CTL_AUDIT_LOG].c.JOB_NAME == FORGET)
    windows = [window for table_windows in changes.values() for window in table_windows]
    for window in changes.get(customer_column[0], []) if customer_column else []:
        starts = snapshot.scan(INTERACTION_RESOURCE_FACT, window).select("INTERACTION_SDT_KEY")
        windows += get_affected_windows(starts.unique().collect().to_series())
    return [window for window in windows if window.seconds > 0]


def _compute_closed_until(options: Options, snapshot: Snapshot) -> int:
    """The mart's time is the quarter-hour of its newest interaction that is not in the future."""
    extent = get_past_extent(snapshot, INTERACTION_FACT)
    if not extent or (limit := extent.end - 1 - options.get(WINDOW_DAYS) * DAY) < DAY:
        return 0
    return Calendar.from_options(options).align_to_periods(Window(limit, limit + 1), "DAY").start


def rebuild_window(mart: Mart, transaction: Transaction, window: Window, _: int) -> None:
    """Rebuilds the contacts in `window`, and the links of the same customers' other contacts."""
    options, table = mart.options, CUSTOMER_CONTACT_FACT
    purged_until = get_purge_cutoffs(transaction).get(INTERACTION_FACT.name, 0)
    window = _align_to_quarter_hours(window).intersect(Window(purged_until, ALL_TIME.end))
    if window.seconds <= 0:
        return
    stored = transaction.scan(table, window).collect()
    if not (repeat_seconds := options.get(WINDOW_DAYS) * DAY):
        transaction.delete(table, stored)
        return
    contacts = table.conform(
        _read_contacts(options, transaction, window)
        .with_columns(WINDOW_END_TS=pl.col("START_TS") + repeat_seconds)
        .join(stored.select(*table.key, *_PREVIOUS_COLUMNS), table.key, "left")
    )
    progress = transaction.get_state(PROGRESS_STATE)
    closed_until = progress["closed_until"] if progress else 0
    customers = pl.concat([stored["CUSTOMER"], contacts["CUSTOMER"]])
    related = _read_related_contacts(transaction, window, repeat_seconds, closed_until, customers)
    linked = link_contacts(
        pl.concat([contacts, related]), window, repeat_seconds, closed_until, purged_until
    )
    transaction.replace(table, pl.concat([stored, related]), linked)


def _align_to_quarter_hours(window: Window) -> Window:
    return Window(
        window.start - window.start % QUARTER_HOUR_SECONDS,
        window.end + -window.end % QUARTER_HOUR_SECONDS,
    )


def _read_related_contacts(
    snapshot: Snapshot, window: Window, repeat_seconds: int, closed_until: int, customers: pl.Series
) -> pl.DataFrame:
    """Returns the contacts near `window` of `customers`, and of customers deleted from `window`."""
    table = CUSTOMER_CONTACT_FACT
    before, after = window.expand_by(repeat_seconds).subtract(window)
    # A removal deletes rows itself, so their customers are known only from the remaining links.
    linked_rows = (
        snapshot.scan(table, before.intersect(Window(0, closed_until))).filter(IS_REPEATED=1),
        snapshot.scan(table, after).filter(window.contains_time("PREVIOUS_START_TS")),
    )
    linked_customers = pl.concat(rows.select(_CUSTOMER) for rows in linked_rows).collect()
    is_related = _CUSTOMER.is_in(pl.concat([customers, linked_customers.to_series()]).implode())
    return pl.concat(
        snapshot.scan(table, part).filter(is_related) for part in (before, after)
    ).collect()


def _read_contacts(options: Options, snapshot: Snapshot, window: Window) -> pl.DataFrame:
    """Returns the inbound interactions in `window` whose customer is identified."""
    inbound_types = snapshot.scan(INTERACTION_TYPE).filter(INTERACTION_TYPE_CODE="INBOUND")
    interactions = (
        snapshot.scan(INTERACTION_FACT, window)
        .join(inbound_types, "INTERACTION_TYPE_KEY", "semi")
        .select(
            *(_ID, "TENANT_KEY", START_KEY, "START_TS", "ANCHOR_ID", "ANCHOR_SDT_KEY"),
            *_ORDER_IN_SECOND,
            identifier="SOURCE_ADDRESS",
        )
        .collect()
    )
    is_address = True
    if customer_column := find_customer_column(options):
        table, column = customer_column
        interactions = _with_attached_identifiers(snapshot, interactions, table, column)
        is_address = isinstance(column, ClassifiedColumn) and column.mask is Masker.mask_column
    normalize = with_customers if is_address else with_attached_customers
    contacts = normalize(interactions, "identifier").drop_nulls("CUSTOMER")
    if ignored_values := options.get(IGNORED_CUSTOMERS):
        ignored = normalize(pl.DataFrame({"identifier": ignored_values}), "identifier")
        contacts = contacts.join(ignored, "CUSTOMER", "anti")
    # An attached id that is written as a phone number is normalised, and must be masked as one.
    is_normalized = _CUSTOMER != pl.col("identifier").str.strip_chars().str.to_lowercase()
    run = ("START_TS", "TENANT_KEY", "CUSTOMER")
    return contacts.sort(*run, *_ORDER_IN_SECOND).with_columns(
        IS_ADDRESS=is_normalized | is_address, ORDINAL_IN_SECOND=rank_in_run(*run)
    )


def _with_attached_identifiers(
    snapshot: Snapshot, interactions: pl.DataFrame, table: Table, column: Column
) -> pl.DataFrame:
    """Replaces `identifier` with the value of `column` for each interaction's anchor."""
    value = pl.col(column.name)
    attached = (
        snapshot.scan(table, get_bounding_window(interactions["ANCHOR_SDT_KEY"]))
        .filter(is_in_pruned(pl.col(table.key[0]), interactions["ANCHOR_ID"]))
        .filter(value.ne_missing(column.default))
        .select(ANCHOR_ID=table.key[0], identifier=value)
    )
    return interactions.drop("identifier").join(attached.collect(), "ANCHOR_ID", "left")
