"""The record of how far each table has been purged."""

from resources.state import StateKey

PURGED_STATE = StateKey[dict[str, int]]("purged-before", {})
"""By table name, the timestamp before which rows have been purged."""
