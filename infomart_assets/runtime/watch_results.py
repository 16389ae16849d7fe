"""The outcome of the last read of each watched path."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from infomart_assets.mart import Mart
from resources.state import StateKey
from resources.transaction import Transaction


class WatchResult(NamedTuple):
    is_reachable: bool
    """Whether the path could be listed."""
    error: str | None
    """Why it could not, or why files in it were refused."""


_RESULT_STATE = StateKey[Sequence[Any] | None]("watch-result/{}", None)
"""The fields of a WatchResult, by watch name."""


def get_watch_result(mart: Mart, name: str) -> WatchResult | None:
    """Returns None until the watch `name` has been read."""
    stored = mart.control.get_state(_RESULT_STATE.format(name))
    return WatchResult(*stored) if stored else None


def set_watch_result(name: str, result: WatchResult | None, transaction: Transaction) -> None:
    state = _RESULT_STATE.format(name)
    if transaction.get_state(state) != (result and list(result)):
        transaction.set_state(state, result)
