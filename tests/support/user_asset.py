"""The manual's example of a user's asset, installed as the manual says."""

import re
from pathlib import Path

import polars as pl

_MANUAL = Path(__file__).parents[2] / "docs" / "extending.md"
ASSET = "abandon_report"


def list_code_blocks(language):
    return re.findall(f"```{language}\n(.*?)```", _MANUAL.read_text(), re.S)


def install_example(home, directory, is_merged=False):
    """Writes the example to `directory`, lists it in the workspace of `home`, and returns its path.

    With `is_merged`, it is the variant that includes the mart's own definitions.
    """
    path = directory / f"{ASSET}.py"
    path.write_text("\n".join(list_code_blocks("python")[: 1 + is_merged]))
    (home / "dagster").mkdir(exist_ok=True)
    workspace = list_code_blocks("yaml")[is_merged].replace("/srv/reports", str(directory))
    (home / "dagster" / "workspace.yaml").write_text(workspace)
    return path


def read_report(directory, day):
    """Returns the example's (queue, entered, abandoned) rows of `day`, or None before a run."""
    path = directory / f"abandons-{day}.csv"
    return pl.read_csv(path).rows() if path.exists() and path.stat().st_size else None
