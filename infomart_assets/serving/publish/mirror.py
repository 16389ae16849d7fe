"""Copies the published tables to the database of infomart.publish-url, using only SQLAlchemy.

One row in the target stores the replica's state, and is updated in the same transaction as the
data. The control database caches that row, so that a cycle without changes need not connect.
"""

import json
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NotRequired

import polars as pl
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.core import settings
from infomart_assets.model.core.home_location import HOME_STATE, Location, has_same_storage
from infomart_assets.serving.publish.change_set import (
    DeleteKeys,
    DeleteWindow,
    InsertRows,
    Operation,
    ReplicaState,
    advance_state,
    has_unpublished_changes,
    iter_table_changes,
)
from infomart_assets.serving.publish.layout import list_published_tables
from infomart_assets.serving.publish.schema import SERVED_STATE_PREFIX
from resources.control import SQL, lock_counters, read_state, write_state
from resources.control_tables import CTL_AUDIT_LOG
from resources.errors import MartError, get_error_summary
from resources.state import StateKey
from resources.table import Table
from resources.urls import describe_missing_driver, with_search_path


class MirrorState(ReplicaState):
    owner: str
    shapes: dict[str, int]
    """The schema checksum of each table, by name."""
    names: list[str]
    """The tables and views that this module may drop."""
    location: NotRequired[Sequence[Any]]
    commit_time: NotRequired[str | None]
    url: NotRequired[str]
    """Only in the control database's copy."""


MIRROR_STATE = StateKey[MirrorState | None](f"{SERVED_STATE_PREFIX}mirrored", None)
_OWNER_STATE = StateKey(f"{SERVED_STATE_PREFIX}mirror-owner", "")
_TYPES: dict[str, Any] = {
    "integer": sa.Integer(),
    "bigint": sa.BigInteger(),
    # SQLite would round twenty digits.
    "numeric(20)": sa.Numeric(20, 0).with_variant(sa.Text(), "sqlite"),
    "double precision": sa.Double(),
    # Oracle's CLOB and SQL Server's NTEXT cannot be grouped by.
    "text": sa.UnicodeText()
    .with_variant(sa.String(4000), "oracle")
    .with_variant(sa.Unicode(), "mssql"),
    "timestamp": sa.DateTime(),
    "date": sa.Date(),
}
_STATE_TABLE = sa.Table(
    "infomart_copy",
    sa.MetaData(),
    sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("description", sa.Text().with_variant(sa.Text(1 << 20), "mysql", "mariadb")),
)


def is_behind(mart: Mart) -> bool:
    if not (address := mart.options.get(settings.PUBLISH_URL)):
        return False
    state = mart.control.get_state(MIRROR_STATE)
    return (
        not state
        or state.get("url") != address
        or state["shapes"] != _compute_schema_checksums(mart)
        or has_unpublished_changes(mart, state)
    )


def publish_changes(mart: Mart, full_refresh: bool) -> int:
    with connect_to_target(mart) as connection:
        _sync_schema(connection, mart, full_refresh)
        with _lock_state(connection) as state:
            snapshot, row_count = mart.lake.take_snapshot(), 0
            changes = list(iter_table_changes(mart, snapshot, state))
            for change in changes:
                for operation in change.plan_operations(mart.lake):
                    row_count += _apply_operation(connection, change.table, operation)
            advanced = advance_state(state, snapshot, changes)
            state |= {"commit": advanced["commit"], "rows": advanced["rows"]}
            state["commit_time"] = _get_commit_time(mart, snapshot.commit_number)
    with mart.control.begin() as control_connection:
        lock_counters(control_connection)
        write_state(
            control_connection,
            MIRROR_STATE,
            state | {"url": mart.options.get(settings.PUBLISH_URL)},
            0,
        )
    return row_count


def _apply_operation(connection: sa.Connection, table: Table, operation: Operation) -> int:
    """Returns the number of inserted rows."""
    target, dialect = _build_sqlalchemy_table(table), connection.dialect.name
    match operation:
        case DeleteWindow((start, end)):
            conditions = [target.c[table.time].between(start, end - 1)] if table.time else []
            connection.execute(target.delete().where(*conditions))
        case DeleteKeys(_, keys):
            key_conditions = (target.c[name] == sa.bindparam(name) for name in keys.columns)
            connection.execute(
                target.delete().where(*key_conditions), _to_parameters(keys, dialect)
            )
        case InsertRows(_, rows):
            connection.execute(target.insert(), _to_parameters(rows, dialect))
            return rows.height
    return 0


@contextmanager
def connect_to_target(mart: Mart) -> Iterator[sa.Connection]:
    url = mart.get_url(settings.PUBLISH_URL)
    assert url
    is_sqlite = url.get_backend_name() == "sqlite"
    try:
        connect_args = {"timeout": 600} if is_sqlite else {}
        with sa.create_engine(
            with_search_path(url), poolclass=sa.NullPool, connect_args=connect_args
        ).connect() as connection:
            if is_sqlite:
                # So that readers do not wait for the copy.
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                # Erased values must not remain in free pages.
                connection.exec_driver_sql("PRAGMA secure_delete=ON")
                connection.commit()
            yield connection
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise MartError(f"Publishing to {url}: {describe_missing_driver(url, error)}") from None
    except sa.exc.SQLAlchemyError as error:
        raise MartError(
            f"Publishing to {url} failed, and the next run will try again:"
            f" {get_error_summary(error)}"
        ) from None


@contextmanager
def _lock_state(connection: sa.Connection) -> Iterator[MirrorState]:
    """Yields the replica's state in a transaction that blocks other publishers, then saves it."""
    with connection.begin():
        connection.execute(_STATE_TABLE.update().values(version=_STATE_TABLE.c.version + 1))
        state = json.loads(connection.scalars(sa.select(_STATE_TABLE.c.description)).one())
        yield state
        connection.execute(_STATE_TABLE.update().values(description=json.dumps(state)))


def _sync_schema(connection: sa.Connection, mart: Mart, full_refresh: bool) -> None:
    """Many databases commit on CREATE, so a table's name is recorded before it is created."""
    owner, checksums = _ensure_owner_id(mart), _compute_schema_checksums(mart)
    with connection.begin():
        _STATE_TABLE.create(connection, checkfirst=True)
        if connection.scalar(sa.select(_STATE_TABLE.c.version)) is None:
            empty = MirrorState(commit=0, rows={}, owner=owner, shapes={}, names=[])
            connection.execute(
                _STATE_TABLE.insert().values(version=0, description=json.dumps(empty))
            )
    with _lock_state(connection) as state:
        location = Location.from_directory(mart.home, mart.home)
        if not full_refresh and (
            state["owner"] != owner or _is_from_other_home(mart, location, state)
        ):
            raise MartError(
                f"{connection.engine.url} holds another mart's copy, or that of another copy of"
                f" this home. Give this mart its own {settings.PUBLISH_URL}, or replace what is"
                " there with `infomart publish --again`."
            )
        state["location"] = location
        if state["shapes"] == checksums and not full_refresh:
            return
        tables = list_published_tables(mart.catalog)
        names = {name.lower() for table in tables for name in (table.name, *table.aliases)}
        if foreign := (names & _list_relations(connection).keys()) - set(state["names"]):
            raise MartError(
                f"{connection.engine.url} has a table {min(foreign).upper()} that infomart did not"
                " make. Publish to a database or schema of its own."
            )
        unchanged = {
            name: checksum
            for name, checksum in checksums.items()
            if state["shapes"].get(name) == checksum
        }
        state["shapes"] = {} if full_refresh else unchanged
        state["rows"] = {
            name: count for name, count in state["rows"].items() if name in state["shapes"]
        }
        if full_refresh:
            state |= {"commit": 0, "commit_time": None}
        state |= {"owner": owner, "names": sorted({*state["names"], *names})}
    with _lock_state(connection) as state:
        kept_tables = [table for table in tables if table.name in state["shapes"]]
        kept_names = {
            name.lower() for table in kept_tables for name in (table.name, *table.aliases)
        }
        for name, kind in _list_relations(connection).items():
            if name in state["names"] and name not in kept_names:
                quoted = connection.dialect.identifier_preparer.quote(name)
                connection.exec_driver_sql(f"DROP {kind} {quoted}")
        for table in (table for table in tables if table not in kept_tables):
            (target := _build_sqlalchemy_table(table)).create(connection)
            for alias in table.aliases:
                connection.execute(sa.CreateView(sa.select(target), alias.lower()))
        state |= {"shapes": checksums, "names": sorted(names)}


def _is_from_other_home(mart: Mart, location: Location, description: MirrorState) -> bool:
    """A copied home has its original's owner id if the control database was copied with it."""
    if mart.options.get(settings.DATABASE):
        return False
    if "location" in description:
        is_copy = location.is_copy_of(Location(*description["location"]))
    else:
        initial_home = Path(mart.control.get_state(HOME_STATE))
        is_copy = (
            description["commit"] > 0
            and has_same_storage(initial_home, mart.home)
            and not initial_home.samefile(mart.home)
        )
    # An outdated home lacks the published commit, or has made a different one with its number.
    commit_time = _get_commit_time(mart, description["commit"])
    has_diverged = commit_time and description.get("commit_time") not in (None, commit_time)
    return bool(
        is_copy or has_diverged or description["commit"] > mart.lake.take_snapshot().commit_number
    )


def _get_commit_time(mart: Mart, commit_number: int) -> str | None:
    query = sa.select(SQL[CTL_AUDIT_LOG].c.INSERTED).filter_by(COMMIT_NUMBER=commit_number)
    return next((str(inserted) for (inserted,) in mart.control.fetch_rows(query)), None)


def _ensure_owner_id(mart: Mart) -> str:
    """Returns the owner id.

    The mart id is unsuitable: a restored mart has it, with other commits.
    """
    with mart.control.begin() as connection:
        lock_counters(connection)
        owner: str = read_state(connection, _OWNER_STATE) or uuid.uuid4().hex
        write_state(connection, _OWNER_STATE, owner, commit=0)
    return owner


def _list_relations(connection: sa.Connection) -> dict[str, str]:
    """Returns VIEW or TABLE by name. Views come first, since they must be dropped first."""
    inspector = sa.inspect(connection)
    views = {name.lower(): "VIEW" for name in inspector.get_view_names()}
    return views | {name.lower(): "TABLE" for name in inspector.get_table_names()}


def _compute_schema_checksums(mart: Mart) -> dict[str, int]:
    return {
        table.name: zlib.crc32(repr([table.time, table.aliases, table.schema]).encode())
        for table in list_published_tables(mart.catalog)
    }


def _build_sqlalchemy_table(table: Table) -> sa.Table:
    # SQLAlchemy treats a lower-case name as case-insensitive.
    indexed = (table.time, *table.key[:1], "INTERACTION_ID")
    columns = (
        sa.Column(
            column.name.lower(),
            _TYPES[column.sql_type],
            key=column.name,
            index=column.name in indexed and column.dtype.is_integer(),
        )
        for column in table.columns
    )
    return sa.Table(table.name.lower(), sa.MetaData(), *columns)


def _to_parameters(rows: pl.DataFrame, dialect: str) -> list[dict[str, Any]]:
    if dialect == "sqlite":
        rows = rows.cast({pl.selectors.decimal(): pl.String})
    return rows.to_dicts()
