"""Declares, for every option, which stored data depends on it.

A stage rebuilds its history when the options with its effect change: see `applied_options`.
"""

import hashlib
import json
from enum import Flag, auto
from typing import Any

from resources.options import Option, Options


class Effect(Flag):
    NONE = 0
    """No stored figure depends on the option, or it is applied when a figure is read."""
    CONFIGURATION = auto()
    AGENT_ACTIVITY = auto()
    INTERACTIONS = auto()
    CONTACT_ATTEMPTS = auto()
    REPEAT_CONTACTS = auto()
    AGGREGATES = auto()
    INTERVALS = auto()
    EXTRACTION = auto()
    """It is applied as source rows are read, so it is handled by the reader of that source."""
    CALENDAR = auto()
    """Stored period keys depend on it, so a change is refused once the calendar has rows."""

    FACTS = CONFIGURATION | AGENT_ACTIVITY | INTERACTIONS | CONTACT_ATTEMPTS
    REBUILT = FACTS | REPEAT_CONTACTS | AGGREGATES | INTERVALS


_CALENDAR_OPTIONS = "date-time-tz date-time-start-year fiscal-year-start fiscal-year-week-pattern"
_ALL_NAMES = "*"
_DECLARATIONS: tuple[tuple[Effect, str, str], ...] = (
    # The effect, the sections as declared, and the option names as declared.
    (Effect.FACTS, "idb-codes", _ALL_NAMES),
    (Effect.FACTS, "gim-etl", "max-call-duration"),
    (
        Effect.AGENT_ACTIVITY,
        "gim-etl",
        """sm-resource-state-priority max-state-duration max-session-duration-in-hours
        max-login-inactivity-in-days
        factor-dnd-into-sm-resource-states factor-dnd-into-sm-resource-states-mm""",
    ),
    (
        Effect.INTERACTIONS,
        "gim-etl",
        """introduced-transfer-threshold user-event-data-timeout link-msf-userdata-voice
        link-msf-userdata-mm online-media days-to-keep-active-facts
        max-thread-duration-after-inactive-in-days extract-data-stuck-threshold
        merge-failed-is-link-timeout unmonitored-sites""",
    ),
    (
        Effect.INTERACTIONS,
        """gim-etl-media-* gim-etl-queue-* gim-etl-populate gim-transformation
        user-data-fact-* user-data-dimension-*""",
        _ALL_NAMES,
    ),
    (Effect.INTERACTIONS | Effect.CONTACT_ATTEMPTS, "error-policy", _ALL_NAMES),
    (Effect.CONTACT_ATTEMPTS, "gim-etl-outbound", _ALL_NAMES),
    (Effect.REPEAT_CONTACTS, "repeat-contacts", _ALL_NAMES),
    (
        Effect.AGGREGATES,
        """agg-feature agg-gim-thld-AGENT-IXN agg-gim-thld-ID-IXN agg-gim-thld-QUEUE-IXN
        agg-gim-thld-QUEUE-ABN agg-gim-thld-QUEUE-ACC agg-populate-disable agg-time-zone-*
        agg-measure-* agg-hierarchy-* agg-user-data""",
        _ALL_NAMES,
    ),
    (Effect.AGGREGATES, "agg", "sub-hour-interval"),
    (Effect.AGGREGATES, "date-time-*", "date-time-table-name"),
    (Effect.CALENDAR, "date-time date-time-*", _CALENDAR_OPTIONS),
    (
        Effect.CONFIGURATION | Effect.AGGREGATES,
        "date-time date-time-*",
        "simple-week-numbering first-day-of-week min-days-in-first-week",
    ),
    (Effect.NONE, "ucce", "interval-tables"),
    (Effect.INTERVALS, "ucce ucce-call-type-* ucce-skill-group-*", _ALL_NAMES),
    (Effect.EXTRACTION, "infomart", "masked-caller-digits"),
    (Effect.EXTRACTION, "gim-etl", "ha-switch-delay"),
    (
        Effect.EXTRACTION,
        "iwd",
        """configuration-file objects-table mappings-table interactions-table event-log-table
        agent-party-type""",
    ),
    (Effect.EXTRACTION, "iwd-columns iwd-events iwd-queues kafka-* stream-fact-*", _ALL_NAMES),
    (
        Effect.NONE,
        "infomart",
        """database lake broker backfill-days-per-run publish-url superseded-file-grace
        days-to-keep-dagster-runs ui-is-guarded""",
    ),
    (Effect.NONE, "date-time date-time-*", "date-time-min-days-ahead"),
    (
        Effect.NONE,
        "gim-etl",
        """extract-chunk-rows merge-chunk-size delayed-data-threshold days-to-keep-gim-facts
        days-to-keep-cfg-facts days-to-keep-gidb-facts days-to-keep-discards-and-job-history
        agg-jdbc-url default-schema""",
    ),
    (
        Effect.NONE,
        "agg",
        """chunk-rows writer-schedule realtime-offset zone-offset deadlock-threshold level-of-log
        default-tz-offsets agg-level-day-delay agg-level-week-delay agg-level-month-delay
        agg-level-quarter-delay agg-level-year-delay""",
    ),
    (
        Effect.NONE,
        "iwd",
        "detailsExpirationDays aggregation15minExpirationDays prune-enabled disabled-statistics",
    ),
    (
        Effect.NONE,
        """access schedule alerts gim-export agg-purge real-time real-time-zones iwd-schedule
        reports report-schedule-* opening-hours opening-hours-* targets targets-*
        alert-* channel-*""",
        _ALL_NAMES,
    ),
)
_EFFECTS = {
    (section, name): effect
    for effect, sections, names in _DECLARATIONS
    for section in sections.split()
    for name in names.split()
}


def find_effect(option: Option[Any]) -> Effect | None:
    """Returns None for an option that `_DECLARATIONS` lacks, which a test forbids."""
    return _EFFECTS.get((option.section, option.name), _EFFECTS.get((option.section, _ALL_NAMES)))


def compute_fingerprint(options: Options, effect: Effect) -> str:
    """Returns a digest of the configured options that have `effect` and are not at a default."""
    values = {}
    for section, configured_values in options.configured.items():
        for name, value in configured_values.items():
            option = options.find(section, name)
            # In a family of options, the default value overrides that of a wider scope.
            is_default = str(option) == f"{section}.{name}" and value == option.default
            if effect in (find_effect(option) or Effect.NONE) and not is_default:
                values[f"{section}.{name}"] = value
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
