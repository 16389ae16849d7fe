"""Contact attempts of scripted chains."""

import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from resources.errors import MartError
from tests.support.marts import build_mart, query_rows
from tests.support.outbound import ATTEMPTS, EXPECTED, build_outbound_idb
from tests.support.scripted import Idb

pytestmark = pytest.mark.slow

FIELDS = {"gim-etl-outbound.record-field-37": "account", "gim-etl-outbound.record-field-11": "age"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outbound")
    return build_mart(
        directory / "mart", build_outbound_idb().write(directory / "idb.db"), options=FIELDS
    )


def test_attempts(built):
    assert query_rows(built, ATTEMPTS) == EXPECTED
    names = """SELECT DISTINCT CAMPAIGN_NAME, CALLING_LIST_NAME FROM CONTACT_ATTEMPT_FACT
               JOIN CAMPAIGN USING (CAMPAIGN_KEY) JOIN CALLING_LIST USING (CALLING_LIST_KEY)"""
    assert query_rows(built, names) == [("Renewals", "Calling_List 8")]


def test_only_a_dialler_call_is_an_outbound_contact_and_leads_to_its_attempt(built):
    sql = """SELECT ORIGIN_CALLID, INTERACTION_SUBTYPE, CONTACT_INFO
             FROM INTERACTION_RESOURCE_FACT JOIN INTERACTION_TYPE USING (INTERACTION_TYPE_KEY)
             JOIN IRF_USER_DATA_GEN_1 USING (INTERACTION_RESOURCE_ID)
             LEFT JOIN CONTACT_ATTEMPT_FACT ON CALL_ATTEMPT_ID = GSW_CALL_ATTEMPT_GUID ORDER BY 1"""
    assert query_rows(built, sql) == [
        ("by hand", "Unspecified", None),
        ("call", "OutboundContact", "556"),
    ]


def test_late_tables_complete_attempts_under_the_same_ids(tmp_path):
    idb = build_outbound_idb()
    late = {
        table: idb.tables.pop(table)
        for table in ("GO_CAMPAIGN", "G_PARTY", "GC_FIELD", "GO_RECORD")
    }
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"), options=FIELDS)
    ids = "SELECT CALL_ATTEMPT_ID, CONTACT_ATTEMPT_FACT_KEY FROM CONTACT_ATTEMPT_FACT ORDER BY 1"
    first, before = query_rows(mart, ids), query_rows(mart, ATTEMPTS)
    assert {row[4] for row in before} == {"UNKNOWN"}
    for table, table_rows in late.items():
        idb.tables[table] = table_rows
        idb.write(tmp_path / "idb.db")
        run_cycle(mart)
        assert before != (before := query_rows(mart, ATTEMPTS)), f"{table} changed nothing"
    assert (before, query_rows(mart, ids)) == (EXPECTED, first)


def test_an_attempt_without_a_free_port_is_counted_as_such(tmp_path):
    idb = Idb()
    idb.add("GO_CHAIN", CHAINGUID="chain", CALLRESULT=44, CREATED_TS=0, TERMINATED_TS=5)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    assert query_rows(mart, "SELECT PORT_UNAVAILABLE FROM AG2_CAMPAIGN_DAY") == [(1,)]


def test_a_record_field_that_does_not_exist_is_refused(mart):
    with pytest.raises(MartError, match="the fields are 1 to 60"):
        mart.set_option("gim-etl-outbound", "record-field-61", "account")
