import os
import subprocess
import sys

import pytest

_RUN_COMMAND = """
from contextlib import suppress
from infomart_assets.cli.main import main
with suppress(SystemExit):
    main()
"""
_PRINT_STATE = """
import os, sys
print("_RJEM_MALLOC_CONF" in os.environ, "polars" in sys.modules)
"""


@pytest.mark.parametrize(
    ("program", "expected"),
    [("from infomart_assets import open_mart", "False False"), (_RUN_COMMAND, "True False")],
    ids=["import", "command"],
)
def test_only_an_entry_point_configures_the_allocator(program, expected):
    environment = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
    command = [sys.executable, "-c", program + _PRINT_STATE, "--help"]
    output = subprocess.check_output(command, env=environment, text=True)
    assert output.splitlines()[-1] == expected
