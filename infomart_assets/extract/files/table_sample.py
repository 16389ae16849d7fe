"""Reads the first rows of a table without a mapping, and formats the mapping inferred from them."""

import re
from collections.abc import Callable, Iterable, Sized
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomlkit

from infomart_assets.extract.files.readers.delimited import (
    MAX_HEADER_LINE,
    SEPARATORS,
    DelimitedFile,
    normalize_header,
    split_fields,
)
from infomart_assets.extract.files.readers.text_files import (
    REPLACEMENT_CHARACTER,
    UTF_8,
    read_first_lines,
)
from infomart_assets.extract.files.readers.workbooks import convert_to_text
from resources.errors import MartError

NONE = r"(?i)-+|\?|#?n/?a|nat|(?-i:NaN|nan)|[\[(]?(none|null)[\])]?|\[no .*\]|0000-00-00.*"
DATE_VALUE = (
    r"(?i)(\w+,? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{2,4}"
    r"|[a-z]{3,9} \d\d?,? \d{4})([T ,].*)?"
)
_MAX_LISTED_VALUES = 20

Sample = dict[str, list[str]]
"""Each column's values in the first rows. Without a header, a column's name is its position."""


def read_sample(path: Path, infer_columns: Callable[[list[str]], Sized]) -> Sample:
    """The header is the line for which `infer_columns` returns most, or else the first widest."""
    with TemporaryDirectory() as temporary_directory:
        text_path = convert_to_text(path, Path(temporary_directory))
        candidates = [
            (number, separator, [cell.strip() for cell in split_fields(line, separator)])
            for number, line in enumerate(read_first_lines(text_path, MAX_HEADER_LINE), 1)
            for separator in SEPARATORS
        ]

        def score_line(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
            cells = candidate[2]
            is_data = any(re.fullmatch(DATE_VALUE, cell) for cell in cells)
            return 0 if is_data else len(infer_columns(cells)), len(cells) * any(cells)

        number, separator, cells = max(candidates, key=score_line, default=(0, "", list[str]()))
        if len(cells) < 2:
            raise MartError(f"{path} has no header that suggests a table's columns.")
        if match_values(DATE_VALUE, cells):
            number, cells = 0, [str(position) for position in range(1, len(cells) + 1)]
        indices = {name: cells.index(name) for name in cells if name}
        file = DelimitedFile(text_path, UTF_8, separator, number, len(cells), indices)
        rows = file.read_first_rows()
    return {name: rows[name].fill_null("").to_list() for name in indices}


def match_normalized(pattern: str, texts: Iterable[str]) -> list[str]:
    """Returns the `texts` that match `pattern`, apart from letter case and punctuation."""
    return [
        text for text in texts if (key := normalize_header(text)) and re.fullmatch(pattern, key)
    ]


def match_values(pattern: str, values: Iterable[str]) -> list[str]:
    return sorted(value for value in set(values) if re.fullmatch(pattern, value))


def list_values(values: Iterable[str]) -> list[str]:
    """Returns the distinct values other than those that mean "none"."""
    return sorted(value for value in set(values) if value and not re.fullmatch(NONE, value))


def list_date_columns(sample: Sample) -> list[str]:
    """Returns the columns that mostly hold dates."""
    return [
        name
        for name, values in sample.items()
        if 2 * len(match_values(DATE_VALUE, values)) > len(list_values(values))
    ]


def assign_headers(patterns: Iterable[tuple[str, str]], headers: Iterable[str]) -> dict[str, str]:
    """Gives each field the first unused header that matches one of its `patterns`."""
    columns: dict[str, str] = {}
    for field, pattern in patterns:
        for header in match_normalized(pattern, headers):
            if header not in columns.values():
                columns.setdefault(field, header)
    return columns


def format_values(values: list[str]) -> str:
    return str(values[:_MAX_LISTED_VALUES])[1:-1]


def format_mapping(
    sample: Sample, settings: dict[str, Any], notes: dict[str, list[str]], questions: dict[str, str]
) -> str:
    """Returns a mapping file, with `notes` as comments. `questions` prevent a load."""
    if any(REPLACEMENT_CHARACTER in value for values in sample.values() for value in values):
        notes = notes | {"The file is not UTF-8, so set `encoding`, for example to": ["cp1252"]}
    header = {"header": False} if all(map(str.isdecimal, sample)) else {}
    sections = {
        name: value for name, value in (settings | {"questions": questions}).items() if value
    }
    comments = (f"# {topic}: {str(items)[1:-1]}\n" for topic, items in notes.items() if items)
    return f"# A draft. Check every line.\n{''.join(comments)}\n{tomlkit.dumps(header | sections)}"
