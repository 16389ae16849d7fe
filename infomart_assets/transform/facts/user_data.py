"""Adds the user data attached to interactions to their facts."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import user_data as model
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.model.core.fixed_rows import VOICE
from infomart_assets.model.core.user_data_mapping import SOCIAL_SCORES, TableMapping, list_mappings
from infomart_assets.runtime.inferred_members import with_keys
from infomart_assets.runtime.resource_names import find_keys_by_name
from infomart_assets.transform.facts.attached import changes, fact_times, propagation
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts
from resources.lake import Snapshot
from resources.options import Options
from resources.transaction import Transaction

_ID = "INTERACTION_RESOURCE_ID"


def extend_facts(mart: Mart, transaction: Transaction, facts: InteractionFacts) -> None:
    tables = list_mappings(mart.options)
    facts.segments = facts.segments.with_columns(
        USERDATA_FLAG=_is_linked(transaction, mart.options)
    )
    linked = facts.segments.filter("USERDATA_FLAG")
    fact_rows = pl.concat(
        [
            facts.resources.select(_ID, START_KEY, "TENANT_KEY"),
            linked.select(pl.col("MEDIATION_SEGMENT_ID").alias(_ID), START_KEY, "TENANT_KEY"),
        ],
        how="vertical_relaxed",
    )
    values = _resolve_values(transaction, facts, linked, tables, mart.options)
    keys = fact_rows
    for mapped in tables:
        columns = {
            name: values[qualified_name]
            for name, _ in mapped.attributes
            if (qualified_name := f"{mapped.name}.{name}") in values
        }
        rows = fact_rows.with_columns(**columns)
        if mapped.key_column:
            keyed = _resolve_dimension_keys(
                transaction, mapped, rows.select("TENANT_KEY", *columns)
            )
            keys = keys.with_columns(keyed.alias(mapped.key_column))
            continue
        if mapped.name == SOCIAL_SCORES.name:
            rows = rows.filter(
                pl.any_horizontal(False, *(pl.col(column).is_not_null() for column in columns))
            )
        facts.details[model.get_mapped_table(mapped)] = _with_defaults(rows, mapped)
    facts.details[model.get_keys_table(mart.options)] = keys
    objectives = facts.details[model.IRF_USER_DATA_GEN_1]["SERVICE_OBJECTIVE"]
    facts.resources = facts.resources.with_columns(
        MET_SERVICE_OBJECTIVE_FLAG=_is_objective_met(objectives.head(facts.resources.height))
    )


def _is_objective_met(objectives: pl.Series) -> pl.Expr:
    seconds = objectives.str.strip_chars().cast(pl.Float64, strict=False).fill_nan(None)
    waited = pl.col("answered") - pl.col("waiting_since")
    return pl.col("IRF_ANCHOR").cast(pl.Boolean) & (waited <= seconds)


def _resolve_values(
    snapshot: Snapshot,
    facts: InteractionFacts,
    linked: pl.DataFrame,
    tables: list[TableMapping],
    options: Options,
) -> dict[str, pl.Series]:
    """Returns values by `table.column`: for the resource facts, then the `linked` segments."""
    attributes = {
        f"{table.name}.{name}": attribute
        for table in tables
        for name, attribute in table.attributes
    }
    history = changes.read_changes(
        snapshot, facts, options, {attribute.key for attribute in attributes.values()}
    )
    if history.is_empty():
        return {}
    parts = [fact_times.build_resource_spans(facts, propagation.list_edges(attributes.values()))]
    if not linked.is_empty():
        parts.append(fact_times.build_segment_spans(linked, facts.resources))
    return propagation.resolve_values(pl.concat(parts, how="diagonal_relaxed"), history, attributes)


def _is_linked(snapshot: Snapshot, options: Options) -> pl.Expr:
    by_medium = (
        pl.when(MEDIA_TYPE_KEY=VOICE)
        .then(options.get(model.LINK_VOICE))
        .otherwise(options.get(model.LINK_MULTIMEDIA))
    )
    if not (by_name := model.get_queue_link_overrides(options)):
        return by_medium
    keys_by_name = find_keys_by_name(snapshot, by_name)
    by_key = {key: by_name[name] for name, (_, keys) in keys_by_name.items() for key in keys}
    by_key |= {key: by_name[name] for name, (keys, _) in keys_by_name.items() for key in keys}
    return pl.col("RESOURCE_KEY").replace_strict(by_key, default=by_medium, return_dtype=pl.Boolean)


def _with_defaults(rows: pl.DataFrame, mapped: TableMapping) -> pl.DataFrame:
    return rows.with_columns(
        pl.col(name).fill_null(pl.lit(attribute.default, pl.String))
        if name in rows.columns
        else pl.lit(attribute.default, pl.String).alias(name)
        for name, attribute in mapped.attributes
    )


def _resolve_dimension_keys(
    transaction: Transaction, mapped: TableMapping, rows: pl.DataFrame
) -> pl.Series:
    """`rows` has only the columns whose keys occur, which keeps an unused dimension cheap."""
    table, distinct = model.get_mapped_table(mapped), rows.unique()
    complete = _with_defaults(distinct, mapped)
    key = with_keys(transaction, table, complete, complete.columns)[table.key[0]]
    keyed = rows.join(
        distinct.with_columns(key), rows.columns, "left", nulls_equal=True, maintain_order="left"
    )
    return keyed[key.name]
