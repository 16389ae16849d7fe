"""Commands that set a mart up."""

from pathlib import Path

import click

from infomart_assets.cli.shared import confirm_deletion, connect_mart, needs_confirmation


@click.command()
@click.option("--time-zone", required=True, help="The IANA zone of its days, such as Europe/Paris.")
@click.option("--database", metavar="URL", help="PostgreSQL for the control tables, not SQLite.")
@click.option("--lake", metavar="PLACE", help="An empty s3://bucket/prefix or directory.")
@click.option("--first-day-of-week", metavar="DAY", help="Such as monday. By default, sunday.")
@click.option("--iso-weeks", is_flag=True, help="ISO 8601: from Monday, and not cut at New Year.")
@click.pass_obj
def init(
    home: Path,
    time_zone: str,
    database: str | None,
    lake: str | None,
    first_day_of_week: str | None,
    iso_weeks: bool,
) -> None:
    """Create a mart."""
    from infomart_assets.mart import Mart
    from infomart_assets.model.core.settings import FIRST_DAY_OF_WEEK, ISO_WEEKS
    from infomart_assets.pipeline.jobs.etl_cycle import run_job
    from infomart_assets.runtime.job_run import INITIALIZE

    week_options = dict(ISO_WEEKS) if iso_weeks else {}
    if first_day_of_week:
        week_options[FIRST_DAY_OF_WEEK] = first_day_of_week
    mart = Mart.create(home, time_zone, database, lake, week_options)
    run_job(mart, INITIALIZE)
    click.echo(f"Created a mart in {mart.home}.")


@click.group()
def option() -> None:
    """Read and change infomart.toml."""


@option.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name", metavar="SECTION.NAME")
@click.argument("value")
@click.option("--dry-run", is_flag=True, help="Change nothing; count the rows it would mask.")
# No -y: a VALUE that begins with a hyphen would be searched for it.
@click.option("--yes", "is_confirmed", is_flag=True, help="Mask stored rows without asking.")
@click.pass_obj
def set_option(home: Path, name: str, value: str, dry_run: bool, is_confirmed: bool) -> None:
    """Check a value and store it."""
    from infomart_assets.model.core.operations import MASKED_DIGITS
    from infomart_assets.pipeline.maintenance.stored_masking import (
        count_unmasked_rows,
        mask_stored_rows,
    )
    from infomart_assets.runtime.applied_options import has_unapplied_options
    from infomart_assets.serving.alerts.rules import check_rule_option
    from infomart_assets.serving.publish.publishing import publish_mart
    from infomart_assets.serving.reports.registry import check_option

    section, _, option_name = name.partition(".")
    mart = connect_mart(home)
    check_option(mart.options, section, option_name, value)
    check_rule_option(mart, section, option_name, value)
    is_masking = False
    if mart.options.find(section, option_name) is MASKED_DIGITS:
        mart.options.set(section, option_name, value)
        is_masking = mart.options.get(MASKED_DIGITS) > 0
    if is_masking and (dry_run or needs_confirmation(is_confirmed)):
        row_counts = count_unmasked_rows(mart)
        for table_name, row_count in row_counts.items():
            click.echo(f"Would mask {row_count:,} stored rows of {table_name}.")
        if row_counts and not dry_run:
            confirm_deletion()
    if dry_run:
        click.echo("Nothing was changed.")
        return
    mart.set_option(section, option_name, value)
    if is_masking:
        for table_name, row_count in mask_stored_rows(mart).items():
            click.echo(f"Masked {row_count:,} stored rows of {table_name}.")
        publish_mart(mart)
    # Opening hours decide which times are gaps.
    if has_unapplied_options(mart) or section.startswith("opening-hours"):
        from infomart_assets.aggregate.finality.finality import update_finality
        from infomart_assets.runtime.job_run import JobRun

        with JobRun(mart, "infomart option") as job:
            update_finality(job)


@option.command("list")
@click.pass_obj
def list_options(home: Path) -> None:
    """Show every option's value."""

    options = connect_mart(home).options
    lines = {
        str(declared): f"{declared.default}  (default)"
        for declared in options.declared
        if "*" not in str(declared)
    }
    for section, values in options.configured.items():
        for name, value in values.items():
            lines[f"{section}.{name}"] = "(set)" if options.find(section, name).is_secret else value
    click.echo("\n".join(f"{name} = {value}" for name, value in lines.items()))
