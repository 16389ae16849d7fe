"""A mart with two tenants, in which every name that no test's scope includes has `outsider`."""

from datetime import date

from starlette.testclient import TestClient

from infomart_assets.extract.directory.loading import load_directory
from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.realtime.hub import Hub
from infomart_assets.serving.web import live_pages
from infomart_assets.serving.web.app import create_app
from infomart_assets.simulator.centre import Centre
from tests.support.cli import invoke_cli
from tests.support.files import load_content
from tests.support.marts import create_mart
from tests.support.simulated_idb import create_idb, generate_tables, replace_rows
from tests.support.tasks import load_tickets

MONDAY = 1_772_442_000
"""2026-03-02 09:00 UTC."""
TUESDAY = MONDAY + 86_400
CALLER_PREFIX = "41555501"
SHARED_TOKEN = "a-token-for-tests-only"
TEAMS = """agent,team,from,to
Annika,Crimson,,
Moritz,Crimson,,2026-03-02
Moritz,OutsiderTeam,2026-03-03,
OutsiderAgent,OutsiderTeam,,
"""
QUEUE_GROUPS = (
    "queue,group\nHelpdesk,Frontline\nHelpdesk,OutsiderRegion\nOutsiderQueue,OutsiderGroup\n"
)


def format_call(start, queue, agent=None, talk=60):
    """Without `agent`, the caller abandons."""
    prefix = f"|{start}.1|{queue}|"
    lines = [f"{start}{prefix}NONE|ENTERQUEUE||{CALLER_PREFIX}{start // 60 % 100:02}|1"]
    if agent:
        lines.append(f"{start + 7}{prefix}{agent}|CONNECT|7|{start}.2|2")
        lines.append(f"{start + 7 + talk}{prefix}{agent}|COMPLETECALLER|7|{talk}|1")
    else:
        lines.append(f"{start + 40}{prefix}NONE|ABANDON|1|1|40")
    return lines


def format_shift(start, agent, queue, reason):
    return [
        f"{start - 600}|MANAGER|{queue}|{agent}|ADDMEMBER|",
        f"{start + 7200}|NONE|{queue}|{agent}|PAUSE|{reason}",
        f"{start + 7500}|NONE|{queue}|{agent}|UNPAUSE|",
        f"{start + 9000}|MANAGER|{queue}|{agent}|REMOVEMEMBER|",
    ]


def format_transfer(start):
    """Annika answers in Helpdesk, and transfers through OutsiderQueue to OutsiderAgent."""
    return [
        f"{start}|{start}.1|Helpdesk|NONE|ENTERQUEUE||{CALLER_PREFIX}99|1",
        f"{start + 12}|{start}.1|Helpdesk|Annika|CONNECT|12|x|2",
        f"{start + 131}|{start}.5|OutsiderQueue|NONE|ENTERQUEUE||1|1",
        f"{start + 132}|{start}.5|Helpdesk|Annika|ATTENDEDTRANSFER|LINK|one|two|12|120|1",
        f"{start + 138}|{start}.1|OutsiderQueue|OutsiderAgent|CONNECT|7|x|3",
        f"{start + 311}|{start}.1|OutsiderQueue|OutsiderAgent|COMPLETECALLER|7|173|1",
    ]


def load_queue_log(mart, lines, name="queue_log"):
    ordered = sorted(lines, key=lambda line: int(line.partition("|")[0]))
    load_content(mart, "\n".join(ordered) + "\n", "asterisk", name, source="pbx")


def build_team_mart(home):
    """Crimson accepts 6 calls: Annika 5, and Moritz 1 before he leaves it. Helpdesk has 7."""
    options = {
        "agg-gim-thld-QUEUE-IXN.queue:OutsiderQueue": "5,25,25,5,25,25",
        "targets-OutsiderQueue.service-level": 95,
        "opening-hours-OutsiderRegion.hours": "Mon-Fri 08:00-18:00",
    }
    mart = create_mart(home, options=options)
    lines = format_transfer(MONDAY + 3600)
    for start in (MONDAY, TUESDAY):
        lines += format_shift(start, "Annika", "Helpdesk", "Lunch")
        lines += format_shift(start, "OutsiderAgent", "OutsiderQueue", "OutsiderReason")
        lines += format_call(start, "Helpdesk", "Annika")
        lines += format_call(start + 300, "OutsiderQueue", "Annika")
        lines += format_call(start + 600, "Helpdesk", "Moritz")
        lines += format_call(start + 900, "OutsiderQueue", "OutsiderAgent")
        lines += format_call(start + 1200, "Helpdesk")
        lines += format_call(start + 1500, "OutsiderQueue")
    load_queue_log(mart, lines)
    for name, text in (("teams.csv", TEAMS), ("groups.csv", QUEUE_GROUPS)):
        (path := home.parent / name).write_text(text)
        load_directory(mart, path, "utf-8", None)
    return mart


def build_two_tenant_mart(home):
    """Adds tickets, and the tenant Simulated."""
    mart = build_team_mart(home)
    tables, _ = generate_tables(Centre.from_volume(150, 1, first_day=date(2026, 3, 2)))
    add_idb(mart, "outsider-idb", f"sqlite:///{replace_rows(create_idb(home.parent), tables)}")
    load_tickets(mart, "Outsider1,2026-03-02 09:00,assigned,OutsiderClerk")
    run_cycle(mart)
    return mart


def add_grant(home, *arguments):
    """Returns the token."""
    return invoke_cli(home, "access", "add", *arguments).splitlines()[-1]


def create_client(home, token=None, hub=None, shared_token=SHARED_TOKEN, **options):
    app = create_app(home, shared_token, live_pages.build_routes(hub or Hub()))
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return TestClient(app, "http://localhost", headers=headers, **options)
