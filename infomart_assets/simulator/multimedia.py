"""The simulated chats, e-mail and social posts: their agents and daily sampling."""

import math

import numpy as np
import polars as pl

from infomart_assets.model.core import gidb
from infomart_assets.simulator import names, workforce
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.media_flows import FLOWS, OPEN_FLOWS, REPLY, THREAD
from infomart_assets.simulator.media_scene import MEDIA, MediaScene
from infomart_assets.simulator.scene import Scene
from resources.table import Table
from resources.windows import DAY

_OPENS, _LAST_ARRIVAL, _CLOSES = 8 * 3600, 17 * 3600, 22 * 3600
_PER_AGENT_AND_DAY = 60
_OPEN_EMAIL_DAYS = 2
"""Only the last days have open e-mail, since it keeps its day provisional."""
_SECONDS = {"wait": (3, 90), "ring": (2, 12), "work": (120, 600), "gap": (300, 3600)}
_N = pl.col("n")


def _get_team_size(centre: Centre) -> int:
    """Agents for each medium. A transfer needs two."""
    return max(2, math.ceil(centre.media_interactions / centre.days / 2 / _PER_AGENT_AND_DAY))


def _build_agents(centre: Centre) -> pl.DataFrame:
    size = _get_team_size(centre)
    team = pl.select(n=pl.int_range(size * len(MEDIA)))
    return team.select(agent=_N + centre.agents, medium=_N // size)


def build_configuration(centre: Centre) -> dict[Table, pl.DataFrame]:
    agents, number = _build_agents(centre), pl.col("agent")
    people, places = workforce.build_persons(agents, number), workforce.build_places(agents, number)
    return workforce.with_configuration_defaults(
        centre, {gidb.GC_AGENT: people, gidb.GC_PLACE: places}
    )


def _sample_day(centre: Centre, day: int) -> pl.DataFrame:
    total = centre.media_interactions
    count = total * (day + 1) // centre.days - total * day // centre.days
    # A thread is two interactions.
    threads = count // 12
    count -= threads
    random, size = np.random.default_rng([centre.seed, day, 1]), _get_team_size(centre)
    shares = np.array([candidate.share for candidate in FLOWS])
    flow = random.choice(len(FLOWS), count, p=shares / shares.sum())
    flow[:threads] = FLOWS.index(THREAD)
    if day < centre.days - _OPEN_EMAIL_DAYS:
        flow[np.isin(flow, list(map(FLOWS.index, OPEN_FLOWS)))] = FLOWS.index(REPLY)
    medium = np.array([MEDIA.index(candidate.medium) for candidate in FLOWS])[flow]
    member_index, first_agent = random.integers(0, size, count), centre.agents + medium * size
    samples = {
        "number": np.arange(count),
        "flow": flow,
        "medium": medium,
        "arrival": centre.get_day_start(day) + random.integers(_OPENS + 1, _LAST_ARRIVAL, count),
        "agent": first_agent + member_index,
        "second_agent": first_agent + (member_index + 1) % size,
        "caller": random.integers(0, 10_000_000, count),
        "luck": random.random(count),
        **{name: random.integers(*limits, count) for name, limits in _SECONDS.items()},
    }
    mark = f"{centre.seed}-{centre.get_day_start(day) // DAY}"
    return pl.DataFrame(samples).with_columns(
        day_mark=pl.lit(mark), id=pl.format("M{}-{}", pl.lit(mark), "number")
    )


def build_scenes(
    centre: Centre, calls: pl.DataFrame, shifts: pl.DataFrame, is_first_batch: bool
) -> list[Scene]:
    """`shifts` covers whole days, and repeats in each batch until the next `is_first_batch`."""
    if not is_first_batch or not centre.media_interactions:
        return []
    days = shifts.group_by("day_mark").agg(midnight=pl.min("login")).sort("midnight")
    samples = pl.concat(
        _sample_day(centre, (day_start - centre.get_day_start(0)) // DAY)
        for day_start in days["midnight"]
    )
    scenes = []
    for (flow,), flow_samples in sorted(samples.partition_by("flow", as_dict=True).items()):
        scenes.append(MediaScene(flow_samples))
        FLOWS[flow].simulate(scenes[-1])
    logins = MediaScene(_build_agents(centre).join(days, how="cross"))
    logins.add_login(pl.col("midnight") + _OPENS, pl.col("midnight") + _CLOSES)
    intervals = [interval for scene in scenes for interval in scene.busy_intervals]
    return [
        *scenes,
        logins,
        *([_build_busy_states(pl.concat(intervals).collect())] if intervals else []),
    ]


def _build_busy_states(intervals: pl.DataFrame) -> Scene:
    """An agent is busy while any of their concurrent chats is active."""
    busy_until = pl.col("end").cum_max().shift(1).over("agent")
    joined = (
        intervals.sort("agent", "start")
        .with_columns(run=(pl.col("start") > busy_until).fill_null(True).cum_sum())
        .group_by("run", "agent", "medium", "day_mark", maintain_order=True)
        .agg(pl.min("start"), pl.max("end"))
    )
    scene = MediaScene(joined)
    scene.add_media_state(names.CODES.agent_busy, pl.col("start"))
    scene.add_media_state(names.CODES.agent_ready, pl.col("end"))
    return scene


def build_chat_sessions(centre: Centre) -> pl.DataFrame:
    """Returns the CHAT_SESSION_FACT records that a chat server would report."""
    samples = pl.concat(_sample_day(centre, day) for day in range(centre.days))
    work, messages = pl.col("work"), pl.col("work") // 40
    served = pl.col("AGENTS_COUNT").clip(0, 1)
    reports = [
        samples.filter(flow=number).with_columns(**flow.session)
        for number, flow in enumerate(FLOWS)
        if flow.session
    ]
    return pl.concat(reports, how="vertical_relaxed").select(
        "AGENTS_COUNT",
        "SESSION_DURATION",
        "UNTIL_FIRST_AGENT_DURATION",
        MEDIA_SERVER_IXN_GUID="id",
        START_TS="arrival",
        TENANT_KEY=names.TENANT,
        ENDED_BY=pl.when(pl.col("luck") < 0.4, served > 0)
        .then(pl.lit("AGENT"))
        .otherwise(pl.lit("CLIENT")),
        HANDLE_COUNT=served,
        HANDLE_DURATION=served
        * (pl.col("SESSION_DURATION") - pl.col("UNTIL_FIRST_AGENT_DURATION")),
        UNTIL_FIRST_REPLY_DURATION=served * (pl.col("UNTIL_FIRST_AGENT_DURATION") + work // 20),
        MSG_FROM_CUSTOMERS_COUNT=served * messages + 1,
        MSG_FROM_AGENTS_COUNT=served * messages,
        AGENT_REPLY_COUNT=served * messages,
        AGENT_REPLY_DURATION=served * work // 3,
        AGENT_WAIT_COUNT=served * messages,
        AGENT_WAIT_DURATION=served * work // 2,
        CUSTOMER_REPLY_COUNT=served * messages,
        CUSTOMER_REPLY_DURATION=served * work // 2,
        CUSTOMER_WAIT_COUNT=served * messages,
        CUSTOMER_WAIT_DURATION=served * work // 3,
    )
