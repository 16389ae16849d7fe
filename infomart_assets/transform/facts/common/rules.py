"""The settings that the voice transform depends on."""

from dataclasses import dataclass

from infomart_assets.model.core import settings
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE
from resources.options import Options


@dataclass(frozen=True)
class Rules:
    codes: Codes
    lookaround_seconds: int
    """The maximum distance of a related row from its call's start or end."""
    max_introduction_seconds: int

    @classmethod
    def from_options(cls, options: Options) -> Rules:
        return cls(
            Codes.from_options(options),
            # Even at 0, a wrap-up must find the call that it follows.
            max(options.get(settings.MAX_CALL_DURATION), 60),
            max(options.get(settings.INTRODUCED_TRANSFER_THRESHOLD), TIMESTAMP_TOLERANCE),
        )
