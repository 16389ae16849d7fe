"""The command line, as scripts call it."""

import csv
import io
import json
import os
import subprocess
import sys

import duckdb
import openpyxl
import polars as pl
import pytest

from infomart_assets.mart import Mart
from infomart_assets.serving.output import write_result
from tests.support.cli import run_cli
from tests.support.marts import assert_figures, edit_idb
from tests.support.postgres import PASSWORD, find_free_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cli")
    home, idb = directory / "a [mart] *", f"sqlite:///{directory}/idb.db"
    run_cli(
        home, "simulate", idb, "--calls", 3000, "--days", 3, "--truth", directory / "truth.json"
    )
    run_cli(home, "init", "--time-zone", "America/New_York")
    run_cli(home, "source", "add", "simulated", idb)
    run_cli(home, "run")
    return home


def get_mart_state(home):
    return Mart(home).lake.take_snapshot().commit_number, (home / "infomart.toml").read_text()


def test_a_simulated_centre_gives_its_true_totals(home):
    truth = json.loads((home.parent / "truth.json").read_text())
    assert truth["interactions"] == 3000
    assert_figures(Mart(home), truth)
    status = json.loads(run_cli(home, "status", "--json"))
    assert (status["interactions"], status["pending"], status["rejects"]) == (3000, [], 0)


def test_every_format_gives_the_same_rows_and_text_stays_text(home, tmp_path):
    query = """SELECT COUNT(*) AS n, SUM(MEDIA_TYPE_KEY * 0 + 2) AS total, '=1+cmd()' AS name,
               '+1555' AS phone FROM interaction_fact"""
    row = {"n": 3000, "total": 6000, "name": "=1+cmd()", "phone": "+1555"}
    assert json.loads(run_cli(home, "sql", query, "--format", "json")) == [row]
    assert run_cli(home, "sql", query).splitlines()[2].split() == list(map(str, row.values()))
    as_csv = csv.reader(io.StringIO(run_cli(home, "sql", "-", "--format", "csv", input=query)))
    assert list(as_csv) == [list(row), ["3000", "6000", "'=1+cmd()", "+1555"]]
    for kind in ("parquet", "xlsx"):
        run_cli(home, "sql", query, "--output", tmp_path / f"out.{kind}")
    assert pl.read_parquet(tmp_path / "out.parquet").to_dicts() == [row]
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in cells] == list(
        zip(row.values(), "nnss", strict=True)
    )


def test_a_connection_id_keeps_every_digit_and_duplicate_column_names_get_a_suffix(tmp_path):
    number = 12345678901234567891
    rows = duckdb.sql(f"SELECT {number}::NUMERIC(20) AS id, 1.5 AS a, 2 AS A, 3 AS a_1")
    for kind in ("json", "xlsx"):
        write_result(rows, kind, tmp_path / f"out.{kind}")
    expected = {"id": number, "a": 1.5, "A_1": 2, "a_1_1": 3}
    assert json.loads((tmp_path / "out.json").read_text()) == [expected]
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert dict(zip(*sheet.values, strict=True)) == expected | {"id": str(number)}


def test_output_goes_through_a_link_or_a_pipe_and_replaces_neither(tmp_path):
    link, pipe = tmp_path / "link", tmp_path / "pipe"
    link.symlink_to("file")
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        for path in (link, pipe):
            write_result(duckdb.sql("SELECT 1 AS a"), "csv", path)
        assert reader.read() == (tmp_path / "file").read_text() == "a\n1\n"


def test_an_empty_result_keeps_its_columns_and_every_name_can_be_listed(home):
    assert run_cli(home, "sql", "SELECT 1 a, 2 a WHERE false", "--format", "csv") == "a,a_1\n"
    output = run_cli(home, "sql", "SHOW TABLES").split()
    assert {"AGT_QUEUE_YEAR", "GIDB_G_PARTY_MM", "ADMIN_EXTRACT_HISTORY"} <= set(output)


def test_options_are_checked_stored_and_listed(home):
    run_cli(home, "option", "set", "gim-etl.max-call-duration", "7200")
    run_cli(
        home,
        "option",
        "set",
        "alerts.webhook-url",
        f"http://127.0.0.1:{find_free_port()}/{PASSWORD}",
    )
    output = run_cli(home, "option", "list")
    run_cli(home, "option", "set", "alerts.webhook-url", "")
    assert "gim-etl.max-call-duration = 7200\n" in output
    assert PASSWORD not in output


ERROR_MESSAGES = {
    "init --time-zone UTC": "already a mart",
    "option set gim-etl.max-call-durration 5": "Did you mean gim-etl.max-call-duration?",
    "option set gim-etl.max-call-duration -5": "expected a whole number",
    "option set date-time.date-time-tz UTC": "cannot change",
    "source add x nonsense": "not a database URL",
    "source add x sqlite:///{directory}/absent.db": "there is no file",
    "source add x sqlite:///{directory}/truth.json": "file is not a database",
    "source add x sqlite:///{directory}/other.db": "is not an IDB",
    "source add x sqlite:///{directory}/idb.db": "already the source simulated",
    f"source add x postgresql://me:{PASSWORD}@127.0.0.1:{{port}}/idb": "Connection refused",
    "source add x nosuchdb://127.0.0.1/idb": "driver is not installed",
    "sql SELEC": "syntax error",
    "sql FROM\tAG2_QUEUE_DAI": "Did you mean AG2_QUEUE_DAY?",
    "sql DELETE\tFROM\tRESOURCE_": "read-only",
    "sql COPY\tRESOURCE_\tTO\t'{directory}/copied.csv'": "read-only",
    "sql SELECT\tCAST(RESOURCE_NAME\tAS\tINT)\tFROM\tRESOURCE_ --format csv": "Could not convert",
    "simulate sqlite:///{directory}/idb.db --calls 5 --days 1": "Simulate into an empty database",
    "simulate sqlite:///{directory}/new.db --calls 5 --days 2 --start 9999-12-31": "1990 to 2036",
    "simulate sqlite:///{directory}/new.db --calls 100000000000 --days 2": "calls a day",
    "load {directory}/truth.json --format anonymous-bank": "not in this format",
    "demo": "holds other data",
}


@pytest.mark.parametrize("line", ERROR_MESSAGES)
def test_a_mistake_gets_one_message_and_changes_nothing(home, line):
    edit_idb(home.parent / "other.db", "CREATE TABLE IF NOT EXISTS shopping (item)")
    before, files = get_mart_state(home), set(home.parent.iterdir())
    arguments = [
        argument.format(directory=home.parent, port=find_free_port())
        for argument in line.split(" ")
    ]
    message = run_cli(home, *arguments, fails=True)
    assert ERROR_MESSAGES[line] in message
    assert PASSWORD not in message
    assert (get_mart_state(home), set(home.parent.iterdir())) == (before, files)


def test_without_a_mart_or_with_a_wrong_zone_nothing_is_created(tmp_path):
    home = tmp_path / "mart"
    assert "Europe/Paris?" in run_cli(home, "init", "--time-zone", "Europe/Pariss", fails=True)
    unreachable = f"postgresql://127.0.0.1:{find_free_port()}/mart"
    assert "refused" in run_cli(
        home, "init", "--time-zone", "UTC", "--database", unreachable, fails=True
    )
    assert "infomart init" in run_cli(home, "status", fails=True)
    assert not home.exists()


def test_a_lake_that_was_left_in_the_home_is_not_taken_over(tmp_path):
    (tmp_path / "lake/TENANT").mkdir(parents=True)
    (tmp_path / "lake/TENANT/old.parquet").touch()
    assert "lake is not empty" in run_cli(tmp_path, "init", "--time-zone", "UTC", fails=True)
    assert [path.name for path in tmp_path.iterdir()] == ["lake"]


def test_a_mistake_in_the_options_file_or_another_stored_format_is_named(mart):
    edit_idb(
        mart.home / "control.db", "UPDATE ctl_state SET value = '99' WHERE name = 'format-version'"
    )
    assert "format 99" in run_cli(mart.home, "run", fails=True)
    with (mart.home / "infomart.toml").open("a") as file:
        file.write("[gim-etl]\nmax-calls = 5\n")
    assert "Unknown option gim-etl.max-calls" in run_cli(mart.home, "run", fails=True)


def test_a_cycle_loads_neither_dagster_nor_pandas(home):
    script = """if True:
        import sys
        from infomart_assets.cli.main import infomart
        infomart(["--home", sys.argv[1], "run"], standalone_mode=False)
        sys.exit(", ".join({"dagster", "pandas"} & sys.modules.keys()) or 0)"""
    subprocess.run([sys.executable, "-c", script, home], check=True)
