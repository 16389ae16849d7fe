"""Builds the links of report cells: to a value's explanation, or to a drill-down of a row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import urlencode

from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core.dimensions import RESOURCE, RESOURCE_STATE
from infomart_assets.model.reports.filters import Filters
from infomart_assets.runtime.group_combinations import COMBINATION_KEY
from infomart_assets.serving.reports.breakdowns import BAND_KEY, BAND_KEY_STRIDE, Breakdown
from infomart_assets.serving.reports.metric_calculator import (
    MetricCalculator,
    get_keys_column,
)
from infomart_assets.serving.reports.periods import END, START, SUB_HOUR, get_start_column
from infomart_assets.serving.reports.result import PERIOD, Row, get_order_column
from resources.windows import Window

_FINER = {"year": "month", "quarter": "month", "month": "day", "week": "day", "day": "hour"}
_MAX_URL_LENGTH = 30_000


def build_report_url(report: str, filters: Filters, suffix: str = "") -> str:
    return f"/reports/{report}{suffix}?{urlencode(filters.pairs)}".removesuffix("?")


@dataclass(frozen=True, eq=False)
class LinkBuilder:
    report: str
    levels: Sequence[str]
    calculator: MetricCalculator
    by: Sequence[Breakdown]
    row_level: str
    total_level: str

    def build_link(self, row: Row, name: str) -> str | None:
        if name == PERIOD:
            return self._build_drill_down_url(row)
        if name in ("team", "group"):
            return self._build_members_url(row[name], row[get_keys_column(COMBINATION_KEY)])
        if name in ("queue", "agent"):
            return self._build_resource_url(
                row, next(breakdown for breakdown in self.by if breakdown.name == name)
            )
        for metric, formula in self.calculator.formulas.items():
            if metric.name == name and metric.method == "formula" and row[name]:
                return self._build_explain_url(row, formula.text) if formula.is_measure else None
        return None

    def build_term_links(self, row: Row, name: str) -> dict[str, str]:
        counts = (
            metric
            for metric in self.calculator.formulas
            if metric.name == name and metric.unit == "count"
        )
        measures = (
            measure for metric in counts for measure in self.calculator.formulas[metric].measures
        )
        return {
            measure: link
            for measure in measures
            if row[measure] and (link := self._build_explain_url(row, measure))
        }

    def _build_drill_down_url(self, row: Row) -> str | None:
        report_range = self.calculator.sums.report_range
        if (level := _FINER.get(self.row_level)) not in self.levels:
            return None
        first, last = report_range.get_first_and_last_day(Window(row[START], row[END]))
        return build_report_url(
            self.report, replace(report_range.filters, first=first, last=last, level=level)
        )

    def _build_members_url(self, group_name: str, combination_keys: Sequence[int]) -> str | None:
        """Returns the URL of the report's default breakdown, for one team or queue group."""
        if max(combination_keys) <= 0 or group_name in ("(none)", "(unknown)"):
            return None
        filters = self.calculator.sums.report_range.filters
        names = {**filters.names, "group": [group_name]}
        return build_report_url(self.report, replace(filters, by=None, names=names))

    def _build_resource_url(self, row: Row, breakdown: Breakdown) -> str | None:
        report_range, key = (
            self.calculator.sums.report_range,
            row[get_keys_column(breakdown.key)][0],
        )
        if key < 0 or key not in self._resource_names:
            return None
        names = {**report_range.filters.names, breakdown.name: [self._resource_names[key]]}
        level = report_range.filters.level or (
            report_range.chart_level if report_range.chart_level in self.levels else None
        )
        narrowed = replace(report_range.filters, names=names, level=level)
        return None if narrowed == report_range.filters else build_report_url(self.report, narrowed)

    @cached_property
    def _resource_names(self) -> dict[int, str]:
        rows = self.calculator.sums.snapshot.scan(RESOURCE).select(*RESOURCE.key, "RESOURCE_NAME")
        return dict(rows.drop_nulls().collect().rows())

    def _build_explain_url(self, row: Row, measure: str) -> str | None:
        sums = self.calculator.sums
        if sums.report_range.filters.hours:
            return None  # An explanation lists the facts of open and closed hours alike.
        keys = {
            breakdown.key: row[get_keys_column(breakdown.key)]
            for breakdown in self.by
            if get_keys_column(breakdown.key) in row
        }
        level = self.row_level if keys else self.total_level
        starts = keys.pop(PERIOD_KEY, None)
        window = sums.report_range.window
        if PERIOD in row:
            starts = [row[get_order_column(PERIOD)]]
            window = Window(row[START], row[END])
        if sums.report_range.split_partial_periods(window, level)[1]:
            # No stored row covers part of a period.
            level, starts = "day", None
        if bands := keys.pop(BAND_KEY, None):
            keys["TIME_RANGE_KEY"] = [band // BAND_KEY_STRIDE for band in bands]
            number, *others = {band % BAND_KEY_STRIDE for band in bands}
            if others:
                return None
            measure = f"{measure}_STI_{number}"
        if states := sums.key_filters.get(RESOURCE_STATE.key[0]):
            keys[RESOURCE_STATE.key[0]] = states
        last_slot = sums.report_range.calendar.get_periods(Window(window.end - 1, window.end))
        full_range = {"at": window.start, "to": last_slot[get_start_column(level)][0]}
        query = {
            "table": sums.get_table(level).name,
            "measure": measure,
            **({"at": starts} if starts else full_range),
            **({"seconds": SUB_HOUR[level]} if level in SUB_HOUR else {}),
            **sums.report_range.filters.names,
            **keys,
            "back": build_report_url(self.report, sums.report_range.filters),
        }
        link = f"/explain?{urlencode(query, doseq=True)}"
        return link if len(link) <= _MAX_URL_LENGTH else None
