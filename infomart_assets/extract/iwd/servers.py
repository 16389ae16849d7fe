"""Interaction Servers as sources: their databases, column mappings and iWD configuration."""

from dataclasses import dataclass
from typing import Any

import polars as pl
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.iwd.configuration import Configuration
from infomart_assets.model.iwd.dimensions import ETL_CUSTOM_MAP
from infomart_assets.model.iwd.fields import ATTRIBUTES, SERVER
from infomart_assets.model.iwd.options import (
    COLUMNS,
    CONFIGURATION_FILE,
    INTERACTIONS_TABLE,
    LOAD_CONFIGURATION,
    LOG_TABLE,
    MAPPINGS_TABLE,
    OBJECTS_TABLE,
    format_job_name,
)
from infomart_assets.model.iwd.stages import IN_USE, SERVERS
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, check_name, insert_source, list_sources
from resources.errors import MartError, SourceError
from resources.options import Option, read_toml
from resources.source_db import SourceDatabase
from resources.transaction import Transaction
from resources.urls import parse_url, store_password, with_password, without_password

INTERACTIONS, EVENT_LOG, CONFIGURATION = "interactions", "event-log", "configuration"
"""A server's databases, which may all be one."""
_FIELDS = dict.fromkeys((*COLUMNS, *(attribute.name for attribute in ATTRIBUTES)))


@dataclass(frozen=True)
class Server:
    source: Source
    urls: dict[str, sa.URL]

    def open_database(self, role: str) -> SourceDatabase:
        return SourceDatabase(self.source.name, self.urls[role])


def _get_password_name(source: Source, role: str) -> str:
    return source.password_name + ("" if role == INTERACTIONS else f"-{role}")


def _create_server(mart: Mart, source: Source, urls: dict[str, sa.URL]) -> Server:
    authenticated_urls = {
        role: with_password(url, mart.home, _get_password_name(source, role))
        for role, url in urls.items()
    }
    return Server(
        source,
        dict.fromkeys((EVENT_LOG, CONFIGURATION), authenticated_urls[INTERACTIONS])
        | authenticated_urls,
    )


def list_servers(mart: Mart) -> list[Server]:
    addresses = mart.control.get_state(SERVERS)
    return [
        _create_server(
            mart, source, {role: sa.make_url(url) for role, url in addresses[source.name].items()}
        )
        for source in list_sources(mart)
        if source.kind == SERVER
    ]


def add_server(mart: Mart, name: str, addresses: dict[str, str]) -> None:
    """Registers a server. Raises an error if a required table or column is missing."""
    check_name(name)
    urls = {role: parse_url(address) for role, address in addresses.items()}
    redacted_urls = {role: without_password(url) for role, url in urls.items()}
    source = Source(0, name, SERVER, redacted_urls[INTERACTIONS])
    server = _create_server(mart, source, urls)
    for role, reader in ((INTERACTIONS, map_live_tasks), (EVENT_LOG, map_event_log)):
        with server.open_database(role) as database:
            reader(mart, database)

    def register_server(transaction: Transaction) -> None:
        for other in list_sources(mart):
            if other.name.lower() == name.lower() or (other.kind, other.url) == (
                SERVER,
                source.url,
            ):
                raise MartError(f"The source {other.name} already has that name or database.")
        for role, url in urls.items():
            store_password(url, mart.home, _get_password_name(source, role))
        insert_source(transaction, source)
        transaction.set_state(SERVERS, transaction.get_state(SERVERS) | {name: redacted_urls})
        transaction.set_state(IN_USE, True)

    with JobRun(mart, format_job_name(LOAD_CONFIGURATION)) as job:
        job.transact(register_server)


@dataclass(frozen=True)
class MappedTable:
    database: SourceDatabase
    table: sa.Table
    columns: dict[str, sa.Column[Any]]
    """The table's columns by field name. Fields that the table lacks are absent."""

    def select(self, *fields: str) -> sa.Select[Any]:
        """Returns a query for `fields`, or for all mapped fields if none is passed."""
        return sa.select(*(self.columns[field].label(field) for field in fields or self.columns))

    def read(self, query: sa.Select[Any], max_rows: int) -> pl.DataFrame:
        """Returns the rows of `query` with every field as text, and null for unselected fields."""
        rows = cast_to_text(self.database.read(query, max_rows))
        null_columns = (
            pl.lit(None, pl.String).alias(field) for field in _FIELDS if field not in rows.columns
        )
        return rows.with_columns(null_columns)


def cast_to_text(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(pl.all().cast(pl.String).str.strip_chars().replace("", None))


def map_event_log(mart: Mart, database: SourceDatabase) -> MappedTable:
    return _map_table(mart, database, LOG_TABLE, ("event-id", "id", "event", "time"))


def map_live_tasks(mart: Mart, database: SourceDatabase) -> MappedTable:
    return _map_table(mart, database, INTERACTIONS_TABLE, ("id",))


def _map_table(
    mart: Mart, database: SourceDatabase, option: Option[str], required: tuple[str, ...]
) -> MappedTable:
    name = mart.options.get(option)
    if (table := database.reflect_table(name.upper())) is None:
        raise SourceError(f"Source {database.name} has no table {name}. Set {option} to its name.")
    custom = mart.lake.take_snapshot().scan(ETL_CUSTOM_MAP).filter(OBJECT_TYPE="TASK").collect()
    fields = {attribute.column.name: attribute.name for attribute in ATTRIBUTES}
    names = {field: mart.options.get(column_option) for field, column_option in COLUMNS.items()} | {
        fields[column]: (attribute,) for _, column, attribute in custom.rows()
    }
    columns = {
        field: table.c[candidate.upper()]
        for field, candidates in names.items()
        for candidate in reversed(candidates)
        if candidate.upper() in table.c
    }
    # The log's own `id` cannot be both the event's number and the task's id.
    if "event-id" in required and columns.get("id") is columns.get("event-id"):
        columns.pop("id", None)
    for field in required:
        if field not in columns:
            raise SourceError(
                f"Source {database.name}: {name} has no column for `{field}`."
                f" Set {COLUMNS[field]} to its name."
            )
    return MappedTable(database, table, columns)


def read_configuration(mart: Mart) -> Configuration:
    """Reads the iWD Manager objects and custom mappings, from a file and the servers' tables."""
    settings_by_origin: dict[str, dict[str, Any]] = {}
    if file := mart.options.get(CONFIGURATION_FILE):
        if not (path := mart.home / file).is_file():
            raise MartError(f"{CONFIGURATION_FILE} names {path}, which does not exist.")
        settings_by_origin[str(path)] = read_toml(path)
    for server in list_servers(mart):
        with server.open_database(CONFIGURATION) as database:
            settings_by_origin[f"Source {database.name}"] = _read_configuration_tables(
                mart, database
            )
    configuration = Configuration()
    for origin, settings in settings_by_origin.items():
        try:
            configuration.add_settings(settings)
        except ValueError as error:
            raise MartError(f"{origin}: {error}") from None
    return configuration


def _read_configuration_tables(mart: Mart, database: SourceDatabase) -> dict[str, Any]:
    def read_rows(name: str, *required_columns: str) -> list[dict[str, Any]]:
        if (table := database.reflect_table(name.upper())) is None:
            return []
        if any(column.upper() not in table.c for column in required_columns):
            raise MartError(
                f"Source {database.name}: {name} needs {' and '.join(required_columns)}."
            )
        query = sa.select(*(column.label(column.name.lower()) for column in table.c))
        return cast_to_text(database.read(query)).to_dicts()

    mappings = read_rows(mart.options.get(MAPPINGS_TABLE), "name", "value")
    settings: dict[str, Any] = {
        str(mapping["name"]): mapping["value"] or "" for mapping in mappings
    }
    for row in read_rows(mart.options.get(OBJECTS_TABLE), "kind", "id"):
        kind = "-".join(str(row.pop("kind")).lower().replace("_", " ").split())
        settings.setdefault(kind, []).append(row)
    return settings
