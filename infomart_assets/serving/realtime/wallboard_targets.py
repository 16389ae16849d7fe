"""The queue targets that the wallboard's colours follow, as columns of the Live Data rows."""

import polars as pl

from infomart_assets.aggregate.ucce.mapping import Entities
from infomart_assets.model.reports.targets import Targets, get_targets
from infomart_assets.model.ucce.columns import GROUP_ID
from infomart_assets.model.ucce.options import UNLISTED_ID_OFFSET
from infomart_assets.runtime.queue_targets import read_queue_targets
from resources.lake import Snapshot
from resources.options import Options

_SCHEMA = pl.Schema(
    dict.fromkeys(
        ("TargetServiceLevel", "TargetAbandonRate", "TargetWait", "TargetOfflineWait"), pl.Float64
    )
)


def build_centre_targets(options: Options) -> pl.DataFrame:
    centre = get_targets(options)
    return pl.DataFrame([_to_row(centre, centre)], _SCHEMA, orient="row")


def build_group_targets(snapshot: Snapshot, options: Options, groups: Entities) -> pl.DataFrame:
    """Returns each skill group's targets: those under its name, else those its queues share."""
    centre, queue_targets = get_targets(options), read_queue_targets(snapshot, options)
    member_targets: dict[int, set[Targets]] = {}
    for key, targets in queue_targets.items():
        group_id = groups.ids_by_device.get(key, key + UNLISTED_ID_OFFSET)
        member_targets.setdefault(group_id, set()).add(targets)
    rows = []
    for group_id, name in groups.names.items():
        targets, candidates = get_targets(options, name), member_targets.get(group_id, set())
        if targets == centre and len(candidates) == 1:
            (targets,) = candidates
        rows.append((group_id, *_to_row(targets, centre)))
    return pl.DataFrame(rows, {GROUP_ID: pl.Int32, **_SCHEMA}, orient="row")


def _to_row(targets: Targets, centre: Targets) -> tuple[float | None, ...]:
    """Converts percentages to fractions, the unit of the real-time tables.

    The centre's longest wait is meant for calls and chats, so it does not apply to e-mail.
    """
    fractions = (
        None if percent is None else percent / 100
        for percent in (targets.service_level_pct, targets.abandoned_pct)
    )
    offline_wait = None if targets.wait_max_s == centre.wait_max_s else targets.wait_max_s
    return *fractions, targets.wait_max_s, offline_wait
