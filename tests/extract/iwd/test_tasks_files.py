"""Ticket files: a real help desk export, ServiceNow's layout, bad input, expiry, plug-ins."""

import csv
import gzip
import random
import sys
import tomllib
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from functools import partial

import pytest

from infomart_assets.extract.files.table_mapping import PRESETS
from infomart_assets.extract.iwd.files import TaskFile
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.extract.load.recognition import suggest_mapping
from infomart_assets.pipeline.jobs import iwd_chain
from infomart_assets.pipeline.jobs.iwd_chain import run_all_jobs
from infomart_assets.pipeline.jobs.source_removal import remove_source
from infomart_assets.runtime import clock
from infomart_assets.serving.publish.aliases import update_aliases
from infomart_assets.serving.publish.publishing import publish_mart
from resources.errors import MartError
from resources.windows import DAY
from tests.support.cli import invoke_cli
from tests.support.marts import create_mart, query_rows, query_value
from tests.support.postgres import PASSWORD, execute_sql
from tests.support.tasks import HELP_DESK, TICKETS, get_violations, load_tickets, read_task_tables

pytestmark = pytest.mark.slow

STATUSES = """SELECT INTERACTION_ID, STATUS_NAME FROM {}
    JOIN STATUS ON STATUS_KEY = CURRENT_STATUS_KEY ORDER BY 1"""
MARCH = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp())


def get_task_counts(mart, *measures, level="DAY"):
    sums = ", ".join(f"SUM({measure}_TASK_COUNT)" for measure in measures)
    view = f"IWD_AGG_TASK_CLASSIF_FACT_{level}"
    return query_rows(mart, f"SELECT INTERVAL_DATE_KEY, {sums} FROM {view} GROUP BY 1 ORDER BY 1")


def test_the_help_desks_daily_backlog_equals_an_independent_count(samples, tmp_path):
    path, mart = (
        samples / "tasks" / "helpdesk.csv.gz",
        create_mart(tmp_path / "mart", "Europe/Rome"),
    )
    (tmp_path / "helpdesk.toml").write_text(HELP_DESK)
    ((_, counts),) = load_files(mart, [path], "tasks", tmp_path / "helpdesk.toml")
    run_all_jobs(mart)
    assert (counts.read, counts.repeated, counts.rejected) == (21_348, 127, 0)
    assert query_value(mart, "SELECT COUNT(*) FROM TASK_FACT") == 4_580

    mapped_activities = {
        activity for names in tomllib.loads(HELP_DESK)["states"].values() for activity in names
    }
    is_open, changes = {}, Counter()
    with gzip.open(path, "rt") as file:
        for ticket, activity, _, time, *_ in list(csv.reader(file))[1:]:
            was_open = is_open.get(ticket, False)
            is_open[ticket] = activity != "Closed" if activity in mapped_activities else was_open
            changes[date(*map(int, time[:10].split("/")))] += is_open[ticket] - was_open
    expected, backlog = {}, 0
    for number in range((max(changes) - min(changes)).days + 1):
        day = min(changes) + timedelta(number)
        expected[int(f"{day:%Y%m%d}")] = backlog = backlog + changes[day]
    assert dict(get_task_counts(mart, "TOTAL_PENDING")) == expected
    # Of the 23 that do not end in Closed, one has only a state after it that the mapping lacks.
    assert query_value(mart, "SELECT COUNT(*) FROM I_TASK_FACT") == backlog == 22
    by_year = {key // 10000 * 10000 + 101: level for key, level in expected.items()}
    assert dict(get_task_counts(mart, "TOTAL_PENDING", level="YEAR")) == by_year
    assert not get_violations(mart)


SERVICENOW = """\
number,incident_state,active,sys_mod_count,opened_at,sys_updated_at,category,priority,assignment_group,assigned_to
INC1,New,true,0,1/3/2016 01:16,1/3/2016 01:23,Category 55,3 - Moderate,Group 56,?
INC1,Resolved,true,3,2/3/2016 08:00,2/3/2016 08:53,Category 55,3 - Moderate,Group 56,Resolver 1
INC1,Active,true,2,1/3/2016 01:16,2/3/2016 08:53,Category 55,3 - Moderate,Group 56,Resolver 1
INC1,Closed,false,4,1/3/2016 01:16,7/3/2016 12:00,Category 55,3 - Moderate,Group 56,Resolver 1
INC2,Active,true,1,1/3/2016 04:40,1/3/2016 05:00,?,2 - High,?,?
INC2,-100,true,2,1/3/2016 04:40,1/3/2016 06:00,Category 40,2 - High,Group 70,?
INC2,Awaiting User Info,true,3,1/3/2016 04:40,1/3/2016 07:00,Category 40,2 - High,Group 70,?
INC2,Resolved,true,4,1/3/2016 04:40,1/3/2016 09:00,Category 40,2 - High,Group 70,Resolver 2
INC2,Active,true,5,1/3/2016 04:40,3/3/2016 09:00,Category 40,1 - Critical,Group 24,Resolver 2
INC2,Active,true,5,1/3/2016 04:40,3/3/2016 09:00,Category 40,1 - Critical,Group 24,Resolver 2
INC3,Active,true,1,?,4/3/2016 10:00,?,soon,?,Resolver 2
INC3,Closed,false,2,?,4/3/2016 09:59,?,?,?,Resolver 2
INC4,New,true,0,?,?,?,?,?,?
"""


def test_a_file_is_not_loaded_again_in_another_zone(mart):
    (path := mart.home / "incidents.csv").write_text(SERVICENOW)
    load = partial(load_files, mart, [path], "tasks", PRESETS["servicenow"])
    list(load())
    with pytest.raises(MartError, match=r"would count twice.*source remove servicenow`"):
        list(load(zone="Asia/Tokyo"))
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_TASK_EVENT") == 11


def test_a_servicenow_export_with_every_kind_of_bad_event(mart):
    (path := mart.home / "incidents.csv").write_text(SERVICENOW)
    output = invoke_cli(
        mart.home, "load", path, "--format", "tasks", "--mapping", "servicenow", stdout_only=True
    )
    assert "13 rows read: 11 used, 1 repeated, 0 ignored, 1 rejected" in output
    assert "'-100' (1)" in output and "'PRIORITY soon' (1)" in output
    assert query_rows(
        mart,
        """SELECT INTERACTION_ID, STATUS_NAME, CREATED_DATE_KEY, CREATED_TIME_KEY, DEPARTMENT_NAME,
                  CURRENT_PRIORITY_KEY, AGENT_ID, COMPLETE_TIME_FROM_CREATED_SEC / 60,
                  TOTAL_HELD_TIME_SEC
           FROM TASK_FACT JOIN STATUS ON STATUS_KEY = CURRENT_STATUS_KEY
           JOIN DEPARTMENT USING (DEPARTMENT_KEY)
           JOIN iwd.AGENT ON AGENT_KEY = LAST_ASSIGNED_AGENT_KEY ORDER BY 1""",
    ) == [
        ("INC1", "completed", 20160301, 76, "Group 56", 3, "Resolver 1", 24 * 60 + 457, 0),
        ("INC2", "assigned", 20160301, 280, "Group 24", 1, "Resolver 2", None, 7200),
        ("INC3", "completed", 20160304, 600, "NONE", -2, "Resolver 2", 0, 0),
    ]
    assert get_task_counts(mart, "NEW", "REOPENED", "CMPL", "TOTAL_PENDING") == [
        (20160301, 2, 0, 1, 1),
        (20160302, 0, 0, 1, 0),
        (20160303, 0, 1, 0, 1),
        (20160304, 1, 0, 1, 1),
        *((20160300 + day, 0, 0, 0, 1) for day in (5, 6, 7)),
    ]
    assert dict(query_rows(mart, "SELECT ANOMALY, SUM(EVENTS) FROM TASK_ANOMALIES GROUP BY 1")) == {
        "an earlier event is missing": 2,
        "it has the second of the event before it": 2,
        "its time and its number disagree on its place": 1,
        "its state or event is unknown": 1,
    }
    assert remove_source(mart, "servicenow") == 3
    run_all_jobs(mart)
    assert not get_task_counts(mart, "NEW") and not get_violations(mart)


def test_a_restarted_task_comes_back_and_expiry_leaves_the_figures_right(mart, monkeypatch):
    monkeypatch.setattr(clock, "get_current_timestamp", lambda: MARCH + 9 * DAY)
    history = [
        "a,2026-03-01 09:00,new",
        "a,2026-03-02 09:00,completed",
        "b,2026-03-01 10:00,assigned,ann,2026-03-03",
        "e,2026-03-01 08:00,rejected",
        "c,2026-03-07 10:00,new",
        "c,2026-03-07 10:00,mislaid",
        "c,2026-03-08 10:00,completed",
    ]
    load_tickets(mart, *history)
    assert query_rows(mart, STATUSES.format("H_TASK_FACT")) == [
        ("a", "completed"),
        ("c", "completed"),
        ("e", "rejected"),
    ]
    mart.set_option("iwd", "detailsExpirationDays", "5")
    mart.set_option("iwd", "aggregation15minExpirationDays", "4")
    iwd_chain.run_job(mart, "maintain")
    assert query_rows(mart, "SELECT DISTINCT INTERACTION_ID FROM GIDB_TASK_EVENT ORDER BY 1") == [
        ("b",),
        ("c",),
    ]
    assert (
        query_value(mart, "SELECT MAX(CAL_DATE) FROM DATE_TIME WHERE CAL_YEAR_NUM = 2027").month
        == 12
    )

    # The same rows, two restarts, a late task in expired time, and a state that is now mapped.
    later = ("a,2026-03-09 08:00,queued", "c,2026-03-09 09:00,new", "d,2026-03-02 09:00,held")
    mapping = TICKETS + '[states]\nheld = ["mislaid"]'
    counts = load_tickets(mart, *history, *later, "e,2026-03-09,archived", mapping=mapping)
    assert (counts.used, counts.repeated) == (5, 6)
    assert query_rows(mart, "SELECT INTERACTION_ID FROM H_TASK_EVENT_FACT") == [("e",)]
    statuses = [("a", "queued"), ("b", "assigned"), ("c", "new"), ("d", "held"), ("e", "rejected")]
    assert query_rows(mart, STATUSES.format("TASK_FACT")) == statuses
    assert query_value(mart, "SELECT SUM(TOTAL_HELD_TIME_SEC) FROM TASK_FACT") == DAY
    assert get_task_counts(mart, "NEW", "REOPENED", "CMPL", "TOTAL_PENDING", "TOTAL_OVERDUE") == [
        (20260301, 3, 0, 0, 2, 0),
        (20260302, 1, 0, 1, 2, 0),
        *((20260300 + day, 0, 0, 0, 2, 1) for day in (3, 4, 5, 6)),
        (20260307, 1, 0, 0, 3, 1),
        (20260308, 0, 0, 1, 2, 1),
        (20260309, 0, 2, 0, 4, 1),
    ]
    first_hour = """SELECT DATE_TIME_KEY, SUM(PENDING_TASK_COUNT), SUM(PENDING_OVERDUE_TASK_COUNT)
        FROM TASK_AGE_FACT_HOUR GROUP BY 1 ORDER BY 1 LIMIT 1"""
    assert query_rows(mart, first_hour) == [(MARCH + 5 * DAY, 2, 1)]
    assert not get_violations(mart)


def test_chunks_of_a_file_in_any_order_give_the_figures_of_the_whole_file(tmp_path):
    generator = random.Random(3)
    states = ("new", "queued", "assigned", "held", "completed", "canceled", "odd")
    lines = [
        f"t{generator.randrange(25)},2026-03-{generator.randrange(1, 20):02}"
        f" 0{generator.randrange(2)}:15,"
        f"{generator.choice(states)},{generator.choice(('ann', 'bob', ''))}"
        for _ in range(200)
    ]
    reference_mart, chunked_mart = (create_mart(tmp_path / name) for name in ("whole", "pieced"))
    load_tickets(reference_mart, *lines)
    lines.sort(key=lambda line: line.split(",")[1])
    for chunk in (lines[60:130], ["nothing,readable"], lines[120:], lines[:70]):
        load_tickets(chunked_mart, *generator.sample(chunk, len(chunk)))
    assert read_task_tables(chunked_mart) == read_task_tables(reference_mart)
    assert not get_violations(chunked_mart)


def test_a_plug_in_that_fails_stops_no_other(mart, tmp_path, monkeypatch):
    (tmp_path / "site_statistics.py").write_text(
        """import polars as pl
def broken(context): raise RuntimeError("s3cret")
def tasks(context):
    return context.totals(context.sql("FROM TASK_FACT"), TASKS=pl.col("CREATED_TS") > 0)"""
    )
    (info := tmp_path / "site_statistics-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: site_statistics\nVersion: 1")
    (info / "entry_points.txt").write_text(
        "[infomart.task_statistics]\nbroken = site_statistics:broken\n"
        "missing = no_such_module:run\ntasks = site_statistics:tasks"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    with pytest.raises(MartError, match=r"broken failed: RuntimeError; .* missing failed: Module"):
        load_tickets(mart, "a,2026-03-01 09:00,held", "b,2026-03-01 09:00,completed")
    figures = dict(query_rows(mart, "SELECT MEASUREID, MEASUREVALUE FROM GTL_STAT"))
    assert (figures["TASKS"], figures["HELD"], figures["NEW_15MIN"]) == (2, 1, 2)
    assert query_rows(mart, STATUSES.format("H_TASK_FACT")) == [("b", "completed")]


def test_postgresql_has_the_same_levels_and_a_tenant_sees_only_its_own(tmp_path, postgres):
    url = postgres.create_database()
    mart = create_mart(
        tmp_path / "mart", database=url, options={"iwd.configuration-file": "iwd.toml"}
    )
    (mart.home / "iwd.toml").write_text('tenant = [{ id = "ann", config-id = 2 }]')
    lines = ["a,2026-03-01 09:00,assigned,ann", "a,2026-03-03 09:00,completed"]
    mapping = TICKETS + 'tenant = "agent"\ncustomer = "id"\n[constants]\ntenant = "ann"'
    load_tickets(mart, *lines, "b,2026-03-02 09:00,assigned,bob,2026-03-02 12:00", mapping=mapping)
    publish_mart(mart)
    for view in ("IWD_AGG_TASK_QUEUE_FACT_HOUR", "H_TASK_CAPT_FACT_DAY", "TASK_AGE_FACT_15MIN"):
        published_rows = execute_sql(url, f"SELECT * FROM iwd.{view}")
        assert published_rows and Counter(published_rows) == Counter(
            query_rows(mart, f"FROM iwd.{view}")
        )
    assert execute_sql(url, "SELECT COUNT(*) > 0 FROM iwd.ETL_AUDIT") == [(True,)]

    accounts = tmp_path / "accounts"
    accounts.write_text('(aliases-for-account name: "claims" password: "word" tenant: 2)')
    update_aliases(mart, accounts)
    tenant_url = url.replace(f"tester:{PASSWORD}", "claims:word")
    for query, expected in {
        "SELECT INTERACTION_ID FROM TASK_FACT": "a",
        "SELECT CUSTOMER_ID FROM CUSTOMER WHERE CUSTOMER_KEY > 0": "a",
        "SELECT AGENT_ID FROM claims_iwd.AGENT WHERE AGENT_KEY > 0": "ann",
        "SELECT TENANT_NAME FROM claims_iwd.TENANT WHERE TENANT_KEY > 0": "ann",
        "SELECT SUM(TOTAL_PENDING_TASK_COUNT) FROM H_TASK_CAPT_FACT_DAY"
        " WHERE INTERVAL_DATE_KEY = 20260302": 1,
    }.items():
        assert execute_sql(tenant_url, query) == [(expected,)]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ('[columns]\nid = "id"\ntime = "time"', "must name the column of `state`"),
        (TICKETS + 'departmnt = "x"', "Did you mean department"),
        (TICKETS + '[states]\nclosed = ["x"]', "unknown status 'closed'"),
        (TICKETS + '[states]\nnew = ["x"]\nheld = ["X"]', "gives 'X' two statuses"),
    ],
)
def test_a_wrong_mapping_is_explained(tmp_path, mapping, message):
    (path := tmp_path / "wrong.toml").write_text(mapping)
    with pytest.raises(MartError, match=message):
        TaskFile.from_mapping_file(path, None)


def test_a_suggestion_asks_about_states_priorities_and_the_finish_time(tmp_path):
    (path := tmp_path / "tickets.csv").write_text(
        "Ticket,Status,Opened,Shipped on,Priority\n"
        "T-1,Done,2026-03-02 09:00,2026-03-03 09:00,Gold\n"
        "T-2,Triage,2026-03-02 10:00,,Low\n"
    )
    mapping = tomllib.loads(suggest_mapping(path, None))
    assert mapping["states"] == {"completed": ["Done"]}
    assert list(mapping["questions"]) == ["Status", "Shipped on", "Priority"]
