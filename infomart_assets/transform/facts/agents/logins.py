"""Maintains STG_AGENT_LOGIN: each login to a device or medium, and its end time."""

import polars as pl

from infomart_assets.model.core import agent_activity as model
from infomart_assets.model.core.agent_activity import STG_AGENT_LOGIN
from infomart_assets.model.core.dimensions import NO_VALUE, PLACE, TENANT, UNKNOWN
from infomart_assets.model.core.gidb import G_LOGIN_SESSION, GX_SESSION_ENDPOINT
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.fact_periods import ACTIVE, START, UNTIL, merge_runs, with_runs
from infomart_assets.runtime.inferred_members import add_placeholders, with_keys
from infomart_assets.runtime.watermarks import read_watermarks
from infomart_assets.transform.dimensions.media import with_media
from infomart_assets.transform.dimensions.resource import ResourceKeys
from infomart_assets.transform.facts.agents import history, inactivity
from infomart_assets.transform.facts.agents.history import (
    LOGIN,
    MATCHES_CHANNEL,
    TS,
    StateHistoryReader,
)
from resources.lake import Snapshot
from resources.options import Options
from resources.transaction import Change, Transaction
from resources.windows import ALL_TIME, Window, get_bounding_window

OPEN_UNTIL_TS = ALL_TIME.end - 1
_MAX_LEAD_SECONDS = 60
"""The maximum time by which a device row may precede its login."""
_ACTIVITY_COLUMNS = ("LAST_STATE_TS", "LOGGED_OFF_TS")
_LAST_ACTIVITY = pl.max_horizontal("START_TS", *_ACTIVITY_COLUMNS)
_KEY = list(STG_AGENT_LOGIN.key)


def read_overlapping(snapshot: Snapshot, window: Window) -> pl.DataFrame:
    """Returns the logins that overlap `window` or end exactly at its start."""
    rows = snapshot.scan_overlapping(STG_AGENT_LOGIN, window)
    return rows.filter(window.start <= UNTIL, START < UNTIL).collect()


def update_logins(
    transaction: Transaction,
    options: Options,
    window: Window,
    since: int,
    changed_states: pl.DataFrame,
    high_watermark: int,
    horizon: int,
) -> Change:
    """Updates the logins that changed in `window` or have activity in `changed_states`.

    State rows after `high_watermark` are still pending. Rows from `horizon` on are future rows.
    """
    codes = Codes.from_options(options)
    reader, limit = StateHistoryReader(transaction, codes), inactivity.get_limit_seconds(options)
    affected = inactivity.find_affected_sessions(transaction, window, since, changed_states, limit)
    ids, stored, sessions = _read_changed_logins(transaction, window, since, affected, limit)
    rebuilt = STG_AGENT_LOGIN.create_empty()
    if not ids.is_empty():
        inverted = sessions.filter(inactivity.IS_INVERTED)
        sessions = inactivity.repair_inverted_sessions(sessions, reader, limit)
        rebuilt = build_device_logins(sessions, _read_devices(transaction, sessions), codes)
        rebuilt, gaps = inactivity.cut_logins(rebuilt, reader, limit, horizon)
        inactivity.record_cuts(transaction, ids, gaps, inverted)
    rebuilt = _with_keys(transaction, options, rebuilt, codes)
    if since:
        rebuilt = rebuilt.drop(_ACTIVITY_COLUMNS).join(
            stored.filter(pl.col("LOGOUT_TS").is_null()).select(
                *_KEY, *_ACTIVITY_COLUMNS, seen=True
            ),
            _KEY,
            "left",
        )
    else:
        rebuilt = rebuilt.with_columns(seen=None)
    is_open = pl.col("LOGOUT_TS").is_null()
    closed = STG_AGENT_LOGIN.conform(rebuilt.filter(~is_open).drop(_ACTIVITY_COLUMNS))
    unseen = rebuilt.filter(is_open, pl.col("seen").is_null())
    if not unseen.is_empty():
        past = Window(
            get_bounding_window(unseen["START_TS"]).start, min(high_watermark + 1, horizon)
        )
        unseen = _with_last_activity(unseen, reader.scan_changes(past))
    stored_open = _read_open_logins(transaction).join(ids, LOGIN, "anti")
    open_logins = pl.concat(
        map(STG_AGENT_LOGIN.conform, (stored_open, unseen, rebuilt.filter(is_open, "seen")))
    )
    open_logins = _with_last_activity(open_logins, changed_states.lazy())

    # A login that timed out earlier is unchanged, unless rows changed near its end.
    earliest = get_bounding_window(
        pl.Series([window.start]), stored["START_TS"], rebuilt["START_TS"]
    ).start
    deadline = _LAST_ACTIVITY + options.get(model.MAX_STATE_DURATION)
    open_logins = open_logins.filter((ACTIVE == 1) | (deadline >= earliest))
    search_window = get_bounding_window(
        open_logins["START_TS"], open_logins.select(deadline).to_series()
    )
    others = transaction.scan(STG_AGENT_LOGIN, search_window).collect().join(ids, LOGIN, "anti")
    all_logins = pl.concat([others, closed, open_logins])
    resolved = with_ends(open_logins, all_logins, read_watermarks(transaction), options)
    old = pl.concat([stored, stored_open.join(resolved, _KEY, "semi")])
    return transaction.replace(STG_AGENT_LOGIN, old, pl.concat([closed, resolved]))


def _read_open_logins(snapshot: Snapshot) -> pl.DataFrame:
    return snapshot.scan_overlapping(STG_AGENT_LOGIN, Window(OPEN_UNTIL_TS, ALL_TIME.end)).collect()


def _read_changed_logins(
    snapshot: Snapshot, window: Window, since: int, affected: pl.DataFrame, limit: int
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Returns the ids, stored rows and G_LOGIN_SESSION rows of changed and `affected` logins."""
    forced_logins = STG_AGENT_LOGIN.create_empty() if since else read_overlapping(snapshot, window)
    changed_rows = (
        snapshot.scan(table, window, since) for table in (G_LOGIN_SESSION, GX_SESSION_ENDPOINT)
    )
    id_frames = (
        rows.select(LOGIN) for rows in (forced_logins.lazy(), affected.lazy(), *changed_rows)
    )
    ids = pl.concat(id_frames).unique().collect()
    if ids.is_empty():
        return ids, STG_AGENT_LOGIN.create_empty(), G_LOGIN_SESSION.create_empty()

    def filter_by_ids(rows: pl.LazyFrame) -> pl.DataFrame:
        return rows.join(ids.lazy(), LOGIN, "semi").collect()

    search_window = get_bounding_window(pl.Series(window), forced_logins["START_TS"]).expand_by(
        _MAX_LEAD_SECONDS
    )
    rows = snapshot.scan_overlapping(G_LOGIN_SESSION, Window(search_window.start, ALL_TIME.end))
    sessions = filter_by_ids(
        rows.filter((pl.col("CREATED_TS") < search_window.end) | inactivity.IS_INVERTED)
    )
    # A row that references a login outside this time range does not affect that login.
    ids = pl.concat([sessions.select(LOGIN), forced_logins.select(LOGIN)]).unique()
    repaired_starts = sessions.filter(inactivity.IS_INVERTED)["TERMINATED_TS"] - limit
    starts = (sessions["CREATED_TS"], repaired_starts, forced_logins["START_TS"], pl.Series(window))
    first = get_bounding_window(*starts).start
    stored = filter_by_ids(snapshot.scan(STG_AGENT_LOGIN, Window(first, ALL_TIME.end)))
    return ids, stored, sessions


def _read_devices(snapshot: Snapshot, sessions: pl.DataFrame) -> pl.DataFrame:
    lifetime = get_bounding_window(
        sessions["CREATED_TS"], sessions["TERMINATED_TS"].fill_null(OPEN_UNTIL_TS)
    )
    rows = snapshot.scan(GX_SESSION_ENDPOINT, lifetime.expand_by(_MAX_LEAD_SECONDS))
    return rows.join(sessions.lazy(), LOGIN, "semi").collect()


def build_device_logins(
    sessions: pl.DataFrame, devices: pl.DataFrame, codes: Codes
) -> pl.DataFrame:
    """Returns one row per continuous interval on a device or medium, regardless of queue."""
    ends = pl.min_horizontal(pl.when(~inactivity.IS_INVERTED).then("TERMINATED_TS"), "session_end")
    sessions = sessions.select(
        *LOGIN,
        "PRIMARYDEVICEID",
        session_agent="AGENTID",
        session_place="PLACEID",
        session_start="CREATED_TS",
        session_end="TERMINATED_TS",
        TENANT_KEY=pl.col("TENANTID").fill_null(UNKNOWN),
        AGENT_LOCATION_STRING=pl.col("GSYS_EXT_VCH1").replace("", None),
    )
    created = pl.col("CREATED_TS")
    listed = devices.join(sessions, LOGIN).filter(
        created >= pl.col("session_start") - _MAX_LEAD_SECONDS,
        created <= pl.col("session_end").fill_null(OPEN_UNTIL_TS),
    )
    # A site that does not keep GX_SESSION_ENDPOINT still has its telephone logins.
    without_device = sessions.join(listed, LOGIN, "anti").filter(
        pl.col("PRIMARYDEVICEID").ne_missing(0)
    )
    rows = pl.concat(
        [listed, without_device.with_columns(ENDPOINTID="PRIMARYDEVICEID")], how="diagonal"
    )
    rows = rows.with_columns(pl.col("MEDIATYPE").fill_null(codes.media_voice[0])).with_columns(
        pl.col("ENDPOINTID").fill_null(0),
        AGENTID=_coalesce_dbids("AGENTID", "session_agent"),
        PLACE_KEY=_coalesce_dbids("PLACEID", "session_place"),
        MEDIUM=history.compute_medium(codes),
        START_TS=pl.max_horizontal(created, "session_start"),
        UNTIL_TS=ends.fill_null(OPEN_UNTIL_TS),
        ACTIVE_FLAG=0,
    )
    rows = rows.filter(START < UNTIL).drop_nulls("AGENTID")
    intervals = merge_runs(with_runs(rows, _KEY[:-1], "ID"))
    return intervals.with_columns(LOGOUT_TS=pl.when(UNTIL < OPEN_UNTIL_TS).then(UNTIL))


def _coalesce_dbids(*dbids: str) -> pl.Expr:
    return pl.coalesce(pl.when(pl.col(name) > 0).then(name) for name in dbids)


def _with_keys(
    transaction: Transaction, options: Options, rows: pl.DataFrame, codes: Codes
) -> pl.DataFrame:
    if rows.is_empty():
        return STG_AGENT_LOGIN.create_empty()
    keys, tenant, device = (
        ResourceKeys(transaction, codes),
        pl.col("TENANT_KEY"),
        pl.col("ENDPOINTID"),
    )
    null_name = pl.lit(None, pl.String)
    devices = keys.resolve_device_keys(rows, device, null_name, pl.col("ENDPOINTTYPE"), tenant)
    rows = with_media(transaction, rows, options).with_columns(
        RESOURCE_KEY=keys.resolve_agent_keys(rows, pl.col("AGENTID"), tenant),
        PRIMARY_MEDIA_RESOURCE_KEY=pl.when(device > 0).then(devices).otherwise(NO_VALUE),
    )
    add_placeholders(transaction, TENANT, rows["TENANT_KEY"])
    add_placeholders(transaction, PLACE, rows["PLACE_KEY"])
    location = ["AGENT_LOCATION_STRING"]
    locations = rows.select(location).drop_nulls().unique()
    locations = with_keys(transaction, model.AGENT_LOCATION, locations, location)
    return STG_AGENT_LOGIN.conform(rows.join(locations, location, "left"))


def _with_last_activity(logins: pl.DataFrame, rows: pl.LazyFrame) -> pl.DataFrame:
    """Updates the activity columns from `rows`. A state on any device counts as activity."""
    if logins.is_empty():
        return logins
    logs_off = pl.col("logs_off")
    latest = (
        rows.join(logins.lazy().select(_KEY), LOGIN)
        .filter(TS >= START)
        .group_by(_KEY)
        .agg(on=TS.filter(~logs_off).max(), off=TS.filter(logs_off & MATCHES_CHANNEL).max())
        .collect()
    )
    return logins.join(latest, _KEY, "left").select(
        pl.exclude("on", "off", *_ACTIVITY_COLUMNS),
        LAST_STATE_TS=pl.max_horizontal("LAST_STATE_TS", "on"),
        LOGGED_OFF_TS=pl.max_horizontal("LOGGED_OFF_TS", "off"),
    )[logins.columns]


def with_ends(
    logins: pl.DataFrame, others: pl.DataFrame, source_watermarks: dict[int, int], options: Options
) -> pl.DataFrame:
    """Ends each login without a logout at the earliest evidence of its end, or leaves it open."""
    login_key = ["AGENTID", "MEDIUM", "ENDPOINTID"]
    rows = logins.sort("START_TS").join_asof(
        others.select(*login_key, next_login="START_TS").sort("next_login"),
        left_on="START_TS",
        right_on="next_login",
        by=login_key,
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    max_end = START + options.get(model.MAX_SESSION_HOURS) * 3600
    deadline = pl.min_horizontal(
        _LAST_ACTIVITY + options.get(model.MAX_STATE_DURATION),
        pl.when(max_end > _LAST_ACTIVITY).then(max_end),
    )
    watermark = pl.col(SOURCE).replace_strict(
        source_watermarks, default=None, return_dtype=pl.Int64
    )
    watermark = watermark.fill_null(_LAST_ACTIVITY)
    replaced = pl.col("next_login").clip(lower_bound=_LAST_ACTIVITY)
    end = pl.min_horizontal(
        pl.when(pl.col("LOGGED_OFF_TS") == _LAST_ACTIVITY).then("LOGGED_OFF_TS"),
        pl.when(replaced < deadline).then(replaced),
        pl.when(watermark >= deadline).then(deadline),
    )
    return STG_AGENT_LOGIN.conform(
        rows.with_columns(
            UNTIL_TS=end.fill_null(pl.max_horizontal(START, watermark) + 1),
            ACTIVE_FLAG=end.is_null(),
        )
    )
