"""The watermark of each source, in source time."""

from infomart_assets.model.core.quality import WATERMARKS
from infomart_assets.model.iwd.fields import SOURCE_KINDS
from infomart_assets.runtime.source_registry import SITE_KINDS, list_sources
from resources.lake import Snapshot


def read_watermarks(snapshot: Snapshot) -> dict[int, int]:
    """Returns the time of the newest event or heartbeat, by the DATA_SOURCE_KEY of GIDB rows."""
    stored = snapshot.scan(WATERMARKS).select("DATA_SOURCE_KEY", "WATERMARK_TS").collect()
    file_watermarks = {
        source.key: source.latest_data_ts
        for source in list_sources(snapshot.lake)
        if source.kind not in (*SITE_KINDS, *SOURCE_KINDS) and source.latest_data_ts
    }
    return file_watermarks | dict(stored.rows())
