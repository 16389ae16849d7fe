"""Cisco's database has every table under two names: `t_X` and `X`. Either may be the view."""

from collections.abc import Iterable, Sequence

from infomart_assets.model.ucce.name_tables import declare_view
from resources.table import Table, View


def declare_unprefixed_view(table: Table) -> View:
    return declare_view(
        table.name.removeprefix("t_"), f"The rows of {table.name}.", f"SELECT * FROM {table.name}"
    )


def add_prefixed_views(tables: Iterable[Table], views: Sequence[View]) -> tuple[View, ...]:
    """Returns `views`, and a view `t_X` of each view `cisco.X` for which `tables` has no `t_X`."""
    table_names = {table.name for table in tables}
    prefixed_views = (
        declare_view(name, f"The rows of {view.qualified}.", f"SELECT * FROM {view.name}")
        for view in views
        if view.qualified and (name := view.qualified.replace("cisco.", "t_")) not in table_names
    )
    return (*views, *prefixed_views)
