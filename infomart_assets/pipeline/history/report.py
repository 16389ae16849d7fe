"""The lines that `infomart import-history` prints."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby

from infomart_assets.aggregate.raa.pending_work import format_window
from infomart_assets.model.aggregates.declaration import PERIOD_KEY, SET_KEY
from infomart_assets.model.aggregates.keys import USER_DATA_KEYS
from infomart_assets.model.aggregates.lookups import TIME_RANGE
from infomart_assets.model.core.dimensions import MEDIA_TYPE
from infomart_assets.model.core.imported_history import ImportedHistory, get_retained_window
from infomart_assets.model.core.multimedia import ONLINE_MEDIA
from infomart_assets.pipeline.history.comparison import (
    LevelComparison,
    compare_aggregates,
    compare_facts,
)
from infomart_assets.pipeline.history.legacy_mart import ROW_COUNT
from infomart_assets.pipeline.history.survey import Survey
from resources.errors import MartError
from resources.table import CREATE_AUDIT_KEY, UPDATE_AUDIT_KEY
from resources.windows import Window

_UNLISTED_COLUMNS = (CREATE_AUDIT_KEY, UPDATE_AUDIT_KEY, *USER_DATA_KEYS)
_MAX_LISTED_DIFFERENCES = 5


def iter_notes(survey: Survey) -> Iterator[str]:
    """Yields what the import leaves out."""
    legacy = survey.legacy
    if names := legacy.list_unread_tables():
        yield f"Tables not imported: {', '.join(names)}."
    used_columns = {
        table: [*table.schema]
        for table in (
            *survey.dimensions,
            *survey.memberships,
            *(facts.table for facts in survey.facts.values()),
        )
    } | {
        entry.hierarchy.levels[next(iter(entry.totals))]: [
            *entry.key_names,
            *(measure.name for measure in entry.measures),
            PERIOD_KEY,
            SET_KEY,
        ]
        for entry in survey.aggregates
    }
    for table, used in used_columns.items():
        old_names = legacy.get_table(table).c.keys()
        if names := [name for name in old_names if name not in (*used, *_UNLISTED_COLUMNS)]:
            yield f"Columns of {table.name} not imported: {', '.join(names)}."
    if names := [table.name for table in survey.fact_parents if legacy.find_table(table) is None]:
        yield f"Absent, or not visible to this login: {', '.join(names)}."
    for name, facts in survey.facts.items():
        if count := int(facts.slots[ROW_COUNT].sum()) - int(facts.valid_slots[ROW_COUNT].sum()):
            yield f"{count:,} rows of {name} are not imported: their time is implausible."
    for entry in survey.aggregates:
        keys = [name for name in USER_DATA_KEYS if name not in entry.key_names]
        keys = [name for name in keys if all(name in old.c for old in entry.old_tables.values())]
        if keys and (names := entry.list_used_keys(keys)):
            yield f"{entry.hierarchy.stage} is summed over the unmapped {', '.join(names)}."
    has_histograms = any(
        TIME_RANGE.key[0] in entry.hierarchy.key_names for entry in survey.aggregates
    )
    if has_histograms and TIME_RANGE not in survey.dimensions:
        yield "There is no TIME_RANGE, so the histograms get this mart's default bounds."
    if (media := survey.dimensions.get(MEDIA_TYPE)) is not None and {"IS_ONLINE", "MEDIA_NAME"} <= {
        *media.columns
    }:
        online_names = {"VOICE", "CHAT", *map(str.upper, survey.mart.options.get(ONLINE_MEDIA))}
        if names := sorted(
            {*media.filter(IS_ONLINE=1)["MEDIA_NAME"].drop_nulls().str.to_uppercase()}
            - online_names
        ):
            yield f"{', '.join(names)} will count as offline, unless added to {ONLINE_MEDIA}."


def describe_plan(survey: Survey, plan: ImportedHistory) -> list[str]:
    zone = survey.mart.zone
    names: dict[tuple[str, Window], list[str]] = defaultdict(list)
    for name, edges in plan["cutovers"].items():
        names["Facts", Window(*edges[:2])].append(name)
    for stage, (start, end) in plan["aggregate_windows"].items():
        retained = get_retained_window(plan, stage)
        names["Aggregates kept as they are", retained].append(stage)
        names["Aggregates built from facts", Window(max(start, retained.end), end)].append(stage)
    return [
        f"{kind}, {format_window(window, zone)}: {', '.join(subjects)}."
        for (kind, window), subjects in names.items()
        if window.seconds > 0
    ]


def iter_comparison(survey: Survey, plan: ImportedHistory) -> Iterator[str]:
    """Raises MartError at the end if the mart lacks facts of the Info Mart."""
    yield "Comparison with the old tables:"
    row_counts = list(compare_facts(survey, plan))
    for table, old_count, count in row_counts:
        result = "equal" if count == old_count else f"but {old_count:,} there"
        yield f"  {table.name}: {count:,} rows, {result}."
    comparisons = list(compare_aggregates(survey, plan))
    for aggregates, group in groupby(comparisons, lambda comparison: comparison.aggregates):
        levels = [comparison for comparison in group if comparison.period_count]
        if equal := [comparison for comparison in levels if not comparison.differences]:
            yield (
                f"  AG2_{aggregates.hierarchy.name}: {len(aggregates.measures)} measures equal in"
                f" {sum(comparison.period_count for comparison in equal):,} periods of"
                f" {', '.join(comparison.level for comparison in equal)}."
            )
        for comparison in (comparison for comparison in levels if comparison.differences):
            yield _describe_differences(survey, comparison)
    if any(comparison.differences for comparison in comparisons):
        yield (
            "Figures built from facts follow this mart's thresholds and definitions, and include"
            " its other sources. `infomart compare` gives the rows that differ."
        )
    if names := [table.name for table, old_count, count in row_counts if count < old_count]:
        raise MartError(
            f"The Info Mart has rows of {', '.join(names)} that this mart lacks."
            " To import everything again, use --replace."
        )


def _describe_differences(survey: Survey, comparison: LevelComparison) -> str:
    differences = comparison.differences
    examples = [
        f"{measure} is {value:,}, not {old_value:,}, at"
        f" {datetime.fromtimestamp(period_start, survey.mart.zone):%Y-%m-%d %H:%M}"
        for measure, period_start, old_value, value in differences[:_MAX_LISTED_DIFFERENCES]
    ]
    if unlisted_count := len(differences) - len(examples):
        examples.append(f"and {unlisted_count} more measures")
    return (
        f"  {comparison.aggregates.hierarchy.levels[comparison.level].name}:"
        f" {comparison.differing_period_count:,} of {comparison.period_count:,} periods differ."
        f" {'; '.join(examples)}."
    )
