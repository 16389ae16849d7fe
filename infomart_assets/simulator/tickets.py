"""A simulated back office: tickets as a table with one row per event."""

import numpy as np
import polars as pl

from infomart_assets.simulator import names
from infomart_assets.simulator.centre import HOUR, Centre

MAPPING = """time-zone = "UTC"

[columns]
id = "id"
time = "time"
state = "state"
due = "due"
agent = "agent"
queue = "process"
department = "department"
process = "process"
priority = "priority"
customer = "customer"

[constants]
tenant = "Simulated"
"""
"""The mapping that loads the events with the format `tasks`."""
_PROCESSES = pl.DataFrame(
    [
        ("Billing", "Refund", 48),
        ("Billing", "Invoice correction", 72),
        ("Claims", "New claim", 120),
        ("Claims", "Complaint", 96),
        ("Orders", "Address change", 24),
    ],
    ["department", "process", "due_hours"],
    orient="row",
)
_CALLS_PER_TICKET = 40
_CANCELED_SHARE = 0.04


def build_ticket_events(centre: Centre) -> pl.DataFrame:
    """Returns the events up to the end of the last day, at which some tickets are still open."""
    random, count = np.random.default_rng([centre.seed, 2]), centre.calls // _CALLS_PER_TICKET + 1
    days = np.sort(random.choice(centre.days, count))
    created, due_seconds = pl.col("new"), pl.col("due_hours") * HOUR
    tickets = (
        _PROCESSES[random.integers(0, _PROCESSES.height, count)]
        .with_columns(
            id=pl.format("T{}", pl.row_index() + 10_001),
            new=centre.get_day_start(0) + days * 24 * HOUR + random.integers(8, 18, count) * HOUR,
            priority=random.integers(1, 5, count),
            agent=random.integers(0, centre.agents, count),
            customer=random.integers(0, 10_000_000, count),
            wait_share=random.lognormal(-1, 0.9, count),
            work_seconds=random.integers(300, 2 * HOUR, count),
            is_canceled=random.random(count) < _CANCELED_SHARE,
        )
        .with_columns(created + pl.Series(random.integers(0, HOUR, count)))
        .with_columns(picked=created + 120 + (due_seconds * pl.col("wait_share")).cast(pl.Int64))
        .with_columns(
            due=created + due_seconds,
            queued=created + 60,
            canceled=pl.when("is_canceled").then("picked"),
            assigned=pl.when(~pl.col("is_canceled")).then("picked"),
            completed=pl.when(~pl.col("is_canceled")).then(
                pl.col("picked") + pl.col("work_seconds")
            ),
        )
    )
    return (
        tickets.unpivot(
            ["new", "queued", "assigned", "completed", "canceled"],
            index=["id", "department", "process", "priority", "customer", "agent", "due"],
            variable_name="state",
            value_name="time",
        )
        .filter(pl.col("time") < centre.get_day_start(centre.days))
        .sort("time", "id")
        .with_columns(
            pl.from_epoch("time", "s").dt.strftime("%F %T"),
            pl.from_epoch("due", "s").dt.strftime("%F %T"),
            customer=pl.format("CU{}", "customer"),
            agent=pl.when(state="assigned").then(names.format_user_name(pl.col("agent"))),
        )
    )
