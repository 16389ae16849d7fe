"""Routes that declare who may request them, and the mart as a request's user may see it."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

from starlette.requests import Request
from starlette.routing import Mount, Route

from infomart_assets.mart import Mart
from infomart_assets.serving.access.audit_log import log_access
from infomart_assets.serving.access.grants import Grant
from infomart_assets.serving.access.scope import Scope
from infomart_assets.serving.access.scoped_mart import open_scoped_mart


class Rule(Enum):
    PUBLIC = auto()
    """Anyone, even before signing in. The response holds nothing of the mart."""
    SCOPED = auto()
    """Any user. The endpoint reads only lake tables, through `open_mart`."""
    UNSCOPED = auto()
    """Users whose grant names no tenant, group or queue."""


class ScopedRoute(Route):
    """AuthMiddleware denies every route that is not one of these or a ScopedMount."""

    def __init__(
        self,
        path: str,
        endpoint: Callable[..., Any],
        rule: Rule,
        methods: Sequence[str] = ("GET",),
    ) -> None:
        super().__init__(path, endpoint, methods=methods)
        self.rule = rule


class ScopedMount(Mount):
    """A mount of files that hold nothing of the mart."""

    rule = Rule.PUBLIC


def get_grant(request: Request) -> Grant:
    grant: Grant = request.scope["grant"]
    return grant


def get_scope(request: Request) -> Scope:
    return get_grant(request).scope


def open_mart(request: Request) -> Mart:
    return open_scoped_mart(request.app.state.home, get_scope(request))


def log_request(request: Request, action: str, interaction_ids: Sequence[int] = ()) -> None:
    log_access(
        request.app.state.home,
        get_grant(request).name,
        request.client.host if request.client else None,
        action,
        request.url.path,
        request.query_params.multi_items(),
        interaction_ids,
    )
