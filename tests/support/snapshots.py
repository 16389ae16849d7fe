"""Renders the declarations that tests/snapshots pins. `make snapshots` rewrites the files."""

import tempfile
from pathlib import Path

from infomart_assets.model.catalog.catalog import IDB_TABLES
from tests.support.definitions import build_mart_definitions
from tests.support.marts import create_mart

SNAPSHOT_DIRECTORY = Path(__file__).parents[1] / "snapshots"


def render_idb_tables():
    """Returns the IDB tables in read order, which follows the order of their declarations."""
    return "".join(f"{table.name}\n" for table in IDB_TABLES.values())


def render_dagster_definitions():
    """Returns one line for each job, schedule, sensor and asset of a mart with default options."""
    with tempfile.TemporaryDirectory() as directory:
        mart = create_mart(Path(directory, "mart"))
        repository = build_mart_definitions(mart).get_repository_def()
        jobs = repository.get_all_jobs()
    sections = {
        "job: steps": [f"{job.name}: {join_sorted(op.name for op in job.nodes)}" for job in jobs],
        "schedule: cron, job, default status": [
            f"{schedule.name}: {schedule.cron_schedule}, {schedule.job_name},"
            f" {schedule.default_status.value}"
            for schedule in repository.schedule_defs
        ],
        "sensor: interval, default status": [
            f"{sensor.name}: {sensor.minimum_interval_seconds} s, {sensor.default_status.value}"
            for sensor in repository.sensor_defs
        ],
        "group/asset (partitioning) [checks] <- parents": [
            render_asset(node) for node in repository.asset_graph.asset_nodes
        ],
    }
    return "\n".join(
        "\n".join([f"# {heading}", *sorted(lines), ""]) for heading, lines in sections.items()
    )


def render_asset(node):
    line = f"{node.group_name}/{node.key.to_user_string()}"
    if node.partitions_def:
        line += f" ({node.partitions_def.schedule_type.value.lower()})"
    if node.check_keys:
        line += f" [{join_sorted(key.name for key in node.check_keys)}]"
    if node.parent_keys:
        line += f" <- {join_sorted(key.to_user_string() for key in node.parent_keys)}"
    return line


def join_sorted(names):
    return " ".join(sorted(names))


RENDERERS = {
    "dagster_definitions.txt": render_dagster_definitions,
    "idb_tables.txt": render_idb_tables,
}

if __name__ == "__main__":
    for file_name, render in RENDERERS.items():
        (SNAPSHOT_DIRECTORY / file_name).write_text(render())
