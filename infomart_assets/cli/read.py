"""Commands that only read the mart."""

import json
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from infomart_assets.cli.shared import (
    NAME_KINDS,
    add_name_options,
    add_output_options,
    connect_mart,
    print_lines,
)
from resources.errors import MartError

_CHANGE_FIELDS = {
    "hierarchy": "HIERARCHY",
    "resource": "NAME",
    "measure": "MEASURE",
    "old": "OLD_VALUE",
    "new": "NEW_VALUE",
    "cause": "CAUSE",
    "audit_key": "AUDIT_KEY",
}
_CHANGE_LINE = (
    "{period}  {hierarchy} {resource}  {measure} {old} -> {new}"
    "  ({cause}; audit key {audit_key}, {restated})"
)


@click.command()
@click.argument("query")
@add_output_options
@click.pass_obj
def sql(home: Path, query: str, kind: str, output: Path | None) -> None:
    """Query any table. With - as QUERY, the query is read from standard input."""
    from infomart_assets.runtime.sql import execute_query
    from infomart_assets.serving.output import write_result

    with execute_query(connect_mart(home), sys.stdin.read() if query == "-" else query) as rows:
        write_result(rows, kind, output)


@click.command()
@click.option("--json", "as_json", is_flag=True)
@click.pass_obj
def status(home: Path, as_json: bool) -> None:
    """Show each source's freshness, the gaps, the pending work and the rejects."""
    from infomart_assets.serving.status.summary import get_status

    mart = connect_mart(home)
    # On S3 this would take a request for each file.
    if isinstance(mart.lake.root, Path):
        mart.lake.verify_files(mart.lake.list_current_files())
    summary = get_status(mart)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        print_lines(*_format_status_lines(summary))


@click.command()
@click.option(
    "--since", required=True, metavar="TIME", help="Such as 2026-03-02 or 2026-03-02T09:00."
)
@click.option("--json", "as_json", is_flag=True)
@click.pass_obj
def changes(home: Path, since: str, as_json: bool) -> None:
    """List the figures that changed after they had been final.

    TIME is when they changed, in the mart's zone unless it has an offset.
    """
    from infomart_assets.aggregate.finality import restatements

    try:
        start = datetime.fromisoformat(since)
    except ValueError:
        raise MartError(f"{since!r} is not a time. Write it as 2026-03-02T09:00.") from None
    mart = connect_mart(home)
    start = start.replace(tzinfo=start.tzinfo or mart.zone)
    entries = [
        {
            "restated": datetime.fromtimestamp(row["RESTATED_TS"], mart.zone).isoformat(),
            "period": datetime.fromtimestamp(row["DATE_TIME_KEY"], mart.zone).isoformat(),
            **{name: row[column] for name, column in _CHANGE_FIELDS.items()},
        }
        for row in restatements.read_restatements_since(
            mart.lake.take_snapshot(), int(start.timestamp())
        ).to_dicts()
    ]
    if as_json:
        click.echo(json.dumps(entries, indent=2))
    elif entries:
        print_lines(
            *(
                _CHANGE_LINE.format(**entry | {"resource": entry["resource"] or "-"})
                for entry in entries
            )
        )
    else:
        print_lines(f"No final figure has changed since {start.isoformat()}.")


def format_source_lines(source: dict[str, Any]) -> list[str]:
    """Returns the lines that both `status` and `source list` print for `source`."""
    in_set = f", in HA set {source['ha_set']}" if source["ha_set"] else ""
    state = f": {source['state']}" if source["state"] else ""
    until = f", reported until {source['reported_until']}" if source["reported_until"] else ""
    return [
        f"Source {source['name']} ({source['url'] or source['kind']}{in_set}){state}{until}",
        *([f"  error: {source['error']}"] if source["error"] else []),
        *(f"  not read: {table_name}" for table_name in source["skipped_tables"]),
        *(
            f"  unknown {code} in {row_count:,} rows"
            for code, row_count in source.get("unknown_codes", {}).items()
        ),
    ]


def _format_status_lines(summary: dict[str, Any]) -> list[str]:
    days = f", {summary['first_day']} to {summary['last_day']}" if summary["first_day"] else ""
    size = f"{summary['interactions']:,} interactions{days}"
    lines = [f"Mart {summary['home']} ({summary['time_zone']}): {size}"]
    for source in summary["sources"]:
        lines += [
            *format_source_lines(source),
            f"  latest data: {source['latest_data'] or 'none'}",
            "  rows: " + ", ".join(f"{rows:,} {name}" for name, rows in source["rows"].items()),
            *(f"  rejected {rows:,}: {rule}" for rule, rows in source["rejects"].items()),
        ]
        if source["not_available"]:
            lines.append(f"  not available: {', '.join(source['not_available'])}")
    lines += [
        f"Gap: {gap['source']}, {gap['from']} to {gap['to']} ({gap['reason']})"
        for gap in summary["gaps"]
    ]
    if since := summary["provisional_from"]:
        lines.append(f"Provisional from {since}: {summary['provisional_because']}")
    if summary["links_waiting"]:
        lines.append(f"Links waiting for another site: {summary['links_waiting']:,}")
    if summary["discards"]:
        lines.append(f"Discarded: {summary['discards']:,}; see STG_TRANSFORM_DISCARDS")
    lines += [f"Option {message}" for message in summary["unmatched_options"]]
    for work in summary["pending"]:
        window = f", {work['from']} to {work['to']}" if work["to"] else ""
        lines.append(f"Pending: {work['stage']}{window}")
    if summary["unapplied_options"]:
        lines.append("Pending: the rebuild for changed options")
    elif not summary["pending"]:
        lines.append("Nothing is pending.")
    for job in summary["jobs"]:
        cause = f": {job['error']}" if job["error"] else ""
        lines.append(f"{job['name']}: {job['status']} at {job['ended']}{cause}")
    return lines


@click.command()
@click.argument("name", required=False)
@click.option("--from", metavar="DATE", help="The first day, month or year, such as 2026-03-02.")
@click.option("--to", metavar="DATE", help="The last. By default, the latest that has data.")
@click.option("--level", help="A row per 15min, 30min, hour, day, week, month, quarter or year.")
@click.option("--by", help="Another of the report's breakdowns.")
@click.option("--hours", metavar="open|closed", help="Only that time, by the opening hours.")
@click.option("--sort", metavar="COLUMN", help="Sort by COLUMN; by -COLUMN for descending order.")
@click.option("--search", metavar="WORDS", help="Only the rows whose text has all of WORDS.")
@add_name_options
@click.option("--department", multiple=True, metavar="NAME", help="For open-tasks.")
@click.option("--process", multiple=True, metavar="NAME", help="For open-tasks.")
@add_output_options
@click.option("--definitions", is_flag=True, help="Say what each column means, too.")
@click.pass_obj
def report(
    home: Path,
    /,
    name: str | None,
    kind: str,
    output: Path | None,
    definitions: bool,
    **parameters: Any,
) -> None:
    """Print a stock report, or save it. Without NAME, list them."""
    from infomart_assets.model.reports.filters import Filters
    from infomart_assets.serving.reports import export, registry

    if not name:
        for stock_report in registry.REPORTS.values():
            choices = (
                f" (--by {', '.join(stock_report.breakdowns)})" if stock_report.breakdowns else ""
            )
            click.echo(f"{stock_report.name:<19}{stock_report.summary}{choices}")
        return
    name_kinds = (*NAME_KINDS, "department", "process")
    names = [(name_kind, value) for name_kind in name_kinds for value in parameters.pop(name_kind)]
    filters, mart = Filters.parse([*parameters.items(), *names]), connect_mart(home)
    selected_report, result = registry.get_report(name), registry.run_report(mart, name, filters)
    # Standard output carries only the rows, since a program may parse it.
    use_stderr = kind != "table" or bool(output)
    date_range = f"{result.filters.first} to {result.filters.last} ({mart.zone.key})"
    click.echo(f"{selected_report.title}, {date_range}", err=use_stderr)
    has_rows = export.save_report(mart, selected_report, result, kind, output)
    lines = [*([] if has_rows else [result.empty_message]), *result.notes]
    if definitions:
        lines += [f"{column.name}: {column.definition}" for column in result.columns]
    print_lines(*lines, err=use_stderr)
