"""The five aggregates. Each measure is SQL over a state interval's start, end or due time.

Backlog is stored as a delta per period, so an idle period has no row and a late event restates only
its own period. The views compute running sums of the deltas.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from infomart_assets.model.aggregates.declaration import (
    LEVELS,
    PERIOD_KEY,
    Level,
    Measure,
    declare_measure_column,
)
from infomart_assets.model.core.date_time import DATE_TIME
from infomart_assets.model.iwd.dimensions import STATIC, declare_keys
from infomart_assets.model.iwd.facts import CLASSES, DURATIONS, HIERARCHY, STATE_INTERVALS
from resources.table import Table, bigint

START, DUE, END = 1, 0, -1
"""The values of EDGE."""


FINEST = "15MIN"
STORED_LEVELS = {
    FINEST: Level(FINEST, FINEST, None),
    "DAY": Level("DAY", "DAY", None),
    **{name: LEVELS[name] for name in ("WEEK", "MONTH", "QRTR", "YEAR")},
}


class Mean(NamedTuple):
    """An average that the views compute; only the sum and the count are stored."""

    name: str
    total: Measure
    number: Measure


def _declare_statistics(
    prefix: str, name: str, count: Measure, value: str
) -> tuple[Mean, list[Measure]]:
    label = f"{value} over {count.name}"
    total = Measure(f"{prefix}{name}", f"The sum of {label}.", count.when, value)
    return Mean(f"{prefix}AVG_{name}", total, count), [
        count,
        total,
        Measure(f"{prefix}MIN_{name}", f"The least {label}.", count.when, value, "MIN", None),
        Measure(f"{prefix}MAX_{name}", f"The greatest {label}.", count.when, value, "MAX", None),
    ]


def _format_flow_test(name: str) -> str:
    return f"EDGE = {START} AND FLOW = '{name}'"


PENDING = Measure(
    "PENDING_CHANGE", "The rise in tasks that are not final.", "IS_PENDING = 1", "EDGE"
)
OVERDUE = Measure(
    "OVERDUE_CHANGE",
    "The rise in pending tasks that are past due.",
    f"IS_PENDING = 1 AND (EDGE = {DUE} OR DUE_TS < EDGE_TS OR DUE_TS <= START_TS)",
    f"CASE WHEN EDGE = {END} THEN -1 ELSE 1 END",
)
ARRIVALS = (
    Measure("NEW_TASK_COUNT", "Tasks created.", _format_flow_test("new")),
    Measure(
        "REOPENED_TASK_COUNT",
        "Tasks that left a final status.",
        f"EDGE = {START} AND (FLOW = 'reopened' OR IS_REFINISHED = 1)",
    ),
)
ENDINGS = (
    Measure("CMPL_TASK_COUNT", "Tasks completed.", _format_flow_test("completed")),
    Measure("CANCELED_TASK_COUNT", "Tasks canceled.", _format_flow_test("canceled")),
    Measure("REJECTED_TASK_COUNT", "Tasks rejected.", _format_flow_test("rejected")),
)
_TIMES = [
    _declare_statistics(
        "CMPL_",
        f"{name}_TIME",
        Measure(
            f"CMPL_{name}_TIME_COUNT",
            f"Tasks completed that have a {column.name}.",
            f"{_format_flow_test('completed')} AND {column.name} IS NOT NULL",
        ),
        column.name,
    )
    for name, column in DURATIONS.items()
]
_STANDARD = (
    *ARRIVALS,
    *ENDINGS,
    Measure(
        "CMPL_OVERDUE_TASK_COUNT",
        "Tasks completed after they were due.",
        f"{_format_flow_test('completed')} AND DUE_TS < START_TS",
    ),
    *(measure for _, measures in _TIMES for measure in measures),
    PENDING,
    OVERDUE,
)
_MEANS = tuple(mean for mean, _ in _TIMES)
_BACKLOG = {"TOTAL_PENDING_TASK_COUNT": PENDING, "TOTAL_OVERDUE_TASK_COUNT": OVERDUE}
_FINISHED = f"EDGE = {END} AND WORK_TIME_SEC IS NOT NULL"
_MEAN_WORK, _WORK = _declare_statistics(
    "", "WORK_TIME", Measure("TASK_COUNT", "Assignments that ended.", _FINISHED), "WORK_TIME_SEC"
)


@dataclass(frozen=True, eq=False)
class Aggregate:
    subject: str
    grain: str
    dimensions: tuple[str, ...]
    measures: tuple[Measure, ...]
    levels: dict[str, Measure]
    """The running totals that views show at each period's end, with the delta that each sums."""
    means: tuple[Mean, ...] = ()

    @property
    def name(self) -> str:
        return f"TASK_{self.subject}_FACT"

    @cached_property
    def key_names(self) -> list[str]:
        return [f"{dimension}_KEY" for dimension in (*HIERARCHY, *self.dimensions)]

    @cached_property
    def tables(self) -> dict[str, Table]:
        columns = (
            bigint(PERIOD_KEY, "The start of the period.", references=DATE_TIME.name),
            *declare_keys(*HIERARCHY, *self.dimensions),
            *map(declare_measure_column, self.measures),
        )
        prefix = f"TASK_{self.subject}_DELTA_"
        return {
            name: Table(
                prefix + name,
                f"One {self.grain} over one {level.period.lower()} in which something changed.",
                f"iwd_aggregates_{self.subject.lower()}",
                (PERIOD_KEY, *self.key_names),
                columns,
                time=PERIOD_KEY,
                upstream=(prefix + level.built_from if level.built_from else STATE_INTERVALS.name,),
                is_partitioned_by_year=name != FINEST,
            )
            for name, level in STORED_LEVELS.items()
        }


CLASSIF = Aggregate("CLASSIF", "class of tasks", CLASSES, _STANDARD, _BACKLOG, _MEANS)
BY_AGE = Aggregate(
    "AGE",
    "band of age",
    ("AGE",),
    (PENDING, OVERDUE),
    {"PENDING_TASK_COUNT": PENDING, "PENDING_OVERDUE_TASK_COUNT": OVERDUE},
)
AGGREGATES = (
    CLASSIF,
    Aggregate(
        "CAPT", "capture point", ("CAPTURE_POINT", "BUSINESS_VALUE"), _STANDARD, _BACKLOG, _MEANS
    ),
    Aggregate(
        "QUEUE",
        "queue",
        ("QUEUE", "QUEUE_TARGET", "PRIORITY", "BUSINESS_VALUE"),
        (
            Measure("ENTERED_TASK_COUNT", "Tasks that came.", f"EDGE = {START} AND IS_ENTRY = 1"),
            Measure("EXITED_TASK_COUNT", "Tasks that left.", f"EDGE = {END} AND IS_EXIT = 1"),
            *_STANDARD,
        ),
        _BACKLOG,
        _MEANS,
    ),
    BY_AGE,
    Aggregate("AGENT", "agent", ("AGENT", "QUEUE", "RESULT_CODE"), (*_WORK,), {}, (_MEAN_WORK,)),
)

AGGREGATION_WATERMARKS = Table(
    "IWD_AGGREGATED",
    "One row, which says how far the task aggregates reach.",
    STATIC,
    ("FIRST_15MIN_KEY",),
    (
        bigint("FIRST_15MIN_KEY", "Quarter-hours before this one have expired.", 0),
        bigint("HISTORICAL_UNTIL_TS", "The midnight before which days are stored.", 0),
        bigint("UNTIL_TS", "The first second that is not aggregated.", 0),
    ),
    upstream=(STATE_INTERVALS.name,),
)
