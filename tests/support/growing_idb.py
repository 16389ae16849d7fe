"""A simulated IDB that can be advanced to any timestamp."""

from tests.support.simulated_idb import create_idb, generate_tables, get_rows_as_of, replace_rows


class GrowingIdb:
    def __init__(self, directory, centre):
        self.tables, _ = generate_tables(centre)
        self.path = create_idb(directory)

    def advance_to(self, timestamp=2**31 - 1):
        return replace_rows(
            self.path,
            {table: get_rows_as_of(table, rows, timestamp) for table, rows in self.tables.items()},
        )
