"""How a hierarchy and its measures are declared: once, as SQL over one fact row and its joins.

Expressions name columns as `alias.COLUMN`, and may use their source's terms by their bare names.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Literal, NamedTuple

import polars as pl

from infomart_assets.model.core.date_time import DATE_TIME
from infomart_assets.model.core.dimensions import MEDIA_TYPE, RESOURCE_GROUP_COMBINATION
from infomart_assets.model.core.facts import START_KEY
from resources.call_site import CallSite, get_call_site
from resources.table import Column, Table, bigint, integer

PERIOD_KEY = "DATE_TIME_KEY"
SET_KEY = "AGR_SET_KEY"
SLICE_KEY = f"dt.{PERIOD_KEY}"
"""The quarter-hour key of one slice of a fact that has a duration."""
FLAVORS = ("Online", "Offline")
_WORD = "[a-z][a-z0-9_]*"
_TOKEN = re.compile(rf"'[^']*'|\b({_WORD})\.([A-Z][A-Z0-9_]*)\b|(?<![.\w])({_WORD})\b(?![.(])")


class Level(NamedTuple):
    """One period length at which an AG2 hierarchy or an iWD aggregate is stored."""

    name: str
    period: str
    """The period's name in DATE_TIME."""
    built_from: str | None
    """The level that this one is rolled up from, or None if it is computed from facts."""

    @property
    def agr_set_name(self) -> str:
        return "SUBHOUR" if self.name == "SUBHR" else self.period

    @property
    def period_column(self) -> str:
        """The column of DATE_TIME that holds the start of the period."""
        return f"DATE_TIME_{self.period}_KEY"


LEVELS = {
    level.name: level
    for level in (
        Level("SUBHR", "30MIN", None),
        Level("HOUR", "HOUR", "SUBHR"),
        Level("DAY", "DAY", "HOUR"),
        Level("WEEK", "WEEK", "DAY"),
        Level("MONTH", "MONTH", "DAY"),
        Level("QRTR", "QUARTER", "MONTH"),
        Level("YEAR", "YEAR", "QRTR"),
    )
}


@dataclass(frozen=True)
class Measure:
    name: str
    description: str
    when: str | None
    """The SQL condition that selects the rows to count."""
    value: str = "1"
    roll_up: Literal["SUM", "MAX", "MIN"] = "SUM"
    if_none: Literal[0] | None = 0
    """The value if no row matches. A MIN or MAX of possibly negative values needs None."""

    @property
    def sql(self) -> str:
        otherwise = "" if self.if_none is None else " ELSE 0"
        return (
            f"CASE WHEN {self.when} THEN {self.value}{otherwise} END" if self.when else self.value
        )

    @property
    def roll_up_expression(self) -> pl.Expr:
        """The roll-up of the measure's column, for use in a Polars query."""
        return {"SUM": pl.sum, "MAX": pl.max, "MIN": pl.min}[self.roll_up](self.name)


@dataclass(frozen=True)
class MeasureColumn(Column):
    """A column of an interval table or a task aggregate, with the measure that computes it."""

    measure: Measure = field(kw_only=True)


def declare_measure_column(measure: Measure) -> MeasureColumn:
    return MeasureColumn(
        measure.name, "bigint", measure.description, measure.if_none, measure=measure
    )


class Join(NamedTuple):
    """A left join to the one row of `table` whose key is `on`."""

    table: Table
    alias: str
    on: str
    start_key: str | None = None
    """For a fact: SQL for the joined row's START_DATE_TIME_KEY."""
    key: str | None = None
    """The column to match, if not the table's key."""
    earliest: str | None = None
    """SQL for the lower bound of that key, if `start_key` is only an upper bound."""

    @property
    def condition_sql(self) -> str:
        return " ".join(sql for sql in (self.on, self.start_key, self.earliest) if sql)

    @property
    def join_column(self) -> str:
        return f"{self.alias}.{self.key or self.table.key[0]}"


class Key(NamedTuple):
    column: Column
    sql: str


class Dependencies(NamedTuple):
    """The joins and terms that expressions reference, directly or transitively."""

    joins: list[Join]
    terms: dict[str, str]


@dataclass(frozen=True, eq=False)
class Source:
    """A fact table with its available joins. Hierarchies of one source share a scan."""

    fact: Table
    alias: str
    joins: tuple[Join, ...]
    """Each may reference earlier ones. Only joins that an expression references are executed."""
    terms: Mapping[str, str]
    """Named conditions and values; each may reference earlier ones."""
    until: str | None = None
    """SQL for the end time, if each fact is to be split into one slice per quarter-hour."""

    @property
    def start(self) -> str:
        return f"{self.alias}.{START_KEY}"

    def expand_terms(self, sql: str) -> str:
        """Returns `sql` with each term replaced by its definition, recursively."""

        def expand_token(token: re.Match[str]) -> str:
            term = self.terms.get(token[3])
            return token[0] if term is None else f"({self.expand_terms(term)})"

        return _TOKEN.sub(expand_token, sql)

    def list_terms(self, sql: str) -> list[str]:
        referenced = {token[3] for token in _TOKEN.finditer(sql)}
        return [name for name in self.terms if name in referenced]

    def find_dependencies(self, expressions: Iterable[str]) -> Dependencies:
        referenced: set[str] = set()

        def add_references(sql: str) -> None:
            referenced.update(
                f"{alias}." if alias else word for alias, _, word in _TOKEN.findall(sql)
            )

        add_references(" ".join(expressions))
        for name, sql in reversed(list(self.terms.items())):
            if name in referenced:
                add_references(sql)
        for join in reversed(self.joins):
            if f"{join.alias}." in referenced:
                add_references(join.condition_sql)
        joins = [join for join in self.joins if f"{join.alias}." in referenced]
        return Dependencies(
            joins, {name: sql for name, sql in self.terms.items() if name in referenced}
        )


@dataclass(frozen=True, eq=False)
class Hierarchy:
    name: str
    """Without the H_ prefix."""
    number: int
    """The hierarchy's part of AGR_SET_KEY, which never changes."""
    grain: str
    source: Source
    keys: tuple[Key, ...]
    measures: tuple[Measure, ...]
    where: str | None = None
    slot_override: str | None = None
    """SQL for the quarter-hour that a row counts in, if not the row's start."""
    secondary: Hierarchy | None = None
    """Computes some of the measures from another source, under the same keys."""
    members: Hierarchy | None = None
    """The hierarchy whose rows this one repeats for each of their groups."""
    calendar: Table = DATE_TIME
    stores_sub_hour: bool = True
    declared_at: CallSite = field(default_factory=partial(get_call_site, skip_helpers=False))

    @property
    def stage(self) -> str:
        return f"H_{self.name}"

    @property
    def imported_table_name(self) -> str:
        return f"STG_IMPORTED_{self.name}"

    @property
    def fact(self) -> Table:
        return self.source.fact

    @property
    def fact_group(self) -> str:
        """Hierarchies of one fact group are rebuilt together, so their facts are read once."""
        return (
            self.secondary if self.secondary and self.secondary.source.until else self
        ).fact.name

    @property
    def slot(self) -> str:
        return SLICE_KEY if self.source.until else self.slot_override or self.source.start

    @cached_property
    def key_names(self) -> list[str]:
        return [key.column.name for key in self.keys]

    @cached_property
    def primary_measures(self) -> list[Measure]:
        return [
            measure
            for measure in self.measures
            if not self.secondary or measure not in self.secondary.measures
        ]

    @property
    def parts(self) -> list[Hierarchy]:
        """The declarations that are evaluated over facts to build this hierarchy."""
        if self.members:
            return self.members.parts
        return [self, self.secondary] if self.secondary else [self]

    @cached_property
    def expressions(self) -> list[str]:
        keys = (key.sql for key in self.keys)
        return [
            self.slot,
            self.where or "",
            *keys,
            *(measure.sql for measure in self.primary_measures),
        ]

    @cached_property
    def inputs(self) -> list[Table]:
        """The facts and dimensions that it is built from."""
        tables = [MEDIA_TYPE, *([RESOURCE_GROUP_COMBINATION] if self.members else [])]
        for part in self.parts:
            tables += [
                part.fact,
                *(join.table for join in part.source.find_dependencies(part.expressions).joins),
            ]
        return list({table.name: table for table in tables}.values())

    @cached_property
    def column_names(self) -> set[str]:
        """The names of the columns that it reads from any of its inputs."""
        sql_parts = []
        for part in self.parts:
            joins, terms = part.source.find_dependencies(part.expressions)
            conditions = (join.condition_sql for join in joins)
            sql_parts += [part.source.until or "", *part.expressions, *terms.values(), *conditions]
        return {column.partition(".")[2] for column in list_columns(" ".join(sql_parts))}

    def get_set_key(self, level: str) -> int:
        """Returns AGR_SET_KEY for online media; that for offline media is one higher."""
        return self.number * 100 + list(LEVELS).index(level) * 10 + 1

    @cached_property
    def levels(self) -> dict[str, Table]:
        """Every level's name and columns, whether it is stored or a view."""
        return {name: self._build_table(level) for name, level in LEVELS.items()}

    @cached_property
    def tables(self) -> dict[str, Table]:
        """The stored levels, finest first."""
        return dict(list(self.levels.items())[0 if self.stores_sub_hour else 1 :])

    @property
    def finest(self) -> Table:
        return next(iter(self.tables.values()))

    def _build_table(self, level: Level) -> Table:
        upstream = [f"AG2_{self.name}_{level.built_from}"]
        if not level.built_from or (level.built_from == "SUBHR" and not self.stores_sub_hour):
            upstream = [table.name for table in self.inputs]
        period = {"30MIN": "15 or 30 minutes"}.get(level.period, f"one {level.period.lower()}")
        return Table(
            f"AG2_{self.name}_{level.name}",
            f"{self.grain}, over {period}.",
            f"aggregates_{self.name.lower()}",
            (PERIOD_KEY, *self.key_names),
            self._columns,
            time=PERIOD_KEY,
            upstream=(*upstream, self.calendar.name, self.imported_table_name),
            aliases=(f"AGT_{self.name}_{level.name}",),
            declared_at=self.declared_at,
        )

    @cached_property
    def _columns(self) -> tuple[Column, ...]:
        return (
            integer(SET_KEY, "The hierarchy, level and flavor (online or offline), in AGR_SET."),
            bigint(PERIOD_KEY, "The start of the period.", references=self.calendar.name),
            *(key.column for key in self.keys),
            *(
                bigint(measure.name, measure.description, measure.if_none)
                for measure in self.measures
            ),
        )


def list_columns(sql: str) -> list[str]:
    """Returns each distinct `alias.COLUMN` that `sql` references."""
    return list(dict.fromkeys(token[0] for token in _TOKEN.finditer(sql) if token[1]))


def rewrite_columns(sql: str, rewrite: Callable[[str], str]) -> str:
    return _TOKEN.sub(lambda token: rewrite(token[0]) if token[1] else token[0], sql)


def declare_timed_count(
    name: str, description: str, when: str, seconds: str, with_max: bool = False
) -> tuple[Measure, ...]:
    """Returns a count, NAME_TIME for its seconds and, if `with_max`, NAME_TIME_MAX."""
    prefix = name.rstrip("_")
    measures = (
        Measure(name, description, when),
        Measure(f"{prefix}_TIME", f"The seconds of {name}.", when, seconds),
        Measure(f"{prefix}_TIME_MAX", f"The longest of {name}, in seconds.", when, seconds, "MAX"),
    )
    return measures if with_max else measures[:2]


def restrict_measures(condition: str, measures: Iterable[Measure]) -> tuple[Measure, ...]:
    return tuple(
        replace(measure, when=f"{condition} AND ({measure.when})" if measure.when else condition)
        for measure in measures
    )


@cache
def compile_expression(sql: str) -> pl.Expr:
    # SQL casts only the rows that a CASE selects, whereas Polars casts all rows.
    lenient = re.sub(r"('[^']*')|\bCAST\(", lambda match: match[1] or "TRY_CAST(", sql)
    return pl.sql_expr(rewrite_columns(lenient, '"{}"'.format))
