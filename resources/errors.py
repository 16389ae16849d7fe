"""The exceptions for expected failures."""

from collections.abc import Callable


class MartError(Exception):
    """A failure that the user can act on. The message is shown as it is, without a traceback."""


class ConflictError(MartError):
    """A concurrent writer changed what this transaction read, so it must be retried."""


class DamagedFileError(MartError):
    """A committed file of the lake is missing, or differs from what was written."""

    def __init__(self, address: str, defect: str) -> None:
        super().__init__(address, defect)
        self.address, self.defect = address, defect

    def __str__(self) -> str:
        return f"The lake's file {self.address} {self.defect}. Run `infomart repair`."


class SourceError(MartError):
    """A source cannot be reached or read."""


def get_error_summary(error: BaseException) -> str:
    """Returns the first line of the driver's message, without SQLAlchemy's SQL and parameters."""
    cause = getattr(error, "orig", None) or error
    match cause.args:
        # pymssql and PyMySQL pass a code and a message, of which every line matters.
        case (int(), str(message)) | ((int(), str(message)),) if not isinstance(cause, OSError):
            return " ".join(message.split())
        # Oracle's "cannot connect to database" has its reason in the following lines.
        case _ if str(cause).startswith("DPY-6005"):
            return " ".join(str(cause).split())
    return (str(cause).strip().splitlines() or [type(cause).__name__])[0]


def run_all_steps(*steps: Callable[[], object]) -> None:
    """Runs all `steps`, then raises their errors. An unexpected error takes precedence."""
    failures, unexpected_errors = [], []
    for step in steps:
        try:
            step()
        except MartError as error:
            failures.append(error)
        except Exception as error:
            unexpected_errors.append(error)
    if unexpected_errors:
        raise unexpected_errors[0]
    if len(failures) > 1:
        raise MartError(" ".join(dict.fromkeys(map(str, failures))))
    if failures:
        raise failures[0]


class ScopeError(MartError):
    """A user with a scope asked for something that cannot be limited to it."""

    def __init__(self, subject: str) -> None:
        super().__init__(f"{subject} covers the whole centre, which is outside your scope.")
