"""A scripted IDB in PostgreSQL, to which calls are appended as ICON would."""

from collections import Counter
from contextlib import closing

import psycopg2

from tests.support.postgres import execute_sql
from tests.support.scripted import Idb


class PostgresIdb(Idb):
    def __init__(self, server):
        super().__init__()
        self.server, self.url = server, server.create_database()
        self._committed_counts = Counter()

    def commit(self):
        """Inserts, in one transaction, the rows added since the last call."""
        with closing(psycopg2.connect(self.url)) as connection, connection:
            cursor = connection.cursor()
            for table, rows in self.tables.items():
                columns = list(dict.fromkeys(name for row in rows for name in row))
                definitions = ", ".join(f"{name} {_infer_type(rows, name)}" for name in columns)
                cursor.execute(f"CREATE TABLE IF NOT EXISTS {table} ({definitions})")
                cursor.executemany(
                    f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(columns))})",
                    [list(map(row.get, columns)) for row in rows[self._committed_counts[table] :]],
                )
                self._committed_counts[table] = len(rows)

    def allow_connections(self, is_allowed):
        database = self.url.rpartition("/")[2]
        execute_sql(
            self.server.url("postgres"), f"ALTER DATABASE {database} ALLOW_CONNECTIONS {is_allowed}"
        )


def _infer_type(rows, column):
    return "bigint" if any(isinstance(row.get(column), int) for row in rows) else "text"
