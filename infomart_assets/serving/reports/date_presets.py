"""The named date ranges that a report's page offers."""

from datetime import date, timedelta

from infomart_assets.model.core.calendar import Calendar
from resources.windows import get_days_window


def build_date_presets(calendar: Calendar, today: date) -> dict[str, tuple[date, date]]:
    """Returns each preset's first and last day. A current period ends with `today`."""

    def get_period_start(day: date, period: str) -> date:
        window = calendar.align_to_periods(get_days_window(day, day, calendar.zone), period.upper())
        return window.list_local_days(calendar.zone)[0]

    yesterday = today - timedelta(days=1)
    presets = {"Today": (today, today), "Yesterday": (yesterday, yesterday)}
    for period in ("week", "month", "year"):
        start = get_period_start(today, period)
        previous_end = start - timedelta(days=1)
        presets[f"This {period}"] = start, today
        presets[f"Last {period}"] = get_period_start(previous_end, period), previous_end
    return presets
