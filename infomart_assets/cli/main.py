"""The `infomart` command. Each command imports what it needs, so that none waits for Dagster."""

import sys
from pathlib import Path

import click

from infomart_assets.cli import (
    access,
    agg,
    alerts,
    directory,
    explain,
    import_history,
    load,
    maintenance,
    manage,
    operate,
    planning,
    read,
    repair,
    source,
    tasks,
)
from infomart_assets.cli.redacting_group import RedactingGroup
from infomart_assets.model.core.home import DEFAULT_HOME, HOME_VARIABLE
from resources.allocator import configure_allocator
from resources.errors import MartError


@click.group(
    cls=RedactingGroup,
    commands=[
        manage.init,
        manage.option,
        source.source,
        load.load,
        load.rejects,
        import_history.import_history,
        directory.directory,
        operate.run,
        operate.simulate,
        operate.up,
        operate.demo,
        operate.live,
        access.access,
        read.sql,
        read.status,
        read.changes,
        read.report,
        planning.forecast,
        planning.staffing,
        alerts.alerts,
        explain.explain,
        explain.trace,
        explain.compare,
        agg.agg,
        tasks.tasks,
        maintenance.worker,
        maintenance.publish,
        maintenance.maintain,
        maintenance.migrate,
        maintenance.backup,
        maintenance.restore,
        maintenance.relocate,
        maintenance.export,
        maintenance.forget,
        maintenance.doctor,
        maintenance.metrics,
        repair.repair,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    envvar=HOME_VARIABLE,
    show_envvar=True,
    default=DEFAULT_HOME,
    help="The mart's directory.",
)
@click.version_option(package_name="infomart")
@click.pass_context
def infomart(context: click.Context, home: Path) -> None:
    """An open contact-centre data mart."""
    context.obj = home.expanduser()


def main() -> None:
    configure_allocator()
    try:
        infomart()
    except MartError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {prefix}{error.strerror or error}")
