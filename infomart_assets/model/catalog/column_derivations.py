"""Derives from the declarations how each column is computed, and from which other columns."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from textwrap import shorten
from typing import NamedTuple

from infomart_assets.model.aggregates.declaration import (
    PERIOD_KEY,
    Hierarchy,
    Measure,
    MeasureColumn,
    compile_expression,
    list_columns,
)
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.catalog.catalog import build_catalog
from infomart_assets.model.ucce.measures import TimedMeasure
from resources.options import Options
from resources.table import Column, Table

_ROLL_UPS = {"SUM": "Sums", "MAX": "Takes the maximum of", "MIN": "Takes the minimum of"}
_MAX_TERM_LENGTH = 400
"""A threshold's term has a branch for each configured queue, and many measures repeat it."""


class SourceColumn(NamedTuple):
    table_name: str
    column_name: str


class Derivation(NamedTuple):
    description: str
    """The column's description, followed by its definition in Markdown."""
    inputs: tuple[SourceColumn, ...]
    """The columns of upstream tables that it is directly computed from, as far as declared."""


def derive_columns(options: Options, tables: Collection[Table]) -> dict[str, dict[str, Derivation]]:
    """Returns the derivation of every column of `tables`, by table name and column name."""
    lake_tables = build_catalog(options).tables
    by_table = {
        hierarchy.finest.name: _derive_hierarchy_columns(hierarchy)
        for hierarchy in list_hierarchies(options)
        if hierarchy.finest in tables
    }

    def derive_table(table: Table) -> dict[str, Derivation]:
        if table.name not in by_table:
            upstream = {name: lake_tables[name] for name in table.upstream}
            # The levels of one aggregate share one tuple of columns.
            finer = next(
                (other for other in upstream.values() if other.columns is table.columns), None
            )
            by_table[table.name] = (
                {
                    name: Derivation(derivation.description, (SourceColumn(finer.name, name),))
                    for name, derivation in derive_table(finer).items()
                }
                if finer
                else {column.name: _derive_column(column, upstream) for column in table.columns}
            )
        return by_table[table.name]

    return {table.name: derive_table(table) for table in tables}


def _derive_column(column: Column, upstream: Mapping[str, Table]) -> Derivation:
    if dimension := upstream.get(column.references or ""):
        return Derivation(column.description, (SourceColumn(dimension.name, dimension.key[0]),))
    if not isinstance(column, MeasureColumn):
        return Derivation(column.description, ())
    measure = column.measure
    rule = _describe_rule(measure, "the rows", measure.when)
    names = compile_expression(measure.sql).meta.root_names()
    if isinstance(measure, TimedMeasure):
        rule += f" A row counts in the interval of `{measure.at}`."
        names.append(measure.at)
    inputs = tuple(
        SourceColumn(table.name, name)
        for name in dict.fromkeys(names)
        for table in upstream.values()
        if name in table.schema
    )
    sources = (
        f"Source columns: {', '.join(f'`{name}`' for name in dict.fromkeys(names))}, of rows"
        f" derived from {', '.join(name for name, table in upstream.items() if table.time)}."
    )
    return Derivation(f"{column.description}\n\n{rule}\n\n{sources}", inputs)


def _derive_hierarchy_columns(hierarchy: Hierarchy) -> dict[str, Derivation]:
    """Returns the derivations of the finest stored level, which is computed from the facts."""
    upstream = {table.name: table for table in (*hierarchy.inputs, hierarchy.calendar)}
    columns = {column.name: column for column in hierarchy.finest.columns}
    derivations = {name: _derive_column(column, upstream) for name, column in columns.items()}
    # The primary part comes last, so that its keys replace those of the secondary part.
    for part in reversed(hierarchy.parts):
        rows = f"the {'quarter-hour slices' if part.source.until else 'rows'} of {part.fact.name}"
        definitions = {
            PERIOD_KEY: (f"The period of `{part.slot}`.", [part.slot]),
            **{
                key.column.name: (f"Equals {_format_sql(key.sql)}.", [key.sql]) for key in part.keys
            },
            **{
                measure.name: (
                    _describe_rule(measure, rows, part.where, measure.when),
                    [part.where or "", measure.sql],
                )
                for measure in part.primary_measures
            },
        }
        for name in definitions.keys() & columns.keys():
            derivations[name] = _derive_from_sql(
                columns[name], part, hierarchy.calendar, *definitions[name]
            )
    return derivations


def _derive_from_sql(
    column: Column, part: Hierarchy, calendar: Table, rule: str, expressions: list[str]
) -> Derivation:
    source = part.source
    joins, terms = source.find_dependencies(expressions)
    tables = {
        source.alias: source.fact,
        **{join.alias: join.table for join in joins},
        "dt": calendar,
    }
    sql = " ".join([*expressions, *terms.values(), *(join.on for join in joins)])
    references = [reference.split(".") for reference in list_columns(sql)]
    inputs = tuple(
        dict.fromkeys(SourceColumn(tables[alias].name, name) for alias, name in references)
    )
    paragraphs = [
        column.description,
        rule,
        "\n".join(
            f"- `{name}` = {_format_sql(shorten(term, _MAX_TERM_LENGTH))}"
            for name, term in terms.items()
        ),
        f"Source columns: {'; '.join(_describe_references(references, tables))}." if inputs else "",
    ]
    return Derivation("\n\n".join(filter(None, paragraphs)), inputs)


def _describe_references(
    references: Iterable[list[str]], tables: Mapping[str, Table]
) -> Iterator[str]:
    for alias, table in tables.items():
        if names := [name for table_alias, name in references if table_alias == alias]:
            yield f"{', '.join(names)} of {table.name} (`{alias}`)"


def _describe_rule(measure: Measure, rows: str, *conditions: str | None) -> str:
    is_count = (measure.roll_up, measure.value) == ("SUM", "1")
    action = (
        "Counts" if is_count else f"{_ROLL_UPS[measure.roll_up]} {_format_sql(measure.value)} over"
    )
    where = " and ".join(_format_sql(condition) for condition in conditions if condition)
    return f"{action} {rows} where {where}." if where else f"{action} {rows}."


def _format_sql(sql: str) -> str:
    """Returns `sql` as one Markdown code span, even if a queue's name in it has a backtick."""
    line = " ".join(sql.split())
    fence = "`" * (line.count("`") + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"
