"""Evaluates the `analytics` views over selected facts, so that cost follows the selection."""

import re
from collections.abc import Mapping

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.analytics.declaration import SOURCE_LIMITS
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
)
from infomart_assets.model.core.repeat_contacts import CUSTOMER_CONTACT_FACT
from infomart_assets.runtime.sql import connect_duckdb
from resources.control_tables import CTL_DS
from resources.lake import Snapshot
from resources.table import Table
from resources.windows import Window, get_bounding_window

INTERACTION_ID, INTERACTION_START_KEY = "INTERACTION_ID", "INTERACTION_SDT_KEY"
type Facts = Mapping[Table, pl.LazyFrame]


def query_view(mart: Mart, snapshot: Snapshot, name: str, facts: Facts) -> pl.DataFrame:
    """Returns `analytics.name` with its key columns. `facts` replaces the view's fact tables."""
    view = next(view for view in mart.catalog.views if view.qualified == f"analytics.{name}")
    words = set(re.findall(r"\w+", view.sql))
    joined_names = re.findall(r"(?:FROM|JOIN)\s+(\w+)", view.sql)
    with connect_duckdb(mart) as connection:
        for table in mart.catalog.tables.values():
            if table.name in joined_names:
                rows = facts[table] if table.time else snapshot.scan(table)
                used_rows = rows.select(column for column in table.schema if column in words)
                connection.register(table.name, used_rows.collect().to_arrow())
        connection.register(CTL_DS.name, mart.control.read_frame(CTL_DS).to_arrow())
        connection.sql(SOURCE_LIMITS.sql).create_view(SOURCE_LIMITS.name)
        return pl.DataFrame(connection.sql(view.sql).pl())


def scan_interaction_facts(snapshot: Snapshot, references: pl.DataFrame) -> Facts:
    """Returns all facts of the interactions in `references`.

    `references` has the columns INTERACTION_ID and INTERACTION_START_KEY.
    """
    is_referenced = pl.col(INTERACTION_ID).is_in(references[INTERACTION_ID].unique().implode())
    starts = get_bounding_window(references[INTERACTION_START_KEY])
    interactions = snapshot.scan(INTERACTION_FACT, starts).filter(is_referenced).collect()
    # An open interaction has a placeholder end, so later files are excluded by their statistics.
    lifetime = Window(
        starts.start, max(starts.end, get_bounding_window(interactions["END_TS"]).end)
    )
    return {
        INTERACTION_FACT: interactions.lazy(),
        CUSTOMER_CONTACT_FACT: snapshot.scan(CUSTOMER_CONTACT_FACT, starts).filter(is_referenced),
        **{
            fact: snapshot.scan(fact, lifetime).filter(
                starts.contains_time(INTERACTION_START_KEY), is_referenced
            )
            for fact in (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT)
        },
    }
