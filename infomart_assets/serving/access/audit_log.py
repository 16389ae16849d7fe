"""The log of who asked for each trace and download: one JSON object per line of access.log."""

import json
import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

AUDIT_LOG_FILE = "access.log"
_FREE_TEXT_PARAMETERS = ("id", "search", "caller")
"""These can hold a caller's number, which `infomart forget` could not erase from the log."""


def log_access(
    home: Path,
    user: str,
    address: str | None,
    action: str,
    path: str,
    parameters: Iterable[tuple[str, str]],
    interaction_ids: Sequence[int] = (),
) -> None:
    query = [
        (name, "hidden" if name in _FREE_TEXT_PARAMETERS else value) for name, value in parameters
    ]
    record = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "user": user,
        "address": address,
        "action": action,
        "url": f"{path}?{urlencode(query)}".removesuffix("?"),
        **({"interactions": interaction_ids} if action == "trace" else {}),
    }
    # One unbuffered append, so that concurrent requests do not interleave their lines.
    with open(
        home / AUDIT_LOG_FILE, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o640)
    ) as file:
        file.write(f"{json.dumps(record)}\n".encode())
