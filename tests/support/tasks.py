"""Loading ticket files, and comparing and checking the task tables."""

import polars as pl

from infomart_assets.model.iwd.aggregates import AGGREGATES
from infomart_assets.model.iwd.dimensions import DYNAMIC
from infomart_assets.model.iwd.facts import FACTS
from infomart_assets.pipeline.jobs.iwd_chain import run_all_jobs
from infomart_assets.pipeline.maintenance.iwd_checks import list_checks
from resources.windows import ALL_TIME
from tests.support.files import load_content

HELP_DESK = """
[columns]
id = "Case ID"
time = "Complete Timestamp"
state = "Activity"
agent = "Resource"
department = "responsible_section"
queue = "workgroup"
customer = "customer"
product = "product"
category = "service_type"
priority = "seriousness_2"

[states]
new = ["Insert ticket"]
queued = ["Assign seriousness", "Resolve ticket", "Resolve SW anomaly"]
assigned = ["Take in charge ticket"]
held = ["Wait", "Require upgrade", "Create SW anomaly", "Schedule intervention"]
completed = ["Closed"]
"""
TICKETS = """
[columns]
id = "id"
time = "time"
state = "state"
agent = "agent"
due = "due"
"""


def load_tickets(mart, *lines, mapping=TICKETS):
    """Loads lines of id, time, state, agent and due, and brings the mart up to date."""
    path = mart.home.parent / "tickets.toml"
    path.write_text(mapping)
    padded = (line + "," * (4 - line.count(",")) for line in lines)
    row_counts = load_content(
        mart, "\n".join(["id,time,state,agent,due", *padded]), "tasks", mapping_path=path
    )
    run_all_jobs(mart)
    return row_counts


def get_violations(mart):
    snapshot = mart.lake.take_snapshot()
    return {
        (check.table.name, check.name): violations
        for check in list_checks(mart.options)
        if (violations := check.find_violations(snapshot, ALL_TIME))
    }


def read_task_tables(mart):
    """Returns each fact and aggregate table's rows, with keys resolved and without mart ids."""
    snapshot, rows_by_table = mart.lake.take_snapshot(), {}
    names = {
        table.name: dict(snapshot.scan(table).select(pl.nth(0, 1)).collect().rows())
        for table in mart.catalog.tasks
        if table.group == DYNAMIC
    }
    tables = [table for fact in FACTS for table in fact.tables]
    for table in (
        *tables,
        *(table for aggregate in AGGREGATES for table in aggregate.tables.values()),
    ):
        rows = snapshot.scan(table).select(table.data_columns).drop("^(ID|.*TASK_EVENT_ID)$")
        resolved = (
            pl.col(column.name).replace_strict(names[column.references])
            for column in table.columns
            if column.references in names
        )
        rows_by_table[table.name] = rows.collect().with_columns(resolved).sort(pl.all()).rows()
    return rows_by_table
