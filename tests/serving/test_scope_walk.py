"""Requests every route, report and table with scoped tokens, and looks for other people's data."""

import html
import re
import zipfile
from functools import cache
from io import BytesIO
from pathlib import Path
from urllib.parse import unquote, urlencode

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from infomart_assets import mart as mart_module
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.forecasting.tables import AS_OF_KEY, QUEUE_FORECAST
from infomart_assets.model.reports.options import FORMATS
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.sql import query_frame
from infomart_assets.serving import web
from infomart_assets.serving.access.grants import read_grants
from infomart_assets.serving.access.scoped_mart import open_scoped_mart
from infomart_assets.serving.reports.registry import REPORTS
from infomart_assets.serving.web.routes import Rule
from resources.transaction import Transaction
from tests.support import scoped_site as site
from tests.support.marts import query_rows

pytestmark = pytest.mark.slow

SIMULATED = r"Simulated|agent0\d+|VQ_|Sales_1|RP_Main"
CALLERS = rf"{site.CALLER_PREFIX}\d\d"
GRANTS = {
    # The arguments, and the pattern of what must not appear.
    "team": (["--group", "Crimson"], f"outsider|Helpdesk|Frontline|{SIMULATED}|{CALLERS}"),
    "queues": (
        ["--group", "Frontline", "--callers"],
        f"outsider|Annika|Moritz|Crimson|{SIMULATED}",
    ),
    "tenant": (
        ["--tenant", "Simulated"],
        f"outsider|pbx|Annika|Moritz|Crimson|Helpdesk|Frontline|{CALLERS}",
    ),
}
GUESSED_NAMES = {
    # Misspelt too, since an error suggests the nearest name.
    "agent": ("OutsiderAgent", "OutsidrAgent"),
    "queue": ("OutsiderQueue", "OutsidrQueue"),
    "group": ("OutsiderTeam", "OutsidrGroup"),
}
DATES = "from=2026-03-02&to=2026-03-03"
NAMELESS_BREAKDOWNS = ("all", "medium", "weekday", "hour")
"""Their labels are the same in every scope, and their totals are on the report's page."""
UNSCOPED_URLS = r"^/alerts|data-health|table=Call_Type_Interval"
STREAM_PATH = "/live/events"
"""Its response never ends, so test_scoped_live.py reads it."""


@pytest.fixture(scope="module")
def mart(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Each request would otherwise connect, and compile its statements again.
        patch.setattr(mart_module, "connect_control", cache(mart_module.connect_control))
        yield site.build_two_tenant_mart(tmp_path_factory.mktemp("scopes") / "mart")


@pytest.fixture(scope="module")
def clients(mart):
    tokens = {
        name: site.add_grant(mart.home, name, *options) for name, (options, _) in GRANTS.items()
    }
    tokens["full"] = site.SHARED_TOKEN
    return {name: site.create_client(mart.home, token) for name, token in tokens.items()}


def open_as(mart, name):
    (scope,) = (grant.scope for grant in read_grants(mart.home) if grant.name == name)
    return open_scoped_mart(mart.home, scope)


def list_report_urls(mart, path):
    for index, (name, report) in enumerate(REPORTS.items()):
        url = path.replace("{name}", name)
        if "{kind}" not in url:
            yield f"{url}?{DATES}"
            continue
        level = f"&level={report.levels[0]}" if report.levels else ""
        for by in list(report.breakdowns)[1:]:
            if by not in NAMELESS_BREAKDOWNS:
                yield f"{url.format(kind='json')}?{DATES}&by={by}"
        yield f"{url.format(kind=list(FORMATS)[index % len(FORMATS)])}?{DATES}{level}"
        for kind in report.get_filter_kinds(mart.options).keys() & GUESSED_NAMES:
            yield f"{url.format(kind='csv')}?{DATES}&{kind}={GUESSED_NAMES[kind][index % 2]}"


def list_explain_urls(mart, path):
    outsider_keys = {
        key_column: [key for (key,) in query_rows(mart, sql)]
        for key_column, sql in {
            "RESOURCE_KEY": "SELECT RESOURCE_KEY FROM RESOURCE_ WHERE RESOURCE_NAME LIKE 'Outs%'",
            "GROUP_KEY": "SELECT GROUP_KEY FROM GROUP_ WHERE GROUP_NAME LIKE 'Outs%'",
        }.items()
    }
    for hierarchy in list_hierarchies(mart.options):
        url = f"{path}?table=AG2_{hierarchy.name}_MONTH&at=2026-03-02&measure="
        yield url + hierarchy.measures[0].name
        if hierarchy.name in ("AGENT_QUEUE", "QUEUE", "AGENT_GRP"):
            yield f"{url}ACCEPTED&format=csv"
            column = next(
                name
                for name in hierarchy.key_names[::-1]
                if name[-9:] != "ATION_KEY" and name.endswith(tuple(outsider_keys))
            )
            keys = outsider_keys["GROUP_KEY" if column == "GROUP_KEY" else "RESOURCE_KEY"]
            yield f"{url}ACCEPTED&{urlencode({column: keys}, doseq=True)}"
    yield f"{path}?table=AG2_QUEUE_DAY&at=2026-03-02&measure=ACCEPTED_THR"
    yield f"{path}?table=Call_Type_Interval&at=2026-03-02&measure=CallsOffered"


def list_trace_urls(mart, path):
    calls = query_rows(
        mart,
        f"""SELECT INTERACTION_ID, MEDIA_SERVER_IXN_GUID, SOURCE_ADDRESS FROM INTERACTION_FACT
            WHERE SOURCE_ADDRESS LIKE '{site.CALLER_PREFIX}%' AND START_TS < {site.TUESDAY}
            UNION ALL SELECT MIN(INTERACTION_ID), NULL, NULL FROM INTERACTION_FACT
            JOIN TENANT USING (TENANT_KEY) WHERE TENANT_NAME = 'Simulated' ORDER BY 2""",
    )
    yield path
    yield from (f"{path}?id={interaction_id}" for interaction_id, _, _ in calls)
    yield from (f"{path}?{urlencode({'id': text})}" for text in calls[3][1:])


def list_urls(mart, routes):
    builders = {"/explain": list_explain_urls, "/trace": list_trace_urls}
    for route in routes:
        if isinstance(route, Route) and "GET" in route.methods and route.path != STREAM_PATH:
            if route.path.startswith("/reports/{name}"):
                yield from list_report_urls(mart, route.path)
            elif route.path in builders:
                yield from builders[route.path](mart, route.path)
            else:
                assert not route.param_convertors, f"List the URLs of {route.path} in this test."
                yield route.path


def read_text(response):
    if not response.content.startswith(b"PK"):
        return html.unescape(response.text)
    with zipfile.ZipFile(BytesIO(response.content)) as workbook:
        names = (name for name in workbook.namelist() if name.startswith("xl/"))
        return "".join(workbook.read(name).decode(errors="replace") for name in names)


def fetch_all(client, urls):
    responses = {url: client.get(url) for url in urls if not url.endswith(".js")}
    return {url: (response.status_code, read_text(response)) for url, response in responses.items()}


def find_leaks(pages, pattern):
    """A page may repeat the values in its URL."""
    leaks = {}
    for url, (_, text) in pages.items():
        for value in re.findall(r"(?:agent|queue|group|id)=([^&]+)", url):
            # Removing an id such as 1 would break up the numbers that `pattern` looks for.
            if re.search(pattern, unquote(value), re.IGNORECASE):
                text = text.replace(unquote(value), "")
        if match := re.search(pattern, text, re.IGNORECASE):
            leaks[url] = text[max(match.start() - 60, 0) : match.end() + 30]
    return leaks


def get_figures(client, report, query, label, metric):
    rows = client.get(f"/reports/{report}.json?{DATES}&{query}").raise_for_status().json()
    return {row[label]: row[metric] for row in rows}


def test_a_scope_has_its_own_figures_as_of_each_fact(clients):
    team, queues = clients["team"], clients["queues"]
    accepted = get_figures(team, "agent-utilization", "", "agent", "accepted")
    assert accepted == {"Annika": 5, "Moritz": 1}
    assert get_figures(team, "agent-utilization", "by=team", "team", "accepted") == {"Crimson": 6}
    assert get_figures(team, "queue-summary", "", "queue", "entered") == {}
    assert get_figures(queues, "queue-summary", "", "queue", "entered") == {"Helpdesk": 7}
    for name, report, filters in (
        ("team", "agent-utilization", "group=Crimson"),
        ("queues", "queue-summary", "queue=Helpdesk"),
        ("queues", "first-contact-resolution", "queue=Helpdesk"),
        ("tenant", "business-results", "tenant=Simulated"),
    ):
        # Quarter-hours are computed from the facts.
        url = f"/reports/{report}.json?{DATES}&level=15min"
        rows = clients[name].get(url).json()
        assert rows and rows == clients["full"].get(f"{url}&{filters}").json()


def test_a_list_leaves_blank_the_outcome_of_a_part_outside_the_scope(mart):
    token = site.add_grant(mart.home, "receiver", "--group", "OutsiderTeam")
    rows = site.create_client(mart.home, token).get(f"/reports/interactions.json?{DATES}").json()
    assert {(row["talk_s"], row["outcome"]) for row in rows} >= {(60, "Answered"), (173, None)}


def test_a_trace_shows_only_the_parts_in_the_scope(mart, clients):
    sql = f"SELECT INTERACTION_ID FROM INTERACTION_FACT WHERE START_TS = {site.MONDAY + 3600}"
    url = f"/trace?by=interaction&id={query_rows(mart, sql)[0][0]}"
    pages = {name: client.get(url).text for name, client in clients.items()}
    lanes = {name: re.findall("<b>(.*?)</b>", page) for name, page in pages.items()}
    assert lanes == {
        "full": ["Helpdesk", "Annika", "OutsiderQueue", "OutsiderAgent"],
        "team": ["(hidden)", "Annika"],
        "queues": ["Helpdesk", "(hidden)"],
        "tenant": [],
    }
    assert f"{site.CALLER_PREFIX}99" in pages["queues"]
    durations = {name: re.findall("Lasted</dt><dd>(.*?)<", page) for name, page in pages.items()}
    assert durations == {"full": ["5:11"], "team": ["2:12"], "queues": ["2:12"], "tenant": []}


def test_a_scope_has_only_the_stored_forecasts_of_its_queues(mart, clients):
    days = mart.lake.take_snapshot().scan(mart.catalog.tables["AG2_QUEUE_DAY"])
    queues = days.select("TENANT_KEY", "RESOURCE_KEY", "GROUP_COMBINATION_KEY").unique()
    forecasts = queues.with_columns(pl.lit(site.MONDAY).alias(AS_OF_KEY), DATE_TIME_KEY=site.MONDAY)
    transaction = Transaction(mart.lake, JOB_NAME="test")
    transaction.append(QUEUE_FORECAST, forecasts.collect())
    transaction.commit()
    sql = "SELECT RESOURCE_NAME FROM QUEUE_FORECAST JOIN RESOURCE_ USING (RESOURCE_KEY)"
    names = {name: query_frame(open_as(mart, name), sql).to_series().to_list() for name in GRANTS}
    assert (names["team"], names["queues"]) == ([], ["Helpdesk"])
    assert names["tenant"] and not {None, "Helpdesk", "OutsiderQueue"} & {*names["tenant"]}


@pytest.mark.parametrize("name", GRANTS)
def test_every_table_is_filtered_alike_in_polars_and_in_sql(mart, clients, name):
    scoped_mart = open_as(mart, name)
    snapshot, readable_names = scoped_mart.lake.take_snapshot(), []
    for table in mart.catalog.tables.values():
        if re.match("DATE_TIME|EVENT_|AG2_.*(?<!_DAY)$", table.name):
            continue
        rows = snapshot.scan(table).collect()
        # A reason's name appears only beside a readable state.
        if table.name != "RESOURCE_STATE_REASON":
            assert not re.search(GRANTS[name][1], rows.write_csv(), re.IGNORECASE), table
        if len(rows) and table.name.startswith(("INTERACTION_", "IXN_", "MEDIATION_", "RESOURCE_")):
            sql_rows = query_frame(scoped_mart, f'SELECT * FROM "{table.name}"')[rows.columns]
            assert_frame_equal(rows, sql_rows, check_row_order=False, check_dtypes=False)
            readable_names.append(table.name)
    assert {"INTERACTION_FACT", "IXN_RESOURCE_STATE_FACT"} <= set(readable_names)
    assert query_frame(scoped_mart, "SELECT * FROM CTL_EXTRACT_HISTORY").is_empty()


def test_a_route_without_a_rule_is_denied(mart, clients):
    client = site.create_client(mart.home, site.SHARED_TOKEN)
    assert all(isinstance(route.rule, Rule) for route in client.app.routes)
    client.app.routes.append(Route("/new", lambda _: PlainTextResponse("content")))
    assert client.get("/new").status_code == 403


def test_pages_open_the_mart_only_through_the_scope():
    modules = Path(web.__file__).parent.glob("*.py")
    assert not [path.name for path in modules if re.search(r"\bMart\(", path.read_text())]


def test_no_route_shows_or_depends_on_anything_outside_the_scope(mart, clients):
    urls = list(list_urls(mart, clients["full"].app.routes))
    figure_urls = [url for url in urls if url.endswith(DATES) or "measure=ACCEPTED" in url]
    earlier_pages = {name: fetch_all(clients[name], figure_urls) for name in ("team", "queues")}
    control_urls = [f"/reports/{name}.json?{DATES}" for name in ("queue-summary", "agent-conduct")]
    control_pages = fetch_all(clients["full"], control_urls)
    assert find_leaks(control_pages, "outsider").keys() == set(control_urls)

    # These calls of other agents and queues, and of a former member, must change no total.
    calls = [
        *site.format_call(site.MONDAY + 1800, "OutsiderQueue", "OutsiderAgent", talk=500),
        *site.format_call(site.MONDAY + 1860, "OutsiderQueue"),
        *site.format_call(site.TUESDAY + 1800, "OutsiderQueue", "Moritz"),
    ]
    site.load_queue_log(mart, calls, "more_calls")
    run_cycle(mart)
    assert not control_pages.items() & fetch_all(clients["full"], control_urls).items()

    for name, (_, pattern) in GRANTS.items():
        # A tenant's rule is the same for every table, so its breakdowns add nothing.
        pages = fetch_all(
            clients[name], (url for url in urls if name != "tenant" or "&by=" not in url)
        )
        assert find_leaks(pages, pattern) == {}, name
        assert find_leaks(pages, "but the table has") == {}, name
        for url, (status, _) in pages.items():
            is_denied = re.search(UNSCOPED_URLS, url)
            assert status == (403 if is_denied else 400 if "Outsid" in url else 200), (name, url)
        for url, earlier_page in earlier_pages.get(name, {}).items():
            assert pages[url] == earlier_page, (name, url)
