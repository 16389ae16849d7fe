"""The part of a mapping that call tables, task tables and queue log tables share."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files.readers.delimited import DelimitedFile
from infomart_assets.extract.files.readers.text_files import UTF_8
from infomart_assets.extract.files.selectors import (
    Condition,
    Selector,
    build_condition,
    parse_condition,
)
from resources.errors import MartError
from resources.options import parse_time_zone, read_toml, reject_unknown_keys, to_string_list
from resources.text import normalize_unicode

ANY_OTHER = "*"
PRESETS = dict(
    sorted(
        {path.stem: path for path in Path(__file__).parents[1].glob("**/presets/*.toml")}.items()
    )
)
"""The mapping files that are shipped, by name."""
_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("format", "extends", "source", "time-zone", "date-format", "encoding"), str),
    **dict.fromkeys(("columns", "values", "only", "questions"), dict),
    "header": bool | list,
    "recognize": list,
}


@dataclass(frozen=True)
class Layout:
    """How a mapping finds and converts values, beyond naming their columns."""

    header: list[str] | None = None
    """The names of the first columns of a table that has no header line."""
    selectors: dict[str, list[Selector]] = field(default_factory=dict)
    values: dict[str, dict[str, str]] = field(default_factory=dict)
    """By field, the replacement of each lower-case value."""
    recognize: list[Condition] = field(default_factory=list, repr=False)
    """A preset fits a table only if one of its first rows matches one of these."""


@dataclass(frozen=True)
class TableMapping:
    source: str
    zone: ZoneInfo | None
    date_format: str | None
    encoding: str
    columns: dict[str, list[str]]
    """By field, its columns. A field with selectors has one, which `select_columns` adds."""
    layout: Layout = field(repr=False)

    def list_empty_values(self, name: str) -> Sequence[str]:
        """Returns the values that mean "none" in the field `name`."""
        return ()

    def list_other_headers(self) -> list[str]:
        """Returns the columns that sections other than [columns] need."""
        return []

    def list_source_columns(self, name: str) -> list[str]:
        """Returns the table's columns from which the field `name` can take its value."""
        if selectors := self.layout.selectors.get(name):
            return [column for selector in selectors for column in selector.source_columns]
        return self.columns.get(name, [])

    def list_headers(self) -> tuple[list[str], list[str]]:
        """Returns the columns that a table must have, and those that are used if it has them."""
        selectors = self.layout.selectors
        required = [
            column
            for name in self.columns
            if name not in selectors
            for column in self.columns[name]
        ]
        conditions = [selector.when for entries in selectors.values() for selector in entries]
        optional = [
            *(column for name in selectors for column in self.list_source_columns(name)),
            *(column for entry in (*conditions, *self.layout.recognize) for column in entry),
        ]
        return list(dict.fromkeys(required + self.list_other_headers())), optional

    def restrict_to(self, headers: Sequence[str]) -> Self:
        """Returns the mapping without the selectors and fields that need other than `headers`."""
        selectors = {
            name: [selector for entry in entries if (selector := entry.restrict_to(headers))]
            for name, entries in self.layout.selectors.items()
        }
        return replace(
            self,
            columns={
                name: self.columns[name] for name in self.columns if selectors.get(name) != []
            },
            layout=replace(self.layout, selectors=dict(filter(all, selectors.items()))),
        )

    def open_table(self, path: Path) -> tuple[DelimitedFile, Self]:
        """Returns the table at `path`, and this mapping restricted to its columns."""
        required, optional = self.list_headers()
        file = DelimitedFile.from_headers(
            path, required, self.encoding, optional, self.layout.header
        )
        return file, self.restrict_to(list(file.column_indices))

    def require_fields(self, path: Path, table_mapping: Self, *names: str) -> None:
        """Raises MartError if this mapping has any of `names`, and `table_mapping` has none."""
        mapped_names = [name for name in names if name in self.columns]
        if mapped_names and not table_mapping.columns.keys() & names:
            columns = (column for name in mapped_names for column in self.list_source_columns(name))
            raise MartError(
                f"{path} is not in this format: for `{mapped_names[0]}`, it needs one of the"
                f" columns {', '.join(dict.fromkeys(columns))}."
            )

    def select_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds the column of each field that has selectors. The first that gives a value counts."""
        return rows.with_columns(
            pl.coalesce(
                selector.build_expression(self.list_empty_values(name)) for selector in selectors
            )
            .replace("", None)
            .alias(self.columns[name][0])
            for name, selectors in self.layout.selectors.items()
        )

    def map_values(self, name: str, text: pl.Expr) -> pl.Expr:
        """Applies the section [values] of the field `name` to `text`."""
        if not (values := self.layout.values.get(name)):
            return text
        default = pl.lit(values[ANY_OTHER]) if ANY_OTHER in values else text
        key = text.str.to_lowercase().fill_null("")
        return key.replace_strict(values, default=default).replace("", None)

    def matches_rows(self, file: DelimitedFile) -> bool:
        """Tests `recognize` on the first rows of `file`. A header without rows matches too."""
        if not self.layout.recognize:
            return True
        rows = file.read_first_rows()
        return any(
            rows.is_empty() or not rows.filter(build_condition(condition)).is_empty()
            for condition in self.layout.recognize
            if condition.keys() <= file.column_indices.keys()
        )


def read_settings(path: Path) -> dict[str, Any]:
    """Reads the mapping file at `path`, with the settings of the preset that it `extends`."""
    settings = read_toml(path)
    if "extends" not in settings:
        return settings
    if not (preset_path := PRESETS.get(str(settings["extends"]))):
        raise MartError(f"{path}: `extends` must name a preset: {', '.join(PRESETS)}.")
    preset = read_settings(preset_path)
    return preset | {
        name: preset[name] | value
        if isinstance(value, dict) and isinstance(preset.get(name), dict)
        else value
        for name, value in settings.items()
    }


@contextmanager
def open_mapping(
    path: Path, extra_types: dict[str, Any]
) -> Iterator[tuple[TableMapping, dict[str, Any]]]:
    """Yields the shared settings and the raw ones. Converts a ValueError to a MartError."""
    settings, setting_types = read_settings(path), _SETTINGS | extra_types
    try:
        reject_unknown_keys(settings, tuple(setting_types), "setting")
        for setting, value in settings.items():
            if not isinstance(value, setting_types[setting]):
                raise ValueError(f"{setting} has the wrong kind of value.")
        if questions := settings.get("questions"):
            listing = "".join(f"\n  {topic}: {text}" for topic, text in questions.items())
            raise ValueError(f"settle each entry of [questions], then delete it.{listing}")
        layout = _parse_layout(settings)
        shared = TableMapping(
            settings.get("source", path.stem),
            parse_time_zone(settings["time-zone"]) if "time-zone" in settings else None,
            settings.get("date-format"),
            codecs.lookup(settings.get("encoding", UTF_8)).name,
            # Reject reasons begin with a column's name, as in "its talk is negative".
            read_section(settings, "columns")
            | {name: [f"its {name}"] for name in layout.selectors},
            layout,
        )
        yield shared, settings
    except (ValueError, LookupError) as error:
        raise MartError(f"{path}: {error}") from None


def _parse_layout(settings: dict[str, Any]) -> Layout:
    columns, header = settings.get("columns", {}), settings.get("header", True)
    entries = {
        name: entry if isinstance(entry, list) else [entry] for name, entry in columns.items()
    }
    values = settings.get("values", {})
    for name, replacements in values.items():
        if name not in columns or not isinstance(replacements, dict):
            raise ValueError(f"[values.{name}] must be a table for a field of [columns].")
    return Layout(
        None if header is True else to_string_list(header or []),
        {
            name: list(map(Selector.from_settings, items))
            for name, items in entries.items()
            if any(isinstance(item, dict) for item in items)
        },
        {
            name: {normalize_unicode(old).lower(): str(new) for old, new in replacements.items()}
            for name, replacements in values.items()
        },
        list(map(parse_condition, settings.get("recognize", []))),
    )


def read_section(settings: dict[str, Any], name: str) -> dict[str, list[str]]:
    """Returns the section `name` of `settings`, without the entries that are empty lists."""
    return {
        key: to_string_list(value) for key, value in settings.get(name, {}).items() if value != []
    }


def read_only_section(settings: dict[str, Any]) -> dict[str, list[str]]:
    """Returns the values that a row must have in each column to be loaded."""
    for column, values in settings.get("only", {}).items():
        if values == []:
            raise ValueError(f"[only] must list the values of {column} that count.")
    return {
        normalize_unicode(column): values
        for column, values in read_section(settings, "only").items()
    }


def is_among(lower_case: pl.Expr, values: list[str]) -> pl.Expr:
    return lower_case.is_in([value.lower() for value in values]).fill_null("" in values)


def is_included(only: dict[str, list[str]]) -> pl.Expr:
    matches = (is_among(pl.col(name).str.to_lowercase(), values) for name, values in only.items())
    return pl.all_horizontal(True, *matches)
