"""Broadcasts row changes to the subscribed clients. A slow client blocks no other."""

import asyncio
import fnmatch
import json
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence

from infomart_assets.serving.realtime.update import BOARDS, Row, Status, Update

MAX_PENDING_CHANGES = 20_000
"""A client with more pending changes receives a snapshot instead."""
_HEARTBEAT_SECONDS = 2
_encode = json.JSONEncoder(separators=(",", ":")).encode


def _get_labels(row: Row) -> frozenset[str]:
    """Returns the case-folded names by which a client can subscribe to `row`."""
    names = (row["EnterpriseName"] or "", *(row.get("Teams") or ()))
    return frozenset(name.casefold() for name in names)


class Client:
    def __init__(self, subscriptions: Mapping[str, Sequence[str]]) -> None:
        """`subscriptions` has case-insensitive names by board, in which `*` matches any text."""
        folded = {
            board: [name.casefold() for name in names] for board, names in subscriptions.items()
        }
        self.names = {
            (board, name)
            for board, board_names in folded.items()
            for name in board_names
            if "*" not in name
        }
        self.patterns = {
            board: re.compile("|".join(patterns))
            for board, board_names in folded.items()
            if (patterns := [_translate_wildcards(name) for name in board_names if "*" in name])
        }
        self.pending: list[str] | None = None
        """None if the next event must be a snapshot."""
        self.last_sent_at = 0
        self.update_event = asyncio.Event()


def _translate_wildcards(name: str) -> str:
    return fnmatch.translate(name.replace("[", "[[]").replace("?", "[?]"))


class Hub:
    def __init__(self) -> None:
        self._status = Status(0, "UTC", ["Starting."], [])
        self._status_json = _encode(self._status._asdict())
        self._rows: dict[str, dict[str, Row]] = {board: {} for board in BOARDS}
        self._keys_by_label: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._clients: set[Client] = set()
        self._by_name: dict[tuple[str, str], set[Client]] = defaultdict(set)
        self._by_pattern: dict[str, set[Client]] = {board: set() for board in BOARDS}
        self.listeners: list[Callable[[Update], None]] = []
        """Each receives every update first, and must not modify its rows."""

    def build_full_update(self) -> Update:
        """Returns the update that gives an empty hub the state of this one."""
        rows = {
            board: [row | {"id": key} for key, row in rows_by_id.items()]
            for board, rows_by_id in self._rows.items()
        }
        return Update(self._status, rows)

    def clear(self) -> None:
        self.publish(
            Update(
                self._status, removed_ids={board: list(rows) for board, rows in self._rows.items()}
            )
        )

    def publish(self, update: Update) -> None:
        for listener in self.listeners:
            listener(update)
        for board, ids in update.removed_ids.items():
            for key in ids:
                self._remove(board, key)
        for board, rows in update.rows.items():
            for row in rows:
                self._upsert_row(board, row.pop("id"), row)
        has_status_changed = update.status[1:] != self._status[1:]
        self._status, self._status_json = update.status, _encode(update.status._asdict())
        for client in self._clients:
            if client.pending and len(client.pending) > MAX_PENDING_CHANGES:
                client.pending = None
            if (
                has_status_changed
                or client.pending != []
                or abs(update.status.now - client.last_sent_at) >= _HEARTBEAT_SECONDS
            ):
                client.update_event.set()

    def _upsert_row(self, board: str, key: str, row: Row) -> None:
        labels, old = _get_labels(row), self._rows[board].get(key)
        if old and _get_labels(old) == labels:
            changed = {name: value for name, value in row.items() if old[name] != value}
        else:
            changed = row
            if old:
                self._remove(board, key)
            for label in labels:
                self._keys_by_label[board, label].add(key)
        self._rows[board][key] = row
        if changed:
            self._notify_clients(board, key, labels, changed)

    def _remove(self, board: str, key: str) -> None:
        labels = _get_labels(self._rows[board].pop(key))
        for label in labels:
            self._keys_by_label[board, label].discard(key)
        self._notify_clients(board, key, labels, None)

    def _notify_clients(
        self, board: str, key: str, labels: Iterable[str], values: Row | None
    ) -> None:
        clients = {
            client
            for client in self._by_pattern[board]
            if any(map(client.patterns[board].match, labels))
        }
        clients.update(*(self._by_name.get((board, label), ()) for label in labels))
        if clients:
            change = _encode([board, key, values])
            for client in clients:
                if client.pending is not None:
                    client.pending.append(change)

    def _encode_snapshot(self, client: Client) -> list[str]:
        named = {
            (subscription[0], key)
            for subscription in client.names
            for key in self._keys_by_label.get(subscription, ())
        }
        matched = {
            (board, key)
            for board, pattern in client.patterns.items()
            for key, row in self._rows[board].items()
            if any(map(pattern.match, _get_labels(row)))
        }
        return [
            _encode([board, key, self._rows[board][key]]) for board, key in sorted(named | matched)
        ]

    async def stream_events(self, client: Client) -> AsyncGenerator[bytes]:
        """Yields a snapshot, then the pending changes each time `client` is ready to receive."""
        groups = [self._clients, *(self._by_name[name] for name in client.names)]
        groups += [self._by_pattern[board] for board in client.patterns]
        for group in groups:
            group.add(client)
        try:
            while True:
                kind, rows = "changes", client.pending
                if rows is None:
                    kind, rows = "snapshot", self._encode_snapshot(client)
                client.pending, client.last_sent_at = [], self._status.now
                client.update_event.clear()
                data = f'{self._status_json[:-1]},"rows":[{",".join(rows)}]}}'
                yield f"event: {kind}\ndata: {data}\n\n".encode()
                await client.update_event.wait()
        finally:
            for group in groups:
                group.discard(client)
            for name in client.names:
                if not self._by_name[name]:
                    del self._by_name[name]
