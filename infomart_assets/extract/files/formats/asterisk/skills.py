"""Stores queue membership as a skill named after the queue, which defines the skill group."""

import polars as pl

from infomart_assets.extract.files.formats.asterisk import members
from infomart_assets.extract.files.gidb_rows import named_objects
from infomart_assets.extract.files.gidb_rows.memberships import replace_links
from infomart_assets.model.core.expressions import left_join_ordered
from infomart_assets.model.core.gidb import GCX_SKILL_LEVEL
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.transaction import Change

_CREATED, _DELETED = pl.col("CREATED_TS"), pl.col("DELETED_TS")
_SKILL_KEY = ["AGENTID", "SKILLID"]


def store_skill_levels(writer: IngestWriter, lines: pl.DataFrame, start: int) -> Change:
    """Replaces the intervals that end at or after `start`. Earlier start times are preserved."""
    ends_after_start, table = (_DELETED >= start).fill_null(True), GCX_SKILL_LEVEL
    source_rows = writer.transaction.scan(table).filter(pl.col(SOURCE) == writer.source.key)
    old, new = (
        source_rows.filter(ends_after_start).collect(),
        members.build_memberships(lines).filter(ends_after_start),
    )
    first_seen = new.select(_CREATED.min().clip(start)).item() or start
    # A queue that is staffed has a row before its first call.
    queue = Codes.from_options(writer.job.options).device_queue[0]
    named_objects.ensure_device_dbids(writer, new["QUEUE"], queue, first_seen)
    new = new.with_columns(
        AGENTID=named_objects.ensure_agent_dbids(writer, new["AGENT"], first_seen),
        SKILLID=named_objects.ensure_skill_dbids(writer, new["QUEUE"], first_seen),
    )
    earlier_starts = old.filter(_CREATED < start).select(*_SKILL_KEY, began=_CREATED)
    created_ts = (
        pl.when(_CREATED < start).then(pl.col("began").fill_null(start)).otherwise(_CREATED)
    )
    new = left_join_ordered(new, earlier_starts, _SKILL_KEY).with_columns(CREATED_TS=created_ts)
    return replace_links(
        writer, table, old, new.with_columns(SLEVEL=1), [*_SKILL_KEY, "CREATED_TS"]
    )
