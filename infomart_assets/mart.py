"""A mart: its home directory, options, control database and lake."""

import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.aggregates.retention import compute_retention_bounds
from infomart_assets.model.catalog.catalog import OPTIONS, Catalog, build_catalog
from infomart_assets.model.core import settings
from infomart_assets.model.core.calendar import (
    CALENDAR_SETTINGS_STATE,
    SiteCalendar,
    find_changed_calendars,
)
from infomart_assets.model.core.home_location import HOME_STATE, HomeGuard
from infomart_assets.model.core.imported_history import HISTORY_STATE, LEVEL_WINDOWS_STATE
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.model.reports import channels
from resources.control import Control
from resources.errors import MartError
from resources.lake import Lake
from resources.options import Option, Options, write_option
from resources.secret_options import store_secret
from resources.state import StateKey
from resources.storage import StoragePath, is_on_s3, list_files, require_writable, resolve_path
from resources.transaction import Transaction
from resources.urls import parse_url, store_password, with_password, without_password

FORMAT_VERSION = 2
OPTIONS_FILE = "infomart.toml"
CONTROL_PASSWORD = "database"
URL_OPTIONS = {
    agg.AGG_JDBC_URL: "aggregation",
    settings.BROKER: "broker",
    settings.PUBLISH_URL: "publishing",
}
"""The options that hold a URL, each with the name under which its password is stored."""
SUB_HOUR_STATE = StateKey("sub-hour-seconds", 0)
FORMAT_STATE = StateKey("format-version", 0)
FEATURE_STATE = StateKey[bool | None]("feature {}", None)
_IDENTITY_FILE = "mart-id"
_IDENTITY_STATE = StateKey[str | None]("mart-id", None)


class Mart:
    is_private_copy = False
    """True for a private copy of the control database, whose commits no reader may see."""

    def __init__(
        self,
        home: Path,
        database: sa.URL | None = None,
        migrating: bool = False,
        verify_location: bool = True,
    ) -> None:
        """`database` is an alternative URL of the control database that infomart.toml names."""
        self.home = home.resolve()
        if not has_mart(home):
            raise MartError(f"There is no mart in {self.home}. Create one with `infomart init`.")
        self.options = read_options(self.home)
        url = database or get_control_url(self.home, self.options.get(settings.DATABASE))
        self.control = self._connect_verified(url)
        self.lake = Lake(resolve_path(self.options.get(settings.LAKE), self.home), self.control)
        if (stored_format := self.control.get_state(FORMAT_STATE)) > FORMAT_VERSION:
            raise MartError(
                f"This mart is stored in format {stored_format}, and this release of infomart reads"
                f" format {FORMAT_VERSION}. Install the release that wrote it, or a later one."
            )
        self.home_guard = HomeGuard(self.home, self.options, self.lake)
        if verify_location:
            self.home_guard.verify_location()
        if stored_format < FORMAT_VERSION and not migrating:
            raise MartError(
                f"This mart is stored in the older format {stored_format}."
                " Run `infomart backup`, then `infomart migrate`."
            )
        self.check_calendar()
        for feature in agg.FEATURES:
            if (is_on := self.control.get_state(FEATURE_STATE.format(feature.name))) is not None:
                self.options.set(feature.section, feature.name, str(is_on).lower())

    @classmethod
    def create(
        cls,
        home: Path,
        time_zone: str,
        database: str | None = None,
        lake: str | None = None,
        initial_options: Mapping[Option[Any], str] | None = None,
    ) -> Mart:
        """Creates an empty mart. Leaves no files if an argument is invalid."""
        if has_mart(home):
            raise MartError(f"There is already a mart in {home.resolve()}.")
        options = Options(OPTIONS, {})
        for option, value in {settings.TIME_ZONE: time_zone, **(initial_options or {})}.items():
            options.set(option.section, option.name, value)
        url, identity = (
            _require_supported(get_control_url(home.resolve(), database)),
            uuid.uuid4().hex,
        )
        if lake:
            options.set(settings.LAKE.section, settings.LAKE.name, str(resolve_empty_lake(lake)))
        elif list_files(lake_directory := home / settings.LAKE.default):
            raise MartError(f"{lake_directory} is not empty. Move it away, or name another home.")
        if not database:
            home.mkdir(parents=True, exist_ok=True)
        identity_state = {_IDENTITY_STATE: identity, HOME_STATE: str(home.resolve())}
        Control(url).create({FORMAT_STATE: FORMAT_VERSION, **identity_state})
        home.mkdir(parents=True, exist_ok=True)
        (home / _IDENTITY_FILE).write_text(identity)
        if database:
            store_password(parse_url(database), home, CONTROL_PASSWORD)
            options.set(settings.DATABASE.section, settings.DATABASE.name, without_password(url))
        header = "# `infomart option list` shows every option with its default.\n"
        (home / OPTIONS_FILE).write_text(header, encoding="utf-8")
        for section, values in options.configured.items():
            for name, value in values.items():
                write_option(home / OPTIONS_FILE, section, name, value)
        return cls(home)

    @cached_property
    def catalog(self) -> Catalog:
        return build_catalog(self.options)

    @property
    def zone(self) -> ZoneInfo:
        return self.options.get(settings.TIME_ZONE)

    def check_calendar(self) -> None:
        """Rejects a changed calendar if some stored periods could not be rebuilt with it."""
        built_with = self.control.get_state(CALENDAR_SETTINGS_STATE)
        for site, stored in find_changed_calendars(self.options, built_with).items():
            if site.calendar.days.week_boundaries != stored.days.week_boundaries:
                self._check_weeks_derivable(site)

    def _check_weeks_derivable(self, site: SiteCalendar) -> None:
        purged, snapshot = self.control.get_state(PURGED_STATE), self.lake.take_snapshot()
        # With a week pattern, the months consist of weeks.
        levels = ["WEEK", "MONTH", "QRTR", "YEAR"] if site.calendar.days.week_pattern else ["WEEK"]
        for hierarchy, level in product(list_hierarchies(self.options), levels):
            table = hierarchy.tables[level]
            if hierarchy.calendar.name == site.table.name and (
                extent := snapshot.get_extent(table)
            ):
                bounds = compute_retention_bounds(hierarchy, site.calendar, purged)
                imported = self.control.get_state(LEVEL_WINDOWS_STATE.format(hierarchy.stage))
                if extent.start < bounds[level].derivable_from or level in imported:
                    raise MartError(
                        f"The weeks of {site.table.name} cannot change: {table.name} has rows whose"
                        f" days and facts are purged. Keep the week options of [{site.section}], or"
                        " purge those rows first."
                    )

    def check_sub_hour_interval(self) -> None:
        """Rejects a new sub-hour length if some stored rows could not be rebuilt with it."""
        history = self.control.get_state(HISTORY_STATE)
        if history and history["sub_hour_seconds"] > self.options.get(agg.SUB_HOUR_SECONDS):
            raise MartError(
                f"{agg.SUB_HOUR_SECONDS} cannot be shorter than the imported SUBHR periods of"
                f" {history['sub_hour_seconds'] // 60} minutes."
            )
        if self.control.get_state(SUB_HOUR_STATE) in (0, self.options.get(agg.SUB_HOUR_SECONDS)):
            return
        purged, snapshot = self.control.get_state(PURGED_STATE), self.lake.take_snapshot()
        for hierarchy in list_hierarchies(self.options):
            extent = snapshot.get_extent(hierarchy.levels["SUBHR"])
            if extent and any(
                purged.get(table.name, 0) > extent.start for table in hierarchy.inputs
            ):
                raise MartError(
                    f"{agg.SUB_HOUR_SECONDS} cannot change: {hierarchy.levels['SUBHR'].name} has"
                    " rows whose facts are purged. Keep the value, or purge those rows first."
                )

    def set_option(self, section: str, name: str, value: str) -> None:
        option = self.options.find(section, name)
        if option in (settings.DATABASE, settings.LAKE):
            raise MartError(f"{option} is set by `infomart init --{option.name}`.")
        if option is settings.BROKER and value and self.control.is_sqlite:
            raise MartError("Workers need a mart made with `infomart init --database URL`.")
        if option in URL_OPTIONS and value:
            url = (
                _require_supported(parse_url(value))
                if option is agg.AGG_JDBC_URL
                else parse_url(value)
            )
            self.options.set(section, name, value := without_password(url))
            store_password(url, self.home, URL_OPTIONS[option])
        if option.is_secret and option in channels.SUBJECT.options:
            # This validates the secret before it replaces the stored one.
            self.options.set(section, name, value)
            value = store_secret(self.home, channels.get_secret_name(section, name), value)
        self.options.set(section, name, value)
        self.check_calendar()
        agg.check_offsets(self.options)
        self.catalog = build_catalog(self.options)
        self.check_sub_hour_interval()
        write_option(self.home / OPTIONS_FILE, section, name, value)
        if option in agg.FEATURES:
            # The value of `infomart agg -setFeature` would override this one and later edits of it.
            transaction = Transaction(self.lake, JOB_NAME="infomart option")
            transaction.set_state(FEATURE_STATE.format(option.name), None)
            transaction.commit()

    def get_url(self, option: Option[str]) -> sa.URL | None:
        """Returns the URL of `option` with its password, or None if the option is not set."""
        if not (address := self.options.get(option)):
            return None
        return with_password(parse_url(address), self.home, URL_OPTIONS[option])

    def set_feature(self, feature: Option[bool], is_on: bool) -> None:
        """Stores `feature` in the control database, where it overrides infomart.toml."""
        transaction = Transaction(self.lake, JOB_NAME="infomart agg")
        transaction.set_state(FEATURE_STATE.format(feature.name), is_on)
        transaction.commit()
        self.options.set(feature.section, feature.name, str(is_on).lower())
        self.catalog = build_catalog(self.options)

    @contextmanager
    def use_aggregation_url(self) -> Iterator[None]:
        """Within the block, connects to the database through gim-etl.agg-jdbc-url, if set."""
        if not (url := self.get_url(agg.AGG_JDBC_URL)):
            yield
            return
        default_control = self.control
        login = url._replace(
            username=url.username or default_control.url.username,
            password=url.password or default_control.url.password,
        )
        self.control = self.lake.control = self._connect_verified(login)
        try:
            yield
        finally:
            self.control.engine.dispose()
            self.control = self.lake.control = default_control

    def _connect_verified(self, url: sa.URL) -> Control:
        control = connect_control(url)
        # With another mart's file list, a writer would corrupt this lake.
        identity = self.home / _IDENTITY_FILE
        if identity.exists() and identity.read_text() != control.get_state(_IDENTITY_STATE):
            raise MartError(
                f"{without_password(url)} is not the database of the mart in {self.home}."
            )
        return control


def connect_control(url: sa.URL) -> Control:
    if (
        _require_supported(url).get_backend_name() == "sqlite"
        and not Path(url.database or "").exists()
    ):
        raise MartError(f"The mart's control database {url.database} is missing.")
    return Control(url)


def resolve_empty_lake(address: str) -> StoragePath:
    """Requires an empty, writable `address`: two marts would delete each other's files."""
    location = resolve_path(address, Path.cwd())
    # Readers of Delta tables disagree on how other characters are escaped.
    if is_on_s3(location) and not re.fullmatch(r"s3://[\w./-]+", address, re.ASCII):
        raise MartError("A lake's prefix on S3 may hold only letters, digits and . _ - /")
    if list_files(location):
        raise MartError(f"{location} is not empty. Name a new location for the lake.")
    require_writable(location)
    return location


def get_home(url: sa.URL) -> Path:
    """Returns the home directory that the control database at `url` records."""
    return Path(connect_control(url).get_state(HOME_STATE))


def _require_supported(url: sa.URL) -> sa.URL:
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise MartError(
            f"The mart's database must be PostgreSQL or SQLite, not {without_password(url)}."
        )
    return url


def read_options(home: Path) -> Options:
    return Options.read(OPTIONS, home / OPTIONS_FILE)


def has_mart(home: Path) -> bool:
    return (home / OPTIONS_FILE).is_file()


def get_control_url(home: Path, database: str | None) -> sa.URL:
    if not database:
        return sa.URL.create("sqlite", database=str(home / "control.db"))
    return with_password(parse_url(database), home, CONTROL_PASSWORD)
