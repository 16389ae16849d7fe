"""The sources of a mart, in CTL_DS."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.core.idb_namespace import Namespace
from infomart_assets.model.iwd.options import CONFIGURATION_FILE
from infomart_assets.model.iwd.stages import IN_USE
from resources.control import SQL, Control, insert_rows
from resources.control_tables import CTL_DS, CTL_EXTRACT_HISTORY, CTL_STATE
from resources.errors import MartError
from resources.lake import Lake
from resources.options import format_suggestion
from resources.source_db import SourceDatabase
from resources.state import StateKey
from resources.transaction import Transaction
from resources.urls import with_password

IDB, CISCO_UCCE = SITE_KINDS = ("idb", "cisco-ucce")
"""The kinds of database that form sites."""
HIDDEN_SOURCE_NAME = "(hidden)"
"""Replaces a source's name for a user with a scope, since it can be another tenant's."""
_STATE_PREFIXES = (
    *("disabled", "error", "skipped", "alerted", "namespace", "namespace-confirmed"),
    *("extracted", "verified", "share", "owed", "consumed", "iwd/position", "unknown-codes"),
)
"""Of the states named `PREFIX/SOURCE_KEY`. A key is never reused, so others do no harm."""
SOURCE_STATE = StateKey[Any]("{}/{}", None)
"""By SourceStateName and source key."""
_NAMESPACE_STATE = StateKey[list[Any]]("namespace/{}", [])
"""The fields of a Namespace, by source key."""
_CONFIRMED_STATE = StateKey("namespace-confirmed/{}", False)
_NEXT_KEY_STATE = StateKey("next-source-key", 1)


@dataclass(frozen=True)
class Source:
    """A row of CTL_DS."""

    key: int
    name: str
    kind: str
    url: str | None = None
    ha_set: str | None = None
    unavailable: str | None = None
    latest_data_ts: int | None = None

    @property
    def password_name(self) -> str:
        return f"source-{self.name}"

    def open_database(self, mart: Mart) -> SourceDatabase:
        url = with_password(sa.make_url(self.url or ""), mart.home, self.password_name)
        return SourceDatabase(self.name, url)


def list_sources(mart: Mart | Lake) -> list[Source]:
    query = sa.select(SQL[CTL_DS]).order_by(SQL[CTL_DS].c.DATA_SOURCE_KEY)
    sources = [Source(*row) for row in mart.control.fetch_rows(query)]
    if (mart if isinstance(mart, Lake) else mart.lake).is_filtered:
        return [
            Source(source.key, HIDDEN_SOURCE_NAME, source.kind, unavailable=source.unavailable)
            for source in sources
        ]
    return sources


@dataclass(frozen=True)
class Site:
    """A standalone database or an HA set. Its events are stored under its first member's key."""

    members: tuple[Source, ...]
    active: tuple[Source, ...]
    """The members that have not been disabled."""

    @property
    def key(self) -> int:
        return self.members[0].key

    @property
    def is_redundant(self) -> bool:
        return self.members[0].ha_set is not None

    @property
    def name(self) -> str:
        return self.members[0].ha_set or self.members[0].name


def list_sites(mart: Mart | Lake, kinds: Sequence[str] = (IDB,)) -> list[Site]:
    grouped: dict[tuple[str, str | int], list[Source]] = {}
    for source in list_sources(mart):
        if source.kind in kinds:
            grouped.setdefault((source.kind, source.ha_set or source.key), []).append(source)
    return [
        Site(
            tuple(members),
            tuple(member for member in members if not get_source_state(mart, member, "disabled")),
        )
        for members in grouped.values()
    ]


def get_site(mart: Mart, source: Source) -> Site:
    for site in list_sites(mart, SITE_KINDS):
        if any(member.key == source.key for member in site.members):
            return site
    raise MartError(f"Source {source.name} has been removed.")


def get_namespace(states: Control | Transaction, source_key: int) -> Namespace:
    return Namespace(*states.get_state(_NAMESPACE_STATE.format(source_key)))


def is_namespace_confirmed(states: Control | Transaction, source_key: int) -> bool:
    return states.get_state(_CONFIRMED_STATE.format(source_key))


def set_namespace(
    transaction: Transaction, source_key: int, namespace: Namespace, is_confirmed: bool
) -> None:
    if namespace != get_namespace(transaction, source_key):
        transaction.set_state(_NAMESPACE_STATE.format(source_key), list(namespace))
    if is_confirmed != is_namespace_confirmed(transaction, source_key):
        transaction.set_state(_CONFIRMED_STATE.format(source_key), is_confirmed)


def get_idb_by_name(mart: Mart, name: str, kinds: Sequence[str] = (IDB,)) -> Source:
    idbs = {source.name.lower(): source for source in list_sources(mart) if source.kind in kinds}
    if name.lower() not in idbs:
        raise MartError(f"There is no IDB named {name}.{format_suggestion(name.lower(), idbs)}")
    return idbs[name.lower()]


SourceStateName = Literal["disabled", "error", "skipped", "alerted", "unknown-codes"]


def has_tasks(mart: Mart) -> bool:
    return bool(mart.control.get_state(IN_USE) or mart.options.get(CONFIGURATION_FILE))


def get_source_state(mart: Mart | Lake, source: Source, state_name: SourceStateName) -> Any:
    return mart.control.get_state(SOURCE_STATE.format(state_name, source.key))


def set_source_state(
    source: Source, state_name: SourceStateName, value: Any, transaction: Transaction
) -> None:
    if get_source_state(transaction.lake, source, state_name) != value:
        transaction.set_state(SOURCE_STATE.format(state_name, source.key), value)


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise MartError(
            f"{name!r} cannot name a source: use up to 64 letters, digits, '.', '_' or '-'."
        )


def insert_source(transaction: Transaction, source: Source) -> Source:
    """Adds the source under the next key."""
    # A state, so that if two writers add the same name, the second conflicts and finds it on retry.
    source = replace(source, key=transaction.get_state(_NEXT_KEY_STATE))
    transaction.set_state(_NEXT_KEY_STATE, source.key + 1)
    row = dict(zip(CTL_DS.schema, vars(source).values(), strict=True))
    transaction.on_commit(lambda connection: insert_rows(connection, CTL_DS, [row]))
    return source


def update_source(
    transaction: Transaction, source: Source, *conditions: sa.ColumnElement[bool], **values: object
) -> None:
    """Sets `values` in the CTL_DS row of `source` on commit, if the row meets `conditions`."""
    update = SQL[CTL_DS].update().where(SQL[CTL_DS].c.DATA_SOURCE_KEY == source.key, *conditions)
    transaction.on_commit(lambda connection: connection.execute(update.values(values)))


def update_url(source: Source, transaction: Transaction) -> None:
    update_source(transaction, source, URL=source.url)


def delete_source(transaction: Transaction, source: Source) -> None:
    """Deletes the source's row, its extraction history and its states."""
    deletes = [
        SQL[table].delete().where(SQL[table].c.DATA_SOURCE_KEY == source.key)
        for table in (CTL_DS, CTL_EXTRACT_HISTORY)
    ]
    transaction.on_commit(lambda connection: [connection.execute(delete) for delete in deletes])
    delete_states(transaction, f"({'|'.join(_STATE_PREFIXES)})/{source.key}(/|$)")


def delete_states(transaction: Transaction, pattern: str) -> None:
    """Deletes the states whose name starts with a match of the regular expression `pattern`."""
    table = SQL[CTL_STATE]
    delete = table.delete().where(table.c.NAME.regexp_match(f"^{pattern}"))
    transaction.on_commit(lambda connection: connection.execute(delete))


def update_unavailable_measures(
    transaction: Transaction, source: Source, measures: Sequence[str]
) -> None:
    """Keeps only the unavailable measures that are in `measures`; a later load may supply some."""
    previous = source.unavailable or ""
    if (
        remaining := ",".join(measure for measure in previous.split(",") if measure in measures)
    ) != previous:
        update_source(transaction, source, UNAVAILABLE=remaining)


def advance_latest_data_ts(transaction: Transaction, source: Source, ts: int) -> None:
    is_behind = sa.func.coalesce(SQL[CTL_DS].c.LATEST_DATA_TS, 0) < ts
    update_source(transaction, source, is_behind, LATEST_DATA_TS=ts)
