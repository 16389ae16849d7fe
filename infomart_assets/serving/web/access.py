"""Access control for the pages: loopback clients only, or any client with a grant."""

import ipaddress
import logging
import os
from pathlib import Path

from starlette.datastructures import URL, Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from infomart_assets.serving.access.grants import derive_cookie, read_grants
from infomart_assets.serving.web.authentication import COOKIE, Authenticator
from infomart_assets.serving.web.routes import Rule, ScopedMount, ScopedRoute, log_request
from infomart_assets.serving.web.templating import render_template
from resources.errors import MartError, ScopeError

TOKEN_VARIABLE = "INFOMART_WEB_TOKEN"
TOKEN_FILE = "web-token"
_MIN_TOKEN_LENGTH = 16
_COOKIE_SECONDS = 400 * 86400
_HEADERS = {
    # Charts set styles on their own elements. No script runs unless it is one of our files.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline';"
    " img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; form-action 'self';"
    " frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def load_token(home: Path, host: str) -> str | None:
    """Returns the shared token. It may be None only if `host` is loopback or a grant exists."""
    file = home / TOKEN_FILE
    stored = file.read_text(encoding="utf-8-sig", errors="replace") if file.exists() else None
    token = os.environ.get(TOKEN_VARIABLE) or stored
    if token is None and (read_grants(home) or is_loopback(host)):
        return None
    token = (token or "").strip()
    if len(token) < _MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
        raise MartError(
            f"Serving pages on {host} needs a token of at least {_MIN_TOKEN_LENGTH} ASCII"
            f" characters, on one line. Put it in {TOKEN_VARIABLE} or in the file {file},"
            " or create one with `infomart access add NAME`."
        )
    return token


class AuthMiddleware:
    """Authenticates each request, enforces its route's rule, and logs downloads.

    It also adds the Content-Security-Policy and related headers.
    """

    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self.app, self.authenticator = app, authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await (self.app if scope["type"] == "lifespan" else WebSocketClose())(
                scope, receive, send
            )
            return
        request = Request(scope)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                # A shared cache must not serve one user's page to another.
                headers.setdefault("Cache-Control", "private, no-cache")
                if headers.get("content-disposition", "").startswith("attachment"):
                    log_request(request, "download")
            await send(message)

        try:
            response = self._intercept_request(request)
        except MartError as error:
            # The cause names files, and the client is not authenticated.
            logging.getLogger(__name__).error(error)
            response = render_error(request, 503, "Sign-in failed. The server's log has the cause.")
        await (response or self.app)(scope, receive, send_with_headers)

    def _intercept_request(self, request: Request) -> Response | None:
        authenticator = self.authenticator
        if not authenticator.is_required and not _has_loopback_host(request.headers):
            return PlainTextResponse("Without a token, only localhost is served.", 403)
        route = _find_route(request)
        rule = route.rule if isinstance(route, ScopedRoute | ScopedMount) else None
        if rule is Rule.PUBLIC:
            return None
        if authenticator.is_required and (token := request.query_params.get("token")) is not None:
            is_valid = authenticator.find_by_token(token)
            return _build_sign_in_redirect(request, token) if is_valid else _render_sign_in(request)
        if not (grant := authenticator.find_grant(request)):
            if identity := authenticator.get_identity(request):
                return render_error(request, 403, f"{identity} has no access to these pages.")
            return _render_sign_in(request)
        request.scope["grant"] = grant
        if route and not rule:
            return render_error(request, 403, "This route declares no access rule.")
        if rule is Rule.UNSCOPED and grant.scope.filters_rows:
            return render_error(request, 403, str(ScopeError("This page")))
        return None


def render_error(request: Request, status_code: int, message: str) -> Response:
    return render_template(request, "web/error.html", status_code=status_code, message=message)


def _find_route(request: Request) -> BaseRoute | None:
    """Returns the route that the router will choose."""
    routes = request.app.routes
    return next((route for route in routes if route.matches(request.scope)[0] is Match.FULL), None)


def _render_sign_in(request: Request) -> Response:
    response = render_template(request, "web/sign_in.html", status_code=401)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _build_sign_in_redirect(request: Request, token: str) -> Response:
    """Sets the cookie, and removes `token` from the address bar."""
    url = request.url.remove_query_params("token")
    redirect = RedirectResponse(URL(path="/" + url.path.lstrip("/\\"), query=url.query))
    is_secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    cookie = derive_cookie(token.strip())
    redirect.set_cookie(COOKIE, cookie, _COOKIE_SECONDS, secure=is_secure, httponly=True)
    return redirect


class LoopbackGuard:
    """Refuses HTTP and WebSocket requests with a non-loopback Host or with another Origin.

    Browsers let any site open a WebSocket or post a form to 127.0.0.1, so an application that
    changes state needs the Origin check too.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            if not (_has_loopback_host(headers) and _is_same_origin(headers)):
                response = PlainTextResponse(
                    "Only same-origin requests to localhost are served.", 403
                )
                app = response if scope["type"] == "http" else WebSocketClose()
        await app(scope, receive, send)


def _has_loopback_host(headers: Headers) -> bool:
    # Another site can point its own name at 127.0.0.1, but it cannot change this header.
    return is_loopback(_parse_host_name(headers.get("host", "")))


def _is_same_origin(headers: Headers) -> bool:
    origin = headers.get("origin")
    return origin is None or origin.partition("://")[2].lower() == headers["host"].lower()


def _parse_host_name(header: str) -> str:
    name, colon, port = header.rpartition(":")
    return (name if colon and port.isdigit() else header).strip("[]")
