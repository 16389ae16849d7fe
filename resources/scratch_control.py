"""A private copy of the control database, whose commits are applied all at once or not at all.

Work on the copy writes Parquet files to the real lake, where no reader sees an unlisted file.
"""

import polars as pl
import sqlalchemy as sa

from resources.control import LAST_COMMIT, SQL, Control, increment_counter, insert_rows
from resources.control_tables import CTL_LAKE_FILE, CTL_STATE
from resources.errors import ConflictError
from resources.lake import Lake, LakeFile
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import Window


class ScratchControl:
    def __init__(self, lake: Lake, url: sa.URL) -> None:
        """Copies the control database of `lake` to the empty database at `url`."""
        self._lake, self._original_rows = lake, lake.control.dump()
        self._control = Control(url)
        self._control.create({}, self._original_rows)
        self._original_commit = self._control.get_state(LAST_COMMIT)
        self._may_be_applied = False

    def apply_commits(self) -> None:
        """Raises ConflictError, and changes nothing, if another writer has committed meanwhile."""
        barrier = Transaction(Lake(self._lake.root, self._control))
        barrier.stop_earlier_writers()
        barrier.commit()
        current_rows = self._control.dump()
        with self._lake.control.begin() as connection:
            if increment_counter(connection, LAST_COMMIT) != self._original_commit + 1:
                raise ConflictError("Another writer has committed in the meantime.")
            self._may_be_applied = True
            for table, new_rows in current_rows.items():
                _apply_difference(connection, table, self._original_rows[table], new_rows)

    def close(self) -> None:
        """Deletes the files that only the copy lists."""
        if not self._may_be_applied:
            paths = self._control.read_frame(CTL_LAKE_FILE).join(
                self._original_rows[CTL_LAKE_FILE], "PATH", "anti"
            )
            self._lake.discard(paths["PATH"])
        self._control.engine.dispose()


def _apply_difference(
    connection: sa.Connection, table: Table, old_rows: pl.DataFrame, new_rows: pl.DataFrame
) -> None:
    columns, target = table.schema.names(), SQL[table]
    removed_rows = old_rows.join(new_rows, columns, "anti", nulls_equal=True)
    added_rows = new_rows.join(old_rows, columns, "anti", nulls_equal=True)
    # A row that changes outside commits, such as a counter, is matched by its key alone.
    key = list(table.key or columns)
    replaced_rows = pl.concat([removed_rows, added_rows]) if table is CTL_STATE else removed_rows
    for row in replaced_rows.select(key).unique().to_dicts():
        connection.execute(target.delete().filter_by(**row))
    insert_rows(connection, table, added_rows.to_dicts())


class FileReplacement(Transaction):
    """A transaction that supersedes files without reading them."""

    def replace_file(self, table: Table, file: LakeFile, rows: pl.DataFrame) -> None:
        self._rewrite(table, [file], rows)
        self.changed_windows[table].append(file.start_window if table.time else Window(0, 0))

    def _merge_small_files(self, table: Table) -> None:
        """Does nothing, since the table's other files may be unreadable."""
