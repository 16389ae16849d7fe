"""Builds and validates the custom measures and hierarchies that the options declare."""

import re
import zlib
from dataclasses import replace

import polars as pl

from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.declaration import (
    SLICE_KEY,
    Hierarchy,
    Key,
    Measure,
    Source,
    compile_expression,
    list_columns,
)
from infomart_assets.model.core.custom_names import validate_identifier
from infomart_assets.model.core.dimensions import NO_VALUE
from resources.errors import MartError, get_error_summary
from resources.options import Options, format_suggestion
from resources.table import Column, bigint

_REQUIRED_KEYS = ("TENANT_KEY", "MEDIA_TYPE_KEY")
_TOKEN = re.compile(
    r"\s*('(?:[^']|'')*'|[A-Za-z_]\w*(?:\.\w+)?|[0-9]+|<=|>=|<>|!=|--|\S)", re.ASCII
)
# Only tokens with the same semantics in Polars, DuckDB and PostgreSQL.
_SQL_WORDS = frozenset(
    re.split(
        " ",
        "AND OR NOT IN IS NULL TRUE FALSE BETWEEN LIKE CASE WHEN THEN ELSE END COALESCE NULLIF"
        " LEAST GREATEST ABS LENGTH LOWER UPPER TRIM = <> != < <= > >= + - * ( ) ,",
    )
)


def compute_hierarchy_number(name: str) -> int:
    """Returns a hierarchy's part of AGR_SET_KEY, which depends only on `name`."""
    return 100 + zlib.crc32(name.encode()) % 20_000_000


def get_hierarchy(name: str, hierarchies: dict[str, Hierarchy], error_prefix: str) -> Hierarchy:
    if hierarchy := hierarchies.get(name if name.startswith("H_") else f"H_{name}"):
        return hierarchy
    raise MartError(
        f"{error_prefix}: there is no hierarchy {name}. Choose from {', '.join(hierarchies)}."
    )


def build_custom_hierarchies(options: Options, standard: dict[str, Hierarchy]) -> list[Hierarchy]:
    declared = []
    for section in options.list_sections(agg.HIERARCHY_BASE.section):
        name = validate_identifier(section.removeprefix("agg-hierarchy-"), section).removeprefix(
            "H_"
        )
        if not options.get(agg.HIERARCHY_BASE, section):
            raise MartError(f"[{section}] needs `based-on` first, such as H_AGENT.")
        base = get_hierarchy(options.get(agg.HIERARCHY_BASE, section), standard, f"[{section}]")
        if base.members or base.secondary:
            valid_bases = (
                candidate.stage
                for candidate in standard.values()
                if not (candidate.members or candidate.secondary)
            )
            raise MartError(f"[{section}] must be based on one of {', '.join(valid_bases)}.")
        keys = _select_names(options.get(agg.HIERARCHY_KEYS, section), base.key_names, section)
        names = [measure.name for measure in base.measures]
        measures = _select_names(options.get(agg.HIERARCHY_MEASURES, section), names, section)
        conditions = [base.where] if base.where else []
        if where := options.get(agg.HIERARCHY_WHERE, section):
            conditions.append(
                _validate_expression(base.source, where, f"{section}.where", is_condition=True)
            )
        declared.append(
            replace(
                base,
                name=name,
                number=compute_hierarchy_number(name),
                grain=options.get(agg.HIERARCHY_MEANING, section).rstrip("."),
                keys=(
                    *(key for key in base.keys if key.column.name in (*_REQUIRED_KEYS, *keys)),
                    *_build_custom_keys(options, section, base.source),
                ),
                measures=tuple(measure for measure in base.measures if measure.name in measures),
                where=" AND ".join(f"({condition})" for condition in conditions) or None,
            )
        )
    return declared


def build_custom_measures(
    options: Options, hierarchies: dict[str, Hierarchy]
) -> dict[str, list[Measure]]:
    """Returns the custom measures by stage. Those of a group hierarchy go to its `members`."""
    measures_by_stage: dict[str, list[Measure]] = {stage: [] for stage in hierarchies}
    for section in options.list_sections(agg.MEASURE_IN.section):
        name = validate_identifier(section.removeprefix("agg-measure-"), section)
        if not (stages := options.get(agg.MEASURE_IN, section)):
            raise MartError(f"[{section}] needs `hierarchies` first, such as H_AGENT.")
        targets = (get_hierarchy(stage, hierarchies, f"[{section}]") for stage in stages)
        for hierarchy in dict.fromkeys(target.members or target for target in targets):
            source, roll_up = hierarchy.source, options.get(agg.MEASURE_ROLL_UP, section)
            when = options.get(agg.MEASURE_WHEN, section)
            when = when and _validate_expression(source, when, f"{section}.when", is_condition=True)
            value = _validate_expression(
                source, options.get(agg.MEASURE_VALUE, section), f"{section}.value"
            )
            measure = Measure(name, options.get(agg.MEASURE_MEANING, section), when or None, value)
            if roll_up != "SUM":
                measure = replace(measure, roll_up=roll_up, if_none=None)
            elif value != "1":
                measure = replace(measure, value=f"COALESCE({value}, 0)")
            measures_by_stage[hierarchy.stage].append(measure)
    return measures_by_stage


def _select_names(names: tuple[str, ...], choices: list[str], section: str) -> list[str]:
    for name in names:
        if name not in (*choices, "ALL"):
            raise MartError(
                f"[{section}]: its base has no {name}.{format_suggestion(name, choices)}"
            )
    return choices if "ALL" in names else list(names)


def _build_custom_keys(options: Options, section: str, source: Source) -> list[Key]:
    keys, columns = [], _index_columns(source)
    for option, sql in options.configured[section].items():
        if option.startswith("key-"):
            name = validate_identifier(option.removeprefix("key-"), section)
            value = _validate_expression(source, sql, f"{section}.{option}")
            dimension = columns[value].references if value in columns else None
            column = bigint(name, f"The site's own key: {value}.", NO_VALUE, dimension)
            keys.append(Key(column, f"COALESCE({value}, {NO_VALUE})"))
    return keys


def _index_columns(source: Source) -> dict[str, Column]:
    tables = {source.alias: source.fact} | {join.alias: join.table for join in source.joins}
    return {
        f"{alias}.{column.name}": column
        for alias, table in tables.items()
        for column in table.columns
    }


def _validate_expression(source: Source, sql: str, option: str, is_condition: bool = False) -> str:
    """Returns `sql` normalized.

    Raises MartError unless it is integer, or boolean if `is_condition`.
    """
    columns = _index_columns(source)
    words = [_normalize_token(token, source, columns, option) for token in _TOKEN.findall(sql)]

    def infer_dtype(part: str) -> pl.DataType:
        expanded = source.expand_terms(f"({part})")
        types = {
            name: pl.Int64() if name == SLICE_KEY else columns[name].dtype
            for name in list_columns(expanded)
        }
        return pl.DataFrame(schema=types).clear(1).select(compile_expression(expanded)).dtypes[0]

    if "*" in words:
        # A product of 32-bit integers would overflow.
        int32_words = {
            word for word in {*columns, *source.terms} & {*words} if infer_dtype(word) == pl.Int32
        }
        words = [f"CAST({word} AS BIGINT)" if word in int32_words else word for word in words]
    normalized = " ".join(words)
    try:
        compile_expression(normalized)
        dtype = infer_dtype(normalized)
    except pl.exceptions.PolarsError as error:
        raise MartError(f"{option} is not a valid expression: {get_error_summary(error)}") from None
    if not (dtype == pl.Boolean if is_condition else dtype.is_integer()):
        raise MartError(
            f"{option} must give {'true or false' if is_condition else 'a whole number'}."
        )
    return normalized


def _normalize_token(token: str, source: Source, columns: dict[str, Column], option: str) -> str:
    alias, dot, column = token.partition(".")
    if (token.startswith("'") and len(token) > 1) or re.fullmatch("[0-9]{1,18}", token):
        return token
    if token.upper() in _SQL_WORDS:
        return token.upper()
    name = f"{alias.lower()}{dot}{column.upper()}"
    if name in columns or name in source.terms:
        return name
    fact_column = f"{source.alias}.{token.upper()}"
    if fact_column in columns:
        return fact_column
    hint = " Store both parts of a ratio, and divide in the report." if token == "/" else ""
    hint = hint or format_suggestion(name if dot else fact_column, [*columns, *source.terms])
    raise MartError(f"{option}: {token} is no column, term or allowed SQL keyword.{hint}")
