"""Generates the manual's reference pages from the declarations: `make docs`."""

import sys
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from infomart_assets.model.catalog.catalog import OPTIONS, build_catalog
from resources.control_tables import CONTROL_TABLES
from resources.options import Options
from resources.table import Column, Table

_GENERATED = "`make docs` writes this page from the declarations."


def render_pages() -> dict[str, str]:
    return {"data-dictionary.md": _render_dictionary(), "options.md": _render_options()}


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def _describe_column(column: Column) -> str:
    shows_reference = column.references and column.references != "DATE_TIME"
    return column.description + (f" → {column.references}" if shows_reference else "")


def _render_section(tables: list[Table]) -> str:
    """Returns one section for `tables`, which have the same columns, as a hierarchy's levels do."""
    first = tables[0]
    lines = [f"### {first.name}", first.description]
    if len(tables) > 1:
        lines.append(f"The same columns: {', '.join(table.name for table in tables[1:])}.")
    if first.aliases:
        lines.append(f"Also named {', '.join(first.aliases)}{', and so on' * (len(tables) > 1)}.")
    if first.key:
        lines.append(f"Key: {', '.join(first.key)}.")
    columns = ((column.name, column.sql_type, _describe_column(column)) for column in first.columns)
    return "\n\n".join([*lines, _format_table(("Column", "Type", "Meaning"), columns)])


def _render_dictionary() -> str:
    mart = build_catalog(Options(OPTIONS, {}))
    chapters = {
        "Facts and dimensions": sorted(mart.transformed, key=lambda table: table.group != "facts"),
        "Aggregates": mart.aggregated,
        "Interval tables": mart.intervals,
        "Real-time tables": mart.real_time,
        "Tasks": mart.tasks,
        "GIDB": mart.extracted,
        "Control tables": CONTROL_TABLES,
    }
    parts = [
        "# Data dictionary",
        f"{_GENERATED} Names work in any letter case. `_TS` columns and time keys are UTC epoch"
        " seconds, and durations are whole seconds. In a dimension, -1 is unknown and -2 no value.",
    ]
    for title, tables in chapters.items():
        groups = groupby(
            tables, lambda table: (table.group, table.schema.names()) if table.aliases else table
        )
        parts += [f"## {title}", *(_render_section(list(group)) for _, group in groups)]
    views = _format_table(
        ("View", "Meaning"), ((view.name, view.description) for view in mart.views)
    )
    return "\n\n".join([*parts, "## Views", views]) + "\n"


def _render_options() -> str:
    parts = [
        "# Options",
        f"{_GENERATED} Options live in `infomart.toml` in the mart's home. Set one with"
        " `infomart option set SECTION.NAME VALUE`, which checks it first; the next cycle uses it."
        " A `*` stands for a name of your own.",
    ]
    for section in dict.fromkeys(option.section for option in OPTIONS):
        rows = (
            (
                f"`{option.name}`",
                f"`{option.default}`" if option.default else "",
                option.description,
            )
            for option in OPTIONS
            if option.section == section
        )
        parts += [f"## `[{section}]`", _format_table(("Option", "Default", "Meaning"), rows)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    for name, text in render_pages().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
