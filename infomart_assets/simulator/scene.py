"""Builds the IDB rows of simulated call flows, and their expected totals."""

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_row_builder import (
    Call,
    CallRowBuilder,
    Device,
    Party,
    Value,
)
from infomart_assets.model.core import gidb
from infomart_assets.simulator import names
from infomart_assets.simulator.names import CODES

States = list[tuple[tuple[int, ...], pl.Expr]]
CUSTOMER = Device(pl.format("555{}", pl.col("caller").cast(pl.String).str.zfill(7)))
_FIRST_CONNECTION_ID = 31_243_722_414_882_816
_RANDOM_FRACTION = pl.col("luck")
_NOT_READY_REASONS = pl.Series(["Break", "Lunch", "Training"])


class Scene(CallRowBuilder):
    def __init__(self, calls: pl.DataFrame) -> None:
        super().__init__(calls, "id", names.TENANT, CODES)
        self._calls = calls.lazy()
        self.expected_totals: list[pl.LazyFrame] = []

    def add_customer_call(self, kind: tuple[int, ...], start: pl.Expr, end: pl.Expr) -> Call:
        inbound = kind == CODES.call_inbound
        call = self.add_call(
            kind,
            start,
            end,
            SWITCHID=names.SWITCH,
            CONNIDNUM=pl.col("number") + _FIRST_CONNECTION_ID,
            CALLANI=CUSTOMER.name if inbound else "8000",
            CALLDNIS="8000" if inbound else CUSTOMER.name,
        )
        segment = pl.when(_RANDOM_FRACTION < 0.2).then(pl.lit("Gold")).otherwise(pl.lit("Standard"))
        self.add_user_data(call, "CustomerSegment", segment, start)
        return call

    def add_inbound(self, end: pl.Expr) -> Call:
        call = self.add_customer_call(CODES.call_inbound, pl.col("arrival"), end)
        self.add_party(call, CUSTOMER, [(CODES.state_connected, pl.col("arrival"))], end)
        return call

    def add_wait(
        self, call: Call, device: Device, start: pl.Expr, end: pl.Expr, parent: Party | None = None
    ) -> Party:
        return self.add_party(call, device, [(CODES.state_queued, start)], end, parent)

    def add_handling(
        self,
        agent: str,
        party: Party,
        start: pl.Expr,
        end: pl.Expr,
        wrap: pl.Expr | None = None,
        wrapped: Party | None = None,
    ) -> None:
        """Adds the agent's states for a call: busy, optional wrap-up and pause, then ready."""
        done = end if wrap is None else end + wrap
        pause = pl.col("pause")
        ready_at = done + pause
        changes = [
            (CODES.agent_busy, start, party.id),
            (CODES.agent_wrap_up, pl.when(wrap is not None).then(end), (wrapped or party).id),
            (CODES.agent_not_ready, pl.when(pause > 0).then(done), None),
            (CODES.agent_ready, ready_at, None),
        ]
        for state, timestamp, party_id in changes:
            self.add_state_change(agent, state, timestamp, party_id)
        reason = pl.lit(_NOT_READY_REASONS).gather(pause % len(_NOT_READY_REASONS))
        self.add_reason(agent, reason, pl.when(pause > 0).then(done), ready_at)

    def add_state_change(
        self, agent: str, state: tuple[int, ...], timestamp: pl.Expr, party_id: Value = None
    ) -> None:
        desk = names.build_desk(pl.col(agent))
        self.add_rows(
            gidb.G_AGENT_STATE_HISTORY,
            timestamp.is_not_null(),
            LOGINSESSIONID=names.format_session_id(pl.col(agent)),
            AGENTID=desk.agent,
            ENDPOINTID=desk.dbid,
            TYPE=5,
            STATE=state[0],
            PARTYID=party_id,
            MEDIATYPE=CODES.media_voice[0],
            ADDED_TS=timestamp,
        )

    def add_reason(self, agent: str, reason: Value, start: pl.Expr, end: pl.Expr) -> None:
        self.add_rows(
            gidb.G_AGENT_STATE_RC,
            start.is_not_null(),
            SESSIONID=names.format_session_id(pl.col(agent)),
            ENDPOINTID=names.build_desk(pl.col(agent)).dbid,
            AGENTSTATE=CODES.agent_not_ready[0],
            WORKMODE=4,
            HWFLAG=0,
            KEYNAME="ReasonCode",
            VALUE=reason,
            CREATED_TS=start,
            TERMINATED_TS=end,
        )

    def expect_queue(self, queue: Device, **measures: pl.Expr | int) -> None:
        self._expect_totals("queue", queue.name, {"ENTERED": 1, **measures})

    def expect_agent(self, agent: str, **measures: pl.Expr | int) -> None:
        self._expect_totals("agent", names.format_user_name(pl.col(agent)), measures)

    def _expect_totals(self, kind: str, name: Value, measures: dict[str, pl.Expr | int]) -> None:
        rows = self._calls.with_columns(kind=pl.lit(kind), name=name, **measures)
        sums = rows.group_by("kind", "name").agg(pl.col(list(measures)).cast(pl.Int64).sum())
        self.expected_totals.append(sums)
