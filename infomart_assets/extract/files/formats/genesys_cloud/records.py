"""Decodes and validates conversation details, in the format of the API or its Python SDK."""

import json
import re

import polars as pl

from infomart_assets.extract.files.readers import json_fields
from infomart_assets.runtime.validation import RULE, select_first_violation

_SEGMENT = ("segmentType", "segmentStart", "segmentEnd", "queueId", "disconnectType", "conference")
_SESSION = {
    **dict.fromkeys(("mediaType", "ani", "dnis"), str),
    "segments": [dict.fromkeys(_SEGMENT, str)],
    "metrics": [{"name": str, "value": str}],
}
SHAPE = {
    **dict.fromkeys(("conversationId", "conversationStart", "conversationEnd"), str),
    "originatingDirection": str,
    "participants": [{"purpose": str, "userId": str, "attributes": str, "sessions": [_SESSION]}],
}
IDS = ("conversationId", "conversation_id")


def _to_snake_case(text: str) -> str:
    return re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", text)


_SHAPE_TEXT = json.dumps(SHAPE, default=lambda _: "varchar")
_SDK_SHAPE = json.loads(_to_snake_case(_SHAPE_TEXT))
_API_NAMES = {_to_snake_case(key): key for key in re.findall(r'"\w+":', _SHAPE_TEXT)}


def explode_structs(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    return rows.explode(column).unnest(column)


def _decode_conversations(texts: pl.Series) -> pl.Series:
    fields = json_fields.decode_json(texts, SHAPE)
    sdk_indices = fields.struct["conversationId"].is_null().arg_true()
    if sdk_indices.is_empty():
        return fields
    # Decoded attributes are one escaped string, so user-defined keys are not renamed.
    sdk_texts = json_fields.decode_json(texts[sdk_indices], _SDK_SHAPE).struct.json_encode()
    texts = texts.clone().scatter(sdk_indices, sdk_texts.str.replace_many(_API_NAMES))
    return json_fields.decode_json(texts, SHAPE)


def parse_conversations(texts: pl.Series) -> pl.DataFrame:
    """Returns the columns of STG_CONVERSATION, the violated RULE and `ignored`."""
    fields = _decode_conversations(texts)
    rows = fields.struct.unnest()
    segments = rows.select(pl.row_index("row"), "participants")
    for level in ("participants", "sessions", "segments"):
        segments = explode_structs(segments.select("row", level), level)
    start, end = pl.col("segmentStart"), pl.col("segmentEnd")

    def has_segment(condition: pl.Expr | pl.Series) -> pl.Expr:
        return pl.row_index().is_in(segments.filter(condition)["row"].implode())

    def is_invalid_time(texts: pl.Series) -> pl.Series:
        return json_fields.is_invalid_time(texts, json_fields.parse_timestamps(texts))

    rules = {
        "it has no id": pl.col("conversationId").fill_null("") == "",
        **{
            f"{name} is not a plausible time": pl.lit(is_invalid_time(rows[name]))
            for name in ("conversationStart", "conversationEnd")
        },
        "a segment's time is not plausible": has_segment(
            is_invalid_time(segments["segmentStart"]) | is_invalid_time(segments["segmentEnd"])
        ),
        "it has no segments": ~has_segment(start.is_not_null()),
        "it has no time": pl.col("conversationStart").is_null(),
    }
    may_stay_open = pl.col("segmentType").is_in(("wrapup", "scheduled")).fill_null(False)
    is_open = start.is_not_null() & end.is_null() & ~may_stay_open
    return rows.select(
        select_first_violation(rules).alias(RULE),
        RECORD_ID="conversationId",
        START_TS=json_fields.parse_timestamps(rows["conversationStart"]),
        CONTENT=fields.struct.json_encode(),
        ignored=has_segment(is_open) & pl.col("conversationEnd").is_null(),
    )
