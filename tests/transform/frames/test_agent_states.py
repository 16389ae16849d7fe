"""`find_state_starts` on literal logins and state changes of one agent."""

import polars as pl

from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.transform.facts.agents.history import STATE_KEYS
from infomart_assets.transform.facts.agents.states import find_state_starts

STATE_NAMES = {key: name for name, key in STATE_KEYS.items()}
PRIORITY = ("AfterCallWork", "NotReady", "Busy", "Ready")


def list_state_starts(logins, changes, priority=PRIORITY, low=0, high=1000):
    """Returns (START_TS, state name) rows.

    `logins` has (START_TS, UNTIL_TS) rows, and `changes` (login index, timestamp, state name) rows.
    """
    channels = pl.DataFrame(logins, ["START_TS", "UNTIL_TS"], orient="row").with_columns(
        RESOURCE_KEY=7, MEDIA_TYPE_KEY=1, low=low, high=high, dnd=False, channel=pl.row_index()
    )
    rows = pl.DataFrame(changes, ["channel", "ts", "state"], orient="row").with_columns(
        pl.col("state").replace_strict(STATE_KEYS), pl.lit(1).alias(SOURCE), ID=pl.row_index()
    )
    starts = find_state_starts(channels, rows, [STATE_KEYS[name] for name in priority])
    return [(row["START_TS"], STATE_NAMES[row["RESOURCE_STATE_KEY"]]) for row in starts.to_dicts()]


def test_a_repeated_state_starts_no_fact():
    changes = [(0, 110, "Ready"), (0, 150, "Ready"), (0, 200, "Busy")]
    assert list_state_starts([(100, 900)], changes) == [
        (100, "LoggedOnOnly"),
        (110, "Ready"),
        (200, "Busy"),
    ]


def test_a_state_in_the_second_of_the_login_replaces_logged_on_only():
    assert list_state_starts([(100, 900)], [(0, 100, "Ready")]) == [(100, "Ready")]


def test_the_priority_decides_between_two_devices():
    logins = [(100, 900), (200, 500)]
    changes = [(0, 100, "Ready"), (1, 200, "NotReady"), (0, 300, "Busy")]
    # The second device's NotReady hides Busy until that device logs out.
    assert list_state_starts(logins, changes) == [(100, "Ready"), (200, "NotReady"), (500, "Busy")]
    assert list_state_starts(logins, changes, ("Busy", "Ready", "NotReady", "AfterCallWork")) == [
        (100, "Ready"),
        (300, "Busy"),
    ]


def test_only_starts_within_the_changed_range_are_returned():
    changes = [(0, 100, "Ready"), (0, 300, "Busy"), (0, 400, "Ready"), (0, 401, "NotReady")]
    assert list_state_starts([(100, 900)], changes, low=300, high=400) == [
        (300, "Busy"),
        (400, "Ready"),
    ]
