"""One run of a job: its transactions, its progress and its row in CTL_ETL_HISTORY."""

import random
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from tqdm import tqdm

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.masking import build_masks
from infomart_assets.model.core import settings
from infomart_assets.model.core.quality import FINALITY
from infomart_assets.runtime.provisional_periods import mark_provisional
from resources.control import insert_rows
from resources.control_tables import CTL_ETL_HISTORY
from resources.delta_log import sync_delta_logs
from resources.errors import ConflictError, MartError, get_error_summary
from resources.transaction import Transaction

INITIALIZE = "Job_InitializeGIM"
EXTRACT = "Job_ExtractICON"
TRANSFORM = "Job_TransformGIM"
AGGREGATE = "Job_AggregateGIM"
PUBLISH = "Job_PublishGIM"
MAINTAIN = "Job_MaintainGIM"
MIGRATE = "Job_MigrateGIM"
EXPORT = "Job_ExportGIM"
REPAIR = "infomart repair"
FORGET = "infomart forget"
_MAX_ATTEMPTS = 30


class JobRun:
    """Use as a context manager."""

    def __init__(self, mart: Mart, name: str, dagster_run_id: str | None = None) -> None:
        self.mart = mart
        self.options = mart.options
        self.name = name
        self.dagster_run_id = dagster_run_id
        self.identity = {"JOB_ID": str(uuid.uuid4()), "JOB_NAME": name}
        self._masks = build_masks(mart.options)
        self.version = version("infomart")

    def __enter__(self) -> JobRun:
        if not self.mart.is_private_copy:
            # `infomart relocate` may have moved the home since a long-running process started.
            self.mart.home_guard.verify_location()
        self._started = datetime.now(UTC)
        # Shown only on a terminal, and only after one second.
        self._progress = tqdm(
            desc=self.name, unit=" rows", unit_scale=True, delay=1, leave=False, disable=None
        )
        return self

    def transact[T](self, work: Callable[[Transaction], T], **audit: Any) -> T:
        """Runs `work` in a transaction and commits it. Retries on a commit conflict."""
        attempt = 0
        while True:
            started = time.monotonic()
            transaction = Transaction(
                self.mart.lake,
                self._masks,
                **self.identity,
                DAGSTER_RUN_ID=self.dagster_run_id,
                **audit,
            )
            try:
                result = work(transaction)
                mark_provisional(self.options, transaction, self.transact)
            except BaseException as error:
                transaction.abandon()
                # Polars reads lazily, so an outage of S3 can surface anywhere in the work.
                if isinstance(error, OSError) and "object-store error" in str(error):
                    raise MartError(f"Cannot read the lake: {get_error_summary(error)}") from None
                raise
            try:
                transaction.commit()
            except ConflictError:
                transaction.abandon()
                if (attempt := attempt + 1) == _MAX_ATTEMPTS:
                    raise
                # Backs off long enough for a concurrent transaction of similar size to commit.
                time.sleep(random.uniform(0, attempt * max(0.1, time.monotonic() - started)))
            else:
                self._progress.update(transaction.rows_written)
                return result

    def sync_delta_logs(self) -> None:
        if not self.mart.is_private_copy:
            # Delta readers must see a period turn provisional before its facts change.
            sync_delta_logs(self.mart.lake, [FINALITY])
            sync_delta_logs(self.mart.lake, self.mart.catalog.tables.values())

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._progress.close()
        try:
            if not self.mart.is_private_copy:
                self.mart.home_guard.record_commit()
                self.sync_delta_logs()
                self.mart.lake.vacuum_expired_files(
                    self.options.get(settings.SUPERSEDED_FILE_GRACE)
                )
        except MartError as cleanup_error:
            if not error:
                error = cleanup_error
                raise
        finally:
            self._record_history(error)

    def _record_history(self, error: BaseException | None) -> None:
        ended = datetime.now(UTC)
        row: dict[str, object] = {
            **self.identity,
            "JOB_VERSION": self.version,
            "WORKFLOW_TYPE": "INTEGRATED" if self.dagster_run_id else "AUTONOMOUS",
            "DURATION": round((ended - self._started).total_seconds()),
            "STATUS": "FAILED" if error else "COMPLETE",
            # Only the product's own messages are known to hold no secret.
            "ERROR": error
            and (str(error) if isinstance(error, MartError) else type(error).__name__),
            "CREATED_TS": int(ended.timestamp()),
        }
        for clock, zone in (("LOCAL", self.mart.zone), ("GMT", UTC)):
            for edge, timestamp in (("START", self._started), ("END", ended)):
                row[f"{clock}_{edge}_TIME"] = timestamp.astimezone(zone).replace(tzinfo=None)
        with self.mart.control.begin() as connection:
            insert_rows(connection, CTL_ETL_HISTORY, [row])
