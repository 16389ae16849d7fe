"""Removes passwords from error messages that quote a command-line argument."""

from typing import Any

import click

from resources.errors import MartError
from resources.url_passwords import redact_passwords


class RedactingGroup(click.Group):
    """Covers a URL that is passed where a name or a path is expected, or as an extra argument."""

    def invoke(self, ctx: click.Context) -> Any:
        arguments = list(ctx.args)
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            # Click declares the attribute final, and its subclasses have no common way to copy.
            error.message = redact_passwords(error.message, arguments)  # type: ignore[misc]
            raise
        except MartError as error:
            error.args = (redact_passwords(str(error), arguments),)
            raise
        except OSError as error:
            if error.filename:
                error.filename = redact_passwords(str(error.filename), arguments)
            raise
