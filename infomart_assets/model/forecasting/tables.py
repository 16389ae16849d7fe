"""The table of stored forecasts."""

from infomart_assets.model.core import dimensions
from resources.table import AUDIT, Column, Table, bigint, integer

STORED_DAYS = 7
AS_OF_KEY = "AS_OF_DATE_TIME_KEY"

QUEUE_FORECAST = Table(
    "QUEUE_FORECAST",
    f"One queue's half-hour with expected calls, in the {STORED_DAYS}-day forecast made on one day."
    " A stored forecast does not change when its history does.",
    "forecasts",
    (AS_OF_KEY, "DATE_TIME_KEY", "RESOURCE_KEY"),
    (
        bigint(AS_OF_KEY, "The start of the forecast's first day. Only earlier data was used."),
        bigint("DATE_TIME_KEY", "The start of the half-hour."),
        dimensions.TENANT_KEY,
        integer("RESOURCE_KEY", "The queue.", references=dimensions.RESOURCE.name),
        integer("GROUP_COMBINATION_KEY", "The queue's groups, on its last day with calls."),
        Column("CALLS", "double precision", "The expected ENTERED."),
        Column("CALLS_LOW", "double precision", "The lower bound of its 80% interval."),
        Column("CALLS_HIGH", "double precision", "The upper bound of its 80% interval."),
        Column("AHT", "double precision", "The expected average handle time, in seconds."),
        integer(
            "AGENTS", "The agents that the queue's targets need by Erlang C, before shrinkage."
        ),
        *AUDIT,
    ),
    time=AS_OF_KEY,
    upstream=("AG2_QUEUE_SUBHR",),
)
