"""Initialize: the rows of the static dimensions, and the mapping of values to their keys."""

from datetime import date
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.calendar_days import build_numbered_days
from infomart_assets.model.core.dimensions import UNKNOWN
from infomart_assets.model.core.fixed_rows import build_default_rows
from infomart_assets.model.iwd import dimensions
from infomart_assets.model.iwd.dimensions import AGE_BANDS, DAY_MINUTES, HOUR_MINUTES, WEEK_MINUTES
from infomart_assets.model.iwd.fields import FINAL, HELD, STATUSES
from infomart_assets.model.iwd.views import START_OF_2000
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import QUARTER_HOUR_SECONDS

MART_ZONE_KEY = 1
_FIRST_DAY, _LAST_DAY = date(1990, 1, 1), date(2037, 12, 31)
_EXACT_UP_TO, _BANDED_UP_TO = 100, 50_000


def seed_static_dimensions(mart: Mart, transaction: Transaction) -> None:
    rows_by_table = {
        dimensions.AGE: _build_age_rows(),
        dimensions.BUSINESS_VALUE: _build_band_rows("BUSINESS_VALUE"),
        dimensions.PRIORITY: _build_band_rows("PRIORITY"),
        dimensions.EVENT_DATE: _build_date_rows(Calendar.from_options(mart.options)),
        dimensions.EVENT_TIME: _build_minute_rows(),
        dimensions.STATUS: _build_name_rows(dimensions.STATUS, STATUSES).with_columns(
            IS_FINAL=pl.col("STATUS_NAME").is_in(FINAL), IS_HELD=pl.col("STATUS_NAME").is_in(HELD)
        ),
        dimensions.TASK_EVENT_TYPE: _build_name_rows(
            dimensions.TASK_EVENT_TYPE, dimensions.EVENT_TYPES
        ),
        dimensions.TIMEZONE: _build_name_rows(dimensions.TIMEZONE, (mart.zone.key,)),
    }
    for table in dimensions.BY_KEY.values():
        parts = (build_default_rows(table), rows_by_table.get(table, table.create_empty()))
        transaction.upsert(table, pl.concat(map(table.conform, parts)))


def _build_name_rows(table: Table, names: tuple[str, ...]) -> pl.DataFrame:
    return pl.DataFrame({f"{table.name}_NAME": names}).with_row_index(table.key[0], 1)


def lookup_name_key(names: tuple[str, ...], column: str) -> pl.Expr:
    """Returns the key of each value of `column`: its 1-based index in `names`."""
    return pl.col(column).replace_strict(names, range(1, len(names) + 1), return_dtype=pl.Int32)


def compute_band_key(value: pl.Expr) -> pl.Expr:
    clipped_value = value.clip(0, _BANDED_UP_TO + 1)
    return (
        pl.when(clipped_value <= _EXACT_UP_TO)
        .then(clipped_value)
        .otherwise((clipped_value - 1) // 5 * 5 + 1)
    )


def _build_band_rows(name: str) -> pl.DataFrame:
    key = pl.col(f"{name}_KEY")
    rows = pl.select(
        compute_band_key(pl.int_range(_BANDED_UP_TO + 2)).unique().sort().alias(f"{name}_KEY")
    )
    for width in dimensions.WIDTHS:
        start = ((key - 1) // width * width + 1).clip(0)
        end = pl.when(key == 0).then(0).when(key <= _BANDED_UP_TO).then(start + width - 1)
        label = pl.format("{}-{}", start, end).fill_null(pl.format("{}+", start))
        prefix = f"{name}_RANGE_{width}"
        rows = rows.with_columns(**{prefix: label, f"{prefix}_START": start, f"{prefix}_END": end})
    return rows


def _build_age_rows() -> pl.DataFrame:
    def format_label(start: int, step: int) -> str:
        edges = [edge for edge in AGE_BANDS if edge % step == 0]
        unit, noun = max(
            candidate
            for candidate in (
                (1, "minutes"),
                (HOUR_MINUTES, "hours"),
                (DAY_MINUTES, "days"),
                (WEEK_MINUTES, "weeks"),
            )
            if candidate[0] <= step
        )
        low, higher = (
            max(edge for edge in edges if edge <= start),
            [edge for edge in edges if edge > start],
        )
        return f"{low // unit}-{higher[0] // unit} {noun}" if higher else f"{low // unit}+ {noun}"

    labels = {
        f"AGE_RANGE_{name}": [format_label(band_start, step) for band_start in AGE_BANDS]
        for name, step in dimensions.AGE_RANGES.items()
    }
    return pl.DataFrame({"AGE_MINUTES": AGE_BANDS, **labels}).with_row_index("AGE_KEY", 1)


def _compute_date_key(day: pl.Expr) -> pl.Expr:
    return day.dt.year() * 10000 + day.dt.month().cast(pl.Int32) * 100 + day.dt.day()


def _build_date_rows(calendar: Calendar) -> pl.DataFrame:
    day = pl.col("day")
    days = build_numbered_days(calendar.days).filter(day.is_between(_FIRST_DAY, _LAST_DAY))
    return days.rename(lambda name: name.removeprefix("CAL_")).with_columns(
        EVENT_DATE_KEY=_compute_date_key(day),
        EVENT_DATE=day,
        EVENT_DATE_STR=day.cast(pl.String),
        DAY_NAME=day.dt.strftime("%A"),
        MONTH_NAME=day.dt.strftime("%B"),
    )


def _build_minute_rows() -> pl.DataFrame:
    key = pl.int_range(DAY_MINUTES)
    time_of_day = pl.from_epoch(key * 60)
    return pl.select(
        *((key // minutes * minutes).alias(f"INTERVAL_{minutes}") for minutes in (15, 30, 60)),
        EVENT_TIME_KEY=key,
        EVENT_TIME_STR_24=time_of_day.dt.strftime("%H:%M"),
        EVENT_TIME_STR_12=time_of_day.dt.strftime("%I:%M %p"),
        HOUR_24=key // 60,
        MINUTE_NUM=key % 60,
    )


def build_date_time_keys(name: str, ts: pl.Expr, zone: ZoneInfo) -> dict[str, pl.Expr]:
    local = pl.from_epoch(ts).dt.replace_time_zone("UTC").dt.convert_time_zone(zone.key)
    local = local.dt.replace_time_zone(None)
    is_outside = ~local.dt.date().is_between(_FIRST_DAY, _LAST_DAY)
    return {
        f"{name}_DATE_KEY": pl.when(is_outside).then(UNKNOWN).otherwise(_compute_date_key(local)),
        f"{name}_TIME_KEY": local.dt.hour().cast(pl.Int32) * 60 + local.dt.minute(),
    }


def with_time_keys(rows: pl.DataFrame, table: Table, zone: ZoneInfo) -> pl.DataFrame:
    """Adds the date, time and interval keys that `table` declares for each _TS column."""
    names = [
        column.removesuffix("_INTERVAL") for column in table.schema if column.endswith("_INTERVAL")
    ]
    columns: dict[str, pl.Expr] = {}
    for name in (prefix for prefix in names if rows[f"{prefix}_TS"].count()):
        ts = pl.col(f"{name}_TS")
        columns |= build_date_time_keys(name, ts, zone)
        columns[f"{name}_INTERVAL"] = (ts - START_OF_2000) // QUARTER_HOUR_SECONDS
    return rows.lazy().with_columns(**columns).collect(engine="in-memory")
