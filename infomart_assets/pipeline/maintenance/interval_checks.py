"""Checks that the calls carried in and offered in an interval either end or are carried out."""

from functools import partial

import polars as pl

from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core.check import Check
from infomart_assets.model.ucce import tables
from infomart_assets.model.ucce.measures import to_precision_queue_name
from resources.lake import Snapshot
from resources.options import Options
from resources.table import Table
from resources.windows import Window

_CALL_TYPE_OUTCOMES = (
    *("CallsHandled", "ShortCalls", "OverflowOut", "CallsRONA", "CallsRoutedNonAgent"),
    *("ReturnRelease", "ErrorCount", "AgentErrorCount", "IncompleteCalls"),
)
_ABANDONS = ("RouterCallsAbandQ", "RouterCallsAbandToAgent", "RouterCallsAbandDequeued")
_QUEUE_COLUMNS = (
    *("RouterCallsOffered", "RouterCallsHandled", *_ABANDONS, "RouterCallsDequeued"),
    *("RouterCallsRedirected", "CallsRoutedNonAgent", "RouterError"),
)
BALANCE_COLUMNS = {
    tables.CALL_TYPE_INTERVAL: ("CallsOffered", *_CALL_TYPE_OUTCOMES, "TotalCallsAband"),
    tables.CALL_TYPE_SG_INTERVAL: (
        *("CallsOfferedRouted", *_CALL_TYPE_OUTCOMES, *_ABANDONS),
        *("CallsAbandVRU", "RouterCallsDequeued"),
    ),
    tables.SKILL_GROUP_INTERVAL: _QUEUE_COLUMNS,
    tables.ROUTER_QUEUE_INTERVAL: tuple(map(to_precision_queue_name, _QUEUE_COLUMNS)),
}
"""Each table's column of offered calls, followed by its outcome columns."""
_IN, _OUT = pl.col("CallsCarriedIn"), pl.col("CallsCarriedOut")


def list_checks(_: Options) -> list[Check]:
    return [
        Check(
            table,
            "books_balance",
            f"In every row, CallsCarriedIn + {offered} = {' + '.join(outcomes)} + CallsCarriedOut;"
            " and the next interval carries in what this one carries out.",
            partial(_check_call_balance, table),
        )
        for table, (offered, *outcomes) in BALANCE_COLUMNS.items()
    ]


def _check_call_balance(table: Table, snapshot: Snapshot, window: Window) -> list[str]:
    offered, *outcomes = BALANCE_COLUMNS[table]
    rows, start = snapshot.scan(table, window), pl.col(PERIOD_KEY)
    unequal = rows.filter(_IN + pl.col(offered) != pl.sum_horizontal(outcomes) + _OUT)
    next_start = start + 60 * pl.col("ReportingInterval")
    carry_overs = pl.concat(
        [
            rows.filter(start > start.min()).select(*table.key, calls=_IN),
            rows.filter(start < start.max()).select(next_start, *table.key[1:], calls=-_OUT),
        ]
    )
    mismatches = carry_overs.group_by(table.key).sum().filter(pl.col("calls") != 0)
    counts = (
        result.item()
        for result in pl.collect_all(rows.select(pl.len()) for rows in (unequal, mismatches))
    )
    messages = ("the books do not balance", "the calls carried in are not those carried out before")
    return [f"{message} in {n:,} rows" for message, n in zip(messages, counts, strict=True) if n]
