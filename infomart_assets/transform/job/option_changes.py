"""Queues the history in GIDB for the transform stages whose options have changed."""

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.catalog import IDB_TABLES
from infomart_assets.model.catalog.option_effects import Effect
from infomart_assets.model.catalog.transform_stages import (
    CALL_DETAILS,
    UNTIMED_WINDOW,
    get_dependent_stages,
)
from infomart_assets.model.core.dimensions import CONFIGURATION, MEDIA_TYPE
from infomart_assets.model.core.facts import INTERACTIONS, START_KEY
from infomart_assets.model.core.user_data import CTL_UD_TO_UDE_MAPPING
from infomart_assets.runtime.applied_options import record_options
from infomart_assets.runtime.invalidation import request_aggregation
from infomart_assets.transform.dimensions import date_time, media
from infomart_assets.transform.facts.attached.stage import store_mappings
from infomart_assets.transform.job.stages import STAGES
from resources.lake import Snapshot
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import DAY, QUARTER_HOUR_SECONDS, Window, merge_windows


def apply_options(mart: Mart, transaction: Transaction) -> None:
    """Fills new calendars, and queues each stage whose options differ from those recorded."""
    options = mart.options
    date_time.extend_calendars(mart, transaction)
    changed_effects = [
        effect for effect in Effect.FACTS if record_options(transaction, options, effect)
    ]
    for name in (stage.name for stage in STAGES if stage.effect in changed_effects):
        inputs = [table for table in IDB_TABLES if name in get_dependent_stages(table)]
        inputs += CALL_DETAILS if name == INTERACTIONS else []
        windows = _list_history_windows(transaction, inputs)
        transaction.enqueue_work(name, [UNTIMED_WINDOW] if name == CONFIGURATION else windows)
    if Effect.INTERACTIONS in changed_effects or not transaction.list_files(CTL_UD_TO_UDE_MAPPING):
        store_mappings(transaction, options)
    if Effect.INTERACTIONS in changed_effects and media.update_online_flags(transaction, options):
        facts = [table for table in mart.catalog.transformed if table.time == START_KEY]
        windows = _list_history_windows(transaction, facts)
        request_aggregation(options, transaction, [MEDIA_TYPE], windows)


def _list_history_windows(snapshot: Snapshot, tables: list[Table]) -> list[Window]:
    files = (file for table in tables if table.time for file in snapshot.list_files(table))
    return merge_windows(
        (file.start_window.expand_by(QUARTER_HOUR_SECONDS) for file in files), gap=31 * DAY
    )
