"""Expressions that replace the last digits of each phone number in a text with `x`."""

from collections.abc import Callable

import polars as pl

MIN_DIGITS = 7
"""A shorter number is an extension."""
SEPARATOR = "[ \u00a0\u202f./\u2010-\u2015-]{1,3}"
"""Between two groups of digits. Includes no-break spaces and typographic dashes."""

# Polars has no lookaround, so spans are delimited with Unicode noncharacters between passes.
_START, _END, _SKIP = "\ufdd0", "\ufdd1", "\ufdd2"
_CHANNEL_SEQUENCE = r'([A-Za-z]\w*/[^\s"|]*)(-0[0-9a-f]{7})\b'
_NOT_A_NUMBER = (
    rf"{_SKIP}(?:-\w+|x ?[0-9]+)|forgotten-[0-9a-f]{{20}}|\\u[0-9a-fA-F]{{4}}"
    r"|@[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?::[0-9]+)?|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
_NORTH_AMERICAN = r"(?:1[ .-]?)?\(?[2-9][0-9]{2}\)?[ .-]?[0-9]{3}[ .-][0-9]{4}\b"
_SHORT_GROUP = rf"(?:[0-9]{{1,6}}{SEPARATOR}|[0-9]{{0,6}}\(\+?[0-9]{{1,6}}\)(?:{SEPARATOR})?)"
# A long group ends a number, so that a second number after it is masked separately.
_GROUPS = rf"{_SHORT_GROUP}*(?:[0-9]{{7,9}}{SEPARATOR}[0-9][0-9x]{{0,5}}\b|[0-9]+)"
_DIGIT = f"(?:[0-9x][^0-9x{_END}]*)"
"""Inside a delimited number: one digit, masked or not, and the separator after it."""


def mask_numbers(text: pl.Expr, digit_count: int) -> pl.Expr:
    """Masks the last `digit_count` digits of every number in `text`. Idempotent.

    An extension, a channel's sequence number and a SIP host are not part of a number.
    """
    mask = "x" * digit_count
    # With one masked digit, `012x 415` is the end of one number and the start of the next.
    extension = rf"([0-9] ?)(x{' ?' if digit_count > 1 else ''}[0-9]{{1,6}})\b"
    number = rf"{_NORTH_AMERICAN}|{_GROUPS}(?:(?:{SEPARATOR})?(?:x{{2,}}|x\b))?"
    prefix = f"{_DIGIT}{{{MIN_DIGITS - digit_count},}}"
    return (
        text.str.replace_all(f"{_CHANNEL_SEQUENCE}|{extension}", f"$1$3{_SKIP}$2$4")
        .str.replace_all(f"({_NOT_A_NUMBER})|({number})", f"$1{_START}$2{_END}")
        # Too long for one number, and nothing shows where the first one ends.
        .str.replace_all(
            rf"{_START}(\(?[0-9]{{1,6}}[^0-9x{_END}]+){_DIGIT}{{16,}}", f"${{1}}{mask}"
        )
        .str.replace_all(
            rf"{_START}([(+]*{prefix}){_DIGIT}{{{digit_count}}}{_END}", f"${{1}}{mask}"
        )
        .str.replace_all(f"[{_START}{_END}{_SKIP}]", "")
    )


def transform_matches(
    text: pl.Expr, prefix: str, pattern: str, transform: Callable[[pl.Expr], pl.Expr]
) -> pl.Expr:
    """Applies `transform` to each match of `pattern` after `prefix`. Neither may have groups."""
    parts = text.str.replace_all(f"({prefix})({pattern})", f"$1{_END}{_START}$2{_END}")
    match = pl.element().str.extract(f"(?s)^{_START}(.*)")
    return parts.str.split(_END).list.eval(transform(match).fill_null(pl.element())).list.join("")
