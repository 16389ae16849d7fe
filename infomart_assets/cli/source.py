"""The `source` commands that register, change, list and remove sources."""

from functools import partial
from pathlib import Path

import click

from infomart_assets.cli.operate import run_cycle_and_report
from infomart_assets.cli.shared import (
    Command,
    confirm_deletion,
    connect_mart,
    needs_confirmation,
    print_lines,
    yes_option,
)

_CONFIGURATION_OPTIONS = "--same-configuration-as and --separate-configuration"
_schema_option = click.option(
    "--schema",
    "--default-schema",
    metavar="NAME",
    help="The schema of its tables, if that is not the login's default.",
)


@click.group()
def source() -> None:
    """Register the databases that the mart reads."""


def _add_configuration_options(command: Command) -> Command:
    same_option = click.option(
        "--same-configuration-as", metavar="NAME", help="It shares that IDB's Configuration Server."
    )
    separate_option = click.option(
        "--separate-configuration",
        "is_separate",
        is_flag=True,
        help="It shares no other IDB's Configuration Server.",
    )
    return same_option(separate_option(command))


@source.command("add")
@click.argument("name")
@click.argument("url")
@click.option(
    "--kind",
    type=click.Choice(["idb", "cisco-ucce"], case_sensitive=False),
    default="idb",
    help="A Genesys IDB (the default), or Cisco UCCE's HDS or AW database.",
)
@click.option("--ha-set", metavar="SET", help="Members of one set are redundant copies.")
@_schema_option
@_add_configuration_options
@click.pass_obj
def add_source(
    home: Path,
    name: str,
    url: str,
    kind: str,
    ha_set: str | None,
    schema: str | None,
    same_configuration_as: str | None,
    is_separate: bool,
) -> None:
    """Register a database by its SQLAlchemy or JDBC URL.

    Its password comes from INFOMART_PASSWORD_SOURCE_<NAME>. One given in the URL is moved to
    passwords.toml in the home directory.

    An IDB is compared with the other IDBs to find out whether they share agents and queues.
    """
    from infomart_assets.extract.idb.extraction import add_idb
    from infomart_assets.extract.ucce.registration import add_hds
    from infomart_assets.runtime.source_registry import IDB

    if kind != IDB:
        if same_configuration_as or is_separate:
            raise click.UsageError(f"{_CONFIGURATION_OPTIONS} apply only to an IDB.")
        skipped_tables = add_hds(connect_mart(home), name, url, ha_set, schema)
        print_lines(
            f"Added source {name}. `infomart run` takes in its history.",
            *(f"  not read: {description}" for description in skipped_tables),
        )
        return
    if same_configuration_as and is_separate:
        raise click.UsageError(f"Specify only one of {_CONFIGURATION_OPTIONS}.")
    add_idb(connect_mart(home), name, url, ha_set, same_configuration_as, is_separate, schema)
    click.echo(f"Added source {name}. `infomart run` takes in its history.")
    _print_configuration(home, name)


@source.command("set-url")
@click.argument("name")
@click.argument("url")
@_schema_option
@click.pass_obj
def set_source_url(home: Path, name: str, url: str, schema: str | None) -> None:
    """Change a database's address. Its data and cursors stay; a password is handled as by `add`.

    Its schema stays too, unless another is specified. --schema '' selects the login's default.
    """
    from infomart_assets.extract.idb.registration import set_idb_url
    from infomart_assets.extract.ucce.registration import set_hds_url
    from infomart_assets.runtime.source_registry import IDB, SITE_KINDS, get_idb_by_name

    mart = connect_mart(home)
    set_url = set_idb_url if get_idb_by_name(mart, name, SITE_KINDS).kind == IDB else set_hds_url
    set_url(mart, name, url, schema)
    click.echo(f"Changed the address of source {name}. `infomart run` continues there.")


@source.command("set-configuration")
@click.argument("name")
@_add_configuration_options
@click.pass_obj
def set_source_configuration(
    home: Path, name: str, same_configuration_as: str | None, is_separate: bool
) -> None:
    """State whether an IDB shares its agents and queues with another IDB."""
    from infomart_assets.extract.idb.registration import set_idb_configuration

    if bool(same_configuration_as) == is_separate:
        raise click.UsageError(f"Specify exactly one of {_CONFIGURATION_OPTIONS}.")
    set_idb_configuration(connect_mart(home), name, same_configuration_as)
    _print_configuration(home, name)
    click.echo("`infomart run` rebuilds the facts that this changes.")


def _print_configuration(home: Path, name: str) -> None:
    from infomart_assets.runtime.source_registry import (
        get_idb_by_name,
        get_namespace,
        get_site,
        list_sites,
    )

    mart = connect_mart(home)
    site = get_site(mart, get_idb_by_name(mart, name))
    namespace = get_namespace(mart.control, site.key)
    other_sites = [other for other in list_sites(mart) if other.key != site.key]
    peers = [
        other.name for other in other_sites if get_namespace(mart.control, other.key) == namespace
    ]
    if peers:
        click.echo(f"Source {name} shares its configuration with {', '.join(peers)}.")
    elif other_sites:
        click.echo(f"Source {name} has a separate configuration, with its own agents and queues.")


@source.command("disable")
@click.argument("name")
@click.pass_obj
def disable_source(home: Path, name: str) -> None:
    """Stop reading and awaiting a database. Its data stays."""
    _set_disabled(home, name, True)
    click.echo(f"Source {name} is no longer read or awaited. Its data stays.")


@source.command("enable")
@click.argument("name")
@click.pass_obj
def enable_source(home: Path, name: str) -> None:
    """Read a database again, from where it was left."""
    _set_disabled(home, name, None)
    click.echo(f"Source {name} is read again. `infomart run` catches up.")


def _set_disabled(home: Path, name: str, value: bool | None) -> None:
    from infomart_assets.runtime.job_run import EXTRACT, JobRun
    from infomart_assets.runtime.source_registry import (
        SITE_KINDS,
        get_idb_by_name,
        set_source_state,
    )

    mart = connect_mart(home)
    database = get_idb_by_name(mart, name, SITE_KINDS)
    with JobRun(mart, EXTRACT) as job:
        job.transact(partial(set_source_state, database, "disabled", value))


@source.command("list")
@click.pass_obj
def list_sources(home: Path) -> None:
    """Show each source and its state."""
    from infomart_assets.cli.read import format_source_lines
    from infomart_assets.serving.status.summary import get_status

    lines = [
        line
        for entry in get_status(connect_mart(home))["sources"]
        for line in format_source_lines(entry)
    ]
    click.echo("\n".join(lines) or "There is no source yet.")


@source.command("remove")
@click.argument("name")
@click.option(
    "--file", "files", multiple=True, help="Only this file: its path, its name or its id."
)
@click.option("--dry-run", is_flag=True, help="Only show what would be removed.")
@yes_option
@click.pass_obj
def remove(
    home: Path, name: str, files: tuple[str, ...], dry_run: bool, is_confirmed: bool
) -> None:
    """Remove a source and everything derived from it, or only some of its files."""
    from infomart_assets.pipeline.jobs import source_removal

    mart = connect_mart(home)
    # Counted in any case, so that a wrong name is refused before any file is removed.
    descriptions = [source_removal.describe_file_removal(mart, name, file) for file in files] or [
        f"source {name} and its {source_removal.count_interactions(mart, name):,} interactions"
    ]
    if dry_run or needs_confirmation(is_confirmed):
        print_lines(*(f"Would remove {description}." for description in descriptions))
        if dry_run:
            return
        confirm_deletion()
    for file in files:
        print_lines(
            f"Removed {file} and its {source_removal.remove_file(mart, name, file):,} records."
        )
    if not files:
        interaction_count = source_removal.remove_source(mart, name)
        print_lines(f"Removed source {name} and its {interaction_count:,} interactions.")
    run_cycle_and_report(home)
