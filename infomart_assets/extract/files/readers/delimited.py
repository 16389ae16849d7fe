"""Reads delimited text with any common separator, optional title rows and ragged rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from itertools import islice, pairwise
from pathlib import Path
from statistics import mode

import polars as pl

from infomart_assets.extract.files.readers.text_files import (
    LINE,
    PARSE_ERROR,
    REPLACEMENT_CHARACTER,
    TEXT,
    read_first_lines,
    read_line_chunks,
)
from resources.errors import MartError

MAX_HEADER_LINE = 50
MAX_ROW_BYTES = 8_000_000
"""The limit for a row whose quoted fields span several lines."""
_SAMPLE_LINES = 2000
SEPARATORS = "\t,;|"
_NULL_MARKERS = ("", "NULL", "\\N")
"""The last two are the null markers of database exports."""
csv.field_size_limit(MAX_ROW_BYTES)


@lru_cache(1024)
def normalize_header(header: str) -> str:
    """Returns `header` without letter case, padding and punctuation, for comparison."""
    return re.sub(r"[\W_]+", "", header).casefold()


def _find_columns(headers: Sequence[str], cells: list[str]) -> dict[str, list[int]]:
    """Returns the indices of `headers` in `cells`. An exact match wins: `Wait %` is not `Wait`."""
    indices_by_key: dict[str, list[int]] = {}
    for index, cell in enumerate(cells):
        indices_by_key.setdefault(normalize_header(cell), []).append(index)
    return {
        header: [index for index in indices if cells[index].strip() == header] or indices
        for header in headers
        if (indices := indices_by_key.get(normalize_header(header)))
    }


def _find_positions(headers: Sequence[str], width: int) -> dict[str, list[int]]:
    """Returns the index of each of `headers` that is a column's position, counted from 1."""
    return {
        name: [int(name) - 1] for name in headers if name.isdecimal() and 0 < int(name) <= width
    }


@dataclass(frozen=True)
class DelimitedFile:
    path: Path
    encoding: str
    separator: str
    header_line: int
    """0 if the file has no header."""
    width: int
    column_indices: dict[str, int]

    @classmethod
    def from_headers(
        cls,
        path: Path,
        headers: list[str],
        encoding: str,
        optional_headers: Sequence[str] = (),
        column_names: list[str] | None = None,
    ) -> DelimitedFile:
        """Finds the header line that contains all `headers`, and detects the separator from it.

        `column_names` are those of the first columns of a file that has no header.
        """
        lines = read_first_lines(path, MAX_HEADER_LINE, encoding)
        names = list(dict.fromkeys([*headers, *optional_headers]))
        if column_names is not None:
            return cls._from_positions(path, headers, encoding, names, column_names, lines)
        # A title can equal one optional header, and any line has a first position.
        min_named_count = 1 if headers else min(2, len(names))
        fewest_missing = headers or names
        for line_number, line in enumerate(lines, 1):
            for separator in SEPARATORS:
                cells = split_fields(line, separator)
                if len(columns := _find_columns(names, cells)) < min_named_count:
                    continue
                columns = _find_positions(names, len(cells)) | columns
                if not (missing := [name for name in headers if name not in columns]):
                    if duplicate_names := [name for name in columns if columns[name][1:]]:
                        raise MartError(f"{path}: two columns are named {duplicate_names[0]}.")
                    column_indices = {name: columns[name][0] for name in names if name in columns}
                    return cls(path, encoding, separator, line_number, len(cells), column_indices)
                fewest_missing = min(fewest_missing, missing, key=len)
        hint = " If it has no header, set header = false." * "".join(fewest_missing).isdecimal()
        raise MartError(
            f"{path} is not in this format: no header in its first {MAX_HEADER_LINE} lines has"
            f" the columns {', '.join(fewest_missing)}.{hint}"
        )

    @classmethod
    def _from_positions(
        cls,
        path: Path,
        headers: list[str],
        encoding: str,
        names: list[str],
        column_names: list[str],
        lines: list[str],
    ) -> DelimitedFile:
        """Takes the separator that gives the most fields in a typical one of `lines`."""
        lines = [line for line in lines if line.strip()]
        widths = {
            separator: mode([len(split_fields(line, separator)) for line in reversed(lines)] or [0])
            for separator in SEPARATORS
        }
        separator = max(widths, key=widths.__getitem__)
        width = widths[separator]
        columns = _find_positions(names, width) | _find_columns(names, column_names[:width])
        if missing := [name for name in headers if name not in columns]:
            raise MartError(
                f"{path} is not in this format: its lines have {width} fields, without the"
                f" columns {', '.join(missing)}."
            )
        column_indices = {name: columns[name][0] for name in names if name in columns}
        return cls(path, encoding, separator, 0, width, column_indices)

    def iter_chunks(self, spaces_separate: bool) -> Iterator[pl.DataFrame]:
        """Yields the selected columns as trimmed text, with each row's LINE, TEXT and
        parse error.
        """
        unclosed_lines = pl.DataFrame()
        for lines in read_line_chunks(self.path, self.encoding, self.header_line):
            lines, unclosed_lines = self._join_multiline_rows(
                pl.concat([unclosed_lines, lines]) if len(unclosed_lines) else lines
            )
            yield self._split_lines(lines, spaces_separate)
        if len(unclosed_lines):
            yield self._split_lines(unclosed_lines, spaces_separate)

    def read_first_rows(self) -> pl.DataFrame:
        """Like `iter_chunks`, for the complete rows in the first lines."""
        texts = read_first_lines(self.path, self.header_line + _SAMPLE_LINES, self.encoding)
        lines = pl.DataFrame({TEXT: texts}, {TEXT: pl.String}).with_row_index(LINE, 1)
        lines = lines[self.header_line :].with_columns(pl.col(TEXT).str.strip_suffix("\n"))
        rows, unclosed_lines = self._join_multiline_rows(lines)
        if len(texts) < _SAMPLE_LINES or rows.is_empty():
            rows = pl.concat([rows, unclosed_lines])
        return self._split_lines(rows, False)

    def _join_multiline_rows(self, lines: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Joins the lines that a quoted field spans, if the result has the header's field count.

        Also returns the last lines separately, if they open a quote that later lines may close.
        """
        texts, joined, merged_indices = lines[TEXT], {}, list[int]()
        if not texts.str.contains('"', literal=True).any():
            return lines, lines.clear()
        unbalanced_indices = (texts.str.count_matches('"', literal=True) % 2 == 1).arg_true()
        for first, last in pairwise(unbalanced_indices):
            if first in merged_indices[-1:]:
                continue
            joined_text = "\n".join(texts[first : last + 1])
            if len(split_fields(joined_text, self.separator, strict=True)) == self.width:
                joined[first] = joined_text
                merged_indices += range(first + 1, last + 1)
        end = lines.height
        for first in unbalanced_indices.tail(1):
            is_short = texts[first:].str.len_bytes().sum() <= MAX_ROW_BYTES
            end = first if is_short and first not in merged_indices[-1:] else end
        if joined:
            lines = lines.with_columns(texts.scatter(list(joined), list(joined.values())))
        return lines[:end].filter(~pl.row_index().is_in(merged_indices)), lines[end:]

    def _split_lines(self, lines: pl.DataFrame, spaces_separate: bool) -> pl.DataFrame:
        is_regular = self._are_regular(lines[TEXT])
        rows = self._parse_regular_lines(lines.filter(is_regular))
        if not is_regular.all():
            irregular_rows = self._parse_irregular_lines(lines.filter(~is_regular), spaces_separate)
            rows = pl.concat([rows, irregular_rows]).sort(LINE)
        values = pl.col(*self._selected_columns).str.strip_chars()
        rows = rows.with_columns(values).with_columns(
            pl.when(*(pl.col(name) != marker for marker in _NULL_MARKERS)).then(name)
            for name in self._selected_columns
        )
        if rows[TEXT].str.contains(REPLACEMENT_CHARACTER, literal=True).any():
            undecoded = pl.any_horizontal(values.str.contains(REPLACEMENT_CHARACTER, literal=True))
            parse_error = pl.lit(f"it is not {self.encoding} text: set `encoding` in the mapping")
            rows = rows.with_columns(
                pl.col(PARSE_ERROR).fill_null(pl.when(undecoded).then(parse_error))
            )
        rows = rows.select(
            LINE,
            TEXT,
            PARSE_ERROR,
            *(pl.col(f"column_{index}").alias(name) for name, index in self.column_indices.items()),
        )
        rows = rows.filter(pl.col(TEXT).str.contains(f'[^ \t"{self.separator}]'))
        # Concatenated files repeat their header.
        is_header = pl.all_horizontal(
            pl.col(name).str.contains(f"(?i)^\ufeff?{pl.escape_regex(name)}$").fill_null(False)
            for name in islice(self.column_indices, 2)
        )
        # A position such as 2 could equal a value.
        return rows if self._is_by_position else rows.filter(~is_header)

    @property
    def _is_by_position(self) -> bool:
        return not self.header_line and all(map(str.isdecimal, self.column_indices))

    @property
    def _selected_columns(self) -> dict[str, int]:
        return {f"column_{index}": index for index in sorted(self.column_indices.values())}

    def _are_regular(self, texts: pl.Series) -> pl.Series:
        separator = pl.escape_regex(self.separator)
        field = f'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
        has_valid_quotes = texts.str.contains(f"^{field}(?:{separator}{field})*$")
        has_width = texts.str.count_matches(self.separator, literal=True) == self.width - 1
        # Few lines have a separator inside quotes, so only those take the slow path.
        has_quoted_separator = texts.str.contains(f'^(?:[^"]*"[^"]*")*[^"]*"[^"]*{separator}')
        unquoted_texts = texts.filter(has_quoted_separator).str.replace_all('"[^"]*"', "")
        has_unquoted_width = (
            unquoted_texts.str.count_matches(self.separator, literal=True) == self.width - 1
        )
        return has_valid_quotes & has_width.scatter(
            has_quoted_separator.arg_true(), has_unquoted_width
        )

    def _parse_regular_lines(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Parses lines with the header's field count and valid quoting in one Polars call."""
        schema = {f"column_{index}": pl.String for index in range(self.width)}
        content = BytesIO()
        # A synthetic header prevents Polars from dropping an empty first line or a byte-order mark.
        content.write(self.separator.join(schema).encode() + b"\n")
        lines.select(TEXT).write_csv(content, include_header=False, quote_style="never")
        cells = pl.read_csv(
            content.getvalue(),
            separator=self.separator,
            infer_schema=False,
            columns=list(self._selected_columns),
        )
        return lines.with_columns(pl.lit(None, pl.String).alias(PARSE_ERROR)).hstack(cells)

    def _parse_irregular_lines(self, lines: pl.DataFrame, spaces_separate: bool) -> pl.DataFrame:
        text, cells = pl.col(TEXT), pl.col("cells")
        is_quoted = text.str.contains('"', literal=True)
        rows = lines.filter(~is_quoted).with_columns(cells=text.str.split(self.separator))
        if spaces_separate:
            words = text.str.extract_all(f"[^\\s{self.separator}]+")
            is_space_separated = (cells.list.len() < self.width) & (words.list.len() == self.width)
            rows = rows.with_columns(cells=pl.when(is_space_separated).then(words).otherwise(cells))
        # With the csv module, an unclosed quote affects only its own row.
        quoted = lines.filter(is_quoted)
        split = pl.Series(
            [split_fields(line, self.separator) for line in quoted[TEXT]], dtype=pl.List(str)
        )
        rows = pl.concat([rows, quoted.with_columns(cells=split)])
        count = cells.list.len()
        surplus = cells.list.slice(self.width).list.join("").str.strip_chars() != ""
        parse_error = pl.when((count <= max(self.column_indices.values())) | surplus).then(
            pl.format(f"it has {{}} fields, and the header has {self.width}", count)
        )
        values = {
            name: cells.list.get(index, null_on_oob=True)
            for name, index in self._selected_columns.items()
        }
        return rows.select(LINE, TEXT, parse_error.alias(PARSE_ERROR), **values)


def split_fields(line: str, separator: str, strict: bool = False) -> list[str]:
    reader = csv.reader([line], delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        return next(reader, [])
    except csv.Error:
        return [line]
