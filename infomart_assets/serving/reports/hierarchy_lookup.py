"""Finds the hierarchy that a report's declaration names."""

from infomart_assets.model.aggregates.declaration import Hierarchy
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from resources.options import Options


def get_hierarchy(options: Options, name: str) -> Hierarchy:
    return next(hierarchy for hierarchy in list_hierarchies(options) if hierarchy.name == name)
