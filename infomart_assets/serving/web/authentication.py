"""Finds the grant of a request: by a token, a cookie, or the identity from a trusted proxy."""

import hmac
import ipaddress
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from starlette.requests import Request

from infomart_assets.mart import OPTIONS_FILE, read_options
from infomart_assets.model.core.sign_on import IDENTITY_HEADER, TRUSTED_PROXIES, Network
from infomart_assets.serving.access.grants import Grant, derive_cookie, hash_cookie, read_grants
from infomart_assets.serving.access.scope import FULL_ACCESS
from resources.errors import MartError

COOKIE = "infomart"
ANONYMOUS = Grant("(anonymous)", FULL_ACCESS)
"""The user on loopback while no token or grant exists."""


class Authenticator:
    def __init__(self, home: Path, shared_token: str | None) -> None:
        self._home, self._shared_grants = home, []
        if shared_token:
            token_hash = hash_cookie(derive_cookie(shared_token))
            self._shared_grants = [Grant("(shared token)", FULL_ACCESS, token_hash)]
        self._is_required = bool(self._list_grants())

    @property
    def is_required(self) -> bool:
        """Once true it stays so, so that deleting the grants opens no running server."""
        self._is_required = self._is_required or bool(self._list_grants()) or self._has_proxy()
        return self._is_required

    def is_valid(self, grant: Grant) -> bool:
        """Returns whether `grant`, which authorized an earlier request, still holds."""
        if grant is ANONYMOUS:
            return not self.is_required
        return grant in self._shared_grants or (
            grant.is_active and grant in read_grants(self._home)
        )

    def find_by_token(self, token: str) -> Grant | None:
        return self._find_by_cookie(derive_cookie(token.strip()))

    def find_grant(self, request: Request) -> Grant | None:
        """An explicit token takes precedence over the cookie, and either over an identity."""
        if not self.is_required:
            return ANONYMOUS
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        # A proxy may send a bearer token of its own.
        if scheme.lower() == "bearer" and (grant := self.find_by_token(token)):
            return grant
        if grant := self._find_by_cookie(request.cookies.get(COOKIE, "")):
            return grant
        identity = self.get_identity(request)
        grants = read_grants(self._home) if identity else ()
        return next(
            (grant for grant in grants if grant.has_name(identity) and grant.is_active), None
        )

    def get_identity(self, request: Request) -> str:
        """Returns the user that a trusted proxy asserts, or an empty string."""
        header, proxies = self._read_proxy_options()
        # Two values mean that the proxy appended its own to one that the client sent.
        identities = request.headers.getlist(header) if header else []
        if len(identities) == 1 and request.client:
            with suppress(ValueError):
                peer = ipaddress.ip_address(request.client.host)
                if any(peer in network for network in proxies):
                    # Starlette decodes headers as Latin-1.
                    return identities[0].encode("latin-1").decode().strip()
        return ""

    def _has_proxy(self) -> bool:
        try:
            return any(self._read_proxy_options())
        except MartError:
            return False  # Each page reports the invalid options itself.

    def _read_proxy_options(self) -> tuple[str, tuple[Network, ...]]:
        return _parse_proxy_options(self._home, (self._home / OPTIONS_FILE).read_bytes())

    def _list_grants(self) -> list[Grant]:
        return [*self._shared_grants, *read_grants(self._home)]

    def _find_by_cookie(self, cookie: str) -> Grant | None:
        token_hash = hash_cookie(cookie)
        for grant in self._list_grants():
            if hmac.compare_digest(grant.token_hash or "", token_hash) and grant.is_active:
                return grant
        return None


@lru_cache(maxsize=4)
def _parse_proxy_options(home: Path, file_content: bytes) -> tuple[str, tuple[Network, ...]]:
    """`file_content` is only the cache key."""
    options = read_options(home)
    return options.get(IDENTITY_HEADER), options.get(TRUSTED_PROXIES)
