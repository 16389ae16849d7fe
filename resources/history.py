"""The change cursor, through which each consumer reads CTL_AUDIT_CHANGE."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from resources.control import SQL, Control, insert_rows
from resources.control_tables import CTL_AUDIT_CHANGE, CTL_AUDIT_LOG
from resources.lake import Snapshot
from resources.table import Table
from resources.windows import Window, merge_windows

_CHANGE, _AUDIT = SQL[CTL_AUDIT_CHANGE].c, SQL[CTL_AUDIT_LOG].c
_RANGES = (_CHANGE.TABLE_NAME, _CHANGE.START_TS, _CHANGE.END_TS)


class ChangeCursor(NamedTuple):
    """Reads the changes of the commits after `position`, up to and including `snapshot`'s.

    A consumer stores `snapshot.commit_number` with its results, as its next `position`.
    """

    snapshot: Snapshot
    position: int

    def read_windows(
        self, tables: Collection[Table], *audit_conditions: sa.ColumnElement[bool]
    ) -> dict[Table, list[Window]]:
        """Returns the sorted windows that changed, for each of `tables` that has any.

        `audit_conditions` select commits by their CTL_AUDIT_LOG row, which retention may purge.
        """
        query = sa.select(*_RANGES).where(
            _CHANGE.COMMIT_NUMBER.between(self.position + 1, self.snapshot.commit_number),
            _CHANGE.TABLE_NAME.in_([table.name for table in tables]),
        )
        if audit_conditions:
            query = query.where(_CHANGE.COMMIT_NUMBER == _AUDIT.COMMIT_NUMBER, *audit_conditions)
        windows = _group_by_table(self.snapshot.lake.control.fetch_rows(query.distinct()))
        return {table: windows[table.name] for table in tables if table.name in windows}

    def read_audit_keys(self) -> list[int]:
        """Returns the audit keys of those commits that CTL_AUDIT_LOG still holds."""
        # Audit keys are allocated before the commit, so a later commit can have a lower one.
        query = sa.select(_AUDIT.AUDIT_KEY).where(
            _AUDIT.COMMIT_NUMBER.between(self.position + 1, self.snapshot.commit_number)
        )
        return [key for (key,) in self.snapshot.lake.control.fetch_rows(query)]


def fold_changes(control: Control, after: int, until: int) -> None:
    """Merges the ranges of the commits in (`after`, `until`] and attributes them to `until`."""
    old = _CHANGE.COMMIT_NUMBER.between(after + 1, until)
    with control.begin() as connection:
        ranges = _group_by_table(connection.execute(sa.select(*_RANGES).where(old).distinct()))
        connection.execute(SQL[CTL_AUDIT_CHANGE].delete().where(old))
        rows = [
            dict(zip(CTL_AUDIT_CHANGE.schema, (until, name, *window), strict=True))
            for name, windows in ranges.items()
            for window in windows
        ]
        insert_rows(connection, CTL_AUDIT_CHANGE, rows)


def _group_by_table(rows: Iterable[Sequence[Any]]) -> dict[str, list[Window]]:
    windows = defaultdict(list)
    for name, start, end in rows:
        windows[name].append(Window(start, end))
    return {name: merge_windows(table_windows) for name, table_windows in windows.items()}
