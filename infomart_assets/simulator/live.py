"""A continuously operating centre, whose calls are sampled one batch ahead."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from typing import cast

import numpy as np
import polars as pl

from infomart_assets.model.core import gidb
from infomart_assets.simulator import names, workforce
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.configuration import build_configuration
from infomart_assets.simulator.generate import Batch, concat_scenes, simulate_flows
from infomart_assets.simulator.mix import FLOWS
from infomart_assets.simulator.names import CODES
from infomart_assets.simulator.scene import Scene
from resources.windows import Window

_AGENT_SECONDS_PER_CALL = 165
"""Sized so that some callers wait, but no queue grows without bound."""
_FIRST_GROUP, _FIRST_LINK = 100_000, 2_000_000
_BATCH_CALLS, _BATCH_SECONDS = 20_000, 3600


@dataclass(frozen=True)
class _FixedStaffCentre(Centre):
    staff: int = field(kw_only=True)

    @property
    def agents(self) -> int:
        return self.staff


class SteadyCentre:
    def __init__(
        self,
        start: int,
        rate: float,
        agents: int | None = None,
        seed: int = 1,
        batch_seconds: int = 0,
    ) -> None:
        """`rate` is in calls per second. `batch_seconds` is the time span sampled at once."""
        self._batch_seconds = batch_seconds or min(_BATCH_SECONDS, math.ceil(_BATCH_CALLS / rate))
        self.start, self.rate = start, rate
        staff = agents or math.ceil(rate * _AGENT_SECONDS_PER_CALL) + 3
        self.centre = _FixedStaffCentre(
            0, 1, seed, datetime.fromtimestamp(start, UTC).date(), staff=staff
        )
        self._day_mark = pl.lit(f"{seed}-{start}")
        self._idle_heap = [(start, agent) for agent in range(staff)]
        self._call_count = 0

    def build_configuration(self) -> Batch:
        """Each queue also has an agent group of its name, with the agents who mostly serve it."""
        tables, number = build_configuration(self.centre), pl.col("n")
        queues = pl.select(n=pl.int_range(self.centre.queues))
        agents = pl.select(agent=pl.int_range(self.centre.agents))
        groups, members = [], []
        for device in (names.build_queue(number), names.build_virtual_queue(number)):
            group = _FIRST_GROUP + cast(pl.Expr, device.dbid)
            groups.append(queues.select(ID=group, NAME=device.name, TYPE=1))
            members += [
                agents.with_columns(n=(pl.col("agent") + step) % len(queues)).select(
                    GROUPID=group, AGENTID=names.build_desk(pl.col("agent")).agent
                )
                for step in (1, 2)
            ]
        extra_tables = {
            gidb.GC_GROUP: pl.concat(groups),
            gidb.GCX_GROUP_AGENT: pl.concat(members).with_row_index("ID", _FIRST_LINK),
        }
        for table, rows in workforce.with_configuration_defaults(self.centre, extra_tables).items():
            tables[table] = pl.concat([tables[table], rows], how="diagonal_relaxed")
        return tables

    def generate_batches(self) -> Iterator[tuple[int, Batch]]:
        """Yields batches of completed rows indefinitely, each with the time the next is due."""
        seconds = self._batch_seconds
        for since in count(self.start, seconds):
            scenes = [self._build_logins()] if since == self.start else []
            scenes += simulate_flows(self._sample_calls(Window(since, since + seconds)))
            yield since + seconds, concat_scenes(scenes)

    def _build_logins(self) -> Scene:
        agent = pl.col("agent")
        staff = pl.select(agent=pl.int_range(self.centre.agents))
        scene, desk = Scene(staff.with_columns(day_mark=self._day_mark)), names.build_desk(agent)
        login = pl.lit(self.start)
        scene.add_rows(
            gidb.G_LOGIN_SESSION,
            LOGINSESSIONID=names.format_session_id(agent),
            AGENTID=desk.agent,
            PRIMARYDEVICEID=desk.dbid,
            STATE=1,
            SWITCHID=names.SWITCH,
            TENANTID=names.TENANT,
            CREATED_TS=login,
            TERMINATED_TS=None,
        )
        scene.add_state_change("agent", CODES.agent_ready, login)
        return scene

    def _sample_calls(self, window: Window) -> pl.DataFrame:
        """Samples a normal day's calls, with arrivals in `window` and agents as they
        become idle.
        """
        random = np.random.default_rng([self.centre.seed, window.start - self.start])
        call_count = max(round(self.rate * window.seconds), 1)
        day = Centre(2 * call_count + 10, 1, int(random.integers(2**31)), self.centre.first_day)
        calls = day.sample_day(0)[0].head(call_count)
        arrival = np.sort(random.integers(window.start + 1, window.end + 1, len(calls)))
        assignments = [
            self._assign_agents(call, arrival_time)
            for call, arrival_time in zip(calls.to_dicts(), arrival.tolist(), strict=True)
        ]
        offered, agent, second_agent = np.array(assignments).T
        queue = (agent + random.geometric(0.6, len(calls))) % self.centre.queues
        number = np.arange(len(calls)) + self._call_count
        self._call_count += len(calls)
        return calls.with_columns(
            number=number,
            arrival=arrival,
            offered=offered,
            agent=agent,
            second_agent=second_agent,
            queue=queue,
            second_queue=(queue + 1) % self.centre.queues,
            day_mark=self._day_mark,
        ).with_columns(id=pl.format("C{}-{}", "day_mark", "number"))

    def _assign_agents(self, call: dict[str, int], arrival: int) -> tuple[int, int, int]:
        """Returns the time at which `call` leaves its queue, and its longest-idle agents."""
        flow = FLOWS[call["flow"]]
        assigned = [heapq.heappop(self._idle_heap) for _ in range(flow.agents)]
        ready = arrival + (1 + call["caller"] % 8 if assigned else call["talk"] // 2)
        offered = max([ready, *(free for free, _ in assigned)])
        done = offered + sum(call[phase] for phase in flow.phases) + call["pause"] + 2
        for _, agent in assigned:
            heapq.heappush(self._idle_heap, (done, agent))
        agents = [agent for _, agent in assigned] or [0]
        return offered, agents[0], agents[-1]
