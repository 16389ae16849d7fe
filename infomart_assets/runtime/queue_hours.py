"""Finds whether queues are open, from the opening hours of their groups and of the centre."""

from dataclasses import dataclass

import polars as pl

from infomart_assets.model.core.configured_dimensions import DEVICE_GROUP
from infomart_assets.model.core.dimensions import GROUP, NO_VALUE, RESOURCE_GROUP_COMBINATION
from infomart_assets.model.core.opening_hours import (
    OpeningHours,
    list_group_sections,
    list_open_windows,
)
from infomart_assets.runtime.group_combinations import (
    COMBINATION_KEY,
    read_combinations,
    with_combination,
)
from resources.lake import Snapshot
from resources.options import Options
from resources.windows import Window

_FACT_COMBINATION = pl.col("RESOURCE_GROUP_COMBINATION_KEY")


@dataclass(frozen=True, eq=False)
class QueueHours:
    """A queue is open when any of its groups with hours is. Without one, it follows the centre."""

    snapshot: Snapshot
    centre: OpeningHours
    groups: list[tuple[OpeningHours, list[int]]]
    """Each queue group's hours, with the keys of the group combinations that contain it."""

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, options: Options) -> QueueHours:
        # A queue keeps the hours of a group that is outside the user's scope.
        snapshot = snapshot.unfiltered
        combinations = (
            snapshot.scan(GROUP)
            .filter(GROUP_CFG_TYPE_ID=DEVICE_GROUP)
            .join(snapshot.scan(RESOURCE_GROUP_COMBINATION), "GROUP_KEY")
        )
        lowercase_name = pl.col("GROUP_NAME").str.to_lowercase()
        groups = [
            (
                OpeningHours.from_options(options, section),
                combinations.filter(lowercase_name == name.lower())
                .collect()[COMBINATION_KEY]
                .to_list(),
            )
            for name, section in list_group_sections(options).items()
        ]
        return cls(snapshot, OpeningHours.from_options(options), groups)

    @property
    def schedules(self) -> list[OpeningHours]:
        return [self.centre, *(hours for hours, _ in self.groups)]

    def is_open(self, timestamps: pl.Expr, combination_keys: pl.Expr | None = None) -> pl.Expr:
        """For facts and aggregates, which have their queue's group combination key.

        Without `combination_keys`, tests the hours of the centre.
        """
        if combination_keys is None or not self.groups:
            return self.centre.is_open(timestamps)
        grouped_keys = [key for _, keys in self.groups for key in keys]
        group_tests = (
            combination_keys.is_in(keys) & hours.is_open(timestamps) for hours, keys in self.groups
        )
        return (
            pl.when(combination_keys.is_in(grouped_keys))
            .then(pl.any_horizontal(group_tests))
            .otherwise(self.centre.is_open(timestamps))
        )

    def with_open_flag(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds `is_open`: whether each row's queue RESOURCE_KEY is open at its START_TS."""
        keyed_rows = with_combination(rows, read_combinations(self.snapshot))
        return rows.hstack(
            keyed_rows.select(is_open=self.is_open(pl.col("START_TS"), _FACT_COMBINATION))
        )

    def list_open_windows(self, queue_keys: pl.Series, window: Window) -> list[Window]:
        """Returns the open parts of `window` under any hours that these queues have in it."""
        timeline = read_combinations(self.snapshot)
        queues = pl.DataFrame({"RESOURCE_KEY": queue_keys})
        first_rows = queues.with_columns(START_TS=pl.lit(window.start, pl.Int64))
        changes = timeline.join(queues, "RESOURCE_KEY").filter(window.contains_time("START_TS"))
        rows = with_combination(pl.concat([first_rows, changes[first_rows.columns]]), timeline)
        used_keys = set(rows.select(_FACT_COMBINATION).to_series()) or {NO_VALUE}
        schedules = [hours for hours, keys in self.groups if not used_keys.isdisjoint(keys)]
        if used_keys.difference(*(keys for _, keys in self.groups)):
            schedules.append(self.centre)
        return list_open_windows(schedules, window)
