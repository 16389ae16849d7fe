"""Each source anomaly under each error policy."""

import pytest

from infomart_assets.mart import Mart
from infomart_assets.model.core.quality import ANOMALIES
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from resources.errors import MartError, SourceError
from tests.support.marts import build_mart, edit_idb, query_rows, query_value
from tests.support.outbound import ATTEMPTS, EXPECTED, build_outbound_idb
from tests.support.scripted import query_resource_facts
from tests.support.scripted_media import MediaIdb
from tests.support.sites import add_link

pytestmark = pytest.mark.slow

CODES = {
    "islink-dangling": 3,
    "islink-multiple-sources": 4,
    "islink-multiple-targets": 5,
    "islink-multiple-vertices": 6,
    "islink-source-party-missing": 7,
    "call-mergecall-missing": 8,
    "party-created-missing": 9,
    "party-created-duplicated": 10,
    "party-parent-missing": 11,
    "ipurpose-numberformat": 12,
}


def add_answered_call(idb, call, start=0, parent=None):
    idb.add_inbound(call, start, start + 30)
    return idb.add_party(call, "A", f"rings {start}, talks {start + 2}", start + 30, parent)


@pytest.fixture
def faulty(tmp_path):
    """An IDB with a call named after each anomaly, and a valid call two hours later."""
    idb = MediaIdb()
    for call, sides in {
        "islink-dangling": [2],
        "islink-multiple-sources": [2, 2, 3],
        "islink-multiple-targets": [2, 3, 3],
        "islink-multiple-vertices": [0, 0, 0],
        "islink-source-party-missing": [2, 3],
    }.items():
        sender = add_answered_call(idb, call)
        if "missing" not in call:
            idb.add_party(call, "trunk", "talks 10", 30, sender)
        add_link(idb, call, call, sides[0], 10)
        for index, side in enumerate(sides[1:]):
            add_answered_call(idb, f"{call}{index}", 10)
            add_link(idb, call, f"{call}{index}", side, 10)
    add_answered_call(idb, "call-mergecall-missing")
    idb.tables["G_CALL"][-1]["MERGECALLID"] = "nothing"
    add_answered_call(idb, "party-created-missing")
    idb.tables["G_PARTY_HISTORY"][-3]["CHANGETYPE"] = 3
    add_answered_call(idb, "party-created-duplicated")
    idb.tables["G_PARTY_HISTORY"][-2]["CHANGETYPE"] = 1
    add_answered_call(idb, "party-parent-missing", parent="nobody")
    add_answered_call(idb, "ipurpose-numberformat")
    idb.attach("ipurpose-numberformat", "IPurpose", "yes", 1)
    add_answered_call(idb, "sound", 7200)
    return idb.write(tmp_path / "idb.db")


def run_with_policies(mart, **policies):
    for name, policy in policies.items():
        mart.set_option("error-policy", f"error-policy-{name.replace('_', '-')}", policy)
    run_cycle(mart)


def get_discards(mart):
    sql = """SELECT GUID, CODE FROM STG_TRANSFORM_DISCARDS JOIN INTERACTION_FACT
             USING (INTERACTION_ID) WHERE GUID = MEDIA_SERVER_IXN_GUID"""
    return dict(query_rows(mart, sql))


def test_every_fault_is_marked_then_discarded_then_retried(faulty, tmp_path):
    assert {anomaly.name for anomaly in ANOMALIES} == set(CODES)
    mart = build_mart(tmp_path / "mart", faulty)
    statuses = "SELECT MEDIA_SERVER_IXN_GUID, STATUS FROM INTERACTION_FACT"
    assert dict(query_rows(mart, statuses)) == {**CODES, "sound": 0}
    resumed = query_resource_facts(mart)
    assert (set(resumed), get_discards(mart)) == ({*CODES, "sound"}, {})
    ids = query_rows(
        mart, "SELECT INTERACTION_ID, MEDIA_SERVER_IXN_GUID FROM INTERACTION_FACT ORDER BY 1"
    )

    run_with_policies(mart, **dict.fromkeys(CODES, "exception"))
    assert (set(query_resource_facts(mart)), get_discards(mart)) == ({"sound"}, CODES)
    assert query_value(mart, "SELECT SUM(ACCEPTED) FROM AG2_AGENT_DAY") == 1

    run_with_policies(mart, irf_exception="resume")
    assert (set(query_resource_facts(mart)), get_discards(mart)) == ({"sound"}, {})

    resume_policies = dict.fromkeys(CODES.keys() - {"party-parent-missing"}, "resume")
    run_with_policies(mart, **resume_policies, irf_exception="log_db_resume")
    assert get_discards(mart) == {"party-parent-missing": 11}
    assert query_resource_facts(mart) == {
        k: v for k, v in resumed.items() if k != "party-parent-missing"
    }
    assert (
        query_rows(
            mart, "SELECT INTERACTION_ID, MEDIA_SERVER_IXN_GUID FROM INTERACTION_FACT ORDER BY 1"
        )
        == ids
    )


@pytest.mark.parametrize(
    ("name", "strict", "lenient"),
    [("irf_exception", "exception", "resume"), ("irf_exception_resumable", "party-", "islink")],
)
def test_a_fatal_exception_fails_the_job_and_loses_nothing(faulty, tmp_path, name, strict, lenient):
    options = {
        "error-policy.error-policy-islink-dangling": "exception",
        f"error-policy.error-policy-{name.replace('_', '-')}": strict,
    }
    with pytest.raises(MartError, match=r"at call islink-dangling\. .*only one side"):
        build_mart(tmp_path / "mart", faulty, options=options)
    mart = Mart(tmp_path / "mart")
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 0
    assert "work pending" in query_value(
        mart, "SELECT REASON FROM CTL_FINALITY ORDER BY START_TS LIMIT 1"
    )
    run_with_policies(mart, **{name: lenient})
    assert set(query_resource_facts(mart)) == {*CODES, "sound"} - {"islink-dangling"}


def test_error_policies_apply_to_chats_and_messages(tmp_path):
    idb, codes = MediaIdb(), {"never": 9, "twice": 10, "orphan": 11}
    for name, changes, start, end in (
        ("never", (3, 3), 0, 60),
        ("twice", (1, 1), 0, 60),
        ("orphan", (1, 3), 0, None),
        ("sound", (1, 3), 86_400, 86_460),
    ):
        idb.add_routing(idb.add_chat(name, start, end), start, start + 5)
        parent = "nobody" if name == "orphan" else idb.tables["G_PARTY"][-1]["PARTYID"]
        idb.add_agent_party(
            name, "A", f"rings {start + 5}, talks {start + 8}", end, PARENTPARTYID=parent
        )
        for row, change in zip(idb.tables["G_PARTY_HISTORY"][-2:], changes, strict=True):
            row["CHANGETYPE"] = change
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    statuses = "SELECT MEDIA_SERVER_IXN_GUID, STATUS FROM INTERACTION_FACT"
    resumed = query_resource_facts(mart)
    assert (dict(query_rows(mart, statuses)), len(resumed)) == ({**codes, "sound": 0}, 4)

    policies = [name for name, code in CODES.items() if code in codes.values()]
    run_with_policies(mart, **dict.fromkeys(policies, "exception"))
    assert (set(query_resource_facts(mart)), get_discards(mart)) == ({"sound"}, codes)
    assert query_value(mart, "SELECT SUM(ACCEPTED) FROM AG2_AGENT_YEAR") == 1
    run_with_policies(mart, **dict.fromkeys(policies, "resume"))
    assert (query_resource_facts(mart), get_discards(mart)) == (resumed, {})


def test_a_chain_without_its_campaign_session_is_discarded_until_that_comes(tmp_path):
    idb = build_outbound_idb()
    session = idb.tables.pop("GO_CAMPAIGN")
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    assert len(query_rows(mart, ATTEMPTS)) == 4
    with pytest.raises(MartError, match="chain chain names the campaign session s,"):
        run_with_policies(mart, campaign_group_missing="exception", irf_exception="exception")

    run_with_policies(mart, irf_exception="log_db_resume")
    listed = "SELECT GUID FROM STG_TRANSFORM_DISCARDS WHERE TABLE_NAME = 'GIDB_GO_CHAIN' ORDER BY 1"
    assert query_rows(mart, listed) == [("bare",), ("chain",), ("unloaded",)]
    assert (
        query_rows(mart, "FROM CONTACT_ATTEMPT_FACT")
        == query_rows(mart, "FROM AG2_CAMPAIGN_YEAR")
        == []
    )

    idb.tables["GO_CAMPAIGN"] = session
    idb.write(tmp_path / "idb.db")
    run_cycle(mart)
    assert [row[:5] for row in query_rows(mart, ATTEMPTS)] == [row[:5] for row in EXPECTED]
    assert query_rows(mart, listed) == []


def test_a_backup_server_that_is_given_as_a_source_of_its_own(sample_idb, tmp_path):
    idb = sample_idb("two-sites.site2")
    # The server's backup, 77, takes over at 09:30, and from 09:40 on is given as a primary.
    edit_idb(
        idb,
        """UPDATE G_DSS_GCC_PROVIDER SET DSCONN_ETIME = '2026-03-02 09:30:00';
           INSERT INTO G_DSS_GCC_PROVIDER
               (DSS_ID, ICON_DBID, DS_DBID, DS_DBID_PRIM, DSCONN_STIME, DSCONN_ETIME)
           SELECT 2, ICON_DBID, 77, DS_DBID, DSCONN_ETIME, '2026-03-02 09:40:00'
           FROM G_DSS_GCC_PROVIDER UNION ALL
           SELECT 3, ICON_DBID, 77, 77, '2026-03-02 09:40:00', NULL FROM G_DSS_GCC_PROVIDER;
           UPDATE G_DSS_GCC_PROVIDER SET NODATA_IUTC = 1772458610 WHERE DSS_ID = 3;
           UPDATE G_DSS_GLS_PROVIDER SET NODATA_IUTC = 1772458610;
           UPDATE G_DSS_GUD_PROVIDER SET NODATA_IUTC = 1772458610;""",
    )
    options = {"error-policy.error-policy-cfg-check-backup-data-source": "exception"}
    with pytest.raises(SourceError, match="the server 77 as a source of its own"):
        build_mart(tmp_path / "mart", idb, options=options)
    mart = Mart(tmp_path / "mart")
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL") == 0
    run_with_policies(mart, cfg_check_backup_data_source="resume")
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL") == 1
    assert query_rows(mart, "SELECT FEEDS, FEEDS_MISSING FROM CTL_EXTRACT_SLICE") == [(3, 0)]
