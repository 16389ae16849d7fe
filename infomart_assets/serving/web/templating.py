"""Renders the Jinja templates of the `templates` directory."""

from datetime import date
from pathlib import Path

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _is_iso_date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False


TEMPLATES.globals["zip"] = zip
TEMPLATES.tests["iso_date"] = _is_iso_date


def render_template(
    request: Request, template: str, /, status_code: int = 200, **values: object
) -> HTMLResponse:
    page = TEMPLATES.get_template(template).render(request=request, **values)
    return HTMLResponse(page, status_code)
