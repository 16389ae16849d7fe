"""Renders a message as an e-mail or a webhook payload, in which names remain plain text."""

import html
import mimetypes
import textwrap
from base64 import b64encode
from collections.abc import Callable, Sequence
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path
from typing import Any

from infomart_assets.serving.delivery.message import Message
from resources.errors import MartError

MAX_ATTACHMENT_BYTES = 10 * 2**20
_MAX_LINE_LENGTH = 500
_MAX_SLACK_TEXT_LENGTH = 3000
Payload = dict[str, Any]


def _to_line(text: str) -> str:
    """Replaces line breaks and control characters, and limits the length."""
    line = "".join(character if character.isprintable() else " " for character in text)
    return line if len(line) <= _MAX_LINE_LENGTH else f"{line[:_MAX_LINE_LENGTH]}…"


def _list_figure_lines(message: Message) -> list[str]:
    return [_to_line(f"{label}: {value}") for label, value in message.figures.items()]


def _get_links(message: Message) -> dict[str, str]:
    links = {"Open in infomart": message.link, "Download the file": message.download_link}
    return {label: url for label, url in links.items() if url}


def _read_attachment(message: Message) -> tuple[str, bytes] | None:
    """Returns the file's name and contents, or None if it exceeds MAX_ATTACHMENT_BYTES."""
    if not message.attachment_path:
        return None
    path = Path(message.attachment_path)
    if not path.is_file():
        raise MartError(f"The attachment {path} does not exist.")
    return (path.name, path.read_bytes()) if path.stat().st_size <= MAX_ATTACHMENT_BYTES else None


def build_mail(
    message: Message, message_id: str, sender: str, recipients: Sequence[str]
) -> EmailMessage:
    mail = EmailMessage()
    # The header parser would decode an RFC 2047 word, which can encode a line break.
    mail["Subject"] = _to_line(message.title).replace("=?", "= ?")
    mail["From"], mail["To"], mail["Date"] = sender, ", ".join(recipients), formatdate(usegmt=True)
    mail["Message-ID"] = f"<{message_id}@{sender.rpartition('@')[2]}>"
    mail["Auto-Submitted"] = "auto-generated"
    lines = [_to_line(message.title), "", *_list_figure_lines(message), ""]
    lines += [f"{label}: {url}" for label, url in _get_links(message).items()]
    attachment = _read_attachment(message)
    if message.attachment_path and not attachment:
        lines.append(f"The file is over {MAX_ATTACHMENT_BYTES >> 20} MB, and is not attached.")
    mail.set_content("\n".join(lines), cte="quoted-printable")
    if attachment:
        file_name, content = attachment
        media_type = mimetypes.guess_file_type(file_name)[0] or "application/octet-stream"
        mail.add_attachment(content, *media_type.split("/"), filename=file_name)
    return mail


def _build_json_payload(message: Message, message_id: str) -> Payload:
    payload = {
        "id": message_id,
        "kind": message.kind,
        # Chat services display `text`, and read `<` as the start of a mention or a link.
        "text": _to_line(message.title).replace("<", "\N{FULLWIDTH LESS-THAN SIGN}"),
        "figures": message.figures,
        "link": message.link,
    }
    if attachment := _read_attachment(message):
        file = {"name": attachment[0], "base64": b64encode(attachment[1]).decode()}
        return message.fields | payload | {"file": file}
    return message.fields | payload


def _build_slack_payload(message: Message, message_id: str) -> Payload:
    """Returns Block Kit sections. Only the links are in `mrkdwn`."""
    title = html.escape(_to_line(message.title), quote=False)
    figures = html.escape("\n".join(_list_figure_lines(message)), quote=False)
    figure_parts = textwrap.wrap(figures, _MAX_SLACK_TEXT_LENGTH, replace_whitespace=False)
    links = (
        f"<{html.escape(url, quote=False)}|{label}>" for label, url in _get_links(message).items()
    )
    texts = [
        *({"type": "plain_text", "text": text, "emoji": False} for text in (title, *figure_parts)),
        {"type": "mrkdwn", "text": "  ".join(links), "verbatim": True},
    ]
    blocks = [{"type": "section", "text": text} for text in texts]
    return {"text": title, "mrkdwn": False, "blocks": blocks}


def _build_teams_payload(message: Message, message_id: str) -> Payload:
    """Returns an Adaptive Card. A TextRun is not read as Markdown, unlike a TextBlock or a fact."""

    def build_block(text: str, weight: str) -> Payload:
        # `{{` starts the functions DATE and TIME.
        text_run = {"type": "TextRun", "text": text.replace("{{", "{ {"), "weight": weight}
        return {"type": "RichTextBlock", "inlines": [text_run]}

    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [
            build_block(_to_line(message.title), "bolder"),
            *(build_block(line, "default") for line in _list_figure_lines(message)),
        ],
        "actions": [
            {"type": "Action.OpenUrl", "title": label, "url": url}
            for label, url in _get_links(message).items()
        ],
    }
    content_type = "application/vnd.microsoft.card.adaptive"
    attachment = {"contentType": content_type, "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


PAYLOAD_BUILDERS: dict[str, Callable[[Message, str], Payload]] = {
    "json": _build_json_payload,
    "slack": _build_slack_payload,
    "teams": _build_teams_payload,
}
