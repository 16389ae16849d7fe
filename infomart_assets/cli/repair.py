"""The `infomart repair` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from infomart_assets.cli.shared import (
    confirm_deletion,
    connect_mart,
    needs_confirmation,
    yes_option,
)
from resources.errors import MartError

if TYPE_CHECKING:
    from infomart_assets.pipeline.repair.repair import RepairResult


@click.command()
@click.option("--dry-run", is_flag=True, help="Try the repair and report on it, but keep nothing.")
@click.option(
    "--backup",
    "backup_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A backup from which to take the damaged files that it has.",
)
@click.option("--accept-loss", is_flag=True, help="Drop the files that cannot be rebuilt.")
@yes_option
@click.pass_obj
def repair(
    home: Path, dry_run: bool, backup_directory: Path | None, accept_loss: bool, is_confirmed: bool
) -> None:
    """Rebuild the lake's damaged files from what is intact."""
    from infomart_assets.pipeline.repair.repair import repair_mart

    mart = connect_mart(home, migrating=True)
    if accept_loss and not dry_run and needs_confirmation(is_confirmed):
        preview = repair_mart(mart, backup_directory, accept_loss, dry_run=True)
        if preview.failures:
            _print_result(preview, accept_loss, dry_run=True)
            confirm_deletion()
    result = repair_mart(mart, backup_directory, accept_loss, dry_run)
    _print_result(result, accept_loss, dry_run)
    if result.failures and not accept_loss:
        raise MartError(
            f"Damaged files that cannot be rebuilt: {len(result.failures):,}. They stay as they"
            " are. Take them from a backup with `infomart repair --backup DIRECTORY`, or give up"
            " their rows with `infomart repair --accept-loss`."
        )


def _print_result(result: RepairResult, accept_loss: bool, dry_run: bool) -> None:
    from infomart_assets.pipeline.repair.repair import describe_file

    rebuilt, restored, dropped = (
        ("Would rebuild", "Would restore", "Would drop")
        if dry_run
        else ("Rebuilt", "Restored", "Dropped")
    )
    for table, defect in result.log_defects.items():
        click.echo(f"{rebuilt} the Delta log of {table.name}, which {defect}.")
    for file, defect in result.defects.items():
        subject = f"{describe_file(file)}, which {defect}"
        if reason := result.failures.get(file):
            click.echo(f"{dropped if accept_loss else 'Cannot rebuild'} {subject}: {reason}.")
        elif origin := result.origins.get(file):
            click.echo(f"{restored} {subject}, from {origin}.")
        else:
            click.echo(f"{rebuilt} {subject}.")
    if result.published_table_names and (accept_loss or not result.failures):
        click.echo(f"{rebuilt} the published tables {', '.join(result.published_table_names)}.")
    if not (result.defects or result.log_defects or result.published_table_names):
        click.echo("Nothing is damaged.")
