"""Selects the user data and virtual queue rows that belong to a set of calls."""

from typing import Protocol

import polars as pl

from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.transform.facts.common.parties import is_within_lookaround
from infomart_assets.transform.facts.common.rules import Rules
from resources.windows import Window, get_bounding_window


class KeyResolver(Protocol):
    """Resolves agents and devices to RESOURCE_ keys."""

    def resolve_agent_keys(
        self, rows: pl.DataFrame, dbid: pl.Expr, tenant: pl.Expr
    ) -> pl.Series: ...

    def resolve_device_keys(
        self, rows: pl.DataFrame, dbid: pl.Expr, name: pl.Expr, kind: pl.Expr, tenant: pl.Expr
    ) -> pl.Series: ...


def get_lifetime(calls: pl.DataFrame) -> Window:
    return get_bounding_window(calls["CREATED_TS"], calls["TERMINATED_TS"])


def collect_call_details(
    details: pl.LazyFrame, call_id: str, time: str, all_calls: pl.DataFrame, rules: Rules
) -> pl.DataFrame:
    columns = (SOURCE, "CALLID", "call", "ixn", "call_start", "call_end", "TENANT_KEY")
    ready = all_calls.lazy().filter("ready").select(columns)
    rows = details.rename({call_id: "CALLID"}).join(ready, [SOURCE, "CALLID"])
    return rows.filter(is_within_lookaround(time, rules)).collect()


def build_virtual_queue_entries(
    rows: pl.LazyFrame, all_calls: pl.DataFrame, keys: KeyResolver, rules: Rules
) -> pl.DataFrame:
    queue_entries = collect_call_details(rows, "ORIGCALLID", "CREATED_TS", all_calls, rules)
    # A row that was extracted twice under different IDs is one entry.
    queue_entries = queue_entries.sort("ID").unique(
        ["call", "VQID", "VQDN", "VQDNID", "CREATED_TS"], keep="last"
    )
    kind = pl.lit(rules.codes.device_virtual_queue[0])
    queue_key = keys.resolve_device_keys(
        queue_entries, pl.col("VQDNID"), pl.col("VQDN"), kind, pl.col("TENANT_KEY")
    )
    return queue_entries.drop("ixn", "TENANT_KEY").with_columns(
        queue_key=queue_key,
        start="CREATED_TS",
        end=pl.max_horizontal("CREATED_TS", pl.coalesce("TERMINATED_TS", "call_end")),
    )
