"""The samples give their stated figures at every level."""

import json
import re
from collections import Counter, defaultdict

import pytest

from infomart_assets.mart import Mart
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from tests.support.cli import invoke_cli, run_cli
from tests.support.forecast_accuracy import measure_bank_accuracy
from tests.support.marts import assert_figures, build_mart, query_rows, query_totals, query_value
from tests.support.postgres import PASSWORD, execute_sql
from tests.support.repeat_contacts import assert_repeat_counts, read_bank_contacts

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]


@pytest.fixture
def one_site(samples):
    return json.loads((samples / "idb" / "one-site.expected.json").read_text())


def test_one_site_in_sqlite(sample_idb, one_site, tmp_path):
    mart = build_mart(tmp_path / "mart", sample_idb("one-site"))
    assert_figures(mart, one_site)
    assert query_totals(mart, "agt_queue_hour", ["ENTERED"])["Sales"] == {"ENTERED": 8}
    for table, count in (("G_CALL", 14), ("G_PARTY", 43), ("G_PARTY_HISTORY", 110)):
        sizes = [
            query_value(mart, f"SELECT COUNT(*) FROM GIDB_{table}{suffix}")
            for suffix in ("", "_V", "_MM")
        ]
        assert sizes == [count, count, 0]


@pytest.mark.parametrize("spelling", ["lower case", "upper case, numeric ids"])
def test_one_site_in_postgres_with_the_control_tables_there_too(
    samples, postgres, one_site, tmp_path, spelling
):
    script = (samples / "idb" / "one-site.sql").read_text()
    if spelling == "lower case":
        script = script.replace('"', "")
    else:
        script = re.sub(r"(\w+) (?=INTEGER|VARCHAR|TIMESTAMP)", r'"\1" ', script)
        script = re.sub(r"CREATE TABLE (\w+)", r'CREATE TABLE "\1"', script)
        script = script.replace('ID" INTEGER', 'ID" NUMERIC(16)')
    idb, control, home = postgres.create_database(), postgres.create_database(), tmp_path / "mart"
    execute_sql(idb, script)
    address = idb.rpartition("@")[2]
    run_cli(home, "init", "--time-zone", "UTC", "--database", control)
    run_cli(
        home, "source", "add", "one", f"jdbc:postgresql://{address}?user=tester&password={PASSWORD}"
    )
    run_cli(home, "run")

    assert_figures(Mart(home), one_site)
    jobs = execute_sql(control, "SELECT DISTINCT Job_Name, STATUS FROM Admin_Etl_Job_History")
    assert {("Job_ExtractICON", "COMPLETE"), ("Job_AggregateGIM", "COMPLETE")} <= set(jobs)
    output = (
        run_cli(home, "status")
        + run_cli(home, "option", "list")
        + run_cli(home, "sql", "FROM CTL_DS")
    )
    assert PASSWORD not in output + (home / "infomart.toml").read_text()
    assert (home / "passwords.toml").stat().st_mode & 0o077 == 0


def test_three_months_of_the_bank(samples, tmp_path):
    months = json.loads((samples / "anonymous-bank" / "expected.json").read_text()).values()
    queues = defaultdict(Counter)
    for month in months:
        for name, measures in month["queue"].items():
            queues[name].update(measures)
    files = [samples / "anonymous-bank" / f"1999-{month}.txt" for month in ("03", "01", "02")]
    home = tmp_path / "mart"
    run_cli(home, "init", "--time-zone", "Asia/Jerusalem")
    for path in files:
        invoke_cli(home, "load", path, "--format", "anonymous-bank")

    mart = Mart(home)
    interactions, ignored = (
        sum(month[key] for month in months) for key in ("interactions", "ignored")
    )
    assert_figures(mart, {"interactions": interactions, "queue": queues})
    row_count_sums = "SUM(ROWS_READ), SUM(ROW_COUNT), SUM(ROWS_IGNORED), SUM(ROWS_REJECTED)"
    assert query_rows(mart, f"SELECT {row_count_sums} FROM CTL_EXTRACT_HISTORY") == [
        (sum(month["rows"] for month in months), interactions, ignored, 0)
    ]
    accepted = sum(queue["ACCEPTED"] for queue in queues.values())
    assert query_value(mart, "SELECT SUM(ACCEPTED) FROM AG2_AGENT_YEAR") == accepted
    assert_repeat_counts(
        mart, [row for path in files for row in read_bank_contacts(path, mart.zone)]
    )

    accuracy = measure_bank_accuracy(home)
    assert accuracy["forecast"] <= min(0.8 * accuracy["last_week"], accuracy["weekday_mean"])
    assert 0.75 <= accuracy["coverage"] <= 0.85


def test_a_centre_simulated_into_postgres(postgres, tmp_path):
    idb = postgres.create_database()
    truth = write_idb(idb, Centre.from_volume(calls=1500, days=1, seed=3))
    mart = build_mart(tmp_path / "mart", idb)
    assert_figures(mart, truth.get_totals(), ["DAY"])
    (largest,) = execute_sql(idb, "SELECT MAX(CONNIDNUM) FROM G_CALL")
    assert query_rows(mart, "SELECT MAX(MEDIA_SERVER_IXN_ID) FROM INTERACTION_FACT") == [largest]
