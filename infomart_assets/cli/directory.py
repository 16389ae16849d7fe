"""Commands for the directory of teams and queue groups."""

import codecs
from pathlib import Path

import click

from infomart_assets.cli.operate import run_cycle_and_report
from infomart_assets.cli.shared import connect_mart, print_lines


@click.group()
def directory() -> None:
    """Give the agents and queues of loaded files their teams, groups and names."""


def _check_encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise click.BadParameter(f"{name} is not an encoding. Name one such as cp1252.") from None


@directory.command("load")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--date-format", metavar="FORMAT", help="Such as %d/%m/%Y, if dates are ambiguous.")
@click.option(
    "--encoding", default="utf-8", callback=_check_encoding, help="Of text without a BOM."
)
@click.pass_obj
def load_directory_file(home: Path, file: Path, date_format: str | None, encoding: str) -> None:
    """Load a table of `agent` and `team`, or of `queue` and `group`, and restate the mart.

    Optional columns: `from` and `to`, the first and last day of a membership, and `name`.
    """
    from infomart_assets.extract.directory.loading import load_directory

    summary, warnings = load_directory(connect_mart(home), file, encoding, date_format)
    print_lines(summary)
    print_lines(*(f"Warning: {warning}" for warning in warnings), err=True)
    run_cycle_and_report(home)
