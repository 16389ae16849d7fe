"""Detects a recreated topic that has grown past its stored offsets.

CTL_STATE holds the offset and a digest of the last message that was read from each partition.
"""

from hashlib import sha256
from typing import Any

import polars as pl

from resources.kafka import Cluster
from resources.state import StateKey
from resources.transaction import Transaction
from resources.windows import Window

_CHECKPOINTS_STATE = StateKey[dict[str, list[Any]]]("{}/checkpoints", {})
"""The offset and digest of each partition, by the name of the topic's offsets state."""


def _get_checkpoints(messages: pl.DataFrame) -> dict[str, list[int | str]]:
    last_messages = messages.sort("offset").unique("partition", keep="last")
    # Truncated, so that the digest does not confirm a guess of the message's content.
    return {
        str(partition): [offset, sha256(value or b"").hexdigest()[:6]]
        for partition, offset, value in last_messages.rows()
    }


def record_checkpoints(transaction: Transaction, state_name: str, messages: pl.DataFrame) -> None:
    state = _CHECKPOINTS_STATE.format(state_name)
    transaction.set_state(state, transaction.get_state(state) | _get_checkpoints(messages))


def find_recreated_partitions(
    transaction: Transaction,
    state_name: str,
    cluster: Cluster,
    topic: str,
    retained_offsets: dict[int, Window],
) -> set[int]:
    """Returns the partitions with new messages whose checkpoint offset holds another message."""
    checkpoints = transaction.get_state(_CHECKPOINTS_STATE.format(state_name))
    windows = {
        partition: Window(offset, offset + 1)
        for partition, (start, end) in retained_offsets.items()
        if start <= (offset := checkpoints.get(str(partition), [end])[0]) < end - 1
    }
    current = _get_checkpoints(cluster.read(topic, windows, len(windows)).messages)
    return {int(partition) for partition in current if current[partition] != checkpoints[partition]}
