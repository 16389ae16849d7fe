"""The task backlog report, compared with the input tickets."""

import random
from datetime import UTC, datetime

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from tests.support.files import load_content
from tests.support.reports import get_report_rows, run_report

DAY, NEW_YEAR = 86_400, 1_704_067_200
MAPPING = """
[columns]
id = "id"
time = "time"
state = "state"
department = "team"
queue = "team"
[states]
queued = ["open"]
completed = ["closed"]
"""


def test_the_backlog_and_its_ages_carry_over_from_before_the_range(mart):
    rng, tickets, lines = random.Random(1), [], ["id,time,state,team"]
    for number in range(300):
        opened = NEW_YEAR + rng.randrange(100 * DAY)
        closed, team = opened + rng.randrange(1, 60 * DAY), rng.choice("AB")
        tickets.append((opened, closed, team))
        for timestamp, state in ((opened, "open"), (closed, "closed")):
            lines.append(
                f"{number},{datetime.fromtimestamp(timestamp, UTC).isoformat()},{state},{team}"
            )
    (mapping := mart.home.parent / "desk.toml").write_text(MAPPING)
    load_content(mart, "\n".join(lines) + "\n", "tasks", mapping_path=mapping)
    run_cycle(mart)

    def compute_expected(start, end, team):
        team_tickets = [ticket for ticket in tickets if ticket[2] == team]
        ages = [end - opened for opened, closed, _ in team_tickets if opened < end <= closed]
        flows = (sum(start <= ticket[edge] < end for ticket in team_tickets) for edge in (0, 1))
        return (
            *flows,
            len(ages),
            sum(age < DAY for age in ages),
            sum(age >= 28 * DAY for age in ages),
        )

    columns = ("new", "completed", "pending", "aged_0d", "aged_28d")
    first, days = NEW_YEAR + 69 * DAY, "from=2024-03-10&to=2024-04-08"
    starts = range(first, first + 30 * DAY, DAY)
    daily = [compute_expected(start, start + DAY, team) for start in starts for team in "AB"]
    assert get_report_rows(mart, "task-backlog", f"{days}&level=day")[columns].rows() == daily
    totals = [compute_expected(first, first + 30 * DAY, team) for team in "AB"]
    assert get_report_rows(mart, "task-backlog", days)[columns].rows() == totals
    assert get_report_rows(mart, "task-backlog", f"{days}&queue=B")[columns].rows() == [
        (*totals[1][:3], None, None)
    ]
    assert get_report_rows(mart, "task-backlog", days)["overdue"].to_list() == [None, None]
    overview = run_report(mart, "task-backlog", days).build_overview()
    assert overview.total["pending"] == overview.plots[0].rows["pending"][-1]
    assert overview.total["pending"] == totals[0][2] + totals[1][2]
