"""Infers the logouts and unpauses that an Asterisk restart implies but does not log.

Whether a member survives a restart depends on `persistentmembers`, which the log does not state.
The agent's next lines are the evidence: a member who is added again had been dropped, and one who
answers a call was not paused.
"""

import polars as pl

from infomart_assets.extract.files.formats.asterisk.events import (
    CONNECTS,
    EVENT,
    LOGINS,
    LOGOUTS,
    UNPAUSES,
)
from resources.windows import DAY

EVIDENCE_SECONDS = 7 * DAY
"""How long after a restart a line counts as evidence."""
IMPLIED_LINE = -1
"""The LINE of an implied line, which sorts it before the real lines of its second."""
EVIDENCE_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("RESTART_TS", "EVENT_TS"), pl.Int64()),
        **dict.fromkeys(("AGENT", "QUEUE", "EVENT"), pl.String()),
    }
)
_TS, _RESTART = pl.col("EVENT_TS"), pl.col("RESTART_TS")
_MEMBERSHIP_KEY = ["AGENT", "QUEUE"]


def find_evidence(
    restart_timestamps: pl.Series, member_lines: pl.DataFrame, answers: pl.DataFrame
) -> pl.DataFrame:
    """Returns, by restart, each agent's lines up to the first that is no login, one per queue.

    `answers` has the AGENT and EVENT_TS of answered calls.
    """
    events = pl.concat(
        [
            member_lines.sort(_TS, "LINE").select(*_MEMBERSHIP_KEY, _TS, EVENT),
            answers.with_columns(EVENT=pl.lit(CONNECTS)),
        ],
        how="diagonal",
    ).sort(_TS, maintain_order=True)
    is_other = ~EVENT.is_in(LOGINS)
    is_leading = (is_other.cum_sum() - is_other).over("AGENT") == 0
    evidence = [EVIDENCE_SCHEMA.to_frame()]
    for restart in restart_timestamps.unique():
        edges = pl.Series([restart, restart + EVIDENCE_SECONDS])
        first, end = events["EVENT_TS"].search_sorted(edges, "left")
        leading = (
            events[first:end].filter(is_leading).unique([*_MEMBERSHIP_KEY, "EVENT"], keep="first")
        )
        leading = leading.with_columns(RESTART_TS=pl.lit(restart, pl.Int64))
        evidence.append(leading.select(EVIDENCE_SCHEMA.names()))
    return pl.concat(evidence)


def add_implied_lines(member_lines: pl.DataFrame, evidence: pl.DataFrame) -> pl.DataFrame:
    """Returns `member_lines` with a logout or an unpause at each restart that implies one."""
    if evidence.is_empty():
        return member_lines
    membership_changes = member_lines.filter(EVENT.is_in((*LOGINS, *LOGOUTS))).sort(_TS, "LINE")
    memberships, start, implied = membership_changes.clear(), 0, []
    for (restart,), lines in evidence.sort(_RESTART).group_by(_RESTART, maintain_order=True):
        end = membership_changes["EVENT_TS"].search_sorted(restart, "left")
        memberships = pl.concat([memberships, membership_changes[start:end]]).unique(
            _MEMBERSHIP_KEY, keep="last"
        )
        memberships, start = memberships.filter(EVENT.is_in(LOGINS)), end
        logins = lines.filter(EVENT.is_in(LOGINS))
        readded = memberships.join(logins, _MEMBERSHIP_KEY, "semi", nulls_equal=True)
        answering = lines.filter(EVENT=CONNECTS).join(logins, "AGENT", "anti")
        implied += [
            rows.with_columns(
                EVENT_TS=restart, EVENT=pl.lit(event), DATA=pl.lit(""), LINE=IMPLIED_LINE
            )
            for rows, event in (
                (memberships.join(readded, "AGENT", "semi"), LOGOUTS[0]),
                (answering.select("AGENT"), UNPAUSES[0]),
            )
        ]
        memberships = memberships.join(readded, "AGENT", "anti")
    return pl.concat([member_lines, *implied], how="diagonal_relaxed")
