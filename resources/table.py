"""How a table is declared. Schemas, SQL, Dagster metadata and the dictionary derive from this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import polars as pl

from resources.call_site import CallSite, get_call_site

CREATE_AUDIT_KEY = "CREATE_AUDIT_KEY"
UPDATE_AUDIT_KEY = "UPDATE_AUDIT_KEY"

SQL_TYPES: dict[str, pl.DataType] = {
    "integer": pl.Int32(),
    "bigint": pl.Int64(),
    "numeric(20)": pl.Decimal(20, 0),
    "double precision": pl.Float64(),
    "text": pl.String(),
    "timestamp": pl.Datetime("us"),
    "date": pl.Date(),
}


@dataclass(frozen=True)
class Column:
    name: str
    sql_type: str
    description: str
    default: int | str | None = None
    """Replaces a missing value."""
    references: str | None = None
    """The dimension whose first key column this column points at."""
    record_format: Literal["text", "json"] | None = None
    """Set if each value is a whole record, within which erasure searches for words."""
    copy_of: str | None = None
    """The audit column whose value this column repeats."""
    is_utc: bool = False
    """For a timestamp: whether it is in UTC, and not a local time."""

    @property
    def dtype(self) -> pl.DataType:
        return SQL_TYPES[self.sql_type]


class ComputedColumn(NamedTuple):
    """A column that SQL readers see, and that the lake does not store."""

    name: str
    sql_type: str
    sql: str
    """An expression over the row's stored columns, which DuckDB and PostgreSQL both evaluate."""


def _make_column_factory(sql_type: str) -> Callable[..., Column]:
    def declare_column(
        name: str, description: str, default: int | str | None = None, references: str | None = None
    ) -> Column:
        return Column(name, sql_type, description, default, references)

    return declare_column


integer = _make_column_factory("integer")
bigint = _make_column_factory("bigint")
numeric = _make_column_factory("numeric(20)")
text = _make_column_factory("text")
timestamp = _make_column_factory("timestamp")
date = _make_column_factory("date")


def utc_timestamp(name: str, description: str) -> Column:
    return Column(name, "timestamp", description, is_utc=True)


AUDIT = (
    bigint(CREATE_AUDIT_KEY, "The CTL_AUDIT_LOG row that created this row."),
    bigint(UPDATE_AUDIT_KEY, "The CTL_AUDIT_LOG row that last changed this row."),
)


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    name: str
    description: str
    """Begins with the table's grain: what one row represents."""
    group: str
    key: tuple[str, ...]
    columns: tuple[Column, ...]
    time: str | None = None
    """The column that holds a row's time, in epoch seconds."""
    end: str | None = None
    """For interval rows: the end time column, which is null or far ahead while a row is open."""
    upstream: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    qualified: str | None = None
    """An additional name in another schema, as schema.NAME, since `name` must be unique."""
    is_partitioned_by_year: bool = False
    """Its months are too small for a file each, so they share January's partition."""
    is_raw_input: bool = False
    """Its rows come from outside the lake, so every replace and upsert erases and masks them."""
    computed: tuple[ComputedColumn, ...] = ()
    declared_at: CallSite = field(default_factory=get_call_site, kw_only=True)

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.dtype for column in self.columns})

    @cached_property
    def data_columns(self) -> list[str]:
        audit = {column.name for column in AUDIT}
        return [
            column.name for column in self.columns if (column.copy_of or column.name) not in audit
        ]

    @cached_property
    def _empty(self) -> pl.DataFrame:
        return self.schema.to_frame()

    def create_empty(self) -> pl.DataFrame:
        return self._empty.clone()

    def conform(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns `rows` with exactly this table's columns and types, and defaults for nulls."""
        if rows.is_empty():
            return self.create_empty()
        input_schema = rows.schema
        conversions = []
        for column in self.columns:
            if column.name not in input_schema:
                conversions.append(pl.lit(column.default, column.dtype).alias(column.name))
            elif column.default is not None and rows[column.name].has_nulls():
                conversions.append(pl.col(column.name).cast(column.dtype).fill_null(column.default))
            elif input_schema[column.name] != column.dtype:
                conversions.append(pl.col(column.name).cast(column.dtype))
        return (rows.with_columns(conversions) if conversions else rows)[list(self.schema)]

    def with_audit_keys(self, rows: pl.DataFrame, audit_key: int) -> pl.DataFrame:
        """Sets UPDATE_AUDIT_KEY of conformed `rows` to `audit_key`, and CREATE_AUDIT_KEY
        if null.
        """
        current_key = pl.lit(audit_key, pl.Int64)
        keys = {
            CREATE_AUDIT_KEY: pl.col(CREATE_AUDIT_KEY).fill_null(current_key),
            UPDATE_AUDIT_KEY: current_key,
        }
        copies = {column.name: keys[column.copy_of] for column in self.columns if column.copy_of}
        return rows.with_columns(**keys, **copies)


@dataclass(frozen=True)
class View:
    """A named query over tables or other views, in SQL that DuckDB and PostgreSQL both run."""

    name: str
    description: str
    sql: str
    """It uses no qualified name."""
    qualified: str | None = None
    column_comments: tuple[tuple[str, str], ...] = ()
    """Column names with their descriptions. If any, the qualified name has only these columns."""


def build_schema_views(
    relations: Iterable[Table | View], prefix: str = ""
) -> dict[str, list[View]]:
    """Returns the views for the qualified names, by schema. `prefix` precedes each plain name."""
    schemas: dict[str, list[View]] = {}
    for relation in relations:
        if relation.qualified:
            schema, name = relation.qualified.split(".")
            comments = relation.column_comments if isinstance(relation, View) else ()
            columns = ", ".join(column for column, _ in comments) or "*"
            sql = f'SELECT {columns} FROM {prefix}"{relation.name.lower()}"'
            view = View(name, relation.description, sql, column_comments=comments)
            schemas.setdefault(schema, []).append(view)
    return schemas
