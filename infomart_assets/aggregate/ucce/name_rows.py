"""Builds the rows of the stored name tables."""

import polars as pl

from infomart_assets.aggregate.ucce.mapping import DEFAULT, Entities, Mapping
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.ucce import options as ucce
from infomart_assets.model.ucce import site_tables
from infomart_assets.model.ucce.columns import GROUP_ID, MEDIUM_ID, QUEUE_ID, TYPE_ID
from infomart_assets.model.ucce.detail_codes import ObjectKind
from infomart_assets.model.ucce.name_tables import BUCKET_INTERVALS, CALL_TYPE, SKILL_GROUP
from resources.lake import Snapshot
from resources.table import Table

_DEVICE_TYPES = ("Queue", "RoutingPoint", "IVRPort")
_SITE_TABLES = {
    CALL_TYPE: (site_tables.CALL_TYPE, ObjectKind.CALL_TYPE),
    SKILL_GROUP: (site_tables.SKILL_GROUP, ObjectKind.SKILL_GROUP),
}
_SITE_ATTRIBUTES = (
    *("PeripheralName", "Description", "DefaultEntry"),
    *("Deleted", "BaseSkillTargetID", "Priority"),
)


def build_name_rows(mapping: Mapping) -> dict[Table, pl.DataFrame]:
    """Returns the rows of all name tables except the member table."""
    kinds = (mapping.call_types, mapping.skill_groups)
    used = (target.bounds for kind in kinds for target in (kind.default, *kind.targets.values()))
    sets = {bounds: number for number, bounds in enumerate(dict.fromkeys(used), 1)}

    def build_rows(table: Table, entities: Entities) -> pl.DataFrame:
        rows = [
            (
                number,
                name,
                number - ucce.UNLISTED_ID_OFFSET if number > ucce.UNLISTED_ID_OFFSET else None,
                *target[:2],
                sets[target.bounds],
            )
            for number, name in entities.names.items()
            for target in [entities.targets.get(number, entities.default)]
        ]
        return pl.DataFrame(rows, list(table.schema.items())[: len(rows[0])], orient="row")

    buckets = [
        (
            number,
            "Default_Bucket_Intervals" if number == 1 else f"Bucket_Intervals_{number}",
            *bounds,
            *[None] * (ucce.BUCKETS - 1 - len(bounds)),
        )
        for bounds, number in sets.items()
    ]
    queue = mapping.get_precision_queue(pl.col("SkillTargetID")).alias(QUEUE_ID)
    sections = ucce.get_sections_by_id(mapping.options, ucce.SKILL_GROUP)
    media = {
        number: mapping.options.get(ucce.MEDIUM, section) for number, section in sections.items()
    }
    medium = pl.col("SkillTargetID").replace_strict(media, default=None, return_dtype=pl.Int32)
    return {
        CALL_TYPE: build_rows(CALL_TYPE, mapping.call_types),
        SKILL_GROUP: build_rows(SKILL_GROUP, mapping.skill_groups).with_columns(
            queue, medium.alias(MEDIUM_ID)
        ),
        BUCKET_INTERVALS: pl.DataFrame(buckets, BUCKET_INTERVALS.schema, orient="row"),
    }


def build_device_rows(mapping: Mapping, resources: pl.LazyFrame) -> pl.DataFrame:
    """Returns the rows of DEVICE_IDS, from those of RESOURCE_."""
    key = pl.col("RESOURCE_KEY")
    devices = resources.filter(key > 0, pl.col("RESOURCE_TYPE").is_in(_DEVICE_TYPES)).select(
        key,
        "TENANT_KEY",
        mapping.call_types.get_listed_id(key).alias(TYPE_ID),
        mapping.get_skill_group(key).alias(GROUP_ID),
    )
    queue = mapping.get_precision_queue(pl.col(GROUP_ID)).alias(QUEUE_ID)
    return devices.collect().with_columns(queue)


def add_site_attributes(snapshot: Snapshot, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Adds to the `rows` of a name table the columns that only a Cisco source configures."""
    if table not in _SITE_TABLES:
        return rows
    (site_table, kind), id_column = _SITE_TABLES[table], table.key[0]
    names = [name for name in _SITE_ATTRIBUTES if name in table.schema]
    kept_ids = snapshot.scan(site_tables.OBJECTS).filter(KIND=kind.value)
    site_rows = snapshot.scan(site_table).join(
        kept_ids.select(SOURCE, **{id_column: "KEPT_ID"}), [SOURCE, id_column], "semi"
    )
    defaults = {
        "PeripheralName": pl.col("EnterpriseName"),
        "Description": pl.col("EnterpriseName"),
        "DefaultEntry": (pl.col(id_column) == DEFAULT).cast(pl.Int32),
    }
    return rows.join(site_rows.select(id_column, *names).collect(), id_column, "left").with_columns(
        pl.col(name).fill_null(defaults[name]) for name in names if name in defaults
    )
