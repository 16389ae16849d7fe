"""Tests and benchmarks share code only through tests/support."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def find_forbidden_imports(source):
    """Returns the relative imports of `source`, and those from `tests` outside `tests.support`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                prefix = f"{'.' * node.level}{node.module or ''}."
            names += [prefix + alias.name for alias in node.names]
    return [
        name
        for name in names
        if name.startswith(("tests.", ".")) and not name.startswith("tests.support.")
    ]


def test_no_test_or_benchmark_imports_a_test():
    violations = [
        f"{path.relative_to(ROOT)} imports {name}"
        for package in ("tests", "benchmarks")
        for path in (ROOT / package).rglob("*.py")
        for name in find_forbidden_imports(path.read_text())
    ]
    assert violations == []


@pytest.mark.parametrize(
    "source",
    [
        "from tests.cli.test_cli import home",
        "from tests.cli import test_cli",
        "from . import test_cli",
        "def load():\n    import tests.conftest",
    ],
)
def test_each_form_of_import_is_detected(source):
    assert len(find_forbidden_imports(source)) == 1
