"""Compares the row count of each published table with the count that was published."""

from collections.abc import Mapping

import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.core import settings
from infomart_assets.serving.publish import mirror, schema
from resources.control import read_state


def find_damaged_published_tables(mart: Mart) -> list[str]:
    """Returns the names of the tables that were dropped, or that gained or lost rows."""
    table_names = []
    if schema.is_served(mart):
        with mart.control.begin() as connection:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            row_counts = read_state(connection, schema.PUBLISHED_STATE)["rows"]
            table_names += _compare_row_counts(connection, row_counts)
    address, description = (
        mart.options.get(settings.PUBLISH_URL),
        mart.control.get_state(mirror.MIRROR_STATE),
    )
    if description and description["url"] == address:
        with mirror.connect_to_target(mart) as connection:
            differing_names = _compare_row_counts(connection, description["rows"])
        # The counts are not comparable if a cycle has published in the meantime.
        if description == mart.control.get_state(mirror.MIRROR_STATE):
            table_names += differing_names
    return sorted(set(table_names))


def _compare_row_counts(connection: sa.Connection, row_counts: Mapping[str, int]) -> list[str]:
    existing_names = {name.lower() for name in sa.inspect(connection).get_table_names()}
    return [
        name
        for name, row_count in row_counts.items()
        if name.lower() not in existing_names
        or connection.scalar(sa.select(sa.func.count()).select_from(sa.table(name.lower())))
        != row_count
    ]
