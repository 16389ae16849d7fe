"""The options of the channels that receive alerts and scheduled reports."""

import re
from dataclasses import replace

from infomart_assets.model.core.subject_area import SubjectArea
from resources import mail
from resources.errors import MartError
from resources.options import (
    Option,
    Options,
    format_suggestion,
    make_choice_parser,
    make_integer_parser,
)
from resources.webhook import parse_http_url, parse_webhook_url

SECTION, CHANNELS = "alerts", "channel-*"
DEFAULT_CHANNEL = "default"
"""The name of the channel that [alerts] itself declares."""

WEBHOOK = Option(
    SECTION,
    "webhook-url",
    "",
    parse_webhook_url,
    "Receives each message of the channel as a JSON POST.",
    is_secret=True,
)
WEBHOOK_FORMAT = Option(
    SECTION,
    "webhook-format",
    "json",
    make_choice_parser({name: name for name in ("json", "slack", "teams")}),
    "json, slack or teams.",
)
RECIPIENTS = Option(
    SECTION, "email", "", mail.parse_addresses, "The e-mail addresses of the channel."
)
PAGES_URL = Option(
    SECTION,
    "pages-url",
    "http://127.0.0.1:3001",
    parse_http_url,
    "The address at which recipients reach the pages, for the links in messages.",
)
TIMEOUT = Option(
    SECTION, "timeout", "10", make_integer_parser(1, 600), "Seconds that one delivery may take."
)
SMTP_HOST = Option(SECTION, "smtp-host", "", str.strip, "The SMTP server.")
SMTP_PORT = Option(SECTION, "smtp-port", "587", make_integer_parser(1, 65535), "Its port.")
SMTP_SECURITY = Option(
    SECTION,
    "smtp-security",
    "auto",
    make_choice_parser({name: name for name in ("auto", mail.STARTTLS, mail.TLS, mail.NO_TLS)}),
    "starttls, tls or none. auto is tls on port 465, none on loopback, and otherwise starttls.",
)
SMTP_USER = Option(SECTION, "smtp-user", "", str, "The login, if the server needs one.")
SMTP_PASSWORD = Option(SECTION, "smtp-password", "", str, "Its password.", is_secret=True)
SENDER = Option(
    SECTION, "smtp-from", "infomart@localhost", mail.parse_address, "The sender's address."
)
_CHANNEL_OPTIONS = (WEBHOOK, WEBHOOK_FORMAT, RECIPIENTS)
SUBJECT = SubjectArea(
    options=(
        *(*_CHANNEL_OPTIONS, PAGES_URL, TIMEOUT),
        *(SMTP_HOST, SMTP_PORT, SMTP_SECURITY, SMTP_USER, SMTP_PASSWORD, SENDER),
        *(replace(option, section=CHANNELS) for option in _CHANNEL_OPTIONS),
    )
)


def get_secret_name(section: str, option_name: str) -> str:
    """Returns the key of a secret option in passwords.toml."""
    return option_name if section == SECTION else f"{section}-{option_name}"


def parse_section_name(section: str, pattern: str) -> str:
    """Returns the part of `section` that matches the final `*` of `pattern`."""
    name = section.removeprefix(pattern[:-1])
    if not re.fullmatch("[A-Za-z0-9_-]{1,60}", name):
        raise MartError(f"[{section}]: expected a name of up to 60 letters, digits and dashes.")
    return name


def list_channel_sections(options: Options) -> dict[str, str]:
    """Returns the section of each channel, by the channel's name."""
    sections = options.list_sections(CHANNELS)
    named_sections = {section.removeprefix(CHANNELS[:-1]): section for section in sections}
    return {DEFAULT_CHANNEL: SECTION} | named_sections


def get_channel_section(options: Options, channel: str) -> str:
    if channel not in (sections := list_channel_sections(options)):
        hint = format_suggestion(channel, sections) or f" Declare it as [channel-{channel}]."
        raise MartError(f"There is no channel {channel!r}.{hint}")
    return sections[channel]
