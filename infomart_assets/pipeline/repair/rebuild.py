"""Rebuilds the rows of dropped files, layer by layer, and verifies that none is missing."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC
from functools import partial

from infomart_assets.aggregate.finality import finality
from infomart_assets.aggregate.finality.gap_detection import update_call_counts
from infomart_assets.aggregate.raa.aggregation import backfill_aggregates
from infomart_assets.aggregate.raa.dispatcher import dispatch_writers
from infomart_assets.aggregate.raa.maintenance import apply_option_changes
from infomart_assets.aggregate.raa.pending_work import build_policy
from infomart_assets.aggregate.ucce import dependency_index
from infomart_assets.aggregate.ucce import jobs as intervals
from infomart_assets.aggregate.ucce.progress import exclude_purged_windows
from infomart_assets.extract.idb.extraction import extract_idbs, reextract_window
from infomart_assets.extract.ucce.extraction import extract_hds_sites, reextract_hds_window
from infomart_assets.mart import FORMAT_STATE, FORMAT_VERSION
from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies
from infomart_assets.model.aggregates.lookups import AGR_SET, TIME_RANGE
from infomart_assets.model.aggregates.retention import compute_retention_bounds, get_calendar
from infomart_assets.model.catalog.option_effects import Effect
from infomart_assets.model.core import gidb, quality, resource_names, settings
from infomart_assets.model.core.calendar import list_calendars
from infomart_assets.model.core.configured_dimensions import BY_DBID
from infomart_assets.model.core.dimensions import RESOURCE, STG_RESOURCE_GROUPS
from infomart_assets.model.core.idb_tables import IDB_TABLES
from infomart_assets.model.core.imported_history import HISTORY_STATE, IMPORTED_GROUP
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.model.core.staging import STG_WATCHED_FILE
from infomart_assets.model.forecasting.tables import QUEUE_FORECAST
from infomart_assets.model.iwd import options as task_options
from infomart_assets.model.iwd.dimensions import DYNAMIC, ETL_CUSTOM_MAP, VERSIONED
from infomart_assets.model.iwd.facts import STATE_INTERVALS
from infomart_assets.model.iwd.fields import EVENTS, EXPIRED
from infomart_assets.model.ucce.dependencies import INPUTS, STG_INTERVAL_REACH
from infomart_assets.model.ucce.site_tables import INCOMPLETE_CALLS, SITE_TABLES
from infomart_assets.pipeline.jobs import iwd_chain
from infomart_assets.pipeline.maintenance.migrate import STEPS
from infomart_assets.pipeline.repair import facts, tasks
from infomart_assets.pipeline.repair.gidb import allow_reload, rebuild_from_staged_records
from infomart_assets.pipeline.repair.imported import IMPORTED_REASON, may_hold_imported_rows
from infomart_assets.runtime.applied_options import has_unapplied_options, invalidate_options
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.stage_runner import process_pending_windows
from infomart_assets.transform.dimensions import seeding
from infomart_assets.transform.facts.attached.stage import store_mappings
from infomart_assets.transform.job.name_changes import apply_names
from infomart_assets.transform.job.transform import backfill_transform, build_stages
from resources.control_tables import CTL_PENDING
from resources.errors import DamagedFileError, SourceError
from resources.frozen_ranges import FROZEN_RANGES_STATE
from resources.lake import LakeFile
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, QUARTER_HOUR_SECONDS, Window, merge_windows

_PURGED = "the rows that it was built from are purged"
_NO_SOURCE = "the mart holds nothing else from which its rows could be built"
_FINALITY_TABLES = (quality.FINALITY, quality.GAPS, quality.CALL_COUNTS)
_UNKEYED_DIMENSIONS = (STG_RESOURCE_GROUPS, *resource_names.TABLES)
_EXTRACT_STATE_TABLES = (quality.WATERMARKS, quality.SLICES)


class IncompleteRebuildError(Exception):
    def __init__(self, files: Iterable[LakeFile], reason: str) -> None:
        self.reasons = dict.fromkeys(files, reason)


class Rebuild:
    """`job` must run on a temporary mart, whose tables may be incomplete between the steps."""

    def __init__(self, job: JobRun, tables: Mapping[LakeFile, Table], accepts_loss: bool) -> None:
        """Create it before the files in `tables` are dropped, and call `run` afterwards."""
        self._job, self._mart, self._catalog = job, job.mart, job.mart.catalog
        self._tables, self._accepts_loss = tables, accepts_loss
        self._expected_row_counts = {
            table.name: self._count_rows(table) for table in self._catalog.tables.values()
        }
        self._had_pending_work = bool(
            len(job.mart.control.read_frame(CTL_PENDING)) or has_unapplied_options(job.mart)
        )
        self._has_read_idbs = any(
            table in (*self._catalog.extracted, quality.ALIASES, *_EXTRACT_STATE_TABLES)
            for table in tables.values()
        )
        self._rekeyed_files: list[LakeFile] = []

    def run(self) -> None:
        """Raises IncompleteRebuildError at the first step that cannot restore all its rows."""
        imported_files = (
            file
            for file, table in self._tables.items()
            if may_hold_imported_rows(self._mart, table, file)
        )
        self._require_no_loss(imported_files, IMPORTED_REASON)
        for step in (
            self._run_migration_steps,
            self._rebuild_gidb,
            self._rebuild_dimensions,
            self._rebuild_facts,
            self._rebuild_tasks,
            self._rebuild_intervals,
            self._rebuild_aggregates,
        ):
            step()
        # A file that stays damaged may block this work, which then remains pending.
        with suppress(DamagedFileError):
            self._complete_pending_work()
        with self._attribute_errors(files := self._select_files(_FINALITY_TABLES)):
            if files:
                self._job.transact(lambda transaction: update_call_counts(transaction, []))
                finality.update_finality(self._job)
        with suppress(DamagedFileError):
            finality.update_finality(self._job)

    def _run_migration_steps(self) -> None:
        """A damaged file can block `infomart migrate`, while a rebuild needs the current format.

        The steps are idempotent, so that command repeats them and advances the version.
        """
        with self._attribute_errors(list(self._tables)):
            for version in range(self._mart.control.get_state(FORMAT_STATE), FORMAT_VERSION):
                self._had_pending_work = True
                for step in STEPS[version]:
                    step(self._job)

    def _rebuild_gidb(self) -> None:
        job = self._job
        self._require_no_loss(
            [
                *self._select_files([EVENTS, EXPIRED, quality.RESTATEMENTS, QUEUE_FORECAST]),
                *self._select_files(
                    table
                    for table in self._catalog.tables.values()
                    if table.name in facts.get_stream_table_names(self._mart)
                ),
                *(file for file in self._tables if file.table not in self._catalog.tables),
            ],
            _NO_SOURCE,
        )
        with self._attribute_errors(files := self._select_files(_EXTRACT_STATE_TABLES)):
            if files:
                extract_idbs(job)
                extract_hds_sites(job)
        site_tables = (*SITE_TABLES, INCOMPLETE_CALLS)
        with self._attribute_errors(files := self._select_files(site_tables)):
            for window in merge_windows(file.start_window for file in files):
                reextract_hds_window(job, window)
        self._verify_row_counts(files)
        files = self._select_files(table for table in IDB_TABLES if not table.time)
        with self._attribute_errors(files):
            self._reextract_files(files)
            if self._select_incomplete(files) and rebuild_from_staged_records(job, ALL_TIME):
                job.transact(facts.detach_resources)
                # A name that no staged record has any more does not come back.
                files = files if self._has_purged_rows() else []
        self._verify_row_counts(files)
        files = self._select_files(table for table in IDB_TABLES if table.time)
        with self._attribute_errors(files):
            for window in merge_windows(file.start_window for file in files):
                rebuild_from_staged_records(job, window)
            self._reextract_files(self._select_incomplete(files))
        self._verify_row_counts(files)
        with self._attribute_errors(
            files := self._select_files([gidb.STG_REJECTS, quality.ALIASES])
        ):
            if files:
                reextract_window(job, ALL_TIME, IDB_TABLES)
                reextract_hds_window(job, ALL_TIME)
        self._verify_row_counts(files)
        # A watched file that is read again is a repeat.
        skipped_tables = (*IDB_TABLES, *site_tables, gidb.STG_REJECTS, STG_WATCHED_FILE)
        staged_tables = (table for table in self._catalog.extracted if table not in skipped_tables)
        self._require_no_loss(files := self._select_files(staged_tables), _NO_SOURCE)
        if windows := [file.start_window for file in files if self._tables[file].time]:
            job.transact(partial(allow_reload, windows))

    def _reextract_files(self, files: list[LakeFile]) -> None:
        for file in files:
            table = self._tables[file]
            reextract_window(self._job, file.start_window if table.time else ALL_TIME, [table])

    def _rebuild_dimensions(self) -> None:
        files = self._select_files(self._get_keyed_dimensions())
        with self._attribute_errors(files):
            if files:
                seeding.seed_dimensions(self._job)
            # The other rows got their keys in order of arrival, which cannot be repeated.
            self._rekeyed_files = self._select_incomplete(
                file for file in files if self._tables[file] not in BY_DBID
            )
            if self._select_files([RESOURCE]):
                self._job.transact(facts.recover_resource_keys)
            if self._has_purged_rows():
                self._reserve_keys(self._rekeyed_files)
        for calendar in list_calendars(self._job.options):
            with self._attribute_errors(files := self._select_files([calendar.table])):
                if files:
                    self._job.transact(partial(facts.rebuild_calendar, self._mart, calendar.table))

    def _get_keyed_dimensions(self) -> list[Table]:
        calendar_names = {calendar.table.name for calendar in list_calendars(self._job.options)}
        return [
            table
            for table in self._catalog.transformed
            if table.group == "dimensions" and table.name not in calendar_names
            if table not in _UNKEYED_DIMENSIONS
        ]

    def _reserve_keys(self, files: list[LakeFile]) -> None:
        self._require_no_loss(files, f"rows that refer to its keys remain, while {_PURGED}")
        for table in {self._tables[file] for file in files}:
            self._job.transact(partial(facts.reserve_referenced_keys, self._mart, table))

    def _rebuild_facts(self) -> None:
        job, frozen_ranges = self._job, self._mart.control.get_state(FROZEN_RANGES_STATE)
        fact_tables = [
            table for table in self._catalog.transformed if table.time and table.group == "facts"
        ]
        files = self._select_files(fact_tables)
        self._require_no_loss(
            (
                file
                for file in files
                if Window(*frozen_ranges.get(file.table, (0, 0))).overlaps(file.start_window)
            ),
            _PURGED,
        )
        # A file without a time range is rebuilt from the whole history.
        timeless_files = [
            *self._rekeyed_files,
            *self._select_incomplete(self._select_files(BY_DBID)),
            *self._select_files(
                table
                for table in self._catalog.transformed
                if (table.group != "dimensions" and not table.time) or table in _UNKEYED_DIMENSIONS
                if table not in (*_FINALITY_TABLES, *_EXTRACT_STATE_TABLES, quality.RESTATEMENTS)
            ),
        ]
        windows = [
            Window(file.min_ts, file.covered_window.end + QUARTER_HOUR_SECONDS) for file in files
        ]
        with self._attribute_errors(files := files + timeless_files):
            if lost_parents := self._select_files(facts.PARENT_TABLES):
                start_ts = min(file.min_ts for file in lost_parents)
                windows.append(job.transact(partial(facts.delete_orphans, self._mart, start_ts)))
            if self._rekeyed_files:
                job.transact(facts.delete_agent_facts)
            if timeless_files:
                job.transact(partial(store_mappings, options=job.options))
                windows = [ALL_TIME]
            margin = job.options.get(settings.MAX_CALL_DURATION)
            for window in merge_windows(
                window.expand_by(margin) for window in windows if window.seconds
            ):
                backfill_transform(job, window.intersect(ALL_TIME))
            if files:
                self._transform_pending_windows()
        self._verify_derived_row_counts(files, fact_tables)
        self._verify_row_counts(self._select_files([resource_names.STG_RESOURCE_NAME_HISTORY]))

    def _rebuild_tasks(self) -> None:
        job = self._job
        task_tables = [table for table in self._catalog.tasks if table not in (EVENTS, EXPIRED)]
        if not (files := self._select_files(task_tables)):
            return
        with self._attribute_errors(files):
            iwd_chain.JOBS[task_options.INITIALIZE](job)
            dimensions = (table for table in task_tables if table.group == DYNAMIC)
            rekeyed_files = self._select_incomplete(
                file for file in self._select_files(dimensions) if file.table != ETL_CUSTOM_MAP.name
            )
            if self._count_rows(EXPIRED):
                self._require_no_loss(self._select_files([STATE_INTERVALS]), _PURGED)
                self._reserve_keys(rekeyed_files)
            iwd_chain.JOBS[task_options.LOAD_CONFIGURATION](job)
            if rekeyed_files or any(self._tables[file].group == "iwd_facts" for file in files):
                tasks.rebuild_task_facts(job)
            start_times = (file.min_ts for file in files if self._tables[file].time)
            tasks.rebuild_task_aggregates(job, min(start_times, default=ALL_TIME.end))
        if job.options.get(task_options.CONFIGURATION_FILE):
            # The configuration file has only the current version of each object.
            self._verify_row_counts(self._select_files(VERSIONED.values()))

    def _rebuild_intervals(self) -> None:
        job, files = self._job, self._select_files(self._catalog.intervals)
        timed_files = [file for file in files if self._tables[file].time]
        reader = Transaction(self._mart.lake)
        self._require_no_loss(
            (
                file
                for file in timed_files
                if exclude_purged_windows(self._mart, reader, [file.start_window])
                != [file.start_window]
            ),
            _PURGED,
        )
        with self._attribute_errors(files + self._rekeyed_files):
            if self._select_files([STG_INTERVAL_REACH]):
                job.transact(
                    partial(dependency_index.update_index, changed={t: [ALL_TIME] for t in INPUTS})
                )
            if self._rekeyed_files or timed_files != files:
                job.transact(partial(invalidate_options, effect=Effect.INTERVALS))
                intervals.refresh_intervals(self._mart, None)
            for window in merge_windows(file.start_window for file in timed_files):
                intervals.restate_intervals(job, window)
        self._verify_derived_row_counts(files, map(self._tables.__getitem__, files))

    def _rebuild_aggregates(self) -> None:
        job = self._job
        if self._select_files([AGR_SET, TIME_RANGE]):
            job.transact(partial(invalidate_options, effect=Effect.AGGREGATES))
            job.transact(partial(apply_option_changes, self._mart))
        if self._has_purged_rows():
            # Rows that cannot be rebuilt may refer to the bounds of earlier options.
            self._verify_row_counts(self._select_files([TIME_RANGE]))
        files = self._select_files(
            table
            for table in self._catalog.aggregated
            if table.time and table.group != IMPORTED_GROUP
        )
        purged_before = self._mart.control.get_state(PURGED_STATE)
        derivable_from = {}
        for hierarchy in list_enabled_hierarchies(job.options):
            by_level = compute_retention_bounds(
                hierarchy, get_calendar(job.options, hierarchy), purged_before
            )
            for level, table in hierarchy.tables.items():
                derivable_from[table.name] = by_level[level].derivable_from
        self._require_no_loss(
            (file for file in files if file.table not in derivable_from),
            "its hierarchy is disabled",
        )
        self._require_no_loss(
            (file for file in files if file.min_ts < derivable_from.get(file.table, 0)), _PURGED
        )
        with self._attribute_errors(files + self._rekeyed_files), self._suspend_restatement_log():
            # The catalog lists each level before those that are built from it.
            for table in self._catalog.aggregated:
                for window in merge_windows(
                    file.start_window for file in self._select_files([table])
                ):
                    backfill_aggregates(job, window, [table])
            if self._rekeyed_files:
                self._aggregate_pending_windows()
        self._verify_derived_row_counts(files, map(self._tables.__getitem__, files))

    def _transform_pending_windows(self) -> None:
        """Unlike Job_TransformGIM, it reads no Kafka topic."""
        while True:
            for stage in build_stages(self._mart):
                process_pending_windows(self._job, stage)
            if not self._job.transact(partial(apply_names, self._mart)):
                break

    def _complete_pending_work(self) -> None:
        self._transform_pending_windows()
        intervals.refresh_intervals(self._mart, None)
        self._aggregate_pending_windows()

    def _aggregate_pending_windows(self) -> None:
        self._job.transact(partial(apply_option_changes, self._mart))
        dispatch_writers(self._job, build_policy(self._job.options, UTC).without_delays())

    @contextmanager
    def _suspend_restatement_log(self) -> Iterator[None]:
        """Restored values, and values moved to a resource's new key, are not restatements."""

        def set_final_windows(windows: object) -> None:
            self._job.transact(
                lambda transaction: transaction.set_state(finality.ONCE_FINAL, windows)
            )

        final_windows = self._mart.control.get_state(finality.ONCE_FINAL)
        set_final_windows([])
        yield
        set_final_windows(final_windows)

    @contextmanager
    def _attribute_errors(self, files: list[LakeFile]) -> Iterator[None]:
        try:
            yield
        except (DamagedFileError, SourceError) as error:
            if self._accepts_loss:
                raise
            reason = str(error).rstrip(".")
            if isinstance(error, DamagedFileError):
                reason = f"it needs {error.address}"
            raise IncompleteRebuildError(files, reason) from None

    def _select_files(self, tables: Iterable[Table]) -> list[LakeFile]:
        names = {table.name for table in tables}
        return [file for file in self._tables if file.table in names]

    def _select_incomplete(self, files: Iterable[LakeFile]) -> list[LakeFile]:
        return [file for file in files if self._count_missing_rows(self._tables[file])]

    def _count_rows(self, table: Table) -> int:
        return self._mart.lake.take_snapshot().count_rows(table)

    def _count_missing_rows(self, table: Table) -> int:
        return max(0, self._expected_row_counts.get(table.name, 0) - self._count_rows(table))

    def _has_purged_rows(self) -> bool:
        """Purged aggregates do not count, since they are not the input of any fact.

        Imported facts count, since the mart lacks their source rows too.
        """
        get_state = self._mart.control.get_state
        return bool(get_state(FROZEN_RANGES_STATE) or get_state(HISTORY_STATE))

    def _require_no_loss(self, files: Iterable[LakeFile], reason: str) -> None:
        if (files := list(files)) and not self._accepts_loss:
            raise IncompleteRebuildError(files, reason)

    def _verify_row_counts(self, files: list[LakeFile]) -> None:
        for file in self._select_incomplete(files):
            missing_count = self._count_missing_rows(self._tables[file])
            self._require_no_loss(
                self._select_files([self._tables[file]]),
                f"no source has {missing_count:,} of the rows of {file.table} any more",
            )

    def _verify_derived_row_counts(self, files: list[LakeFile], tables: Iterable[Table]) -> None:
        """Work that was pending may change a row count, so only a mart without any is compared."""
        for table in tables if files and not self._had_pending_work else ():
            actual, expected = self._count_rows(table), self._expected_row_counts[table.name]
            # Reading an IDB again can bring rows that are new.
            if actual < expected or (actual > expected and not self._has_read_idbs):
                reason = f"a rebuild gives {table.name} {actual:,} rows instead of {expected:,}"
                self._require_no_loss(self._select_files([table]) or files, reason)
