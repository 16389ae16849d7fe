"""The breakdowns of report rows: a key column of the aggregates, and a label for each key."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.aggregates.lookups import TIME_RANGE
from infomart_assets.model.core import agent_activity, dimensions, outbound
from infomart_assets.runtime.group_combinations import COMBINATION_KEY
from infomart_assets.serving.reports.periods import (
    PERIOD_COLUMN,
    START,
    ReportRange,
    get_start_column,
)
from infomart_assets.serving.reports.result import PERIOD, Column
from resources.lake import Snapshot
from resources.table import Table

BAND_KEY = "BAND_KEY"
"""TIME_RANGE_KEY and the number of a bucket, as one number."""
BAND_KEY_STRIDE = 100


class Breakdown(NamedTuple):
    column: Column
    key: str
    read_labels: Callable[[Snapshot, ReportRange], pl.DataFrame]
    """Returns each `key` with its `label`, and the `order` that the label sorts by."""

    @property
    def name(self) -> str:
        return self.column.name


def _build_dimension_breakdown(
    name: str, definition: str, table: Table, label: pl.Expr
) -> Breakdown:
    def read_labels(snapshot: Snapshot, _: ReportRange) -> pl.DataFrame:
        rows = snapshot.scan(table).select(key=table.key[0], label=label)
        return rows.with_columns(order=pl.col("label").str.to_lowercase()).collect()

    title = name.capitalize().replace("_", " ")
    return Breakdown(Column(name, title, "text", definition), table.key[0], read_labels)


def _build_attribute_breakdown(name: str) -> Breakdown:
    label = pl.col(name).replace(f"DEFAULT_{name}", "(none)")
    definition = f"The {name.lower().replace('_', ' ')} that was attached."
    return _build_dimension_breakdown(
        name.lower(), definition, dimensions.INTERACTION_DESCRIPTOR, label
    )


def _build_group_breakdown(name: str, member: str) -> Breakdown:
    def read_labels(snapshot: Snapshot, _: ReportRange) -> pl.DataFrame:
        label = pl.when(pl.col("GROUP_KEY") > 0).then("GROUP_NAME").otherwise(pl.lit("(none)"))
        rows = (
            snapshot.scan(dimensions.RESOURCE_GROUP_COMBINATION)
            .join(snapshot.scan(dimensions.GROUP), "GROUP_KEY")
            .select(key=COMBINATION_KEY, label=label)
        )
        return rows.unique().with_columns(order=pl.col("label").str.to_lowercase()).collect()

    definition = f"The {member}'s {name} at the time. A member of several counts in each."
    return Breakdown(Column(name, name.title(), "text", definition), COMBINATION_KEY, read_labels)


def _build_weekday_labels(_: Snapshot, report_range: ReportRange) -> pl.DataFrame:
    index = (_LOCAL.dt.weekday() + 1 - report_range.calendar.days.first_day_of_week) % 7
    return report_range.quarter_hours.select(
        key=PERIOD_KEY, label=_LOCAL.dt.strftime("%A"), order=index
    )


def _build_hour_labels(_: Snapshot, report_range: ReportRange) -> pl.DataFrame:
    label = _LOCAL.dt.strftime("%H:00")
    return report_range.quarter_hours.select(key=PERIOD_KEY, label=label, order=label)


def build_period_breakdown(level: str) -> Breakdown:
    def build_labels(_: Snapshot, report_range: ReportRange) -> pl.DataFrame:
        slots = report_range.quarter_hours.select(key=PERIOD_KEY, _key=get_start_column(level))
        return slots.join(report_range.build_periods(level), "_key").select(
            "key", label=PERIOD, order=START
        )

    return Breakdown(PERIOD_COLUMN, PERIOD_KEY, build_labels)


def _read_band_labels(snapshot: Snapshot, _: ReportRange) -> pl.DataFrame:
    rows = []
    for range_key, *bounds in snapshot.scan(TIME_RANGE).collect().rows():
        ends = [bound for bound in bounds if bound is not None]
        for number, (low, high) in enumerate(zip([-1, *ends], [*ends, None], strict=True), 1):
            label = (
                f"{_format_seconds(max(low, 0))} to {_format_seconds(high)}"
                if high
                else f"over {_format_seconds(low)}"
            )
            order = low * 2**31 + (2**31 - 1 if high is None else high)
            rows.append(
                (range_key * BAND_KEY_STRIDE + number, "0 s" if high == 0 else label, order)
            )
    schema = {"key": pl.Int64, "label": pl.String, "order": pl.Int64}
    return pl.DataFrame(rows, schema, orient="row")


def _format_seconds(seconds: int) -> str:
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds and not seconds % size:
            return f"{seconds // size} {unit}"
    return f"{seconds} s"


_NAME, _LOCAL = pl.col("RESOURCE_NAME"), pl.col("CAL_DATE")
# A queue's number is unique only within its switch.
_ON_SEVERAL_SWITCHES = pl.col("SWITCH_NAME").n_unique().over(_NAME, "RESOURCE_TYPE") > 1
RESOURCE_LABEL = pl.coalesce(
    pl.when(RESOURCE_KEY=dimensions.NO_VALUE).then(pl.lit("(none)")),
    pl.when(_ON_SEVERAL_SWITCHES).then(pl.format("{} ({})", _NAME, "SWITCH_NAME")),
    _NAME,
)

QUEUE = _build_dimension_breakdown(
    "queue", "Its name or number.", dimensions.RESOURCE, RESOURCE_LABEL
)
AGENT = _build_dimension_breakdown(
    "agent", "The user name, or a device that took calls.", dimensions.RESOURCE, RESOURCE_LABEL
)
TEAM = _build_group_breakdown("team", "agent")
GROUP = _build_group_breakdown("group", "queue")
MEDIUM = _build_dimension_breakdown(
    "medium", "Such as Voice or Chat.", dimensions.MEDIA_TYPE, pl.col("MEDIA_NAME")
)
CAMPAIGN = _build_dimension_breakdown(
    "campaign", "Its name.", outbound.CAMPAIGN, pl.col("CAMPAIGN_NAME")
)
CALLING_LIST = _build_dimension_breakdown(
    "list", "Its name.", outbound.CALLING_LIST, pl.col("CALLING_LIST_NAME")
)
REASON_LABEL = pl.coalesce("SOFTWARE_REASON_VALUE", "HARDWARE_REASON", "WORKMODE")
REASON = _build_dimension_breakdown(
    "reason",
    "The reason that the agent gave. Time without one is not listed.",
    agent_activity.RESOURCE_STATE_REASON,
    REASON_LABEL,
)
SEGMENT, SERVICE, _, BUSINESS_RESULT = map(
    _build_attribute_breakdown, dimensions.DESCRIPTOR_COLUMNS
)
WEEKDAY = Breakdown(
    Column("weekday", "Weekday", "text", "In local time."), PERIOD_KEY, _build_weekday_labels
)
HOUR = Breakdown(Column("hour", "Hour", "text", "Its local start."), PERIOD_KEY, _build_hour_labels)
BAND = Breakdown(
    Column("wait", "Wait", "text", "More than the first time, and at most the second."),
    BAND_KEY,
    _read_band_labels,
)
