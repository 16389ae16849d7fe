"""Builds GIDB rows from parties' state intervals, for formats with no fixed call structure.

`calls` has CALLID, CALLTYPE, MEDIATYPE, CALLANI, CALLDNIS, `start`, `end` and a number, `call`.
Each row of `intervals` is one `part` of a `call`, with a `kind` and `name`, in one `state` from
`since` to `until`. Parts are numbered from 1, and a queue shares its `offer` with the agents that
it rang. Integers replace the ids until the end, because sorting and joining text is far slower.

`child_calls` defines the kinds and states. Times are epoch seconds. The caller needs no interval.
Build `intervals` with `select_intervals` and `collect_intervals`.
"""

import polars as pl

from infomart_assets.extract.files.gidb_rows.child_calls import (
    AGENT,
    CHILD_CALL_BASE,
    DIALLING,
    HOLDING,
    MENU,
    OUTSIDE,
    PART,
    QUEUE,
    QUEUED,
    RINGING,
    ROUTER,
    TALKING,
    WRAPPING,
    add_child_calls,
)
from infomart_assets.extract.files.gidb_rows.named_objects import (
    TENANT,
    ensure_agent_dbids,
    ensure_device_dbids,
)
from infomart_assets.model.core import gidb
from infomart_assets.model.core.expressions import is_run_end, is_run_start, rank_in_run
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.validation import with_datetime_columns
from resources.table import Table
from resources.windows import DAY, get_bounding_window

MENU_NAME = "Voice menu"
MAX_PHASE_SECONDS = 2 * DAY
_STATE_CHANGED, _ADDED, _OPEN_MEDIA = 3, 2, 1000
_SCHEMA = {
    "call": pl.Int64(),
    "part": pl.Int64(),
    "offer": pl.Int64(),
    "kind": pl.Int8(),
    "name": pl.String(),
    "state": pl.Int8(),
    "since": pl.Int64(),
    "until": pl.Int64(),
    "joins": pl.Boolean(),
}
_CALL, _KIND, _STATE = map(pl.col, ("call", "kind", "state"))
Value = pl.Expr | str | int | None


def select_intervals(
    rows: pl.LazyFrame,
    kind: Value,
    state: Value,
    since: Value,
    until: Value,
    **extra_columns: Value,
) -> pl.LazyFrame:
    """Returns an interval for each row that has both times. A string argument names a column."""
    columns = {
        "kind": kind,
        "state": state,
        "since": since,
        "until": until,
        "joins": False,
        **extra_columns,
    }
    intervals = rows.with_columns(**columns).select(
        pl.col(name).cast(dtype) for name, dtype in _SCHEMA.items()
    )
    return intervals.drop_nulls(["since", "until"])


def collect_intervals(intervals: list[pl.LazyFrame]) -> pl.DataFrame:
    return pl.concat(frame.collect(engine="in-memory") for frame in intervals).rechunk()


def build_media_columns(name: pl.Expr, codes: Codes) -> dict[str, pl.Expr]:
    """Maps a platform's media type `name` to columns of `calls`."""
    name = name.str.to_lowercase().fill_null("voice")
    code_by_name = {
        "voice": codes.media_voice[0],
        "callback": codes.media_voice[0],
        "email": codes.media_email[0],
        "chat": codes.media_chat[0],
    }
    media_code = name.replace_strict(code_by_name, default=_OPEN_MEDIA, return_dtype=pl.Int32)
    return {"MEDIATYPE": media_code, "GSYS_EXT_VCH1": pl.when(media_code == _OPEN_MEDIA).then(name)}


def build_gidb_rows(
    writer: IngestWriter,
    calls: pl.DataFrame,
    intervals: pl.DataFrame,
    attached: pl.DataFrame | None = None,
    names_are_dbids: bool = False,
) -> dict[Table, pl.DataFrame]:
    """Returns the GIDB rows by table. A call with a ROOTIRID joins that call's interaction.

    With `names_are_dbids`, the caller has stored the configuration of the agents and devices.
    """
    if calls.is_empty():
        return {}
    codes = Codes.from_options(writer.job.options)
    if "ROOTIRID" not in calls.columns:
        calls = calls.with_columns(ROOTIRID="CALLID")
    calls, intervals = add_child_calls(calls.cast({"call": pl.Int64}), intervals, codes)
    rows = _build_party_rows(writer, calls, intervals, codes, names_are_dbids)
    rows[gidb.G_CALL] = calls.with_columns(
        ID=1,
        IRID="CALLID",
        STATE=2,
        TENANTID=TENANT,
        CREATED_TS="start",
        TERMINATED_TS="end",
        # Marks the call as loaded from a file. Record versions are resolved before this step.
        RECORD_DIGEST=0,
    )
    if attached is not None:
        rows[gidb.G_USERDATA_HISTORY] = build_user_data(calls, attached)
    return {table: with_datetime_columns(frame, table) for table, frame in rows.items()}


def build_user_data(calls: pl.DataFrame, attached: pl.DataFrame) -> pl.DataFrame:
    """`attached` has `call`, KEYNAME and VALUE. The last value of a key counts."""
    return (
        attached.select(_CALL.cast(pl.Int64), "KEYNAME", "VALUE")
        .filter(pl.col("VALUE") != "")
        .sort("call", "KEYNAME", maintain_order=True)
        .filter(is_run_end("call", "KEYNAME"))
        .with_columns(ID=rank_in_run("call"), CHANGETYPE=_ADDED, TYPE=1, TENANTID=TENANT)
        .join(
            calls.select(_CALL.cast(pl.Int64), "CALLID", ADDED_TS="start"),
            "call",
            maintain_order="left",
        )
    )


def _lookup_code(column: pl.Expr, codes_by_value: dict[int, tuple[int, ...]]) -> pl.Expr:
    table = [codes_by_value.get(value, (None,))[0] for value in range(WRAPPING + 1)]
    return pl.lit(pl.Series(table, dtype=pl.Int32)).gather(column)


def _build_party_rows(
    writer: IngestWriter,
    calls: pl.DataFrame,
    intervals: pl.DataFrame,
    codes: Codes,
    names_are_dbids: bool,
) -> dict[Table, pl.DataFrame]:
    state_codes = {
        DIALLING: codes.state_initiated,
        RINGING: codes.state_alerting,
        TALKING: codes.state_connected,
        HOLDING: codes.state_held,
        QUEUED: codes.state_queued,
    }
    intervals = intervals.sort(*PART, "since", "until", maintain_order=True)
    intervals = intervals.with_columns(party=is_run_start(*PART).cum_sum() - 1)
    parties = _identify_parties(
        writer, calls, intervals.filter(is_run_start("party")), codes, names_are_dbids
    )

    def gather_party_column(name: str) -> pl.Expr:
        return pl.lit(parties[name]).gather(pl.col("party"))

    on_call = intervals.filter(_STATE != WRAPPING).select(
        "party",
        PARTYID=gather_party_column("PARTYID"),
        PSEQ=rank_in_run("party").cast(pl.Int32),
        STATE=_lookup_code(_STATE, state_codes),
        ADDED_TS="since",
        CREATED_TS=pl.when(is_run_start("party")).then("since").forward_fill(),
        TERMINATED_TS=pl.max("until").over("party"),
    )
    is_first = pl.col("PSEQ") == 1
    on_call = on_call.with_columns(
        PREVSTATE=pl.when(is_first).then(0).otherwise(pl.col("STATE").shift(1)),
        CHANGETYPE=pl.when(is_first).then(codes.party_change_created[0]).otherwise(_STATE_CHANGED),
    )
    last = on_call.filter(is_run_end("party")).with_columns(
        pl.col("PSEQ") + 1,
        STATE=0,
        PREVSTATE="STATE",
        CHANGETYPE=codes.party_change_ended[0],
        ADDED_TS="TERMINATED_TS",
    )
    history = pl.concat([on_call, last]).drop("CREATED_TS", "TERMINATED_TS")
    present = parties[last["party"]] if last.height < parties.height else parties
    wraps = intervals.filter(_STATE == WRAPPING, pl.col("until") > pl.col("since")).with_columns(
        PARTYID=gather_party_column("PARTYID"),
        AGENTID=gather_party_column("AGENTID"),
        ID=2 * rank_in_run("party"),
    )
    wrap_edges = [
        wraps.with_columns(pl.col("ID") - 1, STATE=codes.agent_wrap_up[0], ADDED_TS="since"),
        wraps.with_columns(STATE=codes.agent_logged_off[0], ADDED_TS="until"),
    ]
    return {
        gidb.G_PARTY: present.hstack(last["STATE", "PREVSTATE", "CREATED_TS", "TERMINATED_TS"]),
        gidb.G_PARTY_HISTORY: history.with_columns(PHID="PSEQ"),
        gidb.G_AGENT_STATE_HISTORY: pl.concat(wrap_edges, how="vertical_relaxed").with_columns(
            LOGINSESSIONID="PARTYID", SEQ="ID"
        ),
    }


def _identify_parties(
    writer: IngestWriter,
    calls: pl.DataFrame,
    parts: pl.DataFrame,
    codes: Codes,
    names_are_dbids: bool,
) -> pl.DataFrame:
    """Returns the G_PARTY columns that identify each part."""
    first_seen = get_bounding_window(parts["since"]).start
    devices = {
        MENU: codes.device_ivr_port,
        QUEUE: codes.device_queue,
        ROUTER: codes.device_routing_point,
    }

    def select_names(kind: int) -> pl.Series:
        return parts.select(pl.when(_KIND == kind).then("name")).to_series()

    if names_are_dbids:
        dbid = pl.col("name").cast(pl.Int32, strict=False)
        # Other media identify a queue by its name.
        endpoints = (
            writer.transaction.scan(gidb.GC_ENDPOINT).select("ID", "DN").collect().unique("ID")
        )
        queue_name = dbid.replace_strict(endpoints["ID"], endpoints["DN"], default=None)
        resources: dict[str, pl.Expr | pl.Series] = {
            "AGENTID": pl.when(_KIND == AGENT).then(dbid),
            "ENDPOINTID": pl.when(_KIND.is_in(list(devices))).then(dbid),
            "ENDPOINTDN": pl.when(_KIND == OUTSIDE)
            .then("name")
            .when(_KIND == QUEUE, is_voice=False)
            .then(queue_name),
        }
    else:
        resources = {
            "AGENTID": ensure_agent_dbids(writer, select_names(AGENT), first_seen),
            "ENDPOINTID": pl.coalesce(
                ensure_device_dbids(writer, select_names(kind), devices[kind][0], first_seen)
                for kind in (MENU, QUEUE)
            ),
            "ENDPOINTDN": pl.when(_KIND != AGENT).then("name"),
        }
    call_columns = calls.select(
        "call", "CALLID", is_voice=pl.col("MEDIATYPE").is_in(codes.media_voice)
    )
    parts = parts.join(call_columns, "call", "left", maintain_order="left")
    multimedia_type = _lookup_code(_KIND, {QUEUE: codes.party_queue, AGENT: codes.party_place})
    party_type = (
        pl.when(_KIND == OUTSIDE)
        .then(codes.party_external[0])
        .when(~pl.col("is_voice"))
        .then(multimedia_type)
    )
    parts = parts.with_columns(PARTYID=pl.format("{}:{}", "CALLID", "part"))
    # A consulted agent who takes the call over is the same party in both calls.
    is_child_party = parts.select((_CALL >= CHILD_CALL_BASE) & (pl.col("part") > 0)).to_series()
    parent_party_ids = parts["PARTYID"].filter(is_child_party).str.replace(r"-[rc]\d+(:\d+)$", "$1")
    return parts.select(
        "PARTYID",
        "CALLID",
        PARTYGUID=parts["PARTYID"].clone().scatter(is_child_party.arg_true(), parent_party_ids),
        ID="part",
        TYPE=party_type.otherwise(codes.party_internal[0]),
        **resources,
        ENDPOINTTYPE=_lookup_code(_KIND, {**devices, AGENT: codes.device_extension}),
        TENANTID=TENANT,
    )
