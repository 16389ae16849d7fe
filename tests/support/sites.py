"""Edits that make an IDB one site of several."""

from tests.support.marts import edit_idb


def add_link(idb, name, call, side, offset):
    """Adds a G_IS_LINK row to a scripted IDB. `side` is 2 for the sender and 3 for the receiver."""
    values = {"LINKID": name, "CALLID": call, "ISLINKTYPE": side, "STATE": 1}
    idb.add("G_IS_LINK", **values, REMOTELOCATION="elsewhere", INITIATED_TS=offset)


def set_heartbeats(path, timestamp):
    """Sets the heartbeats of the sample IDB at `path` to `timestamp`."""
    tables = (f"G_DSS_{provider}_PROVIDER" for provider in ("GCC", "GLS", "GUD"))
    edit_idb(path, "".join(f"UPDATE {table} SET NODATA_IUTC = {timestamp};" for table in tables))
