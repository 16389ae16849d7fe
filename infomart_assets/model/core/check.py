"""How a check of a stored table is declared."""

from collections.abc import Callable
from dataclasses import dataclass

from resources.lake import Snapshot
from resources.table import Table
from resources.windows import Window


@dataclass(frozen=True)
class Check:
    table: Table
    name: str
    description: str
    find_violations: Callable[[Snapshot, Window], list[str]]
