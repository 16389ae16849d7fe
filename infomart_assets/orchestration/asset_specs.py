"""A table's asset: its lineage, the explanation of its columns and the links to its code."""

import warnings
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import dagster as dg

from infomart_assets.model.catalog.column_derivations import Derivation
from resources.call_site import CallSite
from resources.table import Table

UPSTREAM_LINK_TEXT = "Upstream, without dimensions"
_LOOKUP_GROUPS = (
    "dimensions",
    "gidb_configuration",
    "iwd_dimensions",
    "iwd_static_dimensions",
    "imported_history",
)
"""The groups that would make up most of any table's upstream graph."""
_EXPANDED_GROUPS = ("sources", "gidb", "facts", "iwd_facts")


def build_spec(
    table: Table,
    derivations: Mapping[str, Derivation],
    days: dg.TimeWindowPartitionsDefinition,
    rebuild_site: CallSite,
) -> dg.AssetSpec:
    """`derivations` has an entry for each column. `rebuild_site` is the code that builds it."""
    columns = [
        dg.TableColumn(column.name, column.sql_type, derivations[column.name].description)
        for column in table.columns
    ]
    sites = {"Declaration": table.declared_at, "Rebuild": rebuild_site}
    metadata: dict[str, Any] = {
        "dagster/column_schema": dg.TableSchema(columns),
        "dagster/table_name": table.name,
        "dagster/code_references": _build_code_references(sites),
        "key": ", ".join(table.key),
    }
    if lineage := _build_column_lineage(derivations):
        metadata["dagster/column_lineage"] = lineage
    description = table.description
    if table.time and table.upstream:
        description += f"\n\n[{UPSTREAM_LINK_TEXT}]({format_upstream_path(table)})"
    return dg.AssetSpec(
        table.name,
        deps=table.upstream,
        description=description,
        group_name=table.group,
        kinds={"polars", "deltalake"},
        partitions_def=days if table.time else None,
        metadata=metadata,
        skippable=True,
    )


def format_upstream_selection(table: Table) -> str:
    """Returns the asset selection of `table` and its ancestors, except dimensions."""
    lookups = " or ".join(f'group:"{group}"' for group in _LOOKUP_GROUPS)
    return f'+key:"{table.name}" and not ({lookups})'


def format_upstream_path(table: Table) -> str:
    """Returns the UI's path of that selection. Open-source Dagster cannot save one."""
    groups = ",".join(f"global@global:{group}" for group in (*_EXPANDED_GROUPS, table.group))
    return f"/asset-groups~{quote(format_upstream_selection(table), safe='')}/?expanded={groups}"


def _build_code_references(sites: Mapping[str, CallSite]) -> dg.CodeReferencesMetadataValue:
    # Every run would otherwise print that these classes are in beta.
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        references = [
            dg.LocalFileCodeReference(file_path=site.path, line_number=site.line, label=label)
            for label, site in sites.items()
        ]
        return dg.CodeReferencesMetadataValue(code_references=[*references])


def _build_column_lineage(derivations: Mapping[str, Derivation]) -> dg.TableColumnLineage | None:
    deps_by_column = {
        name: [dg.TableColumnDep(dg.AssetKey(table_name), column) for table_name, column in inputs]
        for name, (_, inputs) in derivations.items()
        if inputs
    }
    return dg.TableColumnLineage(deps_by_column) if deps_by_column else None
