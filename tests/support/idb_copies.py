"""Edited copies of an SQLite IDB, and a mart's figures by resource name."""

import shutil
import sqlite3
from collections import Counter
from contextlib import closing

from infomart_assets.runtime.sql import query_frame
from tests.support.marts import edit_idb

RENAME_RESOURCES = """
    UPDATE GC_AGENT SET USERNAME = 'B-' || USERNAME;
    UPDATE GC_ENDPOINT SET DN = 'B-' || DN, NAME = 'B-' || NAME;
    UPDATE G_PARTY SET ENDPOINTDN = 'B-' || ENDPOINTDN WHERE TYPE = 1;
"""
_ID_ENDINGS = ("CALLID", "IRID", "PARTYID", "PARTYGUID", "SESSIONID", "REFID", "LINKID", "VQID")
_RESOURCE_COLUMNS = {
    "AG2_QUEUE_DAY": "RESOURCE_KEY",
    "AG2_AGENT_YEAR": "RESOURCE_KEY",
    "AG2_I_SESS_STATE_DAY": "RESOURCE_KEY",
    "t_Agent_Interval": "SkillTargetID",
}
_MEASURES = {"ENTERED", "ACCEPTED", "ABANDONED", "ENGAGE_TIME", "WRAP_TIME", "ACTIVE_TIME"}
_MEASURES |= {"READY_TIME", "BUSY_TIME", "LoggedOnTime", "AvailTime"}


def copy_idb(path, name, script=""):
    copy_path = shutil.copy(path, path.with_stem(name))
    edit_idb(copy_path, script)
    return copy_path


def replace_ids(path, endings=_ID_ENDINGS):
    """Changes each text id in a column whose name has one of the `endings`. Returns `path`."""
    with closing(sqlite3.connect(path)) as connection:
        columns = connection.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        ).fetchall()
    updates = (
        f"UPDATE {table} SET {column} = {column} || '-{path.stem}';"
        for table, column in columns
        if column.upper().endswith(endings)
    )
    edit_idb(path, "".join(updates))
    return path


def get_figures(mart):
    """Returns the sums above 0 by table, resource name and measure."""
    figures = Counter()
    for table, column in _RESOURCE_COLUMNS.items():
        join = f"LEFT JOIN RESOURCE_ r ON r.RESOURCE_KEY = t.{column}"
        for row in query_frame(
            mart, f"SELECT r.RESOURCE_NAME, t.* FROM {table} t {join}"
        ).to_dicts():
            for measure in _MEASURES & row.keys():
                figures[table, row["RESOURCE_NAME"], measure] += row[measure] or 0
    return +figures
