"""What the mart records about the history that `infomart import-history` took from an Info Mart."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import polars as pl

from resources.state import StateKey
from resources.table import Table, bigint, integer, text
from resources.windows import Window

IMPORTED_ID_OFFSET = 900_000_000_000_000
"""Added to the ids of imported facts. No sequence reaches it, and ids keep within 15 digits."""
IMPORTED_GROUP = "imported_history"


class Cutover(NamedTuple):
    """The facts that start from `start` and before `end` are imported, and not built from IDBs."""

    start: int
    end: int
    recorded_until: int
    """The Info Mart may lack a fact that ended after this timestamp."""


class ImportedHistory(TypedDict):
    address: str
    """The Info Mart's URL without the login, or the path of its export."""
    until: int | None
    """The timestamp of `--until`."""
    namespace_index: int
    """The DBID namespace of the IDBs whose calls the Info Mart recorded."""
    sub_hour_seconds: int
    """The period length of the imported SUBHR rows; 0 if there are none."""
    cutovers: dict[str, Sequence[int]]
    """By the name of a fact table without a parent, the fields of a `Cutover`."""
    memberships: dict[str, int]
    """By the name of a membership table, the timestamp at which its imported rows end."""
    aggregate_windows: dict[str, Sequence[int]]
    """By hierarchy stage, the window that the Info Mart's aggregates cover."""
    retained_windows: dict[str, Sequence[int]]
    """By hierarchy stage, the part of that window which is not built from facts."""
    is_complete: bool


HISTORY_STATE = StateKey[ImportedHistory | None]("imported-history", None)
PROGRESS_STATE = StateKey[dict[str, Sequence[int]]]("imported-windows", {})
"""By the name of a fact or dimension that has gained rows, the window imported so far."""
LEVEL_WINDOWS_STATE = StateKey[dict[str, Sequence[int]]]("imported-levels/{}", {})
"""For a hierarchy stage, the window of each level's rows in its table of imported aggregates."""
UNMATCHED_RESOURCES_STATE = StateKey[list[int]]("imported-unmatched-resources", [])
"""The keys of the imported resources that no IDB's configuration has had yet."""

STG_IMPORTED_KEY = Table(
    "STG_IMPORTED_KEY",
    "One dimension key of the imported Info Mart, with the key that replaces it.",
    IMPORTED_GROUP,
    ("TABLE_NAME", "OLD_KEY"),
    (
        text("TABLE_NAME", "The dimension."),
        bigint("OLD_KEY", "The key in the Info Mart."),
        integer("NEW_KEY", "The key in this mart."),
    ),
)


def is_imported(table: Table) -> pl.Expr:
    """Matches the imported rows of the fact table `table`."""
    return pl.col(table.key[0]).cast(pl.Int64) >= IMPORTED_ID_OFFSET


def get_retained_window(history: ImportedHistory | None, stage: str) -> Window:
    return Window(*(history["retained_windows"] if history else {}).get(stage, (0, 0)))


def get_history_window(history: ImportedHistory) -> Window:
    """Returns the window from the first to the last imported event or period."""
    windows = (*history["cutovers"].values(), *history["aggregate_windows"].values())
    return Window(min(edges[0] for edges in windows), max(edges[1] for edges in windows))
