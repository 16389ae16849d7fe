"""Sends one message to one destination: a channel's recipients or its webhook."""

import json
import threading
from collections.abc import Iterable
from concurrent.futures import Future

from infomart_assets.mart import Mart
from infomart_assets.model.reports import channels
from infomart_assets.serving.delivery.formats import PAYLOAD_BUILDERS, build_mail
from infomart_assets.serving.delivery.message import Message
from resources import mail
from resources.errors import MartError
from resources.options import Options
from resources.secret_options import read_secret, resolve_secret
from resources.webhook import post_json

_TRANSPORT_OPTIONS = {"email": channels.RECIPIENTS, "webhook": channels.WEBHOOK}
_IMPLICIT_TLS_PORT = 465
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def list_destinations(options: Options, channel_names: Iterable[str]) -> list[str]:
    """Returns `CHANNEL/TRANSPORT` for each transport that these channels configure."""
    return [
        f"{channel}/{transport}"
        for channel in channel_names
        for transport, option in _TRANSPORT_OPTIONS.items()
        if options.get(option, channels.get_channel_section(options, channel))
    ]


def send_message(mart: Mart, destination: str, message: Message, message_id: str) -> str | None:
    """Returns a warning if some recipients were rejected.

    Raises TimeoutError after `alerts.timeout`, and MartError for any other failure.
    """
    channel, _, transport = destination.rpartition("/")
    if destination not in list_destinations(mart.options, [channel]):
        raise MartError(f"The channel {channel} has no {transport}.")
    section = channels.get_channel_section(mart.options, channel)
    send = _send_mail if transport == "email" else _post_webhook
    timeout_seconds = mart.options.get(channels.TIMEOUT)
    result: Future[str | None] = Future()

    def run_send() -> None:
        try:
            result.set_result(send(mart, section, message, message_id, timeout_seconds + 1))
        except Exception as error:
            result.set_exception(error)

    # A socket's timeout applies to each read, and not to name resolution or the whole exchange.
    threading.Thread(target=run_send, daemon=True).start()
    return result.result(timeout_seconds)


def _post_webhook(
    mart: Mart, section: str, message: Message, message_id: str, timeout_seconds: int
) -> str | None:
    secret_name = channels.get_secret_name(section, channels.WEBHOOK.name)
    address = resolve_secret(mart.home, secret_name, mart.options.get(channels.WEBHOOK, section))
    build_payload = PAYLOAD_BUILDERS[mart.options.get(channels.WEBHOOK_FORMAT, section)]
    body = json.dumps(build_payload(message, message_id)).encode()
    post_json(mart.home, address, body, timeout_seconds)
    return None


def _send_mail(
    mart: Mart, section: str, message: Message, message_id: str, timeout_seconds: int
) -> str | None:
    sender = mart.options.get(channels.SENDER) or channels.SENDER.default
    email = build_mail(message, message_id, sender, mart.options.get(channels.RECIPIENTS, section))
    rejected = get_smtp_server(mart).send_mail(email, timeout_seconds)
    return f"The SMTP server rejected {', '.join(rejected)}." if rejected else None


def get_smtp_server(mart: Mart) -> mail.SmtpServer:
    options, secret_name = mart.options, channels.SMTP_PASSWORD.name
    if not (host := options.get(channels.SMTP_HOST)):
        raise MartError(f"E-mail needs the option {channels.SMTP_HOST}.")
    port, security = options.get(channels.SMTP_PORT), options.get(channels.SMTP_SECURITY)
    if security == "auto":
        security = mail.NO_TLS if host in _LOOPBACK_HOSTS else mail.STARTTLS
        security = mail.TLS if port == _IMPLICIT_TLS_PORT else security
    password = resolve_secret(mart.home, secret_name, options.get(channels.SMTP_PASSWORD))
    password = password or read_secret(mart.home, secret_name) or ""
    return mail.SmtpServer(host, port, security, options.get(channels.SMTP_USER), password)
