"""Intervals aligned to the local clock, and the splitting of time spans at their boundaries."""

from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from resources.windows import Window, get_days_window

HALF_HOUR = 1800


class Intervals(NamedTuple):
    seconds: int
    zone: ZoneInfo

    def get_start(self, timestamp: int) -> int:
        # DST shifts are multiples of 30 minutes, but some zones are offset by a further 15.
        offset = datetime(2020, 1, 1, tzinfo=self.zone).utcoffset()
        return timestamp - (timestamp + (offset.seconds if offset else 0)) % self.seconds

    def align_to_periods(self, window: Window) -> Window:
        return Window(self.get_start(window.start), self.get_start(window.end - 1) + self.seconds)

    def get_day_end(self, timestamp: int) -> int:
        day = datetime.fromtimestamp(timestamp, self.zone).date()
        return get_days_window(day, day, self.zone).end

    def to_local_time(self, timestamp: pl.Expr) -> pl.Expr:
        in_zone = pl.from_epoch(timestamp).dt.replace_time_zone("UTC")
        return in_zone.dt.convert_time_zone(self.zone.key).dt.replace_time_zone(None)

    def build_time_columns(self, starts: pl.Series) -> pl.DataFrame:
        """Returns Cisco's time columns for each distinct DATE_TIME_KEY in `starts`."""
        start = pl.col(PERIOD_KEY)
        local = self.to_local_time(start)
        return (
            starts.unique()
            .to_frame()
            .with_columns(
                DateTime=local,
                TimeZone=((start - local.dt.epoch("s")) // 60).cast(pl.Int32),
                ReportingInterval=self.seconds // 60,
            )
        )


def split_spans(spans: pl.DataFrame, window: Window, step: int) -> pl.DataFrame:
    """Splits `spans` every `step` seconds of `window`, setting each piece's `start` and `end`."""
    start, end, piece = pl.col("start"), pl.col("end"), pl.col("piece")
    spans = spans.with_columns(pl.col("start", "end").clip(*window)).filter(start < end)
    first, last = ((second - window.start) // step for second in (start, end - 1))
    boundary = window.start + piece * step
    crossing = spans.filter(first < last).with_columns(piece=pl.int_ranges(first, last + 1))
    pieces = crossing.explode("piece").with_columns(
        start.clip(boundary), end.clip(None, boundary + step)
    )
    return pl.concat([spans.filter(first == last), pieces.drop("piece")])
