"""The report on repeat contacts and first-contact resolution."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates import resolution
from infomart_assets.model.core.quality import PROVISIONAL
from infomart_assets.model.core.repeat_contacts import CUSTOMER_KEY, WINDOW_DAYS
from infomart_assets.model.reports.filters import Filters
from infomart_assets.serving.reports import breakdowns as by
from infomart_assets.serving.reports.metrics import define_count, define_percent
from infomart_assets.serving.reports.result import STATUS, Result
from infomart_assets.serving.reports.summary import Chart, Summary
from resources.options import Options

REPEAT_RATE = define_percent(
    "repeat", "Repeat rate", "REPEATS / IDENTIFIED", "The share of the identified that are repeats."
)
FCR_RATE = define_percent(
    "resolved",
    "Resolution rate",
    "RESOLVED / (RESOLVED + UNRESOLVED)",
    "The share of the answered contacts that no other followed, on days whose windows have ended.",
)
_ENTERED, _REPEATS = define_count("ENTERED", "Inbound"), define_count("REPEATS", "Repeats")
_PENDING = define_count("RESOLUTION_PENDING", "Pending")
_OUTCOMES = (define_count("RESOLVED", "Resolved"), define_count("UNRESOLVED", "Unresolved"))


class _ResolutionSummary(Summary):
    def run(self, mart: Mart, filters: Filters) -> Result:
        result = super().run(mart, filters)
        is_pending = pl.col(_PENDING.name) > 0
        status = pl.when(is_pending).then(pl.lit(PROVISIONAL)).otherwise(STATUS).alias(STATUS)

        def iter_parts() -> Iterator[pl.DataFrame]:
            return (rows.with_columns(status) for rows in result.iter_parts())

        notes = [*result.notes, _describe_settings(mart.options)]
        return replace(result, iter_parts=iter_parts, notes=notes)


def _describe_settings(options: Options) -> str:
    if not (days := options.get(WINDOW_DAYS)):
        return f"Repeat tracking is off: {WINDOW_DAYS} is 0."
    key = options.get(CUSTOMER_KEY)
    customer = (
        f"the attached key {key}" if key else "a number or address, unless withheld or masked"
    )
    return (
        f"A customer is identified by {customer}. The window is {days} day{'s' * (days > 1)}, so"
        f" the answered contacts of the data's last {days} to {days + 1} days are pending."
    )


FIRST_CONTACT_RESOLUTION = _ResolutionSummary(
    "first-contact-resolution",
    "First-contact resolution",
    "How many customers had been in contact before, and how many had to come back.",
    resolution.NAME,
    {
        "queue": (by.QUEUE, by.MEDIUM),
        "agent": (by.AGENT, by.MEDIUM),
        "team": (by.TEAM, by.MEDIUM),
        "medium": (by.MEDIUM,),
        "all": (),
    },
    metrics=(
        *(_ENTERED, define_count("IDENTIFIED", "Identified"), _REPEATS, REPEAT_RATE),
        *(define_count("ACCEPTED", "Answered"), *_OUTCOMES, _PENDING, FCR_RATE),
    ),
    headlines=(_ENTERED, _REPEATS, REPEAT_RATE, FCR_RATE, _PENDING),
    charts=(
        Chart("Resolution and repeat rates", "lines", (FCR_RATE, REPEAT_RATE)),
        Chart("Answered contacts", "stack", (*_OUTCOMES, _PENDING)),
    ),
    days=28,
)
