"""The options of infomart.toml, under the vendors' section and option names."""

from resources.options import Option, make_integer_parser, parse_boolean, parse_time_zone

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def _parse_redis_url(value: str) -> str:
    if value and not value.startswith(("redis://", "rediss://")):
        raise ValueError("expected a URL such as redis://host:6379/0.")
    return value


def find_weekday(name: str) -> int | None:
    """Returns 0 for Monday to 6 for Sunday. `name` may be abbreviated to two or more letters."""
    matches = (index for index, day in enumerate(_WEEKDAYS) if day.startswith(name.lower()))
    return next(matches, None) if len(name) >= 2 else None


def _parse_first_day(value: str) -> int:
    if (weekday := find_weekday(value.strip())) is not None:
        return (weekday + 1) % 7 + 1
    if value.strip() not in map(str, range(1, 8)):
        raise ValueError("expected a day such as monday, or a number from 1 (Sunday) to 7.")
    return int(value)


DATABASE = Option(
    "infomart",
    "database",
    "",
    str,
    "The control database's URL, as `init` set it. Empty for SQLite in the home directory.",
)
LAKE = Option(
    "infomart",
    "lake",
    "lake",
    str,
    "The lake's directory, from the home directory, or its s3://bucket/prefix, as `init` set it.",
)
BROKER = Option(
    "infomart",
    "broker",
    "",
    _parse_redis_url,
    "The URL of a Redis through which Dagster hands its runs to `infomart worker`.",
    is_secret=True,
)
DAYS_PER_RUN = Option(
    "infomart",
    "backfill-days-per-run",
    "0",
    make_integer_parser(0, 3660),
    "A backfill is cut into runs of so many days. 0 means 7 with a broker, and else one run.",
)
PUBLISH_URL = Option(
    "infomart",
    "publish-url",
    "",
    str,
    "The SQLAlchemy or JDBC URL of a further database that every cycle copies its tables to.",
)
SUPERSEDED_FILE_GRACE = Option(
    "infomart",
    "superseded-file-grace",
    "3600",
    make_integer_parser(),
    "Seconds that a replaced file is kept for queries that had begun before.",
)

TIME_ZONE = Option("date-time", "date-time-tz", "UTC", parse_time_zone, "The calendar's IANA zone.")
START_YEAR = Option(
    "date-time",
    "date-time-start-year",
    "1990",
    make_integer_parser(1971, 2036),
    "The year that the RUNNING_ numbers count from.",
)
SIMPLE_WEEKS = Option(
    "date-time",
    "simple-week-numbering",
    "true",
    parse_boolean,
    "Cut weeks at New Year. For ISO 8601 weeks set this and the next two to false, 2 and 4.",
)
FIRST_DAY_OF_WEEK = Option(
    "date-time",
    "first-day-of-week",
    "1",
    _parse_first_day,
    "A day's name, or its number: 1 is Sunday, 2 Monday.",
)
MIN_DAYS_IN_FIRST_WEEK = Option(
    "date-time",
    "min-days-in-first-week",
    "1",
    make_integer_parser(1, 7),
    "The days of a new year that a whole week needs in order to be its first.",
)
ISO_WEEKS = {SIMPLE_WEEKS: "false", FIRST_DAY_OF_WEEK: "2", MIN_DAYS_IN_FIRST_WEEK: "4"}
"""The options that define weeks, with their values for ISO 8601."""
DAYS_AHEAD = Option(
    "date-time",
    "date-time-min-days-ahead",
    "183",
    make_integer_parser(1, 3660),
    "DATE_TIME holds whole years, reaching at least this far past the newest fact.",
)

DEFAULT_SCHEMA = Option(
    "gim-etl",
    "default-schema",
    "",
    str,
    "The schema that `source add` records for an IDB if neither --schema nor its URL names one.",
)
EXTRACT_CHUNK_ROWS = Option(
    "gim-etl",
    "extract-chunk-rows",
    "250000",
    make_integer_parser(1),
    "The most rows read from a source table at once.",
)
TRANSFORM_CHUNK_CALLS = Option(
    "gim-etl",
    "merge-chunk-size",
    "120000",
    make_integer_parser(1),
    "About how many calls are transformed at once.",
)
MAX_CALL_DURATION = Option(
    "gim-etl",
    "max-call-duration",
    "3600",
    make_integer_parser(),
    "Seconds around a call in which its related rows are sought. A longer call is kept whole.",
)
INTRODUCED_TRANSFER_THRESHOLD = Option(
    "gim-etl",
    "introduced-transfer-threshold",
    "0",
    make_integer_parser(),
    "A conference whose initiator leaves within so many seconds counts as a transfer.",
)
ETL_FREQUENCY = Option(
    "schedule",
    "etl-frequency",
    "1",
    make_integer_parser(1, 60),
    "Minutes between the starts of cycles.",
)

OPTIONS = tuple(value for value in list(globals().values()) if isinstance(value, Option))
