"""Validates the rows that are read from a Cisco database, and stages those that are new."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from infomart_assets.extract.files.gidb_rows import agent_states
from infomart_assets.extract.files.gidb_rows.call_replacement import (
    scan_nearby_rows,
    scan_source_rows,
)
from infomart_assets.extract.ucce import agent_timeline, edited_rows, rebuild
from infomart_assets.extract.ucce.legs import IS_IGNORED
from infomart_assets.model.core.idb_tables import IdbTable
from infomart_assets.model.core.time_limits import MAX_WRAP_UP_SECONDS
from infomart_assets.model.ucce import detail_codes as codes
from infomart_assets.model.ucce import site_tables as site
from infomart_assets.model.ucce.site_tables import (
    CALL_KEY,
    MEMBER_KEY,
    PHASES,
    RECOVERY_KEY,
    ROW_DIGEST,
)
from infomart_assets.runtime.ingest_writer import IngestWriter, RowCounts
from infomart_assets.runtime.source_registry import SOURCE_STATE
from infomart_assets.runtime.validation import (
    RULE,
    get_plausible_window,
    select_first_violation,
    validate_rows,
)
from resources.table import Table
from resources.windows import DAY, get_affected_windows

_HOUR = 3600
_DAYS_FROM_1601_TO_1970 = 134_774
_START, _END, _DURATION = pl.col("START_TS"), pl.col("END_TS"), pl.col("Duration")
_LOCAL_END = pl.col("DateTime").dt.epoch("s")


def _get_leg_start() -> pl.Expr:
    """A StartDateTimeUTC that is days from the leg is a placeholder."""
    recorded, derived = pl.col("StartDateTimeUTC").dt.epoch("s"), _END - _DURATION
    return pl.when((recorded - derived).abs() <= DAY).then(recorded).otherwise(derived)


def _get_request_start() -> pl.Expr:
    """TimeZone is that of the request's end, so a clock change shifts its local start."""
    queue_seconds = pl.coalesce("RouterQueueTime", "NetQTime", 0).clip(0)
    seconds = _LOCAL_END - pl.col("BeganRoutingDateTime").dt.epoch("s")
    is_night = pl.col("DateTime").dt.hour() <= 4
    seconds = (
        pl.when(is_night, (seconds - queue_seconds).is_between(_HOUR, 2 * _HOUR))
        .then(seconds - _HOUR)
        .when(seconds.is_between(-_HOUR, -60))
        .then(seconds + _HOUR)
        .otherwise(seconds)
    )
    return _END - pl.max_horizontal(
        pl.when(seconds <= MAX_WRAP_UP_SECONDS).then(seconds), queue_seconds
    )


class _Rules(NamedTuple):
    start: pl.Expr
    durations: tuple[str, ...]
    """The columns that must hold plausible seconds."""
    is_used: pl.Expr
    known_codes: dict[str, tuple[int, ...]]


_RULES = {
    site.TERMINATION_CALL_DETAIL: _Rules(
        _get_leg_start(),
        ("Duration", *PHASES),
        ~IS_IGNORED,
        {"CallDisposition": codes.KNOWN_DISPOSITIONS, "PeripheralCallType": codes.KNOWN_TYPES},
    ),
    site.ROUTE_CALL_DETAIL: _Rules(
        _get_request_start(), ("RouterQueueTime",), pl.col(CALL_KEY).is_not_null(), {}
    ),
    site.AGENT_EVENT_DETAIL: _Rules(
        _END
        - pl.when(pl.col("Event").is_in((codes.LOGOUT, codes.NOT_READY)))
        .then(_DURATION)
        .fill_null(0),
        (),
        agent_timeline.IS_USED_EVENT,
        {"Event": codes.KNOWN_EVENTS},
    ),
}


def parse_details(raw: pl.DataFrame, declared: IdbTable) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the valid rows with all staged columns, and the rejects."""
    table, plausible_window = declared.gidb, get_plausible_window()
    rules = _RULES[table]
    rows, rejects = validate_rows(raw, declared, plausible_window)
    rows = table.conform(rows).with_columns(
        END_TS=_LOCAL_END + 60 * pl.col("TimeZone").cast(pl.Int64)
    )
    rows = rows.with_columns(START_TS=rules.start)
    violation = select_first_violation(
        {
            "TimeZone is not a plausible offset": pl.col("TimeZone").abs() > 14 * 60,
            **{
                f"{name} is not a plausible duration": ~pl.col(name).is_between(
                    0, MAX_WRAP_UP_SECONDS
                )
                for name in rules.durations
            },
            "DateTime is not a plausible time": ~plausible_window.contains_time("END_TS"),
            "Duration is negative or too long": ~_START.is_between(
                plausible_window.start, _END + DAY
            )
            | ((_START > _END) & pl.lit(table is site.AGENT_EVENT_DETAIL)),
        }
    )
    if (violations := rows.select(violation).to_series()).count():
        content = pl.struct(pl.col(raw.columns).cast(pl.String)).struct.json_encode()
        implausible = rows.filter(violations.is_not_null()).select(
            pl.col(RECOVERY_KEY).cast(pl.String).alias("POSITION"),
            violations.drop_nulls().alias(RULE),
            CONTENT=content,
        )
        rows, rejects = (
            rows.filter(violations.is_null()),
            pl.concat([rejects, implausible], how="diagonal"),
        )
    rows = rows.with_columns(_compute_digest(rows, site.SITE_TABLES[table].identity))
    if table is site.TERMINATION_CALL_DETAIL:
        rows = rows.with_columns(END_TS=pl.max_horizontal(_END, pl.sum_horizontal(_START, *PHASES)))
    return rows.with_columns(_build_call_key()) if CALL_KEY in table.schema else rows, rejects


def _build_call_key() -> pl.Expr:
    local_day = (_START - 60 * pl.col("TimeZone")) // DAY + _DAYS_FROM_1601_TO_1970
    day = pl.when(pl.col("RouterCallKeyDay") > 0).then("RouterCallKeyDay").otherwise(local_day)
    key = pl.col("RouterCallKey")
    return pl.when(key > 0).then(day.cast(pl.Int64) * 2**32 + key).alias(CALL_KEY)


def _compute_digest(rows: pl.DataFrame, columns: Iterable[str]) -> pl.Series:
    """Mixes `columns` as SplitMix64 does, since Polars' hashes change between versions."""
    digest = np.zeros(rows.height, np.uint64)
    for name in columns:
        digest += (
            rows[name].to_physical().cast(pl.Int64).fill_null(-(2**63)).to_numpy().view(np.uint64)
        )
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            digest = (digest ^ (digest >> np.uint64(shift))) * np.uint64(multiplier)
        digest ^= digest >> np.uint64(31)
    return pl.Series(ROW_DIGEST, (digest >> np.uint64(1)).view(np.int64))


def stage_details(
    site_writer: IngestWriter, member_writer: IngestWriter, declared: IdbTable, raw: pl.DataFrame
) -> RowCounts:
    """Stages the new and the edited rows, and enqueues the rebuild of what they affect."""
    table, transaction = declared.gidb, site_writer.transaction
    rows, rejects = parse_details(raw, declared)
    name = site.SITE_TABLES[table].name
    member_writer.reject(name, name, rejects)
    rows = site_writer.with_source_key(rows).with_columns(
        pl.lit(member_writer.source.key, pl.Int32).alias(MEMBER_KEY)
    )
    outdated = edited_rows.delete_outdated_rows(site_writer, table, rows)
    stored = scan_nearby_rows(site_writer, table, rows["START_TS"]).select(ROW_DIGEST).collect()
    digest = pl.col(ROW_DIGEST)
    new = rows.filter(digest.is_first_distinct(), ~digest.is_in(stored[ROW_DIGEST].implode()))
    transaction.append(table, transaction.redact_rows(table, new))
    used = new.filter(_RULES[table].is_used)
    if table is site.AGENT_EVENT_DETAIL:
        _mark_events_dirty(site_writer, used)
        agent_states.mark_dirty(
            site_writer, outdated["START_TS"] - agent_timeline.LOGIN_TOLERANCE_SECONDS
        )
    else:
        rebuild.delete_calls(site_writer, outdated)
        # An ignored leg can show that its call is a dialler's reservation.
        rebuild.enqueue_calls(
            site_writer, get_affected_windows(new["START_TS"]), transaction.audit_key
        )
    if table is site.TERMINATION_CALL_DETAIL:
        agent_legs = (legs.filter(agent_timeline.IS_AGENT_LEG) for legs in (outdated, new))
        agent_states.mark_dirty(site_writer, *(legs["START_TS"] for legs in agent_legs))
    _count_unknown_codes(site_writer, member_writer, table, new)
    counts = RowCounts(
        used.height, rows.height - new.height, new.height - used.height, rejects.height
    )
    member_writer.record_counts(name, counts, table, rows)
    return counts


def _mark_events_dirty(writer: IngestWriter, events: pl.DataFrame) -> None:
    """A logout affects its session's start only if the login is missing or has expired."""
    tolerance, is_logout = agent_timeline.LOGIN_TOLERANCE_SECONDS, pl.col("Event") == codes.LOGOUT
    logouts = events.filter(is_logout)
    logins = scan_nearby_rows(
        writer, site.AGENT_EVENT_DETAIL, logouts["START_TS"], tolerance, tolerance
    ).filter(agent_timeline.IS_USED_EVENT, Event=codes.LOGIN)
    implied_logins = agent_timeline.find_implied_logins(pl.concat([logouts, logins.collect()]))
    expiry = pl.min_horizontal(_END, _START + agent_timeline.MAX_OPEN_SESSION_SECONDS)
    starts = (
        events.filter(~is_logout)["START_TS"],
        logouts.select(expiry).to_series(),
        implied_logins["START_TS"],
    )
    agent_states.mark_dirty(writer, pl.concat(starts) - tolerance)


def _count_unknown_codes(
    site_writer: IngestWriter, writer: IngestWriter, table: Table, rows: pl.DataFrame
) -> None:
    counts = Counter(
        {
            f"{name} {code}": row_count
            for name, known_codes in _RULES[table].known_codes.items()
            for code, row_count in rows[name]
            .filter(~rows[name].is_in(known_codes))
            .value_counts()
            .rows()
        }
    )
    if "CallTypeID" in rows.columns:
        named_ids = scan_source_rows(site_writer, site.CALL_TYPE).collect()["CallTypeID"]
        ids = rows["CallTypeID"]
        unnamed_ids = ids.filter((ids > 0) & ~ids.is_in(named_ids.implode()))
        if len(named_ids):
            counts.update(
                {f"CallTypeID {code}": n for code, n in unnamed_ids.value_counts().rows()}
            )
    if counts:
        state_key = SOURCE_STATE.format("unknown-codes", writer.source.key)
        totals = counts + Counter(writer.transaction.get_state(state_key) or {})
        writer.transaction.set_state(state_key, dict(sorted(totals.items())))
        logging.getLogger(__name__).warning(
            "Source %s has rows with unknown codes: %s.",
            writer.source.name,
            ", ".join(sorted(counts)),
        )


def stage_names(
    site_writer: IngestWriter, member_writer: IngestWriter, declared: IdbTable, raw: pl.DataFrame
) -> RowCounts:
    """Stores a whole name table. A purged object keeps its row; a former member does not."""
    table, transaction = declared.gidb, site_writer.transaction
    rows, rejects = validate_rows(raw, declared, get_plausible_window())
    name = site.SITE_TABLES[table].name
    member_writer.reject(name, name, rejects)
    rows = site_writer.with_source_key(rows).unique(table.key, keep="last", maintain_order=True)
    previous_reasons = rebuild.read_reason_names(site_writer)
    if table in (site.AGENT_TEAM_MEMBER, site.SKILL_GROUP_MEMBER):
        change = transaction.replace(table, scan_source_rows(site_writer, table).collect(), rows)
    else:
        change = transaction.upsert(table, rows)
    if renamed := rebuild.read_reason_names(site_writer).items() ^ previous_reasons.items():
        events = scan_source_rows(site_writer, site.AGENT_EVENT_DETAIL).filter(
            pl.col("ReasonCode").is_in([int(code) for code, _ in renamed]), Event=codes.NOT_READY
        )
        agent_states.mark_dirty(site_writer, events.select(_START.min()).collect().to_series())
    used_count = change.written.height
    counts = RowCounts(used_count, raw.height - rejects.height - used_count, 0, rejects.height)
    member_writer.record_counts(name, counts, table, change.written)
    return counts
