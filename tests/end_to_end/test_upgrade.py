"""A format 1 mart with every kind of source is migrated and continues to load."""

from datetime import UTC, date, datetime
from functools import partial

import pytest

from infomart_assets.mart import Mart
from infomart_assets.simulator.centre import Centre
from tests.support.call_tables import generate_calls
from tests.support.cli import invoke_cli
from tests.support.figures import assert_figures_equal, get_figures
from tests.support.interaction_server import InteractionServer, generate_tasks
from tests.support.kafka import Broker
from tests.support.marts import query_rows, query_value
from tests.support.scripted import T0
from tests.support.simulated_idb import create_idb, generate_tables, get_rows_as_of, replace_rows
from tests.support.tasks import TICKETS

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

CENTRE = Centre.from_volume(calls=300, days=1, seed=3, first_day=date(2026, 3, 2))
QUEUE_LOG = (
    f"{T0}|NONE|support|PJSIP/201|ADDMEMBER|\n"
    f"{T0 + 10}|{T0}.1|support|NONE|ENTERQUEUE||4155550101|1\n"
    f"{T0 + 20}|{T0}.1|support|NONE|ABANDON|1|1|10\n"
    f"{T0 + 30}|{T0}.2|support|NONE|ENTERQUEUE||4155550102|1\n"
    f"{T0 + 40}|{T0}.2|support|PJSIP/201|CONNECT|10|{T0}.3|2\n"
)
QUEUE_LOG_END = (
    f"{T0 + 140}|{T0}.2|support|PJSIP/201|COMPLETEAGENT|10|100|1\n"
    f"{T0 + 600}|NONE|support|PJSIP/201|REMOVEMEMBER|\n"
)
CALLS_BY_SOURCE = """SELECT NAME, COUNT(*) FROM INTERACTION_FACT JOIN CTL_DS USING (DATA_SOURCE_KEY)
                     GROUP BY 1"""


def write_file(path, text):
    path.write_text(text)
    return path


def write_call_table(directory, name, id_setting):
    """Returns the arguments of `infomart load`."""
    lines = ["id,start,queue,agent,wait,talk,caller"]
    for call in generate_calls(30, (T0, T0 + 7200), [f"{name} queue"], [f"{name} agent"]):
        start = datetime.fromtimestamp(call.start, UTC).isoformat()
        fields = (call.id, start, call.queue, call.agent, call.wait, call.talk)
        lines.append(",".join(map(str, (*fields, 4155550200 + call.id))))
    columns = "".join(f'{column} = "{column}"\n' for column in lines[0].split(",")[1:])
    mapping = write_file(directory / f"{name}.toml", f"[columns]\n{id_setting}\n{columns}")
    table = write_file(directory / f"{name}.csv", "\n".join(lines) + "\n")
    return table, "--format", "calls", "--mapping", mapping


def write_files(directory, samples):
    """Returns the arguments of one `infomart load` for each file source."""
    bank_lines = (samples / "anonymous-bank/1999-01.txt").read_text().splitlines(keepends=True)
    tickets = "id,time,state,agent,due\n1,2026-03-02 09:00,new,,\n1,2026-03-02 10:00,held,,\n"
    return [
        write_call_table(directory, "with-ids", 'id = "id"'),
        write_call_table(directory, "without-ids", ""),
        write_call_table(directory, "caller-ids", 'id = ["caller", "start"]'),
        (write_file(directory / "bank.txt", "".join(bank_lines[:20])), "--format=anonymous-bank"),
        (*sorted((samples / "amazon-connect").iterdir()), "--format=amazon-connect"),
        (*sorted((samples / "genesys-cloud").glob("*.json")), "--format=genesys-cloud"),
        (
            write_file(directory / "tickets.csv", tickets),
            "--format=tasks",
            f"--mapping={write_file(directory / 'tickets.toml', TICKETS)}",
        ),
    ]


def test_a_format_1_mart_migrates_without_loss_and_continues_to_load(
    format_1_release, samples, tmp_path
):
    tables, _ = generate_tables(CENTRE)
    call_starts = next(r for t, r in tables.items() if t.name == "GIDB_G_CALL")["CREATED_TS"]
    cut_off = int(call_starts.sort()[len(call_starts) // 2]) + 5
    idb = create_idb(tmp_path)
    replace_rows(idb, {t: get_rows_as_of(t, r, cut_off) for t, r in tables.items()})
    server = InteractionServer(f"sqlite:///{tmp_path}/server.db", generate_tasks(20, T0, 7200))
    server.advance_to(T0 + 7200)
    broker = Broker()
    broker.send("chats", {"MEDIA_SERVER_IXN_GUID": "a", "START_TS": T0})
    queue_log = write_file(tmp_path / "queue_log", QUEUE_LOG)
    names = write_file(tmp_path / "names.csv", "id,name\nPJSIP/201,Ann\nsupport,Support\n")
    loads = write_files(tmp_path, samples)

    def build_mart(run):
        run("init", "--time-zone", "UTC")
        run("option", "set", "kafka-a.bootstrap.servers", broker.address)
        run("option", "set", "kafka-a.g:topic:chats", "CHAT_SESSION_FACT")
        run("source", "add", "site", f"sqlite:///{idb}")
        run("tasks", "add-server", "server", server.url)
        run("source", "watch", "pbx", queue_log, "--format", "asterisk", "--names", names)
        for arguments in loads:
            run("load", *arguments)

    home = tmp_path / "mart"
    build_mart(partial(format_1_release.run_command, home))
    released_mart = Mart(home, migrating=True)
    assert query_value(
        released_mart, "SELECT COUNT(*) FROM GIDB_G_CALL WHERE TERMINATED_TS IS NULL"
    )
    released_figures = get_figures(released_mart)
    released_calls = dict(query_rows(released_mart, CALLS_BY_SOURCE))
    assert len(released_calls) == 8
    ids_query = "SELECT INTERACTION_ID, DATA_SOURCE_KEY, START_TS FROM INTERACTION_FACT"
    released_ids = set(query_rows(released_mart, ids_query))

    invoke_cli(home, "backup", tmp_path / "backup")
    invoke_cli(home, "migrate")
    assert_figures_equal(get_figures(Mart(home)), released_figures)
    for arguments in loads:
        invoke_cli(home, "load", *arguments)
    assert dict(query_rows(Mart(home), CALLS_BY_SOURCE)) == released_calls
    assert_figures_equal(get_figures(Mart(home)), released_figures)

    replace_rows(idb, tables)
    server.advance_to(T0 + 30 * 86400)
    broker.send("chats", {"MEDIA_SERVER_IXN_GUID": "b", "START_TS": T0})
    queue_log.write_text(QUEUE_LOG + QUEUE_LOG_END)
    invoke_cli(home, "run")
    invoke_cli(home, "doctor")
    assert released_ids < set(query_rows(Mart(home), ids_query))
    build_mart(partial(invoke_cli, tmp_path / "clean"))
    assert_figures_equal(get_figures(Mart(home)), get_figures(Mart(tmp_path / "clean")))
