"""The reports with a row for each interaction, transfer, login, state or task."""

from datetime import UTC, date, datetime
from urllib.parse import urlsplit

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.reports.lists import fact_list
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from tests.support.files import load_content
from tests.support.marts import build_mart, create_mart, query_rows, query_value
from tests.support.reports import get_report_rows, run_report
from tests.support.tasks import load_tickets

pytestmark = pytest.mark.slow
DAYS = "from=2026-03-01&to=2026-03-05"
CALL_TABLE = """id,start,caller,dialled,direction,queue,agent,outcome,wait,talk
1,2026-03-02 09:00:00,+49 30 1111111,,in,Sales,,no,40,0
2,2026-03-02 09:10:00,030 1111111,,in,Sales,,no,20,0
3,2026-03-03 10:00:00,0301111111,,in,Help,Ann,yes,5,60
4,2026-03-02 11:00:00,0302222222,,in,Sales,,no,30,0
5,2026-03-02 11:30:00,,+49302222222,out,,Bob,yes,5,60
6,2026-03-02 12:00:00,0302222222,,in,Sales,Ann,yes,5,60
7,2026-03-02 13:00:00,0303333333,,in,Sales,,no,30,0
8,2026-03-02 13:30:00,,0303333333,out,,Bob,no,25,0
9,2026-03-02 14:00:00,anonymous,,in,Sales,,no,30,0
10,2026-03-02 14:30:00,anonymous,,in,Sales,Ann,yes,5,60
11,2026-03-02 08:00:00,0304444444,,in,Sales,Ann,yes,5,60
12,2026-03-02 15:00:00,0304444444,,in,Sales,,no,30,0
13,2026-03-10 15:00:00,0304444444,,in,Sales,Ann,yes,5,60
14,2026-03-04 09:00:00,0305555555,,in,Sales,,no,30,0
"""


@pytest.fixture(scope="module")
def centre(tmp_path_factory):
    directory = tmp_path_factory.mktemp("centre")
    write_idb(f"sqlite:///{directory}/idb", Centre.from_volume(600, 2, 1, date(2026, 3, 2)))
    return build_mart(directory / "mart", directory / "idb")


def test_an_abandoned_call_shows_what_followed(tmp_path):
    mart = create_mart(tmp_path / "mart", "Europe/Berlin")
    fields = "".join(f'{name} = "{name}"\n' for name in CALL_TABLE.split()[0].split(","))
    (mapping := tmp_path / "calls.toml").write_text(
        f'[columns]\n{fields}[outcomes]\nanswered = ["yes"]\nabandoned = ["no"]\n'
    )
    load_content(mart, CALL_TABLE, "calls", mapping_path=mapping)
    run_cycle(mart)
    rows = get_report_rows(mart, "abandoned-calls", f"{DAYS}&queue=Sales").with_columns(
        pl.col(pl.Datetime).dt.strftime("%d %H:%M")
    )
    assert rows[
        "started_at", "wait_s", "follow_up", "got_through_at", "called_back_at", "follow_up_s"
    ].rows() == [
        ("02 09:00", 40, "Got through", "03 10:00", None, 25 * 3600 - 40),
        ("02 09:10", 20, "Got through", "03 10:00", None, 25 * 3600 - 620),
        ("02 11:00", 30, "Called back", "02 12:00", "02 11:30", 1770),
        ("02 13:00", 30, "Callback unanswered", None, None, None),
        ("02 14:00", 30, None, None, None, None),
        ("02 15:00", 30, "None", None, None, None),
        ("04 09:00", 30, "None yet", None, None, None),
    ]
    answered = get_report_rows(mart, "interactions", f"{DAYS}&agent=Ann&queue=Help")
    assert answered["started_at", "caller", "outcome", "wait_s", "talk_s", "hold_s"].rows() == [
        (datetime.fromisoformat("2026-03-03 10:00"), "0301111111", "Answered", 5, 60, None)
    ]


@pytest.mark.parametrize(
    ("name", "query", "sql"),
    [
        ("interactions", "", "SELECT COUNT(*) FROM INTERACTION_FACT"),
        (
            "interactions",
            "queue=Billing_1",
            """SELECT COUNT(DISTINCT INTERACTION_ID) FROM MEDIATION_SEGMENT_FACT
               JOIN RESOURCE_ USING (RESOURCE_KEY) WHERE RESOURCE_NAME = 'Billing_1'""",
        ),
        (
            "abandoned-calls",
            "queue=Billing_1",
            """SELECT SUM(ABANDONED + ABANDONED_INVITE) FROM AG2_QUEUE_YEAR
               JOIN RESOURCE_ USING (RESOURCE_KEY) WHERE RESOURCE_NAME = 'Billing_1'""",
        ),
        ("transfers", "", "SELECT SUM(TRANSFER_INIT_AGENT) FROM AG2_AGENT_YEAR"),
        (
            "transfers",
            "queue=Claims_1&group=Team 1",
            """SELECT SUM(TRANSFER_INIT_AGENT) FROM AG2_AGENT_QUEUE_YEAR
               JOIN RESOURCE_ ON RESOURCE_KEY = QUEUE_RESOURCE_KEY
               JOIN RESOURCE_GROUP_COMBINATION
                   ON GROUP_COMBINATION_KEY = AGENT_GROUP_COMBINATION_KEY
               JOIN GROUP_ USING (GROUP_KEY)
               WHERE RESOURCE_NAME = 'Claims_1' AND GROUP_NAME = 'Team 1'""",
        ),
        ("logins", "", "SELECT COUNT(*) FROM SM_RES_SESSION_FACT"),
        ("logins", "by=state", "SELECT COUNT(*) FROM SM_RES_STATE_FACT"),
    ],
)
def test_a_list_has_each_fact_once_in_chunks_of_any_size(centre, monkeypatch, name, query, sql):
    rows = get_report_rows(centre, name, f"{DAYS}&{query}")
    assert len(rows) == query_value(centre, sql) > 0
    monkeypatch.setattr(fact_list, "CHUNK_ROWS", 300)
    assert_frame_equal(get_report_rows(centre, name, f"{DAYS}&{query}"), rows)


def test_a_transfer_has_its_destination_and_path(centre):
    transfers = get_report_rows(centre, "transfers", f"{DAYS}&medium=Voice")
    assert transfers["outcome"].null_count() == 0
    between_queues = transfers.drop_nulls(["from_queue", "to_queue"])
    assert 0 < len(between_queues) < len(transfers)
    for from_queue, to_queue, path in between_queues["from_queue", "to_queue", "path"].rows():
        assert from_queue in path and path.endswith(f" → {to_queue}")
    paths = get_report_rows(centre, "transfers", f"{DAYS}&medium=Voice&by=path")
    assert set(paths["from_queue", "to_queue", "transfers"].rows()) == set(
        transfers.fill_null("(none)").group_by("from_queue", "to_queue").len().rows()
    )


def test_a_login_that_passes_midnight_is_listed_on_both_days(centre):
    logins = get_report_rows(centre, "logins", "from=2026-03-03&to=2026-03-03")
    midnight = int(datetime(2026, 3, 3, tzinfo=UTC).timestamp())
    assert logins["started_at"].min().date() == date(2026, 3, 2)
    assert len(logins) == query_value(
        centre,
        f"""SELECT COUNT(*) FROM SM_RES_SESSION_FACT
            WHERE START_TS < {midnight} + 86400 AND END_TS > {midnight}""",
    )


def test_staffed_agents_are_the_available_time_of_the_queues_agents(centre):
    rows = get_report_rows(centre, "missed-intervals", f"{DAYS}&queue=Billing_1&level=hour")
    expected = query_rows(
        centre,
        """WITH members AS (
               SELECT DISTINCT irf.RESOURCE_KEY, irf.START_TS // 86400 AS day_number
               FROM INTERACTION_RESOURCE_FACT irf
               JOIN RESOURCE_ queue ON queue.RESOURCE_KEY = irf.MEDIATION_RESOURCE_KEY
               WHERE queue.RESOURCE_NAME = 'Billing_1')
           SELECT strftime(make_timestamp(hour_start * 1000000), '%Y-%m-%d %H:%M'),
               SUM(LEAST(END_TS, hour_start + 3600) - GREATEST(START_TS, hour_start)) / 3600
           FROM SM_RES_STATE_FACT JOIN RESOURCE_STATE USING (RESOURCE_STATE_KEY)
           JOIN members USING (RESOURCE_KEY),
           unnest(range(day_number * 86400, (day_number + 1) * 86400, 3600)) hours(hour_start)
           WHERE STATE_NAME <> 'NotReady' AND MEDIA_TYPE_KEY = 1
               AND START_TS < hour_start + 3600 AND END_TS > hour_start
           GROUP BY 1""",
    )
    assert len(rows) > 5
    assert rows["staffed_agents"].to_list() == pytest.approx(
        [dict(expected)[period] for period in rows["period"]], abs=0.0051
    )


def test_each_count_of_the_backlog_links_to_that_many_tasks(mart):
    load_tickets(
        mart,
        "old,2024-01-01 10:00:00,new,,2024-01-05 00:00:00",
        "week,2024-02-27 00:00:00,new,,2024-03-05 00:00:00",
        "day,2024-03-04 00:00:00,new,,2024-03-09 00:00:00",
        "day,2024-03-04 09:00:00,assigned,Ann,2024-03-09 00:00:00",
        "midnight,2024-03-02 10:00:00,new",
        "midnight,2024-03-05 00:00:00,completed",
        "closed,2024-03-03 10:00:00,new",
        "closed,2024-03-04 10:00:00,completed",
        "later,2024-03-08 10:00:00,new",
    )
    tasks = get_report_rows(mart, "open-tasks", "from=2024-03-04&to=2024-03-04")
    assert tasks["task_id", "agent", "age_days", "is_overdue"].rows() == [
        ("old", None, 63.58, True),
        ("week", None, 7, False),
        ("midnight", None, 2.58, None),
        ("day", "Ann", 1, False),
    ]
    backlog = run_report(mart, "task-backlog", "from=2024-03-04&to=2024-03-08&level=day")
    for row in pl.concat(backlog.iter_parts()).to_dicts():
        for name in ("pending", "overdue", "aged_0d", "aged_1d", "aged_7d", "aged_28d"):
            link = backlog.build_link(row, name)
            task_count = (
                len(get_report_rows(mart, "open-tasks", urlsplit(link).query)) if link else 0
            )
            assert task_count == row[name], (row["period"], name)
