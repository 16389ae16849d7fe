"""One extraction from a site: a single IDB, or the reachable members of an HA set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from infomart_assets.extract.idb.coverage import (
    Session,
    Slice,
    assign_windows,
    parse_sessions,
    plan_slices,
    subtract_windows,
)
from infomart_assets.extract.idb.ha_comparison import HaComparison
from infomart_assets.extract.idb.ha_merge import MEMBER_STEP, HaMerge
from infomart_assets.extract.idb.updates import RowKind, reject_moved_rows
from infomart_assets.mart import Mart
from infomart_assets.model.core import gidb, quality, settings
from infomart_assets.model.core.idb_tables import IDB_TABLES, SOURCE, IdbTable
from infomart_assets.runtime.ingest_writer import IngestWriter, RowCounts
from infomart_assets.runtime.invalidation import request_transform
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import (
    Site,
    Source,
    get_namespace,
    list_sites,
    list_sources,
)
from infomart_assets.runtime.validation import (
    get_plausible_window,
    get_watermark_bounds,
    validate_rows,
)
from infomart_assets.runtime.verified_ranges import ASSIGNED_WINDOWS_STATE
from resources.control import Control
from resources.errors import MartError, SourceError
from resources.options import Options
from resources.state import StateKey
from resources.transaction import Change, Transaction
from resources.windows import DAY, Window, merge_windows

_DISABLED_OR_DELETED = 2
_REREAD_WINDOWS_STATE = StateKey[Sequence[Sequence[int]]]("owed/{}", ())


@dataclass
class SiteExtraction:
    job: JobRun
    site: Site
    sessions: Mapping[int, Sequence[Session]]
    """By member. They are read before any other row, so that they never overstate coverage."""
    comparison: HaComparison | None
    slices: list[Slice] = field(default_factory=list)
    assigned_windows: dict[int, list[Window]] = field(default_factory=dict)

    def assign_slices(self, transaction: Transaction) -> None:
        """Assigns the slices, and deletes the stored rows of those that change member."""
        self._check_registered()
        options, namespace = self.job.options, get_namespace(transaction, self.site.key)
        stored_slices = sorted(map(Slice._make, self._read_slices(transaction).drop(SOURCE).rows()))
        is_retired = pl.any_horizontal(pl.col("STATE", "STATUS") == _DISABLED_OR_DELETED)
        retired = transaction.scan(gidb.GC_SWITCH).filter(is_retired).select("ID").collect()
        self.slices = plan_slices(
            stored_slices,
            self.sessions,
            set(retired["ID"] - namespace.dbid_offset),
            options.get(quality.SWITCH_DELAY),
            options.get(settings.MAX_CALL_DURATION),
            self.comparison.find_preferred_windows(transaction) if self.comparison else {},
        )
        self.assigned_windows = assign_windows(self.slices, next(iter(self.sessions)))
        if not self.site.is_redundant:
            return
        for member in self.site.members:
            old_windows = _read_windows(transaction, ASSIGNED_WINDOWS_STATE.format(member.key))
            new_windows = self.assigned_windows.get(member.key, [])
            if new_windows == old_windows:
                continue
            added_windows = subtract_windows(new_windows, old_windows)
            transaction.set_state(ASSIGNED_WINDOWS_STATE.format(member.key), new_windows)
            transaction.set_state(
                _REREAD_WINDOWS_STATE.format(member.key),
                merge_windows(get_windows_to_reread(transaction, member) + added_windows),
            )
            for window in added_windows:
                covered_ends = (
                    entry.end for entry in self.slices if entry.feeds and entry.end <= window.start
                )
                self._create_merge(transaction).reassign_window(
                    member.key, window, max(covered_ends, default=0)
                )

    def get_assigned_windows(self, member: Source) -> list[Window] | None:
        """Returns the windows that `member` supplies, or None for a standalone IDB."""
        return self.assigned_windows.get(member.key, []) if self.site.is_redundant else None

    def store_rows(
        self,
        transaction: Transaction,
        member: Source,
        declared: IdbTable,
        raw: pl.DataFrame,
        is_correction: bool,
        kind: RowKind = RowKind.NEW,
    ) -> RowCounts:
        """With `is_correction`, rows may have been edited manually and always replace
        stored ones.
        """
        self._check_registered()
        table, writer = declared.gidb, IngestWriter(self.job, transaction, member)
        rows, rejects = validate_rows(raw, declared, get_plausible_window())
        rows = get_namespace(transaction, member.key).encode_rows(table, rows)
        writer.reject(declared.name, declared.name, rejects)
        is_merged = self.site.is_redundant and declared.sequence is not None
        target_writer, used, assigned_count = writer, table.create_empty(), rows.height
        if is_merged:
            merge = self._create_merge(transaction)
            rows = merge.select_assigned_rows(
                member.key, self._get_lost_connections(member), table, rows
            )
            assigned_count = rows.height
            rows, (_, used) = merge.merge_copies(table, rows)
            target_writer = replace(writer, source=self.site.members[0])
        # A row's start can change by an update, by a manual edit, or between members.
        may_move = is_correction or is_merged or kind is not RowKind.NEW
        margin = self.job.options.get(settings.MAX_CALL_DURATION) if may_move else 0
        change = target_writer.store(table, rows, margin)
        moved_count = 0
        if kind is not RowKind.NEW:
            change, moved_count = reject_moved_rows(target_writer, declared, change)
        if table.end and not is_correction and not change.removed.is_empty():
            only_open = is_merged or kind is RowKind.UPDATED
            change = _keep_stored_ends(target_writer, declared, change, only_open)
        assigned_count, rejected_count = assigned_count - moved_count, rejects.height + moved_count
        used = pl.concat([used, change.written]) if used.height else change.written
        used_count = min(used.height, assigned_count)
        counts = RowCounts(
            used_count,
            assigned_count - used_count,
            raw.height - rejected_count - assigned_count,
            rejected_count,
        )
        writer.record_counts(declared.name, counts, table, used)
        return counts

    def commit_watermark(self, transaction: Transaction) -> None:
        """Records the slices and the watermark, once every table of every member has been read."""
        self._check_registered()
        key = self.site.key
        for member in self.site.members:
            if (
                self.site.is_redundant
                and member.key in self.sessions
                and get_windows_to_reread(transaction, member)
            ):
                transaction.set_state(_REREAD_WINDOWS_STATE.format(member.key), [])
        if self.comparison:
            self.comparison.save_state(transaction)
        slices = pl.DataFrame(
            [(key, *entry) for entry in self.slices], quality.SLICES.schema, orient="row"
        )
        transaction.replace(quality.SLICES, self._read_slices(transaction), slices)

        member_keys = {member.key for member in self.site.members}
        timestamps = [
            source.latest_data_ts or 0
            for source in list_sources(self.job.mart)
            if source.key in member_keys
        ]
        if self.slices:
            # An event long after the last heartbeat has a wrong time.
            timestamps = [
                self.slices[-1].end,
                *(timestamp for timestamp in timestamps if timestamp <= self.slices[-1].end + DAY),
            ]
        stored = transaction.scan(quality.WATERMARKS).filter(pl.col(SOURCE) == key).collect()
        if max(timestamps) > max(stored["WATERMARK_TS"], default=0):
            row = pl.DataFrame({SOURCE: key, "WATERMARK_TS": max(timestamps)})
            request_transform(
                transaction,
                quality.WATERMARKS,
                transaction.replace(quality.WATERMARKS, stored, row),
            )

    def _check_registered(self) -> None:
        """Raises MartError if a member has been removed since this extraction began."""
        registered_keys = {source.key for source in list_sources(self.job.mart)}
        for member in self.site.members:
            if member.key not in registered_keys:
                raise MartError(f"Source {member.name} was removed during extraction. Run again.")

    def _read_slices(self, transaction: Transaction) -> pl.DataFrame:
        return transaction.scan(quality.SLICES).filter(pl.col(SOURCE) == self.site.key).collect()

    def _create_merge(self, transaction: Transaction) -> HaMerge:
        return HaMerge(
            transaction, [member.key for member in self.site.members], self.assigned_windows
        )

    def _get_lost_connections(self, member: Source) -> list[Window]:
        sessions = self.sessions[member.key]
        read_windows = (
            entry.window for entry in self.slices if entry.member == member.key and entry.feeds
        )
        connections = merge_windows([*(session.window for session in sessions), *read_windows])
        return connections[:-1] if any(session.is_live for session in sessions) else connections


def parse_data_sessions(raw: Mapping[str, pl.DataFrame]) -> list[Session]:
    """Parses `raw`, which holds the rows of the data-session tables by provider."""
    frames = [
        table.conform(
            validate_rows(rows, IDB_TABLES[table], get_plausible_window())[0]
        ).with_columns(provider=pl.lit(provider))
        for provider, rows in raw.items()
        if (table := gidb.DATA_SESSIONS[provider]) and not rows.is_empty()
    ]
    return parse_sessions(pl.concat(frames), get_watermark_bounds()) if frames else []


def check_backups(
    options: Options, member: Source, sessions: Sequence[Session], primaries: Mapping[str, str]
) -> list[Session]:
    """Returns `sessions` with each backup feed replaced by its primary, to count it once."""
    backup_feed = next((session.feed for session in sessions if session.feed in primaries), None)
    if backup_feed and options.get(quality.BACKUP_RAISES):
        backup, primary = (feed.partition("/")[2] for feed in (backup_feed, primaries[backup_feed]))
        raise SourceError(
            f"Source {member.name}: its data sessions give the server {backup} as a source of its"
            f" own, but that is the backup of {primary}."
            f" Set {quality.BACKUP_RAISES} to resume to read it."
        )
    return [
        session._replace(feed=primaries.get(session.feed, session.feed)) for session in sessions
    ]


def get_waiting_link_ids(mart: Mart, member: Source) -> pl.Series:
    """Returns the ids, in the IDB of `member`, of the links that an interaction is waiting for."""
    site = next(
        site for site in list_sites(mart) if member.key in (other.key for other in site.members)
    )
    index = [other.key for other in site.members].index(member.key)
    links = mart.lake.take_snapshot().scan(quality.WAITING).filter(pl.col(SOURCE) == site.key)
    ids = links.select(pl.col("ID") - index * MEMBER_STEP).collect().to_series()
    return ids.filter(ids.is_between(0, MEMBER_STEP))


def get_windows_to_reread(states: Control | Transaction, member: Source) -> list[Window]:
    """Returns the windows newly assigned to `member`, whose rows it may have skipped earlier."""
    return _read_windows(states, _REREAD_WINDOWS_STATE.format(member.key))


def _read_windows(
    states: Control | Transaction, key: StateKey[Sequence[Sequence[int]]]
) -> list[Window]:
    return [Window(*bounds) for bounds in states.get_state(key)]


def _keep_stored_ends(
    writer: IngestWriter, declared: IdbTable, change: Change, only_open: bool
) -> Change:
    """Keeps stored end times: a restored backup reopens ended rows, and ICON ends them wrongly."""
    table = declared.gidb
    assert table.end
    ends = change.removed.drop_nulls(table.end).join(change.written, table.key, suffix="_new")
    new_end = pl.col(f"{table.end}_new")
    is_later = (new_end > pl.col(table.end)) & pl.lit(not only_open)
    correct_rows = ends.filter(new_end.is_null() | is_later).select(table.schema.names())
    if correct_rows.is_empty():
        return change
    writer.store(table, correct_rows)
    return Change(change.removed, change.written.join(correct_rows, table.key, "anti"))
