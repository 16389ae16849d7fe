"""The grants in a mart's access.toml: each user's scope, and the hash of their token."""

import hashlib
import hmac
import secrets
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import tomlkit

from infomart_assets.mart import Mart
from infomart_assets.serving.access.scope import Scope, validate_scope
from resources.control import lock_counters
from resources.errors import MartError
from resources.options import format_suggestion
from resources.storage import write_atomically

GRANTS_FILE = "access.toml"
_MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Grant:
    name: str
    """Also the identity that a trusted proxy asserts, in any letter case."""
    scope: Scope
    token_hash: str | None = None
    created: datetime | None = None
    expires: datetime | None = None
    revoked: datetime | None = None

    @property
    def status(self) -> str:
        if self.revoked:
            return "revoked"
        return "expired" if self.expires and self.expires <= datetime.now(UTC) else "active"

    @property
    def is_active(self) -> bool:
        return self.status == "active"

    def has_name(self, name: str) -> bool:
        return self.name.lower() == name.lower()


def derive_cookie(token: str) -> str:
    """Returns the value that a browser stores in place of `token`."""
    return hmac.new(token.encode(errors="replace"), b"cookie", hashlib.sha256).hexdigest()


def hash_cookie(cookie: str) -> str:
    """Returns the stored hash. A token has 192 random bits, so it needs no salt or stretching."""
    return hashlib.sha256(cookie.encode(errors="replace")).hexdigest()


def read_grants(home: Path) -> tuple[Grant, ...]:
    """Reads the file in every call, so that a revocation holds at once."""
    path = home / GRANTS_FILE
    try:
        return _parse_grants(path.read_bytes())
    except FileNotFoundError:
        return ()
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise MartError(f"Cannot read the grants in {path}: {error}") from None


@lru_cache(maxsize=4)
def _parse_grants(content: bytes) -> tuple[Grant, ...]:
    grants = []
    for fields in tomllib.loads(content.decode("utf-8-sig"))["grant"]:
        tenants, groups, queues = (tuple(fields.pop(k)) for k in ("tenants", "groups", "queues"))
        scope = Scope(tenants, groups, queues, fields.pop("includes_callers") is True)
        grants.append(Grant(scope=scope, **fields))
    return tuple(grants)


def add_grant(
    mart: Mart, name: str, scope: Scope, expires: datetime | None = None, has_token: bool = True
) -> tuple[Grant, str | None]:
    """Returns the stored grant and its token, which cannot be recovered later."""
    if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable() and name == name.strip()):
        raise MartError(
            f"A name has 1 to {_MAX_NAME_LENGTH} printable characters, and no outer spaces."
        )
    token = secrets.token_hex(24) if has_token else None
    grant = Grant(
        name,
        validate_scope(mart.lake.take_snapshot(), scope),
        hash_cookie(derive_cookie(token)) if token else None,
        _get_current_time(),
        expires,
    )
    with _edit_grants(mart) as grants:
        if any(other.has_name(name) and other.is_active for other in grants):
            raise MartError(
                f"{name} already has a grant. To replace it, first run `infomart access revoke`."
            )
        grants[:] = [*(other for other in grants if not other.has_name(name)), grant]
    return grant, token


def revoke_grant(mart: Mart, name: str) -> Grant:
    """The record stays, so that revoking the last grant does not open the pages to everyone."""
    with _edit_grants(mart) as grants:
        for index, grant in enumerate(grants):
            if grant.has_name(name):
                grants[index] = replace(grant, revoked=grant.revoked or _get_current_time())
                return grants[index]
        hint = format_suggestion(name, (grant.name for grant in grants))
        raise MartError(f"There is no grant {name!r}.{hint}")


def _get_current_time() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


@contextmanager
def _edit_grants(mart: Mart) -> Iterator[list[Grant]]:
    """Yields the grants, and stores the modified list under the control database's lock."""
    with mart.control.begin() as connection:
        lock_counters(connection)
        grants = list(read_grants(mart.home))
        yield grants
        with write_atomically(mart.home / GRANTS_FILE) as temporary_path:
            temporary_path.write_text(_format_grants(grants), encoding="utf-8")


def _format_grants(grants: Sequence[Grant]) -> str:
    records = [asdict(grant) | asdict(grant.scope) | {"scope": None} for grant in grants]
    tables = [{name: value for name, value in row.items() if value is not None} for row in records]
    return "# Written by `infomart access`.\n" + tomlkit.dumps({"grant": tables})
