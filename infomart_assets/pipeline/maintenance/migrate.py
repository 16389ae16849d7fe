"""Job_MigrateGIM: upgrades a mart's stored format to the one that this release reads."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from infomart_assets import mart as marts
from infomart_assets.mart import FORMAT_STATE, Mart
from infomart_assets.pipeline.migrations import (
    checksums,
    event_log,
    file_records,
    implausible_times,
    options,
    passwords,
)
from infomart_assets.runtime.job_run import MIGRATE, JobRun
from resources.transaction import Transaction

STEPS: dict[int, tuple[Callable[[JobRun], object], ...]] = {
    1: (
        checksums.record_checksums,
        passwords.move_passwords,
        # Before any step that masks or erases text in ids.
        file_records.hash_call_ids,
        file_records.record_task_files,
        options.record_file_names,
        implausible_times.reset_future_watermarks,
        implausible_times.rebuild_queue_log_sessions,
        options.invalidate_applied_options,
        event_log.reset_event_log_positions,
    ),
}
"""By format version, the steps that upgrade it to the next version, in order.

Each step is idempotent: the version advances after the last one, so all run again after a crash.
"""


def migrate_mart(home: Path, dagster_run_id: str | None = None) -> range:
    """Upgrades the mart in `home`. Returns the format versions that it was upgraded from."""
    mart = Mart(home, migrating=True)
    versions = range(mart.control.get_state(FORMAT_STATE), marts.FORMAT_VERSION)
    if versions:
        with JobRun(mart, MIGRATE, dagster_run_id) as job:
            for version in versions:
                for step in STEPS[version]:
                    step(job)
                job.transact(partial(_advance_version, version))
    return versions


def _advance_version(version: int, transaction: Transaction) -> None:
    if transaction.get_state(FORMAT_STATE) == version:
        transaction.set_state(FORMAT_STATE, version + 1)
