"""The thresholds behind the facts' flags, for each medium and for single queues."""

from dataclasses import replace

from infomart_assets.model.core import resource_names
from infomart_assets.model.core.subject_area import SubjectArea
from resources.options import Option, Options, make_integer_parser

MEDIUM, QUEUE = "gim-etl-media-*", "gim-etl-queue-*"
SHORT_ABANDONED_THRESHOLD = Option(
    MEDIUM,
    "short-abandoned-threshold",
    "10",
    make_integer_parser(),
    "A customer who gives up in fewer seconds sets SHORT_ABANDONED_FLAG on the resource fact.",
    accepts_date=True,
)
QUEUE_SHORT_ABANDONED_THRESHOLD = Option(
    MEDIUM,
    "q-short-abandoned-threshold",
    "10",
    make_integer_parser(),
    "The same for a stay in a queue.",
    accepts_date=True,
)
QUEUE_ANSWER_THRESHOLD = Option(
    MEDIUM,
    "q-answer-threshold",
    "60",
    make_integer_parser(),
    "An answer within so many seconds of entering a queue sets MET_THRESHOLD_FLAG.",
    accepts_date=True,
)
_PER_MEDIUM = (SHORT_ABANDONED_THRESHOLD, QUEUE_SHORT_ABANDONED_THRESHOLD, QUEUE_ANSWER_THRESHOLD)
_PER_QUEUE = tuple(
    replace(
        option, section=QUEUE, description="For the queue of this name, in place of its medium's."
    )
    for option in _PER_MEDIUM
)


def list_queue_names(options: Options) -> list[str]:
    """Returns the names of the queues that have a [gim-etl-queue-*] section."""
    return [section.removeprefix(QUEUE[:-1]) for section in options.list_sections(QUEUE)]


SUBJECT = SubjectArea(options=(*_PER_MEDIUM, *_PER_QUEUE), tables=lambda _: resource_names.TABLES)
