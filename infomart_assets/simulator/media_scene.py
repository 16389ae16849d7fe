"""Builds the IDB rows of simulated chats and e-mail."""

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_row_builder import Call, Device, Value
from infomart_assets.model.core import gidb
from infomart_assets.model.core.multimedia import GM_F_USERDATA, GM_L_USERDATA
from infomart_assets.simulator import names, workforce
from infomart_assets.simulator.names import CODES
from infomart_assets.simulator.scene import Scene, States

CHAT, EMAIL, SOCIAL = MEDIA = ("Chat", "Email", "Social")
_OPEN_MEDIA = 1000
_NUMBERS = pl.Series([CODES.media_chat[0], CODES.media_email[0], _OPEN_MEDIA])
_MEDIUM_NAME = pl.lit(pl.Series(MEDIA)).gather("medium")
_MEDIUM = {
    "MEDIATYPE": pl.lit(_NUMBERS).gather("medium"),
    "GSYS_EXT_VCH1": pl.when(_MEDIUM_NAME == SOCIAL).then(_MEDIUM_NAME),
}
INBOUND_QUEUE = Device(pl.format("{}_Inbound", _MEDIUM_NAME))
_CUSTOMER, _CENTRE = pl.format("customer{}@example.com", "caller"), "service@example.com"
_SUBJECTS = pl.Series(["My bill", "Delivery", "A refund", "New address"])
_AGENT = pl.col("agent")
_STATE_CHANGED = 3


class MediaScene(Scene):
    def __init__(self, records: pl.DataFrame) -> None:
        super().__init__(records)
        self.busy_intervals: list[pl.LazyFrame] = []

    def add_message(
        self, subtype: str, start: pl.Expr, end: pl.Expr | None, parent: Call | None = None
    ) -> Call:
        call_id = parent.id + "r" if parent else pl.col("id")
        call, inbound = Call(call_id, pl.col("id")), subtype.startswith("Inbound")
        self.add_rows(
            gidb.G_CALL,
            CALLID=call.id,
            PARENTCALLID=parent.id if parent else None,
            IRID=call.id,
            ROOTIRID=call.record,
            STATE=1 if end is None else 2,
            CALLTYPE=(CODES.call_inbound if inbound else CODES.call_outbound)[0],
            TENANTID=names.TENANT,
            CALLDNIS=_CENTRE if inbound else _CUSTOMER,
            CREATED_TS=start,
            TERMINATED_TS=end,
            **_MEDIUM,
        )
        self.add_rows(
            GM_F_USERDATA,
            CALLID=call.id,
            G_FROM_ADDRESS=_CUSTOMER if inbound else _CENTRE,
            G_SUBJECT=pl.lit(_SUBJECTS).gather(pl.col("caller") % len(_SUBJECTS)),
            G_ORIGIN_SOURCE=_MEDIUM_NAME,
            G_SUB_TYPE=subtype,
            G_RECEIVED_D=pl.from_epoch(start),
            ADDED_TS=start,
        )
        if end is not None:
            reason = "Normal" if inbound else "Sent"
            self.add_rows(GM_L_USERDATA, CALLID=call.id, G_STOP_REASON=reason, ADDED_TS=end)
        return call

    def add_queued_party(
        self,
        call: Call,
        kind: tuple[int, ...],
        name: Value,
        start: pl.Expr,
        end: pl.Expr | None,
        owner: Value = None,
    ) -> None:
        self._add_media_party(call, kind, name, owner, [(CODES.state_queued, start)], end)

    def add_routing(self, call: Call, start: pl.Expr, end: pl.Expr) -> None:
        """In the medium's queue, and for the last second in the strategy."""
        self.add_queued_party(call, CODES.party_queue, INBOUND_QUEUE.name, start, end - 1)
        self.add_queued_party(call, CODES.party_strategy, "RouteToAgent", end - 1, end)

    def add_agent_party(self, call: Call, agent: str, states: States, end: pl.Expr) -> None:
        number = pl.col(agent)
        place_name = pl.format("Place {}", number + 1)
        self._add_media_party(
            call, CODES.party_place, place_name, names.build_desk(number).agent, states, end
        )
        interval = {"agent": number, "start": states[0][1], "end": end}
        self.busy_intervals.append(self._calls.select("medium", "day_mark", **interval))

    def _add_media_party(
        self,
        call: Call,
        kind: tuple[int, ...],
        name: Value,
        agent: Value,
        states: States,
        end: pl.Expr | None,
    ) -> None:
        party = pl.col("id") + f":{len(self._rows[gidb.G_PARTY]) + 1}"
        self.add_rows(
            gidb.G_PARTY,
            PARTYID=party,
            PARTYGUID=party,
            CALLID=call.id,
            TYPE=kind[0],
            ENDPOINTDN=name,
            AGENTID=agent,
            TENANTID=names.TENANT,
            CREATED_TS=states[0][1],
            TERMINATED_TS=end,
        )
        changes = [(_STATE_CHANGED, state[0], since) for state, since in states]
        changes[0] = (CODES.party_change_created[0], *changes[0][1:])
        changes += [] if end is None else [(CODES.party_change_ended[0], 0, end)]
        for order, (change, state, since) in enumerate(changes, 1):
            self.add_rows(
                gidb.G_PARTY_HISTORY,
                PARTYID=party,
                PSEQ=order,
                CHANGETYPE=change,
                STATE=state,
                ADDED_TS=since,
            )

    def add_login(self, start: pl.Expr, end: pl.Expr) -> None:
        login: dict[str, Value] = {"STATE": 0, "CREATED_TS": start, "TERMINATED_TS": end}
        self.add_rows(
            gidb.G_LOGIN_SESSION,
            **_build_session_columns(),
            **login,
            PRIMARYDEVICEID=0,
            TENANTID=names.TENANT,
        )
        self.add_rows(
            gidb.GX_SESSION_ENDPOINT, **_build_session_columns(), **login, **_MEDIUM, ENDPOINTID=0
        )
        self.add_media_state(CODES.agent_ready, start)
        self.add_media_state(CODES.agent_logged_off, end)

    def add_media_state(self, state: tuple[int, ...], timestamp: pl.Expr) -> None:
        self.add_rows(
            gidb.G_AGENT_STATE_HISTORY,
            **_build_session_columns(),
            **_MEDIUM,
            ENDPOINTID=0,
            TYPE=5,
            STATE=state[0],
            ADDED_TS=timestamp,
        )


def _build_session_columns() -> dict[str, pl.Expr | str | int | None]:
    return {
        "LOGINSESSIONID": names.format_session_id(_AGENT),
        "AGENTID": names.build_desk(_AGENT).agent,
        "PLACEID": workforce.get_place_id(_AGENT),
    }
