"""Files in a local directory or on S3. An S3 path is a UPath, which has the methods of Path.

The S3 clients read their credentials, region and endpoint from the standard AWS_ variables.
"""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from polars.exceptions import ComputeError

from resources.errors import MartError, get_error_summary

if TYPE_CHECKING:
    from upath import UPath

type StoragePath = Path | UPath


class FileInfo(NamedTuple):
    size: int
    modified: float
    etag: str | None
    """S3's content identifier."""


def is_on_s3(location: str | StoragePath) -> bool:
    return str(location).startswith("s3://")


def resolve_path(address: str, base: Path) -> StoragePath:
    """Parses `address`: s3://bucket/prefix, or a local path that may be relative to `base`."""
    if not re.match(r"[\w+:]+://", address):
        return base / Path(address).expanduser()
    if not re.fullmatch(r"s3://[\w.-]+(/.*)?", address):
        # The address is not repeated, since it may hold a password.
        raise MartError("A location must be a path or s3://bucket/prefix, without credentials.")
    if not find_spec("s3fs"):
        raise MartError('S3 needs an extra. Run `pip install ".[s3]"` in the source directory.')
    # Imported here because it is slow to load, and a local mart never needs it.
    from upath import UPath

    return UPath(address.rstrip("/"), use_listings_cache=False)


@contextmanager
def translate_storage_errors(
    location: StoragePath, action: str = "reach", *extra_types: type[Exception]
) -> Iterator[None]:
    """Converts disk and S3 errors, and exceptions of `extra_types`, to MartError."""
    error_types: tuple[type[Exception], ...] = (OSError, ComputeError, *extra_types)
    if is_on_s3(location):
        from botocore.exceptions import BotoCoreError

        error_types += (BotoCoreError,)
    try:
        yield
    except error_types as error:
        cause = getattr(error, "strerror", None) or get_error_summary(error)
        raise MartError(f"Cannot {action} {location}: {cause}") from None


def list_files(directory: StoragePath) -> dict[str, FileInfo]:
    """Returns every file below `directory`, by relative path. S3 returns 1,000 per request."""
    from upath import UPath

    directory = UPath(directory)
    with translate_storage_errors(directory, "list"):
        entries = directory.fs.find(directory.path, detail=True)
    prefix = directory.path.rstrip("/") + "/"
    return {
        path.removeprefix(prefix): FileInfo(
            details["size"], _get_modified_time(details), details.get("ETag")
        )
        for path, details in entries.items()
        if path.startswith(prefix) and not path.endswith("/")
    }


def _get_modified_time(details: dict[str, datetime | float]) -> float:
    modified = details.get("LastModified") or details["mtime"]
    return modified.timestamp() if isinstance(modified, datetime) else modified


def write_file(file: StoragePath, content: bytes) -> None:
    """Returns once `content` is durable."""
    with translate_storage_errors(file.parent, "write to"):
        if isinstance(file, Path):
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
        else:
            file.write_bytes(content)


@contextmanager
def write_atomically[P: StoragePath](path: P) -> Iterator[P]:
    """Yields a temporary path, whose file or directory replaces `path` if the block succeeds.

    Readers never see partial content. On S3, where every write is atomic, it yields `path`.
    """
    if not isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, "content.partial")
        yield cast(P, temporary_path)
        temporary_path.replace(path)


def copy_file(source: StoragePath, target: StoragePath) -> bool:
    """Returns False if `source` does not exist."""
    with translate_storage_errors(source, "read"):
        try:
            content = source.read_bytes()
        except FileNotFoundError:
            return False
    write_file(target, content)
    return True


def remove_files(directory: StoragePath, paths: list[str]) -> None:
    """Ignores the `paths` that do not exist."""
    with translate_storage_errors(directory, "delete from"):
        if isinstance(directory, Path):
            for path in paths:
                (directory / path).unlink(missing_ok=True)
        elif paths:
            directory.fs.rm([(directory / path).path for path in paths])


def require_writable(directory: StoragePath) -> None:
    probe = f"probe-{uuid.uuid4().hex}"
    write_file(directory / probe, b"infomart")
    remove_files(directory, [probe])
