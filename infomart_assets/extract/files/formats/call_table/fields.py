"""The columns of a call table that a mapping names, as text."""

from collections.abc import Callable, Iterator

import polars as pl

from infomart_assets.extract.files.formats.call_table.mapping import DURATIONS, TIME_FIELDS, Mapping
from infomart_assets.extract.files.readers import datetime_parsing

_NULL_AGENT_VALUES = [
    "-",
    "--",
    "N/A",
    "n/a",
    "#N/A",
    "None",
    "none",
    "[None]",
    "(none)",
    "null",
    "NaN",
]


def _select_parts(mapping: Mapping, name: str) -> list[pl.Expr]:
    """Returns each column of the field `name`, with its empty markers replaced by null."""
    parts = [pl.col(column) for column in mapping.columns.get(name, [])]
    parts = [mapping.map_values(name, part) for part in parts]
    if name in ("id", "date", "caller", "dialled"):
        # Spreadsheets and data frames append .0 to integers.
        parts = [part.str.strip_suffix(".0") for part in parts]
    elif name in ("outcome", "direction"):
        parts = [part.str.to_lowercase() for part in parts]
    elif name == "medium":
        # Any other spelling would be another medium, and not a reject.
        parts = [
            part.str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".") for part in parts
        ]
    elif name in ("agent", "queue"):
        parts = [_strip_decimal_suffix(part) for part in parts]
    if blanks := [value.lower() for value in mapping.empty.get(name, [])]:
        return [pl.when(~part.str.to_lowercase().is_in(blanks)).then(part) for part in parts]
    return (
        [pl.when(~part.is_in(_NULL_AGENT_VALUES)).then(part) for part in parts]
        if name == "agent"
        else parts
    )


def _strip_decimal_suffix(name: pl.Expr) -> pl.Expr:
    """A data frame writes agent 6001 as 6001.0 only in the files where some call has no agent."""
    return pl.when(name.str.ends_with(".0")).then(name).str.extract(r"^(\d+)\.0$").fill_null(name)


def select_field(mapping: Mapping, name: str) -> pl.Expr:
    parts = _select_parts(mapping, name) or [pl.lit(None, pl.String)]
    if len(parts) == 1:
        return parts[0].alias(name)
    separator = " " if name in ("start", *TIME_FIELDS) else "/"
    joined = pl.concat_str(parts, separator=separator, ignore_nulls=name != "id")
    return pl.when(joined != "").then(joined).alias(name)


def select_duration_columns(mapping: Mapping) -> dict[str, pl.Expr]:
    """Returns every column of every duration, under a name such as `wait 0`."""
    return {
        f"{name} {index}": part
        for name in DURATIONS
        for index, part in enumerate(_select_parts(mapping, name))
    }


def defer_file_values(
    chunks: Callable[[], Iterator[pl.DataFrame]], mapping: Mapping
) -> dict[str, datetime_parsing.FileValues]:
    """Returns lazy whole-file values of `date` and each duration. `chunks` rereads the file."""
    date = select_field(mapping, "date" if "date" in mapping.columns else mapping.anchor_field)
    durations = select_duration_columns(mapping)
    return datetime_parsing.defer_file_columns(
        (rows.select(**durations) for rows in chunks()), durations
    ) | {
        "date": datetime_parsing.defer_file_dates(
            rows.select(date).to_series() for rows in chunks()
        )
    }
