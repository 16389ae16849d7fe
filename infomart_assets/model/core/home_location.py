"""Refuses a copy of a home directory that shares the database or the lake with its original.

A mart is a database and a lake. Copying the home duplicates whichever of the two lies inside it,
the local part, while the other stays shared. A commit from the copy would then list files that
the original lacks, or delete files that the original lists. So the shared part holds a record of
the local part: its directory, and the last commit that it has seen.
"""

import json
import socket
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from infomart_assets.model.core import settings
from resources import storage
from resources.control import LAST_COMMIT, lock_counters, read_state, write_state
from resources.errors import MartError
from resources.lake import Lake
from resources.options import Options
from resources.state import StateKey

HOME_STATE = StateKey("home", "")
LOCATION_STATE = StateKey[tuple[Sequence[Any], int] | None]("home-location", None)
"""The fields of a `_Record`."""
_LOCATION_FILE = "_home-location.json"
_COPY_ADVICE = (
    "For a separate mart, run `infomart backup DIRECTORY` in the original and"
    " `infomart --home NEW_HOME restore DIRECTORY`."
)
_RELOCATE_ADVICE = "If this directory replaces the original for good, run `infomart relocate`."


class Location(NamedTuple):
    """Identifies a directory. A rename or another mount path keeps `inode`; a copy does not."""

    home: str
    directory: str
    host: str
    inode: int

    @classmethod
    def from_directory(cls, home: Path, directory: Path) -> Self:
        inode = directory.stat().st_ino if directory.exists() else 0
        return cls(str(home), str(directory.resolve()), socket.gethostname(), inode)

    def is_copy_of(self, original: Location) -> bool:
        """True if `original` is another directory that exists, or may exist on its own host."""
        if self.host != original.host:
            return self.inode != original.inode
        directory = Path(original.directory)
        return (
            directory.exists()
            and directory.stat().st_ino == original.inode
            and not (self.inode and directory.samefile(self.directory))
        )


class _Record(NamedTuple):
    location: Location
    commit_number: int

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        location, commit_number = json.loads(text)
        return cls(Location(*location), commit_number)


class HomeGuard:
    """The record is in the lake's file `_LOCATION_FILE`, and in the database's `LOCATION_STATE`."""

    def __init__(self, home: Path, options: Options, lake: Lake) -> None:
        self._home, self._lake = home, lake
        self._has_local_database = not options.get(settings.DATABASE)
        root = lake.root
        self._has_local_lake = isinstance(root, Path) and root.resolve().is_relative_to(home)
        if self._has_local_database:
            # A copy of infomart.toml repeats an absolute path, even one inside the home.
            is_absolute = Path(options.get(settings.LAKE)).is_absolute()
            self._is_needed = is_absolute or not self._has_local_lake
            self._directory = home
        else:
            # Every home reaches the same files on S3, whereas a path may lead elsewhere.
            self._is_needed = isinstance(root, Path)
            self._directory = Path(str(root))

    def verify_location(self) -> None:
        """Raises MartError for a copy or an outdated home, and records the path of a moved one."""
        if not self._is_needed:
            return
        location = Location.from_directory(self._home, self._directory)
        record = self._read_shared_record()
        original = record.location if record else self._get_initial_location()
        has_local_part = self._has_local_database or self._has_local_lake
        if has_local_part and original and location.is_copy_of(original):
            raise MartError(self._describe_copy(location, original))
        has_moved = has_local_part and location != original
        # The local part is written first, so only an outdated one is behind the shared record.
        is_behind = record is not None and self._read_local_commit() < record.commit_number
        is_replaced = has_moved and (original is None or location.inode != original.inode)
        if is_behind and self._has_local_database:
            raise MartError(self._describe_outdated("its database lacks the latest commits"))
        if (is_behind or is_replaced) and (paths := self._lake.list_missing_paths()):
            cause = f"{self._lake.root} lacks {len(paths):,} committed files, such as {paths[0]}"
            raise MartError(self._describe_outdated(cause))
        if has_moved or record is None:
            self.record_location(is_new_home=has_moved)

    def record_commit(self) -> None:
        """Called after a job, so that every earlier copy of the local part is outdated."""
        if not self._is_needed:
            return
        self.verify_location()
        record = self._read_shared_record()
        if record is None or record.commit_number != self._lake.control.get_state(LAST_COMMIT):
            self.record_location(is_new_home=False)

    def record_location(self, is_new_home: bool = True) -> None:
        """Makes this home the one that may use the shared part. A worker's is not a new home."""
        # The lock orders concurrent writers, so the recorded commit number never decreases.
        with self._lake.control.begin() as connection:
            lock_counters(connection)
            if is_new_home:
                write_state(connection, HOME_STATE, str(self._home), commit=0)
            if self._is_needed:
                self._write_record(connection)

    def _write_record(self, connection: sa.Connection) -> None:
        with storage.translate_storage_errors(self._directory, "write to"):
            self._directory.mkdir(parents=True, exist_ok=True)
        location = Location.from_directory(self._home, self._directory)
        record = _Record(location, read_state(connection, LAST_COMMIT))
        target = self._lake.root / _LOCATION_FILE
        with storage.translate_storage_errors(self._lake.root, "write to"):
            if isinstance(target, Path):
                target.parent.mkdir(parents=True, exist_ok=True)
            with storage.write_atomically(target) as temporary_path:
                storage.write_file(temporary_path, json.dumps(record).encode())
        write_state(connection, LOCATION_STATE, record, commit=0)

    def _read_shared_record(self) -> _Record | None:
        if self._has_local_database:
            return self._read_lake_record()
        state = self._lake.control.get_state(LOCATION_STATE)
        return _Record(Location(*state[0]), state[1]) if state else None

    def _read_local_commit(self) -> int:
        if self._has_local_database:
            return self._lake.control.get_state(LAST_COMMIT)
        record = self._read_lake_record()
        return record.commit_number if record else -1

    def _read_lake_record(self) -> _Record | None:
        with storage.translate_storage_errors(self._lake.root, "read the lake in"):
            try:
                return _Record.parse((self._lake.root / _LOCATION_FILE).read_bytes())
            except FileNotFoundError, ValueError, TypeError:
                return None

    def _get_initial_location(self) -> Location | None:
        """Without a record, returns the location where the mart was created, if it still exists."""
        home = Path(self._lake.control.get_state(HOME_STATE))
        if home != self._home and not has_same_storage(home, self._home):
            return None
        is_inside = self._directory.is_relative_to(self._home)
        relative_path = self._directory.relative_to(self._home) if is_inside else self._directory
        return Location.from_directory(home, home / relative_path)

    def _describe_copy(self, location: Location, original: Location) -> str:
        shared_part = "lake" if self._has_local_database else "database"
        host = "" if location.host == original.host else f" on {original.host}"
        return (
            f"{self._home} is a copy of the mart in {original.home}{host}, and both use one"
            f" {shared_part}, so using the copy would damage the original. Nothing was changed."
            f" {_COPY_ADVICE} {_RELOCATE_ADVICE}"
        )

    def _describe_outdated(self, cause: str) -> str:
        return (
            f"{self._home} is an outdated or incomplete copy of the mart: {cause}. Nothing was"
            " changed. Use the current home and lake, or restore a backup. If neither exists,"
            " run `infomart relocate` and then `infomart repair`."
        )


def has_same_storage(home: Path, other_home: Path) -> bool:
    """True if both homes have the same mart id, and name the same database and lake."""

    def describe_storage(directory: Path) -> list[object]:
        configuration = tomllib.loads((directory / "infomart.toml").read_text("utf-8-sig"))
        section = configuration.get(settings.DATABASE.section, {})
        addresses = [section.get(option.name) for option in (settings.DATABASE, settings.LAKE)]
        return [(directory / "mart-id").read_text(), *addresses]

    try:
        return describe_storage(home) == describe_storage(other_home)
    except OSError, ValueError:
        return False
