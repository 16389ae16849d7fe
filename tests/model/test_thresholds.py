"""A queue's threshold overrides its medium's, which overrides the default."""

import pytest

from tests.support.marts import build_mart, query_rows
from tests.support.scripted_media import MediaIdb

pytestmark = pytest.mark.slow

OPTIONS = {
    "gim-etl-media-chat.q-answer-threshold": 20,
    "gim-etl-media-chat.q-short-abandoned-threshold": 30,
    "gim-etl-media-chat.short-abandoned-threshold": 30,
    "gim-etl-queue-Q2.q-answer-threshold": 24,
    "gim-etl-queue-Q2.short-abandoned-threshold": 26,
    "gim-etl-queue-Queue slow.q-answer-threshold": 25,
    "gim-etl-queue-Queue slow.q-short-abandoned-threshold": 25,
}


def test_thresholds_per_medium_and_queue(tmp_path):
    """In each queue, one call queues for 22 s and rings for 3 s, and one abandons after 25 s."""
    idb = MediaIdb()
    for queue in ("Q1", "Q2"):
        queue_party = idb.add_party(idb.add_inbound(queue, 0, 60), queue, "waits 0", 22)
        idb.add_party(queue, "A", "rings 22, talks 25", 60, queue_party)
        idb.add_party(idb.add_inbound(f"{queue} left", 0, 25), queue, "waits 0", 25)
    for queue in ("Queue", "Queue slow"):
        idb.add_mediation(idb.add_chat(queue, 0, 60), queue, 0, 22)
        idb.add_agent_party(queue, "A", "rings 22, talks 25", 60)
        idb.add_mediation(idb.add_chat(f"{queue} left", 0, 25), queue, 0, 25)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"), options=OPTIONS)
    sql = """SELECT m.ORIGIN_DEVICE, MAX(ANSWER_THRESHOLD), SUM(MET_THRESHOLD_FLAG),
                    SUM(m.SHORT_ABANDONED_FLAG), SUM(r.SHORT_ABANDONED_FLAG)
             FROM MEDIATION_SEGMENT_FACT m
             JOIN INTERACTION_RESOURCE_FACT r ON INTERACTION_RESOURCE_ID = IXN_RESOURCE_ID
             GROUP BY 1 ORDER BY 1"""
    assert query_rows(mart, sql) == [
        ("Q1", 60, 1, 0, 0),
        ("Q2", 24, 0, 0, 1),
        ("Queue", 20, 0, 1, 1),
        ("Queue slow", 25, 1, 0, 1),
    ]
