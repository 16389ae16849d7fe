"""Decides from two IDBs' samples whether they share one Configuration Server.

No IDB table identifies that server, so the decision rests on the objects and calls they hold.
"""

from enum import IntEnum
from typing import NamedTuple

import polars as pl

from infomart_assets.extract.idb.idb_samples import SAMPLE_ROWS, IdbSample
from infomart_assets.model.core import gidb, outbound
from infomart_assets.model.core.idb_tables import IDB_TABLES
from resources.windows import Window, get_bounding_window

_CLOCK_TOLERANCE_SECONDS = 60
_CONFIGURATION_LAG_SECONDS = 900
_VOICE = 1
_IS_VOICE = pl.col("MEDIATYPE").fill_null(_VOICE) <= _VOICE
_TEXT_KEYS = {
    gidb.G_CALL: "CALLID",
    gidb.G_PARTY: "PARTYID",
    gidb.G_LOGIN_SESSION: "LOGINSESSIONID",
    outbound.GO_CAMPAIGN: "SESSID",
    outbound.GO_CHAIN: "CHAINGUID",
}


class Relation(IntEnum):
    """Of the relations to several IDBs of one configuration, the highest holds for all."""

    UNKNOWN = 0
    """They have no DBID in common, so sharing a namespace or not changes no result."""
    SHARED = 1
    AMBIGUOUS = 2
    SEPARATE = 3


class Match(NamedTuple):
    relation: Relation
    reason: str = ""


def compare_idbs(left: IdbSample, right: IdbSample) -> Match:
    """Compares their objects, and then their calls, which tell identical configurations apart."""
    match = compare_objects(left, right)
    if match.relation == Relation.SEPARATE or not (
        left.has_configuration and right.has_configuration
    ):
        return match
    if _has_conflicting_calls(left, right):
        return Match(Relation.SEPARATE, "both monitor one server, yet they record different calls")
    if has_reused_call_ids(left, right):
        return Match(Relation.SEPARATE, "they use the same call ids for different calls")
    if match.relation == Relation.AMBIGUOUS and (
        _has_missed_rename(left, right) or _has_missed_rename(right, left)
    ):
        return Match(Relation.SEPARATE, match.reason)
    return match


def _has_missed_rename(sample: IdbSample, other: IdbSample) -> bool:
    """Returns True if `sample` lacks a newer name in `other` that its ICON would have received."""
    received_until = sample.configuration_heartbeat_ts - _CONFIGURATION_LAG_SECONDS
    missed_renames = sample.objects.join(other.objects, ["kind", "ID"]).filter(
        pl.col("name") != pl.col("name_right"),
        pl.col("LASTCHANGE_TS_right").is_between(pl.col("LASTCHANGE_TS"), received_until),
    )
    return not missed_renames.is_empty()


def score_affinity(left: IdbSample, right: IdbSample) -> tuple[bool, int]:
    """Returns whether the two share an inter-site link, and their count of identical devices."""
    is_linked = left.link_ids.is_in(right.link_ids.implode()).any()
    return is_linked, left.devices.join(right.devices, ["ID", "name"]).height


def compare_objects(left: IdbSample, right: IdbSample) -> Match:
    if not (left.has_configuration and right.has_configuration):
        return _compare_devices(left, right)
    pairs = left.objects.drop_nulls("name").join(right.objects.drop_nulls("name"), ["kind", "ID"])
    conflicts = pairs.filter(pl.col("name") != pl.col("name_right")).sort("kind", "ID")
    if conflicts.is_empty():
        return Match(Relation.SHARED if pairs.height else Relation.UNKNOWN)

    left_change, right_change = pl.col("LASTCHANGE_TS"), pl.col("LASTCHANGE_TS_right")
    is_rename = (
        (left_change > pl.max_horizontal(right_change, "CREATED_TS", 0))
        | (right_change > pl.max_horizontal(left_change, "CREATED_TS_right", 0))
    ).fill_null(False)
    unexplained = conflicts.filter(~is_rename)
    kind, dbid, left_name, right_name = (
        (unexplained if unexplained.height else conflicts)
        .select("kind", "ID", "name", "name_right")
        .row(0)
    )
    reason = f"{kind} {dbid} is named {left_name!r} in one and {right_name!r} in the other"
    agent_pairs, agent_conflicts, unexplained_agents = (
        rows.filter(kind=IDB_TABLES[gidb.GC_AGENT].name) for rows in (pairs, conflicts, unexplained)
    )
    if (
        # One version of an object cannot have two names.
        conflicts.filter(left_change == right_change).height
        or _is_majority(conflicts, pairs)
        # No object agrees, although each IDB has further ones.
        or conflicts.height == pairs.height < min(left.objects.height, right.objects.height)
        or (unexplained.height > 1 and 2 * unexplained_agents.height > agent_pairs.height)
    ):
        return Match(Relation.SEPARATE, reason)
    if unexplained.height or _is_majority(agent_conflicts, agent_pairs):
        return Match(Relation.AMBIGUOUS, reason)
    return Match(Relation.SHARED)


def _compare_devices(left: IdbSample, right: IdbSample) -> Match:
    """A call holds a device's name at its time, so a minority of conflicts may be renames."""
    pairs = left.devices.join(right.devices, "ID").drop_nulls()
    conflicts = pairs.filter(pl.col("name") != pl.col("name_right"))
    if _is_majority(conflicts, pairs):
        return Match(Relation.SEPARATE, "most devices with the same DBID have different names")
    return Match(Relation.SHARED if pairs.height > conflicts.height else Relation.UNKNOWN)


def _is_majority(subset: pl.DataFrame, rows: pl.DataFrame) -> bool:
    """A single row is never a majority."""
    return subset.height > max(rows.height / 2, 1)


def _has_conflicting_calls(left: IdbSample, right: IdbSample) -> bool:
    """Two ICONs that are connected to one server at the same time record the same calls."""
    overlaps = [
        left_session.window.intersect(right_session.window)
        for left_session in left.call_sessions
        for right_session in right.call_sessions
        if (left_session.feed, left_session.switch) == (right_session.feed, right_session.switch)
        and left_session.window.overlaps(right_session.window)
    ]
    if not overlaps:
        return False
    window = max(overlaps, key=lambda overlap: overlap.seconds)
    left_calls, right_calls = _read_concurrent_calls(left, right, window)
    # An ICON may monitor further switches, whose calls the other one rightly lacks.
    on_same_switch = left_calls.join(right_calls, "SWITCHID", "semi", nulls_equal=True)
    return bool(on_same_switch.height) and left_calls.join(right_calls, "CALLID").is_empty()


def _read_concurrent_calls(
    left: IdbSample, right: IdbSample, window: Window
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the calls of each in the same part of `window`, though one may have been purged."""
    pages = [sample.read_first_rows(gidb.G_CALL, window) for sample in (left, right)]
    if any(page.height == SAMPLE_ROWS for page in pages):
        start = max(get_bounding_window(page["CREATED_TS"]).start for page in pages)
        window = Window(max(start, window.start), window.end)
        pages = [sample.read_first_rows(gidb.G_CALL, window) for sample in (left, right)]
    return pages[0], pages[1]


def has_reused_call_ids(left: IdbSample, right: IdbSample) -> bool:
    """Returns True if a sampled CALLID denotes voice calls of different times in the two."""
    pairs = left.last_calls.filter(_IS_VOICE).join(right.last_calls.filter(_IS_VOICE), "CALLID")
    # An ICON that connects during a call records a later start, but the same end.
    time_difference = (pl.col("TERMINATED_TS") - pl.col("TERMINATED_TS_right")).abs()
    return 2 * pairs.filter(time_difference > _CLOCK_TOLERANCE_SECONDS).height > pairs.height


def find_common_calls(left: IdbSample, right: IdbSample) -> pl.DataFrame:
    """Returns sampled calls that both record, joined on CALLID; no rows if those are a minority."""
    earlier = min(
        (left, right), key=lambda sample: get_bounding_window(sample.last_calls["CREATED_TS"]).end
    )
    if earlier.last_calls.is_empty():
        return earlier.last_calls
    window = get_bounding_window(earlier.last_calls["CREATED_TS"])
    left_calls, right_calls = _read_concurrent_calls(left, right, window)
    pairs = left_calls.join(right_calls, "CALLID")
    return pairs if 2 * pairs.height > min(left_calls.height, right_calls.height) else pairs.clear()


def is_duplicate(left: IdbSample, right: IdbSample) -> bool:
    """A multimedia interaction may be in several IDBs; a voice call would be counted twice."""
    return not find_common_calls(left, right).filter(_IS_VOICE).is_empty()


def has_colliding_ids(left: IdbSample, right: IdbSample) -> bool:
    """Returns True if a sampled call, party, session or chain id occurs in both."""

    def read_ids(sample: IdbSample) -> pl.Series:
        return pl.concat(
            rows[column].alias("id")
            for table, column in _TEXT_KEYS.items()
            for rows in (sample.read_first_rows(table), sample.read_last_rows(table))
        )

    return read_ids(left).is_in(read_ids(right).implode()).any() or is_duplicate(left, right)
