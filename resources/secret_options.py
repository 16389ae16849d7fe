"""Options whose values are stored in passwords.toml, with a marker in infomart.toml."""

from pathlib import Path

import sqlalchemy as sa

from resources.errors import MartError
from resources.urls import PASSWORD_FILE, get_password_variable, store_password, with_password

STORED_MARKER = f"(in {PASSWORD_FILE})"


def store_secret(home: Path, name: str, value: str) -> str:
    """Stores `value` under `name`, and returns the text that replaces it in infomart.toml."""
    if value in ("", STORED_MARKER):
        return value
    store_password(sa.URL.create("secret", password=value), home, name)
    return STORED_MARKER


def read_secret(home: Path, name: str) -> str | None:
    return with_password(sa.URL.create("secret"), home, name).password


def resolve_secret(home: Path, name: str, value: str) -> str:
    """Returns the secret stored under `name` if `value` is the marker, and otherwise `value`."""
    if value != STORED_MARKER:
        return value
    if not (secret := read_secret(home, name)):
        raise MartError(
            f"{name} is neither in {PASSWORD_FILE} nor in {get_password_variable(name)}."
            " Set it again with `infomart option set`."
        )
    return secret
