"""Dagster stores its history under these names, and extraction relies on the tables' order."""

import pytest

from tests.support.snapshots import RENDERERS, SNAPSHOT_DIRECTORY


@pytest.mark.parametrize("file_name", RENDERERS)
def test_the_snapshot_is_current(file_name):
    expected = (SNAPSHOT_DIRECTORY / file_name).read_text()
    assert RENDERERS[file_name]() == expected, "if the change is intended, run `make snapshots`"
