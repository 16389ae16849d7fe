"""The nine iWD Data Mart jobs, in the vendor's order."""

from collections.abc import Callable
from functools import partial

from infomart_assets.aggregate.iwd import aggregation
from infomart_assets.aggregate.iwd.statistics import aggregate_statistics
from infomart_assets.extract.iwd import extraction
from infomart_assets.extract.iwd.servers import Server, list_servers, read_configuration
from infomart_assets.mart import Mart
from infomart_assets.model.core.calendar import Calendar, get_calendar_settings
from infomart_assets.model.core.date_time import DEFAULT_SECTION
from infomart_assets.model.iwd import options
from infomart_assets.model.iwd.facts import FACTS, GTL_STAT
from infomart_assets.model.iwd.stages import INITIALIZED_CALENDAR
from infomart_assets.pipeline.maintenance.iwd_maintain import maintain_tasks
from infomart_assets.pipeline.maintenance.iwd_prune import prune_event_log
from infomart_assets.runtime import clock
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import has_tasks, set_source_state
from infomart_assets.transform.dimensions import date_time
from infomart_assets.transform.iwd import dimension_rows, loading, static_rows
from resources.errors import SourceError, run_all_steps
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import Window


def _get_today_start(job: JobRun) -> int:
    now = clock.get_current_timestamp()
    return Calendar.from_options(job.options).align_to_periods(Window(now, now + 1), "DAY").start


def _initialize_tables(job: JobRun) -> None:
    """Fills the static dimensions. It runs automatically at first, and when the weeks change."""

    def seed_dimensions(transaction: Transaction) -> None:
        static_rows.seed_static_dimensions(job.mart, transaction)
        date_time.extend_calendars(
            job.mart,
            transaction,
            Window(clock.get_current_timestamp(), clock.get_current_timestamp() + 1),
        )
        aggregation.restate_long_periods(Calendar.from_options(job.options), transaction)
        transaction.set_state(
            INITIALIZED_CALENDAR, get_calendar_settings(job.options, DEFAULT_SECTION)
        )

    job.transact(seed_dimensions)


def _load_configuration(job: JobRun) -> None:
    """Loads tenants, solutions, departments, processes, capture points and custom mappings."""
    job.transact(
        partial(
            dimension_rows.store_versions,
            job.mart,
            read_configuration(job.mart),
            clock.get_current_timestamp(),
        )
    )


def _load_intraday(job: JobRun, is_followed_by_historical: bool = False) -> None:
    """Reads Interaction Server, and rebuilds the facts of the tasks that have new events."""
    load = partial(
        loading.load_tasks, job, _get_today_start(job) if is_followed_by_historical else 0
    )

    def read_server(server: Server) -> None:
        error = None
        try:
            extraction.read_log(job, server)
            load()
            extraction.read_live_tasks(job, server)
        except SourceError as failure:
            error = str(failure)
            raise
        finally:
            job.transact(partial(set_source_state, server.source, "error", error))

    run_all_steps(*(partial(read_server, server) for server in list_servers(job.mart)), load)


def _aggregate_intraday(job: JobRun) -> None:
    """Rebuilds the quarter-hours that have changed, and the stored days that late events touch."""
    aggregation.aggregate_intraday(job)


def _aggregate_statistics(job: JobRun) -> None:
    """Runs the statistics plug-ins, which fill GTL_STAT."""
    aggregate_statistics(job)


def _load_historical(job: JobRun) -> None:
    """Moves final tasks that were created before today from the I_ tables to the H_ tables."""
    loading.move_to_history(job, _get_today_start(job))


def _aggregate_historical(job: JobRun) -> None:
    """Stores the days that have ended, with their weeks, months, quarters and years."""
    aggregation.aggregate_historical(job, _get_today_start(job))


def _run_maintenance(job: JobRun) -> None:
    """Removes expired details and quarter-hours, and keeps next year in DATE_TIME."""
    maintain_tasks(job, clock.get_current_timestamp())


def _prune_event_logs(job: JobRun) -> None:
    """If iwd.prune-enabled, deletes the loaded events of departed tasks from the Event Log."""
    if job.options.get(options.PRUNE_ENABLED):
        run_all_steps(
            *(
                partial(prune_event_log, job.mart, server, dry_run=False)
                for server in list_servers(job.mart)
            )
        )


JOBS: dict[str, Callable[[JobRun], None]] = {
    options.INITIALIZE: _initialize_tables,
    options.LOAD_CONFIGURATION: _load_configuration,
    options.LOAD_INTRADAY: _load_intraday,
    options.AGGREGATE_INTRADAY: _aggregate_intraday,
    options.AGGREGATE_STATISTICS: _aggregate_statistics,
    options.LOAD_HISTORICAL: _load_historical,
    options.AGGREGATE_HISTORICAL: _aggregate_historical,
    options.MAINTAIN: _run_maintenance,
    options.PRUNE: _prune_event_logs,
}


def initialize_once(mart: Mart, dagster_run_id: str | None) -> None:
    """Runs Initialize if it has not run with the current calendar."""
    calendar_settings = get_calendar_settings(mart.options, DEFAULT_SECTION)
    if mart.control.get_state(INITIALIZED_CALENDAR) != calendar_settings:
        run_job(mart, options.INITIALIZE, dagster_run_id)


def run_job(
    mart: Mart,
    name: str,
    dagster_run_id: str | None = None,
    function: Callable[[JobRun], None] | None = None,
) -> None:
    if name != options.INITIALIZE:
        initialize_once(mart, dagster_run_id)
    with JobRun(mart, options.format_job_name(name), dagster_run_id) as job:
        (function or JOBS[name])(job)


def run_all_jobs(mart: Mart, dagster_run_id: str | None = None) -> None:
    """Runs the job chain. A job's error is raised after the other jobs have run."""
    functions = JOBS | {
        options.LOAD_INTRADAY: partial(_load_intraday, is_followed_by_historical=True)
    }
    del functions[options.INITIALIZE]
    if not any(mart.options.get(options.TRIGGERS[options.PRUNE])):
        del functions[options.PRUNE]
    run_all_steps(
        *(
            partial(run_job, mart, name, dagster_run_id, function)
            for name, function in functions.items()
        )
    )


def reload_window(job: JobRun, window: Window, tables: list[Table]) -> None:
    """Loads new events, and rebuilds every task that has an event in `window`."""
    if has_tasks(job.mart):
        initialize_once(job.mart, job.dagster_run_id)
        _load_configuration(job)
        _load_intraday(job)
        loading.load_tasks(job, backfill_window=window)
        if any(fact.historical in tables for fact in FACTS):
            _load_historical(job)


def reaggregate_window(job: JobRun, window: Window, tables: list[Table]) -> None:
    """Rebuilds `window` at every level, since the levels must be consistent."""
    if has_tasks(job.mart):
        aggregation.aggregate_intraday(job, backfill=window)
        _aggregate_historical(job)
        if GTL_STAT in tables:
            aggregate_statistics(job)
