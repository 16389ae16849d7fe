"""The talk intervals of a queue log that determine its agents' current states."""

import polars as pl

from infomart_assets.extract.files.formats.asterisk.events import CONNECTS
from infomart_assets.serving.realtime.feeds.feed import is_open

_SCHEMA = pl.Schema(
    {"CALLID": pl.String, "AGENT": pl.String, "EVENT_TS": pl.Int64, "TALK": pl.Int64}
)
_END, _TALK = pl.col("EVENT_TS"), pl.col("TALK")
_IS_LAST = _END.max().over("AGENT") == _END
_RETENTION_SECONDS = 3600


class TalkIntervals:
    """Always retains each agent's last interval, as evidence that the login is active."""

    def __init__(self) -> None:
        self.rows = _SCHEMA.to_frame()
        """One row per interval, in the form of the log line that ends it."""

    def add_history(self, lines: pl.DataFrame) -> None:
        """Adds each agent's last interval from `lines`, which precede the live calls."""
        endings = lines.select(_SCHEMA.names()).drop_nulls().cast(_SCHEMA)
        self.rows = pl.concat([self.rows, endings.filter(_IS_LAST)])

    def replace(self, ids: pl.Series, queue_entries: pl.DataFrame, now: int) -> pl.Series:
        """Replaces the intervals of calls `ids` from `queue_entries`.

        Returns the affected agents.
        """
        answered = pl.col("entered") + pl.col("wait")
        talks = queue_entries.filter(outcome=CONNECTS).drop_nulls(["AGENT", "talk"])
        talks = talks.select("CALLID", "AGENT", EVENT_TS=answered + pl.col("talk"), TALK="talk")
        is_replaced = pl.col("CALLID").is_in(ids.implode())
        talkers = pl.concat([self.rows.filter(is_replaced), talks])["AGENT"]
        # An end may never be logged. An agent who answers another call has left this one.
        began, agent = _END - _TALK, pl.col("AGENT")
        is_left = is_open("EVENT_TS", now) & (agent == agent.shift(-1))
        end = pl.when(is_left).then(began.shift(-1)).otherwise(_END)
        self.rows = (
            pl.concat([self.rows.filter(~is_replaced), talks])
            .lazy()
            .sort(agent, began, _END)
            .with_columns(EVENT_TS=end, TALK=end - began)
            .filter((_END >= now - _RETENTION_SECONDS) | _IS_LAST)
            .collect()
        )
        return talkers
