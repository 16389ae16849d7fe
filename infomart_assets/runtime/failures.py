"""What a long-running loop survives, and how it reports a failure without secrets."""

import os
import traceback
from pathlib import Path

from polars.exceptions import PanicException

from resources.errors import MartError

RECOVERABLE_ERRORS = (Exception, PanicException)
"""A panic in Polars does not derive from Exception."""


def describe_error(error: BaseException) -> str:
    """Returns one line for a log or a page.

    The message of an unexpected error can quote a URL or a row, so its location replaces it.
    """
    if isinstance(error, MartError):
        return str(error)
    description = f"Unexpected {type(error).__name__}"
    if isinstance(error, OSError) and error.errno:
        description = os.strerror(error.errno)
        if isinstance(error.filename, str) and "://" not in error.filename:
            return f"{error.filename}: {description}."
    frames = traceback.extract_tb(error.__traceback__)
    package_directory = str(Path(__file__).parents[1])
    product_frames = [frame for frame in frames if frame.filename.startswith(package_directory)]
    for frame in (product_frames or frames)[-1:]:
        description += f" in {frame.name} ({Path(frame.filename).name}:{frame.lineno})"
    return f"{description}."
