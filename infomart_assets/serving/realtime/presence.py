"""Tracks the logged-in agents and their states, from the latest rows of each login."""

import polars as pl

from infomart_assets.model.core import agent_activity as model
from infomart_assets.model.core.expressions import is_run_start
from infomart_assets.model.core.gidb import (
    G_AGENT_STATE_HISTORY,
    G_AGENT_STATE_RC,
    G_LOGIN_SESSION,
    GX_SESSION_ENDPOINT,
)
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.ucce.columns import AGENT_ID, MEDIUM_ID
from infomart_assets.model.ucce.realtime_periods import RETENTION_SECONDS
from infomart_assets.serving.realtime.dimension_cache import DimensionCache
from infomart_assets.serving.realtime.feeds.feed import Rows
from infomart_assets.transform.dimensions.media import with_media
from infomart_assets.transform.facts.agents import history, logins
from infomart_assets.transform.facts.agents.history import (
    ABSENT,
    LOGGED_ON,
    LOGIN,
    MATCHES_CHANNEL,
    STATE_KEYS,
    TS,
)
from resources.options import Options
from resources.table import Table

_SESSION = LOGIN[1]
_STREAM = (*LOGIN, "dnd", "device", "medium")
_CHANNEL_KEY = (AGENT_ID, MEDIUM_ID, "ENDPOINTID", "dnd")
_CHANNEL = pl.Schema(
    dict.fromkeys((SOURCE, *_CHANNEL_KEY[:-1], "device_key"), pl.Int32())
    | dict.fromkeys((_SESSION, "MEDIUM"), pl.String())
    | {"dnd": pl.Boolean(), "START_TS": pl.Int64(), "LOGOUT_TS": pl.Int64()}
)
_STATES = {G_AGENT_STATE_HISTORY: False, model.G_DND_HISTORY: True}


def _is_in_sessions(ids: pl.Series) -> pl.Expr:
    return pl.col(_SESSION).is_in(ids.implode())


class PresenceTracker:
    def __init__(self, options: Options) -> None:
        self._options, self._codes = options, Codes.from_options(options)
        self._rows: Rows = {
            table: table.create_empty() for table in (G_LOGIN_SESSION, GX_SESSION_ENDPOINT)
        }
        self._reasons = G_AGENT_STATE_RC.create_empty()
        self._states = self._extract_changes(
            G_AGENT_STATE_HISTORY, G_AGENT_STATE_HISTORY.create_empty()
        )
        self._channels = _CHANNEL.to_frame()
        self._channel_states = self._join_latest_states(self._channels)
        """Each channel with its latest state."""

    def _extract_changes(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        changes = history.select_changes(rows.lazy(), _STATES[table], self._codes)
        return changes.with_columns(since=TS, was_ready=pl.lit(None, pl.Int64)).collect()

    def apply_rows(self, rows: Rows, dimensions: DimensionCache, is_complete: bool) -> None:
        """If `is_complete`, a login's states in `rows` replace its earlier ones."""
        if is_complete and G_AGENT_STATE_HISTORY in rows:
            self._states = self._states.filter(
                ~_is_in_sessions(rows[G_AGENT_STATE_HISTORY][_SESSION])
            )
        session_ids = [rows[table][_SESSION] for table in self._rows if table in rows]
        for table in self._rows.keys() & rows.keys():
            self._rows[table] = _upsert_rows(table, self._rows[table], rows[table])
        if session_ids:
            self._rebuild_channels(_is_in_sessions(pl.concat(session_ids)), dimensions)
        if changes := [
            self._extract_changes(table, rows[table]) for table in _STATES if table in rows
        ]:
            session_ids.append(self._apply_changes(pl.concat(changes)))
        if G_AGENT_STATE_RC in rows:
            reasons = _upsert_rows(G_AGENT_STATE_RC, self._reasons, rows[G_AGENT_STATE_RC])
            self._reasons = reasons.filter(pl.col("TERMINATED_TS").is_null())
        if session_ids:
            is_affected = _is_in_sessions(pl.concat(session_ids))
            self._channel_states = _replace_rows(
                self._channel_states,
                is_affected,
                self._join_latest_states(self._channels.filter(is_affected)),
            )

    def _rebuild_channels(self, is_affected: pl.Expr, dimensions: DimensionCache) -> None:
        sessions, devices = (rows.filter(is_affected) for rows in self._rows.values())
        intervals = logins.build_device_logins(sessions, devices, self._codes)
        intervals = with_media(dimensions.transaction, intervals, self._options)
        tenant, null_name = pl.col("TENANT_KEY"), pl.lit(None, pl.String)
        intervals = intervals.with_columns(
            dimensions.keys.resolve_agent_keys(intervals, pl.col("AGENTID"), tenant).alias(
                AGENT_ID
            ),
            pl.col("MEDIA_TYPE_KEY").alias(MEDIUM_ID),
            device_key=dimensions.keys.resolve_device_keys(
                intervals, pl.col("ENDPOINTID"), null_name, pl.col("ENDPOINTTYPE"), tenant
            ),
        )
        channels = (
            history.build_channels(intervals, self._options).select(_CHANNEL.names()).cast(_CHANNEL)
        )
        self._channels = _replace_rows(self._channels, is_affected, channels)

    def _apply_changes(self, new: pl.DataFrame) -> pl.Series:
        """Returns the affected session ids. A repeated state does not advance `since`."""
        is_affected = _is_in_sessions(new[_SESSION])
        ready = pl.when(pl.col("state") == STATE_KEYS["Ready"]).then("since")
        was_ready = pl.coalesce(ready, "was_ready", pl.when(is_run_start(*_STREAM)).then(0))
        latest = (
            pl.concat([self._states.filter(is_affected), new])
            .sort(*_STREAM, "ts", "ID", maintain_order=True)
            .with_columns(
                since=pl.when(is_run_start(*_STREAM, "state")).then("since").forward_fill()
            )
            .with_columns(was_ready=was_ready.forward_fill())
            .unique(_STREAM, keep="last")
        )
        self._states = _replace_rows(self._states, is_affected, latest)
        return new[_SESSION]

    def _join_latest_states(self, channels: pl.DataFrame) -> pl.DataFrame:
        channels = channels.with_row_index("channel")
        latest = (
            channels.join(self._states.filter(_is_in_sessions(channels[_SESSION])), [*LOGIN, "dnd"])
            .filter(MATCHES_CHANNEL, pl.col("START_TS") <= TS)
            .sort("ts", "ID")
            .unique("channel", keep="last")
            .select("channel", "ts", "since", "was_ready", "state", "logs_off")
        )
        has_left = pl.col("LOGOUT_TS").is_not_null() | pl.col("logs_off").fill_null(False)
        initial_state = pl.when("dnd").then(ABSENT).otherwise(LOGGED_ON)
        return channels.join(latest, "channel", "left").select(
            *_CHANNEL,
            "was_ready",
            has_left=has_left,
            sign=pl.coalesce("LOGOUT_TS", "ts", "START_TS"),
            since=pl.max_horizontal("since", "START_TS"),
            state=pl.when(has_left)
            .then(ABSENT)
            .otherwise(pl.col("state").fill_null(initial_state)),
        )

    def _select_active_channels(self) -> pl.DataFrame:
        """A newer login on a channel, or a redundant IDB's newer copy, supersedes the others."""
        channels = _select_first_per_key(
            self._channel_states, _CHANNEL_KEY, -pl.col("sign"), -pl.col("START_TS")
        )
        return channels.filter(~pl.col("has_left"))

    def get_agent_states(self, now: int) -> pl.DataFrame:
        """Returns `state`, `since`, START_TS, `device_key` and `reason` per agent and medium.

        `was_ready` is when the agent last became ready.
        """
        ranked = [
            *(STATE_KEYS[name] for name in self._options.get(model.STATE_PRIORITY)),
            LOGGED_ON,
        ]
        is_silent = pl.col("sign") < now - self._options.get(model.MAX_STATE_DURATION)
        max_session_seconds = 3600 * self._options.get(model.MAX_SESSION_HOURS)
        channels = self._select_active_channels().filter(
            pl.col("state") != ABSENT, pl.col("sign") > now - max_session_seconds
        )
        rank = pl.col("state").replace_strict(ranked, range(len(ranked)), default=len(ranked))
        reasons = (
            self._reasons.sort("CREATED_TS", "ID")
            .select(
                SOURCE,
                pl.col("SESSIONID").alias(_SESSION),
                state=history.decode_state_key(pl.col("AGENTSTATE"), self._codes),
                reason="VALUE",
            )
            .unique([*LOGIN, "state"], keep="last")
        )
        return (
            _select_first_per_key(
                channels, _CHANNEL_KEY[:2], is_silent & ~pl.col("dnd"), rank, pl.col("since")
            )
            .join(reasons, [*LOGIN, "state"], "left")
            .select(
                *_CHANNEL_KEY[:2], "state", "since", "was_ready", "START_TS", "device_key", "reason"
            )
        )

    def evict_ended_sessions(self, watermark: int) -> None:
        """Always keeps recent rows, since their login row may arrive later."""
        cutoff_ts = watermark - RETENTION_SECONDS
        occupied = self._channel_states.join(
            self._select_active_channels().filter(~pl.col("dnd")), _CHANNEL_KEY, "semi"
        )
        recent = self._channel_states.filter(pl.col("sign") >= cutoff_ts)
        session_ids = pl.concat([occupied.filter(~pl.col("has_left")), recent])[_SESSION]
        self._channel_states = self._channel_states.filter(_is_in_sessions(session_ids))
        self._channels = self._channels.filter(_is_in_sessions(session_ids))
        is_new = pl.col("CREATED_TS") >= cutoff_ts
        self._rows = {
            table: rows.filter(_is_in_sessions(session_ids) | is_new)
            for table, rows in self._rows.items()
        }
        self._states = self._states.filter(_is_in_sessions(session_ids) | (TS >= cutoff_ts))
        self._reasons = self._reasons.filter(
            pl.col("SESSIONID").is_in(session_ids.implode()) | is_new
        )


def _select_first_per_key(
    rows: pl.DataFrame, key: tuple[str, ...], *order: pl.Expr
) -> pl.DataFrame:
    """Nearly every key has one row, so only the others are sorted."""
    is_duplicate = rows.select(key).is_duplicated()
    if not is_duplicate.any():
        return rows
    winners = rows.filter(is_duplicate).sort(order).unique(key, keep="first")
    return pl.concat([rows.filter(~is_duplicate), winners])


def _upsert_rows(table: Table, existing: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    new = new.unique(table.key, keep="last")
    return pl.concat([existing.join(new, table.key, "anti"), new], rechunk=True)


def _replace_rows(existing: pl.DataFrame, is_replaced: pl.Expr, new: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([existing.filter(~is_replaced), new], rechunk=True)
