"""The list of loaded files, in STG_FILE."""

import hashlib
from collections.abc import Iterable
from functools import partial
from itertools import batched, islice
from pathlib import Path, PurePath
from typing import NamedTuple

import polars as pl

from infomart_assets.extract.files.readers.text_files import MAX_LINE_LENGTH, open_text, read_blocks
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.staging import FILE_KEY, STG_FILE
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.lake import Snapshot
from resources.windows import Window

FILE_NAME = pl.col("ORIGIN").str.split("/").list.last()


class FileIdentity(NamedTuple):
    key: int
    digest: str


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def create_identity(digest: str, *qualifiers: str) -> FileIdentity:
    return FileIdentity(int(hash_text("".join((digest, *qualifiers)))[:12], 16), digest)


def identify_file(path: Path, name: str, settings: str) -> FileIdentity:
    """Identifies a file by its prefix, which appends do not change, its `name` and `settings`."""
    with open_text(path, "latin-1") as file:
        return create_identity(hash_text(file.read(4096)), PurePath(name).name, settings)


def identify_log(path: Path) -> FileIdentity:
    """Identifies a log by its first line only, because rotation changes its name."""
    with open_text(path, "latin-1") as file:
        return create_identity(hash_text(file.readline(4096)))


def get_address(origin: str) -> str:
    """Returns a URL unchanged, and a path made absolute. A link keeps its own name."""
    return origin if "://" in origin else str(Path(origin).parent.resolve() / Path(origin).name)


def hash_content(path: Path) -> str:
    """Returns a digest of the file's text, whatever its compression and line endings."""
    content_hash = hashlib.sha256()
    with open_text(path, "latin-1") as file:
        for block in read_blocks(path, file):
            content_hash.update(block.encode(errors="replace"))
    return content_hash.hexdigest()[:32]


def hash_first_lines(path: Path, line_count: int) -> str:
    lines_hash = hashlib.sha256()
    with open_text(path, "latin-1") as file:
        lines = islice(iter(partial(file.readline, MAX_LINE_LENGTH), ""), line_count)
        for group in batched(lines, 100, strict=False):
            lines_hash.update("".join(group).encode(errors="replace"))
    return lines_hash.hexdigest()[:32]


def list_loaded_files(snapshot: Snapshot, source_key: int) -> pl.DataFrame:
    files = snapshot.scan(STG_FILE).filter(pl.col(SOURCE) == source_key)
    return files.sort("FIRST_TS", "ORIGIN").collect()


def record_loaded_files(
    writer: IngestWriter, files: Iterable[tuple[str, FileIdentity, Window]]
) -> None:
    """Stores each file's origin, and extends its time range by the window that was just read."""
    rows = [
        (
            file_identity.key,
            origin,
            file_identity.digest,
            window.start or None,
            window.end - 1 if window.end else None,
        )
        for origin, file_identity, window in files
    ]
    names = [FILE_KEY, "ORIGIN", "ORIGIN_ID", "FIRST_TS", "LAST_TS"]
    schema = {name: STG_FILE.schema[name] for name in names}
    new = STG_FILE.conform(writer.with_source_key(pl.DataFrame(rows, schema, orient="row")))
    old = writer.transaction.scan(STG_FILE).join(new.lazy(), STG_FILE.key, "semi").collect()
    merged_rows = (
        pl.concat([old, new])
        .group_by(STG_FILE.key)
        .agg(pl.last("ORIGIN", "ORIGIN_ID"), pl.min("FIRST_TS"), pl.max("LAST_TS"))
    )
    writer.transaction.replace(STG_FILE, old, merged_rows)
