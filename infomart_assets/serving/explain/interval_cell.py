"""One value of an interval table, and the rows that each of the table's measures counts."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.ucce import measures, tables
from infomart_assets.model.ucce import options as ucce
from infomart_assets.model.ucce.columns import CARRY_OVER, LOGGED_ON, LONGEST_QUEUE, STATE_TIMES
from infomart_assets.model.ucce.measures import TimedMeasure, rename_measures
from infomart_assets.model.ucce.outbound_measures import AGENT_TIMES, ATTEMPTED, RESULTS
from infomart_assets.model.ucce.periods import HALF_HOUR
from infomart_assets.serving.explain.interval_rows import ChunkRows
from infomart_assets.serving.explain.names import KeyNames
from resources.errors import MartError
from resources.options import format_suggestion
from resources.table import Table
from resources.windows import Window

INTERVAL_TABLES = {
    name: table
    for table in (*tables.INBOUND, *tables.OUTBOUND)
    for name in (table.name, table.name.removeprefix("t_"))
} | dict.fromkeys(
    ("Call_Type_Skill_Group_Interval", "t_Call_Type_Skill_Group_Interval"),
    tables.CALL_TYPE_SG_INTERVAL,
)


class Part(NamedTuple):
    """Some measures of a table, under its column names, with the rows that they count."""

    description: str
    get_rows: Callable[[ChunkRows], pl.DataFrame]
    measures: Sequence[TimedMeasure]


@dataclass(frozen=True)
class IntervalCell:
    """A measure rolled up over the rows that are in `windows` and match `keys`."""

    table: Table
    part: Part
    measure: TimedMeasure
    windows: list[Window]
    """Sorted and disjoint."""
    keys: Mapping[str, list[int]]
    key_names: Mapping[str, KeyNames]

    @property
    def window(self) -> Window:
        return Window(self.windows[0].start, self.windows[-1].end)


def _list_call_parts(
    frame: str,
    description: str,
    declared: Sequence[TimedMeasure],
    peak: TimedMeasure = LONGEST_QUEUE,
) -> list[Part]:
    get_segments = attrgetter(f"segments.{frame}")
    return [
        Part(description, get_segments, declared),
        Part(
            f"{description}, once for each interval boundary that it crosses",
            lambda chunk: chunk.build_carry_over(get_segments(chunk)),
            CARRY_OVER,
        ),
        Part(
            "each time at which a call began to wait, and each interval's start",
            lambda chunk: chunk.compute_queue_lengths(get_segments(chunk)),
            [peak],
        ),
    ]


def _list_member_parts(**names: str) -> list[Part]:
    busy_other = TimedMeasure(
        tables.BUSY_OTHER.name,
        tables.BUSY_OTHER.description,
        "NOT is_for_group AND state NOT IN ('Avail', 'NotReady')",
        LOGGED_ON.value,
        at=LOGGED_ON.at,
    )
    return [
        Part(
            "each call at an agent",
            attrgetter("segments.agents"),
            rename_measures(measures.AGENT, **names),
        ),
        Part(
            "each state of an agent, once for each of the agent's skill groups",
            attrgetter("member_states"),
            [busy_other, *(measure for measure in _STATE_TIMES if measure.name in _SHARED_TIMES)],
        ),
        Part(
            _STATE_ROWS,
            attrgetter("agent_states"),
            [measure for measure in _STATE_TIMES if measure.name not in _SHARED_TIMES],
        ),
    ]


def _list_outbound_parts(table: Table) -> list[Part]:
    suffix = tables.HALF if table.name.endswith("Half_Hour") else ""

    def add_suffix(declared: Iterable[TimedMeasure]) -> list[TimedMeasure]:
        return [replace(measure, name=measure.name + suffix) for measure in declared]

    attempts = (ATTEMPTED, replace(ATTEMPTED, name="ContactsDialed"), *RESULTS)
    return [
        Part("each contact attempt", attrgetter("contacts"), add_suffix(attempts)),
        Part("each dialler's call at an agent", attrgetter("handling"), add_suffix(AGENT_TIMES)),
    ]


_STATE_TIMES = (LOGGED_ON, *STATE_TIMES)
_SHARED_TIMES = ("LoggedOnTime", "AvailTime", "NotReadyTime")
_STATE_ROWS, _QUEUE_ROWS = "each state of an agent", "each call's time in a skill group"
_PARTS = {
    tables.CALL_TYPE_INTERVAL: _list_call_parts(
        "call_types", "each call's time in a call type", measures.CALL_TYPE
    ),
    tables.CALL_TYPE_SG_INTERVAL: _list_call_parts(
        "pairs", "each call's time in a call type and skill group", measures.PAIR
    ),
    tables.SKILL_GROUP_INTERVAL: [
        *_list_call_parts(
            "skill_groups", _QUEUE_ROWS, measures.SKILL_GROUP, tables.LONGEST_GROUP_QUEUE
        ),
        *_list_member_parts(**tables.GROUP_NAME_OVERRIDES),
    ],
    tables.ROUTER_QUEUE_INTERVAL: _list_call_parts(
        "skill_groups", _QUEUE_ROWS, measures.PRECISION_QUEUE
    ),
    tables.AGENT_SKILL_GROUP_INTERVAL: _list_member_parts(),
    tables.AGENT_INTERVAL: [Part(_STATE_ROWS, attrgetter("agent_states"), _STATE_TIMES)],
    **{table: _list_outbound_parts(table) for table in tables.OUTBOUND},
}


def find_interval_table(name: str) -> Table | None:
    tables_by_name = {spelling.upper(): table for spelling, table in INTERVAL_TABLES.items()}
    return tables_by_name.get(name.upper().removeprefix("CISCO."))


def get_interval_seconds(mart: Mart, table: Table) -> int:
    return HALF_HOUR if table in tables.OUTBOUND else mart.options.get(ucce.INTERVAL)


def get_measure_parts(table: Table) -> dict[TimedMeasure, Part]:
    """Returns the part of each measure that `table` stores."""
    return {
        measure: part
        for part in _PARTS[table]
        for measure in part.measures
        if measure.name in table.schema
    }


def find_interval_measure(table: Table, name: str) -> TimedMeasure:
    stored = {measure.name.upper(): measure for measure in get_measure_parts(table)}
    if name.upper() in stored:
        return stored[name.upper()]
    label = table.name.removeprefix("t_")
    for column in (column for column in table.computed if column.name.upper() == name.upper()):
        if column.sql.upper() in stored:
            return stored[column.sql.upper()]
        if inputs := [word for word in re.findall(r"\w+", column.sql) if word.upper() in stored]:
            raise MartError(
                f"{label}.{column.name} is computed from {', '.join(dict.fromkeys(inputs))}."
                " Name one of those."
            )
        raise MartError(f"{label}.{column.name} counts no rows: it is {column.sql}.")
    hint = format_suggestion(name, (measure.name for measure in stored.values()))
    raise MartError(f"{label} has no measure {name}.{hint}")
