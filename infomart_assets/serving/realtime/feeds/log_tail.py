"""Reads the lines appended to a log and to its rotated copies."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from infomart_assets.extract.files.readers.text_files import (
    CHUNK_CHARACTERS,
    LINE,
    TEXT,
    read_line_chunks,
)
from infomart_assets.extract.load.watched_paths import Watch
from resources.errors import SourceError

_FINGERPRINT_BYTES = 64


class LogTailer:
    def __init__(self, watch: Watch, start: int) -> None:
        """Files last modified before `start` are skipped."""
        self._watch, self._start = watch, start
        self._positions: dict[int, tuple[int, bytes]] = {}
        """By inode: the read offset, and the bytes just before it."""
        self._has_begun = False

    def iter_new_lines(self) -> Iterator[Iterator[pl.DataFrame]]:
        """Yields an iterator over the chunks of new lines of each file, oldest file first."""
        files = {path: path.stat() for path in self._watch.list_paths()}
        if not files:
            raise SourceError(f"There is no queue log at {self._watch.path}.")
        self._positions = {
            stat.st_ino: self._positions.get(stat.st_ino, (0, b"")) for stat in files.values()
        }
        for path, status in sorted(files.items(), key=lambda entry: entry[1].st_mtime):
            if status.st_mtime >= self._start:
                yield self._read_appended(path, status.st_ino)
        self._has_begun = True

    def _read_appended(self, path: Path, inode: int) -> Iterator[pl.DataFrame]:
        offset, fingerprint = self._positions[inode]
        with path.open("rb") as file:
            if file.read(2) == b"\x1f\x8b":
                # A file that is compressed later has already been read under its previous name.
                yield from () if self._has_begun else read_line_chunks(path)
                return
            file.seek(offset - len(fingerprint))
            if file.read(len(fingerprint)) != fingerprint:
                offset, fingerprint = self._positions[inode] = file.seek(0), b""
            while block := _trim_partial_line(file.read(CHUNK_CHARACTERS)):
                text = block.decode(errors="replace").encode()
                yield pl.read_lines(text, name=TEXT).with_row_index(LINE)
                offset, fingerprint = (
                    file.seek(offset + len(block)),
                    (fingerprint + block[-_FINGERPRINT_BYTES:])[-_FINGERPRINT_BYTES:],
                )
                self._positions[inode] = offset, fingerprint


def _trim_partial_line(block: bytes) -> bytes:
    """Drops a trailing partial line, unless it fills the entire `block`."""
    return block[: block.rfind(b"\n") + 1] or (block if len(block) == CHUNK_CHARACTERS else b"")
