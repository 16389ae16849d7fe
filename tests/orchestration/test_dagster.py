"""Dagster's real webserver and daemon, driven through GraphQL and a browser.

Starting the daemon is slow, so one scenario has it do everything, in overlapping steps.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest
from playwright.sync_api import expect

from infomart_assets.aggregate.raa import pending_work, requests
from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.extract.iwd.servers import INTERACTIONS, add_server
from infomart_assets.orchestration.build import build_definitions
from infomart_assets.orchestration.checks import CHECK
from infomart_assets.orchestration.dispatching import REAGGREGATE
from infomart_assets.orchestration.jobs import CYCLE
from infomart_assets.orchestration.mart_resource import MartResource
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.job_run import AGGREGATE, EXTRACT, TRANSFORM
from resources.windows import DAY
from tests.support import answered_calls
from tests.support.answered_calls import add_answered_call, build_four_day_mart
from tests.support.dagster import run_dagster, run_infomart_up, wait_until
from tests.support.definitions import build_mart_definitions
from tests.support.interaction_server import InteractionServer
from tests.support.lineage_pages import (
    assert_no_partition_is_missing,
    assert_queue_month_is_explained,
)
from tests.support.marts import LEVELS, create_mart, query_rows
from tests.support.postgres import PASSWORD, execute_sql, find_free_port
from tests.support.postgres_idb import PostgresIdb
from tests.support.scripted import T0
from tests.support.webhooks import run_webhook_server

pytestmark = pytest.mark.slow

FIRST_START = (int(time.time()) // DAY - 4) * DAY + 9 * 3600 - T0
"""09:00 four days ago, in the scripted IDB's seconds."""
DAY_BEFORE, *DAYS = (
    str(datetime.fromtimestamp(T0 + FIRST_START + day * DAY, UTC).date()) for day in range(-1, 4)
)
SOURCE = "source/site1"
QUEUE_TABLES = [f"AG2_QUEUE_{level}" for level in LEVELS]
OPTIONS = {
    "gim-etl.delayed-data-threshold": "3600",
    "iwd-schedule.load-configuration": "* * * * *",
    "iwd-schedule.aggregate-intraday": "manual",
    "iwd-schedule.load-historical": "manual",
}


@pytest.fixture
def site(tmp_path, postgres, browser):
    """A deployment whose PostgreSQL IDB has a call on each of DAYS, and has since been silent."""
    idb, mart = PostgresIdb(postgres), create_mart(tmp_path / "mart", options=OPTIONS)
    for day in range(len(DAYS)):
        add_answered_call(idb, f"day {day}", FIRST_START + day * DAY)
    idb.commit()
    add_idb(mart, "site1", idb.url)
    server = InteractionServer(f"sqlite:///{tmp_path}/server.db", [])
    add_server(mart, "ixn", {INTERACTIONS: server.url})
    with run_webhook_server() as webhook:
        mart.set_option("alerts", "webhook-url", webhook.url)
        run_cycle(mart)
        with run_infomart_up(mart.home) as dagster, browser.new_page() as page:
            page.set_viewport_size({"width": 1600, "height": 1000})
            page.set_default_timeout(120_000)
            yield SimpleNamespace(idb=idb, mart=mart, dagster=dagster, page=page, webhook=webhook)


def test_a_site_is_understood_and_operated_in_dagster(site):
    """After each step that gives the daemon work, the browser is used while that work runs."""
    dagster, page = site.dagster, site.page
    with ThreadPoolExecutor() as pool:
        task_chain = pool.submit(wait_for_task_chain, dagster)
        assert_earlier_run_is_reported(dagster)

        request = f"H_QUEUE-HOUR.Online:2014-01-01:{DAYS[1]}"
        requests.submit_request(site.mart, requests.parse_date_request(site.mart, request))
        assert_source_is_silent(site)
        assert_request_is_executed(site)
        assert_no_partition_is_missing(dagster, page)

        add_answered_call(site.idb, "late", FIRST_START + DAY + 120)
        add_answered_call(site.idb, "current", int(time.time()) - T0 - 60).commit()
        assert_queue_month_is_explained(dagster, page, "site1")
        assert_restatement_is_found_and_checked(site)
        task_chain.result()

    backfill_id = launch_backfill_of_updated_rows(site)
    assert_source_is_healthy(site)
    dagster.wait_for_run("__ASSET_JOB", {"dagster/backfill": backfill_id})
    assert query_by_day(site.mart, "ENGAGE_TIME") == [52, 84, 42, 52]
    materialize_first_day(site)
    assert "FAILURE" not in {run["status"] for run in dagster.list_runs()}

    refuse_connections(site)
    assert dagster.wait_for_backfill(backfill_id) == "COMPLETED_SUCCESS"
    recover_with_older_data(site)
    assert "rows in site1" in {run["tags"].get("infomart/reason") for run in dagster.list_runs()}
    states = [post["state"] for post in site.webhook.posts if post["source"] == "site1"]
    assert states == ["stuck", "healthy", "unreachable", "healthy"]
    output = (site.mart.home / "up.log").read_text()
    assert " DEBUG " not in output and PASSWORD not in output


def query_by_day(mart, measure):
    """Returns the sum of `measure` on each of DAYS."""
    sql = f"SELECT SUM({measure}) FROM AG2_QUEUE_DAY GROUP BY DATE_TIME_KEY ORDER BY DATE_TIME_KEY"
    return [value for (value,) in query_rows(mart, sql)][: len(DAYS)]


def close_ui(page):
    """An open page polls the webserver, which takes CPU time from the daemon."""
    page.goto("about:blank")


def assert_source_check(site, name, text, **expected):
    """Waits for the `expected` results of the source's checks, and for `text` on that of `name`."""
    wait_until(lambda: site.dagster.get_check_results(SOURCE) == expected, f"checks {expected}")
    site.page.goto(f"{site.dagster.url}/assets/{SOURCE}?view=checks")
    site.page.get_by_text(name, exact=True).first.click()
    site.page.get_by_text(text).first.wait_for()
    close_ui(site.page)


def wait_for_task_chain(dagster):
    """The schedule starts the first job, and the sensor the second. One chain is enough."""
    dagster.wait_for_run("Job_iWD_Load_Configuration", status=None)
    dagster.stop_schedule("iwd_load_configuration")
    dagster.wait_for_run("Job_iWD_Load_Intraday")


def assert_earlier_run_is_reported(dagster):
    for table in ("INTERACTION_FACT", "AG2_QUEUE_YEAR"):
        wait_until(lambda table=table: all(map(dagster.get_partitions(table).get, DAYS)), table)
    assert list(dagster.get_partitions("INTERACTION_FACT"))[:4] == DAYS


def assert_source_is_silent(site):
    assert_source_check(site, "reporting", "It is stuck.", readable=True, reporting=False)
    wait_until(lambda: site.dagster.get_freshness(SOURCE) == "DEGRADED", "the freshness policy")


def assert_source_is_healthy(site):
    assert_source_check(site, "reporting", "It is healthy.", readable=True, reporting=True)
    wait_until(lambda: site.dagster.get_freshness(SOURCE) == "HEALTHY", "the freshness policy")


def assert_request_is_executed(site):
    tables = {*QUEUE_TABLES, *(f"AG2_QUEUE_GRP_{level}" for level in LEVELS)}
    run = site.dagster.wait_for_run(REAGGREGATE)
    assert site.dagster.get_materialized_tables(run) == dict.fromkeys(DAYS[:2], tables)
    assert query_by_day(site.mart, "ENTERED") == [1, 1, 1, 1]
    assert pending_work.list_entries(site.mart) == []


def assert_restatement_is_found_and_checked(site):
    dagster, page = site.dagster, site.page
    close_ui(page)
    run = dagster.wait_for_run(CYCLE, {"infomart/restated": "true"})
    tables = dagster.get_materialized_tables(run)[DAYS[1]]
    assert {"GIDB_G_CALL", "INTERACTION_FACT", "AG2_AGENT_SUBHR", "AG2_QUEUE_YEAR"} <= tables
    assert "AG2_QUEUE_ABN_DAY" not in tables
    restated = """SELECT OLD_VALUE, NEW_VALUE, CAUSE FROM CTL_RESTATEMENT
                  WHERE HIERARCHY = 'QUEUE' AND MEASURE = 'ENTERED'"""
    assert query_rows(site.mart, restated) == [(1, 2, "late data from site1")]
    assert query_by_day(site.mart, "ENTERED") == [1, 2, 1, 1]

    page.goto(f"{dagster.url}/runs?q[0]=tag:infomart/restated-days={DAYS[1]}")
    run_link = page.get_by_role("link", name="View", exact=True)
    expect(run_link).to_have_attribute("href", f"/runs/{run['runId']}", timeout=120_000)
    run_link.click()
    page.get_by_text("Succeeded (6)").click()
    for step in ("extract", "transform", "intervals", "tasks", "aggregate", "publish"):
        page.get_by_text(step, exact=True).first.wait_for(state="attached")
    close_ui(page)

    dagster.wait_for_run(CHECK)
    expected = {"entered": True, "unique_key": True}
    wait_until(lambda: dagster.get_check_results("AG2_QUEUE_SUBHR") == expected, "the checks")
    # Each later step restates a day, and would start another run of the checks.
    dagster.stop_sensor("changed_data_checks")


def launch_backfill_of_updated_rows(site):
    # An update in place, which no cycle detects, leaves each call 42 s of talk.
    update_sql = "UPDATE G_PARTY_HISTORY SET ADDED_TS = ADDED_TS + 10 WHERE PSEQ = 2 AND STATE = 3"
    execute_sql(site.idb.url, update_sql)
    chain = ["GIDB_G_PARTY_HISTORY", "INTERACTION_RESOURCE_FACT", "MEDIATION_SEGMENT_FACT"]
    return site.dagster.launch_backfill([*chain, *QUEUE_TABLES], DAYS[1:3])


def materialize_first_day(site):
    dagster, page, tags = site.dagster, site.page, {"dagster/partition": DAYS[0]}
    page.goto(f"{dagster.url}/assets/GIDB_G_PARTY_HISTORY?view=partitions&partition={DAYS[0]}")
    page.get_by_role("button", name="Materialize").first.click()
    page.get_by_role("button", name="Launch 1 run").click()
    dagster.wait_for_run("__ASSET_JOB", tags, status=None)
    close_ui(page)
    dagster.wait_for_run("__ASSET_JOB", tags)


def refuse_connections(site):
    dagster, mart = site.dagster, site.mart
    site.idb.allow_connections(False)
    mart.set_option("agg-gim-thld-QUEUE-IXN", "default", "5,7,7,5,7,7")
    error = "not currently accepting connections"
    assert_source_check(site, "readable", error, readable=False, reporting=True)
    dagster.wait_for_run(CYCLE, status="FAILURE")
    # Only a cycle transforms the materialized day. Job_AggregateGIM can run beside it.
    wait_until(lambda: query_by_day(mart, "ENGAGE_TIME") == [42, 84, 42, 52], "the first day")
    wait_until(lambda: query_by_day(mart, "ACCEPTED_THR") == [0] * 4, "the new threshold")
    wait_until(lambda: dagster.list_failed_days("GIDB_G_CALL"), "the assets to fail")
    assert not dagster.list_failed_days("AG2_QUEUE_DAY")


def recover_with_older_data(site):
    """The row starts a cycle before the schedule's next tick, and its day needs a reload."""
    dagster = site.dagster
    site.idb.allow_connections(True)
    add_answered_call(site.idb, "older", FIRST_START - DAY).commit()
    wait_until(lambda: dagster.get_partitions("INTERACTION_FACT").get(DAY_BEFORE), DAY_BEFORE)
    wait_until(lambda: not dagster.list_failed_days("GIDB_G_CALL"), "the assets to recover")
    assert_source_check(site, "readable", "Its last read succeeded.", readable=True, reporting=True)


def test_dg_dev_in_the_checkout_shows_the_mart(tmp_path):
    _, mart = build_four_day_mart(tmp_path)
    port, checkout = find_free_port(), Path(__file__).parents[2]
    environment = {k: v for k, v in os.environ.items() if k != "DAGSTER_HOME"}
    environment["INFOMART_HOME"] = str(mart.home)
    command = [Path(sys.executable).with_name("dg"), "dev", "--port", str(port)]
    with run_dagster(command, port, tmp_path / "dev.log", cwd=checkout, env=environment) as dagster:
        wait_until(lambda: any(dagster.get_partitions("AG2_AGENT_DAY").values()), "the run to show")


def test_every_table_is_an_asset_and_the_jobs_have_the_vendors_names(mart):
    definitions = build_mart_definitions(mart)
    dg.Definitions.validate_loadable(definitions)
    specs = {spec.key.to_user_string(): spec for spec in definitions.resolve_all_asset_specs()}
    assert specs.keys() == mart.catalog.tables.keys()
    assert all(
        spec.description and spec.metadata["dagster/column_schema"] for spec in specs.values()
    )
    assert "AG2_QUEUE_DAY" in {
        dep.asset_key.to_user_string() for dep in specs["AG2_QUEUE_WEEK"].deps
    }
    assert {EXTRACT, TRANSFORM, AGGREGATE} <= {job.name for job in definitions.jobs}
    dg.Definitions.validate_loadable(
        build_definitions(MartResource(home=str(mart.home / "no mart here")), require_mart=False)
    )


def test_materializing_everything_for_a_day_reports_its_rows_and_passes_the_checks(tmp_path):
    _, mart = build_four_day_mart(tmp_path)
    job = build_mart_definitions(mart).resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(partition_key=answered_calls.DAYS[1])
    events = {
        event.asset_key.to_user_string(): event.materialization
        for event in result.get_asset_materialization_events()
    }
    assert events.keys() == mart.catalog.tables.keys()
    counts = events["INTERACTION_FACT"].metadata
    assert counts["dagster/row_count"].value == 4
    assert counts["dagster/partition_row_count"].value == 1
    failures = [check for check in result.get_asset_check_evaluations() if not check.passed]
    assert [check.check_name for check in failures] == ["reporting"], "The IDB is silent."
