"""Maps devices to call types, skill groups and precision queues, and agents to skill groups."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import polars as pl

from infomart_assets.aggregate.ucce.site_devices import SiteDevices, SiteEntity, read_site_devices
from infomart_assets.model.core.dimensions import GROUP, NO_VALUE, RESOURCE, SKILL
from infomart_assets.model.core.expressions import select_first_match
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.fixed_rows import VOICE
from infomart_assets.model.core.membership import RESOURCE_GROUP_FACT, RESOURCE_SKILL_FACT
from infomart_assets.model.ucce import options as ucce
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, MEDIUM_ID
from infomart_assets.model.ucce.options import CALL_TYPE, SKILL_GROUP, UNLISTED_ID_OFFSET, Target
from infomart_assets.runtime.resource_names import read_former_names, read_merged_keys
from resources.lake import Snapshot
from resources.options import Option, Options

DEFAULT = NO_VALUE
"""The fallback call type and skill group. Every agent is a member of this skill group."""
MEMBERS = pl.Schema(
    dict.fromkeys((AGENT_ID, GROUP_ID, MEDIUM_ID), pl.Int32)
    | dict.fromkeys(("START_TS", "END_TS"), pl.Int64)
)
Fingerprint = dict[str, object]
_KEY, _KIND = pl.col("RESOURCE_KEY"), pl.col("RESOURCE_TYPE")
_NAMES = ("RESOURCE_NAME", "RESOURCE_ALIAS")


@dataclass(frozen=True)
class Entities:
    """The call types, or the skill groups."""

    names: dict[int, str]
    ids_by_device: dict[int, int]
    """The ids of the devices that a section lists, by RESOURCE_KEY."""
    targets: dict[int, Target]
    """The targets that the option sections configure, by id."""
    default: Target

    @property
    def ids_by_target(self) -> dict[Target, list[int]]:
        """A Cisco site has thousands of entities, but few distinct targets."""
        ids_by_target: dict[Target, list[int]] = {}
        for number, target in self.targets.items():
            ids_by_target.setdefault(target, []).append(number)
        return ids_by_target

    def add_site_entities(
        self, entities: dict[int, SiteEntity], ids_by_device: dict[int, int]
    ) -> Entities:
        """A section with the id of one of `entities` replaces its targets."""
        return Entities(
            self.names | {number: entity.name for number, entity in entities.items()},
            self.ids_by_device | ids_by_device,
            {number: entity.get_target(self.default) for number, entity in entities.items()}
            | self.targets,
            self.default,
        )

    def get_threshold(self, entity: pl.Expr, time: pl.Expr) -> pl.Expr:
        """Returns the service-level threshold of each id in `entity` at the epoch second `time`."""

        def select_by_time(target: Target) -> pl.Expr:
            threshold = pl.lit(target.thresholds[0][1], pl.Int64)
            for start, seconds in target.thresholds[1:]:
                threshold = pl.when(time >= start).then(seconds).otherwise(threshold)
            return threshold

        custom_thresholds = (
            (entity.is_in(ids), select_by_time(target))
            for target, ids in self.ids_by_target.items()
            if target.thresholds != self.default.thresholds
        )
        return select_first_match(*custom_thresholds, otherwise=select_by_time(self.default))

    def get_listed_id(self, device: pl.Expr) -> pl.Expr:
        if not self.ids_by_device:
            return pl.lit(None, pl.Int32)
        return device.replace_strict(self.ids_by_device, default=None, return_dtype=pl.Int32)

    def get_level_type(self, entity: pl.Expr) -> pl.Expr:
        """Returns the service-level type of each id in `entity`."""
        types = {number: target.level_type for number, target in self.targets.items()}
        return entity.replace_strict(types, default=self.default.level_type, return_dtype=pl.Int64)


def compute_device_id(device: pl.Expr) -> pl.Expr:
    """Returns the entity id that is derived from the key `device`, or null if there is no
    device.
    """
    return pl.when(device > 0).then(device + UNLISTED_ID_OFFSET).cast(pl.Int32)


@dataclass(frozen=True)
class Mapping:
    options: Options
    call_types: Entities
    skill_groups: Entities
    precision_queues: tuple[int, ...]
    """The skill groups that are precision queues, under the same id."""
    ids_by_agent_group: dict[int, int] = field(default_factory=dict)
    """The first skill group that lists each agent group, by GROUP_KEY."""
    site_devices: SiteDevices = field(default_factory=SiteDevices)

    @classmethod
    def from_resources(
        cls,
        options: Options,
        resources: pl.DataFrame,
        former_names: dict[int, list[str]] | None = None,
    ) -> Mapping:
        """`resources` has the rows of RESOURCE_. A device that is not among them counts as
        unlisted.
        """
        devices = resources.filter(_KEY > 0, _KIND.is_in(("Queue", "RoutingPoint", "IVRPort")))
        queues = devices.filter(_KIND == "Queue")
        groups = _build_entities(options, SKILL_GROUP, queues, former_names or {})
        sections = ucce.get_sections_by_id(options, SKILL_GROUP)
        precision_ids = [
            number for number, section in sections.items() if options.get(ucce.IS_PRECISE, section)
        ]
        if options.get(ucce.VIRTUAL_ARE_PRECISE):
            virtual = queues.filter(RESOURCE_SUBTYPE="VirtualQueue")["RESOURCE_KEY"]
            precision_ids += [
                key + UNLISTED_ID_OFFSET for key in virtual if key not in groups.ids_by_device
            ]
        call_types = _build_entities(options, CALL_TYPE, devices, former_names or {})
        return cls(options, call_types, groups, tuple(sorted(precision_ids)))

    @classmethod
    def read(cls, options: Options, snapshot: Snapshot) -> Mapping:
        resources = snapshot.scan(RESOURCE).collect()
        site = read_site_devices(snapshot, resources)
        mapping = cls.from_resources(
            options, resources.filter(~_KEY.is_in(site.resource_keys)), read_former_names(snapshot)
        )
        mapping = replace(
            mapping,
            call_types=mapping.call_types.add_site_entities(
                site.call_types, site.types_by_queue | site.types_by_menu
            ),
            skill_groups=mapping.skill_groups.add_site_entities(
                site.skill_groups,
                site.groups_by_point | dict.fromkeys(site.types_by_queue, DEFAULT),
            ),
            site_devices=site,
        )
        if not (patterns := _get_patterns(options, SKILL_GROUP, ucce.AGENT_GROUPS)):
            return mapping
        groups = snapshot.scan(GROUP).filter(GROUP_CFG_TYPE_ID=1).select("GROUP_KEY", "GROUP_NAME")
        ids = {key: _find_listing_id(patterns, name) for key, name in groups.collect().rows()}
        return replace(
            mapping, ids_by_agent_group={key: number for key, number in ids.items() if number}
        )

    def compute_fingerprint(self) -> Fingerprint:
        """Returns the mapped ids of each known device and listed agent group, as JSON values."""
        types, groups = self.call_types, self.skill_groups
        keys = {
            *types.ids_by_device,
            *(number - UNLISTED_ID_OFFSET for number in types.names if number > UNLISTED_ID_OFFSET),
        }
        precision_ids = set(self.precision_queues)
        site = self.site_devices
        site_targets: Fingerprint = {
            f"call type {number}": str(entity[1:]) for number, entity in site.call_types.items()
        } | {
            f"skill group {number}": str((entity[1:], site.precision_queues_by_group.get(number)))
            for number, entity in site.skill_groups.items()
        }
        return (
            site_targets
            | {"agent groups": sorted(map(list, self.ids_by_agent_group.items()))}
            | {
                str(key): [
                    types.ids_by_device.get(key),
                    groups.ids_by_device.get(key),
                    key + UNLISTED_ID_OFFSET in precision_ids,
                ]
                for key in keys
            }
        )

    def has_changed_since(self, previous: Fingerprint) -> bool:
        """Returns whether any key of the fingerprint `previous` maps to a different value."""
        return any(
            previous.get(key, current) != current
            for key, current in self.compute_fingerprint().items()
        )

    def get_skill_group(self, queue: pl.Expr, routing_point: pl.Expr | None = None) -> pl.Expr:
        """A Cisco source's skill group is the `routing_point` between the queue and the agent."""
        return pl.coalesce(
            *([] if routing_point is None else [self.skill_groups.get_listed_id(routing_point)]),
            self.skill_groups.get_listed_id(queue),
            compute_device_id(queue),
            DEFAULT,
        ).cast(pl.Int32)

    def get_precision_queue(self, group: pl.Expr) -> pl.Expr:
        """Returns the precision queue that `group` is or belongs to, and otherwise null."""
        queues = {number: number for number in self.precision_queues}
        queues |= self.site_devices.precision_queues_by_group
        return group.replace_strict(queues, default=None, return_dtype=pl.Int32)

    def read_members(self, snapshot: Snapshot) -> pl.DataFrame:
        """Returns the periods in which the configuration assigns an agent to a skill group."""
        agents = snapshot.scan(RESOURCE).filter(_KIND == "Agent")
        former_names, merged_keys = read_former_names(snapshot), read_merged_keys(snapshot)
        former_agent_names = pl.LazyFrame(
            [(key, name) for key, names in former_names.items() for name in names],
            {"RESOURCE_KEY": pl.Int32, "name": pl.String},
            orient="row",
        ).join(agents, "RESOURCE_KEY", "semi")
        agent_names = pl.concat([agents.select(_KEY, name="RESOURCE_NAME"), former_agent_names])
        periods_by_option = {
            ucce.AGENTS: agent_names.filter(~_KEY.is_in(list(merged_keys))).with_columns(
                START_TS=0, END_TS=OPEN_END_TS
            ),
            ucce.SKILLS: snapshot.scan(RESOURCE_SKILL_FACT).join(
                snapshot.scan(SKILL).select("SKILL_KEY", name="SKILL_NAME"), "SKILL_KEY"
            ),
            ucce.AGENT_GROUPS: snapshot.scan(RESOURCE_GROUP_FACT)
            .join(agents, "RESOURCE_KEY", "semi")
            .join(snapshot.scan(GROUP).select("GROUP_KEY", name="GROUP_NAME"), "GROUP_KEY"),
        }
        sections = ucce.get_sections_by_id(self.options, SKILL_GROUP)
        same_name_links = [
            (name.casefold(), number, VOICE)
            for number, name in self.skill_groups.names.items()
            if number > UNLISTED_ID_OFFSET and number - UNLISTED_ID_OFFSET not in merged_keys
        ]
        # A file source names a skill after each queue, so the skill is renamed with the queue.
        resource_names = snapshot.scan(RESOURCE).select(_KEY, "RESOURCE_NAME")
        renamed_queues = resource_names.filter(_KEY.is_in(list(former_names))).collect().rows()
        former_skill_names = {name: former_names[key] for key, name in renamed_queues}
        site_groups = self.site_devices.groups_by_skill
        site_members = (
            snapshot.scan(RESOURCE_SKILL_FACT)
            .filter(pl.col("SKILL_KEY").is_in(list(site_groups)))
            .select(
                _KEY.alias(AGENT_ID),
                pl.col("SKILL_KEY").replace(site_groups).alias(GROUP_ID),
                pl.lit(VOICE).alias(MEDIUM_ID),
                *("START_TS", "END_TS"),
            )
        )
        frames = [site_members.collect().cast(MEMBERS)]
        for option, periods in periods_by_option.items():
            rows = periods.select(_KEY.alias(AGENT_ID), "name", "START_TS", "END_TS").collect()
            names = rows["name"].drop_nulls().unique().to_list()
            folded = {name: name.casefold() for name in names}
            links = [
                (folded[name], number, self.options.get(ucce.MEDIUM, section))
                for number, section in sections.items()
                for patterns in [self.options.get(option, section)]
                for name in names
                if matches_any([name], patterns)
                or (
                    option is ucce.SKILLS
                    and matches_any(former_skill_names.get(name, ()), patterns)
                )
            ] + ([] if option is ucce.AGENTS else same_name_links)
            schema = {"name": pl.String, GROUP_ID: pl.Int32, MEDIUM_ID: pl.Int32}
            rows = rows.with_columns(pl.col("name").replace(folded))
            rows = rows.join(pl.DataFrame(links, schema, orient="row"), "name")
            frames.append(rows.select(MEMBERS.names()).cast(MEMBERS))
        return pl.concat(frames).unique().sort(MEMBERS.names())


def matches_any(names: Iterable[str | None], patterns: list[str]) -> bool:
    """Matches case-insensitively. Only `*` is a wildcard, since names may contain `[` and `?`."""
    escaped = [pattern.casefold().replace("[", "[[]").replace("?", "[?]") for pattern in patterns]
    return any(
        fnmatchcase(name.casefold(), pattern) for name in names if name for pattern in escaped
    )


def _get_patterns(options: Options, kind: str, option: Option[list[str]]) -> dict[int, list[str]]:
    sections = ucce.get_sections_by_id(options, kind).items()
    return {
        number: names for number, section in sections if (names := options.get(option, section))
    }


def _find_listing_id(patterns: dict[int, list[str]], *names: str | None) -> int | None:
    """Returns the lowest id whose `patterns` match any of `names`."""
    return next((number for number, globs in patterns.items() if matches_any(names, globs)), None)


def _build_entities(
    options: Options, kind: str, devices: pl.DataFrame, former_names: dict[int, list[str]]
) -> Entities:
    sections = ucce.get_sections_by_id(options, kind)
    patterns = _get_patterns(options, kind, ucce.DEVICES[kind])
    names = {DEFAULT: "Default"} | {
        number: options.get(ucce.NAME[kind], section) or str(number)
        for number, section in sections.items()
    }
    ids_by_device = {}
    for key, name, alias in devices.select(_KEY, *_NAMES).sort(_KEY).rows():
        number = _find_listing_id(patterns, name, alias) or _find_listing_id(
            patterns, *former_names.get(key, ())
        )
        if number:
            ids_by_device[key] = number
        else:
            names[key + UNLISTED_ID_OFFSET] = alias or name or str(key)
    targets = {
        number: ucce.get_target(options, kind, section) for number, section in sections.items()
    }
    return Entities(names, ids_by_device, targets, ucce.get_target(options, kind))
