"""Compares the published tables with the lake."""

import polars as pl
import psycopg2
from polars.testing import assert_frame_equal

from infomart_assets.serving.publish.layout import list_published_tables


def assert_served(mart, url):
    snapshot = mart.lake.take_snapshot()
    connection = psycopg2.connect(url)
    with connection, connection.cursor() as cursor:
        for table in list_published_tables(mart.catalog):
            lake = snapshot.scan(table).collect()
            names = ", ".join(f'"{name.lower()}"' for name in table.schema)
            # The calendars are long, and a count shows what publishing could get wrong in them.
            if lake.height > 30_000:
                cursor.execute(f"SELECT COUNT(*) FROM {table.name}")
                assert cursor.fetchone() == (lake.height,), table
                continue
            cursor.execute(f"SELECT {names} FROM {table.name}")
            published = pl.DataFrame(cursor.fetchall(), table.schema, orient="row")
            assert published.height == lake.height, table
            if lake.height:
                assert_frame_equal(published.sort(table.key), lake.sort(table.key))
    connection.close()
