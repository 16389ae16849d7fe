"""Each directory of `cases` has files, the arguments that load them, a query and its result."""

import json
from pathlib import Path

import pytest

from tests.support.cli import invoke_cli
from tests.support.marts import query_rows

pytestmark = pytest.mark.slow

CASES = sorted((Path(__file__).parent / "cases").iterdir())


@pytest.mark.parametrize("directory", CASES, ids=lambda directory: directory.name)
def test_a_case_gives_its_expected_values(mart, tmp_path, monkeypatch, directory):
    monkeypatch.chdir(directory)
    case = json.loads(Path("case.json").read_text())
    arguments = case["load"]
    if case.get("use_suggested_mapping"):
        mapping = tmp_path / "suggested.toml"
        mapping.write_text(invoke_cli(mart.home, "load", "--suggest-mapping", *arguments))
        arguments += ["--mapping", mapping]
    invoke_cli(mart.home, "load", *arguments)
    (row,) = query_rows(mart, case["sql"])
    assert [value or 0 for value in row] == case["expected"]
