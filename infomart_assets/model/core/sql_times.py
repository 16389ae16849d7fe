"""SQL for time zone conversions that DuckDB and PostgreSQL evaluate alike."""

from zoneinfo import ZoneInfo

_EQUIVALENT_ZONES = {
    "CET": "Europe/Brussels",
    "MET": "Europe/Brussels",
    "EET": "Europe/Athens",
    "WET": "Europe/Lisbon",
}
"""PostgreSQL parses these IANA names as abbreviations, which have no daylight saving time."""


def format_at_time_zone(zone: ZoneInfo) -> str:
    return f"AT TIME ZONE '{_EQUIVALENT_ZONES.get(zone.key, zone.key)}'"


def format_local_timestamp(epoch_seconds: str, zone: ZoneInfo) -> str:
    return f"(to_timestamp({epoch_seconds}) {format_at_time_zone(zone)})"


def format_utc_timestamp(epoch_seconds: str) -> str:
    return f"(TIMESTAMP '1970-01-01' + ({epoch_seconds}) * INTERVAL '1 second')"
