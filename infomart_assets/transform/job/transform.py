"""Job_TransformGIM: turns GIDB rows into dimensions and facts."""

from collections.abc import Collection
from functools import partial

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.transform_stages import UNTIMED_WINDOW
from infomart_assets.model.core.dimensions import CONFIGURATION
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.model.core.repeat_contacts import REPEAT_CONTACTS
from infomart_assets.model.core.settings import TRANSFORM_CHUNK_CALLS
from infomart_assets.runtime.applied_options import invalidate_if_superseded
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.stage_runner import Stage, process_pending_windows, rebuild_window
from infomart_assets.transform.dimensions.date_time import extend_calendars
from infomart_assets.transform.facts import repeat_contacts
from infomart_assets.transform.facts.multimedia import stage as multimedia
from infomart_assets.transform.job.name_changes import apply_names
from infomart_assets.transform.job.option_changes import apply_options
from infomart_assets.transform.job.stages import STAGES, TransformStage
from infomart_assets.transform.kafka.consumer import consume_topics
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import Window


def build_stages(mart: Mart) -> list[Stage]:
    """Returns STAGES, bound to `mart` for the stage runner."""
    chunk_calls = mart.options.get(TRANSFORM_CHUNK_CALLS)
    return [
        Stage(
            stage.name,
            partial(_build_window, mart, stage),
            stage.chunk_by_table,
            stage.rows_per_call * chunk_calls,
        )
        for stage in STAGES
    ]


def _build_window(
    mart: Mart, stage: TransformStage, transaction: Transaction, window: Window, since: int
) -> None:
    """Runs `stage`, and adds the years in which its changed facts start to the calendars."""
    if stage.effect:
        invalidate_if_superseded(transaction, mart.options, stage.effect)
    stage.build(mart, transaction, window, since)
    if start_windows := [
        start_window
        for table, windows in transaction.changed_windows.items()
        if table.time == START_KEY
        for start_window in windows
    ]:
        extend_calendars(mart, transaction, *start_windows)


def run_transform(job: JobRun) -> None:
    """Rebuilds the dimensions and facts whose GIDB rows have changed, and reads Kafka."""
    job.transact(partial(apply_options, job.mart))
    multimedia.advance_open_facts(job)
    _run_stages(job)
    # Calls can reveal a former name of a queue, under which an option applies to their facts.
    if job.transact(partial(apply_names, job.mart)):
        _run_stages(job)
    consume_topics(job)


def _run_stages(job: JobRun) -> None:
    for stage in build_stages(job.mart):
        if stage.name == REPEAT_CONTACTS:
            job.transact(partial(repeat_contacts.enqueue_changes, job.options))
        process_pending_windows(job, stage)
        if stage.name == CONFIGURATION:
            job.transact(partial(apply_names, job.mart))


def backfill_transform(job: JobRun, window: Window, _: Collection[Table] = ()) -> None:
    """Rebuilds the dimensions and all facts in `window`, since they reference each other."""
    job.transact(partial(apply_options, job.mart))
    for stage in build_stages(job.mart):
        rebuild_window(job, stage, window if stage.chunk_by_table.time else UNTIMED_WINDOW)
        if stage.name == CONFIGURATION:
            job.transact(partial(apply_names, job.mart))
