"""The stage names and state keys of the iWD jobs."""

from resources.state import StateKey

LOADING, AGGREGATING = "iwd-load-intraday", "iwd-aggregate-intraday"

IN_USE = StateKey("iwd/in-use", False)
"""Whether the mart has task events or an Interaction Server."""
INITIALIZED_CALENDAR = StateKey[dict[str, str]]("iwd/calendar", {})
"""The calendar options that Initialize last ran with."""
LOADED_UNTIL = StateKey("iwd/loaded-until", 0)
"""The exclusive end of the time that the facts cover."""
SERVERS = StateKey[dict[str, dict[str, str]]]("iwd/servers", {})
"""The database URLs of each Interaction Server, by server name and then by database role."""
