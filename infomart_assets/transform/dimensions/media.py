"""MEDIA_TYPE, which gains a row for each open medium that the sources name."""

import polars as pl

from infomart_assets.model.core.dimensions import MEDIA_TYPE, UNKNOWN
from infomart_assets.model.core.fixed_rows import CHAT, EMAIL, VOICE
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.multimedia import ONLINE_MEDIA
from infomart_assets.runtime.inferred_members import allocate_keys
from resources.options import Options
from resources.transaction import Transaction

_KEY, _CODE = "MEDIA_TYPE_KEY", "MEDIA_NAME_CODE"


def with_media(transaction: Transaction, rows: pl.DataFrame, options: Options) -> pl.DataFrame:
    """Adds MEDIA_TYPE_KEY and `online` from MEDIATYPE and, for open media, GSYS_EXT_VCH1."""
    codes = Codes.from_options(options)
    numbers = {VOICE: codes.media_voice, EMAIL: codes.media_email, CHAT: codes.media_chat}
    by_number = {number: key for key, media_codes in numbers.items() for number in media_codes}
    builtin_key = (
        pl.col("MEDIATYPE").fill_null(codes.media_voice[0]).replace_strict(by_number, default=None)
    )
    name = pl.when(builtin_key.is_null()).then(
        pl.col("GSYS_EXT_VCH1").str.strip_chars().replace("", None)
    )
    media = _insert_missing_media(
        transaction, rows.select(MEDIA_NAME=name).drop_nulls().unique(), options
    )
    open_media_key = name.str.to_uppercase().replace_strict(media[_CODE], media[_KEY], default=None)
    rows = rows.with_columns(
        pl.coalesce(builtin_key, open_media_key, UNKNOWN).cast(pl.Int32).alias(_KEY)
    )
    return rows.with_columns(online=pl.col(_KEY).is_in(media.filter(IS_ONLINE=1)[_KEY].implode()))


def _insert_missing_media(
    transaction: Transaction, names: pl.DataFrame, options: Options
) -> pl.DataFrame:
    stored = transaction.scan(MEDIA_TYPE).collect()
    if names.is_empty():
        return stored
    new = (
        names.group_by(pl.col("MEDIA_NAME").str.to_uppercase().alias(_CODE))
        .agg(pl.min("MEDIA_NAME"))
        .join(stored, _CODE, "anti")
        .sort(_CODE)
    )
    new = new.with_columns(allocate_keys(stored, _KEY, new.height))
    media = _set_online_flags(pl.concat([stored, new], how="diagonal"), options)
    transaction.replace(MEDIA_TYPE, stored, media)
    return media


def update_online_flags(transaction: Transaction, options: Options) -> bool:
    """Applies gim-etl.online-media to the stored media. Returns whether any row changed."""
    stored = transaction.scan(MEDIA_TYPE).collect()
    change = transaction.replace(MEDIA_TYPE, stored, _set_online_flags(stored, options))
    return not change.written.is_empty()


def _set_online_flags(media: pl.DataFrame, options: Options) -> pl.DataFrame:
    online_codes = pl.Series([name.upper() for name in options.get(ONLINE_MEDIA)], dtype=pl.String)
    is_online = pl.col(_CODE).is_in(online_codes.implode()).cast(pl.Int32)
    return media.with_columns(
        IS_ONLINE=pl.when(pl.col(_KEY) > CHAT).then(is_online).otherwise("IS_ONLINE")
    )
