"""Moves to passwords.toml the passwords, or parts of them, that format 1 stored in URLs."""

import re
from functools import partial
from operator import methodcaller
from pathlib import Path
from urllib.parse import quote, unquote

import sqlalchemy as sa

from infomart_assets.extract.iwd.servers import INTERACTIONS
from infomart_assets.mart import CONTROL_PASSWORD, OPTIONS_FILE, URL_OPTIONS
from infomart_assets.model.core import settings
from infomart_assets.model.iwd.stages import SERVERS
from infomart_assets.model.reports.channels import WEBHOOK
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import list_sources
from resources.control import SQL
from resources.control_tables import CTL_DS, CTL_ETL_HISTORY
from resources.options import write_option
from resources.transaction import Transaction
from resources.url_passwords import split_password
from resources.urls import parse_url, store_password, with_password, without_password
from resources.webhook import store_webhook_password

# Format 1 cut a password at its first @ and took the rest for the host. If the rest held a /, it
# ran on into the database name, where the @ that ends it was percent-encoded.
_SPLIT_PASSWORD = re.compile(
    r"(?P<login>[\w+]+://[^@/]*)@(?P<tail>[^?]*(?=@)|[^?]*(?=%40[^?]*[/:]))(?:@|%40)(?P<rest>.*)"
)


def move_passwords(job: JobRun) -> None:
    home, options = job.mart.home, job.options
    for option, name in {**URL_OPTIONS, settings.DATABASE: CONTROL_PASSWORD, WEBHOOK: ""}.items():
        if not (address := options.get(option)):
            continue
        if option is WEBHOOK:
            public_address = store_webhook_password(home, address)
        else:
            public_address = _move_password(job, address, name)
        if public_address != address:
            write_option(home / OPTIONS_FILE, option.section, option.name, public_address)
            options.set(option.section, option.name, public_address)
    job.transact(partial(_move_source_passwords, job))


def _move_source_passwords(job: JobRun, transaction: Transaction) -> None:
    table, servers = SQL[CTL_DS], transaction.get_state(SERVERS)
    for source in list_sources(job.mart):
        if source.name in servers:
            for part, address in servers[source.name].items():
                name = source.password_name + ("" if part == INTERACTIONS else f"-{part}")
                servers[source.name][part] = _move_password(job, address, name)
            transaction.set_state(SERVERS, servers)
        if source.url and "://" in source.url:
            public_address = _move_password(job, source.url, source.password_name)
            if public_address != source.url:
                update = table.update().filter_by(DATA_SOURCE_KEY=source.key)
                transaction.on_commit(methodcaller("execute", update.values(URL=public_address)))


def _move_password(job: JobRun, address: str, name: str) -> str:
    """Returns `address` without secrets, which it stores under `name`."""
    home = job.mart.home
    if address.startswith("sqlite"):
        return address
    if not split_password(address)[1] and (match := _SPLIT_PASSWORD.fullmatch(address)):
        password = _join_password(home, name, unquote(match["tail"]))
        rest = match["rest"].replace("%3A", ":")
        address = f"{match['login']}:{quote(password, safe='')}@{rest}"
        _redact_job_errors(job, match["tail"])
    url = parse_url(address)
    if (public_address := without_password(url)) != url.render_as_string(hide_password=False):
        store_password(url, home, name)
        return public_address
    return address


def _join_password(home: Path, name: str, tail: str) -> str:
    head = with_password(sa.URL.create("postgresql"), home, name).password or ""
    # After a crash, or if the operator has corrected it, the stored password is complete.
    return head if head.endswith(f"@{tail}") else f"{head}@{tail}"


def _redact_job_errors(job: JobRun, tail: str) -> None:
    """Connection errors quoted the tail as part of the user name or the host."""
    history = SQL[CTL_ETL_HISTORY]
    redacted = sa.func.replace(history.c.ERROR, f"@{tail}", "@***")
    with job.mart.control.begin() as connection:
        connection.execute(
            history.update().where(redacted != history.c.ERROR).values(ERROR=redacted)
        )
