"""The skill combinations that strategies request, in the form `English=3, Billing`."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import REQUESTED_SKILL, SKILL, UNKNOWN
from infomart_assets.model.core.routing import REQUESTED_SKILL_COMBINATION
from infomart_assets.runtime.inferred_members import with_keys
from resources.transaction import Transaction
from resources.windows import Window

_KEY, _TEXT = "SKILL_COMBINATION_KEY", "SKILL_COMBINATION_STRING"


def resolve_skill_keys(
    transaction: Transaction, tenants: pl.Series, requests: pl.Series
) -> pl.Series:
    """Returns the REQUESTED_SKILL_KEY of each request, ignoring order and whitespace."""
    rows = pl.DataFrame({"TENANT_KEY": tenants, _TEXT: requests}).with_row_index("row")
    skill_text = pl.concat_str("SKILL_NAME", "SKILL_LEVEL", separator="=", ignore_nulls=True)
    sets = (
        _parse_skills(rows)
        .group_by("row", "TENANT_KEY")
        .agg(skill_text.sort().str.join(",").alias(_TEXT), SKILL_COUNT=pl.len())
    )
    if not sets.is_empty():
        on = ("TENANT_KEY", _TEXT, "SKILL_COUNT")
        sets = with_keys(transaction, REQUESTED_SKILL_COMBINATION, sets, on)
        stored = transaction.scan(REQUESTED_SKILL).collect()
        new = sets.drop("row").unique().join(stored, _KEY, "anti")
        transaction.append(REQUESTED_SKILL, _build_member_rows(transaction, new))
    by_row = dict(sets.select("row", _KEY).rows()) if sets.height else {}
    return (
        rows["row"]
        .replace_strict(by_row, default=None, return_dtype=pl.Int32)
        .alias("REQUESTED_SKILL_KEY")
    )


def resolve_unknown_skills(_: Mart, transaction: Transaction, __: Window, ___: int) -> None:
    """Resolves skills that were requested before their configuration was extracted."""
    stored = transaction.scan(REQUESTED_SKILL).filter(pl.col(_KEY) > 0).collect()
    unresolved = stored.filter(SKILL_KEY=UNKNOWN)
    if not unresolved.is_empty():
        sets = (
            transaction.scan(REQUESTED_SKILL_COMBINATION).collect().join(unresolved, _KEY, "semi")
        )
        old = stored.join(unresolved, _KEY, "semi")
        transaction.replace(REQUESTED_SKILL, old, _build_member_rows(transaction, sets))


def _parse_skills(sets: pl.DataFrame) -> pl.DataFrame:
    """Returns one row per skill of each set, with its highest requested level."""
    parts = pl.col(_TEXT).str.splitn("=", 2).struct
    return (
        sets.with_columns(pl.col(_TEXT).str.split(","))
        .explode(_TEXT)
        .with_columns(
            SKILL_NAME=parts[0].str.strip_chars(),
            SKILL_LEVEL=parts[1].str.strip_chars().cast(pl.Int32, strict=False),
        )
        .filter(pl.col("SKILL_NAME") != "")
        .group_by(pl.exclude(_TEXT, "SKILL_LEVEL"))
        .agg(pl.max("SKILL_LEVEL"))
    )


def _build_member_rows(transaction: Transaction, sets: pl.DataFrame) -> pl.DataFrame:
    if sets.is_empty():
        return sets
    # An active skill takes precedence over a deleted one with the same name.
    skill_keys = (
        transaction.scan(SKILL)
        .filter(pl.col("SKILL_KEY") > 0)
        .sort("END_TS", "SKILL_KEY", nulls_last=True)
        .group_by("TENANT_KEY", "SKILL_NAME")
        .agg(pl.last("SKILL_KEY"))
        .collect()
    )
    return (
        _parse_skills(sets.select(_KEY, "TENANT_KEY", _TEXT))
        .join(skill_keys, ["TENANT_KEY", "SKILL_NAME"], "left")
        .group_by(_KEY, pl.col("SKILL_KEY").fill_null(UNKNOWN), "TENANT_KEY")
        .agg(pl.max("SKILL_LEVEL").fill_null(0))
    )
