"""Removes from the options the thresholds of objects that a user's scope hides."""

from infomart_assets.model.aggregates.thresholds import THRESHOLD_OPTIONS, list_scopes
from infomart_assets.model.core.dimensions import RESOURCE, TENANT
from infomart_assets.runtime.resource_names import read_former_names
from resources.lake import Snapshot
from resources.options import Options


def select_visible_thresholds(snapshot: Snapshot, options: Options) -> Options:
    """Returns a copy of `options` for descriptions, which name each threshold's object."""
    if not snapshot.lake.is_filtered:
        return options
    scopes = [
        (option.section, scope)
        for option in THRESHOLD_OPTIONS
        for scope in list_scopes(options, option)
        if scope.kind
    ]
    if not scopes:
        return options
    resources = snapshot.scan(RESOURCE).drop_nulls("RESOURCE_NAME").collect()
    tenants, former_names = snapshot.scan(TENANT).collect(), read_former_names(snapshot.unfiltered)
    visible_names = {
        "queue": {
            name
            for key, current_name in resources["RESOURCE_KEY", "RESOURCE_NAME"].rows()
            for name in (current_name, *former_names.get(key, ()))
        },
        "switch": set(resources["SWITCH_NAME"]),
        "tenant": {*tenants["TENANT_NAME"], *map(str, tenants["TENANT_KEY"])},
    }
    visible_options = Options(options.declared, options.configured)
    for section, scope in scopes:
        if scope.name not in visible_names[scope.kind or ""]:
            del visible_options.configured[section][scope.option_name]
    return visible_options
