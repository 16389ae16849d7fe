"""Runs reports, and builds a mart of seeded calls around a daylight-saving transition."""

from urllib.parse import parse_qsl

import polars as pl

from infomart_assets.model.reports.filters import Filters
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.reports import registry
from infomart_assets.serving.reports.rounding import FILE_DECIMALS, round_columns
from tests.support.call_tables import generate_calls, load_calls
from tests.support.marts import create_mart

MARKUP, FORMULA = '<script>alert(1)</script><a href="x">&amp;', "=cmd()"
FRIDAY = 1_729_810_800
"""Midnight before 25 October 2024 in London, where the 27th has 25 hours."""
QUEUES = ("Sales", "O'Neil; --", MARKUP, FORMULA)
CALLS = generate_calls(800, (FRIDAY, FRIDAY + 4 * 86_400), QUEUES, ("Ann", "Bob", MARKUP))


def build_london_mart(home, **options):
    mart = create_mart(home, "Europe/London", **options)
    load_calls(mart, CALLS, "desk")
    run_cycle(mart)
    return mart


def run_report(mart, name, query=""):
    return registry.run_report(mart, name, Filters.parse(parse_qsl(query)))


def get_report_rows(mart, name, query=""):
    """Returns the report's rows, rounded as in a file."""
    result = run_report(mart, name, query)
    names = [column.name for column in result.columns if not column.is_optional]
    rows = pl.concat(part.select(names) for part in result.iter_parts())
    return round_columns(rows, FILE_DECIMALS)
