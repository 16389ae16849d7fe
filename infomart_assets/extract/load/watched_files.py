"""The files of a watched path: as they are listed, and as they were last read."""

from typing import NamedTuple

import polars as pl

from infomart_assets.model.core.staging import STG_WATCHED_FILE
from resources import storage
from resources.lake import Snapshot


class WatchedFile(NamedTuple):
    path: storage.StoragePath
    size: int
    modified: float
    is_growing: bool = False


def read_recorded_files(snapshot: Snapshot, name: str) -> pl.DataFrame:
    return snapshot.scan(STG_WATCHED_FILE).filter(WATCH=name).collect()
