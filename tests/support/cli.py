"""Runs the `infomart` command, in a subprocess or in this process."""

import subprocess
import sys

from click.testing import CliRunner

from infomart_assets.cli.main import infomart
from resources.errors import MartError


def build_argv(home, *arguments):
    return [sys.executable, "-m", "infomart_assets", "--home", str(home), *map(str, arguments)]


def run_cli(home, *arguments, fails=False, **options):
    """Runs the command in a subprocess. Returns stdout, or stderr if `fails` is true."""
    options.setdefault("timeout", 300)
    result = subprocess.run(build_argv(home, *arguments), capture_output=True, text=True, **options)
    assert bool(result.returncode) == fails, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr if fails else result.stdout


def invoke_cli(home, *arguments, fails=False, stdout_only=False, **options):
    """Runs the command in this process. Returns stdout and stderr as a terminal shows them.

    A MartError propagates, unless `fails` is true: then its message ends the output.
    """
    result = CliRunner().invoke(infomart, ["--home", *map(str, (home, *arguments))], **options)
    if fails and isinstance(result.exception, MartError):
        return result.output + str(result.exception)
    if isinstance(result.exception, Exception):
        raise result.exception
    assert result.exit_code == int(fails), result.output
    return result.stdout if stdout_only else result.output
