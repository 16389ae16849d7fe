"""An index from each quarter-hour's facts to the time range that they affect.

Facts are stored by their start time, but count in every interval that they overlap. The index maps
changed quarter-hours to the intervals to restate, and a range of intervals to the facts to read.
"""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from infomart_assets.aggregate.ucce import resource_facts
from infomart_assets.aggregate.ucce.outbound import MAX_CALL_SECONDS
from infomart_assets.model.core.facts import (
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
    OPEN_END_TS,
    START_KEY,
)
from infomart_assets.model.core.outbound import CONTACT_ATTEMPT_FACT
from infomart_assets.model.ucce.dependencies import STATE_COLUMNS, STG_INTERVAL_REACH
from resources.lake import Snapshot
from resources.lookup import is_in_pruned
from resources.table import UPDATE_AUDIT_KEY, Table
from resources.transaction import Transaction
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_bounding_window, merge_windows

_FROM, _UNTIL, _PART = pl.col("FROM_TS"), pl.col("UNTIL_TS"), pl.col("PART")
_IS_CALL_ENTRY = pl.col("TABLE_NAME").is_in(
    (INTERACTION_RESOURCE_FACT.name, MEDIATION_SEGMENT_FACT.name)
)


class _Extent(NamedTuple):
    """Expressions for a fact's index PART, and the first and last timestamps that it affects."""

    part: pl.Expr
    first: pl.Expr
    last: pl.Expr

    def overlaps(self, window: Window) -> pl.Expr:
        return (self.first < window.end) & (self.last >= window.start)


_START, _END, _SLOT = pl.col("START_TS"), pl.col("END_TS"), pl.col(START_KEY)
_RESOURCE_SLOT, _NO_PART = pl.col("IXN_RESOURCE_SDT_KEY"), pl.lit(0, pl.Int64)
_EXTENTS = {
    INTERACTION_RESOURCE_FACT: _Extent(
        _SLOT, pl.min_horizontal(_SLOT, "MEDIATION_START_DATE_TIME_KEY"), _END
    ),
    MEDIATION_SEGMENT_FACT: _Extent(
        _RESOURCE_SLOT,
        pl.min_horizontal(_START, _RESOURCE_SLOT),
        pl.max_horizontal(_END, _RESOURCE_SLOT),
    ),
    CONTACT_ATTEMPT_FACT: _Extent(_NO_PART, _START, _END + MAX_CALL_SECONDS),
}
_RESOURCE_IDS = {
    INTERACTION_RESOURCE_FACT: pl.col("INTERACTION_RESOURCE_ID"),
    MEDIATION_SEGMENT_FACT: pl.col("IXN_RESOURCE_ID"),
}


def _build_entries(table: Table, facts: pl.LazyFrame) -> pl.LazyFrame:
    version = pl.col(UPDATE_AUDIT_KEY)
    if table in _RESOURCE_IDS:
        return _group_entries(
            table, _add_versions(table, facts), _EXTENTS[table], pl.col("VERSION")
        )
    if table in _EXTENTS:
        return _group_entries(table, facts, _EXTENTS[table], version)
    # A long state has a separate entry, so that extending it restates only the added time.
    last, is_long = (
        _START + pl.col("TOTAL_DURATION"),
        pl.col("TOTAL_DURATION") > QUARTER_HOUR_SECONDS,
    )
    digest = pl.struct(_START, *STATE_COLUMNS[table]).hash().reinterpret(signed=True)
    return pl.concat(
        [
            _group_entries(table, facts.filter(~is_long), _Extent(_NO_PART, _START, last), version),
            _group_entries(
                table, facts.filter(is_long), _Extent(digest, _START, last), version * 0
            ),
        ]
    )


def _add_versions(table: Table, facts: pl.LazyFrame) -> pl.LazyFrame:
    """Adds VERSION.

    It ignores an open fact's durations, which count in no interval until it ends.
    """
    open_facts = facts.filter(_END >= OPEN_END_TS).collect()
    digest = open_facts.select(
        name for name in table.data_columns if "_DURATION" not in name
    ).hash_rows()
    if table is INTERACTION_RESOURCE_FACT:
        timestamps = (
            resource_facts.build_resource_rows(open_facts.lazy())
            .select(pl.col("^.*_at$"))
            .collect()
        )
        digest ^= timestamps.hash_rows()
    return pl.concat(
        [
            facts.filter(_END < OPEN_END_TS).with_columns(VERSION=UPDATE_AUDIT_KEY),
            open_facts.lazy().with_columns(VERSION=(digest // 2**24).cast(pl.Int64)),
        ]
    )


def _group_entries(
    table: Table, facts: pl.LazyFrame, extent: _Extent, version: pl.Expr
) -> pl.LazyFrame:
    part, first, last = extent
    return (
        facts.select(START_KEY, PART=part, FROM_TS=first, UNTIL_TS=last, VERSION=version)
        .group_by(START_KEY, "PART")
        .agg(_FROM.min(), _UNTIL.max(), pl.sum("VERSION"), FACTS=pl.len())
        .with_columns(TABLE_NAME=pl.lit(table.name))
    )


def update_index(
    transaction: Transaction, changed: dict[Table, list[Window]]
) -> tuple[list[Window], list[Window]]:
    """Updates the index. Returns the windows with changed calls, and those with other changes."""
    old, new = [], []
    for table, windows in changed.items():
        slots = (
            Window(
                start // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS,
                -(-end // QUARTER_HOUR_SECONDS) * QUARTER_HOUR_SECONDS,
            )
            for start, end in windows
        )
        for window in merge_windows(slots):
            entries = transaction.scan_overlapping(STG_INTERVAL_REACH, window)
            old.append(entries.filter(window.contains_time(START_KEY), TABLE_NAME=table.name))
            new.append(_build_entries(table, transaction.scan(table, window)))
    if not new:
        return [], []
    change = transaction.replace(
        STG_INTERVAL_REACH, *pl.collect_all([pl.concat(old), pl.concat(new)])
    )
    rows = change.concat_versions(*STG_INTERVAL_REACH.schema)
    calls = rows.filter(_IS_CALL_ENTRY)
    # A mediation segment counts until its call's handling ends, and affects the call's other
    # segments.
    calls = pl.concat([calls, _read_call_entries(transaction, calls["PART"])])
    has_grown = (pl.len() == 2) & (pl.max("VERSION") == 0) & (pl.col("FACTS").n_unique() == 1)
    others = (
        rows.filter(~_IS_CALL_ENTRY)
        .group_by(STG_INTERVAL_REACH.key)
        .agg(
            pl.when(has_grown).then(_UNTIL.min()).otherwise(_FROM.min()).alias("FROM_TS"),
            _UNTIL.max(),
        )
    )
    return _merge_entry_windows(calls), _merge_entry_windows(others)


def _merge_entry_windows(entries: pl.DataFrame) -> list[Window]:
    joined = entries.group_by(_FROM // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS).agg(
        _UNTIL.max() + 1
    )
    return merge_windows(Window(*row) for row in joined.rows())


def _read_call_entries(snapshot: Snapshot, slots: pl.Series) -> pl.DataFrame:
    """Returns the entries for the resource facts in `slots`, and for their mediation segments."""
    candidates = snapshot.scan_overlapping(
        STG_INTERVAL_REACH, get_bounding_window(slots).expand_by(QUARTER_HOUR_SECONDS)
    )
    return candidates.filter(_IS_CALL_ENTRY, _PART.is_in(slots.unique().implode())).collect()


def scan_input_facts(snapshot: Snapshot, window: Window) -> dict[Table, pl.LazyFrame]:
    """Returns a superset of the rows of INPUTS that affect `window`."""
    entries = snapshot.scan_overlapping(STG_INTERVAL_REACH, window).collect()
    entries = pl.concat(
        [entries, _read_call_entries(snapshot, entries.filter(_IS_CALL_ENTRY)["PART"])]
    )
    facts = {
        table: _scan_quarter_hours(
            snapshot, table, entries.filter(TABLE_NAME=table.name)[START_KEY].unique()
        )
        for table in _EXTENTS
    }
    # One e-mail that lasts for days selects its whole quarter-hour, most of which is not needed.
    overlapping = (
        facts[table].filter(_EXTENTS[table].overlaps(window)).select(attempt=fact_id)
        for table, fact_id in _RESOURCE_IDS.items()
    )
    ids = pl.concat(overlapping).collect().to_series()
    return (
        facts
        | {
            table: facts[table].filter(is_in_pruned(key, ids))
            for table, key in _RESOURCE_IDS.items()
        }
        | {table: snapshot.scan_overlapping(table, window) for table in STATE_COLUMNS}
    )


def _scan_quarter_hours(snapshot: Snapshot, table: Table, slots: Iterable[int]) -> pl.LazyFrame:
    """Scans the facts that began in `slots`, in one pass over the files that contain them."""
    slots = sorted(slots)
    if not slots:
        return table.create_empty().lazy()
    windows = merge_windows(Window(slot, slot + QUARTER_HOUR_SECONDS) for slot in slots)
    files = snapshot.list_files(table, Window(slots[0], windows[-1].end))
    candidates = (file for file in files if any(map(file.start_window.overlaps, windows)))
    return snapshot.lake.read(table, candidates).filter(pl.col(START_KEY).is_in(slots))


def get_last_call_end(snapshot: Snapshot, timestamp: int) -> int:
    """Returns the latest end of the calls that began before `timestamp`, and at least
    `timestamp`.
    """
    entries = snapshot.scan_overlapping(STG_INTERVAL_REACH, Window(timestamp - 1, timestamp))
    ends = entries.filter(_IS_CALL_ENTRY, _UNTIL < OPEN_END_TS).select(_UNTIL).collect().to_series()
    return max(timestamp, get_bounding_window(ends).end)
