"""Computes skill-group membership periods, and the gaps in them within an interval."""

import polars as pl

from infomart_assets.aggregate.ucce.mapping import MEMBERS, Mapping
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core.expressions import is_run_end, is_run_start
from infomart_assets.model.core.facts import INTERACTION_RESOURCE_FACT
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, MEDIUM_ID
from infomart_assets.model.ucce.name_tables import SKILL_GROUP_MEMBER
from infomart_assets.model.ucce.periods import Intervals
from infomart_assets.runtime.fact_periods import with_runs
from resources.lake import Snapshot
from resources.windows import Window, get_days_window

MEMBER_KEY = [AGENT_ID, MEDIUM_ID, GROUP_ID]
_START, _END = pl.col("START_TS"), pl.col("END_TS")


def build_periods(
    snapshot: Snapshot, mapping: Mapping, intervals: Intervals, window: Window
) -> pl.DataFrame:
    """Returns the configured membership periods, and those inferred from calls outside them.

    An inferred period lasts from the start of the call's interval to the end of that day.
    """
    days = window.list_local_days(intervals.zone)
    since_midnight = Window(get_days_window(days[0], days[0], intervals.zone).start, window.end)
    midnights = pl.Series([get_days_window(day, day, intervals.zone).end for day in days])
    listed = snapshot.scan(SKILL_GROUP_MEMBER).select(MEMBERS.names())
    configured = listed.filter(_START < window.end, _END >= since_midnight.start).collect()
    offers = (
        snapshot.scan(INTERACTION_RESOURCE_FACT, since_midnight)
        .select(
            pl.col("RESOURCE_KEY").alias(AGENT_ID),
            pl.col("MEDIA_TYPE_KEY").alias(MEDIUM_ID),
            mapping.get_skill_group(
                pl.col("MEDIATION_RESOURCE_KEY"), pl.col("LAST_RP_RESOURCE_KEY")
            ).alias(GROUP_ID),
            offered=_START,
        )
        .collect()
    )
    # A period that spans all of `days` covers any inferred period, so it is left out of the join.
    partial = configured.filter((_START > since_midnight.start) | (_END < midnights[-1]))
    within = offers.join(partial, MEMBER_KEY).filter(pl.col("offered").is_between(_START, _END))
    if len(within):
        offers = offers.join(within, [*MEMBER_KEY, "offered"], "anti")
    midnight = midnights.gather(midnights.search_sorted(offers["offered"], "right"))
    inferred = offers.with_columns(END_TS=midnight).group_by(*MEMBER_KEY, "END_TS").min()
    interval_start = pl.col("offered") - (pl.col("offered") - window.start) % intervals.seconds
    combined = pl.concat(
        [configured, inferred.with_columns(START_TS=interval_start).select(configured.columns)]
    )
    runs = with_runs(combined.rename({"END_TS": "UNTIL_TS"}), MEMBER_KEY).group_by(
        "run", maintain_order=True
    )
    return runs.agg(pl.first(*MEMBER_KEY, "START_TS"), END_TS=pl.max("UNTIL_TS")).drop("run")


def find_membership_gaps(members: pl.DataFrame, window: Window, step: int) -> pl.DataFrame:
    """Returns gaps from `left` to `back`, in the intervals in which a period begins or ends."""
    first, last = (ts - (ts - window.start) % step for ts in (_START, _END))
    previous_end = pl.when(~is_run_start(*MEMBER_KEY)).then(_END.shift(1))
    next_start = pl.when(~is_run_end(*MEMBER_KEY)).then(_START.shift(-1))
    # A gap that lies inside one interval is returned once, after the earlier period.
    before = members.select(
        *MEMBER_KEY, left=pl.when((previous_end <= first).fill_null(True)).then(first), back=_START
    )
    after = members.select(
        *MEMBER_KEY,
        left=pl.when(_END > last).then(_END),
        back=pl.min_horizontal(next_start, last + step),
    )
    left = pl.col("left")
    gaps = pl.concat([before, after]).filter(window.contains_time("left"), left < pl.col("back"))
    return gaps.with_columns((left - (left - window.start) % step).alias(PERIOD_KEY))
