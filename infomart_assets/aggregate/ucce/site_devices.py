"""The call types and skill groups of Cisco sources, with the site's ids, names and targets."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from infomart_assets.model.core.configured_dimensions import DEVICE
from infomart_assets.model.core.dimensions import NO_VALUE
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.resource_names import SCRIPT_TYPE_ID
from infomart_assets.model.ucce import site_tables as site
from infomart_assets.model.ucce.detail_codes import UNKNOWN_CALL_TYPE, Ending, ObjectKind
from infomart_assets.model.ucce.options import BUCKETS, UNLISTED_ID_OFFSET, Target
from resources.lake import Snapshot
from resources.table import Table

_TARGET_COLUMNS = ("ServiceLevelThreshold", "ServiceLevelType", "BucketIntervalID")
_BOUNDS = [f"IntervalUpperBound{number}" for number in range(1, BUCKETS)]


class SiteEntity(NamedTuple):
    """A call type or a skill group. A target that the site leaves to its default is None."""

    name: str
    threshold: int | None
    level_type: int | None
    bounds: tuple[int, ...] | None

    def get_target(self, default: Target) -> Target:
        return Target(
            self.threshold or default.threshold,
            self.level_type or default.level_type,
            self.bounds or default.bounds,
            ((0, self.threshold),) if self.threshold else default.thresholds,
        )


@dataclass(frozen=True)
class SiteDevices:
    call_types: dict[int, SiteEntity] = field(default_factory=dict)
    skill_groups: dict[int, SiteEntity] = field(default_factory=dict)
    types_by_queue: dict[int, int] = field(default_factory=dict)
    """By RESOURCE_KEY, as are the next three."""
    types_by_menu: dict[int, int] = field(default_factory=dict)
    groups_by_point: dict[int, int] = field(default_factory=dict)
    outcomes_by_point: dict[int, str] = field(default_factory=dict)
    groups_by_skill: dict[int, int] = field(default_factory=dict)
    """By SKILL_KEY."""
    precision_queues_by_group: dict[int, int] = field(default_factory=dict)

    @property
    def resource_keys(self) -> list[int]:
        return [
            *self.types_by_queue,
            *self.types_by_menu,
            *self.groups_by_point,
            *self.outcomes_by_point,
        ]


def read_site_devices(snapshot: Snapshot, resources: pl.DataFrame) -> SiteDevices:
    """`resources` has the rows of RESOURCE_. An id that is not kept is derived from the device."""
    objects = snapshot.scan(site.OBJECTS).collect()
    if objects.is_empty():
        return SiteDevices()
    devices = resources.filter(RESOURCE_CFG_TYPE_ID=DEVICE).select(
        "RESOURCE_KEY", "RESOURCE_NAME", DBID="RESOURCE_CFG_DBID"
    )
    objects = objects.select(SOURCE, "KIND", "SITE_ID", "KEPT_ID", "DBID").join(
        devices, "DBID", "left"
    )
    entity_id = (
        pl.when(SITE_ID=UNKNOWN_CALL_TYPE)
        .then(NO_VALUE)
        .otherwise(pl.coalesce("KEPT_ID", pl.col("RESOURCE_KEY") + UNLISTED_ID_OFFSET))
    )

    def select_entities(kind: ObjectKind, table: Table) -> pl.DataFrame:
        rows = objects.filter(KIND=kind.value).drop_nulls("RESOURCE_KEY").with_columns(id=entity_id)
        names = snapshot.scan(table).collect().rename({table.key[1]: "SITE_ID"})
        return rows.join(names, [SOURCE, "SITE_ID"], "left").sort("RESOURCE_KEY")

    def map_ids(kind: ObjectKind, column: str, entities: pl.DataFrame) -> dict[int, Any]:
        rows = objects.filter(KIND=kind.value).drop_nulls(column)
        rows = rows.join(entities.select(SOURCE, "SITE_ID", "id"), [SOURCE, "SITE_ID"])
        return dict(rows.select(column, "id").rows())

    types = select_entities(ObjectKind.CALL_TYPE, site.CALL_TYPE)
    groups = select_entities(ObjectKind.SKILL_GROUP, site.SKILL_GROUP)
    queues = snapshot.scan(site.PRECISION_QUEUE).select(
        SOURCE, "PrecisionQueueID", *_TARGET_COLUMNS
    )
    groups = groups.join(queues.collect(), [SOURCE, "PrecisionQueueID"], "left", suffix="_of_queue")
    groups = groups.with_columns(
        pl.coalesce(f"{name}_of_queue", name).alias(name) for name in _TARGET_COLUMNS
    )
    queue_id = pl.when(pl.col("KEPT_ID").is_not_null()).then("PrecisionQueueID").otherwise("id")
    endings = objects.filter(KIND=ObjectKind.ENDING.value).drop_nulls("RESOURCE_KEY")
    types_by_dbid = map_ids(ObjectKind.CALL_TYPE, "DBID", types)
    # Other media wait in an interaction queue with the DBID of the voice queue.
    queue_resources = resources.filter(
        pl.col("RESOURCE_CFG_TYPE_ID").is_in((DEVICE, SCRIPT_TYPE_ID)),
        pl.col("RESOURCE_CFG_DBID").is_in(list(types_by_dbid)),
    )["RESOURCE_KEY", "RESOURCE_CFG_DBID"]
    buckets = snapshot.scan(site.BUCKET_INTERVALS).collect()
    return SiteDevices(
        _build_entities(types, buckets),
        _build_entities(groups, buckets),
        {key: types_by_dbid[dbid] for key, dbid in queue_resources.rows()},
        map_ids(ObjectKind.MENU, "RESOURCE_KEY", types),
        map_ids(ObjectKind.SKILL_GROUP, "RESOURCE_KEY", groups),
        {key: Ending(code).name.lower() for key, code in endings["RESOURCE_KEY", "SITE_ID"].rows()},
        map_ids(ObjectKind.SKILL, "DBID", groups),
        dict(groups.filter(pl.col("PrecisionQueueID") > 0).select("id", queue_id).rows()),
    )


def _build_entities(rows: pl.DataFrame, buckets: pl.DataFrame) -> dict[int, SiteEntity]:
    threshold, level_type = pl.col("ServiceLevelThreshold"), pl.col("ServiceLevelType")
    rows = rows.filter(pl.col("id") != NO_VALUE).join(buckets, [SOURCE, "BucketIntervalID"], "left")
    values = rows.sort("id").select(
        "id",
        pl.coalesce("EnterpriseName", "RESOURCE_NAME"),
        pl.when(threshold > 0).then(threshold),
        pl.when(level_type.is_between(1, 3)).then(level_type),
        *_BOUNDS,
    )
    return {
        number: SiteEntity(
            name, seconds, kind, tuple(sorted({bound for bound in bounds if bound and bound > 0}))
        )
        for number, name, seconds, kind, *bounds in values.rows()
    }
