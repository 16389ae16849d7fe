"""Limits Live Data to a scope. Its clients subscribe to a hub that holds only its rows."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from infomart_assets.aggregate.ucce.mapping import Entities
from infomart_assets.aggregate.ucce.mapping import Mapping as DeviceMapping
from infomart_assets.mart import Mart
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, QUEUE_ID, TYPE_ID
from infomart_assets.model.ucce.options import UNLISTED_ID_OFFSET
from infomart_assets.serving.access.scope import Scope
from infomart_assets.serving.access.scoped_mart import get_scope_keys
from infomart_assets.serving.realtime.hub import Hub
from infomart_assets.serving.realtime.update import Row, Status, Update
from resources.lake import Snapshot

_REFRESH_SECONDS = 5
_ID_COLUMNS = {"agents": AGENT_ID, "skill_groups": AGENT_ID, "call_types": TYPE_ID}
"""The other boards total the whole centre, so no scope has their rows."""


class LiveFilter(NamedTuple):
    scope: Scope
    ids_by_board: Mapping[str, frozenset[int]]

    @classmethod
    def read(cls, home: Path, scope: Scope) -> LiveFilter:
        snapshot, mapping = _read_mapping(home, time.monotonic() // _REFRESH_SECONDS)
        resources = get_scope_keys(snapshot, scope).current_resources
        ids_by_board = {
            "agents": resources,
            "skill_groups": _select_entity_ids(mapping.skill_groups, resources),
            "call_types": _select_entity_ids(mapping.call_types, resources),
        }
        return cls(scope, ids_by_board)

    def filter_rows(self, board: str, rows: list[Row]) -> list[Row]:
        """Returns copies of the rows in the scope."""
        if not (ids := self.ids_by_board.get(board)):
            return []
        selected = (dict(row) for row in rows if row[_ID_COLUMNS[board]] in ids)
        return list(map(self._mask_agent_row, selected) if board == "agents" else selected)

    def _mask_agent_row(self, row: Row) -> Row:
        if self.scope.has_members:
            row["Teams"] = [name for name in row["Teams"] or () if name in self.scope.groups]
        if row.get(GROUP_ID) not in self.ids_by_board["skill_groups"]:
            row |= {GROUP_ID: None, QUEUE_ID: None}
        return row


@lru_cache(maxsize=1)
def _read_mapping(home: Path, period_number: float) -> tuple[Snapshot, DeviceMapping]:
    """All scopes share one unfiltered read in each period. `period_number` is only a cache key."""
    mart = Mart(home)
    snapshot = mart.lake.take_snapshot()
    return snapshot, DeviceMapping.read(mart.options, snapshot)


def _select_entity_ids(entities: Entities, resources: frozenset[int]) -> frozenset[int]:
    """Returns the call types or skill groups all of whose devices are in `resources`."""
    listed = entities.ids_by_device
    ids = {listed.get(key, key + UNLISTED_ID_OFFSET) for key in resources if key > 0}
    shared_ids = {number for key, number in listed.items() if key not in resources}
    return frozenset(number for number in ids - shared_ids if number > 0)


def _mask_status(status: Status) -> Status:
    """Problems and notes name sources and their errors."""
    return status._replace(
        problems=["The figures are not current."] if status.problems else [], notes=[]
    )


class ScopedHub(Hub):
    def __init__(self, source: Hub, home: Path, scope: Scope) -> None:
        super().__init__()
        self._source, self._home, self._filter = source, home, LiveFilter(scope, {})
        self._refresh_at = 0.0
        self._refresh_lock = asyncio.Lock()
        self.client_count = 0

    def follow_update(self, update: Update) -> None:
        self.publish(
            Update(
                _mask_status(update.status),
                {name: self._filter.filter_rows(name, rows) for name, rows in update.rows.items()},
                {
                    board: [key for key in ids if key in self._rows[board]]
                    for board, ids in update.removed_ids.items()
                },
            )
        )

    async def refresh_filter(self) -> None:
        """Follows changes of membership, at most once in _REFRESH_SECONDS."""
        async with self._refresh_lock:
            if time.monotonic() < self._refresh_at:
                return
            new_filter = await asyncio.to_thread(LiveFilter.read, self._home, self._filter.scope)
            self._refresh_at = time.monotonic() + _REFRESH_SECONDS
            if new_filter != self._filter:
                self._filter = new_filter
                self.clear()
                self.follow_update(self._source.build_full_update())


class ScopedHubs:
    """One hub for each scope that has a client."""

    def __init__(self, source: Hub) -> None:
        self._source = source
        self._hubs: dict[Scope, ScopedHub] = {}

    @asynccontextmanager
    async def open_hub(self, home: Path, scope: Scope) -> AsyncIterator[ScopedHub]:
        if not (hub := self._hubs.get(scope)):
            hub = self._hubs[scope] = ScopedHub(self._source, home, scope)
            self._source.listeners.append(hub.follow_update)
        hub.client_count += 1
        try:
            await hub.refresh_filter()
            yield hub
        finally:
            hub.client_count -= 1
            if not hub.client_count:
                self._source.listeners.remove(self._hubs.pop(scope).follow_update)
