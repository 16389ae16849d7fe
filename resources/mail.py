"""Sends e-mail through an SMTP server."""

import re
import smtplib
import ssl
from dataclasses import dataclass, field
from email.message import EmailMessage

from resources.errors import MartError
from resources.network_errors import describe_network_error

STARTTLS, TLS, NO_TLS = "starttls", "tls", "none"
_ADDRESS = re.compile(r"[\w!#$%&'*+/^`{|}~.=-]+@[A-Za-z0-9][A-Za-z0-9.-]*", re.ASCII)


def parse_address(value: str) -> str:
    if value and not _ADDRESS.fullmatch(value):
        raise ValueError("expected an e-mail address in ASCII, such as ann@example.com.")
    return value


def parse_addresses(value: str) -> list[str]:
    addresses = (part.strip(" ") for part in re.split("[,;]", value))
    return [parse_address(address) for address in dict.fromkeys(addresses) if address]


@dataclass(frozen=True)
class SmtpServer:
    host: str
    port: int
    security: str
    user: str
    password: str = field(repr=False)

    def send_mail(self, mail: EmailMessage, timeout_seconds: float) -> list[str]:
        """Returns the rejected recipients. Raises MartError if no recipient was accepted."""
        try:
            with self._connect(timeout_seconds) as connection:
                if self.security == STARTTLS:
                    connection.starttls(context=ssl.create_default_context())
                if self.user:
                    connection.login(self.user, self.password)
                return list(connection.send_message(mail))
        except smtplib.SMTPRecipientsRefused as error:
            cause = f"it rejected {', '.join(error.recipients)}"
        except smtplib.SMTPAuthenticationError as error:
            cause = f"it rejected the login of {self.user} with code {error.smtp_code}"
        except smtplib.SMTPResponseException as error:
            cause = f"it responded with code {error.smtp_code}"
        except (smtplib.SMTPNotSupportedError, smtplib.SMTPServerDisconnected) as error:
            cause = str(error).rstrip(".")
        except (OSError, ValueError) as error:
            cause = describe_network_error(error)
        raise MartError(f"The SMTP server {self.host}:{self.port} failed: {cause}.")

    def _connect(self, timeout_seconds: float) -> smtplib.SMTP:
        if self.security == TLS:
            context = ssl.create_default_context()
            return smtplib.SMTP_SSL(self.host, self.port, timeout=timeout_seconds, context=context)
        return smtplib.SMTP(self.host, self.port, timeout=timeout_seconds)
