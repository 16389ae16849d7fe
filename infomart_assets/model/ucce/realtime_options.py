"""The options of the real-time tables and Live Data."""

from zoneinfo import ZoneInfo

from resources.options import Option, make_integer_parser, parse_time_zone


def _parse_optional_zone(value: str) -> ZoneInfo | None:
    return parse_time_zone(value) if value else None


REFRESH = Option(
    "real-time",
    "refresh-interval",
    "15",
    make_integer_parser(1, 3600),
    "Seconds between two writes of the real-time tables.",
)
STUCK_AFTER = Option(
    "real-time",
    "stuck-call-timeout",
    "14400",
    make_integer_parser(600, 12 * 3600),
    "Seconds without news after which an open call is no longer shown as going on.",
)
HEARTBEAT_TIMEOUT = Option(
    "real-time",
    "heartbeat-timeout",
    "360",
    make_integer_parser(5, 3600),
    "The most seconds without an event or heartbeat before an IDB's live figures are stale.",
)
SOURCE_ZONE = Option(
    "real-time-zones",
    "*",
    "",
    _parse_optional_zone,
    "The time zone of the source of this name, at whose midnight its Today values clear.",
)
OPTIONS = (REFRESH, STUCK_AFTER, HEARTBEAT_TIMEOUT, SOURCE_ZONE)
