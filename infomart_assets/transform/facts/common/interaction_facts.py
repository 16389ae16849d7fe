"""The rebuilt facts of complete interactions, before they are stored."""

from dataclasses import dataclass, field

import polars as pl

from resources.table import Table


@dataclass
class InteractionFacts:
    """Each frame has its table's columns and working columns. `ixn` is the common key."""

    interactions: pl.DataFrame
    resources: pl.DataFrame
    """Also `call`, `leg`, `PARTYID`, `start`, `end` (before wrap-up), `answered`, `result`,
    `offer_start` (of its mediation) and `waiting_since` (of the first try, if redirected)."""
    segments: pl.DataFrame
    """Also `attempt` (a leg), `start`, `end`, `delivers`, `rang` and `result`."""
    handling_segments: pl.DataFrame
    """Each handling `leg`'s time: `start`, `end` and `stem`, the index of a measure prefix."""
    user_data: pl.DataFrame
    """Rows of GIDB_G_USERDATA_HISTORY, with their `call`."""
    calls: pl.DataFrame
    """Rows of GIDB_G_CALL, with `call`, `call_start` and `call_end`."""
    parties: pl.DataFrame
    """Rows of GIDB_G_PARTY, with `call`, `leg`, `start` and `end`."""
    details: dict[Table, pl.DataFrame] = field(default_factory=dict)
    """Rows of detail tables, which reference INTERACTION_RESOURCE_ID or INTERACTION_ID."""
