"""Runs the command line of an earlier release, exported from the repository's history."""

import io
import os
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.cli import run_cli

FORMAT_1_COMMIT = "6ae99b1"
_PACKAGES = ("infomart_assets", "resources", "sensors")


@dataclass(frozen=True)
class Release:
    directory: Path

    def run_command(self, home, *arguments):
        """Runs `infomart --home home *arguments` and returns its output. Pass absolute paths."""
        environment = {**os.environ, "PYTHONPATH": str(self.directory)}
        return run_cli(home, *arguments, cwd=self.directory, env=environment)


def export_release(commit, directory):
    """Returns None if the checkout's history lacks `commit`."""
    archive = subprocess.run(
        ["git", "archive", commit, *_PACKAGES], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        return None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory)
    return Release(directory)
