"""Scripted IDBs of plain answered calls, and marts built from them."""

from resources.windows import DAY
from tests.support.marts import build_mart
from tests.support.scripted import Idb

DAYS = ["2026-03-02", "2026-03-03", "2026-03-04", "2026-03-05"]
"""The days of `build_four_day_mart`."""


def add_answered_call(idb, call, start):
    """Adds a 60 s call to Q1 that is answered at 8 s, and so has 52 s of talk. Returns `idb`."""
    idb.add_inbound(call, start, start + 60)
    queue = idb.add_party(call, "Q1", f"waits {start}", start + 5)
    idb.add_party(call, "A", f"rings {start + 5}, talks {start + 8}", start + 60, queue)
    return idb


def build_four_day_mart(directory):
    """Returns an IDB with one call on each of DAYS, written to idb.db, and its mart."""
    idb = Idb()
    for day in range(len(DAYS)):
        add_answered_call(idb, f"day {day}", day * DAY)
    return idb, build_mart(directory / "mart", idb.write(directory / "idb.db"))
