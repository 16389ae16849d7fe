"""Attached data on scripted calls, with the expected value of each propagation rule."""

import polars as pl
import pytest

from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from resources.errors import MartError
from tests.support.definitions import build_mart_definitions
from tests.support.marts import build_mart, query_rows, query_value
from tests.support.scripted import CONSULT, Idb

pytestmark = pytest.mark.delta_logs

RULES = ("CALL", "PARTY", "IRF", "IRF_FIRST_UPDATE", "IRF_INITIAL", "IRF_ROUTE")
EVERY_RULE = {f"user-data-fact-BY_RULE.V_{rule}": f"K, {rule}" for rule in RULES}
OPTIONS = {
    **EVERY_RULE,
    "user-data-fact-site_facts.Account": "Account No, CALL, unknown, really",
    "user-data-fact-IRF_USER_DATA_GEN_1.CASE_ID": "Ticket",
    "user-data-dimension-USER_DATA_CUST_DIM_2.DIM_ATTRIBUTE_1": "Product",
    "user-data-dimension-USER_DATA_CUST_DIM_2.DIM_ATTRIBUTE_2": "Region",
    "gim-etl-queue-Q2.link-msf-userdata": "true",
}
ATTACHED = """FROM INTERACTION_RESOURCE_FACT f JOIN INTERACTION_FACT i USING (INTERACTION_ID)
    JOIN RESOURCE_ r USING (RESOURCE_KEY) JOIN IRF_USER_DATA_KEYS k USING (INTERACTION_RESOURCE_ID)
    JOIN INTERACTION_DESCRIPTOR USING (INTERACTION_DESCRIPTOR_KEY)
    JOIN IRF_USER_DATA_GEN_1 USING (INTERACTION_RESOURCE_ID)"""


def select_for_call(mart, call, columns, joins=""):
    where = f"WHERE MEDIA_SERVER_IXN_GUID = '{call}' ORDER BY INTERACTION_RESOURCE_ORDINAL"
    return query_rows(mart, f"SELECT {columns} {ATTACHED} {joins} {where}")


def get_values_by_rule(mart, call):
    columns = ", ".join(f"COALESCE(V_{rule}, '-')" for rule in RULES)
    joined = "JOIN BY_RULE USING (INTERACTION_RESOURCE_ID)"
    return [
        " ".join(row) for row in select_for_call(mart, call, f"RESOURCE_NAME, {columns}", joined)
    ]


def add_data_change(idb, call, text, at, table="G_USERDATA_HISTORY", key="K", **columns):
    idb.add(table, CALLID=call, KEYNAME=key, VALUE=text, ADDED_TS=at, **columns)


def add_answered_call(idb, call, end=60):
    queue = idb.add_party(idb.add_inbound(call, 0, end), "Q1", "waits 0", 5)
    return idb.add_party(call, "A", "rings 5, talks 8", 60, queue)


def add_transferred_call(idb, call):
    """Adds a call that is at A from 5 to 60, in Q2 until 70, and at B until 100."""
    first = add_answered_call(idb, call, 100)
    queue = idb.add_party(call, "Q2", "waits 60", 70, first)
    return first, queue, idb.add_party(call, "B", "rings 70, talks 72", 100, queue)


def build_idb():
    idb = Idb()
    first, _, second = add_transferred_call(idb, "transfer")
    for text, at, party in [
        ("ivr", 0, None),
        ("routed", 4, None),
        ("a1", 20, first),
        ("other", 30, None),
        ("q2", 65, None),
        ("b1", 80, second),
        ("b2", 90, second),
    ]:
        idb.attach("transfer", "K", text, at, party)

    add_transferred_call(idb, "unchanged")
    idb.attach("unchanged", "K", "once", 2)

    add_transferred_call(idb, "deleted")
    idb.attach("deleted", "K", "once", 2)
    add_data_change(idb, "deleted", "once", 80, CHANGETYPE=4)

    missed = idb.add_party(idb.add_inbound("redirect", 0, 90), "Q1", "waits 0", 5)
    missed = idb.add_party("redirect", "A", "rings 5", 20, missed)
    requeued = idb.add_party("redirect", "Q1", "waits 20", 30, missed)
    idb.add_party("redirect", "B", "rings 30, talks 33", 90, requeued)
    idb.attach("redirect", "K", "first", 2)
    idb.attach("redirect", "K", "second", 25)

    idb.add_party(idb.add_inbound("abandoned", 0, 30), "Q1", "waits 0", 30)
    idb.attach("abandoned", "K", "early", 0)
    idb.attach("abandoned", "K", "late", 20)

    idb.add_party(idb.add_inbound("direct", 0, 30), "A", "rings 0, talks 3", 30)
    idb.attach("direct", "K", "early", 0)

    # In second 60: A attaches (event 6), A leaves (7), Q2 is entered (8), Q2's router attaches (9).
    first, queue, _ = add_transferred_call(idb, "one second")
    for row in idb.tables["G_PARTY_HISTORY"]:
        if row["ADDED_TS"] == idb.tables["G_PARTY"][-2]["CREATED_TS"]:
            row["CSEQ"] = {first: 7, queue: 8}.get(row["PARTYID"], row.get("CSEQ"))
    add_data_change(idb, "one second", "after", 60, CSEQ=9)
    add_data_change(idb, "one second", "before", 60, CSEQ=6)

    idb.add_party(
        idb.add_inbound("consult", 0, 60), "A", "rings 0, talks 3, holds 20, talks 40", 60
    )
    idb.add_call("consult+", CONSULT, 20, 40, "consult")
    idb.add_party("consult+", "A", "dials 20, talks 24", 40)
    idb.add_party("consult+", "B", "rings 20, talks 24", 40)
    idb.attach("consult", "K", "main", 1)
    idb.attach("consult+", "K", "aside", 30)

    add_answered_call(idb, "final", end=61)
    add_data_change(idb, "final", "last", 61, CHANGETYPE=5, CSEQ=99)

    add_answered_call(idb, "standard")
    standard = {
        "CustomerSegment": "Gold",
        "ServiceType": "O'Brien; --",
        "ServiceObjective": "8",
        "Revenue": "120",
        "Ticket": "T1",
        "CaseID": "ignored",
        "Account No": "A7",
        "Product": "Phone",
        "KloutScore": "40",
        "Classify_Sentiment_CtgName": "Negative",
    }
    for key, text in standard.items():
        idb.attach("standard", key, text, 1)
    add_data_change(idb, "standard", "C9", 1, "G_SECURE_USERDATA_HISTORY", "CustomerID")

    idb.add(
        "G_CALL_USERDATA", CALLID="standard", G_CUSTOMER_SEGMENT="Silver", G_SERVICE_SUBTYPE="New"
    )

    for call, revenue in (("words", "n/a"), ("more words", "n/a"), ("huge", "9" * 30)):
        add_answered_call(idb, call)
        idb.attach(call, "Revenue", revenue, 9)
        idb.attach(call, "ServiceObjective", "7" if call == "words" else "soon", 1)
    return idb


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("user-data")
    return build_mart(directory / "mart", build_idb().write(directory / "idb.db"), options=OPTIONS)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        # The resource, then CALL, PARTY, IRF, IRF_FIRST_UPDATE, IRF_INITIAL and IRF_ROUTE.
        ("transfer", ["A other a1 other ivr routed routed", "B b2 b2 b2 q2 q2 q2"]),
        ("unchanged", ["A once - once once once once", "B once - - - once once"]),
        ("deleted", ["A once - once once once once", "B - - - - once once"]),
        (
            "redirect",
            ["A first - first first first first", "B second - second first second second"],
        ),
        ("abandoned", ["Q1 late - late early early late"]),
        ("direct", ["A early - early early early -"]),
        ("one second", ["A before - before before - -", "B after - after after after after"]),
        (
            "consult",
            [
                "A main - main main - -",
                "A aside - aside aside main -",
                "B aside - aside aside main -",
            ],
        ),
        ("final", ["A last - - - - -"]),
    ],
)
def test_the_propagation_rules(built, call, expected):
    assert get_values_by_rule(built, call) == expected


def test_the_standard_tables(built):
    columns = """CUSTOMER_SEGMENT, SERVICE_TYPE, BUSINESS_RESULT, CUSTOMER_ID, CASE_ID, REVENUE,
                 CLASSIFY_SENTIMENT_CTGNAME, CTGNAME, INFLUENCE, SENTIMENT"""
    social = """JOIN USER_DATA_GEN_ES es ON es.ID = GEN_ES_KEY
                LEFT JOIN USER_DATA_GEN_ESF USING (INTERACTION_RESOURCE_ID)"""
    described = ("Gold", "O'Brien; --", "DEFAULT_BUSINESS_RESULT")
    assert select_for_call(built, "standard", columns, social) == [
        (*described, "C9", "T1", "120", "Negative", "none", "40", None)
    ]
    assert query_value(built, "SELECT COUNT(*) FROM USER_DATA_GEN_ESF") == 1


def test_a_calls_closing_values_stand_in_only_for_keys_without_history(built):
    assert select_for_call(built, "standard", "CUSTOMER_SEGMENT, SERVICE_SUBTYPE") == [
        ("Gold", "New")
    ]


def test_the_service_objective_is_met_by_an_answer_within_it(built):
    flags = [
        select_for_call(built, call, "MET_SERVICE_OBJECTIVE_FLAG")
        for call in ("standard", "words", "huge")
    ]
    assert flags == [[(1,)], [(0,)], [(0,)]]


def test_a_sites_own_tables(built):
    joins = """JOIN SITE_FACTS USING (INTERACTION_RESOURCE_ID)
               JOIN USER_DATA_CUST_DIM_2 d ON d.ID = CUSTOM_KEY_2"""
    columns = "ACCOUNT, DIM_ATTRIBUTE_1, DIM_ATTRIBUTE_2"
    assert select_for_call(built, "standard", columns, joins) == [("A7", "Phone", "none")]
    assert select_for_call(built, "direct", columns, joins) == [("unknown, really", "none", "none")]
    assert query_rows(built, "SELECT ID FROM USER_DATA_CUST_DIM_2 ORDER BY 1") == [
        (-2,),
        (-1,),
        (1,),
        (2,),
    ]


def test_a_sites_own_tables_are_assets(built):
    specs = build_mart_definitions(built).resolve_all_asset_specs()
    parents = {spec.key.path[0]: {dep.asset_key.path[0] for dep in spec.deps} for spec in specs}
    assert "GIDB_G_USERDATA_HISTORY" in parents["SITE_FACTS"]
    assert "USER_DATA_CUST_DIM_2" in parents["IRF_USER_DATA_KEYS"]


def test_the_mappings_are_listed(built):
    sql = """SELECT UD_KEY_NAME, UDE_TABLE_NAME, PROPAGATION_RULE, DEFAULT_VALUE
             FROM CTL_UD_TO_UDE_MAPPING WHERE UDE_COLUMN_NAME IN ('CASE_ID', 'DIM_ATTRIBUTE_1')"""
    assert sorted(query_rows(built, sql)) == [
        ("Product", "USER_DATA_CUST_DIM_2", "CALL", "none"),
        ("Ticket", "IRF_USER_DATA_GEN_1", "CALL", None),
    ]
    sql = "SELECT DIM_TABLE_NAME, DIM_TABLE_PK_NAME, UDE_KEY_NAME FROM CTL_UDE_KEYS_TO_DIM_MAPPING"
    assert ("USER_DATA_CUST_DIM_2", "ID", "CUSTOM_KEY_2") in query_rows(built, sql)


def test_a_linked_queue_has_rows_of_its_own(built):
    sql = """SELECT RESOURCE_NAME, USERDATA_FLAG, V_CALL, V_PARTY, V_IRF_INITIAL
             FROM MEDIATION_SEGMENT_FACT JOIN RESOURCE_ USING (RESOURCE_KEY)
             LEFT JOIN BY_RULE ON INTERACTION_RESOURCE_ID = MEDIATION_SEGMENT_ID
             WHERE MEDIA_SERVER_IXN_GUID = 'transfer' ORDER BY 1"""
    assert query_rows(built, sql) == [("Q1", 0, None, None, None), ("Q2", 1, "q2", "b2", "other")]


def test_a_revenue_that_is_no_number_is_counted_and_left_out(built):
    sql = "SELECT COLUMN_NAME, ATTACHED_VALUE, FACT_COUNT FROM ADMIN_USER_DATA_NOT_NUMERIC"
    assert sorted(query_rows(built, sql)) == [("REVENUE", "9" * 30, 1), ("REVENUE", "n/a", 2)]
    assert query_value(built, "SELECT SUM(REVENUE) FROM AG2_AGENT_DAY") == 120


def test_tables_and_columns_added_later_are_filled_for_the_history(tmp_path):
    options = {"user-data-dimension-OFFER.PRODUCT": "Product"}
    mart = build_mart(tmp_path / "mart", build_idb().write(tmp_path / "idb.db"), options=options)
    ids = select_for_call(mart, "transfer", "INTERACTION_RESOURCE_ID")
    added = {
        **EVERY_RULE,
        "user-data-dimension-OFFER.TICKET": "Ticket",
        "user-data-dimension-STEP.NAME": "K, IRF_ROUTE",
        "user-data-dimension-STEP.key-column": "WHERE_KEY",
        "gim-etl.link-msf-userdata-voice": "true",
        "gim-etl-queue-Q2.link-msf-userdata": "false",
    }
    for option, text in added.items():
        mart.set_option(*option.split("."), text)
    mart = Mart(mart.home)
    assert (
        query_value(mart, "SELECT COUNT(TICKET) + (SELECT COUNT(*) FROM BY_RULE) FROM OFFER") == 0
    )

    run_cycle(mart)
    joins = "JOIN OFFER o ON o.ID = OFFER_KEY JOIN STEP s ON s.ID = WHERE_KEY"
    assert select_for_call(mart, "standard", "PRODUCT, TICKET, NAME", joins) == [
        ("Phone", "T1", "none")
    ]
    assert select_for_call(mart, "transfer", "TICKET, NAME", joins) == [
        ("none", "routed"),
        ("none", "q2"),
    ]
    assert get_values_by_rule(mart, "direct") == ["A early - early early early -"]
    assert select_for_call(mart, "transfer", "INTERACTION_RESOURCE_ID") == ids
    linked = """SELECT DISTINCT RESOURCE_NAME, USERDATA_FLAG, INTERACTION_RESOURCE_ID IS NOT NULL
                FROM MEDIATION_SEGMENT_FACT JOIN RESOURCE_ USING (RESOURCE_KEY)
                LEFT JOIN IRF_USER_DATA_KEYS ON INTERACTION_RESOURCE_ID = MEDIATION_SEGMENT_ID"""
    assert sorted(query_rows(mart, linked)) == [("Q1", 1, True), ("Q2", 0, False)]
    delta_rows = pl.read_delta(str(mart.home / "lake" / "IRF_USER_DATA_KEYS"))
    assert delta_rows["WHERE_KEY"].null_count() == 0

    # Removing a column makes dimension rows identical, which must not duplicate the facts.
    file = mart.home / "infomart.toml"
    kept = file.read_text().replace('PRODUCT = "Product"', "")
    file.write_text(kept.replace('voice = "true"', 'voice = "false"'))
    mart = Mart(mart.home)
    run_cycle(mart)
    assert select_for_call(mart, "transfer", "TICKET", joins) == [("none",), ("none",)]
    counts = (
        f"SELECT COUNT(*) FROM {table}"
        for table in ("IRF_USER_DATA_KEYS", "INTERACTION_RESOURCE_FACT")
    )
    assert len({query_value(mart, sql) for sql in counts}) == 1


@pytest.mark.parametrize(
    ("option", "given", "message"),
    [
        ("user-data-fact-T.A", "Key, LAST", "with a rule of CALL"),
        ("user-data-fact-T.A", "", "expected `key"),
        ('user-data-fact-T.A" FROM x --', "Key", "Wrong name"),
        ("user-data-fact-T/U.A", "Key", "Wrong name"),
        ("user-data-fact-T.tenant_key", "Key", "name is taken"),
        ("user-data-fact-T.UTC_MONTH", "Key", "name is taken"),
        ("user-data-fact-T.ACTIVE_FLAG", "Key", "name is taken"),
        ("user-data-dimension-T.ID", "Key", "name is taken"),
        ("user-data-dimension-T.key-column", "1 + 1", "expected a letter"),
        ("user-data-dimension-GEN_ES.A", "Key", "another key-column"),
        ("user-data-fact-INTERACTION_FACT.A", "Key", "already has"),
        ("user-data-fact-IRF_USER_DATA_KEYS.A", "Key", "already has"),
        ("user-data-fact-IRF_USER_DATA_GEN_1.EXTRA", "Key", "only map the standard"),
        ("user-data-fact-INTERACTION_DESCRIPTOR.SERVICE_TYPE", "Key", "must be named"),
    ],
)
def test_a_wrong_mapping_is_refused(mart, option, given, message):
    with pytest.raises(MartError, match=message):
        mart.set_option(*option.split("."), given)
    assert Mart(mart.home).options.configured == {"date-time": {"date-time-tz": "UTC"}}
