"""A mart's pages, served on loopback for a browser."""

import socket
from contextlib import contextmanager
from threading import Thread

import uvicorn

from infomart_assets.serving.web.app import create_app


@contextmanager
def serve_pages(home, live_routes=()):
    """Yields the base URL. Requests queue in the socket's backlog until the server has started."""
    server = uvicorn.Server(
        uvicorn.Config(
            create_app(home, live_routes=live_routes), log_config=None, proxy_headers=False
        )
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
