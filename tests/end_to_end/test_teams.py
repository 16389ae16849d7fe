"""Teams, queue groups and joined identities of file sources, from the files to the reports."""

import json

import pytest

from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.transform.job import configuration_stage
from tests.support.cli import invoke_cli
from tests.support.cloud_records import build_agent_event, build_contact
from tests.support.files import load_content
from tests.support.marts import query_rows
from tests.support.reports import get_report_rows

pytestmark = pytest.mark.slow
MONDAY = 1_772_442_000
"""2026-03-02 09:00 UTC."""
TEAMS = """agent,team,from,to,name
1,Sales,,2026-03-02,Ann
1,Support,2026-03-03,,Ann
2,Sales,,,Bob
33,Support,,,Cy
"""


def format_call(day, agent, queue="1"):
    start = MONDAY + day * 86_400 + int(agent[-1]) * 600
    return (
        f"{start}|{start}.1|{queue}|NONE|ENTERQUEUE||555|1\n"
        f"{start + 5}|{start}.1|{queue}|{agent}|CONNECT|5|{start}.2|0\n"
        f"{start + 65}|{start}.1|{queue}|{agent}|COMPLETECALLER|5|60|1\n"
    )


def load_directory(home, text, name="teams.csv", **options):
    (path := home.parent / name).write_text(text)
    return invoke_cli(home, "directory", "load", path, **options)


def count_accepted(mart, label, query="", report="agent-utilization"):
    rows = get_report_rows(mart, report, f"by={label}&{query}")
    return dict(rows[label, "accepted"].group_by(label).sum().rows())


def test_an_export_becomes_a_report_by_team_and_follows_corrections(tmp_path):
    home, log = tmp_path / "mart", tmp_path / "queue_log"
    log.write_text("".join(format_call(day, agent) for day in (0, 1, 2) for agent in "123"))
    invoke_cli(home, "init", "--time-zone", "Europe/Paris")
    invoke_cli(home, "load", log)
    output = load_directory(home, TEAMS)
    report = invoke_cli(
        home, "report", "agent-utilization", "--by", "team", "--format", "json", stdout_only=True
    )
    assert {row["team"]: row["accepted"] for row in json.loads(report)} == {
        "(none)": 3,
        "Sales": 4,
        "Support": 2,
    }
    assert "teams.csv, line 5: the agent '33' is unknown" in output
    assert "Did you mean 3?" in output
    mart = Mart(home)
    assert count_accepted(mart, "agent", "group=Sales") == {"Ann": 1, "Bob": 3}

    commit_sql = "SELECT MAX(UPDATE_AUDIT_KEY) FROM INTERACTION_RESOURCE_FACT"
    last_commit = query_rows(mart, commit_sql)
    load_directory(home, TEAMS)
    assert "Nothing was loaded" in load_directory(home, f"{TEAMS}2,Other,,,\n", fails=True)
    assert query_rows(mart, commit_sql) == last_commit

    # The queue has the id of an agent, and a name of its own.
    load_directory(home, "queue,group,name\n1,Retail,Shop\n", "queues.csv")
    assert count_accepted(mart, "queue", "group=Retail", "queue-summary") == {"Shop": 9}
    load_content(mart, format_call(3, "33"), "asterisk", "other_log", source="other")
    run_cycle(mart)
    assert count_accepted(mart, "agent", "group=Support") == {"Ann": 2, "Cy": 1}
    assert count_accepted(mart, "group", report="queue-summary") == {"Retail": 10}

    load_directory(home, "agent,team,name\n1,Sales,Ann\n3,Sales,Ann\n")
    assert count_accepted(mart, "agent") == {"2": 3, "33": 1, "Ann": 6}
    group_sql = """SELECT GROUP_NAME, SUM(ACCEPTED)::INT FROM AG2_AGENT_GRP_YEAR
                   JOIN GROUP_ USING (GROUP_KEY) WHERE GROUP_KEY > 0 GROUP BY 1"""
    assert query_rows(mart, group_sql) == [("Sales", 6)]
    load_directory(home, "agent,team\n")
    assert count_accepted(mart, "team") == {"(none)": 10}


def test_connect_hierarchy_groups_are_teams(mart, monkeypatch):
    def format_contact(second, agent, *groups, **fields):
        contact = build_contact(f"{agent}{second}", "Q", second, second + 5, agent, 30, **fields)
        levels = {f"Level{level}": {"GroupName": name} for level, name in enumerate(groups, 1)}
        contact["Agent"]["HierarchyGroups"] = levels or None
        return json.dumps(contact) + "\n"

    event = build_agent_event(1000, "Available", kind="LOGIN")
    event["CurrentAgentSnapshot"]["Configuration"]["AgentHierarchyGroups"] = {
        "Level1": {"Name": "Paris"}
    }
    later_records = [
        json.dumps(event) + "\n",
        json.dumps(build_agent_event(1600, "Offline", kind="LOGOUT")) + "\n",
        format_contact(2000, "ann", "Paris", "Blue"),
        format_contact(2000, "bob", "Leeds", "Blue", Channel="CHAT"),
        format_contact(3000, "bob"),
    ]
    load_content(mart, "".join(later_records), "amazon-connect", "later.json")
    load_content(mart, format_contact(0, "ann", "Leeds", "Red"), "amazon-connect", "earlier.json")
    run_cycle(mart)
    assert count_accepted(mart, "team") == {
        "(none)": 1,
        "Leeds": 2,
        "Leeds / Blue": 1,
        "Paris": 1,
        "Paris / Blue": 1,
        "Red": 1,
    }
    states = get_report_rows(mart, "agent-states", "by=team")
    assert states["team", "logged_in_s"].rows() == [("Paris", 600)]

    rebuild_starts = []
    with monkeypatch.context() as patch:
        patch.setattr(
            configuration_stage,
            "_enqueue_group_changes",
            lambda _, start: rebuild_starts.append(start),
        )
        load_content(mart, format_contact(4000, "cy", "Paris"), "amazon-connect", "new.json")
        run_cycle(mart)
    assert rebuild_starts == [None], "a new agent must not rebuild the history"

    load_directory(mart.home, "agent,team\nann,Sales\n")
    assert count_accepted(mart, "team", "agent=ann") == {"Sales": 2}
    load_directory(mart.home, "queue,group\nQ,All\n", "queues.csv")
    assert count_accepted(mart, "group", report="queue-summary") == {"All": 5}


def test_calls_under_an_interface_belong_to_the_agent_who_logged_in_on_it(mart):
    def format_login(day, agent):
        start = MONDAY + day * 86_400
        return (
            f"{start}|{start}.9|1|SIP/1|ADDMEMBER|\n{start}|{start}.9|NONE|{agent}|AGENTLOGIN|x\n"
        )

    load_content(mart, "".join(format_call(day, "SIP/1") for day in (0, 1, 2)), "asterisk", "calls")
    load_content(
        mart, format_login(1, "Agent/7") + format_login(2, "Agent/8"), "asterisk", "logins"
    )
    run_cycle(mart)
    assert count_accepted(mart, "agent") == {"SIP/1": 1, "Agent/7": 1, "Agent/8": 1}
    invoke_cli(mart.home, "source", "remove", "asterisk", "--file", "logins")
    assert count_accepted(mart, "agent") == {"SIP/1": 3}
