"""Invariants of agent activity, membership and contact attempts on a simulated centre."""

import sqlite3
from contextlib import closing
from datetime import date

import pytest

from infomart_assets.model.core import agent_activity, membership, outbound
from infomart_assets.model.core.facts import PHASES_BY_PREFIX
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from tests.support.marts import build_mart, query_rows, query_value

pytestmark = pytest.mark.slow

FACTS = (
    agent_activity.SM_RES_SESSION_FACT,
    agent_activity.SM_RES_STATE_FACT,
    agent_activity.SM_RES_STATE_REASON_FACT,
    agent_activity.IXN_RESOURCE_STATE_FACT,
    membership.RESOURCE_GROUP_FACT,
    membership.RESOURCE_SKILL_FACT,
    outbound.CONTACT_ATTEMPT_FACT,
)


@pytest.fixture(scope="module")
def idb(tmp_path_factory):
    path = tmp_path_factory.mktemp("workforce") / "idb.db"
    write_idb(f"sqlite:///{path}", Centre.from_volume(2000, 2, seed=3, first_day=date(2026, 3, 2)))
    return path


@pytest.fixture(scope="module")
def built(idb):
    options = {"gim-etl-outbound.record-field-37": "account"}
    return build_mart(idb.parent / "mart", idb, options=options)


def query_source(idb, sql):
    with closing(sqlite3.connect(idb)) as connection:
        return connection.execute(sql).fetchone()[0]


def test_states_cover_each_session_without_gaps_or_overlaps(built, idb):
    gaps_sql = """
        SELECT SM_RES_SESSION_FACT_KEY
        FROM SM_RES_SESSION_FACT s FULL JOIN SM_RES_STATE_FACT f USING (SM_RES_SESSION_FACT_KEY)
        WINDOW w AS (PARTITION BY SM_RES_SESSION_FACT_KEY ORDER BY f.START_TS, ORDINAL_IN_SECOND)
        QUALIFY f.START_TS IS DISTINCT FROM COALESCE(LAG(f.END_TS) OVER w, s.START_TS)
             OR f.END_TS IS DISTINCT FROM COALESCE(LEAD(f.START_TS) OVER w, s.END_TS)
             OR f.TOTAL_DURATION < 0 OR s.START_TS IS NULL"""
    assert query_rows(built, gaps_sql) == []
    logged_in = (
        "SELECT SUM(TERMINATED_TS - CREATED_TS) FROM GX_SESSION_ENDPOINT WHERE MEDIATYPE = 1"
    )
    for table in ("SM_RES_SESSION_FACT", "SM_RES_STATE_FACT"):
        ended = f"""SELECT SUM(f.TOTAL_DURATION) FROM {table} f
                    JOIN SM_RES_SESSION_FACT s USING (SM_RES_SESSION_FACT_KEY)
                    WHERE s.MEDIA_TYPE_KEY = 1 AND s.ACTIVE_FLAG = 0"""
        assert query_value(built, ended) == query_source(idb, logged_in)
        still_open = f"""SELECT RESOURCE_NAME, TENANT_NAME FROM {table} f
                         JOIN TENANT USING (TENANT_KEY) JOIN RESOURCE_ USING (RESOURCE_KEY)
                         WHERE ACTIVE_FLAG = 1 AND MEDIA_TYPE_KEY = 1"""
        assert query_rows(built, still_open) == [("supervisor", "Partner")]


def test_the_state_facts_of_a_resource_fact_add_up_to_its_durations(built):
    prefixes = [prefix for prefix in PHASES_BY_PREFIX if not prefix.startswith("CUSTOMER_")]
    fact_durations_sql = " UNION ALL ".join(
        f"""SELECT INTERACTION_RESOURCE_ID, '{prefix}', {prefix}_DURATION
            FROM INTERACTION_RESOURCE_FACT WHERE {prefix}_DURATION > 0"""
        for prefix in prefixes
    )
    state_durations_sql = """SELECT INTERACTION_RESOURCE_ID, PHASE, SUM(TOTAL_DURATION)
                   FROM IXN_RESOURCE_STATE_FACT WHERE TOTAL_DURATION > 0 GROUP BY ALL"""
    expected = set(query_rows(built, fact_durations_sql))
    assert len(expected) > 2000
    assert set(query_rows(built, state_durations_sql)) == expected


def test_each_chain_is_an_attempt_and_an_answered_one_leads_to_its_agent(built, idb):
    assert query_value(built, "SELECT COUNT(*) FROM CONTACT_ATTEMPT_FACT") == query_source(
        idb, "SELECT COUNT(*) FROM GO_CHAIN"
    )
    linked = """SELECT COUNT(*) FROM CONTACT_ATTEMPT_FACT a
                JOIN IRF_USER_DATA_GEN_1 ON GSW_CALL_ATTEMPT_GUID = CALL_ATTEMPT_ID
                JOIN INTERACTION_RESOURCE_FACT f USING (INTERACTION_RESOURCE_ID, RESOURCE_KEY)
                JOIN INTERACTION_TYPE USING (INTERACTION_TYPE_KEY)
                WHERE INTERACTION_SUBTYPE_CODE = 'OUTBOUNDCONTACT'"""
    answered = query_source(idb, "SELECT COUNT(*) FROM GO_CHAIN WHERE CALLRESULT = 33")
    assert query_value(built, linked) == answered > 0


@pytest.mark.parametrize("table", FACTS, ids=str)
def test_every_column_is_filled_and_every_key_has_its_row(built, table):
    snapshot, tables = built.lake.take_snapshot(), built.catalog.tables
    facts = snapshot.scan(table).collect()
    for column in table.columns:
        values = facts[column.name].drop_nulls()
        if column.references:
            dimension = tables[column.references]
            keys = snapshot.scan(dimension).select(dimension.key[0]).collect().to_series()
            assert set(values) <= set(keys), column.name
            values = values.filter(values >= 0)
        if column.name == "RECORD_FIELD_37" or column.name not in outbound.RECORD_FIELDS:
            assert not values.is_empty(), column.name
