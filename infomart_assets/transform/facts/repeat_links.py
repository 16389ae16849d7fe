"""Links each customer's consecutive contacts."""

import polars as pl

from resources.windows import Window

_START, _PREVIOUS_START = pl.col("START_TS"), pl.col("PREVIOUS_START_TS")
_IDENTITY = ("TENANT_KEY", "CUSTOMER", "country")


def link_contacts(
    contacts: pl.DataFrame,
    window: Window,
    repeat_seconds: int,
    closed_until: int,
    purged_until: int,
) -> pl.DataFrame:
    """Returns `contacts` with the links that a change in `window` can affect computed again.

    `contacts` holds all of its customers' contacts within `repeat_seconds` of `window`. That lacks
    the predecessors of those before `window` and the successors of those after it, so these keep
    their stored values. So does a link to a contact before `purged_until`.
    IS_REPEATED is set only before `closed_until`.
    """
    # A number without a country code belongs to the country that its other spellings have.
    country = pl.col("COUNTRY_CODE").fill_null(
        pl.col("COUNTRY_CODE").min().over("TENANT_KEY", "CUSTOMER")
    )
    is_same_customer = pl.all_horizontal(
        pl.col(name).eq_missing(pl.col(name).shift()) for name in _IDENTITY
    )
    is_linked = pl.col("is_linked")
    keeps_link = (_START < window.start) | (
        ~is_linked & (_PREVIOUS_START < purged_until) & (_START - _PREVIOUS_START <= repeat_seconds)
    )
    links = {
        f"PREVIOUS_{name}": pl.when(keeps_link)
        .then(f"PREVIOUS_{name}")
        .when(is_linked)
        .then(pl.col(name).shift())
        for name in ("INTERACTION_ID", "START_TS")
    }
    return (
        contacts.lazy()
        .with_columns(country=country)
        .sort(*_IDENTITY, _START, "ORDINAL_IN_SECOND", "INTERACTION_ID")
        .with_columns(is_linked=is_same_customer & (_START.diff() <= repeat_seconds))
        .with_columns(is_linked.fill_null(False))
        .with_columns(
            **links,
            IS_REPEATED=pl.when(_START >= window.end)
            .then("IS_REPEATED")
            .when(_START < closed_until)
            .then(is_linked.shift(-1, fill_value=False).cast(pl.Int32)),
        )
        .drop("country", "is_linked")
        .sort(_START, "INTERACTION_ID")
        .collect()
    )
