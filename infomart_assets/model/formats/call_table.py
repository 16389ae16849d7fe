"""The format of any table with a row per call, and a preset mapping for it."""

import polars as pl

from infomart_assets.model.core.personal_data import Masker, nonpersonal_text, personal_text
from infomart_assets.model.core.staging import (
    ATTRIBUTES_COLUMN,
    DURATION_COLUMNS,
    NAME_COLUMNS,
    declare_record_table,
)
from infomart_assets.model.core.unknown_phases import UNKNOWN_PHASES
from infomart_assets.model.formats.source_format import SourceFormat
from resources.table import bigint, integer

OUTBOUND, INTERNAL = "outbound", "internal"
STG_CALL_RECORD = declare_record_table(
    "STG_CALL_RECORD",
    "One row of a call table.",
    integer("ANSWERED", "1 if an agent answered."),
    *NAME_COLUMNS,
    personal_text("CALLER", "The caller's number.", Masker.mask_column),
    personal_text(
        "DIALLED",
        "The number dialled.",
        lambda masker, name: masker.mask_column(name, pl.col("DIRECTION").is_not_null()),
    ),
    bigint("MENU", "The seconds before the queue, if the table has them."),
    bigint("RING", "The seconds of ringing."),
    *DURATION_COLUMNS,
    ATTRIBUTES_COLUMN,
    nonpersonal_text("MEDIUM", "The medium in lower case, unless it is voice."),
    nonpersonal_text("DIRECTION", f"`{OUTBOUND}` or `{INTERNAL}`, unless it is inbound."),
    UNKNOWN_PHASES,
    nonpersonal_text("INITIAL_ID", "If the row is a leg, the id that its call's legs share."),
    integer("LEG_GAP", "If the row is a leg, the most seconds between it and the one before."),
    integer("DIVERTED", "1 if the call went to voicemail or another destination; else null."),
)
CALLS = SourceFormat(
    "calls",
    "infomart_assets.extract.files.formats.call_table.loader:CallRecords",
    (STG_CALL_RECORD,),
    takes_mapping=True,
    needs_mapping=True,
)
ANONYMOUS_BANK = SourceFormat("anonymous-bank", CALLS.loader, tables=())
"""A preset mapping of `CALLS`, whose table it shares."""
