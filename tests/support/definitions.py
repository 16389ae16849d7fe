"""Builds a mart's Dagster definitions, and materializes its assets in process."""

import dagster as dg

from infomart_assets.orchestration.build import build_definitions
from infomart_assets.orchestration.mart_resource import MartResource


def build_mart_definitions(mart):
    return build_definitions(MartResource(home=str(mart.home)))


def create_instance(directory):
    """Returns a Dagster instance on SQLite files, as `infomart up` has."""
    directory.mkdir()
    (directory / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    return dg.DagsterInstance.from_config(str(directory))


def materialize_tables(mart, table_names, day, **options):
    """Materializes the partition `day` of `table_names`, and returns the run's result."""
    definitions = build_mart_definitions(mart)
    return dg.materialize(
        definitions.assets,
        resources=definitions.resources,
        selection=table_names,
        partition_key=str(day),
        **options,
    )
