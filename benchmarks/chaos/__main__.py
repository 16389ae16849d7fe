"""`python -m benchmarks.chaos`: runs real cycles under random faults, and verifies the result."""

import tempfile
from pathlib import Path

import click

from benchmarks.chaos.campaign import run_campaign
from tests.support.postgres import run_postgres


@click.command(context_settings={"show_default": True})
@click.option("--faults", default=200, type=click.IntRange(1))
@click.option("--seed", default=1, help="Fixes the data and the faults, but not where each lands.")
@click.option("--calls", default=2000, type=click.IntRange(100))
def main(faults, seed, calls):
    """Fails if a reader saw part of a commit, or the mart did not come to equal a rebuild."""
    with tempfile.TemporaryDirectory() as directory, run_postgres() as server:
        url = server.create_database()
        outcome = run_campaign(Path(directory), server, url, faults, seed, calls, click.echo)
    kinds = ", ".join(f"{count} {kind}" for kind, count in outcome.faults.most_common())
    click.echo(f"{outcome.faults.total()} faults in {outcome.cycles} cycles: {kinds}.")
    click.echo(
        f"The reader checked {', '.join(f'{n} {kind}' for kind, n in outcome.reads.items())}."
    )
    if outcome.problems:
        raise SystemExit("\n\n".join(outcome.problems))
    click.echo("With no manual step, the mart and its copies equal a clean rebuild.")


main()
