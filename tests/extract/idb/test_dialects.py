"""IDBs on a real MariaDB, and on the Oracle and SQL Server dialects over their stand-ins."""

import json
import re

import pytest

from infomart_assets.extract.idb.extraction import add_idb, list_changed_sources
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.pipeline.maintenance.doctor import FAULT, run_diagnostics
from infomart_assets.runtime.job_run import EXTRACT
from infomart_assets.runtime.source_registry import list_sources
from resources import source_db
from resources.errors import SourceError
from tests.support.cli import invoke_cli
from tests.support.idb_copies import copy_idb
from tests.support.marts import assert_figures, edit_idb, query_rows, query_value
from tests.support.postgres import execute_sql
from tests.support.source_databases import NON_ARROW_KINDS

pytestmark = pytest.mark.slow
LEVELS = ("SUBHR", "YEAR")
CALL_COUNT = "SELECT COUNT(*) FROM GIDB_G_CALL"


@pytest.fixture(params=NON_ARROW_KINDS)
def create_copy(request, create_source_database):
    """Returns a function that copies a SQLite IDB to a new database."""

    def create_database(path, schema=None):
        database = create_source_database(request.param)
        database.copy_sqlite(path, schema)
        return database

    return create_database


def read_expected(samples, name):
    return json.loads((samples / "idb" / f"{name}.expected.json").read_text())


def list_faults(mart):
    return [message for level, _, message in run_diagnostics(mart) if level == FAULT]


def test_one_site_in_another_schema(create_copy, samples, sample_idb, mart):
    idb = sample_idb("one-site")
    is_open = "UPDATE G_CALL SET TERMINATED = NULL, TERMINATED_TS = NULL WHERE ID = 1;"
    earlier_idb = copy_idb(idb, "earlier", f"{is_open} DELETE FROM G_PARTY WHERE ID IN (5, 9);")
    database = create_copy(earlier_idb, "icon")
    with pytest.raises(SourceError, match=r"is not an IDB.*--schema: icon\.$"):
        add_idb(mart, "one", database.url)
    with pytest.raises(SourceError, match=r"no schema icn\. Did you mean icon"):
        add_idb(mart, "one", database.url, schema="icn")

    invoke_cli(mart.home, "source", "add", "one", database.url, "--schema", "Icon")
    run_job(mart, EXTRACT)
    assert list_changed_sources(mart) == []
    database.copy_sqlite(idb, "icon")
    assert list_changed_sources(mart) == ["one"]
    run_cycle(mart)
    assert_figures(mart, read_expected(samples, "one-site"), LEVELS)
    assert query_value(mart, "SELECT COUNT(*) FROM STG_REJECTS") == 0
    assert list_faults(mart) == []


def test_two_sites_behind_synonyms_and_without_epoch_columns(
    create_copy, samples, sample_idb, mart
):
    first = create_copy(sample_idb("two-sites.site1"), "icon")
    first.create_synonyms("icon")
    script = (samples / "idb" / "two-sites.site2.sql").read_text()
    second_idb = sample_idb("two-sites.site2")
    for table, columns in re.findall(r"CREATE TABLE (\w+) (.*)", script):
        for column in re.findall(r"\w+_TS\b", columns):
            edit_idb(second_idb, f"ALTER TABLE {table} DROP COLUMN {column}")
    add_idb(mart, "site1", first.url)
    add_idb(mart, "site2", create_copy(second_idb).url)
    run_cycle(mart)
    assert_figures(mart, read_expected(samples, "two-sites"), LEVELS)
    assert list_faults(mart) == []


def test_an_ha_set_covers_an_outage_and_finds_an_update(create_copy, samples, sample_idb, mart):
    idb, outage = sample_idb("one-site"), "'2026-03-02 10:00:00'"
    edit_idb(idb, "ALTER TABLE G_CALL ADD GSYS_USEQ BIGINT DEFAULT 1")
    scripts = {
        "one": f"""UPDATE G_DSS_GCC_PROVIDER SET DSCONN_ETIME = {outage};
            UPDATE G_DSS_GLS_PROVIDER SET DSCONN_ETIME = {outage};
            UPDATE G_DSS_GUD_PROVIDER SET DSCONN_ETIME = {outage};
            DELETE FROM G_CALL WHERE CREATED >= {outage};
            DELETE FROM G_PARTY WHERE CREATED >= {outage} OR ID = 3;
            DELETE FROM G_PARTY_HISTORY WHERE ADDED >= {outage};""",
        "two": "UPDATE G_CALL SET ID = ID + 500; UPDATE G_PARTY SET ID = ID + 500;",
    }
    for name, script in scripts.items():
        database = create_copy(copy_idb(idb, name, script))
        add_idb(mart, name, database.url, "pair")
    run_cycle(mart)
    assert_figures(mart, read_expected(samples, "one-site"), LEVELS)
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_PARTY") == 43
    members = query_rows(mart, "SELECT MEMBER_KEY FROM CTL_EXTRACT_SLICE ORDER BY START_TS")
    assert (members, query_rows(mart, "FROM CTL_GAP")) == ([(1,), (2,)], [])

    update = "UPDATE G_CALL SET CALLDNIS = 'changed', GSYS_USEQ = 2 WHERE ID = 514"
    database.copy_sqlite(copy_idb(idb, "two", scripts["two"] + update))
    run_job(mart, EXTRACT)
    assert query_value(mart, f"{CALL_COUNT} WHERE CALLDNIS = 'changed'") == 1


def test_doctor_names_the_statement_that_a_source_refuses(
    create_source_database, sample_idb, mart, monkeypatch
):
    database = create_source_database("oracle")
    database.copy_sqlite(sample_idb("two-sites.site2"))
    add_idb(mart, "one", database.url)
    monkeypatch.setattr(source_db, "_ORACLE_RESERVED_WORDS", set())
    (fault,) = list_faults(mart)
    assert "rows is a reserved word. It failed on counting quarter-hours of G_" in fault


def test_each_way_to_specify_a_postgresql_schema(samples, postgres, mart):
    url = postgres.create_database()
    script = (samples / "idb" / "one-site.sql").read_text().replace('"', "")
    for schema in ("icon", '"Copy.1"'):
        execute_sql(url, f"CREATE SCHEMA {schema}; SET search_path = {schema}; {script}")

    def get_stored_schema():
        return list_sources(mart)[0].open_database(mart).schema

    mart.set_option("gim-etl", "default-schema", "icon")
    add_idb(mart, "one", url)
    mart.set_option("gim-etl", "default-schema", "")
    run_job(mart, EXTRACT)
    assert query_value(mart, CALL_COUNT) == 14
    invoke_cli(mart.home, "source", "set-url", "one", f"{url}?application_name=a")
    assert get_stored_schema() == "icon"
    invoke_cli(mart.home, "source", "set-url", "one", f"jdbc:{url}?currentSchema=absent,copy.1")
    assert get_stored_schema() == "absent,copy.1"
    execute_sql(url, "DROP SCHEMA icon CASCADE")
    assert list_faults(mart) == []
    with pytest.raises(SourceError, match=r"--schema: Copy\.1"):
        invoke_cli(mart.home, "source", "set-url", "one", url, "--schema", "")
