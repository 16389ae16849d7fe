"""What routers and agents attach to the simulated calls, and the router's decisions."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_row_builder import Call, CallRowBuilder
from infomart_assets.model.core import gidb
from infomart_assets.model.core.user_data import G_CUSTOM_DATA_S
from infomart_assets.simulator import flows, names
from infomart_assets.simulator.flows import ARRIVAL, DESK, OFFERED, QUEUE, TALKED, WRAP
from infomart_assets.simulator.mix import FLOWS
from infomart_assets.simulator.names import CODES
from infomart_assets.simulator.scene import Scene
from infomart_assets.simulator.workforce import SKILLS
from resources.table import Table

if TYPE_CHECKING:
    from infomart_assets.simulator.centre import Centre

_CALL = Call(pl.col("id"), pl.col("id"))
_QUEUE_NUMBER = pl.col("queue")
_ROUTED = (flows.simulate_parallel_virtual_queues,)
_SINGLE_AGENT = (flows.simulate_answer, *_ROUTED)
"""Flows with a single agent, who disconnects at TALKED."""
_INBOUND = (
    *_SINGLE_AGENT,
    flows.simulate_queue_abandon,
    flows.simulate_ringing_abandon,
    flows.simulate_redirect,
    flows.simulate_hold,
    flows.simulate_single_step_transfer,
    flows.simulate_consult_and_retrieve,
    flows.simulate_two_step_transfer,
    flows.simulate_conference,
)
# Pairs of digits of the caller's number serve as independent random values.
_IDENTIFICATION, _OUTCOME, _AMOUNT = (
    pl.col("caller") // 100**exponent % 100 for exponent in range(3)
)


def build_configuration(centre: Centre) -> dict[Table, pl.DataFrame]:
    return {}


def build_scenes(
    centre: Centre, calls: pl.DataFrame, shifts: pl.DataFrame, is_first_batch: bool
) -> list[Scene]:
    def select_scene(simulators: tuple[Callable[[Scene], None], ...]) -> Scene:
        numbers = [number for number, flow in enumerate(FLOWS) if flow.simulate in simulators]
        return Scene(calls.filter(pl.col("flow").is_in(numbers)))

    inbound, routed, single_agent = (
        select_scene(_INBOUND),
        select_scene(_ROUTED),
        select_scene(_SINGLE_AGENT),
    )
    subject = pl.concat_str([QUEUE.name]).str.split("_").list.first()
    inbound.add_user_data(_CALL, "ServiceType", subject, ARRIVAL)
    customer = pl.when(_IDENTIFICATION < 35).then(pl.format("CU{}", "caller"))
    inbound.add_user_data(_CALL, "CustomerID", customer, ARRIVAL)
    _add_route_results(routed)
    _add_outcomes(single_agent)
    return [inbound, routed, single_agent]


def attach_social(
    builder: CallRowBuilder, call: Call, random_value: pl.Expr, timestamp: pl.Expr
) -> None:
    """Attaches social scores derived from the integer `random_value`, unless it is null."""
    score = random_value % 201 - 100
    values = {
        "KloutScore": random_value % 100,
        "Classify_Actionability_CtgRelevancy": random_value // 7 % 101,
        "Classify_Sentiment_CtgRelevancy": score,
        "Classify_Sentiment_CtgName": _select_choice(
            (score + 100) // 67, "Negative", "Neutral", "Positive"
        ),
    }
    for key, value in values.items():
        builder.add_user_data(call, key, value, timestamp)


def _select_choice(random_value: pl.Expr, *choices: str | int) -> pl.Expr:
    return pl.lit(pl.Series(choices)).gather(random_value % len(choices))


def _add_route_results(scene: Scene) -> None:
    """Each queue has its own kind of target, and its own skill."""
    skill, level = _select_choice(_QUEUE_NUMBER, *SKILLS), _QUEUE_NUMBER % 3 + 1
    kind = _QUEUE_NUMBER % 3
    target = (
        pl.when(kind == 0)
        .then(pl.format("Team {}", pl.col("agent") // 20 + 1))
        .when(kind == 1)
        .then(pl.format("Floor {}", _QUEUE_NUMBER % 2 + 1))
        .otherwise(pl.format("?:{} >= {}", skill, level))
    )
    group, place_group = CODES.target_agent_group[0], CODES.target_place_group[0]
    scene.add_rows(
        gidb.G_ROUTE_RESULT,
        CALLID=_CALL.id,
        ENDPOINTID=names.ROUTING_POINT.dbid,
        RTARGETTYPESELECTED=_select_choice(kind, group, place_group, group),
        RTARGETOBJECTSELECTED=target,
        RTARGETAGENTSELECTED=names.format_user_name(pl.col("agent")),
        RREQUESTEDSKILLCOMBINATION=pl.when(kind == 2).then(pl.format("{}={}", skill, level)),
        RSTRATEGYNAME=_select_choice(kind, "ByTeam", "ByFloor", "BySkill"),
        RESULT=1,
        CREATED_TS=OFFERED,
    )
    scene.add_user_data(
        _CALL, "ServiceSubType", _select_choice(_QUEUE_NUMBER, "New", "Existing"), ARRIVAL
    )
    scene.add_user_data(_CALL, "ServiceObjective", pl.lit("20"), ARRIVAL)


def _add_outcomes(scene: Scene) -> None:
    """A sale's revenue is attached on the call. The rest is sent in wrap-up, often without it."""
    sold = _OUTCOME < 12
    revenue = pl.when(_AMOUNT < 3).then(pl.lit("n/a")).otherwise((_AMOUNT * 5).cast(pl.String))
    scene.add_user_data(_CALL, "Revenue", pl.when(sold).then(revenue), TALKED - 1)
    stars = pl.when(_AMOUNT > 96).then(pl.lit("good")).otherwise((_AMOUNT % 5 + 1).cast(pl.String))
    events = (
        ("Business Result", pl.when(sold).then(pl.lit("Sale")).otherwise(pl.lit("Resolved")), 40),
        ("Satisfaction", stars, 15),
    )
    for key, value, percent in events:
        scene.add_rows(
            G_CUSTOM_DATA_S,
            percent > _OUTCOME,
            CALLID=pl.when(_IDENTIFICATION % 4 > 0).then(_CALL.id),
            PSEQ=1,
            ENDPOINTID=DESK.dbid,
            ENDPOINTDN=DESK.name,
            AGENTID=DESK.agent,
            KEYNAME=key,
            VALUE=value,
            ADDED_TS=TALKED + WRAP - 1,
        )
