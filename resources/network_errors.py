"""Describes a network failure without the text of its exception, which can hold a secret URL."""


def describe_network_error(error: BaseException) -> str:
    """Returns the operating system's message, or else the type of `error`."""
    reason = getattr(error, "reason", None)
    cause = reason if isinstance(reason, OSError) else error
    return getattr(cause, "strerror", None) or type(cause).__name__
