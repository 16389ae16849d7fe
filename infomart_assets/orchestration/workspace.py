"""The code locations that `infomart up` loads: the mart's, and those of the user's workspace."""

import json
from pathlib import Path

import yaml
from dagster import DagsterError
from dagster._check import CheckError
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin
from dagster._core.workspace.load import location_origins_from_yaml_paths

from resources.errors import MartError

LOCATION_NAME = "infomart"
_TEMPLATE = """\
# `infomart up` loads these code locations beside the mart's, and never changes this file.
# For example:
#   load_from:
#     - python_file: /srv/reports/my_assets.py
load_from: []
"""


def prepare_user_workspace(directory: Path) -> Path:
    """Returns the path of the user's workspace.yaml in `directory`, creating it if missing."""
    if not (path := directory / "workspace.yaml").exists():
        path.write_text(_TEMPLATE, encoding="utf-8")
    return path


def replaces_mart_location(path: Path) -> bool:
    """Returns whether the workspace file loads the user's code under LOCATION_NAME.

    A gRPC server of that name does not count: homes of format 1 list one, with an obsolete port.
    Raises MartError if the file is invalid.
    """
    try:
        origins = location_origins_from_yaml_paths([str(path)])
    except (yaml.YAMLError, UnicodeError, DagsterError, CheckError) as error:
        raise MartError(f"{path} is not a valid Dagster workspace: {error}") from None
    return any(
        origin.location_name == LOCATION_NAME
        and not isinstance(origin, GrpcServerCodeLocationOrigin)
        for origin in origins
    )


def write_mart_workspace(directory: Path, host: str, port: int) -> Path:
    """Writes a workspace file for the mart's code server, and returns its path."""
    location = {"host": host, "port": port, "location_name": LOCATION_NAME}
    path = directory / "generated-workspace.yaml"
    path.write_text(json.dumps({"load_from": [{"grpc_server": location}]}), encoding="utf-8")
    return path
