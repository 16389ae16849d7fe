"""The page that shows the alert rules, and the history of messages with their deliveries."""

from datetime import datetime

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from infomart_assets.serving.alerts.rules import read_rules
from infomart_assets.serving.alerts.states import list_firing_scopes, read_rule_states
from infomart_assets.serving.delivery import history
from infomart_assets.serving.web.routes import Rule, ScopedRoute, open_mart
from infomart_assets.serving.web.templating import render_template
from resources.errors import MartError
from resources.options import make_integer_parser

_PAGE_SIZE = 100


def build_routes() -> list[BaseRoute]:
    return [ScopedRoute("/alerts", _render_alerts, Rule.UNSCOPED)]


def _render_alerts(request: Request) -> Response:
    mart, before = open_mart(request), request.query_params.get("before")
    try:
        before_number = make_integer_parser(1)(before) if before else None
    except ValueError as error:
        raise MartError(f"Wrong value for before: {error}") from None
    rules, errors = read_rules(mart)
    return render_template(
        request,
        "alerts/alerts.html",
        rules=[
            (rule, list_firing_scopes(state))
            for rule, state in read_rule_states(mart, rules).items()
        ],
        errors=errors.values(),
        outbox=mart.control.get_state(history.OUTBOX),
        events=history.read_latest_events(mart.control, _PAGE_SIZE, before_number),
        describe_deliveries=history.describe_deliveries,
        format_time=lambda ts: f"{datetime.fromtimestamp(ts, mart.zone):%Y-%m-%d %H:%M:%S}",
    )
