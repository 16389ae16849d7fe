"""Chat, e-mail and open media: their GIDB tables, their options and the list of open facts."""

from infomart_assets.model.core import gidb
from infomart_assets.model.core.custom_names import parse_name_list
from infomart_assets.model.core.facts import INTERACTION_FACT, START_KEY
from infomart_assets.model.core.idb_tables import SOURCE, declare_event_table
from infomart_assets.model.core.personal_data import Masker, nonpersonal_text, personal_text
from infomart_assets.model.core.subject_area import SubjectArea
from resources.options import Option, make_integer_parser, parse_boolean
from resources.table import Table, bigint, integer, text, utc_timestamp


def _declare_populate_option(name: str, description: str) -> Option[bool]:
    return Option("gim-etl-populate", name, "false", parse_boolean, description)


QUEUE_FACTS = _declare_populate_option(
    "populate-mm-ixnqueue-facts",
    "Give every stay in an interaction queue a segment fact, not only an inbound one's first.",
)
WORKBIN_FACTS = _declare_populate_option(
    "populate-mm-workbin-facts", "Give stays in workbins segment facts."
)
WORKBIN_AS_HOLD = _declare_populate_option(
    "populate-workbin-as-hold", "Count time in an agent's own workbin as that agent's hold."
)
STRATEGY_FACTS = Option(
    "gim-transformation",
    "show-non-queue-mediation-mm",
    "false",
    parse_boolean,
    "Give multimedia's stays in routing strategies segment facts.",
)
STOP_QUEUES = Option(
    "gim-transformation",
    "stop-ixn-queues",
    "",
    parse_name_list,
    "Interaction queues, with commas between them, that complete whatever is placed in them.",
)
ONLINE_MEDIA = Option(
    "gim-etl",
    "online-media",
    "message",
    parse_name_list,
    "Open media, with commas between them, in which the customer waits as in a chat.",
)
ACTIVE_DAYS = Option(
    "gim-etl",
    "days-to-keep-active-facts",
    "30",
    make_integer_parser(1, 3660),
    "Days of source time without a move after which an open interaction is closed as Incomplete.",
)
THREAD_DAYS = Option(
    "gim-etl",
    "max-thread-duration-after-inactive-in-days",
    "30",
    make_integer_parser(1, 3660),
    "A message that comes later than this after the one that it answers begins a new thread.",
)

GM_F_USERDATA = declare_event_table(
    "GM_F_USERDATA",
    "What was known of one multimedia interaction when it began.",
    gidb.CALLID,
    personal_text("G_FROM_ADDRESS", "The sender's address.", Masker.mask_column),
    personal_text("G_FROM_NAME", "The sender's name.", Masker.mask_column),
    nonpersonal_text("G_CALLED_BACK", "Whether a call back was asked for."),
    personal_text("G_SUBJECT", "The subject.", None),
    nonpersonal_text("G_ORIGIN_SOURCE", "Where it came from."),
    nonpersonal_text("G_SUB_TYPE", "Such as InboundNew or OutboundReply."),
    utc_timestamp("G_RECEIVED_D", "When the media server received it."),
    *gidb.ADDED,
    key=("ID", "CALLID"),
    time="ADDED_TS",
)
GM_L_USERDATA = declare_event_table(
    "GM_L_USERDATA",
    "What was known of one multimedia interaction when it ended.",
    gidb.CALLID,
    nonpersonal_text("G_S_RESPONSE", "The suggested response."),
    nonpersonal_text("G_A_RESPONSE", "The automatic response."),
    nonpersonal_text("G_A_ACK", "The acknowledgement."),
    personal_text("G_UCS_CONTACT_ID", "The contact.", None),
    nonpersonal_text("G_STOP_REASON", "Such as Normal, Sent or Abandoned."),
    *gidb.ADDED,
    key=("ID", "CALLID"),
    time="ADDED_TS",
)

STG_OPEN_DURATIONS = Table(
    "STG_OPEN_DURATIONS",
    "One duration of an open multimedia fact, which grows as its source's watermark moves on.",
    "facts",
    ("INTERACTION_ID", "TABLE_NAME", "FACT_ID", "COLUMN_NAME"),
    (
        bigint("INTERACTION_ID", "The interaction."),
        text("TABLE_NAME", "The fact's table."),
        bigint("FACT_ID", "The fact's key."),
        text("COLUMN_NAME", "The duration; null for a fact whose period only needs aggregating."),
        bigint(START_KEY, "The quarter-hour in which the fact began."),
        integer(SOURCE, "The source whose watermark counts."),
        bigint("INTERACTION_START_TS", "When the interaction began."),
        bigint("LAST_EVENT_TS", "When it last moved."),
        bigint("EXPIRY_TS", "When days-to-keep-active-facts closes it."),
        bigint("COUNTED_TO_TS", "The moment that the stored duration is counted up to."),
    ),
    upstream=(INTERACTION_FACT.name,),
)

SUBJECT = SubjectArea(
    options=(
        QUEUE_FACTS,
        WORKBIN_FACTS,
        WORKBIN_AS_HOLD,
        STRATEGY_FACTS,
        STOP_QUEUES,
        ONLINE_MEDIA,
        ACTIVE_DAYS,
        THREAD_DAYS,
    ),
    tables=lambda _: (STG_OPEN_DURATIONS,),
    call_details={GM_F_USERDATA: "CALLID", GM_L_USERDATA: "CALLID"},
)
