"""Options, prompts and helpers that several commands have in common."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from infomart_assets.mart import Mart

Command = Callable[..., Any]
NAME_KINDS = ("tenant", "medium", "queue", "agent", "group")
FILE = click.Path(dir_okay=False, path_type=Path)
_FORMATS = ("table", "csv", "json", "parquet", "xlsx")

yes_option = click.option(
    "--yes", "-y", "is_confirmed", is_flag=True, help="Do not ask for confirmation on a terminal."
)


def connect_mart(home: Path, *, migrating: bool = False, verify_location: bool = True) -> Mart:
    """Imports `Mart` on first use, as it imports Polars, which `infomart --help` avoids."""
    from infomart_assets.mart import Mart

    return Mart(home, migrating=migrating, verify_location=verify_location)


def add_name_options(command: Command) -> Command:
    for kind in reversed(NAME_KINDS):
        help_ = f"Only this {kind}. May be repeated."
        command = click.option(f"--{kind}", multiple=True, metavar="NAME", help=help_)(command)
    return command


def add_output_options(command: Command) -> Command:
    """Adds the `kind` (--format) and `output` parameters to `command`."""
    # Eager, so that it is parsed before the callback of --format runs.
    output = click.option("-o", "--output", type=FILE, is_eager=True, help="A file for the rows.")
    kind = click.option(
        "--format",
        "kind",
        type=click.Choice(_FORMATS),
        callback=_resolve_format,
        help="By default, what the file's name ends in, or else table.",
    )
    return kind(output(command))


def _resolve_format(context: click.Context, _: click.Parameter, value: str | None) -> str:
    output = context.params.get("output")
    extension = output.suffix[1:].lower() if output else ""
    return value or (extension if extension in _FORMATS else "table")


def print_lines(*lines: str, err: bool = False) -> None:
    """Prints `lines` with control characters replaced, so that none reaches the terminal."""
    for line in lines:
        click.echo(
            "".join(character if character.isprintable() else " " for character in line), err=err
        )


def needs_confirmation(is_confirmed: bool) -> bool:
    """Returns True if --yes is absent and standard input is a terminal."""
    return not is_confirmed and sys.stdin is not None and sys.stdin.isatty()


def confirm_deletion() -> None:
    """Aborts the command unless the user answers yes."""
    click.confirm("This cannot be undone. Continue?", abort=True)
