"""Overlapping random logins yield the same facts in any arrival order, and match a reference."""

import random
from copy import deepcopy

import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, start_job
from infomart_assets.runtime.job_run import TRANSFORM
from infomart_assets.transform.job.transform import backfill_transform
from resources.windows import Window
from tests.support.agents import CHAT, VOICE, AgentIdb, query_reasons, query_sessions, query_states
from tests.support.marts import assert_same_contents, build_mart, query_rows
from tests.support.scripted import T0

pytestmark = pytest.mark.slow

STEP, STEPS = 600, 120
"""Times are coarse, so that many coincide and the gaps exceed the first step of a search."""
HIGHEST_FIRST = {"wrap": "AfterCallWork", "notready": "NotReady", "busy": "Busy", "ready": "Ready"}
ACTIVITY = ("G_LOGIN_SESSION", "GX_SESSION_ENDPOINT", "G_AGENT_STATE_HISTORY", "G_AGENT_STATE_RC")


def generate_logins(rng, stuck_share):
    """Returns an IDB, and its logins as (agent, medium, start, end, [(time, state)])."""
    idb, logins = AgentIdb(), []
    for agent in (f"agent{number}" for number in range(40)):
        for _ in range(rng.randint(1, 5)):
            start = rng.randrange(STEPS) * STEP
            end = start + rng.randint(1, STEPS // 2) * STEP
            device, medium = rng.choice([(501, VOICE), (502, VOICE), (0, CHAT)])
            times = sorted(rng.randrange(start, end, STEP) for _ in range(rng.randint(0, 12)))
            changes = [(at, rng.choice([*HIGHEST_FIRST, "on"])) for at in times]
            script = ",".join(f"{state} {at}" for at, state in changes)
            logout = None if rng.random() < stuck_share else end
            session = idb.add_login(agent, start, logout, script, device, medium)
            for at in rng.sample(times, len(times) // 3):
                until = rng.choice([None, at + rng.randint(1, 9) * STEP])
                idb.add_reason(session, rng.choice(["Break", "Lunch"]), at, until, device)
            if stuck_share and rng.random() < 0.3:
                idb.add_dnd(session, *sorted(rng.sample(range(start, end + 1, STEP), 2)), device)
            logins.append((agent, medium, start, end, changes))
    return idb, logins


def test_states_match_a_per_timestamp_reference(tmp_path):
    idb, logins = generate_logins(random.Random(1), stuck_share=0)
    active_states = {}
    for agent, medium, start, end, changes in logins:
        for timestamp in range(start, end, STEP):
            history = ["on", *(state for at, state in changes if at <= timestamp)]
            active_states.setdefault((agent, medium, timestamp), set()).add(history[-1])
    expected = {
        (
            *key,
            next(
                (name for state, name in HIGHEST_FIRST.items() if state in active), "LoggedOnOnly"
            ),
        )
        for key, active in active_states.items()
    }
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    sql = f"""SELECT RESOURCE_NAME, MEDIA_TYPE_KEY,
                         UNNEST(range(START_TS - {T0}, END_TS - {T0}, {STEP})), STATE_NAME
                  FROM SM_RES_STATE_FACT JOIN RESOURCE_ USING (RESOURCE_KEY)
                  JOIN RESOURCE_STATE USING (RESOURCE_STATE_KEY)"""
    assert sorted(query_rows(mart, sql)) == sorted(expected)


def slice_by_time(full_idb, _):
    for timestamp in range(T0 + 7 * STEP, T0 + STEPS * STEP, 23 * STEP):
        idb = deepcopy(full_idb)
        for table in (*ACTIVITY, "G_DND_HISTORY"):
            table_rows = idb.tables[table]
            table_rows[:] = [
                row for row in table_rows if row.get("CREATED_TS", row.get("ADDED_TS")) <= timestamp
            ]
            for row in table_rows:
                if (row.get("TERMINATED_TS") or 0) > timestamp:
                    row["TERMINATED_TS"] = None
        yield idb


def slice_randomly(full_idb, rng):
    arrival = {table: [rng.randrange(4) for _ in full_idb.tables[table]] for table in ACTIVITY}
    for cycle in range(3):
        idb = deepcopy(full_idb)
        for table, cycles in arrival.items():
            pairs = zip(idb.tables[table], cycles, strict=True)
            idb.tables[table] = [row for row, arrival_cycle in pairs if arrival_cycle <= cycle]
        yield idb


def skip_slicing(*_):
    return []


@pytest.mark.parametrize(
    ("arrival", "seed", "chunk"),
    [(slice_by_time, 1, 100_000), (slice_randomly, 2, 100_000), (skip_slicing, 3, 30)],
)
def test_slicing_equals_one_rebuild(tmp_path, arrival, seed, chunk):
    rng = random.Random(seed)
    full_idb, _ = generate_logins(rng, stuck_share=0.3)
    rebuilt = build_mart(tmp_path / "rebuilt", full_idb.write(tmp_path / "whole.db"))
    options = {"gim-etl.merge-chunk-size": chunk}
    mart = build_mart(tmp_path / "mart", AgentIdb().write(tmp_path / "idb.db"), options=options)
    for idb in (*arrival(full_idb, rng), full_idb):
        idb.write(tmp_path / "idb.db")
        run_cycle(mart)
    for facts in (query_sessions, query_states, query_reasons):
        assert facts(mart) == facts(rebuilt)
    assert_same_contents(mart, rebuilt)

    newest = "SELECT MAX(UPDATE_AUDIT_KEY), COUNT(*) FROM SM_RES_STATE_FACT"
    before = query_rows(mart, newest)
    with start_job(mart, TRANSFORM) as job:
        backfill_transform(job, Window(T0 + 40 * STEP, T0 + 60 * STEP))
    assert query_rows(mart, newest) == before, "a backfill changed facts that were right"
