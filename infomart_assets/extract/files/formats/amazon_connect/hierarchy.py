"""Derives each agent's hierarchy groups over time from contact records and agent events."""

from collections.abc import Iterable

import polars as pl

from infomart_assets.extract.files import record_versions
from infomart_assets.extract.files.gidb_rows.call_replacement import scan_source_rows
from infomart_assets.model.core.directory import LEVEL_SEPARATOR, STG_AGENT_HIERARCHY
from infomart_assets.model.core.expressions import is_run_end, is_run_start
from infomart_assets.model.formats.amazon_connect import STG_CONTACT
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.purge import get_purge_cutoffs
from resources.windows import Window

LEVELS = [f"Level{number}" for number in range(1, 6)]
_COLUMNS = ["AGENT", "START_TS", "HIERARCHY"]


def join_levels(names: Iterable[pl.Expr | pl.Series]) -> pl.Expr:
    """Returns HIERARCHY from the group name of each level. It is empty for an agent in no group."""
    return pl.concat_str(names, separator=LEVEL_SEPARATOR, ignore_nulls=True)


def select_observations(contacts: pl.DataFrame) -> pl.DataFrame:
    """Returns each contact's groups, at the time at which the agent's part of it began."""
    answered = pl.when(pl.col("ENQUEUED_TS").is_not_null()).then("ANSWERED_TS")
    return contacts.with_columns(START_TS=pl.coalesce(answered, "START_TS"))[_COLUMNS].drop_nulls()


def store_changes(
    writer: IngestWriter, events: pl.DataFrame, window: Window, lookback_seconds: int
) -> None:
    """Replaces `window` in STG_AGENT_HIERARCHY, from its agent `events` and the staged contacts."""
    purged_before = get_purge_cutoffs(writer.transaction).get(STG_CONTACT.name, 0)
    window = window.intersect(Window(purged_before, window.end))
    contacts = (
        scan_source_rows(writer, STG_CONTACT, Window(window.start - lookback_seconds, window.end))
        .select(*_COLUMNS, "RECORD_ID", "VERSION", "LOAD_ORDER", "ENQUEUED_TS", "ANSWERED_TS")
        .collect()
    )
    observations = pl.concat(
        [
            select_observations(record_versions.select_latest(contacts)),
            events[_COLUMNS].drop_nulls(),
        ]
    )
    stored = scan_source_rows(writer, STG_AGENT_HIERARCHY).collect()
    is_in_window = window.contains_time("START_TS")
    earlier_changes = stored.filter(pl.col("START_TS") < window.start)[_COLUMNS]
    changes = (
        pl.concat([earlier_changes, observations.filter(is_in_window)])
        .sort(_COLUMNS)
        .filter(is_run_end("AGENT", "START_TS"))
        .filter(is_run_start("AGENT", "HIERARCHY"), is_in_window)
    )
    writer.transaction.replace(
        STG_AGENT_HIERARCHY, stored.filter(is_in_window), writer.with_source_key(changes)
    )
