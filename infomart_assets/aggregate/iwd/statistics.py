"""Aggregate Statistics: runs each plug-in, and stores its results in GTL_STAT."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points

import polars as pl

from infomart_assets.aggregate.iwd.aggregation import AggregationWatermarks
from infomart_assets.mart import Mart
from infomart_assets.model.iwd.dimensions import VERSIONED
from infomart_assets.model.iwd.facts import GTL_STAT, STATE_INTERVALS, TASK_FACT
from infomart_assets.model.iwd.fields import FINAL, HELD, STATUSES
from infomart_assets.model.iwd.options import DISABLED_STATISTICS
from infomart_assets.runtime.job_run import JobRun
from resources.errors import MartError
from resources.lake import Snapshot
from resources.transaction import Transaction
from resources.windows import QUARTER_HOUR_SECONDS, Window

ENTRY_POINTS = "infomart.task_statistics"
_DIMENSION_TYPES = {"SOLUTION": "SLT", "DEPARTMENT": "DPT", "PROCESS": "PRC"}
_COLUMNS = ["TENANTID", "SOLUTIONID", "DIMENSIONTYPE", "DIMENSIONID", "MEASUREID", "MEASUREVALUE"]


@dataclass(frozen=True)
class Context:
    """The argument that is passed to a plug-in."""

    mart: Mart
    snapshot: Snapshot
    until: int
    """The first second that is not aggregated."""

    @property
    def interval(self) -> int:
        """The DATE_TIME_KEY of the latest aggregated quarter-hour."""
        return (self.until - 1) // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS

    def sql(self, query: str) -> pl.DataFrame:
        from infomart_assets.runtime.sql import query_frame

        return query_frame(self.mart, query)

    def totals(self, rows: pl.DataFrame, **measures: pl.Expr) -> pl.DataFrame:
        """Sums `measures` by solution, department and process. `rows` must have their keys."""
        joined = rows.lazy()
        for kind in ("TENANT", *_DIMENSION_TYPES):
            ids = pl.col(f"{kind}_RUNTIME_ID").alias(kind)
            joined = joined.join(
                self.snapshot.scan(VERSIONED[kind]).select(f"{kind}_KEY", ids), f"{kind}_KEY"
            )
        return pl.concat(
            joined.filter(pl.col(f"{kind}_KEY") > 0)
            .group_by(TENANTID="TENANT", SOLUTIONID="SOLUTION", DIMENSIONID=kind)
            .agg(**{name: value.cast(pl.Int64).sum() for name, value in measures.items()})
            .unpivot(
                index=["TENANTID", "SOLUTIONID", "DIMENSIONID"],
                variable_name="MEASUREID",
                value_name="MEASUREVALUE",
            )
            .with_columns(DIMENSIONTYPE=pl.lit(code))
            for kind, code in _DIMENSION_TYPES.items()
        ).collect()


def compute_current(context: Context) -> pl.DataFrame:
    def is_among(names: tuple[str, ...]) -> pl.Expr:
        return pl.col("CURRENT_STATUS_KEY").is_in([STATUSES.index(name) + 1 for name in names])

    tasks = context.snapshot.scan(TASK_FACT.intraday).collect()
    return context.totals(tasks, ACTIVE=~is_among(FINAL), HELD=is_among(HELD))


def _read_last_hour(context: Context) -> pl.DataFrame:
    hour = Window(context.until - 3600, context.until)
    return context.snapshot.scan_overlapping(STATE_INTERVALS, hour).collect()


def compute_backlog(context: Context) -> pl.DataFrame:
    is_open = pl.col("END_TS").fill_null(context.until) >= context.until
    is_pending = is_open & (pl.col("IS_PENDING") == 1)
    is_overdue = is_pending & (pl.col("DUE_TS") < context.until)
    return context.totals(
        _read_last_hour(context), PENDING_15MIN=is_pending, OVERDUE_15MIN=is_overdue
    )


def compute_flow(context: Context) -> pl.DataFrame:
    counts = {
        f"{name.upper()}_{minutes}MIN": (pl.col("FLOW") == name)
        & (pl.col("START_TS") >= context.until - 60 * minutes)
        for name in ("new", "completed")
        for minutes in (15, 30, 60)
    }
    return context.totals(_read_last_hour(context), **counts)


def aggregate_statistics(job: JobRun) -> None:
    """Runs the plug-ins.

    A failed one stores no rows, and is reported after the others are stored.
    """
    snapshot, failures, results = job.mart.lake.take_snapshot(), [], []
    context = Context(job.mart, snapshot, AggregationWatermarks.from_snapshot(snapshot).until)
    plug_ins: dict[str, Callable[[Context], pl.DataFrame]] = {
        "current": compute_current,
        "backlog": compute_backlog,
        "flow": compute_flow,
        **{
            entry.name: partial(_run_installed, entry.load)
            for entry in entry_points(group=ENTRY_POINTS)
        },
    }
    for name in sorted(plug_ins.keys() - job.options.get(DISABLED_STATISTICS)):
        try:
            rows = pl.DataFrame(plug_ins[name](context)).select(_COLUMNS)
            results.append(GTL_STAT.conform(rows.with_columns(STATSERVICEID=pl.lit(name))))
        except (Exception, SystemExit) as error:
            # Only MartError messages are known to contain no secrets.
            cause = error if isinstance(error, MartError) else type(error).__name__
            failures.append(f"The statistics plug-in {name} failed: {cause}")
    rows = (
        pl.concat([GTL_STAT.create_empty(), *results])
        .drop("ID")
        .sort(pl.all())
        .with_row_index("ID", 1)
    )

    def store_results(transaction: Transaction) -> None:
        transaction.replace(GTL_STAT, transaction.scan(GTL_STAT).collect(), rows)

    job.transact(store_results)
    if failures:
        raise MartError("; ".join(failures))


def _run_installed(
    load: Callable[[], Callable[[Context], pl.DataFrame]], context: Context
) -> pl.DataFrame:
    return load()(context)
