"""Time limits that extraction, the transforms and finality share."""

from resources.windows import DAY

MAX_CORRECTION_SHIFT = 2 * DAY
"""How far a corrected record in a file can move its call in time."""

TIMESTAMP_TOLERANCE = 1
"""Times are truncated to seconds, so the two rows of one event can differ by a second."""

MAX_WRAP_UP_SECONDS = 7 * DAY
