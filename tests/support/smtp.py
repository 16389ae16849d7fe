"""An SMTP server on loopback, for the mart's e-mail."""

from contextlib import contextmanager
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from tests.support.postgres import find_free_port


class _Recorder:
    def __init__(self):
        self.mails = []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("unknown@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.default)
        mail.recipients = envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"


@contextmanager
def run_smtp_server(**options):
    """Yields a server that records each message in `mails`. It rejects the user `unknown`."""
    server = Controller(_Recorder(), "127.0.0.1", find_free_port(), ready_timeout=60, **options)
    server.mails = server.handler.mails
    server.start()
    try:
        yield server
    finally:
        server.stop()


def get_smtp_options(server):
    return {"alerts.smtp-host": server.hostname, "alerts.smtp-port": server.port}
