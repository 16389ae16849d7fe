"""Validated options in a TOML file of sections."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from resources.errors import MartError
from resources.storage import write_atomically
from resources.text import normalize_unicode

_DATE_SUFFIX = re.compile(r"(?P<name>.*)@(?P<day>[0-9]+[-/.][-/.0-9]+)", re.DOTALL)


@dataclass(frozen=True)
class Option[T]:
    section: str
    """May contain a `*` wildcard, as may `name`, to declare a group of options."""
    name: str
    default: str
    parse: Callable[[str], T]
    """Raises ValueError that describes the expected value."""
    description: str
    is_secret: bool = False
    """Its value is never shown."""
    accepts_date: bool = False
    """`NAME@2026-03-01` sets the value that holds from that day on."""

    def __str__(self) -> str:
        return f"{self.section}.{self.name}"


class Options:
    def __init__(self, declared: Iterable[Option[Any]], configured: Mapping[str, Any]) -> None:
        self.declared = list(declared)
        self.configured: dict[str, dict[str, str]] = {}
        for section, values in configured.items():
            if not isinstance(values, dict):
                raise MartError(f"The option {section} stands outside any [section].")
            for name, value in values.items():
                self.set(section, name, _as_text(value))

    @classmethod
    def read(cls, declared: Iterable[Option[Any]], path: Path) -> Options:
        try:
            return cls(declared, read_toml(path))
        except MartError as error:
            raise MartError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None

    def find(self, section: str, name: str) -> Option[Any]:
        for option in self.declared:
            if fnmatchcase(section, option.section) and fnmatchcase(
                split_date(name)[0] if option.accepts_date else name, option.name
            ):
                return option
        hint = format_suggestion(f"{section}.{name}", map(str, self.declared))
        raise MartError(f"Unknown option {section}.{name}.{hint}")

    def set(self, section: str, name: str, value: str) -> None:
        """Changes an option in memory only."""
        option = self.find(section, name)
        try:
            option.parse(value)
        except ValueError as error:
            shown = "" if option.is_secret else f" {value!r}"
            raise MartError(f"Wrong value{shown} for {section}.{name}: {error}") from None
        self.configured.setdefault(section, {})[name] = value

    def get[T](self, option: Option[T], section: str | None = None, name: str | None = None) -> T:
        """Returns the value of `option`. `section` or `name` resolves a wildcard."""
        values = self.configured.get(section or option.section, {})
        return option.parse(values.get(name or option.name, option.default))

    def get_dated_values[T](
        self, option: Option[T], section: str | None = None
    ) -> list[tuple[date | None, T]]:
        """Returns the configured values with their first days, the latest first. No default."""
        values = [
            (first_day, option.parse(value))
            for name, value in self.configured.get(section or option.section, {}).items()
            for undated_name, first_day in [split_date(name)]
            if undated_name == option.name
        ]
        return sorted(values, key=lambda pair: pair[0] or date.min, reverse=True)

    def list_sections(self, pattern: str) -> list[str]:
        return sorted(section for section in self.configured if fnmatchcase(section, pattern))


def split_date(name: str) -> tuple[str, date | None]:
    """Splits an option name such as `default@2026-03-01` into the name and the date."""
    match = _DATE_SUFFIX.fullmatch(name)
    # A queue can be named by an address, such as 100@10.0.0.1.
    if not match or match["day"].count(".") > 2:
        return name, None
    try:
        first_day = date.fromisoformat(match["day"])
    except ValueError:
        first_day = date.min
    if not 1971 <= first_day.year <= 2036:
        raise MartError(f"{name}: expected a date YYYY-MM-DD from 1971 to 2036 after the @.")
    return match["name"], first_day


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise MartError(f"{path}: not valid TOML: {error}") from None


def write_option(path: Path, section: str, name: str, value: str) -> None:
    """Sets one value in the file, and keeps its comments and permissions."""
    import tomlkit

    document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    is_number = value.isascii() and value.isdigit() and value == str(int(value))
    document.setdefault(section, {})[name] = int(value) if is_number else value
    with write_atomically(path) as temporary_path:
        temporary_path.touch(mode=path.stat().st_mode)
        temporary_path.write_text(tomlkit.dumps(document), encoding="utf-8")


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_suggestion(unknown_name: str, choices: Iterable[str]) -> str:
    matches = difflib.get_close_matches(unknown_name, list(choices), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def make_integer_parser(minimum: int = 0, maximum: int = 2**31 - 1) -> Callable[[str], int]:
    def parse_integer(value: str) -> int:
        if not (value.strip().isdecimal() and minimum <= int(value) <= maximum):
            raise ValueError(f"expected a whole number from {minimum} to {maximum}.")
        return int(value)

    return parse_integer


def make_integer_list_parser(count: int | None = None) -> Callable[[str], tuple[int, ...]]:
    def parse_integers(value: str) -> tuple[int, ...]:
        numbers = tuple(make_integer_parser()(part) for part in value.split(",") if part.strip())
        if count is not None and len(numbers) != count:
            raise ValueError(f"expected {count} numbers with commas between them.")
        return numbers

    return parse_integers


def make_choice_parser[T](choices: Mapping[str, T]) -> Callable[[str], T]:
    def parse_choice(value: str) -> T:
        if value.lower() not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}.")
        return choices[value.lower()]

    return parse_choice


parse_boolean = make_choice_parser({"true": True, "false": False})


def parse_time_zone(value: str) -> ZoneInfo:
    try:
        return ZoneInfo(value)
    except KeyError, ValueError, OSError:
        hint = format_suggestion(value, available_timezones())
        raise ValueError(f"expected an IANA time zone, such as Europe/Paris.{hint}") from None


def to_string_list(value: object) -> list[str]:
    return [
        normalize_unicode(str(item)) for item in (value if isinstance(value, list) else [value])
    ]


def reject_unknown_keys(mapping: dict[str, Any], allowed_keys: tuple[str, ...], kind: str) -> None:
    for name in mapping:
        if name not in allowed_keys:
            hint = (
                format_suggestion(name, allowed_keys)
                or f" The choices are {', '.join(allowed_keys)}."
            )
            raise ValueError(f"unknown {kind} {name!r}.{hint}")
