"""Opens plain or gzipped text files, and enforces limits on line length and expansion."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO

import polars as pl

from resources.errors import MartError
from resources.text import normalize_unicode

LINE, TEXT, PARSE_ERROR = "_line", "_text", "_fault"
UTF_8, REPLACEMENT_CHARACTER = "utf-8", "\ufffd"
MAX_LINE_LENGTH = 1_000_000
CHUNK_CHARACTERS = 8_000_000
_MAX_EXPANSION_RATIO, _BASE_SIZE_LIMIT = 300, 16_000_000
_ENCODING_BY_BOM = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@contextmanager
def open_text(path: Path, encoding: str = UTF_8) -> Iterator[TextIO]:
    """Opens `path` as text. A byte-order mark overrides `encoding`."""
    try:
        # A file is opened more than once, and a pipe would lose what was read the first time.
        if path.is_fifo() or path.is_char_device():
            raise MartError(f"{path} is a pipe. Save its content as a file.")
        with path.open("rb") as raw:
            opener = gzip.open if raw.read(2) == b"\x1f\x8b" else open
        with opener(path, "rb") as content:
            prefix = content.read(3)
            content.seek(0)
            bom_encodings = (
                name for bom, name in _ENCODING_BY_BOM.items() if prefix.startswith(bom)
            )
            yield TextIOWrapper(content, next(bom_encodings, encoding), errors="replace")
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise MartError(f"{path} cannot be read: {error}") from None


def read_blocks(path: Path, file: TextIO) -> Iterator[str]:
    remaining_length = _MAX_EXPANSION_RATIO * path.stat().st_size + _BASE_SIZE_LIMIT
    while block := file.read(CHUNK_CHARACTERS):
        if (remaining_length := remaining_length - len(block)) < 0:
            raise MartError(f"{path} expands to over {_MAX_EXPANSION_RATIO} times its size.")
        yield block


def read_first_lines(path: Path, count: int, encoding: str = UTF_8) -> list[str]:
    with open_text(path, encoding) as file:
        lines = [file.readline(MAX_LINE_LENGTH) for _ in range(count)]
    if any("\0" in line for line in lines[:2]):
        raise MartError(f"{path} is not text in {encoding}. Save it as UTF-8.")
    return [normalize_unicode(line) for line in lines if line]


def read_line_chunks(
    path: Path, encoding: str = UTF_8, skipped: int = 0, is_growing: bool = False
) -> Iterator[pl.DataFrame]:
    """Yields chunks with LINE and TEXT columns.

    If `is_growing`, an unterminated last line is still being written, and is skipped.
    """
    with open_text(path, encoding) as file:
        for _ in range(skipped):
            file.readline(MAX_LINE_LENGTH)
        first_line_number = skipped + 1
        for block in read_blocks(path, file):
            text = normalize_unicode(block + file.readline(MAX_LINE_LENGTH + 1))
            lines = pl.read_lines(text.encode(), name=TEXT)
            if (lines[TEXT].str.len_bytes() > MAX_LINE_LENGTH).any():
                raise MartError(f"{path} has a line of over {MAX_LINE_LENGTH:,} characters.")
            if is_growing and not text.endswith("\n"):
                yield lines[:-1].with_row_index(LINE, first_line_number)
                return
            yield lines.with_row_index(LINE, first_line_number)
            first_line_number += lines.height
