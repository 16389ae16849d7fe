"""The format of Genesys Cloud's conversation details."""

import polars as pl

from infomart_assets.model.core.personal_data import (
    Masker,
    personal_text,
)
from infomart_assets.model.core.staging import declare_record_table
from infomart_assets.model.formats.source_format import SourceFormat


def _mask_conversation(masker: Masker, name: str) -> pl.Expr:
    content = pl.col(name)
    # A conversation's attributes are JSON inside a JSON string.
    masked = masker.mask_attributes(masker.mask_json_field(content, "ani"), '\\"')
    # Inbound, a second dialled number is the customer's, called back, or an outsider's.
    dialled_count = content.str.extract_all(r'"dnis":"(?:tel:)?\+?\d{7,}').list.n_unique()
    has_dialled_out = (dialled_count > 1) | content.str.contains(
        '"originatingDirection":"outbound"|"mediaType":"callback"'
    )
    outbound_content = masker.mask_json_field(pl.when(has_dialled_out).then(masked), "dnis")
    return outbound_content.fill_null(masked)


STG_CONVERSATION = declare_record_table(
    "STG_CONVERSATION",
    "One Genesys Cloud conversation.",
    personal_text(
        "CONTENT",
        "The fields that the mart uses, as JSON.",
        _mask_conversation,
        record_format="json",
    ),
)
GENESYS_CLOUD = SourceFormat(
    "genesys-cloud",
    "infomart_assets.extract.files.formats.genesys_cloud.loader:GenesysCloud",
    (STG_CONVERSATION,),
)
