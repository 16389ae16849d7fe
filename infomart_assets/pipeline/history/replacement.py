"""Removes what an import replaces: an earlier import, and the IDBs' facts before the cutover."""

from collections.abc import Iterable, Mapping

import polars as pl

from infomart_assets.aggregate.raa.pending_work import Work
from infomart_assets.extract.idb.retraction import (
    delete_derived_rows,
    read_values,
    request_rebuild,
    rewrite_rows,
)
from infomart_assets.model.aggregates.declaration import Hierarchy
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.aggregates.imported import get_imported_table
from infomart_assets.model.aggregates.options import SUB_HOUR_SECONDS
from infomart_assets.model.core import facts
from infomart_assets.model.core.agent_activity import SM_RES_STATE_FACT, SM_RES_STATE_REASON_FACT
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.model.core.gidb import G_CALL, G_LOGIN_SESSION
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.imported_history import (
    HISTORY_STATE,
    LEVEL_WINDOWS_STATE,
    PROGRESS_STATE,
    STG_IMPORTED_KEY,
    Cutover,
    ImportedHistory,
    get_history_window,
    is_imported,
)
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.pipeline.history.facts import list_fact_parents
from infomart_assets.pipeline.history.survey import Survey
from infomart_assets.runtime.imported_history import exclude_superseded
from infomart_assets.runtime.job_run import JobRun
from resources.errors import MartError
from resources.transaction import Transaction
from resources.windows import ALL_TIME, DAY, QUARTER_HOUR_SECONDS, Window

_PART_ID = "INTERACTION_RESOURCE_ID"


def choose_plan(
    survey: Survey, until: int | None, can_replace: bool
) -> tuple[ImportedHistory, bool]:
    """Returns the stored plan if the command repeats it, else a new one, and whether it is new."""
    control = survey.mart.control
    stored = control.get_state(HISTORY_STATE)
    if stored and not can_replace:
        if stored["address"] != survey.legacy.address:
            raise MartError(
                f"This mart has the history of {stored['address']}, and holds one import."
                " To delete that and import this one, use --replace."
            )
        if until == stored["until"]:
            return stored, False
    plan = survey.build_plan(until)
    if stored and not can_replace:
        if not _covers_plan(plan, stored):
            raise MartError(
                "This would remove imported history: --until is earlier than before, or the Info"
                " Mart has purged rows since. To import it anyway, use --replace."
            )
        if _covers_plan(stored, plan):
            return stored, False
    purged, window = control.get_state(PURGED_STATE), get_history_window(plan)
    for table in list_fact_parents(survey.mart.options):
        if purged.get(table.name, 0) > window.start:
            raise MartError(
                f"gim-etl.days-to-keep-gim-facts has purged {table.name} within the history's"
                " range, so those periods cannot be aggregated again. Import into a new mart."
            )
    return plan, True


def _covers_plan(plan: ImportedHistory, other: ImportedHistory) -> bool:
    windows, other_windows = (
        {
            name: Window(*edges[:2])
            for name, edges in (entry["cutovers"] | entry["aggregate_windows"]).items()
        }
        for entry in (plan, other)
    )
    return all(
        name in windows and windows[name].covers(window) for name, window in other_windows.items()
    )


def start_import(survey: Survey, plan: ImportedHistory, transaction: Transaction) -> None:
    """Stores `plan`, and deletes the rows of an earlier import. Its dimension members remain."""
    options = survey.mart.options
    transaction.stop_earlier_writers()
    if previous := transaction.get_state(HISTORY_STATE):
        for table in list_fact_parents(options):
            request_reaggregation(
                transaction,
                list_hierarchies(options),
                rewrite_rows(transaction, table, is_imported(table)),
            )
        _delete_imported_aggregates(transaction, list_hierarchies(options))
        _rebuild_from_idbs(transaction, get_history_window(previous))
        request_reaggregation(
            transaction, list_hierarchies(options), [get_history_window(previous)]
        )
        if previous["address"] != plan["address"]:
            transaction.delete(STG_IMPORTED_KEY, transaction.scan(STG_IMPORTED_KEY).collect())
        progress = transaction.get_state(PROGRESS_STATE)
        dimension_progress = {
            name: edges for name, edges in progress.items() if Window(*edges) == ALL_TIME
        }
        transaction.set_state(PROGRESS_STATE, dimension_progress)
    transaction.set_state(HISTORY_STATE, plan)
    # This marks the periods provisional.
    request_reaggregation(transaction, list_hierarchies(options), [get_history_window(plan)])


def retain_aggregates(
    survey: Survey,
    plan: ImportedHistory,
    windows: Mapping[Hierarchy, Window],
    transaction: Transaction,
) -> ImportedHistory:
    """Returns `plan` with the retained `windows`, whose rows are to be imported again."""
    transaction.stop_earlier_writers()
    _delete_imported_aggregates(transaction, windows)
    new_plan = plan.copy()
    new_plan["retained_windows"] = plan["retained_windows"] | {
        hierarchy.stage: window for hierarchy, window in windows.items()
    }
    if any(entry.hierarchy in windows and "SUBHR" in entry.totals for entry in survey.aggregates):
        new_plan["sub_hour_seconds"] = survey.mart.options.get(SUB_HOUR_SECONDS)
    transaction.set_state(HISTORY_STATE, new_plan)
    request_reaggregation(transaction, windows, windows.values())
    return new_plan


def _delete_imported_aggregates(transaction: Transaction, hierarchies: Iterable[Hierarchy]) -> None:
    for hierarchy in hierarchies:
        table = get_imported_table(hierarchy)
        transaction.replace_window(table, ALL_TIME, table.create_empty())
        transaction.set_state(LEVEL_WINDOWS_STATE.format(hierarchy.stage), {})


def request_reaggregation(
    transaction: Transaction, hierarchies: Iterable[Hierarchy], windows: Iterable[Window]
) -> None:
    """As a backfill, which rebuilds a coarse level even if the level below is unchanged."""
    windows = list(windows)
    for hierarchy in hierarchies:
        transaction.enqueue_work(Work(is_backfill=True).format_stage(hierarchy), windows)


def _rebuild_from_idbs(transaction: Transaction, window: Window) -> None:
    if any(transaction.list_files(table, window) for table in (G_CALL, G_LOGIN_SESSION)):
        request_rebuild(transaction, window)


def delete_superseded_facts(job: JobRun, plan: ImportedHistory, transaction: Transaction) -> None:
    """Deletes them directly, since no rebuild changes facts whose GIDB rows are purged."""
    catalog = job.mart.catalog
    for name, edges in plan["cutovers"].items():
        table, cutover = catalog.tables[name], Cutover(*edges)
        key, window = table.key[0], Window(cutover.start - QUARTER_HOUR_SECONDS, cutover.end)
        columns = {
            key,
            START_KEY,
            "START_TS",
            "END_TS",
            "TENANT_KEY",
            "RESOURCE_KEY",
            SOURCE,
            "MEDIA_SERVER_IXN_GUID",
        }
        rows = transaction.scan(table, window).filter(~is_imported(table))
        stored = rows.select(columns.intersection(table.schema)).collect()
        ids = stored.join(exclude_superseded(transaction, table, stored), key, "anti")[key]
        if ids.is_empty():
            continue
        predicates = {key: pl.col(key).is_in(ids.implode())}
        tables = [table, SM_RES_STATE_REASON_FACT] if table is SM_RES_STATE_FACT else [table]
        if table is facts.INTERACTION_FACT:
            part_ids = pl.concat(
                read_values(transaction, part, part.key[0], predicates[key])
                for part in facts.TABLES[1:]
            )
            predicates[_PART_ID] = pl.col(_PART_ID).is_in(part_ids.implode())
            tables = list(catalog.transformed)
        delete_derived_rows(job, transaction, tables, predicates)
        # Later facts may link to the deleted ones.
        _rebuild_from_idbs(transaction, Window(cutover.end - 1, cutover.end + DAY))
