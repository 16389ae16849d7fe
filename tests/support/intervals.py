"""Scripts calls for the interval tables, and reads those by names and clock times."""

from collections import defaultdict

import polars as pl
from polars.testing import assert_frame_equal

from infomart_assets.model.ucce import tables
from infomart_assets.pipeline.maintenance.interval_checks import list_checks
from infomart_assets.runtime.sql import query_frame
from resources.windows import ALL_TIME

_NAMES = {
    "CallTypeID": ("t_Call_Type", "CallTypeID", "EnterpriseName"),
    "SkillGroupSkillTargetID": ("t_Skill_Group", "SkillTargetID", "EnterpriseName"),
    "PrecisionQueueID": ("t_Skill_Group", "SkillTargetID", "EnterpriseName"),
    "SkillTargetID": ("RESOURCE_", "RESOURCE_KEY", "RESOURCE_NAME"),
    "MRDomainID": ("MEDIA_TYPE", "MEDIA_TYPE_KEY", "MEDIA_NAME"),
}


def parse_clock(time):
    """Converts a time such as "08:55" or "09:18:33" to seconds after 09:00, which is T0."""
    hours, minutes, *seconds = map(int, time.split(":"))
    return (hours - 9) * 3600 + minutes * 60 + sum(seconds)


def resolve_names(mart, table, rows):
    """Returns `rows` of a stored table or its view, with each id replaced by its name."""
    for column in _NAMES.keys() & set(rows.columns):
        is_group = (table, column) == (tables.SKILL_GROUP_INTERVAL, "SkillTargetID")
        source, *link = _NAMES["SkillGroupSkillTargetID" if is_group else column]
        names = mart.lake.take_snapshot().scan(mart.catalog.tables[source]).select(link).collect()
        rows = rows.with_columns(pl.col(column).replace_strict(*names, return_dtype=pl.String))
    return rows


def query_intervals(mart, view, columns, by="%H:%M"):
    """Returns {"names time": {column: sum}}, without zeros. `columns` is space-separated."""
    table, sums = mart.catalog.tables[f"t_{view}"], defaultdict(lambda: defaultdict(int))
    rows = resolve_names(mart, table, query_frame(mart, f"SELECT * FROM {view}"))
    keys = [key for key in table.key if key in _NAMES and key != "MRDomainID"]
    for row in rows.to_dicts():
        label = " ".join([*(row[key] for key in keys), row["DateTime"].strftime(by)]).strip()
        for column in filter(row.get, columns.split()):
            sums[label][column] += row[column]
    return sums


def assert_calls_balance(mart):
    snapshot = mart.lake.take_snapshot()
    violations = {
        check.table: check.find_violations(snapshot, ALL_TIME)
        for check in list_checks(mart.options)
    }
    assert not any(violations.values()), violations


def assert_same_intervals(first, second):
    for table in (*tables.INBOUND, *tables.OUTBOUND):
        left, right = (
            resolve_names(
                mart,
                table,
                mart.lake.take_snapshot().scan(table).select(table.data_columns).collect(),
            )
            for mart in (first, second)
        )
        try:
            assert_frame_equal(left.sort(table.key), right.sort(table.key))
        except AssertionError as error:
            raise AssertionError(f"{table.name}: {error}") from None


def add_answered_call(idb, queue, start, answer, end, agent="A"):
    """Adds a call with a ring time of zero."""
    call = idb.add_inbound(f"{queue} {start} {agent}", start, end)
    waiting = idb.add_party(call, queue, f"waits {start}", answer)
    return idb.add_party(call, agent, f"talks {answer}", end, waiting)


def advance_watermark(idb, timestamp):
    """Adds an event at `timestamp` that no table counts."""
    idb.attach("none", "tick", "1", timestamp)
