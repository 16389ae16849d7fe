"""Parses the custom names that options contain."""

import re

from resources.errors import MartError


def parse_name_list(value: str) -> list[str]:
    return [name.strip() for name in value.split(",") if name.strip()]


def parse_identifier(value: str) -> str:
    """Returns an upper-case name that is safe in SQL and paths, and that PostgreSQL won't
    truncate.
    """
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", value):
        raise ValueError("expected a letter, then at most 62 letters, digits or underscores.")
    return value.upper()


def parse_optional_identifier(value: str) -> str:
    return value and parse_identifier(value)


def validate_identifier(name: str, section: str) -> str:
    """As `parse_identifier`, but raises MartError naming `section`. Not for an option's value."""
    try:
        return parse_identifier(name)
    except ValueError as error:
        raise MartError(f"Wrong name {name!r} in [{section}]: {error}") from None
