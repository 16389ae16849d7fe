"""Converts a queue_log table with other column names or parameter columns, through a mapping."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from infomart_assets.extract.files.formats.asterisk.events import (
    ABANDONS,
    COMPLETIONS,
    CONNECTS,
    ENTERS,
    RINGS,
    TRANSFERS,
)
from infomart_assets.extract.files.readers.text_files import LINE, PARSE_ERROR, TEXT
from infomart_assets.extract.files.table_mapping import PRESETS, TableMapping, open_mapping
from resources.options import reject_unknown_keys

WAIT_INDEX_BY_EVENT = {
    **dict.fromkeys((CONNECTS, *COMPLETIONS), 0),
    **dict.fromkeys((*TRANSFERS, ABANDONS, "EXITWITHTIMEOUT", "EXITEMPTY", "WITHDRAW"), 2),
    "EXITWITHKEY": 3,
}
_REQUIRED_FIELDS = ("time", "callid", "queue", "agent", "event")
_PARAMETER_INDICES = {
    "wait": WAIT_INDEX_BY_EVENT,
    "talk": {event: WAIT_INDEX_BY_EVENT[event] + 1 for event in (*COMPLETIONS, *TRANSFERS)},
    "ring": {CONNECTS: 2, **dict.fromkeys(RINGS, 0)},
    "caller": {ENTERS: 1},
}
"""For each field that replaces a parameter, that parameter's index by event."""
_PARAMETER_COUNT = 5


def read_mapping(path: Path) -> TableMapping:
    with open_mapping(path, {}) as (mapping, settings):
        fields = (*_REQUIRED_FIELDS, "data", *_PARAMETER_INDICES)
        reject_unknown_keys(mapping.columns, fields, "field")
        if missing_fields := [name for name in _REQUIRED_FIELDS if name not in mapping.columns]:
            raise ValueError(f"[columns] must name the column of `{missing_fields[0]}`.")
        if "only" in settings:
            raise ValueError("[only] is not for a queue log.")
        return mapping


def iter_presets() -> Iterator[TableMapping]:
    paths = (path for path in PRESETS.values() if path.is_relative_to(Path(__file__).parent))
    return map(read_mapping, paths)


def convert_rows(rows: pl.DataFrame, mapping: TableMapping) -> pl.DataFrame:
    """Returns `rows` with the realtime table's columns, and the parameters joined in `data`."""

    def select_field(name: str, separator: str = " ") -> pl.Expr:
        parts = [pl.col(column).fill_null("") for column in mapping.columns.get(name, [])]
        text = pl.concat_str(parts or [pl.lit("")], separator=separator).str.strip_chars()
        return mapping.map_values(name, text).fill_null("")

    event = select_field("event").str.to_uppercase()
    cells = select_field("data", "|").str.splitn("|", _PARAMETER_COUNT)
    parameters = [cells.struct[index].fill_null("") for index in range(_PARAMETER_COUNT)]
    for name in _PARAMETER_INDICES.keys() & mapping.columns.keys():
        for index in {*_PARAMETER_INDICES[name].values()}:
            events = [key for key, value in _PARAMETER_INDICES[name].items() if value == index]
            parameters[index] = (
                pl.when(event.is_in(events)).then(select_field(name)).otherwise(parameters[index])
            )
    return mapping.select_columns(rows).select(
        *(LINE, TEXT, PARSE_ERROR),
        **{name: select_field(name) for name in ("time", "callid", "agent", "event")},
        queuename=select_field("queue"),
        data=pl.concat_str(parameters, separator="|"),
    )
