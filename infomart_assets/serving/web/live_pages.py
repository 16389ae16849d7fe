"""The stream of Live Data, and the wallboard that shows it."""

from urllib.parse import urlencode

from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from infomart_assets.serving.realtime.hub import Client, Hub
from infomart_assets.serving.realtime.update import BOARDS
from infomart_assets.serving.web.live_events import EventStreams
from infomart_assets.serving.web.routes import Rule, ScopedRoute, get_scope
from infomart_assets.serving.web.templating import render_template
from resources.errors import MartError
from resources.options import format_suggestion

_FILTERABLE_BOARDS = ("skill_groups", "agents")
_MAX_NAMES, _SEND_TIMEOUT_SECONDS = 3000, 60


def build_routes(hub: Hub) -> list[BaseRoute]:
    streams = EventStreams(hub)

    async def stream_events(request: Request) -> Response:
        client = Client(_parse_subscriptions(request, BOARDS) or {board: ["*"] for board in BOARDS})
        return EventSourceResponse(
            streams.stream_events(request, client), ping=0, send_timeout=_SEND_TIMEOUT_SECONDS
        )

    return [
        ScopedRoute("/live/events", stream_events, Rule.SCOPED),
        ScopedRoute("/wallboard", _render_wallboard, Rule.SCOPED),
    ]


def _parse_subscriptions(request: Request, boards: tuple[str, ...]) -> dict[str, list[str]]:
    parameters = request.query_params
    for name in parameters.keys() - boards:
        raise MartError(
            f"{name} is not one of {', '.join(boards)}, which each take a name."
            + format_suggestion(name, boards)
        )
    if len(parameters.multi_items()) > _MAX_NAMES:
        raise MartError(f"Ask for at most {_MAX_NAMES:,} names, or use * in one.")
    return {name: parameters.getlist(name) for name in parameters}


async def _render_wallboard(request: Request) -> Response:
    subscriptions = _parse_subscriptions(request, _FILTERABLE_BOARDS)
    # The form also sends the fields that were left empty.
    filters = {
        board: [name.strip() for name in subscriptions.get(board, []) if name.strip()]
        for board in _FILTERABLE_BOARDS
    }
    query = urlencode(
        {"centre": "*", **{board: names or "*" for board, names in filters.items()}}, True
    )
    return render_template(
        request,
        "live/wallboard.html",
        events=f"/live/events?{query}",
        filters=filters,
        has_centre_row=not get_scope(request).filters_rows,
    )
