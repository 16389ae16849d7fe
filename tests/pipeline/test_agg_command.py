"""`infomart agg`, with the examples of RAA's page on runtime parameters."""

import shlex
import subprocess
from datetime import UTC, datetime

import pytest

from infomart_assets.aggregate.raa import pending_work
from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs import agg_command
from infomart_assets.pipeline.jobs.agg_parameters import parse_arguments
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from resources.errors import MartError
from resources.windows import Window
from tests.support.aggregates import build_segments, store_facts
from tests.support.cli import build_argv, run_cli
from tests.support.dagster import wait_until
from tests.support.marts import create_mart, query_rows, query_value
from tests.support.postgres import PASSWORD, execute_sql
from tests.support.scripted import T0

ENTERED = "SELECT COALESCE(SUM(ENTERED), 0) FROM AG2_QUEUE_YEAR"


def run_agg(home, line):
    output_lines = []
    agg_command.run_command(home, shlex.split(line), output_lines.append)
    return "\n".join(output_lines)


def get_pending_windows(mart):
    return {entry.stage: entry.window for entry in pending_work.list_entries(mart)}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    mart = create_mart(tmp_path_factory.mktemp("agg") / "mart", "Asia/Yangon")
    store_facts(mart, TENANT=[{"TENANT_KEY": 101}], MEDIATION_SEGMENT_FACT=build_segments(0, 4000))
    (mart.home / "runagg").write_text("# Nights\n-levelOfLog=.:FINE\n-zoneOffset 8100\n")
    return mart


@pytest.mark.parametrize(
    "line",
    [
        "-agg_level_month_delay=60*60*12",
        "-agg_level_month_delay=43200",
        "-agg_level_day_delay=10800",
        "-agg_level_day_delay=60*60*3",
        "-conf runagg",
        "-conf missing",
        "-conf runagg -defaultTZoffsets 23400,23400",
        "-deadlockThreshold 1000",
        "-levelOfLog=.:INFO",
        "-user=Administrator -pass=$y5t3m",
        "-realtimeOffset 7200",
        "-writerSchedule default=strict(3:5),hour(8-19)=flex(3:5), hour(20-7)=strict(1:7)",
        "-writerSchedule default=flex(3:1),hour(1-2)=purge",
        "\N{EN DASH}zoneOffset 115200",
    ],
)
def test_autonomous_mode_takes_the_pages_parameters(shared, line):
    run_agg(shared.home, "-insertPendingAgg H_QUEUE_ABN-SUBHOUR:2026-03-02:2026-03-02")
    assert get_pending_windows(shared)
    run_agg(shared.home, f"{line} -once")
    assert not get_pending_windows(shared)


def to_utc_timestamp(*parts):
    return int(datetime(*parts, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    ("line", "stages", "stage", "window"),
    [
        (
            "-insertPendingAgg ALLSETS:2014-01-01:2014-12-31",
            15,
            "H_CAMPAIGN again",
            (to_utc_timestamp(2013, 12, 31, 17, 30), to_utc_timestamp(2014, 12, 31, 17, 30)),
        ),
        (
            "-insertPendingAgg=H_ID-QUARTER.Offline:DATES_FROM:MEDIATION_SEGMENT_FACT",
            1,
            "H_ID again Offline",
            (T0, T0 + 4500),
        ),
        (
            "-insertPendingAggRaw ALLTENANTS:ALLSETS:1256084100:1259748000",
            15,
            "H_I_AGENT again",
            (1256084100, 1259748900),
        ),
        (
            "-insertPendingAggRaw 101:111:DATES_FROM:mediation_segment_fact",
            2,
            "H_AGENT again Online tenant 101",
            (T0, T0 + 4500),
        ),
    ],
)
def test_a_request_is_kept_until_something_runs(shared, line, stages, stage, window):
    assert run_agg(shared.home, line).startswith("Queued 20")
    assert (len(get_pending_windows(shared)), get_pending_windows(shared)[stage]) == (
        stages,
        Window(*window),
    )
    run_cycle(shared)
    assert (get_pending_windows(shared), query_value(shared, ENTERED)) == ({}, 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "-insertPendingAgg H_AGNET-DAY:2026-01-01:2026-01-02",
            "H_AGENT, H_AGENT_GRP.*SUBHOUR.*Online",
        ),
        ("-insertPendingAgg H_AGENT-DAY.Both:2026-01-01:2026-01-02", "Flavors: Online, Offline"),
        ("-insertPendingAgg ALLSETS:2026-01-02:2026-01-01", "after its end"),
        ("-insertPendingAgg ALLSETS:2026-02-30:2026-03-01", "2026-02-30 is not a date"),
        ("-insertPendingAgg ALLSETS:0001-01-01:9999-01-01", "from 1971-01-01 to 2036"),
        ("-insertPendingAgg ALLSETS:2026-01-01", "takes SET:START:END"),
        ("-insertPendingAgg ALLSETS:DATES_FROM:CALLS", "Choose from .*INTERACTION_FACT"),
        ("-insertPendingAggRaw 7:ALLSETS:1256084100:1259748000", "ALLTENANTS, -2, -1, 101"),
        ("-insertPendingAggRaw 101:5:1256084100:1259748000", "no set 5"),
        ("-insertPendingAggRaw 101:ALLSETS:1259748000:1256084100", "after its end"),
        ("-insertPendingAggRaw 101:ALLSETS:20260101:20260102", "not a DATE_TIME_KEY"),
        ("-insertPendingAgg ALLSETS:2026-01-01:2026-01-02 -getFeatures", "cannot go together"),
        ("-setFeature=excludeConsult -setFeature=eServicesSM", "given twice"),
        ("-setFeature=fast", "eServicesSM, excludeConsult, materialize"),
        ("-writerSchedule default=flex(6:5)", "at most 10"),
        ("-writerSchedule hour(1-2)=purge", "expected default="),
        ("-writerSchedule default=flex(1:1),hour(8-25)=flex(1:1)", "hours are 0 to 24"),
        ("-agg_level_day_delay=2**9", "such as 43200"),
        ("-agg_level_hour_delay=60", "Unknown parameter -agg_level_hour_delay"),
        ("-subHourInterval 20min", "15min, 30min"),
        ("-conf runagg -defaultTZoffsets 23400,27000", "Asia/Yangon, which are 23400,23400"),
        ("-printQuery QUEUES", "Choose from H_AGENT"),
        ("-conf runagg -updateAliases AliasFile", "no file AliasFile"),
        ("-zoneOffset", "needs a value"),
        ("-zoneOffset -pass=secret", "^-zoneOffset needs a value.$"),
        (
            "-pass two secret",
            "^A word after -pass belongs to no parameter. Each begins with a hyphen.$",
        ),
        (
            "-user=u -pass=secret -jdbcurl=oracle:thin:@127.0.0.1:1521:GIM",
            r"PostgreSQL or SQLite, not oracle\+oracledb://u@127.0.0.1:1521/GIM.$",
        ),
        (
            "'-jdbcurl=jdbc:jtds:sqlserver://127.0.0.1:1433;DatabaseName=gim'",
            r"not mssql\+pymssql://127.0.0.1:1433/gim.$",
        ),
        (
            "-agg-jdbc-url jdbc:oracle:thin:@(DESCRIPTION = (LOAD_BALANCE=OFF)(ADDRESS = (PROTOCOL"
            " = TCP)(HOST = 127.0.0.1)(PORT = 1521))(CONNECT_DATA = (SERVER = DEDICATED)"
            "(SERVICE_NAME=raa)))",
            r"not oracle\+oracledb://\?dsn=.*127.0.0.1.*SERVICE_NAME%3Draa",
        ),
    ],
)
def test_bad_input_is_refused_and_nothing_is_queued(shared, line, message):
    with pytest.raises(MartError, match=message):
        run_agg(shared.home, f"-once {line}")
    assert not get_pending_windows(shared)


def test_a_value_may_begin_with_a_hyphen():
    assert parse_arguments(["-defaultTZoffsets", "-18000,-14400"]) == {
        "defaultTZoffsets": "-18000,-14400"
    }


def test_queries_print_without_a_mart_and_run_in_one(shared, tmp_path):
    printed = run_cli(tmp_path / "none", "agg", "-printQuery", "ALL")
    assert printed.count(";") == 15 and not (tmp_path / "none").exists()
    assert run_agg(tmp_path, "-printQuery QUEUE_ACC_AGENT") in printed
    results = [query_rows(shared, statement) for statement in printed.split(";")[:-1]]
    assert (
        sorted(results[9]) == sorted(query_rows(shared, "SELECT * FROM AG2_QUEUE_ABN_SUBHR")) != []
    )


def test_features_are_kept_in_the_database(mart):
    consult = {"TECHNICAL_DESCRIPTOR_KEY": 804, "first_id": 2}
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0) + build_segments(0, **consult))
    assert run_agg(mart.home, "-getFeatures") == "materialize-subhour-in-db"
    names = ["eServicesSM", "excludeConsult", "materialize-subhour-in-db"]
    for verb, listed, abandoned in (("set", names, 1), ("del", [], 2)):
        for name in names:
            run_agg(mart.home, f"-{verb}Feature={name}")
        assert run_agg(mart.home, "-getFeatures").split() == listed
        run_agg(mart.home, "-insertPendingAgg H_QUEUE_ABN-HOUR:2026-03-02:2026-03-02")
        run_agg(mart.home, "-once")
        assert query_value(Mart(mart.home), "SELECT ABANDONED FROM AG2_QUEUE_ABN_DAY") == abandoned
    assert "agg-feature" not in (mart.home / "infomart.toml").read_text()


def test_the_command_line_beats_the_conf_file_which_beats_the_options(mart):
    mart.set_option("agg", "writer-schedule", "default=flex(1:1)")
    store_facts(mart, aggregate=False, MEDIATION_SEGMENT_FACT=build_segments(0, 900))
    (mart.home / "runagg").write_text("-writerSchedule=default=strict(1:0)\n-subHourInterval 15min")
    run_agg(mart.home, "-conf runagg -once")
    assert query_value(mart, ENTERED) == 0
    run_agg(mart.home, "-conf runagg -once -writerSchedule default=strict(0:1)")
    run_cycle(Mart(mart.home))
    assert query_rows(mart, "SELECT ENTERED FROM AG2_QUEUE_SUBHR") == [(1,), (1,)]


def test_it_keeps_aggregating_until_it_is_stopped(mart):
    line = build_argv(mart.home, "agg", "-deadlockThreshold", "1000")
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Aggregating the mart" in process.stderr.readline()
            store_facts(mart, aggregate=False, MEDIATION_SEGMENT_FACT=build_segments(0))
            wait_until(lambda: query_value(mart, ENTERED) == 1 or process.poll(), "the aggregates")
        finally:
            process.terminate()
        log = process.stderr.read()
    assert process.returncode == 0 and "Traceback" not in log
    assert "Zone 2: H_QUEUE, H_QUEUE_GRP" in log


def test_jdbc_urls_reach_the_marts_database_and_no_other(postgres, tmp_path, monkeypatch):
    mart_url, other_url = postgres.create_database(), postgres.create_database()
    mart = create_mart(tmp_path / "mart", database=mart_url)
    create_mart(tmp_path / "other", database=other_url)
    store_facts(mart, aggregate=False, MEDIATION_SEGMENT_FACT=build_segments(0))
    (mart.home / "passwords.toml").unlink()
    url, other = (
        f"jdbc:postgresql://{database_url.partition('@')[2]}"
        for database_url in (mart_url, other_url)
    )
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    login = f"-user=tester -passFile {tmp_path}/password"

    # The database stores its mart's home directory.
    assert "materialize" in run_agg(
        tmp_path, f"-user=tester -pass={PASSWORD} -jdbcurl={url} -getFeatures"
    )
    with pytest.raises(MartError, match="authentication failed") as error:
        run_agg(mart.home, f"-user=tester -pass=wr0ng -jdbcurl={url} -getFeatures")
    assert "wr0ng" not in str(error.value)
    for parameter in ("-jdbcurl", "-agg-jdbc-url"):
        with pytest.raises(MartError, match="is not the database of the mart"):
            run_agg(mart.home, f"{login} {parameter} {other} -once")

    execute_sql(
        mart_url,
        "ALTER TABLE ctl_audit_log ADD via text DEFAULT current_setting('application_name')",
    )
    monkeypatch.setenv("INFOMART_PASSWORD_DATABASE", PASSWORD)
    run_agg(
        mart.home, f"-user=tester -jdbcurl={url} -agg-jdbc-url={url}?application_name=raa -once"
    )
    assert query_value(mart, ENTERED) == 1
    written = """SELECT DISTINCT via FROM ctl_audit_log
                 WHERE job_name = 'Job_AggregateGIM' AND row_count > 100"""
    assert execute_sql(mart_url, written) == [("raa",)]
