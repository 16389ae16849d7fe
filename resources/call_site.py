"""Records where in the source code an object is declared, for Dagster's code references."""

import inspect
import traceback
from typing import NamedTuple


class CallSite(NamedTuple):
    path: str
    line: int


def get_call_site(skip_helpers: bool = True) -> CallSite:
    """Returns the caller of a dataclass's constructor, when used as a field's default factory.

    With `skip_helpers`, functions whose name contains "declare" are skipped for their caller.
    """
    _, _, *callers = traceback.walk_stack(inspect.currentframe())
    return next(
        CallSite(frame.f_code.co_filename, line)
        for frame, line in callers
        if not (skip_helpers and "declare" in frame.f_code.co_name)
    )
