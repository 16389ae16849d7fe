"""The rows of the analytics views add up to the aggregates, and are null where data is missing."""

from datetime import date

import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from tests.support.call_tables import Call, load_calls
from tests.support.files import load_content
from tests.support.marts import build_mart, create_mart, query_rows, query_value
from tests.support.tasks import TICKETS

pytestmark = pytest.mark.slow

JULY_1_NOON_UTC = 1_782_907_200
TOTALS = {
    """COUNT(*), COUNT(*) FILTER (is_answered), COUNT(*) FILTER (is_abandoned),
       SUM(wait_seconds) FILTER (is_answered), SUM(wait_seconds) FILTER (is_abandoned),
       SUM(talk_seconds), SUM(transfer_count) FROM analytics.interactions""": """
       SUM(ENTERED), SUM(ACCEPTED), SUM(ABANDONED), SUM(ACCEPTED_TIME), SUM(ABANDONED_TIME),
       SUM(ENGAGE_TIME), SUM(TRANSFER_INIT_AGENT) FROM AG2_ID_DAY""",
    """queue, COUNT(*), COUNT(*) FILTER (outcome = 'Answered'),
       COUNT(*) FILTER (outcome = 'Abandoned ringing'),
       COALESCE(SUM(wait_seconds) FILTER (is_answered), 0)
       FROM analytics.queue_visits WHERE NOT is_consult""": """
       RESOURCE_NAME, SUM(ENTERED), SUM(ACCEPTED), SUM(ABANDONED_INVITE), SUM(ACCEPTED_TIME)
       FROM AG2_QUEUE_DAY JOIN RESOURCE_ USING (RESOURCE_KEY) WHERE ENTERED > 0""",
    """agent, SUM(ring_seconds), SUM(talk_seconds), SUM(hold_seconds), SUM(wrap_seconds)
       FROM analytics.agent_handling""": """
       RESOURCE_NAME, SUM(INVITE_TIME), SUM(ENGAGE_TIME), SUM(HOLD_TIME), SUM(WRAP_TIME)
       FROM AG2_AGENT_DAY JOIN RESOURCE_ USING (RESOURCE_KEY)""",
    "agent, SUM(duration_seconds) FROM analytics.agent_states WHERE state = 'Ready'": """
       RESOURCE_NAME, SUM(READY_TIME) FROM AG2_I_SESS_STATE_DAY JOIN RESOURCE_ USING (RESOURCE_KEY)
       WHERE READY_TIME > 0""",
}


def test_rows_add_up_to_the_aggregates(tmp_path):
    write_idb(f"sqlite:///{tmp_path}/idb.db", Centre.from_volume(600, 1, 2, date(2026, 3, 2)))
    mart = build_mart(tmp_path / "mart", tmp_path / "idb.db")
    for queries in TOTALS.items():
        actual, expected = (
            query_rows(mart, f"SELECT {sql} GROUP BY ALL ORDER BY ALL") for sql in queries
        )
        assert actual == expected != []
    states = query_rows(mart, "SELECT DISTINCT team, state, reason FROM analytics.agent_states")
    assert ("Team 1", "NotReady", "Break") in states


def test_times_are_local_and_missing_durations_are_null(tmp_path):
    mart = create_mart(tmp_path / "mart", "Europe/Paris")
    for source, durations in (("full", ("wait", "talk", "hold")), ("talk", ("talk",))):
        load_calls(mart, [Call(1, JULY_1_NOON_UTC, source, "ann", 7, 60, 0)], source, durations)
    (mapping := tmp_path / "tickets.toml").write_text(TICKETS)
    events = "1,2026-07-01 09:00,new,,2026-07-02 09:00\n1,2026-07-01 10:00,assigned,bob,\n"
    load_content(mart, f"id,time,state,agent,due\n{events}", "tasks", mapping_path=mapping)
    run_cycle(mart)
    for view in ("interactions", "queue_visits"):
        assert query_rows(
            mart,
            f"""SELECT CAST(started_at AS text), queue, agent, wait_seconds, talk_seconds,
                       hold_seconds, wrap_seconds FROM analytics.{view} ORDER BY queue""",
        ) == [
            ("2026-07-01 14:00:00", "full", "ann", 7, 60, 0, None),
            ("2026-07-01 14:00:00", "talk", "ann", None, 60, None, None),
        ]
    assert query_rows(
        mart,
        """SELECT task_id, CAST(created_at AS text), status, agent, is_open, wait_seconds,
                  completion_seconds, department FROM analytics.tasks""",
    ) == [("1", "2026-07-01 09:00:00", "assigned", "bob", True, 3600, None, None)]
    assert query_value(
        mart,
        """SELECT bool_and(COALESCE(comment, '') <> '' AND column_name NOT ILIKE '%key')
           FROM duckdb_columns() WHERE schema_name = 'analytics'""",
    )
