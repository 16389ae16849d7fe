"""Info Mart has separate GIDB tables for voice and multimedia. Here those tables are views."""

from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import SOURCE
from resources.table import Table, View


def _split_by_medium(table: Table, multimedia: str) -> tuple[View, View]:
    rows = f"SELECT * FROM {table.name} t WHERE"
    return (
        View(f"{table.name}_V", f"The voice rows of {table.name}.", f"{rows} NOT {multimedia}"),
        View(f"{table.name}_MM", f"The multimedia rows of {table.name}.", f"{rows} {multimedia}"),
    )


def _format_exists(view: str, view_column: str, table_column: str) -> str:
    return (
        f"EXISTS (SELECT 1 FROM {view} m"
        f" WHERE m.{SOURCE} = t.{SOURCE} AND m.{view_column} = t.{table_column})"
    )


_NOT_VOICE = "(COALESCE(MEDIATYPE, 1) > 1)"
_IS_MULTIMEDIA_CALL = _format_exists("GIDB_G_CALL_MM", "CALLID", "CALLID")
VIEWS = (
    *_split_by_medium(gidb.G_CALL, _NOT_VOICE),
    *_split_by_medium(gidb.G_IR, _format_exists("GIDB_G_CALL_MM", "IRID", "IRID")),
    *_split_by_medium(gidb.G_CALL_HISTORY, _IS_MULTIMEDIA_CALL),
    *_split_by_medium(gidb.G_PARTY, _IS_MULTIMEDIA_CALL),
    *_split_by_medium(
        gidb.G_PARTY_HISTORY, _format_exists("GIDB_G_PARTY_MM", "PARTYID", "PARTYID")
    ),
    *_split_by_medium(gidb.G_VIRTUAL_QUEUE, _NOT_VOICE),
    *_split_by_medium(gidb.G_ROUTE_RESULT, _IS_MULTIMEDIA_CALL),
    *_split_by_medium(gidb.G_USERDATA_HISTORY, _IS_MULTIMEDIA_CALL),
    *_split_by_medium(gidb.GX_SESSION_ENDPOINT, _NOT_VOICE),
    *_split_by_medium(
        gidb.G_LOGIN_SESSION,
        _format_exists("GIDB_GX_SESSION_ENDPOINT_MM", "LOGINSESSIONID", "LOGINSESSIONID"),
    ),
    *_split_by_medium(gidb.G_AGENT_STATE_HISTORY, _NOT_VOICE),
    *_split_by_medium(
        gidb.G_AGENT_STATE_RC,
        _format_exists("GIDB_G_LOGIN_SESSION_MM", "LOGINSESSIONID", "SESSIONID"),
    ),
    View("GIDB_G_IS_LINK_V", "The rows of GIDB_G_IS_LINK.", "SELECT * FROM GIDB_G_IS_LINK"),
)
