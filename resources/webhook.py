"""Posts JSON to a webhook, whose URL is a secret."""

from base64 import b64encode
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from resources.errors import MartError
from resources.network_errors import describe_network_error
from resources.secret_options import STORED_MARKER, read_secret, store_secret
from resources.url_passwords import split_password

_PASSWORD_NAME = "webhook-url"


class _RedirectRejecter(HTTPRedirectHandler):
    """urllib follows a redirect with a GET, which would drop the body and report success."""

    def redirect_request(self, *_: object) -> None:
        return None


def parse_http_url(value: str) -> str:
    try:
        parts = urlsplit(value)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        # The message of this error quotes a part of the URL.
        is_valid = False
    if value and not is_valid:
        raise ValueError("expected an http:// or https:// address.")
    return value


def parse_webhook_url(value: str) -> str:
    return value if value == STORED_MARKER else parse_http_url(value)


def store_webhook_password(home: Path, address: str) -> str:
    """Returns `address` without its password. The complete URL is stored if it has one."""
    public_address, password = split_password(address)
    if password:
        store_secret(home, _PASSWORD_NAME, address)
    return public_address


def build_webhook_request(home: Path, address: str, body: bytes) -> Request:
    """Builds a JSON POST. `user:password@` becomes HTTP Basic authentication."""
    stored_address = read_secret(home, _PASSWORD_NAME)
    if stored_address and split_password(stored_address)[0] == address:
        address = stored_address
    public_address, password = split_password(address)
    parts, headers = urlsplit(public_address), {"Content-Type": "application/json"}
    if parts.username is not None:
        credentials = f"{unquote(parts.username)}:{password or ''}"
        headers["Authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
        address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return Request(address, body, headers)


def post_json(home: Path, address: str, body: bytes, timeout_seconds: float) -> None:
    """Raises MartError, without `address`, unless the response status is 2xx."""
    try:
        request = build_webhook_request(home, parse_http_url(address), body)
        build_opener(_RedirectRejecter).open(request, timeout=timeout_seconds).close()
    except HTTPError as error:
        error.close()
        raise MartError(f"The webhook responded with HTTP {error.code}.") from None
    except (OSError, HTTPException, ValueError) as error:
        raise MartError(f"The webhook request failed: {describe_network_error(error)}.") from None
