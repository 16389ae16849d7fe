"""Which of the interval tables' measures are kept as To5, Half and Today, and under what names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from infomart_assets.model.ucce import measures as interval_measures
from infomart_assets.model.ucce.columns import GROUP_ID, TYPE_ID
from infomart_assets.model.ucce.measures import TimedMeasure, format_ratio, format_service_level
from infomart_assets.model.ucce.realtime_periods import HALF, SUFFIXES, TO_5, TODAY
from resources.table import Column, bigint

_PERIODS = {TO_5: "Last five minutes.", HALF: "This half-hour.", TODAY: "Since midnight."}
_LEVEL = "The share answered within the threshold, from 0 to 1, by ServiceLevelType."


@dataclass(frozen=True)
class RealTimeMeasures:
    key: str
    measures: Mapping[str, tuple[TimedMeasure, ...]]
    """By the name of the call segment frame that they are evaluated over."""
    ratios: Mapping[str, tuple[str, str]]
    """The description of each ratio, and its SQL over the sums."""
    name_overrides: Mapping[str, str]
    """Cisco's column names that differ from the measure's name plus the suffix."""
    suffixes: tuple[str, ...] = SUFFIXES

    @property
    def sums(self) -> list[TimedMeasure]:
        return [measure for group in self.measures.values() for measure in group]

    def get_column_name(self, measure: str, suffix: str) -> str:
        return self.name_overrides.get(measure + suffix, measure + suffix)

    def list_columns(self) -> list[Column]:
        base_columns = [bigint(measure.name, measure.description) for measure in self.sums]
        base_columns += [
            Column(name, "double precision", definition[0])
            for name, definition in self.ratios.items()
        ]
        return [
            replace(
                column,
                name=self.get_column_name(column.name, suffix),
                description=f"{column.description} {_PERIODS[suffix]}",
            )
            for column in base_columns
            for suffix in self.suffixes
        ]

    def select_measures(self, *names: str) -> RealTimeMeasures:
        """Returns the Half and Today columns of `names` and of the service level's inputs."""
        kept = {
            *names,
            *(
                measure.name
                for measure in self.sums
                if measure.name.startswith("ServiceLevelCalls")
            ),
        }
        return replace(
            self,
            measures={
                frame: _filter_by_name(group, kept) for frame, group in self.measures.items()
            },
            ratios={"ServiceLevel": self.ratios["ServiceLevel"]},
            suffixes=(HALF, TODAY),
        )


def _filter_by_name(
    measures: Iterable[TimedMeasure], names: Iterable[str]
) -> tuple[TimedMeasure, ...]:
    return tuple(measure for measure in measures if measure.name in names)


def _select_running(measures: Iterable[TimedMeasure]) -> tuple[TimedMeasure, ...]:
    """Cisco keeps buckets, peaks and requeries for whole intervals only."""
    return tuple(
        measure
        for measure in measures
        if not any(word in measure.name for word in ("Interval", "Max", "Requeried"))
    )


_HANDLING = (
    *("CallsAnswered", "AnswerWaitTime", "CallsHandled"),
    *("HandledCallsTime", "HandledCallsTalkTime"),
)
CALL_TYPES = RealTimeMeasures(
    TYPE_ID,
    {"call_types": _select_running(interval_measures.CALL_TYPE)},
    {
        "ServiceLevel": (_LEVEL, format_service_level(interval_measures.CALL_TYPE)),
        "AvgRouterDelayQ": (
            "RouterQueueWaitTime over RouterQueueCalls.",
            format_ratio("RouterQueueWaitTime", "RouterQueueCalls"),
        ),
    },
    {f"{name}{HALF}": f"{name}ToHalf" for name in ("CallsRouted", "ErrorCount", "ShortCalls")}
    | {"ShortCallsToday": "ShortCallToday"},
)
SKILL_GROUPS = RealTimeMeasures(
    GROUP_ID,
    {
        "skill_groups": _select_running(interval_measures.SKILL_GROUP),
        "agents": _filter_by_name(interval_measures.AGENT, _HANDLING),
    },
    {"ServiceLevel": (_LEVEL, format_service_level(interval_measures.SKILL_GROUP))},
    {
        f"ServiceLevelCallsDequeue{suffix}": f"ServiceLevelCallsDequeued{suffix}"
        for suffix in SUFFIXES
    },
)

PUSHED_CALL_TYPES = CALL_TYPES.select_measures(
    *("CallsOffered", "CallsAnswered", "AnswerWaitTime", "CallsHandled", "HandleTime"),
    *("TotalCallsAband", "ServiceLevelAband"),
)
PUSHED_SKILL_GROUPS = SKILL_GROUPS.select_measures(
    *("RouterCallsOffered", "RouterCallsAbandQ", "RouterCallsAbandToAgent", *_HANDLING[:4])
)
