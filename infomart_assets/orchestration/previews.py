"""Previews of stock reports, as metadata of the assets that they read."""

from datetime import date
from typing import Any

import dagster as dg

from infomart_assets.mart import Mart
from infomart_assets.model.reports.filters import Filters
from infomart_assets.serving.reports import stock
from infomart_assets.serving.reports.result import PERIOD
from infomart_assets.serving.reports.rounding import FILE_DECIMALS, round_columns
from resources.errors import MartError
from resources.table import Table

_REPORTS = {
    f"AG2_{report.hierarchy}_DAY": report
    for report in (
        stock.QUEUE_SUMMARY,
        stock.AGENT_UTILIZATION,
        stock.AGENT_STATES,
        stock.CAMPAIGN_SUMMARY,
    )
}
_PREVIEW_ROWS = 10


def build_previews(mart: Mart, table: Table, days: list[date]) -> dict[date, dict[str, Any]]:
    """Returns each day's headline metrics, which Dagster plots, and the last day's first rows."""
    if not (report := _REPORTS.get(table.name)):
        return {}
    try:
        daily = report.run(mart, Filters(days[0], days[-1], "day", "all"))
    except MartError as error:
        # An invalid formula must not fail the run that built the table.
        return {days[-1]: {"preview": str(error)}}
    metadata_by_day = {
        date.fromisoformat(row[PERIOD]): {
            column.name: row[column.name]
            for column in daily.headlines
            if row[column.name] is not None
        }
        for part in daily.iter_parts()
        for row in round_columns(part, FILE_DECIMALS).iter_rows(named=True)
    }
    if metadata_by_day:
        last = max(metadata_by_day)
        result = report.run(mart, Filters(last, last))
        rows = (
            next(result.iter_parts())
            .head(_PREVIEW_ROWS)
            .select(column.name for column in result.columns)
        )
        rows = round_columns(rows, FILE_DECIMALS)
        metadata_by_day[last]["preview"] = dg.MetadataValue.table(
            list(map(dg.TableRecord, rows.to_dicts()))
        )
    return metadata_by_day
