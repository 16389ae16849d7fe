"""The time windows of the suffixes To5, Half and Today."""

from datetime import datetime
from zoneinfo import ZoneInfo

from infomart_assets.model.ucce.periods import HALF_HOUR, Intervals
from resources.windows import Window, get_days_window

TO_5, HALF, TODAY = SUFFIXES = ("To5", "Half", "Today")
SLIDE_SECONDS = 10
RETENTION_SECONDS = 300 + 2 * SLIDE_SECONDS
"""How long an ended call stays in memory: until it leaves the To5 sliding window."""


def get_period_windows(now: int, zone: ZoneInfo) -> dict[str, Window]:
    """Returns the window of each suffix. Each includes `now`."""
    today = datetime.fromtimestamp(now, zone).date()
    midnight = get_days_window(today, today, zone).start
    starts = (
        now // SLIDE_SECONDS * SLIDE_SECONDS - 300,
        Intervals(HALF_HOUR, zone).get_start(now),
        midnight,
    )
    return {suffix: Window(start, now + 1) for suffix, start in zip(SUFFIXES, starts, strict=True)}
