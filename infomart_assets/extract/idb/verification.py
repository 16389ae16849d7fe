"""Reads stored rows once more before their time turns final, in case they were updated in place.

GSYS_USEQ may be absent, unmaintained, or drawn from the counters of several ICONs, so every table
is verified. The rows are requested by id, the only column that a source is sure to have indexed.
"""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from infomart_assets.extract.idb.extract_cursor import CURSOR_STATE, ExtractCursor
from infomart_assets.extract.idb.ha_merge import MEMBER_STEP
from infomart_assets.extract.idb.idb_reader import Idb, IdbReader
from infomart_assets.extract.idb.site_extraction import SiteExtraction
from infomart_assets.extract.idb.updates import reread_rows
from infomart_assets.model.core import gidb, multimedia, outbound, settings, user_data
from infomart_assets.model.core.idb_tables import IDB_TABLES, SOURCE
from infomart_assets.runtime.ingest_writer import RowCounts
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, list_sites, set_source_state
from infomart_assets.runtime.verified_ranges import (
    VERIFIED_STATE,
    VerifiedRange,
    get_newest_watermark,
    get_required_range,
    get_verified_range,
)
from infomart_assets.runtime.watermarks import read_watermarks
from resources.control import LAST_AUDIT_KEY
from resources.errors import SourceError
from resources.lake import Snapshot
from resources.state import StateKey
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_bounding_window

_PARENTS = {
    **dict.fromkeys(
        (outbound.GO_RECORD, outbound.GO_CUSTOM_FIELDS), (outbound.GO_CHAIN, "CHAINGUID")
    ),
    **dict.fromkeys(
        (gidb.G_IS_LINK, user_data.G_CALL_USERDATA, multimedia.GM_F_USERDATA),
        (gidb.G_CALL, "CALLID"),
    ),
}
"""Tables whose rows can change until a parent row ends, with the parent's table and join column."""
_CHAINS_STATE = StateKey[int | None]("verified/{}/chains", None)
"""For a source key, the audit key up to which its outbound chains have been verified."""


class Verification:
    """Create it before an extraction, and call `run` after it."""

    def __init__(self, job: JobRun) -> None:
        self._job = job
        self._started_at = time.monotonic()
        self.extractions: list[SiteExtraction] = []
        """The caller appends each site whose extraction is complete."""
        self._cursors = {
            member: {
                table: ExtractCursor.from_state(state)
                for table, declared in IDB_TABLES.items()
                if declared.sequence
                and (
                    state := job.mart.control.get_state(
                        CURSOR_STATE.format(member.key, declared.name)
                    )
                )
            }
            for site in list_sites(job.mart)
            for member in site.active
        }

    def run(self) -> RowCounts:
        job, counts, failures = self._job, RowCounts(), []
        watermarks_by_key = read_watermarks(job.mart.lake.take_snapshot())
        newest_watermark = get_newest_watermark(list_sites(job.mart), watermarks_by_key)
        # The source moved on during a long extraction, whose first tables were read before that.
        elapsed_seconds = (
            int(time.monotonic() - self._started_at) // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS
        )
        for extraction in self.extractions:
            if (watermark := watermarks_by_key.get(extraction.site.key)) is None:
                continue
            required = get_required_range(
                job.options, watermark - elapsed_seconds, newest_watermark - elapsed_seconds
            )
            for member in extraction.site.active:
                if member.key not in extraction.sessions:
                    continue
                try:
                    with ExitStack() as stack:
                        cursors = self._cursors.get(member, {})
                        verifier = _MemberVerifier(job, extraction, member, cursors, stack)
                        counts += verifier.reread_ended_chains()
                        counts += verifier.verify_range(required)
                except SourceError as error:
                    job.transact(partial(set_source_state, member, "error", str(error)))
                    failures.append(str(error))
        if failures:
            raise SourceError(" ".join(failures))
        return counts


@dataclass
class _MemberVerifier:
    job: JobRun
    extraction: SiteExtraction
    member: Source
    cursors: dict[Table, ExtractCursor]
    """As they were before this extraction. A row with a higher id has only just been read."""
    exit_stack: ExitStack

    def reread_ended_chains(self) -> RowCounts:
        """ICON updates a chain's records until it ends, and its attempts are built right then."""
        control, snapshot = self.job.mart.control, self.job.mart.lake.take_snapshot()
        state_key = _CHAINS_STATE.format(self.member.key)
        last_audit_key, previous_audit_key = (
            control.get_state(LAST_AUDIT_KEY),
            control.get_state(state_key),
        )
        # Before the first verification, which covers all history, only the cursor is set.
        since = (last_audit_key if previous_audit_key is None else previous_audit_key) + 1
        has_changes = any(
            file.audit_key >= since for file in snapshot.list_files(outbound.GO_CHAIN)
        )
        if previous_audit_key is not None and not has_changes:
            return RowCounts()
        chains = snapshot.scan(outbound.GO_CHAIN, since=since)
        chains = chains.filter(self._is_in_site).drop_nulls("TERMINATED_TS")
        counts = RowCounts()
        for table, (parent_table, _) in _PARENTS.items():
            if parent_table is outbound.GO_CHAIN and table in self.cursors:
                counts += self._reread_stored_rows(
                    table, self._scan_children(snapshot, table, chains)
                )
        self.job.transact(lambda transaction: transaction.set_state(state_key, last_audit_key))
        return counts

    def verify_range(self, required: VerifiedRange) -> RowCounts:
        """Commits its progress chunk by chunk, since a first verification covers all history."""
        verified = get_verified_range(self.job.mart.control, self.member)
        counts, start = RowCounts(), verified.settled_until
        while not verified.covers(required):
            snapshot = self.job.mart.lake.take_snapshot()
            window = Window(start, max(start, required.read_until))
            for table in self.cursors:
                window = snapshot.get_first_chunk(table, window, self._chunk_rows)
            for table in self.cursors:
                counts += self._reread_stored_rows(table, self._scan_due_rows(table, window))
            start = window.end
            verified = VerifiedRange(
                max(verified.settled_until, min(start, required.settled_until)),
                max(verified.read_until, start),
            )
            self.job.transact(partial(self._save_range, verified), DATA_SOURCE_KEY=self.member.key)
        return counts

    def _save_range(self, verified: VerifiedRange, transaction: Transaction) -> None:
        transaction.set_state(VERIFIED_STATE.format(self.member.key), verified)

    def _scan_due_rows(self, table: Table, window: Window) -> pl.LazyFrame:
        snapshot = self.job.mart.lake.take_snapshot()
        rows = self._scan_overlapping(snapshot, table, window)
        if table not in _PARENTS:
            return rows
        parents = self._scan_overlapping(snapshot, _PARENTS[table][0], window)
        ended_parents = parents.filter(window.contains_time("TERMINATED_TS"))
        return pl.concat([rows, self._scan_children(snapshot, table, ended_parents)])

    def _scan_overlapping(self, snapshot: Snapshot, table: Table, window: Window) -> pl.LazyFrame:
        """An open row counts only in the window of its start, since it is read again at its end."""
        if not table.end:
            return snapshot.scan(table, window).filter(self._is_in_site)
        is_due = pl.col(table.end).is_not_null() | window.contains_time(table.time or "")
        return snapshot.scan_overlapping(table, window).filter(self._is_in_site, is_due)

    def _scan_children(
        self, snapshot: Snapshot, table: Table, parents: pl.LazyFrame
    ) -> pl.LazyFrame:
        column = _PARENTS[table][1]
        lifetimes = parents.select(column, "CREATED_TS", "TERMINATED_TS").collect()
        margin = self.job.options.get(settings.MAX_CALL_DURATION)
        window = get_bounding_window(lifetimes["CREATED_TS"], lifetimes["TERMINATED_TS"]).expand_by(
            margin
        )
        children = snapshot.scan(table, window).filter(self._is_in_site)
        return children.join(lifetimes.lazy(), column, "semi")

    def _reread_stored_rows(self, table: Table, stored_rows: pl.LazyFrame) -> RowCounts:
        declared, counts = IDB_TABLES[table], RowCounts()
        member_index = [member.key for member in self.extraction.site.members].index(
            self.member.key
        )
        source_id = (pl.col(declared.sequence or "") - member_index * MEMBER_STEP).alias("id")
        was_read_earlier = pl.col("id").is_between(0, self.cursors[table].highest)
        ids = stored_rows.select(source_id).filter(was_read_earlier).unique().sort("id").collect()
        if ids.is_empty() or table not in self._readers:
            return counts
        state = self.job.mart.control.get_state(CURSOR_STATE.format(self.member.key, declared.name))
        chunks = reread_rows(
            self._readers[table],
            ExtractCursor.from_state(state),
            ids["id"].to_list(),
            self._chunk_rows,
        )
        for rows, kind in chunks:
            if not rows.is_empty():
                store = partial(
                    self.extraction.store_rows,
                    member=self.member,
                    declared=declared,
                    raw=rows,
                    is_correction=False,
                    kind=kind,
                )
                counts += self.job.transact(store, DATA_SOURCE_KEY=self.member.key)
        return counts

    @cached_property
    def _readers(self) -> dict[Table, IdbReader]:
        """Connects on first use, since most cycles have nothing to verify."""
        idb = Idb(self.exit_stack.enter_context(self.member.open_database(self.job.mart)))
        windows = self.extraction.get_assigned_windows(self.member)
        return {reader.declared.gidb: reader for reader in idb.iter_readers(windows)}

    @property
    def _is_in_site(self) -> pl.Expr:
        return pl.col(SOURCE) == self.extraction.site.key

    @property
    def _chunk_rows(self) -> int:
        return self.job.options.get(settings.EXTRACT_CHUNK_ROWS)
