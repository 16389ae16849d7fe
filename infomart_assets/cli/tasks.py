"""Commands of the iWD Data Mart."""

from pathlib import Path

import click

from infomart_assets.cli.shared import (
    confirm_deletion,
    connect_mart,
    needs_confirmation,
    yes_option,
)

_JOBS = (
    *("initialize", "load-configuration", "load-intraday", "aggregate-intraday"),
    *("aggregate-statistics", "load-historical", "aggregate-historical", "maintain", "prune"),
)


@click.group()
def tasks() -> None:
    """Back-office tasks: the iWD Data Mart."""


@tasks.command("add-server")
@click.argument("name")
@click.argument("url")
@click.option("--event-log", metavar="URL", help="If the Event Log has a database of its own.")
@click.option("--configuration", metavar="URL", help="If the configuration's tables have one.")
@click.pass_obj
def add(home: Path, name: str, url: str, event_log: str | None, configuration: str | None) -> None:
    """Register an Interaction Server by its database's SQLAlchemy or JDBC URL."""
    from infomart_assets.extract.iwd import servers

    optional_urls = {servers.EVENT_LOG: event_log, servers.CONFIGURATION: configuration}
    extra_urls = {part: address for part, address in optional_urls.items() if address}
    servers.add_server(connect_mart(home), name, {servers.INTERACTIONS: url, **extra_urls})
    click.echo(f"Added source {name}. `infomart run` takes in its tasks.")


@tasks.command("run")
@click.argument("job", type=click.Choice(_JOBS))
@click.option("--dry-run", is_flag=True, help="For maintain and prune: count, and delete nothing.")
@yes_option
@click.pass_obj
def run_job(home: Path, job: str, dry_run: bool, is_confirmed: bool) -> None:
    """Run one of the nine jobs, and none of those that follow it."""
    from infomart_assets.extract.iwd.servers import list_servers
    from infomart_assets.model.iwd import options
    from infomart_assets.pipeline.jobs import iwd_chain
    from infomart_assets.pipeline.maintenance.iwd_maintain import describe_expiries
    from infomart_assets.pipeline.maintenance.iwd_prune import prune_event_log
    from infomart_assets.runtime import clock
    from infomart_assets.serving.publish.publishing import publish_mart

    def prune_servers(is_dry_run: bool) -> int:
        """Prints each server's event count, and returns their sum."""
        if not (registered_servers := list_servers(mart)):
            click.echo("Nothing to prune: no Interaction Server is registered.")
        total_count, verb = 0, "would delete" if is_dry_run else "deleted"
        for server in registered_servers:
            total_count += (event_count := prune_event_log(mart, server, is_dry_run))
            click.echo(f"{server.source.name}: Prune {verb} {event_count:,} events.")
        return total_count

    def run_prune(_: object) -> None:
        prune_servers(is_dry_run=False)

    def print_deletions() -> bool:
        """Returns True if the job would delete anything."""
        if is_prune:
            return prune_servers(is_dry_run=True) > 0
        descriptions = describe_expiries(mart, clock.get_current_timestamp())
        click.echo("\n".join(descriptions) or "Nothing has expired.")
        return bool(descriptions)

    mart, is_prune = connect_mart(home), job == options.PRUNE
    deletes_data = is_prune or job == options.MAINTAIN
    if dry_run and not deletes_data:
        raise click.UsageError("Only maintain and prune have a --dry-run.")
    if dry_run:
        print_deletions()
        return
    if is_prune and not mart.options.get(options.PRUNE_ENABLED):
        raise click.ClickException(
            f"Prune is off. Try it with --dry-run, then set {options.PRUNE_ENABLED} to true."
        )
    if deletes_data and needs_confirmation(is_confirmed) and print_deletions():
        confirm_deletion()
    iwd_chain.run_job(mart, job, function=run_prune if is_prune else None)
    publish_mart(mart)
    click.echo(f"{options.format_job_name(job)} has finished.")


@tasks.command()
@click.pass_obj
def status(home: Path) -> None:
    """Count the tasks by status, and the events that needed a rule for bad input."""
    from infomart_assets.runtime.sql import execute_query
    from infomart_assets.serving.output import print_table

    mart = connect_mart(home)
    for query in (
        "SELECT NAME AS SOURCE, STATUS_NAME AS STATUS, COUNT(*) AS TASKS FROM TASK_FACT"
        " JOIN STATUS ON STATUS_KEY = CURRENT_STATUS_KEY",
        "SELECT NAME AS SOURCE, ANOMALY, SOURCE_STATE, SUM(EVENTS) AS EVENTS FROM TASK_ANOMALIES",
    ):
        by_source = f"{query} JOIN CTL_DS USING (DATA_SOURCE_KEY) GROUP BY ALL ORDER BY ALL"
        with execute_query(mart, by_source) as rows:
            print_table(rows)
