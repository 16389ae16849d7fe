"""A hierarchy's declaration as SQL, which PostgreSQL and DuckDB both run."""

from textwrap import indent

from infomart_assets.model.aggregates.declaration import (
    LEVELS,
    PERIOD_KEY,
    SET_KEY,
    SLICE_KEY,
    Hierarchy,
    list_columns,
    rewrite_columns,
)
from infomart_assets.model.core.dimensions import RESOURCE_GROUP_COMBINATION
from resources.windows import QUARTER_HOUR_SECONDS

_EMPTY_VALUES = {0: "0", None: "NULL"}


def build_level_query(hierarchy: Hierarchy, level: str, sub_hour_seconds: int) -> str:
    """Returns the query for `level`: from the facts for SUBHR, else from the level below."""
    if finer := LEVELS[level].built_from:
        source = (
            f"{hierarchy.levels[finer].name} a\n{_format_calendar_join(hierarchy)} = a.{PERIOD_KEY}"
        )
        period = f"dt.{LEVELS[level].period_column} AS {PERIOD_KEY}"
        step = hierarchy.get_set_key(level) - hierarchy.get_set_key(finer)
        return _build_roll_up_query(hierarchy, step, period, source)
    if members := hierarchy.members:
        groups, combination = RESOURCE_GROUP_COMBINATION.name, RESOURCE_GROUP_COMBINATION.key[0]
        source = f"{members.levels[level].name} a\nJOIN {groups} USING ({combination})"
        step = hierarchy.get_set_key(level) - members.get_set_key(level)
        return _build_roll_up_query(hierarchy, step, PERIOD_KEY, source)
    parts = [_build_fact_query(hierarchy, part, sub_hour_seconds) for part in hierarchy.parts]
    if not hierarchy.secondary:
        return parts[0]
    union = indent("\nUNION ALL\n".join(parts), "    ")
    return _build_roll_up_query(hierarchy, 0, PERIOD_KEY, f"(\n{union}\n) a")


def _build_fact_query(hierarchy: Hierarchy, part: Hierarchy, sub_hour_seconds: int) -> str:
    source, expand_terms = part.source, part.source.expand_terms
    period = PERIOD_KEY if sub_hour_seconds == QUARTER_HOUR_SECONDS else "DATE_TIME_30MIN_KEY"
    measure_sql = " ".join(measure.sql for measure in part.primary_measures)
    inner = [
        f"{hierarchy.get_set_key('SUBHR') + 1} - mt.IS_ONLINE AS {SET_KEY}",
        f"dt.{period} AS {PERIOD_KEY}",
        *(f"{expand_terms(key.sql)} AS {key.column.name}" for key in part.keys),
        *(
            f"{expand_terms(source.terms[name])} AS {name}"
            for name in source.list_terms(measure_sql)
        ),
        *(f"{column} AS {_flatten_columns(column)}" for column in list_columns(measure_sql)),
    ]
    joins = [
        f"LEFT JOIN {join.table.name} {join.alias} ON {join.join_column} = {join.on}"
        for join in source.find_dependencies([*part.expressions, "mt.IS_ONLINE"]).joins
    ]
    slot_test = f"= {expand_terms(part.slot)}"
    if source.until:
        # A join to the calendar by range would compare every fact with every quarter-hour.
        slots = (
            f"generate_series({source.start},"
            f" GREATEST({source.until} - 1, {source.start}), {QUARTER_HOUR_SECONDS})"
        )
        joins.append(f"CROSS JOIN LATERAL {slots} piece(slot)")
        slot_test = "= piece.slot"
    rows = [
        "SELECT " + ",\n       ".join(inner),
        f"FROM {source.fact.name} {source.alias}",
        *joins,
        f"{_format_calendar_join(hierarchy)} {slot_test}",
        *([f"WHERE {expand_terms(part.where)}"] if part.where else []),
    ]
    totals = [
        f"{measure.roll_up}({_flatten_columns(measure.sql)})"
        if measure in part.primary_measures
        else _EMPTY_VALUES[measure.if_none]
        for measure in hierarchy.measures
    ]
    facts = indent("\n".join(rows), "    ")
    keys = [SET_KEY, PERIOD_KEY, *hierarchy.key_names]
    return _build_group_by_query(hierarchy, keys, totals, f"(\n{facts}\n) fact")


def _format_calendar_join(hierarchy: Hierarchy) -> str:
    return f"JOIN {hierarchy.calendar.name} dt ON {SLICE_KEY}"


def _build_roll_up_query(hierarchy: Hierarchy, set_step: int, period: str, source: str) -> str:
    keys = [
        f"{SET_KEY} + {set_step} AS {SET_KEY}" if set_step else SET_KEY,
        period,
        *(name if name == "GROUP_KEY" else f"a.{name}" for name in hierarchy.key_names),
    ]
    totals = [f"{measure.roll_up}(a.{measure.name})" for measure in hierarchy.measures]
    return _build_group_by_query(hierarchy, keys, totals, source)


def _build_group_by_query(
    hierarchy: Hierarchy, keys: list[str], totals: list[str], source: str
) -> str:
    measures = [
        f"CAST({total} AS BIGINT) AS {measure.name}"
        for total, measure in zip(totals, hierarchy.measures, strict=True)
    ]
    selected = ",\n       ".join([*keys, *measures])
    ordinals = ", ".join(str(index + 1) for index in range(len(keys)))
    return f"SELECT {selected}\nFROM {source}\nGROUP BY {ordinals}"


def _flatten_columns(sql: str) -> str:
    return rewrite_columns(sql, lambda column: column.replace(".", "_"))
