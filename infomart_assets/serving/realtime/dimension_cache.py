"""Caches the mart's agent and queue dimensions, with provisional keys for new members."""

from functools import cached_property

import polars as pl

from infomart_assets.aggregate.ucce.mapping import Mapping
from infomart_assets.aggregate.ucce.site_devices import read_site_devices
from infomart_assets.mart import Mart
from infomart_assets.model.core import gidb
from infomart_assets.model.core.agent_activity import RESOURCE_STATE_REASON
from infomart_assets.model.core.dimensions import GROUP, MEDIA_TYPE, RESOURCE, SKILL
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.membership import RESOURCE_GROUP_FACT, RESOURCE_SKILL_FACT
from infomart_assets.model.core.resource_names import RESOURCE_FORMER_NAMES
from infomart_assets.model.ucce.columns import AGENT_ID, MEDIUM_ID
from infomart_assets.runtime.resource_names import read_former_names
from infomart_assets.serving.realtime.feeds.feed import CONFIGURATION, Rows
from infomart_assets.serving.realtime.in_memory_transaction import (
    FIRST_PROVISIONAL_KEY,
    InMemoryTransaction,
)
from infomart_assets.serving.realtime.wallboard_targets import (
    build_centre_targets,
    build_group_targets,
)
from infomart_assets.transform.dimensions import configuration
from infomart_assets.transform.dimensions.resource import ResourceKeys
from infomart_assets.transform.facts import membership
from resources.lake import Snapshot

_DIMENSIONS = (
    RESOURCE_STATE_REASON,
    RESOURCE,
    RESOURCE_FORMER_NAMES,
    MEDIA_TYPE,
    GROUP,
    SKILL,
    RESOURCE_GROUP_FACT,
    RESOURCE_SKILL_FACT,
)
_KEY = pl.col("RESOURCE_KEY")


def get_dimension_version(snapshot: Snapshot) -> list[str]:
    """Returns the dimensions' file paths, which change whenever a cached dimension does."""
    return [file.path for table in _DIMENSIONS for file in snapshot.list_files(table)]


class DimensionCache:
    def __init__(self, mart: Mart) -> None:
        self.options, self.codes = mart.options, Codes.from_options(mart.options)
        self.transaction = InMemoryTransaction(mart.lake)
        self.version = get_dimension_version(self.transaction)
        # Loaded eagerly, since the files of this commit may be vacuumed later.
        for table in (*_DIMENSIONS, *CONFIGURATION, gidb.GC_SWITCH, gidb.GCX_GROUP_ENDPOINT):
            self.transaction.get_rows(table)
        # New keys continue from the highest key, so they start above this sentinel.
        self.transaction.append(RESOURCE, pl.DataFrame({"RESOURCE_KEY": [FIRST_PROVISIONAL_KEY]}))
        self.keys = ResourceKeys(self.transaction, self.codes)
        self._names = DimensionLookups(self)

    @property
    def is_provisional(self) -> bool:
        return bool((self.keys.stored["RESOURCE_KEY"] > FIRST_PROVISIONAL_KEY).any())

    def apply_configuration(self, rows: Rows) -> None:
        """Applies a source's configuration `rows`, which the mart may not have yet."""
        changes = [
            self.transaction.upsert(table, rows[table]) for table in CONFIGURATION if table in rows
        ]
        if any(len(change.written) for change in changes):
            for dimension in (GROUP, SKILL):
                configuration.store_objects(self.transaction, dimension)
            configuration.store_resources(self.transaction, self.codes)
            for kind in membership.MEMBERSHIPS:
                membership.store_memberships(self.transaction, self.codes, kind)
            self.keys = ResourceKeys(self.transaction, self.codes)

    @property
    def names(self) -> DimensionLookups:
        if self._names.resources is not self.keys.stored:
            self._names = DimensionLookups(self)
        return self._names


class DimensionLookups:
    """Lookups derived from one state of a DimensionCache."""

    def __init__(self, cache: DimensionCache) -> None:
        self._options, self._transaction = cache.options, cache.transaction
        self.resources = cache.keys.stored

    @cached_property
    def mapping(self) -> Mapping:
        """Omits the devices of Cisco sources, which have no live state."""
        site_keys = read_site_devices(self._transaction, self.resources).resource_keys
        resources = self.resources.filter(~pl.col("RESOURCE_KEY").is_in(site_keys))
        return Mapping.from_resources(
            self._options, resources, read_former_names(self._transaction)
        )

    @cached_property
    def centre_targets(self) -> pl.DataFrame:
        return build_centre_targets(self._options)

    @cached_property
    def group_targets(self) -> pl.DataFrame:
        return build_group_targets(self._transaction, self._options, self.mapping.skill_groups)

    @cached_property
    def is_offline(self) -> pl.Expr:
        """Tests for a medium in which the customer does not wait on the line, such as e-mail."""
        key = pl.col("MEDIA_TYPE_KEY")
        media = self._transaction.get_rows(MEDIA_TYPE).filter(key > 0, IS_ONLINE=0)
        return pl.col(MEDIUM_ID).is_in(media["MEDIA_TYPE_KEY"].to_list()).fill_null(False)

    @cached_property
    def members(self) -> pl.DataFrame:
        return self.mapping.read_members(self._transaction)

    @cached_property
    def agents(self) -> pl.DataFrame:
        teams = (
            self._transaction.get_rows(RESOURCE_GROUP_FACT)
            .filter(END_TS=OPEN_END_TS)
            .join(self._transaction.get_rows(GROUP), "GROUP_KEY")
            .group_by(_KEY)
            .agg(Teams=pl.col("GROUP_NAME").drop_nulls().sort())
        )
        people = self.resources.filter(RESOURCE_TYPE="Agent").join(teams, "RESOURCE_KEY", "left")
        name = pl.concat_str(
            "AGENT_FIRST_NAME", "AGENT_LAST_NAME", separator=" ", ignore_nulls=True
        )
        return people.select(
            _KEY.alias(AGENT_ID),
            "TENANT_KEY",
            "Teams",
            EnterpriseName="RESOURCE_NAME",
            FullName=name.replace("", None).fill_null(pl.col("RESOURCE_NAME")),
        )

    @property
    def media(self) -> pl.DataFrame:
        media_types = self._transaction.get_rows(MEDIA_TYPE)
        return media_types.select(pl.col("MEDIA_TYPE_KEY").alias(MEDIUM_ID), Medium="MEDIA_NAME")

    @cached_property
    def reasons(self) -> pl.DataFrame:
        key = pl.col("RESOURCE_STATE_REASON_KEY")
        reasons = self._transaction.get_rows(RESOURCE_STATE_REASON).filter(key > 0)
        text = pl.coalesce("SOFTWARE_REASON_VALUE", "HARDWARE_REASON")
        return reasons.group_by(ReasonText=text).agg(ReasonCode=key.min())

    @cached_property
    def devices(self) -> pl.DataFrame:
        devices = self.resources.filter(_KEY > 0, pl.col("RESOURCE_TYPE") != "Agent")
        return devices.select(_KEY, Extension="RESOURCE_NAME")
