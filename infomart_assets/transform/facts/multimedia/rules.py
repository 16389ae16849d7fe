"""The settings that the multimedia transform depends on."""

from dataclasses import dataclass

from infomart_assets.model.core import multimedia as model
from infomart_assets.transform.facts.common.rules import Rules
from resources.options import Options
from resources.windows import DAY


@dataclass(frozen=True)
class MediaRules:
    voice: Rules
    all_queues: bool
    workbins: bool
    workbin_as_hold: bool
    strategies: bool
    stop_queues: list[str]
    max_idle_seconds: int
    thread_timeout_seconds: int

    @classmethod
    def from_options(cls, options: Options) -> MediaRules:
        return cls(
            Rules.from_options(options),
            options.get(model.QUEUE_FACTS),
            options.get(model.WORKBIN_FACTS),
            options.get(model.WORKBIN_AS_HOLD),
            options.get(model.STRATEGY_FACTS),
            options.get(model.STOP_QUEUES),
            options.get(model.ACTIVE_DAYS) * DAY,
            options.get(model.THREAD_DAYS) * DAY,
        )
