"""`infomart import-history`: takes in an Info Mart's dimensions, facts and aggregates.

The plan is stored first, and each chunk commits with its progress, so a repeated command resumes.
"""

import json
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl
from tqdm import tqdm

from infomart_assets.aggregate.finality.finality import update_finality
from infomart_assets.aggregate.raa.aggregation import aggregate_pending
from infomart_assets.model.aggregates.declaration import LEVELS, PERIOD_KEY
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.aggregates.imported import LEVEL_INDEX, get_imported_table
from infomart_assets.model.catalog.masking import build_derived_masks
from infomart_assets.model.core.dimensions import INTERACTION_TYPE
from infomart_assets.model.core.facts import OPEN_END_TS, START_KEY
from infomart_assets.model.core.imported_history import (
    HISTORY_STATE,
    LEVEL_WINDOWS_STATE,
    PROGRESS_STATE,
    Cutover,
    ImportedHistory,
    get_retained_window,
)
from infomart_assets.model.core.operations import MASKED_DIGITS
from infomart_assets.pipeline.history import replacement
from infomart_assets.pipeline.history.aggregates import LegacyAggregates
from infomart_assets.pipeline.history.comparison import compare_aggregates
from infomart_assets.pipeline.history.dimensions import KeyMap, import_dimensions
from infomart_assets.pipeline.history.facts import LegacyFacts, convert_facts
from infomart_assets.pipeline.history.legacy_mart import ROW_COUNT
from infomart_assets.pipeline.history.memberships import import_memberships
from infomart_assets.pipeline.history.survey import Survey
from infomart_assets.pipeline.jobs.etl_cycle import start_job
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.stage_runner import process_pending_windows
from infomart_assets.serving.publish.publishing import publish_mart
from infomart_assets.transform.dimensions.date_time import extend_calendars
from infomart_assets.transform.job.transform import build_stages
from resources.errors import MartError
from resources.state import StateKey
from resources.transaction import Transaction
from resources.windows import Window, get_affected_windows, get_bounding_window

IMPORT = "infomart import-history"
_CONCURRENT_IMPORT = "Another `infomart import-history` is running. Wait for it to end."
type _ProgressKey = StateKey[dict[str, Sequence[int]]]
type _Chunks = Iterator[tuple[Window, pl.DataFrame]]


def run_import(survey: Survey, plan: ImportedHistory, is_new_plan: bool) -> ImportedHistory:
    """Carries out `plan`, or resumes it. Returns it as it is stored afterwards."""
    with start_job(survey.mart, IMPORT) as job:
        if is_new_plan:
            job.transact(partial(replacement.start_import, survey, plan))
        importer = _Importer(job, survey, plan)
        importer.import_facts()
        importer.import_aggregates()
        if importer.retain_irreproducible_aggregates():
            importer.import_aggregates()
        job.transact(importer.complete)
        update_finality(job)
    publish_mart(survey.mart)
    return importer.plan


class _Importer:
    def __init__(self, job: JobRun, survey: Survey, plan: ImportedHistory) -> None:
        self._job, self._survey, self._mart, self.plan = job, survey, job.mart, plan
        namespace_index = plan["namespace_index"]
        job.transact(partial(import_dimensions, job.mart, survey.dimensions, namespace_index))
        job.transact(partial(import_memberships, job.mart, survey.memberships, plan))
        snapshot = job.mart.lake.take_snapshot()
        self._key_map, self._masks = KeyMap(snapshot, namespace_index), {}
        if job.options.get(MASKED_DIGITS):
            inbound = (
                snapshot.scan(INTERACTION_TYPE).filter(INTERACTION_TYPE_CODE="INBOUND").collect()
            )
            self._masks = build_derived_masks(
                job.options, inbound["INTERACTION_TYPE_KEY"].to_list()
            )

    def import_facts(self) -> None:
        for name, facts in self._survey.facts.items():
            if edges := self.plan["cutovers"].get(facts.root.name):
                cutover, start = Cutover(*edges), self._get_resume_time(PROGRESS_STATE, name)
                counts = facts.count_rows(cutover).filter(pl.col("time") >= start)
                for window, rows in _show_progress(name, counts, facts.iter_rows(cutover, start)):
                    self._job.transact(partial(self._store_facts, facts, window, rows))
        # After the facts, since an interaction that ended late is identified among them.
        self._job.transact(partial(replacement.delete_superseded_facts, self._job, self.plan))
        for stage in build_stages(self._mart):
            process_pending_windows(self._job, stage)

    def _store_facts(
        self, facts: LegacyFacts, window: Window, rows: pl.DataFrame, transaction: Transaction
    ) -> None:
        table = facts.table
        self._advance_progress(transaction, PROGRESS_STATE, table.name, window)
        rows = self._key_map.translate_keys(table, rows)
        rows = convert_facts(transaction, table, rows, facts.last_timestamp)
        rows = transaction.redact_rows(table, rows).with_columns(self._masks.get(table.name, []))
        transaction.append(table, rows)
        ends = rows.get_column("END_TS", default=rows[START_KEY])
        end_windows = get_affected_windows(ends.filter(ends < OPEN_END_TS))
        extend_calendars(self._mart, transaction, window, *end_windows)
        # A state counts in every period that it spans.
        window = get_bounding_window(rows[START_KEY], ends) if table.end else window
        hierarchies = (
            entry for entry in list_hierarchies(self._mart.options) if table in entry.inputs
        )
        replacement.request_reaggregation(transaction, hierarchies, [window])

    def import_aggregates(self) -> None:
        """Imports the retained windows, and then aggregates all history."""
        for aggregates in self._survey.aggregates:
            stage = aggregates.hierarchy.stage
            retained = get_retained_window(self.plan, stage)
            for level in aggregates.totals:
                start = self._get_resume_time(LEVEL_WINDOWS_STATE.format(stage), level)
                counts = aggregates.select_periods(level, retained)
                counts = counts.filter(pl.col(PERIOD_KEY) >= start)
                chunks = aggregates.iter_rows(level, retained, start, self._key_map)
                name = aggregates.hierarchy.levels[level].name
                for window, rows in _show_progress(name, counts, chunks):
                    self._job.transact(
                        partial(self._store_aggregates, aggregates, level, window, rows)
                    )
        aggregate_pending(self._job)

    def _store_aggregates(
        self,
        aggregates: LegacyAggregates,
        level: str,
        window: Window,
        rows: pl.DataFrame,
        transaction: Transaction,
    ) -> None:
        hierarchy = aggregates.hierarchy
        self._advance_progress(
            transaction, LEVEL_WINDOWS_STATE.format(hierarchy.stage), level, window
        )
        level_index = pl.lit(list(LEVELS).index(level)).alias(LEVEL_INDEX)
        transaction.append(get_imported_table(hierarchy), rows.with_columns(level_index))
        extend_calendars(self._mart, transaction, window)
        replacement.request_reaggregation(transaction, [hierarchy], [window])

    def retain_irreproducible_aggregates(self) -> bool:
        """Retains all rows of each hierarchy whose figures differ for lack of a fact column."""
        windows = {}
        for comparison in compare_aggregates(self._survey, self.plan):
            hierarchy, differences = comparison.aggregates.hierarchy, comparison.differences
            window = Window(*self.plan["aggregate_windows"][hierarchy.stage])
            if (
                differences
                and window != get_retained_window(self.plan, hierarchy.stage)
                and self._survey.list_missing_inputs(
                    hierarchy, (entry.measure for entry in differences)
                )
            ):
                windows[hierarchy] = window
        if windows:
            self.plan = self._job.transact(
                partial(replacement.retain_aggregates, self._survey, self.plan, windows)
            )
        return bool(windows)

    def complete(self, transaction: Transaction) -> None:
        self._require_same_plan(transaction)
        transaction.set_state(HISTORY_STATE, self.plan | {"is_complete": True})

    def _get_resume_time(self, key: _ProgressKey, name: str) -> int:
        return self._mart.control.get_state(key).get(name, (0, 0))[1]

    def _advance_progress(
        self, transaction: Transaction, key: _ProgressKey, name: str, window: Window
    ) -> None:
        self._require_same_plan(transaction)
        progress = transaction.get_state(key)
        start, end = progress.get(name, (window.start, window.start))
        if end > window.start:
            raise MartError(_CONCURRENT_IMPORT)
        transaction.set_state(key, {**progress, name: (start, window.end)})

    def _require_same_plan(self, transaction: Transaction) -> None:
        if json.dumps(transaction.get_state(HISTORY_STATE)) != json.dumps(self.plan):
            raise MartError(_CONCURRENT_IMPORT)


def _show_progress(name: str, counts: pl.DataFrame, chunks: _Chunks) -> _Chunks:
    """Yields `chunks`, with a progress bar on a terminal. `counts` has their ROW_COUNT values."""
    total = int(counts[ROW_COUNT].sum())
    with tqdm(
        desc=name, total=total, unit=" rows", unit_scale=True, leave=False, disable=None
    ) as bar:
        for window, rows in chunks:
            yield window, rows
            bar.update(rows.height)
