"""Reads the changes of state, and of do-not-disturb, that happened within device logins.

A `channel` is one STG_AGENT_LOGIN row's stream of states, or with `dnd` its stream of
do-not-disturb, which counts as a further device that is either NotReady or absent.
"""

from collections.abc import Iterable

import polars as pl

from infomart_assets.model.core.agent_activity import G_DND_HISTORY, MULTIMEDIA_DND, VOICE_DND
from infomart_assets.model.core.fixed_rows import RESOURCE_STATES, VOICE
from infomart_assets.model.core.gidb import G_AGENT_STATE_HISTORY
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.fact_periods import START, UNTIL
from infomart_assets.transform.facts.common.wrap_ups import DEVICE_ID, MATCHES_DEVICE
from resources.lake import Snapshot
from resources.options import Options
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_bounding_window

LOGIN = [SOURCE, "LOGINSESSIONID"]
STATE_KEYS = {name: key for name, (key, _) in RESOURCE_STATES.items()}
LOGGED_ON, ABSENT = STATE_KEYS["LoggedOnOnly"], 0
TS = pl.col("ts")
_NO_ROWS = pl.DataFrame(
    schema={
        "channel": pl.UInt32,
        "ts": pl.Int64,
        SOURCE: pl.Int32,
        "ID": pl.Int64,
        "state": pl.Int32,
    }
)
MATCHES_CHANNEL = MATCHES_DEVICE & (pl.col("medium") == pl.col("MEDIUM")).fill_null(True)


def compute_medium(codes: Codes) -> pl.Expr:
    """The MEDIUM of a row with MEDIATYPE and GSYS_EXT_VCH1."""
    number = pl.col("MEDIATYPE")
    name = pl.when(number >= 1000, pl.col("GSYS_EXT_VCH1") != "").then("GSYS_EXT_VCH1")
    voice = pl.when(number.is_in(codes.media_voice)).then(codes.media_voice[0])
    return pl.coalesce(name, pl.coalesce(voice, number).cast(pl.String))


def decode_state_key(state_code: pl.Expr, codes: Codes) -> pl.Expr:
    """Maps `state_code` to a RESOURCE_STATE_KEY. Any unlisted code means LoggedOnOnly."""
    codes_by_state = {
        "NotReady": codes.agent_not_ready,
        "Ready": codes.agent_ready,
        "AfterCallWork": codes.agent_wrap_up,
        "Busy": codes.agent_busy,
    }
    keys = {code: STATE_KEYS[name] for name, numbers in codes_by_state.items() for code in numbers}
    return state_code.replace_strict(keys, default=LOGGED_ON, return_dtype=pl.Int32)


def build_channels(logins: pl.DataFrame, options: Options) -> pl.DataFrame:
    uses_dnd = (
        pl.when(MEDIA_TYPE_KEY=VOICE)
        .then(options.get(VOICE_DND))
        .otherwise(options.get(MULTIMEDIA_DND))
    )
    frames = [logins.with_columns(dnd=False), logins.filter(uses_dnd).with_columns(dnd=True)]
    return pl.concat(frames).with_row_index("channel")


def select_changes(rows: pl.LazyFrame, dnd: bool, codes: Codes) -> pl.LazyFrame:
    """Rows of the history of states, or with `dnd` of do-not-disturb, in one layout."""
    state = pl.col("STATE")
    switched = pl.when(state == 1).then(STATE_KEYS["NotReady"]).otherwise(ABSENT)
    return rows.drop_nulls("STATE").select(
        *LOGIN,
        "ID",
        device=DEVICE_ID,
        ts="ADDED_TS",
        dnd=dnd,
        medium=pl.lit(None, pl.String) if dnd else compute_medium(codes),
        state=switched if dnd else decode_state_key(state, codes),
        logs_off=False if dnd else state.is_in(codes.agent_logged_off),
    )


class StateHistoryReader:
    def __init__(self, snapshot: Snapshot, codes: Codes) -> None:
        self._snapshot = snapshot
        self._codes = codes

    def scan_changes(
        self, window: Window, since: int = 0, dnd: Iterable[bool] = (False, True)
    ) -> pl.LazyFrame:
        """`dnd` selects state rows (False), do-not-disturb rows (True) or both."""
        tables = ((G_DND_HISTORY if kind else G_AGENT_STATE_HISTORY, kind) for kind in dnd)
        return pl.concat(
            select_changes(self._snapshot.scan(table, window, since), kind, self._codes)
            for table, kind in tables
        )

    def read_channel_rows(
        self, channels: pl.DataFrame, window: Window, where: pl.Expr
    ) -> pl.DataFrame:
        """Returns the rows of `channels` in `window`. `where` may use their `low` and `high`."""
        if channels.is_empty():
            return _NO_ROWS
        columns = ("channel", *LOGIN, "dnd", "MEDIUM", "ENDPOINTID", "START_TS", "UNTIL_TS")
        return (
            self.scan_changes(window, dnd=channels["dnd"].unique())
            .join(channels.lazy().select(*columns, "low", "high"), [*LOGIN, "dnd"])
            .filter(MATCHES_CHANNEL, TS.is_between(START, UNTIL, closed="left"), where)
            .select(_NO_ROWS.columns)
            .collect()
        )

    def find_adjacent_rows(self, channels: pl.DataFrame, forward: bool) -> pl.DataFrame:
        """Returns each channel's first row after `high` if `forward`, else its last
        before `low`.
        """
        edge, where = ("high", pl.col("high") < TS) if forward else ("low", pl.col("low") > TS)
        row_frames, search_window, step = (
            [_NO_ROWS],
            get_bounding_window(channels[edge]),
            QUARTER_HOUR_SECONDS,
        )
        # The row is nearly always close, so the search widens only where it has to.
        while not channels.is_empty():
            start, end = search_window
            search_window = Window(start, end + step) if forward else Window(start - step, end)
            row_frames.append(self.read_channel_rows(channels, search_window, where))
            extends_further = search_window.end < UNTIL if forward else search_window.start > START
            channels = channels.filter(extends_further).join(row_frames[-1], "channel", "anti")
            boundary, step = search_window.end if forward else search_window.start, step * 8
            search_window = Window(boundary, boundary)
        nearest = pl.concat(row_frames).sort("ts", "ID")
        return nearest.unique("channel", keep="first" if forward else "last")
