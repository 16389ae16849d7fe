"""Maintenance commands."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

import click

from infomart_assets.cli.shared import (
    confirm_deletion,
    connect_mart,
    needs_confirmation,
    yes_option,
)
from resources.errors import MartError

_DIRECTORY = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.option("--again", is_flag=True, help="Copy every row, to repair the served tables.")
@click.pass_obj
def publish(home: Path, again: bool) -> None:
    """Bring the served tables up to date. Every cycle does this too."""
    from infomart_assets.serving.publish.publishing import has_target, publish_mart

    if not has_target(mart := connect_mart(home)):
        raise MartError(
            "Publishing needs `infomart init --database URL`, or the option infomart.publish-url."
        )
    click.echo(
        f"The served tables are up to date; {publish_mart(mart, full_refresh=again):,}"
        " rows were copied."
    )


@click.command()
@click.option("--dry-run", is_flag=True, help="Only show what the retentions would purge.")
@yes_option
@click.pass_obj
def maintain(home: Path, dry_run: bool, is_confirmed: bool) -> None:
    """Purge, extend the calendars and free disk (Job_MaintainGIM)."""
    from infomart_assets.pipeline.maintenance.maintain import maintain_mart, preview_purges

    def print_purges(verb: str, purges: Iterable[tuple[str, int, int]]) -> None:
        for table, row_count, before_ts in purges:
            before = f"{datetime.fromtimestamp(before_ts, UTC):%Y-%m-%d %H:%M} UTC"
            click.echo(f"{verb} {row_count:,} rows of {table} from before {before}.")

    mart = connect_mart(home)
    if not dry_run and needs_confirmation(is_confirmed) and (due_purges := preview_purges(mart)):
        print_purges("Would purge", due_purges)
        confirm_deletion()
    purges = (preview_purges if dry_run else maintain_mart)(mart)
    print_purges("Would purge" if dry_run else "Purged", purges)
    if not purges:
        click.echo("Nothing is due to be purged.")


@click.command()
@click.pass_obj
def migrate(home: Path) -> None:
    """Bring the stored format up to this release's (Job_MigrateGIM)."""
    from infomart_assets.pipeline.maintenance.migrate import migrate_mart

    formats = migrate_mart(home)
    click.echo(f"The mart is in format {formats.stop}, after {len(formats)} steps.")


@click.command()
@click.argument("directory", metavar="FOLDER", type=_DIRECTORY)
@click.pass_obj
def backup(home: Path, directory: Path) -> None:
    """Copy the mart into a new directory. Cycles may go on meanwhile."""
    from infomart_assets.pipeline.maintenance.backup import create_backup

    commit = create_backup(connect_mart(home, migrating=True), directory)
    click.echo(f"Copied commit {commit} to {directory}, without passwords.")


@click.command()
@click.argument("directory", metavar="FOLDER", type=_DIRECTORY)
@click.option("--database", metavar="URL", help="An empty PostgreSQL database, not SQLite.")
@click.option("--lake", metavar="PLACE", help="An empty s3://bucket/prefix or directory.")
@click.pass_obj
def restore(home: Path, directory: Path, database: str | None, lake: str | None) -> None:
    """Make a new mart in the home directory from a backup."""
    from infomart_assets.pipeline.maintenance.backup import restore_backup

    click.echo(f"Restored the mart in {restore_backup(directory, home, database, lake).home}.")


@click.command()
@click.confirmation_option(
    prompt="Every other copy of this home will be refused from now on. Continue?"
)
@click.pass_obj
def relocate(home: Path) -> None:
    """Make this directory the mart's home, in place of the one that it was copied from."""

    mart = connect_mart(home, migrating=True, verify_location=False)
    mart.home_guard.record_location()
    click.echo(f"The mart's home is {mart.home}. Run `infomart doctor` to verify its files.")


@click.command()
@click.option("--again", is_flag=True, help="Export every row, not only what is new.")
@click.pass_obj
def export(home: Path, again: bool) -> None:
    """Write new and changed facts and dimensions to files (Job_ExportGIM)."""
    from infomart_assets.pipeline.maintenance.export import export_changes

    output_directory = export_changes(connect_mart(home), full_refresh=again)
    click.echo(
        f"Exported to {output_directory}."
        if output_directory
        else "Nothing is new since the last export."
    )


@click.command()
@click.argument("value")
@click.option("--dry-run", is_flag=True, help="Count the rows, and change nothing.")
@click.option("--yes", "-y", "is_confirmed", is_flag=True, help="Do not ask for confirmation.")
@click.pass_obj
def forget(home: Path, value: str, dry_run: bool, is_confirmed: bool) -> None:
    """Erase a customer's number, address or id, now and whenever it comes again."""
    from infomart_assets.pipeline.maintenance.forget import erase_value

    if not (dry_run or is_confirmed):
        confirm_deletion()
    erased, partial_matches = erase_value(connect_mart(home), value, dry_run)
    for table, rows in erased.items():
        click.echo(f"{'Would erase' if dry_run else 'Erased'} it from {rows:,} rows of {table}.")
    if not erased:
        click.echo("No row holds that value." + ("" if dry_run else " It is erased if it arrives."))
    for table, rows in partial_matches.items():
        click.echo(f"{rows:,} rows of {table} hold it inside other values, which are kept.")


@click.command()
@click.pass_obj
def doctor(home: Path) -> None:
    """Check connections, rights, sources and disk, and say what to fix."""
    from infomart_assets.pipeline.maintenance.doctor import FAULT, run_diagnostics

    fault_count = 0
    for level, subject, message in run_diagnostics(connect_mart(home)):
        click.echo(f"{level:8}{subject}: {message}")
        fault_count += level == FAULT
    if fault_count:
        raise MartError(f"Faults to fix: {fault_count}.")


@click.command()
@click.option(
    "--output",
    type=click.File("w", "utf-8", atomic=True),
    default="-",
    help="A file for node_exporter's textfile collector. It is replaced in one step.",
)
@click.pass_obj
def metrics(home: Path, output: TextIO) -> None:
    """Print freshness and run figures for Prometheus."""
    from infomart_assets.pipeline.maintenance.metrics import render_metrics

    # First, so that a failure leaves the earlier file in place.
    text = render_metrics(connect_mart(home))
    output.write(text)


@click.command()
@click.option("--runs", default=1, type=click.IntRange(1), help="How many it takes at once.")
@click.pass_obj
def worker(home: Path, runs: int) -> None:
    """Take Dagster's runs from the broker, until stopped."""
    from infomart_assets.model.core.settings import BROKER
    from infomart_assets.orchestration.celery import exec_worker
    from infomart_assets.orchestration.local_deployment import prepare_dagster_home

    if not (mart := connect_mart(home)).options.get(BROKER):
        raise MartError(f"A worker needs a broker: `infomart option set {BROKER} redis://HOST`.")
    exec_worker(mart, prepare_dagster_home(mart), runs)
