"""Publishing a whole mart, beside a bare binary COPY of the same rows."""

import tempfile
import time
from pathlib import Path

import psycopg2

from infomart_assets.pipeline.maintenance.backup import create_backup, restore_backup
from infomart_assets.serving.publish.layout import list_published_tables
from infomart_assets.serving.publish.publishing import publish_mart
from infomart_assets.serving.publish.schema import NOTHING_PUBLISHED, PUBLISHED_STATE
from resources.control import write_state

ROUNDS = 3


def run_benchmark(mart, postgres_url):
    """Needs an empty database. Both sides fill truncated tables, with the same indexes.

    They alternate, and the best time of each is reported.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        create_backup(mart, directory / "backup")
        served = restore_backup(directory / "backup", directory / "mart", postgres_url)
        snapshot = served.lake.take_snapshot()
        names = [
            table.name
            for table in list_published_tables(served.catalog)
            if snapshot.count_rows(table)
        ]
        connection = psycopg2.connect(postgres_url)
        cursor = connection.cursor()

        def measure_after_truncate(action):
            cursor.execute(f"TRUNCATE {', '.join(names)}")
            connection.commit()
            cursor.execute("CHECKPOINT")
            connection.commit()
            started = time.perf_counter()
            action()
            return time.perf_counter() - started

        def hash_tables():
            template = "SELECT '{0}', COUNT(*), SUM(hash_record(t)) FROM {0} t"
            cursor.execute(" UNION ALL ".join(map(template.format, names)))
            return {name: (count, digest) for name, count, digest in cursor.fetchall()}

        # The baseline's input is encoded in advance, so only the server's work is timed.
        for name in names:
            with (directory / name).open("wb") as file:
                cursor.copy_expert(f"COPY (SELECT * FROM {name}) TO STDOUT (FORMAT binary)", file)

        def copy_binary():
            for name in names:
                with (directory / name).open("rb") as file:
                    cursor.copy_expert(f"COPY {name} FROM STDIN (FORMAT binary)", file, 1 << 20)
            connection.commit()

        copy_seconds = publish_seconds = float("inf")
        for _ in range(ROUNDS):
            copy_seconds = min(copy_seconds, measure_after_truncate(copy_binary))
            expected = hash_tables()
            # As before a first copy, but with the tables and views made, which neither side times.
            with served.control.begin() as control_connection:
                write_state(control_connection, PUBLISHED_STATE, NOTHING_PUBLISHED, commit=0)
            publish_seconds = min(
                publish_seconds, measure_after_truncate(lambda: publish_mart(served))
            )
            assert hash_tables() == expected
        cursor.execute("SELECT pg_database_size(current_database())")
        (size,) = cursor.fetchone()
        connection.close()
    counts = {name: count for name, (count, _) in expected.items()}
    assert counts == {name: snapshot.count_rows(served.catalog.tables[name]) for name in names}
    print(
        f"publishing {sum(counts.values()):,} rows of {len(names)} tables: {publish_seconds:.1f} s"
    )
    print(
        f"bare binary COPY: {copy_seconds:.1f} s; publishing has"
        f" {copy_seconds / publish_seconds:.0%} of its speed"
    )
    print(f"the database takes {size / 1e6:.0f} MB")
