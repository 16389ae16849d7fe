"""Marks the durations that a call table does not give, so that their 0 meets no threshold."""

import polars as pl

from resources.table import integer

UNKNOWN_WAIT, UNKNOWN_TALK = 1, 2
UNKNOWN_PHASES = integer(
    "UNKNOWN_PHASES",
    "The durations that its file lacks: 1 the wait, 2 the talk, 3 both; else null.",
)
HAS_KNOWN_WAIT = pl.col(UNKNOWN_PHASES.name).fill_null(0) & UNKNOWN_WAIT == 0


def format_is_known(alias: str, phase: int) -> str:
    """Returns SQL that tests whether the fact `alias` has the duration of `phase`."""
    return f"COALESCE({alias}.UNKNOWN_PHASES, 0) NOT IN ({phase}, {UNKNOWN_WAIT + UNKNOWN_TALK})"
