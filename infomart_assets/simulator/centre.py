"""The size and traffic pattern of a simulated centre, and the random sampling of its calls."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from infomart_assets.simulator.mix import FLOWS
from resources.errors import MartError

HOUR = 3600
_EARLIEST, _LATEST = date(1990, 1, 1), date(2036, 12, 31)
_MAX_CALLS_PER_DAY = 20_000_000
"""All of a day's sampled calls are held in memory."""
_BY_HOUR = np.array(
    [4, 3, 2, 2, 3, 6, 14, 38, 66, 88, 96, 92, 80, 84, 88, 82, 72, 62, 54, 44, 34, 24, 14, 7]
)
_BY_WEEKDAY = np.array([1.15, 1.05, 1.0, 1.0, 0.95, 0.6, 0.4])
_SHIFTS = ((0, 7), (7, 15), (15, 24))
_MEDIAN_SECONDS = {
    "ring": 4,
    "talk": 70,
    "hold": 20,
    "consult": 25,
    "second_wait": 12,
    "second_ring": 4,
    "second_talk": 45,
    "wrap": 12,
    "second_wrap": 12,
}
_LOGNORMAL_SIGMA = 0.6
_PEAK_LOAD = 0.88
_PAUSE_SHARE, _PAUSE_SECONDS = 0.02, 420
_CALLER_COUNT = 10_000_000
_REGULAR_GAP_DAYS = 4
_POOL_STRIDE = 6_180_339
"""Coprime to `_CALLER_COUNT`, so that it spreads the regular callers over all numbers."""


class Team(NamedTuple):
    """Desks on one shift. Calls that need two agents go to desks of two."""

    hours: tuple[int, int]
    desk_size: int
    first_agent: int
    desks: int


@dataclass(frozen=True)
class Centre:
    calls: int
    days: int
    seed: int
    first_day: date
    repeat_share: float = 0
    """The share of calls that come from regular callers, who call every few days."""

    @classmethod
    def from_volume(
        cls, calls: int, days: int, seed: int = 1, first_day: date | None = None
    ) -> Centre:
        first_day = first_day or datetime.now(UTC).date() - timedelta(days=days)
        if first_day < _EARLIEST or (_LATEST - first_day).days < days - 1:
            raise MartError(f"The days must lie in the years {_EARLIEST.year} to {_LATEST.year}.")
        if calls > days * _MAX_CALLS_PER_DAY:
            raise MartError(f"The simulator writes at most {_MAX_CALLS_PER_DAY:,} calls a day.")
        return cls(calls, days, seed, first_day)

    def get_day_start(self, day: int) -> int:
        return int(datetime.combine(self.first_day + timedelta(day), time(), UTC).timestamp())

    @property
    def media_interactions(self) -> int:
        """How many of `calls` are not voice calls."""
        return self.calls // 20

    @property
    def voice_calls(self) -> int:
        return self.calls - self.media_interactions

    @cached_property
    def daily_calls(self) -> np.ndarray:
        weights = _BY_WEEKDAY[(self.first_day.weekday() + np.arange(self.days)) % 7]
        return np.random.default_rng(self.seed).multinomial(
            self.voice_calls, weights / weights.sum()
        )

    @cached_property
    def teams(self) -> list[Team]:
        """Each shift is staffed for its busiest hour on the busiest day."""
        mean = math.exp(_LOGNORMAL_SIGMA**2 / 2)
        teams, agents = [], 0
        for hours in _SHIFTS:
            per_second = (
                self.daily_calls.max() * _BY_HOUR[slice(*hours)].max() / _BY_HOUR.sum() / HOUR
            )
            for size in (1, 2):
                work = sum(
                    flow.share * (_PAUSE_SHARE * _PAUSE_SECONDS + 1)
                    + flow.share * mean * sum(_MEDIAN_SECONDS[phase] for phase in flow.phases)
                    for flow in FLOWS
                    if flow.agents == size
                )
                desks = math.ceil(per_second * work / _PEAK_LOAD)
                teams.append(Team(hours, size, agents, desks))
                agents += desks * size
        return teams

    @property
    def agents(self) -> int:
        return sum(team.desks * team.desk_size for team in self.teams)

    @property
    def queues(self) -> int:
        """ACD queues. There are as many virtual ones."""
        return min(max(self.agents // 25, 4), 400)

    def sample_day(self, day: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Returns the calls of `day` in arrival order, and each agent's `login` and `off_duty`
        times.
        """
        random = np.random.default_rng([self.seed, day])
        count, midnight = int(self.daily_calls[day]), self.get_day_start(day)
        hour = np.sort(random.choice(24, count, p=_BY_HOUR / _BY_HOUR.sum()))
        arrival = np.sort(midnight + hour * HOUR + random.integers(1, HOUR, count))
        flow = random.choice(len(FLOWS), count, p=[candidate.share for candidate in FLOWS])
        phases = {
            name: np.ceil(random.lognormal(math.log(median), _LOGNORMAL_SIGMA, count)).astype(
                np.int64
            )
            + 1
            for name, median in _MEDIAN_SECONDS.items()
        }
        pause = (random.random(count) < _PAUSE_SHARE) * random.integers(120, 720, count)
        busy = pause + 2
        for name, seconds in phases.items():
            busy = (
                busy + seconds * np.array([name in candidate.phases for candidate in FLOWS])[flow]
            )

        agent_counts = np.array([candidate.agents for candidate in FLOWS])[flow]
        patience = np.where(agent_counts == 0, 40, 5)
        offered = arrival + np.ceil(random.exponential(patience)).astype(np.int64)
        agent = random.integers(0, self.agents, count)
        second_agent = agent.copy()
        shifts = []
        for team in self.teams:
            first, last = (midnight + shift_hour * HOUR for shift_hour in team.hours)
            call_indices = np.flatnonzero(
                (agent_counts == team.desk_size) & (arrival >= first) & (arrival < last)
            )
            offered[call_indices], desk, free = _assign_desks(
                offered[call_indices], busy[call_indices], team.desks, first
            )
            member_index = random.integers(0, team.desk_size, len(call_indices))
            agent[call_indices] = team.first_agent + desk * team.desk_size + member_index
            second_agent[call_indices] = agent[call_indices] + (team.desk_size - 1) * (
                1 - 2 * member_index
            )
            off_duty = np.maximum(free, last).repeat(team.desk_size)
            members = team.first_agent + np.arange(len(off_duty))
            shifts.append(pl.DataFrame({"agent": members, "login": first, "off_duty": off_duty}))

        # An agent serves a few queues, and each queue has agents on every shift.
        queue = (agent + random.geometric(0.6, count)) % self.queues
        calls = pl.DataFrame(
            {
                "number": np.arange(count) + self.daily_calls[:day].sum(),
                "flow": flow,
                "arrival": arrival,
                "offered": offered,
                "agent": agent,
                "second_agent": second_agent,
                "queue": queue,
                "second_queue": (queue + random.integers(1, 4, count)) % self.queues,
                "pause": pause,
                "caller": self._with_regular_callers(random.integers(0, _CALLER_COUNT, count), day),
                "luck": random.random(count),
                **phases,
            }
        )
        return calls, pl.concat(shifts, how="vertical_relaxed")

    def _with_regular_callers(self, callers: np.ndarray, day: int) -> np.ndarray:
        """Returns `callers` with `repeat_share` of them drawn from a pool that all days share."""
        pool_size = int(self.repeat_share * _REGULAR_GAP_DAYS * self.calls / self.days) + 1
        regular_callers = callers % pool_size * _POOL_STRIDE % _CALLER_COUNT
        draws = np.random.default_rng([self.seed, day, 2]).random(len(callers))
        return np.where(draws < self.repeat_share, regular_callers, callers)


def _assign_desks(
    ready: np.ndarray, busy: np.ndarray, desks: int, shift_start: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Assigns each batch of calls to the desks that become free first.

    Returns each call's start time and desk, and the time at which each desk is finally free.
    """
    free = np.full(desks, shift_start, dtype=np.int64)
    start, desk = np.empty_like(ready), np.empty_like(ready)
    batch_size = max(1, desks // 8)
    for first in range(0, len(ready), batch_size):
        calls = slice(first, first + batch_size)
        desk[calls] = np.argsort(free, kind="stable")[: len(ready[calls])]
        start[calls] = np.maximum(ready[calls], free[desk[calls]])
        free[desk[calls]] = start[calls] + busy[calls]
    return start, desk, free
