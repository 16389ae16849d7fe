"""Reads records that other AWS services have wrapped, flattened or put in lower case."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from infomart_assets.extract.files.formats.amazon_connect import agent_events
from infomart_assets.extract.files.formats.amazon_connect.contact_records import FLAT_SHAPE, SHAPE
from infomart_assets.extract.files.readers import json_fields, json_records
from infomart_assets.extract.files.readers.text_files import PARSE_ERROR, TEXT, open_text

_IDS = ("ContactId", "contactid", "AgentARN", "agentarn", "rawData")
_PAGE = re.compile(r'"([Rr]ecords)"\s*:\s*\[')
_BASE_64 = r'"(?:[Dd]ata|rawData)"\s*:\s*"(e[wy][^"]*)"'
"""Where Kinesis, Lambda and Firehose put a record. An encoded `{` begins with these letters."""
_NATIVE_TIME_KEY = '"(?:Initiation|Event)Timestamp"'
_NOT_NESTED = r'"(?:Agent|Queue|CustomerEndpoint)(?:[_.]|"\s*:\s*"\{)'
_OBJECT_AS_TEXT = r'"(?:Agent|Queue)":\s*"\{'


def _collect_keys(shape: json_fields.Shape) -> set[str]:
    if isinstance(shape, list):
        return _collect_keys(shape[0])
    return (
        set(shape).union(*map(_collect_keys, shape.values())) if isinstance(shape, dict) else set()
    )


_KEY_REPLACEMENTS = {
    f'"{key.replace(".", separator)}"{colon}': f'"{key}":'
    for key in _collect_keys(SHAPE | FLAT_SHAPE) | _collect_keys(agent_events.SHAPE)
    for separator in "._"
    for colon in (":", " :")
}


def read_records(path: Path) -> Iterator[pl.DataFrame]:
    with open_text(path) as file:
        page = _PAGE.search(file.read(500))
    if page:
        return json_records.read_records(path, (*_IDS, "kinesis", "Data", "data"), page[1])
    return json_records.read_records(path, _IDS)


def decode_records(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns `rows` with TEXT in Amazon Connect's key format, and their contact record fields."""
    texts = rows[TEXT]
    fields = json_fields.decode_json(texts, SHAPE).struct.unnest()
    # Searching is slow, and a record whose agent and queue were decoded needs no normalization.
    incomplete_texts = texts.filter(
        fields["Agent"].struct["Username"].is_null() | fields["Queue"].struct["Name"].is_null()
    )
    if (
        incomplete_texts.str.contains(_NATIVE_TIME_KEY)
        & ~incomplete_texts.str.contains(_NOT_NESTED)
    ).all():
        return rows, fields
    is_wrapped = ~texts.str.contains(_NATIVE_TIME_KEY)
    payloads = json_fields.decode_base64(texts.str.extract(_BASE_64))
    texts = payloads.zip_with(is_wrapped & payloads.is_not_null(), texts)
    normalized_texts = texts.str.replace_many(_KEY_REPLACEMENTS, ascii_case_insensitive=True)
    fields = json_fields.decode_json(normalized_texts, SHAPE | FLAT_SHAPE).struct.unnest()
    # Decoded from the original text, so that user-defined keys are not normalized.
    attributes = (
        json_fields.decode_json(texts, {key: str}).struct[key]
        for key in ("Attributes", "attributes")
    )
    fields = fields.with_columns(Attributes=pl.coalesce(attributes))
    is_opaque = (
        normalized_texts.str.contains(_OBJECT_AS_TEXT)
        & fields["Queue"].struct["Duration"].is_null()
    )
    parse_error = pl.when(is_opaque).then(pl.lit("its Agent or Queue is text, not an object"))
    return rows.with_columns(
        normalized_texts.alias(TEXT), pl.coalesce(PARSE_ERROR, parse_error)
    ), fields
