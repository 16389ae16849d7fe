"""The one application that serves reports, traces and live data."""

from collections.abc import Sequence
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute
from starlette.staticfiles import StaticFiles
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from infomart_assets.model.reports.filters import NAME_LOOKUPS
from infomart_assets.serving.reports.filters import list_choices
from infomart_assets.serving.web import alert_pages as alerts
from infomart_assets.serving.web import explain_pages as explain
from infomart_assets.serving.web import report_pages as reports
from infomart_assets.serving.web.access import AuthMiddleware, render_error
from infomart_assets.serving.web.authentication import COOKIE, Authenticator
from infomart_assets.serving.web.routes import Rule, ScopedMount, ScopedRoute, get_scope, open_mart
from resources.errors import MartError, ScopeError


def create_app(
    home: Path, token: str | None = None, live_routes: Sequence[BaseRoute] = ()
) -> Starlette:
    """`token` is the shared token, which has full access."""
    authenticator = Authenticator(home, token)
    app = Starlette(
        routes=[
            ScopedRoute("/", _redirect_to_first_page, Rule.SCOPED),
            ScopedRoute("/sign-out", _sign_out, Rule.PUBLIC, methods=["POST"]),
            *live_routes,
            *reports.build_routes(),
            *explain.build_routes(),
            *alerts.build_routes(),
            ScopedMount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        middleware=[
            # In this order, since a proxy is trusted by its own address, not by X-Forwarded-For.
            Middleware(AuthMiddleware, authenticator=authenticator),
            Middleware(ProxyHeadersMiddleware),
        ],
        exception_handlers={MartError: _render_error, 404: _render_error},
    )
    app.state.home, app.state.authenticator = home, authenticator
    return app


def _redirect_to_first_page(request: Request) -> Response:
    """The overview is about queues, which a team's scope lacks."""
    is_team = get_scope(request).has_members and not list_choices(
        open_mart(request).lake.take_snapshot(), NAME_LOOKUPS["queue"]
    )
    return RedirectResponse("/reports/agent-utilization" if is_team else "/reports/overview")


def _sign_out(_: Request) -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(COOKIE)
    return response


def _render_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return render_error(request, 404, "There is no such page.")
    return render_error(request, 403 if isinstance(error, ScopeError) else 400, str(error))
