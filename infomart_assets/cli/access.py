"""Commands that grant and revoke access to the pages."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path

import click

from infomart_assets.cli.shared import connect_mart, print_lines
from resources.errors import MartError


@click.group()
def access() -> None:
    """Give people access to the pages, each for their own tenants, teams and queues."""


def _parse_expiry(text: str, zone: tzinfo) -> datetime:
    now = datetime.now(UTC).replace(microsecond=0)
    try:
        if duration := re.fullmatch("([0-9]+) ?([smhd])", text):
            seconds = int(duration[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400}[duration[2]]
            expiry = now + timedelta(seconds=seconds)
        else:
            expiry = datetime.fromisoformat(text)
            is_date = len(text) <= len("YYYY-MM-DD")
            expiry = expiry.replace(tzinfo=expiry.tzinfo or zone) + timedelta(days=is_date)
        expiry = expiry.astimezone(UTC)
    except ValueError, OverflowError:
        raise MartError(
            "--expires takes a last day (2027-03-31), a time (2027-03-31T18:00) or a duration"
            f" (90d, 12h), not {text!r}."
        ) from None
    if expiry <= now:
        raise MartError(f"--expires {text} is not in the future.")
    return expiry


@access.command("add")
@click.argument("name")
@click.option("--tenant", "tenants", multiple=True, metavar="NAME", help="May be repeated.")
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="NAME",
    help="A team or a group of queues. May be repeated.",
)
@click.option("--queue", "queues", multiple=True, metavar="NAME", help="May be repeated.")
@click.option("--callers", "includes_callers", is_flag=True, help="Show callers' numbers.")
@click.option("--expires", metavar="WHEN", help="A last day, a time, or a duration such as 90d.")
@click.option("--no-token", is_flag=True, help="NAME can sign in only through the proxy.")
@click.pass_obj
def add_access(
    home: Path,
    name: str,
    tenants: tuple[str, ...],
    groups: tuple[str, ...],
    queues: tuple[str, ...],
    includes_callers: bool,
    expires: str | None,
    no_token: bool,
) -> None:
    """Grant NAME the named tenants, groups and queues, or else everything, and print a token."""
    from infomart_assets.serving.access.grants import add_grant
    from infomart_assets.serving.access.scope import Scope

    mart = connect_mart(home)
    expiry = None if expires is None else _parse_expiry(expires, mart.zone)
    scope = Scope(tenants, groups, queues, includes_callers)
    grant, token = add_grant(mart, name, scope, expiry, has_token=not no_token)
    print_lines(
        f"{name} sees {grant.scope.title}, {'with' if includes_callers else 'without'} callers'"
        f" numbers{f', until {expiry.astimezone(mart.zone):%Y-%m-%d %H:%M}' if expiry else ''}."
    )
    if token:
        print_lines("The token is shown only this once:", token)


@access.command("list")
@click.pass_obj
def list_access(home: Path) -> None:
    """List the grants, with their scopes and status."""
    from infomart_assets.serving.access.grants import read_grants

    mart = connect_mart(home)
    if not (grants := read_grants(mart.home)):
        print_lines("There are no grants. Create one with `infomart access add NAME`.")
        return
    rows = [("NAME", "STATUS", "TENANTS", "GROUPS", "QUEUES", "CALLERS", "TOKEN", "EXPIRES")]
    for grant in grants:
        scope = grant.scope
        rows.append(
            (
                grant.name,
                grant.status,
                ", ".join(scope.tenants) or "(all)",
                ", ".join(scope.groups) or "-",
                ", ".join(scope.queues) or "-",
                "shown" if scope.includes_callers else "hidden",
                "yes" if grant.token_hash else "no",
                f"{grant.expires.astimezone(mart.zone):%Y-%m-%d %H:%M}" if grant.expires else "-",
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print_lines(*("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows))


@access.command("revoke")
@click.argument("name")
@click.pass_obj
def revoke_access(home: Path, name: str) -> None:
    """End the access of NAME at once, in open browsers and event streams too."""
    from infomart_assets.serving.access.grants import revoke_grant

    print_lines(f"Revoked the access of {revoke_grant(connect_mart(home), name).name}.")
