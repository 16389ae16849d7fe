"""How far each IDB's rows have been verified against the source, and how far they have to be."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from infomart_assets.model.core import settings
from infomart_assets.model.core.quality import FINAL_WITH_GAP, PROVISIONAL, STUCK_THRESHOLD
from infomart_assets.model.core.user_data import USER_EVENT_TIMEOUT
from infomart_assets.runtime.source_registry import SOURCE_STATE, Site, Source
from resources.control import Control
from resources.options import Options
from resources.state import StateKey
from resources.windows import ALL_TIME, QUARTER_HOUR_SECONDS, Window

VERIFIED_STATE = StateKey[Sequence[int]]("verified/{}", ())
"""The fields of a VerifiedRange, by source key."""
ASSIGNED_WINDOWS_STATE = StateKey[Sequence[Sequence[int]]]("share/{}", ())
"""The windows that a member of an HA set supplies, by source key."""


class VerifiedRange(NamedTuple):
    settled_until: int = 0
    """Rows before this time were read after the source had passed them by the finality delay."""
    read_until: int = 0
    """The same, or for a silent site its watermark. That tail is read again if the site resumes."""

    def covers(self, other: VerifiedRange) -> bool:
        return self.settled_until >= other.settled_until and self.read_until >= other.read_until


def get_verified_range(control: Control, member: Source) -> VerifiedRange:
    return VerifiedRange(*control.get_state(VERIFIED_STATE.format(member.key)))


def get_required_range(options: Options, watermark: int, newest_watermark: int) -> VerifiedRange:
    """Returns the range that can be final for a site at `watermark`."""
    delay = max(map(options.get, (settings.MAX_CALL_DURATION, USER_EVENT_TIMEOUT)))
    settled_until = (watermark - delay) // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS
    is_silent = newest_watermark - watermark >= options.get(STUCK_THRESHOLD)
    return VerifiedRange(settled_until, watermark if is_silent else settled_until)


def get_newest_watermark(sites: list[Site], watermarks: Mapping[int, int]) -> int:
    return max((watermarks.get(site.key, 0) for site in sites), default=0)


def find_unverified_windows(
    control: Control, options: Options, sites: list[Site], watermarks: Mapping[int, int]
) -> Iterator[tuple[Window, str, str]]:
    """Yields each window that could be final but is not verified, with its status and reason.

    An IDB that stays unreachable is awaited for STUCK_THRESHOLD, as a silent one is.
    """
    newest_watermark = get_newest_watermark(sites, watermarks)
    for site in sites:
        required = get_required_range(options, watermarks.get(site.key, 0), newest_watermark)
        for member in site.active:
            if (verified := get_verified_range(control, member)).covers(required):
                continue
            unverified = Window(verified.settled_until, required.read_until)
            shares = (
                control.get_state(ASSIGNED_WINDOWS_STATE.format(member.key))
                if site.is_redundant
                else [ALL_TIME]
            )
            for share in map(Window._make, shares):
                if share.overlaps(unverified):
                    window = share.intersect(unverified)
                    is_overdue = newest_watermark - window.end >= options.get(STUCK_THRESHOLD)
                    is_lost = is_overdue and control.get_state(
                        SOURCE_STATE.format("error", member.key)
                    )
                    status = FINAL_WITH_GAP if is_lost else PROVISIONAL
                    yield window, status, f"source {member.name}: not verified"
