"""Opening the port that a server listens on."""

import os
import socket

from resources.errors import MartError


def open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise MartError(f"Cannot listen on {host}:{port}: {cause}.") from None


def get_client_host(host: str) -> str:
    """Returns the address at which a local client connects to a server bound to `host`."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def format_server_url(host: str, port: int) -> str:
    host = get_client_host(host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
