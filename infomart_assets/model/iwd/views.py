"""The views that reports read: the aggregates with their levels, and the audit."""

from collections.abc import Iterator

from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.iwd.aggregates import (
    AGGREGATES,
    AGGREGATION_WATERMARKS,
    FINEST,
    STORED_LEVELS,
    Aggregate,
)
from infomart_assets.model.iwd.facts import ANOMALIES, FACTS
from resources.table import View
from resources.windows import QUARTER_HOUR_SECONDS

START_OF_2000 = 946_684_800
_WITHIN_A_DAY = (FINEST, "30MIN", "HOUR")
_FIRST, _HISTORICAL_UNTIL, _UNTIL = (
    f"(SELECT {column} FROM {AGGREGATION_WATERMARKS.name})"
    for column in AGGREGATION_WATERMARKS.schema
)


def _declare_view(name: str, description: str, sql: str) -> View:
    return View(name, description, sql, f"iwd.{name}")


def _get_period_column(period: str) -> str:
    return PERIOD_KEY if period == FINEST else f"DATE_TIME_{period}_KEY"


def _select_deltas(aggregate: Aggregate, level: str, period: str, with_today: bool) -> str:
    """Returns SQL with one row for each period and group that has a change."""
    stored_sql = f"SELECT * FROM {aggregate.tables.get(level, aggregate.tables[FINEST]).name}"
    if level == FINEST or not with_today:
        return stored_sql
    if level in STORED_LEVELS:
        finest = aggregate.tables[FINEST].name
        stored_sql += f" UNION ALL SELECT * FROM {finest} WHERE {PERIOD_KEY} >= {_HISTORICAL_UNTIL}"
    keys = ", ".join(aggregate.key_names)
    totals = (
        f"CAST({measure.roll_up}({measure.name}) AS bigint) AS {measure.name}"
        for measure in aggregate.measures
    )
    return (
        f"SELECT {_get_period_column(period)} AS {PERIOD_KEY}, {keys},"
        f" {', '.join(totals)} FROM ({stored_sql}) s"
        f" JOIN DATE_TIME USING ({PERIOD_KEY}) GROUP BY {_get_period_column(period)}, {keys}"
    )


def _select_metrics(aggregate: Aggregate, level: str, with_today: bool = True) -> str:
    """Returns SQL that repeats each delta row over later idle periods while tasks are pending."""
    period = STORED_LEVELS[level].period if level in STORED_LEVELS else level
    rows = _select_deltas(aggregate, level, period, with_today)
    is_same_period = matches = f"p.{PERIOD_KEY} = c.{PERIOD_KEY}"
    if aggregate.levels:
        running = [
            f"SUM({measure.name}) OVER w AS {name}" for name, measure in aggregate.levels.items()
        ]
        until = (
            f"CASE WHEN SUM({next(iter(aggregate.levels.values())).name}) OVER w = 0"
            f" THEN {PERIOD_KEY} + 1 ELSE COALESCE(LEAD({PERIOD_KEY}) OVER w, {_UNTIL}) END"
        )
        rows = (
            f"SELECT *, {', '.join(running)}, {until} AS NEXT_KEY FROM ({rows}) d"
            f" WINDOW w AS (PARTITION BY {', '.join(aggregate.key_names)} ORDER BY {PERIOD_KEY})"
        )
        matches = f"p.{PERIOD_KEY} >= c.{PERIOD_KEY} AND p.{PERIOD_KEY} < c.NEXT_KEY"

    def format_weighted_sum(*parts: tuple[str, int]) -> str:
        terms = (f"EXTRACT({part} FROM p.CAL_DATE) * {weight}" for part, weight in parts)
        return f"CAST({' + '.join(terms)} AS integer)"

    columns = [
        f"p.{PERIOD_KEY}",
        f"CAST((p.{PERIOD_KEY} - {START_OF_2000}) / {QUARTER_HOUR_SECONDS}"
        " AS integer) AS INTERVAL_KEY",
        f"{format_weighted_sum(('YEAR', 10000), ('MONTH', 100), ('DAY', 1))} AS INTERVAL_DATE_KEY",
        f"{format_weighted_sum(('HOUR', 60), ('MINUTE', 1))} AS INTERVAL_TIME_KEY",
        *(f"c.{key}" for key in aggregate.key_names),
        *(f"CAST(c.{name} AS bigint) AS {name}" for name in aggregate.levels),
        *(
            f"CASE WHEN {is_same_period} THEN c.{measure.name}{' ELSE 0' * (measure.if_none == 0)}"
            f" END AS {measure.name}"
            for measure in aggregate.measures
        ),
        *(
            f"CASE WHEN {is_same_period} THEN CAST(c.{total.name} AS double precision)"
            f" / NULLIF(c.{count.name}, 0) END AS {name}"
            for name, total, count in aggregate.means
        ),
    ]
    conditions = [
        f"p.{PERIOD_KEY} = p.{_get_period_column(period)}",
        f"p.{PERIOD_KEY} < {_UNTIL}",
        *([f"p.{PERIOD_KEY} >= {_FIRST}"] if level in _WITHIN_A_DAY else []),
        *([] if with_today else [f"p.{PERIOD_KEY} < {_HISTORICAL_UNTIL}"]),
    ]
    return (
        f"SELECT {', '.join(columns)} FROM ({rows}) c JOIN DATE_TIME p ON {matches}"
        f" WHERE {' AND '.join(conditions)}"
    )


def _build_aggregate_views(aggregate: Aggregate) -> Iterator[View]:
    name = aggregate.name
    for level in dict.fromkeys((*_WITHIN_A_DAY, *STORED_LEVELS)):
        blended, rows = f"IWD_AGG_{name}_{level}", f"One {aggregate.grain} per {level}"
        yield _declare_view(
            blended, f"{rows}, with quiet periods too.", _select_metrics(aggregate, level)
        )
        if level not in _WITHIN_A_DAY:
            historical = f"H_{name}_{STORED_LEVELS[level].period}"
            yield _declare_view(
                historical, f"{rows}, without today.", _select_metrics(aggregate, level, False)
            )
            continue
        select_all = f"SELECT * FROM {blended}"
        yield _declare_view(f"{name}_{level}", f"The same as {blended}.", select_all)
        today = f"{PERIOD_KEY} >= {_HISTORICAL_UNTIL}"
        yield _declare_view(f"I_{name}_{level}", f"{rows}, today.", f"{select_all} WHERE {today}")
        if level == FINEST:
            yield _declare_view(
                f"H_{name}_{level}", f"{rows}, before today.", f"{select_all} WHERE NOT {today}"
            )


_ETL_AUDIT = """
SELECT AUDIT_KEY AS ETL_AUDIT_KEY,
       MIN(AUDIT_KEY) OVER (PARTITION BY a.JOB_ID) AS PARENT_ETL_AUDIT_KEY,
       ROW_NUMBER() OVER (PARTITION BY a.JOB_ID ORDER BY AUDIT_KEY) AS BATCH_ID,
       CREATED AS ETL_AUDIT_START_TIME, INSERTED AS ETL_AUDIT_FINISH_TIME,
       INSERTED AS ETL_AUDIT_TIME,
       CAST(EXTRACT(EPOCH FROM INSERTED - CREATED) AS integer) AS DURATION,
       CASE h.STATUS WHEN 'COMPLETE' THEN 'FINISHED' ELSE COALESCE(h.STATUS, 'IN PROGRESS') END
           AS STATUS,
       LOWER(SUBSTRING(a.JOB_NAME, 9)) AS PROCESS_NAME,
       CASE a.JOB_NAME WHEN 'Job_iWD_Load_Configuration' THEN 'config'
           WHEN 'Job_iWD_Load_Intraday' THEN 'task' ELSE 'datamart' END AS DATA_SOURCE_TYPE,
       COALESCE(s.URL, s.NAME) AS DATA_SOURCE_NAME,
       e.FIRST_ID AS FIRST_EXTRACTED_EVENT_ID, e.LAST_ID AS LAST_EXTRACTED_EVENT_ID,
       e.LAST_ID AS BATCH_LAST_EVENT_ID, a.ROW_COUNT
FROM CTL_AUDIT_LOG a
LEFT JOIN CTL_ETL_HISTORY h ON h.JOB_ID = a.JOB_ID
LEFT JOIN (SELECT CREATED_ETL_AUDIT_KEY, MIN(SOURCE_EVENT_ID) AS FIRST_ID,
                  MAX(SOURCE_EVENT_ID) AS LAST_ID, MIN(DATA_SOURCE_KEY) AS SOURCE_KEY
           FROM TASK_EVENT_FACT GROUP BY 1) e ON e.CREATED_ETL_AUDIT_KEY = AUDIT_KEY
LEFT JOIN CTL_DS s ON s.DATA_SOURCE_KEY = COALESCE(a.DATA_SOURCE_KEY, e.SOURCE_KEY)
WHERE a.JOB_NAME LIKE 'Job_iWD_%'"""
_ANOMALIES = " UNION ALL ".join(
    f"SELECT DATA_SOURCE_KEY, '{description}' AS ANOMALY, SOURCE_STATE, COUNT(*) AS EVENTS"
    f" FROM TASK_EVENT_FACT WHERE {flag} = 1 GROUP BY 1, 3"
    for flag, description in ANOMALIES.items()
)

VIEWS = (
    View("IWD_DATE_TIME", "The same as DATE_TIME.", "SELECT * FROM DATE_TIME", "iwd.DATE_TIME"),
    *(fact.blended for fact in FACTS),
    *(view for aggregate in AGGREGATES for view in _build_aggregate_views(aggregate)),
    _declare_view("ETL_AUDIT", "One transaction of an iWD job.", _ETL_AUDIT),
    _declare_view(
        "TASK_ANOMALIES", "How many task events needed each rule for bad input.", _ANOMALIES
    ),
)
