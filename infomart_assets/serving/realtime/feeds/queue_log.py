"""The live feed of an Asterisk queue log, across its rotations."""

from collections.abc import Iterator
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files.formats.asterisk import (
    interfaces,
    lines,
    loader,
    members,
    restarts,
    skills,
)
from infomart_assets.extract.files.formats.asterisk.events import (
    EVENT,
    LOGINS,
    LOGOUTS,
    MEMBER_EVENTS,
    RESTARTS,
)
from infomart_assets.extract.files.gidb_rows import agent_states, named_objects, state_intervals
from infomart_assets.extract.files.loader import NAMES_STATE, map_names, read_names
from infomart_assets.extract.load.watched_paths import Watch
from infomart_assets.mart import Mart
from infomart_assets.model.core import gidb
from infomart_assets.model.core.agent_activity import MAX_SESSION_HOURS
from infomart_assets.model.core.expressions import left_join_ordered
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.staging import FILE_KEY
from infomart_assets.model.formats.asterisk import STG_QUEUE_LOG_CALL, STG_QUEUE_LOG_MEMBER
from infomart_assets.model.ucce.realtime_options import STUCK_AFTER
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import EXTRACT, JobRun
from infomart_assets.runtime.source_registry import Source
from infomart_assets.runtime.validation import MAX_CLOCK_SKEW_SECONDS, RULE
from infomart_assets.serving.realtime.feeds.feed import ChangeBatch, Rows
from infomart_assets.serving.realtime.feeds.log_tail import LogTailer
from infomart_assets.serving.realtime.feeds.talk_intervals import TalkIntervals
from infomart_assets.serving.realtime.in_memory_transaction import InMemoryTransaction
from resources.table import Table
from resources.windows import ALL_TIME, DAY, get_bounding_window

_TS, _CALL = pl.col("EVENT_TS"), pl.col("CALLID")
_CONFIGURATION_TABLES = (gidb.GC_AGENT, gidb.GC_ENDPOINT, gidb.GC_SKILL)
_RETENTION_SECONDS = 3600
"""Long enough to join a consultation's lines with those of the transfer that follows."""


class QueueLogFeed:
    def __init__(
        self, mart: Mart, source: Source, watch: Watch, start: int, transaction: InMemoryTransaction
    ) -> None:
        self._mart, self._watch, self._start = mart, watch, start
        # A login may last for weeks, and then only the previous day's calls show that it is active.
        yesterday = start - 3600 * mart.options.get(MAX_SESSION_HOURS)
        self._tailer, self._transaction = LogTailer(watch, yesterday), transaction
        self._writer = IngestWriter(JobRun(mart, EXTRACT), transaction, source)
        self._zone = ZoneInfo(watch.zone) if watch.zone else mart.zone
        self._names = mart.control.get_state(NAMES_STATE.format(source.key))
        self._calls = STG_QUEUE_LOG_CALL.create_empty()
        # An agent's login may be in a file that has since been deleted.
        staged = mart.lake.take_snapshot().scan(STG_QUEUE_LOG_MEMBER)
        member_lines = staged.filter(pl.col(SOURCE) == source.key).collect()
        self._members = _append_unique(STG_QUEUE_LOG_MEMBER, member_lines.clear(), member_lines)
        calls = (
            mart.lake.take_snapshot().scan(STG_QUEUE_LOG_CALL).filter(pl.col(SOURCE) == source.key)
        )
        self._restarts = calls.filter(EVENT == RESTARTS).select(_TS).collect().to_series()
        self._final_implied_lines = pl.DataFrame(schema=members.SCHEMA)
        self._talks, self._stuck_timeout = TalkIntervals(), mart.options.get(STUCK_AFTER)
        self._oldest_activity_ts = ALL_TIME.end
        """Every call that is reported as active has a line at or after this time."""
        self._is_first, self._delivered_counts = True, (0, 0)
        """The numbers of call lines and of member lines that have been delivered."""
        self._open_call_ids, self._lines_read = pl.Series(dtype=pl.String), 2**40
        for table in _CONFIGURATION_TABLES:
            transaction.get_rows(table)

    def close(self) -> None:
        """Does nothing, since no file stays open between reads."""

    def read(self, now: int) -> ChangeBatch:
        if self._is_first and self._watch.names:
            self._names |= read_names(Path(self._watch.names))
        self._is_first = False
        for chunks in self._tailer.iter_new_lines():
            self._ingest_chunks(chunks)
        new_calls, new_members = (
            self._calls[self._delivered_counts[0] :],
            self._members[self._delivered_counts[1] :],
        )
        may_be_stuck = now - self._oldest_activity_ts >= self._stuck_timeout
        if new_calls.is_empty() and new_members.is_empty() and not may_be_stuck:
            return ChangeBatch()
        ids = new_calls["CALLID"].drop_nulls()
        if may_be_stuck or (new_calls["EVENT"] == RESTARTS).any():
            active = self._calls.filter(
                _CALL.is_in(self._open_call_ids.implode()), _TS >= self._oldest_activity_ts
            )
            ids, self._oldest_activity_ts = pl.concat([ids, active["CALLID"]]), ALL_TIME.end
        row_counts = [self._transaction.get_rows(table).height for table in _CONFIGURATION_TABLES]
        rows, talkers = self._build_call_rows(ids, now)
        member_lines = self._resolve_members()
        agents = pl.concat([self._apply_names(new_members)["AGENT"], talkers])
        rows |= self._build_agent_rows(member_lines, agents, now)
        if new_members["EVENT"].is_in((*LOGINS, *LOGOUTS)).any():
            change = skills.store_skill_levels(self._writer, member_lines, self._start)
            rows[gidb.GCX_SKILL_LEVEL] = change.written
        rows = {
            table: table.conform(self._writer.with_source_key(frame))
            for table, frame in rows.items()
            if len(frame)
        }
        rows |= {
            table: self._transaction.get_rows(table)[first:]
            for table, first in zip(_CONFIGURATION_TABLES, row_counts, strict=True)
        }
        self._delivered_counts = self._calls.height, self._members.height
        return ChangeBatch(rows, is_complete=True)

    def _ingest_chunks(self, chunks: Iterator[pl.DataFrame]) -> None:
        """Drops invalid lines; the file loader accounts for them."""
        for events in lines.parse_text(chunks, self._zone):
            order = pl.row_index().cast(pl.Int64) + self._lines_read
            self._lines_read += events.height
            valid = events.filter(~pl.col("ignored"), pl.col(RULE).is_null())
            valid = self._writer.with_source_key(valid).with_columns(LINE=order)
            self._restarts = pl.concat(
                [self._restarts, valid.filter(EVENT == RESTARTS)["EVENT_TS"]]
            )
            if len(earlier := valid.filter(_TS < self._start)):
                self._talks.add_history(self._apply_names(earlier))
            call_lines = valid.filter(~EVENT.is_in(MEMBER_EVENTS), _TS >= self._start)
            self._calls = _append_unique(STG_QUEUE_LOG_CALL, self._calls, call_lines)
            member_lines = valid.filter(EVENT.is_in(MEMBER_EVENTS))
            self._members = _append_unique(STG_QUEUE_LOG_MEMBER, self._members, member_lines)

    def _apply_names(self, events: pl.DataFrame) -> pl.DataFrame:
        return events.with_columns(map_names(self._names, "AGENT", "QUEUE"))

    def _build_call_rows(self, ids: pl.Series, now: int) -> tuple[Rows, pl.Series]:
        """Returns the GIDB rows of the calls in `ids`, and the agents who talk in them."""
        horizon = now + 2 * DAY
        logins = interfaces.pair_logins(
            self._apply_names(self._members.filter(EVENT.is_in(LOGINS)))
        )
        call_lines = interfaces.resolve_call_lines(self._apply_names(self._calls), logins)
        events, entries, rings = loader.find_queue_entries(call_lines.lazy(), ids, now)
        active_ids = events.join(entries.filter("awaited"), "CALLID", "semi")["logged_as"]
        others = self._open_call_ids.filter(~self._open_call_ids.is_in(ids.implode()))
        self._open_call_ids = pl.concat([others, active_ids]).unique()
        retention = pl.when(_CALL.is_in(self._open_call_ids.implode())).then(
            loader.OPEN_CALL_TIMEOUT
        )
        silence = now - _TS.max().over("CALLID")
        self._calls = self._calls.filter(silence <= retention.otherwise(_RETENTION_SECONDS))

        entries = left_join_ordered(
            entries, events.group_by("CALLID").agg(heard=_TS.max()), "CALLID"
        )
        is_active = pl.col("awaited") & (pl.col("heard") > now - self._stuck_timeout)
        self._oldest_activity_ts = min(
            self._oldest_activity_ts,
            get_bounding_window(entries.filter(is_active)["heard"]).start or ALL_TIME.end,
        )
        waits, entered, wait = pl.col("outcome").is_null(), pl.col("entered"), pl.col("wait")
        talk = pl.min_horizontal("moved_on", horizon) - entered - wait
        entries = entries.with_columns(
            wait=pl.when(is_active & waits).then(horizon - entered).otherwise(wait),
            talk=pl.when(is_active & ~waits).then(talk.clip(0)).otherwise("talk"),
        )
        # A consultation's talk interval was stored under its own call id until the transfer.
        talkers = self._talks.replace(pl.concat(events.select("CALLID", "logged_as")), entries, now)
        if entries.is_empty():
            return {}, talkers
        rows = state_intervals.build_gidb_rows(
            self._writer, *loader.build_calls(self._writer, events, entries, rings)
        )
        return {
            table: _truncate_at_horizon(horizon, table, frame) for table, frame in rows.items()
        }, talkers

    def _resolve_members(self) -> pl.DataFrame:
        """Returns the member lines as the loader reads them, with those that restarts imply."""
        paired = interfaces.pair_logins(self._apply_names(self._members)).select(
            list(members.SCHEMA)
        )
        answers = self._talks.rows.select(_TS - pl.col("TALK"), "AGENT")
        evidence = restarts.find_evidence(self._restarts, paired, answers)
        resolved = pl.concat([interfaces.resolve_members(paired), self._final_implied_lines])
        resolved = restarts.add_implied_lines(resolved, evidence)
        # An old restart gets no more evidence, so its lines are derived once.
        settled_before = self._start - restarts.EVIDENCE_SECONDS
        self._final_implied_lines = resolved.filter(
            settled_before > _TS, LINE=restarts.IMPLIED_LINE
        )
        self._restarts = self._restarts.filter(self._restarts >= settled_before)
        return resolved

    def _build_agent_rows(
        self, member_lines: pl.DataFrame, agent_names: pl.Series, now: int
    ) -> Rows:
        is_named = pl.any_horizontal(pl.col("AGENT", "INTERFACE").is_in(agent_names.implode()))
        agent_lines = member_lines.filter(is_named.any().over("AGENT"))
        if agent_lines.is_empty():
            return {}
        codes = Codes.from_options(self._mart.options)
        states = members.build_timeline(agent_lines, self._talks.rows, codes)
        states = states.filter(pl.col("ADDED_TS") < now + MAX_CLOCK_SKEW_SECONDS)
        dbids = named_objects.ensure_agent_dbids(self._writer, states["agent"], now)
        states = states.with_columns(AGENTID=dbids)
        rows = agent_states.build_state_rows(states, self._writer.source.name, codes)
        latest = rows[gidb.G_LOGIN_SESSION].sort("CREATED_TS").group_by("AGENTID").tail(2)
        return {
            table: frame.join(latest, "LOGINSESSIONID", "semi") for table, frame in rows.items()
        }


def _append_unique(table: Table, existing: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    key = [column for column in table.key if column != FILE_KEY]
    new = table.conform(events).unique(key, keep="first", maintain_order=True)
    new = new.join(existing, key, "anti", nulls_equal=True, maintain_order="left")
    return pl.concat([existing, new], rechunk=True)


def _truncate_at_horizon(horizon: int, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Drops the rows that start at `horizon`, and nulls the ends that are at it."""
    rows = table.conform(rows).filter(pl.col(table.time or "") < horizon - DAY)
    if not table.end:
        return rows
    return rows.with_columns(pl.when(pl.col(table.end) < horizon - DAY).then(table.end))
