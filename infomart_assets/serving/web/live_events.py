"""The events of one Live Data client: those of its scope, for as long as its grant holds."""

from collections.abc import AsyncIterator
from contextlib import aclosing, nullcontext

from starlette.requests import Request

from infomart_assets.serving.access.live_scope import ScopedHub, ScopedHubs
from infomart_assets.serving.realtime.hub import Client, Hub
from infomart_assets.serving.web.routes import get_grant


class EventStreams:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._scoped_hubs = hub, ScopedHubs(hub)

    async def stream_events(self, request: Request, client: Client) -> AsyncIterator[bytes]:
        grant, state = get_grant(request), request.app.state
        scoped = self._scoped_hubs.open_hub(state.home, grant.scope)
        async with (
            scoped if grant.scope.filters_rows else nullcontext(self._hub) as hub,
            aclosing(hub.stream_events(client)) as events,
        ):
            async for event in events:
                if not state.authenticator.is_valid(grant):
                    return
                yield event
                if isinstance(hub, ScopedHub):
                    await hub.refresh_filter()
