"""The stages that rebuild agents' logins, states and reasons."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import agent_activity as model
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.runtime import fact_periods
from infomart_assets.runtime.fact_periods import (
    ACTIVE,
    AGENT_MEDIA_KEY,
    HIGH,
    LOW,
    START,
    UNTIL,
    get_bounding_ranges,
)
from infomart_assets.runtime.validation import get_watermark_bounds
from infomart_assets.runtime.watermarks import read_watermarks
from infomart_assets.transform.dimensions import date_time
from infomart_assets.transform.facts.agents import (
    history,
    logins,
    on_interactions,
    reasons,
    sessions,
    states,
)
from infomart_assets.transform.facts.agents.history import (
    LOGIN,
    MATCHES_CHANNEL,
    TS,
    StateHistoryReader,
)
from resources.state import StateKey
from resources.transaction import Change, Transaction
from resources.windows import ALL_TIME, Window, get_bounding_window

_HIGH_WATERMARK_STATE = StateKey[int]("newest-agent-state", 0)
"""State rows after this timestamp are all pending, so their time range is built later."""
_WATERMARKS_STATE = StateKey[list[list[int]] | None]("open-logins-counted-to", None)
_COUNTED_END = UNTIL - ACTIVE


def extend_open_logins(mart: Mart, transaction: Transaction, _: Window, __: int) -> None:
    """Counts open logins up to their source's watermark, if that has moved."""
    if _list_watermarks(transaction) != transaction.get_state(_WATERMARKS_STATE):
        rebuild_window(mart, transaction, Window(ALL_TIME.end, ALL_TIME.end), since=1)


def _list_watermarks(transaction: Transaction) -> list[list[int]]:
    return [list(pair) for pair in sorted(read_watermarks(transaction).items())]


def rebuild_window(mart: Mart, transaction: Transaction, window: Window, since: int) -> None:
    if not (
        transaction.list_files(gidb.G_LOGIN_SESSION)
        or transaction.list_files(model.STG_AGENT_LOGIN)
    ):
        return
    options, codes = mart.options, Codes.from_options(mart.options)
    reader = StateHistoryReader(transaction, codes)
    horizon = get_watermark_bounds().end
    changed_rows = reader.scan_changes(window, since).filter(horizon > TS).collect()
    high_watermark = transaction.get_state(_HIGH_WATERMARK_STATE)
    if (newest := get_bounding_window(changed_rows["ts"]).end - 1) > high_watermark:
        transaction.set_state(_HIGH_WATERMARK_STATE, high_watermark := newest)
    transaction.set_state(_WATERMARKS_STATE, _list_watermarks(transaction))
    login_change = logins.update_logins(
        transaction, options, window, since, changed_rows, high_watermark, horizon
    )

    active_logins = logins.read_overlapping(transaction, window)
    forced_logins = active_logins.clear() if since else active_logins
    changes, parts = {}, []
    login_ranges = get_bounding_ranges(
        *(
            frame.select(*AGENT_MEDIA_KEY, low=START, high=UNTIL)
            for frame in (*login_change, forced_logins)
        )
    )
    if not login_ranges.is_empty():
        change = changes[model.SM_RES_SESSION_FACT] = sessions.rebuild_sessions(
            transaction, login_ranges
        )
        parts.append(
            fact_periods.get_changed_ranges(model.SM_RES_SESSION_FACT, change).filter(
                ~pl.col("is_new")
            )
        )
    reason_intervals = reasons.build_reason_intervals(
        transaction.scan(gidb.G_AGENT_STATE_RC, window, since), active_logins, codes
    )
    unfinished = pl.concat(
        [
            _find_changed_channels(
                changed_rows, history.build_channels(active_logins, options), window
            ),
            history.build_channels(
                _find_new_logins(login_change, forced_logins, window, high_watermark), options
            ),
        ],
        how="diagonal_relaxed",
    )
    ranges = get_bounding_ranges(
        *parts,
        reason_intervals.with_columns(HIGH.fill_null(LOW)),
        fact_periods.get_changed_ranges(model.STG_AGENT_LOGIN, login_change).filter(
            ~pl.col("is_new")
        ),
        _extend_to_next_row(reader, unfinished),
    )
    if not ranges.is_empty():
        change, old, new = states.rebuild_states(transaction, options, ranges)
        changes[model.SM_RES_STATE_FACT] = change
        changes[model.SM_RES_STATE_REASON_FACT] = reasons.rebuild_reasons(
            transaction, codes, old, new
        )
        on_interactions.enqueue_outdated_facts(transaction, ranges, change)
        on_interactions.enqueue_ended_wrap_ups(transaction, login_change.written, change.written)
    for table, change in changes.items():
        if windows := fact_periods.get_change_windows(table, change):
            date_time.extend_calendars(mart, transaction, *windows)


def _find_changed_channels(
    rows: pl.DataFrame, channels: pl.DataFrame, window: Window
) -> pl.DataFrame:
    """Returns the channels with changed `rows`, from the first such row to `window.end`."""
    streams = rows.group_by(*LOGIN, "dnd", "device", "medium").agg(first=TS.min(), last=TS.max())
    return (
        channels.join(streams, [*LOGIN, "dnd"])
        .filter(MATCHES_CHANNEL, pl.col("first") < UNTIL, pl.col("last") >= START)
        .with_columns(low=pl.max_horizontal("first", START), high=window.end - 1)
    )


def _find_new_logins(
    change: Change, forced_logins: pl.DataFrame, window: Window, high_watermark: int
) -> pl.DataFrame:
    """Returns the logins to build regardless of state rows: new ones, and `forced_logins`."""
    new = change.written.join(change.removed, model.STG_AGENT_LOGIN.key, "anti")
    return pl.concat(
        [
            new.with_columns(low=START, high=START.clip(max(high_watermark, window.end - 1))),
            forced_logins.with_columns(
                low=START.clip(window.start), high=pl.lit(window.end - 1, pl.Int64)
            ),
        ]
    ).filter(START < UNTIL)


def _extend_to_next_row(reader: StateHistoryReader, channels: pl.DataFrame) -> pl.DataFrame:
    """Extends each `high` to the channel's next row or its end, which is when its state ends."""
    channels = channels.drop("channel").with_row_index("channel")
    following = reader.find_adjacent_rows(channels.filter(HIGH < _COUNTED_END), forward=True)
    return channels.join(following.select("channel", "ts"), "channel", "left").with_columns(
        high=TS.fill_null(_COUNTED_END)
    )
