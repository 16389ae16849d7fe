"""Multi-site calls become one interaction, and the wait for a late site has a timeout."""

import json

import pytest

from infomart_assets.extract.idb.coverage import PROVIDERS
from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.status.summary import get_status
from resources.errors import SourceError
from tests.support.cli import invoke_cli, run_cli
from tests.support.marts import (
    assert_figures,
    assert_same_contents,
    build_mart,
    edit_idb,
    query_rows,
    query_value,
)
from tests.support.scripted import (
    CONSULT,
    INBOUND,
    OUTBOUND,
    T0,
    Idb,
    query_resource_facts,
    query_segments,
)
from tests.support.sites import add_link, set_heartbeats

pytestmark = pytest.mark.slow

HOUR = 3600
EVENT_TABLES = ("G_IR", "G_CALL", "G_PARTY", "G_PARTY_HISTORY", "G_IS_LINK", "G_VIRTUAL_QUEUE")
EVENT_TABLES += (
    "G_LOGIN_SESSION",
    "GX_SESSION_ENDPOINT",
    "G_AGENT_STATE_HISTORY",
    "G_USERDATA_HISTORY",
)
EVENT_TABLES += ("G_AGENT_STATE_RC",)


@pytest.fixture
def two_sites(samples, sample_idb):
    expected = json.loads((samples / "idb" / "two-sites.expected.json").read_text())
    return sample_idb("two-sites.site1"), sample_idb("two-sites.site2"), expected


def get_interactions(mart):
    return query_rows(mart, "SELECT INTERACTION_ID, STATUS FROM INTERACTION_FACT ORDER BY START_TS")


def get_interval_status(mart, seconds):
    sql = f"SELECT STATUS, REASON FROM INTERVAL_STATUS WHERE DATE_TIME_KEY = {T0 + seconds}"
    return query_rows(mart, sql)[0]


def build_mart_with_site2_down(tmp_path, site1, site2, **mart_arguments):
    """Returns a mart of both sites, after a cycle in which `site2` was unreachable."""
    mart = build_mart(tmp_path / "mart", **mart_arguments)
    for path in (site1, site2):
        add_idb(mart, path.stem[-5:], f"sqlite:///{path}")
    site2.rename(tmp_path / "away")
    with pytest.raises(SourceError, match="site2"):
        run_cycle(mart)
    return mart


def test_both_sites_present(two_sites, tmp_path):
    *idbs, expected = two_sites
    mart = build_mart(tmp_path / "mart", *idbs)
    assert_figures(mart, expected)
    assert [code for _, code in get_interactions(mart)] == [0, 0]
    assert get_interval_status(mart, 0) == ("final", None)
    assert get_interval_status(mart, 6 * 900) == (
        "provisional",
        "wrap-up or user events still possible",
    )
    assert get_interval_status(mart, 3 * HOUR)[1] == "source site1 awaited; source site2 awaited"


def test_a_late_site_delays_only_the_call_that_was_sent_to_it(two_sites, tmp_path):
    site1, site2, expected = two_sites
    mart = build_mart_with_site2_down(tmp_path, site1, site2)
    assert query_rows(mart, "SELECT START_TS FROM INTERACTION_FACT") == [(T0 + 960,)]
    assert get_interval_status(mart, 0) == (
        "provisional",
        "another site's leg awaited; source site2 awaited",
    )
    output = invoke_cli(mart.home, "status", stdout_only=True)
    assert "error: Source site2: there is no file" in output and "for another site: 1" in output

    (tmp_path / "away").rename(site2)
    run_cycle(mart)
    assert_figures(mart, expected)
    assert query_value(mart, "SELECT COUNT(*) FROM CTL_RESTATEMENT") == 0
    assert get_status(mart)["links_waiting"] == 0


@pytest.mark.parametrize("dangling", ["resume", "exception"])
def test_a_site_that_comes_long_after_the_threshold_repairs_the_figures(
    two_sites, tmp_path, dangling
):
    site1, site2, expected = two_sites
    options = {"error-policy.error-policy-islink-dangling": dangling}
    mart = build_mart_with_site2_down(tmp_path, site1, site2, options=options)
    set_heartbeats(site1, T0 + 30 * HOUR)
    with pytest.raises(SourceError):
        run_cycle(mart)
    before = get_interactions(mart)
    assert [code for _, code in before] == [3, 0]
    assert get_status(mart)["discards"] == (dangling == "exception")
    gap = query_rows(mart, "SELECT SOURCE_NAME, START_TS, END_TS, REASON FROM CTL_GAP")
    assert gap == [("site2", T0 - 60, T0 + 30 * HOUR, "silent")]
    assert get_interval_status(mart, 0) == ("final with gap", "source site2: silent")

    (tmp_path / "away").rename(site2)
    set_heartbeats(site2, T0 + 30 * HOUR)
    run_cycle(mart)
    assert_figures(mart, expected)
    assert get_interactions(mart) == [(id_, 0) for id_, _ in before]
    assert (get_status(mart)["gaps"], get_status(mart)["discards"]) == ([], 0)
    assert get_interval_status(mart, 0) == ("final", None)
    assert_same_contents(mart, build_mart(tmp_path / "rebuilt", site1, site2))

    changes = json.loads(
        invoke_cli(mart.home, "changes", "--since", "2020-01-01", "--json", stdout_only=True)
    )
    claims = [
        change
        for change in changes
        if (change["hierarchy"], change["resource"]) == ("QUEUE", "Claims")
    ]
    figures = {change["measure"]: (change["old"], change["new"]) for change in claims}
    assert (figures["ENTERED"], figures["ACCEPTED_TIME"]) == ((0, 1), (0, 9))
    assert {(change["period"], change["cause"]) for change in claims} == {
        ("2026-03-02T09:00:00+00:00", "late data from site2")
    }
    job = f"SELECT JOB_NAME FROM CTL_AUDIT_LOG WHERE AUDIT_KEY = {claims[0]['audit_key']}"
    assert query_value(mart, job) == "Job_AggregateGIM"


def test_a_split_interaction_is_joined_under_the_earlier_id(two_sites, tmp_path):
    site1, site2, expected = two_sites
    edit_idb(site2, "CREATE TABLE later AS SELECT * FROM G_IS_LINK; DELETE FROM G_IS_LINK")
    mart = build_mart(tmp_path / "mart", site1, site2)
    (first, code), _, (last, _) = get_interactions(mart)
    assert code == 3, "site 2 has reported past max-call-duration"
    edit_idb(site2, "INSERT INTO G_IS_LINK SELECT * FROM later")
    run_cycle(mart)
    assert get_interactions(mart) == [(first, 0), (last, 0)]
    assert_figures(mart, expected)
    assert "AGENT agent002" in invoke_cli(
        mart.home, "changes", "--since", "2026-03-02T09:00+01:00", stdout_only=True
    )
    assert "No final figure" in invoke_cli(
        mart.home, "changes", "--since", "2036-01-01", stdout_only=True
    )
    assert "not a time" in run_cli(mart.home, "changes", "--since", "soon", fails=True)


@pytest.mark.parametrize("how", ["listed", "option", "failed link", "disabled"])
def test_a_site_that_will_not_deliver_is_not_awaited(two_sites, tmp_path, how):
    site1, site2, expected = two_sites
    if how == "listed":
        edit_idb(
            site1, "CREATE TABLE GSYS_DNPREMOTELOCATION AS SELECT 1 ID, 'site2' REMOTELOCATION"
        )
    options = {"gim-etl.unmonitored-sites": "site9, site2"} if how == "option" else {}
    mart = build_mart_with_site2_down(tmp_path, site1, site2, options=options)
    if how == "failed link":
        assert len(get_interactions(mart)) == 1
        edit_idb(site1, "UPDATE G_IS_LINK SET STATE = 3")
        with pytest.raises(SourceError):
            run_cycle(mart)
    if how != "disabled":
        assert [code for _, code in get_interactions(mart)] == [0, 0]
        return
    assert "Did you mean site2" in run_cli(mart.home, "source", "disable", "site22", fails=True)
    invoke_cli(mart.home, "source", "disable", "site2")
    run_cycle(mart)
    assert (len(get_interactions(mart)), get_interval_status(mart, 0)) == (2, ("final", None))
    assert "): disabled" in invoke_cli(mart.home, "source", "list", stdout_only=True)
    (tmp_path / "away").rename(site2)
    invoke_cli(mart.home, "source", "enable", "site2")
    run_cycle(mart)
    assert_figures(mart, expected)


def test_a_failed_link_is_awaited_for_its_own_timeout(two_sites, tmp_path):
    site1, site2, _ = two_sites
    edit_idb(site1, "UPDATE G_IS_LINK SET STATE = 3")
    initiated = T0 + 160
    edit_idb(site2, "".join(f"DELETE FROM {table};" for table in EVENT_TABLES))
    edit_idb(
        site2,
        "".join(
            f"UPDATE G_DSS_{provider}_PROVIDER SET LEVENT_DSTIME = NULL;" for provider in PROVIDERS
        ),
    )
    set_heartbeats(site2, initiated + 599)
    options = {"gim-etl.merge-failed-is-link-timeout": 600}
    mart = build_mart(tmp_path / "mart", site1, site2, options=options)
    assert (len(get_interactions(mart)), get_status(mart)["links_waiting"]) == (1, 1)
    set_heartbeats(site2, initiated + 600)
    run_cycle(mart)
    assert ([code for _, code in get_interactions(mart)], get_status(mart)["links_waiting"]) == (
        [0, 0],
        0,
    )


def receive_call(idb, name, start, end, kind=INBOUND):
    """Adds the receiving call and the target side of the link `name`."""
    idb.add_call(name, kind, start, end)
    idb.add_party(name, "trunk", f"talks {start}", end)
    add_link(idb, name, name, 3, start)
    return name


def send_call(idb, call, name, start, end, parent=None):
    add_link(idb, name, call, 2, start)
    return idb.add_party(call, "trunk", f"talks {start}", end, parent)


@pytest.fixture(scope="module")
def flows(tmp_path_factory):
    site1, site2, site3 = Idb(), Idb(), Idb()

    # Three hops. The second site's clock is 1 s behind, and the first site releases early.
    a = site1.add_party(site1.add_inbound("hops", 0, 20), "A", "rings 0, talks 2", 20)
    send_call(site1, "hops", "hops2", 20, 20, a)
    router = site2.add_party(receive_call(site2, "hops2", 19, 60), "RP", "waits 19", 25)
    send_call(site2, "hops2", "hops3", 25, 60, router)
    router = site3.add_party(receive_call(site3, "hops3", 25, 60), "RP", "waits 25", 30)
    site3.add_virtual_queue("hops3", "VQ1", 25, 30, target="B")
    site3.add_party("hops3", "B", "rings 30, talks 33", 60, router)

    # The same two-step transfer twice: on one switch, and to another site.
    for call in ("near", "far"):
        site1.add_party(site1.add_inbound(call, 0, 90), "A", "rings 0, talks 2, holds 20", 40)
        consult = site1.add_call(f"{call}+", CONSULT, 20, 40, call, call)
        site1.add_party(consult, "A", "dials 20, talks 24", 40)
    b = site1.add_party("near+", "B", "rings 20, talks 24", 40)
    site1.add_party("near", "B", "talks 40", 90, continues=b)
    site1.add_party(
        "far", "trunk", "talks 40", 90, continues=send_call(site1, "far+", "far2", 20, 40)
    )
    site2.add_party(receive_call(site2, "far2", 20, 90), "B", "rings 20, talks 24", 90)

    # The same conference twice. A leaves it at 70.
    for call in ("here", "there"):
        site1.add_party(
            site1.add_inbound(call, 0, 90), "A", "rings 0, talks 2, holds 20, talks 40", 70
        )
        consult = site1.add_call(f"{call}+", CONSULT, 20, 40, call, call, MERGETYPE=2)
        site1.add_party(consult, "A", "dials 20, talks 24", 40)
    b = site1.add_party("here+", "B", "rings 20, talks 24", 40)
    site1.add_party("here", "B", "talks 40", 90, continues=b)
    site1.add_party(
        "there", "trunk", "talks 40", 90, continues=send_call(site1, "there+", "there2", 20, 40)
    )
    site2.add_party(receive_call(site2, "there2", 20, 90), "B", "rings 20, talks 24", 90)

    site1.add_party(site1.add_call("inside", OUTBOUND, 0, 30), "A", "dials 0, talks 4", 30)
    send_call(site1, "inside", "a-inside", 0, 30)
    site2.add_party(receive_call(site2, "a-inside", 0, 30), "B", "rings 0, talks 4", 30)

    # The call leaves through an unmonitored site and returns.
    a = site1.add_party(site1.add_inbound("out", 0, 50), "A", "rings 0, talks 2", 20)
    send_call(site1, "out", "unseen", 20, 50, a)
    site1.add_party(receive_call(site1, "back", 30, 50), "B", "rings 30, talks 32", 50)

    directory = tmp_path_factory.mktemp("flows")
    paths = [idb.write(directory / f"{n}.db") for n, idb in enumerate((site1, site2, site3))]
    return build_mart(
        directory / "mart", *paths, options={"gim-etl.unmonitored-sites": "elsewhere"}
    )


def test_any_number_of_hops(flows):
    assert query_resource_facts(flows)["hops"] == [
        "A Received/Transferred RING=2 TALK=18 CUSTOMER_RING=2 CUSTOMER_TALK=18",
        "B ReceivedTransfer/Completed MEDIATION=11 RING=3 TALK=27 CUSTOMER_RING=3 CUSTOMER_TALK=27",
    ]
    assert query_segments(flows)["hops"] == ["VQ1 Received/Diverted[AnsweredByAgent] 5"]


def test_a_consultation_across_sites_equals_one_on_a_single_switch(flows):
    facts = query_resource_facts(flows)
    assert facts["far"] == facts["near"]
    assert "CONS_RCV_TALK=16" in facts["far"][-1] and "POST_CONS_XFER_TALK=50" in facts["far"][-1]


def test_a_conference_across_sites_equals_one_on_a_single_switch(flows):
    facts = query_resource_facts(flows)
    assert facts["there"] == facts["here"]
    assert "CONF_INIT_TALK=30" in facts["there"][0] and "CONF_JOIN_TALK=" in facts["there"][-1]


def test_an_agents_call_to_another_site_is_internal(flows):
    assert [fact.split(" CUSTOMER")[0] for fact in query_resource_facts(flows)["inside"]] == [
        "A Initiated/Completed DIAL=4 TALK=26",
        "B Received/Completed RING=4 TALK=26",
    ]
    kind = """SELECT INTERACTION_TYPE FROM INTERACTION_FACT JOIN INTERACTION_TYPE
              USING (INTERACTION_TYPE_KEY) WHERE MEDIA_SERVER_IXN_GUID = 'inside'"""
    assert query_value(flows, kind) == "Internal"


def test_a_call_that_returns_through_an_unmonitored_site_is_two_interactions(flows):
    assert set(query_resource_facts(flows)) == {
        "hops",
        "near",
        "far",
        "here",
        "there",
        "inside",
        "out",
        "back",
    }
