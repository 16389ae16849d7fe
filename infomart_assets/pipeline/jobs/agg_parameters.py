"""Reads RAA's runtime parameters from a command line and from its `-conf` file."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from infomart_assets.model.aggregates import options as agg
from resources.errors import MartError
from resources.options import Option, format_suggestion

ONE_SHOT = (
    "insertPendingAgg",
    "insertPendingAggRaw",
    "setFeature",
    "delFeature",
    "getFeatures",
    "printQuery",
    "updateAliases",
)
OPTIONS: dict[str, Option[Any]] = {
    "deadlockThreshold": agg.DEADLOCK_THRESHOLD,
    "defaultTZoffsets": agg.DEFAULT_TZ_OFFSETS,
    "levelOfLog": agg.LEVEL_OF_LOG,
    "realtimeOffset": agg.REALTIME_OFFSET,
    "subHourInterval": agg.SUB_HOUR_SECONDS,
    "writerSchedule": agg.WRITER_SCHEDULE,
    "zoneOffset": agg.ZONE_OFFSET,
    **{option.name.replace("-", "_"): option for option in agg.DELAYS.values()},
}
"""The parameters that override an option of infomart.toml."""
_FLAGS = ("getFeatures", "once")
_CONNECTION = ("jdbcurl", "agg-jdbc-url", "user", "pass", "passFile")
_NAMES = {name.lower(): name for name in (*ONE_SHOT, *OPTIONS, *_CONNECTION, *_FLAGS, "conf")}
_MAY_HAVE_SPACES = ("jdbcurl", "agg-jdbc-url", "writerSchedule")
_PARAMETER = re.compile(r"(?:--?|\N{EN DASH})([^=]*)(?:=(.*))?", re.S)


def parse_arguments(arguments: Iterable[str]) -> dict[str, str]:
    """Returns the values by parameter name. Errors quote no value, since it may be a password."""
    parameters: dict[str, str] = {}
    name, remaining = "", iter(arguments)
    for argument in remaining:
        if not (parameter := _PARAMETER.fullmatch(argument)):
            if name not in _MAY_HAVE_SPACES:
                location = f"after -{name}" if name else "at the start"
                raise MartError(
                    f"A word {location} belongs to no parameter. Each begins with a hyphen."
                )
            parameters[name] += f" {argument}"
            continue
        if not (name := _NAMES.get(parameter[1].lower(), "")):
            hint = format_suggestion(
                f"-{parameter[1]}", (f"-{valid_name}" for valid_name in _NAMES.values())
            )
            shown = "" if parameter[1].lower().startswith("pass") else f" -{parameter[1]}"
            raise MartError(f"Unknown parameter{shown}.{hint} See `infomart agg --help`.")
        if name in parameters:
            raise MartError(f"-{name} is given twice. Specify it once in each command.")
        value = "" if name in _FLAGS else parameter[2]
        if value is None and ((value := next(remaining, None)) is None or _is_parameter(value)):
            raise MartError(f"-{name} needs a value.")
        parameters[name] = value
    return parameters


def _is_parameter(argument: str) -> bool:
    """Detects a value omitted by an empty shell variable.

    A real value may begin with a hyphen too.
    """
    parameter = _PARAMETER.fullmatch(argument)
    return parameter is not None and parameter[1].lower() in _NAMES


def find_file(name: str, home: Path) -> Path | None:
    return next((path for path in (Path(name).expanduser(), home / name) if path.is_file()), None)


def read_conf(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        lexer = shlex.shlex(
            "\n".join(line for line in lines if not line.lstrip().startswith("#")), posix=True
        )
        # A password may hold # or a backslash.
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
        return parse_arguments(lexer)
    except (MartError, ValueError) as error:
        reason = "not UTF-8 text." if isinstance(error, UnicodeError) else error
        raise MartError(f"{path}: {reason}") from None


def validate_parameters(parameters: dict[str, str]) -> None:
    if len(one_shots := [f"-{name}" for name in ONE_SHOT if name in parameters]) > 1:
        raise MartError(f"{' and '.join(one_shots)} cannot go together. Run one command for each.")
    for name in parameters.keys() & OPTIONS.keys():
        try:
            OPTIONS[name].parse(parameters[name])
        except ValueError as error:
            raise MartError(f"Wrong value {parameters[name]!r} for -{name}: {error}") from None
