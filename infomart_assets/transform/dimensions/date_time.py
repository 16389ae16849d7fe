"""Extends every calendar table to cover the time range of the facts."""

from collections.abc import Sequence

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import settings
from infomart_assets.model.core.calendar import (
    CALENDAR_SETTINGS_STATE,
    KEY,
    SiteCalendar,
    find_changed_calendars,
    get_calendar_settings,
    list_calendars,
)
from infomart_assets.model.core.facts import OPEN_END_TS
from resources.state import StateKey
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import DAY, QUARTER_HOUR_SECONDS, Window, merge_windows

_DAYS_STATE = StateKey[Sequence[Sequence[int]]]("days-with-facts", [])
YEARS_STATE = StateKey[dict[str, list[int]]]("calendar-years", {})


def extend_calendars(mart: Mart, transaction: Transaction, *windows: Window) -> None:
    """Adds to each calendar the complete years of `windows` and of all earlier calls.

    Years between the windows are omitted, so one outlier date costs little. Without `windows`, this
    fills a newly configured calendar, and rebuilds one whose week options have changed.
    """
    stored_windows = [Window(*days) for days in transaction.get_state(_DAYS_STATE)]
    days = (
        Window(window.start // DAY * DAY, -(-window.end // DAY) * DAY)
        for window in windows
        if window.seconds
    )
    required_windows = merge_windows([*stored_windows, *days], gap=300 * DAY)
    if not required_windows:
        return
    if required_windows != stored_windows:
        transaction.set_state(_DAYS_STATE, required_windows)
    built_with = transaction.get_state(CALENDAR_SETTINGS_STATE)
    for site in find_changed_calendars(mart.options, built_with):
        clear_calendar(transaction, site.table)
    stored_years = transaction.get_state(YEARS_STATE)
    current_years = {
        calendar.table.name: _append_years(
            mart, transaction, calendar, required_windows, stored_years.get(calendar.table.name, [])
        )
        for calendar in list_calendars(mart.options)
    }
    if stored_years | current_years != stored_years:
        transaction.set_state(YEARS_STATE, stored_years | current_years)
        current_settings = {
            site.table.name: get_calendar_settings(mart.options, site.section)
            for site in list_calendars(mart.options)
        }
        transaction.set_state(CALENDAR_SETTINGS_STATE, built_with | current_settings)


def clear_calendar(transaction: Transaction, table: Table) -> None:
    """Deletes the rows of a calendar, which `extend_calendars` then builds again."""
    transaction.delete(table, transaction.scan(table).select(table.key).collect())
    transaction.set_state(YEARS_STATE, transaction.get_state(YEARS_STATE) | {table.name: []})


def _append_years(
    mart: Mart,
    transaction: Transaction,
    site: SiteCalendar,
    required_windows: list[Window],
    stored_years: list[int],
) -> list[int]:
    section, table, calendar = site
    lookahead_seconds = mart.options.get(settings.DAYS_AHEAD, section) * DAY
    # A week or a fiscal year can begin in the year before its facts.
    padded_windows = (
        Window(window.start - calendar.margin_seconds, window.end + lookahead_seconds)
        for window in required_windows
    )
    years = {year for window in padded_windows for year in calendar.list_years(window)}
    for year in sorted(years.difference(stored_years)):
        rows = calendar.build_rows(calendar.get_year_window(year))
        transaction.append(table, rows.filter(pl.col(KEY) != OPEN_END_TS))
    if not stored_years:
        transaction.append(
            table, calendar.build_rows(Window(OPEN_END_TS, OPEN_END_TS + QUARTER_HOUR_SECONDS))
        )
    return sorted(years.union(stored_years))
