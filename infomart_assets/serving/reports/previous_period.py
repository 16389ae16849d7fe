"""The period before a report's range, for comparison."""

from dataclasses import replace
from datetime import date, timedelta

from infomart_assets.model.reports.filters import Filters

_ONE_DAY = timedelta(days=1)


def shift_to_previous_period(filters: Filters) -> Filters:
    """Returns `filters` for as many days just before; for whole months, for as many months."""
    first, last = filters.first, filters.last
    assert first and last
    previous_first = first - (last - first) - _ONE_DAY
    if first.day == 1 and (last + _ONE_DAY).day == 1:
        month_count = (last.year - first.year) * 12 + last.month - first.month + 1
        year, month_index = divmod(first.year * 12 + first.month - 1 - month_count, 12)
        previous_first = date(year, month_index + 1, 1)
    return replace(filters, first=previous_first, last=first - _ONE_DAY)


def get_previous_column(name: str) -> str:
    """Returns the name of the column with the previous period's value of column `name`."""
    return f"previous_{name}"
