"""Detects Parquet files that differ from what was written.

A file's CRC-32 is the end of its name, so the checksum is committed, copied and deleted with it.
"""

import math
import re
import zlib
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import polars as pl

from resources.state import StateKey
from resources.storage import StoragePath

CHECKSUMS_STATE = StateKey[dict[str, str]]("file-checksums", {})
"""The state that maps a file's path to its checksum, for files whose name has none."""
MISSING = "is missing"
_CHECKSUM_IN_NAME = re.compile(r"-([0-9a-f]{8})\.parquet$")


class ExpectedContent(NamedTuple):
    byte_count: int
    checksum: str | None


def compute_checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def parse_checksum(path: str) -> str | None:
    match = _CHECKSUM_IN_NAME.search(path)
    return match[1] if match else None


def find_defect(location: StoragePath, expected: ExpectedContent) -> str | None:
    """Reads the whole file. Returns a phrase such as "is missing", or None if it is intact."""
    try:
        content = location.read_bytes()
    except FileNotFoundError:
        return MISSING
    if len(content) != expected.byte_count:
        return f"has {len(content):,} bytes instead of {expected.byte_count:,}"
    if expected.checksum:
        return None if compute_checksum(content) == expected.checksum else "fails its checksum"
    try:
        pl.read_parquet(BytesIO(content))
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        return "is not valid Parquet"
    return None


def get_version(location: StoragePath) -> tuple[float, str]:
    """Returns the time of the last change and the ETag on S3. A missing file's time is infinite."""
    try:
        if isinstance(location, Path):
            return location.stat().st_ctime_ns, ""
        details = location.fs.info(location.path)
    except FileNotFoundError:
        return math.inf, ""
    return details["LastModified"].timestamp(), details["ETag"]


@lru_cache(maxsize=10_000)
def find_defect_cached(
    location: StoragePath, expected: ExpectedContent, version: tuple[float, str]
) -> str | None:
    """Like `find_defect`, but reads the file again only if `version` differs."""
    return find_defect(location, expected)
