"""A message to deliver, independent of its transport."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from infomart_assets.model.reports.channels import PAGES_URL
from resources.options import Options


@dataclass(frozen=True)
class Message:
    kind: str
    """firing, cleared, source, report or test."""
    topic: str
    """The messages of one topic reach each destination in order."""
    title: str
    figures: dict[str, str]
    """Formatted values, by label."""
    link: str
    fields: dict[str, Any] = field(default_factory=dict)
    """Unformatted values, for the `json` webhook format."""
    attachment_path: str | None = None
    download_link: str | None = None
    """The URL of the attachment's contents, for a transport that carries no file."""


def build_page_url(options: Options, path: str, pairs: list[tuple[str, str]] | None = None) -> str:
    query = f"?{urlencode(pairs)}" if pairs else ""
    return f"{options.get(PAGES_URL).rstrip('/')}{path}{query}"
