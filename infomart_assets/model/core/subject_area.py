"""A subject area: the options, tables and views that one part of the model declares."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from resources.options import Option, Options
from resources.table import Table, View


def _list_nothing(_: Options) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class SubjectArea:
    options: tuple[Option[Any], ...] = ()
    tables: Callable[[Options], Iterable[Table]] = _list_nothing
    """Returns the dimensions and facts. GIDB tables register themselves when declared."""
    views: Callable[[Options], Iterable[View]] = _list_nothing
    fixed_rows: Callable[[Options], Mapping[Table, pl.DataFrame]] = lambda _: {}
    """Returns the rows that the dimensions contain before any data is loaded."""
    inputs: Mapping[str, tuple[Table, ...]] = field(default_factory=dict)
    """By transform stage name, the GIDB tables and earlier facts whose changes enqueue it."""
    call_details: Mapping[Table, str] = field(default_factory=dict)
    """GIDB tables whose changed rows rebuild an interaction, with their column of call ids."""
