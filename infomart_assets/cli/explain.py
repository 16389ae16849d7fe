"""Commands that show where a figure comes from, and how it differs from the old system's."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from infomart_assets.cli.shared import (
    FILE,
    NAME_KINDS,
    add_name_options,
    add_output_options,
    connect_mart,
    print_lines,
)
from resources.errors import MartError

if TYPE_CHECKING:
    import polars as pl

    from infomart_assets.mart import Mart


_INTERVAL_NAME_KINDS = ("call-type", "skill-group", "precision-queue", "campaign")


def _add_interval_name_options[C: Callable[..., Any]](command: C) -> C:
    for kind in reversed(_INTERVAL_NAME_KINDS):
        help_text = f"In an interval table, only this {kind.replace('-', ' ')}. May be repeated."
        command = click.option(f"--{kind}", multiple=True, metavar="NAME", help=help_text)(command)
    return command


def _parse_pairs(option: str, arguments: Iterable[str]) -> list[tuple[str, str]]:
    pairs = [
        (name.strip(), value.strip())
        for name, _, value in (argument.rpartition("=") for argument in arguments)
    ]
    if not all(name and value for name, value in pairs):
        raise MartError(f"{option} takes two words with = between them.")
    return pairs


def _write_rows(
    mart: Mart, rows: pl.DataFrame, kind: str = "table", path: Path | None = None
) -> None:
    from infomart_assets.runtime.sql import connect_duckdb
    from infomart_assets.serving.output import write_result

    with connect_duckdb(mart) as connection:
        write_result(connection.from_arrow(rows.to_arrow()), kind, path)


@click.command()
@click.argument("table")
@click.argument("measure")
@click.option(
    "--at",
    required=True,
    multiple=True,
    metavar="PERIOD",
    help="Such as 2026-03-02, 2026-03-02T09:30, 2026-03 or a DATE_TIME_KEY.",
)
@click.option("--to", default="", metavar="PERIOD", help="The last period of a range.")
@click.option("--key", multiple=True, metavar="COLUMN=N", help="Only rows with this key.")
@click.option("--page", type=click.IntRange(1, 10**9), help="One page of 100 rows.")
@add_name_options
@_add_interval_name_options
@add_output_options
@click.pass_obj
def explain(
    home: Path,
    /,
    table: str,
    measure: str,
    at: tuple[str, ...],
    to: str,
    key: tuple[str, ...],
    page: int | None,
    kind: str,
    output: Path | None,
    **names: tuple[str, ...],
) -> None:
    """Show a figure's definition, and the fact rows behind it.

    For example: infomart explain AG2_QUEUE_DAY ABANDONED --at 2026-03-02 --queue Sales

    TABLE is an AG2_ table or one of Cisco's interval tables, such as Call_Type_Interval.
    """
    from infomart_assets.serving.explain.explanation import open_explanation
    from infomart_assets.serving.output import write_result

    pairs = [("table", table), ("measure", measure), ("to", to), *_parse_pairs("--key", key)]
    pairs += [
        (name.replace("_", "-"), value)
        for name, values in {"at": at, **names}.items()
        for value in values
    ]
    with open_explanation(connect_mart(home), pairs) as explanation:
        if kind != "table":
            write_result(explanation.query_rows(page), kind, output)
            print_lines(*(f"Note: {note}" for note in explanation.notes), err=True)
            return
        cell, rows = explanation.cell, explanation.query_rows(page or 1)
        print_lines(
            f"{cell.table.name}.{cell.measure.name} = {explanation.display_value}",
            cell.measure.description,
            "",
            *(
                f"{name + ':':<11}{text}"
                for name, text in (("Period", explanation.periods), *explanation.definition)
            ),
            *(f"  {name} = {sql}" for name, sql in explanation.terms),
            *(f"{name}: {values}" for name, values in explanation.scope),
            *(f"Note: {note}" for note in explanation.notes),
            "",
            explanation.verdict,
        )
        if explanation.count:
            write_result(rows, kind, output)
        if explanation.page_count > 1:
            print_lines(
                f"Page {page or 1:,} of {explanation.page_count:,}: see --page,"
                " or --format csv for all rows."
            )


@click.command()
@click.argument("text", metavar="ID")
@click.option("--by", type=click.Choice(["interaction", "call", "caller"]), help="What ID is.")
@click.option("--at", metavar="PERIOD", help="The day, month or year in which it began.")
@click.option("--source-rows/--no-source-rows", "with_sources", default=True)
@click.pass_obj
def trace(home: Path, text: str, by: str | None, at: str | None, with_sources: bool) -> None:
    """Show one interaction's queues, agents, holds and transfers, and its source rows.

    ID is an interaction id, a call id or the customer's number. Several matches are listed.
    """
    from infomart_assets.serving.explain import trace_text
    from infomart_assets.serving.explain.interaction_search import find_interactions
    from infomart_assets.serving.explain.source_rows import read_source_rows
    from infomart_assets.serving.explain.timeline import build_timeline, describe_interactions

    mart = connect_mart(home)
    snapshot = mart.lake.take_snapshot()
    search_result = find_interactions(mart, snapshot, text, by, at)
    interactions = describe_interactions(mart, snapshot, search_result.interactions)
    if not interactions:
        message = f"No interaction matches {text!r}{f' in {at}' if at else ''}."
        raise MartError(f"{message} {search_result.note or ''}".strip())
    if search_result.note:
        print_lines(search_result.note)
    if len(interactions) > 1:
        _write_rows(mart, trace_text.build_match_table(interactions))
        print_lines("To see one: infomart trace INTERACTION_ID --by interaction")
        return
    interaction_timeline = build_timeline(snapshot, interactions[0])
    print_lines(*trace_text.format_trace_header(interaction_timeline, mart.zone), "")
    _write_rows(mart, trace_text.build_step_table(interaction_timeline, mart.zone))
    if with_sources:
        tables, note = read_source_rows(mart, snapshot, interaction_timeline)
        for table, rows in tables.items():
            print_lines("", table.name)
            _write_rows(mart, rows)
        if note:
            print_lines("", note)


@click.command()
@click.argument("table")
@click.argument("old")
@click.option("--old-table", metavar="NAME", help="Its name in the old database, if not ours.")
@click.option(
    "--names",
    "dimensions",
    multiple=True,
    type=FILE,
    help="An export of RESOURCE_, Call_Type or the like.",
)
@click.option("--column", multiple=True, metavar="OLD=OURS", help="What an old column stands for.")
@click.option("--date-format", metavar="FORMAT", help="Such as %d/%m/%Y.")
@click.option("--measure", multiple=True, metavar="NAME", help="Only this measure.")
@click.option("--from", "first", metavar="PERIOD")
@click.option("--to", "last", metavar="PERIOD")
@click.option(
    "--tolerance", default=0, type=click.IntRange(0, 10**15), help="Allow this difference."
)
@click.option("--check", is_flag=True, help="Fail if any figure differs.")
@add_name_options
@_add_interval_name_options
@add_output_options
@click.pass_obj
def compare(
    home: Path,
    /,
    old: str,
    dimensions: tuple[Path, ...],
    column: tuple[str, ...],
    measure: tuple[str, ...],
    check: bool,
    kind: str,
    output: Path | None,
    **parameters: Any,
) -> None:
    """List where the old system's figures differ from those in TABLE.

    OLD is an export (text, Excel or Parquet) or the URL of the old database. Rows are matched by
    period and name, so its keys need not be ours.
    """
    from infomart_assets.serving.explain import comparison
    from infomart_assets.serving.explain.legacy_tables import open_legacy_system

    names = {
        name_kind: parameters.pop(name_kind.replace("-", "_"))
        for name_kind in (*NAME_KINDS, *_INTERVAL_NAME_KINDS)
    }
    renamed = dict(_parse_pairs("--column", column))
    request = comparison.ComparisonRequest(
        measures=measure, names=names, renamed=renamed, **parameters
    )
    mart = connect_mart(home)
    with open_legacy_system(old, dimensions, mart.home) as system:
        result = comparison.compare_with_legacy(mart, system, request)
    difference_count = result.differences.height
    summary = f"{difference_count:,} of {result.value_count:,} figures differ."
    if not difference_count:
        summary = f"All {result.value_count:,} figures agree."
    is_rows_only = kind != "table" and not output
    print_lines(
        f"{result.scope}.",
        summary,
        *(f"Note: {note}" for note in result.notes),
        "",
        err=is_rows_only,
    )
    if not is_rows_only:
        _write_rows(mart, result.by_measure)
        print_lines("")
    if difference_count or kind != "table" or output:
        _write_rows(mart, result.differences, kind, output)
    if difference_count and check:
        raise MartError(summary)
