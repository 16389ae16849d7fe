"""Splits JSON into records, which may be in arrays, newline-delimited or concatenated."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from infomart_assets.extract.files.readers import json_fields
from infomart_assets.extract.files.readers.text_files import (
    LINE,
    PARSE_ERROR,
    TEXT,
    open_text,
    read_blocks,
    read_first_lines,
)
from resources.errors import MartError

MAX_RECORD_LENGTH = 64_000_000
MIN_BULK_SPLIT_LENGTH = 200_000
"""Text below this length is faster to split one record at a time."""
_DETECTION_RECORD_COUNT = 50
_RECORD_SEPARATOR = re.compile(r"[\s,\[\]\ufeff]*")
_MAX_PAGE_SUFFIX_LENGTH = 1_000_000
_EMPTY_PAGE = {"totalHits", "cursor", "dataAvailabilityDate", "aggregations"}
_SCHEMA = {LINE: pl.UInt32, TEXT: pl.String, PARSE_ERROR: pl.String}
_decode = json.JSONDecoder().raw_decode


class _Record(NamedTuple):
    line: int
    text: str
    parse_error: str | None = None


def read_records(path: Path, ids: tuple[str, ...], page: str = "") -> Iterator[pl.DataFrame]:
    """Returns chunks with each record's LINE, TEXT and parse error.

    Raises MartError unless one of the first records has a key in `ids`. An object with the field
    `page` is replaced by the records listed in that field.
    """
    read_first_lines(path, 1)
    first_records = list(
        islice(_RecordSplitter(path, page).iter_records(), _DETECTION_RECORD_COUNT)
    )
    if first_records and not any(
        not record.parse_error and json.loads(record.text).keys() & ids for record in first_records
    ):
        cause = f"it has no JSON with {' or '.join(ids)}"
        if any(record.parse_error and f'"{ids[0]}"' in record.text for record in first_records):
            cause = "its JSON is broken or cut short"
        raise MartError(f"{path} is not in this format: {cause}.")
    return _RecordSplitter(path, page).iter_chunks()


class _RecordSplitter:
    def __init__(self, path: Path, page: str) -> None:
        self._path, self._page = path, page
        plain_field = r'\s*"[^"]*"\s*:\s*(?:"[^"]*"|[\w.]+)\s*,'
        self._page_start = re.compile(rf'\{{(?:{plain_field})*\s*"{page}"\s*:\s*\[')
        self._text, self._offset, self._line, self._is_last = "", 0, 1, False

    def iter_records(self) -> Iterator[_Record]:
        for _ in self._buffer_blocks():
            yield from self._decode_records()

    def iter_chunks(self) -> Iterator[pl.DataFrame]:
        for _ in self._buffer_blocks():
            rows = self._split_in_bulk()
            if rows is None:
                rows = pl.DataFrame(list(self._decode_records()), _SCHEMA, orient="row")
            yield rows

    def _buffer_blocks(self) -> Iterator[None]:
        """Appends the next block to the unconsumed text on each iteration."""
        with open_text(self._path) as file:
            block_iterator = read_blocks(self._path, file)
            next_block = next(block_iterator, "")
            while next_block:
                if len(self._text) - self._offset > MAX_RECORD_LENGTH:
                    raise MartError(
                        f"{self._path} has a JSON record of over {MAX_RECORD_LENGTH:,} characters."
                    )
                self._text, self._offset = self._text[self._offset :] + next_block, 0
                next_block = next(block_iterator, "")
                self._is_last = not next_block
                yield

    def _move_to(self, offset: int) -> None:
        self._line += self._text.count("\n", self._offset, offset)
        self._offset = offset

    def _split_in_bulk(self) -> pl.DataFrame | None:
        """Returns the buffered records if all are valid and end at a newline or at `}{`,
        or None.
        """
        text, record_text = self._text, pl.col(TEXT)
        end = len(text)
        if not self._is_last:
            end = text.rfind("\n") + 1 or text.rfind("}{") + 1
        if end < MIN_BULK_SPLIT_LENGTH or text.find("\n  ", 0, 1000) >= 0:
            return None
        if self._page and f'"{self._page}"' in text:
            return None
        lines = pl.read_lines(text[:end].encode(), name=TEXT).with_row_index(LINE, self._line)
        rows = lines
        if lines[TEXT].str.contains("}{", literal=True).any():
            split_texts = record_text.str.replace_all("}{", "}\n{", literal=True).str.split("\n")
            rows = lines.with_columns(split_texts).explode(TEXT)
        is_object = record_text.str.starts_with("{") & record_text.str.ends_with("}")
        if not rows.select(is_object.all()).item():
            rows = rows.with_columns(record_text.str.strip_chars(" \t,[]\ufeff")).filter(
                record_text != ""
            )
        if not rows.select(is_object.all()).item() or not json_fields.are_valid(rows[TEXT]):
            return None
        self._line += lines.height - (text[end - 1] != "\n")
        self._offset = end
        return rows.with_columns(pl.lit(None, pl.String).alias(PARSE_ERROR))

    def _decode_records(self) -> Iterator[_Record]:
        """Yields the buffered records, up to one that the end of the block truncates."""
        text = self._text
        while True:
            self._move_to(start := _RECORD_SEPARATOR.match(text, self._offset).end())  # type: ignore[union-attr]
            if start == len(text):
                return
            try:
                if boundary := self._page and self._find_page_boundary(start):
                    self._move_to(boundary)
                    continue
                value, end = _decode(text, start)
            except RecursionError:
                raise MartError(
                    f"{self._path}, line {self._line}: the JSON is nested too deeply."
                ) from None
            except ValueError as error:
                if not self._is_last and _is_truncated(error):
                    return
                end = _find_next_record(text, start)
                yield _Record(self._line, text[start:end][:1000], "it is not valid JSON")
            else:
                yield from self._extract_records(value, text[start:end])
            self._move_to(end)

    def _find_page_boundary(self, start: int) -> int:
        """Returns the end offset of a page's prefix or suffix, or 0. Pages can thus be any size."""
        if head := self._page_start.match(self._text, start):
            return head.end()
        if self._text[start] in '"}':
            return start + _decode("{" + self._text[start : start + _MAX_PAGE_SUFFIX_LENGTH])[1] - 1
        return 0

    def _extract_records(self, value: Any, text: str) -> Iterator[_Record]:
        if not isinstance(value, dict):
            yield _Record(self._line, text[:1000], "it is not a JSON object")
        elif self._page and (self._page in value or value.keys() <= _EMPTY_PAGE):
            items = value.get(self._page) or []
            for item in items if isinstance(items, list) else [items]:
                yield from self._extract_records(item, json.dumps(item))
        else:
            if "\\ud" in text or "\\uD" in text:
                # Truncated text can end in a lone surrogate, which UTF-8 cannot encode.
                text = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
            yield _Record(self._line, text)


def _is_truncated(error: ValueError) -> bool:
    """Tests whether the text ended early, including inside a string or a literal like `false`."""
    if not isinstance(error, json.JSONDecodeError):
        return False
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - 16


def _find_next_record(text: str, start: int) -> int:
    """Returns the offset of the next record: after a closing brace, or at the same indent."""
    indent = min(start - text.rfind("\n", max(start - 20, 0), start) - 1, 8)
    match = re.compile(rf"(?:\}}|\n[ \t]{{0,{indent}}})(?=\{{)|\n(?=\[)").search(text, start)
    return match.end() if match else len(text)
