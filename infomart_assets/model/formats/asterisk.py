"""The format of Asterisk's queue log."""

import polars as pl

from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.personal_data import Masker, nonpersonal_text, personal_text
from infomart_assets.model.core.staging import ORIGIN_COLUMNS
from infomart_assets.model.formats.source_format import SourceFormat
from resources.phone_masks import transform_matches
from resources.table import Table, View, bigint, integer


def _mask_queue_log_data(masker: Masker, name: str) -> pl.Expr:
    """Masks ENTERQUEUE's URL and caller, and the target of a transfer."""
    event, data = pl.col("EVENT"), pl.col(name)
    has_number = (event == "ENTERQUEUE") | event.str.ends_with("TRANSFER")
    fields = transform_matches(data, "^", r"[^|]*(?:\|[^|]*)?", masker.mask_text)
    return pl.when(has_number).then(fields).otherwise(data)


_KEY_COLUMNS = (
    *ORIGIN_COLUMNS,
    bigint("EVENT_TS", "When it was logged."),
    nonpersonal_text("CALLID", "The caller's channel, as logged."),
    nonpersonal_text("QUEUE", "The queue."),
    personal_text("AGENT", "The member, as logged.", None),
    nonpersonal_text("EVENT", "The event."),
    integer("OCCURRENCE", "Tells apart the lines of one second that agree in all of the above."),
)
_KEY = tuple(column.name for column in _KEY_COLUMNS)
_DATA = "DATA", "The parameters, with | between them."
_LINE = bigint("LINE", "Its line, which orders the events of one second.")

STG_QUEUE_LOG_CALL = Table(
    "STG_QUEUE_LOG_CALL",
    "One line of an Asterisk queue log about a call, or about a restart.",
    "gidb",
    _KEY,
    (
        *_KEY_COLUMNS,
        personal_text(*_DATA, _mask_queue_log_data, record_format="text"),
        _LINE,
        bigint("WAIT", "The seconds in the queue, if it gives them."),
        bigint("RING", "The seconds of ringing, if it gives them."),
        bigint("TALK", "The seconds of talk, if it gives them."),
    ),
    "EVENT_TS",
    is_raw_input=True,
)
STG_QUEUE_LOG_MEMBER = Table(
    "STG_QUEUE_LOG_MEMBER",
    "One line of an Asterisk queue log about a login or a pause.",
    "gidb",
    _KEY,
    (*_KEY_COLUMNS, nonpersonal_text(*_DATA), _LINE),
    "EVENT_TS",
    is_raw_input=True,
)
_OVERLAPS = View(
    "ASTERISK_OVERLAPS",
    "One call that an agent answered during the logged talk of another.",
    f"""SELECT DISTINCT t.{SOURCE}, t.AGENT, t.CALLID, t.TALK, c.CALLID AS NEXT_CALLID,
               c.EVENT_TS AS NEXT_ANSWER_TS
        FROM STG_QUEUE_LOG_CALL t JOIN STG_QUEUE_LOG_CALL c
          ON c.{SOURCE} = t.{SOURCE} AND c.AGENT = t.AGENT
         AND c.EVENT_TS > t.EVENT_TS - t.TALK + 1 AND c.EVENT_TS < t.EVENT_TS - 1
        WHERE t.TALK IS NOT NULL AND c.EVENT = 'CONNECT' AND c.CALLID <> t.CALLID""",
)
ASTERISK = SourceFormat(
    "asterisk",
    "infomart_assets.extract.files.formats.asterisk.loader:Asterisk",
    (STG_QUEUE_LOG_CALL, STG_QUEUE_LOG_MEMBER),
    views=(_OVERLAPS,),
    takes_mapping=True,
    reads_database=True,
    is_appended=True,
)
