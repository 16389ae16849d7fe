"""The iWD configuration as a value."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from infomart_assets.model.iwd.dimensions import PARENTS
from infomart_assets.model.iwd.fields import CUSTOM_ATTRIBUTES, CUSTOM_DIMS
from resources.options import reject_unknown_keys, to_string_list

_MAPPINGS = {
    "customTaskAttributeMapping": ("TASK", CUSTOM_ATTRIBUTES),
    "customTaskDimensionMapping": ("TASK", CUSTOM_DIMS),
    "customTenantAttributeMapping": ("TENANT", CUSTOM_DIMS),
    "customDepartmentAttributeMapping": ("DEPARTMENT", CUSTOM_DIMS),
    "customProcessMapping": ("PROCESS", CUSTOM_DIMS),
}
_KINDS = {kind.lower().replace("_", "-"): kind for kind in PARENTS}


class ConfiguredObject(NamedTuple):
    name: str
    parent: str | None
    config_id: int | None
    attributes: dict[str, str]


@dataclass
class Configuration:
    objects: dict[str, dict[str, ConfiguredObject]] = field(
        default_factory=lambda: {kind: {} for kind in PARENTS}
    )
    """By kind and runtime id."""
    mappings: dict[tuple[str, str], str] = field(default_factory=dict)
    """The attribute that fills each column of each type of object."""

    def add_settings(self, settings: dict[str, Any]) -> None:
        """Merges `settings`, which has the structure of the configuration file."""
        reject_unknown_keys(settings, (*_MAPPINGS, *_KINDS), "setting")
        for setting in _MAPPINGS.keys() & settings.keys():
            kind, columns = _MAPPINGS[setting]
            names = [
                name.strip() for name in ",".join(to_string_list(settings[setting])).split(",")
            ]
            if len(names) > len(columns):
                raise ValueError(f"{setting} can name {len(columns)} attributes at most.")
            self.mappings |= {
                (kind, column): name for column, name in zip(columns, names, strict=False) if name
            }
        for label, kind in _KINDS.items():
            entries = settings.get(label, [])
            if not (
                isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
            ):
                raise ValueError(f"begin each {label} with [[{label}]].")
            for entry in entries:
                self._add_object(label, kind, entry)

    def _add_object(self, label: str, kind: str, entry: dict[str, Any]) -> None:
        values = {key.lower(): str(value) for key, value in entry.items() if value is not None}
        if not (runtime_id := values.pop("id", None)):
            raise ValueError(f"a {label} has no id.")
        config_id = values.pop("config-id", None) or values.pop("config_id", None)
        if config_id and not (config_id.isdecimal() and len(config_id) < 19):
            raise ValueError(f"the config-id of {label} {runtime_id} is not a whole number.")
        name, parent = values.pop("name", runtime_id), values.pop("parent", None)
        if parent and not any(
            parent in self.objects[parent_kind] for parent_kind in PARENTS[kind][-1:]
        ):
            raise ValueError(f"the parent of {label} {runtime_id}, {parent}, is not configured.")
        configured = ConfiguredObject(name, parent, int(config_id) if config_id else None, values)
        if self.objects[kind].setdefault(runtime_id, configured) != configured:
            raise ValueError(f"{label} {runtime_id} has two conflicting definitions.")
