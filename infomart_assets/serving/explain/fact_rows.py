"""Builds SQL for the fact rows that contribute to a cell, from its hierarchy's declaration."""

import re
from collections.abc import Iterable

import polars as pl
from duckdb import DuckDBPyConnection

from infomart_assets.model.aggregates.declaration import (
    PERIOD_KEY,
    SLICE_KEY,
    Hierarchy,
    Join,
    Source,
    list_columns,
)
from infomart_assets.model.core.dimensions import RESOURCE_GROUP_COMBINATION, TENANT
from infomart_assets.model.core.facts import INTERACTION_FACT, START_KEY
from infomart_assets.runtime.sql import scan_lake_table
from infomart_assets.serving.explain.cell import Cell
from infomart_assets.serving.explain.names import (
    NAME_COLUMNS,
    SUBJECTS,
    get_name_header,
    get_named_keys,
)
from resources.lake import Lake, LakeFile, Snapshot
from resources.row_security import FilteredLake
from resources.table import Table
from resources.windows import DAY, QUARTER_HOUR_SECONDS, Window, merge_windows

TIME, INTERACTION_ID, VALUE = "START_TS", "INTERACTION_ID", "VALUE"
_INTERACTION_START_KEY = "INTERACTION_SDT_KEY"
_GROUPS = RESOURCE_GROUP_COMBINATION
_COMBINATION, _GROUP = _GROUPS.key


class FactRows:
    """The facts that count in a hierarchy's `window`. Only files that can contain them are read."""

    def __init__(
        self, connection: DuckDBPyConnection, snapshot: Snapshot, part: Hierarchy, window: Window
    ) -> None:
        # A fact needs its joined rows, so a scope applies to the cell's keys and to the names.
        self._connection, self._snapshot = connection, snapshot.unfiltered
        self._scoped_lake = snapshot.lake
        self._part, self._source, self._window = part, part.source, window
        self._attached: set[str] = set()
        self._starts = self._get_start_window()
        self._register_view(
            self._source.alias, part.fact, snapshot.list_files(part.fact, self._starts)
        )

    def build_value_query(self, cell: Cell) -> str:
        """Returns SQL for the keys and VALUE of each fact that contributes to `cell`."""
        return self._build_query(cell, self._get_key_expressions(cell.hierarchy))

    def build_display_query(self, cell: Cell) -> str:
        """Returns SQL for the same rows, with names and the columns that the measure tests."""
        source, fact, measure = self._source, self._source.fact, cell.measure
        keys = self._get_key_expressions(cell.hierarchy)
        named = {
            key: (keys[key], dimension)
            for key, dimension in get_named_keys(cell.table.columns).items()
            if dimension in SUBJECTS
        }
        for key, dimension in get_named_keys(fact.columns).items():
            reference = (f"{source.alias}.{key}", dimension)
            if (
                key == dimension.key[0]
                and dimension is not TENANT
                and reference not in named.values()
            ):
                named.setdefault(key, reference)
        tested = list_columns(f"{measure.sql} {source.expand_terms(measure.sql)}")
        evidence = {
            f'"{column}"': column
            for column in tested
            if column != SLICE_KEY and not self._is_masked(column)
        }
        trailing = self._get_interaction_columns() | evidence
        key_columns = {key: sql for key, (sql, _) in named.items()}
        rows = self._build_query(cell, {TIME: f"{source.alias}.{TIME}", **key_columns, **trailing})
        names, joins = [], []
        for key, (_, dimension) in named.items():
            self._register_view(dimension.name, dimension, lake=self._scoped_lake)
            names.append(f"of_{key}.{NAME_COLUMNS[dimension]} AS {get_name_header(key, dimension)}")
            joins.append(
                f"LEFT JOIN {dimension.name} of_{key} ON of_{key}.{dimension.key[0]} = f.{key}"
            )
        columns = [
            f"f.{TIME}",
            f"f.{VALUE}",
            *names,
            *(f"f.{name}" for name in (*trailing, fact.key[0])),
        ]
        return f"SELECT {', '.join(columns)} FROM ({rows}) f {' '.join(joins)}"

    def _build_query(self, cell: Cell, columns: dict[str, str]) -> str:
        part, source, measure = self._part, self._source, cell.measure
        keys = self._get_key_expressions(cell.hierarchy)
        conditions = [
            " OR ".join(_build_between(part.slot, window) for window in cell.windows),
            *(sql for sql in (part.where, measure.when) if sql),
            *(
                f"({keys[name]}) IN ({', '.join(map(str, values)) or 'NULL'})"
                for name, values in cell.keys.items()
            ),
        ]
        if isinstance(self._scoped_lake, FilteredLake):
            predicate = self._scoped_lake.get_rule(cell.table).predicate
            conditions.append(re.sub(r"\w+_KEY", lambda key: f"({keys[key[0]]})", predicate))
        columns = {source.fact.key[0]: f"{source.alias}.{source.fact.key[0]}", **columns}
        joins = source.find_dependencies(
            [*conditions, measure.value, *columns.values(), *keys.values()]
        ).joins
        tables = [
            self._build_joins(joins),
            *([_build_slice_join(source, self._window)] if source.until else []),
        ]
        if members := cell.hierarchy.members:
            self._register_view(_GROUPS.name, _GROUPS)
            combination_key = self._get_key_expressions(members)[_COMBINATION]
            tables.append(
                f"JOIN {_GROUPS.name} ON {_GROUPS.name}.{_COMBINATION} = {combination_key}"
            )
        selected = ", ".join(
            f"{source.expand_terms(sql)} AS {name}" for name, sql in columns.items()
        )
        contributes = "<> 0" if measure.roll_up == "SUM" else "IS NOT NULL"
        # GROUP BY merges the per-period slices of a fact with a duration into one row.
        return f"""SELECT * FROM (
            SELECT {selected},
                   CAST({measure.roll_up}({source.expand_terms(measure.value)}) AS BIGINT)
                   AS {VALUE}
            FROM {" ".join(tables)}
            WHERE {" AND ".join(f"({source.expand_terms(sql)})" for sql in conditions)}
            GROUP BY ALL) WHERE {VALUE} {contributes}"""

    def _is_masked(self, column: str) -> bool:
        """Returns whether the user's scope hides values of `column`, which is `alias.NAME`."""
        alias, _, name = column.partition(".")
        lake = self._scoped_lake
        return isinstance(lake, FilteredLake) and name in lake.get_rule(self._tables[alias]).masks

    @property
    def _tables(self) -> dict[str, Table]:
        source = self._source
        return {source.alias: source.fact} | {join.alias: join.table for join in source.joins}

    def _get_key_expressions(self, hierarchy: Hierarchy) -> dict[str, str]:
        expressions = {key.column.name: key.sql for key in self._part.keys}
        return {
            name: expressions.get(name, f"{_GROUPS.name}.{_GROUP}") for name in hierarchy.key_names
        }

    def _get_interaction_columns(self) -> dict[str, str]:
        """Returns SQL for the interaction's id and start key, which a trace link needs."""
        for alias, table in self._tables.items():
            if INTERACTION_ID in table.schema:
                start_key = START_KEY if table is INTERACTION_FACT else _INTERACTION_START_KEY
                return {
                    INTERACTION_ID: f"{alias}.{INTERACTION_ID}",
                    _INTERACTION_START_KEY: f"{alias}.{start_key}",
                }
        return {}

    def _get_start_window(self) -> Window:
        """A fact attributed to its interaction's start can itself start until the
        interaction ends.
        """
        if not self._part.slot_override:
            return self._window
        ends = self._snapshot.scan(INTERACTION_FACT, self._window).select(pl.max("END_TS"))
        return Window(self._window.start, max(self._window.end, (ends.collect().item() or 0) + 1))

    def _build_joins(self, joins: Iterable[Join]) -> str:
        tables = self._source.alias
        for join in joins:
            if join.alias not in self._attached:
                self._register_view(join.alias, join.table, self._list_linked_files(join, tables))
            tables += f" LEFT JOIN {join.alias} ON {join.join_column} = {join.on}"
        return tables

    def _list_linked_files(self, join: Join, tables: str) -> list[LakeFile]:
        if not join.start_key:
            return self._snapshot.list_files(join.table)
        links = self._connection.sql(
            f"SELECT DISTINCT {join.earliest or join.start_key}, {join.start_key} FROM {tables}"
            f" WHERE ({join.on}) IS NOT NULL AND ({join.start_key}) IS NOT NULL"
            f" AND {self._build_time_filter()}"
        ).fetchall()
        windows = merge_windows((Window(first, last + 1) for first, last in links), gap=DAY)
        files = (
            file for window in windows for file in self._snapshot.list_files(join.table, window)
        )
        return list(dict.fromkeys(files))

    def _build_time_filter(self) -> str:
        """Returns a predicate on the fact table alone that every contributing fact satisfies."""
        source, window = self._source, self._window
        if source.until:
            return f"{source.start} < {window.end} AND {source.until} >= {window.start}"
        return _build_between(source.start, self._starts)

    def _register_view(
        self, name: str, table: Table, files: list[LakeFile] | None = None, lake: Lake | None = None
    ) -> None:
        if name not in self._attached:
            files = self._snapshot.list_files(table) if files is None else files
            scan_lake_table(
                self._connection, lake or self._snapshot.lake, table, files
            ).create_view(name)
            self._attached.add(name)


def _build_between(sql: str, window: Window) -> str:
    return f"({sql}) BETWEEN {window.start} AND {window.end - 1}"


def _build_slice_join(source: Source, window: Window) -> str:
    """Returns a join with one row per quarter-hour of `window` that the fact overlaps."""
    first = f"GREATEST({source.start}, {window.start})"
    end = f"LEAST(GREATEST({source.until}, {source.start} + 1), {window.end})"
    return (
        f"CROSS JOIN unnest(range({first}, {end}, {QUARTER_HOUR_SECONDS}))"
        f" {SLICE_KEY.partition('.')[0]}({PERIOD_KEY})"
    )
