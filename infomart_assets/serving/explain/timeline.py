"""The timeline of one interaction: which resource handled it, and when."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import dimensions
from infomart_assets.model.core.agent_activity import IXN_RESOURCE_STATE_FACT
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
    START_KEY,
)
from infomart_assets.model.core.quality import ANOMALIES
from infomart_assets.serving.explain.periods import format_local_time
from resources.lake import Snapshot
from resources.row_security import FilteredLake
from resources.table import Table
from resources.windows import Window, get_bounding_window

Row = dict[str, Any]
_RESOURCE_FACT_ID = "INTERACTION_RESOURCE_ID"
_KINDS = {
    "DIAL": "dial",
    "RING": "ring",
    "TALK": "talk",
    "HOLD": "hold",
    "ACW": "wrap-up",
    "WORK": "wrap-up",
}
_PHASE_SUFFIXES = {"CONS": " in consultation", "CONF": " in conference", "AGENT": " in conference"}
_HANDOVERS = {
    "ReceivedTransfer": "transferred to",
    "ReceivedConsult": "consulted",
    "InConference": "conferenced in",
}

_AFTER_CONSULTING = {"POST_CONS_XFER": "ReceivedTransfer", "CONF_JOIN": "InConference"}


class StateInterval(NamedTuple):
    start: int
    seconds: int
    kind: str
    """wait, dial, ring, talk, hold or wrap-up."""
    label: str


@dataclass(frozen=True)
class Lane:
    """One mediation segment, or one resource's handling of the interaction."""

    name: str
    """For an agent, the user name."""
    person: str | None
    kind: str
    outcome: str
    intervals: list[StateInterval]
    handed_over: str | None
    """Such as "alice transferred to bob"."""
    fact: str

    @property
    def start(self) -> int:
        return self.intervals[0].start


class Step(NamedTuple):
    time_text: str
    lane: Lane
    interval: StateInterval
    note: str


@dataclass(frozen=True)
class Timeline:
    interaction: Row
    """The interaction's row from `describe_interactions`."""
    lanes: list[Lane]
    window: Window
    """For an open interaction, it ends at the last processed time."""
    calls: list[str]

    def list_steps(self, zone: ZoneInfo) -> list[Step]:
        """Returns all intervals by start.

        A lane's first notes the handover, its last the outcome.
        """
        steps, day = [], format_local_time(self.window.start, zone)[:11]
        for lane in self.lanes:
            for position, interval in enumerate(lane.intervals, 1):
                notes = (
                    position == 1 and lane.handed_over,
                    position == len(lane.intervals) and lane.outcome,
                )
                time_text = format_local_time(interval.start, zone).removeprefix(day)
                steps.append(
                    Step(time_text, lane, interval, "; ".join(note for note in notes if note))
                )
        return sorted(steps, key=lambda step: step.interval.start)


def describe_interactions(mart: Mart, snapshot: Snapshot, interactions: pl.DataFrame) -> list[Row]:
    """Returns `interactions` with dimension names, local times and the reason of any anomaly."""
    reasons = {anomaly.code: anomaly.reason for anomaly in ANOMALIES}
    rows = _join_names(
        snapshot,
        _clip_to_scope(snapshot, interactions).lazy(),
        {dimensions.MEDIA_TYPE: ["MEDIA_NAME"], dimensions.INTERACTION_TYPE: ["INTERACTION_TYPE"]},
    )
    return [
        row
        | {
            "started": format_local_time(row["START_TS"], mart.zone),
            "lasted": "still open"
            if row["ACTIVE_FLAG"]
            else format_duration(row["END_TS"] - row["START_TS"]),
            "kind": f"{row['INTERACTION_TYPE']} {row['MEDIA_NAME']}".capitalize(),
            "fault": reasons.get(row["STATUS"]),
        }
        for row in rows
    ]


def _clip_to_scope(snapshot: Snapshot, interactions: pl.DataFrame) -> pl.DataFrame:
    """Narrows START_TS and END_TS to the readable parts, if a scope can exclude some parts."""
    lake = snapshot.lake
    has_hidden_parts = isinstance(lake, FilteredLake) and lake.get_rule(INTERACTION_FACT).links
    if interactions.is_empty() or not has_hidden_parts:
        return interactions
    window = get_bounding_window(interactions[START_KEY], interactions["END_TS"])
    parts = pl.concat(
        snapshot.scan(table, window).select("INTERACTION_ID", "START_TS", "END_TS")
        for table in (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT)
    )
    extents = (
        parts.join(interactions.lazy(), "INTERACTION_ID", "semi")
        .group_by("INTERACTION_ID")
        .agg(_start=pl.min("START_TS"), _end=pl.max("END_TS"))
    )
    return (
        interactions.join(extents.collect(), "INTERACTION_ID", "left", maintain_order="left")
        .with_columns(pl.max_horizontal("START_TS", "_start"), pl.min_horizontal("END_TS", "_end"))
        .drop("_start", "_end")
    )


def build_timeline(snapshot: Snapshot, interaction: Row) -> Timeline:
    window = Window(interaction[START_KEY], interaction["END_TS"] + 1)
    resource_facts, mediation_segments = (
        _read_facts(snapshot, table, window, interaction["INTERACTION_ID"])
        for table in (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT)
    )
    if snapshot.lake.is_filtered:
        for fact in (*resource_facts, *mediation_segments):
            fact["RESOURCE_NAME"] = fact["RESOURCE_NAME"] or "(hidden)"
    names = {fact[_RESOURCE_FACT_ID]: fact["RESOURCE_NAME"] for fact in resource_facts}
    states = snapshot.scan(IXN_RESOURCE_STATE_FACT, window).filter(
        pl.col(_RESOURCE_FACT_ID).is_in(list(names))
    )
    phases = states.sort(IXN_RESOURCE_STATE_FACT.key).collect().to_dicts()
    lanes = [
        _build_lane(
            MEDIATION_SEGMENT_FACT,
            fact,
            [_build_interval(fact, fact["MEDIATION_DURATION"], "wait")],
        )
        for fact in mediation_segments
    ]
    queued = {(fact["IXN_RESOURCE_ID"], fact["RESOURCE_KEY"]) for fact in mediation_segments}
    for fact in resource_facts:
        intervals = [
            _build_phase_interval(phase)
            for phase in phases
            if phase[_RESOURCE_FACT_ID] == fact[_RESOURCE_FACT_ID]
        ]
        # A resource fact that ended in a queue adds nothing to its mediation segment.
        if intervals or (fact[_RESOURCE_FACT_ID], fact["RESOURCE_KEY"]) not in queued:
            seconds = (
                fact["MEDIATION_DURATION"]
                if fact["ACTIVE_FLAG"]
                else fact["END_TS"] - fact["START_TS"]
            )
            arrival = _describe_handover(fact, names.get(fact["RECEIVED_FROM_IXN_RESOURCE_ID"]))
            intervals = intervals or [_build_interval(fact, seconds, "wait")]
            lanes.append(_build_lane(INTERACTION_RESOURCE_FACT, fact, intervals, arrival))
    ends = [interval.start + interval.seconds for lane in lanes for interval in lane.intervals]
    start = min([interaction["START_TS"], *(lane.start for lane in lanes)])
    end = max([start if interaction["ACTIVE_FLAG"] else interaction["END_TS"], *ends])
    calls = [
        interaction["MEDIA_SERVER_IXN_GUID"],
        *(fact["ORIGIN_CALLID"] for fact in resource_facts + mediation_segments),
    ]
    lanes.sort(key=lambda lane: lane.start)
    # Imported facts have no ORIGIN_CALLID.
    return Timeline(
        interaction, lanes, Window(start, end), list(dict.fromkeys(filter(None, calls)))
    )


def format_duration(seconds: int) -> str:
    hours, minute, second = seconds // 3600, seconds // 60 % 60, seconds % 60
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def _read_facts(snapshot: Snapshot, table: Table, window: Window, interaction_id: int) -> list[Row]:
    rows = snapshot.scan(table, window).filter(INTERACTION_ID=interaction_id)
    resource = ["RESOURCE_NAME", "RESOURCE_SUBTYPE", "AGENT_FIRST_NAME", "AGENT_LAST_NAME"]
    outcome = ["RESOURCE_ROLE", "TECHNICAL_RESULT", "RESULT_REASON"]
    names = {dimensions.RESOURCE: resource, dimensions.TECHNICAL_DESCRIPTOR: outcome}
    return _join_names(snapshot, rows.sort("START_TS", *table.key), names)


def _join_names(snapshot: Snapshot, rows: pl.LazyFrame, names: dict[Table, list[str]]) -> list[Row]:
    for dimension, columns in names.items():
        members = snapshot.scan(dimension).select(*dimension.key, *columns)
        rows = rows.join(members, dimension.key, "left", maintain_order="left")
    return rows.collect().to_dicts()


def _build_interval(row: Row, seconds: int, kind: str, suffix: str = "") -> StateInterval:
    return StateInterval(row["START_TS"], seconds, kind, kind + suffix)


def _build_phase_interval(row: Row) -> StateInterval:
    words = row["PHASE"].split("_")
    kind = _KINDS.get(words[-1], "talk")
    return _build_interval(row, row["TOTAL_DURATION"], kind, _PHASE_SUFFIXES.get(words[0], ""))


def _describe_handover(row: Row, sender: str | None) -> str | None:
    role = row["RESOURCE_ROLE"]
    if not sender:
        return "made a consultation" if role == "InitiatedConsult" else None
    later = [
        next_role for prefix, next_role in _AFTER_CONSULTING.items() if row[f"{prefix}_TALK_COUNT"]
    ]
    handovers = (_HANDOVERS.get(name, "passed it to") for name in dict.fromkeys([role, *later]))
    return f"{sender} {', then '.join(handovers)} {row['RESOURCE_NAME']}"


def _build_lane(
    table: Table, row: Row, intervals: list[StateInterval], arrival: str | None = None
) -> Lane:
    name, reason = row["RESOURCE_NAME"] or "unknown", row["RESULT_REASON"]
    person = " ".join(filter(None, (row["AGENT_FIRST_NAME"], row["AGENT_LAST_NAME"])))
    outcome = row["TECHNICAL_RESULT"] + ("" if reason == "Unspecified" else f": {reason}")
    return Lane(
        name=name,
        person=person if person and person != name else None,
        kind=_split_camel_case(row["RESOURCE_SUBTYPE"] or "Unknown"),
        outcome="still open" if row["ACTIVE_FLAG"] else _split_camel_case(outcome),
        intervals=intervals,
        handed_over=arrival,
        fact=f"{table.name} {row[table.key[0]]}",
    )


def _split_camel_case(name: str) -> str:
    """ACDQueue is "ACD queue", and AnsweredByAgent "answered by agent"."""
    spaced = re.sub(r"(?<=[A-Za-z])(?=[A-Z][a-z])", " ", name)
    return " ".join(word if word.isupper() else word.lower() for word in spaced.split())
