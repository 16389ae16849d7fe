"""The `infomart import-history` command."""

from datetime import datetime
from pathlib import Path

import click

from infomart_assets.cli.shared import (
    confirm_deletion,
    connect_mart,
    needs_confirmation,
    print_lines,
    yes_option,
)


@click.command("import-history")
@click.argument("url")
@click.option(
    "--until",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="DATE",
    help="The first day that is not imported. By default, all days before today are.",
)
@click.option("--schema", help="The schema of the Info Mart's tables, if not the login's.")
@click.option("--replace", "can_replace", is_flag=True, help="Delete an earlier import first.")
@click.option("--dry-run", is_flag=True, help="Check the Info Mart and print the plan only.")
@yes_option
@click.pass_obj
def import_history(
    home: Path,
    url: str,
    until: datetime | None,
    schema: str | None,
    can_replace: bool,
    dry_run: bool,
    is_confirmed: bool,
) -> None:
    """Import the history of an Info Mart database, or of its export at the path URL."""
    from infomart_assets.pipeline.history import importer, report
    from infomart_assets.pipeline.history.legacy_mart import open_legacy_mart
    from infomart_assets.pipeline.history.replacement import choose_plan
    from infomart_assets.pipeline.history.survey import Survey

    mart = connect_mart(home)
    until_ts = int(until.replace(tzinfo=mart.zone).timestamp()) if until else None
    with open_legacy_mart(mart, url, schema) as legacy:
        survey = Survey(mart, legacy)
        plan, is_new_plan = choose_plan(survey, until_ts, can_replace)
        print_lines(*report.iter_notes(survey))
        if dry_run:
            print_lines(*report.describe_plan(survey, plan), "Nothing was changed.")
            return
        if can_replace and needs_confirmation(is_confirmed):
            confirm_deletion()
        if plan["is_complete"]:
            click.echo("This history is already imported, so nothing was changed.")
        else:
            plan = importer.run_import(survey, plan, is_new_plan)
        print_lines(*report.describe_plan(survey, plan))
        for line in report.iter_comparison(survey, plan):
            print_lines(line)
