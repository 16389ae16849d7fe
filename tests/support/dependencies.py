"""The policy for servers, programs and data that a machine lacks."""

import os

import pytest


def require_dependency(dependency, description):
    """Returns `dependency`. If it is missing, skips the test locally and fails it in CI."""
    if not dependency:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{description} is missing")
    return dependency
