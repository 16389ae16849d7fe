"""How far back each level is stored and can be derived, and the rules that purge it."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import NamedTuple

from infomart_assets.model.aggregates.declaration import LEVELS, Hierarchy
from infomart_assets.model.aggregates.options import RETENTION, RetentionPeriod
from infomart_assets.model.core.calendar import Calendar, list_calendars
from resources.errors import MartError
from resources.options import Options
from resources.windows import ALL_TIME, DAY, Window, get_days_window

LEVEL_NAMES = {
    name: level.name for level in LEVELS.values() for name in (level.agr_set_name, level.name)
}
_MAX_PERIOD_DAYS = {"DAY": 2, "WEEK": 8, "MONTH": 43, "QUARTER": 99, "YEAR": 372}


class RetentionBounds(NamedTuple):
    stored_from: int
    derivable_from: int
    """Derivable from the facts, or from the stored or derivable rows of the level below."""


def get_calendar(options: Options, hierarchy: Hierarchy) -> Calendar:
    return next(
        entry.calendar
        for entry in list_calendars(options)
        if entry.table.name == hierarchy.calendar.name
    )


def compute_retention_bounds(
    hierarchy: Hierarchy, calendar: Calendar, purged: Mapping[str, int]
) -> dict[str, RetentionBounds]:
    bounds: dict[str, RetentionBounds] = {}
    for level in LEVELS.values():
        if level.built_from:
            complete_from = min(bounds[level.built_from])
        else:
            complete_from = max(purged.get(table.name, 0) for table in hierarchy.inputs)
        table = hierarchy.tables.get(level.name)
        bounds[level.name] = RetentionBounds(
            purged.get(table.name, 0) if table else ALL_TIME.end,
            complete_from
            and calendar.align_to_periods(
                Window(complete_from - 1, complete_from), level.period
            ).end,
        )
    return bounds


def get_retention_rules(
    options: Options, hierarchies: Iterable[Hierarchy]
) -> dict[tuple[Hierarchy, str], RetentionPeriod | date]:
    """Returns the retention of each level that has a rule. A hierarchy's rule overrides ALL."""
    by_stage = {hierarchy.stage: hierarchy for hierarchy in hierarchies}
    configured = {}
    for name in options.configured.get(RETENTION.section, {}):
        stage, _, level = name.upper().rpartition("-")
        if stage not in (*by_stage, "ALL") or level not in LEVEL_NAMES:
            raise MartError(
                f"{RETENTION.section}.{name}: the name must be HIERARCHY-LEVEL, with ALL or one of"
                f" {', '.join(by_stage)},"
                " and one of"
                f" {', '.join(definition.agr_set_name for definition in LEVELS.values())}."
            )
        configured[stage, LEVEL_NAMES[level]] = options.get(RETENTION, name=name)
    return {
        (hierarchy, level): rule
        for stage, hierarchy in by_stage.items()
        for level in hierarchy.tables
        if (rule := configured.get((stage, level), configured.get(("ALL", level))))
    }


def compute_cutoff(
    calendar: Calendar, level: str, retention: RetentionPeriod | date, now: int
) -> int:
    """Returns the first time to retain in `level`, aligned to the levels built from it."""
    if isinstance(retention, date):
        cutoff = min(now, get_days_window(retention, retention, calendar.zone).start)
    else:
        past = Window(
            max(400 * DAY, now - (retention.number + 1) * _MAX_PERIOD_DAYS[retention.period] * DAY),
            now,
        )
        starts = calendar.get_periods(past)[f"DATE_TIME_{retention.period}_KEY"].unique().sort()
        cutoff = starts.tail(retention.number + 1)[0]
    periods = (
        definition.period
        for definition in LEVELS.values()
        if level in (definition.name, definition.built_from)
    )
    return min(
        calendar.align_to_periods(Window(cutoff, cutoff + 1), period).start for period in periods
    )
