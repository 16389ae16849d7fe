"""Formats report values and date ranges for display."""

from datetime import date, datetime
from typing import Any

import polars as pl

from infomart_assets.serving.reports.result import Unit
from infomart_assets.serving.reports.rounding import DISPLAY_DECIMALS, FILE_DECIMALS, round_value


def format_value(value: Any, unit: Unit) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if unit == "text":
        return str(value)
    if unit == "seconds":
        minutes, seconds = divmod(int(abs(value) + 0.5), 60)
        hours, minutes = divmod(minutes, 60)
        if hours >= 1000:
            return f"{value / 3600:,.1f} h"
        clock = f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
        return f"-{clock}" if value < 0 else clock
    decimals = {"percent": DISPLAY_DECIMALS, "count": 0, "number": FILE_DECIMALS}[unit]
    rounded_value = round_value(value, decimals) if isinstance(value, float) else value
    return f"{rounded_value:,.{decimals}f}{'%' if unit == 'percent' else ''}"


def format_code(code: pl.Expr) -> pl.Expr:
    """Converts a CamelCase `code` to words: `AfterCallWork` becomes `After call work`."""
    words = code.str.replace_all("([a-z])([A-Z])", "$1 $2")
    return words.str.head(1) + words.str.slice(1).str.to_lowercase()


def format_date_range(first: date, last: date) -> str:
    """Returns text such as `Mon 2026-03-02 to Sun 2026-03-08`."""
    return " to ".join(f"{day:%a} {day}" for day in dict.fromkeys((first, last)))
