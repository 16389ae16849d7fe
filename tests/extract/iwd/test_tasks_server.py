"""The iWD Data Mart over a simulated Interaction Server, compared with the simulated tasks."""

import random
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from infomart_assets.extract.iwd.servers import INTERACTIONS, add_server
from infomart_assets.mart import Mart
from infomart_assets.model.iwd.aggregates import CLASSIF
from infomart_assets.pipeline.jobs import iwd_chain
from infomart_assets.pipeline.jobs.iwd_chain import run_all_jobs
from infomart_assets.runtime import clock
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.sql import query_frame
from resources.errors import MartError
from resources.windows import ALL_TIME, DAY, QUARTER_HOUR_SECONDS, Window
from tests.support.cli import invoke_cli, run_cli
from tests.support.interaction_server import InteractionServer, Task, generate_tasks, to_utc
from tests.support.marts import create_mart, query_rows, query_value
from tests.support.tasks import get_violations, read_task_tables

pytestmark = pytest.mark.slow

ZONE = "America/St_Johns"
# DST ends that night, and the next day begins a new week.
START = int(datetime(2025, 11, 1, 12, tzinfo=ZoneInfo(ZONE)).timestamp())
MIDNIGHT = START + 12 * 3600
NOW = START + 2 * DAY
FINAL = ("completed", "canceled", "rejected")
TASKS = generate_tasks(150, START, 46 * 3600)


@pytest.fixture
def set_clock(monkeypatch):
    return lambda timestamp: monkeypatch.setattr(clock, "get_current_timestamp", lambda: timestamp)


def create_server_and_mart(directory, tasks, **mart_arguments):
    server = InteractionServer(f"sqlite:///{directory}/server.db", tasks)
    mart = create_mart(directory / "mart", ZONE, **mart_arguments)
    add_server(mart, "ixn", {INTERACTIONS: server.url})
    return server, mart


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    server, mart = create_server_and_mart(tmp_path_factory.mktemp("built"), TASKS)
    server.advance_to(NOW)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "get_current_timestamp", lambda: NOW - 1)
        run_all_jobs(mart)
    return mart


def list_pending_tasks(timestamp):
    return [task for task in TASKS if task.get_status_before(timestamp) not in (None, *FINAL)]


def filter_overdue_tasks(tasks, timestamp):
    return [task for task in tasks if task.due and task.due < timestamp]


def test_each_task_has_its_true_status_and_is_historical_only_if_final_and_not_of_today(built):
    query = (
        "SELECT INTERACTION_ID, STATUS_NAME FROM {} JOIN STATUS ON STATUS_KEY = CURRENT_STATUS_KEY"
    )
    truth = {task.id: task.get_status_before(NOW) for task in TASKS}
    today = MIDNIGHT + 25 * 3600
    historical = {task.id for task in TASKS if truth[task.id] in FINAL and task.created < today}
    assert sorted(query_rows(built, query.format("iwd.TASK_FACT"))) == sorted(truth.items())
    assert dict(query_rows(built, query.format("H_TASK_FACT"))).keys() == historical
    for fact in ("TASK_EVENT_FACT", "TASK_WORK_FACT"):
        assert not historical & set(query_frame(built, f"FROM I_{fact}")["INTERACTION_ID"])
        assert historical >= set(query_frame(built, f"FROM H_{fact}")["INTERACTION_ID"])


@pytest.mark.parametrize(
    ("subject", "level", "period"),
    [
        *((subject, "15MIN", "") for subject in ("CLASSIF", "CAPT", "QUEUE")),
        *(
            ("CLASSIF", level, f"{level}_")
            for level in ("30MIN", "HOUR", "DAY", "WEEK", "MONTH", "YEAR")
        ),
        ("QUEUE", "QRTR", "QUARTER_"),
    ],
)
def test_backlog_is_the_level_at_each_periods_end_and_flows_are_sums(built, subject, level, period):
    actual = query_rows(
        built,
        f"""SELECT DATE_TIME_KEY, DATE_TIME_NEXT_{period}KEY, SUM(TOTAL_PENDING_TASK_COUNT),
                   SUM(TOTAL_OVERDUE_TASK_COUNT), SUM(NEW_TASK_COUNT), SUM(REOPENED_TASK_COUNT),
                   SUM(CMPL_TASK_COUNT), SUM(CANCELED_TASK_COUNT), SUM(REJECTED_TASK_COUNT)
            FROM IWD_AGG_TASK_{subject}_FACT_{level} JOIN DATE_TIME USING (DATE_TIME_KEY)
            GROUP BY ALL ORDER BY 1""",
    )
    assert [row[1] for row in actual[:-1]] == [row[0] for row in actual[1:]]
    assert (
        actual[0][0] <= min(task.created for task in TASKS) and actual[-1][0] < NOW <= actual[-1][1]
    )
    for start, end, *figures in actual:
        end = min(end, NOW)
        steps = Counter(
            "restart" if index and status == "new" else status
            for task in TASKS
            for index, (timestamp, status) in enumerate(task.statuses)
            if start <= timestamp < end
        )
        pending = list_pending_tasks(end)
        flows = [steps[status] for status in ("new", "restart", *FINAL)]
        assert figures == [len(pending), len(filter_overdue_tasks(pending, end)), *flows]


def test_pending_tasks_are_in_the_band_of_their_age_at_every_quarter_hours_end(built):
    bands = [
        minutes for (minutes,) in query_rows(built, "SELECT AGE_MINUTES FROM AGE WHERE AGE_KEY > 0")
    ]
    expected = Counter()
    for end in range(START + QUARTER_HOUR_SECONDS, NOW + 1, QUARTER_HOUR_SECONDS):
        for task in list_pending_tasks(end):
            band = max(minutes for minutes in bands if 60 * minutes <= end - task.created)
            expected[end - QUARTER_HOUR_SECONDS, band, "pending"] += 1
            expected[end - QUARTER_HOUR_SECONDS, band, "overdue"] += len(
                filter_overdue_tasks([task], end)
            )
    actual = Counter()
    for start, band, pending, overdue_count in query_rows(
        built,
        """SELECT DATE_TIME_KEY, AGE_MINUTES, PENDING_TASK_COUNT, PENDING_OVERDUE_TASK_COUNT
           FROM TASK_AGE_FACT_15MIN JOIN AGE USING (AGE_KEY)""",
    ):
        actual.update({(start, band, "pending"): pending, (start, band, "overdue"): overdue_count})
    assert actual == expected


def test_assignments_and_the_agents_aggregate(built):
    work = [assignment for task in TASKS for assignment in task.work if assignment[1] < NOW]
    assert sorted(work) == query_rows(
        built,
        """SELECT AGENT_ID, FINISH_TS, WORK_TIME_SEC, IS_ABANDON FROM TASK_WORK_FACT
           JOIN iwd.AGENT ON AGENT_KEY = ASSIGNED_AGENT_KEY WHERE FINISH_TS > 0 ORDER BY ALL""",
    )
    lengths = {
        name: [assignment[2] for assignment in work if assignment[0] == name]
        for name in ("ann", "bob", "cyd")
    }
    assert [
        (name, len(durations), sum(durations), min(durations), max(durations))
        for name, durations in lengths.items()
    ] == query_rows(
        built,
        """SELECT AGENT_ID, SUM(TASK_COUNT), ROUND(SUM(AVG_WORK_TIME * TASK_COUNT)),
                  MIN(MIN_WORK_TIME), MAX(MAX_WORK_TIME)
           FROM IWD_AGG_TASK_AGENT_FACT_YEAR JOIN iwd.AGENT USING (AGENT_KEY)
           GROUP BY 1 ORDER BY 1""",
    )


def test_a_queues_backlog_is_what_entered_less_what_left(built):
    actual = query_rows(
        built,
        f"""SELECT QUEUE_NAME, SUM(ENTERED_TASK_COUNT - EXITED_TASK_COUNT),
                   SUM(TOTAL_PENDING_TASK_COUNT)
                   FILTER (DATE_TIME_KEY = {NOW - QUARTER_HOUR_SECONDS})
            FROM TASK_QUEUE_FACT_15MIN JOIN QUEUE USING (QUEUE_KEY) GROUP BY 1""",
    )
    queues = (
        [event["queue"] for event in task.logged if event["event_time"] < to_utc(NOW)][-1]
        for task in list_pending_tasks(NOW)
    )
    truth = Counter(queues)
    assert Counter({name: net for name, net, _ in actual}) == truth
    assert Counter({name: level or 0 for name, _, level in actual}) == truth


def test_the_stock_statistics(built):
    figures = (
        "SELECT MEASUREID, SUM(MEASUREVALUE) FROM GTL_STAT WHERE DIMENSIONTYPE = 'SLT' GROUP BY 1"
    )
    actual, pending = dict(query_rows(built, figures)), list_pending_tasks(NOW)
    completed = [
        timestamp for task in TASKS for timestamp, status in task.statuses if status == "completed"
    ]
    assert actual["ACTIVE"] == actual["PENDING_15MIN"] == len(pending)
    assert actual["OVERDUE_15MIN"] == len(filter_overdue_tasks(pending, NOW))
    assert actual["HELD"] == sum(task.get_status_before(NOW) == "held" for task in TASKS)
    assert actual["COMPLETED_60MIN"] == sum(
        NOW - 3600 <= timestamp < NOW for timestamp in completed
    )


def test_every_key_finds_its_row_and_the_audit_names_the_events_read(built):
    snapshot = built.lake.take_snapshot()
    for table in built.catalog.tasks:
        for column in (column for column in table.columns if column.references):
            dimension = built.catalog.tables[column.references]
            fact_keys = snapshot.scan(table).select(key=column.name)
            dimension_keys = snapshot.scan(dimension).select(key=dimension.key[0])
            assert fact_keys.join(dimension_keys, "key", "anti").collect().is_empty(), (
                table,
                column.name,
            )
    logged_count = sum(event["event_time"] < to_utc(NOW) for task in TASKS for event in task.logged)
    assert query_rows(
        built,
        """SELECT DISTINCT PROCESS_NAME, STATUS, FIRST_EXTRACTED_EVENT_ID, LAST_EXTRACTED_EVENT_ID
           FROM TASK_FACT JOIN ETL_AUDIT ON ETL_AUDIT_KEY = CREATED_ETL_AUDIT_KEY""",
    ) == [("load_intraday", "FINISHED", 1, logged_count)]


def test_any_slicing_with_late_events_gives_the_figures_of_one_load(built, tmp_path, set_clock):
    generator = random.Random(5)
    server, mart = create_server_and_mart(
        tmp_path, TASKS, options={"gim-etl.extract-chunk-rows": 400}
    )
    for timestamp in (MIDNIGHT - 100, MIDNIGHT + 7 * 3600 + 1, NOW - 3600):
        server.advance_to(timestamp, lost=lambda _: generator.random() < 0.1)
        set_clock(timestamp - 1)
        run_all_jobs(mart)
        assert not get_violations(mart)
    server.advance_to(NOW)
    set_clock(NOW - 1)
    for job in iwd_chain.JOBS:
        iwd_chain.run_job(mart, job)
    actual, expected = read_task_tables(mart), read_task_tables(built)
    for name in actual:
        assert actual[name] == expected[name], name


def test_the_balance_check_detects_corruption_and_a_backfill_repairs_it(built, set_clock):
    set_clock(NOW - 1)
    mart, expected_contents = built, read_task_tables(built)
    table = CLASSIF.tables["15MIN"]
    damaged = mart.lake.take_snapshot().scan(table).with_columns(PENDING_CHANGE=1).collect()
    with JobRun(mart, "damage") as job:
        job.transact(lambda transaction: transaction.replace_window(table, ALL_TIME, damaged))
    ((failed_check, (balance, level)),) = get_violations(mart).items()
    assert failed_check == (table.name, "backlog_balance")
    assert "intervals do not balance" in balance
    assert f"and {len(list_pending_tasks(NOW))} tasks are pending" in level
    with JobRun(mart, "backfill") as job:
        iwd_chain.reaggregate_window(job, Window(START, NOW), [table])
    assert read_task_tables(mart) == expected_contents


def test_lost_events_transfers_and_deletions(tmp_path, set_clock):
    ann, bob = ({"party_type": 2, "party_id": agent} for agent in ("ann", "bob"))
    tasks = [
        Task("unlogged", START).move("queued", 10),
        Task("end-lost", START).move("queued", 10).move("completed", 10),
        Task("start-lost", START).move("queued", 10).log("Resumed", wait=5).log("Beamed", wait=5),
        Task("deleted", START).move("queued", 10).log("ProcessingStopped", wait=10),
        Task("transfer", START)
        .move("queued", 1)
        .hold(2, 3)
        .log("PartyAdded", wait=4, **ann)
        .log("PartyAdded", wait=20, **bob)
        .log("PartyRemoved", wait=1, **ann)
        .move("completed", 29)
        .log("PartyRemoved", **bob),
        Task("binned", START)
        .move("queued")
        .log("PlacedInWorkbin", workbin="Drafts", workbin_agent_id="ann"),
        Task("timeless", START).log("Held", event_time=to_utc(0)),
    ]
    lost = {("end-lost", "iWD_Completed"), ("start-lost", "iWD_New")}
    server, mart = create_server_and_mart(tmp_path, tasks)
    server.advance_to(
        NOW,
        lambda event: (
            event["interaction_id"] == "unlogged"
            or (event["interaction_id"], event["queue"]) in lost
        ),
    )
    set_clock(NOW)
    run_all_jobs(mart)
    assert query_rows(
        mart,
        f"""SELECT INTERACTION_ID, STATUS_NAME, CREATED_TS - {START}, TOTAL_WORK_TIME_SEC,
                   TOTAL_HELD_TIME_SEC, ASSIGN_TIME_FROM_CREATED_SEC, COMPLETE_TIME_FROM_CREATED_SEC
            FROM TASK_FACT JOIN STATUS ON STATUS_KEY = CURRENT_STATUS_KEY ORDER BY 1""",
    ) == [
        ("binned", "queued", 0, 0, 0, None, None),
        ("deleted", "canceled", 0, 0, 0, None, None),
        ("end-lost", "completed", 0, 0, 0, None, 20),
        ("start-lost", "queued", 0, 0, 0, None, None),
        ("timeless", "new", 0, 0, 0, None, None),
        ("transfer", "completed", 0, 50, 3, 10, 60),
        ("unlogged", "queued", 0, 0, 0, None, None),
    ]
    types = query_value(
        mart,
        """SELECT STRING_AGG(TASK_EVENT_TYPE_NAME, ' ' ORDER BY EVENT_NUMBER) FROM TASK_EVENT_FACT
           JOIN TASK_EVENT_TYPE USING (TASK_EVENT_TYPE_KEY) WHERE INTERACTION_ID = 'transfer'""",
    )
    assert types == "NEW PRIORITIZE HOLD RESUME ASSIGN ASSIGN UPDATE COMPLETE UPDATE"
    assert query_rows(
        mart,
        """SELECT QUEUE_NAME, QUEUE_TYPE, QUEUE_TARGET_NAME FROM TASK_FACT
           JOIN QUEUE ON QUEUE_KEY = CURRENT_QUEUE_KEY
           JOIN QUEUE_TARGET ON QUEUE_TARGET_KEY = CURRENT_QUEUE_TARGET_KEY
           WHERE QUEUE_TARGET_KEY > 0""",
    ) == [("Drafts", "AgentWorkbin", "ann")]
    anomaly_counts = dict(
        query_rows(mart, "SELECT ANOMALY, SUM(EVENTS) FROM TASK_ANOMALIES GROUP BY 1")
    )
    assert anomaly_counts["an earlier event is missing"] == 4
    assert anomaly_counts["its state or event is unknown"] == 1
    assert query_rows(mart, "SELECT RULE FROM STG_REJECTS") == [("its time is not plausible",)]


def test_prune_is_off_until_enabled_and_spares_live_tasks_and_unloaded_events(tmp_path, set_clock):
    def create_finished_task(name, timestamp):
        return Task(name, timestamp).move("completed", 5).log("ProcessingStopped", wait=5)

    def count_logged_events():
        return dict(
            server.execute("SELECT interaction_id, COUNT(*) FROM rpt_interaction GROUP BY 1")
        )

    tasks = [
        create_finished_task("gone", START),
        Task("live", START).move("completed"),
        create_finished_task("late", NOW),
    ]
    server, mart = create_server_and_mart(tmp_path, tasks)
    server.advance_to(NOW + 1)
    set_clock(NOW)
    run_all_jobs(mart)
    server.advance_to(NOW + 60)
    assert "would delete 4 events" in invoke_cli(
        mart.home, "tasks", "run", "prune", "--dry-run", stdout_only=True
    )
    assert "Prune is off" in run_cli(mart.home, "tasks", "run", "prune", fails=True)
    assert count_logged_events() == {"gone": 3, "live": 2, "late": 3}
    mart.set_option("iwd", "prune-enabled", "true")
    iwd_chain.run_job(mart, "prune")
    assert count_logged_events() == {"live": 2, "late": 2}
    set_clock(NOW + 60)
    run_all_jobs(mart)
    assert count_logged_events() == {"live": 2}
    assert query_value(mart, "SELECT COUNT(*) FROM TASK_EVENT_FACT") == 8


def test_other_names_and_codes_are_options(tmp_path, set_clock):
    server = InteractionServer(
        f"sqlite:///{tmp_path}/server.db", [Task("a", START).hold(5, 7).move("completed")]
    )
    server.advance_to(NOW)
    server.execute("DELETE FROM interactions")
    server.execute("UPDATE rpt_interaction SET event_type = '17' WHERE event_type = 'EventHeld'")
    server.execute("UPDATE rpt_interaction SET queue = 'main.Done' WHERE queue = 'iWD_Completed'")
    server.execute("ALTER TABLE rpt_interaction RENAME COLUMN event_time TO stamp")
    mart = create_mart(tmp_path / "mart")
    add_arguments = mart.home, "tasks", "add-server", "ixn", server.url
    assert "no column for `time`. Set iwd-columns.time" in run_cli(*add_arguments, fails=True)
    assert "Nothing to prune" in invoke_cli(
        mart.home, "tasks", "run", "prune", "--dry-run", stdout_only=True
    )
    mart.set_option("iwd-columns", "time", "STAMP")
    assert "Added source ixn" in invoke_cli(*add_arguments, stdout_only=True)
    set_clock(NOW)
    run_all_jobs(mart)
    figures = "SELECT TOTAL_HELD_TIME_SEC, COMPLETE_TIME_FROM_CREATED_SEC FROM TASK_FACT"
    assert query_rows(mart, figures) == [(0, None)]
    mart.set_option("iwd-events", "hold", "17")
    mart.set_option("iwd-queues", "completed", "Done")
    run_all_jobs(mart)
    assert query_rows(mart, figures) == [(7, 12)]


def test_a_changed_object_gets_a_version_and_custom_attributes_their_columns(tmp_path, set_clock):
    tasks = [Task("early", START).move("queued"), Task("late", NOW + 9).move("queued")]
    server, mart = create_server_and_mart(tmp_path, tasks)
    server.execute(
        "CREATE TABLE iwd_object (kind text, id text, name text, parent text, region text)"
    )
    server.execute("INSERT INTO iwd_object VALUES ('department', 'D1', 'Claims', 'T1_S', 'North')")
    server.advance_to(NOW)
    (mart.home / "iwd.toml").write_text(
        """customTaskAttributeMapping = ",claim_type"
        customTaskDimensionMapping = ["claim_type"]
        customDepartmentAttributeMapping = "region"
        tenant = [{ id = "T1", name = "Acme", config-id = 101 }]
        solution = [{ id = "T1_S", name = "Insurance", parent = "T1" }]"""
    )
    mart.set_option("iwd", "configuration-file", "iwd.toml")
    set_clock(NOW)
    run_all_jobs(mart)
    server.execute("UPDATE iwd_object SET name = 'Losses'")
    server.advance_to(NOW + 60)
    set_clock(NOW + 5)
    run_all_jobs(Mart(mart.home))
    assert query_rows(
        mart,
        """SELECT INTERACTION_ID, TENANT_NAME, DEPARTMENT_NAME, d.VERSION, d.VALID_TO,
                  CUSTOM_ATTRIBUTE2, task_dim.CUSTOM_DIM_ATTRIBUTE1, dept_dim.CUSTOM_DIM_ATTRIBUTE1
           FROM TASK_FACT f JOIN DEPARTMENT d USING (DEPARTMENT_KEY)
           JOIN iwd.TENANT t ON t.TENANT_KEY = d.TENANT_KEY
           JOIN CUSTOM_DIM task_dim ON task_dim.CUSTOM_DIM_KEY = f.CUSTOM_DIM_KEY
           JOIN CUSTOM_DIM dept_dim ON dept_dim.CUSTOM_DIM_KEY = d.CUSTOM_DIM_KEY
           ORDER BY 1""",
    ) == [
        ("early", "Acme", "Claims", 1, to_utc(NOW + 5), "flood", "flood", "North"),
        ("late", "Acme", "Losses", 2, None, "flood", "flood", "North"),
    ]
    assert query_value(mart, "SELECT COUNT(*) FROM ETL_CUSTOM_MAP") == 3
    server.execute("UPDATE iwd_object SET parent = 'nobody'")
    with pytest.raises(MartError, match="the parent of department D1, nobody, is not configured"):
        iwd_chain.run_job(mart, "load-configuration")
