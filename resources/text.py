"""Unicode normalization."""

from unicodedata import normalize


def normalize_unicode(text: str) -> str:
    """Returns `text` in NFC, since a decomposed accent would make one name compare as two."""
    return normalize("NFC", text)
