"""The simulated dialler. It originates most outbound calls, and adds failed attempts."""

from itertools import product
from typing import TYPE_CHECKING

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_row_builder import Call
from infomart_assets.model.core import outbound
from infomart_assets.model.core.outbound_codes import ANSWER, PREDICTIVE, PREVIEW
from infomart_assets.simulator import flows, names, workforce
from infomart_assets.simulator.mix import FLOWS
from infomart_assets.simulator.scene import CUSTOMER, Scene
from resources.table import Table
from resources.windows import DAY

if TYPE_CHECKING:
    from infomart_assets.simulator.centre import Centre

_CAMPAIGNS = (301, 302)
_FIRST_LIST, _FIELD, _GROUP = 401, 501, 1000
_OUTBOUND = [flow.simulate for flow in FLOWS].index(flows.simulate_outbound)
_FAILURES = pl.Series([6, 7, 7, 9, 9, 11, 17, 26, 51])
_LEAD_SECONDS = 15
_CALLER = pl.col("caller")
_CAMPAIGN = _CAMPAIGNS[0] + (_CALLER % 7 < 3).cast(pl.Int64)


def build_configuration(centre: Centre) -> dict[Table, pl.DataFrame]:
    tables = {
        outbound.GC_CAMPAIGN: workforce.build_named_objects(
            _CAMPAIGNS[0], "Renewals", "Collections"
        ),
        outbound.GC_CALLING_LIST: workforce.build_named_objects(
            _FIRST_LIST, "Customers", "Prospects"
        ),
        outbound.GC_FIELD: workforce.build_named_objects(_FIELD, "account"),
    }
    return workforce.with_configuration_defaults(centre, tables)


def build_scenes(
    centre: Centre, calls: pl.DataFrame, shifts: pl.DataFrame, is_first_batch: bool
) -> list[Scene]:
    campaign_calls = calls.filter(pl.col("flow") == _OUTBOUND, _CALLER % 5 > 0)
    attempts = [_build_answered_attempts(campaign_calls), _build_failed_attempts(campaign_calls)]
    return [_build_sessions(shifts), *attempts] if is_first_batch else attempts


def _format_session_id(mode: int, campaign: pl.Expr) -> pl.Expr:
    return pl.format(f"G{{}}-{{}}-{mode}", "day_mark", campaign)


def _build_sessions(shifts: pl.DataFrame) -> Scene:
    days = shifts.group_by("day_mark", maintain_order=True).agg(pl.min("login"), pl.max("off_duty"))
    scene = Scene(days)
    for mode, campaign in product((PREDICTIVE, PREVIEW), _CAMPAIGNS):
        scene.add_rows(
            outbound.GO_CAMPAIGN,
            SESSID=_format_session_id(mode, pl.lit(campaign)),
            CAMPAIGNID=campaign,
            GROUPID=_GROUP,
            STATE=0,
            DIALMODE=mode,
            TENANTID=names.TENANT,
            CREATED_TS=pl.col("login") // DAY * DAY,
            TERMINATED_TS=pl.col("off_duty"),
        )
    return scene


def _build_answered_attempts(calls: pl.DataFrame) -> Scene:
    """The agent previews the record and then makes the call that the outbound flow writes."""
    scene, call = Scene(calls), Call(pl.col("id"), pl.col("id"))
    start = pl.max_horizontal("arrival", flows.OFFERED - _LEAD_SECONDS)
    attempt = _add_chain(scene, PREVIEW, start, flows.TALKED + flows.WRAP, pl.lit(ANSWER))
    scene.add_user_data(call, "GSW_CALL_ATTEMPT_GUID", attempt, flows.OFFERED)
    scene.add_rows(
        outbound.GOX_CHAIN_CALL,
        CHAINGUID=_format_chain_guid(PREVIEW),
        CALLID=call.id,
        CALLATTID=attempt,
        ADDED_TS=flows.OFFERED,
    )
    return scene


def _build_failed_attempts(calls: pl.DataFrame) -> Scene:
    """The dialler's own equipment makes these attempts, so they leave no call."""
    scene, result = Scene(calls), pl.lit(_FAILURES).gather(_CALLER % len(_FAILURES))
    _add_chain(scene, PREDICTIVE, flows.ARRIVAL, flows.ARRIVAL + flows.RING, result)
    return scene


def _format_chain_guid(mode: int) -> pl.Expr:
    return pl.format(f"{{}}-chain{mode}", "id")


def _add_chain(scene: Scene, mode: int, start: pl.Expr, end: pl.Expr, result: pl.Expr) -> pl.Expr:
    """Adds a chain of one record with one attempt. Returns the attempt's id."""
    guid, attempt = _format_chain_guid(mode), pl.format(f"{{}}-try{mode}", "id")
    record = {"CHAINGUID": guid, "RECORDHANDLE": pl.lit(1)}
    scene.add_rows(
        outbound.GO_CHAIN,
        CHAINGUID=guid,
        SESSID=_format_session_id(mode, _CAMPAIGN),
        CAMPAIGNID=_CAMPAIGN,
        GROUPID=_GROUP,
        CALLINGLISTID=_FIRST_LIST + _CALLER % 2,
        CHAINID=_CALLER,
        CALLRESULT=result,
        CREATED_TS=start,
        TERMINATED_TS=end,
    )
    scene.add_rows(
        outbound.GO_RECORD,
        **record,
        RECORDID=_CALLER,
        CHAINN=0,
        CONTACTINFO=CUSTOMER.name,
        CONTACTINFOTYPE=1 + _CALLER % 4,
        TYPE=pl.when(_CALLER % 11 < 2).then(5 + _CALLER % 11).otherwise(2),
        STATUS=3,
        ATTEMPTS=1 + _CALLER % 3,
        LOADED_TS=start,
    )
    account = pl.format("A{}", _CALLER)
    scene.add_rows(
        outbound.GO_CUSTOM_FIELDS, **record, FIELDID=_FIELD, VALUE=account, LOADED_TS=start
    )
    for state, timestamp, outcome in ((2, start, None), (3, end, result)):
        scene.add_rows(
            outbound.GO_CHAINREC_HIST,
            **record,
            STATE=state,
            CALLATTID=attempt,
            CALLRESULT=outcome,
            ADDED_TS=timestamp,
        )
    return attempt
