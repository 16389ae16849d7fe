"""Locates the password in a URL as users type it, with or without percent-encoding."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from resources.errors import MartError

_NAME = r"(?:password|passwd|pwd)\s*=\s*"
# A value ends at the next `name=`, so that it may hold a delimiter.
_QUERY_PARAMETER = re.compile(rf"(?is)(?<=[?&]){_NAME}(?P<password>.*?)(?:&(?=[\w.-]+=)|$)")
_JDBC_PROPERTY = re.compile(
    rf"(?is);\s*{_NAME}(?P<password>\{{(?:[^}}]|\}}\}})*\}}|.*?)"
    r"\s*(?=;[;\s]*[\w. -]+=|[;\s]*$)"
)
_SQL_SERVER_PREFIX = re.compile(r"(?i)(?:jdbc:)?(?:jtds:)?sqlserver://[^?;]*;")
_UNENCODED_PREFIX = re.compile(r"(?i)(?:jdbc:)?oracle:\w+:|jdbc:mariadb:")
"""The JDBC drivers that do not percent-decode a property."""
_ORACLE_LOGIN = re.compile(r'(?is)oracle:\w+:[^/@]+(?P<credential>/(?P<password>".*"|.*))@')
_USER_INFO = re.compile(r"(?s)://[^:/?\[]*(?P<credential>:(?P<password>.*))@")
_PARAMETER_WITH_AT_SIGN = re.compile(
    r"(?i)(?<=[?&;])(?:user\w*|uid|ssl\w+|application_?name|options|odbc_connect)"
    r"=[^&]*"
)
"""The parameters in whose value `@` does not end a password."""


class _Match(NamedTuple):
    text: str
    """The password as typed, with its delimiter or parameter name."""
    start: int
    password: str


def split_password(address: str) -> tuple[str, str | None]:
    """Returns `address` without any password, and the decoded password.

    A parameter takes precedence over the `user:password@` form.
    """
    passwords = []
    while match := _find_password(address):
        remainder = address[match.start + len(match.text) :]
        if _is_ambiguous(match, remainder):
            raise MartError(
                "Cannot tell which @ in the URL ends the password. Write each other @ as %40."
            )
        address = address[: match.start] + remainder
        if not remainder:
            address = address.rstrip("?&")
        passwords.append(match.password)
    return address, next(filter(None, passwords), None)


def redact_passwords(message: str, addresses: Iterable[str]) -> str:
    """Returns `message` without the passwords of `addresses`, which need not be URLs."""
    for address in addresses:
        while match := _find_password(address):
            # Error messages quote a value as typed, through repr, or as a normalized path.
            for text in (match.text, repr(match.text)[1:-1], re.sub("/+", "/", match.text)):
                message = message.replace(text + "@", "@")
                if "=" in text:
                    message = message.replace(text, "")
            address = address[: match.start] + address[match.start + len(match.text) :]
    return message


def _find_password(address: str) -> _Match | None:
    if not _SQL_SERVER_PREFIX.match(address) and (match := _QUERY_PARAMETER.search(address)):
        password = match["password"]
        if not _UNENCODED_PREFIX.match(address):
            password = _decode_password(password, plus=" ")
        return _Match(match[0], match.start(), password)
    if "odbc_connect=" not in address and (match := _JDBC_PROPERTY.search(address)):
        password = match["password"]
        # jTDS has no escaping.
        if password.startswith("{") and password.endswith("}") and "jtds:" not in address:
            password = password[1:-1].replace("}}", "}")
        return _Match(match[0], match.start(), password)
    searched = _PARAMETER_WITH_AT_SIGN.sub(lambda match: match[0].replace("@", "_"), address)
    if match := _ORACLE_LOGIN.search(searched):
        password = re.sub(r'(?s)^"(.*)"$', r"\1", match["password"])
    elif (match := _USER_INFO.search(searched)) and not re.match(r"https?://[^/@]*:\d+/", address):
        password = _decode_password(match["password"])
    else:
        return None
    return _Match(match["credential"], match.start("credential"), password)


def _is_ambiguous(match: _Match, remainder: str) -> bool:
    """Whether the last `@` could also be part of a query, as in `:secret@host/db?name=a@b`."""
    has_query = re.search(r"^:(?:\d+|.*@[\w.:-]*)/[\w.-]*\?\w+=", match.text)
    return bool(has_query) and "/" not in remainder


def _decode_password(text: str, plus: str = "+") -> str:
    """Percent-decodes `text`, unless it is evidently not encoded. `plus` is what `+` stands for."""
    try:
        decoded = unquote(text.replace("+", plus), errors="strict")
    except UnicodeDecodeError:
        return text
    is_literal = "@" in text or re.search("%(?![0-9A-Fa-f]{2})", text) or not decoded.isprintable()
    return text if is_literal else decoded
