"""User SQL reads the mart's tables, and no other file or secret."""

import polars as pl
import pytest

from infomart_assets import open_mart
from infomart_assets.extract.files.formats.call_table.call_ids import hash_ids
from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_job
from infomart_assets.pipeline.maintenance.forget import erase_value
from infomart_assets.runtime.job_run import EXTRACT, INITIALIZE, JobRun
from resources.erasure import ERASURE_STATE
from resources.errors import MartError
from resources.state import StateKey
from tests.support.marts import create_mart, query_rows, query_value

SECRET = "Secret99"


@pytest.fixture(scope="module")
def mart(tmp_path_factory):
    mart = create_mart(tmp_path_factory.mktemp("sandbox") / "mart [1]")
    run_job(mart, INITIALIZE)
    (mart.home / "passwords.toml").write_text(f'[passwords]\ndatabase = "{SECRET}"\n')
    for directory in (mart.home / "tmp", mart.home / "lake", mart.home / "lake" / "MEDIA_TYPE"):
        directory.mkdir(exist_ok=True)
        (directory / "link").symlink_to(mart.home / "passwords.toml")
    return mart


@pytest.mark.parametrize(
    "table_function",
    [
        "read_text('{home}/passwords.toml')",
        "read_text('passwords.toml')",
        "read_csv('infomart.toml')",
        "read_blob('control.db')",
        "glob('{home}/*')",
        "read_text('{home}/lake/../passwords.toml')",
        "read_text('{home}/tmp/../passwords.toml')",
        "read_text('{home}/tmp/link')",
        "read_text('{home}/lake/link')",
        "read_text('lake/MEDIA_TYPE/*')",
        "query('FROM read_text(''passwords.toml'')')",
    ],
)
def test_a_file_outside_the_tables_is_refused(mart, monkeypatch, table_function):
    monkeypatch.chdir(mart.home)
    sql = f"SELECT * FROM MEDIA_TYPE, {table_function.format(home=mart.home)}"
    for run_query in (lambda sql: query_rows(mart, sql), open_mart(mart.home).sql):
        with pytest.raises(MartError, match="only the mart's tables") as error:
            run_query(sql)
        assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    "sql",
    [
        "SET enable_external_access = true",
        "RESET lock_configuration; SELECT 1",
        "ATTACH 'control.db'",
        "FROM query('SET enable_external_access = true')",
        "SELECT getenv('PATH')",
    ],
)
def test_the_restriction_cannot_be_lifted(mart, monkeypatch, sql):
    monkeypatch.chdir(mart.home)
    with pytest.raises(MartError):
        query_rows(mart, sql)


def test_the_hash_keys_are_not_in_ctl_state(mart):
    erase_value(mart, "4155550123")
    with JobRun(mart, EXTRACT) as job:
        job.transact(lambda transaction: hash_ids(transaction, 1, pl.Series(["day/4155550123"])))
    state = dict(query_rows(mart, "SELECT NAME, VALUE FROM CTL_STATE"))
    assert "format-version" in state
    assert mart.control.get_state(ERASURE_STATE)[0] not in str(state)
    assert mart.control.get_state(StateKey("call-id-secret-1", None)) not in str(state)


def test_tables_on_s3_are_readable_and_the_home_is_not(s3, tmp_path):
    mart = Mart.create(tmp_path / "mart", "UTC", lake=str(s3.create_bucket() / "lake"))
    run_job(mart, INITIALIZE)
    erase_value(mart, "4155550123")
    assert query_value(mart, "SELECT COUNT(*) FROM MEDIA_TYPE WHERE MEDIA_NAME = 'Voice'") == 1
    with pytest.raises(MartError, match="only the mart's tables"):
        query_rows(mart, f"FROM MEDIA_TYPE, read_text('{mart.home}/infomart.toml')")
