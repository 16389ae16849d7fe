"""Format 1 kept only the last 200 id gaps of an Interaction Server's event log."""

from infomart_assets.extract.iwd.extraction import LOG_POSITION_STATE
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import list_sources
from resources.transaction import Transaction


def reset_event_log_positions(job: JobRun) -> None:
    """The next load reads each log from its start, and adds the events that the mart lacks."""

    def reset_positions(transaction: Transaction) -> None:
        for state_key in (
            LOG_POSITION_STATE.format(source.key) for source in list_sources(job.mart)
        ):
            if "unread" in (transaction.get_state(state_key) or {}):
                transaction.set_state(state_key, None)

    job.transact(reset_positions)
