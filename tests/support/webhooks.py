"""A receiver for the mart's alerts."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def run_webhook_server():
    """Yields a loopback server that records request bodies in `posts` and responds with `code`.

    It hangs while the event `can_respond` is cleared.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.posts.append(json.loads(body))
            server.can_respond.wait()
            self.send_response(server.code)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.code = [], 200
        server.can_respond = threading.Event()
        server.can_respond.set()
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/s3cret"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.can_respond.set()
        server.shutdown()
